//! The HTML report. Every name from a trace passes through the template's escaping.

use itertools::Itertools;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::chart::{self, Bar, Point};
use super::figures::{amount, count, hours, money, percent, signed};
use super::price_of_lending;
use crate::outcome::{Attempt, Comparison, Outcome, Stack, WorkloadOutcome, share};
use crate::trace::{GIB, Usage};

const WORST_SHOWN: usize = 10;
const AUTOSCALED: [Stack; 3] = [Stack::Plimsoll, Stack::Tuned, Stack::Stock];

impl Comparison {
    /// The report, as a page with no scripts and no links to other files.
    pub fn to_html(&self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    title { "Plimsoll simulation" }
                    style { (PreEscaped(super::STYLE)) }
                }
                body {
                    (self.summary())
                    div .pair { (self.costs()) (self.sources()) }
                    (self.cost_against_harm())
                    (self.over_time())
                    (self.borrowers())
                    (self.worst_off())
                    (self.attempts())
                    footer {
                        "This is a model. It leaves out latency, interference through caches and the network, node \
                         failures and discounts. Prices are the node groups' own, or a default list."
                    }
                }
            }
        };
        page.into_string()
    }

    fn summary(&self) -> Markup {
        let table = self.rows();
        html! {
            p .subject { (self.subject()) }
            h1 { (self.verdict()) }
            @for harm in self.rivals().into_iter().filter_map(|stack| self.harm_beyond(stack)) {
                p .warning { (harm) }
            }
            div .scroll { table {
                tr { @for cell in &table[0] { th { (cell) } } }
                @for (row, stack) in table[1..].iter().zip(self.outcomes()) {
                    tr .ours[stack.name == Stack::Plimsoll] { @for cell in row { td { (cell) } } }
                }
            } }
        }
    }

    fn costs(&self) -> Markup {
        let class = |stack| if stack == Stack::Plimsoll { "ours" } else { "theirs" };
        let stacks = self.outcomes().map(|of| Bar::total(of.title, class(of.name), of.cost));
        let bars = stacks.chain([Bar::total("lower bound", "bound", self.lower_bound_cost)]).collect_vec();
        html! { section {
            h2 { "Cost by stack" }
            (chart::bars("Cost by stack", &bars))
            p .note { "The lower bound buys exactly what was used, in fractions of nodes." }
        } }
    }

    fn sources(&self) -> Markup {
        let (stock, ours) = (self.of(Stack::Stock).cost, self.of(Stack::Plimsoll).cost);
        let step = |label, from: f64, saved: f64| {
            let class = if saved < 0.0 { "lost" } else { "saved" };
            Bar { label, class, from, to: from - saved, text: signed(-saved, money) }
        };
        let mut bars = vec![
            Bar::total("stock", "theirs", stock),
            step("sizing", stock, self.saving.sizing),
            step("packing", stock - self.saving.sizing, self.saving.packing),
            Bar::total("plimsoll", "ours", ours),
        ];
        bars.push(match self.lending {
            Some(_) => Bar { class: "borrowed", ..step("lending", ours, self.saving.lending) },
            None => Bar { text: "no borrowers".to_owned(), ..Bar::total("lending", "borrowed", 0.0) },
        });
        html! { section {
            h2 { "Where the saving comes from" }
            (chart::bars("Where the saving comes from", &bars))
            p .note { "Smaller requests, fuller nodes, and batch work that needed no nodes of its own." }
        } }
    }

    fn cost_against_harm(&self) -> Markup {
        let tried = |of: &Attempt| {
            let harms = [of.unserved_cpu_share, of.oom_kills as f64, of.evictions as f64, of.resizes as f64];
            (of.thresholds.to_string(), "tried", of.cost, harms)
        };
        let stack = |of: &Outcome| {
            let harms = [of.unserved_cpu_share, of.oom_kills as f64, of.evictions as f64, of.resizes as f64];
            (of.title.to_owned(), if of.name == Stack::Plimsoll { "ours" } else { "theirs" }, of.cost, harms)
        };
        let runs = self.sweep.iter().map(tried).chain(self.outcomes().map(stack)).collect_vec();
        let whole: fn(f64) -> String = |number| count(number.round() as u64);
        let harms = [("Unserved CPU", percent as _), ("OOM kills", whole), ("Evictions", whole), ("Resizes", whole)];
        html! { section {
            h2 { "Cost against harm, for every setting tried" }
            p { (self.against_the_harmless()) }
            div .pair { @for (index, (title, show)) in harms.into_iter().enumerate() {
                @let points = runs.iter().map(|(name, class, cost, harms)| {
                    Point { name, class, cost: *cost, harm: harms[index] }
                }).collect_vec();
                figure { figcaption { (title) } (chart::scatter(title, &points, show)) }
            } }
            p .note { "Lower and further left is better. The harm's scale is its square root. A ring is one setting." }
        } }
    }

    fn over_time(&self) -> Markup {
        let cores: fn(Usage) -> f64 = |usage| usage.cpu_cores;
        let gib: fn(Usage) -> f64 = |usage| usage.memory_bytes / GIB;
        let intervals = || self.outcomes().flat_map(|outcome| &outcome.history);
        let most = |resource: fn(Usage) -> f64| intervals().map(|at| resource(at.bought)).fold(0.0, f64::max);
        html! { section {
            h2 { "Used, requested and bought" }
            p .legend {
                span .bought { "bought" } span .requested { "requested" } span .used { "used" }
                @if self.lending.is_some() { span .borrowed { "used by borrowers" } }
            }
            @for stack in [self.of(Stack::Plimsoll)].into_iter().chain(self.rivals()).chain([self.of(Stack::Static)]) {
                div .pair {
                    @for (unit, resource) in [("cores", cores), ("GiB of memory", gib)] {
                        @let title = format!("{}, {unit}", stack.title);
                        figure {
                            figcaption { (title) }
                            (chart::history(&title, &stack.history, resource, most(resource)))
                        }
                    }
                }
            }
            p .note { "Times are UTC. Each point is an average, so short peaks are higher than they look." }
        } }
    }

    fn borrowers(&self) -> Markup {
        html! { @if let Some(lending) = &self.lending { section {
            h2 { "Batch work on lent capacity" }
            p { (self.batch_work(lending)) " Evictions cost them " (amount(lending.borrowed.repeated_core_hours))
                " core-hours of work, which that value leaves out." }
            p { (price_of_lending(lending)) }
            p .note { "The second line compares two runs of Plimsoll, with and without the borrowers. The other stacks \
                       lend nothing, and do not run these jobs." }
        } } }
    }

    fn worst_off(&self) -> Markup {
        let unserved = |of: &WorkloadOutcome| share(of.unserved_core_hours, of.demand_core_hours);
        // An OOM kill weighs as much as losing a thousandth of the CPU, and an eviction a tenth of that.
        let harm = |of: &WorkloadOutcome| unserved(of) + 1e-3 * of.oom_kills as f64 + 1e-4 * of.evictions as f64;
        let ours = self.of(Stack::Plimsoll).workloads.iter().enumerate().filter(|(_, of)| harm(of) > 1e-9);
        let worst = ours.sorted_by(|a, b| harm(b.1).total_cmp(&harm(a.1))).take(WORST_SHOWN).collect_vec();
        html! { section {
            h2 { "The workloads that suffered most under Plimsoll" }
            @if worst.is_empty() { p { "None lost CPU, was killed or was evicted." } } @else {
                div .scroll { table {
                    tr { th {} @for stack in AUTOSCALED { th .group colspan="4" { (stack.name()) } } }
                    tr { th { "Workload" } @for _ in AUTOSCALED {
                        th .first { "Unserved" } th { "OOM" } th { "Evicted" } th { "Waited" }
                    } }
                    @for (index, workload) in worst { tr {
                        td .name { (workload.name) }
                        @for of in AUTOSCALED.map(|stack| &self.of(stack).workloads[index]) {
                            td .first { (percent(unserved(of))) }
                            td { (count(of.oom_kills)) }
                            td { (count(of.evictions)) }
                            td { (hours(of.pending_pod_seconds / 3600.0)) }
                        }
                    } }
                } }
            }
        } }
    }

    fn attempts(&self) -> Markup {
        html! { section {
            h2 { "How the tuned stack was chosen" }
            div .scroll { table {
                tr { @for cell in ["Settings", "Cost", "Unserved CPU", "OOM kills", "Evictions", "Resizes", "As safe as stock"] {
                    th { (cell) }
                } }
                @for attempt in &self.sweep { tr .chosen[attempt.chosen] {
                    td { (attempt.thresholds) }
                    td { (money(attempt.cost)) }
                    td { (percent(attempt.unserved_cpu_share)) }
                    td { (count(attempt.oom_kills)) }
                    td { (count(attempt.evictions)) }
                    td { (count(attempt.resizes)) }
                    td { @if attempt.safe { "yes" } @else { "no" } @if attempt.chosen { ", chosen" } }
                } }
            } }
        } }
    }
}
