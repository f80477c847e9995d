//! The messages of `clusterautoscaler.cloudprovider.v1.externalgrpc`, with only the fields that Plimsoll uses.
//!
//! Messages with the same fields share one type. Cluster Autoscaler 1.35 replaced the fields that embedded Kubernetes
//! types; both generations are sent, and the newer is read first.

use prost::Message;
use std::collections::BTreeMap;

#[derive(Clone, PartialEq, Message)]
pub(super) struct GroupId {
    #[prost(string, tag = "1")]
    pub id: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Groups {
    #[prost(message, repeated, tag = "1")]
    pub node_groups: Vec<Group>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Group {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(int32, tag = "2")]
    pub min_size: i32,
    #[prost(int32, tag = "3")]
    pub max_size: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct TargetSize {
    #[prost(int32, tag = "1")]
    pub target_size: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ResizeRequest {
    #[prost(int32, tag = "1")]
    pub delta: i32,
    #[prost(string, tag = "2")]
    pub id: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct DeleteNodesRequest {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<NodeRef>,
    #[prost(string, tag = "2")]
    pub id: String,
}

/// `ExternalGrpcNode`.
#[derive(Clone, PartialEq, Message)]
pub(super) struct NodeRef {
    #[prost(string, tag = "1")]
    pub provider_id: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "4")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Instances {
    #[prost(message, repeated, tag = "1")]
    pub instances: Vec<Instance>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Instance {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub status: Option<InstanceStatus>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct InstanceStatus {
    #[prost(enumeration = "InstanceState", tag = "1")]
    pub state: i32,
    #[prost(message, optional, tag = "2")]
    pub error: Option<InstanceError>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(super) enum InstanceState {
    Unspecified = 0,
    Running = 1,
    Creating = 2,
    Deleting = 3,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct InstanceError {
    #[prost(string, tag = "1")]
    pub code: String,
    #[prost(string, tag = "2")]
    pub message: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct GpuLabel {
    #[prost(string, tag = "1")]
    pub label: String,
}

/// An embedded message and its bytes are the same on the wire, so both generations decode as a [`Node`].
#[derive(Clone, PartialEq, Message)]
pub(super) struct Template {
    #[prost(message, optional, tag = "1")]
    pub old_node: Option<Node>,
    #[prost(message, optional, tag = "2")]
    pub node: Option<Node>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct PriceRequest {
    #[prost(message, optional, tag = "1")]
    pub node: Option<NodeRef>,
    #[prost(message, optional, tag = "2")]
    pub old_start: Option<Seconds>,
    #[prost(message, optional, tag = "3")]
    pub old_end: Option<Seconds>,
    #[prost(message, optional, tag = "4")]
    pub start: Option<Seconds>,
    #[prost(message, optional, tag = "5")]
    pub end: Option<Seconds>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Price {
    #[prost(double, tag = "1")]
    pub price: f64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct OptionsRequest {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub defaults: Option<Options>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct OptionsReply {
    #[prost(message, optional, tag = "1")]
    pub options: Option<Options>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Options {
    #[prost(double, tag = "1")]
    pub utilization_threshold: f64,
    #[prost(double, tag = "2")]
    pub gpu_utilization_threshold: f64,
    #[prost(message, optional, tag = "3")]
    pub old_unneeded_time: Option<Nanoseconds>,
    #[prost(message, optional, tag = "4")]
    pub old_unready_time: Option<Nanoseconds>,
    #[prost(message, optional, tag = "5")]
    pub old_provision_time: Option<Nanoseconds>,
    #[prost(bool, tag = "6")]
    pub zero_or_max: bool,
    #[prost(bool, tag = "7")]
    pub ignore_daemon_sets: bool,
    #[prost(message, optional, tag = "8")]
    pub unneeded_time: Option<Seconds>,
    #[prost(message, optional, tag = "9")]
    pub unready_time: Option<Seconds>,
    #[prost(message, optional, tag = "10")]
    pub provision_time: Option<Seconds>,
}

/// Protobuf's `Timestamp` and `Duration`, and Kubernetes' `Time`.
#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Seconds {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}

/// Kubernetes' `Duration`.
#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Nanoseconds {
    #[prost(int64, tag = "1")]
    pub nanoseconds: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Node {
    #[prost(message, optional, tag = "1")]
    pub metadata: Option<Metadata>,
    #[prost(message, optional, tag = "2")]
    pub spec: Option<NodeSpec>,
    #[prost(message, optional, tag = "3")]
    pub status: Option<NodeStatus>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Metadata {
    #[prost(btree_map = "string, string", tag = "11")]
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct NodeSpec {
    #[prost(message, repeated, tag = "5")]
    pub taints: Vec<Taint>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Taint {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
    #[prost(string, tag = "3")]
    pub effect: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct NodeStatus {
    #[prost(btree_map = "string, message", tag = "1")]
    pub capacity: BTreeMap<String, Quantity>,
    #[prost(btree_map = "string, message", tag = "2")]
    pub allocatable: BTreeMap<String, Quantity>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Quantity {
    #[prost(string, tag = "1")]
    pub text: String,
}
