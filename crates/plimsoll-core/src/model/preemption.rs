//! Finding the least harmful pods to delete, so that a more important one fits.

use itertools::Itertools;
use jiff::Timestamp;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::{cmp::Reverse, fmt, hash::BuildHasher, sync::Arc};

use crate::cluster::{Cluster, NodeId, NodeSet, Seat, SizedPod, Tenure};
use crate::framework::{Diagnosis, Histogram, VictimRule};
use crate::model::Model;

/// A node on which a pod would fit once some pods are gone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Preemption {
    /// The node.
    pub node: NodeId,
    /// The pods to delete, most important first.
    pub victims: Vec<Arc<SizedPod>>,
    /// How many of the deletions a PodDisruptionBudget does not allow.
    pub violations: usize,
}

/// Why no pods are deleted for a pod. Prints as the end of kube-scheduler's message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NoPreemption(Cause);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Cause {
    Disabled,
    Never,
    UnderWay,
    NoCandidate(Histogram),
}

impl NoPreemption {
    pub(crate) const UNDER_WAY: Self = Self(Cause::UnderWay);
}

impl fmt::Display for NoPreemption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Cause::Disabled => Ok(()),
            Cause::Never => f.write_str("preemption: not eligible due to preemptionPolicy=Never."),
            Cause::UnderWay => f.write_str("preemption: not eligible due to a terminating pod on the nominated node."),
            Cause::NoCandidate(histogram) => write!(f, "preemption: {histogram}"),
        }
    }
}

const NO_VICTIMS: &str = "No preemption victims found for incoming pod";

impl Model {
    /// The best way to make room for a pod that fits nowhere. The cluster is left as it was.
    pub fn preemption(&mut self, pod: &SizedPod, diagnosis: &Diagnosis) -> Result<Preemption, NoPreemption> {
        let rules = self.profiles().judge(pod).victim_rules(self.cluster(), pod);
        self.preemption_by(&rules, pod, diagnosis, usize::MAX)
    }

    /// As [`Self::preemption`], by these rules and comparing at most `most` workable nodes.
    pub(crate) fn preemption_by(
        &mut self,
        rules: &[Box<dyn VictimRule>],
        pod: &SizedPod,
        diagnosis: &Diagnosis,
        most: usize,
    ) -> Result<Preemption, NoPreemption> {
        let mut cause = Cause::Disabled;
        for rule in rules {
            if pod.spec.never_preempts {
                return Err(NoPreemption(Cause::Never));
            }
            match self.best_candidate(pod, diagnosis, rule.as_ref(), most) {
                Ok(preemption) => return Ok(preemption),
                Err(histogram) if diagnosis.considered > 0 => cause = Cause::NoCandidate(histogram),
                Err(_) => {}
            }
            if rule.is_final() {
                break;
            }
        }
        Err(NoPreemption(cause))
    }

    pub(crate) fn best_candidate(
        &mut self,
        pod: &SizedPod,
        diagnosis: &Diagnosis,
        rule: &dyn VictimRule,
        most: usize,
    ) -> Result<Preemption, Histogram> {
        let curable = diagnosis.curable();
        let mut failures = Histogram::of(diagnosis.considered);
        failures.add("Preemption is not helpful for scheduling", diagnosis.considered - curable.len());
        if !rule.allows_any(self.cluster()) {
            failures.add(NO_VICTIMS, curable.len());
            return Err(failures);
        }
        // Each pod starts its search somewhere else, so that the same few nodes do not bear every preemption.
        let mut nodes = curable.iter().collect_vec();
        let (wanted, start) = (rule.candidates(nodes.len()).min(most), FxBuildHasher.hash_one(pod.key()) as usize);
        nodes.rotate_left(start.checked_rem(curable.len()).unwrap_or(0));

        let (mut candidates, mut any_within_budget) = (Vec::new(), false);
        for node in nodes {
            if let Some(candidate) = self.trial(|model| model.victims_on(node, pod, rule, &mut failures)) {
                any_within_budget |= candidate.violations == 0;
                candidates.push(candidate);
            }
            if any_within_budget && candidates.len() >= wanted {
                break;
            }
        }
        candidates.into_iter().min_by_key(Preemption::harm).ok_or(failures)
    }

    /// Takes every allowed pod off the node, then puts back as many as the preemptor leaves room for.
    fn victims_on(
        &mut self,
        node: NodeId,
        pod: &SizedPod,
        rule: &dyn VictimRule,
        failures: &mut Histogram,
    ) -> Option<Preemption> {
        let lifted = lift(self.cluster_mut(), node, pod, rule);
        if lifted.is_empty() {
            failures.add(NO_VICTIMS, 1);
            return None;
        }
        let diagnosis = self.diagnose(pod, &NodeSet::of(node));
        if diagnosis.feasible.is_empty() {
            failures.add_all(&diagnosis);
            return None;
        }
        let violating = violations(self.cluster(), lifted.iter().map(|(pod, _)| &**pod));
        let mut preemption = Preemption { node, victims: Vec::new(), violations: 0 };
        for ((other, seat), violates) in lifted.into_iter().zip(violating).sorted_by_key(|&(_, violates)| !violates) {
            self.cluster_mut().place(&other, seat);
            if !self.fits(pod, node) {
                self.cluster_mut().unplace(other.key());
                preemption.violations += usize::from(violates);
                preemption.victims.push(other);
            }
        }
        preemption.victims.sort_by(|a, b| importance(a).cmp(&importance(b)));
        (!preemption.victims.is_empty()).then_some(preemption)
    }
}

impl Preemption {
    /// kube-scheduler's order of preference among nodes: lower is better.
    fn harm(&self) -> impl Ord + use<> {
        let top = self.victims.first().map(|victim| (victim.priority(), started(victim)));
        let offset_priorities = self.victims.iter().map(|victim| i64::from(victim.priority()) - i64::from(i32::MIN));
        (
            self.violations,
            top.map(|(priority, _)| priority),
            offset_priorities.sum::<i64>(),
            self.victims.len(),
            top.map(|(_, started)| Reverse(started)),
            self.node,
        )
    }
}

/// Sorts the most important pod first.
fn importance(pod: &SizedPod) -> impl Ord {
    (Reverse(pod.priority()), started(pod), pod.key())
}

fn started(pod: &SizedPod) -> Timestamp {
    pod.status.started.unwrap_or(Timestamp::MAX)
}

/// Unplaces the pods that the rule allows, and returns them most important first.
fn lift(
    cluster: &mut Cluster,
    node: NodeId,
    preemptor: &SizedPod,
    rule: &dyn VictimRule,
) -> Vec<(Arc<SizedPod>, Seat)> {
    let gang = preemptor.gang().map(|gang| (&preemptor.key().namespace, gang));
    let is_fellow = |pod: &SizedPod| gang.is_some() && gang == pod.gang().map(|gang| (&pod.key().namespace, gang));
    let pods = cluster
        .pods_on(node)
        .iter()
        .filter(|pod| !is_fellow(pod))
        .cloned()
        .sorted_by(|a, b| importance(b).cmp(&importance(a)));
    let mut lifted = pods
        .filter_map(|pod| {
            let runs = || cluster.seat(pod.key()).is_some_and(|seat| seat.tenure != Tenure::Held);
            let seat = (rule.allows(cluster, &pod) && runs()).then(|| cluster.unplace(pod.key()))??;
            Some((pod, seat))
        })
        .collect_vec();
    lifted.reverse();
    lifted
}

/// For each pod in turn, whether deleting it after those before it would overdraw a budget.
fn violations<'a>(cluster: &Cluster, pods: impl Iterator<Item = &'a SizedPod>) -> Vec<bool> {
    let mut left = FxHashMap::default();
    let overdraws = |pod: &SizedPod| {
        // kube-scheduler disregards budgets that select everything, and pods that have no labels.
        let budgets = cluster.catalog().budgets.in_namespace(&pod.key().namespace);
        let charged = budgets.filter(|budget| !budget.selector.is_empty() && budget.charges(pod));
        charged.filter(|_| !pod.meta.labels.is_empty()).fold(false, |overdrawn, budget| {
            let left = left.entry(&budget.meta.key).or_insert(i64::from(budget.disruptions_allowed));
            *left -= 1;
            overdrawn || *left < 0
        })
    };
    pods.map(overdraws).collect()
}
