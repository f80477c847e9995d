//! Resource claims, as every stack can model them: a count of one class's devices, which nodes then advertise.

use plimsoll_core::cluster::{Cluster, SizedPod};
use plimsoll_core::nodes::NodeGroup;
use plimsoll_core::object::{Meta, Name, Node, Object, ObjectKey, ResourceClaim};
use plimsoll_core::quantity::Quantity;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::manifests::Manifests;

/// What a node advertises for the class behind this resource.
fn counted(resource: &str) -> String {
    format!("{}/devices", resource.rsplit('/').next().unwrap_or(resource))
}

/// Turns claims into requests and slices into allocatable amounts, and says so if there were any claims.
pub(super) fn count(manifests: &mut Manifests, groups: &mut [NodeGroup]) -> Option<String> {
    let is_about_devices = |object: &mut Object| {
        use Object::*;
        matches!(object, DeviceClass(_) | ResourceSlice(_) | ResourceClaim(_) | ResourceClaimTemplate(_))
    };
    let (mut cluster, mut classes, mut has_claims) = (Cluster::default(), BTreeSet::<Name>::new(), false);
    for object in manifests.others.extract_if(.., is_about_devices) {
        match object {
            Object::ResourceClaim(claim) => cluster.apply(ResourceClaim { allocation: None, ..claim }),
            other => cluster.apply(other),
        }
    }
    for workload in manifests.residents.iter_mut().map(|resident| &mut resident.workload) {
        if !workload.template.spec.resource_claims.is_empty() {
            let pod = SizedPod::new(workload.new_pod("probe"));
            let spec = Arc::make_mut(&mut workload.template.spec);
            for (class, count) in cluster.claimed_devices(&pod) {
                let before = spec.overhead.get(&counted(&class)).unwrap_or_default();
                spec.overhead.set(&counted(&class), before + Quantity::from_units(count));
                classes.insert(class);
            }
            (spec.resource_claims, has_claims) = (Box::default(), true);
        }
    }
    let advertise = |cluster: &mut Cluster, node: &mut Node, name: &Name| {
        let meta = Meta { key: ObjectKey::global(name.clone()), ..node.meta.clone() };
        let id = cluster.apply_node(Node { meta, ..node.clone() });
        for class in &classes {
            let count = cluster.room_for(class, id);
            [&mut node.capacity, &mut node.allocatable].into_iter().for_each(|it| it.set(&counted(class), count));
        }
    };
    for node in manifests.nodes.iter_mut().filter(|_| has_claims) {
        advertise(&mut cluster, node, &node.name().clone());
    }
    for NodeGroup { id, template, resource_slices, .. } in groups {
        let (name, slices) = (Name::from(format!("a node of {id}")), std::mem::take(resource_slices));
        if let Some(template) = template.as_mut().filter(|_| has_claims) {
            slices.iter().enumerate().for_each(|(position, slice)| cluster.apply(slice.published_for(&name, position)));
            advertise(&mut cluster, Arc::make_mut(template), &name);
        }
    }
    has_claims.then(|| {
        "A resource claim counts as a number of its class's devices. Its selectors, constraints and alternatives are \
         not simulated, and devices that can be shared never run out."
            .into()
    })
}
