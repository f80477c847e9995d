//! Following one kind of object: list, watch, and list again when the watch has expired.
//!
//! kube's watcher is not used because it starts over for ever on one undecodable object, and gives no sign when a
//! broken watch is working again.

mod keys;

use futures::{AsyncBufReadExt, pin_mut};
use plimsoll_api::kinds::Resource;
use plimsoll_core::engine::{Event, Input, Reference};
use plimsoll_core::object::{Kind, Name, ObjectKey};
use rustc_hash::FxHashSet;
use serde::Deserialize;
use serde_json::value::RawValue;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::api_server::{ApiError, Call, group_url};
use super::driver::Message;
use super::{ApiServer, Health};
use keys::Keys;

/// Objects a page. One page is all of a list that is in memory at a time.
const PAGE: u32 = 500;
/// How often to look whether a missing CRD has been installed.
const RECHECK: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// The server sends a bookmark about once a minute, so a watch that is silent for longer is probably dead.
const LONGEST_SILENCE: Duration = Duration::from_secs(100);

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Metadata,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
    r#type: &'a str,
    object: &'a RawValue,
}

/// The start of any object, a list or an error's Status.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Head {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: Name,
    name: Name,
    uid: Name,
    resource_version: String,
    r#continue: String,
}

impl Metadata {
    fn of(object: &RawValue) -> Self {
        serde_json::from_str::<Head>(object.get()).unwrap_or_default().metadata
    }

    fn key(&self) -> ObjectKey {
        ObjectKey::new(self.namespace.clone(), self.name.clone())
    }
}

/// Where a finished list leaves off.
pub(crate) struct Position {
    api_version: &'static str,
    resource_version: String,
}

/// `node` narrows nodes to that one, and pods to those on it.
fn collection_url(resource: &Resource, api_version: &str, node: Option<&str>) -> String {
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

async fn list_for(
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
        deliver(resource, &Metadata::of(item), item, self).await;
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
    let (url, mut token) = (collection_url(resource, api_version, node), String::new());
    loop {
        let text =
            api.send(Call::read("list", resource.plural, &format!("{url}limit={PAGE}&continue={token}"))).await?;
        let page: Page<'_> =
            serde_json::from_str(&text).map_err(|error| api.error("list", resource.plural, None, error))?;
        for item in page.items.into_iter().flatten() {
            sink.take(resource, api_version, item).await;
        }
        token = page.metadata.r#continue;
        if token.is_empty() {
            return Ok(page.metadata.resource_version);
        }
    }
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

/// An object that cannot be read is reported, and replaced by a safe stand-in or by nothing.
async fn deliver(resource: &Resource, metadata: &Metadata, object: &RawValue, sink: &mut impl Sink) {
    let key = metadata.key();
    let decoded = match resource.decode(object.get()) {
        Ok(object) => Some(object),
        Err(error) => {
            tracing::warn!("cannot read {} {key}: {error}", resource.name);
            if resource.plugin.is_some() {
                let (api_version, kind) = (resource.api_versions[0], resource.name);
                let regarding = Reference { api_version, kind, key: key.clone(), uid: metadata.uid.clone() };
                sink.warn(Event::warning(regarding, "Invalid", "Validating", format!("ignored: {error}"))).await;
            }
            resource.salvage(&key, object.get(), error)
        }
    };
    sink.accept(key.clone(), decoded.map_or(Input::Remove(resource.kind, key), Input::Apply)).await;
}

/// Keeps the engine's objects of one kind in step with the API server's.
pub(crate) struct Watch {
    api: ApiServer,
    resource: &'static Resource,
    node: Option<Name>,
    health: Health,
    inbox: mpsc::Sender<Message>,
    /// What the engine has been told exists, from which a new list tells what was deleted in between.
    known: Keys,
    /// Those that the list under way has not shown yet.
    unseen: Keys,
    position: Option<Position>,
    has_listed: bool,
}

impl Sink for Watch {
    async fn accept(&mut self, key: ObjectKey, input: Input) {
        self.unseen.remove(&key);
        match input {
            Input::Remove(..) => self.known.remove(&key),
            _ => self.known.insert(key),
        }
        // The driver outlives its watches.
        let _ = self.inbox.send(Message::Input(input)).await;
    }

    async fn warn(&mut self, event: Event) {
        let _ = self.inbox.send(Message::Event(event)).await;
    }
}

impl Watch {
    pub(crate) fn new(
        api: ApiServer,
        resource: &'static Resource,
        health: Health,
        inbox: mpsc::Sender<Message>,
    ) -> Self {
        health.starting(resource.title);
        let (known, unseen) = Default::default();
        Self { api, resource, node: None, health, inbox, known, unseen, position: None, has_listed: false }
    }

    /// Follows only one node, or only the pods on it.
    pub(crate) fn for_node(self, node: &str) -> Self {
        Self { node: Some(node.into()), ..self }
    }

    pub(crate) async fn run(mut self) {
        let mut retry = FIRST_RETRY;
        loop {
            let outcome = match self.position.take() {
                Some(position) => self.follow(position).await,
                None => self.relist().await,
            };
            match outcome {
                Ok(()) => retry = FIRST_RETRY,
                Err(error) => {
                    self.health.fail(self.resource.title, error);
                    sleep(retry).await;
                    retry = (retry * 2).min(LONGEST_RETRY);
                }
            }
        }
    }

    async fn relist(&mut self) -> Result<(), ApiError> {
        self.unseen = self.known.clone();
        self.position = list_for(&self.api.clone(), self.resource, self.node.clone().as_deref(), self).await?;
        for key in std::mem::take(&mut self.unseen).into_keys() {
            self.accept(key.clone(), Input::Remove(self.resource.kind, key)).await;
        }
        if !std::mem::replace(&mut self.has_listed, true) {
            let _ = self.inbox.send(Message::Listed).await;
        }
        if self.position.is_none() {
            self.health.recover(self.resource.title);
            sleep(RECHECK).await;
        }
        Ok(())
    }

    /// Reads one watch to its end. The position is kept unless only a new list can repair it.
    async fn follow(&mut self, mut position: Position) -> Result<(), ApiError> {
        let outcome = self.read_events(&mut position).await;
        // Expired; or the CRD is gone; or the server is behind, as after a restore from backup.
        let is_void = outcome.as_ref().is_err_and(|error| matches!(error.status, Some(404 | 410 | 504)));
        self.position = (!is_void).then_some(position);
        // A server that closes every watch at once must not make this a busy loop.
        sleep(FIRST_RETRY).await;
        if is_void { Ok(()) } else { outcome }
    }

    async fn read_events(&mut self, position: &mut Position) -> Result<(), ApiError> {
        let (resource, version) = (self.resource, &position.resource_version);
        let url = collection_url(resource, position.api_version, self.node.as_deref());
        let url = format!("{url}watch=true&allowWatchBookmarks=true&resourceVersion={version}");
        let stream = self.api.stream(Call::read("watch", resource.plural, &url)).await?;
        pin_mut!(stream);
        self.health.recover(resource.title);

        let mut line = String::new();
        while let Ok(Ok(1..)) = timeout(LONGEST_SILENCE, stream.read_line(&mut line)).await {
            // A line that was cut short comes again when the watch is resumed.
            let Ok(event) = serde_json::from_str::<WatchEvent<'_>>(&line) else { break };
            let metadata = Metadata::of(event.object);
            let key = metadata.key();
            match event.r#type {
                "ADDED" | "MODIFIED" => deliver(resource, &metadata, event.object, self).await,
                "DELETED" => self.accept(key.clone(), Input::Remove(resource.kind, key)).await,
                "BOOKMARK" => {}
                _ => {
                    let status: kube::core::Status = serde_json::from_str(event.object.get()).unwrap_or_default();
                    return Err(self.api.error("watch", resource.plural, Some(status.code), status.message));
                }
            }
            position.resource_version = metadata.resource_version;
            line.clear();
        }
        Ok(())
    }
}

/// The pods that have no node at this moment, by a consistent read.
pub(super) async fn unbound_pods(api: &ApiServer) -> Result<FxHashSet<ObjectKey>, ApiError> {
    #[derive(Deserialize)]
    struct Heads {
        items: Option<Vec<Head>>,
    }
    let call = Call::read("list", "pods", "/api/v1/pods?fieldSelector=spec.nodeName%3D");
    let heads: Heads =
        api.fetch(call.accepting("application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1")).await?;
    Ok(heads.items.into_iter().flatten().map(|head| head.metadata.key()).collect())
}
