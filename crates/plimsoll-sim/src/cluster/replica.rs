//! A pod, with what only its node knows of it.

use std::sync::Arc;

use jiff::Timestamp;
use plimsoll_core::moves::SURGE_LABEL;
use plimsoll_core::object::{ContainerStatus, Pod, PodSpec};

use super::{AppId, MachineId};
use crate::shape::Envelope;
use crate::trace::Usage;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Unbound,
    Starting,
    /// Killed, and waiting out its back-off and another start.
    Restarting,
    Ready,
    Terminating,
}

pub(crate) struct Replica {
    pub(crate) object: Pod,
    pub(crate) app: AppId,
    pub(crate) machine: Option<MachineId>,
    pub(crate) stage: Stage,
    /// The requests and limits in force, which lag the spec during a resize.
    pub(crate) envelope: Envelope,
    /// What it uses now. Controllers must read `reported` instead.
    pub(crate) usage: Usage,
    /// Its usage as metrics have it.
    pub(crate) reported: Option<Usage>,
    pub(crate) last_kill: Option<Kill>,
    /// When its spec was last changed.
    pub(crate) resize_asked: Timestamp,
    pub(super) in_transit: Option<Usage>,
    /// What it would use if nothing held it back.
    pub(super) demand: Usage,
    pub(super) applied: Arc<PodSpec>,
    pub(super) revision: u32,
    pub(super) restarts: u32,
    /// Restarts since it last ran for long, which set its back-off.
    pub(super) crashes: u32,
    pub(super) ticket: u64,
    /// Present while its process starts.
    pub(super) startup: Option<Startup>,
}

/// The work that a process has to do before it is ready.
#[derive(Clone, Copy)]
pub(super) struct Startup {
    /// What was left at `since`, from when it has had `cores`.
    pub(super) core_seconds: f64,
    pub(super) since: Timestamp,
    pub(super) cores: f64,
}

impl Startup {
    pub(super) fn left(self, now: Timestamp) -> f64 {
        self.core_seconds - self.cores * now.duration_since(self.since).as_secs_f64()
    }
}

/// An OOM kill.
#[derive(Clone, Copy)]
pub(crate) struct Kill {
    pub(crate) at: Timestamp,
    /// Whether the container had run for less than ten minutes.
    pub(crate) quick: bool,
    /// What the pod requested then.
    pub(crate) request: Usage,
}

impl Replica {
    pub(super) fn new(object: Pod, app: AppId, revision: u32) -> Self {
        Self {
            app,
            machine: None,
            stage: Stage::Unbound,
            envelope: Envelope::of(&object.spec),
            usage: Usage::default(),
            reported: None,
            last_kill: None,
            resize_asked: Timestamp::MIN,
            in_transit: None,
            demand: Usage::default(),
            applied: object.spec.clone(),
            revision,
            restarts: 0,
            crashes: 0,
            ticket: 0,
            startup: None,
            object,
        }
    }

    /// Whether its controller counts it. One that waits for its replacement has left its ReplicaSet.
    pub(super) fn counts_as_replica(&self) -> bool {
        self.stage != Stage::Terminating && self.object.meta.labels.get(SURGE_LABEL).is_none()
    }

    pub(crate) fn is_resizing(&self) -> bool {
        !Arc::ptr_eq(&self.applied, &self.object.spec)
    }

    pub(super) fn apply_spec(&mut self) {
        self.applied = self.object.spec.clone();
        self.envelope = Envelope::of(&self.applied);
        self.object.status.resize = None;
    }

    /// The pod as a watch reports it. A kill is laid to the container that requests the most memory.
    pub(super) fn as_reported(&self) -> Pod {
        let mut pod = self.object.clone();
        let largest = self.applied.running_containers().max_by_key(|container| container.resources.requests.memory());
        for container in self.applied.running_containers() {
            let kill = self.last_kill.filter(|_| largest.is_some_and(|largest| largest.name == container.name));
            if kill.is_some() || self.is_resizing() {
                pod.status.containers.push(ContainerStatus {
                    name: container.name.clone(),
                    allocated: container.resources.requests.clone(),
                    applied: Some(container.resources.clone()),
                    restarts: kill.map_or(0, |_| self.restarts),
                    oom_killed: kill.map(|kill| kill.at),
                });
            }
        }
        pod
    }
}
