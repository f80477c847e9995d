//! The live side of the label `plimsoll.dev/sizing`: writes the scalers that it asks for.

mod owners;

use futures::{StreamExt, stream};
use plimsoll_core::cluster::Cluster;
use plimsoll_core::engine::{Event, Input, Reference};
use plimsoll_core::object::{ObjectKey, Owner};
use plimsoll_core::workloads::HybridScaler;
use plimsoll_core::workloads::label::{Change, MADE_BY_LABEL, Reconciler};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::json;
use std::time::Duration;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::api_server::{ApiError, Call, MERGE_PATCH, group_url, object_url};
use super::{ApiServer, Health};
use owners::Owners;

const PLURAL: &str = "hybridscalers";
const IN_FLIGHT: usize = 4;
/// Also the time that a write has to come back through the watch.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// Each look goes over every pod, on the thread that also places them.
const IDLE_TO_BUSY: u32 = 1000;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A write that a quota or a policy refused is not tried again sooner.
const RETRY: Duration = Duration::from_secs(30);

pub(super) struct LabelDriver {
    api: ApiServer,
    health: Health,
    reconciler: Reconciler,
    owners: Owners,
    /// At most one batch, which ends with the writes that failed.
    writing: JoinSet<Vec<(ObjectKey, ApiError)>>,
    failed: FxHashMap<ObjectKey, Instant>,
    /// What a dry run has already logged.
    announced: FxHashSet<String>,
    next_look: Instant,
}

impl LabelDriver {
    pub(super) fn new(api: ApiServer, health: Health) -> Self {
        let (reconciler, writing, failed, announced) = Default::default();
        let owners = Owners::new(api.clone());
        Self { api, health, reconciler, owners, writing, failed, announced, next_look: Instant::now() }
    }

    pub(super) fn observe(&mut self, input: &Input) {
        if let Some((kind, key, object)) = input.change() {
            self.reconciler.observe(kind, key, object);
        }
    }

    /// Starts the requests that are due, and returns the events to record. Only the leader calls it, twice a second or more.
    pub(super) fn send_due(&mut self, cluster: &Cluster) -> Vec<Event> {
        let now = Instant::now();
        if now < self.next_look {
            return Vec::new();
        }
        self.next_look = now + SHORTEST_PAUSE;
        if let Some(batch) = self.writing.try_join_next() {
            return self.note_failures(batch.unwrap_or_default(), cluster);
        }
        // On stale objects, a scaler could be made beside a user's, or for a label that is gone.
        if !self.writing.is_empty() || !["namespaces", PLURAL].iter().all(|kind| self.health.is_working(kind)) {
            return Vec::new();
        }
        self.owners.finished().for_each(|(kind, labels)| self.reconciler.observe_owners(kind, labels));
        let mut outcome = self.reconciler.reconcile(cluster);
        self.next_look = now + (now.elapsed() * IDLE_TO_BUSY).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.owners.follow(outcome.owner_kinds);
        self.failed.retain(|_, at| now < *at + RETRY);
        outcome.changes.retain(|(scaler, _)| !self.failed.contains_key(scaler));
        if !self.api.may_write {
            self.announce(&outcome.changes);
        } else if !outcome.changes.is_empty() {
            self.writing.spawn(write_all(self.api.clone(), outcome.changes));
        }
        outcome.events
    }

    /// Abandons the writes under way, because another process now leads.
    pub(super) fn stand_down(&mut self) {
        // Dropping the tasks ends them. Owners' labels will be old by the next term.
        (self.writing, self.owners) = (JoinSet::new(), Owners::new(self.api.clone()));
        self.reconciler.forget_owners();
    }

    fn announce(&mut self, changes: &[(ObjectKey, Change)]) {
        let deeds: FxHashSet<_> = changes.iter().map(|(scaler, change)| describe(scaler, change)).collect();
        deeds.difference(&self.announced).for_each(|deed| tracing::info!("dry run: would {deed}"));
        self.announced = deeds;
    }

    fn note_failures(&mut self, failures: Vec<(ObjectKey, ApiError)>, cluster: &Cluster) -> Vec<Event> {
        let mut by_namespace = FxHashMap::default();
        for (scaler, error) in failures {
            by_namespace.entry(scaler.namespace.clone()).or_insert(format!("HybridScaler {scaler}: {error}"));
            self.failed.insert(scaler, Instant::now());
        }
        let events = by_namespace.into_iter().filter_map(|(namespace, note)| {
            tracing::warn!("{note}");
            let regarding = Reference::new("v1", "Namespace", cluster.catalog().namespace(&namespace)?);
            Some(Event::warning(regarding, "ScalerNotWritten", "Sizing", note))
        });
        events.collect()
    }
}

async fn write_all(api: ApiServer, changes: Vec<(ObjectKey, Change)>) -> Vec<(ObjectKey, ApiError)> {
    let writes = stream::iter(changes).map(|(scaler, change)| write(api.clone(), scaler, change));
    writes.buffer_unordered(IN_FLIGHT).filter_map(async |outcome| outcome.err()).collect().await
}

async fn write(api: ApiServer, scaler: ObjectKey, change: Change) -> Result<(), (ObjectKey, ApiError)> {
    match api.write(call(&scaler, &change)).await {
        Ok(()) => tracing::info!("for the sizing label: {}", describe(&scaler, &change)),
        // The watch is behind, and the next look will know better.
        Err(error) if error.status == Some(409) => {}
        Err(error) if error.status == Some(404) && !matches!(change, Change::Create { .. }) => {}
        Err(error) => return Err((scaler, error)),
    }
    Ok(())
}

/// Only the mode is ever set again, so a user may add a policy to the scaler.
fn call(scaler: &ObjectKey, change: &Change) -> Call {
    let url = object_url(HybridScaler::API_VERSION, PLURAL, scaler);
    match change {
        Change::Create { target: Owner { api_version, kind, name, uid }, value, mode } => {
            let target = json!({"apiVersion": api_version, "kind": kind, "name": name});
            let owner = json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid});
            let object = json!({
                "apiVersion": HybridScaler::API_VERSION, "kind": "HybridScaler",
                "metadata": {"name": scaler.name, "labels": {MADE_BY_LABEL: value}, "ownerReferences": [owner]},
                "spec": {"scaleTargetRef": target, "mode": format!("{mode:?}")},
            });
            let url = format!("{}/namespaces/{}/{PLURAL}", group_url(HybridScaler::API_VERSION), scaler.namespace);
            Call::create(PLURAL, &url, &object)
        }
        Change::Update { uid, value, mode } => {
            let metadata = json!({"uid": uid, "labels": {MADE_BY_LABEL: value}});
            Call::patch(
                PLURAL,
                &url,
                MERGE_PATCH,
                &json!({"metadata": metadata, "spec": {"mode": format!("{mode:?}")}}),
            )
        }
        Change::Delete { uid } => Call::delete(PLURAL, &url, &json!({"preconditions": {"uid": uid}})),
    }
}

fn describe(scaler: &ObjectKey, change: &Change) -> String {
    match change {
        Change::Create { mode, .. } => format!("create HybridScaler {scaler}, in mode {mode:?}"),
        Change::Update { mode, .. } => format!("put HybridScaler {scaler} in mode {mode:?}"),
        Change::Delete { .. } => format!("delete HybridScaler {scaler}"),
    }
}
