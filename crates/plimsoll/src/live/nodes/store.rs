//! Keeping the node controller's record in a ConfigMap.

use backon::Retryable;
use plimsoll_core::nodes::Record;
use plimsoll_core::object::ObjectKey;
use serde_json::json;
use std::cell::Cell;
use std::time::Duration;
use tokio::time::Instant;

use crate::live::{ApiError, ApiServer, config_map};
use crate::providers::RETRIES;

const CONFIG_MAP: &str = "plimsoll-nodes";
const RECORD: &str = "record";
/// Where a record that cannot be read is kept, for a person to look at.
const DAMAGED: &str = "record.damaged";

pub(super) struct Store {
    api: ApiServer,
    pub(super) key: ObjectKey,
    damaged_since: Cell<Option<Instant>>,
}

impl Store {
    pub(super) fn new(api: ApiServer, namespace: &str) -> Self {
        Self { api, key: ObjectKey::new(namespace, CONFIG_MAP), damaged_since: Cell::default() }
    }

    /// A damaged record may have named orders in flight. Once `settling_time` has passed the provider shows those, and
    /// the rest of a record can be learned again, so an empty one takes its place.
    pub(super) async fn read(&self, settling_time: Duration) -> Result<Record, String> {
        let data = config_map::read(&self.api, &self.key).await.map_err(|error| error.to_string())?;
        let since = self.damaged_since.take().unwrap_or_else(Instant::now);
        let Some(text) = data.unwrap_or_default().remove(RECORD) else { return Ok(Record::default()) };
        let problem = match serde_json::from_str(&text) {
            Ok(record) => return Ok(record),
            Err(error) => format!("the ConfigMap {} is damaged ({error})", self.key),
        };
        if since.elapsed() < settling_time {
            self.damaged_since.set(Some(since));
            return Err(format!("{problem}, so orders that may be in flight get {settling_time:?} to show"));
        }
        tracing::warn!("{problem}; starting afresh, with the old text under the key {DAMAGED}");
        let data = json!({RECORD: json!(Record::default()).to_string(), DAMAGED: text});
        if self.api.may_write
            && let Err(error) = config_map::write(&self.api, &self.key, "recovery", data).await
        {
            tracing::warn!("{error}; the next record replaces the damaged one");
        }
        Ok(Record::default())
    }

    pub(super) async fn write(&self, record: &Record) -> Result<(), ApiError> {
        let data = json!({RECORD: json!(record).to_string()});
        let write = || config_map::write(&self.api, &self.key, "nodes", data.clone());
        write.retry(RETRIES).when(|error| matches!(error.status, None | Some(409 | 429 | 500..))).await
    }
}
