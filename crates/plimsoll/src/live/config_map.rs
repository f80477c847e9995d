//! ConfigMaps, in which Plimsoll keeps what no other object has a place for.

use plimsoll_core::object::ObjectKey;
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;

use super::ApiServer;
use super::api_server::{ApiError, Call, object_url};

pub(crate) type Data = BTreeMap<String, String>;

#[derive(Deserialize)]
struct ConfigMap {
    #[serde(default)]
    data: Data,
}

/// A ConfigMap's data, or `None` if it does not exist.
pub(crate) async fn read(api: &ApiServer, key: &ObjectKey) -> Result<Option<Data>, ApiError> {
    match api.fetch::<ConfigMap>(Call::read("get", "configmaps", &object_url("v1", "configmaps", key))).await {
        Err(error) if error.status == Some(404) => Ok(None),
        outcome => outcome.map(|map| Some(map.data)),
    }
}

/// Sets the entries that belong to `writer`, creating the ConfigMap if need be. Other writers' entries stay.
pub(super) async fn write(api: &ApiServer, key: &ObjectKey, writer: &str, data: Value) -> Result<(), ApiError> {
    let url = format!("{}?fieldManager=plimsoll-{writer}&force=true", object_url("v1", "configmaps", key));
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": key.name}, "data": data});
    api.write(Call::patch("configmaps", &url, "application/apply-patch+yaml", &map)).await
}
