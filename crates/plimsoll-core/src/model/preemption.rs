//! Finding the least harmful pods to delete, so that a more important one fits.

mod harm;

use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::{cmp::Reverse, fmt, hash::BuildHasher, sync::Arc};

use super::losses::{Losses, stranded};
use crate::cluster::{Cluster, NodeId, NodeSet, Seat, SizedPod, Tenure};
use crate::framework::{Diagnosis, Histogram, VictimRule};
use crate::model::Model;
use harm::{Harm, started};

/// A node on which a pod would fit once some pods are gone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Preemption {
    /// The node.
    pub node: NodeId,
    /// The pods to delete, most important first. With them are the other members of any gang that they would break.
    pub victims: Vec<Arc<SizedPod>>,
    /// How many of the deletions a PodDisruptionBudget does not allow.
    pub violations: usize,
    /// The work that would be lost or, where the victims are left to end, the seconds that this should take.
    pub(crate) cost: u64,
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
            let found = self.best_candidate(pod, diagnosis, rule.as_ref(), most).or_else(|failures| {
                rule.last_resort()
                    .map_or(Err(failures), |rule| self.best_candidate(pod, diagnosis, rule.as_ref(), most))
            });
            match found {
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

        let (mut best, mut compared, mut any_within_budget) = (None::<(Harm, Preemption)>, 0, false);
        // A profile without gangs chooses exactly as kube-scheduler does.
        let mut losses = self.profiles().judge(pod).coscheduling().map(|_| Losses::default());
        let (waits, full) = (rule.time_to_end(self.cluster(), &[]).is_some(), diagnosis.refused_by("NodeResourcesFit"));
        for node in nodes {
            let least = || Harm::least(self.cluster(), node, full.contains(node).then_some(pod), losses.is_some());
            if !waits && best.as_ref().is_some_and(|(harm, _)| least().is_some_and(|least| *harm < least)) {
                compared += 1;
            } else if let Some(found) = self.trial(|it| it.victims_on(node, pod, rule, &mut losses, &mut failures)) {
                (compared, any_within_budget) = (compared + 1, any_within_budget || found.violations == 0);
                let harm = Harm::of(&found, waits);
                if best.as_ref().is_none_or(|(known, _)| harm < *known) {
                    best = Some((harm, found));
                }
            }
            if any_within_budget && compared >= wanted {
                break;
            }
        }
        best.map(|(_, preemption)| preemption).ok_or(failures)
    }

    /// Takes every allowed pod off the node, then puts back as many as the preemptor leaves room for.
    fn victims_on(
        &mut self,
        node: NodeId,
        pod: &SizedPod,
        rule: &dyn VictimRule,
        losses: &mut Option<Losses>,
        failures: &mut Histogram,
    ) -> Option<Preemption> {
        let lifted = lift(self.cluster_mut(), node, pod, rule, losses);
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
        let (mut preemption, mut seats) =
            (Preemption { node, victims: Vec::new(), violations: 0, cost: 0 }, Vec::new());
        for ((other, seat), violates) in lifted.into_iter().zip(violating).sorted_by_key(|&(_, violates)| !violates) {
            self.cluster_mut().place(&other, seat);
            if !self.fits(pod, node) {
                seats.extend(self.cluster_mut().unplace(other.key()));
                preemption.violations += usize::from(violates);
                preemption.victims.push(other);
            }
        }
        if let Some(time) = rule.time_to_end(self.cluster(), &preemption.victims) {
            preemption.cost = time.as_secs().unsigned_abs();
        } else {
            let spared = self.take_stranded(pod, &mut preemption, seats)?;
            let all = preemption.victims.iter().chain(&spared).filter(|_| losses.is_some());
            preemption.cost = all.map(|victim| Losses::own(self.cluster(), victim)).sum();
        }
        preemption.victims.sort_by(|a, b| importance(a).cmp(&importance(b)));
        (!preemption.victims.is_empty()).then_some(preemption)
    }

    /// Adds to the victims the rest of each gang that they break, which would only idle on its nodes. Returns the members
    /// that are too important to delete, or `None` if the pod needs the gang that it would break.
    fn take_stranded(
        &mut self,
        pod: &SizedPod,
        preemption: &mut Preemption,
        seats: Vec<Seat>,
    ) -> Option<Vec<Arc<SizedPod>>> {
        let is_member = |victim: &&Arc<SizedPod>| self.profiles().judge(pod).gang_settings(victim).is_some();
        let stranded = stranded(self.cluster(), preemption.victims.iter().filter(is_member));
        if stranded.is_empty() {
            return Some(stranded);
        }
        let top =
            preemption.victims.iter().map(|victim| victim.priority()).max()?.max(pod.priority().saturating_sub(1));
        let (stranded, spared): (Vec<_>, Vec<_>) = stranded.into_iter().partition(|it| it.priority() <= top);
        self.unplace_all(stranded.iter().map(|member| member.key()));
        self.fits(pod, preemption.node).then_some(())?;
        // The gang's other pods on this node may have made the room that a lone victim was taken for.
        let mut seats = seats.into_iter();
        preemption.victims.retain(|victim| {
            let Some(seat) = seats.next().filter(|_| victim.gang().is_none()) else { return true };
            self.cluster_mut().place(victim, seat);
            !self.fits(pod, preemption.node) && self.cluster_mut().unplace(victim.key()).is_some()
        });
        preemption.victims.extend(stranded);
        let violating = violations(self.cluster(), preemption.victims.iter().map(|victim| &**victim));
        preemption.violations = violating.into_iter().filter(|&violates| violates).count();
        Some(spared)
    }
}

/// Sorts the most important pod first.
fn importance(pod: &SizedPod) -> impl Ord {
    (Reverse(pod.priority()), started(pod), pod.key())
}

/// Unplaces the pods that the rule allows, and returns them most important first.
fn lift(
    cluster: &mut Cluster,
    node: NodeId,
    preemptor: &SizedPod,
    rule: &dyn VictimRule,
    losses: &mut Option<Losses>,
) -> Vec<(Arc<SizedPod>, Seat)> {
    let gang = preemptor.gang().map(|gang| (&preemptor.key().namespace, gang));
    let is_fellow = |pod: &SizedPod| gang.is_some() && gang == pod.gang().map(|gang| (&pod.key().namespace, gang));
    let pods = cluster
        .pods_on(node)
        .iter()
        .filter(|pod| !is_fellow(pod))
        .map(|pod| (pod.clone(), losses.as_mut().map(|losses| losses.with(cluster, pod))))
        .sorted_by(|(a, ours), (b, theirs)| {
            (a.priority(), ours, importance(b)).cmp(&(b.priority(), theirs, importance(a)))
        });
    let mut lifted = pods
        .filter_map(|(pod, _)| {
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
