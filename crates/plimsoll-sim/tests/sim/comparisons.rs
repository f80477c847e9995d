//! All stacks side by side, and what is reported of them.

use plimsoll_sim::trace::Traces;
use plimsoll_sim::{Comparison, Stack, VpaMode};

use crate::fixture::{Setup, assert_near};

fn compare(setup: &Setup) -> Comparison {
    setup.build().unwrap().compare(|share| assert!((0.0..=1.0).contains(&share)))
}

fn shop() -> Setup {
    Setup { traces: Traces::synthetic(7, 4, 2), ..Setup::default() }
        .requests("web", 120, |minute| (2 + minute / 20) as f64)
}

#[test]
fn the_same_seed_gives_the_same_result_and_another_does_not() {
    let json = |seed| serde_json::to_string(&compare(&shop().with(|options| options.seed = seed)).stacks).unwrap();
    let first = json(1);
    assert_eq!(first, json(1));
    assert_ne!(first, json(2));
}

#[test]
fn the_figures_agree_with_each_other() {
    let comparison = compare(&shop());
    let [_, stock, tuned, ours] = &comparison.stacks;
    assert_eq!(comparison.stacks.each_ref().map(|outcome| outcome.name), Stack::ALL);
    assert_near(comparison.saving.sizing + comparison.saving.packing, stock.cost - ours.cost);
    for outcome in &comparison.stacks {
        assert!(0.0 < comparison.lower_bound_cost && comparison.lower_bound_cost < outcome.cost);
        let demand: f64 = outcome.workloads.iter().map(|workload| workload.demand_core_hours).sum();
        assert_near(outcome.used_core_hours, demand * (1.0 - outcome.unserved_cpu_share));
    }
    let safe = comparison.sweep.iter().filter(|attempt| attempt.safe);
    assert_eq!(safe.map(|attempt| attempt.cost).reduce(f64::min), Some(tuned.cost));
    assert!(tuned.unserved_cpu_share <= stock.unserved_cpu_share && tuned.evictions <= stock.evictions);
}

#[test]
fn the_sweep_keeps_limits_or_sizes_once_and_the_cheapest_harmless_baseline_is_named() {
    // A VPA that lowers the limit with the request has the pod killed in the last hour.
    let load = |minute| (if minute < 150 { 0.1 } else { 0.2 }, if minute < 180 { 1.0 } else { 3.0 });
    let comparison = compare(&Setup::default().usage("db", 240, load).provision("db", 6.0, 4.0));
    let attempt = |mode| comparison.sweep.iter().find(|attempt| attempt.thresholds.vpa_mode == mode).unwrap();
    let kills = [VpaMode::RequestsAndLimits, VpaMode::RequestsOnly, VpaMode::Once].map(|mode| attempt(mode).oom_kills);
    assert!(kills[0] > 0 && kills[1..] == [0, 0], "{kills:?}");
    assert_eq!([VpaMode::Once, VpaMode::Off].map(|mode| attempt(mode).resizes), [1, 0]);

    let named = comparison.cheapest_as_harmless.as_ref().unwrap();
    assert!(named.cost <= comparison.of(Stack::Static).cost);
    assert!(comparison.findings().iter().any(|finding| finding.contains(&named.name)));
    assert_eq!(
        comparison.to_html().matches("<circle").count(),
        4 * (comparison.sweep.len() + comparison.outcomes().count())
    );
}

#[test]
fn borrowers_run_on_idle_capacity_and_give_way_to_the_service() {
    let setup =
        Setup::default().group("large", 16, 1).usage("db", 180, |minute| (if minute < 120 { 1.0 } else { 16.0 }, 1.0));
    let comparison = compare(&setup.jobs("team", &[(5, 30, 4), (60, 600, 8)]));
    let lending = comparison.lending.unwrap();
    // The first job takes two core-hours. The second has eight cores until the service wants them, an hour later.
    assert!((9.5..10.5).contains(&lending.borrowed.core_hours), "{lending:?}");
    assert_eq!((lending.borrowed.jobs_finished, lending.extra_unserved_cpu_share), (1, 0.0));
    assert_near(lending.extra_cost, 0.0);
    assert!(lending.borrowed.evictions >= 8 && lending.extra_evictions == 0, "{lending:?}");
    assert!(comparison.to_html().contains("Batch work on lent capacity"));
}

#[test]
fn a_name_from_a_trace_stays_text() {
    let name = "=cmd|<script>alert(1)</script>";
    let setup = Setup::default().group("small", 4, 1).usage(name, 10, |_| (9.0, 1.0)).provision(name, 1.0, 2.0);
    let page = compare(&setup).to_html();
    assert!(page.contains("=cmd|&lt;script&gt;alert(1)") && !page.contains("<script"));
    assert_eq!(setup.timeline(Stack::Static)[0].workload, format!("'{name}"));
}

#[test]
fn a_trace_of_one_idle_sample_still_makes_a_report() {
    let comparison = compare(&Setup::default().usage("idle", 1, |_| (0.0, 0.0)));
    let everything =
        [comparison.to_html(), comparison.findings().concat(), comparison.rows().concat().concat()].concat();
    assert!(!everything.contains("NaN") && !everything.contains("inf"), "{everything}");
}
