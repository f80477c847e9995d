//! Nodes grouped into domains by one label.

use rustc_hash::FxHashMap;
use slab::Slab;

use super::{Changed, Cluster, Members, NodeId, NodeSet};
use crate::object::Name;

/// The domains of one topology key, each known by a small index.
#[derive(Clone, Debug, Default)]
pub(crate) struct Topology {
    domain_of: Vec<Option<u32>>,
    domains: Slab<(Name, Members)>,
    by_value: FxHashMap<Name, u32>,
    labelled: NodeSet,
}

impl Topology {
    /// The nodes that have the key.
    pub(crate) fn labelled(&self) -> &NodeSet {
        &self.labelled
    }

    /// How many domains there are.
    pub(crate) fn len(&self) -> usize {
        self.domains.len()
    }

    pub(crate) fn domain_of(&self, node: NodeId) -> Option<usize> {
        self.domain_of.get(node.index())?.map(|domain| domain as usize)
    }

    pub(crate) fn members(&self, domain: usize) -> &Members {
        &self.domains[domain].1
    }

    pub(crate) fn nodes_with(&self, value: &str) -> Option<&Members> {
        self.by_value.get(value).map(|&domain| self.members(domain as usize))
    }

    /// How many domains have any of these nodes.
    pub(crate) fn domains_among(&self, nodes: &NodeSet) -> usize {
        if self.domains.len() == self.labelled.len() {
            self.labelled.and(nodes).len()
        } else {
            self.domains.iter().filter(|(_, (_, members))| members.intersects(nodes)).count()
        }
    }

    /// Every node that shares a domain with one of these.
    pub(crate) fn around(&self, nodes: impl Iterator<Item = NodeId>) -> NodeSet {
        let mut near = NodeSet::none_of(&self.labelled);
        for node in nodes {
            if let Some(domain) = self.domain_of(node).filter(|_| !near.contains(node)) {
                near |= self.members(domain);
            }
        }
        near
    }

    pub(super) fn repair(&mut self, cluster: &Cluster, key: &str, changed: Changed<'_>) {
        if let Changed::All = changed {
            *self = Self::default();
        }
        self.domain_of.resize(cluster.width(), None);
        for id in changed.ids(cluster.width()) {
            self.remove(id);
            if let Some(value) = cluster.node(id).and_then(|node| node.meta.labels.get(key)) {
                self.insert(id, value);
            }
        }
    }

    fn insert(&mut self, node: NodeId, value: &Name) {
        let new_domain = || self.domains.insert((value.clone(), Members::default())) as u32;
        let domain = *self.by_value.entry(value.clone()).or_insert_with(new_domain);
        self.domains[domain as usize].1.insert(node);
        self.domain_of[node.index()] = Some(domain);
        self.labelled.set(node, true);
    }

    fn remove(&mut self, node: NodeId) {
        let Some(domain) = self.domain_of[node.index()].take() else { return };
        self.labelled.set(node, false);
        let members = &mut self.domains[domain as usize].1;
        members.remove(node);
        if members.is_empty() {
            self.by_value.remove(&self.domains.remove(domain as usize).0);
        }
    }
}
