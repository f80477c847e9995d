//! Measured load: what sources report about nodes and pods.

mod access;
mod daily;
mod footprint;

use jiff::{SignedDuration, Timestamp};
use std::fmt;

pub use access::{Access, Secret};
pub(crate) use daily::{DailyLoad, Past};
pub(crate) use footprint::Footprint;

use crate::object::{Name, ObjectKey};
use crate::units::{Bytes, Millicores};

/// The period that averages and deviations cover.
pub const WINDOW: SignedDuration = SignedDuration::from_mins(15);
/// A reading older than this is treated as absent.
pub const MAX_AGE: SignedDuration = SignedDuration::from_mins(5);

/// Where a plugin's load figures come from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum LoadSource {
    /// The `metrics.k8s.io` API.
    #[default]
    MetricsServer,
    /// A load-watcher service.
    Watcher(Provider),
    /// A Prometheus with the recording rules that load-watcher reads.
    Prometheus(Provider),
    /// SignalFx.
    SignalFx(Provider),
}

/// The source's kind, without its address, which may hold a password.
impl fmt::Display for LoadSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MetricsServer => "metrics-server",
            Self::Watcher(_) => "load-watcher",
            Self::Prometheus(_) => "Prometheus",
            Self::SignalFx(_) => "SignalFx",
        })
    }
}

/// How to reach a source outside the API server.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Provider {
    /// The base URL.
    pub address: String,
    /// A secret.
    pub token: Option<String>,
    /// Whether any certificate is accepted.
    pub insecure_skip_verify: bool,
    /// For Prometheus only.
    pub access: Access,
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Provider").finish_non_exhaustive()
    }
}

/// One reply of a source. It replaces the source's previous report.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LoadReport {
    /// `None` serves every plugin, whichever source it names: for recorded and simulated load.
    pub source: Option<LoadSource>,
    /// The nodes measured.
    pub nodes: Vec<NodeReading>,
    /// The pods measured, where the source knows pods.
    pub pods: Vec<(ObjectKey, Usage)>,
}

impl LoadReport {}

/// The load of one node.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeReading {
    /// The node's name or one of its addresses, with or without a port.
    pub node: Name,
    /// The end of the period measured. `None` is the time at which the report arrives.
    pub at: Option<Timestamp>,
    /// What was measured.
    pub load: NodeLoad,
}

/// The two ways in which sources state a node's load.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum NodeLoad {
    /// As amounts.
    Used(Usage),
    /// As percentages of the node's capacity.
    Shares(Shares),
}

/// CPU and memory in use.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, derive_more::Add, derive_more::AddAssign, derive_more::Sum,
)]
pub struct Usage {
    /// CPU.
    pub cpu: Millicores,
    /// The working set.
    pub memory: Bytes,
}

/// What is known of a node's CPU and memory.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shares {
    /// CPU.
    pub cpu: Percentages,
    /// Memory.
    pub memory: Percentages,
}

/// Statistics of one resource, each a percentage of the node's capacity.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Percentages {
    /// The average or latest value, whichever the source listed last.
    pub(crate) level: Option<f64>,
    pub(crate) average: Option<f64>,
    pub(crate) latest: Option<f64>,
    pub(crate) deviation: Option<f64>,
}

/// What a figure says about the window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Statistic {
    /// Its mean.
    Average,
    /// Its standard deviation.
    Deviation,
    /// Its last value.
    Latest,
    /// The source does not say.
    Unnamed,
}

impl Percentages {
    /// Takes a figure, in place of any earlier one of its kind. NaN and infinities are dropped.
    pub fn set(&mut self, statistic: Statistic, percent: f64) {
        let figure = Some(percent);
        match statistic {
            _ if !percent.is_finite() => {}
            Statistic::Average => (self.average, self.level) = (figure, figure),
            Statistic::Latest => (self.latest, self.level) = (figure, figure),
            Statistic::Unnamed => self.latest = figure,
            Statistic::Deviation => self.deviation = figure,
        }
    }

    /// Takes the mean and the deviation of a window's samples, if there are any.
    pub fn summarise(&mut self, samples: impl Iterator<Item = f64> + Clone) {
        let count = samples.clone().count() as f64;
        let mean = samples.clone().sum::<f64>() / count;
        self.set(Statistic::Average, mean);
        self.set(Statistic::Deviation, (samples.map(|sample| (sample - mean).powi(2)).sum::<f64>() / count).sqrt());
    }
}
