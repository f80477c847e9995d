//! Karpenter as a provider: Plimsoll makes and deletes NodeClaims, and Karpenter launches and terminates the machines.
//!
//! NodePools are only read, and each is read again before every write, so that one that was taken back is not touched.

mod claims;

use async_trait::async_trait;
use backon::Retryable;
use jiff::Timestamp;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client};
use plimsoll_api::karpenter::{ClassRef, Objects, Offering, Reader, Scope};
use plimsoll_core::engine::WriteFailure;
use plimsoll_core::nodes::{Instance, Inventory};
use plimsoll_core::object::{Name, Node};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::timeout;

use super::{Provider, RETRIES};
use crate::live::in_background;
use claims::Claims;

const TIMEOUT: Duration = Duration::from_secs(60);
/// With a hyphen and eight digits it makes 34 characters, above which Azure would shorten a claim's name.
const LONGEST_PREFIX: usize = 25;

pub(super) struct Karpenter {
    client: Client,
    reader: Arc<Reader>,
    claims: Claims,
    class_kinds: FxHashMap<(Name, Name), ApiResource>,
    /// What has been logged.
    reported: FxHashSet<String>,
}

fn pools(client: &Client) -> Api<DynamicObject> {
    Api::all_with(client.clone(), &ApiResource::from_gvk(&GroupVersionKind::gvk("karpenter.sh", "v1", "NodePool")))
}

/// Every NodePool, as it is written.
pub(crate) async fn list_pools(client: &Client) -> Result<Vec<Value>, WriteFailure> {
    let list = || async { pools(client).list(&ListParams::default()).await };
    match list.retry(RETRIES.with_max_times(2)).when(may_pass).await {
        Ok(list) => Ok(list.iter().map(|pool| json!(pool)).collect()),
        Err(kube::Error::Api(status)) if status.code == 404 => {
            Err(WriteFailure::Refused("the cluster does not serve karpenter.sh/v1; is Karpenter installed?".into()))
        }
        Err(error) => Err(failure(error)),
    }
}

impl Karpenter {
    pub(super) fn new(client: Client, reader: &Reader) -> Self {
        Self {
            claims: Claims::new(client.clone()),
            client,
            reader: Arc::new(Reader { scope: Scope::HandedOver, ..reader.clone() }),
            class_kinds: FxHashMap::default(),
            reported: FxHashSet::default(),
        }
    }

    async fn objects(&mut self) -> Result<Objects, WriteFailure> {
        let (pools, mut classes) = (list_pools(&self.client).await?, Vec::new());
        for reference in self.reader.scope.classes(&pools) {
            match self.class(&reference).await {
                Ok(class) => classes.push(class),
                Err(error) if may_pass(&error) => return Err(failure(error)),
                Err(error) => {
                    let ClassRef { kind, name, .. } = &reference;
                    self.warn_once(format!("{kind} {name} is taken to have the default settings: {}", failure(error)));
                }
            }
        }
        Ok(Objects { pools, classes, claims: Some(self.claims.all().await?) })
    }

    async fn class(&mut self, ClassRef { group, kind, name }: &ClassRef) -> kube::Result<Value> {
        let key = (group.clone(), kind.clone());
        if !self.class_kinds.contains_key(&key) {
            let found = kube::discovery::group(&self.client, group).await?.recommended_kind(kind);
            let missing = || kube::Error::Discovery(kube::error::DiscoveryError::MissingKind(kind.to_string()));
            self.class_kinds.insert(key.clone(), found.ok_or_else(missing)?.0);
        }
        let api = Api::<DynamicObject>::all_with(self.client.clone(), &self.class_kinds[&key]);
        api.get(name).await.map(|class| json!(class))
    }

    /// A group's pool as it is now, if that is still handed over.
    async fn pool_of(&self, group: &str) -> Result<(Value, Offering), WriteFailure> {
        let offering = Offering::parse(group).ok_or_else(|| WriteFailure::Refused(format!("{group} is in no pool")))?;
        let read = || async { pools(&self.client).get(&offering.pool).await };
        let pool = json!(read.retry(RETRIES).when(may_pass).await.map_err(|error| refusal(&offering, failure(error)))?);
        self.reader.may_manage(&pool).map_err(|problem| refusal(&offering, problem))?;
        Ok((pool, offering))
    }

    async fn remove(&mut self, group: &str, instance: &Instance, params: DeleteParams) -> Result<(), WriteFailure> {
        in_time(async {
            self.pool_of(group).await?;
            self.claims.delete(&instance.id, &params).await
        })
        .await
    }

    fn warn_once(&mut self, warning: String) {
        if self.reported.insert(warning.clone()) {
            tracing::warn!("{warning}");
        }
    }
}

#[async_trait]
impl Provider for Karpenter {
    async fn inventory(&mut self, nodes: &[Arc<Node>]) -> Result<Inventory, WriteFailure> {
        let (objects, reader, nodes) = (in_time(self.objects()).await?, self.reader.clone(), nodes.to_vec());
        // Thousands of templates take long enough to hold up binding.
        let read = in_background(move || {
            let mut inventory = Inventory::default();
            (reader.add_to(&mut inventory, &objects, &nodes, Timestamp::now()), inventory)
        });
        let (sources, inventory) = read.await.map_err(|error| WriteFailure::Refused(error.to_string()))?;
        for source in sources {
            self.reader.prices.assumption(source).into_iter().for_each(|note| self.warn_once(note));
        }
        if inventory == Inventory::default() {
            self.warn_once("no NodePool has been handed over; see `plimsoll hand-over`".into());
        }
        Ok(inventory)
    }

    async fn resize(&mut self, group: &str, from: u32, to: u32) -> Result<(), WriteFailure> {
        self.order(group, from, to, &[]).await
    }

    /// A group's size is the number of its claims, so there is never a request to withdraw.
    async fn order(&mut self, group: &str, from: u32, to: u32, alternatives: &[Name]) -> Result<(), WriteFailure> {
        let (pool, offering) = in_time(self.pool_of(group)).await?;
        let prefix: String = offering.pool.chars().take(LONGEST_PREFIX).collect();
        for number in from..to {
            let name = format!("{}-{:08x}", prefix.trim_end_matches('.'), RandomState::new().hash_one(number) as u32);
            let claim = self.reader.new_claim(&pool, &name, &offering, alternatives);
            let made = in_time(self.claims.create(&claim.map_err(|problem| refusal(&offering, problem))?)).await;
            made.map_err(|error| if number == from { error } else { WriteFailure::Unknown(error.to_string()) })?;
        }
        Ok(())
    }

    async fn delete(&mut self, group: &str, instance: &Instance, _: Option<&Node>) -> Result<(), WriteFailure> {
        self.remove(group, instance, DeleteParams::default()).await
    }

    async fn may_delete(&mut self, group: &str, instance: &Instance) -> Result<(), WriteFailure> {
        self.remove(group, instance, DeleteParams::default().dry_run()).await
    }

    /// A claim is listed as soon as it is stored, and the API server gives up on a request after a minute.
    fn settling_time(&self) -> Duration {
        Duration::from_mins(1)
    }
}

fn refusal(offering: &Offering, why: impl std::fmt::Display) -> WriteFailure {
    WriteFailure::Refused(format!("NodePool {}: {why}", offering.pool))
}

fn may_pass(error: &kube::Error) -> bool {
    match error {
        kube::Error::Api(status) => status.code == 429 || status.code >= 500,
        other => !matches!(other, kube::Error::Discovery(_)),
    }
}

fn failure(error: kube::Error) -> WriteFailure {
    match error {
        kube::Error::Api(status) if (400..500).contains(&status.code) => WriteFailure::Refused(status.message),
        kube::Error::Api(status) => WriteFailure::Unknown(status.message),
        other => WriteFailure::Unknown(other.to_string()),
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, WriteFailure>>) -> Result<T, WriteFailure> {
    let late = |_| Err(WriteFailure::Unknown("the API server did not answer in time".into()));
    timeout(TIMEOUT, call).await.unwrap_or_else(late)
}
