//! What storage drivers add to a node after it has booted: their own topology labels, and reports of capacity.
//!
//! No provider's template has these, so they are worked out from the nodes and volumes that exist.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::cluster::Cluster;
use crate::object::{
    ARCH_LABEL, CsiNode, HOSTNAME_LABEL, Labels, Meta, Name, Node, NodeSelector, OS_LABEL, ObjectKey, Operator,
    REGION_LABEL, Requirement, Selector, StorageCapacity, ZONE_LABEL,
};
use crate::units::Bytes;

/// The standard labels that others repeat, each with the word by which those others are named.
const PLACES: [(&str, &str); 2] = [(ZONE_LABEL, "zone"), (REGION_LABEL, "region")];
/// Labels that are known to repeat the standard zone label, for when no node is left to show it.
const KNOWN_ZONE_LABELS: [&str; 5] = [
    "topology.ebs.csi.aws.com/zone",
    "topology.gke.io/zone",
    "topology.disk.csi.azure.com/zone",
    "topology.cinder.csi.openstack.org/zone",
    "topology.diskplugin.csi.alibabacloud.com/zone",
];
/// A label named with one of these is about more than one node, even while only one has its value.
const WIDER_THAN_A_NODE: [&str; 8] = ["zone", "region", "rack", "datacenter", "location", "cluster", "pool", "type"];

type Label<'a> = (&'a str, &'a str);

/// The labels by which volumes choose their nodes, and what the cluster's nodes show of them.
#[derive(Default)]
pub(in crate::nodes) struct StorageTopology<'a> {
    /// The keys that volumes, storage classes and reports of capacity select on.
    keys: FxHashSet<&'a str>,
    /// How many nodes have each label with such a key.
    carriers: FxHashMap<Label<'a>, u32>,
    mirrors: Vec<Mirror<'a>>,
    /// The reports of capacity, under each label that they ask for.
    reports: FxHashMap<Label<'a>, Vec<&'a StorageCapacity>>,
    /// What the volumes of each class take up, under each label that they ask for.
    provisioned: FxHashMap<(&'a str, Label<'a>), i64>,
}

/// A label whose value follows from that of a standard one.
struct Mirror<'a> {
    key: &'a str,
    standard: &'static str,
    /// Its value for each standard one, such as a zone's id for its name; `None` if the two are equal.
    values: Option<FxHashMap<&'a str, &'a str>>,
}

impl<'a> StorageTopology<'a> {
    pub(in crate::nodes) fn new(cluster: &'a Cluster) -> Self {
        let (storage, mut topology) = (cluster.storage(), Self::default());
        let selectors = |nodes: &'a Option<NodeSelector>| nodes.iter().flat_map(|it| &it.0).map(|term| &term.labels);
        for report in storage.capacities.iter() {
            for label in asked_for(&report.nodes) {
                topology.keys.insert(label.0);
                topology.reports.entry(label).or_default().push(report);
            }
        }
        for volume in storage.volumes.iter() {
            for label in selectors(&volume.nodes).flat_map(asked_for) {
                topology.keys.insert(label.0);
                if let Some(class) = volume.offers.class.as_ref().filter(|_| topology.reports.contains_key(&label)) {
                    let taken = topology.provisioned.entry((class, label)).or_default();
                    *taken = taken.saturating_add(volume.offers.size.0);
                }
            }
        }
        let allowed = storage.classes.iter().flat_map(|class| selectors(&class.allowed_topologies));
        topology.keys.extend(allowed.flat_map(asked_for).map(|(key, _)| key));
        topology.read_nodes(cluster);
        topology
    }

    fn read_nodes(&mut self, cluster: &'a Cluster) {
        let mut seen = FxHashMap::<&str, Vec<(&str, &Labels)>>::default();
        for (_, node) in cluster.nodes() {
            for (key, value) in node.meta.labels.iter().map(|(key, value)| (key.as_str(), value.as_str())) {
                let is_for_storage = self.keys.contains(key);
                if is_for_storage {
                    *self.carriers.entry((key, value)).or_default() += 1;
                }
                if is_for_storage || key.starts_with("topology.") || key.starts_with("failure-domain.") {
                    seen.entry(key).or_default().push((value, &node.meta.labels));
                }
            }
        }
        let unseen = KNOWN_ZONE_LABELS.into_iter().filter(|key| self.keys.contains(key) && !seen.contains_key(key));
        self.mirrors.extend(unseen.map(|key| Mirror { key, standard: ZONE_LABEL, values: None }));
        for (key, nodes) in seen.into_iter().filter(|(key, _)| *key != HOSTNAME_LABEL) {
            self.mirrors.extend(PLACES.into_iter().find_map(|place| Mirror::find(key, place, &nodes)));
        }
    }

    /// Whether any volume, class or report chooses its nodes by this label.
    pub(super) fn selects_on(&self, key: &str) -> bool {
        self.keys.contains(key)
    }

    /// Whether a label of this node stands for the node itself, so that no other will ever have its value.
    pub(super) fn is_per_node(&self, node: &Node, key: &str, value: &str) -> bool {
        let machine = node.provider_id.rsplit('/').next();
        let names = [Some(node.name().as_str()), node.meta.labels.get(HOSTNAME_LABEL).map(Name::as_str), machine];
        let is_name = names.into_iter().flatten().any(|name| !name.is_empty() && name == value);
        let is_sole = self.carriers.get(&(key, value)) == Some(&1) && !["", "true", "false"].contains(&value);
        let is_wider = || {
            let name = key.rsplit('/').next().unwrap_or(key);
            WIDER_THAN_A_NODE.iter().any(|word| name.contains(word))
                || [OS_LABEL, ARCH_LABEL].contains(&key)
                || self.mirrors.iter().any(|mirror| mirror.key == key)
        };
        key == HOSTNAME_LABEL || ((is_name || is_sole) && !is_wider())
    }

    /// The labels that follow from the zone and region among these.
    pub(super) fn mirrored(&self, labels: &Labels) -> impl Iterator<Item = (Name, Name)> {
        self.mirrors.iter().filter_map(move |mirror| {
            let standard = labels.get(mirror.standard)?.as_str();
            let value = mirror.values.as_ref().map_or(Some(standard), |values| values.get(standard).copied())?;
            Some((mirror.key.into(), value.into()))
        })
    }

    /// For each class that is reported for this node alone, the largest volume that it could make before it had any.
    pub(super) fn capacities_when_new(&self, node: &Node) -> Vec<(Name, Bytes)> {
        let labels = node.meta.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let reports = labels.filter_map(|label| Some((label, self.reports.get(&label)?)));
        let own = reports.filter(|((key, value), _)| self.is_per_node(node, key, value));
        own.flat_map(|(label, reports)| {
            reports.iter().filter(|report| report.nodes.matches(&node.meta.labels)).map(move |report| {
                let taken = self.provisioned.get(&(report.class.as_str(), label)).copied().unwrap_or(0);
                (report.class.clone(), Bytes(report.largest.0.saturating_add(taken)))
            })
        })
        .collect()
    }
}

impl<'a> Mirror<'a> {
    /// `nodes` are those that have the key, each with its value for it.
    fn find(key: &'a str, (standard, word): (&'static str, &str), nodes: &[(&'a str, &'a Labels)]) -> Option<Self> {
        let pairs = nodes.iter().filter_map(|(value, labels)| Some((labels.get(standard)?.as_str(), *value)));
        let pairs: FxHashSet<_> = pairs.collect();
        let values = match () {
            () if key == standard || pairs.is_empty() => return None,
            () if pairs.iter().all(|(standard, value)| standard == value) => None,
            () if key.contains(word) && pairs.iter().map(|(standard, _)| standard).all_unique() => {
                Some(pairs.into_iter().collect())
            }
            () => return None,
        };
        Some(Self { key, standard, values })
    }
}

fn asked_for(selector: &Selector) -> impl Iterator<Item = Label<'_>> {
    let listed = selector.requirements().iter().filter(|requirement| requirement.operator == Operator::In);
    listed.flat_map(|Requirement { key, values, .. }| values.iter().map(move |value| (key.as_str(), value.as_str())))
}

/// The report that a driver is expected to make for a node.
pub(super) fn expected_report(node: &Node, class: &Name, largest: Bytes) -> StorageCapacity {
    let host = node.meta.labels.get(HOSTNAME_LABEL).unwrap_or(node.name());
    StorageCapacity {
        // No real report is without a namespace.
        meta: Meta::named(ObjectKey::global(format!("{class} on {}", node.name()))),
        class: class.clone(),
        nodes: [Requirement::equals(HOSTNAME_LABEL, host.clone())].into_iter().collect(),
        largest,
    }
}

/// The drivers that pods wait for and that a group runs. A group with no members is taken to run them all.
pub(super) fn awaited_drivers(members: &[&Node], cluster: &Cluster) -> Vec<Name> {
    let storage = cluster.storage();
    let awaited = storage.drivers.iter().filter(|driver| driver.must_be_installed).map(|driver| &driver.meta.key.name);
    let runs_here =
        |driver: &&Name| members.is_empty() || members.iter().any(|it| storage.is_installed(driver, it.name()));
    awaited.filter(runs_here).cloned().collect()
}

/// Registers the drivers on a node that is expected to run them.
pub(super) fn install_drivers(cluster: &mut Cluster, drivers: &[Name], node: &Name) {
    for driver in drivers {
        if !cluster.storage().is_installed(driver, node) {
            let mut limits = cluster.storage().csi_nodes.named(node).map(|it| it.limits.clone()).unwrap_or_default();
            limits.push((driver.clone(), CsiNode::UNLIMITED));
            cluster.apply(CsiNode { meta: Meta::named(ObjectKey::global(node.clone())), limits });
        }
    }
}
