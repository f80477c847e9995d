//! The requests by which a ResourceClaim is allocated and released. They are patches, so that fields from a later
//! Kubernetes survive, and each names the version that it was decided on.

pub(in crate::live) mod verbatim;

use plimsoll_core::engine::{ClaimStep, ClaimWrite, DeviceConfig};
use plimsoll_core::object::{AllocatedDevice, Allocation, Pod, ResourceClaim, Selector, Toleration};
use serde_json::{Value, json};
use xxhash_rust::xxh64::xxh64;

use super::pods::now;
use crate::live::ApiServer;
use crate::live::api_server::{ApiError, Call, MERGE_PATCH, STRATEGIC_PATCH, object_url};
use verbatim::Edit;

pub(in crate::live) const API_VERSION: &str = "resource.k8s.io/v1";
pub(in crate::live) const CLAIMS: &str = "resourceclaims";

pub(super) async fn send(api: &ApiServer, ClaimWrite { claim, step, .. }: &ClaimWrite) -> Result<(), ApiError> {
    let url = object_url(API_VERSION, CLAIMS, &claim.meta.key);
    let as_read = json!({"uid": claim.meta.uid, "resourceVersion": claim.resource_version});
    let finalizer = |field: &str| {
        let mut metadata = as_read.clone();
        metadata[field] = json!([ResourceClaim::FINALIZER]);
        Call::patch(CLAIMS, &url, STRATEGIC_PATCH, &json!({"metadata": metadata}))
    };
    let status = |status: Value| {
        let patch = json!({"metadata": as_read, "status": status});
        Call::patch("resourceclaims/status", &format!("{url}/status"), MERGE_PATCH, &patch)
    };
    let call = match step {
        ClaimStep::Create(pod) => {
            Call::create(CLAIMS, url.rsplit_once('/').map_or("", |(all, _)| all), &extended_claim(claim, pod))
        }
        ClaimStep::Protect => finalizer("finalizers"),
        ClaimStep::Allocate { allocation, config, consumers } => {
            status(json!({"allocation": wire_allocation(claim, allocation, config), "reservedFor": consumers}))
        }
        ClaimStep::Reserve(consumers) => status(json!({"reservedFor": consumers})),
        ClaimStep::Deallocate => status(json!({"allocation": null, "reservedFor": null, "devices": null})),
        ClaimStep::Unprotect => finalizer("$deleteFromPrimitiveList/finalizers"),
        ClaimStep::Delete => Call::delete(CLAIMS, &url, &json!({"preconditions": as_read})),
        other => return Err(api.error("patch", CLAIMS, Some(400), format!("{other:?} is not known"))),
    };
    let outcome = api.write(call).await;
    let edit = match step {
        _ if !outcome.as_ref().is_err_and(|error| error.status == Some(422)) => return outcome,
        ClaimStep::Protect => Edit::Protect(true),
        ClaimStep::Unprotect => Edit::Protect(false),
        ClaimStep::Reserve(consumers) => Edit::Reserve(consumers),
        _ => return outcome,
    };
    verbatim::update(api, &claim.meta.key, &claim.resource_version, edit).await.map(drop)
}

fn extended_claim(claim: &ResourceClaim, pod: &Pod) -> Value {
    let requests = claim.spec.requests.iter().flatten().map(|request| {
        let exactly = json!({"deviceClassName": request.class, "allocationMode": "ExactCount", "count": request.count});
        json!({"name": request.name, "exactly": exactly})
    });
    let owner =
        json!({"apiVersion": "v1", "kind": "Pod", "name": pod.key().name, "uid": pod.meta.uid, "controller": true});
    let metadata = json!({
        "name": claim.meta.key.name, "ownerReferences": [owner], "finalizers": [ResourceClaim::FINALIZER],
        "annotations": {"resource.kubernetes.io/extended-resource-claim": "true"},
    });
    let spec = json!({"devices": {"requests": Vec::from_iter(requests)}});
    json!({"apiVersion": API_VERSION, "kind": "ResourceClaim", "metadata": metadata, "spec": spec})
}

fn wire_allocation(claim: &ResourceClaim, allocation: &Allocation, config: &[DeviceConfig]) -> Value {
    let results = allocation.devices.iter().enumerate().map(|(position, held)| wire_result(claim, position, held));
    let config = config.iter().map(|DeviceConfig { is_from_class, requests, opaque, .. }| {
        let source = if *is_from_class { "FromClass" } else { "FromClaim" };
        json!({"source": source, "requests": requests, "opaque": opaque.parse::<Value>().unwrap_or_default()})
    });
    let mut wire = json!({"devices": {"results": Vec::from_iter(results), "config": Vec::from_iter(config)}});
    if let Some(nodes) = &allocation.nodes {
        let terms =
            nodes.0.iter().map(|it| json!({"matchExpressions": rules(&it.labels), "matchFields": rules(&it.name)}));
        wire["nodeSelector"] = json!({"nodeSelectorTerms": Vec::from_iter(terms)});
    }
    if allocation.devices.iter().any(|held| held.preparation.is_some()) {
        wire["allocationTimestamp"] = now();
    }
    wire
}

fn wire_result(claim: &ResourceClaim, position: usize, held: &AllocatedDevice) -> Value {
    let AllocatedDevice { request, pool, device, share, admin_access, preparation } = held;
    let mut result = json!({"request": request, "driver": pool.driver, "pool": pool.name, "device": device});
    if *admin_access {
        result["adminAccess"] = true.into();
    }
    if let Some(consumed) = share {
        result["shareID"] = share_id(&format!("{} {} {position}", claim.meta.uid, claim.resource_version)).into();
        result["consumedCapacity"] = json!(consumed);
    }
    if let Some(preparation) = preparation {
        result["bindingConditions"] = json!(preparation.ready);
        result["bindingFailureConditions"] = json!(preparation.failed);
    }
    // kube-controller-manager reads these, and not the request's, when a device gets a NoExecute taint.
    if let Some(request) = claim.spec.request(request).filter(|request| !request.tolerations.is_empty()) {
        result["tolerations"] = request.tolerations.iter().map(wire_toleration).collect();
    }
    result
}

fn wire_toleration((Toleration { key, value, effect, .. }, seconds): &(Toleration, Option<i64>)) -> Value {
    let operator = if value.is_some() { "Equal" } else { "Exists" };
    let fields = [("key", json!(key)), ("value", json!(value)), ("effect", json!(effect))].into_iter();
    let fields = fields.chain([("operator", json!(operator)), ("tolerationSeconds", json!(seconds))]);
    fields.filter(|(_, value)| !value.is_null()).collect()
}

fn rules(selector: &Selector) -> Value {
    let rules = selector.requirements().iter();
    rules.map(|it| json!({"key": it.key, "operator": format!("{:?}", it.operator), "values": it.values})).collect()
}

/// A UUID that is the same each time that one write is repeated.
fn share_id(seed: &str) -> String {
    let [a, b] = [0, 1].map(|half| format!("{:016x}", xxh64(seed.as_bytes(), half)));
    format!("{}-{}-4{}-8{}-{}", &a[..8], &a[8..12], &a[13..], &b[1..4], &b[4..])
}
