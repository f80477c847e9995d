//! The entries about nodes and their autoscaler.

use itertools::Itertools;
use plimsoll_core::cluster::Cluster;
use plimsoll_core::moves::Blocker;
use plimsoll_core::object::{ObjectKey, Resources};
use plimsoll_core::units::HOURS_A_MONTH;
use plimsoll_sim::figures::{counted, money};
use plimsoll_sim::list_price;

use crate::Settings;
use crate::fleet::{Autoscaler, Family, Fleet, Pin, Restriction, utilisation};
use crate::patch::{Patch, add};
use crate::report::{Advice, Caveats, Kind, Risk};
use crate::savings::{GroupSavings, HIGHER_THRESHOLD, Savings};
use crate::workloads::{Subject, is_overhead};

/// The share of their nodes from which DaemonSets are worth a word.
const HEAVY_OVERHEAD: f64 = 0.15;
/// The share of a pool's cost from which a gap to the best packing is.
const LOOSE_PACKING: f64 = 0.15;

pub(crate) fn all(
    cluster: &Cluster,
    fleet: &Fleet,
    savings: &Savings,
    settings: &Settings,
    caveats: &mut Caveats,
) -> Vec<Advice> {
    let mut advice = pinned(cluster, fleet, savings).collect_vec();
    for (subject, saved) in &savings.groups {
        let families = fleet.families.iter().filter(|family| family.subject == *subject).collect_vec();
        match &families[0].autoscaler {
            Autoscaler::Karpenter(restrictions) if !restrictions.is_empty() => {
                advice.push(consolidation(subject, restrictions, saved))
            }
            Autoscaler::Karpenter(_) if saved.consolidation > LOOSE_PACKING * saved.cost => caveats.add(format!(
                "Packed anew, {subject} would cost {} a month less. No setting explains that, so it is not counted.",
                monthly(saved.consolidation)
            )),
            Autoscaler::Karpenter(_) => {}
            Autoscaler::ClusterAutoscaler => advice.extend(for_groups(subject, saved, settings, caveats)),
        }
        advice.extend(shapes(subject, saved, overhead(cluster, &families)));
    }
    advice
}

fn monthly(hourly: f64) -> String {
    money(hourly * HOURS_A_MONTH)
}

fn pinned<'a>(cluster: &'a Cluster, fleet: &'a Fleet, savings: &'a Savings) -> impl Iterator<Item = Advice> {
    cluster.nodes().filter_map(|(id, node)| {
        let machine = fleet.machines.get(node.name())?;
        let (first, others) = machine.pins.split_first()?;
        let more = if others.is_empty() {
            String::new()
        } else {
            format!(" It has {}.", counted(others.len() as u64, "other pin"))
        };
        let summary = format!("Node {} is pinned: {}{more}", node.name(), cause_and_cure(first));
        let subject = Subject::new("v1", "Node", ObjectKey::global(node.name().clone()));
        let saving = savings.pins.get(node.name()).copied().unwrap_or_default();
        // Whoever pinned it had a reason, which only they can weigh. So there is no patch.
        let mut advice = Advice::new(Kind::PinnedNode, &subject, summary, saving, Risk::High);
        let (cost, used) = (monthly(machine.hourly_price), 100.0 * utilisation(cluster, id));
        advice.evidence.push(format!("It costs {cost} a month, and {used:.0}% of it is requested."));
        advice.evidence.extend(others.iter().map(|pin| format!("Also, {}", cause_and_cure(pin))));
        Some(advice)
    })
}

fn cause_and_cure(pin: &Pin) -> String {
    let (pod, why) = match pin {
        Pin::Annotation(key) => return format!("it is annotated {key}. Remove the annotation."),
        Pin::Pod(pod, why) => (pod, why),
    };
    let cure = match why {
        Blocker::Budget(_) => "Add a replica, or let the budget allow one pod to go with maxUnavailable: 1",
        Blocker::SeveralBudgets => "Narrow their selectors, so that only one covers it",
        Blocker::NoController => "Delete it, or run it from a Deployment or a Job",
        Blocker::LocalStorage(_) => {
            "If it may lose that data, name the volume in its annotation \
             cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
        }
        Blocker::Annotated(_) | Blocker::DoNotDisrupt(_) => "Remove the annotation from its template",
        _ => "If it may be evicted, annotate it cluster-autoscaler.kubernetes.io/safe-to-evict=true",
    };
    format!("pod {pod} {why}. {cure}.")
}

fn prerequisite(saved: &GroupSavings) -> Option<String> {
    (saved.resizing > 0.0).then(|| {
        format!("Smaller requests there save {} a month, but only once nodes are removed.", monthly(saved.resizing))
    })
}

fn consolidation(pool: &Subject, restrictions: &[Restriction], saved: &GroupSavings) -> Advice {
    let describe = |restriction: &Restriction| match restriction {
        Restriction::WhenEmpty => "change consolidationPolicy from WhenEmpty to WhenEmptyOrUnderutilized",
        Restriction::Never => "change consolidateAfter from Never to 15m",
        Restriction::Budget => "raise the disruption budget that allows no node to go",
    };
    let summary = format!(
        "Let Karpenter consolidate: {}. Until then, smaller requests free no nodes.",
        restrictions.iter().map(describe).join(", and ")
    );
    let mut advice = Advice::new(Kind::Consolidation, pool, summary, saved.consolidation, Risk::Medium);
    let [before, after] = saved.nodes.map(|nodes| counted(nodes as u64, "node"));
    advice.evidence.push(format!("At today's requests, the pods of {before} could be repacked onto {after}."));
    advice.evidence.extend(prerequisite(saved));
    advice.evidence.push("Karpenter will evict pods to do so, within their PodDisruptionBudgets.".to_owned());
    let operation = |restriction: &Restriction| match restriction {
        Restriction::WhenEmpty => Some(add("/spec/disruption/consolidationPolicy", "WhenEmptyOrUnderutilized")),
        Restriction::Never => Some(add("/spec/disruption/consolidateAfter", "15m")),
        Restriction::Budget => None,
    };
    let operations = Some(restrictions.iter().filter_map(operation).collect_vec()).filter(|all| !all.is_empty());
    advice.attach(operations.and_then(|operations| Patch::operations(pool, operations)).into_iter().collect());
    advice
}

fn for_groups(group: &Subject, saved: &GroupSavings, settings: &Settings, caveats: &mut Caveats) -> Vec<Advice> {
    let (mut advice, threshold) = (Vec::new(), settings.scale_down_threshold);
    if saved.resizing > 0.0 {
        caveats.add(format!(
            "Outside Karpenter's pools, the savings need Cluster Autoscaler, or someone, to remove the nodes that are \
             less than {:.0}% requested.",
            100.0 * threshold
        ));
    }
    if saved.consolidation > 0.0 {
        let spare = counted((saved.nodes[0] - saved.nodes[1]) as u64, "node");
        let summary = format!(
            "Remove {spare} that it has to spare. Check that Cluster Autoscaler runs, and that the group's minimum allows it."
        );
        let mut entry = Advice::new(Kind::Consolidation, group, summary, saved.consolidation, Risk::Medium);
        entry.evidence.push(format!("Each is under {:.0}% requested, and its pods fit elsewhere.", 100.0 * threshold));
        entry.evidence.extend(prerequisite(saved));
        advice.push(entry);
    }
    if saved.threshold > 0.0 {
        let summary = format!(
            "Raise Cluster Autoscaler's --scale-down-utilization-threshold from {threshold} to {HIGHER_THRESHOLD}."
        );
        let mut entry = Advice::new(Kind::Consolidation, group, summary, saved.threshold, Risk::Medium);
        entry
            .evidence
            .push("After the other changes, nodes between the two are kept whose pods fit elsewhere.".to_owned());
        advice.push(entry);
    }
    advice
}

/// The share of some nodes that the pods of every node take, by price.
fn overhead(cluster: &Cluster, families: &[&Family]) -> f64 {
    let (mut taken, mut all) = (Resources::default(), Resources::default());
    for id in families.iter().flat_map(|family| &family.nodes).filter_map(|node| cluster.node_id(node)) {
        cluster.pods_on(id).iter().filter(|pod| is_overhead(pod)).for_each(|pod| taken += pod.requests());
        cluster.node(id).into_iter().for_each(|node| all += &node.allocatable);
    }
    list_price(&taken) / list_price(&all).max(f64::MIN_POSITIVE)
}

fn shapes(group: &Subject, saved: &GroupSavings, overhead: f64) -> Option<Advice> {
    let is_heavy = overhead >= HEAVY_OVERHEAD;
    let daemons = format!("DaemonSets request {:.0}% of its nodes.", 100.0 * overhead);
    if saved.reshaping <= 0.0 {
        let summary = format!("{daemons} Shrink them, or use fewer and larger nodes.");
        return is_heavy.then(|| Advice::new(Kind::DaemonSetOverhead, group, summary, 0.0, Risk::Low));
    }
    let commonest = saved.shapes.iter().sorted_by_key(|(_, count)| std::cmp::Reverse(**count));
    let (verb, types) = (if group.kind == "NodePool" { "Allow" } else { "Use" }, commonest.clone().take(3));
    let summary =
        format!("{verb} shapes that suit its pods better, such as {}.", types.map(|(name, _)| name).join(", "));
    let kind = if is_heavy { Kind::DaemonSetOverhead } else { Kind::NodeShape };
    let summary = if is_heavy { format!("{daemons} {summary}") } else { summary };
    let mut advice = Advice::new(kind, group, summary, saved.reshaping, Risk::Medium);
    let mix = commonest.map(|(name, count)| format!("{count} {name}")).join(", ");
    advice.evidence.push(format!("After the other changes, its pods fit on {mix}."));
    Some(advice)
}
