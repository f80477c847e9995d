//! One HybridScaler: read its target, learn, decide, act and report.

mod enforce;

use rustc_hash::FxHashMap;
use std::sync::Arc;
use xxhash_rust::xxh64::xxh64;

use super::census::NodeSizes;
use super::clock::{MINUTE, Seconds, since};
use super::conform::{Bounds, Cap};
use super::controller::Context;
use super::learner::{Decision, Learner, Situation, requests};
use super::learning_state::{self, Stored};
use super::objects::{HybridScaler, Recommendation, Scale, ScalerStatus};
use super::protocol::WorkloadAction;
use super::report::{Limit, Placer, Readiness, Reporter, Verdict, event};
use super::resizer::{Resizer, Sizing, Trouble, room_on};
use super::resource::{PerResource, Resource};
use super::spec::{InvalidSpec, Mode, ScalerSpec};
use super::target::Target;
use super::usage::{ContainerHistory, Reading, Usage};
use crate::cluster::SizedPod;
use crate::engine::Severity;
use crate::object::{LimitRange, Meta, Name, Pod, PodSpec, Requirements};
use crate::units::{Bytes, Millicores};

/// New pods are always unmeasured for a while, which is not worth a condition.
const PARTIAL_TOLERATED: Seconds = 5 * MINUTE;
/// How long a refused write stays in the conditions.
const REFUSAL_SHOWN: Seconds = 5 * MINUTE;

/// What all the scalers of one round share.
pub(super) struct Round<'a> {
    pub(super) usage: &'a Usage,
    pub(super) node_sizes: NodeSizes,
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
    learner: Learner,
    /// The last decision. Until there is one, or an OOM kill, pods keep their size.
    decision: Option<Decision>,
    /// What to say about the stored state in the first round.
    notice: Option<(&'static str, &'static str)>,
    wants_history: bool,
    /// The most that a pod can have on any node.
    largest_node: Option<PerResource<i64>>,
    /// By pod name, with the pod's uid.
    troubles: FxHashMap<Name, (Name, Trouble)>,
    /// Whether every pod had its size in the last round, or was being given it.
    unhindered: bool,
    partial_since: Option<Seconds>,
    /// When a replica was last added or a pod evicted for want of room.
    escalated: Seconds,
    /// The size in the last event.
    announced: PerResource<f64>,
}

impl Scaler {
    /// Carries on from what the object's status holds.
    pub(super) fn restore(now: Seconds, object: HybridScaler) -> Self {
        let mut scaler = Self {
            spec: checked(object.spec),
            meta: object.meta,
            scale: None,
            reporter: Reporter::new(object.status),
            refusal: None,
            lacks_room_for: None,
            learner: Learner::default(),
            decision: None,
            notice: None,
            wants_history: true,
            largest_node: None,
            troubles: FxHashMap::default(),
            unhindered: true,
            partial_since: None,
            escalated: 0,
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
        (self.learner, self.wants_history) = (learner, false);
        self.reporter.checkpoint_later(now, self.random(now));
        // The recommendation is written at every change, so it is newer than the checkpoint.
        if let Some(last) = &self.reporter.written.recommendation {
            self.decision = Some(Decision { replicas: last.replicas, too_few: false });
            for (name, size) in &last.containers {
                self.learner
                    .container(name)
                    .into_iter()
                    .for_each(|demand| demand.want.request = PerResource::of(&size.requests));
            }
        }
    }

    /// Takes in a change to the spec. What was learned of another target is dropped.
    pub(super) fn update(&mut self, now: Seconds, object: HybridScaler) {
        let spec = checked(object.spec);
        if matches!((&self.spec, &spec), (Ok(old), Ok(new)) if old.target != new.target) {
            let blank = HybridScaler::new(object.meta, ScalerSpec::new(Default::default(), 1, 1));
            let reporter = std::mem::take(&mut self.reporter);
            *self = Self { reporter, spec, ..Self::restore(now, blank) };
            self.reporter.checkpoint_soon();
        } else {
            (self.meta, self.spec) = (object.meta, spec);
        }
    }

    /// After a panic, what was learned may be the cause, or half changed.
    pub(super) fn start_afresh(&mut self, cx: &mut Context) {
        (self.learner, self.decision) = (Learner::default(), None);
        let note = "An internal error, which is in Plimsoll's log, ended this round, so learning starts afresh";
        cx.outbox.push_back(event(&self.meta, Severity::Warning, "InternalError", note.into()));
    }

    pub(super) fn learn_history(&mut self, history: &[ContainerHistory]) {
        if let Ok(spec) = &self.spec {
            self.learner.replay(history, spec);
        }
    }

    /// One round. `rival` names another autoscaler of the same target.
    pub(super) fn run(&mut self, cx: &mut Context, round: &mut Round, pods: Vec<Arc<SizedPod>>, rival: Option<String>) {
        if let Some((reason, note)) = self.notice.take() {
            cx.outbox.push_back(event(&self.meta, Severity::Warning, reason, note.into()));
        }
        self.lacks_room_for = None;
        let (mut status, verdict) = match self.find_target(cx, pods, rival) {
            Ok((spec, target)) => self.scale(cx, round, &spec, &target),
            Err(unready) => {
                let kept = self.reporter.written.clone();
                (ScalerStatus { conditions: Vec::new(), ..kept }, unready.into())
            }
        };
        status.observed_generation = self.meta.generation;
        let (now, random) = (cx.now(), self.random(cx.now()));
        let is_learning = status.recommendation.is_some() && self.decision.is_some();
        let checkpoint = is_learning.then(|| self.reporter.checkpoint(now, &self.learner, random)).flatten();
        self.reporter.publish(cx.model.cluster().now(), &self.meta, (status, &verdict), checkpoint, cx.outbox);
    }

    fn find_target(
        &self,
        cx: &mut Context,
        pods: Vec<Arc<SizedPod>>,
        rival: Option<String>,
    ) -> Result<(Arc<ScalerSpec>, Target), Readiness> {
        let spec = self.spec.clone().map_err(Readiness::InvalidSpec)?;
        if let Some(rival) = rival {
            return Err(Readiness::Conflict(rival));
        }
        if spec.target.resizable_kind().is_none() {
            let (scaler, target) = (self.meta.key.clone(), spec.target.clone());
            cx.outbox.push_back(WorkloadAction::ReadScale { scaler, target }.into());
        }
        let target = Target::find(cx.model, &self.meta.key, &spec, self.scale.as_ref(), pods)?;
        Ok((spec, target))
    }

    fn scale(
        &mut self,
        cx: &mut Context,
        round: &mut Round,
        spec: &ScalerSpec,
        target: &Target,
    ) -> (ScalerStatus, Verdict) {
        let now = cx.now();
        let reading = self.learn(cx, round.usage, spec, target);
        self.largest_node = round.node_sizes.largest(cx.model.cluster(), &target.pod.nodes);
        let ranges = self.limit_ranges(cx);
        let ranges: Vec<_> = ranges.iter().collect();
        let bounds = self.bounds(spec, &ranges, &target.pod);

        let situation = self.situation(cx, spec, target, &reading, bounds);
        let mut decision = self.decide(&situation);
        let wants = self.decision.map(|_| self.learner.wants());
        let sized = wants.as_ref().map(|wants| situation.sized(wants));

        let mut obstacle = None;
        if let Some((wants, sized)) = wants.as_ref().zip(sized.as_ref()).filter(|_| target.placer.is_some()) {
            let at_size = (sized.spec == *target.pod).then_some(&target.pod);
            let sizing = Sizing { now, wants, bounds, template: target.template.as_deref(), at_size };
            obstacle = self.enforce(cx, round, &situation, target, sizing, &mut decision);
        }
        if spec.mode != Mode::Recommend {
            self.set_replicas(cx, spec, target.replicas, decision.replicas);
        }
        let bound = sized.as_ref().and_then(|sized| binding_bound(&situation, decision, sized.caps));
        let limit = self.refusal_shown(now).or(bound).or(obstacle).or(self.partial_metrics(now, &reading));
        let ready = match (reading.measured, &round.usage.failure) {
            (0, failure) => Readiness::MetricsMissing(failure.clone().unwrap_or("no pod of the target has any".into())),
            _ => target.readiness(spec),
        };
        let given = sized.as_ref().filter(|_| target.placer.is_some()).map(|sized| &sized.spec);
        given.into_iter().for_each(|given| self.announce(cx, &target.pod, given));
        let status = ScalerStatus {
            replicas: if spec.mode == Mode::Recommend { target.replicas } else { decision.replicas },
            containers: sizes(given.unwrap_or(&target.pod)),
            usage: mean_usage(&reading),
            recommendation: sized
                .map(|sized| Recommendation { replicas: decision.replicas, containers: sizes(&sized.spec) }),
            ..ScalerStatus::default()
        };
        let placer = match target.placer.clone() {
            Some(Placer::Plimsoll) if round.placed_elsewhere => Some(Placer::Other("another Plimsoll process".into())),
            placer => placer,
        };
        (status, Verdict { ready, limit, placer })
    }

    fn learn(&mut self, cx: &mut Context, usage: &Usage, spec: &ScalerSpec, target: &Target) -> Reading {
        let now = cx.now();
        let pods: Vec<&Pod> = target.pods.iter().map(|pod| &***pod).collect();
        let reading = Reading::of(now, &pods, usage);
        // A template lacks the containers and defaults that admission adds, so learning starts with a pod.
        if !pods.is_empty() {
            self.learner.specialise(&spec.learning);
            self.learner.track(now, &target.pod, target.template.as_deref());
            if std::mem::take(&mut self.wants_history) && target.template.is_some() {
                let (scaler, target) = (self.meta.key.clone(), spec.target.clone());
                cx.outbox.push_back(WorkloadAction::ReadHistory { scaler, target }.into());
            }
        }
        self.learner.observe(now, &reading, spec);
        for pod in pods.iter().filter(|_| target.is_sized) {
            self.answer_kills(cx, pod, target.replicas);
        }
        reading
    }

    /// Between decisions, and without usage, only the bounds move the replica count.
    fn decide(&mut self, situation: &Situation) -> Decision {
        let (now, interval) = (situation.now, situation.spec.interval.as_secs());
        let mut decision = Decision { replicas: situation.replicas, ..self.decision.unwrap_or_default() };
        if situation.reading.measured > 0 && self.learner.is_due(now, interval) {
            decision = self.learner.decide(situation, self.random(now));
            self.decision = Some(decision);
        }
        Decision { replicas: situation.within_bounds(decision.replicas), ..decision }
    }

    fn limit_ranges(&self, cx: &Context) -> Vec<LimitRange> {
        cx.model.cluster().catalog().limit_ranges.in_namespace(&self.meta.key.namespace).cloned().collect()
    }

    fn bounds<'a>(&self, spec: &'a ScalerSpec, ranges: &'a [&'a LimitRange], pod: &PodSpec) -> Bounds<'a> {
        let mut bounds = Bounds::new(&spec.policy, ranges);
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
        reading: &'a Reading,
        bounds: Bounds<'a>,
    ) -> Situation<'a> {
        let could_scale_in = target.is_sized && target.replicas > spec.min_replicas;
        let seated = target
            .pods
            .iter()
            .filter(|_| could_scale_in)
            .filter_map(|pod| Some((pod, cx.model.cluster().seat(pod.key())?.node)));
        let cpu_room = seated.map(|(pod, node)| room_on(node, cx.model, pod).cpu).fold(f64::INFINITY, f64::min);
        let real = Situation {
            now: cx.now(),
            spec,
            reading,
            replicas: target.replicas,
            min_replicas: spec.min_replicas,
            max_replicas: spec.max_replicas,
            serving: reading.serving,
            pod: &target.pod,
            bounds: target.is_sized.then_some(bounds),
            cpu_room: cpu_room.max(1.0),
            rolling_out: target.rolling_out,
            settled: self.unhindered && target.pods.iter().all(|pod| pod.status.resize.is_none()),
        };
        match spec.mode {
            Mode::Auto | Mode::ReplicasOnly => real,
            Mode::SizeOnly => Situation { min_replicas: real.replicas, max_replicas: real.replicas, ..real },
            // Each recommendation builds on the last, as if that had been carried out.
            Mode::Recommend => {
                let replicas = self.decision.map_or(real.replicas, |last| last.replicas.max(1));
                Situation { replicas, serving: replicas, cpu_room: f64::INFINITY, settled: true, ..real }
            }
        }
    }

    fn set_replicas(&mut self, cx: &mut Context, spec: &ScalerSpec, from: u32, to: u32) {
        if from == to {
            return;
        }
        let (scaler, target) = (self.meta.key.clone(), spec.target.clone());
        let note = format!("Scaling {target} from {from} to {to} replicas");
        cx.outbox.push_back(WorkloadAction::Scale { scaler, target, from, to }.into());
        cx.outbox.push_back(event(&self.meta, Severity::Normal, "Scaled", note));
        if let Some(Ok(scale)) = &mut self.scale {
            scale.replicas = to;
        }
    }

    /// Records an event when the size has moved by a quarter since the last one.
    fn announce(&mut self, cx: &mut Context, before: &PodSpec, size: &PodSpec) {
        if self.announced == PerResource::default() {
            self.announced = requests(before);
        }
        let size = requests(size);
        if Resource::ALL
            .into_iter()
            .any(|it| size[it] > 1.25 * self.announced[it] || size[it] < 0.75 * self.announced[it])
        {
            let note = format!(
                "Pods now request {} of CPU and {} of memory",
                Millicores(size.cpu as i64),
                Bytes(size.memory as i64)
            );
            cx.outbox.push_back(event(&self.meta, Severity::Normal, "Resized", note));
            self.announced = size;
        }
    }

    fn refusal_shown(&self, now: Seconds) -> Option<Limit> {
        let (_, message) = self.refusal.as_ref().filter(|(at, _)| since(*at, now) < REFUSAL_SHOWN)?;
        Some(Limit::Refused(message.clone()))
    }

    fn partial_metrics(&mut self, now: Seconds, reading: &Reading) -> Option<Limit> {
        let is_partial = reading.measured > 0 && !reading.is_complete();
        self.partial_since = is_partial.then(|| self.partial_since.unwrap_or(now));
        self.partial_since.filter(|began| since(*began, now) >= PARTIAL_TOLERATED).map(|_| Limit::PartialMetrics)
    }

    /// Differs by scaler and by time, and is the same in a replay.
    fn random(&self, now: Seconds) -> u64 {
        xxh64(self.meta.key.name.as_bytes(), xxh64(self.meta.key.namespace.as_bytes(), now as u64))
    }
}

fn checked(spec: Result<ScalerSpec, InvalidSpec>) -> Result<Arc<ScalerSpec>, InvalidSpec> {
    spec.and_then(|spec| spec.validate().map(|()| Arc::new(spec)))
}

/// The bound that leaves the workload short. One on CPU does so only when no replica can make up for it.
fn binding_bound(situation: &Situation, decision: Decision, caps: PerResource<Option<Cap>>) -> Option<Limit> {
    let replicas = Limit::MaxReplicas(situation.max_replicas);
    let cpu = match caps.cpu {
        None if situation.bounds.is_some() => None,
        Some(cap) if situation.min_replicas == situation.max_replicas => Some(Limit::of(Resource::Cpu, cap)),
        _ => decision.too_few.then_some(replicas),
    };
    caps.memory.map(|cap| Limit::of(Resource::Memory, cap)).or(cpu)
}

/// Ordered by name, as the stored status is.
fn sizes(spec: &PodSpec) -> Vec<(Name, Requirements)> {
    let mut sizes: Vec<_> = spec.running_containers().map(|it| (it.name.clone(), it.resources.clone())).collect();
    sizes.sort_by(|(a, _), (b, _)| a.cmp(b));
    sizes
}

fn mean_usage(reading: &Reading) -> Option<(Millicores, Bytes)> {
    let pods = f64::from(Some(reading.measured).filter(|measured| *measured > 0)?);
    let (cpu, memory) =
        reading.containers.iter().fold((0.0, 0.0), |(cpu, memory), it| (cpu + it.cpu, memory + it.memory));
    Some((Millicores((cpu / pods) as i64), Bytes((memory / pods) as i64)))
}
