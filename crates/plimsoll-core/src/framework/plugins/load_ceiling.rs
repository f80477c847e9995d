//! LoadCeiling: keeps each node's predicted load under a share of its capacity.

use std::sync::{Arc, OnceLock};

use super::measured::Measured;
use crate::cluster::{Cluster, History, Memo, NodeId, NodeSet, SizedPod};
use crate::framework::{Change, Feasible, Plugin, Point, Reason, Wake};
use crate::load::{Footprint, LoadSource, Usage};
use crate::object::{Caution, Node, WorkloadKind};
use crate::units::{Bytes, Millicores};

/// A node known to use no more than this percentage takes any pod that fits, so that a very large pod has somewhere to go.
const IDLE_PERCENT: i64 = 10;
/// The priority of `system-cluster-critical`.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

/// CPU now and at its daily peak in millicores, then memory at its daily peak in bytes.
type Loads = [i64; 3];

const REFUSALS: [&str; 3] = [
    "node(s) would exceed the CPU load ceiling",
    "node(s) would run out of CPU at their daily peak",
    "node(s) would exceed the memory load ceiling",
];

/// Refuses the nodes that a pod would take past the ceiling. Without load data it refuses none.
#[derive(Clone, Debug)]
pub struct LoadCeiling {
    rule: Rule,
    /// For each expected use, the nodes that it would overload in each way if its peaks came with theirs.
    measured: Measured<i64, 3, Loads, [NodeSet; 3]>,
    /// What the pods of such nodes take, for a closer look, and the version of the load that this is for.
    footprints: (u64, Memo<(), Vec<Taken>>),
}

/// Worked out when first asked for: what a node's pods are known to take, and what is only guessed.
type Taken = OnceLock<Arc<(Footprint, Usage)>>;

#[derive(Clone, Debug)]
struct Rule {
    percent: Loads,
}

impl LoadCeiling {
    /// The default ceiling for CPU, which leaves room for bursts between readings.
    pub const CPU_PERCENT: u8 = 85;
    /// The default ceiling for memory, which is compared with the worst time of day.
    pub const MEMORY_PERCENT: u8 = 95;

    /// Ceilings are percentages of a node's capacity.
    pub fn new(source: LoadSource, cpu_percent: u8, memory_percent: u8) -> Self {
        let rule = Rule { percent: [cpu_percent.into(), 100, memory_percent.into()] };
        Self { rule, measured: Measured::new(source, [0; 3]), footprints: Default::default() }
    }
}

impl Default for LoadCeiling {
    fn default() -> Self {
        Self::new(LoadSource::MetricsServer, Self::CPU_PERCENT, Self::MEMORY_PERCENT)
    }
}

fn loads_of(footprint: &Footprint, caution: Caution) -> Loads {
    let peak = footprint.peak(caution).bounded();
    [footprint.now.cpu.0, peak.cpu.0, peak.memory.0]
}

fn each(load: impl Fn(usize) -> i64) -> Loads {
    std::array::from_fn(load)
}

impl Rule {
    /// The ceiling's share of the pod's requests, so that guesses alone never refuse what requests allow.
    fn guess(&self, pod: &SizedPod) -> Usage {
        let Usage { cpu, memory } =
            Usage { cpu: pod.size().scored().cpu, memory: pod.size().scored().memory }.bounded();
        Usage { cpu: Millicores(cpu.0 * self.percent[0] / 100), memory: Bytes(memory.0 * self.percent[2] / 100) }
    }

    /// What a node's pods are known to take, and what is only guessed.
    fn taken(&self, cluster: &Cluster, history: &History, id: NodeId, node: &Node) -> (Footprint, Usage) {
        let reading = history.node(node.name());
        let (mut together, mut guessed, mut hides_borrowers) = (Footprint::default(), Usage::default(), false);
        // A guess at the load of a pod that is yet to be evicted must not keep out the ones that already were.
        for pod in cluster.pods_on(id).iter().filter(|pod| !pod.is_placeholder()) {
            let is_measured = history.has_measured(pod);
            if cluster.is_borrower(pod) {
                hides_borrowers |= !is_measured;
            } else if is_measured || reading.is_none_or(|reading| reading.misses(pod, node.name())) {
                let footprint = history.footprint(pod);
                // Without a reading of the node, what its pods last used may be far too little.
                if footprint.is_none() || reading.is_none() {
                    let known = |it: &Footprint| Usage { cpu: it.now.cpu, ..it.peak(cluster.caution()) };
                    guessed += less(self.guess(pod), footprint.as_ref().map(known).unwrap_or_default());
                }
                footprint.inspect(|footprint| together += footprint);
            }
        }
        let mut background = reading.map(|reading| reading.background).unwrap_or_default();
        if hides_borrowers {
            let offer = cluster.offer(id);
            background = less(background, Usage { cpu: offer.borrowed_cpu, memory: offer.borrowed_memory });
        }
        together += &background.into();
        (together, guessed)
    }

    /// How much more load a node may take.
    fn room(&self, (known, guessed): (Footprint, Usage), node: &Node, caution: Caution) -> Loads {
        let (known, guessed, capacity) = (loads_of(&known, caution), flat(guessed), capacity(node));
        each(|load| match capacity[load] {
            capacity if capacity == 0 || known[load] <= capacity * IDLE_PERCENT / 100 => i64::MAX,
            capacity => capacity * self.percent[load] / 100 - known[load] - guessed[load],
        })
    }
}

fn flat(usage: Usage) -> Loads {
    [usage.cpu.0, usage.cpu.0, usage.memory.0]
}

fn capacity(node: &Node) -> Loads {
    flat(Usage { cpu: node.capacity.cpu, memory: node.capacity.memory }.bounded())
}

fn less(usage: Usage, part: Usage) -> Usage {
    Usage { cpu: usage.cpu - part.cpu, memory: usage.memory - part.memory }.bounded()
}

fn is_of(pod: &SizedPod, kind: WorkloadKind) -> bool {
    pod.meta.controller.as_ref().is_some_and(|owner| owner.kind == kind.name())
}

/// Pods that have no other node to go to, or whose use does not count as load.
fn is_exempt(cluster: &Cluster, pod: &SizedPod) -> bool {
    pod.priority() >= CRITICAL_PRIORITY || is_of(pod, WorkloadKind::DaemonSet) || cluster.is_borrower(pod)
}

impl Plugin for LoadCeiling {
    fn name(&self) -> &'static str {
        "LoadCeiling"
    }

    fn points(&self) -> &'static [Point] {
        &[Point::Filter]
    }

    fn load_source(&self) -> Option<&LoadSource> {
        Some(&self.measured.source)
    }

    fn filter(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &mut Feasible) {
        let rule = &self.rule;
        let Some(history) = cluster.loads().of(&self.measured.source).filter(|_| !is_exempt(cluster, pod)) else {
            return;
        };
        let (footprint, caution) = (history.footprint(pod), cluster.caution());
        let mut expected = footprint.as_ref().map_or_else(|| flat(rule.guess(pod)), |known| loads_of(known, caution));
        // A job may well be over by the peak.
        if is_of(pod, WorkloadKind::Job) {
            expected[1] = i64::MIN;
        }
        // An idle accelerator costs more than a busy CPU does.
        if pod.wants_accelerators() {
            expected[..2].fill(i64::MIN);
        }
        let room =
            |history: &History, id, node: &Node| Some(rule.room(rule.taken(cluster, history, id, node), node, caution));
        let overloaded = self.measured.row(cluster, &expected, room, |overloaded, changed, rooms| {
            for id in changed.ids(cluster.width()) {
                for (load, nodes) in overloaded.iter_mut().enumerate() {
                    nodes.set(id, expected[load] > rooms[load].exact[id.index()]);
                }
            }
        });
        let Some(overloaded) = overloaded else { return };
        nodes.exclude(&overloaded[0], Reason::curable(REFUSALS[0]));
        let (version, footprints) = &mut self.footprints;
        if std::mem::replace(version, cluster.loads().version()) != *version {
            footprints.clear();
        }
        for load in [1, 2] {
            let mut refused = overloaded[load].and(nodes.nodes());
            if let Some(footprint) = footprint.as_ref().filter(|_| !refused.is_empty()) {
                let taken = footprints.get(&(), cluster.all_changes(), |taken, changed| {
                    taken.resize(cluster.width(), Taken::new());
                    changed.ids(cluster.width()).for_each(|id| taken[id.index()] = Taken::new());
                });
                let is_overloaded = |&id: &NodeId| {
                    let Some(node) = cluster.node(id) else { return true };
                    let taken = taken[id.index()].get_or_init(|| Arc::new(rule.taken(cluster, history, id, node)));
                    let mut together = taken.0.clone();
                    together += footprint;
                    let ceiling = capacity(node)[load] * rule.percent[load] / 100;
                    loads_of(&together, caution)[load] + flat(taken.1)[load] > ceiling
                };
                refused = refused.iter().filter(is_overloaded).collect();
            }
            nodes.exclude(&refused, Reason::curable(REFUSALS[load]));
        }
    }

    fn wakes(&self, change: Change<'_>) -> Wake {
        Wake::when(matches!(change, Change::PodLeft(_) | Change::Load))
    }
}
