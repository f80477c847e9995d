//! Reading JSON from a service outside the cluster's API.

use http_body_util::{BodyExt, Limited};
use miette::{IntoDiagnostic, Result, bail, miette};
use plimsoll_core::load::Provider;
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde::de::DeserializeOwned;
use std::time::Duration;

use crate::https;

const TIMEOUT: Duration = Duration::from_secs(55);
/// Several times what a cluster of 15,000 nodes needs.
const MAX_REPLY_BYTES: usize = 64 << 20;

/// A connection pool to one service.
pub(super) struct Service {
    client: Client,
    base: String,
}

impl Service {
    pub(super) fn new(provider: &Provider) -> Result<Self> {
        let url = Url::parse(&provider.address).into_diagnostic()?;
        let client = https::client_for(&url, TIMEOUT, provider.insecure_skip_verify);
        Ok(Self { client: client.build().into_diagnostic()?, base: url.as_str().trim_end_matches('/').to_owned() })
    }

    pub(super) fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}{path}", self.base))
    }
}

/// Sends the request and decodes a reply of status 200.
pub(super) async fn json<T: DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    let response = request.send().await.map_err(reqwest::Error::without_url).into_diagnostic()?;
    if response.status() != StatusCode::OK {
        bail!("it answered {}", response.status());
    }
    let body = Limited::new(reqwest::Body::from(response), MAX_REPLY_BYTES).collect().await;
    let body = body.map_err(|error| miette!("cannot read its reply: {error}"))?;
    serde_json::from_slice(&body.to_bytes()).map_err(|error| miette!("its reply is malformed: {error}"))
}
