//! The clouds that make and delete machines, behind one trait.
//!
//! To build one in, implement [`Provider`] in a file here and name it in [`CloudProvider`].

mod cluster_api;
mod externalgrpc;
mod karpenter;

use async_trait::async_trait;
use backon::ExponentialBuilder;
use plimsoll_api::cluster_api::{Discovery, Reader};
use plimsoll_core::engine::WriteFailure;
use plimsoll_core::nodes::{Expander, GroupOptions, Instance, Inventory, Settings};
use plimsoll_core::object::{Name, Node};
use std::env;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::connection::ConnectionArgs;
use crate::failure::Failure;
use crate::flags::{MachineFlags, Switch};
pub(crate) use karpenter::list_pools;

/// How a request that is safe to repeat outlasts a passing error: six more tries, over about six seconds.
pub(crate) const RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_times(6);

/// A source of machines. Calls come one at a time, and none is repeated before a new inventory has been read.
///
/// Each call must bound its own time, and fail with [`WriteFailure::Refused`] only if it certainly changed nothing.
#[async_trait]
pub trait Provider: Send {
    /// Reads every group, and finds which of `nodes` its machines are. Writes nothing.
    ///
    /// A target size must reflect every call that has returned. A failure is an error, never an empty inventory.
    async fn inventory(&mut self, nodes: &[Arc<Node>]) -> Result<Inventory, WriteFailure>;

    /// Changes a group's target size, which was `from` when last read. Lowering it only withdraws a request for machines
    /// that do not exist.
    async fn resize(&mut self, group: &str, from: u32, to: u32) -> Result<(), WriteFailure>;

    /// As [`Self::resize`], where new machines may also be of these instance types of the group's pool.
    async fn order(&mut self, group: &str, from: u32, to: u32, _alternatives: &[Name]) -> Result<(), WriteFailure> {
        self.resize(group, from, to).await
    }

    /// Deletes one machine, and lowers its group's target size by one.
    async fn delete(&mut self, group: &str, instance: &Instance, node: Option<&Node>) -> Result<(), WriteFailure>;

    /// Finds out whether [`Self::delete`] would be allowed, and changes nothing. It is asked before a node is drained.
    async fn may_delete(&mut self, _group: &str, _instance: &Instance) -> Result<(), WriteFailure> {
        Ok(())
    }

    /// How long after an order of unknown outcome another could still buy the same machines again. When the record of
    /// orders is lost, nothing is done for this long.
    fn settling_time(&self) -> Duration {
        Duration::from_mins(2)
    }

    /// Takes back whatever an interrupted [`Self::delete`] left on a machine that is to stay after all.
    async fn keep(&mut self, _group: &str, _instance: &Instance) -> Result<(), WriteFailure> {
        Ok(())
    }
}

/// Makes the provider of a program that brings its own.
pub(crate) type OwnProvider = fn() -> Box<dyn Provider>;

/// The values of `--cloud-provider`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "lower")]
enum CloudProvider {
    /// Cluster API's MachineDeployments, MachineSets and MachinePools
    ClusterApi,
    /// A server that speaks Cluster Autoscaler's externalgrpc protocol
    ExternalGrpc,
    /// The NodePools that have been handed over; see `plimsoll hand-over`
    Karpenter,
}

/// Flags that choose a provider.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Node provider")]
pub(crate) struct ProviderArgs {
    /// Where nodes come from
    #[arg(long, value_name = "NAME")]
    cloud_provider: Option<CloudProvider>,

    /// For externalgrpc, its YAML settings. For clusterapi, a kubeconfig of the management cluster [default: this cluster]
    #[arg(long, value_name = "FILE", requires = "cloud_provider")]
    cloud_config: Option<PathBuf>,

    /// Manage only the groups that match clusterapi:namespace=NAME,clusterName=NAME,LABEL=VALUE. Repeatable
    #[arg(long, value_name = "RULE")]
    node_group_auto_discovery: Vec<Discovery>,

    /// Choose and replace nodes by externalgrpc's prices. Many servers report placeholders
    #[arg(long, switch = false)]
    trust_provider_prices: bool,

    #[command(flatten)]
    pub(crate) machines: MachineFlags,

    /// Stands in where --cloud-provider is not given.
    #[arg(skip)]
    pub(crate) own: Option<OwnProvider>,
}

impl ProviderArgs {
    pub(crate) fn is_given(&self) -> bool {
        self.cloud_provider.is_some() || self.own.is_some()
    }

    /// The settings to use with the provider's groups. Prices that the operator has not vouched for replace no node, and
    /// choose no group unless `--expander` says so.
    pub(crate) fn restrain(&self, mut settings: Settings) -> Settings {
        if self.cloud_provider == Some(CloudProvider::ExternalGrpc) && !self.trust_provider_prices {
            settings.down.min_replacement_saving = 1.0;
            if settings.up.expanders.is_empty() {
                settings.up.expanders.push(Expander::LeastWaste);
            }
        }
        settings
    }

    /// How Cluster API's objects are read, from a cluster or from files. The variables are Cluster Autoscaler's.
    pub(crate) fn cluster_api_reader(&self, options: GroupOptions) -> Reader {
        let defaults = Reader::default();
        Reader {
            group: env::var("CAPI_GROUP").unwrap_or(defaults.group),
            default_arch: env::var("CAPI_SCALE_ZERO_DEFAULT_ARCH").unwrap_or(defaults.default_arch),
            discovery: self.node_group_auto_discovery.clone(),
            options,
        }
    }

    /// Sets up the chosen provider without calling it. `options` are those of a group that has none of its own.
    pub(crate) async fn provider(
        &self,
        cluster: &ConnectionArgs,
        options: GroupOptions,
        pools: &plimsoll_api::karpenter::Reader,
    ) -> Result<Option<Box<dyn Provider>>, Failure> {
        Ok(match self.cloud_provider {
            None => self.own.map(|new| new()),
            Some(CloudProvider::ClusterApi) => {
                Some(Box::new(cluster_api::ClusterApi::new(self, cluster, options).await?))
            }
            Some(CloudProvider::ExternalGrpc) => Some(Box::new(externalgrpc::ExternalGrpc::new(self, options)?)),
            Some(CloudProvider::Karpenter) => Some(Box::new(karpenter::Karpenter::new(cluster.client().await?, pools))),
        })
    }
}
