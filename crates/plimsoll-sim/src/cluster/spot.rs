//! The cloud takes spot machines back: all those of one group at once, two minutes after it has said so.

use std::hash::BuildHasher;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use plimsoll_core::object::{Name, Taint, TaintEffect};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rustc_hash::FxBuildHasher;

use super::agenda::Event;
use super::{Cluster, MachineId};
use crate::catalogue;

pub(crate) const DISRUPTED_TAINT: &str = "karpenter.sh/disrupted";
const WARNING: SignedDuration = SignedDuration::from_mins(2);
/// Time is cut into spells of this length. A group is short of machines for all of one, or for none of it.
const SPELL: SignedDuration = SignedDuration::from_mins(10);

impl Cluster<'_> {
    /// Whether the cloud wants a group's machines back now. Every stack meets the same spells.
    pub(super) fn is_reclaiming(&self, group: usize) -> bool {
        let (options, group) = (&self.scenario.options, &self.scenario.groups[group]);
        let Some(lifetime) = options.spot_lifetime.filter(|_| catalogue::is_spot(group)) else { return false };
        let seed = FxBuildHasher.hash_one((options.seed, self.now.as_second() / SPELL.as_secs(), group.id.as_str()));
        self.now >= self.period.start
            && Pcg64Mcg::seed_from_u64(seed).random_bool(SPELL.div_duration_f64(lifetime).min(1.0))
    }

    pub(super) fn expect_spell(&mut self) {
        if self.scenario.options.spot_lifetime.is_some() && self.scenario.groups.iter().any(catalogue::is_spot) {
            let next = (self.now.as_second() / SPELL.as_secs() + 1) * SPELL.as_secs();
            self.agenda.add(Timestamp::from_second(next).unwrap_or(Timestamp::MAX), Event::Spell);
        }
    }

    /// Every stack has something that taints a warned node and evicts its pods, as Karpenter does.
    pub(super) fn begin_spell(&mut self) {
        let warned = self.machines.iter().filter(|(_, it)| it.group.is_some_and(|group| self.is_reclaiming(group)));
        for id in warned.map(|(id, _)| id).collect_vec() {
            let machine = &mut self.machines[id];
            let taint = Taint { key: DISRUPTED_TAINT.into(), value: Name::default(), effect: TaintEffect::NoSchedule };
            machine.node.taints.push(taint);
            (machine.is_interrupted, self.machines_changed) = (true, true);
            self.interruptions += 1;
            self.agenda.add(self.now + WARNING, Event::Reclaim { machine: id, ticket: machine.ticket });
            if machine.registered {
                self.edit_node(id, |_| {});
            }
            let pods = self.machines[id].pods.iter().filter(|&&pod| !self.apps[self.pods[pod].app].is_daemon());
            pods.copied().collect_vec().into_iter().for_each(|pod| _ = self.evict(pod));
        }
        self.expect_spell();
    }

    pub(super) fn reclaim(&mut self, machine: MachineId, ticket: u64) {
        if self.machines.get(machine).is_some_and(|found| found.ticket == ticket) {
            self.delete_machine(machine);
        }
    }
}
