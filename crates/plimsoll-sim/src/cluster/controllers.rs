//! What kube-controller-manager does: keep replicas up and roll them out.

use std::cmp::Reverse;

use itertools::Itertools;
use jiff::SignedDuration;
use plimsoll_core::engine::Input;
use plimsoll_core::moves::{SURGE_LABEL, SurgeAction};
use plimsoll_core::object::{
    DELETION_COST_ANNOTATION, Kind, Labels, Meta, Pod, Requirement, Workload, WorkloadKind, WorkloadStatus,
};
use rand::RngExt;

use super::agenda::Event;
use super::jobs::JobRun;
use super::ledger::Account;
use super::{AppId, Cluster, PodId, Refusal, Sizing, Stage};
use crate::scenario::Resident;
use crate::shape::{self, Resizing};
use crate::trace::Usage;

/// A workload and its pods.
pub(crate) struct App {
    pub(crate) role: Role,
    pub(crate) workload: Workload,
    pub(crate) pods: Vec<PodId>,
    /// The requests that an admission webhook gives its new pods.
    pub(crate) admitted: Option<Resizing>,
    /// A service's CPU over all pods and memory for each, once its load has begun.
    pub(super) demand: Option<Usage>,
    pub(super) revision: u32,
    /// A Deployment's, oldest first.
    replica_sets: Vec<(u32, Workload)>,
    pub(super) budgets: Vec<usize>,
    pub(super) account: Account,
}

pub(crate) enum Role {
    /// The scenario's service with this index.
    Service(usize),
    /// A workload with no trace.
    Resident,
    /// A pod that no simulated controller owns. It is taken to come back as it was.
    Loose(Meta),
    Job(JobRun),
}

impl App {
    pub(crate) fn borrows(&self) -> bool {
        matches!(&self.role, Role::Job(run) if run.borrows)
    }

    pub(crate) fn is_daemon(&self) -> bool {
        self.workload.kind == WorkloadKind::DaemonSet
    }
}

impl Cluster<'_> {
    pub(super) fn add_app(&mut self, role: Role, mut workload: Workload) -> AppId {
        workload.meta.uid = self.next_serial().to_string().into();
        (workload.meta.created, workload.meta.generation) = (Some(self.now), 1);
        workload.status = WorkloadStatus::default();
        let app = self.apps.vacant_key();
        let budgets = if matches!(role, Role::Job(_)) { Vec::new() } else { self.join_budgets(app, &workload) };
        self.disturbed_apps.insert(app);
        self.apps.insert(App {
            role,
            workload,
            pods: Vec::new(),
            admitted: None,
            demand: None,
            revision: 0,
            replica_sets: Vec::new(),
            budgets,
            account: Account::new(self.period.start),
        })
    }

    pub(super) fn house(&mut self, resident: &Resident) {
        let app = self.add_app(resident.loose.clone().map_or(Role::Resident, Role::Loose), resident.workload.clone());
        if self.apps[app].is_daemon() {
            self.daemons.push(app);
        }
    }

    pub(super) fn deploy(&mut self, index: usize) {
        let service = &self.scenario.services[index];
        let workload = if self.sizing == Sizing::ForGood { &service.provisioned } else { &service.initial };
        let app = self.add_app(Role::Service(index), workload.clone());
        self.services.insert(app);
        self.services_by_key.insert(workload.meta.key.clone(), app);
        self.agenda.add(service.load.start(), Event::Sample { app, index: 0 });
        if let Some(interval) = self.scenario.options.rollout_interval {
            let offset = SignedDuration::from_secs(self.rng.random_range(1..=interval.as_secs()));
            self.agenda.add(service.load.start() + offset, Event::Rollout { app });
        }
    }

    /// Moves a service to its next sample, or retires it after the last.
    pub(super) fn take_sample(&mut self, app: AppId, index: usize) {
        let Role::Service(service) = self.apps[app].role else { return };
        let load = &self.scenario.services[service].load;
        self.apps[app].demand = load.samples().get(index).map(|&(_, demand)| demand);
        self.disturbed_apps.insert(app);
        if self.apps[app].demand.is_some() {
            let next = load.samples().get(index + 1).map_or(load.end(), |&(at, _)| at);
            self.agenda.add(next, Event::Sample { app, index: index + 1 });
            let recorded = self.scenario.services[service].recorded.replicas_at(self.now);
            if let Some(replicas) = recorded.filter(|replicas| *replicas != self.apps[app].workload.replicas) {
                self.scale(app, replicas);
            }
        } else {
            self.services.remove(&app);
            self.services_by_key.remove(&self.apps[app].workload.meta.key);
            self.scale(app, 0);
        }
    }

    /// Replaces a service's pods, as a new image would.
    pub(super) fn roll_out(&mut self, app: AppId) {
        if let Some(interval) = self.scenario.options.rollout_interval.filter(|_| self.services.contains(&app)) {
            self.apps[app].revision += 1;
            self.scale(app, self.apps[app].workload.replicas);
            self.agenda.add(self.now + interval, Event::Rollout { app });
        }
    }

    /// The scale subresource.
    pub(crate) fn scale(&mut self, app: AppId, replicas: u32) {
        let workload = &mut self.apps[app].workload;
        (workload.replicas, workload.meta.generation) = (replicas, workload.meta.generation + 1);
        self.disturbed_apps.insert(app);
    }

    pub(super) fn reconcile(&mut self, app: AppId) {
        self.publish_replica_sets(app);
        if !self.apps[app].is_daemon() {
            self.keep_replicas(app);
        }
        self.publish_status(app);
        self.count_budgets(app);
    }

    /// A rolling update with the default bounds: a quarter more or a quarter fewer, or for a StatefulSet one by one.
    fn keep_replicas(&mut self, id: AppId) {
        let app = &self.apps[id];
        let wanted = app.workload.replicas as usize;
        let is_current = |pod: &PodId| self.pods[*pod].revision == app.revision;
        let live = app.pods.iter().copied().filter(|&pod| self.pods[pod].counts_as_replica());
        if live.clone().count() == wanted && live.clone().all(|pod| is_current(&pod)) {
            return;
        }
        let (mut current, mut old): (Vec<_>, Vec<_>) = live.partition(is_current);
        let keeps_names = app.workload.kind == WorkloadKind::StatefulSet || matches!(app.role, Role::Loose(_));
        let (surge, unavailable) = if keeps_names { (0, 1) } else { (wanted.div_ceil(4), wanted / 4) };

        if current.len() > wanted {
            self.sort_victims_first(id, &mut current);
            current.drain(..current.len() - wanted).for_each(|pod| self.delete_pod(pod));
        }
        let mut ready = current.iter().chain(&old).filter(|&&pod| self.pods[pod].stage == Stage::Ready).count();
        self.sort_victims_first(id, &mut old);
        old.retain(|&pod| {
            let serves = self.pods[pod].stage == Stage::Ready;
            let stays = serves && ready + unavailable <= wanted && wanted > 0;
            if !stays {
                ready -= usize::from(serves);
                self.delete_pod(pod);
            }
            stays
        });
        let existing = if keeps_names { self.apps[id].pods.len() } else { current.len() + old.len() };
        for _ in 0..(wanted - current.len()).min((wanted + surge).saturating_sub(existing)) {
            let pod = self.new_pod(id);
            self.create_pod(id, pod);
        }
    }

    pub(crate) fn set_deletion_cost(&mut self, pod: PodId, cost: Option<i32>) {
        self.edit_pod(pod, |pod| set(&mut pod.meta.annotations, DELETION_COST_ANNOTATION, cost));
    }

    /// Detaches a pod from its ReplicaSet or gives it back, or evicts one that has been replaced.
    pub(crate) fn surge(&mut self, action: SurgeAction) -> Result<(), Refusal> {
        match action {
            SurgeAction::ChangeOwner { pod, to, label, annotations, .. } => {
                let pod = self.find_pod(pod.key())?;
                self.disturbed_apps.insert(self.pods[pod].app);
                self.edit_pod(pod, |pod| {
                    pod.meta.controller = Some(to.into());
                    set(&mut pod.meta.labels, SURGE_LABEL, label);
                    annotations.into_iter().for_each(|(key, value)| set(&mut pod.meta.annotations, key, value));
                });
                Ok(())
            }
            SurgeAction::Evict(pod) => self.evict(self.find_pod(pod.key())?),
            _ => Ok(()),
        }
    }

    /// The order in which a ReplicaSet lets pods go. A StatefulSet starts from its highest ordinal.
    fn sort_victims_first(&self, app: AppId, pods: &mut [PodId]) {
        if self.apps[app].workload.kind == WorkloadKind::StatefulSet {
            let name = |pod: PodId| &self.pods[pod].object.key().name;
            return pods.sort_by_key(|&pod| Reverse((name(pod).len(), name(pod))));
        }
        let neighbours = self.apps[app].pods.iter().filter_map(|&pod| self.pods[pod].machine).counts();
        let age =
            |since: Option<jiff::Timestamp>| since.map(|at| self.now.duration_since(at).as_secs().checked_ilog2());
        pods.sort_by_cached_key(|&pod| {
            let replica = &self.pods[pod];
            let Pod { meta, status, .. } = &replica.object;
            let cost =
                meta.annotations.get(DELETION_COST_ANNOTATION).and_then(|cost| cost.parse().ok()).unwrap_or(0i32);
            let crowding = replica.machine.map(|machine| neighbours[&machine]);
            (
                replica.stage,
                cost,
                Reverse(crowding),
                age(status.ready_since),
                Reverse(replica.restarts),
                age(meta.created),
            )
        });
    }

    fn new_pod(&mut self, app: AppId) -> Pod {
        let serial = self.next_serial();
        let app = &self.apps[app];
        let owner = app.replica_sets.last().map_or(&app.workload, |(_, set)| set);
        let key = &owner.meta.key;
        let mut pod = match (&app.role, owner.kind) {
            (Role::Loose(meta), _) => Pod { meta: meta.clone(), ..owner.new_pod("") },
            (_, WorkloadKind::StatefulSet) => {
                let mut names = (owner.first_ordinal..).map(|ordinal| format!("{}-{ordinal}", key.name));
                let name = names.find(|name| !self.pods_by_key.contains_key(&key.sibling(name)));
                let mut pod = owner.new_pod(name.unwrap_or_default());
                pod.meta.labels = pod.meta.labels.with("controller-revision-hash", app.revision.to_string());
                pod
            }
            _ => owner.new_pod(format!("{}-p{serial}", key.name)),
        };
        if let Some(size) = app.admitted {
            pod.spec = shape::resized(&pod.spec, size);
        }
        pod
    }

    /// Keeps a ReplicaSet for a Deployment's current revision, which alone wants pods, and for any that still has some.
    fn publish_replica_sets(&mut self, id: AppId) {
        let app = &mut self.apps[id];
        if app.workload.kind != WorkloadKind::Deployment {
            return;
        }
        if app.replica_sets.last().is_none_or(|(revision, _)| *revision != app.revision) {
            app.replica_sets.push((app.revision, replica_set(&app.workload, app.revision, self.now)));
        }
        app.replica_sets.retain_mut(|(revision, set)| {
            let is_current = *revision == app.revision;
            let wanted = if is_current { app.workload.replicas } else { 0 };
            let needed = is_current || app.pods.iter().any(|&pod| self.pods[pod].revision == *revision);
            if !needed {
                self.changes.push_back(Input::Remove(Kind::Workload(set.kind), set.meta.key.clone()));
            } else if set.replicas != wanted || set.meta.generation == 0 {
                (set.replicas, set.meta.generation) = (wanted, set.meta.generation + 1);
                self.changes.push_back(Input::Apply(set.clone().into()));
            }
            needed
        });
    }

    fn publish_status(&mut self, app: AppId) {
        let app = &mut self.apps[app];
        let live = || app.pods.iter().map(|&pod| &self.pods[pod]).filter(|pod| pod.counts_as_replica());
        let stateful = app.workload.kind == WorkloadKind::StatefulSet;
        let status = WorkloadStatus {
            observed_generation: app.workload.meta.generation,
            replicas: live().count() as u32,
            ready_replicas: live().filter(|pod| pod.stage == Stage::Ready).count() as u32,
            updated_replicas: live().filter(|pod| pod.revision == app.revision).count() as u32,
            update_revision: if stateful { app.revision.to_string().into() } else { Default::default() },
            ..WorkloadStatus::default()
        };
        if status != app.workload.status && !matches!(app.role, Role::Loose(_)) {
            app.workload.status = status;
            self.changes.push_back(Input::Apply(app.workload.clone().into()));
        }
    }
}

fn set(labels: &mut Labels, key: &str, value: Option<impl ToString>) {
    let others = labels.iter().filter(|(other, _)| *other != key).map(|(key, value)| (key.as_str(), value.to_string()));
    *labels = others.chain(value.map(|value| (key, value.to_string()))).collect();
}

fn replica_set(deployment: &Workload, revision: u32, now: jiff::Timestamp) -> Workload {
    let (hash, key) = (revision.to_string(), &deployment.meta.key);
    let mut set = Workload { kind: WorkloadKind::ReplicaSet, status: WorkloadStatus::default(), ..deployment.clone() };
    set.template.labels = set.template.labels.with("pod-template-hash", &hash);
    set.selector = set.selector.and(&[Requirement::equals("pod-template-hash", &hash)].into_iter().collect());
    set.meta = Meta {
        uid: format!("{}-{hash}", deployment.meta.uid).into(),
        controller: deployment.new_pod("").meta.controller,
        created: Some(now),
        ..Meta::named(key.sibling(format!("{}-r{hash}", key.name)))
    };
    set
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::{Options, Scenario};
    use crate::trace::Traces;

    #[test]
    fn scale_in_takes_the_unbound_then_the_cheapest_to_delete_then_the_crowded() {
        let scenario = Scenario::new(Traces::synthetic(1, 1, 1), Vec::new(), Vec::new(), Options::default()).unwrap();
        let mut cluster = Cluster::new(&scenario, &scenario.periods[0], Sizing::ForGood, false);
        let largest = scenario.groups.len() - 1;
        cluster.order(largest, 3).unwrap();
        while cluster.now < scenario.periods[0].start {
            cluster.advance(cluster.next_event());
        }
        cluster.scale(0, 5);
        cluster.settle();
        let [alone, crowded, also_crowded, cheap, unbound] = cluster.apps[0].pods[..] else { panic!("five pods") };
        for (pod, machine) in [(alone, 0), (crowded, 1), (also_crowded, 1), (cheap, 2)] {
            cluster.bind(pod, machine).unwrap();
        }
        cluster.set_deletion_cost(cheap, Some(-1));

        let mut pods = cluster.apps[0].pods.clone();
        cluster.sort_victims_first(0, &mut pods);
        assert_eq!(pods, [unbound, cheap, crowded, also_crowded, alone]);
    }
}
