//! All by which some pods, or the expanders, tell groups apart beside size and price.

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHasher};
use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;

use crate::cluster::{Cluster, SizedPod};
use crate::nodes::expander::Expander;
use crate::nodes::scale_up::market::Market;
use crate::object::{Name, NodeConstraints, ZONE_LABEL};

/// The groups whose templates meet each constraint; `None` where that is all of them or none.
pub(super) type Subsets = FxHashMap<NodeConstraints, Option<Rc<FixedBitSet>>>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Distinctions {
    /// The groups that a pod's selectors and tolerations allow, and those on one side of a placement policy.
    subsets: Vec<Rc<FixedBitSet>>,
    /// The topology keys of the pods' spreading, affinity and volumes.
    keys: Vec<Name>,
    /// Whether they may need devices that drivers publish, in which any two groups can differ.
    by_devices: bool,
}

impl Distinctions {
    pub(super) fn of<'a>(
        cluster: &Cluster,
        market: &Market,
        pods: impl Iterator<Item = &'a Arc<SizedPod>> + Clone,
    ) -> Self {
        let own = pods.clone().map(|pod| &pod.spec.nodes).unique().map(|it| subset(market, it));
        let sides = pods.clone().flat_map(|pod| cluster.placement_policies(pod)).map(|it| &it.nodes).unique();
        let sides = sides.map(|selector| {
            let tolerations = vec![Default::default()];
            subset(market, &NodeConstraints { selector: selector.clone(), tolerations, required: None })
        });
        let keys_of = |pod: &'a SizedPod| {
            let affinity = pod.spec.affinity.iter().map(|it| it.term.topology_key.as_str());
            let spread = pod.spec.spread.iter().map(|it| it.topology_key.as_str());
            affinity.chain(spread).chain(pod.claims().next().map(|_| ZONE_LABEL))
        };
        let by_devices = pods.clone().any(|pod| cluster.wants_devices(pod));
        let keys = pods.flat_map(|pod| keys_of(pod)).sorted().dedup().map(Name::from);
        Self {
            subsets: own.chain(sides).flatten().sorted().dedup().collect(),
            keys: keys.filter(|key| !market.is_per_node(key)).collect(),
            by_devices,
        }
    }

    /// Equal for the groups that cannot be told apart.
    pub(super) fn class(&self, market: &Market, group: usize) -> u64 {
        let (node, mut hasher) = (market.template_node(group), FxHasher::default());
        self.subsets.iter().for_each(|subset| subset.contains(group).hash(&mut hasher));
        self.keys.iter().for_each(|key| node.and_then(|node| node.meta.labels.get(key)).hash(&mut hasher));
        (self.by_devices && market.has_devices(group)).then_some(group).hash(&mut hasher);
        let is_ranked = market.round.settings.up.expanders.contains(&Expander::Priority);
        let priority = is_ranked.then(|| market.round.priorities.of(&market.groups()[group].id));
        (market.weight(group), priority).hash(&mut hasher);
        hasher.finish()
    }
}

/// See [`Subsets`].
pub(super) fn subset(market: &Market, constraints: &NodeConstraints) -> Option<Rc<FixedBitSet>> {
    let known = &mut market.findings.borrow_mut().subsets;
    if let Some(subset) = known.get(constraints) {
        return subset.clone();
    }
    let (mut subset, mut is_all) = (FixedBitSet::with_capacity(market.groups().len()), true);
    for (group, node) in (0..subset.len()).filter_map(|group| Some((group, market.template_node(group)?))) {
        subset.set(group, constraints.selects(node) && constraints.tolerates(node));
        is_all &= subset.contains(group);
    }
    let subset = (!is_all && !subset.is_clear()).then(|| Rc::new(subset));
    known.insert(constraints.clone(), subset.clone());
    subset
}
