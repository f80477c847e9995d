//! The admission webhook, which gives a new pod its size before any scheduler or node autoscaler has seen it.
//!
//! Every replica serves it, from a thread of its own: the driver's may be busy for longer than a pod should wait.

mod certificate;
mod listener;
mod review;

use axum::body::Bytes;
use axum::http::StatusCode;
use axum::{Json, Router, routing::post};
use itertools::Itertools;
use plimsoll_core::engine::Input;
use plimsoll_core::units::parse_duration;
use plimsoll_core::workloads::Admission;
use prometheus_client::metrics::{counter::Counter, family::Family};
use prometheus_client::registry::Registry;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::api_server::is_segment;
use super::metrics::register;
use super::server::{Addresses, address};
use super::{ApiServer, Health, spawn_vital};
use crate::failure::{Context, Failure};
use certificate::Issuer;
use listener::TlsListener;
use review::{Outcome, Review};

/// A certificate's dates are in whole seconds, and it is renewed in several steps.
const SHORTEST_LIFETIME: Duration = Duration::from_secs(10);

/// The flags that turn the webhook on.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Webhook")]
pub(crate) struct WebhookArgs {
    /// Size new pods for this MutatingWebhookConfiguration, and keep a certificate in its caBundle
    #[arg(long, value_name = "NAME", value_parser = object_name, conflicts_with = "dry_run")]
    webhook_configuration: Option<String>,

    /// Where to serve the webhook over HTTPS; `:PORT` is every interface
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:10291", value_parser = address)]
    #[arg(requires = "webhook_configuration")]
    webhook_listen: Addresses,

    /// How long each certificate is valid. It is replaced halfway
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = lifetime)]
    #[arg(requires = "webhook_configuration")]
    webhook_certificate_lifetime: Duration,
}

fn object_name(text: &str) -> Result<String, &'static str> {
    is_segment(text).then(|| text.to_owned()).ok_or("a name has only letters, digits, hyphens and dots")
}

fn lifetime(text: &str) -> Result<Duration, String> {
    let lifetime = parse_duration(text).map_err(|error| error.to_string())?;
    (lifetime >= SHORTEST_LIFETIME).then_some(lifetime).ok_or(format!("the least is {SHORTEST_LIFETIME:?}"))
}

/// The driver's end of the webhook.
#[derive(Clone, Default)]
pub(crate) struct Webhook(Arc<Mutex<View>>);

#[derive(Default)]
struct View {
    admission: Admission,
    /// Before every kind has been listed, a freeze or a LimitRange could be missing.
    is_whole: bool,
}

impl WebhookArgs {
    pub(crate) fn is_given(&self) -> bool {
        self.webhook_configuration.is_some()
    }

    /// Serves until the process ends. `None` without `--webhook-configuration`.
    pub(crate) fn serve(
        &self,
        api: &ApiServer,
        health: &Health,
        registry: &mut Registry,
    ) -> Result<Option<Webhook>, Failure> {
        let Some(configuration) = self.webhook_configuration.clone() else { return Ok(None) };
        let issuer = Issuer::new(api.clone(), configuration, self.webhook_certificate_lifetime, health.clone());
        let Addresses(choices) = &self.webhook_listen;
        let listening = || format!("listening on {}, which --webhook-listen sets", choices.iter().join(" or "));
        let socket = std::net::TcpListener::bind(&choices[..]).or_fail(listening())?;
        tracing::info!("serving the webhook on {}", socket.local_addr().or_fail(listening())?);
        let webhook = Webhook::default();
        let (routes, certificate) = (webhook.routes(registry), issuer.served());
        let server = tokio::task::spawn_blocking(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async { axum::serve(TlsListener::new(socket, certificate)?, routes).await })
        });
        let health = health.clone();
        spawn_vital(async move {
            let ended = server.await.unwrap_or_else(|panic| Err(panic.into()));
            ended.unwrap_or_else(|error| health.fail("the webhook", format!("cannot serve the webhook: {error}")));
        });
        spawn_vital(issuer.run());
        Ok(Some(webhook))
    }
}

impl Webhook {
    pub(super) fn observe(&self, input: &Input) {
        if let Some((kind, key, object)) = input.change().filter(|(kind, ..)| Admission::reads(*kind)) {
            self.view().admission.observe(kind, key, object);
        }
    }

    /// Every kind has been listed, so pods may be sized from now on.
    pub(super) fn open(&self) {
        self.view().is_whole = true;
    }

    fn view(&self) -> MutexGuard<'_, View> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn routes(&self, registry: &mut Registry) -> Router {
        let help = "New pods that the webhook was asked about, by whether they were sized, unchanged or unreadable";
        let counts = Family::<[(&'static str, &'static str); 1], Counter>::default();
        let (counts, webhook) = (register(registry, "plimsoll_webhook_pods", help, counts), self.clone());
        let size = async move |body: Bytes| {
            let review = Review::read(&body).ok_or((StatusCode::BAD_REQUEST, "expected an AdmissionReview\n"))?;
            let outcome = review.decide(|pod| {
                let view = webhook.view();
                view.is_whole.then(|| view.admission.size(pod))?
            });
            let result = match outcome {
                Outcome::Sized(_) => "sized",
                Outcome::Unchanged => "unchanged",
                Outcome::Unreadable => "unreadable",
            };
            counts.get_or_create(&[("result", result)]).inc();
            Ok::<_, (StatusCode, &str)>(Json(review.reply(&outcome)))
        };
        Router::new().route("/size", post(size))
    }
}
