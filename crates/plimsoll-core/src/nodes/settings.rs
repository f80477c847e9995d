//! What the user can set. Names and defaults follow Cluster Autoscaler's flags.

use std::time::Duration;

use super::expander::Expander;
use super::group::GroupOptions;
use super::limits::ResourceManager;
use super::taints::TaintKeys;
use crate::moves::Policy;
use crate::object::Name;

/// How nodes are bought and returned.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The cluster-wide limits.
    pub limits: ResourceManager,
    /// The label whose value is a node's GPU type, in place of the provider's.
    pub gpu_label: Option<Name>,
    /// Pods below this priority neither cause a purchase nor need a place when their node goes.
    pub expendable_below: i32,
    /// The options of every group that does not have its own.
    pub group: GroupOptions,
    /// Nothing is done while more nodes than this are unready, and more than [`Self::max_unready_percent`].
    pub ok_unready_count: usize,
    /// See [`Self::ok_unready_count`].
    pub max_unready_percent: f64,
    /// Buying.
    pub up: ScaleUpSettings,
    /// Returning.
    pub down: ScaleDownSettings,
}

/// How nodes are bought.
#[derive(Clone, Debug, PartialEq)]
pub struct ScaleUpSettings {
    /// Each settles the ties of the one before. With none: the cheapest mix if every group has a price, else least waste.
    pub expanders: Vec<Expander>,
    /// Whether a purchase is spread over groups that differ only in their zone.
    pub balance_similar_groups: bool,
    /// Labels that may differ between similar groups, beside the well-known ones.
    pub balancing_ignores: Vec<Name>,
    /// Whether a group below its minimum is grown for that reason alone.
    pub enforce_min_size: bool,
    /// How old a pod must be before a node is bought for it.
    pub new_pod_delay: Duration,
    /// The most nodes that one round may order.
    pub max_nodes_per_round: u32,
    /// How long a group is left alone after its first failure. Each further failure doubles it.
    pub initial_backoff: Duration,
    /// The longest that a group is left alone.
    pub max_backoff: Duration,
    /// How long a failure is remembered.
    pub backoff_reset: Duration,
    /// Whether a machine that never registers is deleted even when its group is at its minimum.
    pub force_delete_unregistered: bool,
    /// The taints that a node has only for a time.
    pub passing_taints: TaintKeys,
    /// The fraction of the cluster above which one spot group counts as dearer, so that others are bought from.
    pub max_spot_share: f64,
}

/// How nodes are returned.
#[derive(Clone, Debug, PartialEq)]
pub struct ScaleDownSettings {
    /// Whether they are returned at all.
    pub enabled: bool,
    /// Whether nodes that are not ready are returned.
    pub unready_enabled: bool,
    /// The fraction of a node's price that replacing it must save. At 1, no node is replaced.
    pub min_replacement_saving: f64,
    /// The pause after a purchase.
    pub delay_after_add: Duration,
    /// The pause after a removal.
    pub delay_after_delete: Duration,
    /// The pause after a removal that failed.
    pub delay_after_failure: Duration,
    /// Whether those pauses hold only for the group concerned.
    pub delays_per_group: bool,
    /// A cap on the nodes with pods that drain at once, below the disruption budget's cap on all nodes.
    pub max_drain_parallelism: Option<usize>,
    /// The time between tainting a node and touching it, in which other schedulers see the taint.
    pub delay_after_taint: Duration,
    /// A cap on an evicted pod's grace period.
    pub max_grace: Duration,
    /// How long one eviction is retried.
    pub max_eviction_time: Duration,
    /// How long a node is left alone after its removal failed.
    pub recheck_after: Duration,
    /// Whether a `kube-system` pod with no PodDisruptionBudget keeps its node during [`Self::system_pod_timeout`].
    pub skip_system_pods: bool,
    /// The age at which such a pod stops keeping its node.
    pub system_pod_timeout: Duration,
    /// Whether a pod with data on its node keeps it.
    pub skip_local_storage: bool,
    /// Whether a pod whose controller is not built in keeps its node.
    pub skip_custom_controllers: bool,
    /// A pod keeps its node if its controller wants fewer replicas than this.
    pub min_replica_count: u32,
    /// Whether static pods are left out of a node's utilisation.
    pub ignore_mirror_pods: bool,
}

impl Settings {
    pub(crate) fn policy(&self) -> Policy {
        let down = &self.down;
        Policy {
            expendable_below: self.expendable_below,
            skip_system_pods: down.skip_system_pods,
            system_pod_timeout: down.system_pod_timeout,
            skip_local_storage: down.skip_local_storage,
            skip_custom_controllers: down.skip_custom_controllers,
            min_replica_count: down.min_replica_count,
            max_grace: down.max_grace,
            max_eviction_time: down.max_eviction_time,
            ..Policy::default()
        }
    }

    pub(super) fn too_many_unready(&self, unready: usize, all: usize) -> bool {
        unready > self.ok_unready_count && unready as f64 * 100.0 > self.max_unready_percent * all as f64
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            limits: ResourceManager::default(),
            gpu_label: None,
            expendable_below: Policy::default().expendable_below,
            group: GroupOptions::default(),
            ok_unready_count: 3,
            max_unready_percent: 45.0,
            up: ScaleUpSettings::default(),
            down: ScaleDownSettings::default(),
        }
    }
}

impl Default for ScaleUpSettings {
    fn default() -> Self {
        Self {
            expanders: Vec::new(),
            balance_similar_groups: false,
            balancing_ignores: Vec::new(),
            enforce_min_size: false,
            new_pod_delay: Duration::ZERO,
            max_nodes_per_round: 1000,
            initial_backoff: Duration::from_mins(5),
            max_backoff: Duration::from_mins(30),
            backoff_reset: Duration::from_hours(3),
            force_delete_unregistered: false,
            passing_taints: TaintKeys::default(),
            max_spot_share: 0.25,
        }
    }
}

impl Default for ScaleDownSettings {
    fn default() -> Self {
        let policy = Policy::default();
        Self {
            enabled: true,
            unready_enabled: true,
            min_replacement_saving: 0.1,
            delay_after_add: Duration::from_mins(10),
            delay_after_delete: Duration::ZERO,
            delay_after_failure: Duration::from_mins(3),
            delays_per_group: false,
            max_drain_parallelism: None,
            delay_after_taint: Duration::from_secs(5),
            max_grace: policy.max_grace,
            max_eviction_time: policy.max_eviction_time,
            recheck_after: Duration::from_mins(5),
            skip_system_pods: policy.skip_system_pods,
            system_pod_timeout: policy.system_pod_timeout,
            skip_local_storage: policy.skip_local_storage,
            skip_custom_controllers: policy.skip_custom_controllers,
            min_replica_count: policy.min_replica_count,
            ignore_mirror_pods: false,
        }
    }
}
