//! Why a pod does not fit, as data until someone reads it.

use itertools::Itertools;
use std::{borrow::Cow, collections::BTreeMap, fmt};

use super::Reason;
use crate::cluster::NodeSet;

/// The filters' verdict on a set of nodes. Prints as kube-scheduler's `0/3 nodes are available: …` message.
#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    /// The nodes that passed.
    pub feasible: NodeSet,
    /// What stopped the others. Each node is listed under the first plugin that refused it.
    pub rejections: Vec<Rejection>,
    /// Whether the last rejection is of the pod as such, whatever the node.
    pub outright: bool,
    pub(crate) considered: usize,
}

/// Nodes that one plugin refused for one reason.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rejection {
    /// The plugin's name.
    pub plugin: &'static str,
    /// Why.
    pub reason: Reason,
    /// Which nodes.
    pub nodes: NodeSet,
}

impl Diagnosis {
    /// What went wrong, if a filter has failed.
    pub(crate) fn error(&self) -> Option<&str> {
        self.rejections.last().filter(|last| last.reason.is_error).map(|last| &*last.reason.text)
    }

    /// The nodes that this plugin was the first to refuse.
    pub(crate) fn refused_by(&self, plugin: &str) -> NodeSet {
        let mut refused = NodeSet::default();
        self.rejections.iter().filter(|it| it.plugin == plugin).for_each(|it| refused |= &it.nodes);
        refused
    }

    /// The refused nodes on which deleting pods might help.
    pub(crate) fn curable(&self) -> NodeSet {
        let [mut curable, mut incurable] = [NodeSet::default(), NodeSet::default()];
        for rejection in self.rejections.iter().filter(|_| self.error().is_none()) {
            *(if rejection.reason.curable { &mut curable } else { &mut incurable }) |= &rejection.nodes;
        }
        curable.without(&incurable)
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rejections.last() {
            _ if self.considered == 0 => f.write_str("no nodes available to schedule pods"),
            Some(last) if last.reason.is_error => f.write_str(&last.reason.text),
            Some(last) if self.outright => {
                write!(f, "0/{} nodes are available: {}.", self.considered, last.reason.text)
            }
            _ => {
                let mut histogram = Histogram::of(self.considered);
                histogram.available = self.feasible.len();
                histogram.add_all(self);
                histogram.fmt(f)
            }
        }
    }
}

/// How many nodes each reason applies to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Histogram {
    considered: usize,
    available: usize,
    counts: BTreeMap<Cow<'static, str>, usize>,
}

impl Histogram {
    pub(crate) fn of(considered: usize) -> Self {
        Self { considered, available: 0, counts: BTreeMap::new() }
    }

    pub(crate) fn add(&mut self, reason: impl Into<Cow<'static, str>>, nodes: usize) {
        if nodes > 0 {
            *self.counts.entry(reason.into()).or_default() += nodes;
        }
    }

    pub(crate) fn add_all(&mut self, diagnosis: &Diagnosis) {
        diagnosis
            .rejections
            .iter()
            .for_each(|rejection| self.add(rejection.reason.text.clone(), rejection.nodes.len()));
    }
}

impl fmt::Display for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Sorted as text, counts included, because kube-scheduler does and people's alerts match on the result.
        let items = self.counts.iter().map(|(reason, nodes)| format!("{nodes} {reason}")).sorted().join(", ");
        let colon = if items.is_empty() { "" } else { ": " };
        write!(f, "{}/{} nodes are available{colon}{items}.", self.available, self.considered)
    }
}
