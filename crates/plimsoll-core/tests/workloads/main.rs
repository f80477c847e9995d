//! HybridScalers, driven through the engine.

mod admission;
mod field_cases;
mod forged_state;
mod horizontal;
mod label;
mod learning;
mod owners;
mod room;
mod rounds;
mod safety;
mod sizing;
mod status;
mod world;
