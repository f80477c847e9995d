//! Dynamic Resource Allocation: what a claim gets, and the writes by which it gets and loses it.

mod selection;
mod writes;

use plimsoll_core::object::{Kind, ResourceClaim};
use plimsoll_testkit::devices::{claim, class, slice};
use plimsoll_testkit::{PodBuilder, merged, node, pod};
use serde_json::{Value, json};

use crate::world::{World, key};

/// A pod with a uid that uses the claim of its own name.
fn claimant(name: &str) -> PodBuilder {
    pod(name).claim(name).with(json!({"metadata": {"uid": name}}))
}

impl World {
    /// With the class, and each of these nodes with its devices.
    fn of_nodes<const N: usize>(nodes: [(&str, Vec<Value>); N]) -> Self {
        let mut world = Self::default();
        world.add(class());
        for (name, devices) in nodes {
            world.add_all([node(name).into(), slice(name, devices)]);
        }
        world
    }

    /// Adds a pod with a claim of its own, and lets the scheduler work.
    fn ask(&mut self, pod: PodBuilder, devices: Value) {
        let pod = Value::from(pod);
        let claim = claim(pod["metadata"]["name"].as_str().unwrap(), devices);
        self.add_all([merged(claim, json!({"metadata": {"resourceVersion": "1"}})), pod]);
        self.settle();
    }

    fn claim(&self, name: &str) -> ResourceClaim {
        self.cluster().devices().claims.get(&key(name)).unwrap().clone()
    }

    /// What a claim holds, as `pool/device` separated by spaces.
    fn held_by(&self, name: &str) -> String {
        let allocation = self.claim(name).allocation.unwrap_or_default();
        let devices: Vec<_> = allocation.devices.iter().map(|it| format!("{}/{}", it.pool.name, it.device)).collect();
        devices.join(" ")
    }

    /// Deletes a pod and then, as kube-controller-manager would, releases this claim.
    fn end(&mut self, name: &str, claim: &str) {
        let (pod, claim) = (self.pod(name), self.claim(claim));
        self.remove(Kind::Pod, pod.key());
        self.pass(2);
        self.apply(ResourceClaim { resource_version: "1000".into(), ..claim.without(&pod) });
        self.pass(2);
    }
}
