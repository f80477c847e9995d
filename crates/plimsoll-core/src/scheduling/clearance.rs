//! In a full cluster: the moves that would turn fragments into the whole nodes that a gang needs. They are only offered.

use itertools::Itertools;
use jiff::SignedDuration;
use std::{cmp::Reverse, fmt, sync::Arc};

use super::{Gang, VictimRule};
use crate::cluster::{Cluster, SizedPod};
use crate::model::Model;
use crate::model::gang::Means;
use crate::moves::{Fate, Move, Moves, Policy, Rescheduler};
use crate::object::{Name, ObjectKey};

/// How many moves are named in a message.
const MOST_NAMED: usize = 8;
const MOST_SEARCHES: usize = 16;

/// A way to start a waiting gang, or a pod with several devices, by moving pods that may be moved.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Clearance {
    /// The gang or the pod.
    pub waiting: ObjectKey,
    /// Each pod, with the node that has room for its replacement.
    pub moves: Vec<(ObjectKey, Name)>,
}

struct Movable<'a>(&'a Policy);

impl VictimRule for Movable<'_> {
    fn allows(&self, cluster: &Cluster, pod: &SizedPod) -> bool {
        pod.node.is_some() && self.0.fate(pod, cluster) == Ok(Fate::Moved)
    }

    /// The less there is to move, the likelier it is to fit elsewhere.
    fn time_to_end(&self, _: &Cluster, pods: &[Arc<SizedPod>]) -> Option<SignedDuration> {
        Some(SignedDuration::from_secs(pods.iter().map(|pod| 1 + pod.devices()).fold(0, i64::saturating_add)))
    }
}

/// Allows any pod that could ever leave, the fewer the better.
struct Any;

impl VictimRule for Any {
    fn allows(&self, _: &Cluster, pod: &SizedPod) -> bool {
        !pod.is_daemon() && !pod.meta.is_mirror()
    }

    fn time_to_end(&self, _: &Cluster, pods: &[Arc<SizedPod>]) -> Option<SignedDuration> {
        Some(SignedDuration::from_secs(pods.len() as i64))
    }
}

impl Model {
    /// The pods in a gang's way, by node: where its room is held, or else where they are fewest. `None` if it would not
    /// fit even without them.
    pub fn obstacles(&mut self, gang: &Gang) -> Option<Vec<(Name, Vec<Arc<SizedPod>>)>> {
        let placements = self.placements(gang, Means::Rule(&Any)).ok()?;
        let pods = placements.into_iter().flat_map(|it| it.victims.into_iter().map(move |pod| (it.node, pod)));
        let by_node =
            pods.into_group_map().into_iter().map(|(node, pods)| (self.cluster().node_name(node).clone(), pods));
        Some(by_node.sorted_by(|a, b| a.0.cmp(&b.0)).collect())
    }
}

/// One for each of the first few gangs, and pods with several devices, that wait. Each assumes that no other is made.
pub(crate) fn find_all(model: &mut Model, moves: &Moves) -> Vec<Clearance> {
    let cluster = model.cluster();
    let waiting =
        cluster.pods().filter(|(pod, seat)| seat.is_none() || cluster.is_earmarked(pod.key())).map(|(pod, _)| pod);
    let waiting = waiting.filter(|pod| {
        (pod.gang().is_some() || pod.devices() > 1) && !pod.is_terminating() && pod.spec.gates.is_empty()
    });
    let firsts = waiting
        .sorted_by_key(|pod| (Reverse(pod.priority()), pod.meta.created, pod.key()))
        .unique_by(|pod| (cluster.gang_of(pod), pod.gang().is_none().then_some(&pod.spec)));
    let gang =
        |pod: &Arc<SizedPod>| model.gang(pod).unwrap_or_else(|| Gang::of_all(pod.key().clone(), vec![pod.clone()]));
    firsts.take(MOST_SEARCHES).map(gang).collect_vec().iter().filter_map(|gang| find(model, moves, gang)).collect()
}

/// The model is left as it was.
pub(super) fn find(model: &mut Model, moves: &Moves, gang: &Gang) -> Option<Clearance> {
    let snapshot = moves.snapshot();
    model.trial(|model| {
        model.unplace_all(gang.waiting.iter().map(|pod| pod.key()));
        let placements = model.placements(gang, Means::Rule(&Movable(&snapshot.policy))).ok()?;
        let mut rescheduler = Rescheduler::new(model.cluster(), &snapshot);
        let mut departures = Vec::new();
        for placement in &placements {
            for pod in &placement.victims {
                departures.push((rescheduler.departure(model.cluster(), pod, placement.node).ok()??, placement.node));
            }
        }
        placements.iter().for_each(|placement| model.take(placement));
        departures.sort_by_key(|(it, _)| Reverse((it.pod.devices(), it.pod.size_rank())));
        let seat = |(it, from): (Move, _)| Some((it.pod.key().clone(), rescheduler.seat(model, &it.pod, from).ok()?));
        let moves: Vec<_> = departures.into_iter().map(seat).collect::<Option<_>>()?;
        (!moves.is_empty()).then(|| Clearance { waiting: gang.key.clone(), moves })
    })
}

impl fmt::Display for Clearance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = self.moves.iter().take(MOST_NAMED).map(|(pod, node)| format!("{pod} to {node}"));
        let more = self.moves.len().checked_sub(MOST_NAMED + 1).map(|more| format!("{} more", more + 1));
        write!(f, "{} could start now by moving {}", self.waiting, named.chain(more).join(", "))
    }
}
