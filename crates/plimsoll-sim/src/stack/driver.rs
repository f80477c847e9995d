//! Connects the core's engine to the simulated cluster, as `plimsoll run` connects it to a real one.

mod nodes;
mod workloads;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::engine::{Action, Binding, Engine, Input, Upkeep, WriteFailure};
use plimsoll_core::load::{self, LoadReport, NodeLoad, NodeReading};
use plimsoll_core::nodes::{Inventory, NodeInput, Settings};
use plimsoll_core::scheduling::{Backoff, Profile, Profiles};

use super::Adoption;
use crate::cluster::{Cluster, Refusal, Role, SCRAPE_PERIOD};
use crate::scenario::SCHEDULER;
use crate::trace::Usage;

/// The default `--scan-interval`.
const SCAN_INTERVAL: SignedDuration = SignedDuration::from_secs(10);
const LOAD_PERIOD: SignedDuration = SignedDuration::from_mins(1);
/// A trace holds each sample for minutes, and a round on the same readings is most of a simulation's time. So they are
/// repeated only this often, which can delay a decision of Plimsoll's and never brings one forward.
const REPEAT_PERIOD: SignedDuration = SignedDuration::from_mins(1);

pub(super) struct Driver {
    engine: Engine,
    /// `None` while the engine only schedules.
    feeds: Option<Feeds>,
}

/// What the engine is told beside objects, and when it is next due.
struct Feeds {
    usage: Timestamp,
    load: Timestamp,
    scan: Timestamp,
    inventory: Arc<Inventory>,
}

impl Driver {
    pub(super) fn scheduler(profile: Profile) -> Self {
        Self { engine: Engine::new(Profiles::new(vec![profile]), Backoff::default()), feeds: None }
    }

    /// With the controllers that have been adopted, at their defaults.
    pub(super) fn plimsoll(cluster: &Cluster<'_>, adoption: Adoption) -> Self {
        let now = cluster.now;
        let feeds = Feeds { usage: now, load: now, scan: now, inventory: Arc::default() };
        let given = cluster.scenario.profile.as_ref().and_then(|profile| Some(profile.lock().ok()?.clone()));
        let profiles = match given {
            _ if adoption < Adoption::Scheduling => Profiles::new(vec![Profile::stock(SCHEDULER)]),
            Some(profile) => Profiles::new(vec![profile]).serving_all(),
            None => Profiles::new(vec![Profile::packing(SCHEDULER)]),
        };
        let mut driver = Self { engine: Engine::new(profiles, Backoff::default()), feeds: Some(feeds) };
        driver.engine.set_caution(cluster.scenario.options.caution);
        if adoption >= Adoption::Nodes {
            driver.engine.scale_nodes(Settings::default());
        }
        let observe = |autoscaler| driver.observe(now, Input::Apply(autoscaler));
        match cluster.scenario.options.same_sizes {
            true => workloads::vertical_autoscalers(cluster.scenario).for_each(observe),
            false => workloads::missing_scalers(cluster.scenario).for_each(observe),
        }
        driver
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.engine.next_deadline().into_iter().chain(self.feeds.as_ref().map(|feeds| feeds.scan)).min()
    }

    pub(super) fn observe(&mut self, now: Timestamp, change: Input) {
        self.engine.handle(now, change);
    }

    /// Passes on what the last scrape reported.
    pub(super) fn report_metrics(&mut self, cluster: &Cluster<'_>) {
        let (Some(feeds), now) = (&mut self.feeds, cluster.now) else { return };
        if now >= feeds.load {
            feeds.load = now + LOAD_PERIOD;
            self.engine.handle(now, Input::Load(load_report(cluster)));
        }
        if now >= feeds.usage || cluster.readings_changed {
            feeds.usage = now + REPEAT_PERIOD;
            self.engine.handle(now, Input::Workloads(workloads::usage(cluster)));
        }
    }

    /// Reads the provider if it is time to, and says whether it was.
    pub(super) fn scan(&mut self, cluster: &mut Cluster<'_>) -> bool {
        let Some(feeds) = self.feeds.as_mut().filter(|feeds| cluster.now >= feeds.scan) else { return false };
        feeds.scan = cluster.now + SCAN_INTERVAL;
        if std::mem::take(&mut cluster.machines_changed) {
            feeds.inventory = Arc::new(cluster.inventory());
        }
        self.engine.handle(cluster.now, Input::Nodes(NodeInput::Inventory(feeds.inventory.clone())));
        true
    }

    /// Lets the engine decide, and carries out what it decided. Returns whether there was anything.
    pub(super) fn act(&mut self, cluster: &mut Cluster<'_>) -> bool {
        self.engine.tick(cluster.now);
        while self.engine.schedule(cluster.now).is_some() {}
        let mut acted = false;
        while let Some(action) = self.engine.poll_action() {
            acted = true;
            if let Some(answer) = carry_out(cluster, action) {
                self.engine.handle(cluster.now, answer);
            }
        }
        while let Some(action) = self.engine.poll_surge() {
            // A refused write is asked for again.
            acted |= cluster.surge(action).is_ok();
        }
        acted
    }
}

/// Returns the answer, if the action needs one. A write to a pod that is gone needs none: the watch tells.
fn carry_out(cluster: &mut Cluster<'_>, action: Action) -> Option<Input> {
    match action {
        Action::Workloads(action) => return workloads::carry_out(cluster, action).map(Input::Workloads),
        Action::Nodes(action) => return nodes::carry_out(cluster, action).map(Input::Nodes),
        Action::Bind(binding) => {
            let failure = WriteFailure::Refused(bind(cluster, &binding).err()?.to_string());
            return Some(Input::WriteFailed {
                pod: binding.pod.key().clone(),
                uid: binding.pod.meta.uid.clone(),
                failure,
            });
        }
        Action::MarkUnscheduled { pod, why, nominated } => cluster.edit_pod(cluster.find_pod(pod.key()).ok()?, |pod| {
            (pod.status.unscheduled, pod.status.nominated_node) = (Some(Box::new(why)), nominated);
        }),
        Action::Preempt { victims, .. } => {
            for victim in victims {
                let Ok(victim) = cluster.find_pod(victim.key()) else { continue };
                cluster.edit_pod(victim, |pod| pod.status.preempted = true);
                cluster.preempt(victim);
            }
        }
        Action::Upkeep(Upkeep::DeletionCost(pod, cost)) => {
            cluster.set_deletion_cost(cluster.find_pod(pod.key()).ok()?, Some(cost))
        }
        Action::Upkeep(Upkeep::Requeue(pod)) => cluster.evict(cluster.find_pod(pod.key()).ok()?).ok()?,
        // Volumes are not simulated, and no one reads statuses, ledgers or events.
        Action::BindVolumes { .. }
        | Action::SaveLedger(..)
        | Action::Upkeep(_)
        | Action::Scheduled(_)
        | Action::Event(_) => {}
    }
    None
}

fn bind(cluster: &mut Cluster<'_>, Binding { pod, node, annotations, .. }: &Binding) -> Result<(), Refusal> {
    let (pod, machine) = (cluster.find_pod(pod.key())?, cluster.find_machine(node)?);
    let own = &mut cluster.pods[pod].object.meta.annotations;
    *own = own.iter().chain(annotations.iter()).map(|(key, value)| (key.clone(), value.clone())).collect();
    cluster.bind(pod, machine)
}

/// What metrics-server says of every node and pod. Only the load of services varies, so only theirs is late.
fn load_report(cluster: &Cluster<'_>) -> LoadReport {
    let measured = |usage: Usage| load::Usage { cpu: usage.cpu(), memory: usage.memory() };
    let mut report = LoadReport::default();
    for (_, machine) in cluster.machines.iter().filter(|(_, machine)| machine.registered) {
        let mut total = machine.reserved();
        for pod in machine.pods.iter().map(|&pod| &cluster.pods[pod]) {
            let is_service = matches!(cluster.apps[pod.app].role, Role::Service(_));
            let running = pod.object.status.ready_since.map(|_| pod.usage);
            let Some(usage) = (if is_service { pod.reported } else { running }) else { continue };
            report.pods.push((pod.object.key().clone(), measured(usage)));
            total += usage;
        }
        let (node, at) = (machine.node.name().clone(), Some(cluster.scraped - SCRAPE_PERIOD));
        report.nodes.push(NodeReading { node, at, load: NodeLoad::Used(measured(total)) });
    }
    report
}
