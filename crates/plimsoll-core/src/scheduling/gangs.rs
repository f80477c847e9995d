//! Gangs: finding room for a whole quorum in one trial, so that a gang never holds part of the cluster while it waits.

mod admission;
mod repair;

use itertools::Itertools;
use std::{cmp::Reverse, fmt, sync::Arc};

pub(super) use admission::Waiting;

use super::plugins::Coscheduling;
use super::{Diagnosis, Preemption, VictimRule};
use crate::cluster::{Cluster, NodeId, SizedPod, Tenure};
use crate::model::Model;
use crate::object::{Name, ObjectKey, PODS, Pod};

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

/// Where one member of a gang would go.
#[derive(Clone, Debug)]
struct Berth {
    pod: Arc<SizedPod>,
    node: NodeId,
    /// The pods that must leave that node first.
    victims: Vec<Arc<SizedPod>>,
}

/// Why a gang cannot start. Prints as a message for its pods.
#[derive(Clone, Debug)]
struct Shortfall {
    gang: ObjectKey,
    cause: Cause,
}

#[derive(Clone, Debug)]
enum Cause {
    MinResources(Name),
    /// With a diagnosis for each sort of member that found no node.
    NoRoom {
        placed: usize,
        needed: usize,
        diagnoses: Vec<Diagnosis>,
    },
}

/// Whose room a gang may count on.
#[derive(Clone, Copy)]
enum Claim<'a> {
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

    /// A node for each of the members that the gang needs, or why there is none. The cluster is left as it was.
    fn berths(&mut self, gang: &Gang, claim: Claim<'_>) -> Result<Vec<Berth>, Shortfall> {
        let shortfall = |cause| Shortfall { gang: gang.key.clone(), cause };
        if let Some(resource) = lacking_min_resource(self.cluster(), &gang.key) {
            return Err(shortfall(Cause::MinResources(resource)));
        }
        self.trial(|model| {
            let held = gang.waiting.iter().map(|pod| model.cluster_mut().unplace(pod.key()).map(|seat| seat.node));
            let mut left = gang.waiting.iter().zip(held).collect_vec();
            let mut berths = Vec::with_capacity(gang.needed);
            // A member may need another to be placed first, so those that fail get another turn while any succeeds.
            loop {
                let (before, mut hopeless) = (berths.len(), None::<&SizedPod>);
                left.retain(|&(pod, held)| {
                    if berths.len() == gang.needed
                        || (held.is_none() && hopeless.is_some_and(|other| are_alike(pod, other)))
                    {
                        return true;
                    }
                    let berth = model.berth(pod, held, claim, gang.needed);
                    hopeless = berth.is_none().then_some(pod);
                    berths.extend(berth);
                    hopeless.is_some()
                });
                if berths.len() == gang.needed {
                    return Ok(berths);
                } else if berths.len() == before {
                    break;
                }
            }
            let (nodes, sorts) =
                (model.cluster().node_set().clone(), left.iter().dedup_by(|a, b| a.0.spec == b.0.spec));
            let diagnoses = sorts.take(8).map(|(pod, _)| model.diagnose(pod, &nodes)).collect();
            Err(shortfall(Cause::NoRoom { placed: berths.len(), needed: gang.needed, diagnoses }))
        })
    }

    /// Seats one member, taking its victims off their node.
    fn berth(&mut self, pod: &Arc<SizedPod>, held: Option<NodeId>, claim: Claim<'_>, members: usize) -> Option<Berth> {
        let (node, victims) = match (super::attempt::choose(self, pod, held), claim) {
            (Some(node), _) => (node, Vec::new()),
            (None, Claim::FreeRoom) => return None,
            (None, _) => {
                let diagnosis = self.diagnose(pod, &self.cluster().node_set().clone());
                let most = (CANDIDATES / members).max(4);
                let Preemption { node, victims, .. } = match claim {
                    Claim::Rule(rule) => self.best_candidate(pod, &diagnosis, rule, most).ok()?,
                    _ => self.preemption_among(pod, &diagnosis, most).ok()?,
                };
                (node, victims)
            }
        };
        victims.iter().for_each(|victim| drop(self.cluster_mut().unplace(victim.key())));
        self.place(pod, node, Tenure::Assumed);
        Some(Berth { pod: pod.clone(), node, victims })
    }
}

fn are_alike(a: &Pod, b: &Pod) -> bool {
    a.spec == b.spec && a.meta.labels == b.meta.labels
}

/// A resource of which the cluster has less free than the PodGroup's `minResources`, the gang's own pods aside.
pub(crate) fn lacking_min_resource(cluster: &Cluster, gang: &ObjectKey) -> Option<Name> {
    let group = cluster.gangs().group(gang).filter(|group| group.min_resources != Default::default())?;
    let own = cluster.gangs().pods(gang).filter_map(|key| Some((cluster.seat(&key)?.node, cluster.pod(&key)?)));
    let own = own.into_group_map();
    let free = |resource: &str| {
        let size = |pod: &&Arc<SizedPod>| i128::from(if resource == PODS { 1 } else { pod.requests().get(resource) });
        let column = cluster.column(resource);
        let on = |node| i128::from(column.free(node)) + own.get(&node).into_iter().flatten().map(size).sum::<i128>();
        cluster.node_set().iter().map(|node| on(node).max(0)).sum::<i128>()
    };
    let wanted = group.min_resources.clone().with(PODS, group.min_member.into());
    wanted.iter().find(|&(resource, amount)| free(resource) < amount.into()).map(|(resource, _)| resource.into())
}

impl Shortfall {
    /// The plugins that stand in the gang's way.
    fn plugins(&self) -> Vec<&'static str> {
        let others = match &self.cause {
            Cause::MinResources(_) => vec!["NodeResourcesFit"],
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
