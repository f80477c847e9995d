//! The per-node agent. Four loops share one thread, and pass each other only their latest state:
//!
//! ```text
//! view: watches the Node and its pods ─┬─▶ lending: measures, confines, evicts ─▶ offer: writes the Node
//!                                      └─▶ topology: asks the kubelet, writes the NodeResourceTopology
//! ```
//!
//! `lending` never waits for the API server, so the node is defended while that is down.

mod cgroups;
mod eviction;
mod flags;
mod lending;
mod meter;
mod metrics;
mod offer;
mod topology;
mod view;

use std::fmt::Display;
use std::time::Duration;

use plimsoll_core::headroom::{Lender, Offer, Settings};
use plimsoll_core::object::Node;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::failure::{Context, Failure};
use crate::live::{self, ApiError, ApiServer, Call, Health, ListenArgs, object_url};
pub(crate) use flags::{HostArgs, LendingArgs};
use lending::Lending;
use metrics::Metrics;
use offer::Publisher;
use topology::Exporter;
pub(crate) use topology::TopologyArgs;
use view::View;

/// How long a write to the API server may take.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

/// An agent whose settings have been checked.
pub(crate) struct Agent {
    node: String,
    settings: Settings,
    lender: Lender,
    host: HostArgs,
    exporter: Exporter,
}

impl Agent {
    pub(crate) fn new(
        node: &str,
        lending: &LendingArgs,
        topology: &TopologyArgs,
        host: &HostArgs,
    ) -> Result<Self, Failure> {
        let settings = lending.settings()?;
        let lender = Lender::new(settings.clone()).or_bad_input(flags::CHECKING_WINDOW)?;
        Ok(Self {
            node: node.to_owned(),
            settings,
            lender,
            host: host.clone(),
            exporter: Exporter::new(topology, host)?,
        })
    }

    /// Runs until SIGTERM or SIGINT, and then withdraws the offer. Borrowers keep running under their last limits.
    pub(crate) async fn run(self, api: ApiServer, listen: &ListenArgs) -> Result<(), Failure> {
        let stop = live::termination()?;
        let (health, mut registry) = (Health::default(), Registry::default());
        let metrics = Metrics::register(&mut registry);
        let (view_sender, view) = watch::channel(View::default());
        let (offer_sender, offer) = watch::channel(Offer::default());
        let (pinned_sender, pinned) = watch::channel(Default::default());
        listen.serve(health.clone(), registry).await?;

        let mut publisher = Publisher::new(api.clone(), &self.settings);
        let lending = Lending::new(self.lender, self.settings, &self.host, api.clone(), metrics);
        tracing::info!("looking after the node {}", self.node);
        tokio::select! {
            () = view::follow(&api, &self.node, health, view_sender) => {}
            () = lending.run(view.clone(), pinned, offer_sender) => {}
            () = publisher.run(view.clone(), offer, stop) => {}
            () = self.exporter.run(api.clone(), view.clone(), pinned_sender) => {}
        }
        let node = view.borrow().node.clone();
        publisher.withdraw(node.as_ref()).await
    }
}

/// Logs a recurring failure when it starts, changes and ends, instead of at every attempt.
struct Trouble {
    consequence: &'static str,
    cause: Option<String>,
}

impl Trouble {
    fn new(consequence: &'static str) -> Self {
        Self { consequence, cause: None }
    }

    fn check<T>(&mut self, outcome: Result<T, impl Display>) -> Option<T> {
        let cause = outcome.as_ref().err().map(ToString::to_string);
        match &cause {
            _ if cause == self.cause => {}
            Some(cause) => tracing::warn!("{}: {cause}", self.consequence),
            None => tracing::info!("no longer the case: {}", self.consequence),
        }
        self.cause = cause;
        outcome.ok()
    }
}

/// A kind of cluster-scoped custom resource.
struct CustomKind {
    api_version: &'static str,
    name: &'static str,
    plural: &'static str,
}

/// Creates or updates the custom resource that bears a node's name. It is deleted with the node.
async fn apply_for_node(api: &ApiServer, kind: &CustomKind, node: &Node, mut object: Value) -> Result<(), ApiError> {
    object["apiVersion"] = json!(kind.api_version);
    object["kind"] = json!(kind.name);
    object["metadata"]["name"] = json!(node.name());
    object["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "Node", "name": node.name(), "uid": node.meta.uid}]);
    let url = object_url(kind.api_version, kind.plural, &node.meta.key) + "?fieldManager=plimsoll-agent&force=true";
    api.write(Call::patch(kind.plural, &url, "application/apply-patch+yaml", &object).within(WRITE_TIMEOUT)).await
}
