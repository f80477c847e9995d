//! A client for Prometheus's query API, which Thanos, Mimir and VictoriaMetrics also serve.

mod reply;
#[cfg(test)]
mod tests;

use std::{
    error::Error as _,
    fmt, io,
    path::{Path, PathBuf},
    time::Duration,
};

use http_body_util::{BodyExt, LengthLimitError, Limited};
use itertools::Itertools;
use jiff::Timestamp;
use reqwest::{Certificate, Client, StatusCode, Url};

use crate::https;
pub(crate) use reply::Series;

/// Room for one series for every container of a 150,000-pod cluster, several times over.
const MAX_REPLY_MIB: usize = 256;
/// Matches a pod's name and captures its controller's. What follows is a StatefulSet's ordinal, or a random suffix
/// with or without a ReplicaSet's hash or a CronJob's time before it. Kubernetes draws both from these characters.
const OWNED_POD: &str = "(.+?)(-[0-9]{1,4}|(-[0-9bcdfghjklmnpqrstvwxz]{6,10})?-[24-9bcdfghjklmnpqrstvwxz]{5})";

/// Where a Prometheus is and how to be let in.
#[derive(Clone, Debug, Default)]
pub(crate) struct Endpoint {
    /// The base URL. It may have a path prefix, and a user and password for basic authentication.
    pub(crate) address: String,
    pub(crate) token: Option<Token>,
    /// PEM certificates to trust in place of the system's.
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) insecure_skip_verify: bool,
}

/// A bearer token.
#[derive(Clone)]
pub(crate) enum Token {
    Literal(String),
    /// Read for every query, because service-account tokens rotate.
    File(PathBuf),
}

impl Token {
    fn read(&self) -> Result<String, Error> {
        match self {
            Self::Literal(token) => Ok(token.trim().to_owned()),
            Self::File(path) => Ok(read_file(path)?.trim().to_owned()),
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<redacted>")
    }
}

/// The step that failed. No message holds a token or a password.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("the Prometheus address must be a URL that starts with http:// or https://")]
    Address,
    #[error("cannot read {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{} holds no PEM certificate", .0.display())]
    NoCertificate(PathBuf),
    #[error("cannot query Prometheus: {0}")]
    Transport(String),
    /// Kept apart so that callers can name their own setting for trusting the server.
    #[error("cannot verify Prometheus's certificate: {0}")]
    Untrusted(String),
    #[error("Prometheus answered {status}: {message}")]
    Refused { status: StatusCode, message: String },
    #[error("Prometheus's reply is larger than {0} MiB")]
    TooLarge(usize),
    #[error("the reply is not a Prometheus vector or matrix: {0}")]
    Malformed(serde_json::Error),
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let causes = std::iter::successors(error.source(), |&cause| cause.source());
        let text = std::iter::once(error.to_string()).chain(causes.map(ToString::to_string)).join(": ");
        // The TLS error arrives wrapped in layers of `io::Error`, which hide its type.
        if text.contains("invalid peer certificate") { Self::Untrusted(text) } else { Self::Transport(text) }
    }
}

/// A connection pool to one Prometheus. Clones share it.
#[derive(Clone)]
pub(crate) struct Prometheus {
    client: Client,
    base: Url,
    token: Option<Token>,
    max_reply_mib: usize,
}

impl Prometheus {
    /// Checks the settings without contacting the server. Each query may take up to `timeout`.
    pub(crate) fn new(endpoint: Endpoint, timeout: Duration) -> Result<Self, Error> {
        let base = Url::parse(&format!("{}/", endpoint.address.trim().trim_end_matches('/')));
        let base = base.ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or(Error::Address)?;
        if let Some(token) = &endpoint.token {
            token.read()?;
        }
        let mut client = https::client_for(&base, timeout, endpoint.insecure_skip_verify);
        if let Some(path) = &endpoint.ca_file {
            client = client.tls_certs_only(read_certificates(path)?);
        }
        Ok(Self { client: client.build()?, base, token: endpoint.token, max_reply_mib: MAX_REPLY_MIB })
    }

    /// Evaluates `query` at the server's present time. Every series has one sample.
    pub(crate) async fn instant(&self, query: &str) -> Result<Vec<Series>, Error> {
        self.post("api/v1/query", &[("query", query)]).await
    }

    /// Evaluates `query` at `start` and every `step` up to `end`. Prometheus allows 11,000 steps a query.
    pub(crate) async fn range(
        &self,
        query: &str,
        start: Timestamp,
        end: Timestamp,
        step: Duration,
    ) -> Result<Vec<Series>, Error> {
        let (start, end, step) = (start.to_string(), end.to_string(), step.as_secs_f64().to_string());
        self.post("api/v1/query_range", &[("query", query), ("start", &start), ("end", &end), ("step", &step)]).await
    }

    async fn post(&self, path: &str, form: &[(&str, &str)]) -> Result<Vec<Series>, Error> {
        let mut request = self.client.post(self.base.join(path).map_err(|_| Error::Address)?).form(form);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.read()?);
        }
        let response = request.send().await?;
        let status = response.status();
        let body = Limited::new(reqwest::Body::from(response), self.max_reply_mib << 20).collect().await;
        let body = body.map_err(|error| {
            if error.is::<LengthLimitError>() {
                Error::TooLarge(self.max_reply_mib)
            } else {
                Error::Transport(error.to_string())
            }
        })?;
        if status.is_success() {
            reply::series(&body.to_bytes()).map_err(Error::Malformed)
        } else {
            Err(Error::Refused { status, message: reply::complaint(&body.to_bytes()) })
        }
    }
}

/// The flags of every command that reads from Prometheus.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Prometheus")]
pub(crate) struct PrometheusFlags {
    /// Base URL of a Prometheus that scrapes the kubelets, such as http://prometheus.monitoring:9090
    #[arg(long, value_name = "URL")]
    prometheus_address: Option<String>,
    /// File with a bearer token, read again for every query
    #[arg(long, value_name = "FILE", requires = "prometheus_address")]
    prometheus_token_file: Option<PathBuf>,
    /// PEM certificates to trust in place of the system's
    #[arg(long, value_name = "FILE", requires = "prometheus_address")]
    prometheus_ca_file: Option<PathBuf>,
    /// Do not verify Prometheus's certificate
    #[arg(long, requires = "prometheus_address")]
    prometheus_insecure_skip_verify: bool,
}

impl PrometheusFlags {
    /// `None` without `--prometheus-address`.
    pub(crate) fn endpoint(&self) -> Option<Endpoint> {
        Some(Endpoint {
            address: self.prometheus_address.clone()?,
            token: self.prometheus_token_file.clone().map(Token::File),
            ca_file: self.prometheus_ca_file.clone(),
            insecure_skip_verify: self.prometheus_insecure_skip_verify,
        })
    }
}

/// Adds the label `workload` to the series of a query, judging by their `pod`.
pub(crate) fn with_workload(query: &str) -> String {
    let bare = format!(r#"label_replace({query}, "workload", "$1", "pod", "(.+)")"#);
    format!(r#"label_replace({bare}, "workload", "$1", "pod", "{OWNED_POD}")"#)
}

fn read_file(path: &Path) -> Result<String, Error> {
    std::fs::read_to_string(path).map_err(|cause| Error::File { path: path.to_owned(), cause })
}

fn read_certificates(path: &Path) -> Result<Vec<Certificate>, Error> {
    let certificates = Certificate::from_pem_bundle(read_file(path)?.as_bytes()).ok();
    certificates.filter(|found| !found.is_empty()).ok_or_else(|| Error::NoCertificate(path.to_owned()))
}
