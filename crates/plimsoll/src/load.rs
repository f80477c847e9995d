//! The sources of measured load: metrics-server, load-watcher, Prometheus and SignalFx, or files that stand in for them.

mod files;
mod http;
mod metrics_server;
mod prometheus;
mod signalfx;

use jiff::Timestamp;
use miette::Result;
use plimsoll_api::load_watcher;
use plimsoll_core::cluster::Cluster;
use plimsoll_core::load::{LoadReport, LoadSource, MAX_AGE};
use plimsoll_core::scheduling::Profiles;

pub(crate) use files::from_files;

use crate::failure::Failure;
use crate::live::ApiServer;
use crate::prometheus::Prometheus;

/// A client for one source.
pub(crate) struct Feed {
    pub(crate) source: LoadSource,
    client: Client,
}

enum Client {
    MetricsServer { api: ApiServer, with_pods: bool },
    Watcher(http::Service),
    Prometheus(Prometheus),
    SignalFx(signalfx::SignalFx),
}

impl Feed {
    /// A feed for each source that the profiles read. None is contacted yet.
    pub(crate) fn all(profiles: &Profiles, api: &ApiServer) -> Result<Vec<Self>, Failure> {
        let feed = |source: LoadSource| {
            let client = match &source {
                // The list of all pods' usage is large, and only the ceiling reads it.
                LoadSource::MetricsServer => {
                    Ok(Client::MetricsServer { api: api.clone(), with_pods: profiles.enables("LoadCeiling") })
                }
                LoadSource::Watcher(provider) => http::Service::new(provider).map(Client::Watcher),
                LoadSource::Prometheus(provider) => prometheus::connect(provider).map(Client::Prometheus),
                LoadSource::SignalFx(provider) => signalfx::SignalFx::new(provider).map(Client::SignalFx),
            };
            let key = if matches!(source, LoadSource::Watcher(_)) { "watcherAddress" } else { "metricProvider" };
            let client =
                client.map_err(|error| Failure::bad_input(format!("{key} of the load source {source}: {error:#}")))?;
            Ok(Self { source, client })
        };
        profiles.load_sources().into_iter().map(feed).collect()
    }

    /// Asks the source once.
    pub(crate) async fn fetch(&self, now: Timestamp) -> Result<LoadReport> {
        let (nodes, pods) = match &self.client {
            Client::MetricsServer { api, with_pods } => metrics_server::fetch(api, *with_pods).await?,
            Client::Watcher(service) => {
                (http::json::<load_watcher::Reply>(service.get("/watcher")).await?.into_readings(), Vec::new())
            }
            Client::Prometheus(client) => (prometheus::fetch(client).await?, Vec::new()),
            Client::SignalFx(client) => (client.fetch(now).await?, Vec::new()),
        };
        Ok(LoadReport { source: Some(self.source.clone()), nodes, pods })
    }
}

/// Why none of a report's figures on nodes will be used, if so.
pub(crate) fn defect(report: &LoadReport, now: Timestamp) -> Option<String> {
    match report.nodes.iter().map(|reading| reading.at.unwrap_or(now)).max() {
        None => Some("it lists no nodes".into()),
        Some(newest) if now.duration_since(newest) > MAX_AGE => {
            Some(format!("it is stale: its newest figure is from {newest}, more than {MAX_AGE:#} ago"))
        }
        Some(_) => None,
    }
}

/// The same, if that is because the report is about other machines than this cluster's nodes.
pub(crate) fn mismatch(report: &LoadReport, cluster: &Cluster) -> Option<String> {
    let example = &report.nodes.first().filter(|_| cluster.nodes().next().is_some())?.node;
    (!report.names_a_node_of(cluster))
        .then(|| format!("it matches no node: no node has the name or address {example:?}, or any other that it lists"))
}
