//! A pod's life: created, bound, started, resized, killed, evicted and gone.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::engine::Input;
use plimsoll_core::object::{CPU, Kind, MEMORY, Phase, Pod, PodSpec, Resize};

use super::agenda::Event;
use super::replica::{Kill, Startup};
use super::{AppId, Cluster, MachineId, PodId, Refusal, Replica, Role, Stage};
use crate::shape::Envelope;
use crate::trace::Usage;

const RESIZE_DELAY: SignedDuration = SignedDuration::from_secs(2);
/// How long a pod takes to exit, if its grace period allows.
const SHUTDOWN_SECONDS: i64 = 10;
/// A container that runs this long has its back-off forgotten.
const LONG_RUN: SignedDuration = SignedDuration::from_mins(10);

impl Cluster<'_> {
    pub(super) fn create_pod(&mut self, app: AppId, mut object: Pod) -> PodId {
        object.meta.uid = self.next_serial().to_string().into();
        object.meta.created = Some(self.now);
        let key = object.key().clone();
        let pod = self.pods.insert(Replica::new(object, app, self.apps[app].revision));
        self.pods_by_key.insert(key, pod);
        self.unbound.insert(pod);
        self.apps[app].pods.push(pod);
        self.pod_changed(pod);
        pod
    }

    /// Changes what has no bearing on how a pod runs, such as its annotations.
    pub(crate) fn edit_pod(&mut self, pod: PodId, edit: impl FnOnce(&mut Pod)) {
        edit(&mut self.pods[pod].object);
        self.publish(self.pods[pod].as_reported());
    }

    /// A kubelet fails a pod that it has no room for, which counts as an eviction.
    pub(crate) fn bind(&mut self, pod: PodId, machine: MachineId) -> Result<(), Refusal> {
        if !self.unbound.remove(&pod) {
            return Err(Refusal::AlreadyBound);
        }
        if !self.admits(machine, self.pods[pod].envelope.request) {
            self.count_eviction(pod);
            self.remove_pod(pod);
            return Ok(());
        }
        self.machines[machine].pods.push(pod);
        let replica = &mut self.pods[pod];
        (replica.machine, replica.object.node) = (Some(machine), Some(self.machines[machine].node.name().clone()));
        let status = &mut replica.object.status;
        (status.bound, status.started) = (Some(self.now), Some(self.now));
        (status.unscheduled, status.nominated_node) = (None, None);
        self.start(pod, Stage::Starting);
        Ok(())
    }

    /// Whether a machine has room for this much more. Any amount that is not positive fits.
    pub(super) fn admits(&self, machine: MachineId, more: Usage) -> bool {
        let machine = &self.machines[machine];
        let free = machine.pods.iter().fold(machine.allocatable, |free, &pod| free - self.pods[pod].envelope.request);
        // Half a millicore covers the rounding of the sum.
        more.cpu_cores <= free.cpu_cores.max(0.0) + 5e-4 && more.memory_bytes <= free.memory_bytes.max(0.0)
    }

    /// The Eviction API.
    pub(crate) fn evict(&mut self, pod: PodId) -> Result<(), Refusal> {
        self.settle();
        let replica = self.pods.get(pod).ok_or(Refusal::NotFound)?;
        if replica.stage == Stage::Ready && !self.budgets_allow_eviction(replica.app) {
            return Err(Refusal::Budget);
        }
        self.preempt(pod);
        Ok(())
    }

    /// Deletes a pod against its owner's wishes, whatever its budgets say.
    pub(crate) fn preempt(&mut self, pod: PodId) {
        if self.pods[pod].stage != Stage::Terminating {
            self.count_eviction(pod);
            self.delete_pod(pod);
        }
    }

    pub(super) fn delete_pod(&mut self, pod: PodId) {
        let replica = &mut self.pods[pod];
        let grace = replica.object.spec.grace_seconds.unwrap_or(30).clamp(1, 3600);
        match replica.stage {
            Stage::Unbound => self.remove_pod(pod),
            Stage::Terminating => {}
            _ => {
                replica.object.meta.deleted = Some(self.now + SignedDuration::from_secs(grace));
                self.enter(pod, Stage::Terminating, self.now + SignedDuration::from_secs(grace.min(SHUTDOWN_SECONDS)));
            }
        }
    }

    pub(super) fn remove_pod(&mut self, pod: PodId) {
        let replica = self.pods.remove(pod);
        self.unbound.remove(&pod);
        self.pods_by_key.remove(replica.object.key());
        self.apps[replica.app].pods.retain(|&other| other != pod);
        self.disturbed_apps.insert(replica.app);
        if let Some(machine) = replica.machine {
            self.machines[machine].pods.retain(|&other| other != pod);
            self.disturbed_machines.insert(machine);
        }
        self.changes.push_back(Input::Remove(Kind::Pod, replica.object.meta.key));
    }

    /// The kernel's OOM killer. The container restarts at once the first time, then after 10 s, 20 s and up to 5 min.
    pub(super) fn kill(&mut self, pod: PodId) {
        self.count_kill(pod);
        let replica = &mut self.pods[pod];
        let quick = replica.object.status.ready_since.is_some_and(|since| self.now.duration_since(since) < LONG_RUN);
        let crashes = if quick { replica.crashes } else { 0 };
        let backoff = if crashes == 0 { 0 } else { (5 << crashes.min(6)).min(300) };
        (replica.crashes, replica.restarts) = (crashes + 1, replica.restarts + 1);
        replica.last_kill = Some(Kill { at: self.now, quick, request: replica.envelope.request });
        match backoff {
            0 => self.start(pod, Stage::Restarting),
            _ => self.enter(pod, Stage::Restarting, self.now + SignedDuration::from_secs(backoff)),
        }
    }

    /// Runs a pod's process, which for a service has work to do before it is ready.
    fn start(&mut self, pod: PodId, stage: Stage) {
        let ready = self.after_about(self.scenario.options.pod_startup);
        self.enter(pod, stage, ready);
        let is_service = matches!(self.apps[self.pods[pod].app].role, Role::Service(_));
        let cores = if is_service { self.scenario.options.startup_cores } else { 0.0 };
        let core_seconds = cores * ready.duration_since(self.now).as_secs_f64();
        self.pods[pod].startup = Some(Startup { core_seconds, since: self.now, cores });
    }

    /// Puts a pod in a stage in which it serves nothing, and which lasts `until` then.
    fn enter(&mut self, pod: PodId, stage: Stage, until: Timestamp) {
        let ticket = self.next_serial();
        let replica = &mut self.pods[pod];
        (replica.stage, replica.ticket, replica.object.status.ready_since) = (stage, ticket, None);
        (replica.demand, replica.usage, replica.startup) = Default::default();
        self.agenda.add(until, Event::PodTimer { pod, ticket });
        self.pod_changed(pod);
    }

    pub(super) fn pod_timer(&mut self, pod: PodId, ticket: u64) {
        let Some(replica) = self.pods.get_mut(pod).filter(|replica| replica.ticket == ticket) else { return };
        match replica.startup {
            _ if replica.stage == Stage::Terminating => self.remove_pod(pod),
            // Its back-off is over.
            None => self.start(pod, Stage::Restarting),
            Some(startup) if startup.left(self.now) > 1e-6 => {
                let at_best = (startup.left(self.now) / self.scenario.options.startup_cores).ceil();
                self.agenda.add(self.now + SignedDuration::from_secs(at_best as i64), Event::PodTimer { pod, ticket });
            }
            Some(_) => {
                (replica.stage, replica.startup) = (Stage::Ready, None);
                (replica.object.status.phase, replica.object.status.ready_since) = (Phase::Running, Some(self.now));
                self.pod_changed(pod);
            }
        }
    }

    /// The resize subresource.
    pub(crate) fn resize(&mut self, pod: PodId, spec: Arc<PodSpec>) {
        let replica = &mut self.pods[pod];
        (replica.object.spec, replica.resize_asked) = (spec, self.now);
        replica.object.meta.generation += 1;
        match replica.machine {
            Some(machine) => self.retry_resizes(machine),
            None => replica.apply_spec(),
        }
        self.publish(self.pods[pod].as_reported());
    }

    pub(super) fn retry_resizes(&mut self, machine: MachineId) {
        if !std::mem::replace(&mut self.machines[machine].resize_due, true) {
            self.agenda.add(self.now + RESIZE_DELAY, Event::Resize { machine });
        }
    }

    pub(super) fn apply_resizes(&mut self, machine: MachineId) {
        let Some(found) = self.machines.get_mut(machine) else { return };
        found.resize_due = false;
        let resizing = found.pods.iter().filter(|&&pod| self.pods[pod].is_resizing());
        let mut waiting: Vec<_> = resizing.map(|&pod| (pod, Envelope::of(&self.pods[pod].object.spec))).collect();
        waiting.sort_by_key(|(pod, wanted)| !wanted.request.fits_in(self.pods[*pod].envelope.request));
        for (pod, wanted) in waiting {
            let obstacle = match &self.pods[pod] {
                _ if !wanted.request.fits_in(self.machines[machine].allocatable) => Some(Resize::Infeasible),
                replica if !self.admits(machine, wanted.request - replica.envelope.request) => Some(Resize::Deferred),
                replica if wanted.limit.memory_bytes < replica.usage.memory_bytes => Some(Resize::InProgress),
                _ => None,
            };
            if obstacle.is_none() {
                self.apply_resize(pod);
            } else if obstacle != self.pods[pod].object.status.resize {
                self.edit_pod(pod, |object| object.status.resize = obstacle);
            }
        }
    }

    fn apply_resize(&mut self, pod: PodId) {
        let replica = &mut self.pods[pod];
        let mut containers = replica.applied.containers.iter().zip(&replica.object.spec.containers);
        let restarts = containers.any(|(old, new)| {
            let (was, is) = (&old.resources, &new.resources);
            let changed = |of| was.requests.get(of) != is.requests.get(of) || was.limits.get(of) != is.limits.get(of);
            [CPU, MEMORY].into_iter().any(|of| changed(of) && new.restarts_to_resize.iter().any(|name| name == of))
        });
        replica.apply_spec();
        self.ledger.resizes += 1;
        if restarts && replica.stage == Stage::Ready {
            self.start(pod, Stage::Restarting);
        } else {
            self.pod_changed(pod);
        }
    }

    fn pod_changed(&mut self, pod: PodId) {
        let replica = &self.pods[pod];
        self.disturbed_apps.insert(replica.app);
        self.disturbed_machines.extend(replica.machine);
        self.publish(replica.as_reported());
    }
}
