//! Object metadata.

use jiff::Timestamp;
use plimsoll_core::object::{Labels, Meta, Name, ObjectKey, Owner};
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use std::{fmt, sync::Arc};

/// An annotation is kept if its key contains one of these. Others can be kilobytes each, on every pod.
const READ_ANNOTATIONS: &[&str] = &[
    "plimsoll.dev/",
    "autoscaling.x-k8s.io/consume-provisioning-request",
    "kai.scheduler/",
    "kueue.x-k8s.io/workload",
    "pod-group-name",
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/",
    "volcano.sh/cooldown-time",
    "volcano.sh/task-spec",
    "yunikorn.apache.org/app-id",
    "yunikorn.apache.org/task-group",
    "cluster-autoscaler.kubernetes.io/",
    "cluster.x-k8s.io/",
    "config.linkerd.io/proxy-cpu-",
    "config.linkerd.io/proxy-memory-",
    "controller.kubernetes.io/pod-deletion-cost",
    "gpu-fraction",
    "gpu-memory",
    "karpenter.sh/do-not-",
    "katalyst.kubewharf.io/",
    "kubernetes.io/config.mirror",
    "placement-policy.x-k8s.io/",
    "pv.kubernetes.io/bind-completed",
    "sidecar.istio.io/proxyCPU",
    "sidecar.istio.io/proxyMemory",
    "storageclass.kubernetes.io/is-default-class",
    "topology.node.k8s.io/",
    "volume.beta.kubernetes.io/storage-class",
    "volume.kubernetes.io/selected-node",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    name: Name,
    namespace: Name,
    uid: Name,
    pub(crate) resource_version: Name,
    generation: i64,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    #[serde(deserialize_with = "labels")]
    pub(crate) labels: Labels,
    #[serde(deserialize_with = "annotations")]
    pub(crate) annotations: Labels,
    owner_references: Vec<OwnerReference>,
    pub(super) finalizers: Vec<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OwnerReference {
    api_version: Name,
    kind: Name,
    name: Name,
    uid: Name,
    controller: bool,
}

impl From<Metadata> for Meta {
    fn from(wire: Metadata) -> Self {
        let controller = wire.owner_references.into_iter().find(|owner| owner.controller);
        Self {
            key: ObjectKey::new(wire.namespace, wire.name),
            uid: wire.uid,
            labels: wire.labels,
            annotations: wire.annotations,
            controller: controller.map(|OwnerReference { api_version, kind, name, uid, .. }| {
                Arc::new(Owner { api_version, kind, name, uid })
            }),
            generation: wire.generation,
            created: wire.creation_timestamp,
            deleted: wire.deletion_timestamp,
        }
    }
}

pub(crate) fn labels<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Labels, D::Error> {
    deserializer.deserialize_map(Pairs { keeps: |_| true })
}

fn annotations<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Labels, D::Error> {
    deserializer.deserialize_map(Pairs { keeps: is_read_annotation })
}

pub(crate) fn is_read_annotation(key: &str) -> bool {
    READ_ANNOTATIONS.iter().any(|part| key.contains(part))
}

struct Pairs {
    keeps: fn(&str) -> bool,
}

impl<'de> Visitor<'de> for Pairs {
    type Value = Labels;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of strings")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Labels, A::Error> {
        let mut pairs = Vec::new();
        while let Some(key) = map.next_key::<Name>()? {
            if (self.keeps)(&key) {
                pairs.push((key, map.next_value::<Name>()?));
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(pairs.into_iter().collect())
    }
}
