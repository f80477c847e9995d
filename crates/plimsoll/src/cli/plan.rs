//! `plimsoll plan`.

use itertools::Itertools;
use jiff::Timestamp;
use plimsoll_api::kinds::RESOURCES;
use plimsoll_api::manifests::{self, Document};
use plimsoll_api::node_groups::{GroupFiles, PRIORITIES_CONFIG_MAP, priorities};
use plimsoll_core::cluster::Cluster;
use plimsoll_core::engine::Input;
use plimsoll_core::load::LoadReport;
use plimsoll_core::nodes::{Expander, Inventory, Priorities};
use plimsoll_core::object::ObjectKey;
use plimsoll_core::scheduling::Profiles;
use std::path::PathBuf;

use super::Output;
use super::config::ConfigArgs;
use super::lent::LentResourceArgs;
use super::node_flags::NodeFlags;
use crate::connection::ConnectionArgs;
use crate::failure::{Context, Failure};
use crate::live::{self, ApiServer, config_map};
use crate::load::{self, Feed};
use crate::plan::{Planner, nodes::Groups, table};
use crate::providers::ProviderArgs;

/// Show what would happen now, without changing anything
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  plimsoll plan                                   The live cluster's pending pods
  plimsoll plan -f cluster.yaml -f manifests/     A dump, plus what you are about to apply
  helm template shop ./chart | plimsoll plan -f cluster.yaml -f -")]
pub(super) struct Args {
    /// Manifests or a `kubectl get` dump: a file, a folder, or - for stdin [default: the live cluster]
    #[arg(short, long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,

    /// List only this namespace's pods. Objects in files that name no namespace get this one
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    #[command(flatten)]
    config: ConfigArgs,

    /// Node load, as a saved reply of load-watcher [default: NodeMetrics among the files, or the live sources]
    #[arg(long, value_name = "FILE")]
    load: Option<PathBuf>,

    /// The time to plan for, in RFC 3339 [default: now]
    #[arg(long, value_name = "TIME")]
    now: Option<Timestamp>,

    /// Show each feasible node's score from each plugin
    #[arg(long)]
    explain: bool,

    /// How to print the plan
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,

    #[command(flatten)]
    lent: LentResourceArgs,

    #[command(flatten)]
    connection: ConnectionArgs,

    #[command(flatten)]
    provider: ProviderArgs,

    #[command(flatten)]
    nodes: NodeFlags,
}

impl Args {
    /// Live, the provider's groups; offline, those among the files, which leave `documents`.
    async fn groups(
        &self,
        connection: &ConnectionArgs,
        cluster: &Cluster,
        documents: &mut Vec<Document>,
    ) -> Result<Option<Groups>, Failure> {
        let (settings, nodes) = (self.nodes.settings(), cluster.nodes().map(|(_, node)| node.clone()).collect_vec());
        let reader = self.provider.cluster_api_reader(settings.group);
        let files = GroupFiles::take_from(documents, &reader).map_err(Failure::bad_input)?;
        let provider =
            if self.files.is_empty() { self.provider.provider(connection, settings.group).await? } else { None };
        let mut inventory = match provider {
            Some(mut provider) => {
                let unread = |error| Failure::other(format!("cannot read the node groups: {error}"));
                provider.inventory(&nodes).await.map_err(unread)?
            }
            None => files.inventory(&reader, &nodes).map_err(Failure::bad_input)?,
        };
        for group in inventory.groups.iter().filter(|group| group.target_size > 0 && group.instances.is_empty()) {
            eprintln!(
                "note: no Machines of {:?} were found, so all its nodes are taken to be still on order",
                group.id
            );
        }
        if let Some(name) = self.nodes.narrow(&mut inventory).first() {
            return Err(Failure::bad_input(format!("--nodes: there is no group named {name:?}")));
        }
        let priorities = match files.priorities {
            _ if !self.nodes.expanders().contains(&Expander::Priority) => Priorities::default(),
            None if self.files.is_empty() => {
                let key = ObjectKey::new("kube-system", PRIORITIES_CONFIG_MAP);
                let data =
                    config_map::read(&ApiServer::connect(connection).await?, &key).await.map_err(Failure::other)?;
                priorities(&data.unwrap_or_default()).or_bad_input(format!("ConfigMap {key}"))?
            }
            table => table.ok_or_else(|| {
                Failure::bad_input(format!("--expander=priority needs the ConfigMap {PRIORITIES_CONFIG_MAP}"))
            })?,
        };
        Ok((inventory != Inventory::default()).then_some(Groups { inventory, settings, priorities }))
    }
}

pub(super) async fn run(args: &Args) -> Result<(), Failure> {
    let config = args.config.read()?;
    let (profiles, now) = (Profiles::new(config.profiles), args.now.unwrap_or_else(Timestamp::now));
    let (namespace, mut others) = (args.namespace.as_deref().unwrap_or("default"), Vec::new());
    let mut planner = Planner::new(profiles.clone(), now);
    planner.set_lent_resources(args.lent.names()?);
    let connection = args.connection.or_kubeconfig(config.kubeconfig.as_ref());
    if args.files.is_empty() {
        let api = ApiServer::connect(&connection).await?;
        for resource in RESOURCES.iter().filter(|resource| resource.matters_to(&profiles)) {
            let mut add = |input| {
                if let Input::Apply(object) = input {
                    planner.add(object);
                }
            };
            live::list(&api, resource, &mut add).await.map_err(Failure::other)?;
        }
        for feed in Feed::all(&profiles, &api)?.into_iter().filter(|_| args.load.is_none()) {
            match feed.fetch(now).await {
                Ok(report) => add_load(&mut planner, report, now),
                Err(error) => eprintln!("note: no load data from {}: {error:#}", feed.source),
            }
        }
    } else {
        others = manifests::read(&args.files, namespace, |object| planner.add(object)).map_err(Failure::bad_input)?;
    }
    if let Some(report) = load::from_files(&mut others, namespace, args.load.as_deref()).map_err(Failure::bad_input)? {
        add_load(&mut planner, report, now);
    }
    let groups = args.groups(&connection, planner.cluster(), &mut others).await?;
    note_unused(&others);

    let mut plan = planner.plan(args.explain, groups)?;
    plan.pods.retain(|pod| args.namespace.as_ref().is_none_or(|namespace| pod.namespace == *namespace));
    match args.output {
        Output::Json => super::print_json(&plan),
        Output::Table => super::print(|out| table::write(out, &plan)),
    }
}

fn add_load(planner: &mut Planner, report: LoadReport, now: Timestamp) {
    if let Some(defect) = load::defect(&report, now) {
        eprintln!("note: the load data on nodes is not used: {defect}");
    }
    planner.add_load(report);
}

fn note_unused(documents: &[Document]) {
    documents.iter().filter_map(|document| document.flaw.as_ref()).for_each(|flaw| eprintln!("warning: {flaw}"));
    if !documents.is_empty() {
        let counts = documents.iter().counts_by(|document| &document.kind).into_iter().sorted();
        let kinds = counts.map(|(kind, count)| format!("{count} {}", kind.escape_debug())).join(", ");
        eprintln!("note: skipped objects that play no part in the plan: {kinds}");
    }
}
