//! Cluster API as a provider: a group grows by its `scale` subresource, and loses the Machine that is marked.

mod writes;

use async_trait::async_trait;
use backon::Retryable;
use futures::StreamExt;
use kube::api::{ApiResource, GroupVersionKind, ListParams};
use kube::error::DiscoveryError;
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, Client, ResourceExt, discovery};
use plimsoll_api::cluster_api::{Object, Objects, Reader, Reading, Reference, SCALABLE_KINDS};
use plimsoll_core::engine::WriteFailure;
use plimsoll_core::nodes::{GroupOptions, Instance, InstanceState, Inventory};
use plimsoll_core::object::{Name, Node};
use rustc_hash::{FxHashMap, FxHashSet};
use std::time::Duration;
use std::{env, sync::Arc};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Provider, ProviderArgs, RETRIES};
use crate::connection::ConnectionArgs;
use crate::failure::Failure;
use crate::live::in_background;
use writes::{MARK, Writer, may_pass};

const TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct ClusterApi {
    client: Client,
    reader: Reader,
    version: Option<String>,
    /// Machines are many, so they are watched. The rest is listed each time, which shows every finished write.
    machines: Option<(reflector::Store<Object>, JoinSet<()>)>,
    infrastructure: FxHashMap<(String, String), ApiResource>,
    /// The nodes of the last inventory.
    nodes: Vec<Arc<Node>>,
    /// The standing problems that have been logged, and the kinds that could not be listed.
    reported: FxHashSet<String>,
    forbidden: FxHashSet<&'static str>,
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
            nodes: Vec::new(),
            reported: FxHashSet::default(),
            forbidden: FxHashSet::default(),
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

    /// Everything but the infrastructure templates.
    async fn objects(&mut self) -> Result<Objects, WriteFailure> {
        let mut objects = Objects::default();
        for kind in SCALABLE_KINDS.into_iter().chain(["Cluster"]) {
            let (api, _) = self.api::<Object>(kind, None).await?;
            let list = || async { api.list(&ListParams::default()).await };
            match list.retry(RETRIES.with_max_times(2)).when(may_pass).await {
                Ok(list) => list.into_iter().for_each(|object| drop(objects.insert(kind, object))),
                // MachinePools are an optional feature, and Cluster Autoscaler's roles may cover neither kind.
                Err(kube::Error::Api(status))
                    if matches!((status.code, kind), (403 | 404, "MachinePool" | "Cluster")) =>
                {
                    if status.code == 403 && self.forbidden.insert(kind) {
                        tracing::warn!("{kind}s are not looked at: {}", status.message);
                    }
                }
                Err(error) => return Err(failure(error)),
            }
        }
        objects.machines = self.machines().await?;
        Ok(objects)
    }

    async fn add_infrastructure(&mut self, objects: &mut Objects) {
        for (namespace, reference) in self.reader.infrastructure(objects) {
            // Cluster Autoscaler's role does not cover these either, and annotations or a member can stand in.
            match self.infrastructure_template(&namespace, &reference).await {
                Ok(template) => drop(objects.insert(&reference.kind, template)),
                Err(error) => tracing::debug!("reading {} {namespace}/{}: {error}", reference.kind, reference.name),
            }
        }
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

    /// Also returns the names of the Machines that Plimsoll has marked. Thousands of them take long to go over.
    async fn read(
        &self,
        objects: Objects,
        nodes: Vec<Arc<Node>>,
    ) -> Result<(Reading, FxHashSet<String>), WriteFailure> {
        let reader = self.reader.clone();
        let reading = in_background(move || {
            let key = reader.delete_annotation();
            let marked =
                objects.machines.iter().filter(|it| it.annotations().get(&key).is_some_and(|mark| mark == MARK));
            (reader.read(&objects, &nodes), marked.map(|machine| machine.name_any()).collect())
        });
        reading.await.map_err(|error| WriteFailure::Refused(error.to_string()))
    }

    async fn writer(&mut self, kind: &str, namespace: &str, dry_run: bool) -> Result<Writer, WriteFailure> {
        Ok(Writer { api: self.api(kind, Some(namespace)).await.map_err(refusal)?.0, dry_run })
    }

    /// Marks a Machine and lowers its group's replicas. A group may have been paused or begun a rollout since the last
    /// inventory, so it is read again first.
    async fn remove(&mut self, group: &str, machine: &Instance, dry_run: bool) -> Result<(), WriteFailure> {
        let objects = self.objects().await.map_err(refusal)?;
        let (reading, _) = self.read(objects, self.nodes.clone()).await?;
        if !reading.is_to_be_deleted(group, &machine.id).map_err(WriteFailure::Refused)? {
            return Ok(());
        }
        let ([kind, namespace, name], key) = (parts(group)?, self.reader.delete_annotation());
        let machines = self.writer("Machine", namespace, dry_run).await?;
        // With no mark, or with two, the MachineSet might take a Machine that has not been drained.
        while let Some(index) = self.marked_in_vain.iter().position(|(id, _)| id == group && !dry_run) {
            machines.mark(&self.marked_in_vain[index].1, &key, None).await?;
            self.marked_in_vain.swap_remove(index);
        }
        if !machines.mark(machine, &key, Some(MARK)).await? {
            return Ok(());
        }
        let groups = self.writer(kind, namespace, dry_run).await?;
        let lowered = groups.scale(name, |replicas| (replicas, replicas.saturating_sub(1))).await;
        if let Err(WriteFailure::Refused(_)) = lowered {
            machines.mark(machine, &key, None).await?;
        }
        lowered
    }
}

/// A failure to read has changed nothing.
fn refusal(failure: WriteFailure) -> WriteFailure {
    WriteFailure::Refused(failure.to_string())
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
            let mut objects = self.objects().await.inspect_err(|_| {
                (self.version, self.machines) = (env::var("CAPI_VERSION").ok(), None);
            })?;
            self.add_infrastructure(&mut objects).await;
            let (Reading { inventory, problems, mut notes, .. }, marked) = self.read(objects, nodes.to_vec()).await?;
            notes.extend(
                problems.iter().map(|it| format!("{} stays at its present size: its annotation {it}", it.group)),
            );
            notes.iter().filter(|note| !self.reported.contains(*note)).for_each(|note| tracing::warn!("{note}"));
            (self.reported, self.nodes) = (notes.into_iter().collect(), nodes.to_vec());

            let all = inventory.groups.iter().flat_map(|group| group.instances.iter().map(move |it| (&group.id, it)));
            let in_vain = all.filter(|(_, it)| it.state != InstanceState::Deleting && marked.contains(it.id.as_str()));
            self.marked_in_vain = in_vain.map(|(group, instance)| (group.clone(), instance.clone())).collect();
            Ok(inventory)
        })
        .await
    }

    async fn resize(&mut self, group: &str, from: u32, to: u32) -> Result<(), WriteFailure> {
        let [kind, namespace, name] = parts(group)?;
        in_time(async { self.writer(kind, namespace, false).await?.scale(name, |_| (from, to)).await }).await
    }

    async fn delete(&mut self, group: &str, instance: &Instance, _: Option<&Node>) -> Result<(), WriteFailure> {
        in_time(self.remove(group, instance, false)).await
    }

    async fn may_delete(&mut self, group: &str, instance: &Instance) -> Result<(), WriteFailure> {
        in_time(self.remove(group, instance, true)).await
    }

    /// An order names the size that it starts from, so of two for the same machines only one takes effect.
    fn settling_time(&self) -> Duration {
        Duration::ZERO
    }

    async fn keep(&mut self, group: &str, instance: &Instance) -> Result<(), WriteFailure> {
        let (namespace, key) = (parts(group)?[1], self.reader.delete_annotation());
        in_time(async { self.writer("Machine", namespace, false).await?.mark(instance, &key, None).await })
            .await
            .map(drop)
    }
}
