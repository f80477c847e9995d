//! Placing pods: the plugins that judge nodes, and the loop that decides whose turn it is.

mod attempt;
mod binds;
pub(crate) mod claim_writes;
mod claims;
pub(crate) mod clearance;
mod earmarks;
mod gangs;
mod karpenter;
mod observe;
mod owners;
mod placements;
mod queue;
mod run_times;
mod scheduler;
mod statuses;
mod steering;
pub(crate) mod writes;

pub use attempt::{Attempt, Judging, Outcome};
pub use clearance::Clearance;
pub use queue::Backoff;
pub use scheduler::Pending;
pub(crate) use scheduler::Scheduler;
pub use writes::StatusWrite;

pub use crate::framework::{
    Change, Diagnosis, Feasible, NodeScores, Plugin, Point, Profile, Profiles, Reason, Rejection, Scores, VictimRule,
    Wake, plugins,
};
pub use crate::model::gang::Gang;
pub use crate::model::preemption::{NoPreemption, Preemption};

type Context<'a> = crate::controller::Context<'a, writes::Write>;
type Outbox<'a> = dyn crate::controller::Outbox<writes::Write> + 'a;
