//! Which of a management cluster's Clusters is the one that Plimsoll runs in.

use itertools::Itertools;
use plimsoll_core::object::Node;
use rustc_hash::FxHashSet;
use std::sync::Arc;

use super::node_index::{NodeIndex, Tie, node_ref};
use super::{Object, Objects, Reader};

/// A Cluster's namespace and name. Objects that name no Cluster share the empty name.
pub(super) type ClusterKey<'a> = (&'a str, &'a str);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Belonging {
    /// It is this cluster.
    Ours,
    /// Nothing shows that it is, but no other could be. Its groups may grow, and the first node settles the matter.
    Presumed,
    /// Several could be this cluster.
    Unknown,
    /// Another is this cluster, or its nodes are all elsewhere.
    Foreign,
}

pub(super) struct Ownership<'a> {
    ours: FxHashSet<ClusterKey<'a>>,
    with_nodes: FxHashSet<ClusterKey<'a>>,
    /// The Clusters that a discovery rule names.
    named: FxHashSet<ClusterKey<'a>>,
    /// Those that have node groups, and no node anywhere.
    possible: FxHashSet<ClusterKey<'a>>,
}

impl<'a> Ownership<'a> {
    /// `machines` are all that there are, those of control planes too, each with its Cluster.
    pub(super) fn new(
        reader: &Reader,
        objects: &'a Objects,
        machines: &[(ClusterKey<'a>, &'a Object)],
        (nodes, index): (&'a [Arc<Node>], &NodeIndex<'a>),
    ) -> Self {
        let groups = reader.groups(objects).map(|(_, group)| (reader.cluster_of(group), group)).collect_vec();
        let pooled = groups.iter().flat_map(|(cluster, group)| {
            group.spec.provider_ids.iter().flatten().filter_map(|id| Some((*cluster, index.with_id(id)?)))
        });
        let claims = machines.iter().filter_map(|(cluster, machine)| Some((*cluster, index.of_machine(machine)?)));
        let claims = claims.chain(pooled).max_set_by_key(|(_, (_, tie))| *tie);
        let is_exact = claims.iter().all(|(_, (_, tie))| *tie == Tie::Exact);
        // A node that two Clusters claim proves nothing.
        let by_node = claims.into_iter().map(|(cluster, (node, _))| (node.name(), cluster)).into_group_map();
        let claimed = by_node.into_values().filter_map(|clusters| clusters.into_iter().all_equal_value().ok());
        let claimed = Some(claimed.collect::<FxHashSet<_>>()).filter(|clusters| is_exact || clusters.len() == 1);

        let keys = ["cluster-namespace", "cluster-name"].map(|key| format!("{}/{key}", reader.group));
        let annotated = nodes.iter().filter_map(|node| {
            let [namespace, name] = keys.each_ref().map(|key| node.meta.annotations.get(key));
            Some((namespace?.as_str(), name?.as_str()))
        });
        let ours = Some(annotated.collect::<FxHashSet<_>>()).filter(|clusters| !clusters.is_empty()).or(claimed);

        let with_nodes = machines.iter().filter(|(_, machine)| node_ref(machine).is_some());
        let with_nodes: FxHashSet<_> = with_nodes.map(|(cluster, _)| *cluster).collect();
        let is_named = |(_, group): &&(_, &Object)| {
            reader.discovery.iter().any(|rule| rule.cluster.is_some() && reader.selects(rule, group))
        };
        let possible = groups.iter().map(|(cluster, _)| *cluster);
        let possible = possible.filter(|cluster| !cluster.1.is_empty() && !with_nodes.contains(cluster)).collect();
        let named = groups.iter().filter(is_named).map(|(cluster, _)| *cluster).collect();
        Self { ours: ours.unwrap_or_default(), with_nodes, named, possible }
    }

    pub(super) fn of(&self, cluster: ClusterKey) -> Belonging {
        let is_named = self.named.len() == 1 && self.named.contains(&cluster);
        let has_nodes = self.with_nodes.contains(&cluster);
        match cluster {
            _ if self.ours.contains(&cluster) => Belonging::Ours,
            (_, "") if !has_nodes => Belonging::Presumed,
            _ if !self.ours.is_empty() => Belonging::Foreign,
            _ if is_named && has_nodes => Belonging::Presumed,
            _ if is_named => Belonging::Ours,
            _ if has_nodes => Belonging::Foreign,
            _ if self.possible.len() == 1 => Belonging::Presumed,
            _ => Belonging::Unknown,
        }
    }

    /// Whether this cluster's nodes show which Cluster it is.
    pub(super) fn is_settled(&self) -> bool {
        !self.ours.is_empty()
    }
}
