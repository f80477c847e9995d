//! Indexes over the pods that have a seat, for the filters that look at a node's other pods.

use itertools::Either;
use smallvec::SmallVec;
use std::collections::BTreeMap;

use super::census::{Census, Filed};
use super::postings::IndexKey;
use super::{NodeCounts, Seat, Tenure, Turn};
use crate::object::{HostPort, Labels, Name, ObjectKey, Pod, PodAffinity, Selector, VolumeSource};

#[derive(Clone, Debug, Default)]
pub(crate) struct Occupancy {
    cohorts: Census<Cohort>,
    affinities: Census<PodAffinity>,
    exclusives: Census<Exclusive>,
    mounts: NodeCounts,
    priorities: BTreeMap<i32, u32>,
}

/// Pods that no selector can tell apart. A Deployment's replicas are matched once, however many there are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cohort {
    pub(crate) namespace: Name,
    pub(crate) labels: Labels,
    pub(crate) terminating: bool,
    pub(crate) held: bool,
}

impl Filed for Cohort {
    fn index_keys(&self) -> impl IntoIterator<Item = IndexKey> {
        IndexKey::of_labels(&self.labels).chain([IndexKey::of(&self.namespace)])
    }
}

impl Filed for PodAffinity {
    fn index_keys(&self) -> impl IntoIterator<Item = IndexKey> {
        IndexKey::of_selector(&self.term.selector)
    }
}

/// Something that two pods may be unable to share.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Exclusive {
    Port(HostPort),
    Disk { identity: Name, shareable: bool },
    Claim(ObjectKey),
}

impl Exclusive {
    pub(crate) fn ports(pod: &Pod) -> impl Iterator<Item = Self> {
        pod.spec.host_ports().cloned().map(Self::Port)
    }

    pub(crate) fn disks(pod: &Pod) -> impl Iterator<Item = Self> {
        let disks = pod.spec.volumes.iter().filter_map(|volume| match &volume.source {
            VolumeSource::Disk(disk) => Some(disk),
            _ => None,
        });
        disks.flat_map(|disk| {
            disk.identities.iter().map(|identity| Self::Disk { identity: identity.clone(), shareable: disk.shareable })
        })
    }

    pub(crate) fn clashes_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Port(a), Self::Port(b)) => {
                (a.port, &a.protocol) == (b.port, &b.protocol) && (a.ip.is_none() || b.ip.is_none() || a.ip == b.ip)
            }
            (Self::Disk { identity: a, shareable: ours }, Self::Disk { identity: b, shareable: theirs }) => {
                a == b && !(*ours && *theirs)
            }
            _ => self == other,
        }
    }
}

impl Filed for Exclusive {
    fn index_keys(&self) -> impl IntoIterator<Item = IndexKey> {
        [match self {
            Self::Port(port) => IndexKey::of(port.port),
            Self::Disk { identity, .. } => IndexKey::of(identity),
            Self::Claim(claim) => IndexKey::of(claim),
        }]
    }
}

impl Occupancy {
    pub(super) fn count(&mut self, pod: &Pod, seat: &Seat, turn: Turn) {
        let cohort = Cohort {
            namespace: pod.key().namespace.clone(),
            labels: pod.meta.labels.clone(),
            terminating: pod.is_terminating(),
            held: seat.tenure == Tenure::Held,
        };
        self.cohorts.count(&cohort, seat.node, turn);
        for affinity in &pod.spec.affinity {
            self.affinities.count(affinity, seat.node, turn);
        }
        let claims = pod.claims().map(|(claim, _)| Exclusive::Claim(claim));
        for exclusive in Exclusive::ports(pod).chain(Exclusive::disks(pod)).chain(claims) {
            self.exclusives.count(&exclusive, seat.node, turn);
        }
        for _ in pod.spec.volumes.iter().filter(|volume| volume.source != VolumeSource::Local) {
            self.mounts.count(seat.node, turn);
        }
        if !turn.tally(self.priorities.entry(pod.priority()).or_default()) {
            self.priorities.remove(&pod.priority());
        }
    }

    /// The cohorts that a selector matches, in one namespace or in all.
    pub(crate) fn matching<'a>(
        &'a self,
        namespace: Option<&Name>,
        selector: &Selector,
    ) -> impl Iterator<Item = &'a (Cohort, NodeCounts)> {
        let by_label = selector.requirements().iter().filter_map(IndexKey::meeting).map(SmallVec::<[_; 2]>::from_iter);
        let by_namespace = namespace.map(|namespace| SmallVec::from_iter([IndexKey::of(namespace)]));
        let narrowest =
            by_label.chain(by_namespace).min_by_key(|index_keys| self.cohorts.count_under(index_keys.clone()));
        let candidates = match narrowest {
            Some(index_keys) => Either::Left(self.cohorts.under(index_keys)),
            None => Either::Right(self.cohorts.all()),
        };
        candidates.filter(move |(cohort, _)| {
            namespace.is_none_or(|namespace| *namespace == cohort.namespace) && selector.matches(&cohort.labels)
        })
    }

    /// The seated pods' affinity terms whose selectors match these labels, whatever their namespaces.
    pub(crate) fn affinities_to<'a>(
        &'a self,
        labels: &'a Labels,
    ) -> impl Iterator<Item = &'a (PodAffinity, NodeCounts)> {
        let index_keys = (!self.affinities.is_empty()).then(|| IndexKey::selecting(labels)).into_iter().flatten();
        self.affinities.under(index_keys).filter(|(affinity, _)| affinity.term.selector.matches(labels))
    }

    /// The nodes of the pods that stand in the way of this use.
    pub(crate) fn clashing<'a>(&'a self, wanted: &'a Exclusive) -> impl Iterator<Item = super::NodeId> {
        let taken = self.exclusives.under(wanted.index_keys()).filter(|(other, _)| wanted.clashes_with(other));
        taken.flat_map(|(_, nodes)| nodes.nodes())
    }

    /// How many claims and disks the pods on each node mount, counting shared ones again.
    pub(crate) fn mounts(&self) -> &NodeCounts {
        &self.mounts
    }

    pub(crate) fn lowest_priority(&self) -> Option<i32> {
        self.priorities.keys().next().copied()
    }
}
