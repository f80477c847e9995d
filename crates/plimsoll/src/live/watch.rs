//! Following one kind of object: list, watch, and list again when the watch has expired.
//!
//! kube's watcher is not used because it starts over for ever on one undecodable object, and gives no sign when a
//! broken watch is working again.

mod keys;
mod list;
mod page;

use futures::{AsyncBufReadExt, pin_mut};
use plimsoll_api::kinds::Resource;
use plimsoll_core::engine::{Event, Input};
use plimsoll_core::object::{Name, ObjectKey};
use serde::Deserialize;
use serde_json::value::RawValue;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::api_server::{ApiError, Call};
use super::driver::Message;
use super::{ApiServer, Health};
use keys::Keys;
pub(super) use list::unbound_pods;
use list::{Metadata, Position, Sink, collection_url, deliver, list_for};
pub(crate) use list::{RawSink, list};

/// How often to look whether a missing CRD has been installed.
const RECHECK: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// The server sends a bookmark about once a minute, so a watch that is silent for longer is probably dead.
const LONGEST_SILENCE: Duration = Duration::from_secs(100);

#[derive(Deserialize)]
struct WatchEvent<'a> {
    r#type: &'a str,
    object: &'a RawValue,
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
                "ADDED" | "MODIFIED" => deliver(resource, event.object, self).await,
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
