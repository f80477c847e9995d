//! Finding other places for a node's pods. Planning, the check before a drain and each eviction all ask this.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::sync::Arc;

use super::{Blocker, Fate, Unremovable, fate, is_expected};
use crate::cluster::{Cluster, NodeId, NodeSet, SizedPod, Tenure};
use crate::load::{Footprint, Usage};
use crate::model::Model;
use crate::nodes::scale_up::{is_hypothetical, size_rank};
use crate::nodes::survey::Round;
use crate::object::{DisruptionBudget, Kind, Name, ObjectKey, Pod};
use crate::scheduling::Rejection;
use crate::units::{Bytes, Millicores};

/// How many of the scheduler's choices may turn out too loaded for a pod before the search ends.
const MOST_OVERLOADED: usize = 32;
/// Starts a stand-in's name. No real pod can have a space in its own.
const STAND_IN: &str = "room for ";

/// One eviction of a drain.
#[derive(Clone, Debug)]
pub(in crate::nodes) struct Move {
    /// The pod's replacement as it will be, under the pod's own key.
    pub pod: Arc<SizedPod>,
    /// Where that will go; `None` if it is owed no place, or gets a node that does not exist yet.
    pub to: Option<Name>,
}

/// The key of the pod that holds room for this pod's replacement.
pub(in crate::nodes) fn stand_in_key(pod: &ObjectKey) -> ObjectKey {
    ObjectKey::global(format!("{STAND_IN}{pod}"))
}

pub(crate) fn is_stand_in(pod: &Pod) -> bool {
    pod.node.is_none() && pod.key().name.starts_with(STAND_IN)
}

/// Makes it as if these moves had been made. Their stand-ins hold only resources; the pods themselves also count for
/// affinity, spreading and splits.
pub(in crate::nodes) fn assume<'a>(model: &mut Model, moves: impl IntoIterator<Item = &'a Move>) {
    for Move { pod, to } in moves {
        let is_unevicted =
            model.cluster().pod(pod.key()).is_some_and(|real| real.node.is_some() && !real.is_terminating());
        if let Some(node) = to.as_ref().and_then(|name| model.cluster().node_id(name)).filter(|_| is_unevicted) {
            model.cluster_mut().remove(Kind::Pod, &stand_in_key(pod.key()));
            model.place(pod, node, Tenure::Assumed);
        }
    }
}

/// Empties nodes in a model, one after another.
pub(in crate::nodes) struct Mover<'a> {
    round: &'a Round,
    /// The real, working nodes that are not being emptied.
    pub destinations: NodeSet,
    /// Those of them that may be emptied next, and so are used only as a last resort.
    pub next_to_go: NodeSet,
    /// Where pods had better go, if they still fit there.
    pub preferred: FxHashMap<ObjectKey, Name>,
    /// The evictions that each PodDisruptionBudget owes to other nodes; `None` leaves budgets to the Eviction API.
    pub charged: Option<FxHashMap<ObjectKey, i32>>,
    /// What the departing pods are known to use.
    footprints: FxHashMap<ObjectKey, Footprint>,
}

/// The pods that have to leave a node, the largest first.
pub(super) struct Departures {
    pub moved: Vec<Arc<SizedPod>>,
    pub dropped: Vec<Move>,
    budgets: Vec<ObjectKey>,
}

impl Departures {
    /// Takes the pods off their node. The node stays, as it does during a drain, when it is still a domain to spread over.
    pub(super) fn vacate(&self, model: &mut Model) {
        let cluster = model.cluster_mut();
        for pod in self.moved.iter().chain(self.dropped.iter().map(|it| &it.pod)) {
            cluster.unplace(pod.key());
        }
    }
}

impl<'a> Mover<'a> {
    pub(in crate::nodes) fn new(cluster: &Cluster, round: &'a Round) -> Self {
        let works = |name: &Name| !round.draining.contains(name) && !round.fleet.not_working.contains(name);
        let real = cluster.nodes().filter(|(_, node)| !is_hypothetical(node) && !node.is_leaving());
        let destinations = real.filter(|(_, node)| node.ready && works(node.name())).map(|(id, _)| id).collect();
        let budgets = round.moves.iter().flat_map(|it| budgets_of(cluster, &it.pod));
        let charged = budgets.fold(FxHashMap::default(), |mut charged, budget| {
            *charged.entry(budget.meta.key.clone()).or_default() += 1;
            charged
        });
        Self {
            round,
            destinations,
            next_to_go: NodeSet::default(),
            preferred: round.destinations.clone(),
            charged: Some(charged),
            footprints: FxHashMap::default(),
        }
    }

    /// Moves a node's pods elsewhere, or changes nothing and says why they cannot go.
    pub(in crate::nodes) fn clear(&mut self, model: &mut Model, node: NodeId) -> Result<Vec<Move>, Unremovable> {
        let departures = self.departures(model.cluster(), node)?;
        let mut moves = model.all_or_nothing(|model| {
            departures.vacate(model);
            let find = |pod: &Arc<SizedPod>| match self.rehouse(model, pod, node) {
                Ok(to) => Ok(Move { pod: pod.clone(), to: Some(to) }),
                Err(blocker) => Err(Unremovable::Pod(pod.key().clone(), blocker)),
            };
            departures.moved.iter().map(find).collect::<Result<Vec<_>, _>>()
        })?;
        self.settle(node, &departures);
        moves.extend(departures.dropped);
        Ok(moves)
    }

    pub(super) fn departures(&mut self, cluster: &Cluster, node: NodeId) -> Result<Departures, Unremovable> {
        if is_expected(cluster, node) {
            return Err(Unremovable::Expected);
        }
        let mut departures = Departures { moved: Vec::new(), dropped: Vec::new(), budgets: Vec::new() };
        for pod in cluster.pods_on(node).iter().sorted_by_key(|pod| (Reverse(size_rank(pod)), pod.key())) {
            let anchored = |blocker| Unremovable::Pod(pod.key().clone(), blocker);
            match fate(pod, cluster, &self.round.settings).map_err(anchored)? {
                Fate::Moved => {
                    let footprint = Self::footprint(cluster, pod, node).map_err(anchored)?;
                    self.footprints.extend(footprint.map(|footprint| (pod.key().clone(), footprint)));
                    departures.moved.push(self.round.births.replacement(pod, cluster));
                }
                Fate::Dropped => departures.dropped.push(Move { pod: pod.clone(), to: None }),
                Fate::Ignored | Fate::Daemon | Fate::Borrower | Fate::Leaving => continue,
            }
            departures.budgets.extend(self.budget_for(cluster, pod).map_err(anchored)?);
        }
        Ok(departures)
    }

    /// A budget must allow one eviction now. The node's other pods follow as it recovers.
    fn budget_for(&self, cluster: &Cluster, pod: &SizedPod) -> Result<Option<ObjectKey>, Blocker> {
        let budget = budgets_of(cluster, pod).at_most_one().map_err(|_| Blocker::SeveralBudgets)?;
        let Some((budget, charged)) = budget.zip(self.charged.as_ref()) else { return Ok(None) };
        let key = budget.meta.key.clone();
        if budget.disruptions_allowed > charged.get(&key).copied().unwrap_or(0) {
            Ok(Some(key))
        } else {
            Err(Blocker::Budget(key))
        }
    }

    /// Seats a pod's replacement on another node, and returns that node's name.
    pub(super) fn rehouse(&self, model: &mut Model, pod: &Arc<SizedPod>, from: NodeId) -> Result<Name, Blocker> {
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
        let is_ceiling = |rejection: &Rejection| rejection.plugin == "LoadCeiling";
        let is_load =
            model.cluster().loads().is_measured() && model.diagnose(pod, &open).rejections.iter().any(is_ceiling);
        Err(if is_load { Blocker::Load } else { refusal })
    }

    /// Records that a node has been emptied.
    pub(super) fn settle(&mut self, node: NodeId, departures: &Departures) {
        self.destinations.set(node, false);
        if let Some(charged) = &mut self.charged {
            departures.budgets.iter().for_each(|budget| *charged.entry(budget.clone()).or_default() += 1);
        }
    }

    /// What a pod takes with it: its own figures, or else its share, by requests, of what no measured pod accounts for.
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
    pub(super) fn can_bear(&self, cluster: &Cluster, id: NodeId, newcomer: Option<&Arc<SizedPod>>) -> bool {
        let Some(node) = cluster.node(id).filter(|_| cluster.loads().is_measured()) else { return true };
        let history = cluster.loads().covering(node.name(), None, cluster.now());
        let reading = history.and_then(|history| history.node(node.name()));
        let use_of = |pod: &Arc<SizedPod>| match self.footprints.get(pod.key()) {
            Some(footprint) if pod.node.is_none() => *footprint,
            // What such a pod uses is in the node's background, unless it is measured itself.
            _ if reading.is_some() && pod.node.is_some() => {
                history.and_then(|it| it.own_footprint(pod)).unwrap_or_default()
            }
            _ => history.and_then(|history| history.footprint(pod)).unwrap_or_else(|| requested(pod).into()),
        };
        // Borrowers give way when a node fills up.
        let pods = cluster.pods_on(id).iter().chain(newcomer).filter(|pod| !cluster.is_borrower(pod));
        let background = Footprint::from(reading.map(|reading| reading.background).unwrap_or_default());
        let used = pods.map(use_of).fold(background, |sum, pod| sum + pod).peak();
        used.cpu <= node.capacity.cpu && used.memory <= node.capacity.memory
    }
}

fn requested(pod: &SizedPod) -> Usage {
    Usage { cpu: pod.size().scored().cpu, memory: pod.size().scored().memory }.bounded()
}

fn budgets_of<'a>(cluster: &'a Cluster, pod: &'a SizedPod) -> impl Iterator<Item = &'a DisruptionBudget> {
    cluster.catalog().budgets.in_namespace(&pod.key().namespace).filter(|budget| budget.charges(pod))
}
