//! Load from the `metrics.k8s.io` API.

use miette::{IntoDiagnostic, Result, miette};
use plimsoll_api::metrics::{NodeMetrics, PodMetrics};
use plimsoll_core::load::{NodeReading, Usage};
use plimsoll_core::object::ObjectKey;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::live::{ApiServer, Call};

pub(super) async fn fetch(api: &ApiServer, with_pods: bool) -> Result<(Vec<NodeReading>, Vec<(ObjectKey, Usage)>)> {
    let nodes = list(api, "nodes.metrics.k8s.io", "nodes", NodeMetrics::into_reading).await?;
    if !with_pods {
        return Ok((nodes, Vec::new()));
    }
    // Nodes' figures are of use without those of pods.
    let pods = list(api, "pods.metrics.k8s.io", "pods", |pod: PodMetrics| pod.into_usage("")).await;
    Ok((nodes, pods.inspect_err(|error| tracing::warn!("pods' load is unknown: {error}")).unwrap_or_default()))
}

/// Leaves out an item that cannot be read, and keeps the rest.
async fn list<Wire: DeserializeOwned, T>(
    api: &ApiServer,
    resource: &'static str,
    plural: &str,
    convert: impl Fn(Wire) -> Option<T>,
) -> Result<Vec<T>> {
    #[derive(Deserialize)]
    struct List<'a> {
        #[serde(borrow)]
        items: Option<Vec<&'a RawValue>>,
    }
    let reply = api.send(Call::read("list", resource, &format!("/apis/metrics.k8s.io/v1beta1/{plural}"))).await;
    let text = reply.map_err(|error| match error.status {
        Some(404) => miette!("the cluster does not serve metrics.k8s.io"),
        _ => miette!("{error}"),
    })?;
    let items = serde_json::from_str::<List<'_>>(&text).into_diagnostic()?.items.unwrap_or_default();
    Ok(items.into_iter().filter_map(|item| convert(serde_json::from_str(item.get()).ok()?)).collect())
}
