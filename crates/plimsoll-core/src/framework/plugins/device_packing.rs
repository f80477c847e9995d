//! DevicePacking: packs accelerators without stranding them.
//!
//! Packing by CPU and memory alone fills a GPU node's CPUs while its cards are still free, and then no pod can use them.

mod fragments;

use smallvec::SmallVec;

use super::formula::{self, Formula};
use super::precision::{Precision, lesser, ratio};
use super::utilisation::{Utilisation, Wants};
use crate::cluster::{Cluster, Memo, NodeSet, SizedPod};
use crate::framework::{Plugin, Point, Scores};
use crate::object::{CPU, MEMORY, Name, is_accelerator};
use fragments::Fragments;

/// Of 100 points, those for leaving whole nodes free for large jobs. The rest are for stranding nothing.
const FOR_FULLNESS: f64 = 25.0;

/// Prefers nodes on which the pod leaves no accelerator without the CPU and memory to drive it.
#[derive(Clone, Debug, Default)]
pub struct DevicePacking {
    /// The accelerators that nodes advertise, which the rows are for.
    advertised: Vec<Name>,
    rows: Memo<Wants, Vec<u8>>,
    fragments: Fragments,
}

struct Stranding<'a> {
    cpu: Utilisation<'a>,
    memory: Utilisation<'a>,
    devices: SmallVec<[Utilisation<'a>; 2]>,
    wants_devices: bool,
}

impl Formula for Stranding<'_> {
    #[inline(always)]
    fn block<P: Precision, const N: usize>(&self, start: usize) -> [P; N] {
        /// What a node lacks counts as all taken.
        #[inline(always)]
        fn share((used, all): (f64, f64)) -> f64 {
            ratio(used, all) + (1.0 - lesser(all, 1.0))
        }
        let mut devices = [(0.0, 0.0); N];
        for demand in &self.devices {
            for (sum, (used, all)) in devices.iter_mut().zip(demand.amounts::<f64, N>(start)) {
                *sum = (sum.0 + used, sum.1 + all);
            }
        }
        let basics = self.cpu.amounts::<f64, N>(start).zip(self.memory.amounts::<f64, N>(start));
        let mut points = [P::zero(); N];
        for ((points, &devices), (cpu, memory)) in points.iter_mut().zip(&devices).zip(basics) {
            let taken = share(devices);
            let stranded = (share(cpu).max(share(memory)) - taken).max(0.0);
            // A pod that needs no device should go where none is free.
            let fullness = if self.wants_devices { taken } else { taken.floor() };
            *points = P::of(FOR_FULLNESS * fullness + (100.0 - FOR_FULLNESS) * (1.0 - stranded));
        }
        points
    }

    /// Most nodes get whole points, which an estimate leaves in doubt.
    fn can_be_estimated(&self) -> bool {
        false
    }
}

impl Plugin for DevicePacking {
    fn name(&self) -> &'static str {
        "DevicePacking"
    }

    fn points(&self) -> &'static [Point] {
        &[Point::Score]
    }

    fn score(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &NodeSet, scores: &mut Scores) {
        if cluster.devices().inventory.has_slices() {
            self.fragments.score(cluster, pod, nodes, scores);
        }
        let advertised = || cluster.resource_names().filter(|resource| is_accelerator(resource));
        if !advertised().eq(&self.advertised) {
            self.advertised = advertised().cloned().collect();
            self.rows.clear();
        }
        if self.advertised.is_empty() {
            return;
        }
        let present = || self.advertised.iter().map(Name::as_str);
        let wants: Wants =
            [CPU, MEMORY].into_iter().chain(present()).map(|resource| pod.requests().get(resource)).collect();
        scores.add_row(self.rows.get(&wants, cluster.all_changes(), |row, changed| {
            let demand = |resource| Utilisation::requested(cluster.column(resource), pod.requests().get(resource));
            let formula = Stranding {
                cpu: demand(CPU),
                memory: demand(MEMORY),
                devices: present().map(demand).collect(),
                wants_devices: present().any(|device| pod.requests().get(device) > 0),
            };
            formula::repair(row, cluster.width(), changed, &formula);
        }));
    }
}
