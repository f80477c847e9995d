//! Buying spot machines so that one interruption does not take too much, and an order does not hang on one type.

use itertools::Itertools;
use std::sync::Arc;

use super::catalogue::allows;
use super::market::{Market, Source, nominal_size};
use crate::cluster::{Cluster, SizedPod};
use crate::model::Model;
use crate::nodes::pool::INSTANCE_TYPE_LABEL;
use crate::nodes::survey::Round;
use crate::object::{ARCH_LABEL, Name, Node, PlacementPolicy, ZONE_LABEL, is_extended};

/// How much dearer a spot group counts once it holds its share. Others are then bought from, unless they cost so much more
/// that the risk is the better bargain.
pub(super) const CROWDING_PREMIUM: f64 = 1.5;
/// A group may always hold this much, which is eight cores and 32 GiB. Less would split a small cluster into tiny nodes.
const ALWAYS_ALLOWED: f64 = 12.0;
/// How many other types an order names.
const MOST_ALTERNATIVES: usize = 14;
/// How much more than the planned type another may cost.
const DEAREST_ALTERNATIVE: f64 = 1.3;

/// The [`nominal_size`] that one spot group may hold of a cluster that also has room for these pods.
pub(super) fn ceiling(cluster: &Cluster, round: &Round, pending: &[Arc<SizedPod>]) -> f64 {
    let share = round.settings.up.max_spot_share;
    if share >= 1.0 || round.fleet.groups.iter().filter(|group| group.is_spot && group.max_size > 0).nth(1).is_none() {
        return f64::INFINITY;
    }
    let sizes = cluster.nodes().map(|(_, node)| &node.capacity).chain(pending.iter().map(|pod| pod.requests()));
    (share * sizes.map(nominal_size).sum::<f64>()).max(ALWAYS_ALLOWED)
}

/// The instance types, cheapest first, that would do as well for the pods planned on a spot node of a pool.
pub(super) fn alternatives(market: &Market, group: usize, source: Source, pods: &[Arc<SizedPod>]) -> Vec<Name> {
    let (groups, price) = (market.groups(), market.price(group));
    let is_open = groups[group].is_spot && groups[group].pool.is_some() && source != Source::OnOrder;
    let Some(planned) = market.template_node(group).filter(|_| is_open) else { return Vec::new() };
    // A replacement has to save something whichever type comes, or it would be replaced in turn for ever.
    let dearest = match source {
        Source::Replacement => 1.0 + market.round.settings.down.min_replacement_saving / 2.0,
        _ => DEAREST_ALTERNATIVE,
    };
    let is_alike = |&other: &usize| {
        other != group
            && groups[other].is_spot
            && groups[other].pool == groups[group].pool
            && market.price(other) <= price * dearest
            && market.template_node(other).is_some_and(|node| can_stand_in(node, planned) && allows(node, pods))
            // Nothing says that another type has devices which the pods' claims would accept.
            && pods.iter().all(|pod| pod.spec.resource_claims.is_empty())
            && market.next_price(other) <= market.next_price(group) * dearest
            // The limits hold even if every machine of the round comes as this type.
            && market.available(other, source) as usize >= market.taken().max(1)
    };
    let cheapest = (0..groups.len()).filter(is_alike).sorted_by(|&a, &b| market.price(a).total_cmp(&market.price(b)));
    let types = cheapest.filter_map(|other| market.template_node(other)?.meta.labels.get(INSTANCE_TYPE_LABEL));
    let own = planned.meta.labels.get(INSTANCE_TYPE_LABEL);
    types.filter(|name| Some(*name) != own).unique().take(MOST_ALTERNATIVES).cloned().collect()
}

fn can_stand_in(node: &Node, planned: &Node) -> bool {
    let same = |key| node.meta.labels.get(key) == planned.meta.labels.get(key);
    planned.allocatable.fits_in(&node.allocatable)
        && node.allocatable.iter().all(|(name, _)| !is_extended(name) || planned.allocatable.get(name) > 0)
        && same(ZONE_LABEL)
        && same(ARCH_LABEL)
}

/// Runs `work` as if the pods' BestEffort placement policies were Strict. A score can only choose among the nodes that
/// there are, so buying by price alone would leave it nothing but spot. Returns `None` if they have no such policy.
pub(super) fn with_strict_policies<T>(
    model: &mut Model,
    pods: &[Arc<SizedPod>],
    work: impl FnOnce(&mut Model) -> T,
) -> Option<T> {
    let policies = pods.iter().flat_map(|pod| model.cluster().placement_policies(pod)).filter(|it| !it.strict);
    let policies = policies.unique_by(|it| &it.meta.key).cloned().collect_vec();
    if policies.is_empty() {
        return None;
    }
    policies.iter().for_each(|it| model.cluster_mut().apply(PlacementPolicy { strict: true, ..it.clone() }));
    let outcome = work(model);
    policies.into_iter().for_each(|policy| model.cluster_mut().apply(policy));
    Some(outcome)
}
