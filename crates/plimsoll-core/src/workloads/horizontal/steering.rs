//! One scaler's decision on replicas, from its metrics and its behavior.

use super::answers::{Answers, MetricValues};
use super::pace::Pace;
use super::proposal::Subject;
use crate::object::Pod;
use crate::object::scaler_metrics::{Horizontal, Metric, MetricSource, ScalingRules};
use crate::workloads::clock::{MINUTE, Seconds, is_due, since};
use crate::workloads::usage::Usage;

/// A decision that is this late shows that the scaler had stopped deciding.
const INTERRUPTED_AFTER: Seconds = 2 * MINUTE;

/// What a decision is made from.
pub(in crate::workloads) struct Inputs<'a> {
    pub(in crate::workloads) now: Seconds,
    pub(in crate::workloads) rules: &'a Horizontal,
    pub(in crate::workloads) interval: Seconds,
    /// The replicas that the target asks for.
    pub(in crate::workloads) replicas: u32,
    pub(in crate::workloads) min_replicas: u32,
    pub(in crate::workloads) max_replicas: u32,
    pub(in crate::workloads) pods: &'a [&'a Pod],
    pub(in crate::workloads) usage: &'a Usage,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::workloads) struct Verdict {
    pub(in crate::workloads) replicas: u32,
    /// Whether more are called for than the bounds allow.
    pub(in crate::workloads) too_few: bool,
    /// Whether some metric is unknown, so that nothing may shrink.
    pub(in crate::workloads) is_doubtful: bool,
    /// The first metric that failed. One whose first answer is on its way has not.
    pub(in crate::workloads) failure: Option<MetricFailure>,
}

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[display("nothing shrinks without {metric}: {cause}")]
pub(in crate::workloads) struct MetricFailure {
    metric: Box<Metric>,
    cause: String,
}

impl MetricFailure {
    /// The HPA's, so that alerts on its events carry over.
    pub(in crate::workloads) fn reason(&self) -> &'static str {
        match self.metric.source {
            MetricSource::Resource => "FailedGetResourceMetric",
            MetricSource::ContainerResource(_) => "FailedGetContainerResourceMetric",
            MetricSource::Pods => "FailedGetPodsMetric",
            MetricSource::Object { .. } => "FailedGetObjectMetric",
            MetricSource::External => "FailedGetExternalMetric",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(in crate::workloads) struct Steering {
    answers: Answers,
    pace: Pace,
    /// The last decision.
    last: Option<Step>,
    /// Whether that step has shown in the target, and so counts against the rate.
    is_taken: bool,
}

#[derive(Clone, Copy, Debug)]
struct Step {
    at: Seconds,
    from: u32,
    to: u32,
    too_few: bool,
}

impl Steering {
    pub(in crate::workloads) fn is_wanted(&self, now: Seconds, metric: &Metric, interval: Seconds) -> bool {
        self.answers.is_due(now, metric, interval)
    }

    pub(in crate::workloads) fn answer(&mut self, now: Seconds, metric: Metric, values: MetricValues) {
        self.answers.record(now, metric, values);
    }

    /// `forecast` proposes for a scaler that has a behavior but no metrics.
    pub(in crate::workloads) fn decide(&mut self, inputs: &Inputs, forecast: impl FnOnce() -> u32) -> Verdict {
        let Inputs { now, replicas: present, .. } = *inputs;
        if let Some(step) = self.last.filter(|step| !self.is_taken && step.from != step.to && step.from != present) {
            self.pace.changed(step.at, i64::from(step.to) - i64::from(step.from));
            self.is_taken = true;
        }
        if self.last.is_some_and(|last| since(last.at, now) > inputs.interval + INTERRUPTED_AFTER) {
            self.pace.resume();
        }
        let (proposal, mut verdict) = self.propose(inputs);
        let within_bounds = |replicas: u32| replicas.min(inputs.max_replicas).max(inputs.min_replicas);
        let step = match self.last {
            _ if within_bounds(present) != present => {
                Step { at: now, from: present, to: within_bounds(present), too_few: false }
            }
            Some(last) if !is_due(last.at, now, inputs.interval) => {
                // Between decisions, only a step that has not shown yet is asked for again.
                let replicas = if last.from == present && !self.is_taken { last.to } else { present };
                let replicas = if verdict.is_doubtful { replicas.max(present) } else { replicas };
                return Verdict { replicas: within_bounds(replicas), too_few: last.too_few, ..verdict };
            }
            _ => {
                let proposal = if inputs.rules.metrics.is_empty() { forecast() } else { proposal };
                let behavior = inputs.rules.behavior.as_ref();
                let wanted = self.pace.stabilize(now, behavior, present, proposal);
                let to = within_bounds(self.pace.limit(now, behavior, present, wanted));
                Step { at: now, from: present, to, too_few: wanted > inputs.max_replicas && to == inputs.max_replicas }
            }
        };
        (verdict.replicas, verdict.too_few) = (step.to, step.too_few);
        // A first answer should not have to wait out an interval.
        let is_waiting = verdict.is_doubtful && verdict.failure.is_none() && step.from == step.to;
        (self.last, self.is_taken) = (Some(step).filter(|_| !is_waiting), false);
        verdict
    }

    /// The most that any metric calls for. One that is unknown calls for the present count.
    fn propose(&mut self, inputs: &Inputs) -> (u32, Verdict) {
        let Inputs { now, rules, replicas, pods, .. } = *inputs;
        let [down, up] = rules.behavior.as_ref().map_or([ScalingRules::TOLERANCE; 2], |behavior| {
            [behavior.scale_down.tolerance, behavior.scale_up.tolerance]
        });
        let subject = Subject { now, replicas, pods, tolerated: 1.0 - down..=1.0 + up };
        self.answers.expect(now, &rules.metrics);
        let (mut most, mut verdict) = (0, Verdict::default());
        for metric in &rules.metrics {
            let proposal = if metric.is_queried() {
                self.answers.latest(now, metric, inputs.interval).map(|values| subject.by_values(metric, values?))
            } else {
                Some(subject.by_usage(metric, inputs.usage))
            };
            most = most.max(if let Some(Ok(proposal)) = proposal { proposal } else { replicas });
            verdict.is_doubtful |= !matches!(proposal, Some(Ok(_)));
            if let Some(Err(cause)) = proposal {
                verdict.failure.get_or_insert_with(|| MetricFailure { metric: metric.clone().into(), cause });
            }
        }
        (most, verdict)
    }
}
