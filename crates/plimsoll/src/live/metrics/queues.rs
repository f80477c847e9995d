//! Metrics by queue.

use plimsoll_core::cluster::Cluster;
use plimsoll_core::object::{CPU, Queue};
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use std::sync::atomic::AtomicU64;

use super::{Labelled, register};

type Real = Gauge<f64, AtomicU64>;

pub(super) struct QueueMetrics {
    resources: Labelled<3, Real>,
    waiting_pods: Labelled<1, Gauge>,
    share: Labelled<1, Real>,
}

impl QueueMetrics {
    pub(super) fn new(registry: &mut Registry) -> Self {
        let resources = "What each queue is guaranteed, uses, has held and waits for, in cores, bytes or units";
        let share = "A queue's largest use beyond its guarantee, as a fraction of the cluster, divided by its weight";
        Self {
            resources: register(registry, "plimsoll_queue_resources", resources, Labelled::default()),
            waiting_pods: register(
                registry,
                "plimsoll_queue_waiting_pods",
                "A queue's pods that have no node",
                Labelled::default(),
            ),
            share: register(registry, "plimsoll_queue_share", share, Labelled::default()),
        }
    }

    pub(super) fn survey(&self, cluster: &Cluster) {
        self.resources.clear();
        self.waiting_pods.clear();
        self.share.clear();
        for it in cluster.queue_shares() {
            let queue = || ("queue", it.key.to_string());
            self.waiting_pods.get_or_create(&[queue()]).set(it.waiting_pods as i64);
            self.share.get_or_create(&[queue()]).set(it.share);
            for (state, all) in
                [("guaranteed", &it.guarantee), ("used", &it.used), ("held", &it.held), ("waiting", &it.waiting)]
            {
                for (resource, amount) in all.iter().filter(|(_, amount)| *amount < Queue::UNLIMITED) {
                    let labels = [queue(), ("resource", resource.into()), ("state", state.into())];
                    self.resources.get_or_create(&labels).set(amount as f64 / if resource == CPU { 1e3 } else { 1.0 });
                }
            }
        }
    }
}
