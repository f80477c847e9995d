//! The driver behind `plimsoll plan`: runs the engine until nothing more happens, with every write succeeding at once.

mod batch;
mod choices;
pub(crate) mod nodes;
pub(crate) mod table;
mod victims;

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::cluster::{Cluster, Seat};
use plimsoll_core::engine::{Action, ClaimStep, Engine, Input};
use plimsoll_core::headroom::LentResources;
use plimsoll_core::load::LoadReport;
use plimsoll_core::model::Model;
use plimsoll_core::moves::Choice;
use plimsoll_core::object::{Meta, Name, Namespace, Object, ObjectKey, Pod};
use plimsoll_core::scheduling::{Backoff, NodeScores, Profiles};
use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};
use std::collections::BTreeMap;

use crate::failure::Failure;
use batch::{BatchDetails, Loss};
use victims::{Victims, planned_seat};

/// Pods that a decision wakes are tried in the next round, this much later: too little to make any data stale.
const ROUND: SignedDuration = SignedDuration::from_micros(1);
/// A round settles at least one link of a chain of pods that wait for each other.
const MOST_ROUNDS: usize = 1000;

/// What would happen now.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Plan {
    pub(crate) pods: Vec<PlannedPod>,
    pub(crate) scale_up: BTreeMap<Name, u32>,
    pub(crate) scale_down: Vec<Name>,
    /// The running pods that lack room for what their scalers recommend.
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "choices::serialize")]
    pub(crate) choices: Vec<Choice>,
    #[serde(flatten)]
    pub(crate) batch: BatchDetails,
    /// `None` without node groups.
    #[serde(flatten)]
    nodes: Option<nodes::NodeDetails>,
}

/// What would happen to one pending pod.
#[derive(Debug, Default, Serialize)]
pub(crate) struct PlannedPod {
    pub(crate) namespace: Name,
    pub(crate) name: Name,
    pub(crate) node: Option<Name>,
    pub(crate) group: Option<Name>,
    pub(crate) message: Option<String>,
    pub(crate) victims: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) devices: Vec<PlannedDevice>,
    #[serde(flatten)]
    pub(crate) loss: Loss,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) scores: Option<ScoreSheet>,
    /// The name of its controller, by which a large plan is summarised.
    #[serde(skip)]
    pub(crate) owner: Option<Name>,
}

/// A device that one of a pod's claims would have.
#[derive(Debug, Serialize)]
pub(crate) struct PlannedDevice {
    /// The ResourceClaim or, if that is yet to be made from a template, the pod's name for it.
    claim: Name,
    request: Name,
    driver: Name,
    pool: Name,
    pub(crate) device: Name,
}

fn planned_devices(seat: &Seat) -> impl Iterator<Item = PlannedDevice> {
    seat.devices().iter().flat_map(|choice| {
        choice.allocation.devices.iter().map(|held| PlannedDevice {
            claim: choice.imagined_as.as_ref().unwrap_or(&choice.claim.name).clone(),
            request: held.request.clone(),
            driver: held.pool.driver.clone(),
            pool: held.pool.name.clone(),
            device: held.device.clone(),
        })
    })
}

/// Each feasible node's scores. Serialises as a map of maps.
#[derive(Debug, Default)]
pub(crate) struct ScoreSheet(pub(crate) Vec<NodeScores>);

impl Serialize for ScoreSheet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|row| (&row.node, BTreeMap::from_iter(row.by_plugin.iter().copied()))))
    }
}

/// Collects a cluster's objects, then works out the plan.
pub(crate) struct Planner {
    engine: Engine,
    now: Timestamp,
    /// Pods that must wait for the other objects: those with no node, and those that admission has not seen. Each has
    /// its place in the input.
    deferred: FxHashMap<ObjectKey, (usize, Pod)>,
    added: usize,
    /// Taken in once the pods that it is about are.
    load: Vec<LoadReport>,
    pods: Vec<PlannedPod>,
    positions: FxHashMap<ObjectKey, usize>,
    victims: Victims,
}

impl Planner {
    /// Its clock stands at the epoch until [`Self::set_time`], since the objects may be what says the time.
    pub(crate) fn new(profiles: Profiles) -> Self {
        let now = Timestamp::UNIX_EPOCH;
        let engine = Engine::new(profiles.serving_all(), Backoff { initial: ROUND, max: ROUND });
        Self {
            engine,
            now,
            deferred: FxHashMap::default(),
            added: 0,
            load: Vec::new(),
            pods: Vec::new(),
            positions: FxHashMap::default(),
            victims: Victims::default(),
        }
    }

    pub(crate) fn set_lent_resources(&mut self, names: LentResources) {
        self.engine.set_lent_resources(names);
    }

    /// Of two objects with one name, the later wins.
    pub(crate) fn add(&mut self, object: Object) {
        self.added += 1;
        match object {
            Object::Pod(pod) if pod.node.is_none() || pod.spec.priority.is_none() => {
                self.deferred.insert(pod.key().clone(), (self.added, pod));
            }
            Object::Pod(pod) => {
                self.deferred.remove(pod.key());
                self.apply(pod);
            }
            other => self.apply(other),
        }
    }

    /// Sets the time to plan for, and the load at that time.
    pub(crate) fn set_time(&mut self, now: Timestamp, load: Vec<LoadReport>) {
        (self.now, self.load) = (now, load);
        self.engine.tick(now);
    }

    pub(crate) fn plan(&mut self, explain: bool, groups: Option<nodes::Groups>) -> Result<Plan, Failure> {
        if explain {
            self.engine.keep_scores();
        }
        self.create_what_is_missing()?;
        self.load.drain(..).for_each(|report| self.engine.handle(self.now, Input::Load(report)));
        for _ in 0..MOST_ROUNDS {
            if !self.round() && !self.review_victims() {
                break;
            }
        }
        // Only if the rounds ran out is anything left to review.
        self.review_victims();
        let mut victims = self.victims.by_preemptor();
        let (model, cluster) = (self.engine.model(), self.engine.model().cluster());
        for pod in &mut self.pods {
            let key = ObjectKey::new(pod.namespace.clone(), pod.name.clone());
            let seat = planned_seat(model, &key);
            let victims = victims.remove(&key).unwrap_or_default();
            (pod.victims, pod.loss) =
                (victims.iter().map(|it| it.key().to_string()).collect(), Loss::of(&victims, model));
            pod.node = seat.map(|seat| cluster.node_name(seat.node).clone());
            pod.devices = seat.into_iter().flat_map(planned_devices).collect();
            pod.message = pod.message.take().filter(|_| seat.is_none());
            pod.scores = explain.then(|| pod.scores.take().unwrap_or_default());
        }
        let mut plan = Plan { pods: std::mem::take(&mut self.pods), ..Plan::default() };
        groups.into_iter().for_each(|groups| plan.add_nodes(&mut self.engine, groups));
        plan.choices = self.engine.choices();
        plan.batch = BatchDetails::new(&mut self.engine, plan.of_nodes().map_or(&[], |nodes| &nodes.provisions));
        Ok(plan)
    }

    /// Does what the control plane would have done by now, had the objects been applied to it.
    fn create_what_is_missing(&mut self) -> Result<(), Failure> {
        let claims: Vec<_> =
            self.cluster().storage().claims.iter().filter(|claim| claim.meta.uid.is_empty()).cloned().collect();
        for mut claim in claims {
            self.cluster().admit_claim(&mut claim);
            self.apply(claim);
        }
        let mut deferred = Vec::from_iter(std::mem::take(&mut self.deferred).into_values());
        deferred.sort_by_cached_key(|(place, pod)| (pod.meta.created.unwrap_or(Timestamp::MAX), *place));
        deferred.into_iter().for_each(|(_, pod)| self.create(pod));
        self.cluster().missing_replicas().map_err(Failure::bad_input)?.into_iter().for_each(|pod| self.create(pod));
        self.cluster().evaluate_budgets().into_iter().for_each(|budget| self.apply(budget));
        Ok(())
    }

    fn create(&mut self, mut pod: Pod) {
        let admitted = self.cluster().admit(&mut pod);
        if self.cluster().catalog().namespace_labels(&pod.key().namespace).is_none() {
            self.apply(Namespace::new(Meta::named(ObjectKey::global(pod.key().namespace.clone()))));
        }
        self.cluster().missing_claims(&pod).into_iter().for_each(|claim| self.apply(claim));
        if pod.node.is_none() && !pod.is_terminating() && !pod.is_finished() {
            // So that the engine reports the pod's reason even if it is the one that the pod already shows.
            pod.status.unscheduled = None;
            pod.status.claims.iter_mut().for_each(|claims| claims.awaited = false);
            let gates = &pod.spec.gates;
            let gated = (!gates.is_empty()).then(|| format!("waiting for scheduling gates: [{}]", gates.join(" ")));
            self.entry(&pod).message = admitted.as_ref().err().map(ToString::to_string).or(gated);
        }
        if admitted.is_ok() || pod.node.is_some() {
            self.apply(pod);
        }
    }

    /// Tries every pod that is due, and returns whether there was any.
    fn round(&mut self) -> bool {
        let mut any = false;
        while let Some(attempt) = self.engine.schedule(self.now) {
            any = true;
            self.entry(&attempt.pod).scores = attempt.scores.map(ScoreSheet);
            while let Some(action) = self.engine.poll_action() {
                self.carry_out(action);
            }
            // What a planned seat holds needs no write, but what an earlier attempt has left behind must go.
            while let Some(write) = self.engine.poll_claim_write() {
                write
                    .outcome()
                    .filter(|_| matches!(write.step, ClaimStep::Deallocate))
                    .into_iter()
                    .for_each(|it| self.apply(it));
            }
            let changes = self.victims.undo_broken_gangs(self.engine.model());
            changes.into_iter().for_each(|change| self.engine.handle(self.now, change));
        }
        self.now = self.now.saturating_add(ROUND).unwrap_or(self.now);
        any
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::MarkUnscheduled { pod, why, .. } => self.entry(&pod).message = Some(why.message),
            Action::Preempt { preemptor, victims } => {
                let changes = self.victims.record(self.engine.model(), preemptor, victims);
                changes.into_iter().for_each(|change| self.engine.handle(self.now, change));
            }
            _ => {}
        }
    }

    /// Brings back the victims that no pod needs gone any more, and returns whether there was any.
    fn review_victims(&mut self) -> bool {
        let spared = self.victims.review(self.engine.model());
        let any = !spared.is_empty();
        spared.into_iter().for_each(|object| self.apply(object));
        any
    }

    fn entry(&mut self, pod: &Pod) -> &mut PlannedPod {
        let position = *self.positions.entry(pod.key().clone()).or_insert_with(|| {
            let ObjectKey { namespace, name } = pod.key().clone();
            let owner = pod.meta.controller.as_ref().map(|owner| owner.name.clone());
            self.pods.push(PlannedPod { namespace, name, owner, ..PlannedPod::default() });
            self.pods.len() - 1
        });
        &mut self.pods[position]
    }

    fn apply(&mut self, object: impl Into<Object>) {
        self.engine.handle(self.now, Input::Apply(object.into()));
    }

    pub(crate) fn model(&self) -> &Model {
        self.engine.model()
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        self.engine.model().cluster()
    }
}
