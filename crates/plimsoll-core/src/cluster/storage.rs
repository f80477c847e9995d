//! Claims and volumes, with the choices made for them that the API server has not confirmed yet.

use rustc_hash::FxHashMap;
use std::hash::Hash;

use super::postings::{IndexKey, Postings};
use super::{Seat, Store, Turn};
use crate::object::{
    CsiDriver, CsiNode, Kind, Name, Object, ObjectKey, PersistentVolume, StorageCapacity, StorageClass,
    VolumeAttachment, VolumeClaim,
};

/// Everything that decides where a pod's volumes can be used.
#[derive(Clone, Debug, Default)]
pub struct Storage {
    /// PersistentVolumeClaims.
    pub claims: Store<VolumeClaim>,
    /// PersistentVolumes.
    pub volumes: Store<PersistentVolume>,
    /// StorageClasses.
    pub classes: Store<StorageClass>,
    /// CSINodes.
    pub csi_nodes: Store<CsiNode>,
    pub(crate) capacities: Store<StorageCapacity>,
    pub(crate) drivers: Store<CsiDriver>,
    attachments: Store<VolumeAttachment>,
    attachments_by_node: Postings<Name>,
    /// For each volume, the claim that a seated pod is about to bind it to.
    promised_volumes: Promises<Name, ObjectKey>,
    /// For each claim, the node that a seated pod is about to have it provisioned for.
    promised_nodes: Promises<ObjectKey, Name>,
}

impl Storage {
    pub(crate) fn holds(kind: Kind) -> bool {
        use Kind::*;
        matches!(
            kind,
            Claim | PersistentVolume | StorageClass | CsiNode | StorageCapacity | CsiDriver | VolumeAttachment
        )
    }

    pub(crate) fn class_of(&self, claim: &VolumeClaim) -> Option<&StorageClass> {
        self.classes.named(claim.wants.class.as_ref()?)
    }

    pub(crate) fn volume_of(&self, claim: &VolumeClaim) -> Option<&PersistentVolume> {
        self.volumes.named(claim.volume.as_ref()?)
    }

    /// The claim that a volume is bound, reserved or promised to.
    pub(crate) fn claimant<'a>(&'a self, volume: &'a PersistentVolume) -> Option<&'a ObjectKey> {
        volume.claimed_by.as_ref().map(|(claim, _)| claim).or_else(|| self.promised_volumes.get(&volume.meta.key.name))
    }

    /// The node that a claim is being, or is about to be, provisioned for.
    pub(crate) fn selected_node<'a>(&'a self, claim: &'a VolumeClaim) -> Option<&'a Name> {
        claim.selected_node.as_ref().or_else(|| self.promised_nodes.get(&claim.meta.key))
    }

    pub(crate) fn is_installed(&self, driver: &str, node: &str) -> bool {
        self.csi_nodes.named(node).is_some_and(|node| node.limits.iter().any(|(installed, _)| installed == driver))
    }

    pub(crate) fn attachments_on<'a>(&'a self, node: &'a Name) -> impl Iterator<Item = &'a VolumeAttachment> {
        let names = self.attachments_by_node.under([IndexKey::of(node)]);
        names.filter_map(|name| self.attachments.named(name)).filter(move |attachment| attachment.node == *node)
    }

    pub(crate) fn most_attachments_on(&self, node: &Name) -> usize {
        self.attachments_by_node.count([IndexKey::of(node)])
    }

    pub(super) fn count(&mut self, seat: &Seat, node: &Name, turn: Turn) {
        for choice in seat.volumes.iter() {
            match &choice.volume {
                Some(volume) => self.promised_volumes.count(volume, &choice.claim, turn),
                None => self.promised_nodes.count(&choice.claim, node, turn),
            }
        }
    }

    pub(super) fn swap(&mut self, kind: Kind, key: &ObjectKey, object: Option<Object>) -> Option<Object> {
        match kind {
            Kind::Claim => self.claims.swap(key, object),
            Kind::PersistentVolume => self.volumes.swap(key, object),
            Kind::StorageClass => self.classes.swap(key, object),
            Kind::CsiNode => self.csi_nodes.swap(key, object),
            Kind::StorageCapacity => self.capacities.swap(key, object),
            Kind::CsiDriver => self.drivers.swap(key, object),
            Kind::VolumeAttachment => {
                self.file_attachment(key, Turn::Leaves);
                let previous = self.attachments.swap(key, object);
                self.file_attachment(key, Turn::Arrives);
                previous
            }
            _ => None,
        }
    }

    fn file_attachment(&mut self, key: &ObjectKey, turn: Turn) {
        if let Some(attachment) = self.attachments.get(key) {
            self.attachments_by_node.file(&key.name, [IndexKey::of(&attachment.node)], turn);
        }
    }
}

/// Pods that share a claim make the same promise, which stands until the last of them withdraws it.
#[derive(Clone, Debug, Default)]
struct Promises<K, V>(FxHashMap<K, (V, u32)>);

impl<K: Clone + Eq + Hash, V: Clone> Promises<K, V> {
    fn get(&self, key: &K) -> Option<&V> {
        self.0.get(key).map(|(value, _)| value)
    }

    fn count(&mut self, key: &K, value: &V, turn: Turn) {
        let (_, pods) = self.0.entry(key.clone()).or_insert_with(|| (value.clone(), 0));
        if !turn.tally(pods) {
            self.0.remove(key);
        }
    }
}
