//! The `--cloud-config` file of the externalgrpc provider.

use plimsoll_core::units::parse_duration;
use serde::Deserialize;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use crate::failure::{Context, Failure};

/// A misspelt `cert` must not quietly turn TLS off, so unknown keys are refused.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    address: String,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    cacert: Option<PathBuf>,
    grpc_timeout: Option<String>,
}

/// Reads the file, and returns a channel that connects on first use, with the time that each call may take.
pub(super) fn connect(path: &Path) -> Result<(Channel, Duration), Failure> {
    let file = path.display();
    let text = fs::read(path).or_bad_input(format!("reading {file}"))?;
    let config: Config = serde_saphyr::from_slice(&text).or_bad_input(&file)?;
    let timeout =
        parse_duration(config.grpc_timeout.as_deref().unwrap_or("5s")).or_bad_input(format!("{file}: grpc_timeout"))?;

    let pem = |path: PathBuf| fs::read(&path).or_bad_input(format!("{file}: reading {}", path.display()));
    let given = |path: Option<PathBuf>| path.filter(|path| !path.as_os_str().is_empty());
    let tls = match [config.cert, config.key, config.cacert].map(given) {
        [None, None, None] => None,
        [Some(cert), Some(key), Some(ca)] => Some(
            ClientTlsConfig::new()
                .identity(Identity::from_pem(pem(cert)?, pem(key)?))
                .ca_certificate(Certificate::from_pem(pem(ca)?)),
        ),
        _ => {
            return Err(Failure::bad_input(format!(
                "{file}: give all of cert, key and cacert for TLS, or none for plaintext"
            )));
        }
    };
    let scheme = if tls.is_some() { "https" } else { "http" };
    let endpoint = Endpoint::from_shared(format!("{scheme}://{}", config.address)).ok();
    let Some(mut endpoint) = endpoint.filter(|endpoint| endpoint.uri().port().is_some()) else {
        return Err(Failure::bad_input(format!("{file}: address is {:?}, but must be HOST:PORT", config.address)));
    };
    if let Some(tls) = tls {
        endpoint = endpoint.tls_config(tls).or_bad_input(format!("{file}: cert, key or cacert"))?;
    }
    Ok((endpoint.connect_timeout(timeout).timeout(timeout).connect_lazy(), timeout))
}
