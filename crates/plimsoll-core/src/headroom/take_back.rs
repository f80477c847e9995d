//! Choosing the borrowers that have to go.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

use super::balance::{Balance, Loan};
use super::division::{LEAST_CPU, LEAST_MEMORY};
use super::{Confinement, NodeUsage, TakeBackSettings};
use crate::object::per_resource::Resource;
use crate::object::{Name, ObjectKey, Pod};
use crate::units::{Bytes, Millicores};

/// Stalls are averaged over ten seconds, so they outlast their cause. One victim must have time to show.
const STALL_COOL_DOWN: SignedDuration = SignedDuration::from_secs(30);
/// A disruption budget can refuse for ever. After this long a borrower gets another chance.
const GIVE_UP_AFTER: SignedDuration = SignedDuration::from_mins(10);
/// An accepted eviction frees nothing if the kubelet does not hear of it.
const MEMORY_DUE_AFTER: SignedDuration = SignedDuration::from_secs(10);
/// A throttled process is slow to exit too, and holds its memory until it has.
const CPU_TO_EXIT: Millicores = Millicores(1000);

/// A borrower that has to go. It is named in every decision until it is terminating.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Eviction {
    /// The borrower.
    pub pod: ObjectKey,
    /// Its uid.
    pub uid: Name,
    /// Why.
    pub reason: EvictionReason,
}

/// Why a borrower has to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[non_exhaustive]
pub enum EvictionReason {
    /// The services need its memory now, so it gets no grace period to speak of.
    MemoryPressure,
    /// Services kept waiting for CPU although the borrowers were throttled.
    CpuPressure,
    /// For a long while, borrowers requested more than could be lent.
    Overcommit,
}

#[derive(Clone, Debug)]
struct Victim {
    uid: Name,
    since: Timestamp,
    reason: EvictionReason,
    /// Whether an attempt to evict it has failed.
    refused: bool,
}

/// The borrowers that were told to go, and how long each kind of trouble has lasted.
#[derive(Clone, Debug, Default)]
pub(super) struct TakeBack {
    settings: TakeBackSettings,
    victims: BTreeMap<ObjectKey, Victim>,
    cpu_pressure_since: Option<Timestamp>,
    overcommitted_since: [Option<Timestamp>; 2],
    memory_victim_at: Option<Timestamp>,
}

impl TakeBack {
    pub(super) fn new(settings: TakeBackSettings) -> Self {
        Self { settings, ..Self::default() }
    }

    fn victim(&self, pod: &Pod) -> Option<&Victim> {
        self.victims.get(pod.key())
    }

    pub(super) fn note_refusal(&mut self, eviction: &Eviction) {
        if let Some(victim) = self.victims.get_mut(&eviction.pod).filter(|victim| victim.uid == eviction.uid) {
            victim.refused = true;
        }
    }

    /// Drops the victims that have gone, or have waited too long.
    pub(super) fn forget(&mut self, now: Timestamp, borrowers: &[&Pod]) {
        self.victims.retain(|key, victim| {
            let present = borrowers.iter().any(|pod| pod.key() == key && pod.meta.uid == victim.uid);
            present && now.duration_since(victim.since) < GIVE_UP_AFTER
        });
    }

    pub(super) fn evictions(&self, now: Timestamp, borrowers: &[&Pod]) -> Vec<Eviction> {
        let eviction = |pod: &&Pod| {
            let reason = self.victim(pod)?.reason;
            // Evicting a pod that is already on its way out shortens its grace period.
            let lingers = |deadline| now.duration_until(deadline) > SignedDuration::from_secs(2);
            let needed = pod.meta.deleted.is_none_or(|end| reason == EvictionReason::MemoryPressure && lingers(end));
            needed.then(|| Eviction { pod: pod.key().clone(), uid: pod.meta.uid.clone(), reason })
        };
        borrowers.iter().filter_map(eviction).collect()
    }

    /// Changes the limits of a borrower that has to go, and that still holds `held`.
    pub(super) fn enforce(&self, now: Timestamp, pod: &Pod, held: Bytes, limits: &mut Confinement) {
        let Some(victim) = self.victim(pod) else { return };
        let (urgent, emptied) = (victim.reason == EvictionReason::MemoryPressure, held <= LEAST_MEMORY);
        let overdue = urgent && !emptied && now.duration_since(victim.since) >= MEMORY_DUE_AFTER;
        limits.kill = overdue || (victim.refused && !pod.is_terminating());
        if limits.kill {
            limits.memory = limits.memory.and(Some(held.max(LEAST_MEMORY)));
        }
        if limits.kill && emptied {
            limits.cpu = limits.cpu.and(Some(LEAST_CPU));
        } else if urgent || victim.refused {
            limits.cpu = limits.cpu.map(|ceiling| ceiling.max(CPU_TO_EXIT));
        }
    }

    /// Evicts at once as many borrowers as it takes to have the reserve free again.
    pub(super) fn relieve_memory(&mut self, now: Timestamp, memory: &Balance<'_>, node: &NodeUsage) {
        if memory.node_used.is_none() {
            return;
        }
        let hurried = |loan: &&Loan<'_>| {
            self.victim(loan.pod).is_some_and(|victim| victim.reason == EvictionReason::MemoryPressure)
        };
        let staying = memory.loans.iter().filter(|loan| loan.used > 0 && !hurried(loan));
        let staying = staying.sorted_by_key(|loan| {
            (!self.is_leaving(loan.pod), loan.pod.priority(), Reverse(loan.used), loan.pod.key())
        });
        let mut excess = staying.as_slice().iter().map(|loan| loan.used).sum::<i64>() - memory.room();
        // A service also stalls at its own limit, which is no borrower's doing. So the node must be nearly full too.
        let stalled = node.memory_stall >= self.settings.memory_stall && -excess < memory.reserve;
        if stalled && self.memory_victim_at.is_none_or(|last| now.duration_since(last) >= STALL_COOL_DOWN) {
            excess = excess.max(1);
        }
        for loan in staying {
            if excess <= 0 {
                break;
            }
            excess -= loan.used;
            self.memory_victim_at = Some(now);
            self.evict(now, loan.pod, EvictionReason::MemoryPressure);
        }
    }

    /// Evicts one borrower for each period that CPU pressure lasts. Returns whether there is any now.
    pub(super) fn relieve_cpu(&mut self, now: Timestamp, cpu: &Balance<'_>, node: &NodeUsage) -> bool {
        // A service also stalls at its own limit, so the node must be busy too.
        let busy = cpu.node_used.is_some_and(|used| used > cpu.capacity - cpu.reserve);
        let pressed = busy && node.cpu_stall >= self.settings.cpu_stall && !cpu.loans.is_empty();
        if has_lasted(&mut self.cpu_pressure_since, pressed, now, self.settings.cpu_pressure_period) {
            let staying = cpu.loans.iter().filter(|loan| !self.is_leaving(loan.pod));
            if let Some(victim) = staying.min_by_key(|loan| (loan.pod.priority(), Reverse(loan.used), loan.pod.key())) {
                self.evict(now, victim.pod, EvictionReason::CpuPressure);
            }
        }
        pressed
    }

    /// Once requests have been well above `lendable` for a whole period, evicts until they are within it.
    pub(super) fn relieve_overcommit(&mut self, now: Timestamp, balance: &Balance<'_>, lendable: Option<i64>) {
        let mut staying = balance.loans.iter().filter(|loan| !self.is_leaving(loan.pod)).copied().collect_vec();
        let over = overcommit_victim(&staying, lendable, self.settings.overcommit_threshold).is_some();
        let since = &mut self.overcommitted_since[usize::from(balance.resource == Resource::Memory)];
        if has_lasted(since, over, now, self.settings.overcommit_period) {
            while let Some(victim) = overcommit_victim(&staying, lendable, 1.0) {
                self.evict(now, staying.remove(victim).pod, EvictionReason::Overcommit);
            }
        }
    }

    fn is_leaving(&self, pod: &Pod) -> bool {
        pod.is_terminating() || self.victim(pod).is_some()
    }

    fn evict(&mut self, now: Timestamp, pod: &Pod, reason: EvictionReason) {
        let refused = self.victim(pod).is_some_and(|victim| victim.refused);
        self.victims.insert(pod.key().clone(), Victim { uid: pod.meta.uid.clone(), since: now, reason, refused });
    }
}

/// If the requests exceed `threshold` times `lendable`, the index of the largest among those of the lowest priority.
pub(super) fn overcommit_victim(loans: &[Loan<'_>], lendable: Option<i64>, threshold: f64) -> Option<usize> {
    let requested: i64 = loans.iter().map(|loan| loan.requested).sum();
    lendable.filter(|&lendable| requested as f64 > lendable as f64 * threshold)?;
    loans
        .iter()
        .position_min_by_key(|loan| (loan.requested == 0, loan.pod.priority(), Reverse(loan.requested), loan.pod.key()))
}

/// Times an unbroken run of `holds`. Returns true, and starts again, each time that one reaches `period`.
fn has_lasted(since: &mut Option<Timestamp>, holds: bool, now: Timestamp, period: SignedDuration) -> bool {
    *since = holds.then(|| since.unwrap_or(now).min(now));
    since.take_if(|since| now.duration_since(*since) >= period).is_some()
}
