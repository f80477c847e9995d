//! What the control plane fills in when an object is created, for objects that it has not seen.

use std::sync::Arc;

use super::{Catalog, Cluster};
use crate::object::{DisruptionBudget, Name, Pod, PodSpec, TaintEffect, Toleration, VolumeClaim};

const BUILT_IN_PRIORITIES: [(&str, i32); 2] =
    [("system-node-critical", 2_000_001_000), ("system-cluster-critical", 2_000_000_000)];

/// Why the API server would refuse to create a pod.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the API server would refuse it: there is no {kind} named {name}")]
pub struct NotAdmitted {
    kind: &'static str,
    name: Name,
}

impl Cluster {
    /// Fills in a new pod's priority, overhead, default requests and default tolerations.
    /// A pod that has a priority has been through admission already, and is left alone.
    pub fn admit(&self, pod: &mut Pod) -> Result<(), NotAdmitted> {
        if pod.spec.priority.is_some() {
            return Ok(());
        }
        let spec = Arc::make_mut(&mut pod.spec);
        for range in self.catalog.limit_ranges.in_namespace(&pod.meta.key.namespace) {
            for (limits, container) in itertools::iproduct!(&range.containers, 0..spec.containers.len()) {
                let resources = &mut spec.containers[container].resources;
                resources.requests.fill_from(&limits.default_requests);
                resources.limits.fill_from(&limits.default_limits);
            }
        }
        let lost_node = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];
        tolerate(spec, lost_node.map(|key| Toleration::exists(key, TaintEffect::NoExecute)));
        self.catalog.add_runtime(spec)?;
        self.catalog.add_priority(spec)
    }

    /// Gives a new claim that names no class the default one.
    pub fn admit_claim(&self, claim: &mut VolumeClaim) {
        let defaults = self.storage.classes.iter().filter(|class| class.default);
        let newest = defaults.max_by_key(|class| (class.meta.created, std::cmp::Reverse(&class.meta.key)));
        claim.wants.class = claim.wants.class.take().or(newest.map(|class| class.meta.key.name.clone()));
    }
}

impl Cluster {
    /// The budgets that have no status, with the one that their controller would give them.
    pub fn evaluate_budgets(&self) -> Vec<DisruptionBudget> {
        let evaluate = |budget: &DisruptionBudget| {
            let rule = budget.unevaluated?;
            let covered = self.pods().map(|(pod, _)| pod).filter(|pod| budget.charges(pod) && !pod.is_terminating());
            let (expected, healthy) =
                covered.fold((0, 0), |(all, up), pod| (all + 1, up + usize::from(pod.node.is_some())));
            let disruptions_allowed = rule.disruptions_allowed(healthy, expected) as i32;
            Some(DisruptionBudget { disruptions_allowed, unevaluated: None, ..budget.clone() })
        };
        self.catalog.budgets.iter().filter_map(evaluate).collect()
    }
}

impl Catalog {
    fn add_priority(&self, spec: &mut PodSpec) -> Result<(), NotAdmitted> {
        let class = match &spec.priority_class {
            Some(name) => self.priority_classes.named(name),
            None => self.priority_classes.iter().filter(|class| class.global_default).min_by_key(|class| class.value),
        };
        spec.never_preempts |= class.is_some_and(|class| class.never_preempts);
        spec.priority = Some(match (class, &spec.priority_class) {
            (Some(class), _) => class.value,
            (None, None) => 0,
            (None, Some(name)) => {
                let built_in = BUILT_IN_PRIORITIES.iter().find(|(known, _)| known == name);
                built_in.ok_or_else(|| NotAdmitted { kind: "PriorityClass", name: name.clone() })?.1
            }
        });
        Ok(())
    }

    fn add_runtime(&self, spec: &mut PodSpec) -> Result<(), NotAdmitted> {
        let Some(name) = &spec.runtime_class else { return Ok(()) };
        let missing = || NotAdmitted { kind: "RuntimeClass", name: name.clone() };
        let class = self.runtime_classes.named(name).ok_or_else(missing)?;
        spec.overhead.fill_from(&class.overhead);
        Arc::make_mut(&mut spec.nodes).selector = spec.nodes.selector.and(&class.node_selector);
        tolerate(spec, class.tolerations.iter().cloned());
        Ok(())
    }
}

pub(super) fn tolerate(spec: &mut PodSpec, tolerations: impl IntoIterator<Item = Toleration>) {
    for toleration in tolerations {
        if !spec.nodes.tolerations.contains(&toleration) {
            Arc::make_mut(&mut spec.nodes).tolerations.push(toleration);
        }
    }
}
