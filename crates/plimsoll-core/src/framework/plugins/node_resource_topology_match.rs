//! NodeResourceTopologyMatch: avoids nodes whose kubelet would refuse the pod for lack of NUMA alignment.
//!
//! A pod counts as reported once the object's fingerprint matches the node's pods, or a new object arrives after the
//! kubelet has admitted the pod. If the exporter gives no fingerprint, any new object counts.

mod planes;

use itertools::{Either, Itertools};
use std::sync::Arc;

use crate::cluster::{Changed, Cluster, Memo, NodeId, NodeSet, SizedPod};
use crate::framework::{Change, Feasible, Plugin, Point, Reason, Scores, Wake};
use crate::numa::{Misfit, ZoneRequest, ZoneStrategy};
use crate::object::{ContainerKind, Kind, Name, Node, NodeTopology, PodSpec, Zone};
use planes::Planes;

/// The vectorised pass covers about this many nodes in the time that judging one by itself takes.
const NODES_PER_REPAIR: usize = 48;

/// Checks pods against each node's NodeResourceTopology.
#[derive(Clone, Debug, Default)]
pub struct NodeResourceTopologyMatch {
    strategy: ZoneStrategy,
    weights: Vec<(Name, i64)>,
    reservations: Reservations,
    /// Replicas share their spec, so they can share what follows from it.
    last: Option<(Arc<PodSpec>, Option<ZoneRequest>)>,
    views: Memo<Name, (Vec<Option<View>>, Planes)>,
    rows: Memo<ZoneRequest, Row>,
}

/// How to count the pods that a node's exporter has not reported yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reservations {
    /// Not at all.
    #[default]
    Ignored,
    /// They are taken out of every zone, and another scheduler's may close the node.
    EveryZone(ForeignPods),
    /// They are taken out of the zones that the kubelet will choose.
    Predicted,
}

/// Which of another scheduler's pods close a node until its exporter has reported them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[non_exhaustive]
pub enum ForeignPods {
    /// Any.
    #[default]
    All,
    /// None.
    None,
    /// Those with CPUs, memory or devices of their own.
    OnlyExclusiveResources,
}

/// A node's zones with its reservations taken out.
#[derive(Clone, Debug)]
struct View {
    node: Arc<Node>,
    topology: Arc<NodeTopology>,
    /// Each way in which the zones may turn out. Empty if the node is closed.
    outcomes: Vec<Vec<Zone>>,
}

const REFUSALS: [&str; 5] = [
    "invalid node topology data",
    "cannot align pod",
    "cannot align init container",
    "cannot align sidecar container",
    "cannot align container",
];

#[derive(Clone, Debug, Default)]
struct Row {
    /// The nodes refused for each of [`REFUSALS`].
    refused: [NodeSet; REFUSALS.len()],
    points: Vec<u8>,
}

impl NodeResourceTopologyMatch {
    /// Resources that `weights` does not list have the weight 1.
    pub fn new(strategy: ZoneStrategy, weights: Vec<(Name, i64)>, reservations: Reservations) -> Self {
        Self { strategy, weights, reservations, ..Self::default() }
    }

    fn demand<'a>(
        last: &'a mut Option<(Arc<PodSpec>, Option<ZoneRequest>)>,
        pod: &SizedPod,
    ) -> Option<&'a ZoneRequest> {
        last.take_if(|(spec, _)| !Arc::ptr_eq(spec, &pod.spec));
        last.get_or_insert_with(|| (pod.spec.clone(), ZoneRequest::of(&pod.spec))).1.as_ref()
    }

    /// `None` for a pod that the kubelet ties to no zone.
    fn row(&mut self, cluster: &Cluster, pod: &SizedPod) -> Option<&Row> {
        let (demand, scheduler) = (Self::demand(&mut self.last, pod)?, &pod.spec.scheduler_name);
        let width = cluster.width();
        let (views, planes) = self.views.get(scheduler, cluster.all_changes(), |(views, planes), changed| {
            views.resize(width, None);
            for id in changed.ids(width) {
                views[id.index()] = self.reservations.view(cluster, id, scheduler);
                planes.set(width, id, views[id.index()].as_ref());
            }
        });
        Some(self.rows.get(demand, cluster.all_changes(), |row, changed| {
            row.points.resize(width, 0);
            let is_slight = matches!(changed, Changed::Nodes(nodes) if nodes.len() * NODES_PER_REPAIR < width);
            let misfits = (!is_slight).then(|| planes.judge((self.strategy, &self.weights), demand, &mut row.points));
            let left = match misfits.flatten() {
                Some(misfits) => {
                    let (pods, containers) = (misfits.and(&planes.pod_scope), misfits.without(&planes.pod_scope));
                    row.refused = [NodeSet::default(), pods, NodeSet::default(), NodeSet::default(), containers];
                    Either::Left(planes.irregular.iter())
                }
                None => Either::Right(changed.ids(width)),
            };
            for id in left {
                let view = views[id.index()].as_ref();
                let refusal = view.and_then(|view| view.refusal(demand));
                row.refused.iter_mut().enumerate().for_each(|(reason, nodes)| nodes.set(id, refusal == Some(reason)));
                let scored = view.filter(|_| demand.guaranteed).and_then(|view| Some((view, view.outcomes.first()?)));
                row.points[id.index()] = scored
                    .map_or(0, |(view, zones)| self.strategy.score(&self.weights, demand, &view.topology, zones) as u8);
            }
        }))
    }
}

impl View {
    /// An index into [`REFUSALS`].
    fn refusal(&self, demand: &ZoneRequest) -> Option<usize> {
        if self.outcomes.is_empty() {
            return Some(0);
        }
        let mut strict = self.outcomes.iter().filter(|_| self.topology.single_numa_node);
        let misfit = strict.find_map(|zones| demand.misfit(self.topology.pod_scope, zones, &self.node.allocatable))?;
        Some(match misfit {
            Misfit::Pod => 1,
            Misfit::Container(ContainerKind::Init) => 2,
            Misfit::Container(ContainerKind::Sidecar) => 3,
            Misfit::Container(ContainerKind::App) => 4,
        })
    }
}

impl Reservations {
    fn view(self, cluster: &Cluster, id: NodeId, scheduler: &Name) -> Option<View> {
        let node = cluster.node(id)?.clone();
        let topology = cluster.node_topology(node.name())?.clone();
        let unseen = || cluster.unseen_by_exporter(id);
        let demands = || unseen().filter_map(|pod| ZoneRequest::of(&pod.spec));
        let outcomes = match if topology.foreseen { Self::Predicted } else { self } {
            Self::Ignored => vec![topology.zones.clone()],
            Self::EveryZone(foreign) => {
                let mut zones = topology.zones.clone();
                demands().for_each(|demand| demand.take_everywhere(&mut zones));
                let is_closed =
                    unseen().any(|pod| pod.spec.scheduler_name != *scheduler && foreign.closes(pod, &topology));
                if is_closed { Vec::new() } else { vec![zones] }
            }
            Self::Predicted => predict(&topology, &node, demands().sorted_by_key(ZoneRequest::size).collect()),
        };
        Some(View { node, topology, outcomes })
    }
}

/// The kubelet may admit the pods in any order, so both extremes are tried: the smallest first, and the largest.
fn predict(topology: &NodeTopology, node: &Node, smallest_first: Vec<ZoneRequest>) -> Vec<Vec<Zone>> {
    let admit = |mut zones: Vec<Zone>, demand: &ZoneRequest| {
        if demand.admit(topology.pod_scope, &mut zones, &node.allocatable).is_err() {
            demand.take_everywhere(&mut zones);
        }
        zones
    };
    let mut outcomes = vec![smallest_first.iter().fold(topology.zones.clone(), admit)];
    if !smallest_first.iter().all_equal() {
        outcomes.push(smallest_first.iter().rfold(topology.zones.clone(), admit));
    }
    outcomes
}

impl ForeignPods {
    fn closes(self, pod: &SizedPod, topology: &NodeTopology) -> bool {
        match self {
            Self::All => true,
            Self::None => false,
            Self::OnlyExclusiveResources => {
                ZoneRequest::of(&pod.spec).is_some_and(|demand| demand.is_exclusive(topology))
            }
        }
    }
}

impl Plugin for NodeResourceTopologyMatch {
    fn name(&self) -> &'static str {
        "NodeResourceTopologyMatch"
    }

    fn points(&self) -> &'static [Point] {
        &[Point::PreFilter, Point::Filter, Point::Score, Point::Reserve, Point::PostBind]
    }

    fn filter(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &mut Feasible) {
        if let Some(row) = cluster.has_node_topologies().then(|| self.row(cluster, pod)).flatten() {
            // Which zones a victim would free is not known, so preemption is no cure.
            row.refused
                .iter()
                .zip(REFUSALS)
                .for_each(|(refused, text)| nodes.exclude(refused, Reason::incurable(text)));
        }
    }

    fn score(&mut self, cluster: &Cluster, pod: &SizedPod, _: &NodeSet, scores: &mut Scores) {
        if !Self::demand(&mut self.last, pod).is_some_and(|demand| demand.guaranteed) {
            scores.add_to_all(100);
        } else if let Some(row) = self.row(cluster, pod) {
            scores.add_row(&row.points);
        }
    }

    fn wakes(&self, change: Change<'_>) -> Wake {
        Wake::when(matches!(change, Change::PodLeft(_) | Change::Object(Kind::NodeTopology)))
    }
}
