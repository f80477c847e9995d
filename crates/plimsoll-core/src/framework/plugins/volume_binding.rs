//! VolumeBinding: a node must reach the pod's volumes, and be able to get those that it does not have yet.

mod delayed;

use jiff::SignedDuration;

use crate::cluster::{Cluster, NodeId, NodeSet, SizedPod, Storage, VolumeChoice};
use crate::framework::{Change, Feasible, Plugin, Point, Reason, Wake};
use crate::object::{ObjectKey, Pod, Volume, VolumeClaim, VolumeSource};
use delayed::Supply;

/// Checks bound claims against each node, and finds volumes for claims that wait for their first consumer.
#[derive(Clone, Debug)]
pub struct VolumeBinding {
    /// How long a placed pod waits for its claims to be bound before it is scheduled afresh.
    pub(crate) bind_timeout: SignedDuration,
}

impl VolumeBinding {
    pub(crate) const NAME: &str = "VolumeBinding";

    /// With this `bindTimeoutSeconds`.
    pub fn new(bind_timeout: SignedDuration) -> Self {
        Self { bind_timeout }
    }
}

impl Default for VolumeBinding {
    fn default() -> Self {
        Self::new(SignedDuration::from_mins(10))
    }
}

pub(super) fn find_claim<'a>(
    cluster: &'a Cluster,
    key: &ObjectKey,
    volume: &Volume,
) -> Result<&'a VolumeClaim, Reason> {
    cluster.storage().claims.get(key).ok_or_else(|| {
        Reason::incurable(match volume.source {
            VolumeSource::Ephemeral(_) => {
                format!("waiting for ephemeral volume controller to create the persistentvolumeclaim {:?}", key.name)
            }
            _ => format!("persistentvolumeclaim {:?} not found", key.name),
        })
    })
}

/// A pod's claims, by whether they have a volume.
#[derive(Default)]
struct Claims<'a> {
    bound: Vec<&'a VolumeClaim>,
    /// Those that wait for the pod's node, smallest first.
    delayed: Vec<&'a VolumeClaim>,
}

impl<'a> Claims<'a> {
    fn of(cluster: &'a Cluster, pod: &Pod) -> Result<Self, Reason> {
        let (mut claims, mut any_immediate) = (Self::default(), false);
        for (key, volume) in pod.claims() {
            let claim = find_claim(cluster, &key, volume)?;
            check_usable(claim, pod, volume).map_err(Reason::incurable)?;
            let waits = cluster.storage().class_of(claim).is_some_and(|class| class.waits_for_consumer);
            match &claim.volume {
                Some(_) if claim.bound => claims.bound.push(claim),
                None if waits => claims.delayed.push(claim),
                _ => any_immediate = true,
            }
        }
        claims.delayed.sort_by_key(|claim| (claim.wants.size, &claim.meta.key));
        claims.delayed.dedup_by_key(|claim| &claim.meta.key);
        if any_immediate {
            Err(Reason::incurable("pod has unbound immediate PersistentVolumeClaims"))
        } else {
            Ok(claims)
        }
    }
}

fn check_usable(claim: &VolumeClaim, pod: &Pod, volume: &Volume) -> Result<(), String> {
    let name = &claim.meta.key.name;
    let is_own = claim.meta.controller.as_ref().is_some_and(|owner| owner.uid == pod.meta.uid);
    if claim.lost {
        let volume = claim.volume.as_deref().unwrap_or_default();
        Err(format!("persistentvolumeclaim {name:?} bound to non-existent persistentvolume {volume:?}"))
    } else if claim.meta.deleted.is_some() {
        Err(format!("persistentvolumeclaim {name:?} is being deleted"))
    } else if matches!(volume.source, VolumeSource::Ephemeral(_)) && !is_own {
        Err(format!("PVC {} was not created for pod {} (pod is not owner)", claim.meta.key, pod.key()))
    } else {
        Ok(())
    }
}

/// What the pod's delayed claims get if it runs on this node.
pub(crate) fn volume_choices(cluster: &Cluster, pod: &Pod, node: NodeId) -> Vec<VolumeChoice> {
    let delayed = Claims::of(cluster, pod).unwrap_or_default().delayed;
    Supply::for_claims(cluster, &delayed, &NodeSet::of(node)).choices
}

impl Plugin for VolumeBinding {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn points(&self) -> &'static [Point] {
        &[Point::PreFilter, Point::Filter, Point::PreScore, Point::Score, Point::Reserve, Point::PreBind]
    }

    fn pre_filter(&mut self, cluster: &Cluster, pod: &SizedPod, _: &mut Feasible) -> Result<(), Reason> {
        Claims::of(cluster, pod).map(drop)
    }

    fn filter(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &mut Feasible) {
        let claims = match Claims::of(cluster, pod) {
            Ok(claims) if claims.bound.is_empty() && claims.delayed.is_empty() => return,
            Ok(claims) => claims,
            Err(reason) => return nodes.exclude(cluster.node_set(), reason),
        };
        let (mut reaching, mut orphaned) = (nodes.nodes().clone(), NodeSet::default());
        for claim in claims.bound {
            match cluster.storage().volume_of(claim).map(|volume| &volume.nodes) {
                Some(Some(terms)) => reaching &= &cluster.nodes_reaching(terms),
                Some(None) => {}
                None => {
                    orphaned = reaching.clone();
                    break;
                }
            }
        }
        let supply = Supply::for_claims(cluster, &claims.delayed, nodes.nodes());
        let refusals = [
            (nodes.nodes().without(&reaching), "node(s) didn't match PersistentVolume's node affinity"),
            (supply.unserved, "node(s) didn't find available persistent volumes to bind"),
            (supply.out_of_space, "node(s) did not have enough free storage"),
            (orphaned, "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"),
        ];
        nodes.exclude_each(refusals.map(|(refused, text)| (refused, Reason::incurable(text))));
    }

    fn wakes(&self, change: Change<'_>) -> Wake {
        Wake::when(match change {
            // A pod that never got bound gives back the volumes that were promised to it.
            Change::PodLeft(left) => left.node.is_none() && !left.spec.volumes.is_empty(),
            other => matches!(other, Change::Object(kind) if Storage::holds(kind)),
        })
    }
}
