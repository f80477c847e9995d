//! Turns HorizontalPodAutoscalers and VerticalPodAutoscalers into HybridScalers, and says what is lost.
//!
//! A scaler does no more than what it replaces: an HPA alone becomes `ReplicasOnly`, and a VPA alone `SizeOnly`.

mod files;
mod hpa;
#[cfg(test)]
mod tests;
mod vpa;

use plimsoll_core::workloads::{HybridScaler, TargetRef};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use std::collections::BTreeMap;

use crate::crds::hybrid_scaler::{HybridScalerSpec, Mode, ResourcePolicy};
use crate::decode::decode_value;
pub use files::read_files;
use hpa::Hpa;
use vpa::Vpa;

/// What becomes of the autoscalers of one workload.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Migration {
    /// Empty if the autoscalers name none.
    pub namespace: String,
    /// The autoscalers, as kubectl names them: `hpa/web`.
    pub sources: Vec<String>,
    /// The manifest that replaces them. `None` if they have to stay.
    pub scaler: Option<Value>,
    /// What could not be carried over, each starting with the object and field.
    pub losses: Vec<String>,
}

/// An autoscaler, with a spec of type `S`.
#[derive(Deserialize)]
struct Source<S> {
    metadata: Metadata,
    spec: S,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    annotations: Option<BTreeMap<String, Value>>,
    owner_references: Option<Vec<Value>>,
}

/// The losses of one autoscaler.
struct Losses<'a> {
    source: String,
    list: &'a mut Vec<String>,
}

impl Losses<'_> {
    fn add(&mut self, field: &str, consequence: &str) {
        self.list.push(format!("{}: {field}: {consequence}", self.source));
    }

    /// Whether the autoscaler is the user's to replace, and not an operator's.
    fn is_unowned(&mut self, metadata: &Metadata) -> bool {
        let owner = metadata.owner_references.iter().flatten().next().and_then(|owner| owner["kind"].as_str());
        owner.inspect(|kind| self.add("metadata.ownerReferences", &format!("a {kind} would make it again"))).is_none()
    }
}

#[derive(Default)]
struct Autoscalers {
    hpas: Vec<Source<Hpa>>,
    vpas: Vec<Source<Vpa>>,
}

/// Migrates the autoscalers among `objects`, ordered by namespace and target. Other kinds are passed over.
/// With `recommend`, the scalers only recommend, so they can run beside what they are to replace.
pub fn migrate<'a>(objects: impl IntoIterator<Item = &'a Value>, recommend: bool) -> Vec<Migration> {
    let mut by_target = BTreeMap::<(String, TargetRef), Autoscalers>::new();
    let mut unreadable = Vec::new();
    for object in objects {
        let outcome = match object["kind"].as_str() {
            Some("HorizontalPodAutoscaler") => read::<Hpa>("hpa", object).map(|hpa| {
                let target = (hpa.metadata.namespace.clone(), (&hpa.spec.scale_target_ref).into());
                by_target.entry(target).or_default().hpas.push(hpa);
            }),
            Some("VerticalPodAutoscaler") => read::<Vpa>("vpa", object).map(|vpa| {
                let target = (vpa.metadata.namespace.clone(), (&vpa.spec.target_ref).into());
                by_target.entry(target).or_default().vpas.push(vpa);
            }),
            _ => Ok(()),
        };
        unreadable.extend(outcome.err());
    }
    let shares_name = |namespace: &String, target: &TargetRef| {
        let in_namespace = by_target.range((namespace.clone(), TargetRef::default())..);
        let mut others = in_namespace.map(|(key, _)| key).take_while(|(other, _)| other == namespace);
        others.any(|(_, other)| other != target && other.name == target.name)
    };
    let migrations = by_target.iter().map(|((namespace, target), autoscalers)| {
        let suffix =
            if shares_name(namespace, target) { format!("-{}", target.kind.to_lowercase()) } else { String::new() };
        autoscalers.migrate(namespace, &format!("{}{suffix}", target.name), recommend)
    });
    migrations.chain(unreadable).collect()
}

fn read<S: DeserializeOwned>(kind: &str, object: &Value) -> Result<Source<S>, Migration> {
    decode_value(object.clone()).map_err(|error| {
        let [namespace, name] = ["namespace", "name"].map(|key| object["metadata"][key].as_str().unwrap_or_default());
        let source = format!("{kind}/{name}");
        Migration {
            namespace: namespace.into(),
            losses: vec![format!("{source}: {error}")],
            sources: vec![source],
            scaler: None,
        }
    })
}

impl Autoscalers {
    fn migrate(&self, namespace: &str, name: &str, recommend: bool) -> Migration {
        let hpas = self.hpas.iter().map(|hpa| format!("hpa/{}", hpa.metadata.name));
        let sources: Vec<_> = hpas.chain(self.vpas.iter().map(|vpa| format!("vpa/{}", vpa.metadata.name))).collect();
        let mut losses = Vec::new();
        let scaler = self.spec(&sources, &mut losses).map(|mut spec| {
            spec.mode = if recommend { Mode::Recommend } else { spec.mode };
            let mut metadata = json!({"name": name});
            if !namespace.is_empty() {
                metadata["namespace"] = namespace.into();
            }
            json!({"apiVersion": HybridScaler::API_VERSION, "kind": "HybridScaler", "metadata": metadata, "spec": spec})
        });
        Migration { namespace: namespace.into(), sources, scaler, losses }
    }

    fn spec(&self, sources: &[String], list: &mut Vec<String>) -> Option<HybridScalerSpec> {
        if self.hpas.len() > 1 || self.vpas.len() > 1 {
            list.push(format!("{}: they compete for one target; keep one of each kind", sources.join(", ")));
            return None;
        }
        let mut spec = HybridScalerSpec { min_replicas: 1, mode: Mode::Recommend, ..HybridScalerSpec::default() };
        let mut policy = ResourcePolicy::default();
        if let Some(hpa) = self.hpas.first() {
            hpa.carry_over(&mut spec, &mut policy, &mut Losses { source: sources.first()?.clone(), list })?;
        }
        if let Some(vpa) = self.vpas.first() {
            vpa.carry_over(&mut spec, &mut policy, &mut Losses { source: sources.last()?.clone(), list })?;
        }
        spec.resource_policy = Some(policy).filter(|policy| *policy != ResourcePolicy::default());
        if let Err(invalid) = spec.clone().into_core() {
            list.push(format!("{}: the HybridScaler would be invalid: {invalid}", sources.join(", ")));
            return None;
        }
        Some(spec)
    }
}
