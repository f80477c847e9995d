//! What clouds sell: the shapes of instance types, and what a machine costs. `data/README.md` credits the built-in lists.

mod alternatives;
mod instance_types;
mod prices;

use plimsoll_core::nodes::{CAPACITY_TYPE_LABEL, INSTANCE_TYPE_LABEL};
use plimsoll_core::object::{Labels, ZONE_LABEL};

pub(crate) use instance_types::InstanceType;
pub use instance_types::InstanceTypes;
pub use plimsoll_table::Error as InvalidTable;
pub use prices::{DEFAULT_SPOT_SHARE, Price, PriceSource, Prices};

/// The labels by which clouds and installers mark a spot machine, beside Karpenter's. An empty value stands for any.
const SPOT_LABELS: [(&str, &str); 7] = [
    ("eks.amazonaws.com/capacityType", "spot"),
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
    ("node.kubernetes.io/lifecycle", "spot"),
    ("node-role.kubernetes.io/spot-worker", ""),
    ("cluster.x-k8s.io/interruptible", ""),
];

/// How a machine is paid for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum CapacityType {
    /// By the hour.
    #[default]
    OnDemand,
    /// By the hour and for less, until the cloud wants it back.
    Spot,
    /// In advance.
    Reserved,
}

impl CapacityType {
    /// The value of Karpenter's label.
    pub fn name(self) -> &'static str {
        match self {
            Self::OnDemand => "on-demand",
            Self::Spot => "spot",
            Self::Reserved => "reserved",
        }
    }

    /// Takes any cloud's spelling, such as `ON_DEMAND` or `preemptible`.
    pub fn parse(text: &str) -> Option<Self> {
        match text.replace(['-', '_', ' '], "").to_lowercase().as_str() {
            "ondemand" | "regular" => Some(Self::OnDemand),
            "spot" | "preemptible" => Some(Self::Spot),
            "reserved" => Some(Self::Reserved),
            _ => None,
        }
    }

    /// What a node's labels say.
    pub fn of(labels: &Labels) -> Self {
        let is_marked = |(key, mark): &(&str, &str)| {
            labels.get(key).is_some_and(|value| mark.is_empty() || value.eq_ignore_ascii_case(mark))
        };
        let stated = labels.get(CAPACITY_TYPE_LABEL).and_then(|value| Self::parse(value));
        stated.unwrap_or_else(|| if SPOT_LABELS.iter().any(is_marked) { Self::Spot } else { Self::OnDemand })
    }
}

/// All that a machine's price depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Machine<'a> {
    /// Such as `m6i.large`, in any letter case.
    pub instance_type: &'a str,
    /// How it is paid for.
    pub capacity_type: CapacityType,
    /// Its zone, if that is known.
    pub zone: Option<&'a str>,
}

impl<'a> Machine<'a> {
    /// What a node's labels say; `None` if they name no instance type.
    pub fn of(labels: &'a Labels) -> Option<Self> {
        let either = |key, beta| labels.get(key).or_else(|| labels.get(beta)).map(|value| value.as_str());
        Some(Self {
            instance_type: either(INSTANCE_TYPE_LABEL, "beta.kubernetes.io/instance-type")?,
            capacity_type: CapacityType::of(labels),
            zone: either(ZONE_LABEL, "failure-domain.beta.kubernetes.io/zone"),
        })
    }
}
