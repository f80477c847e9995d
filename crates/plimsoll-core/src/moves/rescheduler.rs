//! Finding other places for pods. Planning, the check before a drain and each eviction all ask this.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::sync::Arc;

use super::policy::budget_of;
use super::{Blocker, Fate, Harm, Snapshot, placeholder_key, surge};
use crate::cluster::{Cluster, NodeId, NodeSet, SizedPod, Tenure};
use crate::load::{Footprint, Usage};
use crate::model::Model;
use crate::object::{Kind, Name, Node, ObjectKey, VolumeClaim, VolumeSource, draining};
use crate::units::{Bytes, Millicores};

/// How many of the scheduler's choices may turn out too loaded for a pod before the search ends.
const MOST_OVERLOADED: usize = 32;

/// One pod's way to another node.
#[derive(Clone, Debug)]
pub(crate) struct Move {
    /// The pod's replacement as it will be, under the pod's own key and uid.
    pub pod: Arc<SizedPod>,
    /// Where that will go; `None` if it is owed no place, or has none yet.
    pub to: Option<Name>,
    pub needs_room: bool,
    /// Whether the replacement starts before the pod is evicted.
    pub surges: bool,
    pub harm: Harm,
    /// The PodDisruptionBudget that it draws on.
    budget: Option<ObjectKey>,
}

/// A pod that cannot leave its node, and why.
#[derive(Clone, Debug, derive_more::Display)]
#[display("pod {_0} {_1}")]
pub(crate) struct Pinned(pub ObjectKey, pub Blocker);

impl Move {
    /// The pod that is to leave, until it has begun to.
    pub(super) fn original<'a>(&self, cluster: &'a Cluster) -> Option<&'a Arc<SizedPod>> {
        let pod = cluster.pod(self.pod.key());
        pod.filter(|pod| pod.meta.uid == self.pod.meta.uid && pod.node.is_some() && !pod.is_terminating())
    }

    /// Takes the pod off its node, unless it stays for its replacement to start. An ephemeral volume is made anew.
    pub(crate) fn vacate(&self, cluster: &mut Cluster) {
        if !self.surges {
            cluster.unplace(self.pod.key());
        }
        for (key, _) in self.pod.claims().filter(|(_, volume)| matches!(volume.source, VolumeSource::Ephemeral(_))) {
            let storage = cluster.storage();
            let follows_pod = |claim: &&VolumeClaim| storage.class_of(claim).is_some_and(|it| it.waits_for_consumer);
            if let Some(claim) = storage.claims.get(&key).filter(follows_pod).cloned() {
                claim
                    .volume
                    .iter()
                    .for_each(|it| cluster.remove(Kind::PersistentVolume, &ObjectKey::global(it.clone())));
                cluster.apply(VolumeClaim { volume: None, bound: false, selected_node: None, ..claim });
            }
        }
    }
}

/// Makes it as if these moves had been made. Their placeholders hold only resources; the pods themselves also count for
/// affinity, spreading and splits.
pub(crate) fn assume<'a>(model: &mut Model, moves: impl IntoIterator<Item = &'a Move>) {
    for it in moves {
        let is_unreplaced = it.original(model.cluster()).is_some_and(|pod| !surge::is_detached(pod));
        if let Some(node) = it.to.as_ref().and_then(|name| model.cluster().node_id(name)).filter(|_| is_unreplaced) {
            model.cluster_mut().remove(Kind::Pod, &placeholder_key(it.pod.key()));
            model.place(&it.pod, node, Tenure::Assumed);
        }
    }
}

/// Moves pods in a model, one node after another.
pub(crate) struct Rescheduler<'a> {
    moves: &'a Snapshot,
    /// The working nodes that are not being emptied.
    pub destinations: NodeSet,
    /// Those of them that may be emptied next, and so are used only as a last resort.
    pub next_to_go: NodeSet,
    /// Where pods had better go, if they still fit there.
    pub preferred: FxHashMap<ObjectKey, Name>,
    emptied: NodeSet,
    /// The evictions that each PodDisruptionBudget owes to other moves.
    charged: FxHashMap<ObjectKey, usize>,
    /// What the departing pods are known to use.
    footprints: FxHashMap<ObjectKey, Footprint>,
}

impl<'a> Rescheduler<'a> {
    pub(crate) fn new(cluster: &Cluster, moves: &'a Snapshot) -> Self {
        let emptied: NodeSet = moves.draining.iter().filter_map(|name| cluster.node_id(name)).collect();
        let working: NodeSet =
            cluster.nodes().filter(|(_, it)| it.ready && !it.is_leaving()).map(|(id, _)| id).collect();
        Self {
            moves,
            destinations: working.without(&emptied),
            next_to_go: NodeSet::default(),
            preferred: FxHashMap::default(),
            emptied,
            charged: moves.under_way.iter().filter_map(|it| it.budget.clone()).counts().into_iter().collect(),
            footprints: FxHashMap::default(),
        }
    }

    /// Moves a node's pods elsewhere, or changes nothing and says why they cannot go.
    pub(crate) fn clear(&mut self, model: &mut Model, node: NodeId) -> Result<Vec<Move>, Pinned> {
        let mut moves = self.departures(model.cluster(), node)?;
        self.relocate(model, node, &mut moves)?;
        self.settle(node, &moves);
        Ok(moves)
    }

    /// The moves that would empty a node, the largest pod first and none with a destination yet.
    pub(crate) fn departures(&mut self, cluster: &Cluster, node: NodeId) -> Result<Vec<Move>, Pinned> {
        let pods = cluster.pods_on(node).iter().sorted_by_key(|pod| (-pod.size_rank(), pod.key()));
        pods.filter_map(|pod| {
            self.departure(cluster, pod, node).map_err(|why| Pinned(pod.key().clone(), why)).transpose()
        })
        .collect()
    }

    /// How a pod would leave its node; `None` if it has no need to.
    pub(crate) fn departure(
        &mut self,
        cluster: &Cluster,
        pod: &SizedPod,
        node: NodeId,
    ) -> Result<Option<Move>, Blocker> {
        let needs_room = match self.moves.policy.fate(pod, cluster)? {
            Fate::Moved => true,
            Fate::Dropped => false,
            Fate::Ignored | Fate::Daemon | Fate::Borrower | Fate::Leaving => return Ok(None),
        };
        let surges = needs_room && surge::applies(pod, cluster)?;
        // A budget must allow one eviction now. The node's other pods follow as it recovers.
        let budget =
            budget_of(pod, cluster)?.filter(|_| !surges).map(|it| (it.meta.key.clone(), it.disruptions_allowed));
        if let Some((key, allowed)) = &budget
            && usize::try_from(*allowed).unwrap_or(0) <= self.charged.get(key).copied().unwrap_or(0)
        {
            return Err(Blocker::Budget(key.clone()));
        }
        if needs_room {
            self.weigh(cluster, pod, node)?;
        }
        let (harm, budget) = (Harm::of(pod, cluster, surges), budget.map(|(key, _)| key));
        Ok(Some(Move { pod: self.moves.replacements.of(pod, cluster), to: None, needs_room, surges, harm, budget }))
    }

    /// Gives each move a destination, or changes nothing in the model.
    pub(super) fn relocate(&self, model: &mut Model, from: NodeId, moves: &mut [Move]) -> Result<(), Pinned> {
        model.all_or_nothing(|model| {
            self.vacate(model, from, moves);
            moves.iter_mut().filter(|it| it.needs_room).try_for_each(|it| {
                it.to = Some(self.seat(model, &it.pod, from).map_err(|why| Pinned(it.pod.key().clone(), why))?);
                Ok(())
            })
        })
    }

    /// Takes the pods off their node. The node stays, as it does during a drain: tainted, and so for some pods still a
    /// domain to spread over.
    pub(crate) fn vacate(&self, model: &mut Model, from: NodeId, moves: &[Move]) {
        let cluster = model.cluster_mut();
        moves.iter().for_each(|it| it.vacate(cluster));
        if moves.iter().any(|it| !it.pod.spec.spread.is_empty()) {
            for id in self.emptied.iter().chain([from]) {
                if let Some(mut node) = cluster.node(id).filter(|it| !it.is_leaving()).map(|it| Node::clone(it)) {
                    draining::add(&mut node.taints, cluster.now());
                    cluster.apply(node);
                }
            }
        }
    }

    /// Seats a pod's replacement on another node, and returns that node's name. A pod that surges still has its own
    /// seat meanwhile, so the filters look for room for both.
    pub(crate) fn seat(&self, model: &mut Model, pod: &Arc<SizedPod>, from: NodeId) -> Result<Name, Blocker> {
        let mut open = self.destinations.clone();
        open.set(from, false);
        let preferred = self.preferred.get(pod.key()).and_then(|name| model.cluster().node_id(name));
        let preferred: NodeSet = preferred.filter(|&node| open.contains(node)).into_iter().collect();
        let mut refusal = Blocker::NoRoom;
        for mut nodes in [preferred, open.without(&self.next_to_go), open.and(&self.next_to_go)] {
            for _ in 0..MOST_OVERLOADED {
                let Some(node) = (!nodes.is_empty()).then(|| model.choose_among(pod, &nodes)).flatten() else { break };
                if self.can_bear(model.cluster(), node, Some(pod)) {
                    model.place(pod, node, Tenure::Assumed);
                    return Ok(model.cluster().node_name(node).clone());
                }
                nodes.set(node, false);
                refusal = Blocker::Load;
            }
        }
        let is_load = model.cluster().loads().is_measured()
            && model.diagnose(pod, &open).rejections.iter().any(|rejection| rejection.plugin == "LoadCeiling");
        Err(if is_load { Blocker::Load } else { refusal })
    }

    /// Records that a node has been emptied.
    pub(crate) fn settle(&mut self, node: NodeId, moves: &[Move]) {
        self.destinations.set(node, false);
        self.emptied.set(node, true);
        moves
            .iter()
            .filter_map(|it| it.budget.clone())
            .for_each(|budget| *self.charged.entry(budget).or_default() += 1);
    }

    /// Notes the load that a pod takes with it.
    pub(super) fn weigh(&mut self, cluster: &Cluster, pod: &SizedPod, node: NodeId) -> Result<(), Blocker> {
        let footprint = Self::footprint(cluster, pod, node)?;
        self.footprints.extend(footprint.map(|footprint| (pod.key().clone(), footprint)));
        Ok(())
    }

    /// A pod's own figures, or else its share, by requests, of what no measured pod accounts for.
    fn footprint(cluster: &Cluster, pod: &SizedPod, node: NodeId) -> Result<Option<Footprint>, Blocker> {
        let name = cluster.node_name(node);
        let Some(history) = cluster.loads().covering(name, Some(pod), cluster.now()) else {
            // A node that is down reports nothing, and its pods use nothing there.
            let should_report = cluster.loads().is_measured() && cluster.node(node).is_some_and(|node| node.ready);
            return if should_report { Err(Blocker::Unmeasured) } else { Ok(None) };
        };
        Ok(history.footprint(pod).or_else(|| {
            let unmeasured = cluster.pods_on(node).iter().filter(|other| !history.has_measured(other));
            let (all, rest): (Usage, _) =
                (unmeasured.map(|other| requested(other)).sum(), history.node(name)?.background);
            let share = |rest: i64, own: i64, all: i64| (rest as f64 * own as f64 / all.max(1) as f64) as i64;
            let cpu = Millicores(share(rest.cpu.0, requested(pod).cpu.0, all.cpu.0));
            Some(Usage { cpu, memory: Bytes(share(rest.memory.0, requested(pod).memory.0, all.memory.0)) }.into())
        }))
    }

    /// Whether what the node's pods are known to use, with a newcomer, stays within what it has. This holds whichever
    /// plugins the pods' scheduler has.
    pub(crate) fn can_bear(&self, cluster: &Cluster, id: NodeId, newcomer: Option<&Arc<SizedPod>>) -> bool {
        let Some(node) = cluster.node(id).filter(|_| cluster.loads().is_measured()) else { return true };
        let history = cluster.loads().covering(node.name(), None, cluster.now());
        let reading = history.and_then(|history| history.node(node.name()));
        let use_of = |pod: &Arc<SizedPod>| match self.footprints.get(pod.key()) {
            Some(footprint) if pod.node.is_none() => footprint.clone(),
            // What such a pod uses is in the node's background, unless it is measured itself.
            _ if reading.is_some() && pod.node.is_some() => {
                history.and_then(|it| it.own_footprint(pod)).unwrap_or_default()
            }
            _ => history.and_then(|history| history.footprint(pod)).unwrap_or_else(|| requested(pod).into()),
        };
        // Borrowers give way when a node fills up.
        let pods = cluster.pods_on(id).iter().chain(newcomer).filter(|pod| !cluster.is_borrower(pod));
        let background = Footprint::from(reading.map(|reading| reading.background).unwrap_or_default());
        // A pod that takes all the CPU that it finds must not be denied a node of its own.
        let is_alone = pods.clone().filter(|pod| !pod.is_daemon()).count() == 1;
        let together: Footprint = pods.map(use_of).chain([background]).sum();
        let peak = together.peak(cluster.caution());
        let cpu = if is_alone { together.now.cpu } else { peak.cpu.max(together.now.cpu) };
        cpu <= node.capacity.cpu && peak.memory <= node.capacity.memory
    }

    /// The most memory that a departing pod is known to take.
    pub(super) fn peak_memory(&self, cluster: &Cluster, pod: &ObjectKey) -> Bytes {
        self.footprints.get(pod).map(|footprint| footprint.peak(cluster.caution()).memory).unwrap_or_default()
    }
}

fn requested(pod: &SizedPod) -> Usage {
    Usage { cpu: pod.size().scored().cpu, memory: pod.size().scored().memory }.bounded()
}
