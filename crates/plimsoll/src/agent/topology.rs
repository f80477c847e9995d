//! Publishing the node's NodeResourceTopology, from sysfs and the kubelet's pod-resources socket.

mod hardware;
mod pod_resources;
mod zones;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use itertools::Itertools;
use plimsoll_api::crds::topology::{Attribute, FINGERPRINT_ATTRIBUTE, POLICY_ATTRIBUTE, SCOPE_ATTRIBUTE, Topology};
use plimsoll_core::numa::fingerprint;
use plimsoll_core::object::{Name, Node, ObjectKey};
use plimsoll_core::units::Millicores;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;

use super::view::View;
use super::{CustomKind, HostArgs, Trouble, apply_for_node};
use crate::failure::{Context, Failure};
use crate::live::{ApiError, ApiServer};
use pod_resources::{Kubelet, PodResources};

const KIND: CustomKind = CustomKind {
    api_version: "topology.node.k8s.io/v1alpha2",
    name: "NodeResourceTopology",
    plural: "noderesourcetopologies",
};
/// The kubelet announces nothing, so it is asked this often, and whenever a pod changes.
const POLL_PERIOD: Duration = Duration::from_secs(15);
/// Lets a burst of changes become one write.
const SETTLE: Duration = Duration::from_millis(500);
/// An unchanged object is written again this often, in case it was deleted.
const REWRITE_PERIOD: Duration = Duration::from_secs(300);

/// The cores that each pod holds exclusively.
pub(super) type PinnedCpus = FxHashMap<ObjectKey, Millicores>;

/// How the kubelet aligns pods. The pod-resources service does not say.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "NUMA topology")]
pub(crate) struct TopologyArgs {
    /// Leave the NodeResourceTopology to another exporter
    #[arg(long)]
    no_topology: bool,

    /// The kubelet's configuration, for its topology manager policy and scope
    #[arg(long, value_name = "FILE", default_value = "/var/lib/kubelet/config.yaml")]
    kubelet_config_file: PathBuf,

    /// The kubelet's policy, in place of that file's
    #[arg(long, value_name = "POLICY", value_parser = ["none", "best-effort", "restricted", "single-numa-node"])]
    topology_manager_policy: Option<String>,

    /// The kubelet's scope, in place of that file's
    #[arg(long, value_name = "SCOPE", value_parser = ["container", "pod"])]
    topology_manager_scope: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct KubeletConfiguration {
    topology_manager_policy: Option<String>,
    topology_manager_scope: Option<String>,
}

#[derive(Debug, thiserror::Error)]
enum ExportError {
    #[error("asking the kubelet's pod-resources socket: {}", .0.message())]
    Kubelet(#[from] tonic::Status),
    #[error("reading the NUMA zones from sysfs: {0}")]
    Hardware(#[from] io::Error),
    #[error("reading {} (see --kubelet-config-file and --topology-manager-policy): {}", .0.display(), .1)]
    Configuration(PathBuf, String),
    #[error("its definition is not installed; `plimsoll crds` prints it")]
    NoDefinition,
    #[error(transparent)]
    Write(#[from] ApiError),
}

pub(super) struct Exporter {
    args: TopologyArgs,
    sysfs: PathBuf,
    kubelet: Kubelet,
    /// What was last written, for the node of which uid, and when.
    written: Option<(Topology, Name, Instant)>,
}

impl Exporter {
    pub(super) fn new(args: &TopologyArgs, host: &HostArgs) -> Result<Self, Failure> {
        let kubelet = Kubelet::at(&host.podresources_socket).or_bad_input("checking --podresources-socket")?;
        Ok(Self { args: args.clone(), sysfs: host.sysfs.clone(), kubelet, written: None })
    }

    pub(super) async fn run(
        mut self,
        api: ApiServer,
        mut view: watch::Receiver<View>,
        pinned: watch::Sender<PinnedCpus>,
    ) {
        let mut kubelet_trouble = Trouble::new("neither pinned cores nor the NUMA topology are known");
        let mut trouble = Trouble::new("the NodeResourceTopology is not published");
        loop {
            let _ = tokio::time::timeout(POLL_PERIOD, view.changed()).await;
            tokio::time::sleep(SETTLE).await;
            let Some(node) = view.borrow_and_update().complete().map(|(node, _)| node.clone()) else { continue };
            let Some(mut pods) = kubelet_trouble.check(self.kubelet.pods().await.map_err(ExportError::from)) else {
                continue;
            };
            // Before 1.34 the kubelet also lists pods that have finished.
            pods.retain(|pod| view.borrow().has_pod(&key(pod)));
            pinned.send_replace(pods.iter().map(|pod| (key(pod), pinned_cpu(pod))).collect());
            if !self.args.no_topology {
                trouble.check(self.export(&api, &node, &pods).await);
            }
        }
    }

    async fn export(&mut self, api: &ApiServer, node: &Node, pods: &[PodResources]) -> Result<(), ExportError> {
        let held = pods.iter().flat_map(|pod| &pod.containers).collect_vec();
        let [policy, scope] = self.policy_and_scope()?;
        let pods_seen = fingerprint(&pods.iter().map(key).collect_vec()).into();
        let attributes = [(POLICY_ATTRIBUTE, policy), (SCOPE_ATTRIBUTE, scope), (FINGERPRINT_ATTRIBUTE, pods_seen)];
        let topology = Topology {
            attributes: attributes.map(|(name, value)| Attribute { name: name.to_owned(), value }).into(),
            zones: zones::describe(&hardware::zones(&self.sysfs)?, &self.kubelet.allocatable().await?, &held),
            ..Topology::default()
        };
        let is_current = |(written, uid, at): &(Topology, Name, Instant)| {
            *written == topology && *uid == node.meta.uid && at.elapsed() < REWRITE_PERIOD
        };
        if !self.written.as_ref().is_some_and(is_current) {
            let applied = apply_for_node(api, &KIND, node, json!(topology)).await;
            applied
                .map_err(|error| if error.status == Some(404) { ExportError::NoDefinition } else { error.into() })?;
            self.written = Some((topology, node.meta.uid.clone(), Instant::now()));
        }
        Ok(())
    }

    /// Read every time, since the kubelet may restart with other settings while the agent runs.
    fn policy_and_scope(&self) -> Result<[String; 2], ExportError> {
        let TopologyArgs {
            kubelet_config_file: path,
            topology_manager_policy: policy,
            topology_manager_scope: scope,
            ..
        } = &self.args;
        let file = match read_configuration(path) {
            Err(_) if policy.is_some() => KubeletConfiguration::default(),
            file => file.map_err(|cause| ExportError::Configuration(path.clone(), cause))?,
        };
        let choose = |flag: &Option<String>, file: Option<String>, default: &str| {
            flag.clone().or(file).unwrap_or_else(|| default.into())
        };
        Ok([
            choose(policy, file.topology_manager_policy, "none"),
            choose(scope, file.topology_manager_scope, "container"),
        ])
    }
}

fn read_configuration(path: &Path) -> Result<KubeletConfiguration, String> {
    let text = fs::read_to_string(path).map_err(|error| error.to_string())?;
    // The parser's own message quotes the file, which can hold credentials.
    serde_saphyr::from_str(&text).map_err(|_| "it is not a KubeletConfiguration in YAML or JSON".to_owned())
}

fn key(pod: &PodResources) -> ObjectKey {
    ObjectKey::new(&pod.namespace, &pod.name)
}

fn pinned_cpu(pod: &PodResources) -> Millicores {
    Millicores(1000 * pod.containers.iter().flat_map(|container| &container.cpu_ids).unique().count() as i64)
}
