//! What a scaler tells its user, and how seldom: status on a real change, checkpoints about every ten minutes.

use itertools::Itertools;
use jiff::Timestamp;

use super::autoscalers::Autoscaler;
use super::clock::{MINUTE, Seconds};
use super::conform::Cap;
use super::horizontal::MetricFailure;
use super::learner::Learner;
use super::learning_state;
use super::protocol::{StatusUpdate, WorkloadAction};
use crate::controller::Outbox;
use crate::disruption::Refusal;
use crate::event::{Event, Reference, Severity};
use crate::object::per_resource::Resource;
use crate::object::scaler::{Condition, HybridScaler, ScalerStatus};
use crate::object::scaler_spec::{InvalidSpec, TargetRef};
use crate::object::{Meta, Name, Runtime};
use crate::units::{Bytes, Millicores};

const CHECKPOINT_EVERY: Seconds = 10 * MINUTE;
/// Either way, so that scalers created together do not write together for ever.
const CHECKPOINT_JITTER: Seconds = 2 * MINUTE;

/// The `Ready` condition: whether the scaler is deciding.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub(super) enum Readiness {
    #[display("replicas and size follow demand")]
    Scaling,
    #[display("replicas follow demand, and pods keep their size{}", _0.map(|why| format!(", since {why}")).unwrap_or_default())]
    ScalingReplicas(Option<&'static str>),
    #[display("size follows demand, and the replica count is left alone")]
    ScalingSize,
    #[display("decisions appear in status.recommendation and are not carried out")]
    Recommending,
    #[display("sizes appear in status.recommendation and are not carried out, since {_0}")]
    OnlyRecommending(&'static str),
    #[display("{_0}")]
    InvalidSpec(InvalidSpec),
    #[display("cannot read {_0}: {_1}")]
    TargetNotFound(TargetRef, String),
    #[display("{_0} also controls the target; delete it, or set spec.mode to {}", if _0.only_sets_replicas() { "SizeOnly" } else { "Recommend" })]
    Conflict(Autoscaler),
    #[display("nothing changes while the namespace is frozen")]
    Frozen,
    #[display("the target was scaled to zero, and stays there")]
    ScaledToZero,
    #[display("the pods cannot be scaled as they are; give each container a CPU request, and the pod none of its own")]
    NoRequests,
    #[display("nothing shrinks without usage: {_0}")]
    MetricsMissing(String),
    #[display("{_0}")]
    MetricFailed(MetricFailure),
}

impl Readiness {
    fn reason(&self) -> (bool, &'static str) {
        match self {
            Self::Scaling => (true, "Scaling"),
            Self::ScalingReplicas(_) => (true, "ScalingReplicas"),
            Self::ScalingSize => (true, "ScalingSize"),
            Self::Recommending => (true, "Recommending"),
            Self::OnlyRecommending(_) => (true, "OnlyRecommending"),
            Self::InvalidSpec(_) => (false, "InvalidSpec"),
            Self::TargetNotFound(..) => (false, "TargetNotFound"),
            Self::Conflict(_) => (false, "Conflict"),
            Self::Frozen => (false, "Frozen"),
            Self::ScaledToZero => (false, "ScaledToZero"),
            Self::NoRequests => (false, "NoRequests"),
            Self::MetricsMissing(_) => (false, "MetricsMissing"),
            Self::MetricFailed(failure) => (false, failure.reason()),
        }
    }
}

/// The `Limited` condition: what keeps the workload from what it needs.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub(super) enum Limit {
    #[display("the API server refused a change: {_0}")]
    Refused(String),
    #[display("more {} is needed than spec.resourcePolicy.maxAllowed.{} of {}", _0.name(), _0.name(), _0.quantity(*_1))]
    MaxAllowed(Resource, i64),
    #[display("more {} is needed than the maxAllowed of {} in spec.resourcePolicy.containerPolicies", _0.name(), _0.quantity(*_1))]
    ContainerMaxAllowed(Resource, i64),
    #[display("more {} is needed than the limit of {}, which controlledValues: RequestsOnly keeps", _0.name(), _0.quantity(*_1))]
    RequestsOnly(Resource, i64),
    #[display("nothing shrinks, since the heap of container {_0} cannot be read from {_1}")]
    UnreadableHeap(Name, Name),
    #[display("more {} is needed than the maximum of {} in the namespace's LimitRange", _0.name(), _0.quantity(*_1))]
    NamespaceMaximum(Resource, i64),
    #[display("more replicas are needed than spec.maxReplicas of {_0}")]
    MaxReplicas(u32),
    #[display("more {} is needed than any node that the pods may run on has", _0.name())]
    NodeSize(Resource),
    #[display("a pod needs more than the ResourceQuota {_0} has left")]
    Quota(Name),
    #[display("a pod needs more room than its node has, and no other node has it either")]
    NoRoom,
    #[display("a pod needs more room than its node has: {_0}")]
    AwaitsNode(String),
    #[display("a pod has to move to get its size, but may not be evicted")]
    Unmovable,
    #[display("a pod has to move to get its size, but {_0}")]
    DisruptionBudget(Refusal),
    #[display("some pods have no usage, so nothing shrinks")]
    PartialMetrics,
}

impl Limit {
    pub(super) fn of(resource: Resource, cap: Cap) -> Self {
        match cap {
            Cap::MaxAllowed(amount) => Self::MaxAllowed(resource, amount),
            Cap::ContainerMaxAllowed(amount) => Self::ContainerMaxAllowed(resource, amount),
            Cap::KeptLimit(amount) => Self::RequestsOnly(resource, amount),
            Cap::LimitRange(amount) => Self::NamespaceMaximum(resource, amount),
            Cap::Room => Self::NodeSize(resource),
        }
    }

    fn reason(&self) -> &'static str {
        match self {
            Self::Refused(_) => "Refused",
            Self::MaxAllowed(..) | Self::ContainerMaxAllowed(..) => "MaxAllowed",
            Self::RequestsOnly(..) => "RequestsOnly",
            Self::UnreadableHeap(..) => "UnreadableHeap",
            Self::NamespaceMaximum(..) => "LimitRange",
            Self::MaxReplicas(_) => "MaxReplicas",
            Self::NodeSize(_) => "NodeSize",
            Self::Quota(_) => "ResourceQuota",
            Self::NoRoom | Self::AwaitsNode(_) => "NoRoom",
            Self::Unmovable => "Unmovable",
            Self::DisruptionBudget(_) => "DisruptionBudget",
            Self::PartialMetrics => "PartialMetrics",
        }
    }
}

/// The `SizeKept` condition: why pods request more than their usage calls for.
#[derive(Clone, Debug, derive_more::Display)]
pub(super) enum Kept {
    #[display("nothing shrinks during a rollout")]
    Rollout,
    #[display(
        "the pods are Guaranteed, so their requests can fall only with their limits, and controlledValues: \
         RequestsAndLimits would free {_0} of CPU and {_1} of memory in each"
    )]
    Guaranteed(Millicores, Bytes),
    #[display("the {} request is left alone, since {_0} scales by its utilization", _1)]
    Watched(Autoscaler, Name),
    #[display("container {_0} keeps memory for its {_1} heap of {_2}")]
    Heap(Name, Runtime, Bytes),
}

impl Kept {
    fn reason(&self) -> &'static str {
        match self {
            Self::Rollout => "Rollout",
            Self::Guaranteed(..) => "Guaranteed",
            Self::Watched(..) => "WatchedByAutoscaler",
            Self::Heap(..) => "Heap",
        }
    }
}

/// Who places the pods of a scaler that resizes them.
#[derive(Clone, Debug, derive_more::Display)]
pub(super) enum Placer {
    #[display("new pods get their size before they get a node")]
    Plimsoll,
    #[display("{_0} places the pods, so a new one may start at the template's size and is resized on first sight")]
    Other(Name),
}

impl Placer {
    fn reason(&self) -> (bool, &'static str) {
        match self {
            Self::Plimsoll => (true, "PlacedByPlimsoll"),
            Self::Other(_) => (false, "OtherScheduler"),
        }
    }
}

/// What the conditions say.
#[derive(Clone, Debug)]
pub(super) struct Conditions {
    pub(super) ready: Readiness,
    pub(super) limit: Option<Limit>,
    pub(super) kept: Vec<Kept>,
    pub(super) placer: Option<Placer>,
}

impl From<Readiness> for Conditions {
    fn from(ready: Readiness) -> Self {
        Self { ready, limit: None, kept: Vec::new(), placer: None }
    }
}

impl Conditions {
    /// Each condition's type, truth, reason and message.
    fn each(&self) -> impl Iterator<Item = (&'static str, (bool, &'static str), String)> {
        let ready = ("Ready", self.ready.reason(), self.ready.to_string());
        let limited = match &self.limit {
            Some(limit) => ("Limited", (true, limit.reason()), limit.to_string()),
            None => ("Limited", (false, "No"), "no bound holds the workload back".into()),
        };
        let sized = self.placer.as_ref().map(|placer| ("SizedBeforePlacement", placer.reason(), placer.to_string()));
        let kept = self.kept.first().map(|first| ("SizeKept", (true, first.reason()), self.kept.iter().join("; ")));
        [ready, limited].into_iter().chain(kept).chain(sized)
    }
}

pub(super) fn event(scaler: &Meta, severity: Severity, reason: &'static str, note: String) -> Event {
    let regarding = Reference::new(HybridScaler::API_VERSION, "HybridScaler", scaler);
    Event { severity, ..Event::normal(regarding, reason, "Scaling", note) }
}

/// What is stored in one scaler's status.
#[derive(Clone, Debug, Default)]
pub(super) struct Reporter {
    pub(super) written: ScalerStatus,
    /// Whether the last write failed.
    unsure: bool,
    /// Zero is at once.
    checkpoint_due: Seconds,
    /// The stored state is a later release's.
    leaves_state_alone: bool,
}

impl Reporter {
    pub(super) fn new(written: ScalerStatus) -> Self {
        Self { written, ..Self::default() }
    }

    /// Whether a round has reported on this generation of the spec, or tried to.
    pub(super) fn has_seen(&self, generation: i64) -> bool {
        self.unsure || self.written.observed_generation == generation
    }

    pub(super) fn checkpoint_soon(&mut self) {
        self.checkpoint_due = 0;
    }

    pub(super) fn checkpoint_later(&mut self, now: Seconds, random: u64) {
        let jitter = (random % (2 * CHECKPOINT_JITTER as u64)) as Seconds - CHECKPOINT_JITTER;
        self.checkpoint_due = now + CHECKPOINT_EVERY + jitter;
    }

    pub(super) fn never_checkpoint(&mut self) {
        self.leaves_state_alone = true;
    }

    pub(super) fn write_failed(&mut self, update: StatusUpdate) {
        self.unsure = true;
        if self.written == update.status {
            self.written = update.previous;
        }
        if update.learning_state.is_some() {
            self.checkpoint_soon();
        }
    }

    /// A checkpoint of `learner`, if one is due.
    pub(super) fn checkpoint(&mut self, now: Seconds, learner: &Learner, random: u64) -> Option<Vec<u8>> {
        if self.leaves_state_alone || now < self.checkpoint_due {
            return None;
        }
        self.checkpoint_later(now, random);
        learning_state::encode(learner)
    }

    /// Asks for a write if there is a checkpoint or a real change, and for an event if a condition turned bad.
    pub(super) fn publish(
        &mut self,
        now: Timestamp,
        scaler: &Meta,
        (mut status, conditions): (ScalerStatus, &Conditions),
        learning_state: Option<Vec<u8>>,
        outbox: &mut dyn Outbox<WorkloadAction>,
    ) {
        for (kind, (holds, reason), message) in conditions.each() {
            let before = self.written.condition(kind);
            let is_bad = kind == if holds { "Limited" } else { "Ready" };
            if is_bad && !self.unsure && before.is_none_or(|before| before.reason != reason) {
                outbox.tell(event(scaler, Severity::Warning, reason, message.clone()));
            }
            let since = before.filter(|before| before.holds == holds).map_or(now, |before| before.since);
            status.conditions.push(Condition { kind: kind.into(), holds, reason: reason.into(), message, since });
        }
        let usage = std::mem::replace(&mut status.usage, self.written.usage);
        if status != self.written || learning_state.is_some() || self.unsure {
            status.usage = usage.or(status.usage);
            let previous = std::mem::replace(&mut self.written, status.clone());
            let (uid, scaler) = (scaler.uid.clone(), scaler.key.clone());
            let update = StatusUpdate { scaler, uid, status, previous, learning_state };
            outbox.ask(WorkloadAction::UpdateStatus(Box::new(update)));
            self.unsure = false;
        }
    }
}
