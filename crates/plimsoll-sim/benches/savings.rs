//! Plimsoll's cost, harm and churn beside the baselines', on every synthetic fleet and on the traces given.
//!
//! `cargo bench -p plimsoll-sim --bench savings -- [LOAD...]`
//!
//! A load is a fleet's name, `fleets` for all of them (the default), or a folder with `usage.csv.gz` and `workloads.csv`.
//! It may be followed by `:noise`, `:unlimited` (no memory limits), `:low` or `:high` (the caution), `:first-half` or
//! `:second-half`, and `:SEED`.

use std::fmt::Write;
use std::path::Path;

use plimsoll_core::object::Caution;
use plimsoll_sim::trace::Traces;
use plimsoll_sim::trace::fleets::FLEETS;
use plimsoll_sim::{Comparison, Options, Outcome, Scenario, Stack};

/// In Google's 2019 trace, the 90th percentile within five minutes is 1.2 to 2.4 times the mean. This makes it 1.4.
const NOISE: f64 = 0.3;

/// Harm is acceptable up to the stock stack's, or up to these.
const UNSERVED_SHARE: f64 = 0.001;
const POD_DAYS_AN_OOM_KILL: f64 = 200.0;
const POD_DAYS_AN_EVICTION: f64 = 10.0;
const RESIZES_A_POD_DAY: f64 = 24.0;
/// The share of Plimsoll's cost that a baseline which is as harmless may save.
const UNDERCUT: f64 = 0.02;

fn main() {
    let mut loads: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if loads.is_empty() {
        loads.push("fleets".to_owned());
    }
    println!("Each pair is Plimsoll's figure, then the stock stack's.\n");
    println!(
        "| Load | Cost | Cheapest as harmless | Over the floor | Unserved CPU | OOM kills | Evictions | Resizes a pod-day | Misses |"
    );
    println!("|---|---:|---:|---:|---:|---:|---:|---:|---|");
    let expanded = |load: &String| match load.strip_prefix("fleets").filter(|it| it.is_empty() || it.starts_with(':')) {
        Some(variants) => FLEETS.iter().map(|fleet| format!("{}{variants}", fleet.name)).collect(),
        None => vec![load.clone()],
    };
    for load in loads.iter().flat_map(expanded) {
        let name = load.rsplit('/').next().unwrap_or_default();
        println!("| {name} | {} |", cells(&scenario(&load).compare(|_| {})).join(" | "));
    }
}

fn scenario(load: &str) -> Scenario {
    let mut parts = load.split(':');
    let (source, mut options) = (parts.next().unwrap_or_default(), Options::default());
    options.seed = parts.clone().find_map(|part| part.parse().ok()).unwrap_or(options.seed);
    let fleet = FLEETS.iter().find(|fleet| fleet.name == source);
    let mut traces = fleet.map_or_else(|| read(Path::new(source)), |fleet| fleet.traces(options.seed));
    for variant in parts.filter(|part| part.parse::<u64>().is_err()) {
        match variant {
            "noise" => options.noise = NOISE,
            "low" => options.caution = Caution::Low,
            "high" => options.caution = Caution::High,
            "unlimited" => traces.provisions.values_mut().for_each(|it| it.memory_limit_bytes = Some(f64::INFINITY)),
            "first-half" => keep_half(&mut traces, 0),
            "second-half" => keep_half(&mut traces, 1),
            _ => panic!("{variant:?} is not noise, unlimited, low, high, first-half, second-half or a seed"),
        }
    }
    Scenario::new(traces, Vec::new(), Vec::new(), options).expect("a scenario")
}

fn read(folder: &Path) -> Traces {
    let mut traces = Traces::default();
    for file in ["usage.csv.gz", "workloads.csv"] {
        traces.read_file(&folder.join(file)).expect("a fleet's name, or a folder with a readable trace");
    }
    traces
}

fn keep_half(traces: &mut Traces, half: usize) {
    let mut rows = "timestamp,workload,cpu_cores,memory_bytes\n".to_owned();
    for (name, series) in std::mem::take(&mut traces.usage) {
        let (first, second) = series.samples().split_at(series.samples().len() / 2);
        for (at, usage) in [first, second][half] {
            writeln!(rows, "{},{name},{:e},{:e}", at.as_second(), usage.cpu_cores, usage.memory_bytes)
                .expect("a string");
        }
    }
    traces.read("the half", rows.as_bytes()).expect("rows that were just read");
}

fn cells(comparison: &Comparison) -> [String; 8] {
    let (ours, stock) = (comparison.of(Stack::Plimsoll), comparison.of(Stack::Stock));
    let (pod_days, harmless) = (ours.pod_hours / 24.0, comparison.cheapest_as_harmless.as_ref().map(|it| it.cost));
    let pair = |show: fn(&Outcome) -> String| format!("{}, {}", show(ours), show(stock));
    let misses = [
        ("unserved CPU", ours.unserved_cpu_share > stock.unserved_cpu_share.max(UNSERVED_SHARE)),
        ("OOM kills", ours.oom_kills > stock.oom_kills.max((pod_days / POD_DAYS_AN_OOM_KILL) as u64)),
        ("evictions", ours.evictions > stock.evictions.max((pod_days / POD_DAYS_AN_EVICTION) as u64)),
        ("resizes", ours.resizes as f64 > RESIZES_A_POD_DAY * pod_days),
        ("cost", harmless.is_some_and(|cost| cost < (1.0 - UNDERCUT) * ours.cost)),
    ];
    [
        pair(|of| format!("${:.0}", of.cost)),
        harmless.map_or("none".to_owned(), |cost| format!("${cost:.0}")),
        format!("{:.2}", ours.cost / comparison.lower_bound_cost),
        pair(|of| format!("{:.3}%", 100.0 * of.unserved_cpu_share)),
        pair(|of| of.oom_kills.to_string()),
        pair(|of| of.evictions.to_string()),
        format!("{:.1}", ours.resizes as f64 / pod_days),
        misses.iter().filter(|(_, missed)| *missed).map(|(name, _)| *name).collect::<Vec<_>>().join(", "),
    ]
}
