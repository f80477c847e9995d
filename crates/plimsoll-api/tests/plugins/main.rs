//! The plugins beyond kube-scheduler's own, from their configuration and objects to the engine's decisions.

mod args;
mod devices;
mod gangs;
mod load;
mod numa;
mod packing;
mod policies;
mod quotas;
mod trials;
mod vectors;
mod world;
