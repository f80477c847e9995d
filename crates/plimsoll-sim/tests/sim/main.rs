//! The simulator, through its public interface.

mod baselines;
mod comparisons;
mod fixture;
mod stacks;
mod traces;
mod world;
