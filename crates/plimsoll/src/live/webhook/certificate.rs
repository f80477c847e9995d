//! The webhook's certificate.
//!
//! Each replica signs its own, and adds it to the configuration's `caBundle` beside those of the others. So no key is
//! ever stored or shared, Plimsoll needs no right to a Secret, and a replica depends on no other.

use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, WebhookClientConfig};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use serde_json::json;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, SystemTime};
use tokio::time::sleep;

use crate::https::tls_provider;
use crate::live::api_server::{ApiError, Call, STRATEGIC_PATCH};
use crate::live::{ApiServer, Health};

const PART: &str = "the webhook's certificate";
const PLURAL: &str = "mutatingwebhookconfigurations";
/// How often to look whether the bundle was replaced, as by a new installation.
const RECHECK: Duration = Duration::from_secs(10);
/// How far the API server's clock may be behind.
const SKEW: Duration = Duration::from_hours(1);
/// A replica that keeps restarting must not grow the bundle without bound.
const MOST_CERTIFICATES: usize = 64;
/// Starts the line before each certificate, where readers of PEM ignore it.
const EXPIRY: &str = "# plimsoll.dev/v1 expires ";
const PEM_END: &str = "-----END CERTIFICATE-----";

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("the MutatingWebhookConfiguration {0} names no Service or URL")]
    NoHost(String),
    #[error("cannot make the webhook's certificate: {0}")]
    Signing(#[from] rcgen::Error),
    #[error("cannot use the webhook's certificate: {0}")]
    Tls(#[from] rustls::Error),
}

/// The certificate that handshakes get.
#[derive(Debug, Default)]
struct Served(RwLock<Option<Arc<CertifiedKey>>>);

impl ResolvesServerCert for Served {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

struct Certificate {
    key: Arc<CertifiedKey>,
    hosts: Vec<String>,
    /// As it stands in the bundle.
    entry: String,
    renew_at: Timestamp,
}

impl Certificate {
    fn new(hosts: Vec<String>, now: Timestamp, lifetime: Duration) -> Result<Self, Error> {
        let (key, mut params) = (KeyPair::generate()?, CertificateParams::new(hosts.clone())?);
        let expiry = now + lifetime;
        params.distinguished_name.push(DnType::CommonName, "Plimsoll's webhook");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        (params.not_before, params.not_after) = (SystemTime::from(now - SKEW).into(), SystemTime::from(expiry).into());
        let signed = params.self_signed(&key)?;
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let key = Arc::new(CertifiedKey::from_der(vec![signed.der().clone()], key, &tls_provider())?);
        let entry = format!("{EXPIRY}{expiry:.0}\n{}", signed.pem().trim());
        Ok(Self { key, hosts, entry, renew_at: now + lifetime / 2 })
    }
}

/// Keeps this replica's certificate valid and trusted.
pub(super) struct Issuer {
    api: ApiServer,
    configuration: String,
    lifetime: Duration,
    health: Health,
    served: Arc<Served>,
    current: Option<Certificate>,
    /// It is trusted for one round before it is served, so that every API server has heard of it.
    next: Option<Certificate>,
}

impl Issuer {
    pub(super) fn new(api: ApiServer, configuration: String, lifetime: Duration, health: Health) -> Self {
        health.starting(PART);
        Self { api, configuration, lifetime, health, served: Arc::default(), current: None, next: None }
    }

    pub(super) fn served(&self) -> Arc<dyn ResolvesServerCert> {
        self.served.clone()
    }

    pub(super) async fn run(mut self) {
        loop {
            match self.round().await {
                Ok(()) => self.health.recover(PART),
                // Another replica wrote first, so the next reading has its certificate.
                Err(Error::Api(error)) if error.status == Some(409) => continue,
                Err(error) => self.health.fail(PART, error),
            }
            sleep(RECHECK.min(self.lifetime / 10)).await;
        }
    }

    async fn round(&mut self) -> Result<(), Error> {
        let url = format!("/apis/admissionregistration.k8s.io/v1/{PLURAL}/{}", self.configuration);
        let stored: MutatingWebhookConfiguration = self.api.fetch(Call::read("get", PLURAL, &url)).await?;
        let (webhooks, now) = (stored.webhooks.unwrap_or_default(), Timestamp::now());
        let hosts = webhooks.iter().filter_map(|webhook| host(&webhook.client_config)).unique().collect_vec();
        if hosts.is_empty() {
            return Err(Error::NoHost(self.configuration.clone()));
        }
        let is_fresh = |certificate: &Certificate| certificate.hosts == hosts && now < certificate.renew_at;
        if !self.next.as_ref().or(self.current.as_ref()).is_some_and(is_fresh) {
            self.next = Some(Certificate::new(hosts, now, self.lifetime)?);
        }

        let own = self.current.iter().chain(&self.next).map(|it| it.entry.as_str()).collect_vec();
        let changes = webhooks.iter().filter_map(|webhook| {
            let bundle = webhook.client_config.ca_bundle.as_ref().map(|bundle| String::from_utf8_lossy(&bundle.0));
            let bundle = ByteString(with_entries(&bundle.unwrap_or_default(), &own, now)?.into());
            Some(json!({"name": webhook.name, "clientConfig": {"caBundle": bundle}}))
        });
        let changes = changes.collect_vec();
        if !changes.is_empty() {
            let patch = json!({"metadata": {"resourceVersion": stored.metadata.resource_version}, "webhooks": changes});
            self.api.write(Call::patch(PLURAL, &url, STRATEGIC_PATCH, &patch)).await?;
        }
        if let Some(next) = self.next.take_if(|_| changes.is_empty() || self.current.is_none()) {
            *self.served.0.write().unwrap_or_else(PoisonError::into_inner) = Some(next.key.clone());
            self.current = Some(next);
        }
        Ok(())
    }
}

/// The name that the API server expects in the certificate.
fn host(client: &WebhookClientConfig) -> Option<String> {
    match &client.service {
        Some(service) => Some(format!("{}.{}.svc", service.name, service.namespace)),
        None => Some(client.url.as_ref()?.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).to_owned()),
    }
}

/// The bundle with these entries added and the expired ones gone, or `None` if it lacks none of them.
///
/// A certificate that has no expiry line is someone else's, and stays.
fn with_entries(bundle: &str, own: &[&str], now: Timestamp) -> Option<String> {
    let expiry = |entry: &str| entry.strip_prefix(EXPIRY)?.lines().next()?.parse::<Timestamp>().ok();
    let is_valid = |entry: &&str| expiry(entry).is_none_or(|expiry| now < expiry);
    let missing = own.iter().copied().filter(is_valid).filter(|entry| !bundle.contains(entry)).collect_vec();
    if missing.is_empty() {
        return None;
    }
    let kept = bundle.split_inclusive(PEM_END).map(str::trim).filter(|entry| !entry.is_empty()).filter(is_valid);
    let (foreign, replicas): (Vec<_>, Vec<_>) = kept.chain(missing).partition(|entry| expiry(entry).is_none());
    Some(foreign.into_iter().chain(replicas.into_iter().tail(MOST_CERTIFICATES)).join("\n") + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    const FOREIGN: &str = "-----BEGIN CERTIFICATE-----\nforeign\n-----END CERTIFICATE-----";
    /// As the first release with a webhook stores it. Replicas of two releases share a bundle during an upgrade.
    const STORED: &str =
        "# plimsoll.dev/v1 expires 2030-01-02T00:00:00Z\n-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----";

    fn entry_made(now: Timestamp) -> String {
        Certificate::new(vec!["plimsoll.example.svc".into()], now, Duration::from_hours(24)).unwrap().entry
    }

    #[test]
    fn a_replica_adds_its_certificate_once_and_removes_only_those_that_have_expired() {
        let bundle = format!("{FOREIGN}\n{STORED}\n");
        let [before, after] = ["2030-01-01T12:00:00Z", "2030-01-02T00:00:01Z"].map(|time| time.parse().unwrap());
        let own = entry_made(before);
        let shared = with_entries(&bundle, &[&own], before).unwrap();
        assert_eq!(shared, format!("{bundle}{own}\n"));
        assert_eq!(with_entries(&shared, &[&own], before), None);
        assert_eq!(with_entries(&bundle, &[STORED, &own], after).unwrap(), format!("{FOREIGN}\n{own}\n"));
    }

    #[test]
    fn a_replica_that_keeps_restarting_pushes_out_the_oldest_of_plimsolls_own() {
        let now = Timestamp::UNIX_EPOCH;
        let entries = std::iter::repeat_with(|| entry_made(now)).take(MOST_CERTIFICATES + 3).collect_vec();
        let bundle =
            entries.iter().fold(FOREIGN.into(), |bundle: String, it| with_entries(&bundle, &[it], now).unwrap());
        assert_eq!(bundle, format!("{FOREIGN}\n{}\n", entries[3..].join("\n")));
    }
}
