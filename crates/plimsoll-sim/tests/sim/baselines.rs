use jiff::{SignedDuration, Timestamp};
use plimsoll_core::units::{Bytes, Millicores};
use plimsoll_sim::baseline::hpa::{self, Behavior, Census, Stabilizer};
use plimsoll_sim::baseline::vpa::{Recommender, Settings, Size};
use serde_json::Value;

fn vectors(section: &str) -> Vec<Value> {
    let all: Value = serde_json::from_str(include_str!("../vectors/baselines.json")).unwrap();
    let cases = list(&all[section]).to_vec();
    assert!(!cases.is_empty());
    cases
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn int(value: &Value) -> i64 {
    value.as_i64().unwrap()
}

fn count(value: &Value) -> u32 {
    int(value).try_into().unwrap()
}

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_700_000_000 + seconds).unwrap()
}

#[test]
fn hpa_proposals_match_the_vectors() {
    for case in vectors("hpa_proposals") {
        let usage = list(&case["ready_usage_milli"]);
        let pods = Census {
            request: Millicores(int(&case["request_milli"])),
            usage: Millicores(usage.iter().map(int).sum()),
            ready: usage.len() as u32,
            unready: count(&case["unready"]),
            missing: count(&case["missing"]),
        };
        let proposal = hpa::propose(count(&case["current"]), count(&case["target_percent"]), pods);
        assert_eq!(proposal, Some(count(&case["expect"])), "{}", case["name"]);
    }
}

#[test]
fn hpa_sequences_match_the_vectors() {
    for case in vectors("hpa_sequences") {
        let behavior = if case["behavior"] == "absent" { Behavior::Absent } else { Behavior::Defaults };
        let mut current = count(&case["current"]);
        let mut stabilizer = Stabilizer::new(at(0), current, count(&case["min"])..=count(&case["max"]), behavior);
        for (proposal, expected) in list(&case["proposals"]).iter().zip(list(&case["expect"])) {
            current = stabilizer.settle(at(int(&proposal["at_s"])), current, count(&proposal["replicas"]));
            assert_eq!(current, count(expected), "{} at {}", case["name"], proposal["at_s"]);
        }
    }
}

#[test]
fn vpa_targets_match_the_vectors() {
    for case in vectors("vpa_targets") {
        let mut recommender = Recommender::new(Settings::default());
        let mut samples = list(&case["samples"]).to_vec();
        samples.sort_by_key(|sample| -int(&sample["age_h"]));
        for sample in samples {
            let (when, value) = (at(-3600 * int(&sample["age_h"])), int(&sample["value"]));
            for _ in 0..count(&sample["count"]) {
                match case["resource"].as_str().unwrap() {
                    "cpu" => recommender.record_cpu(when, Millicores(value)),
                    _ => recommender.record_memory(when, Bytes(value)),
                }
            }
        }
        let target = recommender.recommend().unwrap().target;
        let found = if case["resource"] == "cpu" { target.cpu.0 } else { target.memory.0 };
        assert!(found.abs_diff(int(&case["expect"])) <= 2, "{}: {found}", case["name"]);
    }
}

fn after_steady_use(minutes: i64) -> Recommender {
    let mut recommender = Recommender::new(Settings::default());
    for minute in 0..minutes {
        recommender.record_cpu(at(60 * minute), Millicores(500));
        recommender.record_memory(at(60 * minute), Bytes(1 << 30));
    }
    recommender
}

#[test]
fn vpa_leaves_a_slightly_large_pod_alone_for_twelve_hours() {
    let recommendation = after_steady_use(1440).recommend().unwrap();
    let request = Size { cpu: Millicores(700), ..recommendation.target };
    let hours = SignedDuration::from_hours;
    assert!(!recommendation.calls_for_update(request, hours(11), false));
    assert!(recommendation.calls_for_update(request, hours(12), false));
    assert!(recommendation.calls_for_update(request, hours(0), true));
    assert!(recommendation.calls_for_update(Size { cpu: Millicores(400), ..request }, hours(0), false));
}

#[test]
fn vpa_adds_a_fifth_to_the_request_after_an_oom_kill() {
    let mut recommender = after_steady_use(10);
    recommender.record_oom_kill(at(600), Bytes(2_000_000_000));
    let target = recommender.recommend().unwrap().target.memory.0 as f64;
    assert!((1.0..1.06).contains(&(target / (2.4e9 * 1.15))), "{target}");
}

#[test]
fn vpa_gives_the_same_target_after_rescaling_its_weights() {
    let mut recommender = Recommender::new(Settings::default());
    for hour in 0..24 * 250 {
        recommender.record_cpu(at(3600 * hour), Millicores(if hour < 24 * 195 { 3000 } else { 500 }));
    }
    assert_eq!(recommender.recommend().unwrap().target.cpu, Millicores(587));
}
