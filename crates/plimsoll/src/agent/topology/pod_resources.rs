//! A client of the kubelet's pod-resources service, `v1.PodResourcesLister`, with only the fields that are read.

use std::time::Duration;

use http::uri::PathAndQuery;
use prost::Message;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status};

const TIMEOUT: Duration = Duration::from_secs(10);

/// Connects on first use, and again after the kubelet has restarted.
pub(super) struct Kubelet(Channel);

impl Kubelet {
    pub(super) fn at(socket: &str) -> Result<Self, tonic::transport::Error> {
        let address = format!("unix://{}", socket.trim_start_matches("unix://"));
        Ok(Self(Endpoint::from_shared(address)?.timeout(TIMEOUT).connect_lazy()))
    }

    /// What the kubelet may give to containers for their own.
    pub(super) async fn allocatable(&self) -> Result<Allocatable, Status> {
        self.call("/v1.PodResourcesLister/GetAllocatableResources").await
    }

    /// What it has given.
    pub(super) async fn pods(&self) -> Result<Vec<PodResources>, Status> {
        Ok(self.call::<PodList>("/v1.PodResourcesLister/List").await?.pods)
    }

    async fn call<Reply: Message + Default + 'static>(&self, path: &'static str) -> Result<Reply, Status> {
        let mut client = tonic::client::Grpc::new(self.0.clone());
        client.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let reply = client.unary(Request::new(()), PathAndQuery::from_static(path), tonic_prost::ProstCodec::default());
        Ok(reply.await?.into_inner())
    }
}

#[derive(Message)]
pub(super) struct Allocatable {
    #[prost(message, repeated, tag = "1")]
    pub(super) devices: Vec<Devices>,
    #[prost(int64, repeated, tag = "2")]
    pub(super) cpu_ids: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    pub(super) memory: Vec<Memory>,
}

#[derive(Message)]
struct PodList {
    #[prost(message, repeated, tag = "1")]
    pods: Vec<PodResources>,
}

#[derive(Message)]
pub(super) struct PodResources {
    #[prost(string, tag = "1")]
    pub(super) name: String,
    #[prost(string, tag = "2")]
    pub(super) namespace: String,
    #[prost(message, repeated, tag = "3")]
    pub(super) containers: Vec<ContainerResources>,
}

#[derive(Message)]
pub(super) struct ContainerResources {
    #[prost(message, repeated, tag = "2")]
    pub(super) devices: Vec<Devices>,
    #[prost(int64, repeated, tag = "3")]
    pub(super) cpu_ids: Vec<i64>,
    #[prost(message, repeated, tag = "4")]
    pub(super) memory: Vec<Memory>,
}

#[derive(Message)]
pub(super) struct Devices {
    #[prost(string, tag = "1")]
    pub(super) resource: String,
    #[prost(string, repeated, tag = "2")]
    pub(super) ids: Vec<String>,
    #[prost(message, required, tag = "3")]
    pub(super) topology: Affinity,
}

/// Memory, or huge pages of one size.
#[derive(Message)]
pub(super) struct Memory {
    #[prost(string, tag = "1")]
    pub(super) resource: String,
    #[prost(uint64, tag = "2")]
    pub(super) bytes: u64,
    #[prost(message, required, tag = "3")]
    pub(super) topology: Affinity,
}

/// The NUMA zones in which something lies.
#[derive(Message)]
pub(super) struct Affinity {
    #[prost(message, repeated, tag = "1")]
    pub(super) zones: Vec<ZoneId>,
}

#[derive(Message)]
pub(super) struct ZoneId {
    #[prost(int64, tag = "1")]
    pub(super) id: i64,
}

impl Affinity {
    pub(super) fn includes(&self, zone: i64) -> bool {
        self.zones.iter().any(|listed| listed.id == zone)
    }
}
