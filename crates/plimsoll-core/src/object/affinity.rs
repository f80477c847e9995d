//! The ways a pod says where it wants to run.

use super::{Labels, Name, Node, Selector, Toleration};

/// What a pod demands of a node itself, whatever runs there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeConstraints {
    /// `spec.nodeSelector`.
    pub selector: Selector,
    /// Required node affinity.
    pub required: Option<NodeSelector>,
    /// `spec.tolerations`.
    pub tolerations: Vec<Toleration>,
}

impl NodeConstraints {
    /// Whether the node meets the selector and the required affinity.
    pub fn selects(&self, node: &Node) -> bool {
        self.selector.matches(&node.meta.labels) && self.required.as_ref().is_none_or(|terms| terms.matches(node))
    }

    /// Whether no taint of the node keeps the pod off.
    pub fn tolerates(&self, node: &Node) -> bool {
        !node.taints.iter().any(|taint| taint.forbids(&self.tolerations))
    }
}

/// Terms of which a node must match at least one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeSelector(pub Vec<NodeTerm>);

impl NodeSelector {
    /// Whether any term matches.
    pub fn matches(&self, node: &Node) -> bool {
        self.0.iter().any(|term| term.matches(node))
    }
}

/// Requirements on a node's labels and name. A term with none matches nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeTerm {
    /// `matchExpressions`.
    pub labels: Selector,
    /// `matchFields`, all of which are about `metadata.name`.
    pub name: Selector,
}

impl NodeTerm {
    /// Whether the node meets every requirement.
    pub fn matches(&self, node: &Node) -> bool {
        !(self.labels.is_empty() && self.name.is_empty())
            && self.labels.matches(&node.meta.labels)
            && self.name.requirements().iter().all(|requirement| requirement.accepts(Some(node.name())))
    }
}

/// A preferred node affinity term.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PreferredNodes {
    /// From 1 to 100.
    pub weight: i32,
    /// The nodes that earn the weight.
    pub term: NodeTerm,
}

/// One of a pod's affinity or anti-affinity terms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodAffinity {
    /// What the pod wants of the pods that the term matches.
    pub kind: PodAffinityKind,
    /// Which pods, and how near counts as near.
    pub term: PodTerm,
}

/// What a pod wants of other pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PodAffinityKind {
    /// It must be near one.
    Required,
    /// It must be near none.
    Forbidden,
    /// It gains this weight for each one nearby; negative for anti-affinity.
    Preferred(i32),
}

/// A set of pods, and the node label that defines nearness to them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodTerm {
    /// The pods' labels.
    pub selector: Selector,
    /// Namespaces in scope by name; the owner's own if the term gave no scope.
    pub namespaces: Vec<Name>,
    /// Namespaces in scope by label.
    pub namespace_selector: Option<Selector>,
    /// Nodes with the same value for this label are near each other.
    pub topology_key: Name,
}

impl PodTerm {
    /// Whether a namespace with this name and these labels is in scope.
    pub fn covers(&self, namespace: &Name, labels: &Labels) -> bool {
        self.namespaces.contains(namespace) || self.namespace_selector.as_ref().is_some_and(|s| s.matches(labels))
    }
}

/// A topology spread constraint.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SpreadConstraint {
    /// Nodes with the same value for this label form a domain.
    pub topology_key: Name,
    /// How many more pods a domain may hold than the emptiest.
    pub max_skew: i32,
    /// `DoNotSchedule` rather than `ScheduleAnyway`.
    pub hard: bool,
    /// The pods that are counted, with `matchLabelKeys` merged in.
    pub selector: Selector,
    /// With fewer domains than this, the emptiest counts as holding none.
    pub min_domains: i32,
    /// Count only nodes that the pod's selector and affinity allow.
    pub honor_affinity: bool,
    /// Count only nodes whose taints the pod tolerates.
    pub honor_taints: bool,
}

impl SpreadConstraint {
    /// A `ScheduleAnyway` constraint with the default policies, which counts no pods yet.
    pub fn soft(topology_key: &str, max_skew: i32) -> Self {
        Self {
            topology_key: topology_key.into(),
            max_skew,
            hard: false,
            selector: Selector::default(),
            min_domains: 1,
            honor_affinity: true,
            honor_taints: false,
        }
    }
}
