//! What a simulation found. These types serialise to the JSON of `plimsoll simulate`.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use crate::timeline::Track;
use crate::trace::Usage;

/// The same load through every stack.
#[derive(Clone, Debug, Serialize)]
#[serde(remote = "Self", rename_all = "camelCase")]
#[non_exhaustive]
pub struct Comparison {
    /// One for each of [`Stack::ALL`], in that order.
    #[serde(skip)]
    pub stacks: [Outcome; 4],
    /// The stock stack with Karpenter in place of Cluster Autoscaler.
    #[serde(skip)]
    pub karpenter: Outcome,
    /// What the manifests run: their own requests, HPAs, VPAs and node autoscaler.
    #[serde(skip)]
    pub today: Option<Outcome>,
    /// How many nodes there really were, if a trace says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recorded_mean_nodes: Option<f64>,
    /// The price of exactly what was used, in fractions of nodes that boot at once.
    pub lower_bound_cost: f64,
    /// Where Plimsoll's advantage over the stock stack comes from.
    pub saving: Saving,
    /// Present when jobs ran as borrowers.
    pub lending: Option<Lending>,
    /// Every setting tried for the tuned stack.
    pub sweep: Vec<Attempt>,
    /// Of the other stacks and those settings, the cheapest that did no more harm of any kind than Plimsoll.
    pub cheapest_as_harmless: Option<Baseline>,
    /// How long the load lasted.
    pub hours: f64,
    /// How many batch jobs were submitted.
    pub jobs: u64,
    /// Whether the load was generated and not recorded.
    pub synthetic: bool,
    /// The seed of every random choice.
    pub seed: u64,
}

/// The JSON has all the outcomes in one list.
impl Serialize for Comparison {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Json<'a> {
            stacks: Vec<&'a Outcome>,
            #[serde(flatten, serialize_with = "Comparison::serialize")]
            rest: &'a Comparison,
        }
        Json { stacks: self.outcomes().collect(), rest: self }.serialize(serializer)
    }
}

impl Comparison {
    /// [`Self::stacks`], and then those that are variants of them.
    pub fn outcomes(&self) -> impl Iterator<Item = &Outcome> + Clone {
        self.stacks.iter().chain([&self.karpenter]).chain(&self.today)
    }

    /// What became of one stack.
    pub fn of(&self, stack: Stack) -> &Outcome {
        &self.stacks[stack as usize]
    }

    /// The share of another stack's cost that Plimsoll saves; negative if it costs more.
    pub(crate) fn saved_against(&self, other: &Outcome) -> f64 {
        let other = other.cost;
        share(other - self.of(Stack::Plimsoll).cost, other)
    }
}

/// A set of controllers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stack {
    /// Pods as provisioned, on nodes that are never returned.
    #[default]
    Static,
    /// kube-scheduler, Cluster Autoscaler and HPA or VPA, with their defaults.
    Stock,
    /// The same programs, with bin-packing, in-place resize and the best thresholds in hindsight.
    Tuned,
    /// Plimsoll, with its defaults.
    Plimsoll,
}

impl Stack {
    /// Every stack.
    pub const ALL: [Self; 4] = [Self::Static, Self::Stock, Self::Tuned, Self::Plimsoll];

    /// The stack's name in every output.
    pub fn name(self) -> &'static str {
        match self {
            Self::Static => "static",
            Self::Stock => "stock",
            Self::Tuned => "tuned",
            Self::Plimsoll => "plimsoll",
        }
    }
}

/// What one stack cost and broke. Borrowers are left out of all but `borrowed`.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Outcome {
    /// Which stack it is, or is a variant of.
    #[serde(skip)]
    pub name: Stack,
    /// What every output calls it.
    #[serde(rename = "name")]
    pub title: &'static str,
    /// Every node's price, from its order to its deletion.
    pub cost: f64,
    /// Every node's time, from its order to its deletion.
    pub node_hours: f64,
    /// The time that pods spent on nodes.
    pub pod_hours: f64,
    /// CPU requested by pods on nodes.
    pub requested_core_hours: f64,
    /// Memory requested by pods on nodes.
    pub requested_gib_hours: f64,
    /// CPU that pods got once they had started.
    pub used_core_hours: f64,
    /// The share of services' demand for CPU that was lost to limits, contention or having no ready pod.
    pub unserved_cpu_share: f64,
    /// The share of that demand which was above the ready pods' requests, and so served only by luck.
    pub cpu_above_request_share: f64,
    /// Containers killed for lack of memory, at their own limit or their node's.
    pub oom_kills: u64,
    /// Pods evicted or preempted.
    pub evictions: u64,
    /// Spot machines that the cloud took back. Their pods are among the evicted.
    pub interruptions: u64,
    /// Pods resized in place.
    pub resizes: u64,
    /// Time that pods spent waiting for a node.
    pub pending_pod_seconds: f64,
    /// Time for which a service that had been up had no ready pod, summed over the services.
    pub outage_seconds: f64,
    /// Batch jobs that ran to their end.
    pub jobs_finished: u64,
    /// The nodes that were paid for when the load ended.
    pub final_nodes: u64,
    /// Each service's part in this.
    pub workloads: Vec<WorkloadOutcome>,
    #[serde(skip)]
    pub(crate) requested_gpu_hours: f64,
    #[serde(skip)]
    pub(crate) borrowed: Borrowed,
    #[serde(skip)]
    pub(crate) history: Vec<Interval>,
}

impl Outcome {
    /// Whether it has no more unserved CPU, OOM kills or evictions than `other`.
    pub(crate) fn is_as_harmless_as(&self, other: &Self) -> bool {
        self.unserved_cpu_share <= other.unserved_cpu_share + 1e-9
            && self.oom_kills <= other.oom_kills
            && self.evictions <= other.evictions
    }
}

/// A stack, or a setting of the sweep.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Baseline {
    /// The stack's name, or the settings in words.
    pub name: String,
    /// As in [`Outcome`].
    pub cost: f64,
}

/// What one stack did to one service.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WorkloadOutcome {
    /// As the trace spells it.
    pub name: String,
    /// CPU that it wanted.
    pub demand_core_hours: f64,
    /// CPU requested by its ready pods.
    pub requested_core_hours: f64,
    /// CPU that it wanted beyond those requests.
    pub above_request_core_hours: f64,
    /// CPU that it wanted and did not get.
    pub unserved_core_hours: f64,
    /// Its containers killed for lack of memory.
    pub oom_kills: u64,
    /// Its pods evicted or preempted.
    pub evictions: u64,
    /// Time for which it had no ready pod, once it had been up.
    pub outage_seconds: f64,
    /// Time that its pods spent waiting for a node.
    pub pending_pod_seconds: f64,
    #[serde(skip)]
    pub(crate) track: Track,
}

/// The cluster's averages over a stretch of time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Interval {
    pub(crate) start: Timestamp,
    pub(crate) used: Usage,
    pub(crate) borrowed: Usage,
    pub(crate) requested: Usage,
    pub(crate) bought: Usage,
}

/// The work of borrowers.
#[derive(Clone, Copy, Debug, Default, Serialize, derive_more::AddAssign)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Borrowed {
    /// CPU that they got.
    pub core_hours: f64,
    /// The part of it that was done again after an eviction.
    pub repeated_core_hours: f64,
    /// Memory that they held.
    pub gib_hours: f64,
    /// Jobs that ran to their end.
    pub jobs_finished: u64,
    /// Borrowers evicted or killed.
    pub evictions: u64,
}

/// Batch work on lent capacity, and what it cost: the difference from a run of Plimsoll without it.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Lending {
    /// What the borrowers did.
    #[serde(flatten)]
    pub borrowed: Borrowed,
    /// The change in the bill.
    pub extra_cost: f64,
    /// The change in the services' unserved share of CPU.
    pub extra_unserved_cpu_share: f64,
    /// The change in the services' OOM kills.
    pub extra_oom_kills: i64,
    /// The change in the services' evictions.
    pub extra_evictions: i64,
    /// The change in the services' waiting.
    pub extra_pending_pod_seconds: f64,
}

/// Sizing and packing add up to the stock stack's cost less Plimsoll's. Lending comes on top.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Saving {
    /// The price of what pods no longer request, on perfectly packed nodes.
    pub sizing: f64,
    /// The rest: capacity that was bought and never requested.
    pub packing: f64,
    /// The price of the useful batch work done on lent capacity, on perfectly packed nodes.
    pub lending: f64,
}

/// The settings that the tuned stack may change.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Thresholds {
    /// Cluster Autoscaler's `--scale-down-utilization-threshold`.
    pub scale_down_utilization: f64,
    /// The HPA's CPU target.
    pub hpa_target_percent: u32,
    /// The VPA's `--target-cpu-percentile`.
    pub vpa_cpu_percentile: f64,
    /// The VPA's `--recommendation-margin-fraction`.
    pub vpa_margin: f64,
    /// What is done with the VPA's recommendation.
    pub vpa_mode: VpaMode,
}

/// How a baseline sizes the pods that no HPA scales.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub enum VpaMode {
    /// The VPA's default: limits keep their ratio to requests.
    RequestsAndLimits,
    /// Limits stay as written, and bound the requests.
    RequestsOnly,
    /// The same, but from one recommendation, as someone would who had watched for a day.
    Once,
    /// Pods stay as provisioned.
    Off,
}

impl fmt::Display for Thresholds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (threshold, target) = (100.0 * self.scale_down_utilization, self.hpa_target_percent);
        let size = format!("p{:.0} plus {:.0}%", 100.0 * self.vpa_cpu_percentile, 100.0 * self.vpa_margin);
        write!(f, "scale-down below {threshold:.0}%, HPA at {target}%, ")?;
        match self.vpa_mode {
            VpaMode::RequestsAndLimits => write!(f, "VPA at {size}"),
            VpaMode::RequestsOnly => write!(f, "VPA at {size} for requests only"),
            VpaMode::Once => write!(f, "requests set once to {size}"),
            VpaMode::Off => write!(f, "no VPA"),
        }
    }
}

/// One run of the tuned stack's sweep.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Attempt {
    /// What was tried.
    #[serde(flatten)]
    pub thresholds: Thresholds,
    /// As in [`Outcome`].
    pub cost: f64,
    /// As in [`Outcome`].
    pub unserved_cpu_share: f64,
    /// As in [`Outcome`].
    pub oom_kills: u64,
    /// As in [`Outcome`].
    pub evictions: u64,
    /// As in [`Outcome`].
    pub resizes: u64,
    /// Whether it did no more harm than the stock stack.
    pub safe: bool,
    /// Whether it became the tuned stack.
    pub chosen: bool,
}

/// `part / whole`, and nothing of nothing.
pub(crate) fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}
