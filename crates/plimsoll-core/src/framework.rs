//! The scheduling framework: the plugins that judge nodes, and the profiles that combine them.
//!
//! It lies below the model, which asks it. Its public items are exported from [`crate::scheduling`].
//!
//! # Why a decision takes microseconds
//!
//! Every node is filtered and scored for every pod. That is cheap because little is computed twice.
//!
//! - **Sets, not nodes.** Node ids are dense, a set of nodes is a bitset, and each resource is a column. A plugin is
//!   called once for a pod.
//! - **Rows that follow a journal.** Answers about all nodes are cached in bounded `Memo`s, each keyed by just the part
//!   of the pod that it depends on: tolerations, selector, request vector. The cluster journals the nodes that change,
//!   and a row recomputes only those when it is next used. A rollback is journalled like any other change, so caches
//!   know nothing of trials. Normalised scores are never cached, since they depend on the feasible set.
//! - **A vectorised cold pass.** A request never seen before costs one pass for each score, with AVX2 or AVX-512 chosen
//!   at run time. The pass is in `f32`, and the few nodes whose figure lands next to a whole point are done again in
//!   `f64`, so the result is exact. The check for room passes over 64 nodes at a time where the tightest has enough.
//! - **Cohorts.** Pods with the same namespace and labels form a cohort with a count for each node. An inverted index
//!   leads from a selector to its cohorts, and from a pod's labels to the affinity terms and Services that select it.
//! - **Classes.** Spreading and affinity split the feasible nodes into the few classes that must score alike, and work
//!   out the formula once for each.
//! - **Shared parts.** Equal specs, labels and sizes are stored once, and dropped when their last pod goes.
//! - **Few retries.** A pod that fits nowhere is parked with the plugins that refused it. Each change is put to those
//!   plugins once for all the pods parked alike, and only the pods that it could help return to the queue.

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
