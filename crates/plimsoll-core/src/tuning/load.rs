//! What a node is expected to carry.

use super::{DAY, MINUTE};
use crate::object::per_resource::PerResource;

/// CPU is averaged over this long before it counts as a peak, since shorter bursts seldom coincide.
pub(crate) const SUSTAINED: i64 = 5 * MINUTE;
/// How far a day moves the usual peak of each time of day, if its own was higher and if it was lower. CPU has to recur
/// to count in full, but one peak of memory is a warning.
pub(crate) const RISE: PerResource<f32> = PerResource { cpu: 0.2, memory: 1.0 };
pub(crate) const FALL: PerResource<f32> = PerResource { cpu: 0.9, memory: 0.5 };
/// How long a burst is remembered. Forgetting one of memory costs a kill.
pub(crate) const BURST_HALF_LIFE: PerResource<i64> = PerResource { cpu: DAY, memory: 7 * DAY };
/// A workload that has been watched for less may have its peak still to come.
pub(crate) const WATCHED_ENOUGH: i64 = DAY / 2;
/// With this share of a node in use, its pods have what they are given and no longer what they want.
pub(crate) const SATURATED: PerResource<f64> = PerResource { cpu: 0.98, memory: 0.9 };
