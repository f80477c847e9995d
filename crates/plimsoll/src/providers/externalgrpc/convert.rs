//! Between the protocol's messages and the core's types.

use plimsoll_core::nodes::{GroupOptions, InstanceState};
use plimsoll_core::object::{Labels, Meta, Node, ResourceList, Resources, Taint};
use std::collections::BTreeMap;
use std::time::Duration;
use tonic::Status;

use super::wire;

impl From<&Node> for wire::NodeRef {
    fn from(node: &Node) -> Self {
        let map = |labels: &Labels| labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        Self {
            provider_id: node.provider_id.to_string(),
            name: node.name().to_string(),
            labels: map(&node.meta.labels),
            annotations: map(&node.meta.annotations),
        }
    }
}

impl TryFrom<wire::Node> for Node {
    type Error = Status;

    fn try_from(node: wire::Node) -> Result<Self, Status> {
        let status = node.status.unwrap_or_default();
        let capacity = resources(&status.capacity)?;
        Ok(Self {
            meta: Meta { labels: node.metadata.unwrap_or_default().labels.into_iter().collect(), ..Meta::default() },
            taints: node.spec.unwrap_or_default().taints.into_iter().map(taint).collect::<Result<_, _>>()?,
            allocatable: if status.allocatable.is_empty() { capacity.clone() } else { resources(&status.allocatable)? },
            capacity,
            ..Self::default()
        })
    }
}

fn resources(listed: &BTreeMap<String, wire::Quantity>) -> Result<Resources, Status> {
    let parsed = listed.iter().map(|(name, quantity)| match quantity.text.parse() {
        Ok(quantity) => Ok((name, quantity)),
        Err(error) => Err(Status::invalid_argument(format!("{name}: {error}"))),
    });
    Ok((&parsed.collect::<Result<ResourceList, _>>()?).into())
}

fn taint(taint: wire::Taint) -> Result<Taint, Status> {
    let invalid = |error| Status::invalid_argument(format!("taint {}: {error}", taint.key));
    let effect = serde_json::from_value(taint.effect.into()).map_err(invalid)?;
    Ok(Taint { key: taint.key.into(), value: taint.value.into(), effect })
}

impl From<wire::InstanceStatus> for InstanceState {
    fn from(status: wire::InstanceStatus) -> Self {
        match (status.state(), status.error.filter(|error| !error.code.is_empty())) {
            (wire::InstanceState::Deleting, _) => Self::Deleting,
            (wire::InstanceState::Creating, Some(error)) => Self::Failed(format!("{}: {}", error.code, error.message)),
            _ => Self::Alive,
        }
    }
}

impl From<GroupOptions> for wire::Options {
    fn from(options: GroupOptions) -> Self {
        let old =
            |time: Duration| Some(wire::Nanoseconds { nanoseconds: time.as_nanos().try_into().unwrap_or(i64::MAX) });
        let new = |time: Duration| {
            Some(wire::Seconds { seconds: time.as_secs().cast_signed(), nanos: time.subsec_nanos().cast_signed() })
        };
        Self {
            utilization_threshold: options.utilization_threshold,
            gpu_utilization_threshold: options.gpu_utilization_threshold,
            zero_or_max: false,
            ignore_daemon_sets: options.ignore_daemon_sets,
            old_unneeded_time: old(options.unneeded_time),
            old_unready_time: old(options.unready_time),
            old_provision_time: old(options.provision_time),
            unneeded_time: new(options.unneeded_time),
            unready_time: new(options.unready_time),
            provision_time: new(options.provision_time),
        }
    }
}

impl wire::Options {
    /// These options, with `defaults` for any time that is missing or negative.
    pub(super) fn or(self, defaults: GroupOptions) -> GroupOptions {
        let time = |new: Option<wire::Seconds>, old: Option<wire::Nanoseconds>| {
            let new = new.map(|new| new.seconds.saturating_mul(1_000_000_000).saturating_add(new.nanos.into()));
            new.or(old.map(|old| old.nanoseconds))?.try_into().ok().map(Duration::from_nanos)
        };
        // No machine is ready in no time, so a zero here is a field that the server did not fill in.
        let provision_time = time(self.provision_time, self.old_provision_time).filter(|time| !time.is_zero());
        GroupOptions {
            utilization_threshold: self.utilization_threshold,
            gpu_utilization_threshold: self.gpu_utilization_threshold,
            ignore_daemon_sets: self.ignore_daemon_sets,
            unneeded_time: time(self.unneeded_time, self.old_unneeded_time).unwrap_or(defaults.unneeded_time),
            unready_time: time(self.unready_time, self.old_unready_time).unwrap_or(defaults.unready_time),
            provision_time: provision_time.unwrap_or(defaults.provision_time),
        }
    }
}
