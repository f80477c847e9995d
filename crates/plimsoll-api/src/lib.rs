//! Kubernetes objects and configuration as Plimsoll reads and writes them.
