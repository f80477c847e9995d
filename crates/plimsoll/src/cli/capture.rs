//! Reading a whole cluster into a snapshot.

use jiff::Timestamp;
use plimsoll_api::karpenter;
use plimsoll_api::kinds::{RESOURCES, Resource};
use plimsoll_api::snapshot::Snapshot;
use serde_json::value::RawValue;

use super::listing::list;
use crate::failure::Failure;
use crate::live::{self, ApiError, ApiServer, RawSink};

const METRICS: &[&str] = &["metrics.k8s.io/v1beta1"];
const CLUSTER_API: &[&str] = &["cluster.x-k8s.io/v1beta2", "cluster.x-k8s.io/v1beta1"];

/// What a plan can do without: load and node groups. Each has its kind, its plural and its versions.
const EXTRAS: [(&str, &str, &[&str]); 11] = [
    ("NodeMetrics", "nodes", METRICS),
    ("PodMetrics", "pods", METRICS),
    ("Cluster", "clusters", CLUSTER_API),
    ("MachineDeployment", "machinedeployments", CLUSTER_API),
    ("MachineSet", "machinesets", CLUSTER_API),
    ("MachinePool", "machinepools", CLUSTER_API),
    ("Machine", "machines", CLUSTER_API),
    ("NodePool", "nodepools", &[karpenter::API_VERSION]),
    ("NodeClaim", "nodeclaims", &[karpenter::API_VERSION]),
    ("EC2NodeClass", "ec2nodeclasses", &["karpenter.k8s.aws/v1"]),
    ("AKSNodeClass", "aksnodeclasses", &["karpenter.azure.com/v1beta1"]),
];

/// A kind that a snapshot lacks.
pub(super) struct Omission {
    pub(super) kind: &'static str,
    pub(super) plural: &'static str,
    /// Whether it is one of [`EXTRAS`]. Any other was forbidden.
    pub(super) is_extra: bool,
    pub(super) error: ApiError,
}

/// All that this account may read.
pub(super) async fn take(api: &ApiServer) -> Result<(Snapshot, Vec<Omission>), Failure> {
    let (mut snapshot, mut omissions) = (Snapshot::new(Timestamp::now()), Vec::new());
    for resource in RESOURCES.iter().filter(|resource| resource.profile_names.is_empty()) {
        match live::list(api, resource, &mut snapshot).await {
            Err(error) if error.status == Some(403) => {
                omissions.push(Omission { kind: resource.name, plural: resource.plural, is_extra: false, error });
            }
            listed => drop(listed.map_err(Failure::other)?),
        }
    }
    for (kind, plural, versions) in EXTRAS {
        match list_extra(api, plural, versions).await {
            Ok(Some((version, items))) => items.iter().for_each(|item| add(&mut snapshot, version, kind, item)),
            Ok(None) => {}
            Err(error) => omissions.push(Omission { kind, plural, is_extra: true, error }),
        }
    }
    Ok((snapshot, omissions))
}

/// The items in the first of these versions that is served.
async fn list_extra(
    api: &ApiServer,
    plural: &'static str,
    versions: &[&'static str],
) -> Result<Option<(&'static str, Vec<Box<RawValue>>)>, ApiError> {
    for version in versions {
        if let Some(items) = list(api, None, version, plural).await? {
            return Ok(Some((version, items)));
        }
    }
    Ok(None)
}

fn add(snapshot: &mut Snapshot, api_version: &str, kind: &str, item: &RawValue) {
    if let Err(problem) = snapshot.add(api_version, kind, item.get()) {
        eprintln!("warning: a {kind} is left out: {problem}");
    }
}

impl RawSink for Snapshot {
    async fn take(&mut self, resource: &Resource, api_version: &str, item: &RawValue) {
        add(self, api_version, resource.name, item);
    }
}
