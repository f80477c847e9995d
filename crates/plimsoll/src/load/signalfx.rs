//! Node load from SignalFx.

use jiff::Timestamp;
use miette::Result;
use plimsoll_core::load::{NodeLoad, NodeReading, Provider, Shares, WINDOW};
use plimsoll_core::object::Name;
use reqwest::{RequestBuilder, header::CONTENT_TYPE};
use serde::Deserialize;
use std::{collections::BTreeMap, env};

use super::http::{self, Service};

const PAGE: usize = 10_000;
/// Ends the paging even if the server's count never is reached.
const MAX_PAGES: usize = 20;

pub(super) struct SignalFx {
    service: Service,
    token: String,
    /// The part of every query that chooses this cluster's hosts.
    hosts: String,
}

#[derive(Deserialize)]
struct Points {
    data: Option<BTreeMap<String, Vec<Point>>>,
}

/// A time in milliseconds, and a percentage.
type Point = (f64, Option<f64>);

#[derive(Deserialize)]
struct Page {
    #[serde(default)]
    count: usize,
    results: Option<Vec<Series>>,
}

#[derive(Deserialize)]
struct Series {
    id: String,
    dimensions: Option<Dimensions>,
}

#[derive(Deserialize)]
struct Dimensions {
    host: Option<Name>,
}

impl SignalFx {
    pub(super) fn new(provider: &Provider) -> Result<Self> {
        let variable = |name| env::var(name).unwrap_or_default();
        let mut hosts = format!("host:*{}", variable("SIGNALFX_HOST_NAME_SUFFIX"));
        let cluster = variable("SIGNALFX_CLUSTER_NAME");
        if !cluster.is_empty() {
            hosts += &format!(" AND cluster:{cluster}");
        }
        Ok(Self { service: Service::new(provider)?, token: provider.token.clone().unwrap_or_default(), hosts })
    }

    pub(super) async fn fetch(&self, now: Timestamp) -> Result<Vec<NodeReading>> {
        let mut hosts = BTreeMap::<Name, Shares>::new();
        for (host, points) in self.points("cpu.utilization", now).await? {
            hosts.entry(host).or_default().cpu.summarise(points.into_iter());
        }
        for (host, points) in self.points("memory.utilization", now).await? {
            hosts.entry(host).or_default().memory.summarise(points.into_iter());
        }
        // A node is named either after the whole host or after its first label. The model drops the name that no node has.
        for (host, shares) in hosts.clone() {
            if let Some((first, _)) = host.split_once('.') {
                hosts.entry(first.into()).or_insert(shares);
            }
        }
        Ok(hosts.into_iter().map(|(node, load)| NodeReading { node, at: None, load: NodeLoad::Shares(load) }).collect())
    }

    /// Each host's values of a metric over the window.
    async fn points(&self, metric: &str, now: Timestamp) -> Result<Vec<(Name, Vec<f64>)>> {
        let window = [
            ("startMs", now.as_millisecond() - WINDOW.as_millis() as i64),
            ("endMs", now.as_millisecond()),
            ("resolution", 60_000),
        ];
        let points: Points = http::json(self.get("/v1/timeserieswindow", metric).query(&window)).await?;
        let mut points = points.data.unwrap_or_default();
        let of_host = |series: Series| {
            let values: Vec<f64> = points.remove(&series.id)?.into_iter().filter_map(|(_, value)| value).collect();
            Some((series.dimensions?.host?, values)).filter(|(_, values)| !values.is_empty())
        };
        Ok(self.series(metric).await?.into_iter().filter_map(of_host).collect())
    }

    async fn series(&self, metric: &str) -> Result<Vec<Series>> {
        let mut all = Vec::new();
        for _ in 0..MAX_PAGES {
            let request = self.get("/v2/metrictimeseries", metric).query(&[("limit", PAGE), ("offset", all.len())]);
            let Page { count, results } = http::json(request).await?;
            let Some(results) = results.filter(|results| !results.is_empty()) else { break };
            all.extend(results);
            if all.len() >= count {
                break;
            }
        }
        Ok(all)
    }

    fn get(&self, path: &str, metric: &str) -> RequestBuilder {
        let request = self.service.get(path).query(&[("query", format!("{} AND sf_metric:\"{metric}\"", self.hosts))]);
        request.header("X-SF-Token", &self.token).header(CONTENT_TYPE, "application/json")
    }
}
