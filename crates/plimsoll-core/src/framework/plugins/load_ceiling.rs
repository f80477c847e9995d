//! LoadCeiling: keeps each node's predicted load under a share of its capacity.

use super::measured::Measured;
use crate::cluster::{Cluster, History, NodeId, NodeSet, SizedPod};
use crate::framework::{Change, Feasible, Plugin, Point, Reason, Wake};
use crate::load::{Footprint, LoadSource, Usage};
use crate::object::{Node, WorkloadKind};

/// A node known to use no more than this percentage takes any pod that fits, so that a very large pod has somewhere to go.
const IDLE_PERCENT: i64 = 10;
/// The priority of `system-cluster-critical`.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

/// CPU in millicores, then memory in bytes.
type Pair = [i64; 2];

/// Refuses the nodes that a pod would take past the ceiling. Without load data it refuses none.
#[derive(Clone, Debug)]
pub struct LoadCeiling {
    rule: Rule,
    /// For each expected use, the nodes that it would overload in CPU and those that it would in memory.
    measured: Measured<i64, 2, Pair, [NodeSet; 2]>,
}

#[derive(Clone, Debug)]
struct Rule {
    percent: Pair,
}

impl LoadCeiling {
    /// The default ceiling for CPU, which leaves room for bursts between readings.
    pub const CPU_PERCENT: u8 = 85;
    /// The default ceiling for memory, which is compared with the worst hour of the last day.
    pub const MEMORY_PERCENT: u8 = 95;

    /// Ceilings are percentages of a node's capacity.
    pub fn new(source: LoadSource, cpu_percent: u8, memory_percent: u8) -> Self {
        let rule = Rule { percent: [cpu_percent.into(), memory_percent.into()] };
        Self { rule, measured: Measured::new(source, [0; 2]) }
    }
}

impl Default for LoadCeiling {
    fn default() -> Self {
        Self::new(LoadSource::MetricsServer, Self::CPU_PERCENT, Self::MEMORY_PERCENT)
    }
}

fn pair(usage: Usage) -> Pair {
    let usage = usage.bounded();
    [usage.cpu.0, usage.memory.0]
}

fn each(pair: impl Fn(usize) -> i64) -> Pair {
    std::array::from_fn(pair)
}

impl Rule {
    /// The ceiling's share of the pod's requests, so that guesses alone never refuse what requests allow.
    fn guess(&self, pod: &SizedPod) -> Pair {
        let requests = pair(Usage { cpu: pod.size().scored().cpu, memory: pod.size().scored().memory });
        each(|resource| requests[resource] * self.percent[resource] / 100)
    }

    /// How much more load a node may take.
    fn room(&self, cluster: &Cluster, history: &History, id: NodeId, node: &Node) -> Pair {
        let reading = history.node(node.name());
        let mut together = Footprint::from(reading.map(|reading| reading.background).unwrap_or_default());
        let (mut guessed, mut hides_borrowers) = ([0; 2], false);
        // A guess at the load of a pod that is yet to be evicted must not keep out the ones that already were.
        for pod in cluster.pods_on(id).iter().filter(|pod| !pod.is_placeholder()) {
            let own = history.own_footprint(pod);
            if cluster.is_borrower(pod) {
                hides_borrowers |= own.is_none();
            } else if own.is_some() || reading.is_none_or(|reading| reading.misses(pod, node.name())) {
                let footprint = own.or_else(|| history.sibling_footprint(pod));
                together = together + footprint.unwrap_or_default();
                // Without a reading of the node, what its pods last used may be far too little.
                if footprint.is_none() || reading.is_none() {
                    let (floor, usage) = (self.guess(pod), pair(footprint.unwrap_or_default().peak()));
                    guessed = each(|resource| guessed[resource] + (floor[resource] - usage[resource]).max(0));
                }
            }
        }
        let mut known = pair(together.peak());
        if hides_borrowers && reading.is_some() {
            let offer = cluster.offer(id);
            let borrowed = pair(Usage { cpu: offer.borrowed_cpu, memory: offer.borrowed_memory });
            known = each(|resource| (known[resource] - borrowed[resource]).max(0));
        }
        let capacity = pair(Usage { cpu: node.capacity.cpu, memory: node.capacity.memory });
        each(|resource| match capacity[resource] {
            capacity if capacity == 0 || known[resource] <= capacity * IDLE_PERCENT / 100 => i64::MAX,
            capacity => capacity * self.percent[resource] / 100 - known[resource] - guessed[resource],
        })
    }
}

/// Pods that have no other node to go to, or whose use does not count as load.
fn is_exempt(cluster: &Cluster, pod: &SizedPod) -> bool {
    pod.priority() >= CRITICAL_PRIORITY
        || pod.meta.controller.as_ref().is_some_and(|owner| owner.kind == WorkloadKind::DaemonSet.name())
        || cluster.is_borrower(pod)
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
        let mut expected = history.footprint(pod).map_or_else(|| rule.guess(pod), |known| pair(known.peak()));
        // An idle accelerator costs more than a busy CPU does.
        if pod.wants_accelerators() {
            expected[0] = i64::MIN;
        }
        let room = |history: &History, id, node: &Node| Some(rule.room(cluster, history, id, node));
        let overloaded = self.measured.row(cluster, &expected, room, |overloaded, changed, rooms| {
            for id in changed.ids(cluster.width()) {
                for (resource, nodes) in overloaded.iter_mut().enumerate() {
                    nodes.set(id, expected[resource] > rooms[resource].exact[id.index()]);
                }
            }
        });
        if let Some([cpu, memory]) = overloaded {
            nodes.exclude(cpu, Reason::curable("node(s) would exceed the CPU load ceiling"));
            nodes.exclude(memory, Reason::curable("node(s) would exceed the memory load ceiling"));
        }
    }

    fn wakes(&self, change: Change<'_>) -> Wake {
        Wake::when(matches!(change, Change::PodLeft(_) | Change::Load))
    }
}
