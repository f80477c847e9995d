//! Placing pods: the plugins that judge nodes, and the loop that decides whose turn it is.

mod attempt;
mod berths;
mod binds;
mod classes;
mod default_profile;
mod diagnosis;
mod feasible;
mod gangs;
mod holds;
mod observe;
mod owners;
mod plugin;
pub mod plugins;
mod preemption;
mod profile;
mod queue;
mod scheduler;
mod scores;
mod statuses;
mod steering;

pub use attempt::{Attempt, Judging, Outcome};
pub use diagnosis::{Diagnosis, Rejection};
pub use feasible::{Feasible, Reason};
pub use gangs::Gang;
pub(crate) use gangs::lacking_min_resource;
pub use plugin::{Change, Plugin, Point, VictimRule, Wake};
pub use preemption::{NoPreemption, Preemption};
pub use profile::{NodeScores, Profile, Profiles};
pub use queue::Backoff;
pub use scheduler::Pending;
pub(crate) use scheduler::Scheduler;
pub use scores::Scores;
