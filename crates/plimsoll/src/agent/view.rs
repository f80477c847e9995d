//! The agent's own Node and the pods bound to it, as the API server last showed them.

use std::collections::BTreeMap;

use plimsoll_api::kinds::RESOURCES;
use plimsoll_core::engine::Input;
use plimsoll_core::object::{Kind, Name, Node, Object, ObjectKey, Pod};
use tokio::sync::{mpsc, watch};

use crate::live::{ApiServer, Health, Message, Watch, spawn_vital};

const KINDS: [Kind; 2] = [Kind::Node, Kind::Pod];

#[derive(Default)]
pub(super) struct View {
    pub(super) node: Option<Node>,
    /// Only those that have not finished.
    pods: BTreeMap<ObjectKey, Pod>,
    /// Rises whenever a pod appears.
    pub(super) arrivals: u64,
    kinds_listed: usize,
}

impl View {
    /// The node and its pods, once both are known.
    pub(super) fn complete(&self) -> Option<(&Node, impl Iterator<Item = &Pod>)> {
        Some((self.node.as_ref().filter(|_| self.is_listed())?, self.pods.values()))
    }

    pub(super) fn has_pod(&self, key: &ObjectKey) -> bool {
        self.pods.contains_key(key)
    }

    fn is_listed(&self) -> bool {
        self.kinds_listed == KINDS.len()
    }

    fn take_in(&mut self, message: Message) {
        match message {
            Message::Listed => self.kinds_listed += 1,
            Message::Input(Input::Apply(Object::Node(node))) => self.node = Some(node),
            Message::Input(Input::Remove(Kind::Node, _)) => self.node = None,
            Message::Input(Input::Apply(Object::Pod(pod))) => {
                let uid = pod.meta.uid.clone();
                let previous = self.pods.insert(pod.key().clone(), pod);
                self.arrivals += u64::from(previous.is_none_or(|previous| previous.meta.uid != uid));
            }
            Message::Input(Input::Remove(Kind::Pod, key)) => drop(self.pods.remove(&key)),
            _ => {}
        }
    }
}

/// The uid that names a pod's cgroup. For a static pod that is the kubelet's own, not its mirror's.
pub(super) fn cgroup_uid(pod: &Pod) -> &Name {
    pod.meta.annotations.get("kubernetes.io/config.mirror").unwrap_or(&pod.meta.uid)
}

/// Keeps `view` up to date, for ever.
pub(super) async fn follow(api: &ApiServer, node: &str, health: Health, view: watch::Sender<View>) {
    const PART: &str = "node";
    let (sender, mut inbox) = mpsc::channel(16);
    for resource in RESOURCES.iter().filter(|resource| KINDS.contains(&resource.kind)) {
        spawn_vital(Watch::new(api.clone(), resource, health.clone(), sender.clone()).for_node(node).run());
    }
    while let Some(message) = inbox.recv().await {
        view.send_modify(|view| view.take_in(message));
        let view = view.borrow();
        if view.is_listed() && view.node.is_none() {
            health.fail(PART, format!("the cluster has no node {node}; check --node-name"));
        } else {
            health.recover(PART);
        }
    }
}
