//! The objects of Dynamic Resource Allocation, for a driver of GPUs.

use serde_json::{Value, json};

use crate::{PodBuilder, merged};

/// The driver of every slice built here, and the domain of its attributes.
pub const DRIVER: &str = "gpu.example.com";

fn object(kind: &str, metadata: Value, spec: Value) -> Value {
    json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
}

/// A list of one selector, in whose expression `gpu` stands for the driver's attributes.
pub fn selectors(expression: &str) -> Value {
    json!([{"cel": {"expression": format!("cel.bind(gpu, device.attributes['{DRIVER}'], {expression})")}}])
}

/// The DeviceClass `gpu`, of all the driver's devices.
pub fn class() -> Value {
    let selectors = json!([{"cel": {"expression": format!("device.driver == '{DRIVER}'")}}]);
    object("DeviceClass", json!({"name": "gpu"}), json!({"selectors": selectors}))
}

/// Devices `gpu-0` and so on with 80Gi of memory, a `model`, and a `root` that each two have in common.
pub fn gpus(count: usize, model: &str) -> Vec<Value> {
    let gpu = |index: usize| {
        let attributes = json!({"model": {"string": model}, "root": {"int": index / 2}});
        json!({"name": format!("gpu-{index}"), "attributes": attributes, "capacity": {"memory": {"value": "80Gi"}}})
    };
    (0..count).map(gpu).collect()
}

/// A ResourceSlice that is a whole pool. Both are named after their node.
pub fn slice(node: &str, devices: impl IntoIterator<Item = Value>) -> Value {
    let (pool, devices) = (json!({"name": node, "generation": 1, "resourceSliceCount": 1}), Vec::from_iter(devices));
    let spec = json!({"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices});
    object("ResourceSlice", json!({"name": node}), spec)
}

/// The `devices` of a claim with one request, `gpu`, into whose `exactly` these fields are merged.
pub fn wanting(fields: Value) -> Value {
    json!({"requests": [{"name": "gpu", "exactly": merged(json!({"deviceClassName": "gpu"}), fields)}]})
}

/// A ResourceClaim in the default namespace.
pub fn claim(name: &str, devices: Value) -> Value {
    object("ResourceClaim", json!({"name": name, "namespace": "default"}), json!({"devices": devices}))
}

/// A ResourceClaimTemplate in the default namespace.
pub fn template(name: &str, devices: Value) -> Value {
    object(
        "ResourceClaimTemplate",
        json!({"name": name, "namespace": "default"}),
        json!({"spec": {"devices": devices}}),
    )
}

impl PodBuilder {
    /// Makes it use this ResourceClaim, and no other.
    pub fn claim(self, name: &str) -> Self {
        self.spec(json!({"resourceClaims": [{"name": name, "resourceClaimName": name}]}))
    }

    /// The same, for a claim of its own from this template.
    pub fn claim_from(self, name: &str) -> Self {
        self.spec(json!({"resourceClaims": [{"name": name, "resourceClaimTemplateName": name}]}))
    }
}
