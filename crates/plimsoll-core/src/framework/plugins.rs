//! The plugins, each under the name that a KubeSchedulerConfiguration knows it by.

mod balanced_allocation;
mod built_in;
mod capacity_scheduling;
mod coscheduling;
mod default_preemption;
mod device_packing;
mod dynamic_resources;
mod formula;
mod image_locality;
mod inter_pod_affinity;
mod load_ceiling;
mod load_variation_risk_balancing;
mod measured;
mod node_affinity;
mod node_declared_features;
mod node_name;
mod node_ports;
mod node_resource_topology_match;
mod node_resources_allocatable;
mod node_resources_fit;
mod node_unschedulable;
mod node_volume_limits;
mod placement_policy;
mod pod_topology_spread;
mod precision;
mod replica_spread;
mod taint_toleration;
mod target_load_packing;
mod tiers;
mod utilisation;
mod volume_binding;
mod volume_restrictions;
mod volume_zone;

pub use balanced_allocation::NodeResourcesBalancedAllocation;
pub use capacity_scheduling::CapacityScheduling;
pub use coscheduling::{Coscheduling, GangScheduling};
pub use default_preemption::DefaultPreemption;
pub use device_packing::DevicePacking;
pub use dynamic_resources::DynamicResources;
pub use inter_pod_affinity::InterPodAffinity;
pub use load_ceiling::LoadCeiling;
pub use load_variation_risk_balancing::LoadVariationRiskBalancing;
pub use node_affinity::NodeAffinity;
pub use node_resource_topology_match::{ForeignPods, NodeResourceTopologyMatch, Reservations};
pub use node_resources_allocatable::NodeResourcesAllocatable;
pub use node_resources_fit::{NodeResourcesFit, ScoreCurve, Strategy};
pub use placement_policy::PlacementPolicies;
pub use pod_topology_spread::PodTopologySpread;
pub use replica_spread::ReplicaSpread;
pub use target_load_packing::TargetLoadPacking;
pub use volume_binding::VolumeBinding;
pub(crate) use volume_binding::volume_choices;

use super::Plugin;

/// A score for each whole percentage of utilisation.
#[deprecated(note = "renamed to `ScoreCurve`")]
pub type Shape = ScoreCurve;

/// kube-scheduler's default plugins, in its order, with their default settings and weights.
pub fn stock() -> Vec<(Box<dyn Plugin>, i32)> {
    vec![
        (Box::new(built_in::SCHEDULING_GATES), 1),
        (Box::new(built_in::PRIORITY_SORT), 1),
        (Box::new(node_unschedulable::NodeUnschedulable), 1),
        (Box::new(node_name::NodeName), 1),
        (Box::new(taint_toleration::TaintToleration::default()), 3),
        (Box::new(NodeAffinity::default()), 2),
        (Box::new(node_ports::NodePorts), 1),
        (Box::new(NodeResourcesFit::default()), 1),
        (Box::new(volume_restrictions::VolumeRestrictions), 1),
        (Box::new(node_volume_limits::NodeVolumeLimits), 1),
        (Box::new(VolumeBinding::default()), 1),
        (Box::new(volume_zone::VolumeZone), 1),
        (Box::new(PodTopologySpread::default()), 2),
        (Box::new(InterPodAffinity::default()), 2),
        (Box::new(DynamicResources::default()), 2),
        (Box::new(DefaultPreemption::default()), 1),
        (Box::new(NodeResourcesBalancedAllocation::default()), 1),
        (Box::new(image_locality::ImageLocality), 1),
        (Box::new(built_in::DEFAULT_BINDER), 1),
        (Box::new(node_declared_features::NodeDeclaredFeatures), 1),
        (Box::new(GangScheduling), 1),
    ]
}
