//! Making sure that nothing which an earlier process has sent can still change who has a device.
//!
//! Each of its writes names a version of the claim. So any change to a claim that it may have been writing to, here an
//! annotation, either comes after that write or voids it.

use plimsoll_core::cluster::Cluster;
use plimsoll_core::object::{Consumer, Name, ObjectKey, ResourceClaim};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::live::ApiServer;
use crate::live::api_server::{ApiError, Call, MERGE_PATCH, group_url, object_url};
use crate::live::writer::claims::verbatim::{self, Edit};
use crate::live::writer::claims::{API_VERSION, CLAIMS};

const FENCE_ANNOTATION: &str = "plimsoll.dev/fenced-at";

/// For each allocated claim, the version that the model must have reached.
pub(super) type Versions = FxHashMap<ObjectKey, u64>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Page {
    metadata: Metadata,
    items: Option<Vec<Claim>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Claim {
    metadata: Metadata,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: Name,
    name: Name,
    resource_version: Name,
    finalizers: Vec<Name>,
    r#continue: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    allocation: Option<IgnoredAny>,
    reserved_for: Vec<Consumer>,
}

/// Reads the claims consistently. Given the unbound pods, it fences those claims that were being allocated or may have
/// been on their way back.
pub(super) async fn read(api: &ApiServer, unbound: Option<&FxHashSet<ObjectKey>>) -> Result<Versions, ApiError> {
    let (mut versions, mut token) = (Versions::default(), String::new());
    loop {
        let url = format!("{}/{CLAIMS}?limit=500&continue={token}", group_url(API_VERSION));
        let page: Page = match api.fetch(Call::read("list", CLAIMS, &url)).await {
            Err(error) if error.status == Some(404) => return Ok(versions),
            page => page?,
        };
        for Claim { mut metadata, status } in page.items.into_iter().flatten() {
            let key = ObjectKey::new(metadata.namespace.clone(), metadata.name.clone());
            let is_in_doubt = unbound.filter(|_| api.may_write).is_some_and(|unbound| match status.allocation {
                None => metadata.finalizers.iter().any(|finalizer| finalizer == ResourceClaim::FINALIZER),
                Some(_) => status.reserved_for.iter().any(|it| unbound.contains(&key.sibling(it.name.clone()))),
            });
            if is_in_doubt {
                metadata = fence(api, &key, &metadata.resource_version).await?.unwrap_or(metadata);
            }
            if is_in_doubt || status.allocation.is_some() || unbound.is_none() {
                versions.insert(key, metadata.resource_version.parse().unwrap_or(0));
            }
        }
        token = page.metadata.r#continue;
        if token.is_empty() {
            return Ok(versions);
        }
    }
}

/// `None` if the claim is gone, or this installation has no right to write to claims and so never has.
async fn fence(api: &ApiServer, key: &ObjectKey, version: &Name) -> Result<Option<Metadata>, ApiError> {
    let patch = json!({"metadata": {"annotations": {FENCE_ANNOTATION: version}}});
    let reply = match api.send(Call::patch(CLAIMS, &object_url(API_VERSION, CLAIMS, key), MERGE_PATCH, &patch)).await {
        Err(error) if error.status == Some(422) => {
            verbatim::update(api, key, version, Edit::Annotate(FENCE_ANNOTATION, version)).await
        }
        reply => reply,
    };
    match reply {
        Err(error) if matches!(error.status, Some(403 | 404)) => Ok(None),
        reply => Ok(serde_json::from_str::<Claim>(&reply?).ok().map(|claim| claim.metadata)),
    }
}

/// Whether the watch has yet to show this version of a claim.
pub(super) fn is_behind(cluster: &Cluster, key: &ObjectKey, version: u64) -> bool {
    let known = cluster.devices().claims.get(key);
    known.is_none_or(|claim| claim.resource_version.parse().is_ok_and(|known: u64| known < version))
}
