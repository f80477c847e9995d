//! The stock scheduler: against a cache-free reference, and in scenarios driven through the engine.

mod binding;
mod generate;
mod preemption;
mod properties;
mod queue;
mod reference;
mod volumes;
mod world;
