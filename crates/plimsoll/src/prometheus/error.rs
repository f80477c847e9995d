//! What can go wrong with a Prometheus.

use itertools::Itertools;
use reqwest::StatusCode;
use std::{error::Error as _, io, path::PathBuf};

/// The step that failed. No message holds a token, a password or a header's value.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("the Prometheus address must be a URL that starts with http:// or https://")]
    Address,
    #[error("the selector must be label matchers such as cluster=\"prod\",region=~\"eu-.*\", but it has {0:?}")]
    Selector(String),
    #[error("{0}")]
    Credentials(String),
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
    #[error("Prometheus's reply is partial, so it is not used: {0}")]
    Partial(String),
    #[error(
        "Prometheus has the series of several clusters, such as {label}={first:?} and {label}={second:?}; choose one \
         with {setting}"
    )]
    SeveralClusters { label: &'static str, first: String, second: String, setting: &'static str },
    #[error("Prometheus's reply is larger than {0} MiB")]
    TooLarge(usize),
    #[error("the reply is not a Prometheus vector or matrix: {0}")]
    Malformed(String),
}

impl Error {
    /// Whether a query of a shorter time may succeed. Prometheus, Thanos, Mimir and VictoriaMetrics each have their words.
    pub(crate) fn is_over_limit(&self) -> bool {
        const SIGNS: [&str; 5] = ["too many", "exceed", "limit", "timed out", "cannot select more"];
        match self {
            Self::Refused { status: StatusCode::TOO_MANY_REQUESTS, .. } => false,
            Self::Refused { message, .. } => SIGNS.iter().any(|sign| message.contains(sign)),
            other => matches!(other, Self::TooLarge(_)),
        }
    }

    /// Whether the same query may succeed a little later.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Refused { status, .. } => status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS,
            other => matches!(other, Self::Transport(_) | Self::Partial(_)),
        }
    }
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
