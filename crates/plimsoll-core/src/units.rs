//! Amounts that carry their unit.

use derive_more::{Add, AddAssign, Sub, SubAssign, Sum};
use serde::{Deserialize, Serialize};
use std::{fmt, time::Duration};

use crate::quantity::Quantity;

/// The month by which clouds quote their prices.
#[doc(hidden)]
pub const HOURS_A_MONTH: f64 = 730.0;

/// CPU, in thousandths of a core.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Add,
    AddAssign,
    Sub,
    SubAssign,
    Sum,
)]
pub struct Millicores(pub i64);

impl Millicores {
    /// The nearest whole number of millicores.
    pub fn from_cores(cores: f64) -> Self {
        Self((cores * 1000.0).round() as i64)
    }

    /// The same amount in cores.
    pub fn cores(self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

/// Memory or storage.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Add,
    AddAssign,
    Sub,
    SubAssign,
    Sum,
)]
pub struct Bytes(pub i64);

impl Bytes {
    /// That many mebibytes.
    pub const fn mib(count: i64) -> Self {
        Self(count << 20)
    }

    /// That many gibibytes.
    pub const fn gib(count: i64) -> Self {
        Self(count << 30)
    }

    /// Rounded up to mebibytes, so that it prints as people write sizes.
    pub fn to_whole_mib(self) -> Self {
        Self(self.0.saturating_add((1 << 20) - 1) >> 20 << 20)
    }

    /// The same amount in gibibytes.
    pub fn as_gib(self) -> f64 {
        self.0 as f64 / Self::gib(1).0 as f64
    }
}

impl From<Millicores> for Quantity {
    fn from(cpu: Millicores) -> Self {
        Self::from_millis(cpu.0)
    }
}

impl From<Bytes> for Quantity {
    fn from(memory: Bytes) -> Self {
        Self::from_units(memory.0)
    }
}

impl fmt::Display for Millicores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Quantity::from(*self).fmt(f)
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Quantity::from(*self).fmt(f)
    }
}

/// Text that is not a duration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected a duration such as 90s, 10m or 1h30m, from zero to ten years")]
pub struct InvalidDuration;

/// Reads a duration as Go programs write one. It is short enough to add to any real time.
pub fn parse_duration(text: &str) -> Result<Duration, InvalidDuration> {
    const LONGEST: Duration = Duration::from_hours(10 * 366 * 24);
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let signed = jiff::fmt::friendly::SpanParser::new().parse_duration(text).map_err(|_| InvalidDuration)?;
    Duration::try_from(signed).ok().filter(|duration| *duration <= LONGEST).ok_or(InvalidDuration)
}
