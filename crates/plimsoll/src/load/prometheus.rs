//! Node load from the recording rules that load-watcher reads.

use futures::future::join_all;
use miette::{IntoDiagnostic, Result, miette};
use plimsoll_core::load::{NodeLoad, NodeReading, Percentages, Provider, Shares, Statistic};
use plimsoll_core::object::Name;
use std::{collections::BTreeMap, env, time::Duration};

use crate::prometheus::{Endpoint, Error, Prometheus, Token};

const TIMEOUT: Duration = Duration::from_secs(10);
const SERVICE_CA: &str = "/var/run/secrets/kubernetes.io/serviceaccount/service-ca.crt";

type Resource = fn(&mut Shares) -> &mut Percentages;

const QUERIES: [(&str, Resource, Statistic); 4] = [
    ("avg_over_time(instance:node_cpu:ratio[15m])", |node| &mut node.cpu, Statistic::Average),
    ("stddev_over_time(instance:node_cpu:ratio[15m])", |node| &mut node.cpu, Statistic::Deviation),
    ("avg_over_time(instance:node_memory_utilisation:ratio[15m])", |node| &mut node.memory, Statistic::Average),
    ("stddev_over_time(instance:node_memory_utilisation:ratio[15m])", |node| &mut node.memory, Statistic::Deviation),
];

pub(super) fn connect(provider: &Provider) -> Result<Prometheus> {
    let endpoint = Endpoint {
        address: provider.address.clone(),
        token: provider.token.clone().map(Token::Literal),
        ca_file: env::var_os("ENABLE_OPENSHIFT_AUTH").map(|_| SERVICE_CA.into()),
        insecure_skip_verify: provider.insecure_skip_verify,
    };
    Prometheus::new(endpoint, TIMEOUT).into_diagnostic()
}

/// Keeps the answers to the queries that succeed, and fails only if none gave a figure.
pub(super) async fn fetch(prometheus: &Prometheus) -> Result<Vec<NodeReading>> {
    let replies = join_all(QUERIES.map(|(query, ..)| prometheus.instant(query))).await;
    let (mut nodes, mut failure) = (BTreeMap::<Name, Shares>::new(), None);
    for (reply, (_, resource, statistic)) in replies.into_iter().zip(QUERIES) {
        match reply {
            Ok(all) => all.iter().for_each(|series| {
                resource(nodes.entry(series.label("instance").into()).or_default())
                    .set(statistic, series.value() * 100.0);
            }),
            Err(error) => failure = Some(error),
        }
    }
    match failure {
        _ if !nodes.is_empty() => Ok(nodes
            .into_iter()
            .map(|(node, load)| NodeReading { node, at: None, load: NodeLoad::Shares(load) })
            .collect()),
        Some(error @ Error::Untrusted(_)) => {
            Err(miette!("{error}. Trust its issuer, or set metricProvider.insecureSkipVerify: true"))
        }
        Some(error) => Err(error).into_diagnostic(),
        None => {
            Err(miette!("it has no recording rule instance:node_cpu:ratio or instance:node_memory_utilisation:ratio"))
        }
    }
}
