//! When a group's size must be left alone, or its machines must.

use itertools::Itertools;
use kube::ResourceExt;

use super::{Object, Objects, Reader, id, infrastructure_ref, owners};

/// Says that a MachinePool's infrastructure provider deletes the Machines that are marked.
const DELETES_MARKED: &str = "plimsoll.dev/deletes-marked-machines";
/// The pools that are known to. An AWS pool, for one, lowers its Auto Scaling group's size, and AWS picks the instance.
const POOLS_THAT_DELETE_MARKED: [&str; 2] = ["AzureMachinePool", "DockerMachinePool"];

impl Reader {
    /// Why a group must keep its size. A write to a paused one would take effect at some later time, and during a
    /// rollout the MachineSet that shrinks need not be the one with the marked Machine.
    pub(super) fn freeze(&self, group: &Object, machines: &[&Object], objects: &Objects) -> Option<&'static str> {
        let (namespace, cluster) = self.cluster_of(group);
        let cluster = objects.by_id.get(&id("Cluster", namespace, cluster));
        let staying = machines.iter().filter(|machine| machine.metadata.deletion_timestamp.is_none());
        let sets = staying.filter_map(|machine| owners(machine).find(|owner| owner.starts_with("MachineSet/")));
        let sets = sets.unique().collect_vec();
        let is_rolling = group.status.as_ref().is_some_and(|status| {
            status.is("RollingOut") || status.updated_replicas.zip(status.replicas).is_some_and(|(new, all)| new < all)
        });
        let managed_by = group.annotations().get(&format!("{}/replicas-managed-by", self.group));
        if cluster.is_some_and(|cluster| self.is_paused(cluster)) {
            Some("its Cluster is paused")
        } else if cluster.is_some_and(|cluster| cluster.metadata.deletion_timestamp.is_some()) {
            Some("its Cluster is being deleted")
        } else if sets.iter().filter_map(|set| objects.by_id.get(set)).chain([group]).any(|it| self.is_paused(it)) {
            Some("it is paused")
        } else if is_rolling || sets.len() > 1 {
            Some("it is in a rollout")
        } else {
            managed_by.filter(|manager| *manager != "false").map(|_| "another autoscaler manages its replicas")
        }
    }

    pub(super) fn is_paused(&self, object: &Object) -> bool {
        object.spec.paused == Some(true)
            || object.annotations().contains_key(&format!("{}/paused", self.group))
            || object.status.as_ref().is_some_and(|status| status.is("Paused"))
    }
}

/// Why lowering a MachinePool's replicas might remove a node of the cloud's choosing.
pub(super) fn pool_cannot_shrink(pool: &Object, machines: &[&Object]) -> Option<String> {
    if machines.is_empty() {
        return Some("it has no Machines by which to choose a node".into());
    }
    let kind = &infrastructure_ref(pool)?.kind;
    let deletes_marked = match pool.annotations().get(DELETES_MARKED) {
        Some(value) => value.trim().eq_ignore_ascii_case("true"),
        None => POOLS_THAT_DELETE_MARKED.contains(&kind.as_str()),
    };
    (!deletes_marked).then(|| format!("its {kind} may delete another Machine than the one that is marked"))
}
