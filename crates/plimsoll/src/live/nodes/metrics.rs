//! The metrics of node scaling.

use plimsoll_core::engine::WriteFailure;
use plimsoll_core::nodes::limits::Left;
use plimsoll_core::nodes::{NodeAction, Status};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use crate::live::metrics::register;

type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;

/// The gauges that a [`Status`] sets, each with its help text.
const GAUGES: [(&str, &str); 13] = [
    ("nodes_halted", "1 while a Cluster Autoscaler or too many unready nodes stop node scaling"),
    ("nodes_unhelped_pods", "Pending pods for which no node can be bought"),
    ("nodes_unneeded", "Nodes that could go, once they have waited"),
    ("nodes_draining", "Nodes being drained"),
    ("nodes_outdated", "Nodes that have drifted or are about to expire"),
    ("node_pool_managed", "1 for a NodePool that is managed, and 0 for one that is annotated but cannot be"),
    ("nodes_kept", "Nodes of the groups that stay, by reason"),
    ("nodes_limit_left", "What is left of a cluster-wide limit, in cores, bytes, GPUs or nodes; 0 if unknown"),
    ("node_group_size", "A group's target size and its bounds"),
    ("node_group_upcoming", "A group's machines that have yet to register"),
    ("node_group_backed_off", "1 while a group is left alone after a failure"),
    ("node_group_hourly_cost", "What a group's machines cost for an hour"),
    ("nodes_provider_up", "1 if the last reading of the node groups succeeded"),
];

pub(super) struct Metrics {
    gauges: Vec<(&'static str, Gauges)>,
    requests: Family<Labels, Counter>,
    ordered: Family<Labels, Counter>,
    planning: Histogram,
}

/// A label's value as the text format needs it. Group ids come from outside.
fn label(name: &'static str, value: &str) -> (&'static str, String) {
    (name, value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n"))
}

impl Metrics {
    pub(super) fn new(registry: &mut Registry) -> Self {
        let registry = registry.sub_registry_with_prefix("plimsoll");
        let planning = Histogram::new(exponential_buckets(0.001, 2.0, 15));
        Self {
            gauges: GAUGES.map(|(name, help)| (name, register(registry, name, help, Gauges::default()))).into(),
            requests: register(
                registry,
                "nodes_requests",
                "Node scaling's writes, by kind and result",
                Family::default(),
            ),
            ordered: register(registry, "nodes_ordered", "Nodes ordered, by group", Family::default()),
            planning: register(registry, "nodes_planning_duration_seconds", "Time of one round's planning", planning),
        }
    }

    fn set(&self, name: &str, labels: &[(&'static str, &str)], value: impl Into<f64>) {
        let labels = labels.iter().map(|(name, value)| label(name, value)).collect();
        if let Some((_, gauges)) = self.gauges.iter().find(|(known, _)| *known == name) {
            gauges.get_or_create(&labels).set(value.into());
        }
    }

    /// Only the leader knows these.
    pub(super) fn clear(&self) {
        self.gauges.iter().for_each(|(_, gauges)| gauges.clear());
    }

    pub(super) fn publish(&self, status: &Status) {
        self.gauges.iter().filter(|(name, _)| *name != "nodes_provider_up").for_each(|(_, gauges)| gauges.clear());
        self.set("nodes_halted", &[], status.halted.is_some());
        self.set("nodes_unhelped_pods", &[], status.unhelped_pods as f64);
        self.set("nodes_unneeded", &[], status.unneeded_nodes as f64);
        self.set("nodes_draining", &[], status.draining_nodes as f64);
        self.set("nodes_outdated", &[], status.outdated_nodes as f64);
        status
            .pools
            .iter()
            .for_each(|(pool, is_managed)| self.set("node_pool_managed", &[("pool", pool)], *is_managed));
        for (reason, nodes) in &status.kept_nodes {
            self.set("nodes_kept", &[("reason", reason)], *nodes as f64);
        }
        for (resource, left) in status.left.iter() {
            let left = if let Left::Known(left) = left { left as f64 } else { 0.0 };
            self.set("nodes_limit_left", &[("resource", &resource.to_string())], left);
        }
        for (id, group) in &status.groups {
            let of = ("group", id.as_str());
            for (bound, size) in [("target", group.size), ("min", group.min_size), ("max", group.max_size)] {
                self.set("node_group_size", &[of, ("bound", bound)], size);
            }
            self.set("node_group_upcoming", &[of], group.upcoming);
            self.set("node_group_backed_off", &[of], group.backed_off);
            group.hourly_cost.into_iter().for_each(|cost| self.set("node_group_hourly_cost", &[of], cost));
        }
    }

    pub(super) fn scanned(&self, has_succeeded: bool) {
        self.set("nodes_provider_up", &[], has_succeeded);
    }

    pub(super) fn planned(&self, time: Duration) {
        self.planning.observe(time.as_secs_f64());
    }

    pub(super) fn sent(&self, action: &NodeAction, outcome: &Result<(), WriteFailure>) {
        let kind = match action {
            NodeAction::Resize { from, to, .. } if to > from => "order",
            NodeAction::Resize { .. } => "withdrawal",
            NodeAction::Delete { .. } => "deletion",
            NodeAction::Taint { .. } => "drain",
            NodeAction::Untaint { .. } => "undo",
            NodeAction::Evict { .. } => "eviction",
            _ => "deletion-cost",
        };
        let result = match outcome {
            Ok(()) => "ok",
            Err(WriteFailure::Refused(_)) => "refused",
            Err(WriteFailure::Unknown(_)) => "unknown",
        };
        self.requests.get_or_create(&vec![label("kind", kind), label("result", result)]).inc();
        if let (NodeAction::Resize { group, from, to }, Ok(())) = (action, outcome) {
            self.ordered.get_or_create(&vec![label("group", group)]).inc_by(to.saturating_sub(*from).into());
        }
    }
}
