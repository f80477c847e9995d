//! What the node controller is told, and what it asks for in return.

use jiff::Timestamp;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::limits::ResourcesLeft;
use super::{Instance, Inventory, Plan, Priorities, Record, Survey};
use crate::cluster::SizedPod;
use crate::controller::WriteFailure;
use crate::object::{Name, Node};

/// News for the node controller, other than changes to objects.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum NodeInput {
    /// What was last stored by [`NodeAction::Save`]. It comes before the first inventory.
    Restore(Record),
    /// Starts a round. Pass the same `Arc` again while nothing has changed, and the round costs next to nothing.
    Inventory(Arc<Inventory>),
    /// The answer to [`NodeAction::Plan`]; `None` if planning panicked.
    Planned(Option<Box<Plan>>),
    /// Whether a Cluster Autoscaler holds its lease. While one does, nothing is ordered, drained or deleted.
    Rival(bool),
    /// The table of the priority expander.
    Priorities(Priorities),
    /// An action did not succeed. Success needs no report, since it shows in the objects or the next inventory.
    Failed(Box<NodeAction>, WriteFailure),
    /// An order for this group never reached the provider, so the group is not to blame and can be asked again at once.
    OrderNotSent(Name),
}

/// Something that the driver owes the node controller.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum NodeAction {
    /// Call [`Survey::plan`], on any thread, and answer with [`NodeInput::Planned`].
    Plan(Box<Survey>),
    /// Store this. If that fails, send no `Resize` or `Delete` until a later one has been stored.
    Save(Record),
    /// Change a group's target size, once.
    Resize {
        /// The group's id.
        group: Name,
        /// The size that it has.
        from: u32,
        /// The size that it is to have. A lower one withdraws only machines that do not exist.
        to: u32,
    },
    /// The `Resize` of this group that follows may also be met with these instance types of its pool.
    Alternatives {
        /// The group's id.
        group: Name,
        /// The cheapest first. There may be none.
        instance_types: Vec<Name>,
    },
    /// Delete a machine and lower its group's target size, once.
    Delete {
        /// The group's id.
        group: Name,
        /// The machine.
        instance: Instance,
        /// Its node, if it has registered.
        node: Option<Arc<Node>>,
    },
    /// Change a node's taints with [`taints::add`](super::taints::add).
    Taint {
        /// The node.
        node: Arc<Node>,
        /// When the drain began.
        since: Timestamp,
    },
    /// Change a node's taints with [`taints::remove`](super::taints::remove).
    Untaint {
        /// The node.
        node: Arc<Node>,
        /// Its group's id and its machine, on which a deletion that was cut short may have left a mark.
        machine: Option<(Name, Instance)>,
    },
    /// Evict a pod through the Eviction API. The disruption budget has been charged.
    Evict {
        /// The pod.
        pod: Arc<SizedPod>,
        /// Its grace period.
        grace: Duration,
    },
    /// Set or remove a pod's `controller.kubernetes.io/pod-deletion-cost` annotation.
    SetDeletionCost {
        /// The pod.
        pod: Arc<SizedPod>,
        /// The annotation's value.
        cost: Option<i32>,
    },
    /// Publish this, as metrics.
    Report(Box<Status>),
}

/// How node scaling stands.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Status {
    /// Why nothing is being done, if so.
    pub halted: Option<String>,
    /// Each group, by id, but for the empty ones of pools.
    pub groups: BTreeMap<Name, GroupStatus>,
    /// Whether each pool that is meant to be managed can be.
    pub pools: BTreeMap<Name, bool>,
    /// The nodes that are to be replaced whatever that costs.
    pub outdated_nodes: usize,
    /// What is left of each cluster-wide limit.
    pub left: ResourcesLeft,
    /// The pending pods that no group can take.
    pub unhelped_pods: usize,
    /// The nodes that could go, once they have waited.
    pub unneeded_nodes: usize,
    /// The nodes being drained.
    pub draining_nodes: usize,
    /// The other nodes of the groups, by [`Unremovable::label`](super::Unremovable::label).
    pub kept_nodes: BTreeMap<&'static str, usize>,
}

/// How a group stands.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct GroupStatus {
    /// Its target size.
    pub size: u32,
    /// Its minimum size.
    pub min_size: u32,
    /// Its maximum size.
    pub max_size: u32,
    /// The machines that have yet to register.
    pub upcoming: u32,
    /// Whether it is left alone after a failure.
    pub backed_off: bool,
    /// What all its machines cost for an hour.
    pub hourly_cost: Option<f64>,
}
