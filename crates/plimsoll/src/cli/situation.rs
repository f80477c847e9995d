//! Reading a cluster once, from files or from its API server, for `plan` and `explain`.

use itertools::Itertools;
use jiff::Timestamp;
use plimsoll_api::karpenter::{self, Scope};
use plimsoll_api::kinds::RESOURCES;
use plimsoll_api::manifests::{self, Document};
use plimsoll_api::node_groups::{GroupFiles, PRIORITIES_CONFIG_MAP, priorities};
use plimsoll_api::snapshot;
use plimsoll_core::cluster::Cluster;
use plimsoll_core::engine::Input;
use plimsoll_core::load::LoadReport;
use plimsoll_core::nodes::{Expander, Inventory, Priorities};
use plimsoll_core::object::{Object, ObjectKey};
use plimsoll_core::scheduling::Profiles;
use std::path::PathBuf;

use super::config::ConfigArgs;
use crate::connection::ConnectionArgs;
use crate::explain::Source;
use crate::failure::{Context, Failure};
use crate::flags::{LentResourceArgs, NodeFlags};
use crate::live::{self, ApiServer, config_map};
use crate::load::{self, Feed};
use crate::plan::{Planner, nodes::Groups};
use crate::providers::ProviderArgs;

#[derive(Debug, clap::Args)]
pub(super) struct SituationArgs {
    /// Manifests, a snapshot or a `kubectl get` dump: a file, a folder, or - for stdin [default: the live cluster]
    #[arg(short, long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,

    /// The namespace to answer for. Objects in files that name no namespace get this one
    #[arg(short, long, value_name = "NAME")]
    pub(super) namespace: Option<String>,

    #[command(flatten)]
    config: ConfigArgs,

    /// Node load, as a saved reply of load-watcher [default: NodeMetrics among the files, or the live sources]
    #[arg(long, value_name = "FILE")]
    load: Option<PathBuf>,

    /// The time to plan for, in RFC 3339 [default: when a snapshot among the files was taken, else now]
    #[arg(long, value_name = "TIME")]
    now: Option<Timestamp>,

    #[command(flatten)]
    lent: LentResourceArgs,

    #[command(flatten)]
    connection: ConnectionArgs,

    #[command(flatten)]
    pub(super) provider: ProviderArgs,

    #[command(flatten)]
    nodes: NodeFlags,
}

/// A cluster as it was read.
pub(super) struct Situation {
    pub(super) planner: Planner,
    pub(super) groups: Option<Groups>,
    pub(super) sources: Vec<Source>,
}

impl SituationArgs {
    /// Reads everything, and shows each object to `look` on its way.
    pub(super) async fn read(&self, mut look: impl FnMut(&Object)) -> Result<Situation, Failure> {
        let config = self.config.read()?;
        let (profiles, namespace) = (Profiles::new(config.profiles), self.namespace.as_deref().unwrap_or("default"));
        let mut planner = Planner::new(profiles.clone());
        planner.set_lent_resources(self.lent.names()?);
        let mut add = |object| {
            look(&object);
            planner.add(object);
        };
        let connection = self.connection.or_kubeconfig(config.kubeconfig.as_ref());
        let (mut others, mut load, started) = (Vec::new(), Vec::new(), Timestamp::now());
        if self.files.is_empty() {
            load = self.read_live(&ApiServer::connect(&connection).await?, &profiles, add).await?;
        } else {
            others = manifests::read(&self.files, namespace, &mut add).map_err(Failure::bad_input)?;
        }
        load.extend(load::from_files(&mut others, namespace, self.load.as_deref()).map_err(Failure::bad_input)?);

        let taken_at = snapshot::taken_at(&mut others).map_err(Failure::bad_input)?;
        let now = self.now.or(taken_at).unwrap_or(started);
        let mut sources = vec![match taken_at {
            Some(_) => Source::new("the snapshot", taken_at),
            None if self.files.is_empty() => Source::new("the live cluster", Some(started)),
            None => Source::new("the files", None),
        }];
        sources.extend(load.iter().map(|report| judge_load(report, planner.cluster(), now)));
        planner.set_time(now, load);

        let groups =
            self.groups(&connection, &config.leader_election.namespace, planner.cluster(), &mut others, now).await?;
        note_unused(&others);
        Ok(Situation { planner, groups, sources })
    }

    /// The namespace of `-n`, or else the one that kubectl would use.
    pub(super) async fn usual_namespace(&self) -> String {
        match &self.namespace {
            Some(namespace) => namespace.clone(),
            None if self.files.is_empty()
                && let Ok(config) = self.connection.config().await =>
            {
                config.default_namespace
            }
            None => "default".into(),
        }
    }

    /// Passes on every object, and returns the reports of the load sources that answer.
    async fn read_live(
        &self,
        api: &ApiServer,
        profiles: &Profiles,
        mut add: impl FnMut(Object),
    ) -> Result<Vec<LoadReport>, Failure> {
        let mut take = |input| {
            if let Input::Apply(object) = input {
                add(object);
            }
        };
        for resource in RESOURCES.iter().filter(|resource| resource.matters_to(profiles)) {
            live::list(api, resource, &mut take).await.map_err(Failure::other)?;
        }
        let mut reports = Vec::new();
        for feed in Feed::all(profiles, api)?.into_iter().filter(|_| self.load.is_none()) {
            match feed.fetch(self.now.unwrap_or_else(Timestamp::now)).await {
                Ok(report) => reports.push(report),
                Err(error) => eprintln!("note: no load data from {}: {error:#}", feed.source),
            }
        }
        Ok(reports)
    }

    /// Live, the provider's groups; offline, those among the files, which leave `documents`. The priority
    /// expander's table is in `state_namespace`, where `run` looks for it.
    async fn groups(
        &self,
        connection: &ConnectionArgs,
        state_namespace: &str,
        cluster: &Cluster,
        documents: &mut Vec<Document>,
        now: Timestamp,
    ) -> Result<Option<Groups>, Failure> {
        let (settings, nodes) = (self.nodes.settings(), cluster.nodes().map(|(_, node)| node.clone()).collect_vec());
        let reader = self.provider.cluster_api_reader(settings.group);
        let files = GroupFiles::take_from(documents, &reader).map_err(Failure::bad_input)?;
        let pool_files = karpenter::Objects::take_from(documents).map_err(Failure::bad_input)?;
        let pools = self.provider.machines.pool_reader(Scope::Annotated)?;
        let provider = if self.files.is_empty() {
            self.provider.provider(connection, settings.group, &pools).await?
        } else {
            None
        };
        let settings = if provider.is_some() { self.provider.restrain(settings) } else { settings };
        files.notes(&reader, &nodes).iter().for_each(|note| eprintln!("note: {note}"));
        let mut inventory = match provider {
            Some(mut provider) => {
                let unread = |error| Failure::other(format!("cannot read the node groups: {error}"));
                provider.inventory(&nodes).await.map_err(unread)?
            }
            None => files.inventory(&reader, &nodes).map_err(Failure::bad_input)?,
        };
        let mut sources = pools.add_to(&mut inventory, &pool_files, &nodes, now);
        sources
            .extend(self.provider.machines.for_other_groups(&pools.prices, false).price_groups(&mut inventory, &nodes));
        let assumptions = sources.into_iter().filter_map(|source| pools.prices.assumption(source)).collect_vec();
        inventory.problems.iter().for_each(|problem| eprintln!("warning: {problem}"));
        if let unmanaged @ 1.. = pool_files.pools.iter().filter(|pool| !pools.scope.covers(pool)).count() {
            eprintln!("note: {unmanaged} NodePool(s) are left to Karpenter; see `plimsoll hand-over`");
        }
        if !self.files.is_empty() && self.provider.is_given() && inventory.groups.is_empty() {
            eprintln!("note: no provider is asked when there are files, and these hold no node groups");
        }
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
                let key = ObjectKey::new(state_namespace, PRIORITIES_CONFIG_MAP);
                let data =
                    config_map::read(&ApiServer::connect(connection).await?, &key).await.map_err(Failure::other)?;
                priorities(&data.unwrap_or_default()).or_bad_input(format!("ConfigMap {key}"))?
            }
            table => table.ok_or_else(|| {
                Failure::bad_input(format!("--expander=priority needs the ConfigMap {PRIORITIES_CONFIG_MAP}"))
            })?,
        };
        Ok((inventory != Inventory::default()).then_some(Groups { inventory, settings, priorities, assumptions }))
    }
}

fn judge_load(report: &LoadReport, cluster: &Cluster, now: Timestamp) -> Source {
    let defect = load::defect(report, now)
        .or_else(|| load::mismatch(report, cluster))
        .inspect(|defect| eprintln!("note: the load data on nodes is not used: {defect}"));
    let newest = report.nodes.iter().filter_map(|reading| reading.at).max();
    Source::new(if defect.is_some() { "the nodes' load, which is not used" } else { "the nodes' load" }, newest)
}

fn note_unused(documents: &[Document]) {
    documents.iter().filter_map(|document| document.flaw.as_ref()).for_each(|flaw| eprintln!("warning: {flaw}"));
    if !documents.is_empty() {
        let counts = documents.iter().counts_by(|document| &document.kind).into_iter().sorted();
        let kinds = counts.map(|(kind, count)| format!("{count} {}", kind.escape_debug())).join(", ");
        eprintln!("note: skipped objects that play no part in the plan: {kinds}");
    }
}
