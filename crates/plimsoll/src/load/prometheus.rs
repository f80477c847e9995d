//! Node load from the recording rules that load-watcher reads.

use futures::future::{join, join_all};
use miette::{IntoDiagnostic, Result, bail, miette};
use plimsoll_core::load::{NodeLoad, NodeReading, Percentages, Provider, Secret, Shares, Statistic};
use plimsoll_core::object::Name;
use std::{collections::BTreeMap, env, time::Duration};

use crate::prometheus::{Endpoint, Error, Prometheus, by};

const TIMEOUT: Duration = Duration::from_secs(10);
const SERVICE_CA: &str = "/var/run/secrets/kubernetes.io/serviceaccount/service-ca.crt";

type Resource = fn(&mut Shares) -> &mut Percentages;

const RULES: [(&str, Resource); 2] = [
    ("instance:node_cpu:ratio", |node| &mut node.cpu),
    ("instance:node_memory_utilisation:ratio", |node| &mut node.memory),
];

pub(super) fn connect(provider: &Provider) -> Result<Prometheus> {
    let mut access = provider.access.clone();
    access.token = access.token.or_else(|| provider.token.clone().map(Secret::Literal));
    let endpoint = Endpoint {
        address: provider.address.clone(),
        access,
        selector_setting: "metricProvider.selector",
        ca_file: env::var_os("ENABLE_OPENSHIFT_AUTH").map(|_| SERVICE_CA.into()),
        insecure_skip_verify: provider.insecure_skip_verify,
    };
    Prometheus::new(endpoint, TIMEOUT).into_diagnostic()
}

/// Keeps the answers for the resources whose queries succeed, and fails only if none gave a figure, or if a reply is
/// partial or of several clusters.
pub(super) async fn fetch(prometheus: &Prometheus) -> Result<Vec<NodeReading>> {
    // An exporter that was restarted, or that two jobs scrape, has several series.
    let ask = async |function: &str, rule: &str| {
        let series = prometheus.select(rule, "");
        prometheus.instant(&format!("max {} ({function}_over_time({series}[15m]))", by("instance"))).await
    };
    let replies = join_all(RULES.map(|(rule, _)| join(ask("avg", rule), ask("stddev", rule)))).await;
    let (mut nodes, mut failure) = (BTreeMap::<Name, Shares>::new(), None);
    for ((average, deviation), (_, resource)) in replies.into_iter().zip(RULES) {
        for (reply, statistic) in [(average, Statistic::Average), (deviation, Statistic::Deviation)] {
            match reply {
                Ok(all) => all.iter().for_each(|series| {
                    resource(nodes.entry(series.label("instance").into()).or_default())
                        .set(statistic, series.value() * 100.0);
                }),
                Err(error @ (Error::Partial(_) | Error::SeveralClusters { .. })) => bail!("{error}"),
                // A deviation without its average would read as an idle node.
                Err(error) => {
                    failure = Some(error);
                    break;
                }
            }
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
            Err(miette!("it has no recording rule {} or {}, or the selector matches neither", RULES[0].0, RULES[1].0))
        }
    }
}
