//! What must hold on random clusters: scheduling ends, and gets there. `SCHEDULER_SEEDS=10000` tries many more.

mod clusters;
mod engine;
mod plan;
