//! Who gets what when a pod wants more than its limit, or a node's pods more than it has.

use super::replica::Startup;
use super::{AppId, Cluster, MachineId, PodId, Role, Stage};
use crate::trace::Usage;

/// The weight that the kubelet gives a pod with no CPU request.
const LEAST_WEIGHT: f64 = 0.002;

/// A pod's bid for CPU.
struct Bid {
    pod: PodId,
    cores: f64,
    weight: f64,
}

impl Cluster<'_> {
    /// Divides a service's CPU evenly among its ready pods. Any other pod wants what it asked for.
    pub(super) fn spread_demand(&mut self, app: AppId) {
        let app = &self.apps[app];
        let ready = app.pods.iter().filter(|&&pod| self.pods[pod].stage == Stage::Ready).count();
        for &pod in &app.pods {
            let replica = &mut self.pods[pod];
            let demand = match (&app.role, app.demand.unwrap_or_default()) {
                _ if replica.stage != Stage::Ready => Usage::default(),
                (Role::Service(_), total) => Usage { cpu_cores: total.cpu_cores / ready as f64, ..total },
                (Role::Job(run), _) => self.scenario.jobs[run.job].worker,
                _ => replica.envelope.request,
            };
            if std::mem::replace(&mut replica.demand, demand) != demand {
                self.disturbed_machines.extend(replica.machine);
            }
        }
    }

    pub(super) fn share_out(&mut self, machine: MachineId) {
        if !self.machines.contains(machine) {
            return;
        }
        while let Some(victim) = self.oom_victim(machine) {
            self.kill(victim);
        }
        let (mut owners, mut borrowers) = (Vec::new(), Vec::new());
        for &pod in &self.machines[machine].pods {
            let replica = &self.pods[pod];
            let starts = replica.startup.is_some_and(|startup| startup.core_seconds > 0.0);
            let wanted = if starts { self.scenario.options.startup_cores } else { replica.demand.cpu_cores };
            let cores = wanted.min(replica.envelope.limit.cpu_cores);
            if self.apps[replica.app].borrows() {
                borrowers.push(Bid { pod, cores, weight: cores.max(LEAST_WEIGHT) });
            } else {
                owners.push(Bid { pod, cores, weight: replica.envelope.request.cpu_cores.max(LEAST_WEIGHT) });
            }
        }
        // Borrowers run at idle priority, so they get only what is left.
        let idle = divide(self.machines[machine].allocatable.cpu_cores, &mut owners);
        divide(idle.min(self.machines[machine].borrowable_cores), &mut borrowers);
        for Bid { pod, cores, .. } in owners.into_iter().chain(borrowers) {
            let replica = &mut self.pods[pod];
            let usage = Usage { cpu_cores: cores, ..replica.demand };
            if let Some(startup) = &mut replica.startup {
                *startup = Startup { core_seconds: startup.left(self.now), since: self.now, cores };
            } else if std::mem::replace(&mut replica.usage, usage) != usage {
                self.unmeasured_apps.insert(replica.app);
            }
            if replica.is_resizing() {
                self.retry_resizes(machine);
            }
        }
    }

    /// A pod above its limit. Failing that, on a node that is out of memory, a borrower or else the pod furthest above
    /// its request, as the kubelet's OOM score adjustments have it.
    fn oom_victim(&self, machine: MachineId) -> Option<PodId> {
        let machine = &self.machines[machine];
        let pods =
            || machine.pods.iter().map(|&id| (id, &self.pods[id])).filter(|(_, pod)| pod.demand.memory_bytes > 0.0);
        if let Some((id, _)) = pods().find(|(_, pod)| pod.demand.memory_bytes > pod.envelope.limit.memory_bytes) {
            return Some(id);
        }
        if pods().map(|(_, pod)| pod.demand.memory_bytes).sum::<f64>() <= machine.allocatable.memory_bytes {
            return None;
        }
        let score = |(id, pod): (PodId, &super::Replica)| {
            (self.apps[pod.app].borrows(), (pod.demand - pod.envelope.request).memory_bytes as i64, id)
        };
        pods().map(score).max().map(|(_, _, id)| id)
    }
}

/// Cuts bids down to their weighted fair share of `cores`, as the kernel's scheduler does. Returns what is left.
fn divide(mut cores: f64, bids: &mut [Bid]) -> f64 {
    let wanted: f64 = bids.iter().map(|bid| bid.cores).sum();
    if wanted <= cores + 1e-9 {
        return (cores - wanted).max(0.0);
    }
    bids.sort_by(|a, b| (a.cores / a.weight).total_cmp(&(b.cores / b.weight)));
    let mut weight: f64 = bids.iter().map(|bid| bid.weight).sum();
    for bid in bids {
        bid.cores = bid.cores.min((cores * bid.weight / weight).max(0.0));
        cores -= bid.cores;
        weight -= bid.weight;
    }
    0.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_modest_pod_leaves_goes_to_the_others_by_weight() {
        let mut bids =
            [(0, 9.0, 1.0), (1, 1.0, 4.0), (2, 9.0, 2.0)].map(|(pod, cores, weight)| Bid { pod, cores, weight });
        assert_eq!(divide(7.0, &mut bids), 0.0);
        assert_eq!(bids.map(|bid| (bid.pod, bid.cores)), [(1, 1.0), (2, 4.0), (0, 2.0)]);
    }
}
