//! The scheduler's metrics, under kube-scheduler's names.

mod queues;

use plimsoll_core::engine::{Engine, Scheduled};
use plimsoll_core::object::Pod;
use plimsoll_core::scheduling::{Attempt, Outcome};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::{Metric, Registry};
use std::time::Duration;

type Labelled<const N: usize, M> = Family<[(&'static str, String); N], M>;

pub(super) struct Metrics {
    attempts: Labelled<2, Counter>,
    attempt_duration: Labelled<2, Histogram>,
    algorithm_duration: Histogram,
    attempts_per_pod: Histogram,
    sli_duration: Labelled<1, Histogram>,
    preemption_attempts: Counter,
    preemption_victims: Histogram,
    pending: Labelled<1, Gauge>,
    unschedulable: Labelled<2, Gauge>,
    cache_size: Labelled<1, Gauge>,
    leader: Gauge,
    queues: queues::QueueMetrics,
}

/// Registers a metric, and returns the handle by which it is updated.
pub(crate) fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn doubling(first: f64, buckets: u16) -> Histogram {
    Histogram::new(exponential_buckets(first, 2.0, buckets))
}

impl Metrics {
    pub(super) fn new(registry: &mut Registry, lease: Option<String>) -> Self {
        let leader = register(
            registry,
            "leader_election_master_status",
            "1 while this process leads",
            Labelled::<1, Gauge>::default(),
        );
        let queues = queues::QueueMetrics::new(registry);
        let scheduler = registry.sub_registry_with_prefix("scheduler");
        Self {
            attempts: register(
                scheduler,
                "schedule_attempts",
                "Attempts to schedule a pod, by result",
                Family::default(),
            ),
            attempt_duration: register(
                scheduler,
                "scheduling_attempt_duration_seconds",
                "Time of an attempt, binding included",
                Labelled::new_with_constructor(|| doubling(0.001, 15)),
            ),
            algorithm_duration: register(
                scheduler,
                "scheduling_algorithm_duration_seconds",
                "Time to filter, score and seat a pod, or to find why it does not fit",
                doubling(0.001, 15),
            ),
            attempts_per_pod: register(
                scheduler,
                "pod_scheduling_attempts",
                "Attempts that a bound pod took",
                doubling(1.0, 5),
            ),
            sli_duration: register(
                scheduler,
                "pod_scheduling_sli_duration_seconds",
                "Time from entering the queue to being bound",
                Labelled::new_with_constructor(|| doubling(0.01, 20)),
            ),
            preemption_attempts: register(
                scheduler,
                "preemption_attempts",
                "Attempts in which a pod fitted nowhere",
                Counter::default(),
            ),
            preemption_victims: register(
                scheduler,
                "preemption_victims",
                "Pods deleted for one preemptor",
                doubling(1.0, 7),
            ),
            pending: register(scheduler, "pending_pods", "Pods that wait, by queue", Family::default()),
            unschedulable: register(
                scheduler,
                "unschedulable_pods",
                "Unschedulable pods, by each plugin that refused them",
                Family::default(),
            ),
            cache_size: register(scheduler, "cache_size", "Objects in the model", Family::default()),
            queues,
            leader: leader.get_or_create_owned(&[("name", lease.unwrap_or_default())]),
        }
    }

    pub(super) fn attempted(&self, attempt: &Attempt, took: Duration) {
        self.algorithm_duration.observe(took.as_secs_f64());
        if let Outcome::Preempting(victims) = &attempt.outcome {
            self.preemption_victims.observe(victims.len() as f64);
        }
        if !matches!(attempt.outcome, Outcome::Placed(_)) {
            self.preemption_attempts.inc();
            self.ended(&attempt.pod, "unschedulable", took.as_secs_f64());
        }
    }

    pub(super) fn scheduled(&self, scheduled: &Scheduled) {
        self.ended(&scheduled.pod, "scheduled", scheduled.since_attempt.as_secs_f64());
        self.attempts_per_pod.observe(scheduled.attempts.into());
        let attempts = if scheduled.attempts < 15 { scheduled.attempts.to_string() } else { "15+".into() };
        self.sli_duration.get_or_create(&[("attempts", attempts)]).observe(scheduled.since_queued.as_secs_f64());
    }

    pub(super) fn failed(&self, pod: &Pod) {
        self.attempts.get_or_create(&Self::by_result(pod, "error")).inc();
    }

    /// Brings the gauges up to date.
    pub(super) fn survey(&self, engine: &Engine, leading: bool) {
        let (pending, cluster) = (engine.pending(), engine.model().cluster());
        let queues = [
            ("active", pending.active),
            ("backoff", pending.backing_off),
            ("unschedulable", pending.unschedulable),
            ("gated", pending.gated),
        ];
        for (queue, pods) in queues {
            self.pending.get_or_create(&[("queue", queue.into())]).set(pods as i64);
        }
        self.unschedulable.clear();
        for ((profile, plugin), pods) in pending.by_plugin {
            self.unschedulable
                .get_or_create(&[("plugin", plugin.into()), ("profile", profile.into())])
                .set(pods as i64);
        }
        let seated = cluster.node_set().iter().map(|node| cluster.pods_on(node).len()).sum();
        for (kind, count) in [("nodes", cluster.node_set().len()), ("pods", seated), ("assumed_pods", pending.binding)]
        {
            self.cache_size.get_or_create(&[("type", kind.into())]).set(count as i64);
        }
        self.queues.survey(cluster);
        self.leader.set(leading.into());
    }

    fn ended(&self, pod: &Pod, result: &str, seconds: f64) {
        let labels = Self::by_result(pod, result);
        self.attempts.get_or_create(&labels).inc();
        self.attempt_duration.get_or_create(&labels).observe(seconds);
    }

    fn by_result(pod: &Pod, result: &str) -> [(&'static str, String); 2] {
        [("profile", pod.spec.scheduler_name.to_string()), ("result", result.into())]
    }
}
