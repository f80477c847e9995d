//! `run --dry-run`: every action that would change something ends here, as a log line and a count.

use itertools::Itertools;
use plimsoll_core::engine::{Action, ClaimStep, ClaimWrite, Engine, Input, Opinion, Upkeep};
use plimsoll_core::moves::SurgeAction;
use plimsoll_core::nodes::{Inventory, NodeAction, NodeGroup, NodeInput};
use plimsoll_core::object::{Container, Name, Object, Pod, ResourceList};
use plimsoll_core::workloads::{StatusUpdate, WorkloadAction};
use prometheus_client::metrics::{counter::Counter, family::Family};
use prometheus_client::registry::Registry;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::hash::BuildHasher;
use std::time::Duration;
use tokio::time::Instant;

use super::metrics::register;

/// Nothing that is decided comes true, so it is decided again and again. It is reported once in this time.
const REPEAT_AFTER: Duration = Duration::from_secs(600);

type Counts = Family<[(&'static str, &'static str); 1], Counter>;

pub(super) struct DryRun {
    actions: Counts,
    placements: Counts,
    /// Hashes of the lines logged since `since`.
    reported: FxHashSet<u64>,
    since: Instant,
    group_sizes: FxHashMap<Name, u32>,
}

impl DryRun {
    pub(super) fn new(registry: &mut Registry) -> Self {
        let registry = registry.sub_registry_with_prefix("plimsoll_dry_run");
        let compared = "Other schedulers' placements, by whether Plimsoll agrees, prefers another node or objects";
        Self {
            actions: register(registry, "actions", "What would have been done, by kind", Counts::default()),
            placements: register(registry, "placements", compared, Counts::default()),
            reported: FxHashSet::default(),
            since: Instant::now(),
            group_sizes: FxHashMap::default(),
        }
    }

    /// Compares what others have really done with the engine's view, and passes the news on.
    ///
    /// The autoscalers that Plimsoll would replace are hidden from the engine, which would otherwise defer to them.
    pub(super) fn observe(&mut self, engine: &mut Engine, input: Input) -> Option<Input> {
        match &input {
            Input::Apply(Object::HorizontalPodAutoscaler(_) | Object::VerticalPodAutoscaler(_))
            | Input::Nodes(NodeInput::Rival(_)) => return None,
            Input::Apply(Object::Pod(pod)) => self.compare_binding(engine, pod),
            Input::Nodes(NodeInput::Inventory(inventory)) => self.note_group_sizes(inventory),
            _ => {}
        }
        Some(input)
    }

    fn note_group_sizes(&mut self, inventory: &Inventory) {
        for NodeGroup { id, target_size, .. } in &inventory.groups {
            if let Some(before) = self.group_sizes.insert(id.clone(), *target_size).filter(|size| size != target_size) {
                tracing::info!("dry run: the node group {id} was resized from {before} to {target_size}");
            }
        }
    }

    fn compare_binding(&self, engine: &mut Engine, pod: &Pod) {
        let Some((node, opinion)) = pod.node.as_ref().and_then(|node| Some((node, engine.opinion_of(pod)?))) else {
            return;
        };
        let (result, but) = match opinion {
            Opinion::Prefers(other) => ("prefers", format!("would have chosen {other}")),
            Opinion::Objects(why) => ("objects", format!("would have refused it: {why}")),
            _ => ("agrees", "would have done the same".into()),
        };
        self.placements.get_or_create(&[("result", result)]).inc();
        tracing::info!("dry run: {} was bound to {node}; {but}", pod.key());
    }

    /// Takes the place of carrying an action out.
    pub(super) fn report(&mut self, action: &Action) {
        self.would(describe(action));
    }

    pub(super) fn report_claim(&mut self, ClaimWrite { claim, step, .. }: &ClaimWrite) {
        let key = &claim.meta.key;
        self.would(match step {
            ClaimStep::Deallocate => Some(("deallocate", format!("take the devices of ResourceClaim {key} back"))),
            ClaimStep::Unprotect | ClaimStep::Delete => None,
            _ => Some(("bind", format!("allocate and reserve ResourceClaim {key}, and then bind its pods"))),
        });
    }

    pub(super) fn report_surge(&mut self, action: &SurgeAction) {
        self.would(match action {
            SurgeAction::ChangeOwner { pod, to, .. } => {
                Some(("surge", format!("hand {} to {} {}", pod.key(), to.kind, to.name)))
            }
            SurgeAction::Evict(pod) => Some(("evict", format!("evict {}, whose replacement is ready", pod.key()))),
            _ => None,
        });
    }

    fn would(&mut self, deed: Option<(&'static str, String)>) {
        if self.since.elapsed() > REPEAT_AFTER {
            (self.reported, self.since) = (FxHashSet::default(), Instant::now());
        }
        if let Some((kind, deed)) = deed
            && self.reported.insert(FxBuildHasher.hash_one(&deed))
        {
            self.actions.get_or_create(&[("kind", kind)]).inc();
            tracing::info!("dry run: would {deed}");
        }
    }
}

/// Whether an action is known to change nothing. A new kind of action is taken to write until it is listed here.
pub(super) fn only_reads(action: &Action) -> bool {
    matches!(
        action,
        Action::Scheduled(_)
            | Action::Workloads(WorkloadAction::ReadScale { .. } | WorkloadAction::ReadHistory { .. })
            | Action::Nodes(NodeAction::Plan(_) | NodeAction::Report(_))
    )
}

/// The action's kind and what it does. `None` for bookkeeping, such as events and statuses.
fn describe(action: &Action) -> Option<(&'static str, String)> {
    Some(match action {
        Action::Bind(binding) => ("bind", format!("bind {} to {}", binding.pod.key(), binding.node)),
        Action::BindVolumes { pod, .. } => ("bind", format!("bind the volumes of {}, and then the pod", pod.key())),
        Action::MarkUnscheduled { pod, why, .. } => ("refuse", format!("leave {} pending: {}", pod.key(), why.message)),
        Action::Preempt { preemptor, victims } => {
            let victims = victims.iter().map(|victim| victim.key()).join(", ");
            ("preempt", format!("preempt {victims} on {} for {}", preemptor.node, preemptor.pod.key()))
        }
        Action::Upkeep(Upkeep::Requeue(pod)) => ("evict", format!("evict {} to restart its gang", pod.key())),
        Action::Workloads(action) => return describe_scaling(action),
        Action::Nodes(action) => return describe_nodes(action),
        _ => return None,
    })
}

fn describe_scaling(action: &WorkloadAction) -> Option<(&'static str, String)> {
    Some(match action {
        WorkloadAction::Scale { scaler, target, from, to } => {
            ("scale", format!("scale {target} in {} from {from} to {to}", scaler.namespace))
        }
        WorkloadAction::Resize { pod, containers, .. } => {
            let sizes = containers.iter().map(|Container { name, resources, .. }| (name, &resources.requests));
            ("resize", format!("resize {pod}: {}", requests(sizes)))
        }
        WorkloadAction::Evict { pod, .. } => ("evict", format!("evict {pod} to resize it")),
        WorkloadAction::UpdateStatus(update) => {
            let StatusUpdate { scaler, status, .. } = &**update;
            let (wanted, state) = (status.recommendation.as_ref(), status.condition("Ready")?);
            let advice = wanted.map(|wanted| {
                let sizes = requests(wanted.containers.iter().map(|(name, size)| (name, &size.requests)));
                format!("; replicas {}, wanted {}, each with {sizes}", status.replicas, wanted.replicas)
            });
            ("recommend", format!("report for HybridScaler {scaler}: {}{}", state.message, advice.unwrap_or_default()))
        }
        _ => return None,
    })
}

fn describe_nodes(action: &NodeAction) -> Option<(&'static str, String)> {
    Some(match action {
        NodeAction::Resize { group, from, to } => {
            ("resize-group", format!("resize the node group {group} from {from} to {to}"))
        }
        NodeAction::Taint { node, .. } => ("drain", format!("drain and remove node {}", node.name())),
        NodeAction::Evict { pod, .. } => ("evict", format!("evict {} to empty its node", pod.key())),
        NodeAction::Delete { group, instance, .. } => {
            ("delete", format!("delete the machine {} of {group}", instance.id))
        }
        _ => return None,
    })
}

/// As in `main cpu=500m memory=1Gi, proxy cpu=50m`.
fn requests<'a>(containers: impl Iterator<Item = (&'a Name, &'a ResourceList)>) -> String {
    let amounts = |list: &ResourceList| list.iter().map(|(resource, amount)| format!("{resource}={amount}")).join(" ");
    containers.map(|(name, list)| format!("{name} {}", amounts(list))).join(", ")
}
