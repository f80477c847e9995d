//! What the custom and external metrics APIs are asked, and what they last said.

use crate::object::scaler_metrics::Metric;
use crate::object::{Name, ObjectKey, Selector};
use crate::quantity::Quantity;
use crate::workloads::clock::{MINUTE, Seconds, since};

/// An answer older than this, or than two intervals if that is longer, counts as a failure.
const STALE_AFTER: Seconds = 2 * MINUTE;

/// A `Pods`, `Object` or `External` metric that a driver is to read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct MetricQuery {
    /// The scaler, in whose namespace the metric is.
    pub scaler: ObjectKey,
    /// The metric.
    pub metric: Metric,
    /// The pods of the scaler's target.
    pub pods: Selector,
}

/// Each item of a reply, with the name of the object that it describes, if any; or why there is no reply.
pub type MetricValues = Result<Vec<(Name, Quantity)>, String>;

#[derive(Clone, Debug, Default)]
pub(super) struct Answers(Vec<Answer>);

#[derive(Clone, Debug)]
struct Answer {
    metric: Metric,
    /// When it came, or when the wait for the first began.
    at: Seconds,
    values: Option<MetricValues>,
}

impl Answers {
    pub(super) fn record(&mut self, now: Seconds, metric: Metric, values: MetricValues) {
        self.0.retain(|answer| answer.metric != metric);
        self.0.push(Answer { metric, at: now, values: Some(values) });
    }

    /// Forgets the metrics that have left the spec, and starts waiting for new ones.
    pub(super) fn expect(&mut self, now: Seconds, metrics: &[Metric]) {
        self.0.retain(|answer| metrics.contains(&answer.metric));
        for metric in metrics.iter().filter(|metric| metric.is_queried()) {
            if self.find(metric).is_none() {
                self.0.push(Answer { metric: metric.clone(), at: now, values: None });
            }
        }
    }

    /// Rounds come at the shortest interval of any scaler, which the others' adapters are spared.
    pub(super) fn is_due(&self, now: Seconds, metric: &Metric, interval: Seconds) -> bool {
        let is_recent = |it: &Answer| it.values.is_some() && (it.at..it.at + interval / 2).contains(&now);
        metric.is_queried() && !self.find(metric).is_some_and(is_recent)
    }

    /// `None` while the first answer is on its way.
    pub(super) fn latest(
        &self,
        now: Seconds,
        metric: &Metric,
        interval: Seconds,
    ) -> Option<Result<&[(Name, Quantity)], String>> {
        let answer = self.find(metric)?;
        if since(answer.at, now) > STALE_AFTER.max(2 * interval) {
            return Some(Err("its API has not answered lately".into()));
        }
        Some(answer.values.as_ref()?.as_deref().map_err(Clone::clone))
    }

    fn find(&self, metric: &Metric) -> Option<&Answer> {
        self.0.iter().find(|answer| answer.metric == *metric)
    }
}
