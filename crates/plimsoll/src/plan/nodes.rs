//! The part of a plan that adds and removes nodes.

use itertools::Itertools;
use plimsoll_core::engine::Engine;
use plimsoll_core::moves::Harm;
use plimsoll_core::nodes::{self, Inventory, NewNode, Priorities, Settings, Unremovable};
use plimsoll_core::object::{Name, ObjectKey};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::BTreeMap;

use super::Plan;

/// What is needed to plan nodes.
pub(crate) struct Groups {
    pub(crate) inventory: Inventory,
    pub(crate) settings: Settings,
    pub(crate) priorities: Priorities,
    /// What the prices rest on.
    pub(crate) assumptions: Vec<String>,
}

/// What goes with `scaleUp` and `scaleDown`.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NodeDetails {
    /// `None` if a group that changes has no price.
    pub(super) hourly_cost_change: Option<f64>,
    pub(super) removals: BTreeMap<Name, Removal>,
    /// Why each of the groups' other nodes stays.
    pub(super) kept: BTreeMap<Name, String>,
    /// Those of them that a single replica's budget pins.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pinned: BTreeMap<Name, Pinned>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) assumptions: Vec<String>,
    #[serde(skip)]
    pub(super) prices: BTreeMap<Name, f64>,
    /// The kept nodes that are under-used.
    #[serde(skip)]
    pub(super) blocked: Vec<Name>,
    #[serde(skip)]
    pub(super) plan: nodes::Plan,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Pinned {
    pod: String,
    monthly_cost: Option<f64>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Removal {
    pub(super) group: Name,
    /// Each evicted pod, with the existing node that its replacement would go to.
    pub(super) evictions: BTreeMap<String, Option<Name>>,
    /// The groups of the nodes that must be ready first.
    pub(super) replaced_by: Vec<Name>,
    /// The evicted pods whose replacements are ready first.
    pub(super) surges: Vec<String>,
    /// Its place in the queue for the disruption budget, from 1.
    pub(super) rank: usize,
    hourly_saving: Option<f64>,
    pub(super) harm: Harm,
    /// Why it goes whatever that saves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) outdated: Option<String>,
}

impl Plan {
    /// The node scaler's own plan, if there are node groups.
    pub(crate) fn of_nodes(&self) -> Option<&nodes::Plan> {
        self.nodes.as_ref().map(|details| &details.plan)
    }

    /// Adds what node scaling would do once the scheduler has placed what it can.
    pub(super) fn add_nodes(&mut self, engine: &mut Engine, groups: Groups) {
        let Groups { inventory, settings, priorities, assumptions } = groups;
        let mut survey = engine.survey(&inventory, settings);
        survey.set_priorities(priorities);
        let plan = survey.plan();
        self.settle_pods(&plan);

        let replacements = plan.removals.iter().flat_map(|removal| &removal.replacements);
        for NewNode { group, .. } in plan.additions.iter().chain(replacements).filter(|node| !node.on_order) {
            *self.scale_up.entry(group.clone()).or_default() += 1;
        }
        self.scale_down = plan.removals.iter().map(|removal| removal.node.clone()).sorted().collect();

        let prices = inventory.groups.iter().filter_map(|group| Some((group.id.clone(), group.hourly_price?)));
        let prices: BTreeMap<_, _> = prices.collect();
        let added = self.scale_up.iter().map(|(group, nodes)| Some(prices.get(group)? * f64::from(*nodes)));
        let removed = plan.removals.iter().map(|removal| Some(-prices.get(&removal.group)?));
        let describe = |removal: &nodes::Removal, rank| Removal {
            surges: removal.surges.iter().map(ToString::to_string).collect(),
            rank,
            hourly_saving: removal.hourly_saving,
            harm: removal.harm,
            outdated: removal.outdated.clone(),
            group: removal.group.clone(),
            evictions: removal.evictions.iter().map(|(pod, to)| (pod.to_string(), to.clone())).collect(),
            replaced_by: removal.replacements.iter().map(|node| node.group.clone()).collect(),
        };
        let is_blocked = |(_, stay): &&(Name, Unremovable)| {
            !matches!(stay, Unremovable::Busy(..) | Unremovable::Expected | Unremovable::TurnedOff)
        };
        self.nodes = Some(NodeDetails {
            hourly_cost_change: added.chain(removed).sum::<Option<f64>>().map(|sum| (sum * 1e6).round() / 1e6 + 0.0),
            removals: plan.removals.iter().zip(1..).map(|(it, rank)| (it.node.clone(), describe(it, rank))).collect(),
            pinned: plan
                .pinned
                .iter()
                .map(|it| (it.node.clone(), Pinned { pod: it.pod.to_string(), monthly_cost: it.monthly_cost }))
                .collect(),
            kept: plan.kept.iter().map(|(node, stay)| (node.clone(), stay.to_string())).collect(),
            blocked: plan.kept.iter().filter(is_blocked).map(|(node, _)| node.clone()).sorted().collect(),
            assumptions,
            prices,
            plan,
        });
    }

    fn settle_pods(&mut self, plan: &nodes::Plan) {
        let waiting = self.pods.iter_mut().filter(|pod| pod.node.is_none());
        let mut waiting: FxHashMap<_, _> =
            waiting.map(|pod| (ObjectKey::new(pod.namespace.clone(), pod.name.clone()), pod)).collect();
        let on_new = plan.additions.iter().flat_map(|node| node.pods.iter().map(|pod| (pod, None, Some(&node.group))));
        for (key, node, group) in on_new.chain(plan.placements.iter().map(|(pod, node)| (pod, Some(node), None))) {
            if let Some(pod) = waiting.remove(key) {
                (pod.node, pod.group, pod.message) = (node.cloned(), group.cloned(), None);
            }
        }
        for unhelped in &plan.unhelped {
            for pod in unhelped.pods.iter().filter_map(|key| waiting.remove(key)) {
                pod.message =
                    Some(format!("{} No node is added: {}.", pod.message.take().unwrap_or_default(), unhelped.why));
            }
        }
    }
}
