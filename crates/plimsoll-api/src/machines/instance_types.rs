//! The shapes that a cloud sells.

use plimsoll_core::nodes::limits::GPU_RESOURCE;
use plimsoll_core::object::{Name, PODS, Resources};
use plimsoll_core::quantity::Quantity;
use plimsoll_core::units::{Bytes, Millicores};
use plimsoll_table::{Row, Table};
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::sync::{Arc, LazyLock};

use super::InvalidTable;
use super::prices::MOST_AN_HOUR;
use crate::node_groups::DEFAULT_MAX_PODS;

const MOST_TYPES: usize = 10_000;
/// The optional columns that requirements can select on, each with the end of its label's key.
const ATTRIBUTES: [(&str, &str); 12] = [
    ("category", "category"),
    ("family", "family"),
    ("generation", "generation"),
    ("size", "size"),
    ("cpu_manufacturer", "cpu-manufacturer"),
    ("hypervisor", "hypervisor"),
    ("local_nvme", "local-nvme"),
    ("gpu_name", "gpu-name"),
    ("gpu_memory", "gpu-memory"),
    ("network_bandwidth", "network-bandwidth"),
    ("ebs_bandwidth", "ebs-bandwidth"),
    ("encryption_in_transit_supported", "encryption-in-transit-supported"),
];
/// The attributes that follow from the columns that every file has.
const DERIVED: [&str; 8] = [
    "cpu",
    "memory",
    "gpu-count",
    "gpu-manufacturer",
    "accelerator-name",
    "accelerator-manufacturer",
    "capability-flex",
    "tenancy",
];
/// The share of a machine's nominal memory that its kernel sees, as Karpenter estimates it.
const VISIBLE_MEMORY: f64 = 0.925;

static AWS: LazyLock<Arc<Shapes>> = LazyLock::new(|| {
    let text = include_bytes!("../../data/aws-instance-types.csv");
    Arc::new(Shapes::read("the built-in instance types", &text[..]).expect("a test reads them"))
});

/// A catalogue of instance types. The default is AWS's.
#[derive(Clone, Debug, Default)]
pub struct InstanceTypes(Option<Arc<Shapes>>);

#[derive(Debug, Default)]
struct Shapes {
    by_name: BTreeMap<Name, InstanceType>,
    /// The attributes that it has a column for.
    attributes: BTreeSet<&'static str>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct InstanceType {
    pub name: Name,
    pub arch: &'static str,
    pub capacity: Resources,
    /// At the kubelet's default settings.
    pub allocatable: Resources,
    /// On demand.
    pub hourly_price: Option<f64>,
    /// By the end of their labels' keys.
    pub attributes: BTreeMap<&'static str, Name>,
}

impl InstanceTypes {
    /// Reads a CSV file that has at least the columns `instance_type`, `cpu` and `memory_mib`. `file` names it in errors.
    pub fn read(file: &str, content: impl Read) -> Result<Self, InvalidTable> {
        Ok(Self(Some(Arc::new(Shapes::read(file, content)?))))
    }

    pub(crate) fn is_built_in(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &InstanceType> {
        self.shapes().by_name.values()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&InstanceType> {
        self.shapes().by_name.get(name)
    }

    /// The attributes of which it is known which types have them.
    pub(crate) fn attributes(&self) -> impl Iterator<Item = &'static str> {
        self.shapes().attributes.iter().copied().chain(DERIVED)
    }

    fn shapes(&self) -> &Shapes {
        self.0.as_ref().unwrap_or_else(|| &AWS)
    }
}

impl Shapes {
    fn read(file: &str, content: impl Read) -> Result<Self, InvalidTable> {
        let mut shapes = Self::default();
        Table::open(file, content, &[&["instance_type", "cpu", "memory_mib"]])?.for_each_row(|row| {
            if shapes.by_name.is_empty() {
                shapes.attributes = ATTRIBUTES.iter().filter(|(column, _)| row.has(column)).map(|it| it.1).collect();
            }
            let read = InstanceType::read(row)?;
            match shapes.by_name.insert(read.name.clone(), read.clone()) {
                Some(earlier) if earlier != read => Err(format!("{:?} appears earlier with other values", read.name)),
                _ if shapes.by_name.len() > MOST_TYPES => Err(format!("there are more than {MOST_TYPES} types")),
                _ => Ok(()),
            }
        })?;
        Ok(shapes)
    }
}

impl InstanceType {
    fn read(row: &Row<'_>) -> Result<Self, String> {
        let name = row.text("instance_type")?;
        if name.len() > 63 || !name.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it)) {
            return Err(format!("instance_type {name:?} cannot be the value of a label"));
        }
        let arch = match row.given("arch")?.map(str::to_lowercase).as_deref() {
            None | Some("amd64" | "x86_64" | "x86-64" | "x64") => "amd64",
            Some("arm64" | "aarch64") => "arm64",
            Some(other) => return Err(format!("arch {other:?} is not amd64 or arm64")),
        };
        let (cores, mib) = (row.number("cpu", 1e5)?, row.count("memory_mib", 1e9)?.round());
        let whole = |column| Ok::<_, String>(row.optional(column, 1e6)?.map(|number| number as i64));
        let (gpus, pods) = (whole("gpus")?.unwrap_or(0), whole("pods")?.unwrap_or(DEFAULT_MAX_PODS));
        let (cpu, nominal) = (Millicores::from_cores(cores), Bytes::mib(mib as i64));
        let visible = Bytes::mib((mib * VISIBLE_MEMORY) as i64);

        let free_cpu = quantity(row, "allocatable_cpu")?.map_or(cpu - reserved_cpu(cpu), |it| Millicores(it.millis()));
        let free_memory = quantity(row, "allocatable_memory")?
            .map_or(visible - reserved_memory(pods) - EVICTION_THRESHOLD, |it| Bytes(it.units()));
        if free_cpu.0 <= 0 || free_cpu > cpu {
            return Err("allocatable_cpu must be above zero, and at most cpu; write it as 1930m".into());
        }
        if free_memory < Bytes::mib(1) || free_memory > nominal {
            return Err("allocatable_memory must be above zero, and at most memory_mib; write it as 6903Mi".into());
        }
        if pods == 0 {
            return Err("pods must be at least 1".into());
        }

        let mut attributes = BTreeMap::from([("cpu", cores.to_string().into()), ("memory", mib.to_string().into())]);
        for (column, attribute) in ATTRIBUTES {
            attributes.extend(row.given(column)?.map(|value| (attribute, Name::from(value))));
        }
        let implied = implied(name, gpus, &attributes);
        attributes.extend(implied);
        let with_counts = |size: Resources| size.with(PODS, pods).with(GPU_RESOURCE, gpus);
        Ok(Self {
            name: name.into(),
            arch,
            capacity: with_counts(Resources::new(cpu, visible.max(free_memory))),
            allocatable: with_counts(Resources::new(free_cpu, free_memory)),
            hourly_price: row.given("hourly_price")?.map(|_| row.money("hourly_price", MOST_AN_HOUR)).transpose()?,
            attributes,
        })
    }

    /// Whether it is a poor buy for pods that did not ask for it: its CPU is throttled once credits run out, or it has a
    /// GPU that no pod can request.
    pub(crate) fn is_special(&self) -> bool {
        self.attributes.get("category").is_some_and(|category| category == "t")
            || self.name.starts_with("Standard_B")
            || (self.attributes.contains_key("gpu-name") && self.capacity.get(GPU_RESOURCE) == 0)
    }

    /// What `kubeReserved` and `evictionHard` take by default, with this many pods.
    pub(crate) fn default_reservations(&self, pods: i64) -> (Millicores, Bytes, Bytes) {
        (self.capacity.cpu - self.allocatable.cpu, reserved_memory(pods), EVICTION_THRESHOLD)
    }
}

const EVICTION_THRESHOLD: Bytes = Bytes::mib(100);

fn reserved_cpu(cpu: Millicores) -> Millicores {
    // Each tier's first and last millicore, and the part of it in ten thousand.
    let tiers = [(0, 1000, 600), (1000, 2000, 100), (2000, 4000, 50), (4000, i64::MAX, 25)];
    Millicores(tiers.iter().map(|&(from, to, part)| (cpu.0.clamp(from, to) - from) * part / 10_000).sum())
}

fn reserved_memory(pods: i64) -> Bytes {
    Bytes::mib(11 * pods + 255)
}

fn quantity(row: &Row<'_>, column: &str) -> Result<Option<Quantity>, String> {
    let parse = |text: &str| {
        text.replace(' ', "").parse().map_err(|_| format!("{column} {text:?} is not a quantity, such as 1930m or 7Gi"))
    };
    row.given(column)?.map(parse).transpose()
}

/// See [`DERIVED`].
fn implied(name: &str, gpus: i64, attributes: &BTreeMap<&str, Name>) -> Vec<(&'static str, Name)> {
    let gpu_maker = match attributes.get("gpu-name") {
        Some(gpu) if gpu.starts_with("radeon") => Some("amd"),
        gpu => (gpu.is_some() || gpus > 0).then_some("nvidia"),
    };
    let accelerator =
        [("inf", "inferentia"), ("trn", "trainium")].into_iter().find(|(start, _)| name.starts_with(start));
    let all = [
        ("gpu-count", (gpus > 0).then(|| gpus.to_string().into())),
        ("gpu-manufacturer", gpu_maker.map(Name::from)),
        ("accelerator-name", accelerator.map(|(_, chip)| chip.into())),
        ("accelerator-manufacturer", accelerator.map(|_| "aws".into())),
        ("capability-flex", Some(name.contains("-flex.").to_string().into())),
        ("tenancy", Some("default".into())),
    ];
    all.into_iter().filter_map(|(attribute, value)| Some((attribute, value?))).collect()
}
