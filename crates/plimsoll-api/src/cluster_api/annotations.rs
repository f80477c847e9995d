//! The annotations that make a scalable object a node group: bounds, template, options and price.

use itertools::Itertools;
use kube::ResourceExt;
use plimsoll_core::nodes::{GroupOptions, NodeGroup};
use plimsoll_core::object::{
    ARCH_LABEL, Attribute, CPU, Device, EPHEMERAL_STORAGE, Labels, MEMORY, Meta, Name, Node, OS_LABEL, PODS, PoolId,
    ResourceSlice, Resources, Taint, TaintEffect, ZONE_LABEL,
};
use plimsoll_core::quantity::Quantity;
use std::sync::Arc;

use super::object::{MachineSpec, MachineTaint};
use super::{Object, Reader, Status};
use crate::node_groups::DEFAULT_MAX_PODS;
use crate::wire::given;

const CAPACITY: &str = "capacity.cluster-autoscaler.kubernetes.io";
const PRICE: &str = "plimsoll.dev/hourly-price";

/// An annotation whose value cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key} is {value:?}, but must be {expected}")]
pub struct InvalidAnnotation {
    /// The id of the object that has it.
    pub group: Name,
    key: String,
    value: String,
    expected: &'static str,
}

impl InvalidAnnotation {
    pub(super) fn on(self, group: &Name) -> Self {
        Self { group: group.clone(), ..self }
    }
}

type Result<T> = std::result::Result<T, InvalidAnnotation>;

pub(super) struct Annotations<'a> {
    reader: &'a Reader,
    object: &'a Object,
}

impl<'a> Annotations<'a> {
    pub(super) fn of(reader: &'a Reader, object: &'a Object) -> Self {
        Self { reader, object }
    }

    pub(super) fn has_bounds(&self) -> bool {
        self.object.annotations().contains_key(&self.bound_key("max"))
    }

    /// Completes a group. `reported` is the status of its infrastructure template.
    pub(super) fn describe(&self, group: NodeGroup, reported: Option<&Status>, members: &[&Node]) -> Result<NodeGroup> {
        let min_size = self.get(self.bound_key("min"), "a whole number", |text| text.parse().ok())?.unwrap_or(0);
        let at_least_min = |text: &str| text.parse().ok().filter(|max| *max >= min_size);
        let max_size = self.get(self.bound_key("max"), "a whole number, at least the minimum size", at_least_min)?;
        let Some(max_size @ 1..) = max_size else { return Ok(NodeGroup::default()) };
        let price = |text: &str| text.parse().ok().filter(|price: &f64| price.is_finite() && *price >= 0.0);
        Ok(NodeGroup {
            min_size,
            max_size,
            template: self.template(reported, members)?.map(Arc::new),
            resource_slices: self.slice()?.into_iter().collect(),
            hourly_price: self.get(PRICE.into(), "a number that is not negative", price)?,
            options: Some(self.options()?),
            ..group
        })
    }

    fn bound_key(&self, bound: &str) -> String {
        format!("{}/cluster-api-autoscaler-node-group-{bound}-size", self.reader.group)
    }

    fn get<T>(&self, key: String, expected: &'static str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let Some(value) = self.object.annotations().get(&key) else { return Ok(None) };
        let invalid = || InvalidAnnotation { group: Name::default(), key, value: value.clone(), expected };
        parse(value.trim()).map(Some).ok_or_else(invalid)
    }

    fn template(&self, reported: Option<&Status>, members: &[&Node]) -> Result<Option<Node>> {
        let mut capacity = reported.and_then(|status| status.capacity.clone()).unwrap_or_default();
        let key = |name| format!("{CAPACITY}/{name}");
        let gpu = self.get(key("gpu-type"), "a resource name", |text| Some(Name::from(text)))?;
        let named = [("cpu", CPU), ("memory", MEMORY), ("ephemeral-disk", EPHEMERAL_STORAGE), ("maxPods", PODS)];
        for (name, resource) in named.into_iter().chain(gpu.as_deref().map(|gpu| ("gpu-count", gpu))) {
            let quantity = |text: &str| text.parse::<Quantity>().ok().filter(|amount| *amount >= Quantity::ZERO);
            if let Some(amount) = self.get(key(name), "a quantity such as 4 or 16Gi", quantity)? {
                capacity.set(resource, amount);
            }
        }
        let labels = self.get(key("labels"), "KEY=VALUE,KEY=VALUE", |text| list(text, label))?;
        let taints = self.get(key("taints"), "KEY=VALUE:EFFECT,KEY:EFFECT", |text| list(text, taint))?;
        if capacity.cpu().is_none() || capacity.memory().is_none() {
            return Ok(None);
        }
        let pods = capacity.get(PODS).map_or(DEFAULT_MAX_PODS, Quantity::units);
        let capacity = Resources::from(&capacity).with(PODS, pods);
        Ok(Some(Node {
            meta: Meta { labels: self.labels(reported, labels.unwrap_or_default()), ..Meta::default() },
            taints: self.taints(taints.unwrap_or_default(), members),
            allocatable: capacity.clone(),
            capacity,
            ..Node::default()
        }))
    }

    /// As in Cluster Autoscaler, the devices have no attribute but their type, so a selector on any other buys nothing.
    fn slice(&self) -> Result<Option<ResourceSlice>> {
        let key = |name| format!("{CAPACITY}/{name}");
        let Some(driver) = self.get(key("dra-driver"), "a driver's name", |text| given(text.into()))? else {
            return Ok(None);
        };
        let count = self.get(key("gpu-count"), "a whole number up to 255", |text| text.parse::<u8>().ok())?;
        let attributes = vec![("type".into(), Attribute::String("gpu".into()))];
        let gpu =
            |index| Device { name: format!("gpu-{index}").into(), attributes: attributes.clone(), ..Device::default() };
        let pool = PoolId { driver, name: "gpus".into() };
        Ok(count.map(|count| ResourceSlice {
            pool,
            devices: (0..count).map(gpu).collect(),
            ..ResourceSlice::default()
        }))
    }

    fn machine(&self) -> Option<&MachineSpec> {
        Some(&self.object.spec.template.as_ref()?.spec)
    }

    /// A taint that is set only at the start may be one that something then removes, which a member would show.
    fn taints(&self, annotated: Vec<Taint>, members: &[&Node]) -> Vec<Taint> {
        let lasting = |it: &MachineTaint| {
            let value = it.value.clone().unwrap_or_default();
            let taint = Taint { key: it.key.clone(), value, effect: effect(&it.effect)? };
            let is_removed = it.propagation.as_deref() == Some("OnInitialization")
                && members.iter().any(|member| member.ready && !member.taints.contains(&taint));
            (!is_removed).then_some(taint)
        };
        let of_machines = self.machine().and_then(|machine| machine.taints.as_ref()).into_iter().flatten();
        let all = annotated.into_iter().chain(of_machines.filter_map(lasting));
        all.unique_by(|taint| (taint.key.clone(), taint.effect)).collect()
    }

    fn labels(&self, reported: Option<&Status>, annotated: Vec<(Name, Name)>) -> Labels {
        let info = reported.and_then(|status| status.node_info.as_ref());
        let zone = match self.object.spec.failure_domains.as_deref() {
            Some([only]) => Some(only),
            _ => self.machine().and_then(|machine| machine.failure_domain.as_ref()),
        };
        // On Azure a failure domain is a bare number, and the zone label also has the region.
        let zone = zone.filter(|zone| zone.parse::<u32>().is_err());
        let told = [
            (OS_LABEL, info.and_then(|info| info.operating_system.as_ref())),
            (ARCH_LABEL, info.and_then(|info| info.architecture.as_ref())),
            (ZONE_LABEL, zone),
        ];
        let told = told.into_iter().filter_map(|(key, value)| Some((key, value.filter(|it| !it.is_empty())?.as_str())));
        let standard = [(OS_LABEL, "linux"), (ARCH_LABEL, self.reader.default_arch.as_str())].into_iter().chain(told);
        let of_machines =
            self.object.spec.template.iter().flat_map(|template| template.metadata.labels.iter().flatten());
        let passed_on = of_machines.filter(|(key, _)| reaches_node(key)).map(|(key, value)| (&**key, &**value));
        standard.chain(passed_on).map(|(key, value)| (key.into(), value.into())).chain(annotated).collect()
    }

    fn options(&self) -> Result<GroupOptions> {
        let key = |name| format!("{}/autoscaling-options-{name}", self.reader.group);
        let fraction = |name, default| {
            let parse = |text: &str| text.parse().ok().filter(|fraction| (0.0..=1.0).contains(fraction));
            self.get(key(name), "a number from 0 to 1", parse).map(|value| value.unwrap_or(default))
        };
        let time = |name, default| {
            let parse = |text: &str| plimsoll_core::units::parse_duration(text).ok();
            self.get(key(name), "a duration such as 10m", parse).map(|value| value.unwrap_or(default))
        };
        let base = self.reader.options;
        Ok(GroupOptions {
            utilization_threshold: fraction("scaledownutilizationthreshold", base.utilization_threshold)?,
            gpu_utilization_threshold: fraction("scaledowngpuutilizationthreshold", base.gpu_utilization_threshold)?,
            unneeded_time: time("scaledownunneededtime", base.unneeded_time)?,
            unready_time: time("scaledownunreadytime", base.unready_time)?,
            provision_time: time("maxnodeprovisiontime", base.provision_time)?,
            ..base
        })
    }
}

/// Whether Cluster API copies this label of a Machine to its Node.
fn reaches_node(key: &str) -> bool {
    let domain = key.split('/').next().unwrap_or(key);
    let within = |parent| domain.strip_suffix(parent).is_some_and(|rest: &str| rest.is_empty() || rest.ends_with('.'));
    domain == "node-role.kubernetes.io" || within("node-restriction.kubernetes.io") || within("node.cluster.x-k8s.io")
}

fn list<T>(text: &str, item: fn(&str) -> Option<T>) -> Option<Vec<T>> {
    text.split(',').map(str::trim).filter(|part| !part.is_empty()).map(item).collect()
}

fn label(text: &str) -> Option<(Name, Name)> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into()))
}

fn taint(text: &str) -> Option<Taint> {
    let (pair, kind) = text.rsplit_once(':')?;
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    Some(Taint { key: key.into(), value: value.into(), effect: effect(kind)? })
}

fn effect(text: &str) -> Option<TaintEffect> {
    serde_json::from_value(text.into()).ok()
}
