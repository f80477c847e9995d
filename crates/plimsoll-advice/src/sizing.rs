//! The size that a workload should be given, for months.

mod horizontal;
mod wording;

use itertools::{Itertools, izip};
use plimsoll_core::cluster::Cluster;
use plimsoll_core::object::{Container, PodSpec, Runtime, WorkloadKind};
use plimsoll_core::workloads::standing::{self, Need};
use plimsoll_core::workloads::{PerResource, Resource};

pub(crate) use self::horizontal::{Floor, NewTarget};
pub(crate) use self::wording::amount;
use crate::Settings;
use crate::report::Caveats;
use crate::usage::{DAY, Doubt, Past, Use};
use crate::workloads::Workload;

const MIB: f64 = (1 << 20) as f64;
/// Over the 99th percentile of CPU, and over the peak of memory.
const MARGIN: f64 = 1.15;
/// Where the true need is hidden: behind a limit, or behind replicas that are to go.
const WIDE_MARGIN: f64 = 1.35;
const LEAST_REQUEST: PerResource<f64> = PerResource { cpu: 25.0, memory: 32.0 * MIB };
/// A rollout is not worth less than a fifth of a request, nor less than this.
const LEAST_CHANGE: PerResource<f64> = PerResource { cpu: 50.0, memory: 64.0 * MIB };
const LEAST_CUT: f64 = 0.2;
/// The share of its steps from which a container counts as throttled.
const OFTEN: f64 = 0.05;
const IDLE_MILLICORES: f64 = 5.0;
/// A pod's status keeps its last kill for as long as the pod lives.
const KILL_FORGOTTEN_AFTER: i64 = 14 * DAY;

/// A workload, what it used, and what it should have.
pub(crate) struct Review<'a> {
    pub workload: &'a Workload,
    /// For each running container.
    pub uses: Vec<Use>,
    signs: Vec<Signs>,
    /// Its spec from now on.
    pub advised: PodSpec,
    /// What its autoscaler must be given with that.
    pub targets: Vec<NewTarget>,
    pub floor: Option<Floor>,
    pub mean_replicas: Option<f64>,
    /// Why some or all of it is not shrunk.
    pub reservation: Option<String>,
    days: f64,
    is_in_scope: bool,
}

/// What shows that a container has too little.
#[derive(Clone, Copy, Default)]
struct Signs {
    /// The memory limit at which it was killed.
    killed_at: Option<f64>,
    is_throttled: bool,
    is_at_memory_limit: bool,
}

impl Signs {
    fn of(workload: &Workload, container: &Container, used: &Use, past: &Past<'_>) -> Self {
        let limit = |of: &Container| Resource::Memory.of(&of.resources.limits).filter(|it| *it > 0).map(|it| it as f64);
        let killed = workload.pods.iter().filter(|pod| {
            let kill = pod.status.containers.iter().find(|it| it.name == container.name).and_then(|it| it.oom_killed);
            used.recent_kills > 0 || kill.is_some_and(|at| at.as_second() > past.end - KILL_FORGOTTEN_AFTER)
        });
        let killed = killed.filter_map(|pod| pod.spec.running_containers().find(|it| it.name == container.name));
        Self {
            // With no limit it was the node that ran out, which a request at its use would have prevented.
            killed_at: killed.map(|it| limit(it).unwrap_or(used.seen.memory_peak)).reduce(f64::min),
            is_throttled: used.throttled_share >= OFTEN,
            // A heap fills whatever it is given.
            is_at_memory_limit: container.heap.is_none()
                && limit(container).is_some_and(|limit| used.seen.memory_peak >= 0.95 * limit),
        }
    }

    fn any(&self) -> bool {
        self.killed_at.is_some() || self.is_throttled || self.is_at_memory_limit
    }
}

pub(crate) fn requests(container: &Container) -> PerResource<f64> {
    PerResource::of(&container.resources.requests)
}

pub(crate) fn review<'a>(
    workload: &'a Workload,
    past: &Past<'_>,
    cluster: &Cluster,
    settings: &Settings,
    caveats: &mut Caveats,
) -> Review<'a> {
    let (spec, namespace) = (&workload.spec, &workload.subject.key.namespace);
    let measure = |floor| spec.running_containers().map(|it| past.measure(workload, it, floor)).collect_vec();
    let uses = measure(None);
    let signs = spec.running_containers().zip(&uses).map(|(it, used)| Signs::of(workload, it, used, past)).collect();
    let mut review = Review {
        workload,
        uses,
        signs,
        advised: spec.clone(),
        targets: Vec::new(),
        floor: None,
        mean_replicas: past.mean_replicas(workload),
        reservation: None,
        days: past.days(),
        is_in_scope: workload.is_lasting && settings.namespace.as_ref().is_none_or(|only| only == namespace),
    };
    if !review.is_in_scope {
        return review;
    }
    if let Some(sizer) = workload.sizer {
        review.reserve(format!("{sizer} already sizes it, so it is left alone"), caveats);
    } else if spec.resources != Default::default() {
        review.reserve("Pod-level resources are not sized".to_owned(), caveats);
    } else {
        review.note_doubts(caveats);
        if review.is_trusted() && !review.is_starved() {
            review.floor = Floor::of(workload, past);
            review.uses = review.floor.map_or(review.uses, |floor| measure(Some(floor.to)));
        }
        review.resize(cluster, caveats);
    }
    review
}

impl Review<'_> {
    fn reserve(&mut self, why: String, caveats: &mut Caveats) {
        caveats.name(&why, &self.workload.subject.key);
        self.reservation.get_or_insert(why);
    }

    fn note_doubts(&mut self, caveats: &mut Caveats) {
        let workload = self.workload;
        match self.uses.iter().find_map(|used| used.doubt) {
            Some(doubt @ Doubt::General) => self.reservation = Some(doubt.to_string()),
            Some(doubt) => self.reserve(format!("{doubt}, so nothing is shrunk"), caveats),
            None => {}
        }
        if workload.spec.running_containers().any(|it| it.heap.as_ref().is_some_and(|it| it.unreadable.is_some())) {
            self.reserve("The size of the heap cannot be read, so nothing is shrunk".to_owned(), caveats);
        }
        if let Some(stranger) = workload.spec.running_containers().find(|it| !workload.can_size(&it.name)) {
            self.reserve(format!("No patch can reach the injected container {}", stranger.name), caveats);
        }
    }

    fn is_trusted(&self) -> bool {
        self.uses.iter().all(|used| used.doubt.is_none())
    }

    fn is_starved(&self) -> bool {
        self.signs.iter().any(Signs::any)
    }

    /// Whether it did no work in all its history. A proxy's own upkeep is not work.
    fn is_idle(&self) -> bool {
        let workload = self.workload;
        let is_quiet = |(container, used): (&Container, &Use)| {
            workload.is_injected(&container.name) || used.most.cpu_peak <= IDLE_MILLICORES
        };
        workload.shares_load()
            && workload.subject.key.namespace != "kube-system"
            && self.is_trusted()
            && workload.spec.running_containers().zip(&self.uses).all(is_quiet)
    }

    fn resize(&mut self, cluster: &Cluster, caveats: &mut Caveats) {
        let (workload, spec) = (self.workload, &self.workload.spec);
        let containers = || izip!(spec.running_containers(), &self.uses, &self.signs);
        let mut needs = containers().map(|(container, used, signs)| self.need(container, used, signs)).collect_vec();
        let (targets, is_held) = horizontal::fit(workload, &self.uses, &mut needs);
        if is_held {
            let why = "An autoscaler that cannot be patched watches a request, which stays as it is";
            self.reserve(why.to_owned(), caveats);
        }

        let ranges = cluster.catalog().limit_ranges.in_namespace(&workload.subject.key.namespace).collect_vec();
        // Only the result shows how much a heap or a LimitRange leaves to be cut.
        let allowed = standing::size(spec, &needs, &ranges);
        for (need, old, new) in izip!(&mut needs, spec.running_containers(), allowed.running_containers()) {
            for resource in Resource::ALL {
                let (present, cut) = (requests(old)[resource], requests(old)[resource] - requests(new)[resource]);
                if need.request[resource] <= present && cut < LEAST_CHANGE[resource].max(LEAST_CUT * present) {
                    need.request[resource] = 0.0;
                }
            }
        }
        self.advised = standing::size(spec, &needs, &ranges);
        self.targets = targets.into_iter().filter(|target| target.is_needed(spec, &self.advised)).collect();
    }

    fn need(&self, container: &Container, used: &Use, signs: &Signs) -> Need {
        let (present, seen) = (requests(container), used.seen);
        let mut need = Need { container: container.name.clone(), ..Need::default() };
        if !self.workload.can_size(&container.name) {
            return need;
        }
        if self.is_trusted() && !self.is_starved() {
            let enough = self.enough(container, used);
            need.request = PerResource::from_fn(|it| if enough[it] < present[it] { enough[it] } else { 0.0 });
            // It was killed under some earlier size, so its samples may lack its peaks.
            need.request.memory *= f64::from(used.kills == 0);
        }

        let mut raise = |resource: Resource, to: f64| {
            if to > present[resource] {
                need.request[resource] = need.request[resource].max(to.max(LEAST_REQUEST[resource]));
            }
        };
        if used.steps >= 12 && seen.cpu_high > (1.1 * present.cpu).max(present.cpu + LEAST_CHANGE.cpu / 2.0) {
            raise(Resource::Cpu, MARGIN * seen.cpu_high);
        }
        if seen.memory_peak > present.memory || signs.is_at_memory_limit {
            raise(Resource::Memory, MARGIN * seen.memory_peak);
            need.least_limit.memory = MARGIN * seen.memory_peak;
        }
        if signs.is_throttled {
            raise(Resource::Cpu, WIDE_MARGIN * seen.cpu_high);
            need.least_limit.cpu = 2.0 * self.smallest_cpu_limit(container);
        }
        if let Some(limit) = signs.killed_at {
            raise(Resource::Memory, WIDE_MARGIN * seen.memory_peak);
            need.memory_after_kill = if container.heap.is_some() { 1.25 } else { 2.0 } * limit;
            need.least_limit.memory = need.least_limit.memory.max(need.memory_after_kill);
        }
        need
    }

    /// That of the pods, which were the ones throttled. The template may have been raised since.
    fn smallest_cpu_limit(&self, container: &Container) -> f64 {
        let running = self.workload.pods.iter().flat_map(|pod| pod.spec.running_containers());
        let alike = running.filter(|it| it.name == container.name).chain([container]);
        alike.filter_map(|it| it.resources.limits.cpu()).min().map_or(0.0, |limit| limit.0 as f64)
    }

    fn enough(&self, container: &Container, Use { most, .. }: &Use) -> PerResource<f64> {
        // A run's samples miss its edges, and a JVM compiles as it starts, on a node that may then be full.
        let (is_run, is_jvm) = (
            self.workload.is(WorkloadKind::CronJob),
            container.heap.as_ref().is_some_and(|it| it.runtime == Runtime::Jvm),
        );
        let cpu = if is_run { most.cpu_peak } else { most.cpu_high };
        let for_start = if is_jvm { most.cpu_peak / 2.0 } else { 0.0 };
        let margin = if is_run || self.floor.is_some() { WIDE_MARGIN } else { MARGIN };
        PerResource {
            cpu: (MARGIN * cpu).max(for_start).max(LEAST_REQUEST.cpu),
            memory: (margin * most.memory_peak).max(LEAST_REQUEST.memory),
        }
    }

    /// Each container that changes, before and after.
    pub(crate) fn changes(&self) -> impl Iterator<Item = (&Container, &Container)> + Clone {
        self.workload.spec.containers.iter().zip(&self.advised.containers).filter(|(old, new)| old != new)
    }
}
