//! The JSON that the query API answers with.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;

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
}

#[derive(Deserialize)]
struct Success<'a> {
    #[serde(borrow)]
    data: Data<'a>,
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
pub(super) fn series(body: &[u8]) -> Result<Vec<Series>, serde_json::Error> {
    let Success { data } = serde_json::from_slice(body)?;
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

/// Why a query was refused, in one short line, whether Prometheus or a proxy before it answered.
pub(super) fn complaint(body: &[u8]) -> String {
    let text = serde_json::from_slice(body).map_or_else(|_| String::from_utf8_lossy(body), |f: Failure| f.error.into());
    text.trim().chars().take(MAX_COMPLAINT_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
