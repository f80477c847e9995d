//! Which pods belong to which gang, and how far each has got.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::{collections::BTreeSet, sync::Arc};

use super::{Seat, SizedPod, Store, Tenure, Turn};
use crate::object::{
    API_VERSION, FinishedMember, Kind, LEGACY_API_VERSION, Legacy, Name, Object, ObjectKey, PODS, Phase, Pod, PodGroup,
    PodSize,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Gangs {
    groups: Store<PodGroup>,
    legacy_groups: Store<Legacy<PodGroup>>,
    finished: Store<FinishedMember>,
    rosters: FxHashMap<ObjectKey, Roster>,
}

#[derive(Clone, Debug, Default)]
struct Roster {
    /// The pods that have not finished.
    pods: BTreeSet<Name>,
    tally: Tally,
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
    fn done(self) -> u32 {
        if self.seated > 0 { self.succeeded } else { 0 }
    }
}

impl SizedPod {
    /// One pod that stands for several: the least important of them, with the requests of all.
    pub(crate) fn together(members: &[Arc<Self>]) -> Option<Self> {
        let mut size = PodSize::default();
        members.iter().for_each(|member| size.requests += member.requests());
        Some(Self {
            pod: members.iter().min_by_key(|member| member.priority())?.pod.clone(),
            size: Arc::new(size),
            is_placeholder: false,
        })
    }
}

impl Gangs {
    pub(crate) fn has_groups(&self) -> bool {
        !(self.groups.is_empty() && self.legacy_groups.is_empty())
    }

    /// Every PodGroup, with its API version.
    pub(crate) fn all_groups(&self) -> impl Iterator<Item = (&'static str, &PodGroup)> {
        let legacy = self.legacy_groups.iter().map(|legacy| (LEGACY_API_VERSION, &legacy.0));
        self.groups.iter().map(|group| (API_VERSION, group)).chain(legacy)
    }

    pub(crate) fn group(&self, gang: &ObjectKey) -> Option<&PodGroup> {
        self.groups.get(gang).or_else(|| self.legacy_groups.get(gang).map(|legacy| &legacy.0))
    }

    /// How many pods a member's gang needs; `None` if nothing says.
    pub(crate) fn quorum(&self, gang: &ObjectKey, member: &Pod) -> Option<u32> {
        self.group(gang).map(|group| group.min_member).or_else(|| member.min_available())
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

    pub(super) fn count(&mut self, pod: &Pod, seat: Option<&Seat>, turn: Turn) {
        let Some(gang) = pod.gang() else { return };
        let live = !pod.is_terminating() && pod.spec.gates.is_empty();
        let seated = live && seat.is_some_and(|seat| seat.tenure != Tenure::Held);
        self.revise(pod.key().sibling(gang.clone()), turn, |Roster { pods, tally }| {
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

impl super::Cluster {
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
