//! The simulator, through its public interface.

mod baselines;
mod traces;
