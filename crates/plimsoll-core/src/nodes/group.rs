//! Node groups, as a provider reports them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::pool::Pool;
use crate::object::{Name, Node, ResourceSlice};

/// The label whose value is a node's GPU type, unless the provider or the user names another.
pub const DEFAULT_GPU_LABEL: &str = "cluster-api/accelerator";

/// The label that names the group of a node where there is no provider to ask.
pub const GROUP_LABEL: &str = "plimsoll.dev/node-group";

/// Everything that a provider knows, read at one moment.
///
/// A provider that cannot list its groups has no inventory. It must not report an empty one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    /// The groups that could be read.
    pub groups: Vec<NodeGroup>,
    /// The groups that could not. Their sizes are unknown, so nothing is bought while a cluster-wide limit is set.
    pub unreadable: Vec<Name>,
    /// The label whose value is a node's GPU type, if the provider names one.
    pub gpu_label: Option<Name>,
    /// The NodePools that are left alone, and why. Each becomes an event.
    pub problems: Vec<Problem>,
}

/// Why a NodePool cannot be used.
#[derive(Clone, Debug, Default, PartialEq, Eq, derive_more::Display)]
#[display("NodePool {pool}: {note}")]
pub struct Problem {
    /// Its name.
    pub pool: Name,
    /// Its uid.
    pub uid: Name,
    /// What is wrong, naming the field.
    pub note: String,
}

/// Machines of one shape, which a provider makes and deletes on request.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeGroup {
    /// The provider's name for the group.
    pub id: Name,
    /// The fewest machines that it may have.
    pub min_size: u32,
    /// The most machines that it may have.
    pub max_size: u32,
    /// How many machines the provider is asked to run. Those being deleted are not among them.
    pub target_size: u32,
    /// What the provider says that a new node is like. Without it, the group can grow only while it has a member.
    pub template: Option<Arc<Node>>,
    /// What the drivers on a new node will publish. Their names and reach are not used.
    pub resource_slices: Vec<ResourceSlice>,
    /// What one machine costs for an hour, in any one currency.
    pub hourly_price: Option<f64>,
    /// Its machines, with or without a node.
    pub instances: Vec<Instance>,
    /// Replaces [`Settings::group`](super::Settings::group) for this group.
    pub options: Option<GroupOptions>,
    /// What it shares with other groups. Being in one also lets Plimsoll remove nodes that carry Karpenter's labels.
    pub pool: Option<Arc<Pool>>,
    /// The machines that are to be replaced whatever that costs, by id, each with the reason.
    pub outdated: BTreeMap<Name, String>,
}

/// A machine of a group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Instance {
    /// The provider's name for it.
    pub id: Name,
    /// The node that it has registered as.
    pub node: Option<Name>,
    /// How it is doing.
    pub state: InstanceState,
}

/// What a provider says of a machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum InstanceState {
    /// Booting or running.
    #[default]
    Alive,
    /// It could not be made, for this reason.
    Failed(String),
    /// On its way out, and no longer part of the target size.
    Deleting,
    /// It is part of the target size and must not be deleted, for this reason. If it has no node, none is expected.
    Protected(String),
}

/// The settings that a group may have its own values for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GroupOptions {
    /// A node is under-used while the larger of its requested CPU and memory fractions is below this.
    pub utilization_threshold: f64,
    /// The same for a node with GPUs, of which only the GPUs count.
    pub gpu_utilization_threshold: f64,
    /// Whether DaemonSet pods are left out of those fractions.
    pub ignore_daemon_sets: bool,
    /// How long a ready node must be unneeded before it goes.
    pub unneeded_time: Duration,
    /// The same for a node that is not ready.
    pub unready_time: Duration,
    /// How long an ordered node may take to become ready.
    pub provision_time: Duration,
}

impl Default for GroupOptions {
    fn default() -> Self {
        Self {
            utilization_threshold: 0.5,
            gpu_utilization_threshold: 0.5,
            ignore_daemon_sets: false,
            unneeded_time: Duration::from_mins(10),
            unready_time: Duration::from_mins(20),
            provision_time: Duration::from_mins(15),
        }
    }
}
