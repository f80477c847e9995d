//! `plimsoll restore`.

use futures::{StreamExt, stream};
use kube::core::PartialObjectMeta;
use plimsoll_api::kinds::RESOURCES;
use plimsoll_core::cluster::Cluster;
use plimsoll_core::object::{Container, Kind, Name, Object, ObjectKey, Pod, Resize, WorkloadKind};
use plimsoll_core::units::parse_duration;
use plimsoll_core::workloads::{HybridScaler, Mode, OriginalResources};
use serde_json::value::RawValue;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::{Instant, sleep};

use super::freeze::{Scope, fail_if_any};
use crate::failure::Failure;
use crate::live::{ApiServer, Call};
use crate::table::{count, printable};

const IN_FLIGHT: usize = 8;
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Freeze a namespace, and return its pods to the sizes that they would have had without Plimsoll
///
/// Pods are resized in place, and none is evicted. Replica counts stay. The controller need not be running.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  plimsoll restore -n shop
  plimsoll unfreeze -n shop    Size its pods again")]
pub(super) struct Args {
    /// How long to wait for the scalers to confirm the freeze, before the pods are checked once more
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,

    #[command(flatten)]
    scope: Scope,
}

/// What became of a pod that Plimsoll had changed.
enum Outcome {
    Restored,
    /// Its kubelet has not found room for the old size.
    Waiting,
    /// As near as a resize can get.
    Nearly,
    Failed(String),
}

type Outcomes = BTreeMap<ObjectKey, Outcome>;

/// The namespaces that are now frozen. In any other, the controller would only size the pods again.
struct Frozen<'a> {
    scope: &'a Scope,
    refused: &'a [Name],
}

pub(super) async fn run(args: &Args) -> Result<(), Failure> {
    let (api, mut outcomes) = (args.scope.connect().await?, Outcomes::new());
    let refused = args.scope.set_frozen(&api, true).await?;
    let frozen = Frozen { scope: &args.scope, refused: &refused };
    // The first pass does not wait, as this may be an incident. The second undoes what was already on its way.
    restore(&api, &frozen, &mut outcomes).await?;
    wait_for_scalers(&api, &frozen, args.timeout).await?;
    restore(&api, &frozen, &mut outcomes).await?;

    super::print(|out| {
        outcomes.iter().try_for_each(|(ObjectKey { namespace, name }, outcome)| {
            let text = match outcome {
                Outcome::Restored => "restored".into(),
                Outcome::Waiting => {
                    "restored, but its node has no room for that yet; replacing the pod would move it".into()
                }
                Outcome::Nearly => {
                    "restored as far as a resize can; its replacement will have the exact size and QoS class".into()
                }
                Outcome::Failed(why) => format!("not restored: {}", printable(why)),
            };
            writeln!(out, "pod/{name} in {namespace} {text}")
        })
    })?;
    let failed = outcomes.values().filter(|outcome| matches!(outcome, Outcome::Failed(_))).count();
    eprintln!("{} restored. `plimsoll unfreeze` lets Plimsoll act again.", count(outcomes.len() - failed, "pod"));
    match failed {
        0 => fail_if_any(&refused, true),
        _ => Err(Failure::other(format!(
            "{} could not be restored in place; a replacement gets its template's size",
            count(failed, "pod")
        ))),
    }
}

async fn restore(api: &ApiServer, frozen: &Frozen<'_>, outcomes: &mut Outcomes) -> Result<(), Failure> {
    // A pod that has gone since the last pass needs nothing.
    outcomes.retain(|_, outcome| !matches!(outcome, Outcome::Failed(_)));
    let mut resizes = Vec::new();
    for (pod, original) in changed_pods(api, frozen).await? {
        let Some(original) = original else {
            outcomes.insert(pod.key().clone(), Outcome::Failed("nothing tells its original size".into()));
            continue;
        };
        let spec = original.restored(&pod.spec);
        let reached = OriginalResources::of(&spec);
        let is_exact = spec
            .containers
            .iter()
            .all(|it| original.get(&it.name).is_none_or(|size| reached.get(&it.name) == Some(size)));
        let outcome = if is_exact { Outcome::Restored } else { Outcome::Nearly };
        let changed: Vec<_> = spec.containers.into_iter().filter(|it| !pod.spec.containers.contains(it)).collect();
        if !changed.is_empty() {
            resizes.push(resize(api, pod, changed, outcome));
        } else if matches!(pod.status.resize, Some(Resize::Deferred | Resize::Infeasible)) {
            outcomes.insert(pod.key().clone(), Outcome::Waiting);
        }
    }
    outcomes.extend(stream::iter(resizes).buffer_unordered(IN_FLIGHT).collect::<Vec<_>>().await);
    Ok(())
}

async fn resize(api: &ApiServer, pod: Pod, containers: Vec<Container>, success: Outcome) -> (ObjectKey, Outcome) {
    let written = api.write(Call::resize(pod.key(), &pod.meta.uid, &containers)).await;
    (pod.meta.key, written.map_or_else(|error| Outcome::Failed(error.to_string()), |()| success))
}

/// The pods that Plimsoll has changed at some time, with what they had before if that can be told.
async fn changed_pods(api: &ApiServer, frozen: &Frozen<'_>) -> Result<Vec<(Pod, Option<OriginalResources>)>, Failure> {
    let mut pods = Vec::new();
    for (object, json) in list(api, frozen, Kind::Pod).await? {
        if let Object::Pod(pod) = object
            && !(pod.is_finished() || pod.is_terminating())
            && (pod.meta.annotations.get(OriginalResources::ANNOTATION).is_some() || was_resized_by_plimsoll(&json))
        {
            let recorded = OriginalResources::recorded(&pod);
            pods.push((pod, recorded));
        }
    }
    // The first release kept no record, and resized only the pods of these.
    if pods.iter().any(|(_, recorded)| recorded.is_none()) {
        let mut cluster = Cluster::default();
        for kind in [WorkloadKind::ReplicaSet, WorkloadKind::StatefulSet] {
            list(api, frozen, Kind::Workload(kind))
                .await?
                .into_iter()
                .for_each(|(workload, _)| cluster.apply(workload));
        }
        for (pod, original) in pods.iter_mut().filter(|(_, recorded)| recorded.is_none()) {
            let workload = cluster.catalog().controller_of(&pod.meta);
            *original = workload.map(|workload| OriginalResources::inferred(&pod.spec, &workload.template.spec));
        }
    }
    Ok(pods)
}

/// A pod can also differ from its template through another program, whose work must stay.
fn was_resized_by_plimsoll(json: &RawValue) -> bool {
    let managers = serde_json::from_str::<PartialObjectMeta>(json.get()).ok().and_then(|it| it.metadata.managed_fields);
    let mut managers = managers.into_iter().flatten();
    managers.any(|it| it.manager.as_deref() == Some("plimsoll") && it.subresource.as_deref() == Some("resize"))
}

/// A scaler that says it is frozen has sent its last resize.
async fn wait_for_scalers(api: &ApiServer, frozen: &Frozen<'_>, timeout: Duration) -> Result<(), Failure> {
    let is_acting = |scaler: &HybridScaler| {
        scaler.spec.as_ref().is_ok_and(|spec| matches!(spec.mode, Mode::Auto | Mode::SizeOnly))
            && scaler.status.condition("Ready").is_some_and(|ready| ready.holds)
    };
    let deadline = Instant::now() + timeout;
    loop {
        sleep(LOOK_EVERY).await;
        let scalers = list(api, frozen, Kind::HybridScaler).await?;
        let acting = scalers.iter().filter(|(it, _)| matches!(it, Object::HybridScaler(it) if is_acting(it))).count();
        if acting == 0 {
            return Ok(());
        }
        if Instant::now() >= deadline {
            eprintln!("warning: {} did not confirm the freeze. Is the controller running?", count(acting, "scaler"));
            return Ok(());
        }
    }
}

/// Each object of a kind, with its JSON. One that cannot be read is left out aloud.
async fn list(api: &ApiServer, frozen: &Frozen<'_>, kind: Kind) -> Result<Vec<(Object, Box<RawValue>)>, Failure> {
    let Some(resource) = RESOURCES.iter().find(|resource| resource.kind == kind) else { return Ok(Vec::new()) };
    let items = frozen.scope.list::<Box<RawValue>>(api, resource.api_versions[0], resource.plural).await;
    let decoded = items.map_err(Failure::other)?.into_iter().filter_map(|json| {
        let object = resource.decode(json.get());
        Some((object.inspect_err(|error| eprintln!("warning: a {} is left out: {error}", resource.name)).ok()?, json))
    });
    Ok(decoded.filter(|(object, _)| !frozen.refused.contains(&object.meta().key.namespace)).collect())
}
