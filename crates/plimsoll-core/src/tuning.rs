//! The constants that were fitted to load, each with its reason, and the one setting that moves some of them.
//!
//! After changing one, run the simulator's `savings` and `hpa_targets` benchmarks. CPU is in millicores, memory in
//! bytes and time in seconds.

pub(crate) mod load;
pub(crate) mod moves;
pub(crate) mod sizing;

use crate::object::Caution;
use crate::object::per_resource::PerResource;

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

/// What a [`Caution`] stands for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Margins {
    /// A CPU request, as a multiple of sustained use.
    pub cpu: f64,
    /// A memory request, as a multiple of the expected peak: for use that never moves, and at most.
    pub memory: (f64, f64),
    /// Whether requests stay at the daily peak of CPU and the weekly one of memory, where otherwise a node keeps room.
    pub covers_peaks: bool,
    /// The room that a node keeps for bursts. At 1, any one pod can go as high as it has been known to.
    pub burst_room: PerResource<f32>,
}

impl Caution {
    pub(crate) fn margins(self) -> Margins {
        let room = |cpu, memory| PerResource { cpu, memory };
        match self {
            Self::Low => Margins { cpu: 1.0, memory: (1.05, 1.05), covers_peaks: false, burst_room: room(0.0, 0.25) },
            // A burst of CPU that finds no room is slowed, but one of memory is killed.
            Self::Medium => {
                Margins { cpu: 1.05, memory: (1.05, 1.15), covers_peaks: false, burst_room: room(0.1, 0.5) }
            }
            Self::High => Margins { cpu: 1.25, memory: (1.15, 1.3), covers_peaks: true, burst_room: room(0.5, 1.5) },
        }
    }
}
