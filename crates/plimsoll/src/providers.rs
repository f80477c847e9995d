//! The clouds that make and delete machines, behind one trait.
//!
//! To add one, implement [`Provider`] in a file here and name it in [`CloudProvider`].

mod cluster_api;
mod externalgrpc;

use futures::future::BoxFuture;
use plimsoll_api::cluster_api::{Discovery, Reader};
use plimsoll_core::engine::WriteFailure;
use plimsoll_core::nodes::{GroupOptions, Instance, Inventory};
use plimsoll_core::object::Node;
use std::env;
use std::path::PathBuf;
use std::sync::Arc;

use crate::connection::ConnectionArgs;
use crate::failure::Failure;

/// What a call to a provider comes to. An error is [`WriteFailure::Refused`] only if the call certainly changed nothing.
pub(crate) type Reply<'a, T> = BoxFuture<'a, Result<T, WriteFailure>>;

/// A source of machines. Calls come one at a time, and none is repeated before a new inventory has been read.
pub(crate) trait Provider: Send {
    /// Reads every group, and finds which of `nodes` its machines are. Writes nothing.
    ///
    /// A target size must reflect every call that has returned. A failure is an error, never an empty inventory.
    fn inventory<'a>(&'a mut self, nodes: &'a [Arc<Node>]) -> Reply<'a, Inventory>;

    /// Changes a group's target size, which was `from` when last read. Lowering it only withdraws a request for machines
    /// that do not exist.
    fn resize<'a>(&'a mut self, group: &'a str, from: u32, to: u32) -> Reply<'a, ()>;

    /// Deletes one machine, and lowers its group's target size by one.
    fn delete<'a>(&'a mut self, group: &'a str, instance: &'a Instance, node: Option<&'a Node>) -> Reply<'a, ()>;

    /// Takes back whatever an interrupted [`Self::delete`] left on a machine that is to stay after all.
    fn keep<'a>(&'a mut self, _group: &'a str, _instance: &'a Instance) -> Reply<'a, ()> {
        Box::pin(async { Ok(()) })
    }
}

/// The values of `--cloud-provider`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "lower")]
enum CloudProvider {
    /// Cluster API's MachineDeployments, MachineSets and MachinePools
    ClusterApi,
    /// A server that speaks Cluster Autoscaler's externalgrpc protocol
    ExternalGrpc,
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
}

impl ProviderArgs {
    pub(crate) fn is_given(&self) -> bool {
        self.cloud_provider.is_some()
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
    ) -> Result<Option<Box<dyn Provider>>, Failure> {
        Ok(match self.cloud_provider {
            None => None,
            Some(CloudProvider::ClusterApi) => {
                Some(Box::new(cluster_api::ClusterApi::new(self, cluster, options).await?))
            }
            Some(CloudProvider::ExternalGrpc) => Some(Box::new(externalgrpc::ExternalGrpc::new(self, options)?)),
        })
    }
}
