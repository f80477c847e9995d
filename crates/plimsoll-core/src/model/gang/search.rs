//! Finding room for a whole quorum in one trial, so that a gang never holds part of the cluster while it waits.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{fmt, sync::Arc};

use super::Gang;
use super::domains::Scope;
use crate::cluster::{Division, NodeId, NodeSet, SizedPod, Tenure};
use crate::framework::{Diagnosis, VictimRule};
use crate::model::{Model, Placement};
use crate::object::{Name, ObjectKey, Pod};

/// How many nodes are compared for victims over a whole gang. Each member still compares a few.
const CANDIDATES: usize = 2000;

/// Whose room a gang may count on.
#[derive(Clone, Copy)]
pub(crate) enum Means<'a> {
    FreeRoom,
    /// That of the pods which the profile lets it preempt.
    Preemption,
    /// That of the pods which this rule allows. A member keeps to the node held for it, unless another is free.
    Rule(&'a dyn VictimRule),
}

/// Why a gang cannot start. Prints as a message for its pods.
#[derive(Clone, Debug)]
pub(crate) struct Shortfall {
    gang: ObjectKey,
    cause: Cause,
}

#[derive(Clone, Debug)]
pub(super) enum Cause {
    Flaw(String),
    MinResources(Name),
    /// Some members need to be near the very pods that others would preempt.
    NeedsItsVictims,
    NoRoom {
        placed: usize,
        needed: usize,
        /// One for each sort of member that found no node.
        diagnoses: Vec<Diagnosis>,
        /// The figures are those of the roomiest of these domains.
        within: Option<Division>,
    },
}

pub(super) type Found = Result<Vec<Placement>, Cause>;

/// What stays the same over all the domains that are tried.
pub(super) struct Search<'a> {
    pub(super) means: Means<'a>,
    rules: &'a [Box<dyn VictimRule>],
    pub(super) held: FxHashMap<&'a ObjectKey, NodeId>,
    /// How many nodes each member compares.
    candidates: usize,
}

impl Model {
    /// A node for each of the members that the gang needs, or why there is none. The cluster is left as it was.
    pub(crate) fn placements(&mut self, gang: &Gang, means: Means<'_>) -> Result<Vec<Placement>, Shortfall> {
        let shortfall = |cause| Shortfall { gang: gang.key.clone(), cause };
        let placements = self.search(gang, means).map_err(shortfall)?;
        if !matches!(means, Means::Preemption) || placements.iter().all(|placement| placement.victims.is_empty()) {
            return Ok(placements);
        }
        let claimants: FxHashSet<_> = gang.first_members().iter().map(|pod| pod.key()).collect();
        // Other members than expected have found room, and they may have a lesser claim.
        if placements.iter().any(|placement| !claimants.contains(placement.pod.key())) {
            let placed: FxHashSet<_> = placements.iter().map(|placement| placement.pod.key()).collect();
            let waiting = gang.waiting.iter().filter(|pod| placed.contains(pod.key())).cloned().collect_vec();
            return self.placements(&Gang { eligible: waiting.len(), waiting, ..gang.clone() }, means);
        }
        let would_start = self.trial(|model| {
            model.vacate(&placements);
            placements.iter().for_each(|placement| model.place(&placement.pod, placement.node, Tenure::Held));
            model.gang(&placements[0].pod).is_none_or(|gang| model.search(&gang, Means::FreeRoom).is_ok())
        });
        would_start.then_some(placements).ok_or_else(|| shortfall(Cause::NeedsItsVictims))
    }

    fn search(&mut self, gang: &Gang, means: Means<'_>) -> Found {
        if let Some(flaw) = &gang.flaw {
            return Err(Cause::Flaw(flaw.clone()));
        }
        let lacking = |model: &Self| model.cluster().lacking_min_resource(&gang.key).filter(|_| !gang.has_started);
        if let Some(resource) = matches!(means, Means::FreeRoom).then(|| lacking(self)).flatten() {
            return Err(Cause::MinResources(resource));
        }
        self.trial(|model| {
            let held =
                gang.waiting.iter().filter_map(|pod| Some((pod.key(), model.cluster_mut().unplace(pod.key())?.node)));
            let held = held.collect();
            // A gang has the rights of its whole: its first members must not reclaim for a gang that borrows.
            let whole = matches!(means, Means::Preemption).then(|| SizedPod::together(gang.first_members())).flatten();
            let rules = whole.map(|whole| model.profiles().judge(&whole).victim_rules(model.cluster(), &whole));
            let rules = rules.unwrap_or_default();
            let has_hope = |rule: &dyn VictimRule| rule.allows_any(model.cluster());
            let is_hopeless =
                !rules.iter().any(|it| has_hope(&**it) || it.last_resort().is_some_and(|it| has_hope(&*it)));
            let means = if is_hopeless && matches!(means, Means::Preemption) { Means::FreeRoom } else { means };
            let search = Search { means, rules: &rules, held, candidates: (CANDIDATES / gang.needed.max(1)).max(4) };

            let (everywhere, members) = (Scope::of(model.cluster().node_set().clone()), &gang.waiting[..gang.eligible]);
            let seat = |model: &mut Self, scope: &Scope| model.seat_gang(&search, gang, scope);
            let mut placements =
                model.in_best_domain(&search, members, gang.needed, &gang.whole, &everywhere, &seat)?;
            match lacking(model).filter(|_| !matches!(means, Means::Rule(_))) {
                Some(resource) if !model.free_min_resources(&search, gang, &mut placements) => {
                    Err(Cause::MinResources(resource))
                }
                _ => Ok(placements),
            }
        })
    }

    /// Adds to the first placement the victims, and the room, that the rest of the gang's `minResources` needs.
    fn free_min_resources(&mut self, search: &Search<'_>, gang: &Gang, placements: &mut [Placement]) -> bool {
        let members = placements.iter().map(|placement| placement.pod.clone()).collect_vec();
        let preempts = matches!(search.means, Means::Preemption);
        let expected_pods =
            if preempts { self.cluster().expected_pods(&gang.key, &members, false) } else { Vec::new() };
        let everywhere = Scope::of(self.cluster().node_set().clone());
        let search = Search {
            held: FxHashMap::default(),
            candidates: (CANDIDATES / expected_pods.len().max(1)).max(4),
            ..*search
        };
        let found = self.seat_members(&search, &expected_pods, 0, expected_pods.len(), &everywhere);
        let (Ok(found), Some(first)) = (found, placements.first_mut()) else { return false };
        self.unplace_all(expected_pods.iter().map(|pod| pod.key()));
        for Placement { pod, node, victims, .. } in found {
            first.victims.extend(victims);
            first.expected_pods.push((pod, node));
        }
        !first.expected_pods.is_empty() && self.cluster().lacking_min_resource(&gang.key).is_none()
    }

    /// Seats each piece in the best of its own domains, and then the other members.
    fn seat_gang(&mut self, search: &Search<'_>, gang: &Gang, scope: &Scope) -> Found {
        let mut placements = Vec::new();
        for (range, nearness) in &gang.pieces {
            let members = &gang.waiting[range.clone()];
            let seat = |model: &mut Self, scope: &Scope| model.seat_members(search, members, 0, members.len(), scope);
            placements.extend(self.in_best_domain(search, members, members.len(), nearness, scope, &seat)?);
        }
        let is_in_piece = |index: &usize| gang.pieces.iter().any(|(range, _)| range.contains(index));
        let rest = (0..gang.eligible).filter(|index| !is_in_piece(index)).map(|index| gang.waiting[index].clone());
        let (required, needed) = (gang.required - placements.len(), gang.needed - placements.len());
        placements.extend(self.seat_members(search, &rest.collect_vec(), required, needed, scope)?);
        Ok(placements)
    }

    /// Seats `needed` of these members, among them the first `required`.
    fn seat_members(
        &mut self,
        search: &Search<'_>,
        members: &[Arc<SizedPod>],
        required: usize,
        needed: usize,
        scope: &Scope,
    ) -> Found {
        let mut left = members.iter().enumerate().map(|(index, pod)| (pod, index < required)).collect_vec();
        if matches!(search.means, Means::Rule(_)) {
            // A member whose room has come free must not lose it to one that still waits for its own.
            left.sort_by_cached_key(|(pod, _)| !search.held.get(pod.key()).is_some_and(|&node| self.fits(pod, node)));
        }
        let (mut placements, mut spare) = (Vec::with_capacity(needed), needed - required);
        // A member may need another to be placed first, so those that fail get another turn while any succeeds.
        loop {
            let (before, mut hopeless) = (placements.len(), None::<&SizedPod>);
            left.retain(|&(pod, is_required)| {
                let held = search.held.get(pod.key()).copied();
                if (!is_required && spare == 0) || (held.is_none() && hopeless.is_some_and(|it| are_alike(pod, it))) {
                    return true;
                }
                let placement = self.placement(search, pod, held, scope.nodes_for(pod));
                hopeless = placement.is_none().then_some(pod);
                spare -= usize::from(!is_required && placement.is_some());
                placements.extend(placement);
                hopeless.is_some()
            });
            if placements.len() == needed {
                return Ok(placements);
            } else if placements.len() == before {
                break;
            }
        }
        let sorts = left.iter().dedup_by(|a, b| a.0.spec == b.0.spec).take(8);
        let diagnoses = sorts.map(|(pod, _)| self.diagnose(pod, scope.nodes_for(pod))).collect();
        Err(Cause::NoRoom { placed: placements.len(), needed, diagnoses, within: None })
    }

    /// Seats one member, taking its victims off their nodes.
    fn placement(
        &mut self,
        search: &Search<'_>,
        pod: &Arc<SizedPod>,
        held: Option<NodeId>,
        among: &NodeSet,
    ) -> Option<Placement> {
        let held = held.filter(|&node| among.contains(node));
        let free = held.filter(|&node| self.fits(pod, node)).or_else(|| self.choose_among(pod, among));
        let placement = match (free, search.means) {
            (Some(node), _) => Placement::free(pod, node),
            (None, Means::FreeRoom) => return None,
            (None, Means::Preemption) => {
                let diagnosis = self.diagnose(pod, among);
                Placement::preempted(pod, self.preemption_by(search.rules, pod, &diagnosis, search.candidates).ok()?)
            }
            (None, Means::Rule(rule)) => {
                let found = held.map(NodeSet::of).iter().chain([among]).find_map(|nodes| {
                    let diagnosis = self.diagnose(pod, nodes);
                    self.best_candidate(pod, &diagnosis, rule, search.candidates).ok()
                });
                Placement::preempted(pod, found?)
            }
        };
        self.take(&placement);
        Some(placement)
    }
}

fn are_alike(a: &Pod, b: &Pod) -> bool {
    a.spec == b.spec && a.meta.labels == b.meta.labels
}

impl Shortfall {
    /// The plugins that stand in the gang's way, beside the one for gangs.
    pub(crate) fn plugins(&self) -> Vec<&'static str> {
        match &self.cause {
            Cause::Flaw(_) => Vec::new(),
            Cause::MinResources(_) | Cause::NeedsItsVictims => vec!["NodeResourcesFit"],
            Cause::NoRoom { diagnoses, within, .. } => {
                let plugins = diagnoses.iter().flat_map(|it| &it.rejections).map(|rejection| rejection.plugin);
                // The other domains may lack only room.
                plugins.chain(within.as_ref().map(|_| "NodeResourcesFit")).unique().collect()
            }
        }
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pod group {} waits: ", self.gang)?;
        match &self.cause {
            Cause::Flaw(flaw) => write!(f, "{flaw}."),
            Cause::MinResources(resource) => write!(f, "the cluster has less {resource} free than its minResources."),
            Cause::NeedsItsVictims => f.write_str("it would not fit without the pods that it could preempt."),
            Cause::NoRoom { placed, needed, diagnoses, within } => {
                let place = within.as_ref().map(|it| format!(" in one {it}")).unwrap_or_default();
                write!(f, "there is room for {placed} of the {needed} pods that it needs{place}.")?;
                diagnoses.first().map_or(Ok(()), |next| write!(f, " For the next, {next}"))
            }
        }
    }
}
