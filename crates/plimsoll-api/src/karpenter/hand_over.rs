//! The three edits by which a pool passes from Karpenter to Plimsoll. None of them makes a node drift.

use itertools::Itertools;
use plimsoll_core::object::{Name, PODS};
use plimsoll_core::quantity::Quantity;
use serde::Serialize;
use serde_json::{Value, json};

use super::budgets::{Budget, DEFAULT_NODES};
use super::pool::NodePool;
use crate::InvalidField;

const MANAGED: &str = "plimsoll.dev/managed";
/// Keeps the pool's own limit on pods, whose place the hand-over takes.
pub(super) const PODS_LIMIT: &str = "plimsoll.dev/pods-limit";

pub(super) fn is_annotated(pool: &Value) -> bool {
    let value = &pool["metadata"]["annotations"][MANAGED];
    // An unquoted `true` is in scope too, so that the pool is refused aloud.
    value == true || value.as_str().is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// Names each part of the hand-over that is missing.
pub(super) fn check(pool: &NodePool) -> Result<(), InvalidField> {
    let parts = [
        (
            pool.metadata.annotations.get(MANAGED).is_some_and(|value| value.eq_ignore_ascii_case("true")),
            "metadata.annotations lacks plimsoll.dev/managed: \"true\"",
        ),
        (pool.spec.limits.get(PODS) == Some(Quantity::ZERO), "spec.limits.pods is not \"0\", so Karpenter still buys"),
        (
            pool.spec.disruption.budgets.iter().flatten().any(Budget::is_hand_over),
            "spec.disruption.budgets lacks {nodes: \"0\", reasons: [Empty, Underutilized, Drifted]}, so Karpenter may \
             still remove nodes",
        ),
    ];
    match parts.iter().filter(|(holds, _)| !holds).map(|(_, missing)| missing).join("; ") {
        missing if missing.is_empty() => Ok(()),
        missing => Err(InvalidField::new("", format!("it is not handed over: {missing}. See `plimsoll hand-over`"))),
    }
}

/// The JSON merge patches for one pool.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HandOver {
    /// Its name.
    pub pool: Name,
    /// Gives it to Plimsoll.
    pub hand_over: Value,
    /// Returns it to Karpenter.
    pub take_back: Value,
    /// What will differ once it is handed over.
    pub notes: Vec<String>,
}

impl HandOver {
    /// The patches for a pool as it is now, whether or not it has been handed over.
    pub fn of(written: &Value) -> Result<Self, InvalidField> {
        let pool = NodePool::read(written)?;
        let (disruption, listed) = (&pool.spec.disruption, written["spec"]["disruption"]["budgets"].as_array());
        let mut own = listed.cloned().unwrap_or_else(|| vec![json!({"nodes": DEFAULT_NODES.to_string()})]);
        if let Some(index) = disruption.budgets.as_ref().and_then(|all| all.iter().rposition(Budget::is_hand_over)) {
            own.remove(index);
        }
        let stop = json!({"nodes": "0", "reasons": ["Empty", "Underutilized", "Drifted"]});
        let limit = pool.spec.limits.get(PODS).filter(|limit| *limit != Quantity::ZERO).map(|it| it.to_string().into());
        let limit: Option<Name> = limit.or_else(|| pool.metadata.annotations.get(PODS_LIMIT).cloned());
        let patch = |annotations: Value, pods: Value, budgets: Vec<Value>| {
            json!({"metadata": {"annotations": annotations},
                "spec": {"limits": {PODS: pods}, "disruption": {"budgets": budgets}}})
        };
        let is_reluctant = disruption.consolidation_policy == "WhenEmpty" || disruption.consolidate_after == "Never";
        let note = "Plimsoll also drains under-used nodes, which this pool forbids Karpenter; to forbid that, add the \
                    budget {nodes: \"0\", reasons: [Underutilized]}";
        Ok(Self {
            hand_over: patch(
                json!({MANAGED: "true", PODS_LIMIT: limit}),
                json!("0"),
                [own.clone(), vec![stop]].concat(),
            ),
            take_back: patch(json!({MANAGED: null, PODS_LIMIT: null}), json!(limit), own),
            notes: is_reluctant.then(|| note.into()).into_iter().collect(),
            pool: pool.metadata.name,
        })
    }
}
