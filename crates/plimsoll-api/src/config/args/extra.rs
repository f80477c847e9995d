//! The args of the plugins for gangs, quotas, NUMA zones, node sizes and placement policies.
//!
//! A field whose name starts with an underscore is checked, but has no effect.

use jiff::SignedDuration;
use plimsoll_core::numa::ZoneStrategy;
use plimsoll_core::object::Name;
use plimsoll_core::scheduling::Plugin;
use plimsoll_core::scheduling::plugins::{
    CapacityScheduling, Coscheduling, ForeignPods, NodeResourceTopologyMatch, NodeResourcesAllocatable, Reservations,
};
use serde::Deserialize;
use serde_json::Value;

use super::{Args, Built};
use crate::decode::InvalidField;
use crate::wire::Within;

/// Builds a plugin that takes no args.
pub(super) fn plain<P: Plugin + Default>(args: Value) -> Built {
    match args.as_object().and_then(|args| args.keys().next()) {
        Some(key) => Err(InvalidField::new(key, "the plugin takes no args")),
        None => Ok(Box::new(P::default())),
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct CoschedulingArgs {
    permit_waiting_time_seconds: u32,
    #[serde(alias = "deniedPGExpirationTimeSeconds")]
    pod_group_backoff_seconds: u32,
    reserve_after_seconds: Option<u32>,
    #[serde(rename = "podGroupRejectPercentage")]
    _reject_percentage: Option<Within<0, 100>>,
    #[serde(rename = "kubeMaster")]
    _master: String,
    #[serde(rename = "kubeConfigPath")]
    _kubeconfig: String,
}

impl Args for CoschedulingArgs {
    fn build(self) -> Built {
        let (seconds, mut plugin) = (|count: u32| SignedDuration::from_secs(count.into()), Coscheduling::default());
        if self.permit_waiting_time_seconds > 0 {
            plugin.wait = seconds(self.permit_waiting_time_seconds);
        }
        plugin.backoff = seconds(self.pod_group_backoff_seconds);
        plugin.reserve_after = self.reserve_after_seconds.map_or(plugin.reserve_after, seconds);
        Ok(Box::new(plugin))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct CapacitySchedulingArgs {
    #[serde(rename = "fairSharing")]
    fair_sharing: bool,
    #[serde(rename = "kubeConfigPath")]
    _kubeconfig: String,
}

impl Args for CapacitySchedulingArgs {
    fn build(self) -> Built {
        Ok(Box::new(if self.fair_sharing { CapacityScheduling::SHARING_FAIRLY } else { CapacityScheduling::default() }))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Weighted {
    name: Name,
    #[serde(default)]
    weight: i64,
}

fn pairs(resources: Vec<Weighted>) -> Vec<(Name, i64)> {
    resources.into_iter().map(|Weighted { name, weight }| (name, weight)).collect()
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AllocatableArgs {
    mode: Mode,
    resources: Vec<Weighted>,
}

#[derive(Default, PartialEq, Deserialize)]
enum Mode {
    #[default]
    #[serde(alias = "")]
    Least,
    Most,
}

impl Args for AllocatableArgs {
    fn build(self) -> Built {
        match self.resources.iter().position(|resource| resource.weight < 1) {
            Some(index) => Err(InvalidField::new(format!("resources[{index}].weight"), "it must be at least 1")),
            None => Ok(Box::new(NodeResourcesAllocatable::new(self.mode == Mode::Most, pairs(self.resources)))),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct TopologyMatchArgs {
    scoring_strategy: Option<ScoringStrategy>,
    cache_resync_period_seconds: i64,
    discard_reserved_nodes: bool,
    cache: Cache,
    #[serde(rename = "preemptionMode")]
    _preemption: Option<Switch>,
    #[serde(rename = "kubeconfigpath")]
    _kubeconfig: String,
    #[serde(rename = "masteroverride")]
    _master: String,
    #[serde(rename = "namespaces")]
    _namespaces: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScoringStrategy {
    r#type: ZoneStrategy,
    #[serde(default)]
    resources: Vec<Weighted>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Cache {
    foreign_pods_detect: ForeignPods,
    #[serde(rename = "resyncMethod")]
    _method: Option<ResyncMethod>,
    #[serde(rename = "informerMode")]
    _informer: Option<InformerMode>,
    #[serde(rename = "resyncScope")]
    _scope: Option<ResyncScope>,
}

#[derive(Deserialize)]
enum Switch {
    Disabled,
    Enabled,
}

#[derive(Deserialize)]
enum ResyncMethod {
    Autodetect,
    All,
    OnlyExclusiveResources,
}

#[derive(Deserialize)]
enum InformerMode {
    Dedicated,
    Shared,
}

#[derive(Deserialize)]
enum ResyncScope {
    All,
    OnlyResources,
}

impl Args for TopologyMatchArgs {
    fn build(self) -> Built {
        let reservations = match self.cache_resync_period_seconds {
            // Closing a node for the moment that a binding takes would protect less than counting its pods does.
            _ if self.discard_reserved_nodes => Reservations::Predicted,
            1.. => Reservations::EveryZone(self.cache.foreign_pods_detect),
            _ => Reservations::Ignored,
        };
        let (strategy, weights) =
            self.scoring_strategy.map(|given| (given.r#type, pairs(given.resources))).unwrap_or_default();
        Ok(Box::new(NodeResourceTopologyMatch::new(strategy, weights, reservations)))
    }
}
