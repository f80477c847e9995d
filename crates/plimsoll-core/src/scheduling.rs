//! Placing pods: the plugins that judge nodes, and the loop that decides whose turn it is.

mod attempt;
mod binds;
mod gangs;
mod holds;
mod observe;
mod owners;
mod placements;
mod queue;
mod scheduler;
mod statuses;
mod steering;

pub use attempt::{Attempt, Judging, Outcome};
pub use gangs::Gang;
pub(crate) use gangs::lacking_min_resource;
pub use queue::Backoff;
pub use scheduler::Pending;
pub(crate) use scheduler::Scheduler;

pub use crate::framework::{
    Change, Diagnosis, Feasible, NodeScores, Plugin, Point, Profile, Profiles, Reason, Rejection, Scores, VictimRule,
    Wake, plugins,
};
pub use crate::model::preemption::{NoPreemption, Preemption};
