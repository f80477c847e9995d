//! Gangs: finding room for a whole quorum in one trial, so that a gang never holds part of the cluster while it waits.

mod admission;
mod repair;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use std::{cmp::Reverse, fmt, sync::Arc};

pub(super) use admission::Waiting;

use super::placements::Placement;
use super::plugins::Coscheduling;
use super::{Diagnosis, VictimRule};
use crate::cluster::{NodeId, SizedPod, Tenure};
use crate::model::Model;
use crate::object::{Name, ObjectKey, Pod};

/// How many nodes are compared for victims over a whole gang. Each member still compares a few.
const CANDIDATES: usize = 2000;

/// A gang that has enough members, but too few of them on nodes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Gang {
    /// Its namespace and name.
    pub key: ObjectKey,
    /// How many more members need a seat before any may be bound.
    pub needed: usize,
    /// The members that are not bound or being bound, in the order in which they are placed.
    pub waiting: Vec<Arc<SizedPod>>,
}

impl Gang {
    /// The members that make up the quorum, if each finds room.
    fn first_members(&self) -> &[Arc<SizedPod>] {
        &self.waiting[..self.needed.min(self.waiting.len())]
    }
}

/// Why a gang cannot start. Prints as a message for its pods.
#[derive(Clone, Debug)]
pub(super) struct Shortfall {
    gang: ObjectKey,
    cause: Cause,
}

#[derive(Clone, Debug)]
enum Cause {
    MinResources(Name),
    /// Some members need to be near the very pods that others would preempt.
    NeedsItsVictims,
    /// With a diagnosis for each sort of member that found no node.
    NoRoom {
        placed: usize,
        needed: usize,
        diagnoses: Vec<Diagnosis>,
    },
}

/// Whose room a gang may count on.
#[derive(Clone, Copy)]
pub(super) enum Entitlement<'a> {
    FreeRoom,
    /// That of the pods which the profile lets it preempt.
    Preemption,
    /// That of the pods which this rule allows.
    Rule(&'a dyn VictimRule),
}

impl Model {
    /// The pod's gang, if the pod has to wait for the rest of it. `None` also while the gang lacks members or its
    /// PodGroup, since the filters then refuse the pod.
    pub fn gang(&self, pod: &Pod) -> Option<Gang> {
        let (key, cluster) = (pod.key().sibling(pod.gang()?.clone()), self.cluster());
        self.profiles().judge(pod).coscheduling()?;
        let (quorum, tally) = (cluster.gangs().quorum(&key, pod)?, cluster.gangs().tally(&key));
        if tally.members() < quorum || tally.assigned() >= quorum {
            return None;
        }
        let is_waiting = |member: &&Arc<SizedPod>| {
            cluster.seat(member.key()).is_none_or(|seat| seat.tenure == Tenure::Held)
                && !member.is_terminating()
                && member.spec.gates.is_empty()
                && self.profiles().serves(member) == self.profiles().serves(pod)
        };
        let mut waiting =
            cluster.gangs().pods(&key).filter_map(|key| cluster.pod(&key)).filter(is_waiting).cloned().collect_vec();
        let needed = (quorum - tally.assigned()) as usize;
        if needed >= waiting.len() {
            // All must go, so the large ones choose before the small ones have broken up the room.
            waiting
                .sort_by_key(|pod| Reverse((pod.requests().iter().count(), pod.requests().cpu, pod.requests().memory)));
        } else {
            waiting.sort_by_key(|pod| (cluster.seat(pod.key()).is_none(), Reverse(pod.priority()), pod.meta.created));
        }
        Some(Gang { key, needed, waiting })
    }

    /// Whether the pod is in a gang of which too few are bound or being bound.
    pub fn lacks_quorum(&self, pod: &Pod) -> bool {
        let (gangs, gang) = (self.cluster().gangs(), pod.gang().map(|name| pod.key().sibling(name.clone())));
        let gang = gang.filter(|_| self.profiles().judge(pod).coscheduling().is_some());
        gang.is_some_and(|gang| gangs.quorum(&gang, pod).is_some_and(|quorum| gangs.tally(&gang).assigned() < quorum))
    }

    /// The unfinished pods of this pod's gang, itself among them if the cluster has it.
    pub fn gang_members(&self, pod: &Pod) -> Vec<Arc<SizedPod>> {
        let Some(gang) = pod.gang().map(|name| pod.key().sibling(name.clone())) else { return Vec::new() };
        self.cluster().gangs().pods(&gang).filter_map(|key| self.cluster().pod(&key)).cloned().collect()
    }

    /// A node for each of the members that the gang needs, or why there is none. The cluster is left as it was.
    pub(super) fn placements(
        &mut self,
        gang: &Gang,
        entitlement: Entitlement<'_>,
    ) -> Result<Vec<Placement>, Shortfall> {
        let placements = self.search_placements(gang, entitlement)?;
        if !matches!(entitlement, Entitlement::Preemption)
            || placements.iter().all(|placement| placement.victims.is_empty())
        {
            return Ok(placements);
        }
        let chosen =
            Gang { waiting: placements.iter().map(|placement| placement.pod.clone()).collect(), ..gang.clone() };
        let claimants: FxHashSet<_> = gang.first_members().iter().map(|pod| pod.key()).collect();
        // Other members than expected have found room, and they may have a lesser claim.
        if chosen.waiting.iter().any(|pod| !claimants.contains(pod.key())) {
            return self.placements(&chosen, entitlement);
        }
        let would_start = self.trial(|model| {
            model.vacate(&placements);
            placements.iter().for_each(|placement| model.place(&placement.pod, placement.node, Tenure::Held));
            let gang = model.gang(&placements[0].pod);
            gang.is_none_or(|gang| model.search_placements(&gang, Entitlement::FreeRoom).is_ok())
        });
        would_start
            .then_some(placements)
            .ok_or_else(|| Shortfall { gang: gang.key.clone(), cause: Cause::NeedsItsVictims })
    }

    fn search_placements(&mut self, gang: &Gang, entitlement: Entitlement<'_>) -> Result<Vec<Placement>, Shortfall> {
        let shortfall = |cause| Shortfall { gang: gang.key.clone(), cause };
        if let Some(resource) = self.cluster().lacking_min_resource(&gang.key) {
            return Err(shortfall(Cause::MinResources(resource)));
        }
        self.trial(|model| {
            let held = gang.waiting.iter().map(|pod| model.cluster_mut().unplace(pod.key()).map(|seat| seat.node));
            let mut left = gang.waiting.iter().zip(held).collect_vec();
            // A gang has the rights of its whole: its first members must not reclaim for a gang that borrows.
            let whole =
                SizedPod::together(gang.first_members()).filter(|_| matches!(entitlement, Entitlement::Preemption));
            let rules = whole.map(|whole| model.profiles().judge(&whole).victim_rules(model.cluster(), &whole));
            let rules = rules.unwrap_or_default();
            let mut placements = Vec::with_capacity(gang.needed);
            // A member may need another to be placed first, so those that fail get another turn while any succeeds.
            loop {
                let (before, mut hopeless) = (placements.len(), None::<&SizedPod>);
                left.retain(|&(pod, held)| {
                    if placements.len() == gang.needed
                        || (held.is_none() && hopeless.is_some_and(|other| are_alike(pod, other)))
                    {
                        return true;
                    }
                    let placement = model.placement(pod, held, entitlement, &rules, gang.needed);
                    hopeless = placement.is_none().then_some(pod);
                    placements.extend(placement);
                    hopeless.is_some()
                });
                if placements.len() == gang.needed {
                    return Ok(placements);
                } else if placements.len() == before {
                    break;
                }
            }
            let (nodes, sorts) =
                (model.cluster().node_set().clone(), left.iter().dedup_by(|a, b| a.0.spec == b.0.spec));
            let diagnoses = sorts.take(8).map(|(pod, _)| model.diagnose(pod, &nodes)).collect();
            Err(shortfall(Cause::NoRoom { placed: placements.len(), needed: gang.needed, diagnoses }))
        })
    }

    /// Seats one member, taking its victims off their node.
    fn placement(
        &mut self,
        pod: &Arc<SizedPod>,
        held: Option<NodeId>,
        entitlement: Entitlement<'_>,
        rules: &[Box<dyn VictimRule>],
        members: usize,
    ) -> Option<Placement> {
        let placement = match (self.choose_near(pod, held), entitlement) {
            (Some(node), _) => Placement::free(pod, node),
            (None, Entitlement::FreeRoom) => return None,
            (None, _) => {
                let diagnosis = self.diagnose(pod, &self.cluster().node_set().clone());
                let most = (CANDIDATES / members).max(4);
                let preemption = match entitlement {
                    Entitlement::Rule(rule) => self.best_candidate(pod, &diagnosis, rule, most).ok()?,
                    _ => self.preemption_by(rules, pod, &diagnosis, most).ok()?,
                };
                Placement::preempted(pod, preemption)
            }
        };
        self.unplace_all(placement.victims.iter().map(|victim| victim.key()));
        self.place(pod, placement.node, Tenure::Assumed);
        Some(placement)
    }
}

fn are_alike(a: &Pod, b: &Pod) -> bool {
    a.spec == b.spec && a.meta.labels == b.meta.labels
}

impl Shortfall {
    /// The plugins that stand in the gang's way.
    fn plugins(&self) -> Vec<&'static str> {
        let others = match &self.cause {
            Cause::MinResources(_) | Cause::NeedsItsVictims => vec!["NodeResourcesFit"],
            Cause::NoRoom { diagnoses, .. } => {
                diagnoses.iter().flat_map(|diagnosis| &diagnosis.rejections).map(|rejection| rejection.plugin).collect()
            }
        };
        others.into_iter().chain([Coscheduling::NAME]).unique().collect()
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cause {
            Cause::MinResources(resource) => {
                write!(f, "pod group {} waits: the cluster has less {resource} free than its minResources.", self.gang)
            }
            Cause::NeedsItsVictims => {
                write!(f, "pod group {} waits: it would not fit without the pods that it could preempt.", self.gang)
            }
            Cause::NoRoom { placed, needed, diagnoses } => {
                write!(
                    f,
                    "pod group {} waits: there is room for {placed} of the {needed} pods that it needs.",
                    self.gang
                )?;
                diagnoses.first().map_or(Ok(()), |next| write!(f, " For the next, {next}"))
            }
        }
    }
}
