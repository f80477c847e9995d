//! The replicas that one metric calls for. The arithmetic is the HPA's, down to where it truncates.

use rustc_hash::FxHashMap;
use std::ops::RangeInclusive;

use crate::object::per_resource::Resource;
use crate::object::scaler_metrics::{Metric, MetricSource, MetricTarget};
use crate::object::{Container, Name, Phase, Pod};
use crate::quantity::Quantity;
use crate::workloads::clock::{MINUTE, Seconds, since};
use crate::workloads::usage::Usage;

/// For this long after a pod starts, its CPU counts only once it has been ready for a whole sample.
const CPU_INITIALIZATION: Seconds = 5 * MINUTE;
/// What a sample of metrics-server covers.
const SAMPLE_WINDOW: Seconds = 15;

/// The workload that a proposal is for.
pub(super) struct Subject<'a> {
    pub(super) now: Seconds,
    pub(super) replicas: u32,
    pub(super) pods: &'a [&'a Pod],
    /// The ratios of a metric to its target that call for no change.
    pub(super) tolerated: RangeInclusive<f64>,
}

/// What is known of one pod. Amounts are in thousandths.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub(super) used: Used,
    /// Zero unless the target is a utilization.
    pub(super) request: f64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Used {
    Measured(f64),
    Missing,
    /// It has not started, or what it uses is put down to starting.
    Unready,
}

impl Subject<'_> {
    /// For a `Resource` or `ContainerResource` metric.
    pub(super) fn by_usage(&self, metric: &Metric, usage: &Usage) -> Result<u32, String> {
        let resource = metric.resource().ok_or("only cpu and memory are measured")?;
        if let Some(failure) = &usage.failure {
            return Err(failure.clone());
        }
        let shares = self.live_pods().map(|pod| self.share(pod, metric, resource, usage));
        self.by_shares(metric.target, &shares.collect::<Result<Vec<_>, _>>()?)
    }

    /// For a `Pods`, `Object` or `External` metric.
    pub(super) fn by_values(&self, metric: &Metric, values: &[(Name, Quantity)]) -> Result<u32, String> {
        let thousandths = |value: &Quantity| value.millis() as f64;
        if values.iter().any(|(_, value)| thousandths(value) < 0.0) {
            return Err("it is negative".into());
        }
        match (&metric.source, values.len()) {
            (MetricSource::Pods, _) => {
                let by_pod: FxHashMap<_, _> = values.iter().map(|(pod, value)| (pod, thousandths(value))).collect();
                let used = |pod: &Pod| match by_pod.get(&pod.key().name) {
                    _ if pod.status.phase == Phase::Pending => Used::Unready,
                    value => value.map_or(Used::Missing, |&value| Used::Measured(value)),
                };
                let shares: Vec<_> = self.live_pods().map(|pod| Share { used: used(pod), request: 0.0 }).collect();
                self.by_shares(metric.target, &shares)
            }
            (_, 0) => Err("its API has no value for it".into()),
            (MetricSource::Object { .. }, 2..) => Err("its API has several values for it; narrow its selector".into()),
            _ => self.by_total(metric.target, values.iter().map(|(_, value)| thousandths(value)).sum()),
        }
    }

    fn live_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().copied().filter(|pod| !matches!(pod.status.phase, Phase::Succeeded | Phase::Failed))
    }

    fn share(&self, pod: &Pod, metric: &Metric, resource: Resource, usage: &Usage) -> Result<Share, String> {
        let counts = |container: &&Container| metric.container().is_none_or(|name| *name == container.name);
        let containers: Vec<_> = pod.spec.running_containers().filter(counts).collect();
        let scale = if resource == Resource::Cpu { 1.0 } else { 1000.0 };
        let request = match metric.target {
            MetricTarget::Utilization(_) => scale * request(pod, &containers, metric, resource)?,
            _ => 0.0,
        };
        let sample = usage.fresh(self.now, pod).filter(|_| !containers.is_empty());
        let used = |container: &&Container| {
            let used = sample?.containers.iter().find(|used| used.name == container.name)?;
            Some(scale * if resource == Resource::Cpu { used.cpu.0 } else { used.memory.0 }.max(0) as f64)
        };
        let used = match sample.zip(containers.iter().map(used).sum::<Option<f64>>()) {
            _ if pod.status.phase == Phase::Pending => Used::Unready,
            None => Used::Missing,
            Some((sample, _)) if resource == Resource::Cpu && self.is_starting(pod, sample.at.as_second()) => {
                Used::Unready
            }
            Some((_, used)) => Used::Measured(used),
        };
        Ok(Share { used, request })
    }

    /// An older pod that is not ready still counts, since load may be the cause.
    fn is_starting(&self, pod: &Pod, sampled: Seconds) -> bool {
        let is_young = pod.status.started.is_none_or(|at| since(at.as_second(), self.now) < CPU_INITIALIZATION);
        is_young && pod.status.ready_since.is_none_or(|ready| sampled < ready.as_second() + SAMPLE_WINDOW)
    }

    pub(super) fn by_shares(&self, target: MetricTarget, shares: &[Share]) -> Result<u32, String> {
        // The ratio and the number of pods in it, with these amounts in place of the unknown ones.
        let ratio_with = |assumed: &dyn Fn(&Share) -> Option<f64>| {
            let amount = |it: &Share| if let Used::Measured(used) = it.used { Some(used) } else { assumed(it) };
            let counted = shares.iter().filter_map(|share| Some((amount(share)?, share.request)));
            let (used, requested, pods) =
                counted.fold((0.0, 0.0, 0.0), |sum, (used, request)| (sum.0 + used, sum.1 + request, sum.2 + 1.0));
            let ratio = match target {
                MetricTarget::Utilization(percent) => (100.0 * used / requested).floor() / f64::from(percent),
                MetricTarget::AverageValue(each) | MetricTarget::Value(each) => {
                    (used / pods).floor() / each.millis() as f64
                }
            };
            (ratio, pods)
        };
        let (ratio, measured) = ratio_with(&|_| None);
        if measured == 0.0 {
            return Err("no ready pod has a value".into());
        }
        if !ratio.is_finite() {
            return Err("the pods request none of it".into());
        }
        // Whatever is unknown is taken to speak against the change.
        let (doubted, pods) = ratio_with(&|share| match (share.used, target) {
            _ if ratio > 1.0 => Some(0.0),
            (Used::Missing, MetricTarget::Utilization(percent)) => {
                Some((share.request * f64::from(percent.max(100)) / 100.0).floor())
            }
            (Used::Missing, MetricTarget::AverageValue(each) | MetricTarget::Value(each)) => Some(each.millis() as f64),
            _ => None,
        });
        let has_turned = (ratio > 1.0) != (doubted > 1.0);
        Ok(if ratio == 1.0 || has_turned { self.replicas } else { self.following(doubted, doubted * pods) })
    }

    fn by_total(&self, target: MetricTarget, total: f64) -> Result<u32, String> {
        match target {
            MetricTarget::AverageValue(each) => {
                let each = each.millis() as f64;
                Ok(self.following(total / (each * f64::from(self.replicas)), total / each))
            }
            MetricTarget::Value(wanted) => {
                let ratio = total / wanted.millis() as f64;
                match self.live_pods().filter(|pod| pod.status.ready_since.is_some()).count() {
                    0 => Ok(self.replicas),
                    ready => Ok(self.following(ratio, ratio * ready as f64)),
                }
            }
            MetricTarget::Utilization(_) => Err("only a resource has a utilization".into()),
        }
    }

    /// `needed`, unless the ratio is tolerated. With more or fewer pods than replicas, as in a rollout, `needed` may
    /// lie the opposite way from the ratio, and is then not followed.
    fn following(&self, ratio: f64, needed: f64) -> u32 {
        let needed = needed.ceil() as u32;
        match ratio {
            _ if self.tolerated.contains(&ratio) => self.replicas,
            ..1.0 => needed.min(self.replicas),
            _ => needed.max(self.replicas),
        }
    }
}

/// In millicores or bytes.
fn request(pod: &Pod, containers: &[&Container], metric: &Metric, resource: Resource) -> Result<f64, String> {
    if let Some(whole) = resource.of(&pod.spec.resources.requests).filter(|_| metric.container().is_none()) {
        return Ok(whole as f64);
    }
    let of = |container: &&Container| {
        let missing = || format!("the container {} has no {} request", container.name, resource.name());
        resource.of(&container.resources.requests).map(|amount| amount as f64).ok_or_else(missing)
    };
    match metric.container() {
        Some(name) if containers.is_empty() => Err(format!("a pod has no container {name}")),
        _ => containers.iter().map(of).sum(),
    }
}
