//! Advice on small clusters, and on the synthetic company.

mod company;
mod history;
mod nodes;
mod output;
mod sizing;
mod world;
