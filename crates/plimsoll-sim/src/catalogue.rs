//! The node groups of a cluster that names none, and what capacity costs.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use plimsoll_core::nodes::{CAPACITY_TYPE_LABEL, DEFAULT_GPU_LABEL, GROUP_LABEL, INSTANCE_TYPE_LABEL, NodeGroup, Pool};
use plimsoll_core::object::{
    ARCH_LABEL, Labels, Node, OS_LABEL, PODS, POOL_LABEL, Resources, Taint, TaintEffect, Workload, ZONE_LABEL,
};
use plimsoll_core::units::{Bytes, Millicores};

use crate::scenario::{GPU, Options};
use crate::trace::Usage;

/// With no more groups than this, all are replayed.
const FEW_GROUPS: usize = 64;
const MAX_SIZE: u32 = 1000;
pub(crate) const MAX_GPU_NODES: u32 = 256;
pub(crate) const GPUS_PER_NODE: u32 = 8;

/// Dollars an hour, close to the large clouds' on-demand prices.
pub fn list_price(capacity: &Resources) -> f64 {
    0.032 * capacity.cpu.cores() + 0.004 * capacity.memory.as_gib() + 2.0 * capacity.get(GPU) as f64
}

/// What a given node costs for an hour.
pub(crate) fn price(node: &Node, prices: &BTreeMap<String, f64>) -> f64 {
    prices.get(node.name().as_str()).copied().unwrap_or_else(|| list_price(&node.capacity))
}

/// Plimsoll returns a node with Karpenter's labels only from a pool, and it is to have the freedom of every other stack.
pub(crate) fn pool_of(node: &Node) -> Option<Arc<Pool>> {
    Some(Arc::new(Pool { name: node.meta.labels.get(POOL_LABEL)?.clone(), ..Pool::default() }))
}

pub(crate) fn is_spot(group: &NodeGroup) -> bool {
    template(group).meta.labels.get(CAPACITY_TYPE_LABEL).map_or_else(|| group.id.contains("spot"), |it| it == "spot")
}

/// Leaves out the empty groups of pools that no stack would buy from, which are most of a cloud's: another in the same
/// zone, that these workloads cannot tell from it, is no dearer and no smaller. Where machines may be short, it takes three.
pub(crate) fn without_dominated<'a>(
    mut groups: Vec<NodeGroup>,
    workloads: impl Iterator<Item = &'a Workload>,
    options: &Options,
) -> Vec<NodeGroup> {
    if groups.len() <= FEW_GROUPS {
        return groups;
    }
    let constraints = workloads.map(|workload| &workload.template.spec.nodes).unique().collect_vec();
    let mut fronts = rustc_hash::FxHashMap::<_, Vec<Arc<Node>>>::default();
    groups.sort_by(|a, b| a.hourly_price.unwrap_or_default().total_cmp(&b.hourly_price.unwrap_or_default()));
    groups.retain(|group| {
        let Some(node) = group.template.as_ref().filter(|_| group.pool.is_some() && group.max_size > 0) else {
            return true;
        };
        let place = [POOL_LABEL, ZONE_LABEL, CAPACITY_TYPE_LABEL].map(|key| node.meta.labels.get(key).cloned());
        let front = fronts.entry((place, constraints.iter().map(|it| it.selects(node)).collect_vec())).or_default();
        let better = front.iter().filter(|other| node.allocatable.fits_in(&other.allocatable)).count();
        let is_needed = better < if is_spot(group) || !options.sold_out.is_empty() { 3 } else { 1 };
        front.extend(is_needed.then(|| node.clone()));
        is_needed || !group.instances.is_empty()
    });
    groups
}

/// Three families in five sizes, as a cloud offers them.
pub(crate) fn general_groups() -> Vec<NodeGroup> {
    let families = [("compute", 2), ("general", 4), ("memory", 8)];
    let shapes = families.into_iter().cartesian_product([4, 8, 16, 32, 64]);
    let listed = |((family, gib_per_core), cores)| {
        let id = format!("{family}-{cores}");
        group(&id, machine(&id, cores, cores * gib_per_core, 0), MAX_SIZE)
    };
    shapes.map(listed).collect()
}

pub(crate) fn gpu_group() -> NodeGroup {
    let mut node = machine("gpu-8", 96, 768, GPUS_PER_NODE.into());
    node.meta.labels = node.meta.labels.with(DEFAULT_GPU_LABEL, "gpu");
    node.taints.push(Taint { key: GPU.into(), value: "present".into(), effect: TaintEffect::NoSchedule });
    group("gpu-8", node, MAX_GPU_NODES)
}

/// Each node keeps a tenth of a core and a gibibyte for itself.
pub(crate) fn machine(instance_type: &str, cores: i64, gib: i64, gpus: i64) -> Node {
    let resources = |cpu, gib| Resources::new(Millicores(cpu), Bytes::gib(gib)).with(PODS, 110).with(GPU, gpus);
    let mut node = Node {
        capacity: resources(1000 * cores, gib),
        allocatable: resources(1000 * cores - 100, gib - 1),
        ready: true,
        ..Node::default()
    };
    let labels = [(INSTANCE_TYPE_LABEL, instance_type), (OS_LABEL, "linux"), (ARCH_LABEL, "amd64")];
    node.meta.labels = labels.into_iter().collect();
    node
}

pub(crate) fn group(id: &str, mut template: Node, max_size: u32) -> NodeGroup {
    template.meta.labels = template.meta.labels.with(GROUP_LABEL, id);
    let hourly_price = Some(list_price(&template.capacity));
    NodeGroup { id: id.into(), max_size, template: Some(Arc::new(template)), hourly_price, ..NodeGroup::default() }
}

/// A group for each kind of node in a cluster dump, and each node's group. Nodes are of a kind if they agree in size,
/// taints and labels, leaving out labels that differ on every node.
pub(crate) fn groups_of(nodes: &[Node], prices: &BTreeMap<String, f64>) -> (Vec<NodeGroup>, Vec<usize>) {
    let values = nodes.iter().flat_map(|node| node.meta.labels.iter()).unique().counts_by(|(key, _)| key);
    let kind = |node: &Node| {
        let shared: Labels = (node.meta.labels.iter().filter(|(key, _)| values[key] < nodes.len()))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        (node.capacity.cpu, node.capacity.memory.as_gib().round() as i64, node.taints.clone(), shared)
    };
    let (mut groups, mut known) = (Vec::new(), rustc_hash::FxHashMap::default());
    let mut index_of = |node: &Node| {
        *known.entry(kind(node)).or_insert_with(|| {
            let family = node.meta.labels.get(INSTANCE_TYPE_LABEL).map_or("pool", |name| name.as_str());
            let group =
                group(&format!("{family}-{}", groups.len() + 1), node.clone(), MAX_SIZE.max(nodes.len() as u32));
            groups.push(NodeGroup { hourly_price: Some(price(node, prices)), pool: pool_of(node), ..group });
            groups.len() - 1
        })
    };
    let members = nodes.iter().map(&mut index_of).collect();
    (groups, members)
}

pub(crate) fn template(group: &NodeGroup) -> &Node {
    group.template.as_deref().expect("a scenario keeps only groups that have a template")
}

/// The least that these resource-hours can cost, if any fraction of any of the `machines` (allocatable resources and
/// hourly price) can be had. For CPU and memory it is a linear programme, whose optimum mixes at most two shapes.
pub(crate) fn least_price(machines: &[(&Resources, f64)], hours: Usage, gpu_hours: f64) -> f64 {
    let shapes = machines.iter().map(|&(allocatable, price)| (Usage::from(allocatable), price)).collect_vec();
    let alone = shapes
        .iter()
        .map(|(has, price)| price * (hours.cpu_cores / has.cpu_cores).max(hours.memory_bytes / has.memory_bytes));
    let cross = |a: Usage, b: Usage| a.cpu_cores * b.memory_bytes - a.memory_bytes * b.cpu_cores;
    let mixed = shapes.iter().cartesian_product(&shapes).filter_map(|(&(a, a_price), &(b, b_price))| {
        let (of_a, of_b) = (cross(hours, b) / cross(a, b), cross(a, hours) / cross(a, b));
        (cross(a, b) > 0.0 && of_a >= 0.0 && of_b >= 0.0).then_some(of_a * a_price + of_b * b_price)
    });
    let by_gpus = machines.iter().map(|(allocatable, price)| price * gpu_hours / allocatable.get(GPU) as f64);
    least(alone.chain(mixed)).max(least(by_gpus))
}

fn least(prices: impl Iterator<Item = f64>) -> f64 {
    prices.filter(|price| price.is_finite()).reduce(f64::min).unwrap_or(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::GIB;

    #[test]
    fn the_least_price_mixes_two_shapes() {
        let [lean, rich] = [2, 8].map(|gib| Resources::new(Millicores(1000), Bytes::gib(gib)));
        let price = |cpu_cores, gib| {
            least_price(&[(&lean, 1.0), (&rich, 2.0)], Usage { cpu_cores, memory_bytes: gib * GIB }, 0.0)
        };
        assert_eq!([price(2.0, 10.0), price(3.0, 0.0), price(0.0, 16.0), price(0.0, 0.0)], [3.0, 3.0, 4.0, 0.0]);
    }
}
