//! Turns HorizontalPodAutoscalers and VerticalPodAutoscalers into HybridScalers, and says what is lost.
//!
//! A scaler does no more than what it replaces: an HPA alone becomes `ReplicasOnly`, and a VPA alone `SizeOnly`.

mod files;
mod hpa;
#[cfg(test)]
mod tests;
mod vpa;

use itertools::Itertools;
use plimsoll_core::workloads::HybridScaler;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fmt::Display;

use crate::crds::hybrid_scaler::{ContainerPolicy, HybridScalerSpec, Mode, ResourcePolicy, TargetRef};
use crate::decode::{InvalidField, decode_value};
use crate::wire::autoscaling::is_off;
pub use files::read_files;

/// What becomes of some autoscalers of one workload: either one scaler replaces them, or they all stay.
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

/// An autoscaler, and what is lost of it.
struct Source<'a> {
    name: String,
    object: &'a Value,
    losses: Vec<String>,
    is_replaced: bool,
}

impl<'a> Source<'a> {
    fn new(kind: &str, object: &'a Value) -> Self {
        let name = format!("{kind}/{}", object["metadata"]["name"].as_str().unwrap_or_default());
        Self { name, object, losses: Vec::new(), is_replaced: false }
    }

    fn lose(&mut self, field: &str, consequence: impl Display) {
        self.losses.push(format!("{}: {field}: {consequence}", self.name));
    }

    fn has_to_stay(&mut self, why: InvalidField) {
        (self.losses, self.is_replaced) = (vec![format!("{}: {why}", self.name)], false);
    }

    /// Adds what this autoscaler does to `spec`, unless `carry_over` finds that it has to stay.
    fn replace(&mut self, spec: &mut HybridScalerSpec, carry_over: CarryOver) {
        let mut carried = spec.clone();
        let outcome = self.require_unowned().and_then(|()| carry_over(self, &mut carried)).and_then(|()| {
            let invalid = |invalid| InvalidField::new("spec", format!("the HybridScaler would be invalid: {invalid}"));
            carried.clone().into_core().map_err(invalid)
        });
        match outcome {
            Ok(_) => (*spec, self.is_replaced) = (carried, true),
            Err(why) => self.has_to_stay(why),
        }
    }

    fn require_unowned(&self) -> Result<(), InvalidField> {
        let metadata = &self.object["metadata"];
        if let Some(kind) = metadata["ownerReferences"][0]["kind"].as_str() {
            return Err(InvalidField::new("metadata.ownerReferences", format!("a {kind} would make it again")));
        }
        // Tools that export manifests strip owner references, and leave labels.
        match metadata["labels"]["app.kubernetes.io/managed-by"] == "keda-operator" {
            true => Err(InvalidField::new("metadata.labels", "a ScaledObject would make it again")),
            false => Ok(()),
        }
    }

    fn only_recommends(&self) -> bool {
        is_off(&self.object["spec"]["updatePolicy"]["updateMode"])
    }
}

type CarryOver = fn(&mut Source, &mut HybridScalerSpec) -> Result<(), InvalidField>;

/// All that scales one workload.
#[derive(Default)]
struct Autoscalers<'a> {
    target: TargetRef,
    hpas: Vec<Source<'a>>,
    scaled_objects: Vec<Source<'a>>,
    vpas: Vec<Source<'a>>,
}

/// A namespace, a name and a kind.
type Key = [String; 3];

/// Migrates the HPAs and VPAs among `objects`, ordered by namespace and target. KEDA's ScaledObjects say what has to
/// stay, and workloads how many replicas they run. Other kinds are passed over.
///
/// With `recommend`, each scaler only recommends what it would otherwise do, so it can run beside what it is to replace.
pub fn migrate<'a>(objects: impl IntoIterator<Item = &'a Value>, recommend: bool) -> Vec<Migration> {
    let (mut by_target, mut replicas) = (BTreeMap::<Key, Autoscalers>::new(), BTreeMap::<Key, i32>::new());
    let mut unreadable = Vec::new();
    for object in objects {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (namespace, kind) = (text(&object["metadata"]["namespace"]), text(&object["kind"]));
        let (short, field) = match kind.as_str() {
            "HorizontalPodAutoscaler" => ("hpa", "scaleTargetRef"),
            "ScaledObject" => ("scaledobject", "scaleTargetRef"),
            "VerticalPodAutoscaler" => ("vpa", "targetRef"),
            _ => {
                let count = decode_value(object["spec"]["replicas"].clone()).ok();
                replicas.extend(count.map(|count: i32| ([namespace, text(&object["metadata"]["name"]), kind], count)));
                continue;
            }
        };
        let (mut source, mut target) = (Source::new(short, object), object["spec"][field].clone());
        if let Some(target) = target.as_object_mut().filter(|_| short == "scaledobject") {
            target.entry("kind").or_insert("Deployment".into());
        }
        match decode_value::<TargetRef>(target) {
            Ok(target) => {
                let all = by_target.entry([namespace, target.name.clone(), target.kind.clone()]).or_default();
                all.target = target;
                match short {
                    "hpa" => all.hpas.push(source),
                    "vpa" => all.vpas.push(source),
                    _ => all.scaled_objects.push(source),
                }
            }
            Err(error) => {
                source.has_to_stay(error.within(format!("spec.{field}")));
                unreadable.extend(Migration::of(&namespace, vec![source], None));
            }
        }
    }
    let namesakes = by_target.keys().map(|[namespace, name, _]| [namespace.clone(), name.clone()]).counts();
    let migrations = by_target.into_iter().flat_map(|(key, mut all)| {
        let mut spec = all.replace(replicas.get(&key).copied());
        if recommend {
            preview(&mut spec);
        }
        let [namespace, name, kind] = key;
        let is_shared = namesakes[&[namespace.clone(), name.clone()]] > 1;
        let mut metadata = json!({"name": if is_shared { format!("{name}-{}", kind.to_lowercase()) } else { name }});
        if !namespace.is_empty() {
            metadata["namespace"] = namespace.as_str().into();
        }
        let scaler =
            json!({"apiVersion": HybridScaler::API_VERSION, "kind": "HybridScaler", "metadata": metadata, "spec": spec});
        let sources = [all.hpas, all.scaled_objects, all.vpas].into_iter().flatten();
        let (replaced, staying) = sources.partition(|source| source.is_replaced);
        [Migration::of(&namespace, replaced, Some(scaler)), Migration::of(&namespace, staying, None)]
    });
    migrations.flatten().chain(unreadable).collect()
}

impl Migration {
    fn of(namespace: &str, sources: Vec<Source>, scaler: Option<Value>) -> Option<Self> {
        let (sources, losses): (Vec<_>, Vec<_>) = sources.into_iter().map(|it| (it.name, it.losses)).unzip();
        (!sources.is_empty()).then(|| Self { namespace: namespace.into(), sources, scaler, losses: losses.concat() })
    }
}

impl Autoscalers<'_> {
    /// The scaler for as many of them as can be replaced. `replicas` is what the workload's own manifest asks for.
    fn replace(&mut self, replicas: Option<i32>) -> HybridScalerSpec {
        let mut spec = HybridScalerSpec {
            scale_target_ref: self.target.clone(),
            min_replicas: self.floor(replicas),
            mode: Mode::Recommend,
            ..HybridScalerSpec::default()
        };
        let stays = |why: &str| InvalidField::new("spec.scaleTargetRef", why);
        self.scaled_objects.iter_mut().for_each(|it| it.has_to_stay(stays("KEDA goes on setting the replicas")));
        match &mut self.hpas[..] {
            all if !self.scaled_objects.is_empty() => {
                all.iter_mut().for_each(|it| it.has_to_stay(stays("a ScaledObject has the same target")));
            }
            [hpa] => hpa.replace(&mut spec, hpa::carry_over),
            all => all.iter_mut().for_each(|it| it.has_to_stay(stays("another HPA competes for it; keep one"))),
        }
        match &mut self.vpas[..] {
            [vpa] if vpa.only_recommends() && spec.mode == Mode::ReplicasOnly => {
                vpa.lose("spec.updatePolicy.updateMode", "its recommendations end; mode Auto would size the pods too");
                vpa.is_replaced = true;
            }
            [vpa] => vpa.replace(&mut spec, vpa::carry_over),
            all => {
                let why = InvalidField::new("spec.targetRef", "another VPA competes for it; keep one");
                all.iter_mut().for_each(|it| it.has_to_stay(why.clone()));
            }
        }
        // Once the HPA was deleted, nothing would set the replicas.
        if let Some(vpa) = self.vpas.iter().find(|vpa| !vpa.is_replaced && !vpa.only_recommends()) {
            let why = stays(&format!("a HybridScaler does not act beside {}", vpa.name));
            self.hpas.iter_mut().filter(|hpa| hpa.is_replaced).for_each(|hpa| hpa.has_to_stay(why.clone()));
        }
        spec.resource_policy.take_if(|policy| *policy == ResourcePolicy::default());
        spec
    }

    /// The fewest replicas that run today. A scaler that only sizes keeps the figure for the day that it does more.
    fn floor(&self, replicas: Option<i32>) -> i32 {
        let hpas = self.hpas.iter().map(|hpa| &hpa.object["spec"]["minReplicas"]);
        let floors = hpas.chain(self.scaled_objects.iter().map(|keda| &keda.object["spec"]["minReplicaCount"]));
        floors.map(|floor| decode_value(floor.clone()).unwrap_or(1)).max().or(replicas).unwrap_or(1).max(1)
    }
}

/// Makes a scaler recommend what it would have done, and no more: by itself, `Recommend` previews `Auto`.
fn preview(spec: &mut HybridScalerSpec) {
    if std::mem::replace(&mut spec.mode, Mode::Recommend) == Mode::ReplicasOnly {
        spec.resource_policy.get_or_insert_default().container_policies = vec![ContainerPolicy::all_off()];
    }
}
