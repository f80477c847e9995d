//! Plimsoll against the HPA at every target, on each series of a request-rate trace scaled to a mean of ten cores.
//!
//! `cargo bench -p plimsoll-sim --bench hpa_targets -- /path/to/requests.csv [WORKLOAD...]`

use std::path::Path;

use plimsoll_sim::trace::{Series, Traces};
use plimsoll_sim::{Options, Scenario, Stack};

const MEAN_CORES: f64 = 10.0;

/// The mean request as a multiple of the mean demand, and the share of the demand that was above the request.
#[derive(Clone, Copy)]
struct Point {
    requested: f64,
    above: f64,
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let Some((path, chosen)) = arguments.split_first() else { return println!("Give a trace of request rates.") };
    let mut traces = Traces::default();
    traces.read_file(Path::new(path)).expect("a readable trace");
    println!("{:35}{:20}{:28}HPA with no more requested", "", "Plimsoll", "HPA with no more above");
    for (name, rates) in traces.request_rates.iter().filter(|(name, _)| chosen.is_empty() || chosen.contains(name)) {
        let ours = replay(name, rates, Stack::Plimsoll, Options::default().hpa_target_percent);
        let theirs: Vec<_> =
            (10..=100).step_by(2).map(|target| (target, replay(name, rates, Stack::Stock, target))).collect();
        for (index, measure) in ["throughout", "at each step"].into_iter().enumerate() {
            let (ours, theirs) = (ours[index], theirs.iter().map(|(target, points)| (target, points[index])));
            let as_safe = theirs.clone().filter(|(_, hpa)| hpa.above <= ours.above);
            let as_cheap = theirs.filter(|(_, hpa)| hpa.requested <= ours.requested);
            let show = |point: Point| format!("{:.3}x, {:.3}%", point.requested, 100.0 * point.above);
            let [as_safe, as_cheap] = [
                as_safe.min_by(|a, b| a.1.requested.total_cmp(&b.1.requested)),
                as_cheap.min_by(|a, b| a.1.above.total_cmp(&b.1.above)),
            ]
            .map(|best| best.map_or("none".to_owned(), |(target, hpa)| format!("at {target}%: {}", show(hpa))));
            println!("{name:20} {measure:13} {:19} {as_safe:27} {as_cheap}", show(ours));
        }
    }
}

/// Measured over continuous time, and from the timeline, which judges each sample by the pods that were ready before it.
fn replay(name: &str, rates: &Series<f64>, stack: Stack, hpa_target_percent: u32) -> [Point; 2] {
    let samples = rates.samples();
    let total: f64 = samples.iter().map(|(_, rate)| rate).sum();
    let (mut traces, mut options) = (Traces::default(), Options::default());
    let cpu = MEAN_CORES * samples.len() as f64 / total;
    (options.cpu_seconds_per_request, options.hpa_target_percent) = (cpu, hpa_target_percent);
    traces.request_rates.insert(name.to_owned(), rates.clone());
    let scenario = Scenario::new(traces, Vec::new(), Vec::new(), options).expect("a scenario");
    let outcome = [scenario.replay(stack)];

    let (mut timeline, mut requested, mut above) = (Vec::new(), 0.0, 0.0);
    scenario.write_timeline(&outcome, &mut timeline).expect("room in memory");
    for row in csv::Reader::from_reader(timeline.as_slice()).deserialize() {
        let (second, _, _, _, cores, _): (i64, String, String, u32, f64, i64) = row.expect("a row of the timeline");
        if let Ok(index) = samples.binary_search_by_key(&second, |(at, _)| at.as_second()) {
            requested += cores;
            above += (samples[index].1 * cpu - cores).max(0.0);
        }
    }
    let service = &outcome[0].workloads[0];
    let point =
        |requested: f64, above: f64, demand: f64| Point { requested: requested / demand, above: above / demand };
    [
        point(service.requested_core_hours, service.above_request_core_hours, service.demand_core_hours),
        point(requested, above, total * cpu),
    ]
}
