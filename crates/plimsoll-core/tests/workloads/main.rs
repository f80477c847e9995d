//! HybridScalers, driven through the engine.

mod field_cases;
mod forged_state;
mod learning;
mod room;
mod sizing;
mod status;
mod world;
