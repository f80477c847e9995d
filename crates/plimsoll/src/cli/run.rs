//! `plimsoll run`.

use itertools::Itertools;
use plimsoll_api::config::Config;
use plimsoll_api::karpenter::Scope;
use plimsoll_api::kinds::RESOURCES;
use plimsoll_core::disruption::Budget;
use plimsoll_core::engine::Engine;
use plimsoll_core::object::{Caution, ObjectKey};
use plimsoll_core::scheduling::Profiles;
use plimsoll_core::units::parse_duration;
use prometheus_client::registry::Registry;
use std::time::Duration;

use super::config::ConfigArgs;
use crate::connection::ConnectionArgs;
use crate::failure::{Context, Failure};
use crate::flags::{BudgetFlags, LentResourceArgs, NodeFlags};
use crate::live::{self, ApiServer, Call, Candidate, Driver, Health, ListenArgs, NodeSetup, STOCK_LEASE, WebhookArgs};
use crate::load::Feed;
use crate::prometheus::PrometheusFlags;
use crate::providers::ProviderArgs;

const SHORTEST_SCAN_INTERVAL: Duration = Duration::from_millis(100);
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(2);
const PROMETHEUS_TIMEOUT: Duration = Duration::from_secs(60);

/// Run the controllers against a cluster
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  plimsoll run                            Schedule the pods with `schedulerName: plimsoll`
  plimsoll run --dry-run                  Watch, and say what would be done
  plimsoll run --config scheduler.yaml    Serve the profiles of a KubeSchedulerConfiguration
  plimsoll run --cloud-provider clusterapi --cores-total 0:640
                                          Also buy and return nodes, up to 640 cores")]
pub(super) struct Args {
    /// The controllers to run [default: all that are configured]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    controllers: Vec<Controller>,

    /// Change nothing and take no lease. Log what would be done, with every pod whichever scheduler it names
    #[arg(long)]
    dry_run: bool,

    /// How much saving is given up for safety: low, medium or high. A HybridScaler's `spec.caution` overrides it
    #[arg(long, value_name = "STEP", default_value = "medium")]
    caution: Caution,

    #[command(flatten)]
    config: ConfigArgs,

    #[command(flatten)]
    listen: ListenArgs,

    #[command(flatten)]
    prometheus: PrometheusFlags,

    #[command(flatten)]
    webhook: WebhookArgs,

    #[command(flatten)]
    lent: LentResourceArgs,

    #[command(flatten)]
    connection: ConnectionArgs,

    #[command(flatten)]
    pub(super) provider: ProviderArgs,

    /// How often the node groups are read
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    scan_interval: Duration,

    #[command(flatten)]
    nodes: NodeFlags,

    #[command(flatten)]
    budget: BudgetFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
enum Controller {
    /// Place pods
    Scheduler,
    /// Set the replicas and pod sizes of HybridScalers' targets
    Workloads,
    /// Buy and return nodes; needs --cloud-provider
    Nodes,
}

impl Args {
    fn runs(&self, controller: Controller) -> bool {
        self.controllers.is_empty() || self.controllers.contains(&controller)
    }

    async fn node_setup(&self, cluster: &ConnectionArgs, namespace: &str) -> Result<Option<NodeSetup>, Failure> {
        if self.controllers.contains(&Controller::Nodes) && !self.provider.is_given() {
            return Err(Failure::bad_input("the nodes controller needs --cloud-provider"));
        }
        let pools = self.provider.machines.pool_reader(Scope::HandedOver)?;
        let provider = self.provider.provider(cluster, self.nodes.settings().group, &pools).await?;
        let Some(provider) = provider.filter(|_| self.runs(Controller::Nodes)) else { return Ok(None) };
        Ok(Some(NodeSetup {
            provider,
            flags: self.nodes.clone(),
            prices: self.provider.machines.for_other_groups(&pools.prices, true),
            settings: self.provider.restrain(self.nodes.settings()),
            scan_interval: self.scan_interval.max(SHORTEST_SCAN_INTERVAL),
            api: ApiServer::connect_without_retries(cluster).await?,
            namespace: namespace.into(),
        }))
    }

    /// Processes that do different jobs hold different Leases, and only a default scheduler holds kube-scheduler's.
    fn lease(&self, config: &Config) -> Result<ObjectKey, Failure> {
        let election = &config.leader_election;
        let is_default_scheduler = config.profiles.iter().any(|profile| profile.name() == "default-scheduler");
        let name = match election.name.as_deref() {
            name if !self.runs(Controller::Scheduler) => {
                let jobs =
                    self.controllers.iter().sorted().dedup().map(|job| format!("{job:?}").to_lowercase()).join("-");
                format!("{}-{jobs}", name.filter(|&name| name != STOCK_LEASE).unwrap_or("plimsoll"))
            }
            Some(STOCK_LEASE) if !is_default_scheduler && election.namespace == "kube-system" => {
                return Err(Failure::bad_input(
                    "leaderElection.resourceName: holding kube-scheduler's lease would stop it, and no profile \
                     serves default-scheduler in its place; choose another name",
                ));
            }
            name => name.unwrap_or(if is_default_scheduler { STOCK_LEASE } else { "plimsoll" }).to_owned(),
        };
        Ok(ObjectKey::new(election.namespace.as_str(), name))
    }
}

pub(super) async fn run(args: &Args) -> Result<(), Failure> {
    let stop = live::termination()?;
    if args.webhook.is_given() && !args.runs(Controller::Workloads) {
        return Err(Failure::bad_input("--webhook-configuration needs the workloads controller"));
    }
    let config = args.config.read()?;
    let lease = (config.leader_election.enabled && !args.dry_run).then(|| args.lease(&config)).transpose()?;
    let cluster = args.connection.or_kubeconfig(config.kubeconfig.as_ref()).writing(!args.dry_run);
    let namespace = config.leader_election.namespace.clone();
    let nodes = args.node_setup(&cluster, &namespace).await?;
    let api = ApiServer::connect(&cluster).await?;
    let prometheus = args.prometheus.connect(PROMETHEUS_TIMEOUT).or_bad_input("setting up --prometheus-address")?;

    let mut profiles = Profiles::new(config.profiles);
    if args.runs(Controller::Scheduler) && args.dry_run {
        profiles = profiles.serving_all();
    } else if args.runs(Controller::Scheduler) {
        tracing::info!("serving the scheduler names {}", profiles.iter().map(|profile| profile.name()).join(", "));
    }
    let resources = RESOURCES.iter().filter(|resource| resource.matters_to(&profiles)).collect_vec();
    let feeds = Feed::all(&profiles, &api)?;
    let mut engine = Engine::new(profiles, config.backoff);
    engine.set_caution(args.caution);
    engine.set_lent_resources(args.lent.names()?);
    *engine.budget_mut() = Budget::new(args.budget.allowance());
    // If the API server does not answer yet, the engine learns of Karpenter from its nodes.
    if api.write(Call::read("get", "karpenter.sh", "/apis/karpenter.sh").within(DISCOVERY_TIMEOUT)).await.is_ok() {
        engine.run_beside_karpenter();
    }
    let candidate = lease.map(|lease| Candidate::new(api.clone(), lease, &config.leader_election));
    let (health, mut registry) = (Health::default(), Registry::default());
    let webhook = args.webhook.serve(&api, &health, &mut registry)?;
    let mut driver = Driver::new(engine, api, candidate, config.rate_limit, health.clone(), &mut registry);
    driver.webhook = webhook;
    if args.dry_run {
        driver.run_dry(&mut registry);
    }
    driver.schedules = args.runs(Controller::Scheduler);
    let is_scaled = |kind| args.runs(Controller::Workloads) && live::WORKLOAD_KINDS.contains(kind);
    let followed = resources.into_iter().filter(|it| it.scheduling || nodes.is_some() || is_scaled(&it.kind));
    followed.for_each(|resource| driver.watch(resource));
    nodes.into_iter().for_each(|setup| driver.scale_nodes(setup, &mut registry));
    if args.runs(Controller::Workloads) {
        driver.scale_workloads(prometheus, &namespace, &mut registry);
    }
    driver.publish_bill(args.provider.machines.pool_reader(Scope::HandedOver)?.prices, &mut registry);
    driver.poll(feeds, &mut registry);

    args.listen.serve(health, registry).await?;
    driver.run(stop).await;
    Ok(())
}
