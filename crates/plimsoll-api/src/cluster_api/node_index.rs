//! Finding the node that a machine has become.

use plimsoll_core::object::{Name, Node};
use rustc_hash::FxHashMap;
use std::sync::Arc;

use super::{Object, namespace};

#[derive(Default)]
pub(super) struct NodeIndex<'a> {
    by_provider_id: FxHashMap<&'a str, &'a Name>,
    by_machine: FxHashMap<(&'a str, &'a str), &'a Name>,
    provider_ids: FxHashMap<&'a Name, &'a Name>,
}

impl<'a> NodeIndex<'a> {
    pub(super) fn new(nodes: &'a [Arc<Node>], group: &str) -> Self {
        let keys = [format!("{group}/cluster-namespace"), format!("{group}/machine")];
        let mut index = Self::default();
        for node in nodes {
            index.provider_ids.insert(node.name(), &node.provider_id);
            if !node.provider_id.is_empty() {
                index.by_provider_id.insert(comparable(&node.provider_id), node.name());
            }
            if let [Some(namespace), Some(machine)] = keys.each_ref().map(|key| node.meta.annotations.get(key)) {
                index.by_machine.insert((namespace, machine), node.name());
            }
        }
        index
    }

    pub(super) fn with_id(&self, provider_id: &str) -> Option<Name> {
        self.by_provider_id.get(comparable(provider_id)).map(|&name| name.clone())
    }

    pub(super) fn of_machine(&self, machine: &Object) -> Option<Name> {
        let provider_id = machine.spec.provider_id.as_ref();
        let annotated = || {
            let name = self.by_machine.get(&(namespace(machine), machine.metadata.name.as_deref()?))?;
            Some((*name).clone())
        };
        // A management cluster serves many clusters, whose nodes may share names, so a name must not overrule an id.
        let referred = || {
            let name = &machine.status.as_ref()?.node_ref.as_ref()?.name;
            let rival = self.provider_ids.get(name).is_some_and(|id| !id.is_empty() && provider_id.is_some());
            (!rival).then(|| name.clone())
        };
        provider_id.and_then(|id| self.with_id(id)).or_else(annotated).or_else(referred)
    }
}

/// The part of a provider id on which a Machine and its Node agree. In an Azure scale set the last part is only an index.
fn comparable(provider_id: &str) -> &str {
    if provider_id.contains("virtualMachineScaleSets") {
        return provider_id;
    }
    provider_id.rsplit('/').next().unwrap_or(provider_id)
}
