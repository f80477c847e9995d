//! The network's hierarchy, and how close together a gang asks to be in it.

use regex_lite::Regex;
use std::collections::BTreeSet;

use super::{Meta, Name, Node, Selector};

/// The levels within one domain of which some pods are to be.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Locality {
    /// They wait rather than span two domains of this level.
    pub required: Option<Level>,
    /// They try this level, and then each wider one.
    pub preferred: Option<Level>,
}

/// One level of the network.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// The nodes that have one value for this label.
    Label(Name),
    /// The same, among the levels of a Topology.
    Listed {
        /// The Topology's name.
        topology: Name,
        /// One of its levels.
        label: Name,
    },
    /// A HyperNode of this tier or a lower one.
    Tier(u32),
    /// The same, by the tier's name.
    NamedTier(Name),
}

/// KAI's Topology.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NetworkLevels {
    /// Its name.
    pub meta: Meta,
    /// Node labels, the widest first.
    pub labels: Vec<Name>,
}

/// Volcano's name for a switch and the nodes below it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HyperNode {
    /// Its name.
    pub meta: Meta,
    /// Lower is closer.
    pub tier: u32,
    /// Empty if the tier has no name.
    pub tier_name: Name,
    /// The nodes that it holds directly.
    pub nodes: NameMatch,
    /// The HyperNodes that it holds. Only those of lower tiers count.
    pub children: NameMatch,
}

/// Matches an object that has any of these names, patterns or labels.
#[derive(Clone, Debug, Default)]
pub struct NameMatch {
    names: BTreeSet<Name>,
    patterns: Vec<Regex>,
    selectors: Vec<Selector>,
}

impl NameMatch {
    /// Also matches this name.
    pub fn add_name(&mut self, name: Name) {
        self.names.insert(name);
    }

    /// Also matches the names in which this regular expression is found, or says what is wrong with it.
    pub fn add_pattern(&mut self, pattern: &str) -> Result<(), String> {
        self.patterns.push(Regex::new(pattern).map_err(|error| error.to_string())?);
        Ok(())
    }

    /// Also matches these labels.
    pub fn add_selector(&mut self, selector: Selector) {
        self.selectors.push(selector);
    }

    pub(crate) fn matches(&self, meta: &Meta) -> bool {
        self.names.contains(&meta.key.name)
            || self.selectors.iter().any(|selector| selector.matches(&meta.labels))
            || self.patterns.iter().any(|pattern| pattern.is_match(&meta.key.name))
    }

    pub(crate) fn add_all(&mut self, other: &Self) {
        self.names.extend(other.names.iter().cloned());
        self.patterns.extend_from_slice(&other.patterns);
        self.selectors.extend_from_slice(&other.selectors);
    }
}

impl From<Selector> for NameMatch {
    fn from(selector: Selector) -> Self {
        Self { selectors: vec![selector], ..Self::default() }
    }
}

impl PartialEq for NameMatch {
    fn eq(&self, other: &Self) -> bool {
        (&self.names, &self.selectors) == (&other.names, &other.selectors)
            && self.patterns.iter().map(Regex::as_str).eq(other.patterns.iter().map(Regex::as_str))
    }
}

/// The labels by which device plugins and clouds name a node's accelerator. A template has only the cloud's.
pub(crate) const MODEL_LABELS: [&str; 8] = [
    "cloud.google.com/gke-accelerator",
    "cloud.google.com/gke-tpu-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
    "karpenter.azure.com/sku-gpu-name",
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
];

impl Node {
    /// The label that names its model of accelerator, and that name.
    pub(crate) fn device_model(&self) -> Option<(&'static str, &Name)> {
        MODEL_LABELS.into_iter().find_map(|key| Some((key, self.meta.labels.get(key)?)))
    }
}
