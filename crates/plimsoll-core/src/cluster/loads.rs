//! What is remembered of each source's reports.

use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;
use slab::Slab;
use std::{collections::VecDeque, sync::Arc};

use super::hosts::Hosts;
use super::{Cluster, NodeId, SizedPod};
use crate::load::{
    DailyLoad, Footprint, LoadReport, LoadSource, MAX_AGE, NodeLoad, NodeReading, Past, Percentages, Shares, Statistic,
    Usage, WINDOW,
};
use crate::object::{Name, Node, ObjectKey, Pod};
use crate::tuning::load::SATURATED;
use crate::units::{Bytes, Millicores};

/// A pod bound less than this long before a reading may not show in it.
const LAG_SECONDS: i64 = 60;
/// How long pods' last known use stands in for a source that has stopped reporting.
const PODS_KEPT: SignedDuration = SignedDuration::from_hours(1);

/// The load that the cluster knows of.
#[derive(Clone, Debug, Default)]
pub(crate) struct Loads {
    histories: Vec<(Option<LoadSource>, Arc<History>)>,
    version: u64,
    is_measured: bool,
}

/// What one source has said.
#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    nodes: FxHashMap<Name, Reading>,
    /// Each with the position of its workload's peaks.
    pods: FxHashMap<ObjectKey, (Usage, usize)>,
    peaks: Slab<DailyLoad>,
    workloads: FxHashMap<ObjectKey, usize>,
    reported: Timestamp,
    /// When something here next grows too old; `None` once all of it has.
    expires: Option<Timestamp>,
}

/// The load of one node.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reading {
    at: Timestamp,
    pub(crate) shares: Shares,
    /// The part that no measured pod accounts for.
    pub(crate) background: Usage,
    /// The latest CPU and memory figures over the window, for a source that has no statistics of its own.
    samples: VecDeque<(Timestamp, [f64; 2])>,
}

impl Cluster {
    /// What a pod used when it was last measured, unless that is stale.
    #[doc(hidden)]
    pub fn usage_of(&self, pod: &Pod) -> Option<Usage> {
        let mut histories = self.loads().histories.iter().map(|(_, history)| history);
        histories.find_map(|it| it.measured(pod).filter(|_| self.now().duration_since(it.reported) <= MAX_AGE))
    }
}

impl Loads {
    /// What `source` has said, if any of it is still of use.
    pub(crate) fn of(&self, source: &LoadSource) -> Option<&History> {
        let find = |wanted| self.histories.iter().find(|(source, _)| source.as_ref() == wanted);
        find(Some(source)).or_else(|| find(None)).map(|(_, history)| &**history)
    }

    /// Whether any source has ever reported a figure. From then on, what has none is not known to be idle.
    pub(crate) fn is_measured(&self) -> bool {
        self.is_measured
    }

    /// The first source that has recent figures for this node, or else for this pod.
    pub(crate) fn covering(&self, node: &str, pod: Option<&Pod>, now: Timestamp) -> Option<&History> {
        let mut all = self.histories.iter().map(|(_, history)| &**history);
        let has_pod = |history: &&History| {
            pod.is_none_or(|pod| history.has_measured(pod)) && now.duration_since(history.reported) <= MAX_AGE
        };
        all.clone().find(|history| history.node(node).is_some()).or_else(|| all.find(has_pod))
    }

    /// Whether a node has had no CPU to spare in its last two readings.
    pub(crate) fn is_saturated(&self, node: &str) -> bool {
        // One reading alone may have caught a burst.
        self.histories.iter().filter_map(|(_, history)| history.node(node)).any(|reading| {
            reading.samples.iter().rev().take(2).filter(|(_, [cpu, _])| *cpu >= 100.0 * SATURATED.cpu).count() == 2
        })
    }

    /// Whether some source is reporting.
    pub(crate) fn is_reported(&self) -> bool {
        !self.histories.is_empty()
    }

    pub(crate) fn recall(&mut self, now: Timestamp, pod: &Pod, past: &Past) {
        self.version += 1;
        for history in self.histories.iter_mut().map(|(_, history)| Arc::make_mut(history)) {
            let position = history.position_of(now, pod);
            history.peaks[position].recall(now, past);
        }
    }

    /// Changes whenever a figure does.
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn record(&mut self, report: LoadReport, cluster: &Cluster) {
        self.is_measured |= !report.nodes.is_empty() || !report.pods.is_empty();
        let position = self.histories.iter().position(|(source, _)| *source == report.source).unwrap_or_else(|| {
            self.histories.push((report.source, Arc::default()));
            self.histories.len() - 1
        });
        let history = Arc::make_mut(&mut self.histories[position].1);
        history.reported = cluster.now();
        history.record_pods(report.pods, cluster);
        history.record_nodes(report.nodes, cluster);
        history.expires = Some(Timestamp::MIN);
        self.expire(cluster.now());
    }

    /// Forgets what has grown too old.
    pub(crate) fn expire(&mut self, now: Timestamp) {
        self.histories.retain_mut(|(_, history)| {
            if history.expires.is_some_and(|expires| expires < now) {
                self.version += 1;
                Arc::make_mut(history).expire(now);
            }
            history.expires.is_some()
        });
    }
}

impl History {
    /// A node's reading, unless it is stale.
    pub(crate) fn node(&self, name: &str) -> Option<&Reading> {
        self.nodes.get(name)
    }

    /// Whether the pod itself was measured.
    pub(crate) fn has_measured(&self, pod: &Pod) -> bool {
        self.pods.contains_key(pod.key())
    }

    /// The pod's own last figures.
    pub(crate) fn measured(&self, pod: &Pod) -> Option<Usage> {
        self.pods.get(pod.key()).map(|&(usage, _)| usage)
    }

    /// What a pod is known to use, from its own measurement and those of its workload.
    pub(crate) fn footprint(&self, pod: &Pod) -> Option<Footprint> {
        self.own_footprint(pod).or_else(|| self.sibling_footprint(pod))
    }

    /// The same, if the pod itself was measured.
    pub(crate) fn own_footprint(&self, pod: &Pod) -> Option<Footprint> {
        self.pods.get(pod.key()).map(|&(usage, peak)| self.peaks[peak].footprint(Some(usage)))
    }

    /// The same for a pod that was not.
    pub(crate) fn sibling_footprint(&self, pod: &Pod) -> Option<Footprint> {
        self.workloads.get(&workload_key(pod)).map(|&peak| self.peaks[peak].footprint(None))
    }

    /// What has been seen of the pod's workload.
    pub(crate) fn daily(&self, pod: &Pod) -> Option<&DailyLoad> {
        self.workloads.get(&workload_key(pod)).map(|&peak| &self.peaks[peak])
    }

    fn position_of(&mut self, now: Timestamp, pod: &Pod) -> usize {
        *self.workloads.entry(workload_key(pod)).or_insert_with(|| self.peaks.insert(DailyLoad::new(now)))
    }

    fn record_pods(&mut self, pods: Vec<(ObjectKey, Usage)>, cluster: &Cluster) {
        self.pods.clear();
        self.peaks.retain(|_, peak| !peak.is_stale(cluster.now()));
        self.workloads.retain(|_, peak| self.peaks.contains(*peak));
        let mut totals = FxHashMap::<usize, (Usage, i64)>::default();
        for (key, usage) in pods {
            let Some(pod) = cluster.pod(&key) else { continue };
            let peak = self.position_of(cluster.now(), pod);
            let (total, count) = totals.entry(peak).or_default();
            (*total, *count) = (*total + usage.bounded(), *count + 1);
            self.pods.insert(key, (usage.bounded(), peak));
        }
        for (peak, (total, count)) in totals {
            let mean = Usage { cpu: Millicores(total.cpu.0 / count), memory: Bytes(total.memory.0 / count) };
            self.peaks[peak].record(cluster.now(), mean);
        }
    }

    fn record_nodes(&mut self, readings: Vec<NodeReading>, cluster: &Cluster) {
        let mut previous = std::mem::take(&mut self.nodes);
        let hosts = Hosts::of(cluster);
        for NodeReading { node: host, at, load } in readings {
            let Some((id, node)) = hosts.find(&host).and_then(|id| Some((id, cluster.node(id)?))) else { continue };
            let name = node.name().clone();
            // A reading under the node's own name beats one under an address.
            if host != name && self.nodes.contains_key(&name) {
                continue;
            }
            let mut reading = previous.remove(&name).unwrap_or_default();
            // A clock that runs ahead must not keep a reading fresh for ever.
            reading.take(at.map_or(cluster.now(), |at| at.min(cluster.now())), load.shares_of(node));
            let measured: Usage = cluster.pods_on(id).iter().filter_map(|pod| self.measured(pod)).sum();
            let rest = |share: Percentages, capacity: i64, measured: i64| {
                let percent = share.latest.or(share.average).unwrap_or(0.0).clamp(0.0, 100.0);
                ((percent / 100.0 * capacity as f64).round() as i64 - measured).max(0)
            };
            reading.background = Usage {
                cpu: Millicores(rest(reading.shares.cpu, node.capacity.cpu.0, measured.cpu.0)),
                memory: Bytes(rest(reading.shares.memory, node.capacity.memory.0, measured.memory.0)),
            };
            self.nodes.insert(name, reading);
        }
    }

    fn expire(&mut self, now: Timestamp) {
        let after = |start: Timestamp, period| start.checked_add(period).unwrap_or(Timestamp::MAX);
        self.nodes.retain(|_, reading| after(reading.at, MAX_AGE) >= now);
        let pods = Some(after(self.reported, PODS_KEPT)).filter(|&end| end >= now && !self.pods.is_empty());
        self.expires = self.nodes.values().map(|reading| after(reading.at, MAX_AGE)).min().or(pods);
    }
}

impl Reading {
    /// Whether a pod with a seat on this node came too late to show in the reading.
    pub(crate) fn misses(&self, pod: &Pod, node: &Name) -> bool {
        pod.node.as_ref() != Some(node)
            || pod.status.bound.is_some_and(|bound| self.at.as_second() - bound.as_second() < LAG_SECONDS)
    }

    /// The pods on this node that came too late to show in the reading.
    pub(crate) fn recent<'a>(&'a self, cluster: &'a Cluster, id: NodeId) -> impl Iterator<Item = &'a Arc<SizedPod>> {
        cluster.pods_on(id).iter().filter(move |pod| self.misses(pod, cluster.node_name(id)))
    }

    fn take(&mut self, at: Timestamp, shares: Shares) {
        (self.at, self.shares) = (at, shares);
        self.samples.retain(|&(then, _)| then < at && at.duration_since(then) < WINDOW);
        let latest = [shares.cpu.latest, shares.memory.latest];
        if latest != [None, None] {
            self.samples.push_back((at, latest.map(|percent| percent.unwrap_or(f64::NAN))));
        }
        for (resource, share) in [&mut self.shares.cpu, &mut self.shares.memory].into_iter().enumerate() {
            if share.latest.is_some() && share.average.is_none() {
                let mut window = Percentages::default();
                window
                    .summarise(self.samples.iter().map(|(_, both)| both[resource]).filter(|sample| sample.is_finite()));
                (share.average, share.deviation) = (window.average, share.deviation.or(window.deviation));
            }
        }
    }
}

impl NodeLoad {
    fn shares_of(self, node: &Node) -> Shares {
        match self {
            Self::Shares(shares) => shares,
            Self::Used(Usage { cpu, memory }) => {
                let mut shares = Shares::default();
                shares.cpu.set(Statistic::Latest, 100.0 * cpu.0 as f64 / node.capacity.cpu.0 as f64);
                shares.memory.set(Statistic::Latest, 100.0 * memory.0 as f64 / node.capacity.memory.0 as f64);
                shares
            }
        }
    }
}

impl Usage {
    /// Cut down to what no machine has, which keeps sums far from overflow.
    pub(crate) fn bounded(self) -> Self {
        const MOST: i64 = 1 << 45;
        Self { cpu: Millicores(self.cpu.0.clamp(0, MOST)), memory: Bytes(self.memory.0.clamp(0, MOST)) }
    }
}

/// A pod's workload, or the pod itself if it has none.
fn workload_key(pod: &Pod) -> ObjectKey {
    pod.lineage().map_or_else(|| pod.key().clone(), |lineage| pod.key().sibling(lineage.workload))
}
