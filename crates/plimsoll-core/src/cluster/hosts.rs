//! Finding the node that a source means. node-exporter's series name a host and port, not a Node.

use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::net::{IpAddr, SocketAddr};

use super::{Cluster, NodeId};
use crate::load::LoadReport;
use crate::object::Name;

/// The nodes of a cluster, by every name that they go by.
pub(super) struct Hosts<'a> {
    cluster: &'a Cluster,
    /// `None` for an address that several nodes claim.
    by_address: OnceCell<FxHashMap<Name, Option<NodeId>>>,
}

impl<'a> Hosts<'a> {
    pub(super) fn of(cluster: &'a Cluster) -> Self {
        Self { cluster, by_address: OnceCell::new() }
    }

    /// The node with this name or address, which may end in a port.
    pub(super) fn find(&self, instance: &str) -> Option<NodeId> {
        self.cluster.node_id(instance).or_else(|| {
            let host = host_of(instance);
            self.cluster.node_id(&host).or_else(|| *self.by_address.get_or_init(|| self.index()).get(&host)?)
        })
    }

    fn index(&self) -> FxHashMap<Name, Option<NodeId>> {
        let [mut ready, mut others] = [FxHashMap::default(), FxHashMap::default()];
        for (id, node) in self.cluster.nodes() {
            let index = if node.ready { &mut ready } else { &mut others };
            for address in &node.addresses {
                let holder = index.entry(host_of(address)).or_insert(Some(id));
                *holder = holder.filter(|&holder| holder == id);
            }
        }
        // A dead node's object lingers after its address has gone to a new machine.
        others.extend(ready);
        others
    }
}

impl LoadReport {
    /// Whether any of the readings is of one of this cluster's nodes.
    pub fn names_a_node_of(&self, cluster: &Cluster) -> bool {
        let hosts = Hosts::of(cluster);
        self.nodes.iter().any(|reading| hosts.find(&reading.node).is_some())
    }
}

/// Without the port, and in one spelling.
fn host_of(instance: &str) -> Name {
    let ip = instance.parse::<IpAddr>().or_else(|_| instance.parse::<SocketAddr>().map(|socket| socket.ip()));
    match (ip, instance.rsplit_once(':')) {
        (Ok(ip), _) => ip.to_canonical().to_string().into(),
        (_, Some((host, port))) if port.parse::<u16>().is_ok() => host.to_ascii_lowercase().into(),
        _ => instance.to_ascii_lowercase().into(),
    }
}
