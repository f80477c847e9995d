//! Finding volumes for claims that wait for their first consumer, on all nodes at once.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::cluster::{Cluster, NodeSet, Storage, VolumeChoice};
use crate::object::{Name, NodeSelector, PersistentVolume, VolumeClaim};

/// How a pod's delayed claims would fare on a set of nodes.
#[derive(Default)]
pub(super) struct Supply {
    /// Nodes where a claim can neither take a volume nor have one made.
    pub(super) unserved: NodeSet,
    /// Nodes where one could be made, but the driver reports too little room.
    pub(super) out_of_space: NodeSet,
    /// Everything that any claim gets on any node, so for a single node it is the plan.
    pub(super) choices: Vec<VolumeChoice>,
}

impl Supply {
    pub(super) fn for_claims(cluster: &Cluster, claims: &[&VolumeClaim], nodes: &NodeSet) -> Self {
        let mut supply = Self::default();
        // For each volume, the nodes on which an earlier claim of this pod has taken it.
        let mut taken = FxHashMap::<&Name, NodeSet>::default();
        for claim in claims {
            let mut wanting = nodes.clone();
            if let Some(selected) = cluster.storage().selected_node(claim) {
                wanting &= &cluster.node_id(selected).into_iter().collect();
                supply.unserved |= &nodes.without(&wanting);
            } else {
                for volume in candidates(cluster.storage(), claim) {
                    let taken = taken.entry(&volume.meta.key.name).or_default();
                    let takers = reachable(cluster, volume.nodes.as_ref(), &wanting).without(taken);
                    *taken |= &takers;
                    wanting -= &takers;
                    supply.choose(claim, Some(&volume.meta.key.name), &takers);
                    if wanting.is_empty() {
                        break;
                    }
                }
            }
            supply.provision(cluster, claim, &wanting);
        }
        supply
    }

    fn provision(&mut self, cluster: &Cluster, claim: &VolumeClaim, wanting: &NodeSet) {
        let storage = cluster.storage();
        let Some((class, driver)) =
            storage.class_of(claim).and_then(|class| Some((class, class.provisioner.as_ref()?)))
        else {
            self.unserved |= wanting;
            return;
        };
        let allowed = reachable(cluster, class.allowed_topologies.as_ref(), wanting);
        self.unserved |= &wanting.without(&allowed);
        self.choose(claim, None, &allowed);
        if storage.drivers.named(driver).is_some_and(|driver| driver.reports_capacity) {
            let mut short = allowed;
            let of_class = storage.capacities.iter().filter(|capacity| capacity.class == class.meta.key.name);
            for capacity in of_class.filter(|capacity| capacity.largest >= claim.wants.size) {
                short -= &cluster.nodes_reaching_labels(&capacity.nodes);
            }
            self.out_of_space |= &short;
        }
    }

    fn choose(&mut self, claim: &VolumeClaim, volume: Option<&Name>, on: &NodeSet) {
        if !on.is_empty() {
            self.choices.push(VolumeChoice { claim: claim.meta.key.clone(), volume: volume.cloned() });
        }
    }
}

fn reachable(cluster: &Cluster, terms: Option<&NodeSelector>, nodes: &NodeSet) -> NodeSet {
    terms.map_or_else(|| nodes.clone(), |terms| cluster.nodes_reaching(terms).and(nodes))
}

/// The volumes that a claim could take, best first: the one reserved for it, or else the free ones by size.
fn candidates<'a>(storage: &'a Storage, claim: &VolumeClaim) -> Vec<&'a PersistentVolume> {
    let wants = &claim.wants;
    let suitable = storage.volumes.iter().filter(|PersistentVolume { offers, meta, .. }| {
        (&offers.class, offers.block, &offers.attributes_class) == (&wants.class, wants.block, &wants.attributes_class)
            && offers.size >= wants.size
            && meta.deleted.is_none()
    });
    let mut free = Vec::new();
    for volume in suitable {
        let same_uid = volume.claimed_by.as_ref().is_none_or(|(_, uid)| uid.is_empty() || *uid == claim.meta.uid);
        match storage.claimant(volume) {
            Some(claimant) if *claimant == claim.meta.key && same_uid => return vec![volume],
            Some(_) => {}
            None => free.push(volume),
        }
    }
    let usable = free.into_iter().filter(|volume| {
        volume.available
            && claim.selector.matches(&volume.meta.labels)
            && wants.access_modes.iter().all(|mode| volume.offers.access_modes.contains(mode))
    });
    usable.sorted_by_key(|volume| (volume.offers.size, &volume.meta.key)).collect()
}
