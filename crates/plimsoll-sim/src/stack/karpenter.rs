//! Karpenter 1.14, consolidating when empty or under-used, with its default gates and no `consolidateAfter`.
//!
//! The groups of a pool are its offerings, and groups in no pool form one with the default budget of 10%.

mod disruption;
mod solver;

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::engine::Input;
use plimsoll_core::model::Model;
use plimsoll_core::object::Name;
use plimsoll_core::scheduling::Profiles;

use self::disruption::Disruption;
use self::solver::{Claim, Offerings, Solution};
use super::mirror::mirror;
use crate::cluster::{Cluster, MachineId};

/// A batch closes after a second with no new pod. Waiting pods and the disruption loop come round every ten.
const BATCH_TIME: SignedDuration = SignedDuration::from_secs(1);
const PERIOD: SignedDuration = SignedDuration::from_secs(10);
const UNAVAILABLE_TIME: SignedDuration = SignedDuration::from_mins(3);

pub(super) struct Karpenter {
    model: Model,
    /// Worked out once the DaemonSets are known.
    offerings: Option<Offerings>,
    disruption: Disruption,
    next_batch: Option<Timestamp>,
    next_scan: Option<Timestamp>,
}

impl Karpenter {
    pub(super) fn new(unconsolidated_pools: BTreeSet<Name>) -> Self {
        let model = Model::new(Profiles::new(Vec::new()));
        Self {
            model,
            offerings: None,
            disruption: Disruption::new(unconsolidated_pools),
            next_batch: None,
            next_scan: None,
        }
    }

    pub(super) fn observe(&mut self, change: &Input, cluster: &Cluster<'_>) {
        if mirror(&mut self.model, change) {
            self.disruption.note_change();
            if !cluster.unbound.is_empty() {
                self.next_batch = Some(self.next_batch.unwrap_or(Timestamp::MAX).min(cluster.now + BATCH_TIME));
            }
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.next_scan.into_iter().chain(self.next_batch).min()
    }

    /// Provisions and disrupts if it is time to, and says whether it was.
    pub(super) fn step(&mut self, cluster: &mut Cluster<'_>) -> bool {
        let (now, model) = (cluster.now, &mut self.model);
        model.cluster_mut().advance(now);
        let offerings = self.offerings.get_or_insert_with(|| Offerings::new(model, cluster));
        let provisions = self.next_batch.take_if(|due| *due <= now).is_some();
        if provisions {
            let Solution { claims, used, .. } = offerings.solve(model, cluster, &self.disruption.leaving(), &[]);
            self.disruption.nominate(used, now);
            claims.into_iter().for_each(|claim| _ = launch(offerings, cluster, claim));
            self.next_batch = (!cluster.unbound.is_empty()).then(|| now + PERIOD);
        }
        let scans = self.next_scan.is_none_or(|due| due <= now);
        if scans {
            self.next_scan = Some(now + self.disruption.step(model, offerings, cluster).unwrap_or(PERIOD));
        }
        provisions || scans
    }
}

/// Orders the cheapest of a claim's offerings that is not sold out.
fn launch(offerings: &mut Offerings, cluster: &mut Cluster<'_>, claim: Claim) -> Option<MachineId> {
    claim.offerings.into_iter().find_map(|group| {
        let machine = cluster.order_one(group).ok();
        if machine.is_none() {
            offerings.mark_unavailable(group, cluster.now + UNAVAILABLE_TIME);
        }
        machine
    })
}
