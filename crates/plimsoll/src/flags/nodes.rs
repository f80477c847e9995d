//! The flags of node scaling, which `plan` and `run` share. Names, formats and units are Cluster Autoscaler's.

use plimsoll_core::nodes::limits::{Bounds, Resource, ResourceManager};
use plimsoll_core::nodes::taints::TaintKeys;
use plimsoll_core::nodes::{Expander, GroupOptions, Inventory, ScaleDownSettings, ScaleUpSettings, Settings};
use plimsoll_core::object::Name;
use plimsoll_core::units::parse_duration;
use std::time::Duration;

use super::Switch;

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct NodeFlags {
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    up: ScaleUpFlags,
    #[command(flatten)]
    down: ScaleDownFlags,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Cluster-wide limits")]
struct LimitFlags {
    /// The fewest and most cores in the cluster
    #[arg(long, value_name = "MIN:MAX", allow_hyphen_values = true)]
    cores_total: Option<Bounds>,
    /// The least and most memory in the cluster, in GiB
    #[arg(long, value_name = "MIN:MAX", allow_hyphen_values = true)]
    memory_total: Option<Bounds>,
    /// The fewest and most GPUs of one type. Repeatable
    #[arg(long, value_name = "TYPE:MIN:MAX", value_parser = gpu_limit)]
    gpu_total: Vec<(Name, Bounds)>,
    /// The node label whose value is the GPU type [default: the provider's, else cluster-api/accelerator]
    #[arg(long, value_name = "KEY")]
    gpu_label: Option<Name>,
    /// The most nodes in the cluster; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 0)]
    max_nodes_total: u64,
    /// Narrow a group's own bounds. Repeatable
    #[arg(long = "nodes", value_name = "MIN:MAX:GROUP", value_parser = group_bounds, allow_hyphen_values = true)]
    groups: Vec<(Name, Bounds)>,
    /// Do nothing while more nodes than this are unready, and more than --max-total-unready-percentage
    #[arg(long, value_name = "N", default_value_t = 3)]
    ok_total_unready_count: usize,
    /// See --ok-total-unready-count
    #[arg(long, value_name = "PERCENT", default_value_t = 45.0, value_parser = up_to(100.0))]
    max_total_unready_percentage: f64,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Buying nodes")]
struct ScaleUpFlags {
    /// price, least-waste, most-pods, least-nodes, priority or random; each settles the ties of the one before
    /// [default: price if every group has one, else least-waste]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    expander: Vec<Expander>,
    /// Spread purchases over groups that differ only in their zone
    #[arg(long, switch = false)]
    balance_similar_node_groups: bool,
    /// A label that may differ between similar groups. Repeatable
    #[arg(long, value_name = "KEY")]
    balancing_ignore_label: Vec<Name>,
    /// Turn to other spot groups once one holds this fraction of the cluster; 1 never does
    #[arg(long, value_name = "FRACTION", default_value_t = 0.25, value_parser = up_to(1.0))]
    max_spot_share: f64,
    /// Grow a group that is below its minimum
    #[arg(long, switch = false)]
    enforce_node_group_min_size: bool,
    /// Pods below this priority cause no purchase and keep no node
    #[arg(long, value_name = "PRIORITY", default_value_t = -10, allow_negative_numbers = true)]
    expendable_pods_priority_cutoff: i32,
    /// How old a pod must be before a node is bought for it
    #[arg(long, default_value = "0s", value_parser = parse_duration, value_name = "DURATION")]
    new_pod_scale_up_delay: Duration,
    /// The most nodes ordered in one round; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 1000)]
    max_nodes_per_scaleup: u32,
    /// How long an ordered node may take to become ready
    #[arg(long, default_value = "15m", value_parser = parse_duration, value_name = "DURATION")]
    max_node_provision_time: Duration,
    /// How long a group is left alone after its first failure
    #[arg(long, default_value = "5m", value_parser = parse_duration, value_name = "DURATION")]
    initial_node_group_backoff_duration: Duration,
    /// The longest that a group is left alone
    #[arg(long, default_value = "30m", value_parser = parse_duration, value_name = "DURATION")]
    max_node_group_backoff_duration: Duration,
    /// How long a group's failure is remembered
    #[arg(long, default_value = "3h", value_parser = parse_duration, value_name = "DURATION")]
    node_group_backoff_reset_timeout: Duration,
    /// Delete a machine that never registers even when its group is at its minimum
    #[arg(long, switch = false)]
    force_delete_unregistered_nodes: bool,
    /// The key of a taint that a node has until it is ready for pods. Repeatable
    #[arg(long, visible_alias = "ignore-taint", value_name = "KEY", value_parser = taint_key)]
    startup_taint: Vec<Name>,
    /// The same for every key that begins so. Repeatable
    #[arg(long, value_name = "PREFIX", value_parser = taint_key)]
    startup_taint_prefix: Vec<Name>,
    /// The key of a taint that keeps pods off a ready node for a time, and that a new node would not keep. Repeatable
    #[arg(long, value_name = "KEY", value_parser = taint_key)]
    status_taint: Vec<Name>,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Returning nodes")]
struct ScaleDownFlags {
    /// Return nodes that are not needed
    #[arg(long, switch = true)]
    scale_down_enabled: bool,
    /// Return nodes that are not ready
    #[arg(long, switch = true)]
    scale_down_unready_enabled: bool,
    /// A node is under-used while less than this fraction of its CPU and of its memory is requested
    #[arg(long, value_name = "FRACTION", default_value_t = 0.5, value_parser = up_to(1.0))]
    scale_down_utilization_threshold: f64,
    /// The same for a node's GPUs
    #[arg(long, value_name = "FRACTION", default_value_t = 0.5, value_parser = up_to(1.0))]
    scale_down_gpu_utilization_threshold: f64,
    /// Replace a node when cheaper ones save this fraction of its price; 1 replaces none
    #[arg(long, value_name = "FRACTION", default_value_t = 0.1, value_parser = up_to(1.0))]
    min_replacement_saving: f64,
    /// Leave DaemonSet pods out of a node's utilisation
    #[arg(long, switch = false)]
    ignore_daemonsets_utilization: bool,
    /// Leave static pods out of a node's utilisation
    #[arg(long, switch = false)]
    ignore_mirror_pods_utilization: bool,
    /// How long a node must be unneeded before it goes
    #[arg(long, default_value = "10m", value_parser = parse_duration, value_name = "DURATION")]
    scale_down_unneeded_time: Duration,
    /// The same for a node that is not ready
    #[arg(long, default_value = "20m", value_parser = parse_duration, value_name = "DURATION")]
    scale_down_unready_time: Duration,
    /// The pause after a purchase
    #[arg(long, default_value = "10m", value_parser = parse_duration, value_name = "DURATION")]
    scale_down_delay_after_add: Duration,
    /// The pause after a removal
    #[arg(long, default_value = "0s", value_parser = parse_duration, value_name = "DURATION")]
    scale_down_delay_after_delete: Duration,
    /// The pause after a removal that failed
    #[arg(long, default_value = "3m", value_parser = parse_duration, value_name = "DURATION")]
    scale_down_delay_after_failure: Duration,
    /// Apply those pauses only to the group concerned
    #[arg(long, switch = false)]
    scale_down_delay_type_local: bool,
    /// The most nodes with pods that drain at once [default: --max-scale-down-parallelism]
    #[arg(long, value_name = "N")]
    max_drain_parallelism: Option<usize>,
    /// The time between tainting a node and touching it
    #[arg(long, default_value = "5s", value_parser = parse_duration, value_name = "DURATION")]
    node_delete_delay_after_taint: Duration,
    /// A cap on an evicted pod's grace period
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    max_graceful_termination_sec: u32,
    /// How long an eviction is retried before the drain is undone
    #[arg(long, default_value = "2m", value_parser = parse_duration, value_name = "DURATION")]
    max_pod_eviction_time: Duration,
    /// How long a node is left alone after its drain was undone
    #[arg(long, default_value = "5m", value_parser = parse_duration, value_name = "DURATION")]
    unremovable_node_recheck_timeout: Duration,
    /// Keep nodes with young kube-system pods that have no PodDisruptionBudget
    #[arg(long, switch = true)]
    skip_nodes_with_system_pods: bool,
    /// The age at which such a pod stops keeping its node
    #[arg(long, alias = "blocking-system-pod-distruption-timeout", default_value = "1h", value_parser = parse_duration, value_name = "DURATION")]
    blocking_system_pod_disruption_timeout: Duration,
    /// Keep nodes with pods that have a hostPath or an emptyDir on disk
    #[arg(long, switch = true)]
    skip_nodes_with_local_storage: bool,
    /// Keep nodes with pods whose controller is not built in
    #[arg(long, switch = true)]
    skip_nodes_with_custom_controller_pods: bool,
    /// Keep nodes with pods whose controller has fewer replicas than this
    #[arg(long, value_name = "N", default_value_t = 0)]
    min_replica_count: u32,
}

fn gpu_limit(text: &str) -> Result<(Name, Bounds), &'static str> {
    let named = text.split_once(':').filter(|(kind, _)| !kind.is_empty());
    let limit = named.and_then(|(kind, bounds)| Some((kind.into(), bounds.parse().ok()?)));
    limit.ok_or("expected TYPE:MIN:MAX, with whole numbers and 0 <= MIN <= MAX")
}

fn group_bounds(text: &str) -> Result<(Name, Bounds), &'static str> {
    let named = text.match_indices(':').nth(1).map(|(at, _)| (&text[at + 1..], &text[..at]));
    let limit =
        named.filter(|(name, _)| !name.is_empty()).and_then(|(name, bounds)| Some((name.into(), bounds.parse().ok()?)));
    limit.ok_or("expected MIN:MAX:GROUP, with whole numbers and 0 <= MIN <= MAX")
}

/// Anything else would match no taint, or as a prefix all of them.
fn taint_key(text: &str) -> Result<Name, &'static str> {
    let is_key = !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || "-_./".contains(it));
    is_key.then(|| text.into()).ok_or("expected one taint's key, with no value or effect; repeat the flag for more")
}

pub(crate) fn up_to(most: f64) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.parse().ok().filter(|number| (0.0..=most).contains(number));
        number.ok_or_else(|| format!("expected a number from 0 to {most}"))
    }
}

impl NodeFlags {
    pub(crate) fn settings(&self) -> Settings {
        let Self { limits, up, down } = self;
        Settings {
            limits: limits.manager(),
            gpu_label: limits.gpu_label.clone(),
            expendable_below: up.expendable_pods_priority_cutoff,
            group: GroupOptions {
                utilization_threshold: down.scale_down_utilization_threshold,
                gpu_utilization_threshold: down.scale_down_gpu_utilization_threshold,
                ignore_daemon_sets: down.ignore_daemonsets_utilization,
                unneeded_time: down.scale_down_unneeded_time,
                unready_time: down.scale_down_unready_time,
                provision_time: up.max_node_provision_time,
            },
            ok_unready_count: limits.ok_total_unready_count,
            max_unready_percent: limits.max_total_unready_percentage,
            up: up.settings(),
            down: down.settings(),
        }
    }

    pub(crate) fn expanders(&self) -> &[Expander] {
        &self.up.expander
    }

    /// Applies `--nodes`, and returns the names in it that match no group.
    pub(crate) fn narrow(&self, inventory: &mut Inventory) -> Vec<&Name> {
        let mut unmatched = Vec::new();
        for (name, bounds) in &self.limits.groups {
            let Some(group) = inventory.groups.iter_mut().find(|group| group.id == *name) else {
                unmatched.push(name);
                continue;
            };
            let [min, max] = [bounds.min, bounds.max].map(|size| size.try_into().unwrap_or(u32::MAX));
            (group.min_size, group.max_size) = (group.min_size.max(min), group.max_size.min(max));
        }
        unmatched
    }
}

impl LimitFlags {
    fn manager(&self) -> ResourceManager {
        let nodes = Some(Bounds { min: 0, max: self.max_nodes_total }).filter(|bounds| bounds.max > 0);
        let memory = self.memory_total.map(Bounds::gib_to_bytes);
        let basic = [(Resource::Cores, self.cores_total), (Resource::Memory, memory), (Resource::Nodes, nodes)];
        let basic = basic.into_iter().filter_map(|(resource, bounds)| Some((resource, bounds?)));
        let gpus = self.gpu_total.iter().map(|(kind, bounds)| (Resource::Gpu(kind.clone()), *bounds));
        basic.chain(gpus).fold(ResourceManager::default(), |all, (resource, bounds)| all.with_limit(resource, bounds))
    }
}

impl ScaleUpFlags {
    fn settings(&self) -> ScaleUpSettings {
        let mut passing_taints = TaintKeys::default();
        passing_taints.startup.clone_from(&self.startup_taint);
        passing_taints.startup_prefixes.clone_from(&self.startup_taint_prefix);
        passing_taints.status.clone_from(&self.status_taint);
        ScaleUpSettings {
            passing_taints,
            max_spot_share: self.max_spot_share,
            expanders: self.expander.clone(),
            balance_similar_groups: self.balance_similar_node_groups,
            balancing_ignores: self.balancing_ignore_label.clone(),
            enforce_min_size: self.enforce_node_group_min_size,
            new_pod_delay: self.new_pod_scale_up_delay,
            max_nodes_per_round: if self.max_nodes_per_scaleup == 0 { u32::MAX } else { self.max_nodes_per_scaleup },
            initial_backoff: self.initial_node_group_backoff_duration,
            max_backoff: self.max_node_group_backoff_duration,
            backoff_reset: self.node_group_backoff_reset_timeout,
            force_delete_unregistered: self.force_delete_unregistered_nodes,
        }
    }
}

impl ScaleDownFlags {
    fn settings(&self) -> ScaleDownSettings {
        ScaleDownSettings {
            enabled: self.scale_down_enabled,
            unready_enabled: self.scale_down_unready_enabled,
            min_replacement_saving: self.min_replacement_saving,
            delay_after_add: self.scale_down_delay_after_add,
            delay_after_delete: self.scale_down_delay_after_delete,
            delay_after_failure: self.scale_down_delay_after_failure,
            delays_per_group: self.scale_down_delay_type_local,
            max_drain_parallelism: self.max_drain_parallelism,
            delay_after_taint: self.node_delete_delay_after_taint,
            max_grace: Duration::from_secs(self.max_graceful_termination_sec.into()),
            max_eviction_time: self.max_pod_eviction_time,
            recheck_after: self.unremovable_node_recheck_timeout,
            skip_system_pods: self.skip_nodes_with_system_pods,
            system_pod_timeout: self.blocking_system_pod_disruption_timeout,
            skip_local_storage: self.skip_nodes_with_local_storage,
            skip_custom_controllers: self.skip_nodes_with_custom_controller_pods,
            min_replica_count: self.min_replica_count,
            ignore_mirror_pods: self.ignore_mirror_pods_utilization,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::Parser;
    use serde_json::{Value, json};

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        flags: NodeFlags,
    }

    fn parse(arguments: &[&str]) -> Option<NodeFlags> {
        Command::try_parse_from([&["plimsoll"], arguments].concat()).ok().map(|command| command.flags)
    }

    #[test]
    fn the_flags_defaults_are_the_cores() {
        assert_eq!(parse(&[]).unwrap().settings(), Settings::default());
    }

    #[test]
    fn switches_are_written_as_in_go() {
        let settings = parse(&["--scale-down-enabled=false", "--balance-similar-node-groups"]).unwrap().settings();
        assert!(!settings.down.enabled && settings.up.balance_similar_groups);
    }

    #[test]
    fn taints_are_named_by_their_key_alone() {
        let flags = ["--startup-taint=a.io/x", "--ignore-taint=y", "--startup-taint-prefix=b.io/", "--status-taint=z"];
        let keys = parse(&flags).unwrap().settings().up.passing_taints;
        assert_eq!([keys.startup, keys.startup_prefixes, keys.status], [&["a.io/x", "y"][..], &["b.io/"], &["z"]]);
        for wrong in ["--startup-taint=a=b:NoSchedule", "--status-taint=a,b", "--startup-taint-prefix="] {
            assert!(parse(&[wrong]).is_none(), "{wrong}");
        }
    }

    #[test]
    fn the_flag_vectors_pass() {
        let vectors: Value =
            serde_json::from_str(include_str!("../../../plimsoll-core/tests/vectors/resource-limits.json")).unwrap();
        for case in vectors["flags"].as_array().unwrap() {
            let parsed = parse(&[case["flag"].as_str().unwrap(), case["value"].as_str().unwrap()]);
            let outcome = parsed.map_or(json!("error"), |NodeFlags { limits, .. }| match limits.groups.first() {
                Some((group, bounds)) => json!({"group": group, "min": bounds.min, "max": bounds.max}),
                None => {
                    let bounds = limits.cores_total.or(limits.memory_total.map(Bounds::gib_to_bytes)).unwrap();
                    json!({"min": bounds.min, "max": bounds.max})
                }
            });
            assert_eq!(outcome, case["expect"], "{}", case["name"]);
        }
    }
}
