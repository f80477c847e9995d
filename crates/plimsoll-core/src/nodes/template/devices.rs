//! The devices that drivers will publish for a node, some time after it has become ready.

use itertools::Itertools;

use super::Evidence;
use crate::cluster::{Cluster, Tenure};
use crate::model::Model;
use crate::object::{Kind, Meta, Name, Node, ObjectKey, PoolId, Reach, ResourceSlice};

/// For each driver, the slices of the member that has the most of its devices, since some may have failed. The provider
/// speaks for the drivers that no member shows.
pub(super) fn slices(evidence: Evidence, cluster: &Cluster) -> Vec<ResourceSlice> {
    let inventory = &cluster.devices().inventory;
    let of = |member: &Node, driver: &Name| {
        inventory.local_slices(member.name()).filter(|slice| slice.pool.driver == *driver).collect_vec()
    };
    let witnesses = &evidence.members[..if evidence.is_fresh { 1 } else { usize::MAX }.min(evidence.members.len())];
    let drivers = witnesses.iter().flat_map(|it| inventory.local_slices(it.name())).map(|slice| &slice.pool.driver);
    let usual = drivers.unique().filter(|driver| evidence.is_usual(|it| inventory.has_published(driver, it.name())));
    let fullest = |driver: &Name| {
        let each = witnesses.iter().rev().map(|member| of(member, driver));
        each.max_by_key(|slices| slices.iter().map(|slice| slice.devices.len()).sum::<usize>())
    };
    let shown = usual.filter_map(fullest).flatten().collect_vec();
    let declared = evidence.slices.iter().filter(|it| shown.iter().all(|real| real.pool.driver != it.pool.driver));
    shown.iter().copied().chain(declared).cloned().collect()
}

/// The slices that a driver has yet to publish for a node.
pub(super) fn unpublished<'a>(
    slices: &'a [ResourceSlice],
    cluster: &Cluster,
    node: &Name,
) -> impl Iterator<Item = &'a ResourceSlice> {
    slices.iter().filter(move |slice| !cluster.devices().inventory.has_published(&slice.pool.driver, node))
}

/// Makes it as if the drivers had published those.
pub(super) fn publish(model: &mut Model, slices: &[ResourceSlice], node: &Name) {
    let missing = unpublished(slices, model.cluster(), node).collect_vec();
    if missing.is_empty() {
        return;
    }
    let is_replaced = |real: &&ResourceSlice| missing.iter().any(|slice| slice.pool.driver == real.pool.driver);
    let partial = model.cluster().devices().inventory.local_slices(node).filter(is_replaced);
    for key in partial.map(|slice| slice.meta.key.clone()).collect_vec() {
        model.cluster_mut().remove(Kind::ResourceSlice, &key);
    }
    for (position, slice) in missing.into_iter().enumerate() {
        model.cluster_mut().apply(ResourceSlice { expected: true, ..slice.published_for(node, position) });
    }
    // Room that is held there could not include any devices yet.
    let Some(id) = model.cluster().node_id(node) else { return };
    let is_held = |key| model.cluster().seat(key).is_some_and(|it| it.tenure == Tenure::Held && it.devices.is_none());
    let held =
        model.cluster().pods_on(id).iter().filter(|pod| is_held(pod.key()) && model.cluster().wants_devices(pod));
    held.cloned().collect_vec().iter().for_each(|pod| model.place(pod, id, Tenure::Held));
}

impl ResourceSlice {
    /// The same devices on another node, in a pool of that node's own. `position` tells its slices apart.
    pub fn published_for(&self, node: &Name, position: usize) -> Self {
        Self {
            meta: Meta::named(ObjectKey::global(format!("{node} {position:03}"))),
            pool: PoolId { driver: self.pool.driver.clone(), name: format!("{node}/{}", self.pool.name).into() },
            slices_in_pool: 1,
            reach: Reach::Node(node.clone()),
            ..self.clone()
        }
    }
}
