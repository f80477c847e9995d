//! The node groups of a cluster that names none, and what capacity costs.

use std::sync::Arc;

use itertools::Itertools;
use plimsoll_core::nodes::{DEFAULT_GPU_LABEL, GROUP_LABEL, NodeGroup};
use plimsoll_core::object::{Labels, Node, PODS, Resources, Taint, TaintEffect};
use plimsoll_core::units::{Bytes, Millicores};

use crate::scenario::GPU;
use crate::trace::Usage;

const INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
const MAX_SIZE: u32 = 1000;
pub(crate) const MAX_GPU_NODES: u32 = 256;
pub(crate) const GPUS_PER_NODE: u32 = 8;

/// Dollars an hour, close to the large clouds' on-demand prices.
pub(crate) fn list_price(capacity: &Resources) -> f64 {
    0.032 * capacity.cpu.cores() + 0.004 * capacity.memory.as_gib() + 2.0 * capacity.get(GPU) as f64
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
    let labels = [(INSTANCE_TYPE_LABEL, instance_type), ("kubernetes.io/os", "linux"), ("kubernetes.io/arch", "amd64")];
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
pub(crate) fn groups_of(nodes: &[Node]) -> (Vec<NodeGroup>, Vec<usize>) {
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
            groups.push(group(
                &format!("{family}-{}", groups.len() + 1),
                node.clone(),
                MAX_SIZE.max(nodes.len() as u32),
            ));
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
