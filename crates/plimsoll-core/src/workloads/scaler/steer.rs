//! Where a scaler's `metrics` and `behavior` take the replica count out of the learner's hands.

use super::Scaler;
use crate::cluster::Cluster;
use crate::object::scaler::{Recommendation, ScalerStatus};
use crate::object::scaler_spec::{Mode, ScalerSpec};
use crate::object::{Pod, Selector};
use crate::workloads::horizontal::{Inputs, MetricQuery, Verdict};
use crate::workloads::report::{Conditions, Limit, Readiness};
use crate::workloads::situation::Situation;
use crate::workloads::target::{self, Target};
use crate::workloads::usage::Usage;

impl Scaler {
    /// The custom and external metrics to read for the coming round.
    pub(in crate::workloads) fn metrics_wanted(&self, cluster: &Cluster) -> Vec<MetricQuery> {
        let Some(spec) = self.spec.as_ref().ok().filter(|spec| spec.is_steered()) else { return Vec::new() };
        let Some(pods) = self.pod_selector(cluster, spec) else { return Vec::new() };
        let (now, interval) = (cluster.now().as_second(), spec.interval.as_secs());
        let due = spec.policy.horizontal.metrics.iter().filter(|it| self.steering.is_wanted(now, it, interval));
        due.map(|it| MetricQuery { scaler: self.meta.key.clone(), metric: it.clone(), pods: pods.clone() }).collect()
    }

    fn pod_selector<'a>(&'a self, cluster: &'a Cluster, spec: &ScalerSpec) -> Option<&'a Selector> {
        match &self.scale {
            Some(Ok(scale)) if spec.reads_scale() => Some(&scale.selector),
            _ => Some(&target::workload(cluster, &self.meta.key, spec)?.selector),
        }
    }

    /// Decides the replicas, if the spec has rules for that, and leaves the learner only the size for that many.
    pub(super) fn steer(&mut self, situation: &mut Situation, target: &Target, usage: &Usage) -> Option<Verdict> {
        let spec = Some(situation.spec).filter(|spec| spec.is_steered())?;
        let (rules, pods) = (&spec.policy.horizontal, target.pods.iter().map(|pod| &***pod).collect::<Vec<&Pod>>());
        let inputs = Inputs {
            now: situation.now,
            rules,
            interval: spec.interval.as_secs(),
            // A metric describes the pods that run, whatever was last recommended.
            replicas: if rules.metrics.is_empty() { situation.replicas } else { target.replicas },
            min_replicas: spec.min_replicas,
            max_replicas: spec.max_replicas,
            pods: &pods,
            usage,
        };
        let verdict = self.steering.decide(&inputs, || self.learner.replicas_called_for(situation));
        (situation.min_replicas, situation.max_replicas) = (verdict.replicas, verdict.replicas);
        if spec.mode == Mode::Recommend {
            situation.serving = verdict.replicas;
        }
        situation.is_doubtful |= verdict.is_doubtful;
        Some(verdict)
    }
}

impl Verdict {
    /// Puts what the metrics say in place of what the learner would have said about replicas.
    pub(super) fn report(self, spec: &ScalerSpec, target: &Target, status: &mut ScalerStatus, said: &mut Conditions) {
        let needs_usage = target.is_sized || spec.policy.horizontal.metrics.is_empty();
        said.limit.take_if(|it| matches!(it, Limit::MaxReplicas(_)) || (!needs_usage && *it == Limit::PartialMetrics));
        if self.too_few {
            said.limit.get_or_insert(Limit::MaxReplicas(spec.max_replicas));
        }
        if !needs_usage {
            said.ready = target.readiness(spec);
        }
        if let Some(failure) = self.failure {
            said.ready = Readiness::MetricFailed(failure);
        }
        if !spec.policy.horizontal.metrics.is_empty() {
            let as_they_are = || Recommendation { replicas: self.replicas, containers: status.containers.clone() };
            status.recommendation = status.recommendation.take().or_else(|| Some(as_they_are()));
        }
    }
}
