//! Where the money goes.

use std::collections::BTreeMap;

use itertools::Itertools;
use plimsoll_api::machines::Prices;
use plimsoll_core::cluster::{Cluster, SizedPod};
use plimsoll_core::nodes::limits::GPU_RESOURCE;
use plimsoll_core::object::{CPU, MEMORY, Name, Node, Resources};
use plimsoll_core::units::HOURS_A_MONTH;
use plimsoll_core::workloads::PerResource;
use plimsoll_sim::list_price;
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::fleet::Fleet;
use crate::report::cents;
use crate::sizing::Review;
use crate::workloads::is_overhead;

/// Who pays for a node that runs nothing of its own.
const EMPTY_NODES: &str = "(empty nodes)";
const UNLABELLED: &str = "(no label)";

/// A sum of money, by what became of the capacity that it bought.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, derive_more::Add, derive_more::AddAssign, derive_more::Sum,
)]
pub struct Split {
    /// Requested and used.
    pub used: f64,
    /// Requested and not used.
    pub idle: f64,
    /// Requested, with no figures to say which.
    pub unmeasured: f64,
    /// Never requested.
    pub unrequested: f64,
}

impl Split {
    /// Each part with its name.
    pub fn parts(self) -> [(&'static str, f64); 4] {
        [("used", self.used), ("idle", self.idle), ("unmeasured", self.unmeasured), ("unrequested", self.unrequested)]
    }

    pub(crate) fn total(self) -> f64 {
        self.used + self.idle + self.unmeasured + self.unrequested
    }

    fn map(self, change: impl Fn(f64) -> f64) -> Self {
        let [used, idle, unmeasured, unrequested] = self.parts().map(|(_, part)| change(part));
        Self { used, idle, unmeasured, unrequested }
    }
}

/// A month of the nodes that are there, by namespace and by the latest load.
pub fn now(cluster: &Cluster, prices: &Prices) -> BTreeMap<Name, Split> {
    let price = |node: &Node| HOURS_A_MONTH * prices.of_node(node).map_or(list_price(&node.capacity), |it| it.hourly);
    let used = |pod: &SizedPod| {
        cluster.usage_of(pod).map(|it| PerResource { cpu: it.cpu.0 as f64, memory: it.memory.0 as f64 })
    };
    split(cluster, price, used, |pod| pod.key().namespace.clone())
}

/// Divides the nodes' prices among the pods' owners. `used` gives a pod's millicores and bytes.
///
/// A price is divided among CPU, memory and GPUs as clouds' lists do. What no pod requests of a node goes to its pods,
/// by the price of their requests, since it is for them that the node is there.
fn split(
    cluster: &Cluster,
    price: impl Fn(&Node) -> f64,
    used: impl Fn(&SizedPod) -> Option<PerResource<f64>>,
    owner: impl Fn(&SizedPod) -> Name,
) -> BTreeMap<Name, Split> {
    let mut splits = BTreeMap::<Name, Split>::new();
    for (id, node) in cluster.nodes() {
        let (price, pods) = (price(node), cluster.pods_on(id));
        let unit_prices = [CPU, MEMORY, GPU_RESOURCE].map(|resource| {
            let weight = list_price(&Resources::default().with(resource, node.allocatable.get(resource)));
            let requested = pods.iter().map(|pod| pod.requests().get(resource) as f64).sum::<f64>();
            let amount = (node.allocatable.get(resource) as f64).max(requested).max(1.0);
            (resource, price * weight / list_price(&node.allocatable).max(f64::MIN_POSITIVE) / amount)
        });
        let of_pod = |pod: &SizedPod| {
            let (mut split, used) = (Split::default(), used(pod));
            for ((resource, unit_price), used) in
                unit_prices.iter().zip([used.map(|it| it.cpu), used.map(|it| it.memory), None])
            {
                let requested = pod.requests().get(resource) as f64;
                split.used += unit_price * used.unwrap_or(0.0).min(requested);
                split.idle += unit_price * used.map_or(0.0, |used| (requested - used).max(0.0));
                split.unmeasured += unit_price * used.map_or(requested, |_| 0.0);
            }
            split
        };
        let shares = pods.iter().map(|pod| (pod, of_pod(pod))).collect_vec();
        let spare = (price - shares.iter().map(|(_, split)| split.total()).sum::<f64>()).max(0.0);
        let weight = |pod: &SizedPod, split: Split| if is_overhead(pod) { 0.0 } else { split.total().max(1e-9) };
        let all: f64 = shares.iter().map(|(pod, split)| weight(pod, *split)).sum();
        for (pod, split) in shares {
            let unrequested = if all > 0.0 { spare * weight(pod, split) / all } else { 0.0 };
            *splits.entry(owner(pod)).or_default() += Split { unrequested, ..split };
        }
        if all == 0.0 {
            splits.entry(EMPTY_NODES.into()).or_default().unrequested += spare;
        }
    }
    splits
}

/// A month's cost.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Bill {
    #[serde(flatten)]
    pub total: Split,
    /// `namespace`, or a label's key.
    pub grouped_by: String,
    /// The dearest first.
    pub groups: Vec<Group>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Group {
    pub name: Name,
    #[serde(flatten)]
    pub split: Split,
}

impl Bill {
    pub(crate) fn new(
        cluster: &Cluster,
        fleet: &Fleet,
        reviews: &[Review<'_>],
        monthly_cost: f64,
        label: Option<&str>,
    ) -> Self {
        let measured = reviews.iter().filter(|review| review.uses.iter().any(|used| used.steps > 0));
        let means = measured.flat_map(|review| {
            let mean = PerResource::from_fn(|resource| review.uses.iter().map(|used| used.mean[resource]).sum::<f64>());
            review.workload.pods.iter().map(move |pod| (pod.key(), mean))
        });
        let means: FxHashMap<_, _> = means.collect();
        let owner = |pod: &SizedPod| {
            let (Some(label), namespace) = (label, &pod.key().namespace) else { return pod.key().namespace.clone() };
            let inherited = || cluster.catalog().namespace_labels(namespace)?.get(label);
            pod.meta.labels.get(label).or_else(inherited).cloned().unwrap_or(UNLABELLED.into())
        };
        let scale = monthly_cost / fleet.hourly_cost().max(f64::MIN_POSITIVE);
        let price = |node: &Node| scale * fleet.machines[node.name()].hourly_price;
        let splits = split(cluster, price, |pod| means.get(pod.key()).copied(), owner);
        let total = splits.values().copied().sum::<Split>().map(cents);
        let groups = splits.into_iter().map(|(name, split)| Group { name, split: split.map(cents) });
        let groups = groups.sorted_by(|a, b| b.split.total().total_cmp(&a.split.total())).collect();
        Self { total, grouped_by: label.unwrap_or("namespace").to_owned(), groups }
    }
}
