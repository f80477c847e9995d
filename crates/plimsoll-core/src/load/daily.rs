//! What one pod of a workload uses at each time of day.

use jiff::Timestamp;
use std::array;

use super::Usage;
use super::footprint::{Footprint, SLOTS, Slots, greater};
use crate::object::per_resource::{PerResource, Resource};
use crate::tuning::load::{BURST_HALF_LIFE, FALL, RISE, SUSTAINED, WATCHED_ENOUGH};

const DAY: i64 = 86_400;
const SLOT: i64 = DAY / SLOTS as i64;

/// What a scaler has stored or read back of the days before this process began, for one pod.
#[derive(Debug)]
pub(crate) struct Past {
    usual: PerResource<Slots>,
    pub(crate) highest_memory: f64,
    /// In seconds.
    pub(crate) watched: i64,
}

impl Default for Past {
    fn default() -> Self {
        Self { usual: PerResource::from_fn(|_| [0.0; SLOTS]), highest_memory: 0.0, watched: 0 }
    }
}

impl Past {
    /// Adds a container's use in equal `parts` of the day, from midnight.
    pub(crate) fn add(&mut self, resource: Resource, parts: &[f64]) {
        for (slot, usual) in self.usual[resource].iter_mut().enumerate() {
            let within = &parts[slot * parts.len() / SLOTS..((slot + 1) * parts.len()).div_ceil(SLOTS)];
            *usual += within.iter().copied().fold(0.0, f64::max) as f32;
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct DailyLoad {
    latest: Usage,
    /// When the first and the latest sample were taken, in Unix seconds.
    began: i64,
    sampled: i64,
    /// The sum and the number of the CPU samples in the five minutes under way.
    cpu: (f32, f32),
    /// The peak of the slot under way, which joins `usual` when it ends.
    this_slot: PerResource<f32>,
    /// Zero is a slot never seen. One with no sample keeps the figure that it had.
    usual: PerResource<Slots>,
    /// The highest peak, which fades.
    highest: PerResource<f32>,
}

impl DailyLoad {
    pub(crate) fn new(now: Timestamp) -> Self {
        let (began, usual) = (now.as_second(), PerResource::from_fn(|_| [0.0; SLOTS]));
        let (this_slot, highest) = Default::default();
        Self { latest: Usage::default(), began, sampled: began, cpu: (0.0, 0.0), this_slot, usual, highest }
    }

    pub(crate) fn record(&mut self, now: Timestamp, usage: Usage) {
        let has_left = |period: i64| now.as_second().div_euclid(period) != self.sampled.div_euclid(period);
        if has_left(SUSTAINED) {
            let (sum, count) = std::mem::take(&mut self.cpu);
            self.this_slot.cpu = self.this_slot.cpu.max(sum / count.max(1.0));
        }
        if has_left(SLOT) {
            let slot = (self.sampled.rem_euclid(DAY) / SLOT) as usize;
            for resource in Resource::ALL {
                let (usual, peak) = (&mut self.usual[resource][slot], std::mem::take(&mut self.this_slot[resource]));
                let weight = if peak > *usual { RISE[resource] } else { FALL[resource] };
                *usual = if *usual == 0.0 { peak } else { *usual + weight * (peak - *usual) }.max(1.0);
                let kept = (-SLOT as f32 / BURST_HALF_LIFE[resource] as f32).exp2();
                self.highest[resource] = peak.max(self.highest[resource] * kept);
            }
        }
        self.cpu = (self.cpu.0 + usage.cpu.0 as f32, self.cpu.1 + 1.0);
        self.this_slot.memory = self.this_slot.memory.max(usage.memory.0 as f32);
        (self.latest, self.sampled) = (usage, now.as_second());
    }

    pub(crate) fn is_stale(&self, now: Timestamp) -> bool {
        now.as_second() - self.sampled > 2 * DAY
    }

    /// Fills in the slots that it has not seen itself.
    pub(crate) fn recall(&mut self, now: Timestamp, past: &Past) {
        for resource in Resource::ALL {
            let slots = self.usual[resource].iter_mut().zip(past.usual[resource]);
            slots.filter(|(usual, _)| **usual == 0.0).for_each(|(usual, recalled)| *usual = recalled);
        }
        self.highest.memory = self.highest.memory.max(past.highest_memory as f32);
        self.began = self.began.min(now.as_second().saturating_sub(past.watched.min(DAY)));
    }

    /// What it may yet use in the hours that have not been watched: the more, the fewer have. Zero once enough have.
    pub(crate) fn unseen_peak(&self, resource: Resource) -> f64 {
        let doubt = WATCHED_ENOUGH as f64 / (self.sampled - self.began).max(1) as f64;
        let highest = self.highest[resource].max(self.this_slot[resource]).max(self.latest.amounts()[resource]);
        if doubt > 1.0 { doubt * f64::from(highest) } else { 0.0 }
    }

    /// Memory that a pod holds now, or that its siblings do if it is unmeasured, is taken to stay.
    pub(crate) fn footprint(&self, measured: Option<Usage>) -> Footprint {
        let now = measured.unwrap_or(self.latest);
        let (mut usual, slot) = (self.usual, (self.sampled.rem_euclid(DAY) / SLOT) as usize);
        usual.memory = array::from_fn(|slot| greater(usual.memory[slot], now.memory.0 as f32));
        usual.memory[slot] = usual.memory[slot].max(self.this_slot.memory);
        Footprint::new(now, usual, self.highest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::Caution;
    use crate::units::{Bytes, Millicores};

    /// Watched for two days, using four cores for ten minutes from `wakes_at` and a tenth of one otherwise.
    fn worker(wakes_at: i64) -> Footprint {
        let mut load = DailyLoad::new(Timestamp::UNIX_EPOCH);
        for second in (0..2 * DAY).step_by(60) {
            let cpu = Millicores(if (wakes_at..wakes_at + 600).contains(&(second % DAY)) { 4000 } else { 100 });
            load.record(Timestamp::from_second(second).unwrap(), Usage { cpu, memory: Bytes::gib(1) });
        }
        load.footprint(None)
    }

    #[test]
    fn only_peaks_at_the_same_time_of_day_add_up() {
        let cpu = |wakes: [i64; 2]| wakes.map(worker).into_iter().sum::<Footprint>().peak(Caution::Low).cpu;
        assert_eq!([cpu([3720, 3720]), cpu([3720, 43_200])], [Millicores(8000), Millicores(4100)]);
    }

    #[test]
    fn what_a_scaler_recalls_counts_at_its_time_of_day() {
        let (mut load, mut past) = (DailyLoad::new(Timestamp::UNIX_EPOCH), Past { watched: DAY, ..Past::default() });
        past.add(Resource::Cpu, &array::from_fn::<_, 288, _>(|part| if part == 13 { 4000.0 } else { 100.0 }));
        load.recall(Timestamp::UNIX_EPOCH, &past);
        let together: Footprint = [load.footprint(None), worker(3720)].into_iter().sum();
        assert_eq!((together.peak(Caution::Low).cpu, load.unseen_peak(Resource::Cpu)), (Millicores(8000), 0.0));
    }
}
