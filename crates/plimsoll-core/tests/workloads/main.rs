//! HybridScalers, driven through the engine.

mod field_cases;
mod learning;
mod room;
mod sizing;
mod status;
mod world;
