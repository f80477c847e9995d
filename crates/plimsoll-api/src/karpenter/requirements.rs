//! What a pool demands of its nodes' labels.

use itertools::Itertools;
use plimsoll_core::nodes::{CAPACITY_TYPE_LABEL, INSTANCE_TYPE_LABEL};
use plimsoll_core::object::{ARCH_LABEL, Name, OS_LABEL, POOL_LABEL, REGION_LABEL, ZONE_LABEL};
use serde::{Deserialize, Serialize};

use super::pool::NodePool;
use crate::InvalidField;

pub(super) const ZONE_ID_LABEL: &str = "topology.k8s.aws/zone-id";
pub(super) const FIELD: &str = "spec.template.spec.requirements";

/// Keys that Karpenter takes for others.
const ALIASES: [(&str, &str); 6] = [
    ("beta.kubernetes.io/arch", ARCH_LABEL),
    ("beta.kubernetes.io/os", OS_LABEL),
    ("beta.kubernetes.io/instance-type", INSTANCE_TYPE_LABEL),
    ("failure-domain.beta.kubernetes.io/zone", ZONE_LABEL),
    ("failure-domain.beta.kubernetes.io/region", REGION_LABEL),
    ("topology.ebs.csi.aws.com/zone", ZONE_LABEL),
];
const WELL_KNOWN: [&str; 8] = [
    ARCH_LABEL,
    OS_LABEL,
    INSTANCE_TYPE_LABEL,
    ZONE_LABEL,
    REGION_LABEL,
    ZONE_ID_LABEL,
    CAPACITY_TYPE_LABEL,
    POOL_LABEL,
];
/// The beginnings of the keys whose values follow from the machine that a cloud launches.
const CLOUDS: [&str; 5] = [
    "karpenter.k8s.aws/",
    "eks.amazonaws.com/instance-",
    "karpenter.azure.com/",
    "karpenter.kwok.sh/",
    "karpenter.k8s.gcp/",
];
/// How many combinations of its own labels a pool may offer.
const MOST_VARIANTS: usize = 64;

/// A node selector's requirement, with Karpenter's `Gte` and `Lte` too. `minValues` is left out: a claim names the
/// types that were planned for, however few.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Requirement {
    pub key: Name,
    operator: Operator,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    values: Vec<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    Gte,
    Lte,
}

impl Requirement {
    pub(super) fn one_of(key: &str, values: impl IntoIterator<Item = Name>) -> Self {
        Self { key: key.into(), operator: Operator::In, values: values.into_iter().collect() }
    }

    fn bound(&self) -> Option<i64> {
        self.values.iter().exactly_one().ok()?.parse().ok()
    }

    fn accepts(&self, value: Option<&str>) -> bool {
        let is_listed = || self.values.iter().any(|listed| Some(listed.as_str()) == value);
        let order = || Some(value?.parse::<i64>().ok()?.cmp(&self.bound()?));
        match self.operator {
            Operator::In => is_listed(),
            Operator::NotIn => !is_listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => order().is_some_and(|order| order.is_gt()),
            Operator::Lt => order().is_some_and(|order| order.is_lt()),
            Operator::Gte => order().is_some_and(|order| order.is_ge()),
            Operator::Lte => order().is_some_and(|order| order.is_le()),
        }
    }

    fn check(&self) -> Result<(), &'static str> {
        match self.operator {
            Operator::In if self.values.is_empty() => Err("In needs at least one value"),
            Operator::Gt | Operator::Lt | Operator::Gte | Operator::Lte if self.bound().is_none_or(|it| it < 0) => {
                Err("a comparison needs one whole number that is not negative")
            }
            _ => Ok(()),
        }
    }
}

/// A pool's requirements and its template's labels, which all hold together, each with the field that states it.
pub(super) struct Requirements(Vec<(String, Requirement)>);

impl Requirements {
    pub(super) fn of(pool: &NodePool) -> Result<Self, InvalidField> {
        let template = &pool.spec.template;
        let stated =
            template.spec.requirements.iter().enumerate().map(|(at, it)| (format!("{FIELD}[{at}]"), it.clone()));
        let labels = template.metadata.labels.iter().map(|(key, value)| {
            (format!("spec.template.metadata.labels[{key}]"), Requirement::one_of(key, [value.clone()]))
        });
        let checked = stated.chain(labels).map(|(field, mut requirement)| {
            requirement.check().map_err(|problem| InvalidField::new(format!("{field}.values"), problem))?;
            if let Some((_, meant)) = ALIASES.iter().find(|(alias, _)| requirement.key == *alias) {
                requirement.key = Name::new_static(meant);
            }
            Ok((field, requirement))
        });
        Ok(Self(checked.try_collect::<_, _, InvalidField>()?))
    }

    /// Each requirement's field and key.
    pub(super) fn keys(&self) -> impl Iterator<Item = (&str, &Name)> {
        self.0.iter().map(|(field, requirement)| (field.as_str(), &requirement.key))
    }

    fn on<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a Requirement> + Clone {
        self.0.iter().map(|(_, requirement)| requirement).filter(move |requirement| requirement.key == key)
    }

    /// Whether a node may have this value under a key, or none.
    pub(super) fn allow(&self, key: &str, value: Option<&str>) -> bool {
        self.on(key).all(|requirement| requirement.accepts(value))
    }

    /// The values that an `In` names for a key.
    pub(super) fn named<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a Name> {
        self.on(key).filter(|it| it.operator == Operator::In).flat_map(|it| &it.values).unique()
    }

    /// The combinations of the pool's own labels that a node may get. Where a key has several values, pods may ask for any.
    pub(super) fn variants(&self) -> Result<Vec<Vec<(Name, Name)>>, InvalidField> {
        let mut variants = vec![Vec::new()];
        for (field, key) in self.keys().filter(|(_, key)| is_custom(key)).unique_by(|(_, key)| *key) {
            if self.allow(key, None) {
                continue;
            }
            let allowed = |value: &Name| self.allow(key, Some(value));
            let mut values = self.named(key).filter(|value| allowed(value)).cloned().collect_vec();
            let near_bounds = self.on(key).filter_map(Requirement::bound).flat_map(|it| [it, it.saturating_add(1), 0]);
            let mut invented = near_bounds.map(|number| Name::from(number.to_string())).chain(["true".into()]);
            values.extend(invented.find(allowed).filter(|_| values.is_empty()));
            match variants.len() * values.len() {
                0 => return Err(InvalidField::new(field, format!("no value of {key} meets all its requirements"))),
                1..=MOST_VARIANTS => {}
                _ => {
                    return Err(InvalidField::new(
                        field,
                        format!("its own labels have over {MOST_VARIANTS} combinations"),
                    ));
                }
            }
            let extended = |(variant, value): (Vec<_>, Name)| [variant, vec![(key.clone(), value)]].concat();
            variants = variants.into_iter().cartesian_product(values).map(extended).collect();
        }
        Ok(variants)
    }
}

pub(super) fn is_clouds(key: &str) -> bool {
    CLOUDS.iter().any(|start| key.starts_with(start))
}

fn is_custom(key: &str) -> bool {
    !WELL_KNOWN.contains(&key) && !is_clouds(key)
}
