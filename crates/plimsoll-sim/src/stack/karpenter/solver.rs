//! Karpenter's scheduler: first fit, into claims that each keep the set of offerings which still hold their pods.

use std::cmp::Reverse;
use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use plimsoll_core::cluster::{NodeId, NodeSet, SizedPod, Tenure};
use plimsoll_core::model::Model;
use plimsoll_core::nodes::NodeGroup;
use plimsoll_core::object::{HOSTNAME_LABEL, Name, ObjectKey, PODS, Pod, Resources, WorkloadKind, ZONE_LABEL};

use crate::catalogue;
use crate::cluster::{Cluster, MachineId, Stage};
use crate::stack::mirror::{add_node, movable_pods};

pub(super) struct Offerings {
    /// The groups, those of the heaviest pool first, and within a pool the cheapest.
    order: Vec<usize>,
    /// By group, what a node has left beside its DaemonSet pods.
    room: Vec<Resources>,
    unavailable_until: Vec<Timestamp>,
}

/// A node that is to be bought.
pub(super) struct Claim {
    /// The groups that would do, the cheapest first.
    pub(super) offerings: Vec<usize>,
    /// Stands for it in the model, with the labels of one offering and no limit to its size.
    node: NodeId,
    zone: Option<Name>,
    requests: Resources,
}

#[derive(Default)]
pub(super) struct Solution {
    pub(super) claims: Vec<Claim>,
    /// The machines that pending pods would go to.
    pub(super) used: Vec<MachineId>,
    /// Whether a candidate's pod has no place, or one on a machine that is still booting.
    pub(super) is_incomplete: bool,
}

pub(super) fn pool(group: &NodeGroup) -> Option<&Name> {
    group.pool.as_ref().map(|pool| &pool.name)
}

pub(super) fn price(cluster: &Cluster<'_>, group: usize) -> f64 {
    cluster.scenario.groups[group].hourly_price.unwrap_or_default()
}

fn zone<'a>(cluster: &Cluster<'a>, group: usize) -> Option<&'a Name> {
    catalogue::template(&cluster.scenario.groups[group]).meta.labels.get(ZONE_LABEL)
}

impl Offerings {
    pub(super) fn new(model: &Model, cluster: &Cluster<'_>) -> Self {
        let groups = &cluster.scenario.groups;
        let room = |group: &NodeGroup| {
            let (node, daemons) =
                (catalogue::template(group), model.cluster().catalog().workloads(WorkloadKind::DaemonSet));
            let mut room = node.allocatable.clone();
            daemons.filter_map(|it| it.daemon_pod(node)).for_each(|pod| room -= &size(&SizedPod::new(pod)));
            room
        };
        let rank = |group: usize| Reverse(groups[group].pool.as_ref().map(|pool| (pool.weight, &pool.name)));
        let order = (0..groups.len())
            .sorted_by(|&a, &b| rank(a).cmp(&rank(b)).then(price(cluster, a).total_cmp(&price(cluster, b))));
        let unavailable_until = vec![Timestamp::MIN; groups.len()];
        Self { order: order.collect(), room: groups.iter().map(room).collect(), unavailable_until }
    }

    pub(super) fn mark_unavailable(&mut self, group: usize, until: Timestamp) {
        self.unavailable_until[group] = until;
    }

    /// Places the pending pods, with those of the machines that are `leaving` and of the `candidates`, on all others.
    pub(super) fn solve(
        &self,
        model: &mut Model,
        cluster: &Cluster<'_>,
        leaving: &[MachineId],
        candidates: &[MachineId],
    ) -> Solution {
        let interrupted = cluster.machines.iter().filter(|(_, machine)| machine.is_interrupted).map(|(id, _)| id);
        let gone = leaving.iter().chain(candidates).copied().chain(interrupted).sorted().dedup().collect_vec();
        let moved =
            gone.iter().flat_map(|&machine| movable_pods(cluster, machine).map(move |pod| (pod, Some(machine))));
        let pods = cluster.unbound.iter().map(|&pod| (pod, None)).chain(moved);
        let pods = pods
            .filter(|(pod, _)| cluster.pods[*pod].stage != Stage::Terminating)
            .map(|(pod, from)| (SizedPod::new(Pod { node: None, ..cluster.pods[pod].object.clone() }), from));
        let pods = pods.filter(|(pod, _)| pod.status.nominated_node.is_none()).sorted_by_key(|(pod, _)| {
            (Reverse((pod.requests().cpu, pod.requests().memory)), pod.meta.created, pod.meta.uid.clone())
        });
        let pods = pods.collect_vec();
        model.trial(|model| {
            pods.iter().for_each(|(pod, _)| _ = model.cluster_mut().unplace(pod.key()));
            let staying = cluster.machines.iter().filter(|(id, _)| !gone.contains(id));
            let staying = staying.sorted_by_key(|(_, machine)| (!machine.registered, machine.node.name()));
            let nodes = staying.map(|(id, machine)| {
                let known = model.cluster().node_id(machine.node.name());
                (id, known.unwrap_or_else(|| add_node(model, machine.node.clone())))
            });
            let nodes = nodes.collect_vec();
            let (existing, mut solution): (NodeSet, _) =
                (nodes.iter().map(|(_, node)| *node).collect(), Solution::default());
            for (pod, from) in &pods {
                let feasible = model.feasible(pod, &existing);
                let is_placed = match nodes.iter().find(|(_, node)| feasible.contains(*node)) {
                    Some(&(machine, node)) => {
                        model.place(pod, node, Tenure::Assumed);
                        solution.used.extend(from.is_none().then_some(machine));
                        cluster.machines[machine].registered
                    }
                    None => self.claim(model, cluster, &mut solution.claims, pod),
                };
                solution.is_incomplete |= !is_placed && from.is_some_and(|from| candidates.contains(&from));
                if !candidates.is_empty() && (solution.is_incomplete || solution.claims.len() > 1) {
                    break;
                }
            }
            solution
        })
    }

    /// Adds a pod to the claim with the fewest pods that takes it, or else to a new one. Price plays no part.
    fn claim(&self, model: &mut Model, cluster: &Cluster<'_>, claims: &mut Vec<Claim>, pod: &Arc<SizedPod>) -> bool {
        claims.sort_by_key(|claim| claim.requests.get(PODS));
        if claims.iter_mut().any(|claim| self.add(model, cluster, claim, pod)) {
            return true;
        }
        let (groups, size) = (&cluster.scenario.groups, size(pod));
        let is_open = |&group: &usize| {
            cluster.now >= self.unavailable_until[group]
                && self.holds(cluster, group, pod, &size)
                && cluster.room(group) > 0
        };
        let open = self.order.iter().copied().filter(is_open).collect_vec();
        let machines_in =
            |of| cluster.machines.iter().filter(|(_, it)| it.node.meta.labels.get(ZONE_LABEL) == of).count();
        for in_pool in open.chunk_by(|&a, &b| pool(&groups[a]) == pool(&groups[b])) {
            let by_zone = in_pool.iter().copied().unique_by(|&group| zone(cluster, group));
            for group in by_zone.sorted_by_key(|&group| machines_in(zone(cluster, group))) {
                let claim = model.all_or_nothing(|model| {
                    let (node, zone) =
                        (add_planned_node(model, &groups[group], claims.len()), zone(cluster, group).cloned());
                    let mut offerings = in_pool.to_vec();
                    let rank = |group| (price(cluster, group), self::zone(cluster, group) != zone.as_ref());
                    offerings.sort_by(|&a, &b| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal));
                    let mut claim = Claim { offerings, node, zone, requests: Resources::default() };
                    self.add(model, cluster, &mut claim, pod).then_some(claim).ok_or(())
                });
                if let Ok(claim) = claim {
                    claims.push(claim);
                    return true;
                }
            }
        }
        false
    }

    fn add(&self, model: &mut Model, cluster: &Cluster<'_>, claim: &mut Claim, pod: &Arc<SizedPod>) -> bool {
        let mut requests = size(pod);
        requests += &claim.requests;
        let is_pinned = pod.spec.spread.iter().any(|it| it.topology_key != HOSTNAME_LABEL)
            || pod.spec.affinity.iter().any(|it| it.term.topology_key != HOSTNAME_LABEL);
        let holds = |&group: &usize| {
            self.holds(cluster, group, pod, &requests) && (!is_pinned || zone(cluster, group) == claim.zone.as_ref())
        };
        let left = claim.offerings.iter().copied().filter(holds).collect_vec();
        let fits = !left.is_empty() && model.fits(pod, claim.node);
        if fits {
            model.place(pod, claim.node, Tenure::Assumed);
            (claim.offerings, claim.requests) = (left, requests);
        }
        fits
    }

    fn holds(&self, cluster: &Cluster<'_>, group: usize, pod: &Pod, requests: &Resources) -> bool {
        let node = catalogue::template(&cluster.scenario.groups[group]);
        requests.fits_in(&self.room[group]) && pod.spec.nodes.selects(node) && pod.spec.nodes.tolerates(node)
    }
}

fn size(pod: &SizedPod) -> Resources {
    pod.requests().clone().with(PODS, 1)
}

/// See [`Claim::node`].
fn add_planned_node(model: &mut Model, group: &NodeGroup, number: usize) -> NodeId {
    let mut node = catalogue::template(group).clone();
    node.allocatable = node
        .allocatable
        .iter()
        .fold(Resources::default(), |all, (name, amount)| all.with(name, amount.saturating_mul(10_000)));
    node.meta.key = ObjectKey::global(format!("claim {number}"));
    node.meta.labels = node.meta.labels.with(HOSTNAME_LABEL, node.name().clone());
    add_node(model, node)
}
