//! The JSON that the query API answers with.

use std::collections::BTreeMap;

use itertools::{EitherOrBoth, Itertools};
use jiff::Timestamp;
use reqwest::StatusCode;
use serde::Deserialize;

use super::credentials::Sent;
use super::error::Error;

/// Enough of an error page to recognise it by.
const MAX_COMPLAINT_CHARS: usize = 300;

/// One time series of a result.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Series {
    labels: BTreeMap<String, String>,
    /// Oldest first, finite and never empty.
    pub(crate) samples: Vec<(Timestamp, f64)>,
}

impl Series {
    /// A label's value. As in PromQL, an absent label is the empty string.
    pub(crate) fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    /// The value at exactly this time.
    pub(crate) fn at(&self, time: Timestamp) -> Option<f64> {
        self.samples.binary_search_by_key(&time, |&(at, _)| at).ok().map(|index| self.samples[index].1)
    }

    /// The newest value, which for an instant query is the only one.
    pub(crate) fn value(&self) -> f64 {
        self.samples.last().map_or(f64::NAN, |&(_, value)| value)
    }

    /// Takes in another's samples, merging those of the same time.
    pub(super) fn absorb(&mut self, other: Self, merge: fn(f64, f64) -> f64) {
        let pairs = std::mem::take(&mut self.samples).into_iter().merge_join_by(other.samples, |a, b| a.0.cmp(&b.0));
        self.samples = pairs.map(|pair: EitherOrBoth<_>| pair.reduce(|a, b| (a.0, merge(a.1, b.1)))).collect();
    }
}

#[derive(Deserialize)]
struct Success<'a> {
    #[serde(borrow)]
    data: Data<'a>,
    /// How Prometheus, Thanos and Mimir say that a store did not answer.
    warnings: Option<Vec<String>>,
    /// How VictoriaMetrics says so.
    #[serde(default, rename = "isPartial")]
    is_partial: bool,
    error: Option<String>,
}

#[derive(Deserialize)]
struct Data<'a> {
    #[serde(borrow)]
    result: Vec<WireSeries<'a>>,
}

#[derive(Deserialize)]
struct WireSeries<'a> {
    #[serde(default)]
    metric: BTreeMap<String, String>,
    #[serde(borrow)]
    value: Option<WireSample<'a>>,
    #[serde(borrow, default)]
    values: Vec<WireSample<'a>>,
}

type WireSample<'a> = (f64, Option<&'a str>);

#[derive(Deserialize)]
struct Failure {
    error: String,
}

/// The series of a vector or matrix, without the NaN and infinite samples that PromQL's arithmetic can give.
pub(super) fn read(status: StatusCode, body: &[u8], sent: &Sent) -> Result<Vec<Series>, Error> {
    let quote = |text: &str| one_line(&sent.strike_from(text));
    if !status.is_success() {
        // A proxy before Prometheus may have answered.
        let text =
            serde_json::from_slice(body).map_or_else(|_| String::from_utf8_lossy(body), |f: Failure| f.error.into());
        return Err(Error::Refused { status, message: quote(&text) });
    }
    let Success { data, warnings, is_partial, error } =
        serde_json::from_slice(body).map_err(|error| Error::Malformed(quote(&error.to_string())))?;
    // Before version 3, Prometheus put its remarks on a query's style among the warnings.
    let mut faults = warnings.into_iter().flatten().chain(error);
    if let Some(fault) = faults.find(|text| !text.is_empty() && !text.starts_with("PromQL info")) {
        return Err(Error::Partial(quote(&fault)));
    }
    if is_partial || status == StatusCode::PARTIAL_CONTENT {
        return Err(Error::Partial("some of its stores did not answer".into()));
    }
    let series = data.result.into_iter().map(|wire| Series {
        labels: wire.metric,
        samples: wire.value.into_iter().chain(wire.values).filter_map(sample).collect(),
    });
    Ok(series.filter(|series| !series.samples.is_empty()).collect())
}

fn sample((seconds, value): WireSample) -> Option<(Timestamp, f64)> {
    let at = Timestamp::from_millisecond((seconds * 1e3).round() as i64).ok()?;
    Some((at, value?.parse().ok().filter(|value: &f64| value.is_finite())?))
}

fn one_line(text: &str) -> String {
    text.trim().chars().take(MAX_COMPLAINT_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
