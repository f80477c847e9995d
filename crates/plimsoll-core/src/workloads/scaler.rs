//! One HybridScaler: read its target, learn, decide, act and report.

mod enforce;
mod kills;
mod remedy;
mod status;
mod steer;
mod urgency;

pub(super) use kills::KillLoop;

use rustc_hash::FxHashMap;
use std::sync::Arc;
use xxhash_rust::xxh64::xxh64;

use super::autoscalers::Peers;
use super::clock::{DAY, FadingPeak, Seconds};
use super::conform::{Bounds, Want};
use super::context::Context;
use super::horizontal::Steering;
use super::label;
use super::learner::Learner;
use super::learning_state::{self, Stored};
use super::node_sizes::NodeSizes;
use super::original::OriginalResources;
use super::per_node::PerNode;
use super::protocol::WorkloadAction;
use super::report::{Conditions, Readiness, Reporter, event};
use super::resizer::{ResizeState, Resizer, Sizing, room_on};
use super::situation::{Decision, Situation};
use super::startup;
use super::steps::Steps;
use super::target::Target;
use super::usage::{ContainerHistory, Contention, Reading, Samples, Usage};
use crate::cluster::SizedPod;
use crate::event::Severity;
use crate::framework::plugins::LoadCeiling;
use crate::moves::Choice;
use crate::object::per_resource::{PerResource, Resource, requests};
use crate::object::scaler::{HybridScaler, Scale, ScalerStatus};
use crate::object::scaler_spec::{InvalidSpec, Mode, Pattern, ScalerSpec};
use crate::object::{LimitRange, Meta, Name, ObjectKey, Pod, PodSpec};

/// What all the scalers of one round share.
pub(super) struct Round<'a> {
    pub(super) usage: &'a Usage,
    pub(super) contention: &'a FxHashMap<ObjectKey, Vec<Contention>>,
    pub(super) node_sizes: &'a mut NodeSizes,
    pub(super) placed_elsewhere: bool,
    pub(super) resizer: &'a mut Resizer,
}

#[derive(Clone, Debug)]
pub(super) struct Scaler {
    pub(super) meta: Meta,
    pub(super) spec: Result<Arc<ScalerSpec>, InvalidSpec>,
    /// The last reading of a target that the model does not follow.
    pub(super) scale: Option<Result<Scale, String>>,
    pub(super) reporter: Reporter,
    /// The last write that the API server refused.
    pub(super) refusal: Option<(Seconds, String)>,
    /// A pod for which a node would have to be added.
    pub(super) lacks_room_for: Option<Arc<SizedPod>>,
    pub(super) steering: Steering,
    /// The move that it asks for in this round.
    pub(super) proposal: Option<(urgency::Urgency, Choice)>,
    learner: Learner,
    /// The last decision. Until there is one, or an OOM kill, pods keep their size.
    decision: Option<Decision>,
    steps: Steps,
    per_node: PerNode,
    /// The uid of a pod that runs to completion, and has been measured.
    run: Option<Name>,
    /// Whether the last round found a rollout, and otherwise the revision that the pods had.
    rolling_out: bool,
    revision: Option<Name>,
    /// Whether a release that kept no record of it has resized the pods.
    resized_unrecorded: bool,
    /// What to say about the stored state in the first round.
    notice: Option<(&'static str, &'static str)>,
    wants_history: bool,
    /// Whether it knows of days that the cluster's load history has not been told of.
    knows_more: bool,
    /// The most that a pod can have on any node.
    largest_node: Option<PerResource<i64>>,
    /// By pod name, with the pod's uid.
    resize_states: FxHashMap<Name, (Name, ResizeState)>,
    /// Whether every pod had its size in the last round, or was being given it.
    unhindered: bool,
    partial_since: Option<Seconds>,
    /// When a replica was last added or a pod evicted for want of room.
    escalated: Seconds,
    /// When one of its pods last left a node that had run out of memory.
    left_full_node: Seconds,
    /// The most millicores that one pod has used.
    busiest: FadingPeak,
    /// The size in the last event.
    announced: PerResource<f64>,
}

impl Scaler {
    /// Carries on from what the object's status holds.
    pub(super) fn restore(now: Seconds, object: HybridScaler) -> Self {
        let resized_unrecorded = object.status.new_pods.is_empty()
            && object.status.recommendation.is_some()
            && object.status.condition("SizedBeforePlacement").is_some();
        let mut scaler = Self {
            spec: checked(&object.meta, object.spec),
            meta: object.meta,
            scale: None,
            reporter: Reporter::new(object.status),
            refusal: None,
            lacks_room_for: None,
            steering: Steering::default(),
            proposal: None,
            learner: Learner::default(),
            decision: None,
            steps: Steps::default(),
            per_node: PerNode::default(),
            run: None,
            rolling_out: false,
            revision: None,
            resized_unrecorded,
            notice: None,
            wants_history: true,
            knows_more: false,
            largest_node: None,
            resize_states: FxHashMap::default(),
            unhindered: true,
            partial_since: None,
            escalated: 0,
            left_full_node: 0,
            busiest: FadingPeak::new(3 * DAY),
            announced: PerResource::default(),
        };
        match learning_state::decode(&object.learning_state) {
            Stored::Nothing => {}
            Stored::Learned(learner) => scaler.resume(now, learner),
            Stored::Unreadable => {
                scaler.notice =
                    Some(("LearningReset", "status.learningState is not Plimsoll's, so learning starts afresh"));
            }
            Stored::Newer => {
                let note = "status.learningState is a newer Plimsoll's. It is left untouched, and what is learned now is not saved";
                scaler.notice = Some(("NewerLearningState", note));
                scaler.reporter.never_checkpoint();
            }
        }
        scaler
    }

    fn resume(&mut self, now: Seconds, learner: Learner) {
        (self.learner, self.wants_history, self.knows_more) = (learner, false, true);
        self.reporter.checkpoint_later(now, self.random(now));
        self.steps.given = self.reporter.written.new_pods.iter().map(Want::from).collect();
        // The recommendation is written at every change, so it is newer than the checkpoint.
        if let Some(last) = &self.reporter.written.recommendation {
            self.decision = Some(Decision { replicas: last.replicas, ..Decision::default() });
            for (name, size) in &last.containers {
                if let Some(estimator) = self.learner.container(name) {
                    // It is more than was wanted where a limit or a heap holds it up, which the checkpoint knows.
                    let given = self.steps.given.iter().find(|given| given.container == *name);
                    let most =
                        |it| given.map_or(f64::INFINITY, |given| given.request[it].max(estimator.want.request[it]));
                    estimator.want.request =
                        PerResource::from_fn(|it| PerResource::of(&size.requests)[it].min(most(it)));
                }
            }
        }
    }

    /// Takes in a change to the spec. What was learned of another target is dropped.
    pub(super) fn update(&mut self, now: Seconds, object: HybridScaler) {
        if matches!((&self.spec, &object.spec), (Ok(old), Ok(new)) if old.target != new.target) {
            let (mut reporter, status) = (std::mem::take(&mut self.reporter), ScalerStatus::default());
            reporter.checkpoint_soon();
            *self =
                Self { reporter, ..Self::restore(now, HybridScaler { status, learning_state: Vec::new(), ..object }) };
        } else {
            (self.spec, self.meta) = (checked(&object.meta, object.spec), object.meta);
        }
    }

    /// After a panic, what was learned may be the cause, or half changed.
    pub(super) fn start_afresh(&mut self, cx: &mut Context) {
        (self.learner, self.decision) = (Learner::default(), None);
        let note = "An internal error, which is in Plimsoll's log, ended this round, so learning starts afresh";
        cx.outbox.tell(event(&self.meta, Severity::Warning, "InternalError", note.into()));
    }

    pub(super) fn learn_history(&mut self, now: Seconds, history: &[ContainerHistory]) {
        if let Ok(spec) = &self.spec {
            self.learner.replay(now, history, spec);
            self.knows_more = true;
        }
    }

    /// One round.
    pub(super) fn run(&mut self, cx: &mut Context, round: &mut Round, pods: Vec<Arc<SizedPod>>, peers: &Peers) {
        if let Some((reason, note)) = self.notice.take() {
            cx.outbox.tell(event(&self.meta, Severity::Warning, reason, note.into()));
        }
        self.lacks_room_for = None;
        let known_scale = self.scale.clone();
        let unfollowed = self.spec.as_ref().ok().filter(|spec| spec.reads_scale()).map(|spec| spec.target.clone());
        if unfollowed.is_none() || known_scale.is_some() {
            self.decide_and_report(cx, round, pods, peers);
        }
        // A reading that raced with this round's own write would bring back the old count.
        if let Some(target) = unfollowed.filter(|_| self.scale == known_scale) {
            cx.outbox.ask(WorkloadAction::ReadScale { scaler: self.meta.key.clone(), target });
        }
    }

    fn decide_and_report(&mut self, cx: &mut Context, round: &mut Round, pods: Vec<Arc<SizedPod>>, peers: &Peers) {
        let found = self
            .spec
            .clone()
            .map_err(Readiness::InvalidSpec)
            .and_then(|spec| Ok((Target::find(cx.model, &self.meta.key, &spec, self.scale.as_ref(), pods)?, spec)));
        let (mut status, mut conditions) = match (found, peers.conflict.clone()) {
            (Ok((target, spec)), None) => self.scale(cx, round, &spec, &target, peers),
            (found, Some(other)) => self.idle(found.ok().map(|(target, _)| target), Readiness::Conflict(other)),
            (Err(why), None) => self.idle(None, why),
        };
        if self.spec.is_ok() && cx.model.cluster().catalog().is_frozen(&self.meta.key.namespace) {
            (conditions.ready, status.new_pods) = (Readiness::Frozen, Vec::new());
        }
        status.observed_generation = self.meta.generation;
        let (now, random) = (cx.now(), self.random(cx.now()));
        let is_learning = status.recommendation.is_some() && self.decision.is_some();
        let checkpoint = is_learning.then(|| self.reporter.checkpoint(now, &self.learner, random)).flatten();
        self.reporter.publish(cx.model.cluster().now(), &self.meta, (status, &conditions), checkpoint, cx.outbox);
    }

    fn scale(
        &mut self,
        cx: &mut Context,
        round: &mut Round,
        spec: &ScalerSpec,
        target: &Target,
        peers: &Peers,
    ) -> (ScalerStatus, Conditions) {
        let now = cx.now();
        let pods: Vec<&Pod> = target.pods.iter().map(|pod| &***pod).collect();
        let samples = Samples { usage: round.usage, contention: round.contention };
        let whole = Reading::of(now, &pods, samples);
        let busiest = (spec.target.pattern() != Pattern::Replicas).then(|| whole.of_busiest());
        let reading = busiest.as_ref().unwrap_or(&whole);
        self.learn(cx, samples, reading, spec, target, &pods);
        if std::mem::take(&mut self.resized_unrecorded) {
            infer_originals(cx, round.resizer, &pods);
        }

        self.largest_node = round.node_sizes.largest(cx.model.cluster(), &target.pod.nodes);
        let ranges = self.limit_ranges(cx);
        let ranges: Vec<_> = ranges.iter().collect();
        let original = target.newest.as_ref().map(|pod| round.resizer.original(pod)).unwrap_or_default();
        let bounds = self.bounds(spec, &ranges, &target.pod, &original);
        let mut situation = self.situation(cx, spec, target, peers, reading, bounds);
        let verdict = self.steer(&mut situation, target, round.usage);
        let mut decision = self.decide(&situation);
        let wants = self.decision.map(|_| self.learner.wants(now));
        let sized = wants.as_ref().map(|wants| situation.sized(wants));

        let (mut given, mut obstacle) = (None, None);
        if wants.is_some() && target.placer.is_some() {
            let may_shrink = situation.may_shrink() && bounds.unreadable_heap(&target.pod).is_none();
            let bounds = Bounds { may_shrink, ..bounds };
            let wants = self.step(now, spec, peers, &pods, &target.pod, bounds);
            let size = given.insert(bounds.conform(&wants, &target.pod).spec);
            let at_size = (*size == *target.pod).then_some(&target.pod);
            let sizing = Sizing { now, wants: &wants, bounds, template: target.template.as_deref(), at_size };
            obstacle = self.enforce(cx, round, &situation, target, sizing, &mut decision);
        } else {
            self.steps = Steps::default();
        }
        if spec.decides_replicas() && target.is_acted_on {
            self.set_replicas(cx, spec, target.replicas, decision.replicas);
        }
        let mut conditions = self.conditions(round, &situation, target, decision, sized.as_ref(), obstacle);
        let mut status = self.status(cx, &situation, target, decision, sized.as_ref(), given.as_ref());
        if let Some(verdict) = verdict {
            verdict.report(spec, target, &mut status, &mut conditions);
        }
        (ScalerStatus { usage: whole.mean(), ..status }, conditions)
    }

    fn learn(
        &mut self,
        cx: &mut Context,
        samples: Samples,
        reading: &Reading,
        spec: &ScalerSpec,
        target: &Target,
        pods: &[&Pod],
    ) {
        let (now, pattern) = (cx.now(), spec.target.pattern());
        (self.rolling_out, self.revision) = (target.rolling_out, target.revision());
        // A template lacks the containers and defaults that admission adds, so learning starts with a pod. A CronJob
        // cannot wait for one, which is to be sized as it starts.
        if !pods.is_empty() || (pattern == Pattern::Runs && self.learner.is_empty()) {
            self.learner.specialise(&spec.learning);
            self.learner.track(now, &target.pod);
            if std::mem::take(&mut self.wants_history) && (target.is_sized || target.template.is_some()) {
                let (scaler, target) = (self.meta.key.clone(), spec.target.clone());
                cx.outbox.ask(WorkloadAction::ReadHistory { scaler, target });
            }
        }
        self.learner.observe(now, reading, spec);
        if let Some(pod) = pods.first().filter(|_| self.knows_more && cx.model.cluster().loads().is_reported()) {
            let sharers = if pattern == Pattern::Replicas { target.replicas } else { 1 };
            cx.model.cluster_mut().recall_load(pod, &self.learner.past(sharers));
            self.knows_more = false;
        }
        self.busiest.observe(now, reading.containers.iter().map(|used| used.busiest_cpu).sum());
        match pattern {
            Pattern::Replicas => {}
            Pattern::PerNode => self.per_node.observe(now, pods, samples),
            Pattern::Runs => {
                if self.run.take_if(|uid| pods.iter().all(|pod| pod.meta.uid != *uid)).is_some() {
                    self.learner.finish_run();
                }
                let measured = pods.iter().find(|pod| samples.usage.pods.contains_key(pod.key()));
                self.run = self.run.take().or(measured.map(|pod| pod.meta.uid.clone()));
            }
        }
        for pod in pods.iter().filter(|_| target.is_sized) {
            self.answer_kills(cx, pod, target.replicas);
        }
    }

    /// Takes a step towards what was learned, and returns the size that pods like `typical` are now to have.
    fn step(
        &mut self,
        now: Seconds,
        spec: &ScalerSpec,
        peers: &Peers,
        pods: &[&Pod],
        typical: &PodSpec,
        bounds: Bounds,
    ) -> Vec<Want> {
        let mut wants = self.learner.wants(now);
        peers.leave_alone(&mut wants, typical);
        self.steps.follow(now, wants, pods, typical, bounds.may_shrink);
        for want in &mut self.steps.given {
            let container = typical.running_containers().find(|container| container.name == want.container);
            let starts = container.filter(|_| spec.target.pattern() != Pattern::Runs);
            want.startup_cpu = starts.map_or(0.0, |container| startup::cpu(want, container, &bounds));
        }
        self.steps.given.clone()
    }

    /// Between decisions, and without usage, only the bounds move the replica count.
    fn decide(&mut self, situation: &Situation) -> Decision {
        let (now, interval) = (situation.now, situation.spec.interval.as_secs());
        let mut decision = Decision { replicas: situation.replicas, ..self.decision.unwrap_or_default() };
        let knows_runs = situation.spec.target.pattern() == Pattern::Runs && self.learner.has_samples();
        // The pods that remain must be sized for the load of those that go.
        let is_steered_in = situation.spec.is_steered() && situation.max_replicas < situation.replicas;
        if (situation.reading.measured > 0 || knows_runs) && (is_steered_in || self.learner.is_due(now, interval)) {
            decision = self.learner.decide(situation, self.random(now));
            self.decision = Some(decision);
        }
        Decision { replicas: situation.within_bounds(decision.replicas), ..decision }
    }

    fn limit_ranges(&self, cx: &Context) -> Vec<LimitRange> {
        cx.model.cluster().catalog().limit_ranges.in_namespace(&self.meta.key.namespace).cloned().collect()
    }

    fn bounds<'a>(
        &self,
        spec: &'a ScalerSpec,
        ranges: &'a [&'a LimitRange],
        pod: &PodSpec,
        original: &'a OriginalResources,
    ) -> Bounds<'a> {
        let mut bounds = Bounds::new(&spec.policy, ranges, original);
        if let Some(largest) = self.largest_node {
            let overhead = |resource: Resource| resource.of(&pod.overhead).unwrap_or(0);
            // A pod that runs proves that its size fits, whatever has happened to the nodes' labels since.
            let present = requests(pod);
            let room = |resource| largest[resource].saturating_sub(overhead(resource));
            bounds.request_room = PerResource::from_fn(|resource| room(resource).max(present[resource] as i64));
        }
        bounds
    }

    fn situation<'a>(
        &self,
        cx: &Context,
        spec: &'a ScalerSpec,
        target: &'a Target,
        peers: &'a Peers,
        reading: &'a Reading,
        bounds: Bounds<'a>,
    ) -> Situation<'a> {
        let could_scale_in = target.is_sized && spec.decides_replicas() && target.replicas > spec.min_replicas;
        let seated = target
            .pods
            .iter()
            .filter(|_| could_scale_in)
            .filter_map(|pod| Some((pod, cx.model.cluster().seat(pod.key())?.node)));
        let cpu_room = seated.map(|(pod, node)| room_on(node, cx.model, pod).cpu).fold(f64::INFINITY, f64::min);
        // The others take over a pod's CPU before its drain evicts it.
        let one_is_leaving = target.replicas > 1 && target.pods.iter().any(|pod| enforce::is_drained(cx, pod));
        let cluster = cx.model.cluster();
        let mut margins = spec.policy.caution.unwrap_or(cluster.caution()).margins();
        margins.covers_peaks |= !is_room_kept(cx, target);
        let real = Situation {
            now: cx.now(),
            spec,
            peers,
            reading,
            replicas: target.replicas,
            min_replicas: spec.min_replicas,
            max_replicas: spec.max_replicas,
            serving: reading.serving.saturating_sub(one_is_leaving.into()),
            pod: &target.pod,
            bounds: target.is_sized.then_some(bounds),
            cpu_room: cpu_room.max(1.0),
            margins,
            is_crowded: target.pods.iter().flat_map(|pod| &pod.node).any(|node| cluster.loads().is_saturated(node)),
            rolling_out: target.rolling_out,
            is_doubtful: false,
            settled: self.unhindered && target.pods.iter().all(|pod| pod.status.resize.is_none()),
        };
        match spec.mode {
            _ if spec.target.pattern() != Pattern::Replicas => {
                Situation { replicas: 1, min_replicas: 1, max_replicas: 1, serving: 1, ..real }
            }
            _ if !spec.decides_replicas() => {
                Situation { min_replicas: real.replicas, max_replicas: real.replicas, ..real }
            }
            // Each recommendation builds on the last, as if that had been carried out.
            Mode::Recommend => {
                let replicas = self.decision.map_or(real.replicas, |last| last.replicas.max(1));
                Situation { replicas, serving: replicas, cpu_room: f64::INFINITY, settled: true, ..real }
            }
            _ => real,
        }
    }

    fn set_replicas(&mut self, cx: &mut Context, spec: &ScalerSpec, from: u32, to: u32) {
        if from == to {
            return;
        }
        let (scaler, target) = (self.meta.key.clone(), spec.target.clone());
        let note = format!("Scaling {target} from {from} to {to} replicas");
        cx.outbox.ask(WorkloadAction::Scale { scaler, target, from, to });
        cx.outbox.tell(event(&self.meta, Severity::Normal, "Scaled", note));
        if let Some(Ok(scale)) = &mut self.scale {
            scale.replicas = to;
        }
    }

    /// Differs by scaler and by time, and is the same in a replay.
    fn random(&self, now: Seconds) -> u64 {
        xxh64(self.meta.key.name.as_bytes(), xxh64(self.meta.key.namespace.as_bytes(), now as u64))
    }
}

/// The template of each pod's own revision is the best that is left of what its author wrote.
fn infer_originals(cx: &Context, resizer: &mut Resizer, pods: &[&Pod]) {
    for pod in pods {
        if let Some(owner) = cx.model.cluster().catalog().controller_of(&pod.meta) {
            resizer.remember(pod, || OriginalResources::inferred(&pod.spec, &owner.template.spec));
        }
    }
}

fn checked(meta: &Meta, spec: Result<ScalerSpec, InvalidSpec>) -> Result<Arc<ScalerSpec>, InvalidSpec> {
    label::check(meta)?;
    spec.and_then(|spec| spec.validate().map(|()| Arc::new(spec)))
}

/// Whether nodes keep room for the peaks of the target's pods. A scheduler without the load ceiling goes by requests alone,
/// and so does a Karpenter that consolidates. Either would pack pods on what they use asleep.
fn is_room_kept(cx: &Context, target: &Target) -> bool {
    let (pod, profiles) = (Pod { spec: target.pod.clone(), ..Pod::default() }, cx.model.profiles());
    let is_left_to_karpenter =
        || cx.moves.supply.is_none() && target.pods.iter().any(|it| cx.cluster().is_on_karpenter_node(it));
    profiles.serves(&pod) && profiles.judge(&pod).plugin::<LoadCeiling>().is_some() && !is_left_to_karpenter()
}
