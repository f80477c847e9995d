//! Whether a Cluster Autoscaler is running.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::List;
use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::Instant;

use crate::live::ApiServer;
use crate::live::api_server::{ApiError, Call};

/// It keeps its Lease in its own namespace, whichever that is.
const LEASES: &str = "/apis/coordination.k8s.io/v1/leases?fieldSelector=metadata.name%3Dcluster-autoscaler";

#[derive(Default)]
pub(super) struct LeaseHistory {
    /// The renewal times last seen; `None` before the first look.
    renewals: Option<Vec<Timestamp>>,
    /// When they were last seen to change.
    renewed: Option<Instant>,
}

impl LeaseHistory {
    /// A Lease is live by its own time, or because it was seen being renewed, which holds however the clocks differ.
    pub(super) async fn is_there(&mut self, api: &ApiServer) -> Result<bool, ApiError> {
        let leases: List<Lease> = api.fetch(Call::read("list", "leases", LEASES)).await?;
        let held = leases.items.into_iter().filter_map(|lease| {
            let spec =
                lease.spec.filter(|spec| spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty()))?;
            let length = SignedDuration::from_secs(spec.lease_duration_seconds.unwrap_or(15).into());
            Some((spec.renew_time.or(spec.acquire_time)?.0, length))
        });
        let (renewals, lengths): (Vec<_>, Vec<_>) = held.unzip();
        let (now, before) = (Timestamp::now(), self.renewals.replace(renewals.clone()));
        // A date in the future says nothing of a Lease's age, so that runs from the first look.
        if renewals.iter().any(|it| before.as_ref().map_or(*it > now, |before| !before.contains(it))) {
            self.renewed = Some(Instant::now());
        }
        let is_live = |(renewal, length): (&Timestamp, &SignedDuration)| {
            now.duration_since(*renewal).abs() < *length
                || self.renewed.is_some_and(|seen| seen.elapsed() < length.unsigned_abs())
        };
        Ok(renewals.iter().zip(&lengths).any(is_live))
    }
}
