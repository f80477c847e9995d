//! The one setting that trades saving against safety.

use std::str::FromStr;

/// How much saving is given up for safety.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::Display)]
#[non_exhaustive]
pub enum Caution {
    /// Thin margins, for work that can be slowed or restarted.
    Low,
    /// Requests follow sustained use, and nodes keep room for daily peaks and bursts.
    #[default]
    Medium,
    /// Requests cover the daily peak all day, with wide margins.
    High,
}

/// Text that is not a [`Caution`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected low, medium or high")]
#[non_exhaustive]
pub struct InvalidCaution;

impl FromStr for Caution {
    type Err = InvalidCaution;

    fn from_str(text: &str) -> Result<Self, InvalidCaution> {
        let is_named = |step: &Self| step.to_string().eq_ignore_ascii_case(text);
        [Self::Low, Self::Medium, Self::High].into_iter().find(is_named).ok_or(InvalidCaution)
    }
}
