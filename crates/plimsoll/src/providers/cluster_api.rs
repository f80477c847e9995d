//! Cluster API as a provider: a group grows by its `scale` subresource, and loses the Machine that is marked.

use async_trait::async_trait;
use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::error::DiscoveryError;
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, Client, ResourceExt, discovery};
use plimsoll_api::cluster_api::{InvalidAnnotation, Object, Objects, Reader, Reference, SCALABLE_KINDS};
use plimsoll_core::engine::WriteFailure;
use plimsoll_core::nodes::{GroupOptions, Instance, InstanceState, Inventory};
use plimsoll_core::object::{Name, Node};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::json;
use std::time::Duration;
use std::{env, sync::Arc};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Provider, ProviderArgs};
use crate::connection::ConnectionArgs;
use crate::failure::Failure;

/// The value of the delete annotation, by which Plimsoll knows its own marks.
const MARK: &str = "plimsoll";
const TIMEOUT: Duration = Duration::from_secs(30);
/// Status updates change an object's version all the time, so a conflict is worth a few more tries.
const SCALE_ATTEMPTS: usize = 5;

pub(super) struct ClusterApi {
    client: Client,
    reader: Reader,
    version: Option<String>,
    /// Machines are many, so they are watched. The rest is listed each time, which shows every finished write.
    machines: Option<(reflector::Store<Object>, JoinSet<()>)>,
    infrastructure: FxHashMap<(String, String), ApiResource>,
    reported: Vec<InvalidAnnotation>,
    /// The Machines that Plimsoll has marked and that are staying all the same, by group.
    marked_in_vain: Vec<(Name, Instance)>,
}

impl ClusterApi {
    pub(super) async fn new(
        args: &ProviderArgs,
        cluster: &ConnectionArgs,
        options: GroupOptions,
    ) -> Result<Self, Failure> {
        let management = args.cloud_config.clone().map(|path| cluster.elsewhere(path));
        Ok(Self {
            client: management.as_ref().unwrap_or(cluster).client().await?,
            reader: args.cluster_api_reader(options),
            version: env::var("CAPI_VERSION").ok(),
            machines: None,
            infrastructure: FxHashMap::default(),
            reported: Vec::new(),
            marked_in_vain: Vec::new(),
        })
    }

    async fn api<K>(&mut self, kind: &str, namespace: Option<&str>) -> Result<(Api<K>, ApiResource), WriteFailure>
    where
        K: kube::Resource<DynamicType = ApiResource, Scope = kube::core::DynamicResourceScope>,
    {
        let version = match &self.version {
            Some(version) => version,
            None => {
                let group = discovery::group(&self.client, &self.reader.group).await.map_err(failure)?;
                self.version.insert(group.preferred_version_or_latest().into())
            }
        };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(&self.reader.group, version, kind));
        let api = match namespace.or(self.reader.sole_namespace()) {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        };
        Ok((api, resource))
    }

    async fn machines(&mut self) -> Result<Vec<Arc<Object>>, WriteFailure> {
        let (api, resource) = self.api::<Object>("Machine", None).await?;
        let (store, _) = self.machines.get_or_insert_with(|| {
            let writer = reflector::store::Writer::new(resource);
            let (store, mut task) = (writer.as_reader(), JoinSet::new());
            let changes = watcher(api, watcher::Config::default()).default_backoff();
            let changes = changes.modify(|machine| machine.managed_fields_mut().clear()).reflect(writer);
            task.spawn(changes.for_each(|change| async {
                if let Err(error) = change {
                    tracing::warn!("watching Machines: {error}");
                }
            }));
            (store, task)
        });
        store.wait_until_ready().await.map_err(|error| WriteFailure::Refused(error.to_string()))?;
        Ok(store.state())
    }

    async fn objects(&mut self) -> Result<Objects, WriteFailure> {
        let mut objects = Objects::default();
        for kind in SCALABLE_KINDS {
            match self.api::<Object>(kind, None).await?.0.list(&ListParams::default()).await {
                Ok(list) => list.into_iter().for_each(|object| drop(objects.insert(kind, object))),
                // MachinePools are an optional feature.
                Err(kube::Error::Api(status)) if status.code == 404 && kind == "MachinePool" => {}
                Err(error) => return Err(failure(error)),
            }
        }
        objects.machines = self.machines().await?;
        for (namespace, reference) in self.reader.infrastructure(&objects) {
            // Cluster Autoscaler's role does not cover these either, and annotations or a member can stand in.
            match self.infrastructure_template(&namespace, &reference).await {
                Ok(template) => drop(objects.insert(&reference.kind, template)),
                Err(error) => tracing::debug!("reading {} {namespace}/{}: {error}", reference.kind, reference.name),
            }
        }
        Ok(objects)
    }

    async fn infrastructure_template(&mut self, namespace: &str, reference: &Reference) -> kube::Result<Object> {
        let key = (reference.group().to_owned(), reference.kind.to_string());
        if !self.infrastructure.contains_key(&key) {
            let found = discovery::group(&self.client, &key.0).await?.recommended_kind(&key.1);
            let missing = || kube::Error::Discovery(DiscoveryError::MissingKind(key.1.clone()));
            self.infrastructure.insert(key.clone(), found.ok_or_else(missing)?.0);
        }
        Api::namespaced_with(self.client.clone(), namespace, &self.infrastructure[&key]).get(&reference.name).await
    }

    /// Sets the replicas to what `change` makes of their first reading, unless someone else changes them meanwhile.
    async fn scale(&mut self, group: &str, change: impl Fn(u32) -> (u32, u32)) -> Result<(), WriteFailure> {
        let [kind, namespace, name] = parts(group)?;
        let (api, _) = self.api::<DynamicObject>(kind, Some(namespace)).await?;
        let mut wanted = None;
        for _ in 0..SCALE_ATTEMPTS {
            let scale = api.get_scale(name).await.map_err(failure)?;
            let replicas = scale.spec.and_then(|spec| spec.replicas).unwrap_or(0).unsigned_abs();
            let (from, to) = *wanted.get_or_insert_with(|| change(replicas));
            // The client repeats a request after a 503 or 504, so a conflict may be with our own first attempt.
            if replicas == to {
                return Ok(());
            }
            if replicas != from {
                break;
            }
            let patch =
                json!({"metadata": {"resourceVersion": scale.metadata.resource_version}, "spec": {"replicas": to}});
            match api.patch_scale(name, &PatchParams::default(), &Patch::Merge(patch)).await {
                Err(kube::Error::Api(status)) if status.is_conflict() => {}
                outcome => return outcome.map(drop).map_err(failure),
            }
        }
        Err(WriteFailure::Refused("something else is changing its replicas".into()))
    }

    /// Sets or removes Plimsoll's mark. Returns whether the Machine is still to be deleted.
    async fn mark(&mut self, group: &str, machine: &Instance, mark: Option<&str>) -> Result<bool, WriteFailure> {
        let (api, _) = self.api::<Object>("Machine", Some(parts(group)?[1])).await?;
        let found = api.get_opt(&machine.id).await.map_err(failure)?;
        let Some(found) = found.filter(|found| found.metadata.deletion_timestamp.is_none()) else { return Ok(false) };
        let key = self.reader.delete_annotation();
        if found.annotations().get(&key).is_none_or(|present| present == MARK) {
            let patch = Patch::Merge(json!({"metadata": {"annotations": {key: mark}}}));
            api.patch(&machine.id, &PatchParams::default(), &patch).await.map_err(failure)?;
        }
        Ok(true)
    }
}

fn failure(error: kube::Error) -> WriteFailure {
    match error {
        kube::Error::Api(status) if (400..500).contains(&status.code) => WriteFailure::Refused(status.message),
        kube::Error::Api(status) => WriteFailure::Unknown(status.message),
        kube::Error::Discovery(DiscoveryError::MissingApiGroup(group)) => WriteFailure::Refused(format!(
            "the cluster does not serve {group}; if Cluster API runs in another, give its kubeconfig with --cloud-config"
        )),
        other => WriteFailure::Unknown(other.to_string()),
    }
}

/// Bounds a request, so that a management cluster that stops answering does not stop the rounds for good.
async fn in_time<T>(call: impl Future<Output = Result<T, WriteFailure>>) -> Result<T, WriteFailure> {
    let late = |_| Err(WriteFailure::Unknown("the management cluster did not answer in time".into()));
    timeout(TIMEOUT, call).await.unwrap_or_else(late)
}

fn parts(group: &str) -> Result<[&str; 3], WriteFailure> {
    let parts = itertools::Itertools::collect_array(group.split('/'));
    parts.ok_or_else(|| WriteFailure::Refused(format!("{group} is not Kind/namespace/name")))
}

#[async_trait]
impl Provider for ClusterApi {
    async fn inventory(&mut self, nodes: &[Arc<Node>]) -> Result<Inventory, WriteFailure> {
        in_time(async move {
            // An upgrade of Cluster API may have retired the version in use, so a failure starts discovery afresh.
            let objects = self.objects().await.inspect_err(|_| {
                (self.version, self.machines) = (env::var("CAPI_VERSION").ok(), None);
            })?;
            let (inventory, problems) = self.reader.inventory(&objects, nodes);
            for problem in problems.iter().filter(|problem| !self.reported.contains(problem)) {
                tracing::warn!("{} stays at its present size: its annotation {problem}", problem.group);
            }
            self.reported = problems;

            let key = self.reader.delete_annotation();
            let marked =
                objects.machines.iter().filter(|it| it.annotations().get(&key).is_some_and(|mark| mark == MARK));
            let marked: FxHashSet<_> = marked.map(|machine| machine.name_any()).collect();
            let all = inventory.groups.iter().flat_map(|group| group.instances.iter().map(move |it| (&group.id, it)));
            let in_vain = all.filter(|(_, it)| it.state != InstanceState::Deleting && marked.contains(it.id.as_str()));
            self.marked_in_vain = in_vain.map(|(group, instance)| (group.clone(), instance.clone())).collect();
            Ok(inventory)
        })
        .await
    }

    async fn resize(&mut self, group: &str, from: u32, to: u32) -> Result<(), WriteFailure> {
        in_time(self.scale(group, move |_| (from, to))).await
    }

    async fn delete(&mut self, group: &str, instance: &Instance, _: Option<&Node>) -> Result<(), WriteFailure> {
        in_time(async move {
            // With no mark, or with two, the MachineSet might take a Machine that has not been drained.
            while let Some(index) = self.marked_in_vain.iter().position(|(id, _)| id == group) {
                self.mark(group, &self.marked_in_vain[index].1.clone(), None).await?;
                self.marked_in_vain.swap_remove(index);
            }
            if !self.mark(group, instance, Some(MARK)).await? {
                return Ok(());
            }
            let lowered = self.scale(group, |replicas| (replicas, replicas.saturating_sub(1))).await;
            if let Err(WriteFailure::Refused(_)) = lowered {
                self.mark(group, instance, None).await?;
            }
            lowered
        })
        .await
    }

    async fn keep(&mut self, group: &str, instance: &Instance) -> Result<(), WriteFailure> {
        in_time(self.mark(group, instance, None)).await.map(drop)
    }
}
