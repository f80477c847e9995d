//! Small scenarios, stated in minutes, cores and gibibytes.

use std::sync::Arc;

use itertools::Itertools;
use plimsoll_core::nodes::NodeGroup;
use plimsoll_core::object::{
    CPU, Container, Labels, MEMORY, Meta, Node, Object, ObjectKey, PODS, PodSpec, PodTemplate, Resources, Selector,
    Workload,
};
use plimsoll_core::units::{Bytes, Millicores};
use plimsoll_sim::trace::Traces;
use plimsoll_sim::{Options, Outcome, Scenario, Stack};

pub(crate) const START: i64 = 1_767_571_200;
const GIB: f64 = (1 << 30) as f64;

#[derive(Clone, Default)]
pub(crate) struct Setup {
    pub(crate) traces: Traces,
    pub(crate) objects: Vec<Object>,
    pub(crate) groups: Vec<NodeGroup>,
    pub(crate) options: Options,
}

impl Setup {
    pub(crate) fn csv(mut self, content: &str) -> Self {
        self.traces.read("test", content.as_bytes()).unwrap();
        self
    }

    /// A sample a minute, of cores and gibibytes.
    pub(crate) fn usage(self, name: &str, minutes: i64, usage: impl Fn(i64) -> (f64, f64)) -> Self {
        let row = |minute| format!("{},{name},{},{}", START + 60 * minute, usage(minute).0, usage(minute).1 * GIB);
        self.csv(&format!("timestamp,workload,cpu_cores,memory_bytes\n{}", (0..minutes).map(row).join("\n")))
    }

    /// A request rate that takes this many cores in each minute.
    pub(crate) fn requests(self, name: &str, minutes: i64, cores: impl Fn(i64) -> f64) -> Self {
        let each = self.options.cpu_seconds_per_request;
        let row = |minute| format!("{},{name},{}", START + 60 * minute, cores(minute) / each);
        self.csv(&format!("timestamp,workload,requests_per_second\n{}", (0..minutes).map(row).join("\n")))
    }

    pub(crate) fn provision(self, name: &str, cores: f64, gib: f64) -> Self {
        self.csv(&format!("workload,cpu_request_cores,memory_request_bytes\n{name},{cores},{}", gib * GIB))
    }

    /// Jobs as minutes from the start, minutes of work and GPUs.
    pub(crate) fn jobs(self, tenant: &str, jobs: &[(i64, i64, u32)]) -> Self {
        let row = |(n, (at, work, gpus)): (usize, _)| format!("{tenant}{n},{tenant},{},{},{gpus}", 60 * at, 60 * work);
        let rows = jobs.iter().copied().enumerate().map(row).join("\n");
        self.csv(&format!("job_id,cluster,submission_time,duration,num_gpu\n{rows}"))
    }

    /// Up to `max_size` nodes with 4 GiB a core, at a dollar an hour for each core.
    pub(crate) fn group(mut self, id: &str, cores: i64, max_size: u32) -> Self {
        let (template, hourly_price) = (Some(Arc::new(node("", cores))), Some(cores as f64));
        self.groups.push(NodeGroup { id: id.into(), max_size, template, hourly_price, ..NodeGroup::default() });
        self
    }

    pub(crate) fn object(mut self, object: impl Into<Object>) -> Self {
        self.objects.push(object.into());
        self
    }

    pub(crate) fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(&mut self.options);
        self
    }

    pub(crate) fn build(&self) -> Result<Scenario, plimsoll_sim::Error> {
        let Self { traces, objects, groups, options } = self.clone();
        Scenario::new(traces, objects, groups, options)
    }

    pub(crate) fn replay(&self, stack: Stack) -> Outcome {
        self.build().unwrap().replay(stack)
    }

    /// The rows of the timeline, without its header.
    pub(crate) fn timeline(&self, stack: Stack) -> Vec<Row> {
        let (scenario, mut csv) = (self.build().unwrap(), Vec::new());
        scenario.write_timeline(&[scenario.replay(stack)], &mut csv).unwrap();
        csv::Reader::from_reader(csv.as_slice()).deserialize().try_collect().unwrap()
    }
}

#[derive(Debug, PartialEq, serde::Deserialize)]
pub(crate) struct Row {
    pub(crate) timestamp: i64,
    pub(crate) workload: String,
    pub(crate) replicas: u32,
    pub(crate) cpu_request_cores: f64,
    pub(crate) memory_request_bytes: i64,
}

pub(crate) fn node(name: &str, cores: i64) -> Node {
    let size = Resources::new(Millicores(1000 * cores), Bytes::gib(4 * cores)).with(PODS, 110);
    Node { meta: Meta::named(ObjectKey::global(name)), capacity: size.clone(), allocatable: size, ..Node::default() }
}

/// In the namespace `shop`, with a gibibyte for each pod.
pub(crate) fn deployment(name: &str, replicas: u32, cores: f64) -> Workload {
    let mut container = Container::default();
    container.resources.requests.set(CPU, Millicores::from_cores(cores));
    container.resources.requests.set(MEMORY, Bytes::gib(1));
    let labels: Labels = [("app", name)].into_iter().collect();
    let spec = Arc::new(PodSpec { containers: vec![container], ..PodSpec::default() });
    Workload {
        meta: Meta::named(ObjectKey::new("shop", name)),
        replicas,
        selector: Selector::of_labels(&labels),
        template: PodTemplate { labels, spec, ..PodTemplate::default() },
        ..Workload::default()
    }
}

#[track_caller]
pub(crate) fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() <= 1e-6 * expected.abs().max(1.0), "{found} is not {expected}");
}
