//! Reading the usage of every container at once, from Prometheus or from `metrics.k8s.io`.

use itertools::Itertools;
use jiff::Timestamp;
use plimsoll_core::object::{Name, ObjectKey, ResourceList};
use plimsoll_core::units::{Bytes, Millicores};
use plimsoll_core::workloads::{ContainerUsage, Contention, PodUsage, Usage};
use rustc_hash::FxHashMap;
use serde::Deserialize;

use crate::live::ApiServer;
use crate::live::api_server::{ApiError, Call};
use crate::prometheus::{self, Prometheus, Series, by};

/// cAdvisor and the kubelet's `/metrics/resource` both have these.
pub(super) const CPU_SERIES: &str = "container_cpu_usage_seconds_total";
pub(super) const MEMORY_SERIES: &str = "container_memory_working_set_bytes";
/// Leaves out cAdvisor's series for a whole pod and for its pause container.
pub(super) const REAL_CONTAINERS: &str = r#"container!~"|POD""#;
/// Up to this many namespaces, naming them is cheaper than reading the rest.
const NAMESPACES_NAMED: usize = 200;
const NAMESPACES_LISTED: usize = 5;

#[derive(Clone)]
pub(super) enum Source {
    Prometheus(Prometheus),
    MetricsApi(ApiServer),
}

impl Source {
    /// Covers at least these namespaces.
    pub(super) async fn read(&self, namespaces: &[Name]) -> Usage {
        let pods = match self {
            Self::Prometheus(prometheus) => {
                from_prometheus(prometheus, namespaces).await.map_err(|error| error.to_string())
            }
            Self::MetricsApi(api) => from_metrics_api(api, namespaces).await.map_err(|error| match error.status {
                Some(404) => {
                    "the cluster does not serve metrics.k8s.io; install metrics-server, or give --prometheus-address"
                        .into()
                }
                _ => error.to_string(),
            }),
        };
        match pods.inspect_err(|failure| tracing::warn!("no usage for the HybridScalers: {failure}")) {
            Ok(pods) => Usage { pods, failure: None },
            Err(failure) => Usage { failure: Some(failure), ..Usage::default() },
        }
    }

    /// Only the containers that are held back. These series can only add to a size, so a store may lack them.
    pub(super) async fn contention(&self, namespaces: &[Name]) -> Vec<Contention> {
        let Self::Prometheus(prometheus) = self else { return Vec::new() };
        let rate = |metric| per_container(prometheus, namespaces, "irate", metric);
        let read = async |share: String, field: fn(&mut Contention) -> &mut f64| {
            let found = prometheus.instant(&format!("({share}) >= {}", Contention::HARMLESS)).await;
            let found = found.inspect_err(|error| tracing::warn!("no throttling or pressure is known: {error}"));
            let contention = |series: &Series| {
                let ([namespace, pod, name], mut contention) = (container(series), Contention::default());
                (contention.pod, contention.container) = (ObjectKey::new(namespace, pod), name.into());
                *field(&mut contention) = series.value();
                contention
            };
            found.iter().flatten().map(contention).collect_vec()
        };
        let periods = ["container_cpu_cfs_throttled_periods_total", "container_cpu_cfs_periods_total"];
        let (throttled, cpu, memory) = futures::join!(
            read(periods.map(rate).join(" / "), |it| &mut it.throttled),
            read(rate("container_pressure_cpu_waiting_seconds_total"), |it| &mut it.cpu_pressure),
            read(rate("container_pressure_memory_waiting_seconds_total"), |it| &mut it.memory_pressure),
        );
        [throttled, cpu, memory].concat()
    }
}

/// A regular expression that matches these Kubernetes names and is safe inside a PromQL string.
pub(super) fn any_of<'a>(names: impl IntoIterator<Item = &'a Name>) -> String {
    let is_name = |name: &&Name| name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    names.into_iter().filter(is_name).unique().map(|name| name.replace('.', "[.]")).join("|")
}

/// `max` counts once a container that two jobs scrape, or whose last run still has a series.
fn per_container(prometheus: &Prometheus, namespaces: &[Name], function: &str, metric: &str) -> String {
    let namespaces = if namespaces.len() <= NAMESPACES_NAMED { any_of(namespaces) } else { ".+".into() };
    let series = prometheus.select(metric, &format!(r#"namespace=~"{namespaces}",{REAL_CONTAINERS}"#));
    format!("max {} ({function}({series}[3m]))", by("namespace, pod, container"))
}

fn container(series: &Series) -> [&str; 3] {
    ["namespace", "pod", "container"].map(|label| series.label(label))
}

async fn from_prometheus(
    prometheus: &Prometheus,
    namespaces: &[Name],
) -> Result<FxHashMap<ObjectKey, PodUsage>, prometheus::Error> {
    let query = |function, metric| per_container(prometheus, namespaces, function, metric);
    // `rate` reads low when samples cover only part of its range, as for a new pod or after scraping has stopped.
    let (cpu, memory) = (query("irate", CPU_SERIES), query("max_over_time", MEMORY_SERIES));
    let (cpu, memory) = futures::try_join!(prometheus.instant(&cpu), prometheus.instant(&memory))?;

    let memory: FxHashMap<_, _> = memory.iter().map(|series| (container(series), series.value())).collect();
    let (at, mut pods) = (Timestamp::now(), FxHashMap::<_, PodUsage>::default());
    for series in &cpu {
        let labels @ [namespace, pod, name] = container(series);
        let Some(&memory) = memory.get(&labels) else { continue };
        let used = ContainerUsage {
            name: name.into(),
            cpu: Millicores::from_cores(series.value()),
            memory: Bytes(memory as i64),
        };
        pods.entry(ObjectKey::new(namespace, pod))
            .or_insert_with(|| PodUsage { at, ..PodUsage::default() })
            .containers
            .push(used);
    }
    Ok(pods)
}

#[derive(Deserialize)]
struct PodMetricsList {
    items: Option<Vec<Box<serde_json::value::RawValue>>>,
}

#[derive(Deserialize)]
struct PodMetrics {
    metadata: Names,
    timestamp: Timestamp,
    containers: Vec<ContainerMetrics>,
}

#[derive(Deserialize)]
struct Names {
    namespace: Name,
    name: Name,
}

#[derive(Deserialize)]
struct ContainerMetrics {
    name: Name,
    usage: ResourceList,
}

async fn from_metrics_api(api: &ApiServer, namespaces: &[Name]) -> Result<FxHashMap<ObjectKey, PodUsage>, ApiError> {
    let scopes = match namespaces.len() {
        ..=NAMESPACES_LISTED => namespaces.iter().map(|namespace| format!("/namespaces/{namespace}")).collect(),
        _ => vec![String::new()],
    };
    let list = async |scope: String| {
        api.fetch(Call::read("list", "pods.metrics.k8s.io", &format!("/apis/metrics.k8s.io/v1beta1{scope}/pods"))).await
    };
    let lists: Vec<PodMetricsList> = futures::future::try_join_all(scopes.into_iter().map(list)).await?;
    // A pod whose figures cannot be read counts as unmeasured, and leaves the others alone.
    let pods = lists
        .iter()
        .flat_map(|list| list.items.iter().flatten())
        .filter_map(|item| serde_json::from_str(item.get()).ok());
    let used =
        |ContainerMetrics { name, usage }| Some(ContainerUsage { name, cpu: usage.cpu()?, memory: usage.memory()? });
    let usage = |PodMetrics { metadata, timestamp: at, containers }| {
        (
            ObjectKey::new(metadata.namespace, metadata.name),
            PodUsage { at, containers: containers.into_iter().filter_map(used).collect() },
        )
    };
    Ok(pods.map(usage).collect())
}
