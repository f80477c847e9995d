//! A plan for people: a row for each pod, or for each workload when there are many pods, then the nodes.

use itertools::Itertools;
use plimsoll_core::moves::Choice;
use plimsoll_core::object::Name;
use std::cmp::Reverse;
use std::io::{self, Write};

use super::nodes::{NodeDetails, Removal};
use super::{Plan, PlannedPod, ScoreSheet};
use crate::table::{count, printable, write_table};

/// The most rows in any table.
const MOST_ROWS: usize = 50;
const MOST_SCORED_NODES: usize = 10;

pub(crate) fn write(out: &mut dyn Write, plan: &Plan) -> io::Result<()> {
    write_pods(out, plan)?;
    plan.batch.write(out)?;
    let choice = |choice: &Choice| {
        let [best, next] = [0, 1].map(|rank| choice.remedies.get(rank).map_or("-".into(), ToString::to_string));
        [choice.pod.to_string(), best, next]
    };
    write_some(out, ["POD THAT LACKS ROOM", "CHOICE", "RUNNER-UP"], plan.choices.iter().map(choice))?;
    plan.nodes.iter().try_for_each(|nodes| write_nodes(out, plan, nodes))
}

fn write_pods(out: &mut dyn Write, plan: &Plan) -> io::Result<()> {
    if plan.pods.is_empty() {
        return writeln!(out, "No pods are pending.");
    }
    if plan.pods.len() <= MOST_ROWS {
        write_table(out, ["POD", "NODE", "NOTE"], plan.pods.iter().map(pod_row))?;
    } else {
        write_summary(out, &plan.pods)?;
    }
    for pod in plan.pods.iter().take(MOST_ROWS) {
        pod.scores.iter().filter(|sheet| !sheet.0.is_empty()).try_for_each(|sheet| write_scores(out, pod, sheet))?;
    }
    let waiting = plan.pods.iter().filter(|pod| pod.message.is_some()).count();
    let victims: usize = plan.pods.iter().map(|pod| pod.victims.len()).sum();
    let preempted = if victims > 0 { format!(", {} preempted", count(victims, "running pod")) } else { String::new() };
    let placed = plan.pods.len() - waiting;
    writeln!(out, "\n{}: {placed} placed, {waiting} waiting{preempted}.", count(plan.pods.len(), "pending pod"))
}

fn pod_row(pod: &PlannedPod) -> [String; 3] {
    let new_node = pod.group.as_ref().map(|group| format!("new {group} node"));
    let place = pod.node.as_ref().map(ToString::to_string).or(new_node).unwrap_or("-".into());
    let preempts = (!pod.victims.is_empty()).then(|| format!("preempts {}{}", pod.victims.join(", "), pod.loss));
    let gets =
        (!pod.devices.is_empty()).then(|| format!("gets {}", pod.devices.iter().map(|it| &it.device).join(", ")));
    let note = pod.message.clone().unwrap_or_else(|| preempts.into_iter().chain(gets).join("; "));
    [format!("{}/{}", pod.namespace, pod.name), place, note]
}

/// The workloads with the most waiting pods come first.
fn write_summary(out: &mut dyn Write, pods: &[PlannedPod]) -> io::Result<()> {
    let workloads =
        pods.iter().into_group_map_by(|pod| (&pod.namespace, pod.owner.as_deref().unwrap_or("(no controller)")));
    let waiting = |pods: &[&PlannedPod]| pods.iter().filter(|pod| pod.message.is_some()).count();
    let ordered = workloads.iter().sorted_by_cached_key(|(name, pods)| (Reverse((waiting(pods), pods.len())), *name));
    let rows = ordered.take(MOST_ROWS).map(|((namespace, owner), pods)| {
        let victims: usize = pods.iter().map(|pod| pod.victims.len()).sum();
        let [placed, waiting, victims] =
            [pods.len() - waiting(pods), waiting(pods), victims].map(|pods| pods.to_string());
        let why = pods.iter().rev().find_map(|pod| pod.message.clone()).unwrap_or_default();
        [format!("{namespace}/{owner}"), placed, waiting, victims, why]
    });
    write_table(out, ["WORKLOAD", "PLACED", "WAITING", "VICTIMS", "WHY THE LAST ONE WAITS"], rows)?;
    match workloads.len().saturating_sub(MOST_ROWS) {
        0 => writeln!(out, "Use -o json to see every pod."),
        more => writeln!(out, "... and {}. Use -o json to see every pod.", count(more, "more workload")),
    }
}

fn write_scores(out: &mut dyn Write, pod: &PlannedPod, ScoreSheet(nodes): &ScoreSheet) -> io::Result<()> {
    let title = format!("{}/{}", pod.namespace, pod.name);
    writeln!(out, "\nBest of {} for {}:", count(nodes.len(), "feasible node"), title.escape_debug())?;
    let totals = nodes.iter().map(|node| (node.by_plugin.iter().map(|(_, points)| points).sum::<i32>(), node));
    let rows = totals.sorted_by_key(|&(total, _)| Reverse(total)).take(MOST_SCORED_NODES).map(|(total, node)| {
        let parts = node.by_plugin.iter().map(|(plugin, points)| format!("{plugin} {points}")).join(", ");
        [node.node.to_string(), total.to_string(), parts]
    });
    write_table(out, ["NODE", "SCORE", "FROM"], rows)
}

fn write_nodes(out: &mut dyn Write, plan: &Plan, nodes: &NodeDetails) -> io::Result<()> {
    let cost = |group: &Name, change: f64| nodes.prices.get(group).map_or("-".into(), |price| money(price * change));
    if !plan.scale_up.is_empty() {
        writeln!(out)?;
        let rows = plan
            .scale_up
            .iter()
            .map(|(group, added)| [group.to_string(), added.to_string(), cost(group, f64::from(*added))]);
        write_table(out, ["ADD TO GROUP", "NODES", "COST AN HOUR"], rows)?;
    }
    let removal = |(node, removal): (&Name, &Removal)| {
        let note = match (removal.evictions.len(), removal.replaced_by.iter().join(", ")) {
            (0, _) => "empty".into(),
            (pods, groups) if groups.is_empty() => format!("evicts {}", count(pods, "pod")),
            (pods, groups) => format!("evicts {} once its replacement is ready: {groups}", count(pods, "pod")),
        };
        let surges =
            if removal.surges.is_empty() { String::new() } else { format!("; {} by surge", removal.surges.len()) };
        let harm = if removal.evictions.is_empty() { String::new() } else { format!("; harm {:.0}", removal.harm.0) };
        let note = removal.outdated.iter().chain([&note]).join("; ");
        [node.to_string(), removal.group.to_string(), cost(&removal.group, -1.0), note + &surges + &harm]
    };
    let ranked = nodes.removals.iter().sorted_by_key(|(_, removal)| removal.rank);
    write_some(out, ["REMOVE NODE", "GROUP", "COST AN HOUR", "NOTE"], ranked.map(removal))?;
    write_some(
        out,
        ["KEEP NODE", "BECAUSE"],
        nodes.blocked.iter().map(|node| [node.to_string(), nodes.kept[node].clone()]),
    )?;
    nodes.plan.pinned.iter().take(MOST_ROWS).try_for_each(|it| writeln!(out, "{}.", printable(&it.to_string())))?;

    let added = count(plan.scale_up.values().sum::<u32>() as usize, "node");
    let change = nodes.hourly_cost_change.map(|change| format!("; hourly cost {}", money(change))).unwrap_or_default();
    writeln!(out, "\n{added} to add, {} to remove{change}.", plan.scale_down.len())?;
    nodes.assumptions.iter().try_for_each(|assumption| writeln!(out, "Note: {assumption}."))
}

fn write_some<const N: usize>(
    out: &mut dyn Write,
    header: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
) -> io::Result<()> {
    let all = rows.len();
    if all > 0 {
        writeln!(out)?;
        write_table(out, header, rows.take(MOST_ROWS))?;
    }
    if all > MOST_ROWS {
        writeln!(out, "... and {}. Use -o json to see every node.", count(all - MOST_ROWS, "more node"))?;
    }
    Ok(())
}

/// With its sign and two decimals, or up to four where they matter.
fn money(amount: f64) -> String {
    let text = format!("{amount:+.4}");
    text[..text.trim_end_matches('0').len().max(text.len() - 2)].to_owned()
}
