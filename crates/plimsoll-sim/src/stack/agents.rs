//! Plimsoll's agent on every node.

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::headroom::{Decision, Lender, NodeUsage, Offer, PodUsage, Settings};
use plimsoll_core::object::Name;
use rustc_hash::FxHashMap;

use crate::cluster::{Cluster, MachineId, Stage};

/// An offer that has not changed is written again when it has this long left.
const RENEWAL: SignedDuration = SignedDuration::from_mins(2);

#[derive(Default)]
pub(super) struct Agents {
    settings: Settings,
    agents: FxHashMap<Name, (Lender, Offer)>,
    stepped: Timestamp,
}

impl Agents {
    /// Lets each agent read its own node, with no lag, once a sync period.
    pub(super) fn step(&mut self, cluster: &mut Cluster<'_>) {
        if cluster.now.duration_since(self.stepped).abs() < self.settings.sync_period {
            return;
        }
        self.stepped = cluster.now;
        self.agents.retain(|node, _| cluster.find_machine(node).is_ok());
        let machines: Vec<_> =
            cluster.machines.iter().filter(|(_, machine)| machine.registered).map(|(id, _)| id).collect();
        for machine in machines {
            let start =
                || (Lender::new(self.settings.clone()).expect("the default settings are valid"), Offer::default());
            let (lender, published) =
                self.agents.entry(cluster.machines[machine].node.name().clone()).or_insert_with(start);
            let Decision { offer, confinements, evictions, .. } = decide(lender, cluster, machine);
            let is_expiring = published.expires.is_some_and(|expires| expires <= cluster.now + RENEWAL);
            if is_expiring || (offer.cpu, offer.memory) != (published.cpu, published.memory) {
                cluster.edit_node(machine, |node| offer.write_to(node, &self.settings.names));
                *published = offer;
            }
            let ceilings = confinements.iter().filter_map(|confinement| confinement.cpu);
            cluster
                .cap_borrowers(machine, ceilings.map(|cpu| cpu.cores()).reduce(|a, b| a + b).unwrap_or(f64::INFINITY));
            for eviction in evictions {
                if cluster.find_pod(&eviction.pod).and_then(|pod| cluster.evict(pod)).is_err() {
                    lender.eviction_failed(&eviction);
                }
            }
        }
    }
}

fn decide(lender: &mut Lender, cluster: &Cluster<'_>, machine: MachineId) -> Decision {
    let machine = &cluster.machines[machine];
    let pods = || machine.pods.iter().map(|&pod| &cluster.pods[pod]);
    let used = pods().fold(machine.reserved(), |used, pod| used + pod.usage);
    let usage = NodeUsage { cpu: Some(used.cpu()), memory: Some(used.memory()), ..NodeUsage::default() };
    let measured = pods().map(|pod| match pod.stage {
        Stage::Ready | Stage::Terminating => (&pod.object, PodUsage::new(pod.usage.cpu(), pod.usage.memory())),
        _ => (&pod.object, PodUsage::default()),
    });
    lender.step(cluster.now, &machine.node, &usage, measured)
}
