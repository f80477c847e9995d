//! The profile that Plimsoll serves when the configuration has none.

use super::plugins::{
    self, CapacityScheduling, Coscheduling, DevicePacking, LoadCeiling, NodeResourceTopologyMatch, NodeResourcesFit,
    PlacementPolicies, PodTopologySpread, Reservations, Strategy,
};
use super::{Point, Profile};
use crate::numa::ZoneStrategy;
use crate::object::Name;

impl Profile {
    /// Plimsoll's own profile: the stock filters, gangs, quotas, NUMA alignment, placement policies and a load
    /// ceiling, with scores that pack.
    pub fn packing(name: impl Into<Name>) -> Self {
        let mut profile = Self::empty(name)
            .with(Box::new(Coscheduling::default()), 1)
            .with(Box::new(CapacityScheduling::SHARING_FAIRLY), 1);
        for (plugin, weight) in plugins::stock() {
            // What a pod or a node asks for in so many words outweighs packing.
            let is_preference =
                ["TaintToleration", "NodeAffinity", "InterPodAffinity", "DynamicResources"].contains(&plugin.name());
            profile = profile.with(plugin, if is_preference { 4 * weight } else { weight });
        }
        let numa = NodeResourceTopologyMatch::new(ZoneStrategy::default(), Vec::new(), Reservations::Predicted);
        profile.enable(Point::Filter, Box::new(numa), 1);
        // An empty node is perfectly balanced, so this score would open nodes that packing is trying to leave shut.
        profile.disable(Point::Score, "NodeResourcesBalancedAllocation");
        profile.disable(Point::QueueSort, "PrioritySort");
        profile
            .with(Box::new(NodeResourcesFit::new(Strategy::MostAllocated, Vec::new())), 2)
            .with(Box::new(PodTopologySpread::sparing_accelerators()), 2)
            .with(Box::new(plugins::ReplicaSpread), 3)
            .with(Box::new(DevicePacking::default()), 6)
            .with(Box::new(LoadCeiling::default()), 1)
            .with(Box::new(PlacementPolicies), 20)
    }
}
