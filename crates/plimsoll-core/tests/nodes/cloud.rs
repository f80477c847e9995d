//! A node group as a cloud runs it.

use plimsoll_core::nodes::{GROUP_LABEL, Instance, InstanceState, NodeGroup};
use plimsoll_core::object::{HOSTNAME_LABEL, Name, Node, ObjectKey, PODS, Resources};
use plimsoll_core::units::{Bytes, Millicores};
use std::sync::Arc;

pub(crate) const BOOT_SECONDS: i64 = 60;

/// What a cloud does with a request that it has no machine for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shortage {
    Refuses,
    /// It lists a machine with an error.
    Fails,
    /// It lists a machine that never registers.
    Hangs,
    /// It accepts the target size, and lists nothing.
    Ignores,
}

#[derive(Clone, Debug)]
pub(crate) struct Pool {
    pub group: NodeGroup,
    /// What its nodes are really like.
    pub real: Node,
    /// How many more machines it can make.
    pub stock: u32,
    pub shortage: Shortage,
    pub booting: Vec<(Name, i64)>,
    made: u32,
}

pub(crate) fn node(name: &str, cores: i64, gib: i64) -> Node {
    let size = Resources::new(Millicores(cores * 1000), Bytes::gib(gib)).with(PODS, 110);
    let mut node = Node { capacity: size.clone(), allocatable: size, ready: true, ..Node::default() };
    node.meta.key = ObjectKey::global(name);
    node.meta.labels = [(HOSTNAME_LABEL, name)].into_iter().collect();
    node
}

/// An empty group of at most 100 nodes.
pub(crate) fn pool(id: &str, cores: i64, gib: i64) -> Pool {
    let group = NodeGroup { id: id.into(), max_size: 100, ..NodeGroup::default() };
    let pool = Pool {
        group,
        real: node("", cores, gib),
        stock: u32::MAX,
        shortage: Shortage::Refuses,
        booting: Vec::new(),
        made: 0,
    };
    pool.label(GROUP_LABEL, id)
}

impl Pool {
    /// Changes both the template and the real nodes.
    pub(crate) fn with(mut self, change: impl FnOnce(&mut Node)) -> Self {
        change(&mut self.real);
        self.group.template = Some(Arc::new(self.real.clone()));
        self
    }

    pub(crate) fn label(self, key: &str, value: &str) -> Self {
        self.with(|node| node.meta.labels = node.meta.labels.with(key, value))
    }

    pub(crate) fn price(mut self, price: f64) -> Self {
        self.group.hourly_price = Some(price);
        self
    }

    pub(crate) fn bounds(mut self, min: u32, max: u32) -> Self {
        (self.group.min_size, self.group.max_size) = (min, max);
        self
    }

    pub(crate) fn size(mut self, size: u32) -> Self {
        self.group.target_size = size;
        self
    }

    pub(crate) fn stock(self, stock: u32, shortage: Shortage) -> Self {
        Self { stock, shortage, ..self }
    }

    /// Starts machines until the group has its target size.
    pub(crate) fn launch(&mut self, ready_at: i64) {
        while self.group.instances.len() < self.group.target_size as usize {
            let id = Name::from(format!("{}-{}", self.group.id, self.made));
            let state = match self.shortage {
                _ if self.stock > 0 => {
                    self.stock -= 1;
                    self.booting.push((id.clone(), ready_at));
                    InstanceState::Alive
                }
                Shortage::Fails => InstanceState::Failed("out of stock".into()),
                Shortage::Hangs => InstanceState::Alive,
                Shortage::Refuses | Shortage::Ignores => return,
            };
            self.made += 1;
            self.group.instances.push(Instance { id, node: None, state });
        }
    }

    /// The nodes that have finished booting.
    pub(crate) fn register(&mut self, now: i64) -> Vec<Node> {
        let booted: Vec<_> = self.booting.extract_if(.., |(_, ready_at)| *ready_at <= now).map(|(id, _)| id).collect();
        let instances = self.group.instances.iter_mut().filter(|instance| booted.contains(&instance.id));
        let register = |instance: &mut Instance| {
            let mut node = self.real.clone();
            instance.node = Some(instance.id.clone());
            node.meta.key = ObjectKey::global(instance.id.clone());
            node.meta.labels = node.meta.labels.with(HOSTNAME_LABEL, instance.id.clone());
            node
        };
        instances.map(register).collect()
    }
}
