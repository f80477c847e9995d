//! Making a plugin from its name and its `args`.

mod extra;
mod load_aware;
mod stock;

use plimsoll_core::scheduling::{Plugin, plugins};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::decode::{InvalidField, decode_value};

/// The `args` of one plugin.
trait Args: DeserializeOwned {
    /// Checks what the types do not, and makes the plugin.
    fn build(self) -> Result<Box<dyn Plugin>, InvalidField>;
}

type Built = Result<Box<dyn Plugin>, InvalidField>;
type Builder = fn(Value) -> Built;

fn from<A: Args>(args: Value) -> Result<Box<dyn Plugin>, InvalidField> {
    decode_value::<A>(args)?.build()
}

/// The plugins that take args or are not among the stock ones.
const BUILDERS: &[(&str, Builder)] = &[
    ("DefaultPreemption", from::<stock::DefaultPreemptionArgs>),
    ("DynamicResources", from::<stock::DynamicResourcesArgs>),
    ("InterPodAffinity", from::<stock::InterPodAffinityArgs>),
    ("NodeAffinity", from::<stock::NodeAffinityArgs>),
    ("NodeResourcesBalancedAllocation", from::<stock::BalancedAllocationArgs>),
    ("NodeResourcesFit", from::<stock::FitArgs>),
    ("PodTopologySpread", from::<stock::PodTopologySpreadArgs>),
    ("VolumeBinding", from::<stock::VolumeBindingArgs>),
    ("CapacityScheduling", from::<extra::CapacitySchedulingArgs>),
    ("Coscheduling", from::<extra::CoschedulingArgs>),
    ("DevicePacking", extra::plain::<plugins::DevicePacking>),
    ("LoadCeiling", from::<load_aware::LoadCeilingArgs>),
    ("LoadVariationRiskBalancing", from::<load_aware::LoadVariationRiskBalancingArgs>),
    ("NodeResourceTopologyMatch", from::<extra::TopologyMatchArgs>),
    ("NodeResourcesAllocatable", from::<extra::AllocatableArgs>),
    ("ReplicaSpread", extra::plain::<plugins::ReplicaSpread>),
    ("TargetLoadPacking", from::<load_aware::TargetLoadPackingArgs>),
    ("placementpolicy", extra::plain::<plugins::PlacementPolicies>),
];

/// Errors are relative to the entry that has the `name` and the `args`.
pub(super) fn build(name: &str, mut args: Map<String, Value>) -> Result<Box<dyn Plugin>, InvalidField> {
    args.remove("apiVersion");
    if args.remove("kind").is_some_and(|kind| kind != format!("{name}Args")) {
        return Err(InvalidField::new("args.kind", format!("it must be {name}Args")));
    }
    let about_plugin =
        |error: InvalidField| InvalidField { problem: format!("{} ({name})", error.problem), ..error.within("args") };
    if let Some((_, builder)) = BUILDERS.iter().find(|(known, _)| *known == name) {
        return builder(args.into()).map_err(about_plugin);
    }
    match (stock_plugin(name), args.keys().next()) {
        (Some(plugin), None) => Ok(plugin),
        (Some(_), Some(key)) => Err(about_plugin(InvalidField::new(key, "the plugin takes no args"))),
        (None, _) => Err(unknown(name)),
    }
}

fn stock_plugin(name: &str) -> Option<Box<dyn Plugin>> {
    plugins::stock().into_iter().map(|(plugin, _)| plugin).find(|plugin| plugin.name() == name)
}

fn unknown(name: &str) -> InvalidField {
    let stock = plugins::stock();
    let mut known = stock.iter().map(|(plugin, _)| plugin.name()).chain(BUILDERS.iter().map(|(known, _)| *known));
    let hint = known.find(|known| known.eq_ignore_ascii_case(name)).map(|meant| format!(": write {meant}"));
    InvalidField::new("name", format!("the plugin {name:?} is unknown or not supported{}", hint.unwrap_or_default()))
}
