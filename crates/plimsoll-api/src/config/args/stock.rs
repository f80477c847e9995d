//! The args of kube-scheduler's own plugins.

use itertools::Itertools;
use jiff::SignedDuration;
use plimsoll_core::object::{Labels, Name};
use plimsoll_core::scheduling::plugins::{
    DefaultPreemption, DynamicResources, InterPodAffinity, NodeAffinity, NodeResourcesBalancedAllocation,
    NodeResourcesFit, PodTopologySpread, ScoreCurve, Strategy, VolumeBinding,
};
use plimsoll_core::units::parse_duration;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Args, Built};
use crate::decode::InvalidField;
use crate::wire::Within;
use crate::wire::affinity::{self, TopologySpreadConstraint};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct DefaultPreemptionArgs {
    min_candidate_nodes_percentage: Option<Within<0, 100>>,
    min_candidate_nodes_absolute: Option<u32>,
}

impl Args for DefaultPreemptionArgs {
    fn build(self) -> Built {
        let percentage = self.min_candidate_nodes_percentage.map_or(10, |share| share.0 as u8);
        match (percentage, self.min_candidate_nodes_absolute.unwrap_or(100)) {
            (0, 0) => Err(InvalidField::new("minCandidateNodesAbsolute", "it and the percentage cannot both be 0")),
            (percentage, absolute) => Ok(Box::new(DefaultPreemption::comparing(percentage, absolute))),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct DynamicResourcesArgs {
    binding_timeout: Option<String>,
    #[serde(default, rename = "filterTimeout")]
    _filter_timeout: IgnoredAny,
}

impl Args for DynamicResourcesArgs {
    fn build(self) -> Built {
        let Some(text) = self.binding_timeout else { return Ok(Box::new(DynamicResources::default())) };
        let timeout = parse_duration(&text).map_err(|error| InvalidField::new("bindingTimeout", error))?;
        Ok(Box::new(DynamicResources::new(timeout.try_into().unwrap_or(SignedDuration::MAX))))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct InterPodAffinityArgs {
    hard_pod_affinity_weight: Option<Within<0, 100>>,
    ignore_preferred_terms_of_existing_pods: bool,
}

impl Args for InterPodAffinityArgs {
    fn build(self) -> Built {
        let weight = self.hard_pod_affinity_weight.map_or(1, |weight| weight.0 as u8);
        Ok(Box::new(InterPodAffinity::new(weight, self.ignore_preferred_terms_of_existing_pods)))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct NodeAffinityArgs {
    added_affinity: affinity::NodeAffinity,
}

impl Args for NodeAffinityArgs {
    fn build(self) -> Built {
        let (required, preferred) = self.added_affinity.into_parts();
        Ok(Box::new(NodeAffinity::adding(required, preferred)))
    }
}

/// A resource to score. A weight that is missing or zero is 1.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Weighted<const MOST: i32> {
    name: Name,
    weight: Option<Within<0, MOST>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct BalancedAllocationArgs {
    resources: Vec<Weighted<1>>,
}

impl Args for BalancedAllocationArgs {
    fn build(self) -> Built {
        let resources = self.resources.into_iter().map(|resource| resource.name).collect_vec();
        if let Some(repeated) = resources.iter().duplicates().next() {
            Err(InvalidField::new("resources", format!("{repeated} is listed twice")))
        } else if resources.is_empty() {
            Ok(Box::new(NodeResourcesBalancedAllocation::default()))
        } else {
            Ok(Box::new(NodeResourcesBalancedAllocation::new(resources)))
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct FitArgs {
    ignored_resources: Vec<Name>,
    ignored_resource_groups: Vec<Name>,
    scoring_strategy: ScoringStrategy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct ScoringStrategy {
    r#type: StrategyType,
    resources: Vec<Weighted<100>>,
    requested_to_capacity_ratio: Ratio,
}

#[derive(Default, Deserialize)]
enum StrategyType {
    #[default]
    LeastAllocated,
    MostAllocated,
    RequestedToCapacityRatio,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Ratio {
    shape: Vec<ShapePoint>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ShapePoint {
    utilization: Option<Within<0, 100>>,
    score: Option<Within<0, 10>>,
}

impl Args for FitArgs {
    fn build(self) -> Built {
        if self.ignored_resource_groups.iter().any(|group| group.contains('/')) {
            return Err(InvalidField::new("ignoredResourceGroups", "a group is a domain, without a /"));
        }
        let ScoringStrategy { r#type, resources, requested_to_capacity_ratio: ratio } = self.scoring_strategy;
        let point = |at: &ShapePoint| (at.utilization.map_or(0, |u| u.0 as u8), at.score.map_or(0, |s| s.0 as u8));
        let points = ratio.shape.iter().map(point).collect_vec();
        let strategy = match r#type {
            StrategyType::LeastAllocated => Strategy::LeastAllocated,
            StrategyType::MostAllocated => Strategy::MostAllocated,
            StrategyType::RequestedToCapacityRatio if !points.is_empty() && points.is_sorted_by(|a, b| a.0 < b.0) => {
                Strategy::RequestedToCapacityRatio(ScoreCurve::through(&points))
            }
            StrategyType::RequestedToCapacityRatio => {
                let field = "scoringStrategy.requestedToCapacityRatio.shape";
                return Err(InvalidField::new(field, "it needs one or more points, with rising utilization"));
            }
        };
        let weights = resources.into_iter().map(|resource| (resource.name, resource.weight.map_or(1, |w| w.0.max(1))));
        let fit = NodeResourcesFit::new(strategy, weights.collect());
        Ok(Box::new(fit.ignoring(self.ignored_resources, self.ignored_resource_groups)))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct PodTopologySpreadArgs {
    defaulting_type: DefaultingType,
    default_constraints: Vec<TopologySpreadConstraint>,
}

#[derive(Default, Deserialize)]
enum DefaultingType {
    #[default]
    System,
    List,
}

impl Args for PodTopologySpreadArgs {
    fn build(self) -> Built {
        let constraints = self.default_constraints;
        if let Some(index) = constraints.iter().position(|constraint| constraint.label_selector.is_some()) {
            let problem = "it must be left out, since it is worked out for each pod";
            return Err(InvalidField::new(format!("defaultConstraints[{index}].labelSelector"), problem));
        }
        match self.defaulting_type {
            DefaultingType::System if constraints.is_empty() => Ok(Box::new(PodTopologySpread::default())),
            DefaultingType::System => {
                Err(InvalidField::new("defaultingType", "it must be List to use defaultConstraints"))
            }
            DefaultingType::List => {
                let defaults = constraints.into_iter().map(|constraint| constraint.into_constraint(&Labels::default()));
                Ok(Box::new(PodTopologySpread::with_defaults(defaults.collect())))
            }
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct VolumeBindingArgs {
    bind_timeout_seconds: Option<u32>,
}

impl Args for VolumeBindingArgs {
    fn build(self) -> Built {
        let timeout = self.bind_timeout_seconds.map(|seconds| SignedDuration::from_secs(seconds.into()));
        Ok(Box::new(timeout.map(VolumeBinding::new).unwrap_or_default()))
    }
}
