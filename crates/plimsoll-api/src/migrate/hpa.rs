//! The HorizontalPodAutoscaler's half: replica bounds and a CPU target.

use serde::Deserialize;
use serde_json::Value;

use super::{Losses, Source};
use crate::crds::hybrid_scaler::{HybridScalerSpec, Mode, ResourcePolicy, TargetRef};

/// What an HPA that names no metric aims for.
const DEFAULT_CPU_PERCENT: i64 = 80;
/// Where `autoscaling/v1` keeps the fields that it has no place for.
const HIDDEN_FIELDS: [&str; 2] =
    ["autoscaling.alpha.kubernetes.io/metrics", "autoscaling.alpha.kubernetes.io/behavior"];

/// The spec in `autoscaling/v1`, `v2` and the betas of `v2`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Hpa {
    pub(super) scale_target_ref: TargetRef,
    min_replicas: Option<i32>,
    max_replicas: i32,
    #[serde(rename = "targetCPUUtilizationPercentage")]
    cpu_percent: Option<i64>,
    metrics: Option<Vec<Value>>,
    behavior: Option<Value>,
}

impl Source<Hpa> {
    /// `None` if the HPA has to stay.
    pub(super) fn carry_over(
        &self,
        spec: &mut HybridScalerSpec,
        policy: &mut ResourcePolicy,
        losses: &mut Losses,
    ) -> Option<()> {
        let hpa = &self.spec;
        losses.is_unowned(&self.metadata).then_some(())?;
        let percent = hpa.cpu_target(losses)?;
        if percent > 100 {
            losses.add("spec.metrics", &format!("a CPU target of {percent}% becomes 100%, the most there is"));
        }
        if hpa.min_replicas == Some(0) {
            losses.add("spec.minReplicas", "becomes 1, since there is no scaling to zero");
        }
        if hpa.behavior.is_some() {
            losses.add("spec.behavior", "dropped; replicas are added at once, and up to a quarter go every 5 minutes");
        }
        for key in
            HIDDEN_FIELDS.iter().filter(|key| self.metadata.annotations.iter().any(|all| all.contains_key(**key)))
        {
            losses.add(key, "not read; give this HPA as autoscaling/v2 to see what it holds");
        }
        spec.scale_target_ref = hpa.scale_target_ref.clone();
        (spec.min_replicas, spec.max_replicas) = (hpa.min_replicas.unwrap_or(1).max(1), Some(hpa.max_replicas));
        spec.mode = Mode::ReplicasOnly;
        if percent > 0 {
            policy.target_utilization.insert("cpu".into(), percent.min(100) as i32);
        }
        Some(())
    }
}

impl Hpa {
    /// The target in percent, 0 if CPU is followed by some other measure, or `None` if it is not followed at all.
    fn cpu_target(&self, losses: &mut Losses) -> Option<i64> {
        let Some(metrics) = self.metrics.as_ref().filter(|metrics| !metrics.is_empty()) else {
            return Some(self.cpu_percent.unwrap_or(DEFAULT_CPU_PERCENT));
        };
        let mut target = None;
        for (index, metric) in metrics.iter().enumerate() {
            let (field, kind) = (format!("spec.metrics[{index}]"), metric["type"].as_str().unwrap_or("unnamed"));
            let source = &metric[if kind == "ContainerResource" { "containerResource" } else { "resource" }];
            let percent =
                source["target"]["averageUtilization"].as_i64().or(source["targetAverageUtilization"].as_i64());
            match (source["name"].as_str(), percent) {
                (Some("cpu"), Some(_)) if kind == "Resource" => {}
                (Some("cpu"), Some(_)) => losses.add(&field, "the target now applies to the whole pod"),
                (Some("cpu"), None) => losses.add(&field, "a target by value is dropped; the forecast sets the margin"),
                (other, _) => {
                    losses
                        .add(&field, &format!("replicas follow CPU alone, not this {} metric", other.unwrap_or(kind)));
                    continue;
                }
            }
            target = target.filter(|known| *known > 0).into_iter().chain(percent).min().or(Some(0));
        }
        target
    }
}
