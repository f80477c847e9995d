//! How a long-running command meets its supervisor: probes, metrics and signals.

use axum::http::{StatusCode, header};
use axum::{Router, routing::get};
use itertools::Itertools;
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use std::{net::SocketAddr, sync::Arc};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::{Health, panics};
use crate::failure::{Context, Failure};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The flag that says where to serve.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct ListenArgs {
    /// Where to serve /healthz, /readyz and /metrics over HTTP; `:PORT` is every interface, by IPv4 and IPv6
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:10290", value_parser = address)]
    listen: Addresses,
}

/// The first of these that can be bound is used.
#[derive(Clone, Debug)]
pub(super) struct Addresses(pub(super) Vec<SocketAddr>);

pub(super) fn address(text: &str) -> Result<Addresses, &'static str> {
    let choices = match text.split_once(':') {
        // Linux serves IPv4 on the first too. The second is for a kernel without IPv6.
        Some(("", port)) => vec![format!("[::]:{port}"), format!("0.0.0.0:{port}")],
        Some(("localhost", port)) => vec![format!("127.0.0.1:{port}")],
        _ => vec![text.to_owned()],
    };
    let parsed = choices.iter().map(|choice| choice.parse()).collect::<Result<_, _>>();
    parsed.map(Addresses).map_err(|_| "expected an IP address and a port, such as 127.0.0.1:10290 or [::1]:10290")
}

impl ListenArgs {
    /// Serves in the background until the process ends.
    pub(crate) async fn serve(&self, health: Health, mut registry: Registry) -> Result<(), Failure> {
        panics::count(&mut registry);
        let Addresses(choices) = &self.listen;
        let listening = || format!("listening on {}, which --listen sets", choices.iter().join(" or "));
        let listener = TcpListener::bind(&choices[..]).await.or_fail(listening())?;
        tracing::info!("serving health and metrics on {}", listener.local_addr().or_fail(listening())?);
        let ready = async move || match health.report() {
            problems if problems.is_empty() => (StatusCode::OK, "ok\n".to_owned()),
            problems => (StatusCode::SERVICE_UNAVAILABLE, problems),
        };
        let registry = Arc::new(registry);
        let metrics = async move || {
            let mut text = String::new();
            let encoded = encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
            encoded.map(|()| ([(header::CONTENT_TYPE, OPEN_METRICS)], text))
        };
        let routes = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(())
    }
}

/// Takes over SIGTERM and SIGINT, and returns a future that ends at the first of either.
pub(crate) fn termination() -> Result<impl Future<Output = ()>, Failure> {
    let mut terminate = signal(SignalKind::terminate()).or_fail("listening for SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).or_fail("listening for SIGINT")?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
