//! Which members a gang still needs, by its quorum and by that of each of its parts.

mod domains;
mod search;

use itertools::Itertools;
use std::collections::BTreeMap;
use std::{cmp::Reverse, ops::Range, sync::Arc};

pub(crate) use search::{Means, Shortfall};

use super::Model;
use crate::cluster::{Cluster, NodeId, SizedPod, Tenure};
use crate::object::{Locality, Name, ObjectKey, Part, Pod};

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
    /// How many of the first of those a part cannot do without.
    pub(crate) required: usize,
    /// How many of the first may make up the number.
    pub(crate) eligible: usize,
    pub(crate) whole: Nearness,
    /// The required members that are to be closer still.
    pub(crate) pieces: Vec<(Range<usize>, Nearness)>,
    /// Why it cannot start however much room there is.
    pub(crate) flaw: Option<String>,
    /// Whether the gang runs, and these members only add to it.
    pub(crate) has_started: bool,
}

/// How close some members are to be, to each other and to one that has a node already.
#[derive(Clone, Debug, Default)]
pub(crate) struct Nearness {
    pub(crate) locality: Locality,
    pub(crate) anchor: Option<NodeId>,
}

impl Gang {
    /// Pods that must all have a seat.
    pub(crate) fn of_all(key: ObjectKey, waiting: Vec<Arc<SizedPod>>) -> Self {
        let (needed, whole, pieces) = (waiting.len(), Nearness::default(), Vec::new());
        Self { key, needed, waiting, required: 0, eligible: needed, whole, pieces, flaw: None, has_started: false }
    }

    /// The members that make up the quorum, if each finds room.
    pub(crate) fn first_members(&self) -> &[Arc<SizedPod>] {
        &self.waiting[..self.needed.min(self.waiting.len())]
    }

    /// Puts first the members that the parts need. `takes_all` has a part that is to be close take its spare ones too.
    fn arrange(mut self, parts: &[Instances<'_>], mut finished: usize, takes_all: bool) -> Self {
        let (mut order, mut barred) = (Vec::new(), vec![false; self.waiting.len()]);
        let mut is_taken = barred.clone();
        for Instances { part, instances } in parts {
            let (size, least) = (part.size as usize, part.instances as usize);
            let is_split = part.selector.is_some();
            if instances.len() < least && finished == 0 {
                self.flaw.get_or_insert(format!(
                    "it has {} of the {least} sub-groups of {} that it needs",
                    instances.len(),
                    part.name
                ));
            }
            for (position, Instance { seated, anchor, waiting }) in instances.iter().enumerate() {
                let free = waiting.iter().copied().filter(|&index| !is_taken[index]).collect_vec();
                let lacking = size.saturating_sub(seated + waiting.len() - free.len());
                let is_close = part.locality != Locality::default();
                let is_wanted = position < least || *seated > 0 || (order.len() < self.needed && lacking <= free.len());
                let count = match is_wanted {
                    true if takes_all && (is_close || is_split) => free.len(),
                    true => lacking.min(free.len()),
                    false => 0,
                };
                // Nothing says which role a member that has succeeded had.
                match finished.checked_sub(lacking.saturating_sub(count)) {
                    _ if !is_wanted => {}
                    Some(left) => finished = left,
                    None => drop(
                        self.flaw
                            .get_or_insert(format!("it has fewer pods of {} than the {size} that it needs", part.name)),
                    ),
                }
                if is_close && count > 0 {
                    let nearness = Nearness { locality: part.locality.clone(), anchor: *anchor };
                    self.pieces.push((order.len()..order.len() + count, nearness));
                }
                free[..count].iter().for_each(|&index| is_taken[index] = true);
                free[count..].iter().for_each(|&index| barred[index] |= is_close || is_split);
                order.extend_from_slice(&free[..count]);
            }
        }
        (self.required, self.needed) = (order.len(), self.needed.max(order.len()));
        order.extend((0..barred.len()).filter(|&index| !is_taken[index] && !barred[index]));
        self.eligible = order.len();
        order.extend((0..barred.len()).filter(|&index| !is_taken[index] && barred[index]));
        Self { waiting: order.into_iter().map(|index| self.waiting[index].clone()).collect(), ..self }
    }
}

/// The instances of one part: those that have begun, then those that are complete.
struct Instances<'a> {
    part: &'a Part,
    instances: Vec<Instance>,
}

#[derive(Clone, Default)]
struct Instance {
    seated: usize,
    anchor: Option<NodeId>,
    /// Positions among the gang's waiting members.
    waiting: Vec<usize>,
}

impl<'a> Instances<'a> {
    fn of(part: &'a Part, gang: &Gang, cluster: &Cluster) -> Self {
        let values = |pod: &Pod| part.split_by.iter().filter_map(|key| pod.meta.labels.get(key).cloned()).collect_vec();
        let mut instances = BTreeMap::<Vec<Name>, Instance>::new();
        instances.extend(part.split_by.is_empty().then(Default::default));
        for pod in cluster.members_of(&gang.key).filter(|pod| part.has(pod) && !pod.is_terminating()) {
            if let Some(seat) = cluster.seat(pod.key()).filter(|seat| seat.tenure != Tenure::Held) {
                let instance = instances.entry(values(pod)).or_default();
                (instance.seated, instance.anchor) = (instance.seated + 1, Some(seat.node));
            }
        }
        for (index, pod) in gang.waiting.iter().enumerate().filter(|(_, pod)| part.has(pod)) {
            instances.entry(values(pod)).or_default().waiting.push(index);
        }
        let rank = |it: &Instance| (it.seated == 0, it.seated + it.waiting.len() < part.size as usize);
        Self { part, instances: instances.into_values().sorted_by_key(rank).collect() }
    }
}

impl Model {
    /// The pod's gang, if the pod has to wait for the rest of it. `None` also while the gang lacks members or its
    /// PodGroup, since the filters then refuse the pod.
    pub fn gang(&self, pod: &Pod) -> Option<Gang> {
        self.profiles().judge(pod).gang_settings(pod)?;
        let (key, gangs) = (self.cluster().gang_of(pod)?, self.cluster().gangs());
        (gangs.tally(&key).members() >= gangs.quorum(&key, pod)?).then(|| self.gang_as_stated(pod))?
    }

    /// The same whatever the pod's profile, and however few the members are.
    pub(crate) fn gang_as_stated(&self, pod: &Pod) -> Option<Gang> {
        let (key, cluster) = (self.cluster().gang_of(pod)?, self.cluster());
        let (quorum, tally, group) =
            (cluster.gangs().quorum(&key, pod)?, cluster.gangs().tally(&key), cluster.group_of(pod));
        let parts = group.map_or(&[][..], |group| &group.terms.parts);
        let needed = quorum.saturating_sub(tally.assigned()) as usize;
        if needed == 0 && parts.is_empty() {
            return None;
        }
        let is_waiting = |member: &&Arc<SizedPod>| {
            cluster.seat(member.key()).is_none_or(|seat| seat.tenure == Tenure::Held)
                && !member.is_terminating()
                && member.spec.gates.is_empty()
                && self.profiles().serves(member) == self.profiles().serves(pod)
        };
        let mut waiting = cluster.members_of(&key).filter(is_waiting).cloned().collect_vec();
        if needed >= waiting.len() {
            // All must go, so the large ones choose before the small ones have broken up the room.
            waiting
                .sort_by_key(|pod| Reverse((pod.requests().iter().count(), pod.requests().cpu, pod.requests().memory)));
        } else {
            waiting.sort_by_key(|pod| (cluster.seat(pod.key()).is_none(), Reverse(pod.priority()), pod.meta.created));
        }
        let locality = group.map(|group| group.terms.locality.clone()).unwrap_or_default();
        let (whole, flaw) =
            (Nearness { locality, anchor: cluster.gangs().anchor(&key) }, group.and_then(|it| cluster.gang_flaw(it)));
        let gang = Gang { needed, whole, flaw, ..Gang::of_all(key, waiting) };
        if parts.is_empty() { Some(gang) } else { divide(gang, parts, pod, cluster) }
    }

    /// Whether the pod is in a gang of which too few are bound or being bound.
    pub fn lacks_quorum(&self, pod: &Pod) -> bool {
        let (gangs, gang) = (self.cluster().gangs(), self.cluster().gang_of(pod));
        let gang = gang.filter(|_| self.profiles().judge(pod).gang_settings(pod).is_some());
        gang.is_some_and(|gang| gangs.quorum(&gang, pod).is_some_and(|quorum| gangs.tally(&gang).assigned() < quorum))
    }

    /// The unfinished pods of this pod's gang, itself among them if the cluster has it.
    pub fn gang_members(&self, pod: &Pod) -> Vec<Arc<SizedPod>> {
        self.cluster().gang_of(pod).map(|gang| self.cluster().members_of(&gang).cloned().collect()).unwrap_or_default()
    }
}

/// The gang as its parts need it. Once it runs, that is only the instance which this pod would begin or join.
fn divide(gang: Gang, parts: &[Part], pod: &Pod, cluster: &Cluster) -> Option<Gang> {
    let parts = parts.iter().sorted_by_key(|part| part.selector.is_none());
    let all = parts.map(|part| Instances::of(part, &gang, cluster)).collect_vec();
    let finished = cluster.gangs().tally(&gang.key).done() as usize;
    let least = gang.clone().arrange(&all, finished, false);
    if least.needed > 0 {
        return Some(if least.eligible < least.needed { gang.arrange(&all, finished, true) } else { least });
    }
    let own = gang.waiting.iter().position(|member| member.key() == pod.key())?;
    let (part, instance) =
        all.iter().find_map(|it| Some((it.part, it.instances.iter().find(|it| it.waiting.contains(&own))?)))?;
    let lacking = if instance.seated == 0 { part.size as usize } else { 0 };
    if lacking <= 1 && part.locality == Locality::default() {
        return None;
    }
    let others = instance.waiting.iter().filter(|&&index| index != own).take(lacking.saturating_sub(1));
    let members = [&own].into_iter().chain(others).map(|&index| gang.waiting[index].clone()).collect_vec();
    let flaw = (members.len() < lacking)
        .then(|| format!("it has fewer pods of {} than the {lacking} that it needs", part.name));
    let pieces = vec![(0..members.len(), Nearness { locality: part.locality.clone(), anchor: instance.anchor })];
    let (required, flaw) = (members.len(), gang.flaw.or(flaw));
    Some(Gang { required, whole: gang.whole, pieces, flaw, has_started: true, ..Gang::of_all(gang.key, members) })
}
