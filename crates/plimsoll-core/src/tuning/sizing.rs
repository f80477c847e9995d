//! How large pods are, and how often that changes.

use super::{DAY, HOUR, MINUTE};
use crate::object::per_resource::PerResource;

pub(crate) const MIB: f64 = (1 << 20) as f64;
/// Below this a container hardly starts.
pub(crate) const LEAST_REQUEST: PerResource<f64> = PerResource { cpu: 10.0, memory: 32.0 * MIB };
/// The memory request of a run or a daemon, as a multiple of its peak.
pub(crate) const MEMORY_MARGIN: f64 = 1.15;
/// A limit, as a multiple of expected CPU use or of the lasting memory peak.
pub(crate) const LIMIT_MARGIN: f64 = 1.25;
/// The warm-up: how long a container must be watched before its usage is believed in full.
pub(crate) const WARM_UP: PerResource<i64> = PerResource { cpu: 10 * MINUTE, memory: 6 * HOUR };
/// The same for lowering a memory limit, where a mistake kills.
pub(crate) const LIMIT_WARM_UP: i64 = DAY;

/// Use that lasts about this long is sustained. A node's spare CPU serves what is shorter.
pub(crate) const SUSTAINED_HALF_LIFE: i64 = 10 * MINUTE;
/// Use that stays at so many times the sustained level for so long is the new level. Creeping up to it would take
/// half an hour and several resizes.
pub(crate) const STEP: f64 = 1.5;
pub(crate) const STEP_LASTS: i64 = MINUTE;
/// The share of its usual jitter that a container requests, if its margin is less. The rest cancels out among its node's pods.
pub(crate) const JITTER_SHARE: f64 = 0.4;
/// How much the memory margin widens with the spread between a container's quietest hour and its peak.
pub(crate) const SPREAD_SHARE: f64 = 0.1;
/// The memory peak that a request follows fades within hours, since the node keeps room for the older ones.
pub(crate) const RECENT_HALF_LIFE: i64 = 2 * HOUR;
/// The one that a limit has to clear spans a weekly job.
pub(crate) const LASTING_HALF_LIFE: i64 = 7 * DAY;
/// Where a request has to cover a weekly job, its peak is held until a day after it was due again.
pub(crate) const WEEKLY_PEAK_HELD: i64 = 8 * DAY;
/// A peak of this share of the last one is taken to be that one, come again.
pub(crate) const SAME_PEAK: f64 = 0.8;

/// A size changes once the share of it that is wrong, summed over time, comes to this many seconds. So a large
/// difference goes at once, and a small one only when it has lasted long enough to be worth a write.
pub(crate) const PATIENCE: PerResource<f64> = PerResource { cpu: 45.0, memory: 240.0 };
/// That patience doubles with so many recent resizes, which holds any load to about twenty a day.
pub(crate) const RESIZES_TO_DOUBLE: f64 = 1.25;
pub(crate) const RESIZES_HALF_LIFE: i64 = 8 * HOUR;
/// More are not counted, so that a restless hour does not freeze a size for days.
pub(crate) const MOST_RESIZES: f64 = 14.0;
/// A difference counts as a share of at least this, since resizing a tiny pod frees next to nothing.
pub(crate) const SMALL: PerResource<f64> = PerResource { cpu: 100.0, memory: 128.0 * MIB };

/// Where replicas follow load: the share of five-minute periods in which demand should stay within the request.
pub(crate) const COVERAGE: f64 = 0.95;
/// The same for several replicas, which share a miss and can each draw on their own node's slack.
pub(crate) const SHARED_COVERAGE: f64 = 0.9;
/// The least margin there, as a share of the prediction.
pub(crate) const LEAST_MARGIN: f64 = 0.05;
/// The same, until there are enough misses to judge by.
pub(crate) const UNTESTED_MARGIN: f64 = 0.5;
/// Replicas are added when pods reach this share of their greatest size, since growing is instant and starting is not.
pub(crate) const FULL_SIZE: f64 = 0.8;
/// A replica goes only if the rest could take this much more than is needed.
pub(crate) const SCALE_IN_SLACK: f64 = 1.1;

/// How long the limit that an OOM kill led to stays the least one.
pub(crate) const KILL_REMEMBERED: i64 = 30 * DAY;
/// The same for a CPU limit that bursts called for. Mean use cannot show that it is still needed.
pub(crate) const THROTTLING_REMEMBERED: i64 = DAY;
/// The memory for a container that waits for reclaim, as a multiple of its working set.
pub(crate) const PRESSURE_MARGIN: f64 = 1.5;
/// A run's CPU request, as a multiple of the peak of earlier runs.
pub(crate) const RUN_MARGIN: f64 = 1.15;
/// Of the time for which starts were watched, and of that for which runs were.
pub(crate) const START_HALF_LIFE: i64 = HOUR;
pub(crate) const RUN_HALF_LIFE: i64 = 7 * DAY;

/// Usage is a mean over a minute or so, which flattens a start.
pub(crate) const START_MARGIN: f64 = 1.5;
