//! NodeAffinity: node selectors, and required and preferred node affinity.

use super::tiers::Tiers;
use crate::cluster::{Cluster, Memo, NodeSet, SizedPod};
use crate::framework::{Change, Feasible, Plugin, Point, Reason, Scores, Wake};
use crate::object::{Name, Node, NodeSelector, NodeTerm, Operator, Pod, PreferredNodes};

/// Matches pods to nodes by the nodes' labels.
#[derive(Clone, Debug, Default)]
pub struct NodeAffinity {
    added_required: Option<NodeSelector>,
    added_preferred: Vec<PreferredNodes>,
    preferences: Memo<Vec<PreferredNodes>, Tiers>,
}

impl NodeAffinity {
    /// With an `addedAffinity`, which applies to every pod on top of its own.
    pub fn adding(required: Option<NodeSelector>, preferred: Vec<PreferredNodes>) -> Self {
        Self { added_required: required, added_preferred: preferred, preferences: Memo::default() }
    }
}

/// The only nodes that a pod could run on, if each of its terms names them, as a DaemonSet's do.
fn pinned_names(pod: &Pod) -> Option<Vec<&Name>> {
    fn named_by(term: &NodeTerm) -> Option<impl Iterator<Item = &Name>> {
        let lists = term.name.requirements().iter().filter(|name| name.operator == Operator::In);
        let first = lists.clone().next()?;
        Some(first.values.iter().filter(move |name| lists.clone().all(|list| list.values.contains(name))))
    }
    let terms = &pod.spec.nodes.required.as_ref().filter(|terms| !terms.0.is_empty())?.0;
    terms.iter().try_fold(Vec::new(), |mut names, term| {
        names.extend(named_by(term)?);
        Some(names)
    })
}

impl Plugin for NodeAffinity {
    fn name(&self) -> &'static str {
        "NodeAffinity"
    }

    fn points(&self) -> &'static [Point] {
        &[Point::PreFilter, Point::Filter, Point::PreScore, Point::Score]
    }

    fn pre_filter(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &mut Feasible) -> Result<(), Reason> {
        let Some(names) = pinned_names(pod) else { return Ok(()) };
        if names.is_empty() {
            return Err(Reason::incurable("pod affinity terms conflict"));
        }
        let named = names.into_iter().filter_map(|name| cluster.node_id(name)).collect();
        nodes.keep(&named, Reason::incurable("node(s) didn't satisfy plugin(s) [NodeAffinity]"));
        Ok(())
    }

    fn filter(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &mut Feasible) {
        if let Some(added) = &self.added_required {
            let reason = Reason::incurable("node(s) didn't match scheduler-enforced node affinity");
            nodes.keep(&cluster.nodes_selected(added), reason);
        }
        let constraints = &pod.spec.nodes;
        let mismatch = || Reason::incurable("node(s) didn't match Pod's node affinity/selector");
        if pinned_names(pod).is_some() {
            // Each such pod has terms of its own, so a cached mask would be built for one use.
            let selects = |node| cluster.node(node).is_some_and(|node| constraints.selects(node));
            nodes.retain(|node| selects(node).then_some(()).ok_or_else(mismatch));
        } else if !constraints.selector.is_empty() || constraints.required.is_some() {
            nodes.keep(&cluster.nodes_allowed(constraints), mismatch());
        }
    }

    fn score(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &NodeSet, scores: &mut Scores) {
        let (own, added) = (&pod.spec.preferred_nodes, &self.added_preferred);
        if own.is_empty() && added.is_empty() {
            return;
        }
        let tiers = self.preferences.get(own, cluster.node_changes(), |tiers, changed| {
            tiers.repair(cluster, changed, |node| {
                let met = own.iter().chain(added).filter(|preferred| preferred.term.matches(node));
                met.map(|preferred| i64::from(preferred.weight)).sum()
            });
        });
        tiers.award(nodes, scores, 1);
    }

    fn wakes(&self, _: Change<'_>) -> Wake {
        Wake::Nobody
    }

    fn rules_out(&self, pod: &Pod, node: &Node) -> bool {
        !pod.spec.nodes.selects(node) || self.added_required.as_ref().is_some_and(|added| !added.matches(node))
    }
}
