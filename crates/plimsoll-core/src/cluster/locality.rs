//! The network's domains: which levels a gang may use, and which nodes each domain has.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::{cell::RefCell, fmt, sync::Arc};

use super::{Cluster, Memo, NodeId, NodeSet, Store};
use crate::object::{
    HOSTNAME_LABEL, HyperNode, Kind, Level, Locality, Name, NameMatch, NetworkLevels, Node, Object, ObjectKey,
    Operator, Requirement, Selector,
};

/// The labels by which clouds and Topograph describe their networks, each list from the widest level to the narrowest.
#[rustfmt::skip]
const HIERARCHIES: [&[&str]; 7] = [
    &["cloud.google.com/gce-topology-block", "cloud.google.com/gce-topology-subblock", "cloud.google.com/gce-topology-host"],
    &["topology.k8s.aws/network-node-layer-1", "topology.k8s.aws/network-node-layer-2", "topology.k8s.aws/network-node-layer-3"],
    &["oci.oraclecloud.com/rdma.hpc_island_id", "oci.oraclecloud.com/rdma.network_block_id", "oci.oraclecloud.com/rdma.local_block_id"],
    &["ib.coreweave.cloud/fabric", "ib.coreweave.cloud/superpod", "ib.coreweave.cloud/leafgroup"],
    &["topology.nebius.com/gpu-cluster-id", "topology.nebius.com/tier-2", "topology.nebius.com/tier-1", "topology.nebius.com/tier-0"],
    &["network.topology.nvidia.com/core", "network.topology.nvidia.com/spine", "network.topology.nvidia.com/leaf"],
    &["fabric.topograph.run/tier-3", "fabric.topograph.run/tier-2", "fabric.topograph.run/tier-1", "fabric.topograph.run/tier-0"],
];

#[derive(Clone, Debug, Default)]
pub(super) struct Network {
    levels: Store<NetworkLevels>,
    hyper_nodes: Store<HyperNode>,
    switches: RefCell<Memo<(), Arc<Vec<Switch>>>>,
}

/// A HyperNode with all that is below it.
#[derive(Clone, Debug)]
struct Switch {
    tier: u32,
    members: NameMatch,
    nodes: NodeSet,
}

/// One way to divide the nodes into domains.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Division {
    /// By the values of all these labels, since a rack's name can repeat in another block. A node needs the last.
    Path(Vec<Name>),
    /// By the HyperNodes of this tier.
    Tier(u32),
    /// By those of this tier and below.
    UpToTier(u32),
}

/// A [`Locality`] in this cluster's terms.
#[derive(Clone, Debug, Default)]
pub(crate) struct Divisions {
    /// To try in turn, the narrowest first.
    pub(crate) preferred: Vec<Division>,
    pub(crate) required: Option<Division>,
}

impl Network {
    pub(super) fn swap(&mut self, kind: Kind, key: &ObjectKey, object: Option<Object>) -> Option<Object> {
        if kind == Kind::NetworkLevels {
            return self.levels.swap(key, object);
        }
        self.switches.get_mut().clear();
        self.hyper_nodes.swap(key, object)
    }

    /// With no nodes yet, the lowest tier first.
    fn flatten(&self) -> Vec<Switch> {
        let all = self.hyper_nodes.iter().sorted_by_key(|it| (it.tier, &it.meta.key)).collect_vec();
        let mut switches: Vec<Switch> = Vec::new();
        for own in &all {
            let mut members = own.nodes.clone();
            let below = all.iter().zip(&switches).take_while(|(other, _)| other.tier < own.tier);
            below
                .filter(|(other, _)| own.children.matches(&other.meta))
                .for_each(|(_, it)| members.add_all(&it.members));
            switches.push(Switch { tier: own.tier, members, nodes: NodeSet::default() });
        }
        switches
    }
}

impl Cluster {
    /// The division that a gang must keep to, or what is wrong with its level.
    pub(crate) fn required_division(&self, locality: &Locality) -> Result<Option<Division>, String> {
        let division = |level| {
            Ok(match self.hierarchy(level)? {
                Hierarchy::Labels(labels, own) => Division::Path(labels[..=own].to_vec()),
                Hierarchy::Tiers(own) => Division::UpToTier(own),
            })
        };
        locality.required.as_ref().map(division).transpose()
    }

    /// A narrower domain than was asked for is better still, so each list begins with the narrowest level there is.
    pub(crate) fn divisions(&self, locality: &Locality) -> Result<Divisions, String> {
        let required = self.required_division(locality)?;
        // A preference that means nothing here holds no gang back.
        let hierarchy = locality.preferred.iter().chain(&locality.required).find_map(|it| self.hierarchy(it).ok());
        let preferred = match (hierarchy, &required) {
            (None, _) => Vec::new(),
            (Some(Hierarchy::Tiers(_)), _) => {
                let bound = if let Some(Division::UpToTier(tier)) = required { tier } else { u32::MAX };
                let tiers = self.switches().iter().map(|switch| switch.tier).dedup().collect_vec();
                tiers.into_iter().filter(|&tier| tier < bound).map(Division::Tier).collect()
            }
            (Some(Hierarchy::Labels(labels, own)), _) => {
                let outer = if let Some(Division::Path(path)) = &required { path.as_slice() } else { &[] };
                let is_worth_trying = |&level: &usize| {
                    let label = &labels[level];
                    !outer.contains(label)
                        && (level == own || label != HOSTNAME_LABEL)
                        && self.topology(label).len() > 0
                };
                let path = |level| outer.iter().chain(&labels[..=level]).unique().cloned().collect();
                (0..labels.len()).rev().filter(is_worth_trying).map(path).map(Division::Path).collect()
            }
        };
        Ok(Divisions { preferred, required })
    }

    /// What is wrong with either level.
    pub(crate) fn locality_flaw(&self, locality: &Locality) -> Option<String> {
        locality.required.iter().chain(&locality.preferred).find_map(|level| match self.hierarchy(level) {
            Ok(Hierarchy::Labels(labels, own)) if self.topology(&labels[own]).len() == 0 => {
                Some(format!("no node has the label {}", labels[own]))
            }
            other => other.err(),
        })
    }

    /// The nodes of each domain, as far as they are among these.
    pub(crate) fn domains(&self, division: &Division, among: &NodeSet) -> Vec<Vec<NodeId>> {
        let Division::Path(path) = division else {
            let nodes = |switch: &Switch| switch.nodes.and(among).iter().collect_vec();
            let switches = self.switches();
            return switches.iter().filter(|it| division.has(it)).map(nodes).filter(|it| !it.is_empty()).collect();
        };
        let topologies = path.iter().map(|label| self.topology(label)).collect_vec();
        let (mut positions, mut domains) = (FxHashMap::default(), Vec::<Vec<NodeId>>::new());
        for node in self.in_any_domain(division).and(among).iter() {
            let values: SmallVec<[_; 4]> = topologies.iter().map(|topology| topology.domain_of(node)).collect();
            let position = *positions.entry(values).or_insert(domains.len());
            if position == domains.len() {
                domains.push(Vec::new());
            }
            domains[position].push(node);
        }
        domains
    }

    /// The nodes that share a domain with this one or, with none given, that are in any domain.
    pub(crate) fn domain_around(&self, division: &Division, node: Option<NodeId>) -> NodeSet {
        let (Some(node), mut nodes) = (node, self.in_any_domain(division)) else { return self.in_any_domain(division) };
        let Division::Path(path) = division else {
            return self.below_switches(|switch| division.has(switch) && switch.nodes.contains(node));
        };
        for topology in path.iter().map(|label| self.topology(label)) {
            match topology.domain_of(node) {
                Some(_) => nodes &= &topology.around([node].into_iter()),
                None => nodes -= topology.labelled(),
            }
        }
        nodes
    }

    /// The domains that these nodes are in, or would be once they existed.
    pub(crate) fn domains_of<'a>(&self, division: &Division, nodes: impl Iterator<Item = &'a Node>) -> Vec<NameMatch> {
        let Division::Path(path) = division else {
            let (nodes, switches) = (nodes.collect_vec(), self.switches());
            let has_any = |it: &&Switch| division.has(it) && nodes.iter().any(|node| it.members.matches(&node.meta));
            return switches.iter().filter(has_any).map(|switch| switch.members.clone()).collect();
        };
        let labelled = nodes.filter(|node| path.last().is_some_and(|label| node.meta.labels.get(label).is_some()));
        labelled.map(|node| same_values(node, path.iter().map(Name::as_str))).unique().map(NameMatch::from).collect()
    }

    fn in_any_domain(&self, division: &Division) -> NodeSet {
        match division {
            Division::Path(path) => {
                path.last().map(|label| self.topology(label).labelled().clone()).unwrap_or_default()
            }
            _ => self.below_switches(|switch| division.has(switch)),
        }
    }

    fn below_switches(&self, is_wanted: impl Fn(&Switch) -> bool) -> NodeSet {
        let mut nodes = NodeSet::default();
        self.switches().iter().filter(|switch| is_wanted(switch)).for_each(|switch| nodes |= &switch.nodes);
        nodes
    }

    fn hierarchy(&self, level: &Level) -> Result<Hierarchy, String> {
        let mut hyper_nodes = self.network.hyper_nodes.iter();
        match level {
            Level::Label(label) => {
                let known =
                    HIERARCHIES.iter().find_map(|labels| Some((labels, labels.iter().position(|it| it == label)?)));
                Ok(known.map_or_else(
                    || Hierarchy::Labels(vec![label.clone()], 0),
                    |(labels, own)| Hierarchy::Labels(labels.iter().map(|it| Name::new_static(it)).collect(), own),
                ))
            }
            Level::Listed { topology, label } => {
                let levels = self.network.levels.named(topology);
                let labels = &levels.ok_or_else(|| format!("there is no Topology named {topology:?}"))?.labels;
                let own = labels.iter().position(|it| it == label);
                Ok(Hierarchy::Labels(
                    labels.clone(),
                    own.ok_or_else(|| format!("Topology {topology} has no level {label}"))?,
                ))
            }
            Level::Tier(tier) if hyper_nodes.any(|it| it.tier <= *tier) => Ok(Hierarchy::Tiers(*tier)),
            Level::Tier(tier) => Err(format!("there is no HyperNode of tier {tier} or lower")),
            Level::NamedTier(name) => {
                let tier = hyper_nodes.filter(|it| it.tier_name == *name).map(|it| it.tier).max();
                tier.map(Hierarchy::Tiers).ok_or_else(|| format!("no HyperNode has the tier name {name}"))
            }
        }
    }

    fn switches(&self) -> Arc<Vec<Switch>> {
        let mut memo = self.network.switches.borrow_mut();
        let switches = memo.get(&(), self.node_changes(), |switches, changed| {
            if let super::Changed::All = changed {
                *switches = Arc::new(self.network.flatten());
            }
            for Switch { members, nodes, .. } in Arc::make_mut(switches) {
                let is_member = |id| self.node(id).is_some_and(|node| members.matches(&node.meta));
                changed.ids(self.width()).for_each(|id| nodes.set(id, is_member(id)));
            }
        });
        switches.clone()
    }
}

/// All the levels that a level is among.
enum Hierarchy {
    /// The widest first, and its own position.
    Labels(Vec<Name>, usize),
    Tiers(u32),
}

/// Selects the nodes that are like this one in these labels, down to lacking the same ones.
pub(crate) fn same_values<'a>(node: &Node, labels: impl Iterator<Item = &'a str>) -> Selector {
    let same = |key: &str| match node.meta.labels.get(key) {
        Some(value) => Requirement::equals(key, value.clone()),
        None => Requirement { key: key.into(), operator: Operator::DoesNotExist, values: Vec::new() },
    };
    labels.map(same).collect()
}

impl Division {
    fn has(&self, switch: &Switch) -> bool {
        match *self {
            Self::Path(_) => false,
            Self::Tier(tier) => switch.tier == tier,
            Self::UpToTier(tier) => switch.tier <= tier,
        }
    }
}

/// Worded to follow "one".
impl fmt::Display for Division {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => write!(f, "domain of {}", path.last().map_or("", Name::as_str)),
            Self::Tier(tier) | Self::UpToTier(tier) => write!(f, "HyperNode of tier {tier}"),
        }
    }
}
