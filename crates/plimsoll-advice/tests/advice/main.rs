//! Advice on small clusters, and on the synthetic company.

mod company;
mod history;
mod nodes;
mod output;
mod replay;
mod sizing;
mod world;
