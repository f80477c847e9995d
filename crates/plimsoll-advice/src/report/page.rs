//! The report as one page that needs no other file. Every name passes through the template's escaping, and the script
//! reads only numbers.

use itertools::Itertools;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use plimsoll_core::workloads::Resource;
use plimsoll_sim::figures::{count, round_step};
use rustc_hash::FxHashMap;

use super::{Advice, Kind, PART_TITLES, Report, WorkloadRow, dollars, saving};
use crate::bill::Split;
use crate::replay::Replay;
use crate::sizing::amount;

const TOP: usize = 6;
const MOST_GROUPS: usize = 12;
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

impl Report {
    /// The page. Without scripts it is whole but for sorting, filtering and the workloads' charts.
    pub fn to_html(&self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    title { "Plimsoll advice" }
                    style { (PreEscaped(plimsoll_sim::STYLE)) (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    p .subject { (self.subject()) }
                    h1 { (self.verdict()) }
                    @if self.nodes > 0 { (self.figures()) (self.bill_chart()) }
                    (self.changes())
                    @if let Some(replay) = &self.replay { (steps(replay)) }
                    @if !self.caveats.is_empty() {
                        h2 { "Caveats" }
                        ul .caveats { @for caveat in &self.caveats { li { (caveat) } } }
                    }
                    (self.workload_list())
                    footer {
                        "A month is 730 hours. Savings come from repacking the cluster, so a smaller request that frees \
                         no node is worth nothing. Storage, traffic and the control plane are not in the bill."
                    }
                    script { (PreEscaped(include_str!("page.js"))) }
                }
            }
        };
        page.into_string()
    }

    fn figures(&self) -> Markup {
        let starved = self.advice.iter().filter(|advice| advice.kind == Kind::Starved).count();
        html! {
            dl .figures {
                div { dt { "Today" } dd { (dollars(self.monthly_cost)) } }
                div { dt { "After the changes" } dd { (dollars(self.monthly_cost_after)) } }
                div { dt { "Saved a month" } dd .gain { (saving(self.monthly_cost.round() - self.monthly_cost_after.round())) } }
                div { dt { "Starved workloads" } dd .loss[starved > 0] { (count(starved as u64)) } }
            }
        }
    }

    fn bill_chart(&self) -> Markup {
        let (shown, others) = self.bill.groups.split_at(self.bill.groups.len().min(MOST_GROUPS));
        let most = shown.first().map_or(0.0, |group| group.split.total()).max(1.0);
        let step = round_step(most / 4.0).max(1.0);
        let ticks = (most / step).ceil();
        let bar = |split: Split, whole: f64| {
            html! {
                span .stack {
                    @for ((class, part), title) in split.parts().into_iter().zip(PART_TITLES).filter(|((_, it), _)| *it > 0.0) {
                        i class=(class) style={ "width:" (percent(part, whole)) } title={ (title) ": " (dollars(part)) } {}
                    }
                }
            }
        };
        html! {
            h2 { "Where the money goes" }
            (bar(self.bill.total, self.bill.total.total()))
            p .key {
                @for ((class, part), title) in self.bill.total.parts().into_iter().zip(PART_TITLES).filter(|((_, it), _)| *it > 0.0) {
                    span { i class=(class) {} (title) " " b { (dollars(part)) } }
                }
            }
            div .groups role="img" aria-label={ "The bill by " (self.bill.grouped_by) } {
                @for group in shown {
                    span .name { (group.name) } (bar(group.split, ticks * step)) span .sum { (dollars(group.split.total())) }
                }
                span .note { "by " (self.bill.grouped_by) }
                span .ticks {
                    @for tick in (0..=ticks as u32).map(f64::from) {
                        span style={ "left:" (percent(tick, ticks)) } { (dollars(tick * step)) }
                    }
                }
            }
            @if !others.is_empty() {
                p .note { (count(others.len() as u64)) " others cost " (dollars(others.iter().map(|it| it.split.total()).sum())) "." }
            }
        }
    }

    /// Those about workloads are all in the list below, so only the others need a place here.
    fn changes(&self) -> Markup {
        let shown = self.highlights(TOP);
        let is_about_nodes =
            |(rank, it): &(usize, &Advice)| it.containers.is_empty() && shown.iter().all(|it| it.0 != *rank);
        let others = (1..).zip(&self.advice).filter(is_about_nodes).collect_vec();
        let entry = |advice: &Advice| {
            html! {
                details .change {
                    summary {
                        b .money .gain[advice.monthly_saving > 0.0] { (saving(advice.monthly_saving)) }
                        span { (name(&advice.subject)) " " (risk(advice)) br; (advice.summary) }
                    }
                    (grounds(advice))
                }
            }
        };
        html! {
            @if !shown.is_empty() { h2 { "What to change first" } }
            @for (_, advice) in &shown { (entry(advice)) }
            @if let Some(rest) = self.remainder(&shown) { p .note { (rest) } }
            @if !others.is_empty() {
                details { summary { "Other changes to nodes (" (others.len()) ")" } @for (_, advice) in others { (entry(advice)) } }
            }
        }
    }

    fn workload_list(&self) -> Markup {
        let advice: FxHashMap<_, _> = self.advice.iter().map(|advice| (&advice.subject, advice)).collect();
        let rows = self.workloads.iter().map(|row| (row, advice.get(&row.subject).copied()));
        let saved = |advice: Option<&Advice>| advice.map_or(0.0, |it| it.monthly_saving);
        let kinds = rows.clone().filter_map(|(_, advice)| Some(advice?.kind)).sorted().dedup();
        html! {
            h2 { "Every workload" }
            div #controls hidden {
                input #filter type="search" placeholder="Filter by name" aria-label="Filter by name";
                select #kind aria-label="Kind of advice" {
                    option value="" { "All advice" }
                    @for kind in kinds { option { (kind) } }
                    option value="none" { "no advice" }
                }
                select #order aria-label="Order" {
                    option value="saving" { "By saving" }
                    option value="name" { "By name" }
                    option value="risk" { "By risk" }
                    option value="cpu" { "By idle CPU" }
                    option value="memory" { "By idle memory" }
                }
                span #count .note aria-live="polite" {}
            }
            p .key {
                span { i .mean {} "Mean use" } span { i .peak {} "Peak" }
                span { i .present {} "Request today" } span { i .advised {} "Advised" }
                span { "All for one pod. Open a row for its evidence and its history." }
            }
            div #workloads data-days=(self.history_days) {
                @for (row, advice) in rows.sorted_by(|a, b| saved(b.1).total_cmp(&saved(a.1))) { (workload(row, advice)) }
            }
            button #more type="button" hidden { "Show more" }
        }
    }
}

fn steps(replay: &Replay) -> Markup {
    let rows = replay.rows();
    html! {
        h2 { "What each further step would add" }
        div .scroll { table {
            tr { @for cell in &rows[0] { th { (cell) } } }
            @for row in &rows[1..] { tr { @for cell in row { td { (cell) } } } }
        } }
        p .note { (replay.note()) }
    }
}

fn percent(part: f64, whole: f64) -> String {
    format!("{:.1}%", 100.0 * part / whole.max(f64::MIN_POSITIVE))
}

/// A narrow screen breaks it at its slashes.
fn name(subject: &str) -> Markup {
    html! { b .name title=(subject) { @for part in subject.split_inclusive('/') { (part) wbr; } } }
}

fn risk(advice: &Advice) -> Markup {
    html! { span class={ "risk " (advice.risk) } { (advice.risk) " risk" } }
}

fn grounds(advice: &Advice) -> Markup {
    html! {
        ul { @for line in &advice.evidence { li { (line) } } }
        @if !advice.commands.is_empty() { pre { (advice.commands.join("\n")) } }
    }
}

fn workload(row: &WorkloadRow, advice: Option<&Advice>) -> Markup {
    let idle = |resource| row.mean.map_or(0.0, |mean| (row.requested[resource] - mean[resource]) * row.replicas as f64);
    let kind = advice.map_or("none".to_owned(), |advice| advice.kind.to_string());
    html! {
        details .workload data-kind=(kind) data-saving=(advice.map_or(0.0, |it| it.monthly_saving))
            data-risk=(advice.map_or(0, |it| 1 + it.risk as u8))
            data-cpu=(idle(Resource::Cpu)) data-memory=((idle(Resource::Memory) / Resource::Memory.unit() as f64).round()) {
            summary {
                span {
                    (name(&row.subject)) br;
                    span .note { "×" (row.replicas) @if advice.is_some() { " · " (kind) " " } }
                    @if let Some(advice) = advice { (risk(advice)) }
                }
                (gauge(row, Resource::Cpu)) (gauge(row, Resource::Memory))
                b .money .gain[advice.is_some_and(|it| it.monthly_saving > 0.0)] {
                    @if let Some(advice) = advice { (saving(advice.monthly_saving)) }
                }
            }
            @match (advice, &row.reservation) {
                (Some(advice), _) => { p { (advice.summary) } (grounds(advice)) }
                (None, Some(why)) => p { (why) "." },
                (None, None) => p { "No change is worth a rollout." },
            }
        }
    }
}

/// Use against the two requests. It carries the figures of its chart, in millicores or MiB.
fn gauge(row: &WorkloadRow, resource: Resource) -> Markup {
    let (present, advised) = (row.requested[resource], row.advised[resource]);
    let [mean, peak] = [row.mean, row.peak].map(|it| it.map_or(0.0, |it| it[resource]));
    let (whole, figure) = (present.max(advised).max(peak), |it: f64| format!("{:.0}", it / resource.unit() as f64));
    let peaks = row.peaks.iter().map(|peak| peak.map_or(String::new(), |it| figure(it[resource]))).join(",");
    html! {
        span .gauge data-use=(peaks) data-present=(figure(present)) data-advised=(figure(advised)) {
            span .note {
                @if resource == Resource::Cpu { "CPU " } @else { "Memory " }
                (amount(resource, present))
                @if advised != present { " → " b { (amount(resource, advised)) } }
            }
            span .track {
                i .present style={ "width:" (percent(present, whole)) } {}
                i .peak style={ "width:" (percent(peak, whole)) } {}
                i .mean style={ "width:" (percent(mean, whole)) } {}
                @if advised != present { i .advised style={ "left:" (percent(advised, whole)) } {} }
            }
        }
    }
}
