//! Random nodes and pods, drawn from few enough values that their constraints often meet.

use jiff::Timestamp;
use plimsoll_core::object::{
    CPU, Container, ContainerKind, HOSTNAME_LABEL, HostPort, Image, Labels, MEMORY, Meta, Name, Node, NodeConstraints,
    NodeSelector, NodeTerm, ObjectKey, Operator, PODS, Pod, PodAffinity, PodAffinityKind, PodSpec, PodTerm,
    PreferredNodes, Requirement, Requirements, Resources, Selector, SpreadConstraint, Taint, TaintEffect, Toleration,
    ZONE_LABEL,
};
use plimsoll_core::quantity::Quantity;
use plimsoll_core::units::{Bytes, Millicores};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use std::sync::Arc;

pub(crate) const GPU: &str = "example.com/gpu";
pub(crate) const APPS: [&str; 3] = ["web", "api", "db"];
pub(crate) const NAMESPACES: [&str; 2] = ["red", "blue"];
const TOPOLOGIES: [&str; 3] = [HOSTNAME_LABEL, ZONE_LABEL, "rack"];
const IMAGES: [(&str, i64); 2] = [("small:1", 90), ("large:1", 900)];

pub(crate) struct Dice(Pcg64);

impl Dice {
    pub(crate) fn new(seed: u64) -> Self {
        Self(Pcg64::seed_from_u64(seed))
    }

    pub(crate) fn below(&mut self, bound: usize) -> usize {
        self.0.random_range(0..bound)
    }

    pub(crate) fn chance(&mut self, probability: f64) -> bool {
        self.0.random_bool(probability)
    }

    pub(crate) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.0).unwrap().clone()
    }

    /// Up to two of something, each with this probability.
    fn some<T>(&mut self, probability: f64, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let count = (0..2).filter(|_| self.chance(probability)).count();
        (0..count).map(|_| make(self)).collect()
    }

    pub(crate) fn node(&mut self, name: Name) -> Node {
        let mut labels = Labels::from_iter([(HOSTNAME_LABEL, name.clone())]);
        for (key, domains) in [(ZONE_LABEL, 2), ("rack", 6), ("generation", 4)] {
            if self.chance(0.92) {
                labels = labels.with(key, self.below(domains).to_string());
            }
        }
        let effects = [TaintEffect::NoSchedule, TaintEffect::PreferNoSchedule, TaintEffect::PreferNoSchedule];
        let images = IMAGES
            .iter()
            .filter(|_| self.chance(0.5))
            .map(|&(name, size)| Image { name: name.into(), size: Bytes::mib(size) });
        Node {
            images: images.collect(),
            meta: Meta { labels, ..Meta::named(ObjectKey::global(name)) },
            unschedulable: self.chance(0.04),
            taints: self.some(0.12, |dice| Taint {
                key: dice.pick(&["spot", "noisy"]).into(),
                value: Name::default(),
                effect: dice.pick(&effects),
            }),
            allocatable: Resources::new(
                Millicores(self.pick(&[0, 1900, 4000, 4000, 15_500])),
                Bytes(self.pick(&[4 << 30, 7_777_777_777, 64 << 30])),
            )
            .with(PODS, self.pick(&[2, 110, 110]))
            .with(GPU, self.pick(&[0, 0, 2])),
            ..Node::default()
        }
    }

    /// A pod with no node.
    pub(crate) fn pod(&mut self, name: Name) -> Pod {
        let key = ObjectKey::new(self.pick(&NAMESPACES), name);
        let kinds = [
            PodAffinityKind::Required,
            PodAffinityKind::Forbidden,
            PodAffinityKind::Preferred(30),
            PodAffinityKind::Preferred(-70),
        ];
        let mut containers = self.some(0.15, |dice| Container {
            kind: dice.pick(&[ContainerKind::Init, ContainerKind::Sidecar]),
            ..dice.container()
        });
        containers.push(self.container());
        let nodes = NodeConstraints {
            selector: self
                .some(0.05, |dice| Requirement::equals(ZONE_LABEL, dice.below(2).to_string()))
                .into_iter()
                .collect(),
            required: Some(self.some(0.1, Self::node_term)).filter(|terms| !terms.is_empty()).map(NodeSelector),
            tolerations: self.some(0.3, |dice| Toleration {
                key: Some(dice.pick(&["spot", "noisy"]).into()),
                ..Toleration::default()
            }),
        };
        let spec = PodSpec {
            scheduler_name: "test".into(),
            containers,
            nodes: Arc::new(nodes),
            preferred_nodes: self
                .some(0.2, |dice| PreferredNodes { weight: dice.pick(&[1, 40, 100]), term: dice.node_term() }),
            affinity: self
                .some(0.15, |dice| PodAffinity { kind: dice.pick(&kinds), term: dice.pod_term(&key.namespace) }),
            spread: self.some(0.25, Self::spread),
            ..PodSpec::default()
        };
        let labels = Labels::from_iter([("app", self.pick(&APPS)), ("track", self.pick(&["stable", "canary"]))]);
        Pod { meta: Meta { labels, ..Meta::named(key) }, spec: Arc::new(spec), ..Pod::default() }
    }

    /// A pod that is on this node, whether it fits there or not.
    pub(crate) fn bound_pod(&mut self, name: Name, node: Name) -> Pod {
        let mut pod = Pod { node: Some(node), ..self.pod(name) };
        pod.meta.deleted = self.chance(0.1).then_some(Timestamp::UNIX_EPOCH);
        pod
    }

    fn container(&mut self) -> Container {
        // Now and then a size that is new, so that rows are given up and reused.
        let cpu = if self.chance(0.3) { self.below(2000) as i64 } else { self.pick(&[0, 250, 1000]) };
        let wanted = [
            (CPU, Quantity::from_millis(cpu), 0.85),
            (MEMORY, Quantity::from_units(self.pick(&[500_000_000, 3 << 30])), 0.85),
            (GPU, Quantity::from_units(1), 0.1),
        ];
        let requests = wanted
            .into_iter()
            .filter(|&(.., probability)| self.chance(probability))
            .map(|(name, amount, _)| (name, amount))
            .collect();
        let ips = [None, Some("10.0.0.1".into()), Some("10.0.0.2".into())];
        Container {
            image: self.pick(&IMAGES).0.into(),
            resources: Requirements { requests, ..Requirements::default() },
            host_ports: self.some(0.06, |dice| HostPort {
                port: 80,
                protocol: dice.pick(&["TCP", "UDP"]).into(),
                ip: dice.pick(&ips),
            }),
            ..Container::default()
        }
    }

    fn node_term(&mut self) -> NodeTerm {
        let (key, operator, values) = self.pick(&[
            ("generation", Operator::Gt, &["1"][..]),
            ("generation", Operator::NotIn, &["0", "3"]),
            ("rack", Operator::Exists, &[]),
            ("metadata.name", Operator::In, &["n1"]),
        ]);
        let selector = Selector::from_iter([Requirement {
            key: key.into(),
            operator,
            values: values.iter().map(|&value| value.into()).collect(),
        }]);
        if key == "metadata.name" {
            NodeTerm { name: selector, ..NodeTerm::default() }
        } else {
            NodeTerm { labels: selector, ..NodeTerm::default() }
        }
    }

    fn selector(&mut self) -> Selector {
        let values = vec![self.pick(&APPS).into(), self.pick(&APPS).into()];
        let app = Requirement {
            key: "app".into(),
            operator: self.pick(&[Operator::In, Operator::In, Operator::NotIn]),
            values,
        };
        match self.below(12) {
            0 => Selector::default(),
            1 => Selector::nothing(),
            2..=5 => [app, Requirement::equals("track", "stable")].into_iter().collect(),
            _ => [app].into_iter().collect(),
        }
    }

    fn pod_term(&mut self, own_namespace: &Name) -> PodTerm {
        let team =
            |operator| Selector::from_iter([Requirement { key: "team".into(), operator, values: vec!["a".into()] }]);
        let (namespaces, namespace_selector) = match self.below(5) {
            0 => (NAMESPACES.map(Name::from).to_vec(), None),
            1 => (Vec::new(), Some(team(self.pick(&[Operator::In, Operator::NotIn])))),
            _ => (vec![own_namespace.clone()], None),
        };
        let topology_key = self.pick(&[HOSTNAME_LABEL, HOSTNAME_LABEL, HOSTNAME_LABEL, ZONE_LABEL, "rack"]).into();
        PodTerm { selector: self.selector(), namespaces, namespace_selector, topology_key }
    }

    fn spread(&mut self) -> SpreadConstraint {
        SpreadConstraint {
            hard: self.chance(0.5),
            selector: self.selector(),
            min_domains: self.pick(&[1, 1, 1, 3]),
            honor_affinity: self.chance(0.5),
            honor_taints: self.chance(0.5),
            ..SpreadConstraint::soft(self.pick(&TOPOLOGIES), self.pick(&[1, 2, 3]))
        }
    }
}
