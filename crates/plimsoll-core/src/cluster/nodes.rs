//! Which node has which id, and what sits on it.

use rustc_hash::FxHashMap;
use slab::Slab;
use std::{mem, sync::Arc};

use super::{Members, NodeId, NodeSet, SizedPod, Turn};
use crate::object::{Name, Node};
use crate::units::Bytes;

#[derive(Clone, Debug, Default)]
pub(super) struct Nodes {
    slots: Slab<Slot>,
    by_name: FxHashMap<Name, NodeId>,
    present: NodeSet,
    maybe_vacant: Vec<NodeId>,
    images: FxHashMap<Name, PulledImage>,
}

/// Pods can be seen before their node and outlast it, so a slot lives while it has either.
#[derive(Clone, Debug)]
struct Slot {
    name: Name,
    node: Option<Arc<Node>>,
    pods: Vec<Arc<SizedPod>>,
}

#[derive(Clone, Debug)]
pub(crate) struct PulledImage {
    pub(crate) size: Bytes,
    pub(crate) nodes: Members,
}

impl Nodes {
    pub(super) fn present(&self) -> &NodeSet {
        &self.present
    }

    pub(super) fn get(&self, id: NodeId) -> Option<&Arc<Node>> {
        self.slots.get(id.index())?.node.as_ref()
    }

    pub(super) fn id(&self, name: &str) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    pub(super) fn name(&self, id: NodeId) -> &Name {
        &self.slots[id.index()].name
    }

    pub(super) fn pods(&self, id: NodeId) -> &[Arc<SizedPod>] {
        self.slots.get(id.index()).map_or(&[], |slot| &slot.pods)
    }

    pub(super) fn image(&self, name: &str) -> Option<&PulledImage> {
        self.images.get(name)
    }

    /// The id for this name, new if need be.
    pub(super) fn slot(&mut self, name: &Name) -> NodeId {
        *self.by_name.entry(name.clone()).or_insert_with(|| {
            NodeId::new(self.slots.insert(Slot { name: name.clone(), node: None, pods: Vec::new() }))
        })
    }

    pub(super) fn swap(&mut self, id: NodeId, node: Option<Arc<Node>>) -> Option<Arc<Node>> {
        let previous = mem::replace(&mut self.slots[id.index()].node, node.clone());
        for image in previous.iter().flat_map(|node| &node.images) {
            if let Some(pulled) = self.images.get_mut(&image.name) {
                pulled.nodes.remove(id);
                if pulled.nodes.is_empty() {
                    self.images.remove(&image.name);
                }
            }
        }
        for image in node.iter().flat_map(|node| &node.images) {
            let first = || PulledImage { size: image.size, nodes: Members::default() };
            self.images.entry(image.name.clone()).or_insert_with(first).nodes.insert(id);
        }
        self.present.set(id, node.is_some());
        if node.is_none() {
            self.maybe_vacant.push(id);
        }
        previous
    }

    /// Image names are most of a node's bytes, and most nodes list the same ones.
    pub(super) fn share_image_names(&self, node: &mut Node) {
        for image in &mut node.images {
            if let Some((name, _)) = self.images.get_key_value(&image.name) {
                image.name = name.clone();
            }
        }
    }

    pub(super) fn count_pod(&mut self, id: NodeId, pod: &Arc<SizedPod>, turn: Turn) {
        let slot = &mut self.slots[id.index()];
        match turn {
            Turn::Arrives => slot.pods.push(pod.clone()),
            Turn::Leaves => slot.pods.retain(|other| !Arc::ptr_eq(other, pod)),
        }
        if slot.node.is_none() && slot.pods.is_empty() {
            self.maybe_vacant.push(id);
        }
    }

    pub(super) fn free_vacant_slots(&mut self) {
        while let Some(id) = self.maybe_vacant.pop() {
            if self.slots.get(id.index()).is_some_and(|slot| slot.node.is_none() && slot.pods.is_empty()) {
                self.by_name.remove(&self.slots.remove(id.index()).name);
            }
        }
    }
}
