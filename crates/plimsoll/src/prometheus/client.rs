//! Sending queries.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, LengthLimitError, Limited};
use itertools::Itertools;
use jiff::Timestamp;
use plimsoll_core::load::Access;
use reqwest::{Certificate, Client, Url};

use super::error::Error;
use super::reply::{self, Series};
use super::{credentials, selector};
use crate::https;

/// Room for one series for every container of a 150,000-pod cluster, several times over.
const MAX_REPLY_MIB: usize = 256;
/// The labels by which stores commonly tell clusters, and Mimir and Thanos tell tenants, apart.
const CLUSTER_LABELS: [&str; 8] = [
    "cluster",
    "cluster_name",
    "cluster_id",
    "k8s_cluster",
    "k8s_cluster_name",
    "kubernetes_cluster",
    "tenant_id",
    "__tenant_id__",
];

/// Where a Prometheus is and how to be let in.
#[derive(Clone, Debug, Default)]
pub(crate) struct Endpoint {
    /// The base URL. It may have a path prefix, and a user and password for basic authentication.
    pub(crate) address: String,
    pub(crate) access: Access,
    /// What the user sets the selector with.
    pub(crate) selector_setting: &'static str,
    /// PEM certificates to trust in place of the system's.
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) insecure_skip_verify: bool,
}

/// A connection pool to one Prometheus. Clones share it.
///
/// A query names its series through [`Self::select`] and aggregates them through [`by`]. Its answer is then whole and
/// about one cluster, or else an error.
#[derive(Clone)]
pub(crate) struct Prometheus {
    client: Client,
    base: Url,
    endpoint: Arc<Endpoint>,
    /// The user's matchers, each followed by a comma.
    selector: String,
    pub(super) max_reply_mib: usize,
}

impl Prometheus {
    /// Checks the settings without contacting the server. Each query may take up to `timeout`.
    pub(crate) fn new(endpoint: Endpoint, timeout: Duration) -> Result<Self, Error> {
        let base = Url::parse(&format!("{}/", endpoint.address.trim().trim_end_matches('/')));
        let base = base.ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or(Error::Address)?;
        if base.password().is_some() && endpoint.access.basic_auth.is_some() {
            return Err(Error::Credentials("give a password in the address or apart from it, not both".into()));
        }
        let mut client = https::client_for(&base, timeout, endpoint.insecure_skip_verify);
        if let Some(path) = &endpoint.ca_file {
            client = client.tls_certs_only(read_certificates(path)?);
        }
        let (client, selector) = (client.build()?, selector::parse(&endpoint.access.selector)?);
        credentials::authorize(client.post(base.clone()), &endpoint.access)?;
        Ok(Self { client, base, endpoint: endpoint.into(), selector, max_reply_mib: MAX_REPLY_MIB })
    }

    /// This cluster's series of a metric that satisfy `matchers`, in PromQL.
    pub(crate) fn select(&self, metric: &str, matchers: &str) -> String {
        format!("{metric}{{{}}}", format!("{}{matchers}", self.selector).trim_end_matches(','))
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
        let request = self.client.post(self.base.join(path).map_err(|_| Error::Address)?).form(form);
        let (request, sent) = credentials::authorize(request, &self.endpoint.access)?;
        let response = self.client.execute(request).await?;
        let status = response.status();
        let body = Limited::new(reqwest::Body::from(response), self.max_reply_mib << 20).collect().await;
        let body = body.map_err(|error| {
            if error.is::<LengthLimitError>() {
                Error::TooLarge(self.max_reply_mib)
            } else {
                Error::Transport(error.to_string())
            }
        })?;
        let series = reply::read(status, &body.to_bytes(), &sent)?;
        self.check_one_cluster(&series)?;
        Ok(series)
    }

    fn check_one_cluster(&self, all: &[Series]) -> Result<(), Error> {
        CLUSTER_LABELS.into_iter().try_for_each(|label| {
            match all.iter().map(|series| series.label(label)).dedup().next_tuple() {
                Some((first, second)) => Err(Error::SeveralClusters {
                    label,
                    first: first.into(),
                    second: second.into(),
                    setting: self.endpoint.selector_setting,
                }),
                None => Ok(()),
            }
        })
    }
}

/// The `by` clause of an aggregation. It keeps clusters apart, so that a mixture shows in the reply.
pub(crate) fn by(labels: &str) -> String {
    format!("by ({labels}, {})", CLUSTER_LABELS.join(", "))
}

fn read_certificates(path: &Path) -> Result<Vec<Certificate>, Error> {
    let certificates = Certificate::from_pem_bundle(credentials::read_file(path)?.as_bytes()).ok();
    certificates.filter(|found| !found.is_empty()).ok_or_else(|| Error::NoCertificate(path.to_owned()))
}
