//! DefaultPreemption: a pod may displace pods of lower priority.

use crate::cluster::{Cluster, SizedPod};
use crate::framework::{Plugin, Point, VictimRule};

/// Lets a pod that fits nowhere take the place of less important pods.
#[derive(Clone, Copy, Debug)]
pub struct DefaultPreemption {
    percentage: usize,
    absolute: usize,
}

impl DefaultPreemption {
    /// Compares at least this percentage of the nodes where preemption might help, and at least this many of them.
    pub fn comparing(percentage: u8, absolute: u32) -> Self {
        Self { percentage: percentage.into(), absolute: absolute as usize }
    }
}

impl Default for DefaultPreemption {
    fn default() -> Self {
        Self::comparing(10, 100)
    }
}

impl Plugin for DefaultPreemption {
    fn name(&self) -> &'static str {
        "DefaultPreemption"
    }

    fn points(&self) -> &'static [Point] {
        &[Point::PreEnqueue, Point::PostFilter]
    }

    fn victim_rule(&self, _: &Cluster, preemptor: &SizedPod) -> Option<Box<dyn VictimRule>> {
        Some(Box::new(LowerPriority { than: preemptor.priority(), search: *self }))
    }
}

struct LowerPriority {
    than: i32,
    search: DefaultPreemption,
}

impl VictimRule for LowerPriority {
    fn allows(&self, _: &Cluster, victim: &SizedPod) -> bool {
        victim.priority() < self.than
    }

    fn allows_any(&self, cluster: &Cluster) -> bool {
        cluster.occupancy().lowest_priority().is_some_and(|lowest| lowest < self.than)
    }

    fn candidates(&self, nodes: usize) -> usize {
        (nodes * self.search.percentage / 100).max(self.search.absolute)
    }
}
