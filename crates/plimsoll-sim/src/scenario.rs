//! What is replayed: services with their load, batch jobs, and the cluster around them.

mod batch;
mod built_in;
mod devices;
mod hpas;
mod manifests;
mod options;
mod recorded;
mod services;

use std::sync::Mutex;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use plimsoll_core::nodes::NodeGroup;
use plimsoll_core::object::{Meta, Node, Object, ObjectKey, Resources, Workload};
use plimsoll_core::scheduling::Profile;
use plimsoll_core::workloads::HybridScaler;
use rustc_hash::FxHashSet;

pub(crate) use self::batch::Batch;
use self::manifests::Manifests;
pub use self::options::{InvalidShortage, JobMode, Options, Shortage};
pub(crate) use self::services::Service;
use crate::catalogue;
use crate::trace::{MAX_SPAN, Traces, Usage};

pub(crate) const GPU: &str = "nvidia.com/gpu";
/// Every pod goes to the stack's one scheduler, under this name.
pub(crate) const SCHEDULER: &str = "plimsoll";
/// Load that pauses for longer than this everywhere is replayed on a new cluster, and the pause is not paid for.
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_hours(24);
/// How long manifests run when no trace gives a time.
const UNTRACED_TIME: SignedDuration = SignedDuration::from_hours(24);

/// Why traces, manifests and options do not make a scenario.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Load, and a cluster to run it on.
#[derive(Debug)]
pub struct Scenario {
    pub(crate) services: Vec<Service>,
    pub(crate) residents: Vec<Resident>,
    /// By time of submission.
    pub(crate) jobs: Vec<Batch>,
    /// The nodes at the start, each with its group.
    pub(crate) nodes: Vec<(Node, Option<usize>)>,
    /// Each has a template and a price, and no instances.
    pub(crate) groups: Vec<NodeGroup>,
    /// Budgets, policies, quotas and whatever else is simply there.
    pub(crate) objects: Vec<Object>,
    pub(crate) periods: Vec<Period>,
    pub(crate) options: Options,
    /// In place of Plimsoll's own. Plugins have caches, so each run takes a copy.
    pub(crate) profile: Option<Mutex<Profile>>,
    /// How many nodes there really were, if a trace says.
    pub(crate) mean_nodes: Option<f64>,
    pub(crate) synthetic: bool,
    warnings: Vec<String>,
}

/// A workload that no trace describes. It is never scaled, and uses what it requests.
#[derive(Debug)]
pub(crate) struct Resident {
    pub(crate) workload: Workload,
    /// The pod's own metadata, if the workload only stands in for a pod that has no simulated controller.
    pub(crate) loose: Option<Meta>,
}

/// A stretch of time that has load.
#[derive(Debug)]
pub(crate) struct Period {
    pub(crate) start: Timestamp,
    pub(crate) end: Timestamp,
    pub(crate) services: Vec<usize>,
}

impl Scenario {
    /// Puts traces together with a cluster's objects and node groups, any of which may be empty.
    pub fn new(
        traces: Traces,
        mut objects: Vec<Object>,
        mut groups: Vec<NodeGroup>,
        options: Options,
    ) -> Result<Self, Error> {
        options.check()?;
        let mut warnings = Vec::new();
        let sized = recorded::complete(&mut objects, &traces.history);
        let mut manifests = Manifests::sort_out(objects)?;
        warnings.extend(devices::count(&mut manifests, &mut groups));
        manifests.others.retain(|object| !(options.same_sizes && matches!(object, Object::HybridScaler(_))));
        let mut services = services::from_traces(&traces, &mut manifests.residents, &options, &mut warnings)?;
        hpas::attach(manifests.hpas, &mut services, &mut warnings);
        recorded::attach(&mut services, &traces, &sized, &options);
        let mean_nodes = traces.history.mean_nodes().into_iter().map(|(_, count)| count).reduce(|a, b| a + b);
        let mode = options.jobs_as.unwrap_or(if services.is_empty() { JobMode::Gangs } else { JobMode::Borrowers });
        let jobs = traces.jobs.values().sorted_by_key(|job| job.submitted);
        let jobs = jobs.enumerate().map(|(index, job)| Batch::new(index, job, mode)).collect_vec();
        let pods = manifests.residents.iter().map(|it| &it.workload).chain(services.iter().map(|it| &it.provisioned));
        let groups = catalogue::without_dominated(groups, pods, &options);
        let needs_gpus = jobs.iter().any(Batch::needs_gpus);
        let (groups, nodes) = manifests::machines(manifests.nodes, groups, needs_gpus, &options.node_prices);
        let (residents, objects, periods) = (manifests.residents, manifests.others, Vec::new());
        let mut scenario = Self {
            services,
            residents,
            jobs,
            nodes,
            groups,
            objects,
            periods,
            options,
            profile: None,
            mean_nodes,
            synthetic: false,
            warnings,
        };
        scenario.divide_time()?;
        scenario.objects.extend(batch::quotas(&scenario.jobs, &scenario.objects, &scenario.groups));
        scenario.check_groups()?;
        Ok(scenario)
    }

    /// Has the `plimsoll` stack place its pods by this profile, whatever its name.
    pub fn set_profile(&mut self, profile: Profile) {
        self.profile = Some(profile.into());
    }

    /// What was left out or assumed, a sentence each.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The workloads to which the manifests give a HybridScaler.
    pub(crate) fn scaled(&self) -> FxHashSet<ObjectKey> {
        let target = |object: &Object| match object {
            Object::HybridScaler(HybridScaler { meta, spec: Ok(spec), .. }) => {
                Some(meta.key.sibling(spec.target.name.clone()))
            }
            _ => None,
        };
        self.objects.iter().filter_map(target).collect()
    }

    /// The same as [`Comparison::hours`](crate::Comparison::hours).
    #[doc(hidden)]
    pub fn hours(&self) -> f64 {
        self.duration().as_secs_f64() / 3600.0
    }

    /// How long the load lasts, without its pauses.
    pub(crate) fn duration(&self) -> SignedDuration {
        self.periods.iter().map(|period| period.end.duration_since(period.start)).sum()
    }

    /// The least that these resource-hours could cost on this scenario's nodes.
    pub(crate) fn least_price(&self, hours: Usage, gpu_hours: f64) -> f64 {
        let grouped = self.groups.iter().filter(|group| group.max_size > 0);
        let grouped = grouped.filter_map(|group| Some((&catalogue::template(group).allocatable, group.hourly_price?)));
        let loose = self.nodes.iter().filter(|(_, group)| group.is_none()).unique_by(|(node, _)| &node.allocatable);
        let loose = loose.map(|(node, _)| (&node.allocatable, catalogue::price(node, &self.options.node_prices)));
        catalogue::least_price(&grouped.chain(loose).collect::<Vec<(&Resources, f64)>>(), hours, gpu_hours)
    }

    fn divide_time(&mut self) -> Result<(), Error> {
        for (index, service) in self.services.iter().enumerate().sorted_by_key(|(_, service)| service.load.start()) {
            let (start, end) = (service.load.start(), service.load.end());
            match self.periods.last_mut().filter(|period| start <= period.end + LONGEST_PAUSE) {
                Some(period) => {
                    period.end = period.end.max(end);
                    period.services.push(index);
                }
                None => self.periods.push(Period { start, end, services: vec![index] }),
            }
        }
        match self.periods.first() {
            Some(first) => self.fit_jobs_to_periods(first.start),
            None if self.jobs.is_empty() && self.residents.is_empty() => {
                return Err(Error("there is nothing to run: give a trace of usage, request rates or jobs".to_owned()));
            }
            None => {
                let start = self.jobs.first().map_or(Timestamp::UNIX_EPOCH, |job| job.submitted);
                let end =
                    self.jobs.iter().map(|job| job.submitted + job.duration + SignedDuration::from_hours(1)).max();
                self.periods.push(Period { start, end: end.unwrap_or(start + UNTRACED_TIME), services: Vec::new() });
            }
        }
        if self.duration() > MAX_SPAN {
            return Err(Error("the traces cover more than 400 days; check their first and last times".to_owned()));
        }
        Ok(())
    }

    /// Jobs that count from the start of their own trace begin with the services.
    fn fit_jobs_to_periods(&mut self, start: Timestamp) {
        let relative = |at: Timestamp| at.as_duration() <= MAX_SPAN;
        if !relative(start) && self.jobs.iter().all(|job| relative(job.submitted)) {
            self.jobs.iter_mut().for_each(|job| job.submitted += start.as_duration());
        }
        let count = self.jobs.len();
        self.jobs.retain(|job| self.periods.iter().any(|period| (period.start..period.end).contains(&job.submitted)));
        if self.jobs.len() < count {
            let left_out = count - self.jobs.len();
            self.warnings.push(format!("{left_out} of {count} jobs fall outside the services' time, and are left out"));
        }
    }

    fn check_groups(&mut self) -> Result<(), Error> {
        let is_known = |shortage: &&Shortage| self.groups.iter().any(|group| shortage.concerns(&group.id));
        if let Some(unknown) = self.options.sold_out.iter().find(|shortage| !is_known(shortage)) {
            let known = self.groups.iter().map(|group| &group.id).take(20).join(", ");
            return Err(Error(format!("--sold-out: there is no group {:?}; the groups are {known}", unknown.group)));
        }
        let nodes = self.groups.iter().map(catalogue::template).chain(self.nodes.iter().map(|(node, _)| node));
        let sizes = nodes.map(|node| Usage::from(&node.allocatable)).collect_vec();
        for service in &self.services {
            let request = crate::shape::Envelope::of(&service.provisioned.template.spec).request;
            if !sizes.iter().any(|size| request.fits_in(*size)) {
                self.warnings
                    .push(format!("{:?} is larger than any node; give larger node groups with -f", service.name));
            }
        }
        Ok(())
    }
}
