//! Some nodes of one family with their pods, as a model of its own that the scheduler and the node planner repack.
//!
//! A large family is repacked in several shards, so that the time grows only with the size of the cluster.

use std::sync::Arc;

use itertools::Itertools;
use plimsoll_api::machines;
use plimsoll_core::cluster::{Cluster, NodeId, SizedPod, Tenure};
use plimsoll_core::model::Model;
use plimsoll_core::nodes::{self, Inventory, NodeGroup, Survey, taints};
use plimsoll_core::object::{HOSTNAME_LABEL, Kind, Meta, Name, Node, Object, ObjectKey, Pod, WorkloadKind};
use plimsoll_core::scheduling::Profiles;
use plimsoll_core::workloads::Resource;
use plimsoll_sim::list_price;
use rustc_hash::FxHashMap;

use super::Changes;
use crate::fleet::{Autoscaler, Family, Fleet, Machine, utilisation};
use crate::inputs::largest_first;
use crate::workloads::is_overhead;

const MOST_NODES: usize = 128;

#[derive(Clone)]
pub(super) struct Shard<'a> {
    family: &'a Family,
    model: Model,
    machines: FxHashMap<Name, Machine>,
    bought: usize,
}

pub(super) fn divide(nodes: &[Name]) -> Vec<Vec<&Name>> {
    let shards = nodes.len().div_ceil(MOST_NODES);
    (0..shards).map(|shard| nodes.iter().skip(shard).step_by(shards).collect()).collect()
}

/// A model with what every node's pods depend on, and no nodes.
pub(super) fn surroundings(objects: &[Object]) -> Model {
    let mut model = Model::new(Profiles::new(Vec::new()));
    let matters = |object: &&Object| match object {
        Object::Workload(workload) => workload.kind == WorkloadKind::DaemonSet,
        other => !matches!(other.kind(), Kind::Pod | Kind::Node | Kind::Service | Kind::DisruptionBudget),
    };
    objects.iter().filter(matters).for_each(|object| model.cluster_mut().apply(object.clone()));
    model
}

impl<'a> Shard<'a> {
    pub(super) fn new(model: Model, cluster: &Cluster, fleet: &Fleet, family: &'a Family, nodes: &[&Name]) -> Self {
        let mut shard = Self { family, model, machines: FxHashMap::default(), bought: 0 };
        for (id, node) in
            nodes.iter().filter_map(|name| cluster.node_id(name)).filter_map(|id| Some((id, cluster.node(id)?)))
        {
            // An estimate is for months, so what holds of a node just now does not count.
            let mut node = Node { unschedulable: false, ready: true, images: Vec::new(), ..Node::clone(node) };
            node.taints.retain(|taint| !taints::is_passing(taint));
            shard.machines.insert(node.name().clone(), fleet.machines[node.name()].clone());
            let node = shard.model.cluster_mut().apply_node(node);
            for pod in cluster.pods_on(id).iter().filter(|pod| !pod.is_terminating()) {
                shard.seat(Pod { meta: pod.meta.clone(), spec: pod.spec.clone(), ..Pod::default() }, node);
            }
        }
        shard
    }

    fn cluster(&self) -> &Cluster {
        self.model.cluster()
    }

    fn seat(&mut self, pod: Pod, node: NodeId) {
        let key = pod.key().clone();
        self.model.cluster_mut().apply(pod);
        self.place(&key, node);
    }

    fn place(&mut self, key: &ObjectKey, node: NodeId) {
        if let Some(pod) = self.cluster().pod(key).cloned() {
            self.model.place(&pod, node, Tenure::Assumed);
        }
    }

    pub(super) fn add_pods(&mut self, pods: impl Iterator<Item = Pod>) {
        pods.for_each(|pod| self.model.cluster_mut().apply(pod));
        self.buy(&self.family.for_sale);
    }

    pub(super) fn cost(&self) -> f64 {
        self.cluster().nodes().map(|(_, node)| self.machines[node.name()].hourly_price).sum()
    }

    /// How its prices compare with those of a list that goes by size alone.
    pub(super) fn price_level(&self) -> f64 {
        self.cost() / self.cluster().nodes().map(|(_, node)| list_price(&node.capacity)).sum::<f64>().max(1e-9)
    }

    pub(super) fn nodes(&self) -> usize {
        self.cluster().node_set().len()
    }

    pub(super) fn pods(&self) -> impl Iterator<Item = &Arc<SizedPod>> {
        self.cluster().pods().map(|(pod, _)| pod)
    }

    pub(super) fn instance_types(&self) -> impl Iterator<Item = Name> {
        self.cluster()
            .nodes()
            .filter_map(|(_, node)| Some(machines::Machine::of(&node.meta.labels)?.instance_type.into()))
    }

    pub(super) fn saving_by(&mut self, change: impl FnOnce(&mut Self)) -> f64 {
        let before = self.cost();
        change(self);
        Some(before - self.cost()).filter(|saving| saving.abs() > 1e-9).unwrap_or(0.0)
    }

    /// The nodes that are or are not pinned and could otherwise go, the least used first.
    fn candidates(&self, pinned: bool) -> Vec<Name> {
        let cluster = self.cluster();
        let is_candidate = |machine: &Machine| !machine.is_fixed && machine.pins.is_empty() != pinned;
        let nodes = cluster.nodes().filter(|(_, node)| is_candidate(&self.machines[node.name()]));
        let ranked = nodes.map(|(id, node)| (utilisation(cluster, id).to_bits(), node.name().clone())).sorted();
        ranked.map(|(_, name)| name).collect()
    }

    /// Removes a node that is under-used, if the scheduler finds its pods other places.
    fn drain(&mut self, name: &Name, threshold: f64) -> bool {
        let is_under_used = |id: &NodeId| utilisation(self.cluster(), *id) < threshold;
        self.cluster().node_id(name).filter(is_under_used).is_some()
            && (self.model.all_or_nothing(|model| {
                remove_node(model, name)
                    .iter()
                    .try_for_each(|pod| model.choose(pod).map(|node| model.place(pod, node, Tenure::Assumed)).ok_or(()))
            }))
            .is_ok()
    }

    /// Removes the pinned nodes that nothing else keeps, and returns what each cost.
    pub(super) fn remove_pinned(&mut self, threshold: f64) -> Vec<(Name, f64)> {
        let removed = self.candidates(true).into_iter().filter(|node| self.drain(node, threshold)).collect_vec();
        removed
            .into_iter()
            .map(|node| (self.machines[&node].hourly_price, node))
            .map(|(price, node)| (node, price))
            .collect()
    }

    /// Lifts the other pins, and returns the price of what is spare on each of those nodes.
    pub(super) fn unpin(&mut self) -> Vec<(Name, f64)> {
        let mut unpinned = Vec::new();
        for name in self.candidates(true) {
            let used = self.cluster().node_id(&name).map_or(1.0, |id| utilisation(self.cluster(), id));
            let machine = self.machines.entry(name.clone()).or_default();
            machine.pins.clear();
            unpinned.push((name, machine.hourly_price * (1.0 - used).max(0.01)));
        }
        unpinned
    }

    /// Does what the family's autoscaler would. Karpenter also replaces nodes, and knows no threshold.
    pub(super) fn consolidate(&mut self, threshold: f64) {
        let is_karpenter = self.family.autoscaler != Autoscaler::ClusterAutoscaler;
        let anew = is_karpenter.then(|| self.anew(&self.family.for_sale)).flatten();
        for node in self.candidates(false) {
            self.drain(&node, if is_karpenter { f64::INFINITY } else { threshold });
        }
        if let Some(cheaper) = anew.filter(|anew| anew.cost() < self.cost()) {
            *self = cheaper;
        }
    }

    /// The same pods on nodes bought from these groups, and on those that have to stay.
    pub(super) fn anew(&self, groups: &[NodeGroup]) -> Option<Self> {
        let mut going = self.candidates(false);
        for _ in (0..2).filter(|_| !groups.is_empty()) {
            let mut anew = self.clone();
            going.iter().for_each(|node| drop(remove_node(&mut anew.model, node)));
            let homeless = anew.buy(groups);
            if homeless.is_empty() {
                return Some(anew);
            }
            // Such a pod is tied to its node, as by a local volume.
            let homes = homeless.iter().filter_map(|pod| self.cluster().seat(pod));
            let homes = homes.map(|seat| self.cluster().node_name(seat.node)).collect_vec();
            going.retain(|node| !homes.contains(&node));
        }
        None
    }

    /// Gives the pods their advised requests of these resources, and returns whether any changed.
    pub(super) fn resize(&mut self, changes: &Changes<'_>, resources: &[Resource]) -> bool {
        let mut has_changed = false;
        for mut set in self.cluster().catalog().workloads(WorkloadKind::DaemonSet).cloned().collect_vec() {
            let review = changes.review_of(&set.new_pod(""));
            if let Some(spec) = review.and_then(|review| changes.resized(review, &set.template.spec, resources)) {
                set.template.spec = spec;
                self.model.cluster_mut().apply(set);
            }
        }
        let mut grown = Vec::new();
        for pod in self.pods().cloned().sorted_by_key(|pod| pod.key().clone()).collect_vec() {
            let spec = changes.review_of(&pod).and_then(|review| changes.resized(review, &pod.spec, resources));
            if changes.dropped.contains(pod.key()) {
                self.model.cluster_mut().remove(Kind::Pod, pod.key());
            } else if let Some(spec) = spec {
                self.model.cluster_mut().apply(Pod { spec, ..Pod::clone(&pod) });
                let resized = self.cluster().pod(pod.key()).filter(|it| !it.requests().fits_in(pod.requests()));
                grown.extend(resized.filter(|_| !is_overhead(&pod)).cloned());
            } else {
                continue;
            }
            has_changed = true;
        }
        for pod in grown {
            let seat = self.model.cluster_mut().unplace(pod.key());
            if let Some(seat) = seat.filter(|seat| self.model.fits(&pod, seat.node)) {
                self.model.place(&pod, seat.node, Tenure::Assumed);
            }
        }
        self.buy(&self.family.for_sale);
        has_changed
    }

    /// Seats the pods that have no node, on new ones where need be. Those that none would take are removed and returned.
    fn buy(&mut self, groups: &[NodeGroup]) -> Vec<ObjectKey> {
        let waiting = |cluster: &Cluster| {
            cluster.pods().filter(|(_, seat)| seat.is_none()).map(|(pod, _)| pod.key().clone()).collect_vec()
        };
        if waiting(self.cluster()).is_empty() {
            return Vec::new();
        }
        let mut settings = nodes::Settings { expendable_below: i32::MIN, ..nodes::Settings::default() };
        settings.down.enabled = false;
        let inventory = Inventory { groups: groups.to_vec(), ..Inventory::default() };
        let plan = Survey::new(self.model.clone(), &inventory, settings).plan();
        for (pod, node) in &plan.placements {
            self.cluster().node_id(node).into_iter().for_each(|node| self.place(pod, node));
        }
        for addition in &plan.additions {
            if let Some(node) = groups.iter().find(|group| group.id == addition.group).and_then(|it| self.add_node(it))
            {
                addition.pods.iter().for_each(|pod| self.place(pod, node));
            }
        }
        let homeless = waiting(self.cluster());
        homeless.iter().for_each(|pod| self.model.cluster_mut().remove(Kind::Pod, pod));
        homeless
    }

    fn add_node(&mut self, group: &NodeGroup) -> Option<NodeId> {
        self.bought += 1;
        let (template, name) = (group.template.as_deref()?, Name::from(format!("bought {}", self.bought)));
        let labels = template.meta.labels.with(HOSTNAME_LABEL, name.clone());
        let node = Node { meta: Meta { labels, ..Meta::named(ObjectKey::global(name.clone())) }, ..template.clone() };
        let sets = self.cluster().catalog().workloads(WorkloadKind::DaemonSet);
        let daemons = sets.filter_map(|set| set.daemon_pod(&node)).update(|pod| _ = self.cluster().admit(pod));
        let (daemons, id) = (daemons.collect_vec(), self.model.cluster_mut().apply_node(node));
        daemons.into_iter().for_each(|pod| self.seat(pod, id));
        self.machines.insert(name, Machine { hourly_price: group.hourly_price?, ..Machine::default() });
        Some(id)
    }
}

/// Removes a node with the pods that are part of it. The others are left with no seat, and are returned largest first.
fn remove_node(model: &mut Model, name: &Name) -> Vec<Arc<SizedPod>> {
    let cluster = model.cluster_mut();
    let mut pods = cluster.node_id(name).map_or(Vec::new(), |id| cluster.pods_on(id).to_vec());
    for pod in &pods {
        if is_overhead(pod) { cluster.remove(Kind::Pod, pod.key()) } else { drop(cluster.unplace(pod.key())) }
    }
    cluster.remove(Kind::Node, &ObjectKey::global(name.clone()));
    pods.retain(|pod| !is_overhead(pod));
    pods.sort_by_cached_key(|pod| largest_first(pod));
    pods
}
