//! When a pod is worth moving.

use std::time::Duration;

use super::MINUTE;
use crate::object::per_resource::PerResource;

/// What one eviction has to save an hour, as a share of what the average pod costs.
pub(crate) const EVICTION_PRICE: f64 = 0.2;
/// How many evictions moving a pod under a VPA counts as. On a fuller node its next resize may find no room, and a VPA
/// then evicts it again.
pub(crate) const VPA_EVICTIONS: f64 = 3.0;
/// For how many unneeded times a saving that is only just worth its evictions waits. A larger one waits less.
pub(crate) const MOST_PATIENCE: f64 = 6.0;
/// For so long, being throttled harms a pod less than a restart does.
pub(crate) const THROTTLED_FOR: i64 = 6 * MINUTE;
/// For so long, a pod may get by on what its neighbours leave. Their requests will have changed by then.
pub(crate) const SHORT_FOR: i64 = 30 * MINUTE;

/// On a node of which less is in use, a pod that requests too little loses nothing by it.
pub(crate) const BUSY: PerResource<f64> = PerResource { cpu: 0.85, memory: 0.75 };
/// A pod that gets this share of what it should have is left where it is.
pub(crate) const NEAR_ENOUGH: f64 = 0.9;
/// The same while that covers what it uses. A request includes a margin, which is not worth an eviction.
pub(crate) const TOLERABLE: f64 = 0.6;
/// A pod that only a restart can shrink is restarted once it needs less than this share of what it has.
pub(crate) const WORTH_A_RESTART: f64 = 0.7;
/// A pod that uses this share of the most that it can request has no margin left.
pub(crate) const USED_UP: f64 = 0.95;
/// A pod on a saturated node is taken to want this much, as a multiple of its measured need.
pub(crate) const HIDDEN_DEMAND: f64 = 1.2;
/// Moving a pod that is smaller than its neighbours, and lacks fewer millicores than this, relieves nobody.
pub(crate) const LEAST_RELIEF: f64 = 200.0;

/// A node whose pods divide badly is replaced only for a clear gain: by so many nodes, for this share of the usual budget.
/// Taking every such saving costs half as many evictions again on bursty load, and more money too.
pub(crate) const MOST_ROOMY_NODES: usize = 2;
pub(crate) const ROOMY_BUDGET: f64 = 0.9;
/// The most nodes that are replaced together.
pub(crate) const MOST_MERGED: usize = 4;

/// Pods on one node share its spare room, so each further node has to save this share of the price.
pub(crate) const FURTHER_NODE: f64 = 0.05;
/// The same in a purchase for pods whose sizes change: the room that each node strands, in average pods.
pub(crate) const STRANDED_PODS: f64 = 1.5;

/// The time for a HybridScaler to see the taint, and to give a pod's CPU to its other replicas.
pub(crate) const HAND_OVER: Duration = Duration::from_secs(70);

/// The time for one remedy to work before the next is tried.
pub(crate) const BETWEEN_REMEDIES: i64 = 3 * MINUTE;
