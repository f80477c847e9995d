//! The reply of a load-watcher service, which is also the format of `plan --load`.

use jiff::Timestamp;
use plimsoll_core::load::{NodeLoad, NodeReading, Shares, Statistic};
use plimsoll_core::object::Name;
use serde::Deserialize;
use std::{collections::BTreeMap, path::Path};

use crate::decode::{InvalidField, decode};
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
    /// Reads a saved reply. An unknown operator, which a live reply may have, is refused here as a slip of the hand.
    pub fn read(file: &Path) -> Result<Self, InvalidFile> {
        let reply = decode::<Self>(&read_text(file)?).and_then(|reply| reply.check_operators().map(|()| reply));
        reply.map_err(|problem| InvalidFile::new(file, format!("it is not a load-watcher reply: {problem}")))
    }

    fn check_operators(&self) -> Result<(), InvalidField> {
        for (name, node) in self.data.iter().flat_map(|data| data.nodes.iter().flatten()) {
            let mut metrics = node.iter().flat_map(|node| node.metrics.iter().flatten());
            if let Some(index) = metrics.position(|metric| statistic(metric.operator.as_deref()).is_none()) {
                let field = format!("data.NodeMetricsMap.{name}.metrics[{index}].operator");
                return Err(InvalidField::new(field, "it must be AVG, STD or Latest"));
            }
        }
        Ok(())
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
        if let Some(statistic) = statistic(operator.as_deref()) {
            percentages.set(statistic, value.unwrap_or(f64::NAN));
        }
    }
    shares
}

fn statistic(operator: Option<&str>) -> Option<Statistic> {
    match operator.unwrap_or_default() {
        "AVG" => Some(Statistic::Average),
        "STD" => Some(Statistic::Deviation),
        "Latest" => Some(Statistic::Latest),
        "" => Some(Statistic::Unnamed),
        _ => None,
    }
}
