//! Requests to the API server, with errors that say what was being done and to which address.

use futures::AsyncBufRead;
use http::{Method, Request, header};
use plimsoll_core::object::ObjectKey;
use serde::Serialize;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use crate::connection::ConnectionArgs;
use crate::failure::Failure;

/// The API server itself gives up on a request after a minute.
const TIMEOUT: Duration = Duration::from_secs(65);

pub(crate) const JSON: &str = "application/json";
pub(crate) const MERGE_PATCH: &str = "application/merge-patch+json";
pub(crate) const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";

/// A connection to a cluster.
#[derive(Clone)]
pub(crate) struct ApiServer {
    client: kube::Client,
    /// If not, the client refuses every write.
    pub(super) may_write: bool,
    address: Arc<str>,
}

/// A request that failed.
#[derive(Debug, thiserror::Error)]
#[error("cannot {verb} {resource} at {address}: {cause}")]
pub(crate) struct ApiError {
    verb: &'static str,
    resource: &'static str,
    address: Arc<str>,
    /// The HTTP status, if the server answered.
    pub(crate) status: Option<u16>,
    cause: String,
}

/// A request, under the verb and resource that RBAC knows it by.
pub(crate) struct Call {
    verb: &'static str,
    resource: &'static str,
    request: http::Result<Request<Vec<u8>>>,
    timeout: Duration,
}

impl Call {
    /// A `get`, `list` or `watch`.
    pub(crate) fn read(verb: &'static str, resource: &'static str, url: &str) -> Self {
        Self { verb, resource, request: Request::get(url).body(Vec::new()), timeout: TIMEOUT }
    }

    pub(crate) fn create(resource: &'static str, url: &str, body: &impl Serialize) -> Self {
        Self::write("create", Method::POST, resource, url, JSON, body)
    }

    pub(crate) fn update(resource: &'static str, url: &str, body: &impl Serialize) -> Self {
        Self::write("update", Method::PUT, resource, url, JSON, body)
    }

    pub(crate) fn patch(resource: &'static str, url: &str, patch_type: &'static str, body: &impl Serialize) -> Self {
        Self::write("patch", Method::PATCH, resource, url, patch_type, body)
    }

    pub(crate) fn delete(resource: &'static str, url: &str, options: &impl Serialize) -> Self {
        Self::write("delete", Method::DELETE, resource, url, JSON, options)
    }

    /// Gives up sooner than the API server would.
    pub(crate) fn within(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Asks for a reply in another form than the whole object as JSON.
    pub(crate) fn accepting(mut self, media_type: &'static str) -> Self {
        if let Ok(request) = &mut self.request {
            request.headers_mut().insert(header::ACCEPT, header::HeaderValue::from_static(media_type));
        }
        self
    }

    /// Sends these bytes in the place of JSON.
    pub(crate) fn carrying(mut self, media_type: &'static str, body: Vec<u8>) -> Self {
        if let Ok(request) = &mut self.request {
            request.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(media_type));
            *request.body_mut() = body;
        }
        self
    }

    fn write(
        verb: &'static str,
        method: Method,
        resource: &'static str,
        url: &str,
        content_type: &'static str,
        body: &impl Serialize,
    ) -> Self {
        let request = Request::builder().method(method).uri(url).header(header::CONTENT_TYPE, content_type);
        // Only a map with keys that are not strings can fail, and the server refuses the empty body.
        Self { verb, resource, request: request.body(serde_json::to_vec(body).unwrap_or_default()), timeout: TIMEOUT }
    }
}

/// Whether text from a user's object can stand in a URL without leading the request elsewhere.
pub(super) fn is_segment(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}

/// The same, for an `apiVersion`.
pub(super) fn is_api_version(text: &str) -> bool {
    text.splitn(2, '/').all(is_segment)
}

/// Where an API group's resources are.
pub(crate) fn group_url(api_version: &str) -> String {
    if api_version.contains('/') { format!("/apis/{api_version}") } else { format!("/api/{api_version}") }
}

/// The URL of one object.
pub(crate) fn object_url(api_version: &str, plural: &str, key: &ObjectKey) -> String {
    match key.namespace.as_str() {
        "" => format!("{}/{plural}/{}", group_url(api_version), key.name),
        namespace => format!("{}/namespaces/{namespace}/{plural}/{}", group_url(api_version), key.name),
    }
}

impl ApiServer {
    pub(crate) async fn connect(args: &ConnectionArgs) -> Result<Self, Failure> {
        Self::new(args, args.config().await?)
    }

    /// A connection on which a 429, 503 or 504 comes back at once.
    pub(crate) async fn connect_without_retries(args: &ConnectionArgs) -> Result<Self, Failure> {
        let mut config = args.config().await?;
        config.default_retry = false;
        Self::new(args, config)
    }

    fn new(args: &ConnectionArgs, mut config: kube::Config) -> Result<Self, Failure> {
        let agent = concat!("plimsoll/", env!("CARGO_PKG_VERSION"));
        config.headers.push((header::USER_AGENT, header::HeaderValue::from_static(agent)));
        // Not the whole URL, which may carry credentials.
        let url = &config.cluster_url;
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let address = format!("{}{port}", url.host().unwrap_or_default()).into();
        Ok(Self { client: args.client_from(config)?, may_write: args.may_write(), address })
    }

    /// Sends a request and returns the reply's body. kube repeats it by itself after a 429, 503 or 504.
    pub(crate) async fn send(&self, call: Call) -> Result<String, ApiError> {
        self.attempt(call, |request| self.client.request_text(request)).await
    }

    /// Sends a request whose reply is of no interest.
    pub(crate) async fn write(&self, call: Call) -> Result<(), ApiError> {
        self.send(call).await.map(drop)
    }

    /// Sends a request and decodes the reply.
    pub(crate) async fn fetch<T: serde::de::DeserializeOwned>(&self, call: Call) -> Result<T, ApiError> {
        let (verb, resource) = (call.verb, call.resource);
        serde_json::from_str(&self.send(call).await?).map_err(|error| self.error(verb, resource, None, error))
    }

    pub(super) async fn stream(&self, call: Call) -> Result<impl AsyncBufRead + use<>, ApiError> {
        self.attempt(call, |request| self.client.request_stream(request)).await
    }

    pub(super) fn error(
        &self,
        verb: &'static str,
        resource: &'static str,
        status: Option<u16>,
        cause: impl ToString,
    ) -> ApiError {
        ApiError { verb, resource, address: self.address.clone(), status, cause: cause.to_string() }
    }

    async fn attempt<T, F>(&self, call: Call, send: impl FnOnce(Request<Vec<u8>>) -> F) -> Result<T, ApiError>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let failed = |status, cause: &dyn ToString| self.error(call.verb, call.resource, status, cause.to_string());
        let request = call.request.map_err(|error| failed(Some(400), &error))?;
        match tokio::time::timeout(call.timeout, send(request)).await {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(kube::Error::Api(status))) => Err(failed(Some(status.code), &status.message)),
            Ok(Err(error)) => {
                let innermost = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
                Err(failed(None, &innermost.unwrap_or(&error)))
            }
            Err(_) => Err(failed(None, &"no answer in time")),
        }
    }
}
