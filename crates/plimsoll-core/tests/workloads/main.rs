//! HybridScalers, driven through the engine.

mod field_cases;
mod forged_state;
mod horizontal;
mod learning;
mod owners;
mod room;
mod safety;
mod sizing;
mod status;
mod world;
