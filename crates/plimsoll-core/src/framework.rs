//! The scheduling framework: the plugins that judge nodes, and the profiles that combine them.
//!
//! It lies below the model, which asks it. Its public items are exported from [`crate::scheduling`].

mod classes;
mod default_profile;
mod diagnosis;
mod feasible;
mod plugin;
pub mod plugins;
mod profile;
mod scores;

pub(crate) use diagnosis::Histogram;
pub use diagnosis::{Diagnosis, Rejection};
pub use feasible::{Feasible, Reason};
pub use plugin::{Change, Plugin, Point, VictimRule, Wake};
pub use profile::{NodeScores, Profile, Profiles};
pub use scores::Scores;
