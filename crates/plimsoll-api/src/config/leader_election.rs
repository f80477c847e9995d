//! The `leaderElection` section.

use plimsoll_core::units::parse_duration;
use std::time::Duration;

use super::file::LeaderElectionFile;
use crate::decode::InvalidField;

/// How replicas agree on which of them acts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeaderElection {
    /// If not, this process acts at once, and must be the only one.
    pub enabled: bool,
    /// How long a standby waits after the last renewal that it saw.
    pub lease_duration: Duration,
    /// How long the leader goes on without a renewal.
    pub renew_deadline: Duration,
    /// How often the Lease is renewed, or looked at.
    pub retry_period: Duration,
    /// Whether any of the three durations was given.
    pub has_durations: bool,
    /// The Lease's name, if one is configured.
    pub name: Option<String>,
    /// The Lease's namespace.
    pub namespace: String,
}

impl Default for LeaderElection {
    fn default() -> Self {
        Self {
            enabled: true,
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
            has_durations: false,
            name: None,
            namespace: "kube-system".into(),
        }
    }
}

impl LeaderElection {
    pub(super) fn check(file: &LeaderElectionFile) -> Result<Self, InvalidField> {
        let default = Self::default();
        // Go writes an unset duration as `0s`.
        let duration = |field, text: &Option<String>| {
            let given =
                text.as_deref().map(parse_duration).transpose().map_err(|error| InvalidField::new(field, error))?;
            Ok(given.filter(|given| !given.is_zero()))
        };
        let lease_duration = duration("leaseDuration", &file.lease_duration)?;
        let renew_deadline = duration("renewDeadline", &file.renew_deadline)?;
        let retry_period = duration("retryPeriod", &file.retry_period)?;
        let name = |field, text: &str| {
            let is_valid = text.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || b"-.".contains(&c));
            let name = (!text.is_empty()).then(|| text.to_owned());
            is_valid.then_some(name).ok_or(InvalidField::new(field, "use only lower-case letters, digits, - and ."))
        };
        let election = Self {
            enabled: file.leader_elect.unwrap_or(true),
            lease_duration: lease_duration.unwrap_or(default.lease_duration),
            renew_deadline: renew_deadline.unwrap_or(default.renew_deadline),
            retry_period: retry_period.unwrap_or(default.retry_period),
            has_durations: lease_duration.or(renew_deadline).or(retry_period).is_some(),
            name: name("resourceName", &file.resource_name)?,
            namespace: name("resourceNamespace", &file.resource_namespace)?.unwrap_or(default.namespace),
        };
        if !election.enabled {
            Ok(election)
        } else if !["", "leases"].contains(&file.resource_lock.as_str()) {
            Err(InvalidField::new("resourceLock", "it must be leases"))
        } else if election.lease_duration <= election.renew_deadline {
            Err(InvalidField::new("leaseDuration", "it must be longer than renewDeadline"))
        } else if election.renew_deadline <= election.retry_period.mul_f64(1.2) {
            Err(InvalidField::new("renewDeadline", "it must be longer than 1.2 times retryPeriod"))
        } else {
            Ok(election)
        }
    }
}
