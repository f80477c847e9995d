//! The bill as metrics, split as `plimsoll advise` splits it.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use plimsoll_advice::bill;
use plimsoll_api::machines::Prices;
use plimsoll_core::cluster::Cluster;
use prometheus_client::metrics::{family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;
use tokio::sync::{mpsc, oneshot};

use super::Message;
use super::metrics::register;

/// It takes one pass over all the pods, between two decisions.
const PERIOD: Duration = Duration::from_secs(60);
const UNTIL_SYNCED: Duration = Duration::from_secs(1);

type Costs = Family<[(&'static str, String); 2], Gauge<f64, AtomicU64>>;

/// Keeps the metric up to date for as long as the driver runs.
pub(super) fn publish(prices: Prices, driver: mpsc::Sender<Message>, registry: &mut Registry) {
    let help = "What today's nodes cost for 730 hours: used, idle, unmeasured or unrequested, by namespace";
    let costs = register(registry, "plimsoll_monthly_cost", help, Costs::default());
    tokio::spawn(async move {
        loop {
            let ((answer, answered), prices) = (oneshot::channel(), prices.clone());
            let look = Box::new(move |cluster: &Cluster| drop(answer.send(bill::now(cluster, &prices))));
            if driver.send(Message::Inspect(look)).await.is_err() {
                return;
            }
            let Ok(splits) = answered.await else {
                tokio::time::sleep(UNTIL_SYNCED).await;
                continue;
            };
            costs.clear();
            for (namespace, (state, cost)) in splits.iter().flat_map(|(name, it)| it.parts().map(|part| (name, part))) {
                // Prometheus gives every series the `namespace` of the pod that it scraped.
                costs.get_or_create(&[("payer", namespace.to_string()), ("state", state.into())]).set(cost);
            }
            tokio::time::sleep(PERIOD).await;
        }
    });
}
