//! Today's replicas, requests and limits, from the series of kube-state-metrics.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;

use tracing::warn;

use crate::prometheus::{Error, Owners, Prometheus, Series, by, with_workload};

const HEADER: &str = "workload,replicas,cpu_request_cores,memory_request_bytes,cpu_limit_cores,memory_limit_bytes\n";
const RESOURCES: [&str; 2] = ["cpu", "memory"];

/// By container, for CPU and for memory.
type Amounts<'a> = [BTreeMap<&'a str, f64>; 2];

#[derive(Default)]
struct Pod<'a> {
    workload: String,
    running: BTreeSet<&'a str>,
    requests: Amounts<'a>,
    limits: Amounts<'a>,
}

impl Pod<'_> {
    fn request(&self, resource: usize) -> Option<f64> {
        self.requests[resource].values().copied().reduce(|a, b| a + b)
    }

    /// One container without a limit leaves the pod without one.
    fn limit(&self, resource: usize) -> f64 {
        let declared = self.requests.iter().chain(&self.limits).flat_map(BTreeMap::keys);
        let containers: BTreeSet<_> = self.running.iter().chain(declared).collect();
        containers.into_iter().map(|name| self.limits[resource].get(name).copied().unwrap_or(f64::INFINITY)).sum()
    }
}

/// The CSV, or `None` if Prometheus knows of no requests or limits.
pub(super) async fn read(prometheus: &Prometheus, scope: &str, owners: &Owners) -> Result<Option<String>, Error> {
    let query = |metric: &str| {
        format!("max {} ({})", by("namespace, pod, container, resource"), prometheus.select(metric, scope))
    };
    let queries = [
        with_workload(&query("container_memory_working_set_bytes")),
        query("kube_pod_container_resource_requests"),
        query("kube_pod_container_resource_limits"),
        query("kube_pod_init_container_resource_requests"),
        query("kube_pod_init_container_resource_limits"),
    ];
    let answers = futures::future::try_join_all(queries.iter().map(|query| prometheus.instant(query))).await?;
    let [running, requests, limits, init_requests, init_limits] = [0, 1, 2, 3, 4].map(|index| &answers[index]);
    if requests.is_empty() && limits.is_empty() {
        return Ok(None);
    }

    let mut pods = BTreeMap::<_, Pod>::new();
    for series in running {
        let pod = pods.entry(pod_of(series)).or_default();
        pod.workload = format!("{}/{}", series.label("namespace"), owners.workload_of(series));
        pod.running.insert(series.label("container"));
    }
    let sides =
        [(requests, false, false), (limits, true, false), (init_requests, false, true), (init_limits, true, true)];
    for (answer, is_limit, is_init) in sides {
        for series in answer {
            let resource = RESOURCES.iter().position(|&name| name == series.label("resource"));
            let (Some(pod), Some(resource)) = (pods.get_mut(&pod_of(series)), resource) else { continue };
            let container = series.label("container");
            // An init container that runs beside others is a sidecar.
            if !is_init || (pod.running.len() > 1 && pod.running.contains(container)) {
                let amounts = if is_limit { &mut pod.limits } else { &mut pod.requests };
                amounts[resource].insert(container, series.value());
            }
        }
    }
    Ok(Some(table(pods.values())))
}

fn pod_of(series: &Series) -> [&str; 2] {
    ["namespace", "pod"].map(|label| series.label(label))
}

/// A row for each workload, with the size of its largest pod.
fn table<'a>(pods: impl Iterator<Item = &'a Pod<'a>>) -> String {
    let mut workloads = BTreeMap::<_, Vec<_>>::new();
    pods.for_each(|pod| workloads.entry(&pod.workload).or_default().push(pod));
    let mut csv = HEADER.to_owned();
    for (name, pods) in workloads {
        let request = |resource| pods.iter().filter_map(|pod| pod.request(resource)).reduce(f64::max);
        let (Some(cpu), Some(memory)) = (request(0), request(1)) else {
            warn!("{name} lacks a CPU or memory request, so `simulate` will size it from its usage");
            continue;
        };
        // A pod that is too new for kube-state-metrics says nothing about limits.
        let limit = |resource, request| {
            let known = pods.iter().filter(|pod| pod.request(resource).is_some());
            let limit = known.map(|pod| pod.limit(resource)).fold(request, f64::max);
            if limit.is_finite() { limit } else { 0.0 }
        };
        let _ = writeln!(csv, "{name},{},{cpu},{memory},{},{}", pods.len(), limit(0, cpu), limit(1, memory));
    }
    csv
}
