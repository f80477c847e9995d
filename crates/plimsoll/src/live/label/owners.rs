//! The sizing label on the kinds that Plimsoll has no watch for, such as operators' own.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::core::{ObjectList, PartialObjectMeta};
use plimsoll_core::object::ObjectKey;
use plimsoll_core::workloads::label::{OwnerKind, OwnerLabels, SIZING_LABEL};
use rustc_hash::{FxHashMap, FxHashSet};
use std::time::Duration;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::live::ApiServer;
use crate::live::api_server::{ApiError, Call, group_url, is_api_version};

const PERIOD: Duration = Duration::from_secs(10);
/// Each refusal is a line in the cluster's audit log.
const PERIOD_WHEN_FORBIDDEN: Duration = Duration::from_mins(5);

/// `None` if the kind may not be read.
type Reading = Option<OwnerLabels>;

pub(super) struct Owners {
    api: ApiServer,
    /// When to read each kind again; `None` while it is being read.
    due: FxHashMap<OwnerKind, Option<Instant>>,
    reading: JoinSet<(OwnerKind, Result<Reading, ApiError>)>,
}

impl Owners {
    pub(super) fn new(api: ApiServer) -> Self {
        Self { api, due: FxHashMap::default(), reading: JoinSet::new() }
    }

    /// Starts reading those of these kinds that are due.
    pub(super) fn follow(&mut self, kinds: FxHashSet<OwnerKind>) {
        let now = Instant::now();
        self.due.retain(|kind, _| kinds.contains(kind));
        for kind in kinds {
            if self.due.entry(kind.clone()).or_insert(Some(now)).take_if(|due| *due <= now).is_some() {
                let api = self.api.clone();
                self.reading.spawn(async move {
                    let reading = read(&api, &kind).await;
                    (kind, reading)
                });
            }
        }
    }

    /// The readings that have come in. One that failed leaves the last one standing.
    pub(super) fn finished(&mut self) -> impl Iterator<Item = (OwnerKind, Reading)> {
        let Self { due, reading, .. } = self;
        std::iter::from_fn(|| reading.try_join_next()).flatten().filter_map(|(kind, reading)| {
            let period = if matches!(reading, Ok(None)) { PERIOD_WHEN_FORBIDDEN } else { PERIOD };
            *due.get_mut(&kind)? = Some(Instant::now() + period);
            Some((kind, reading.inspect_err(|error| tracing::warn!("{error}")).ok()?))
        })
    }
}

async fn read(api: &ApiServer, kind: &OwnerKind) -> Result<Reading, ApiError> {
    // Whoever creates a pod writes its owner reference, which must not lead the request elsewhere.
    if !is_api_version(&kind.api_version) {
        return Ok(None);
    }
    match list(api, kind).await {
        Err(error) if matches!(error.status, Some(403..=405)) => Ok(None),
        outcome => outcome,
    }
}

async fn list(api: &ApiServer, OwnerKind { api_version, kind }: &OwnerKind) -> Result<Reading, ApiError> {
    let group = group_url(api_version);
    let APIResourceList { resources, .. } = api.fetch(Call::read("get", "an owner's API group", &group)).await?;
    let Some(resource) = resources.iter().find(|it| it.kind == *kind && !it.name.contains('/')) else {
        return Ok(None);
    };
    let url = format!("{group}/{}?labelSelector={SIZING_LABEL}", resource.name);
    let call = Call::read("list", "pods' owners", &url);
    let owners: ObjectList<PartialObjectMeta> =
        api.fetch(call.accepting("application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1")).await?;
    let labelled = owners.items.into_iter().filter_map(|PartialObjectMeta { metadata, .. }| {
        let key = ObjectKey::new(metadata.namespace.unwrap_or_default(), metadata.name?);
        Some((key, metadata.labels?.remove(SIZING_LABEL)?.into()))
    });
    Ok(Some(labelled.collect()))
}
