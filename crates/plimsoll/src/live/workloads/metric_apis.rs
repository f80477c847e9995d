//! Reading scalers' metrics from `custom.metrics.k8s.io` and `external.metrics.k8s.io`, with the HPA's own requests.

use futures::future::{FutureExt, LocalBoxFuture};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList};
use plimsoll_core::object::{Name, Selector};
use plimsoll_core::quantity::Quantity;
use plimsoll_core::workloads::{MetricQuery, MetricSource, MetricValues, WorkloadInput};
use reqwest::Url;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, de::DeserializeOwned};
use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::live::ApiServer;
use crate::live::api_server::Call;

const CUSTOM: &str = "custom.metrics.k8s.io";
const EXTERNAL: &str = "external.metrics.k8s.io";
const TIMEOUT: Duration = Duration::from_secs(10);
/// For each API, so that one that hangs does not hold up the other.
const IN_FLIGHT: usize = 32;
/// How long an API's versions and kinds are believed.
const DISCOVERY_KEPT: Duration = Duration::from_secs(60);

/// Each query is answered by itself, so that a slow metric delays neither the others nor the round.
#[derive(Clone)]
pub(super) struct MetricApis(Rc<Shared>);

struct Shared {
    api: ApiServer,
    custom_turns: Semaphore,
    external_turns: Semaphore,
    under_way: RefCell<FxHashSet<MetricQuery>>,
    discovered: RefCell<FxHashMap<String, (Instant, Rc<str>)>>,
}

/// A `MetricValueList` of either version, or an `ExternalMetricValueList`.
#[derive(Deserialize)]
struct Reply {
    items: Option<Vec<Item>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    #[serde(default)]
    described_object: Described,
    value: Quantity,
}

#[derive(Default, Deserialize)]
struct Described {
    #[serde(default)]
    name: Name,
}

impl MetricApis {
    pub(super) fn new(api: ApiServer) -> Self {
        Self(Rc::new(Shared {
            api,
            custom_turns: Semaphore::new(IN_FLIGHT),
            external_turns: Semaphore::new(IN_FLIGHT),
            under_way: RefCell::default(),
            discovered: RefCell::default(),
        }))
    }

    /// `None` if the last reading of this query has not ended.
    pub(super) fn read(&self, query: MetricQuery) -> Option<LocalBoxFuture<'static, WorkloadInput>> {
        self.0.under_way.borrow_mut().insert(query.clone()).then_some(())?;
        let shared = self.0.clone();
        let reading = async move {
            let values = shared.values(&query).await;
            shared.under_way.borrow_mut().remove(&query);
            WorkloadInput::Metric { query, values }
        };
        Some(reading.boxed_local())
    }

    /// Says that the readings under way were dropped.
    pub(super) fn abandon(&self) {
        self.0.under_way.borrow_mut().clear();
    }
}

impl Shared {
    async fn values(&self, query: &MetricQuery) -> MetricValues {
        let (group, turns) = match query.metric.source {
            MetricSource::External => (EXTERNAL, &self.external_turns),
            _ => (CUSTOM, &self.custom_turns),
        };
        let _turn = turns.acquire().await;
        let reply: Reply = decode(&self.get(group, &self.url(query).await?).await?)?;
        Ok(reply.items.into_iter().flatten().map(|item| (item.described_object.name, item.value)).collect())
    }

    async fn url(&self, MetricQuery { scaler, metric, pods, .. }: &MetricQuery) -> Result<String, String> {
        let (namespace, name) = (scaler.namespace.as_str(), metric.name.as_str());
        let series = ("metricLabelSelector", &metric.selector);
        let custom = async |subject: &[&str], selectors: &[_]| {
            let scope = ["apis", CUSTOM, self.custom_version().await?, "namespaces", namespace];
            Ok(url(&[&scope, subject, &[name]].concat(), selectors))
        };
        match &metric.source {
            MetricSource::External => Ok(url(
                &["apis", EXTERNAL, "v1beta1", "namespaces", namespace, name],
                &[("labelSelector", &metric.selector)],
            )),
            MetricSource::Pods => custom(&["pods", "*"], &[("labelSelector", pods), series]).await,
            // Whichever namespace is named, only the scaler's own may be read.
            MetricSource::Object { api_version, kind, .. } if api_version == "v1" && kind == "Namespace" => {
                custom(&["metrics"], &[series]).await
            }
            MetricSource::Object { api_version, kind, name } => {
                custom(&[&self.resource(api_version, kind).await?, name], &[series]).await
            }
            _ => Err("no API serves it".into()),
        }
    }

    /// Adapters differ in which they serve.
    async fn custom_version(&self) -> Result<&'static str, String> {
        let APIGroup { versions, .. } = self.discover(CUSTOM, format!("/apis/{CUSTOM}")).await?;
        let is_served = |known: &&str| versions.iter().any(|served| served.version == *known);
        ["v1beta2", "v1beta1"].into_iter().find(is_served).ok_or_else(|| format!("{CUSTOM} has no known version"))
    }

    /// A kind as the custom metrics API names it, such as `ingresses.networking.k8s.io`.
    async fn resource(&self, api_version: &str, kind: &str) -> Result<String, String> {
        let group = api_version.split_once('/');
        let kinds = group
            .map_or_else(|| url(&["api", api_version], &[]), |(group, version)| url(&["apis", group, version], &[]));
        let APIResourceList { resources, .. } = self.discover("the described object's API group", kinds).await?;
        let found = resources.iter().find(|it| it.kind == kind && it.namespaced && !it.name.contains('/'));
        let plural = &found.ok_or_else(|| format!("{api_version} has no kind {kind} in namespaces"))?.name;
        Ok(group.map_or_else(|| plural.clone(), |(group, _)| format!("{plural}.{group}")))
    }

    async fn discover<T: DeserializeOwned>(&self, what: &'static str, url: String) -> Result<T, String> {
        self.discovered.borrow_mut().retain(|_, (at, _)| at.elapsed() < DISCOVERY_KEPT);
        let known = self.discovered.borrow().get(&url).map(|(_, json)| json.clone());
        if let Some(json) = known {
            return decode(&json);
        }
        let json = self.get(what, &url).await?;
        self.discovered.borrow_mut().insert(url, (Instant::now(), json.as_str().into()));
        decode(&json)
    }

    async fn get(&self, what: &'static str, url: &str) -> Result<String, String> {
        self.api.send(Call::read("get", what, url).within(TIMEOUT)).await.map_err(|error| summary(&error.to_string()))
    }
}

fn decode<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    serde_json::from_str(json).map_err(|error| summary(&format!("the reply is malformed: {error}")))
}

/// An adapter's words end up in a condition and an event.
fn summary(text: &str) -> String {
    text.trim().chars().take(400).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// A path and query in which each of a user's names stays one segment.
fn url(segments: &[&str], selectors: &[(&str, &Selector)]) -> String {
    const ANY_HOST: &str = "https://api-server";
    let mut url = Url::parse(ANY_HOST).expect("a valid URL");
    url.path_segments_mut().expect("a URL with a path").extend(segments);
    for (key, selector) in selectors.iter().filter(|(_, selector)| !selector.is_empty()) {
        url.query_pairs_mut().append_pair(key, &selector.to_string());
    }
    url.as_str()[ANY_HOST.len()..].to_owned()
}
