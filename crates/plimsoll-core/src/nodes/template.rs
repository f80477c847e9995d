//! What a group's next node will be like, and how to add such a node to a model.

mod devices;
mod storage;

use itertools::Itertools;
use std::rc::Rc;
use std::sync::Arc;

use storage::{StorageTopology, awaited_drivers, expected_report, install_drivers};

use super::group::GROUP_LABEL;
use super::pool::CAPACITY_TYPE_LABEL;
use super::record::Correction;
use super::taints::TaintKeys;
use crate::cluster::{Cluster, NodeId, SizedPod, Tenure};
use crate::model::Model;
use crate::object::offer::LentResources;
use crate::object::{
    CLOUD_GROUP_LABELS, CsiNode, EPHEMERAL_STORAGE, HOSTNAME_LABEL, Labels, Meta, Name, Node, ObjectKey, PODS, Pod,
    REGION_LABEL, ResourceSlice, Resources, StorageCapacity, WorkloadKind, ZONE_LABEL, is_extended,
};
use crate::units::{Bytes, Millicores};

/// Labels in which groups that are otherwise alike differ: their zone and their name. Clouds name them by
/// [`CLOUD_GROUP_LABELS`] too.
const DISTINGUISHING_LABELS: [&str; 6] = [
    ZONE_LABEL,
    REGION_LABEL,
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
    "topology.k8s.aws/zone-id",
    GROUP_LABEL,
];

/// The scratch disk that a node is taken to have while nothing says. Any cloud's default image leaves this much free.
const ASSUMED_SCRATCH: Bytes = Bytes::gib(10);

/// What the whole cluster shows of any new node.
#[derive(Clone)]
pub(super) struct Surroundings<'a> {
    cluster: &'a Cluster,
    pub taints: Arc<TaintKeys>,
    storage: Rc<StorageTopology<'a>>,
    /// [`ASSUMED_SCRATCH`], unless a node has less.
    scratch: i64,
}

impl<'a> Surroundings<'a> {
    pub(super) fn new(cluster: &'a Cluster, taints: &TaintKeys) -> Self {
        let disks = cluster.nodes().map(|(_, node)| node.allocatable.get(EPHEMERAL_STORAGE)).filter(|size| *size > 0);
        let scratch = disks.fold(ASSUMED_SCRATCH.0, i64::min);
        Self { cluster, taints: Arc::new(taints.clone()), storage: Rc::new(StorageTopology::new(cluster)), scratch }
    }

    /// The same, for nodes that also start with these taints.
    pub(super) fn with_startup_taints(&self, keys: &[Name]) -> Self {
        let mut changed = self.clone();
        Arc::make_mut(&mut changed.taints).startup.extend_from_slice(keys);
        changed
    }
}

/// What is known of one group's machines.
#[derive(Clone, Copy)]
pub(super) struct Evidence<'a> {
    /// What the provider says.
    pub declared: Option<&'a Node>,
    /// The devices that it says they have.
    pub slices: &'a [ResourceSlice],
    /// A few healthy members, the newest first.
    pub members: &'a [&'a Node],
    /// Whether the newest has only just joined, and so is certainly what the group makes now.
    pub is_fresh: bool,
    pub learned: Option<&'a Correction>,
}

impl Evidence<'_> {
    /// Whether a trait is the group's, and not particular to a member: most have it, or one that has only just joined.
    fn is_usual(&self, has: impl Fn(&Node) -> bool) -> bool {
        let holders = self.members.iter().filter(|member| has(member)).count();
        2 * holders > self.members.len() || (self.is_fresh && self.members.first().is_some_and(|newest| has(newest)))
    }
}

/// A group's next node.
#[derive(Clone, Debug)]
pub(super) struct Template {
    /// It has no name, and none of the labels that would stand for one.
    pub node: Node,
    /// The labels of which each node has a value of its own.
    pub per_node_labels: Vec<Name>,
    /// A real member, whose NUMA zones and volume limits a new node will have too.
    sample: Option<Name>,
    real_capacity: (Millicores, Bytes),
    /// The static pods, and the per-node pods that no known DaemonSet accounts for.
    residents: Vec<Arc<SizedPod>>,
    /// The largest volume that the node's own disks allow, by storage class.
    local_storage: Vec<(Name, Bytes)>,
    /// The storage drivers that it will run, of those that pods wait for.
    drivers: Vec<Name>,
    /// The devices that its drivers will publish.
    pub slices: Vec<ResourceSlice>,
    is_scratch_assumed: bool,
    taints: Arc<TaintKeys>,
}

impl Template {
    /// Lays what real nodes show over what the provider declares, taking the less hopeful wherever the two differ.
    ///
    /// A label or taint counts only if all the members have it. An old node may be of an earlier type, or have been
    /// tainted by hand, so it overrules the provider on those points only if it showed the same when it was new.
    pub(super) fn new(evidence: Evidence, around: &Surroundings) -> Option<Self> {
        let Evidence { declared, members, is_fresh, learned, .. } = evidence;
        let learned = learned.filter(|learned| Some(learned.declared) == declared.map(Correction::key));
        let is_trusted = is_fresh || declared.is_none();
        let is_current = |member: &&Node| {
            let expected = learned.map(|learned| learned.capacity.0).or(declared.map(|declared| declared.capacity.cpu));
            is_trusted || Some(member.capacity.cpu) == expected
        };
        let (mut node, newest) = (Node { ready: true, ..Node::default() }, members.first().copied().filter(is_current));
        if let Some(newest) = newest {
            node.taints = newest.taints.clone();
            node.taints.retain(|taint| {
                let is_native = is_trusted || members.len() > 1 || learned.is_some_and(|it| it.taints.contains(taint));
                is_native && members.iter().all(|member| member.taints.contains(taint))
            });
            (node.capacity, node.allocatable) = (newest.capacity.clone(), usual_allocatable(newest, evidence, around));
        } else if let Some(learned) = learned {
            let (cpu, memory, pods) = learned.allocatable;
            node.capacity = Resources::new(learned.capacity.0, learned.capacity.1);
            node.allocatable = Resources::new(cpu, memory).with(PODS, pods);
            node.taints = learned.taints.clone();
        } else {
            declared?;
        }
        let real_capacity = (node.capacity.cpu, node.capacity.memory);
        if let Some(declared) = declared {
            node.taints = node.taints.iter().chain(&declared.taints).unique().cloned().collect();
            combine(&mut node.capacity, &declared.capacity, i64::max);
            combine(&mut node.allocatable, &declared.allocatable, i64::min);
        }
        node.taints.retain(|taint| !around.taints.is_passing(taint));
        let is_scratch_assumed = newest.is_none() && node.allocatable.get(EPHEMERAL_STORAGE) == 0;
        if is_scratch_assumed {
            node.allocatable.set(EPHEMERAL_STORAGE, around.scratch);
        }

        node.declared_features = newest.or(declared).map(|it| it.declared_features.clone()).unwrap_or_default();

        let current = Evidence { members: if newest.is_some() { members } else { &[] }, ..evidence };
        let per_node_labels;
        (node.meta.labels, per_node_labels) = labels(current, &around.storage);
        Some(Self {
            node,
            per_node_labels,
            sample: newest.map(|member| member.name().clone()),
            real_capacity,
            residents: residents(current, around.cluster),
            local_storage: local_storage(current, &around.storage),
            drivers: awaited_drivers(current.members, around.cluster),
            slices: devices::slices(current, around.cluster),
            is_scratch_assumed,
            taints: around.taints.clone(),
        })
    }

    /// What to remember for when the group has no member left; `None` if it has none now.
    pub(super) fn correction(&self, declared: &Node) -> Option<Correction> {
        let Node { allocatable, taints, .. } = &self.node;
        self.sample.as_ref().map(|_| Correction {
            declared: Correction::key(declared),
            capacity: self.real_capacity,
            allocatable: (allocatable.cpu, allocatable.memory, allocatable.get(PODS)),
            taints: taints.clone(),
        })
    }

    /// Adds a node like this to a model, with the pods that every such node runs.
    pub(super) fn add_to(&self, model: &mut Model, name: Name) -> NodeId {
        let meta = Meta { labels: self.labels_for(&name).collect(), ..Meta::named(ObjectKey::global(name)) };
        let node = Node { meta, ..self.node.clone() };
        let copy = |pod: &Arc<SizedPod>| {
            let key = pod.key().sibling(format!("{}-{}", pod.key().name, node.name()));
            Pod { meta: Meta { key, ..pod.meta.clone() }, spec: pod.spec.clone(), ..Pod::default() }
        };
        let pods = daemons(model.cluster(), &node).chain(self.residents.iter().map(copy)).collect_vec();
        let cluster = model.cluster_mut();
        if let Some(sample) = &self.sample {
            copy_attachments(cluster, sample, node.name());
        }
        install_drivers(cluster, &self.drivers, node.name());
        self.local_storage.iter().for_each(|(class, largest)| cluster.apply(expected_report(&node, class, *largest)));
        let (name, id) = (node.name().clone(), cluster.apply_node(node));
        devices::publish(model, &self.slices, &name);
        pods.into_iter().for_each(|pod| model.place(&SizedPod::new(pod), id, Tenure::Assumed));
        id
    }

    fn labels_for(&self, node: &Name) -> impl Iterator<Item = (Name, Name)> {
        let shared = self.node.meta.labels.iter().map(|(key, value)| (key.clone(), value.clone()));
        shared.chain(self.per_node_labels.iter().map(|key| (key.clone(), node.clone())))
    }

    /// Makes a node of this group what it will be once it has finished starting.
    pub(super) fn assume_started(&self, model: &mut Model, node: &Node) {
        let (mut started, cluster) = (Node { ready: true, ..node.clone() }, model.cluster_mut());
        let own = node.meta.labels.iter().map(|(key, value)| (key.clone(), value.clone()));
        started.meta.labels = self.labels_for(node.name()).chain(own).collect();
        started.taints.retain(|taint| !self.taints.is_startup(taint) && !self.taints.is_status(taint));
        combine(&mut started.allocatable, &self.node.allocatable, |real, _| real);
        for (class, largest) in &self.local_storage {
            let is_reported = |it: &StorageCapacity| it.class == *class && it.nodes.matches(&node.meta.labels);
            if !cluster.storage().capacities.iter().any(is_reported) {
                cluster.apply(expected_report(&started, class, *largest));
            }
        }
        install_drivers(cluster, &self.drivers, node.name());
        cluster.apply_node(started);
        devices::publish(model, &self.slices, node.name());
    }

    /// The drivers that should have published devices for a node of this group, and have not.
    pub(super) fn unpublished<'a>(&'a self, node: &Node, cluster: &Cluster) -> impl Iterator<Item = &'a Name> {
        devices::unpublished(&self.slices, cluster, node.name()).map(|slice| &slice.pool.driver)
    }

    /// The extended resources that a node of this group should advertise, and does not.
    pub(super) fn unadvertised<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a str> {
        let names = self.node.allocatable.iter().map(|(name, _)| name);
        names.filter(|name| is_extended(name) && node.allocatable.get(name) == 0)
    }

    /// Whether a storage driver has yet to register on a node of this group, to label it, or to report its capacity.
    pub(super) fn awaits_storage(&self, node: &Node, around: &Surroundings) -> bool {
        let mut keys = self.node.meta.labels.iter().map(|(key, _)| key).chain(&self.per_node_labels);
        let reported = around.storage.capacities_when_new(node);
        keys.any(|key| around.storage.selects_on(key) && node.meta.labels.get(key).is_none())
            || self.drivers.iter().any(|driver| !around.cluster.storage().is_installed(driver, node.name()))
            || self.local_storage.iter().any(|(class, _)| !reported.iter().any(|(known, _)| known == class))
    }

    /// How unlike this template a node that has just registered is; `None` if it cannot be from this group.
    pub(super) fn distance(&self, node: &Node) -> Option<(u64, usize, u64)> {
        let (labels, own) = (&node.meta.labels, &self.node);
        // A group may span zones, in which case its template names just one of them.
        let strict = own.meta.labels.iter().filter(|(key, _)| !key.contains("zone"));
        strict.clone().all(|(key, value)| labels.get(key).is_none_or(|real| real == value)).then(|| {
            let differing = own.meta.labels.iter().filter(|(key, value)| !labels.has(key, value)).count();
            (
                own.capacity.cpu.0.abs_diff(node.capacity.cpu.0),
                differing,
                own.capacity.memory.0.abs_diff(node.capacity.memory.0),
            )
        })
    }

    /// Whether two groups make the same machines in different places, within Cluster Autoscaler's tolerances.
    pub(super) fn is_similar(&self, other: &Self, ignored: &[Name]) -> bool {
        let counts = |(key, _): &(&Name, &Name)| {
            let is_zone = key.starts_with("topology.") && key.ends_with("/zone");
            let distinguishes =
                DISTINGUISHING_LABELS.iter().chain(CLOUD_GROUP_LABELS).any(|label| *label == key.as_str());
            !is_zone && !distinguishes && !ignored.contains(key)
        };
        let close = |a: &Resources, b: &Resources, tolerance: f64| {
            let near =
                |name| a.get(name).abs_diff(b.get(name)) as f64 <= tolerance * a.get(name).max(b.get(name)) as f64;
            let is_unknown = |name| name == EPHEMERAL_STORAGE && (self.is_scratch_assumed || other.is_scratch_assumed);
            a.iter().chain(b.iter()).all(|(name, _)| is_unknown(name) || near(name))
        };
        let devices = |it: &Self| it.slices.iter().map(|slice| slice.devices.len()).sum::<usize>();
        let (a, b) = (&self.node, &other.node);
        a.meta.labels.iter().filter(counts).eq(b.meta.labels.iter().filter(counts))
            && a.taints == b.taints
            && devices(self) == devices(other)
            && close(&a.capacity, &b.capacity, 0.015)
            && close(&a.allocatable, &b.allocatable, 0.05)
    }

    /// Whether its labels say that the cloud sells these machines from spare capacity.
    pub(super) fn is_spot(&self) -> bool {
        if let Some(capacity_type) = self.node.meta.labels.get(CAPACITY_TYPE_LABEL) {
            return capacity_type == "spot";
        }
        let marks =
            |text: &str| ["spot", "preemptible", "interruptible"].iter().any(|mark| text.to_lowercase().contains(mark));
        self.node.meta.labels.iter().any(|(key, value)| marks(value) || (marks(key) && value != "false"))
    }
}

impl Correction {
    fn key(declared: &Node) -> (Millicores, Bytes) {
        (declared.capacity.cpu, declared.capacity.memory)
    }
}

/// The labels that all the group's nodes have, and the keys of those that differ on each.
fn labels(Evidence { declared, members, .. }: Evidence, storage: &StorageTopology) -> (Labels, Vec<Name>) {
    // Nearly all of a cloud's thousands of groups are empty, and can share their labels with the provider's template.
    if let Some(labels) = declared.map(|node| &node.meta.labels).filter(|_| members.is_empty())
        && labels.get(HOSTNAME_LABEL).is_none()
        && storage.mirrored(labels).next().is_none()
    {
        return (labels.clone(), vec![Name::new_static(HOSTNAME_LABEL)]);
    }
    let declared = declared.iter().flat_map(|node| node.meta.labels.iter()).filter(|(key, _)| *key != HOSTNAME_LABEL);
    let (mut shared, mut per_node) = (declared.collect_vec(), vec![Name::new_static(HOSTNAME_LABEL)]);
    let real = members.first().into_iter().flat_map(|newest| newest.meta.labels.iter().map(move |it| (newest, it)));
    for (newest, (key, value)) in real.filter(|(_, (key, _))| *key != HOSTNAME_LABEL) {
        if storage.is_per_node(newest, key, value) && !shared.contains(&(key, value)) {
            per_node.extend(members.iter().all(|member| member.meta.labels.get(key).is_some()).then(|| key.clone()));
        } else if members.iter().all(|member| member.meta.labels.has(key, value)) {
            shared.push((key, value));
        }
    }
    let shared = shared.into_iter().map(|(key, value)| (key.clone(), value.clone()));
    let known: Labels = shared.clone().collect();
    // A driver that has labelled none of a group's members does not run there.
    let runs_here = |key: &Name| members.is_empty() || members.iter().any(|it| it.meta.labels.get(key).is_some());
    (storage.mirrored(&known).filter(|(key, _)| runs_here(key)).chain(shared).collect(), per_node)
}

/// What the newest member has, but with the group's devices in place of its own, some of which may have failed.
fn usual_allocatable(newest: &Node, evidence: Evidence, around: &Surroundings) -> Resources {
    let alike = evidence.members.iter().filter(|member| member.capacity.cpu == newest.capacity.cpu);
    let mut allocatable = newest.allocatable.clone();
    for member in alike.rev() {
        for (name, working) in member.allocatable.iter().filter(|(name, _)| is_extended(name)) {
            let installed = if evidence.is_fresh { working } else { working.max(member.capacity.get(name)) };
            allocatable.set(name, if evidence.is_usual(|it| it.allocatable.get(name) > 0) { installed } else { 0 });
        }
    }
    without_lent(&allocatable, around.cluster.lent_resources())
}

/// See [`Template::local_storage`]. Volumes that are not known of have used some up, so the roomiest member counts.
fn local_storage(evidence: Evidence, storage: &StorageTopology) -> Vec<(Name, Bytes)> {
    let witnesses = evidence.members.iter().take(if evidence.is_fresh { 1 } else { usize::MAX });
    let is_usual = |class: &Name| {
        evidence.is_usual(|member| storage.capacities_when_new(member).iter().any(|(known, _)| known == class))
    };
    let reported = witnesses.flat_map(|member| storage.capacities_when_new(member));
    reported.sorted().rev().dedup_by(|a, b| a.0 == b.0).filter(|(class, _)| is_usual(class)).collect()
}

/// See [`Template::residents`].
fn residents(evidence: Evidence, cluster: &Cluster) -> Vec<Arc<SizedPod>> {
    let on = |member: &Node| {
        let pods = cluster.node_id(member.name()).map_or(&[][..], |id| cluster.pods_on(id)).iter();
        pods.filter(|pod| {
            (pod.meta.is_mirror() || pod.is_daemon())
                && pod.node.is_some()
                && !pod.is_terminating()
                && cluster.catalog().controller_of(&pod.meta).is_none()
        })
    };
    // Their names and owners may differ from node to node.
    let are_twins = |a: &Pod, b: &Pod| {
        a.key().namespace == b.key().namespace
            && a.spec.containers.iter().map(|it| &it.name).eq(b.spec.containers.iter().map(|it| &it.name))
    };
    let is_usual = |pod: &&Arc<SizedPod>| evidence.is_usual(|member| on(member).any(|other| are_twins(pod, other)));
    evidence.members.first().into_iter().flat_map(|newest| on(newest)).filter(is_usual).cloned().collect()
}

/// The pods that DaemonSets will put on a node.
pub(super) fn daemons<'a>(cluster: &'a Cluster, node: &'a Node) -> impl Iterator<Item = Pod> {
    let pods = cluster.catalog().workloads(WorkloadKind::DaemonSet).filter_map(|set| set.daemon_pod(node));
    pods.filter_map(|mut pod| cluster.admit(&mut pod).ok().map(|()| pod))
}

/// Gives a new node the objects that describe the sample beside its Node.
fn copy_attachments(cluster: &mut Cluster, sample: &str, node: &Name) {
    if let Some(limits) = cluster.storage().csi_nodes.named(sample).cloned() {
        cluster.apply(CsiNode { meta: Meta::named(ObjectKey::global(node.clone())), ..limits });
    }
    if let Some(topology) = cluster.node_topology(sample).map(|topology| topology.foreseen_for(node)) {
        cluster.apply(topology);
    }
}

/// A new node has lent nothing yet, and no node is bought for a borrower.
fn without_lent(allocatable: &Resources, lent: &LentResources) -> Resources {
    let is_lent = |name: &str| {
        lent.contains(name) || name.starts_with("kubernetes.io/batch-") || name.starts_with("kubernetes.io/mid-")
    };
    allocatable
        .iter()
        .filter(|(name, _)| !is_lent(name))
        .fold(Resources::default(), |kept, (name, amount)| kept.with(name, amount))
}

/// Takes the amounts that `own` lacks from `other`, and lets `both` settle the rest.
fn combine(own: &mut Resources, other: &Resources, both: fn(i64, i64) -> i64) {
    for (name, amount) in other.iter() {
        own.set(name, if own.get(name) == 0 { amount } else { both(own.get(name), amount) });
    }
}
