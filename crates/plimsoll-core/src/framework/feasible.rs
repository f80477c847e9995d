//! The nodes still open to a pod, as the filters narrow them.

use std::borrow::Cow;

use super::Rejection;
use crate::cluster::{NodeId, NodeSet};

/// Why a pod cannot run somewhere.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reason {
    /// Worded to follow a count of nodes, as in `3 Insufficient cpu`.
    pub text: Cow<'static, str>,
    /// Whether deleting pods from the node might change the answer.
    pub curable: bool,
    /// Whether a filter has failed, rather than said no.
    pub(crate) is_error: bool,
}

impl Reason {
    /// A reason that preemption might remove.
    pub fn curable(text: impl Into<Cow<'static, str>>) -> Self {
        Self { text: text.into(), curable: true, is_error: false }
    }

    /// A reason that it cannot.
    pub fn incurable(text: impl Into<Cow<'static, str>>) -> Self {
        Self { text: text.into(), curable: false, is_error: false }
    }

    pub(crate) fn error(text: String) -> Self {
        Self { is_error: true, ..Self::incurable(text) }
    }
}

/// The nodes that have passed the filters so far.
///
/// Reasons are recorded only on a second run, made once a pod is known to fit nowhere.
#[derive(Debug)]
pub struct Feasible {
    pub(super) nodes: NodeSet,
    pub(super) plugin: &'static str,
    pub(super) rejections: Option<Vec<Rejection>>,
}

impl Feasible {
    /// The nodes that are left.
    pub fn nodes(&self) -> &NodeSet {
        &self.nodes
    }

    /// Whether reasons are being recorded. If not, a filter may skip working out which of several applies.
    pub fn wants_reasons(&self) -> bool {
        self.rejections.is_some()
    }

    /// Removes the nodes that are not in `allowed`.
    pub fn keep(&mut self, allowed: &NodeSet, reason: Reason) {
        if self.wants_reasons() {
            self.record(self.nodes.without(allowed), reason);
        }
        self.nodes &= allowed;
    }

    /// Removes the nodes in `refused`.
    pub fn exclude(&mut self, refused: &NodeSet, reason: Reason) {
        if self.wants_reasons() {
            self.record(self.nodes.and(refused), reason);
        }
        self.nodes -= refused;
    }

    /// Removes the nodes in any of the sets. A node that is in several counts under each reason.
    pub fn exclude_each(&mut self, refusals: impl IntoIterator<Item = (NodeSet, Reason)>) {
        let open = self.nodes.clone();
        for (refused, reason) in refusals {
            self.record(open.and(&refused), reason);
            self.nodes -= &refused;
        }
    }

    /// Removes the nodes that fail a test, asking about one node at a time.
    pub fn retain(&mut self, mut test: impl FnMut(NodeId) -> Result<(), Reason>) {
        let mut refusals: Vec<(NodeSet, Reason)> = Vec::new();
        for node in self.nodes.iter() {
            let Err(reason) = test(node) else { continue };
            match refusals.iter_mut().find(|(_, known)| *known == reason) {
                Some((refused, _)) => refused.set(node, true),
                None => refusals.push((NodeSet::of(node), reason)),
            }
        }
        self.exclude_each(refusals);
    }

    /// Ends the pod's attempt on every node.
    pub(crate) fn abort(&mut self, reason: Reason) {
        self.exclude(&self.nodes.clone(), reason);
    }

    fn record(&mut self, nodes: NodeSet, reason: Reason) {
        if let Some(rejections) = self.rejections.as_mut().filter(|_| !nodes.is_empty()) {
            rejections.push(Rejection { plugin: self.plugin, reason, nodes });
        }
    }
}
