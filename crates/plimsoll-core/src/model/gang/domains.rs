//! Choosing the domain of the network, or the model of device, that a gang goes to.

use itertools::Itertools;
use std::{cmp::Reverse, sync::Arc};

use super::Nearness;
use super::search::{Cause, Found, Means, Search};
use crate::cluster::{Cluster, Division, NodeId, NodeSet, SizedPod};
use crate::model::{Model, Placement};
use crate::object::{MODEL_LABELS, Name, PODS, PodAffinity, PodAffinityKind, PodTerm};

/// In how many domains victims are found before the least harmful are taken.
const MOST_COMPARED: usize = 128;
/// How many sorts of member are counted when a domain's room is estimated. Any others are taken to fit.
const MOST_SORTS: usize = 8;

/// The nodes that are open to a gang's members.
#[derive(Clone)]
pub(super) struct Scope {
    nodes: NodeSet,
    /// Fewer nodes, for some of the members.
    inner: Option<(Concerned, NodeSet)>,
}

/// Which members are to be close.
#[derive(Clone)]
enum Concerned {
    All,
    /// Those that have this term, and those that it selects.
    Affine(Box<PodTerm>),
    WithDevices,
}

impl Concerned {
    fn has(&self, pod: &SizedPod) -> bool {
        match self {
            Self::All => true,
            Self::Affine(term) => {
                term.selector.matches(&pod.meta.labels) || pod.spec.affinity.iter().any(|it| it.term == **term)
            }
            Self::WithDevices => pod.devices() > 0,
        }
    }
}

impl Scope {
    pub(super) fn of(nodes: NodeSet) -> Self {
        Self { nodes, inner: None }
    }

    pub(super) fn nodes_for(&self, pod: &SizedPod) -> &NodeSet {
        self.inner.as_ref().filter(|(concerned, _)| concerned.has(pod)).map_or(&self.nodes, |(_, nodes)| nodes)
    }

    fn narrowed(&self, concerned: &Concerned, domain: &[NodeId]) -> Self {
        let domain: NodeSet = domain.iter().copied().collect();
        match concerned {
            Concerned::All => {
                Self { inner: self.inner.clone().map(|(who, nodes)| (who, nodes.and(&domain))), nodes: domain }
            }
            _ => Self { nodes: self.nodes.clone(), inner: Some((concerned.clone(), domain)) },
        }
    }
}

/// A domain, with bounds on what it could take.
struct Candidate {
    nodes: Vec<NodeId>,
    /// How many of the members might fit now, and how many if its nodes were empty.
    fitting: usize,
    fitting_if_empty: usize,
    /// How many pods like the first member it has room for.
    slots: usize,
    has_held_room: bool,
}

/// Alike members, and how many of them each node has room for.
struct Sort<'a> {
    example: &'a SizedPod,
    count: usize,
    allowed: NodeSet,
    needs: Vec<(&'a [i64], &'a [i64], i64)>,
}

impl<'a> Sort<'a> {
    fn new(cluster: &'a Cluster, example: &'a SizedPod, count: usize) -> Self {
        let allowed =
            cluster.nodes_allowed(&example.spec.nodes).and(&cluster.nodes_tolerated(&example.spec.nodes.tolerations));
        let needs = example.requests().iter().chain([(PODS, 1)]).map(|(name, amount)| (cluster.column(name), amount));
        // A resource that no node lists may be one that the profile ignores, which only the filters know.
        let needs = needs.filter(|(column, amount)| *amount > 0 && column.allocatable.iter().any(|&has| has > 0));
        let needs = needs.map(|(column, amount)| (&column.allocatable[..], &column.requested[..], amount)).collect();
        Self { example, count, allowed, needs }
    }

    fn slots(&self, nodes: &[NodeId], if_empty: bool) -> usize {
        let on = |node: &NodeId| {
            let each = self.needs.iter().map(|(has, used, amount)| {
                (has[node.index()].saturating_sub(if if_empty { 0 } else { used[node.index()] }) / amount).max(0)
            });
            each.min().map_or(self.count, |slots| slots as usize)
        };
        nodes.iter().filter(|node| self.allowed.contains(**node)).map(on).fold(0, usize::saturating_add)
    }
}

type Seat<'a> = &'a dyn Fn(&mut Model, &Scope) -> Found;

/// One gang or piece, on its way through the levels.
struct Attempt<'a> {
    search: &'a Search<'a>,
    members: &'a [Arc<SizedPod>],
    needed: usize,
    anchor: Option<NodeId>,
    concerned: Concerned,
    outer: &'a Scope,
    seat: Seat<'a>,
}

impl Model {
    /// Seats members with `seat`: in free room in the tightest domain of the narrowest level that has any, or else where
    /// the victims lose least. On failure the cluster is for the caller to roll back.
    pub(super) fn in_best_domain(
        &mut self,
        search: &Search<'_>,
        members: &[Arc<SizedPod>],
        needed: usize,
        nearness: &Nearness,
        outer: &Scope,
        seat: Seat<'_>,
    ) -> Found {
        let divisions = self.cluster().divisions(&nearness.locality).map_err(Cause::Flaw)?;
        let is_free = matches!(search.means, Means::FreeRoom);
        let attempt =
            Attempt { search, members, needed, anchor: nearness.anchor, concerned: Concerned::All, outer, seat };
        // A preference is not worth more victims, so only free room is searched for one.
        let mut narrower = None;
        for division in divisions.preferred.iter().filter(|_| is_free) {
            let open = divisions.required.as_ref().map(|it| self.cluster().domain_around(it, nearness.anchor));
            let outer =
                &Scope { nodes: open.map_or_else(|| outer.nodes.clone(), |it| it.and(&outer.nodes)), ..outer.clone() };
            if let Some(found) =
                self.in_division(&Attempt { outer, concerned: Concerned::All, ..attempt }, division, narrower)
            {
                return Ok(found);
            }
            narrower = Some(division);
        }
        let Some(required) = &divisions.required else {
            let found = match narrower {
                Some(division) => self.in_fewest(&attempt, division, &outer.nodes),
                None => implied(self.cluster(), &attempt).and_then(|(concerned, division)| {
                    self.in_division(&Attempt { concerned, ..attempt }, &division, None)
                }),
            };
            return found.map_or_else(|| seat(self, outer), Ok);
        };
        if let Some(found) = self.in_division(&attempt, required, narrower) {
            return Ok(found);
        }
        let roomiest =
            candidates(self.cluster(), &attempt, required, &outer.nodes).into_iter().max_by_key(|it| it.fitting);
        let Some(roomiest) = roomiest else {
            let flaw = self.cluster().locality_flaw(&nearness.locality);
            return Err(Cause::Flaw(flaw.unwrap_or_else(|| format!("no {required} is open to it"))));
        };
        seat(self, &outer.narrowed(&Concerned::All, &roomiest.nodes)).map_err(|mut cause| {
            if let Cause::NoRoom { within, .. } = &mut cause {
                within.get_or_insert_with(|| required.clone());
            }
            cause
        })
    }

    /// Tries every domain that might do. Within one, it keeps to as few of the `narrower` ones as it can.
    fn in_division(
        &mut self,
        attempt: &Attempt<'_>,
        division: &Division,
        narrower: Option<&Division>,
    ) -> Option<Vec<Placement>> {
        let Attempt { search, needed, outer, seat, ref concerned, .. } = *attempt;
        let mut domains = candidates(self.cluster(), attempt, division, &outer.nodes);
        if let Means::FreeRoom = search.means {
            domains.retain(|domain| domain.fitting >= needed);
            domains.sort_by_key(|domain| (!domain.has_held_room, domain.slots));
            return domains.iter().find_map(|domain| {
                let scope = outer.narrowed(concerned, &domain.nodes);
                let packed = narrower.and_then(|it| self.in_fewest(attempt, it, &scope.nodes));
                packed.or_else(|| self.all_or_nothing(|model| seat(model, &scope)).ok())
            });
        }
        domains.retain(|domain| domain.fitting_if_empty >= needed);
        domains.sort_by_key(|domain| (!domain.has_held_room, Reverse(domain.fitting)));
        let keeps_held_room = matches!(search.means, Means::Rule(_)) && !search.held.is_empty();
        let found =
            domains.iter().filter_map(|it| self.trial(|model| seat(model, &outer.narrowed(concerned, &it.nodes))).ok());
        let harm = |placements: &Vec<Placement>| {
            let top = placements.iter().flat_map(|it| &it.victims).map(|victim| victim.priority()).max();
            (
                top.filter(|_| matches!(search.means, Means::Preemption)),
                placements.iter().map(|it| it.cost).sum::<u64>(),
            )
        };
        let best = found.take(if keeps_held_room { 1 } else { MOST_COMPARED }).min_by_key(harm)?;
        best.iter().for_each(|placement| self.take(placement));
        Some(best)
    }

    /// Tries the roomiest domains that together might take the members.
    fn in_fewest(&mut self, attempt: &Attempt<'_>, division: &Division, among: &NodeSet) -> Option<Vec<Placement>> {
        let domains = candidates(
            self.cluster(),
            &Attempt { anchor: None, concerned: Concerned::All, ..*attempt },
            division,
            among,
        );
        let (mut nodes, mut slots) = (Vec::new(), 0);
        for domain in domains.into_iter().sorted_by_key(|domain| (!domain.has_held_room, Reverse(domain.slots))) {
            nodes.extend(domain.nodes);
            slots += domain.slots.min(attempt.needed);
            if slots >= attempt.needed {
                return self
                    .all_or_nothing(|model| (attempt.seat)(model, &attempt.outer.narrowed(&Concerned::All, &nodes)))
                    .ok();
            }
        }
        None
    }
}

/// The division that a gang asks for without a field for it: by its members' affinity to each other, or else by the
/// model of device, since a gang runs at the pace of its slowest member.
fn implied(cluster: &Cluster, attempt: &Attempt<'_>) -> Option<(Concerned, Division)> {
    let (members, is_free) = (attempt.members, matches!(attempt.search.means, Means::FreeRoom));
    if members.len() < 2 || attempt.outer.inner.is_some() {
        return None;
    }
    let pulls = |PodAffinity { kind, term }: &&PodAffinity| {
        let is_pull = *kind == PodAffinityKind::Required || matches!(kind, PodAffinityKind::Preferred(1..) if is_free);
        is_pull && members.iter().any(|member| term.selector.matches(&member.meta.labels))
    };
    let terms = members.iter().dedup_by(|a, b| a.spec == b.spec).take(MOST_SORTS).flat_map(|it| &it.spec.affinity);
    let narrowness =
        |it: &&PodAffinity| (it.kind == PodAffinityKind::Required, cluster.topology(&it.term.topology_key).len());
    if let Some(PodAffinity { term, .. }) = terms.filter(pulls).max_by_key(narrowness) {
        return Some((Concerned::Affine(term.clone().into()), Division::Path(vec![term.topology_key.clone()])));
    }
    let labels = (is_free && members[0].devices() > 0).then_some(MODEL_LABELS).into_iter().flatten();
    let label = labels.map(Name::new_static).find(|label| cluster.topology(label).len() > 1)?;
    Some((Concerned::WithDevices, Division::Path(vec![label])))
}

fn candidates(cluster: &Cluster, attempt: &Attempt<'_>, division: &Division, among: &NodeSet) -> Vec<Candidate> {
    let Attempt { search, members, anchor, ref concerned, .. } = *attempt;
    let mut sorts: Vec<Sort<'_>> = Vec::new();
    for pod in members.iter().filter(|pod| concerned.has(pod)) {
        let is_alike =
            |sort: &Sort<'_>| sort.example.requests() == pod.requests() && sort.example.spec.nodes == pod.spec.nodes;
        match sorts.iter().position(is_alike) {
            Some(known) => sorts[known].count += 1,
            None if sorts.len() < MOST_SORTS => sorts.push(Sort::new(cluster, pod, 1)),
            None => {}
        }
    }
    let uncounted = members.len() - sorts.iter().map(|sort| sort.count).sum::<usize>();
    let held: NodeSet = search.held.values().copied().collect();
    let describe = |nodes: Vec<NodeId>| {
        let slots = sorts.iter().map(|sort| sort.slots(&nodes, false)).collect_vec();
        let if_empty = sorts.iter().filter(|_| !matches!(search.means, Means::FreeRoom));
        Candidate {
            fitting: uncounted + sorts.iter().zip(&slots).map(|(sort, slots)| sort.count.min(*slots)).sum::<usize>(),
            fitting_if_empty: uncounted + if_empty.map(|sort| sort.count.min(sort.slots(&nodes, true))).sum::<usize>(),
            slots: slots.first().copied().unwrap_or(0),
            has_held_room: nodes.iter().any(|&node| held.contains(node)),
            nodes,
        }
    };
    let around = anchor.map(|node| cluster.domain_around(division, Some(node)).and(among));
    cluster.domains(division, around.as_ref().unwrap_or(among)).into_iter().map(describe).collect()
}
