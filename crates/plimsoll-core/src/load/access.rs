//! What a shared Prometheus asks of its clients. The core only carries it from the configuration to the driver.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

/// How to be let in to a Prometheus, and which of its series are this cluster's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Access {
    /// Label matchers for every query, such as `cluster="prod"`.
    pub selector: String,
    /// Sent with every query, such as `X-Scope-OrgID`.
    pub headers: BTreeMap<String, Secret>,
    /// A bearer token.
    pub token: Option<Secret>,
    /// A user and a password.
    pub basic_auth: Option<(String, Secret)>,
}

/// A value that is never printed, or where to find it.
#[derive(Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Secret {
    /// The value itself.
    Literal(String),
    /// A file, which is read for every query because mounted Secrets rotate.
    File(PathBuf),
    /// The name of an environment variable.
    Env(String),
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<redacted>")
    }
}
