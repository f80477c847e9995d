//! Reading weeks of history in pages that stay within a server's limits.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use plimsoll_sim::trace::history::{History, NodeKind, Sample};

use super::{Error, Owners, Prometheus, Series, by, with_workload};

/// Prometheus holds 50 million samples at most by default, and a query here has a few copies of its own.
const SAMPLES_A_PAGE: f64 = 2e6;
const MOST_STEPS: i32 = 288;
const FEWEST_STEPS: i32 = 3;
const RETRY_AFTER: Duration = Duration::from_secs(1);

const CPU: &str = "container_cpu_usage_seconds_total";
const MEMORY: &str = "container_memory_working_set_bytes";
/// kube-state-metrics' forms of the labels that a price depends on. It exports them only where it is told to.
const NODE_LABELS: [&str; 7] = [
    "label_node_kubernetes_io_instance_type",
    "label_topology_kubernetes_io_zone",
    "label_karpenter_sh_capacity_type",
    "label_eks_amazonaws_com_capacity_type",
    "label_kubernetes_azure_com_scalesetpriority",
    "label_node_kubernetes_io_lifecycle",
    "label_cloud_google_com_gke_spot",
];

/// One series for each namespace, workload and container.
pub(crate) type ByWorkload = BTreeMap<[String; 3], Series>;

/// A stretch of the past, and how far it has been read.
#[derive(Clone)]
pub(crate) struct Pages<'a> {
    prometheus: &'a Prometheus,
    /// The matchers of the containers' series.
    pub(crate) scope: String,
    pub(crate) owners: Owners,
    pub(crate) step: SignedDuration,
    first: Timestamp,
    next: Timestamp,
    last: Timestamp,
    steps: i32,
}

/// Some steps of it.
#[derive(Clone, Copy)]
pub(crate) struct Page<'a> {
    pages: &'a Pages<'a>,
    from: Timestamp,
    to: Timestamp,
}

impl<'a> Pages<'a> {
    /// The last `days`, of one namespace or of all.
    pub(crate) async fn new(
        prometheus: &'a Prometheus,
        namespace: Option<&str>,
        days: u16,
        step: SignedDuration,
    ) -> Result<Self, Error> {
        // Only valid Kubernetes names are matched, so no name needs quoting in a query or in a CSV file.
        let namespace = namespace.unwrap_or("[a-z0-9][a-z0-9-]*");
        let scope = format!(r#"namespace=~"{namespace}",pod=~"[a-z0-9][a-z0-9.-]*",container=~"[a-z0-9][a-z0-9-]*""#);
        let (now, seconds) = (Timestamp::now(), step.as_secs());
        let last = Timestamp::from_second(now.as_second() / seconds * seconds).unwrap_or(now);
        let first = last - step * (i64::from(days) * 86_400 / seconds - 1) as i32;
        let owners = Owners::read(prometheus, namespace, first - step, now).await?;
        let containers =
            prometheus.instant(&format!("count {} ({})", by("job"), prometheus.select(MEMORY, &scope))).await?;
        let steps = (SAMPLES_A_PAGE / containers.iter().map(Series::value).sum::<f64>().max(1.0)) as i32;
        Ok(Self {
            prometheus,
            scope,
            owners,
            step,
            first,
            next: first,
            last,
            steps: steps.clamp(FEWEST_STEPS, MOST_STEPS),
        })
    }

    /// The share that has been read.
    pub(crate) fn progress(&self) -> f64 {
        self.next.duration_since(self.first).div_duration_f64(self.last.duration_since(self.first) + self.step)
    }

    /// Reads the next page. One that is too large is halved, and one that fails for a passing reason is tried again.
    pub(crate) async fn next<T>(
        &mut self,
        read: impl AsyncFn(Page<'_>) -> Result<T, Error>,
    ) -> Option<Result<T, Error>> {
        let mut may_retry = true;
        while self.next <= self.last {
            let (from, to) = (self.next, self.last.min(self.next + self.step * (self.steps - 1)));
            match read(Page { pages: self, from, to }).await {
                Err(error) if error.is_over_limit() && self.steps > FEWEST_STEPS => self.steps /= 2,
                Err(error) if error.is_transient() && std::mem::take(&mut may_retry) => {
                    tokio::time::sleep(RETRY_AFTER).await
                }
                outcome => {
                    self.next = to + self.step;
                    return Some(outcome);
                }
            }
        }
        None
    }
}

impl Page<'_> {
    async fn range(&self, query: &str) -> Result<Vec<Series>, Error> {
        self.pages.prometheus.range(query, self.from, self.to, self.pages.step.unsigned_abs()).await
    }

    /// `max` counts once a container that two jobs scrape.
    fn each_container(&self, function: &str, metric: &str) -> String {
        let (series, seconds) = (self.pages.prometheus.select(metric, &self.pages.scope), self.pages.step.as_secs());
        format!("max {} ({function}({series}[{seconds}s]))", by("namespace, pod, container"))
    }

    async fn over_pods(&self, operator: &str, labels: &str, containers: &str) -> Result<ByWorkload, Error> {
        let series = self.range(&format!("{operator} {} ({})", by(labels), with_workload(containers))).await?;
        Ok(self.pages.owners.gather(series, if operator == "max" { f64::max } else { |a, b| a + b }))
    }

    /// Each workload's total cores and bytes, dated by the ends of the steps.
    pub(crate) async fn totals(&self) -> Result<(ByWorkload, ByWorkload), Error> {
        let [cpu, memory] = [self.each_container("rate", CPU), self.each_container("max_over_time", MEMORY)];
        let total = |containers| self.over_pods("sum", "namespace, workload", containers);
        futures::try_join!(total(&cpu), total(&memory))
    }

    /// Each container's samples. The server is asked only two things at a time, since others depend on it.
    pub(crate) async fn containers(&self) -> Result<History, Error> {
        let [cpu, memory] = [self.each_container("rate", CPU), self.each_container("max_over_time", MEMORY)];
        let periods = ["container_cpu_cfs_throttled_periods_total", "container_cpu_cfs_periods_total"];
        let [throttled, periods] = periods.map(|metric| self.each_container("rate", metric));
        let (throttled, kills) = (format!("{throttled} / {periods} > 0"), self.kills());
        let ask = |operator, containers| self.over_pods(operator, "namespace, workload, container", containers);

        let (total_cpu, total_memory) = futures::try_join!(ask("sum", &cpu), ask("sum", &memory))?;
        let mut history = History::default();
        if total_cpu.is_empty() {
            return Ok(history);
        }
        let (max_cpu, max_memory) = futures::try_join!(ask("max", &cpu), ask("max", &memory))?;
        let (replicas, throttled) = futures::try_join!(ask("count", &memory), ask("max", &throttled))?;
        let kills = ask("sum", &kills).await?;
        for (key @ [namespace, name, container], cpu) in &total_cpu {
            let all = [&total_memory, &max_cpu, &max_memory, &replicas, &throttled, &kills].map(|it| it.get(key));
            let workload = format!("{namespace}/{name}");
            for &(at, cpu) in &cpu.samples {
                let [memory, max_cpu, max_memory, replicas, throttled, kills] = all.map(|series| series?.at(at));
                let Some(memory) = memory else { continue };
                let sample = Sample {
                    // Prometheus dates a range by its end, and a trace by its start.
                    at: (at - self.pages.step).as_second(),
                    cpu: cpu as f32,
                    memory: memory as f32,
                    max_cpu: max_cpu.unwrap_or(0.0) as f32,
                    max_memory: max_memory.unwrap_or(0.0) as f32,
                    replicas: replicas.map(|count| count as u16),
                    throttled_percent: (100.0 * throttled.unwrap_or(0.0).min(1.0)).round() as u8,
                    kills: kills.unwrap_or(0.0) as u8,
                };
                history.add(&workload, container, sample);
            }
        }
        Ok(history)
    }

    /// The restarts in a step, of the containers that last ended in an OOM kill.
    fn kills(&self) -> String {
        let Pages { prometheus, scope, step, .. } = self.pages;
        let restarts = prometheus.select("kube_pod_container_status_restarts_total", scope);
        let reason = prometheus
            .select("kube_pod_container_status_last_terminated_reason", &format!(r#"{scope},reason="OOMKilled""#));
        let (each, seconds) = (by("namespace, pod, container"), step.as_secs());
        format!(
            "(max {each} ({restarts}) - max {each} ({restarts} offset {seconds}s) > 0) and max {each} ({reason} == 1)"
        )
    }

    /// The number of nodes: of each kind where kube-state-metrics has their labels, and otherwise in all.
    pub(crate) async fn nodes(&self) -> Result<History, Error> {
        let labels = NODE_LABELS.join(", ");
        let count = |metric, matchers: &str| {
            let series = self.pages.prometheus.select(metric, matchers);
            format!("count {} (max {} ({series}))", by(&labels), by(&format!("node, {labels}")))
        };
        let mut counts =
            self.range(&count("kube_node_labels", &format!(r#"{}=~"[A-Za-z0-9._-]+""#, NODE_LABELS[0]))).await?;
        if counts.is_empty() {
            counts = self.range(&count("kube_node_info", "")).await?;
        }
        let mut history = History::default();
        for series in counts {
            let [instance_type, zone, marks @ .., gke_spot] = NODE_LABELS.map(|label| series.label(label));
            let is_spot = gke_spot == "true" || marks.iter().any(|mark| mark.eq_ignore_ascii_case("spot"));
            let is_plain = zone.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-');
            let kind = NodeKind {
                instance_type: instance_type.into(),
                capacity_type: if is_spot { "spot" } else { "on-demand" }.into(),
                zone: if is_plain { zone } else { "" }.into(),
            };
            let counts = history.nodes.entry(kind).or_default();
            series.samples.iter().for_each(|(at, count)| *counts.entry(at.as_second()).or_default() += count);
        }
        Ok(history)
    }
}
