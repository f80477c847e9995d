//! Publishing the offer: on the Node, and in Katalyst's CustomNodeResource where that kind exists.

use std::pin::pin;
use std::time::Duration;

use plimsoll_core::headroom::{LentResources, Offer, Settings};
use plimsoll_core::object::Node;
use serde_json::{Map, Value, json};
use tokio::sync::watch;

use super::view::View;
use super::{CustomKind, Trouble, WRITE_TIMEOUT, apply_for_node};
use crate::failure::{Context, Failure};
use crate::live::{ApiError, ApiServer, Call, MERGE_PATCH, object_url};

const CUSTOM_NODE: CustomKind = CustomKind {
    api_version: "node.katalyst.kubewharf.io/v1alpha1",
    name: "CustomNodeResource",
    plural: "customnoderesources",
};
/// After a write: time for the watch to bring it back, or for a struggling API server to breathe.
const PAUSE_AFTER_WRITE: Duration = Duration::from_secs(1);

pub(super) struct Publisher {
    api: ApiServer,
    settings: Settings,
    /// Whether an offer may stand on the node, whatever the watch has shown so far.
    offered: bool,
    mirror_trouble: Trouble,
}

impl Publisher {
    pub(super) fn new(api: ApiServer, settings: &Settings) -> Self {
        let mirror_trouble = Trouble::new("the CustomNodeResource is out of date");
        Self { api, settings: settings.clone(), offered: false, mirror_trouble }
    }

    /// Keeps the Node in step with `offers`, also when someone else overwrites it. It stops only between
    /// writes, since one that was abandoned could land after the withdrawal.
    pub(super) async fn run(
        &mut self,
        mut view: watch::Receiver<View>,
        mut offers: watch::Receiver<Offer>,
        stop: impl Future<Output = ()>,
    ) {
        let (mut stop, mut trouble) = (pin!(stop), Trouble::new("the offer on the Node is out of date"));
        loop {
            let offer = *offers.borrow_and_update();
            let outdated = |node: &&Node| is_outdated(&Offer::on(node, &self.settings.names), &offer, &self.settings);
            let node = view.borrow_and_update().node.as_ref().filter(outdated).cloned();
            if let Some(node) = &node {
                trouble.check(self.publish(node, &offer).await);
            }
            tokio::select! {
                () = &mut stop => return,
                () = tokio::time::sleep(PAUSE_AFTER_WRITE), if node.is_some() => {}
                _ = offers.changed(), if node.is_none() => {}
                _ = view.changed(), if node.is_none() => {}
            }
        }
    }

    /// Sets the offer to zero. The resources stay listed, since a kubelet admits any amount of one that is not.
    pub(super) async fn withdraw(&mut self, node: Option<&Node>) -> Result<(), Failure> {
        let Some(node) = node.filter(|node| self.offered || Offer::on(node, &self.settings.names).expires.is_some())
        else {
            return Ok(());
        };
        self.publish(node, &Offer::default()).await.or_fail("withdrawing the offer, which stands until it expires")?;
        tracing::info!("withdrew the offer");
        Ok(())
    }

    async fn publish(&mut self, node: &Node, offer: &Offer) -> Result<(), ApiError> {
        self.offered |= offer.expires.is_some();
        // The status subresource takes annotations too, so the amounts and their expiry change together.
        let annotations: Map<_, _> =
            offer.annotations().into_iter().map(|(key, value)| (key.into(), json!(value))).collect();
        let status = resources(offer, &self.settings.names);
        let patch = json!({"metadata": {"annotations": annotations}, "status": status});
        let url = object_url("v1", "nodes", &node.meta.key) + "/status";
        self.api.write(Call::patch("nodes/status", &url, MERGE_PATCH, &patch).within(WRITE_TIMEOUT)).await?;
        tracing::debug!(cpu = %offer.cpu, memory = %offer.memory, "published the offer");
        let mirrored = self.mirror(node, annotations, status).await;
        self.mirror_trouble
            .check(mirrored.or_else(|error| if error.status == Some(404) { Ok(()) } else { Err(error) }));
        Ok(())
    }

    async fn mirror(&self, node: &Node, mut annotations: Map<String, Value>, resources: Value) -> Result<(), ApiError> {
        annotations.retain(|_, value| !value.is_null());
        apply_for_node(&self.api, &CUSTOM_NODE, node, json!({"metadata": {"annotations": annotations}})).await?;
        let url = object_url(CUSTOM_NODE.api_version, CUSTOM_NODE.plural, &node.meta.key) + "/status";
        let patch = json!({"status": {"resources": resources}});
        self.api.write(Call::patch("customnoderesources/status", &url, MERGE_PATCH, &patch).within(WRITE_TIMEOUT)).await
    }
}

fn resources(offer: &Offer, names: &LentResources) -> Value {
    let amounts =
        json!({names.cpu.as_str(): offer.cpu.0.to_string(), names.memory.as_str(): offer.memory.0.to_string()});
    json!({"capacity": amounts, "allocatable": amounts})
}

/// Every watcher in the cluster hears of a write to a Node, so the annotations alone are rewritten only when the offer
/// is half-way to its expiry, or when the borrowers' use has moved by a step and a sync has passed.
fn is_outdated(published: &Offer, offer: &Offer, settings: &Settings) -> bool {
    let Some((old, new)) = published.expires.zip(offer.expires) else {
        // Amounts with no expiry are another agent's, and stay as they are until this one has something to offer.
        return published.expires != offer.expires;
    };
    let behind = new.duration_since(old).abs();
    let use_moved = (published.borrowed_cpu - offer.borrowed_cpu).0.abs() > settings.cpu.window.min_step.millis()
        || (published.borrowed_memory - offer.borrowed_memory).0.abs() > settings.memory.window.min_step.units();
    (published.cpu, published.memory) != (offer.cpu, offer.memory)
        || behind >= settings.cpu.window.time
        || (use_moved && behind >= settings.sync_period)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use plimsoll_core::units::Millicores;

    use super::*;

    #[test]
    fn the_node_is_written_only_for_a_change_that_matters() {
        let offer = |cpu, expires, borrowed| Offer {
            cpu: Millicores(cpu),
            expires: Timestamp::from_second(expires).ok(),
            borrowed_cpu: Millicores(borrowed),
            ..Offer::default()
        };
        let outdated = |wanted| is_outdated(&offer(2000, 240, 0), &wanted, &Settings::default());
        assert_eq!([offer(2000, 330, 200), offer(2000, 240, 900)].map(outdated), [false; 2]);
        assert_eq!(
            [offer(1999, 240, 0), offer(2000, 360, 0), offer(2000, 270, 900), Offer::default()].map(outdated),
            [true; 4]
        );
    }
}
