//! TLS, and HTTP clients for the services outside the cluster's API.

use reqwest::{Client, ClientBuilder, Url, redirect};
use rustls::crypto::CryptoProvider;
use std::time::Duration;

/// The cryptography behind every TLS connection of the process.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but it is the provider that kube is built with here"
)]
pub(crate) fn tls_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Makes that the choice of the libraries too.
pub(crate) fn install_tls_provider() {
    // An error means that a provider is already installed, which serves as well.
    let _ = tls_provider().install_default();
}

/// The settings of a client for the service at `base`. Each request may take up to `timeout`.
pub(crate) fn client_for(base: &Url, timeout: Duration, insecure_skip_verify: bool) -> ClientBuilder {
    install_tls_provider();
    // A redirect could carry a token to another host.
    let client = Client::builder().timeout(timeout).redirect(redirect::Policy::none());
    let client = client.tls_danger_accept_invalid_certs(insecure_skip_verify);
    // Plain HTTP must work in an image that has no certificate store.
    if base.scheme() == "http" { client.tls_certs_only([]) } else { client }
}
