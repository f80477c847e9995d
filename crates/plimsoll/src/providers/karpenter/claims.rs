//! The cluster's NodeClaims: a watch, corrected by Plimsoll's own writes and by the claims that have vanished.
//!
//! When a type is sold out, Karpenter deletes the claim at once and leaves no condition. So each claim that has no node yet
//! is remembered, and one that goes missing is still listed, as failed, until the node controller has it deleted.

use backon::Retryable;
use futures::StreamExt;
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, PostParams};
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, Client, ResourceExt};
use plimsoll_api::karpenter::NodeClaim;
use plimsoll_core::engine::WriteFailure;
use plimsoll_core::object::Name;
use rustc_hash::FxHashSet;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::task::JoinSet;

use super::{RETRIES, failure, may_pass};

pub(super) struct Claims {
    api: Api<NodeClaim>,
    /// The same, for writing whole objects.
    untyped: Api<DynamicObject>,
    watch: Option<(reflector::Store<NodeClaim>, JoinSet<()>)>,
    /// Plimsoll's own claims that had no node when they were last seen.
    awaited: BTreeMap<Name, Arc<NodeClaim>>,
    /// Those that Plimsoll has deleted, until the watch no longer has them.
    deleted: FxHashSet<Name>,
}

impl Claims {
    pub(super) fn new(client: Client) -> Self {
        Self {
            api: Api::all(client.clone()),
            untyped: Api::all_with(client, &ApiResource::erase::<NodeClaim>(&())),
            watch: None,
            awaited: BTreeMap::new(),
            deleted: FxHashSet::default(),
        }
    }

    /// In the order of their names.
    pub(super) async fn all(&mut self) -> Result<Vec<Arc<NodeClaim>>, WriteFailure> {
        let mut all: BTreeMap<_, _> = self.watched().await?.into_iter().map(|claim| (claim.name(), claim)).collect();
        self.deleted.retain(|name| all.contains_key(name));
        for name in &self.deleted {
            all.entry(name.clone()).and_modify(|claim| Arc::make_mut(claim).mark_deleted());
        }
        let is_going = |claim: &NodeClaim| claim.metadata.deletion_timestamp.is_some() && !claim.is_registered();
        for (name, known) in &self.awaited {
            let found = match all.get(name) {
                _ if known.has_vanished => None,
                Some(seen) => Some(seen.clone()),
                // The watch may be behind.
                None => self.api.get_opt(name).await.map_err(failure)?.map(Arc::new),
            };
            let vanished = || {
                let mut claim = NodeClaim::clone(known);
                claim.has_vanished = true;
                Arc::new(claim)
            };
            all.insert(name.clone(), found.filter(|claim| !is_going(claim)).unwrap_or_else(vanished));
        }
        let is_awaited = |claim: &NodeClaim| {
            claim.ordered_as().is_some() && !claim.is_registered() && claim.metadata.deletion_timestamp.is_none()
        };
        self.awaited =
            all.iter().filter(|(_, it)| is_awaited(it)).map(|(name, it)| (name.clone(), it.clone())).collect();
        Ok(all.into_values().collect())
    }

    async fn watched(&mut self) -> Result<Vec<Arc<NodeClaim>>, WriteFailure> {
        if self.watch.is_none() {
            // A watch would go on trying in silence.
            self.api.list(&ListParams::default().limit(1)).await.map_err(failure)?;
        }
        let (store, _) = self.watch.get_or_insert_with(|| {
            let ((store, writer), mut task) = (reflector::store(), JoinSet::new());
            let changes = watcher(self.api.clone(), watcher::Config::default()).default_backoff();
            let changes = changes.modify(|claim| claim.managed_fields_mut().clear()).reflect(writer);
            task.spawn(changes.for_each(|change| async {
                if let Err(error) = change {
                    tracing::warn!("watching NodeClaims: {error}");
                }
            }));
            (store, task)
        });
        store.wait_until_ready().await.map_err(|error| WriteFailure::Refused(error.to_string()))?;
        Ok(store.state())
    }

    /// The claim has its name already, so sending it again cannot make a second.
    pub(super) async fn create(&mut self, claim: &Value) -> Result<(), WriteFailure> {
        let unreadable = |error: serde_json::Error| WriteFailure::Refused(error.to_string());
        let (known, object) = (NodeClaim::deserialize(claim).map_err(unreadable)?, DynamicObject::deserialize(claim));
        let (name, object) = (known.name(), object.map_err(unreadable)?);
        self.awaited.insert(name.clone(), Arc::new(known));
        let (send, mut is_repeat) = (|| async { self.untyped.create(&PostParams::default(), &object).await }, false);
        let outcome = send.retry(RETRIES).when(may_pass).notify(|_, _| is_repeat = true).await;
        match outcome.map(drop) {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            Err(error) if is_repeat => Err(WriteFailure::Unknown(failure(error).to_string())),
            outcome => outcome.inspect_err(|_| drop(self.awaited.remove(&name))).map_err(failure),
        }
    }

    pub(super) async fn delete(&mut self, name: &Name, params: &DeleteParams) -> Result<(), WriteFailure> {
        let send = || async { self.untyped.delete(name, params).await };
        match send.retry(RETRIES).when(may_pass).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            outcome => drop(outcome.map_err(failure)?),
        }
        if !params.dry_run {
            self.awaited.remove(name);
            self.deleted.insert(name.clone());
        }
        Ok(())
    }
}
