//! Any server that speaks Cluster Autoscaler's externalgrpc protocol, as a provider.

mod config;
mod convert;
mod wire;

use async_trait::async_trait;
use backon::Retryable;
use futures::future::join_all;
use jiff::Timestamp;
use plimsoll_core::engine::WriteFailure;
use plimsoll_core::nodes::{GroupOptions, Instance, InstanceState, Inventory, NodeGroup};
use plimsoll_core::object::{Name, Node};
use prost::Message;
use rustc_hash::FxHashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;
use tonic::transport::Channel;
use tonic::{Code, ConnectError, Request, Status};

use super::{Provider, ProviderArgs, RETRIES};
use crate::failure::Failure;

const SERVICE: &str = "clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider";

pub(super) struct ExternalGrpc {
    channel: Channel,
    timeout: Duration,
    options: GroupOptions,
    gpu_label: Option<Name>,
}

impl ExternalGrpc {
    pub(super) fn new(args: &ProviderArgs, options: GroupOptions) -> Result<Self, Failure> {
        let needed = || Failure::bad_input("--cloud-provider=externalgrpc needs --cloud-config FILE");
        let (channel, timeout) = config::connect(args.cloud_config.as_deref().ok_or_else(needed)?)?;
        Ok(Self { channel, timeout, options, gpu_label: None })
    }

    async fn call<R: Message + Default + 'static>(
        &self,
        rpc: &str,
        message: impl Message + 'static,
    ) -> Result<R, Status> {
        let mut client = tonic::client::Grpc::new(self.channel.clone());
        client.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let path = format!("/{SERVICE}/{rpc}").try_into().map_err(|_| Status::internal("invalid path"))?;
        let mut request = Request::new(message);
        request.set_timeout(self.timeout);
        Ok(client.unary(request, path, tonic_prost::ProstCodec::default()).await?.into_inner())
    }

    /// Makes a call that changes something. It is repeated only while it has provably not left this process.
    async fn write(&self, rpc: &str, message: impl Message + Clone + 'static) -> Result<(), WriteFailure> {
        (|| self.call(rpc, message.clone())).retry(RETRIES).when(was_not_sent).await.map_err(failure)
    }

    /// Makes a call that a server need not implement.
    async fn optional<R>(&self, rpc: &str, message: impl Message + 'static) -> Result<Option<R>, Status>
    where
        R: Message + Default + 'static,
    {
        match self.call(rpc, message).await {
            Err(status) if is_unimplemented(&status) => Ok(None),
            reply => reply.map(Some),
        }
    }

    async fn read(&mut self, nodes: &[Arc<Node>]) -> Result<Inventory, Status> {
        self.call::<()>("Refresh", ()).await?;
        if self.gpu_label.is_none() {
            let reply = self.optional::<wire::GpuLabel>("GPULabel", ()).await?;
            self.gpu_label = Some(reply.unwrap_or_default().label.into());
        }
        let listed = self.call::<wire::Groups>("NodeGroups", ()).await?.node_groups;
        let by_id = nodes.iter().filter(|node| !node.provider_id.is_empty()).map(|node| (&*node.provider_id, &**node));
        let by_id: FxHashMap<_, _> = by_id.collect();
        let groups = join_all(listed.iter().map(|group| self.group(group, &by_id))).await;

        let mut inventory =
            Inventory { gpu_label: self.gpu_label.clone().filter(|label| !label.is_empty()), ..Inventory::default() };
        for (listed, group) in listed.iter().zip(groups) {
            match group {
                Ok(group) => inventory.groups.push(group),
                Err(status) => {
                    tracing::warn!("reading the node group {:?}: {}", listed.id, failure(status));
                    inventory.unreadable.push(listed.id.as_str().into());
                }
            }
        }
        Ok(inventory)
    }

    async fn group(&self, group: &wire::Group, nodes: &FxHashMap<&str, &Node>) -> Result<NodeGroup, Status> {
        let id = || wire::GroupId { id: group.id.clone() };
        let size = |size: i32| u32::try_from(size).map_err(|_| Status::out_of_range(format!("a size is {size}")));
        let target_size = size(self.call::<wire::TargetSize>("NodeGroupTargetSize", id()).await?.target_size)?;
        let listed = self.call::<wire::Instances>("NodeGroupNodes", id()).await?.instances;
        let member = listed.iter().find_map(|instance| nodes.get(&*instance.id).copied());
        let instance = |listed: wire::Instance| Instance {
            node: nodes.get(&*listed.id).map(|node| node.name().clone()),
            state: listed.status.map_or(InstanceState::Alive, Into::into),
            id: listed.id.into(),
        };
        // Without a template or a price the group is still of use, and its size still counts.
        let template = self.optional::<wire::Template>("NodeGroupTemplateNodeInfo", id()).await;
        let template = template
            .and_then(|reply| reply.and_then(|reply| reply.node.or(reply.old_node)).map(Node::try_from).transpose());
        let template = tolerate(template, "template", &group.id);
        let hourly_price = match member.or(template.as_ref()) {
            Some(node) => tolerate(self.price(node).await, "price", &group.id),
            None => None,
        };
        let request = wire::OptionsRequest { id: group.id.clone(), defaults: Some(self.options.into()) };
        let options = self.optional::<wire::OptionsReply>("NodeGroupGetOptions", request).await?;
        let options = options.and_then(|reply| reply.options);
        // A group that must be all or nothing is left at its size, since Plimsoll would scale it by parts.
        let fixed = options.as_ref().is_some_and(|options| options.zero_or_max).then_some(target_size);
        Ok(NodeGroup {
            id: group.id.as_str().into(),
            min_size: fixed.unwrap_or(size(group.min_size)?),
            max_size: fixed.unwrap_or(size(group.max_size)?),
            target_size,
            template: template.map(Arc::new),
            hourly_price,
            instances: listed.into_iter().map(instance).collect(),
            options: options.map(|options| options.or(self.options)),
            ..NodeGroup::default()
        })
    }

    async fn price(&self, node: &Node) -> Result<Option<f64>, Status> {
        let now = Timestamp::now().as_second();
        let [start, end] = [now, now + 3600].map(|seconds| Some(wire::Seconds { seconds, nanos: 0 }));
        let request = wire::PriceRequest { node: Some(node.into()), old_start: start, old_end: end, start, end };
        let reply = self.optional::<wire::Price>("PricingNodePrice", request).await?;
        Ok(reply.map(|reply| reply.price).filter(|price| price.is_finite() && *price >= 0.0))
    }
}

fn tolerate<T>(reply: Result<Option<T>, Status>, what: &str, group: &str) -> Option<T> {
    reply.unwrap_or_else(|status| {
        tracing::warn!("reading the {what} of node group {group:?}: {}", failure(status));
        None
    })
}

/// A Go server that returns Cluster Autoscaler's own `ErrNotImplemented` sends it with the code Unknown.
fn is_unimplemented(status: &Status) -> bool {
    let says_so = || ["not implemented", "unimplemented"].iter().any(|it| status.message().to_lowercase().contains(it));
    status.code() == Code::Unimplemented || (status.code() == Code::Unknown && says_so())
}

fn causes(status: &Status) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(status.source(), |&cause| cause.source())
}

fn was_not_sent(status: &Status) -> bool {
    causes(status).any(|cause| cause.is::<ConnectError>())
}

/// A status that the server chose is its last word. After a timeout or a broken connection it may still be at work.
fn failure(status: Status) -> WriteFailure {
    let cause = causes(&status).last().map(|cause| format!(": {cause}")).unwrap_or_default();
    let message = format!("{:?}: {}{cause}", status.code(), status.message());
    let cut_short = matches!(status.code(), Code::DeadlineExceeded | Code::Cancelled | Code::Unavailable);
    let may_be_at_work = (cut_short || status.source().is_some()) && !was_not_sent(&status);
    if may_be_at_work { WriteFailure::Unknown(message) } else { WriteFailure::Refused(message) }
}

#[async_trait]
impl Provider for ExternalGrpc {
    async fn inventory(&mut self, nodes: &[Arc<Node>]) -> Result<Inventory, WriteFailure> {
        self.read(nodes).await.map_err(failure)
    }

    async fn resize(&mut self, group: &str, from: u32, to: u32) -> Result<(), WriteFailure> {
        let rpc = if to > from { "NodeGroupIncreaseSize" } else { "NodeGroupDecreaseTargetSize" };
        let request = wire::ResizeRequest { delta: to.wrapping_sub(from).cast_signed(), id: group.into() };
        self.write(rpc, request).await
    }

    async fn delete(&mut self, group: &str, instance: &Instance, node: Option<&Node>) -> Result<(), WriteFailure> {
        let id = instance.id.to_string();
        let unregistered = || wire::NodeRef { provider_id: id.clone(), name: id.clone(), ..Default::default() };
        let request =
            wire::DeleteNodesRequest { nodes: vec![node.map_or_else(unregistered, Into::into)], id: group.into() };
        self.write("NodeGroupDeleteNodes", request).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_order_that_finds_no_server_is_known_not_to_have_been_sent() {
        // A port that is held and not listened on refuses every connection.
        let deaf = tokio::net::TcpSocket::new_v4().unwrap();
        deaf.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = format!("http://{}", deaf.local_addr().unwrap());
        let channel = Channel::from_shared(address).unwrap().connect_lazy();
        let provider = ExternalGrpc {
            channel,
            timeout: Duration::from_secs(5),
            options: GroupOptions::default(),
            gpu_label: None,
        };
        let status = provider.call::<()>("NodeGroupIncreaseSize", ()).await.unwrap_err();
        assert!(was_not_sent(&status) && matches!(failure(status), WriteFailure::Refused(_)));
        assert!(matches!(failure(Status::unavailable("the cloud is down")), WriteFailure::Unknown(_)));
    }
}
