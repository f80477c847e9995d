//! The reply of a load-watcher service, which is also the format of `plan --load`.

use jiff::Timestamp;
use plimsoll_core::load::{NodeLoad, NodeReading, Shares, Statistic};
use plimsoll_core::object::Name;
use serde::Deserialize;
use std::{collections::BTreeMap, path::Path};

use crate::decode::decode;
use crate::manifests::{InvalidFile, read_text};

/// The body of `GET /watcher`.
#[derive(Clone, Debug, Deserialize)]
pub struct Reply {
    window: Option<Window>,
    data: Option<Data>,
}

#[derive(Clone, Debug, Deserialize)]
struct Window {
    end: Option<i64>,
}

#[derive(Clone, Debug, Deserialize)]
struct Data {
    #[serde(rename = "NodeMetricsMap")]
    nodes: Option<BTreeMap<Name, Option<Node>>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Node {
    metrics: Option<Vec<Metric>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Metric {
    #[serde(rename = "type")]
    resource: Option<Name>,
    operator: Option<Name>,
    value: Option<f64>,
}

impl Reply {
    /// Reads a saved reply.
    pub fn read(file: &Path) -> Result<Self, InvalidFile> {
        decode(&read_text(file)?)
            .map_err(|problem| InvalidFile::new(file, format!("it is not a load-watcher reply: {problem}")))
    }

    /// The CPU and memory figures of every node.
    pub fn into_readings(self) -> Vec<NodeReading> {
        let end = self.window.and_then(|window| window.end).filter(|&end| end != 0);
        let at = end.and_then(|end| Timestamp::from_second(end).ok());
        let nodes = self.data.and_then(|data| data.nodes).unwrap_or_default();
        let reading = |(node, entry): (Name, Option<Node>)| {
            Some(NodeReading { node, at, load: NodeLoad::Shares(shares(entry?.metrics?)) })
        };
        nodes.into_iter().filter_map(reading).collect()
    }
}

fn shares(metrics: Vec<Metric>) -> Shares {
    let mut shares = Shares::default();
    for Metric { resource, operator, value } in metrics {
        let percentages = match resource.as_deref() {
            Some("CPU") => &mut shares.cpu,
            Some("Memory") => &mut shares.memory,
            _ => continue,
        };
        let statistic = match operator.as_deref() {
            Some("AVG") => Statistic::Average,
            Some("STD") => Statistic::Deviation,
            Some("Latest") => Statistic::Latest,
            Some("") | None => Statistic::Unnamed,
            Some(_) => continue,
        };
        percentages.set(statistic, value.unwrap_or(f64::NAN));
    }
    shares
}
