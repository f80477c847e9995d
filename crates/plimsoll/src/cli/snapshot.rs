//! `plimsoll snapshot`.

use jiff::Timestamp;
use plimsoll_api::karpenter;
use plimsoll_api::kinds::{RESOURCES, Resource};
use plimsoll_api::snapshot::Snapshot;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::connection::ConnectionArgs;
use crate::failure::Failure;
use crate::live::{self, ApiError, ApiServer, Call, RawSink};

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

/// Print the live cluster as input for -f
///
/// Only the fields that Plimsoll decides on are kept: no Secrets, environment values or commands, and annotations only
/// under the prefixes that it reads. Names, labels and image names are among those fields.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  plimsoll snapshot > cluster.json
  plimsoll plan -f cluster.json -f new-service.yaml
  plimsoll explain pod/web-0 -n shop -f cluster.json")]
pub(super) struct Args {
    #[command(flatten)]
    connection: ConnectionArgs,
}

/// Prints nothing until all is read, since part of a cluster would pass for a whole one.
pub(super) async fn run(args: &Args) -> Result<(), Failure> {
    let api = ApiServer::connect(&args.connection).await?;
    let mut snapshot = Snapshot::new(Timestamp::now());
    for resource in RESOURCES.iter().filter(|resource| resource.profile_names.is_empty()) {
        live::list(&api, resource, &mut snapshot).await.map_err(Failure::other)?;
    }
    for (kind, plural, versions) in EXTRAS {
        match list_extra(&api, plural, versions).await {
            Ok(Some((version, items))) => items.iter().for_each(|item| add(&mut snapshot, version, kind, item)),
            Ok(None) => {}
            Err(error) => eprintln!("note: the snapshot has no {kind}: {error}"),
        }
    }
    super::print(|out| write!(out, "{snapshot}"))
}

/// The items in the first of these versions that is served.
async fn list_extra(
    api: &ApiServer,
    plural: &'static str,
    versions: &[&'static str],
) -> Result<Option<(&'static str, Vec<Box<RawValue>>)>, ApiError> {
    #[derive(Deserialize)]
    struct List {
        items: Option<Vec<Box<RawValue>>>,
    }
    for version in versions {
        match api.fetch::<List>(Call::read("list", plural, &format!("/apis/{version}/{plural}"))).await {
            Err(error) if error.status == Some(404) => {}
            list => return Ok(Some((version, list?.items.unwrap_or_default()))),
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
