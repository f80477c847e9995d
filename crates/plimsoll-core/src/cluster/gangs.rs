//! Which pods belong to which gang, and how far each has got.

mod expected_pods;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(crate) use expected_pods::{expected_pod, is_expected_pod};

use super::{Cluster, NodeId, Seat, SizedPod, Store, Tenure, Turn};
use crate::object::{
    API_VERSION, FinishedMember, Kai, Kind, LEGACY_API_VERSION, Legacy, Name, Native, NativeWorkload, Object,
    ObjectKey, PODS, Phase, Pod, PodGroup, PodSize, Resources, Volcano,
};

pub(crate) const VOLCANO_API: &str = "scheduling.volcano.sh/v1beta1";
pub(crate) const NATIVE_API: &str = "scheduling.k8s.io/v1beta1";

#[derive(Clone, Debug, Default)]
pub(crate) struct Gangs {
    groups: Store<PodGroup>,
    legacy_groups: Store<Legacy<PodGroup>>,
    volcano_groups: Store<Volcano<PodGroup>>,
    kai_groups: Store<Kai<PodGroup>>,
    native_groups: Store<Native<PodGroup>>,
    native_workloads: Store<NativeWorkload>,
    finished: Store<FinishedMember>,
    rosters: FxHashMap<ObjectKey, Roster>,
}

#[derive(Clone, Debug, Default)]
struct Roster {
    /// The pods that have not finished.
    pods: BTreeSet<Name>,
    tally: Tally,
    /// How many of the seated members each node has, and what they request together.
    nodes: BTreeMap<NodeId, u32>,
    requests: Resources,
    /// The terms that a member carried. YuniKorn asks only one pod to.
    carried: Option<Arc<PodGroup>>,
}

/// A count of one gang's pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    /// In any state.
    pub(crate) all: u32,
    /// Neither finished, terminating nor gated.
    live: u32,
    /// Of those, the ones that are bound or being bound.
    pub(crate) seated: u32,
    pub(crate) running: u32,
    pub(crate) succeeded: u32,
    pub(crate) failed: u32,
}

impl Tally {
    /// The pods that could make up a quorum.
    pub(crate) fn members(self) -> u32 {
        self.live + self.done()
    }

    /// The pods that count towards the quorum already.
    pub(crate) fn assigned(self) -> u32 {
        self.seated + self.done()
    }

    /// A member that has done its work is not missing. But once none runs, what is left is an earlier run's.
    pub(crate) fn done(self) -> u32 {
        if self.seated > 0 { self.succeeded } else { 0 }
    }
}

impl SizedPod {
    /// One pod that stands for several: the least important of them, with the requests of all.
    pub(crate) fn together(members: &[Arc<Self>]) -> Option<Self> {
        let mut size = PodSize::default();
        members.iter().for_each(|member| size.requests += member.requests());
        members.iter().for_each(|member| **size.charges.get_or_insert_default() += member.charges());
        Some(Self {
            pod: members.iter().min_by_key(|member| member.priority())?.pod.clone(),
            size: Arc::new(size),
            is_placeholder: false,
        })
    }
}

impl Gangs {
    pub(crate) fn has_groups(&self) -> bool {
        self.all_groups().next().is_some()
    }

    /// Every PodGroup, with its API version.
    pub(crate) fn all_groups(&self) -> impl Iterator<Item = (&'static str, &PodGroup)> {
        (self.groups.iter().map(|group| (API_VERSION, group)))
            .chain(self.legacy_groups.iter().map(|group| (LEGACY_API_VERSION, &group.0)))
            .chain(self.volcano_groups().map(|group| (VOLCANO_API, group)))
            .chain(self.kai_groups.iter().map(|group| ("scheduling.run.ai/v2alpha2", &group.0)))
            .chain(self.native_groups.iter().map(|group| (NATIVE_API, &group.0)))
    }

    pub(crate) fn volcano_groups(&self) -> impl Iterator<Item = &PodGroup> {
        self.volcano_groups.iter().map(|group| &group.0)
    }

    /// A gang's terms, in whichever dialect they are.
    pub(crate) fn group(&self, gang: &ObjectKey) -> Option<&PodGroup> {
        let in_workload = || {
            let (workload, group, _) = gang.name.splitn(3, '/').collect_tuple()?;
            self.native_workloads.get(&gang.sibling(workload))?.groups.iter().find(|it| it.meta.key.name == group)
        };
        (self.groups.get(gang).or_else(|| Some(&self.legacy_groups.get(gang)?.0)))
            .or_else(|| Some(&self.volcano_groups.get(gang)?.0))
            .or_else(|| Some(&self.kai_groups.get(gang)?.0))
            .or_else(|| Some(&self.native_groups.get(gang)?.0))
            .or_else(in_workload)
            .or_else(|| self.rosters.get(gang)?.carried.as_deref())
    }

    /// The same, for a member that the cluster need not have.
    fn group_for<'a>(&'a self, gang: &ObjectKey, member: &'a Pod) -> Option<&'a PodGroup> {
        self.group(gang).or_else(|| member.spec.membership.as_ref()?.group.as_deref())
    }

    /// How many pods a member's gang needs; `None` if nothing says.
    pub(crate) fn quorum(&self, gang: &ObjectKey, member: &Pod) -> Option<u32> {
        self.group_for(gang, member).map(|group| group.min_member).or_else(|| member.min_available())
    }

    /// The node of a member that is bound or being bound.
    pub(crate) fn anchor(&self, gang: &ObjectKey) -> Option<NodeId> {
        self.rosters.get(gang)?.nodes.keys().next().copied()
    }

    /// What the seated members of this pod's gang request, if they cannot go on without it.
    pub(crate) fn broken_by(&self, pod: &Pod) -> Option<&Resources> {
        let gang = pod.key().sibling(pod.gang().filter(|_| !pod.is_terminating())?.clone());
        let roster = self.rosters.get(&gang).filter(|roster| roster.tally.seated > 0)?;
        self.is_broken(&gang, pod, 1).then_some(&roster.requests)
    }

    /// Whether a gang could not go on without this many more of its seated members.
    pub(crate) fn is_broken(&self, gang: &ObjectKey, member: &Pod, losses: u32) -> bool {
        self.group_for(gang, member).is_some_and(|group| group.terms.is_indivisible)
            || self
                .quorum(gang, member)
                .is_some_and(|quorum| self.tally(gang).assigned().saturating_sub(losses) < quorum)
    }

    pub(crate) fn tally(&self, gang: &ObjectKey) -> Tally {
        self.rosters.get(gang).map(|roster| roster.tally).unwrap_or_default()
    }

    pub(crate) fn gang_of_finished(&self, pod: &ObjectKey) -> Option<ObjectKey> {
        self.finished.get(pod).map(|member| pod.sibling(member.gang.clone()))
    }

    /// The gang's pods that have not finished, by name.
    pub(crate) fn pods<'a>(&'a self, gang: &'a ObjectKey) -> impl Iterator<Item = ObjectKey> {
        self.rosters.get(gang).into_iter().flat_map(|roster| &roster.pods).map(|name| gang.sibling(name.clone()))
    }

    pub(super) fn count(&mut self, pod: &SizedPod, seat: Option<&Seat>, turn: Turn) {
        let Some(gang) = pod.gang() else { return };
        let live = !pod.is_terminating() && pod.spec.gates.is_empty();
        let seated = live && seat.is_some_and(|seat| seat.tenure != Tenure::Held);
        self.revise(pod.key().sibling(gang.clone()), turn, |Roster { pods, tally, nodes, requests, carried }| {
            if let Some(group) = pod.spec.membership.as_ref().and_then(|membership| membership.group.as_ref()) {
                carried.get_or_insert_with(|| group.clone());
            }
            if let Some(Seat { node, .. }) = seat.filter(|_| seated) {
                if !turn.tally(nodes.entry(*node).or_default()) {
                    nodes.remove(node);
                }
                match turn {
                    Turn::Arrives => *requests += pod.charges(),
                    Turn::Leaves => *requests -= pod.charges(),
                }
            }
            match turn {
                Turn::Arrives => pods.insert(pod.key().name.clone()),
                Turn::Leaves => pods.remove(&pod.key().name),
            };
            let running = pod.status.phase == Phase::Running;
            for (count, counts) in [(&mut tally.live, live), (&mut tally.seated, seated), (&mut tally.running, running)]
            {
                if counts {
                    turn.tally(count);
                }
            }
        });
    }

    pub(super) fn swap(&mut self, kind: Kind, key: &ObjectKey, object: Option<Object>) -> Option<Object> {
        match kind {
            Kind::PodGroup => self.groups.swap(key, object),
            Kind::LegacyPodGroup => self.legacy_groups.swap(key, object),
            Kind::VolcanoPodGroup => self.volcano_groups.swap(key, object),
            Kind::KaiPodGroup => self.kai_groups.swap(key, object),
            Kind::NativePodGroup => self.native_groups.swap(key, object),
            Kind::NativeWorkload => self.native_workloads.swap(key, object),
            _ => {
                self.count_finished(key, Turn::Leaves);
                let previous = self.finished.swap(key, object);
                self.count_finished(key, Turn::Arrives);
                previous
            }
        }
    }

    fn count_finished(&mut self, key: &ObjectKey, turn: Turn) {
        let Some((gang, succeeded)) = self.finished.get(key).map(|pod| (pod.gang.clone(), pod.succeeded)) else {
            return;
        };
        self.revise(key.sibling(gang), turn, |Roster { tally, .. }| {
            turn.tally(if succeeded { &mut tally.succeeded } else { &mut tally.failed });
        });
    }

    fn revise(&mut self, gang: ObjectKey, turn: Turn, change: impl FnOnce(&mut Roster)) {
        let roster = self.rosters.entry(gang.clone()).or_default();
        change(roster);
        if !turn.tally(&mut roster.tally.all) {
            self.rosters.remove(&gang);
        }
    }
}

impl Cluster {
    /// The namespace and name of a pod's gang.
    pub(crate) fn gang_of(&self, pod: &Pod) -> Option<ObjectKey> {
        pod.gang().map(|name| pod.key().sibling(name.clone()))
    }

    pub(crate) fn group_of<'a>(&'a self, pod: &'a Pod) -> Option<&'a PodGroup> {
        self.gangs.group_for(&self.gang_of(pod)?, pod)
    }

    /// The terms of the gang with this namespace and name, in whichever dialect they are.
    pub fn pod_group(&self, gang: &ObjectKey) -> Option<&PodGroup> {
        self.gangs.group(gang)
    }

    /// The gang's pods that have not finished, by name.
    pub fn members_of<'a>(&'a self, gang: &'a ObjectKey) -> impl Iterator<Item = &'a Arc<SizedPod>> {
        self.gangs.pods(gang).filter_map(|key| self.pod(&key))
    }

    /// The name of a pod's gang, unless that is one of the groups of one which Volcano and KAI give every pod.
    pub(crate) fn gang_of_several<'a>(&self, pod: &'a Pod) -> Option<&'a Name> {
        let is_alone = pod.spec.membership.is_some() && self.group_of(pod).is_some_and(|group| group.min_member <= 1);
        pod.gang().filter(|_| !is_alone)
    }

    /// Why a gang cannot start however much room there is.
    pub(crate) fn gang_flaw(&self, group: &PodGroup) -> Option<String> {
        let localities = || [&group.terms.locality].into_iter().chain(group.terms.parts.iter().map(|it| &it.locality));
        let unsupported =
            group.terms.unsupported.as_ref().map(|it| format!("it needs {it}, which Plimsoll does not support"));
        unsupported.or_else(|| localities().find_map(|locality| self.required_division(locality).err()))
    }

    /// The priority that a group gives its members.
    pub(crate) fn group_priority(&self, group: &PodGroup) -> i32 {
        let class = group.terms.priority_class.as_ref().and_then(|name| self.catalog.priority_classes.named(name));
        class.map(|class| class.value).or(group.terms.priority).unwrap_or(0)
    }

    /// The pod with the priority that its group gives it, if that is not what it has.
    pub(crate) fn with_group_priority(&self, pod: &Pod) -> Option<Pod> {
        let terms = &pod.spec.membership.as_ref().and_then(|_| self.group_of(pod))?.terms;
        let class = terms.priority_class.as_ref().and_then(|name| self.catalog.priority_classes.named(name));
        let priority = class.map(|class| class.value).or(terms.priority).or(pod.spec.priority);
        let never_preempts =
            pod.spec.never_preempts || terms.never_preempts || class.is_some_and(|it| it.never_preempts);
        ((priority, never_preempts) != (pod.spec.priority, pod.spec.never_preempts)).then(|| {
            let mut pod = pod.clone();
            let spec = Arc::make_mut(&mut pod.spec);
            (spec.priority, spec.never_preempts) = (priority, never_preempts);
            pod
        })
    }

    /// A group names its members' queue, so they are charged again when it changes.
    pub(super) fn swap_group(&mut self, kind: Kind, key: &ObjectKey, object: Option<Object>) -> Option<Object> {
        let seat = |pod: &Arc<SizedPod>| Some((pod.clone(), self.seat(pod.key())?.clone()));
        let seated = self.members_of(key).filter(|pod| pod.spec.membership.is_some()).filter_map(seat).collect_vec();
        seated.iter().for_each(|(pod, seat)| self.count_for_queue(pod, seat, Turn::Leaves));
        let previous = self.gangs.swap(kind, key, object);
        seated.iter().for_each(|(pod, seat)| self.count_for_queue(pod, seat, Turn::Arrives));
        previous
    }

    /// A resource of which the cluster has less free than the PodGroup's `minResources`, the gang's own pods aside.
    pub(crate) fn lacking_min_resource(&self, gang: &ObjectKey) -> Option<Name> {
        let group = self.gangs().group(gang).filter(|group| group.min_resources != Default::default())?;
        let own = self.gangs().pods(gang).filter_map(|key| Some((self.seat(&key)?.node, self.pod(&key)?)));
        let own = own.into_group_map();
        let free = |resource: &str| {
            let size =
                |pod: &&Arc<SizedPod>| i128::from(if resource == PODS { 1 } else { pod.requests().get(resource) });
            let column = self.column(resource);
            let on =
                |node| i128::from(column.free(node)) + own.get(&node).into_iter().flatten().map(size).sum::<i128>();
            self.node_set().iter().map(|node| on(node).max(0)).sum::<i128>()
        };
        let wanted = group.min_resources.clone().with(PODS, group.min_member.into());
        wanted.iter().find(|&(resource, amount)| free(resource) < amount.into()).map(|(resource, _)| resource.into())
    }
}
