//! The flags of every command that reads from Prometheus.

use plimsoll_core::load::{Access, Secret};
use std::{env, fmt, path::PathBuf, time::Duration};

use super::client::{Endpoint, Prometheus};
use super::error::Error;

const TOKEN: &str = "PLIMSOLL_PROMETHEUS_TOKEN";
const PASSWORD: &str = "PLIMSOLL_PROMETHEUS_PASSWORD";

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Prometheus")]
pub(crate) struct PrometheusFlags {
    /// Base URL of a Prometheus that scrapes the kubelets, such as http://prometheus.monitoring:9090
    #[arg(long, value_name = "URL")]
    prometheus_address: Option<String>,
    /// Label matchers that pick this cluster's series, such as cluster="prod"
    #[arg(long, value_name = "MATCHERS", requires = "prometheus_address")]
    prometheus_selector: Option<String>,
    /// A header for every query, such as X-Scope-OrgID=shop; repeats
    #[arg(long, value_name = "NAME=VALUE", requires = "prometheus_address")]
    prometheus_header: Vec<Unprinted>,
    /// A header whose value is in a file, read again for every query; repeats
    #[arg(long, value_name = "NAME=FILE", requires = "prometheus_address")]
    prometheus_header_file: Vec<String>,
    /// A header whose value is in an environment variable; repeats
    #[arg(long, value_name = "NAME=VARIABLE", requires = "prometheus_address")]
    prometheus_header_env: Vec<String>,
    /// File with a bearer token, read again for every query [default: the token in $PLIMSOLL_PROMETHEUS_TOKEN]
    #[arg(long, value_name = "FILE", requires = "prometheus_address")]
    prometheus_token_file: Option<PathBuf>,
    /// The user for basic authentication
    #[arg(long, value_name = "NAME", env = "PLIMSOLL_PROMETHEUS_USERNAME", hide_env_values = true)]
    prometheus_username: Option<String>,
    /// File with that user's password, read again for every query [default: the password in
    /// $PLIMSOLL_PROMETHEUS_PASSWORD]
    #[arg(long, value_name = "FILE", requires = "prometheus_address")]
    prometheus_password_file: Option<PathBuf>,
    /// PEM certificates to trust in place of the system's
    #[arg(long, value_name = "FILE", requires = "prometheus_address")]
    prometheus_ca_file: Option<PathBuf>,
    /// Do not verify Prometheus's certificate
    #[arg(long, requires = "prometheus_address")]
    prometheus_insecure_skip_verify: bool,
}

/// Text that may be a secret. It is checked only later, because clap quotes what it refuses.
#[derive(Clone)]
struct Unprinted(String);

impl From<String> for Unprinted {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Unprinted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<redacted>")
    }
}

impl PrometheusFlags {
    /// A client whose queries may each take `timeout`, or `None` without `--prometheus-address`.
    pub(crate) fn connect(&self, timeout: Duration) -> Result<Option<Prometheus>, Error> {
        let Some(address) = self.prometheus_address.clone() else { return Ok(None) };
        let endpoint = Endpoint {
            address,
            access: self.access()?,
            selector_setting: "--prometheus-selector",
            ca_file: self.prometheus_ca_file.clone(),
            insecure_skip_verify: self.prometheus_insecure_skip_verify,
        };
        Prometheus::new(endpoint, timeout).map(Some)
    }

    fn access(&self) -> Result<Access, Error> {
        let mut access = Access::default();
        access.selector = self.prometheus_selector.clone().unwrap_or_default();
        access.token = file_or_variable(&self.prometheus_token_file, TOKEN);
        let user = self.prometheus_username.as_deref().map(str::trim).filter(|user| !user.is_empty());
        access.basic_auth = match (user, file_or_variable(&self.prometheus_password_file, PASSWORD)) {
            (Some(user), Some(password)) => Some((user.into(), password)),
            (None, None) => None,
            _ => {
                return Err(Error::Credentials(format!(
                    "basic authentication needs both --prometheus-username and a password, from \
                     --prometheus-password-file or ${PASSWORD}"
                )));
            }
        };
        let mut add = |flag: &str, header: &str, secret: fn(&str) -> Secret| {
            let (name, value) = header.split_once(['=', ':']).ok_or_else(|| {
                Error::Credentials(format!("--prometheus-{flag} needs a header's name, then = and the rest"))
            })?;
            match access.headers.insert(name.trim().to_ascii_lowercase(), secret(value.trim())) {
                Some(_) => Err(Error::Credentials(format!("--prometheus-{flag} gives a header for the second time"))),
                None => Ok(()),
            }
        };
        for header in &self.prometheus_header {
            add("header", &header.0, |value| Secret::Literal(value.into()))?;
        }
        for header in &self.prometheus_header_file {
            add("header-file", header, |path| Secret::File(path.into()))?;
        }
        for header in &self.prometheus_header_env {
            add("header-env", header, |variable| Secret::Env(variable.into()))?;
        }
        Ok(access)
    }
}

fn file_or_variable(file: &Option<PathBuf>, variable: &str) -> Option<Secret> {
    let is_set = env::var_os(variable).is_some_and(|value| !value.is_empty());
    file.clone().map(Secret::File).or_else(|| is_set.then(|| Secret::Env(variable.into())))
}
