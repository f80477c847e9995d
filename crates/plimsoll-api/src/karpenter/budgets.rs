//! A pool's disruption budgets, and which of them are in force.

use croner::parser::{CronParser, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::Offset;
use plimsoll_core::disruption::Share;
use plimsoll_core::nodes::{PoolBudget, RemovalReason};
use plimsoll_core::object::Name;
use plimsoll_core::units::parse_duration;
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use crate::InvalidField;

/// What a pool that lists no budget has.
pub(super) const DEFAULT_NODES: Share = Share::Percent(10);

#[derive(Deserialize)]
pub(super) struct Budget {
    #[serde(default = "default_nodes", deserialize_with = "share")]
    nodes: Share,
    #[serde(default)]
    reasons: Vec<RemovalReason>,
    schedule: Option<Name>,
    duration: Option<Name>,
}

fn default_nodes() -> Share {
    DEFAULT_NODES
}

fn share<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Share, D::Error> {
    let value = Value::deserialize(deserializer)?;
    value.as_str().map_or_else(|| value.to_string().parse(), str::parse).map_err(de::Error::custom)
}

impl Budget {
    /// Whether it is the one that stops Karpenter. A user's own standstill is written with no reasons, or with fewer.
    pub(super) fn is_hand_over(&self) -> bool {
        matches!(self.nodes, Share::Count(0) | Share::Percent(0))
            && self.schedule.is_none()
            && RemovalReason::ALL.iter().all(|reason| self.reasons.contains(reason))
    }

    /// Whether its schedule has fired within its duration. Schedules are in UTC.
    fn is_active(&self, now: Option<Timestamp>) -> Result<bool, InvalidField> {
        let (schedule, duration) = match (&self.schedule, &self.duration) {
            (None, None) => return Ok(true),
            (Some(schedule), Some(duration)) => (schedule, duration),
            _ => return Err(InvalidField::new("schedule", "it and duration must be given together")),
        };
        let duration = parse_duration(duration).map_err(|error| InvalidField::new("duration", error))?;
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true);
        let schedule = parser.build().parse(&schedule.replace("@midnight", "@daily"));
        let schedule = schedule.map_err(|error| InvalidField::new("schedule", error))?;
        let Some((now, start)) = now.and_then(|now| Some((now, now.checked_sub(duration).ok()?))) else {
            return Ok(false);
        };
        let next = schedule.find_next_occurrence(&Offset::UTC.to_datetime(start), false);
        Ok(next.map_err(|error| InvalidField::new("schedule", error))? <= Offset::UTC.to_datetime(now))
    }
}

/// The budgets that bind Plimsoll: all that are active, but for the one of the hand-over.
pub(super) fn in_force(budgets: Option<&[Budget]>, now: Option<Timestamp>) -> Result<Vec<PoolBudget>, InvalidField> {
    let Some(budgets) = budgets else {
        return Ok(vec![PoolBudget { nodes: DEFAULT_NODES, reasons: RemovalReason::ALL.to_vec() }]);
    };
    let (hand_over, mut active) = (budgets.iter().rposition(Budget::is_hand_over), Vec::new());
    for (index, budget) in budgets.iter().enumerate().filter(|(index, _)| Some(*index) != hand_over) {
        if budget.is_active(now).map_err(|error| error.within(format!("spec.disruption.budgets[{index}]")))? {
            let reasons = if budget.reasons.is_empty() { RemovalReason::ALL } else { &budget.reasons };
            active.push(PoolBudget { nodes: budget.nodes, reasons: reasons.to_vec() });
        }
    }
    Ok(active)
}
