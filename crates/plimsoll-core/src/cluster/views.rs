//! Cached questions about nodes themselves, shared by every plugin and profile.

use std::{borrow::Borrow, cell::RefCell, hash::Hash, sync::Arc};

use super::{Cluster, Memo, NodeSet, Topology};
use crate::object::{Name, Node, NodeConstraints, NodeSelector, Operator, Requirement, Selector, Toleration};

/// Rows are handed out in an `Arc`, so that a caller can hold several while asking for more.
type Masks<K> = RefCell<Memo<K, Arc<NodeSet>>>;

#[derive(Clone, Debug, Default)]
pub(super) struct Views {
    labelled: Masks<Selector>,
    selected: Masks<NodeSelector>,
    tolerated: Masks<Vec<Toleration>>,
    cordoned: Masks<()>,
    removed: Masks<()>,
    declaring: Masks<Vec<Name>>,
    topologies: RefCell<Memo<Name, Arc<Topology>>>,
}

impl Cluster {
    /// The nodes whose labels match.
    pub fn nodes_labelled(&self, selector: &Selector) -> Arc<NodeSet> {
        self.mask(&self.views.labelled, selector, |node| selector.matches(&node.meta.labels))
    }

    /// The nodes that match any of the terms.
    pub(crate) fn nodes_selected(&self, terms: &NodeSelector) -> Arc<NodeSet> {
        self.mask(&self.views.selected, terms, |node| terms.matches(node))
    }

    /// The nodes that meet a pod's node selector and required affinity.
    pub(crate) fn nodes_allowed(&self, constraints: &NodeConstraints) -> Arc<NodeSet> {
        let labelled = self.nodes_labelled(&constraints.selector);
        match &constraints.required {
            Some(terms) => Arc::new(labelled.and(&self.nodes_selected(terms))),
            None => labelled,
        }
    }

    /// The nodes with no taint that keeps a pod with these tolerations off.
    pub(crate) fn nodes_tolerated(&self, tolerations: &[Toleration]) -> Arc<NodeSet> {
        self.mask(&self.views.tolerated, tolerations, |node| !node.taints.iter().any(|t| t.forbids(tolerations)))
    }

    pub(crate) fn nodes_declaring(&self, features: &[Name]) -> Arc<NodeSet> {
        self.mask(&self.views.declaring, features, |node| node.declares(features))
    }

    pub(crate) fn nodes_cordoned(&self) -> Arc<NodeSet> {
        self.mask(&self.views.cordoned, &(), |node| node.unschedulable)
    }

    /// See [`Node::is_being_removed_by_karpenter`].
    pub(crate) fn nodes_being_removed(&self) -> Arc<NodeSet> {
        self.mask(&self.views.removed, &(), Node::is_being_removed_by_karpenter)
    }

    /// Whether any node has this label.
    pub(crate) fn has_label(&self, key: &str) -> bool {
        let exists = Requirement { key: key.into(), operator: Operator::Exists, values: Vec::new() };
        !self.nodes_labelled(&Selector::from_iter([exists])).is_empty()
    }

    /// As [`Self::nodes_selected`], for terms that are too many to cache: each local volume has its own.
    pub(crate) fn nodes_reaching(&self, terms: &NodeSelector) -> NodeSet {
        let mut nodes = NodeSet::default();
        // A volume's terms are matched against labels alone, so one that is only about names matches nothing.
        for term in terms.0.iter().filter(|term| !term.labels.is_empty()) {
            nodes |= &self.nodes_reaching_labels(&term.labels);
        }
        nodes
    }

    /// As [`Self::nodes_labelled`], for selectors that are too many to cache.
    pub(crate) fn nodes_reaching_labels(&self, selector: &Selector) -> NodeSet {
        let mut nodes = self.node_set().clone();
        for requirement in selector.requirements() {
            if requirement.operator == Operator::In {
                let (topology, mut listed) = (self.topology(&requirement.key), NodeSet::default());
                requirement
                    .values
                    .iter()
                    .filter_map(|value| topology.nodes_with(value))
                    .for_each(|some| listed |= some);
                nodes &= &listed;
            } else {
                nodes &= &self.nodes_labelled(&Selector::from_iter([requirement.clone()]));
            }
        }
        nodes
    }

    /// The nodes grouped by their value for a label.
    pub(crate) fn topology(&self, key: &Name) -> Arc<Topology> {
        let mut topologies = self.views.topologies.borrow_mut();
        topologies.get(key, self.node_changes(), |row, changed| Arc::make_mut(row).repair(self, key, changed)).clone()
    }

    fn mask<K, Q>(&self, masks: &Masks<K>, key: &Q, test: impl Fn(&Node) -> bool) -> Arc<NodeSet>
    where
        K: Borrow<Q> + Clone + Eq + Hash,
        Q: ToOwned<Owned = K> + Eq + Hash + ?Sized,
    {
        let mut masks = masks.borrow_mut();
        let mask = masks.get(key, self.node_changes(), |mask, changed| {
            let mask = Arc::make_mut(mask);
            changed.ids(self.width()).for_each(|id| mask.set(id, self.node(id).is_some_and(|node| test(node))));
        });
        mask.clone()
    }
}
