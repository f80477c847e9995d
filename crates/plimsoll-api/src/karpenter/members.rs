//! Which group each of a pool's machines is in, and how it is doing.

use jiff::Timestamp;
use plimsoll_core::nodes::{Instance, InstanceState, NodeGroup};
use plimsoll_core::object::{Labels, Name, Node, POOL_LABEL};
use rustc_hash::FxHashMap;
use std::sync::Arc;

use super::{NodeClaim, Offering, Scope};
use crate::machines::{CapacityType, Machine};

#[derive(Clone)]
pub(super) struct Member {
    /// With no variant, which takes the pool to tell.
    pub offering: Offering,
    pub labels: Labels,
    pub instance: Instance,
    outdated: Option<String>,
}

impl Member {
    pub(super) fn join(self, group: &mut NodeGroup) {
        group.target_size += u32::from(self.instance.state != InstanceState::Deleting);
        group.outdated.extend(self.outdated.map(|why| (self.instance.id.clone(), why)));
        group.instances.push(self.instance);
    }
}

/// The claims, and the nodes that have a pool's label and no claim.
pub(super) fn by_pool(
    claims: Option<&[Arc<NodeClaim>]>,
    nodes: &[Arc<Node>],
    scope: Scope,
    now: Timestamp,
) -> FxHashMap<Name, Vec<Member>> {
    let mut unclaimed: FxHashMap<_, _> = nodes.iter().map(|node| (node.name(), node)).collect();
    let known = nodes.iter().filter(|node| !node.provider_id.is_empty());
    let by_provider_id: FxHashMap<_, _> = known.map(|node| (&node.provider_id, node.name())).collect();
    let mut pools = FxHashMap::<Name, Vec<Member>>::default();
    for claim in claims.unwrap_or_default() {
        let name = by_provider_id.get(&claim.status.provider_id).copied().unwrap_or(&claim.status.node_name);
        let node = unclaimed.remove(name);
        let on_node = node.iter().flat_map(|node| node.meta.labels.iter()).map(|(key, value)| (&**key, &**value));
        let on_claim = claim.metadata.labels.iter().flatten().map(|(key, value)| (&**key, &**value));
        let labels: Labels = on_node.chain(on_claim).collect();
        // Until a machine is there it counts as what was ordered, although a spot order names other types too.
        let Some(offering) = claim.ordered_as().filter(|_| node.is_none()).or_else(|| offering(&labels)) else {
            continue;
        };
        let instance = Instance { id: claim.name(), node: node.map(|it| it.name().clone()), state: claim.state(now) };
        let outdated = claim.outdated(now).filter(|_| scope != Scope::All);
        pools.entry(offering.pool.clone()).or_default().push(Member { offering, labels, instance, outdated });
    }
    for node in nodes.iter().filter(|node| unclaimed.contains_key(node.name())) {
        let Some(offering) = offering(&node.meta.labels) else { continue };
        let state = match scope {
            _ if node.meta.deleted.is_some() => InstanceState::Deleting,
            Scope::HandedOver => InstanceState::Protected("it has no NodeClaim".into()),
            _ => InstanceState::Alive,
        };
        let instance = Instance { id: node.name().clone(), node: Some(node.name().clone()), state };
        let member = Member { offering, labels: node.meta.labels.clone(), instance, outdated: None };
        pools.entry(member.offering.pool.clone()).or_default().push(member);
    }
    pools
}

fn offering(labels: &Labels) -> Option<Offering> {
    let unknown = Machine { instance_type: "unknown", capacity_type: CapacityType::of(labels), zone: None };
    let Machine { instance_type, capacity_type, zone } = Machine::of(labels).unwrap_or(unknown);
    let (pool, zone) = (labels.get(POOL_LABEL)?.clone(), zone.map(Name::from));
    Some(Offering { pool, instance_type: instance_type.into(), zone, capacity_type, variant: Name::default() })
}
