//! Real Kubernetes programs on loopback, for Plimsoll's live tests.
