//! Affinity, spread constraints and tolerations.

use plimsoll_core::object::{
    self, Labels, Name, Operator, PodAffinity, PodAffinityKind, PodTerm, PreferredNodes, SpreadConstraint, TaintEffect,
    Threshold,
};
use serde::Deserialize;

use super::selector::{LabelSelector, NodeSelector, NodeSelectorTerm, by_own_labels};
use super::{Within, given};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Affinity {
    pub(super) node_affinity: NodeAffinity,
    pub(super) pod_affinity: PodRules,
    pub(super) pod_anti_affinity: PodRules,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeSelector>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<PreferredTerm>,
}

#[derive(Deserialize)]
struct PreferredTerm {
    weight: Within<1, 100>,
    #[serde(default)]
    preference: NodeSelectorTerm,
}

impl NodeAffinity {
    pub(crate) fn into_parts(self) -> (Option<object::NodeSelector>, Vec<PreferredNodes>) {
        let preferred = |wire: PreferredTerm| PreferredNodes { weight: wire.weight.0, term: wire.preference.into() };
        (self.required.map(Into::into), self.preferred.into_iter().map(preferred).collect())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PodRules {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Vec<PodAffinityTerm>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<WeightedTerm>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WeightedTerm {
    weight: Within<1, 100>,
    pod_affinity_term: PodAffinityTerm,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodAffinityTerm {
    topology_key: Name,
    label_selector: Option<LabelSelector>,
    namespace_selector: Option<LabelSelector>,
    #[serde(default)]
    namespaces: Vec<Name>,
    #[serde(default)]
    match_label_keys: Vec<Name>,
    #[serde(default)]
    mismatch_label_keys: Vec<Name>,
}

/// The pod that a spec belongs to, which its terms are relative to.
#[derive(Clone, Copy)]
pub(super) struct Holder<'a> {
    pub(super) namespace: &'a Name,
    /// The labels for `matchLabelKeys`; none if the API server has merged them, for they may have changed since.
    pub(super) unmerged_labels: &'a Labels,
}

impl PodRules {
    /// `hard` is what a required term means; a preferred term's weight is multiplied by `sign`.
    pub(super) fn into_terms(
        self,
        hard: PodAffinityKind,
        sign: i32,
        holder: Holder<'_>,
    ) -> impl Iterator<Item = PodAffinity> {
        let required = self.required.into_iter().map(move |term| (hard, term));
        let preferred = self.preferred.into_iter();
        let preferred =
            preferred.map(move |soft| (PodAffinityKind::Preferred(sign * soft.weight.0), soft.pod_affinity_term));
        required.chain(preferred).map(move |(kind, term)| PodAffinity { kind, term: term.into_term(holder) })
    }
}

impl PodAffinityTerm {
    fn into_term(mut self, holder: Holder<'_>) -> PodTerm {
        if self.namespaces.is_empty() && self.namespace_selector.is_none() {
            self.namespaces = vec![holder.namespace.clone()];
        }
        PodTerm {
            selector: LabelSelector::or_nothing(self.label_selector)
                .and(&by_own_labels(&self.match_label_keys, Operator::In, holder.unmerged_labels))
                .and(&by_own_labels(&self.mismatch_label_keys, Operator::NotIn, holder.unmerged_labels)),
            namespaces: self.namespaces,
            namespace_selector: self.namespace_selector.map(Into::into),
            topology_key: self.topology_key,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TopologySpreadConstraint {
    max_skew: Within<1>,
    topology_key: Name,
    when_unsatisfiable: WhenUnsatisfiable,
    pub(crate) label_selector: Option<LabelSelector>,
    min_domains: Option<Within<1>>,
    node_affinity_policy: Option<NodePolicy>,
    node_taints_policy: Option<NodePolicy>,
    #[serde(default)]
    match_label_keys: Vec<Name>,
}

#[derive(Deserialize, PartialEq)]
enum WhenUnsatisfiable {
    DoNotSchedule,
    ScheduleAnyway,
}

#[derive(Deserialize, PartialEq)]
enum NodePolicy {
    Honor,
    Ignore,
}

impl TopologySpreadConstraint {
    pub(crate) fn into_constraint(self, own_labels: &Labels) -> SpreadConstraint {
        let by_keys = by_own_labels(&self.match_label_keys, Operator::In, own_labels);
        SpreadConstraint {
            topology_key: self.topology_key,
            max_skew: self.max_skew.0,
            hard: self.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule,
            selector: LabelSelector::or_nothing(self.label_selector).and(&by_keys),
            min_domains: self.min_domains.map_or(1, |least| least.0),
            honor_affinity: self.node_affinity_policy != Some(NodePolicy::Ignore),
            honor_taints: self.node_taints_policy == Some(NodePolicy::Honor),
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "TolerationFields")]
pub(super) struct Toleration(object::Toleration);

#[derive(Default, Deserialize)]
#[serde(default)]
struct TolerationFields {
    key: Name,
    operator: TolerationOperator,
    value: Name,
    effect: ToleratedEffect,
}

#[derive(Default, Deserialize, PartialEq)]
enum TolerationOperator {
    #[default]
    #[serde(alias = "")]
    Equal,
    Exists,
    Gt,
    Lt,
}

#[derive(Default, Deserialize)]
enum ToleratedEffect {
    #[default]
    #[serde(rename = "")]
    Any,
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl From<Toleration> for object::Toleration {
    fn from(wire: Toleration) -> Self {
        wire.0
    }
}

impl TryFrom<TolerationFields> for Toleration {
    type Error = String;

    fn try_from(wire: TolerationFields) -> Result<Self, String> {
        let number = || {
            Threshold::number(&wire.value)
                .ok_or_else(|| format!("Gt and Lt need a whole number with no leading zero, not {:?}", wire.value))
        };
        let threshold = match wire.operator {
            TolerationOperator::Gt => Some(Threshold::Above(number()?)),
            TolerationOperator::Lt => Some(Threshold::Below(number()?)),
            TolerationOperator::Equal | TolerationOperator::Exists => None,
        };
        let effect = match wire.effect {
            ToleratedEffect::Any => None,
            ToleratedEffect::NoSchedule => Some(TaintEffect::NoSchedule),
            ToleratedEffect::PreferNoSchedule => Some(TaintEffect::PreferNoSchedule),
            ToleratedEffect::NoExecute => Some(TaintEffect::NoExecute),
        };
        let value = (wire.operator == TolerationOperator::Equal).then_some(wire.value);
        Ok(Self(object::Toleration { key: given(wire.key), value, threshold, effect }))
    }
}
