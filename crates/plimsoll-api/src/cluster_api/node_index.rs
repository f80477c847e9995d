//! Finding the node that a machine has become.

use plimsoll_core::object::{Name, Node};
use rustc_hash::FxHashMap;
use std::sync::Arc;

use super::{Object, namespace};

/// What ties a machine to a node, the weakest first. Other clusters' nodes may share names, and parts of ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tie {
    Name,
    /// One provider id is a shorter form of the other.
    ShortId,
    /// The whole provider id, or the annotations that Cluster API puts on a node.
    Exact,
}

#[derive(Default)]
pub(super) struct NodeIndex<'a> {
    by_name: FxHashMap<&'a str, &'a Node>,
    by_id: FxHashMap<&'a str, &'a Node>,
    by_end_of_id: FxHashMap<&'a str, Vec<&'a Node>>,
    by_machine: FxHashMap<(&'a str, &'a str), &'a Node>,
}

impl<'a> NodeIndex<'a> {
    pub(super) fn new(nodes: &'a [Arc<Node>], group: &str) -> Self {
        let keys = [format!("{group}/cluster-namespace"), format!("{group}/machine")];
        let mut index = Self::default();
        for node in nodes {
            index.by_name.insert(node.name(), node);
            if !node.provider_id.is_empty() {
                index.by_id.insert(&node.provider_id, node);
                index.by_end_of_id.entry(end(&node.provider_id)).or_default().push(node);
            }
            if let [Some(namespace), Some(machine)] = keys.each_ref().map(|key| node.meta.annotations.get(key)) {
                index.by_machine.insert((namespace, machine), node);
            }
        }
        index
    }

    pub(super) fn named(&self, name: &str) -> Option<&'a Node> {
        self.by_name.get(name).copied()
    }

    pub(super) fn with_id(&self, id: &str) -> Option<(&'a Node, Tie)> {
        let is_alike = |node: &&&Node| is_short_for(id, &node.provider_id) || is_short_for(&node.provider_id, id);
        let alike = || Some((*self.by_end_of_id.get(end(id))?.iter().find(is_alike)?, Tie::ShortId));
        self.by_id.get(id).map(|&node| (node, Tie::Exact)).or_else(alike)
    }

    pub(super) fn of_machine(&self, machine: &Object) -> Option<(&'a Node, Tie)> {
        let annotated = self.by_machine.get(&(namespace(machine), machine.metadata.name.as_deref()?));
        let referred = node_ref(machine);
        annotated.map(|&node| (node, Tie::Exact)).or_else(|| match &machine.spec.provider_id {
            Some(id) => self.with_id(id).filter(|(node, _)| referred.is_none_or(|name| name == node.name())),
            None => Some((self.named(referred?)?, Tie::Name)),
        })
    }
}

/// The node that a Machine has registered as, in whichever cluster.
pub(super) fn node_ref(machine: &Object) -> Option<&Name> {
    Some(&machine.status.as_ref()?.node_ref.as_ref()?.name).filter(|name| !name.is_empty())
}

/// The part of a provider id that every form of it has. In an Azure scale set the last part is only an index.
fn end(id: &str) -> &str {
    id.find("virtualMachineScaleSets").map_or_else(|| id.rsplit('/').next().unwrap_or(id), |start| &id[start..])
}

/// Whether `short` only leaves parts of `long` out, as `aws:////i-1` does of `aws:///eu-west-1a/i-1`.
fn is_short_for(short: &str, long: &str) -> bool {
    let mut parts = long.split('/');
    short.split('/').filter(|part| !part.is_empty()).all(|part| parts.any(|known| known.eq_ignore_ascii_case(part)))
}
