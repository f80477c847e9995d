//! NodePorts: two pods cannot open the same port on a node.

use crate::cluster::{Cluster, Exclusive, SizedPod};
use crate::framework::{Change, Feasible, Plugin, Point, Reason, Wake};

#[derive(Clone, Debug)]
pub(super) struct NodePorts;

impl Plugin for NodePorts {
    fn name(&self) -> &'static str {
        "NodePorts"
    }

    fn points(&self) -> &'static [Point] {
        &[Point::PreFilter, Point::Filter]
    }

    fn filter(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &mut Feasible) {
        for port in Exclusive::ports(pod) {
            let reason = Reason::curable("node(s) didn't have free ports for the requested pod ports");
            nodes.exclude(&cluster.occupancy().clashing(&port).collect(), reason);
        }
    }

    fn wakes(&self, change: Change<'_>) -> Wake {
        match change {
            Change::PodLeft(left) if left.spec.host_ports().next().is_some() => Wake::Those(|waiting, left| {
                Exclusive::ports(waiting).any(|wanted| Exclusive::ports(left).any(|freed| wanted.clashes_with(&freed)))
            }),
            _ => Wake::Nobody,
        }
    }
}
