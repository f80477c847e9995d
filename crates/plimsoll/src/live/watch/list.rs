//! Reading all the objects of one kind, page by page.

use plimsoll_api::kinds::Resource;
use plimsoll_core::engine::{Event, Input, Reference};
use plimsoll_core::object::{Kind, Name, ObjectKey};
use rustc_hash::FxHashSet;
use serde::Deserialize;
use serde_json::value::RawValue;
use std::time::{Duration, Instant};

use super::page::{Page, Part};
use crate::live::ApiServer;
use crate::live::api_server::{ApiError, Call, group_url};

/// Objects on the next page, when so many have come in so long. For each page the server goes over all the objects that
/// remain, so pages should be long. But it gives up on one after a minute, so a slow link gets a few seconds' worth.
fn page_size(listed: usize, elapsed: Duration) -> usize {
    ((listed as f64 * 5.0 / elapsed.as_secs_f64()) as usize).clamp(500, 5000)
}

/// The start of any object, a list or an error's Status.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Head {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    namespace: Name,
    name: Name,
    uid: Name,
    pub(super) resource_version: String,
    r#continue: String,
}

impl Metadata {
    pub(super) fn of(object: &RawValue) -> Self {
        serde_json::from_str::<Head>(object.get()).unwrap_or_default().metadata
    }

    pub(super) fn key(&self) -> ObjectKey {
        ObjectKey::new(self.namespace.clone(), self.name.clone())
    }
}

/// Where a finished list leaves off.
pub(crate) struct Position {
    pub(super) api_version: &'static str,
    pub(super) resource_version: String,
}

/// `node` narrows nodes to that one, and pods to those on it.
pub(super) fn collection_url(resource: &Resource, api_version: &str, node: Option<&str>) -> String {
    let selector = match (resource.kind, node) {
        // Pods already have a field selector, and only one is allowed.
        (Kind::Pod, Some(node)) => resource.selector.replace('&', &format!(",spec.nodeName%3D{node}&")),
        (Kind::Node, Some(node)) => format!("fieldSelector=metadata.name%3D{node}&"),
        _ => resource.selector.to_owned(),
    };
    format!("{}/{}?{selector}", group_url(api_version), resource.plural)
}

/// Passes every object of a kind to `sink`. Returns `None` if the cluster has no such kind.
pub(crate) async fn list(
    api: &ApiServer,
    resource: &'static Resource,
    sink: &mut impl RawSink,
) -> Result<Option<Position>, ApiError> {
    list_for(api, resource, None, sink).await
}

pub(super) async fn list_for(
    api: &ApiServer,
    resource: &'static Resource,
    node: Option<&str>,
    sink: &mut impl RawSink,
) -> Result<Option<Position>, ApiError> {
    for &api_version in resource.api_versions {
        match list_pages(api, resource, api_version, node, sink).await {
            Ok(resource_version) => return Ok(Some(Position { api_version, resource_version })),
            Err(error) if error.status == Some(404) => {}
            // Authorisation comes first, so without a rule for it a kind that does not exist is forbidden too.
            Err(error) if error.status == Some(403) && !is_served(api, resource, api_version).await => {}
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}

/// Takes the items of a list as the server sent them.
pub(crate) trait RawSink {
    async fn take(&mut self, resource: &Resource, api_version: &str, item: &RawValue);
}

impl<S: Sink> RawSink for S {
    async fn take(&mut self, resource: &Resource, _: &str, item: &RawValue) {
        deliver(resource, item, self).await;
    }
}

/// Takes the objects of a list.
pub(crate) trait Sink {
    async fn accept(&mut self, key: ObjectKey, input: Input);

    /// Tells the owner of an object that cannot be read.
    async fn warn(&mut self, _: Event) {}
}

impl<F: FnMut(Input)> Sink for F {
    async fn accept(&mut self, _: ObjectKey, input: Input) {
        self(input);
    }
}

async fn list_pages(
    api: &ApiServer,
    resource: &'static Resource,
    api_version: &'static str,
    node: Option<&str>,
    sink: &mut impl RawSink,
) -> Result<String, ApiError> {
    let (url, started) = (collection_url(resource, api_version, node), Instant::now());
    // A task, so that the server makes the next page while this one is decoded.
    let request = |listed: usize, token: &str| {
        let url = format!("{url}limit={}&continue={token}", page_size(listed, started.elapsed()));
        let (api, call) = (api.clone(), Call::read("list", resource.plural, &url));
        tokio::spawn(async move { api.stream(call).await })
    };
    let failed = |cause: &dyn ToString| api.error("list", resource.plural, None, cause.to_string());
    let (mut next, mut listed, mut resource_version) = (Some(request(0, "")), 0, None);
    while let Some(reply) = next.take() {
        let mut page = Page::new(Box::pin(reply.await.map_err(|error| failed(&error))??));
        while let Some(part) = page.next().await.map_err(|error| failed(&error))? {
            match part {
                Part::Item(item) => {
                    listed += 1;
                    sink.take(resource, api_version, &item).await;
                }
                Part::Metadata(last) if last.r#continue.is_empty() => resource_version = Some(last.resource_version),
                Part::Metadata(metadata) => next = Some(request(listed, &metadata.r#continue)),
            }
        }
    }
    resource_version.ok_or_else(|| failed(&"the reply has no metadata"))
}

async fn is_served(api: &ApiServer, resource: &Resource, api_version: &str) -> bool {
    #[derive(Deserialize)]
    struct Discovery {
        resources: Vec<Metadata>,
    }
    match api.fetch::<Discovery>(Call::read("get", "API discovery", &group_url(api_version))).await {
        Ok(discovery) => discovery.resources.iter().any(|served| served.name == resource.plural),
        Err(error) => error.status != Some(404),
    }
}

/// An object that cannot be read is reported, and replaced by a safe substitute or by nothing.
pub(super) async fn deliver(resource: &Resource, object: &RawValue, sink: &mut impl Sink) {
    let error = match resource.decode(object.get()) {
        Ok(object) => return sink.accept(object.meta().key.clone(), Input::Apply(object)).await,
        Err(error) => error,
    };
    let metadata = Metadata::of(object);
    let key = metadata.key();
    tracing::warn!("cannot read {} {key}: {error}", resource.name);
    if resource.plugin.is_some() {
        let (api_version, kind) = (resource.api_versions[0], resource.name);
        let regarding = Reference { api_version, kind, key: key.clone(), uid: metadata.uid };
        sink.warn(Event::warning(regarding, "Invalid", "Validating", format!("ignored: {error}"))).await;
    }
    let salvaged = resource.salvage(&key, object.get(), error);
    sink.accept(key.clone(), salvaged.map_or(Input::Remove(resource.kind, key), Input::Apply)).await;
}

/// The pods that have no node at this moment, by a consistent read.
pub(in crate::live) async fn unbound_pods(api: &ApiServer) -> Result<FxHashSet<ObjectKey>, ApiError> {
    #[derive(Deserialize)]
    struct Heads {
        items: Option<Vec<Head>>,
    }
    let call = Call::read("list", "pods", "/api/v1/pods?fieldSelector=spec.nodeName%3D");
    let heads: Heads =
        api.fetch(call.accepting("application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1")).await?;
    Ok(heads.items.into_iter().flatten().map(|head| head.metadata.key()).collect())
}
