//! The worked cases of `tests/vectors/headroom.json`. Where one shows a fault of Katalyst's, the cure is expected.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{borrower, node, service};
use crate::headroom::advisor::{cpu_estimate, memory_estimate};
use crate::headroom::balance::{Balance, Holding, Loan};
use crate::headroom::take_back::overcommit_victim;
use crate::headroom::*;
use crate::object::per_resource::Resource;
use crate::quantity::Quantity;
use crate::units::{Bytes, Millicores};

fn cases(section: &str) -> Vec<Value> {
    let mut vectors: Value = serde_json::from_str(include_str!("../../../tests/vectors/headroom.json")).unwrap();
    let cases: Vec<Value> = serde_json::from_value(vectors[section].take()).unwrap();
    assert!(!cases.is_empty());
    cases
}

fn quantity(value: &Value) -> Option<Quantity> {
    value.is_number().then(|| value.to_string().parse().unwrap())
}

fn cores(value: &Value) -> Option<Millicores> {
    value.as_f64().map(Millicores::from_cores)
}

fn bytes(value: &Value) -> Bytes {
    Bytes(value.as_i64().unwrap())
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn seconds(value: &Value) -> SignedDuration {
    SignedDuration::from_secs(value.as_i64().unwrap())
}

fn manager(config: &Value) -> Result<HeadroomManager, InvalidWindow> {
    let text = |key: &str| config[key].as_str().unwrap();
    HeadroomManager::new(ManagerConfig {
        use_milli_value: config["use_milli"] == true,
        report_milli_value: config["report_milli"] == true,
        sync_period: seconds(&config["sync_period_s"]),
        window: WindowOptions {
            time: seconds(&config["window_s"]),
            min_step: quantity(&config["min_step"]).unwrap(),
            max_step: quantity(&config["max_step"]).unwrap(),
            aggregate: Aggregate::parse(text("aggregate"), text("aggregate_args"))?,
        },
    })
}

fn reports(case: &Value) -> Result<Vec<Option<Quantity>>, InvalidWindow> {
    let mut manager = manager(&case["config"])?;
    let mut options = ReclaimOptions::default();
    let mut set = |changes: &Value| {
        options.enable = changes["enable"].as_bool().unwrap_or(options.enable);
        options.reserved = quantity(&changes["reserved"]).unwrap_or(options.reserved);
        options.minimum = quantity(&changes["minimum"]).unwrap_or(options.minimum);
        options
    };
    set(&case["options"]);
    let report = |sync: &Value| {
        let now = Timestamp::UNIX_EPOCH + seconds(&sync["at_s"]);
        manager.poll(now, &set(&sync["set"]), || quantity(&sync["advisor"]));
        assert_eq!(manager.capacity(now), manager.allocatable(now));
        manager.allocatable(now).ok()
    };
    Ok(case["syncs"].as_array().unwrap().iter().map(report).collect())
}

#[test]
fn the_manager_reports_what_the_vectors_say() {
    // -1 stands for no report.
    let cured =
        |millicores: &[i64]| Ok(millicores.iter().map(|&m| (m >= 0).then(|| Quantity::from_units(m))).collect());
    for case in cases("manager") {
        let expected = match case["name"].as_str().unwrap() {
            "fall-is-capped" => cured(&[-1, -1, -1, 24_000, 18_000, 12_000, 6_000, 0, 0, 0, 0]),
            "dead-advisor-keeps-offering" => cured(&[-1, -1, -1, 8_000, -1]),
            "old-value-returns-after-long-pause" => cured(&[-1, -1, -1, 20_000, 0, 0, 0, 0, 0]),
            "unknown-function-averages" => Err(InvalidWindow::Function("max".into())),
            "bad-percentile-argument-averages" => Err(InvalidWindow::Percentile("p90".into())),
            _ => Ok(case["syncs"].as_array().unwrap().iter().map(|sync| quantity(&sync["expect"])).collect()),
        };
        assert_eq!(reports(&case), expected, "{}", case["name"]);
    }
}

#[test]
fn cpu_estimates_match_the_vectors() {
    let (pod, cpus) = (service("web", Millicores(0), Bytes(0)), Millicores(100_000));
    for case in cases("cpu_estimate") {
        let (request, lent) = (cores(&case["request"]).unwrap(), case["qos"] == "reclaimed_cores");
        let usage = PodUsage { cpu: cores(&case["usage"]), ..PodUsage::default() };
        let load = cores(&case["load1"]).max(cores(&case["load5"])).unwrap_or_default();
        let estimate = cpu_estimate(request, &usage, load, case["ramping_up"] == true);

        let mut balance = Balance::new(Resource::Cpu, &node(cpus, Bytes(0)), &Settings::default().cpu, Some(0));
        let empty = balance.headroom(0).unwrap();
        balance.add(&pod, holding(request.0, lent, 0, estimate.0));
        assert_eq!(Some(Millicores(empty - balance.headroom(0).unwrap())), cores(&case["expect"]), "{}", case["name"]);
    }
}

fn holding(request: i64, lent: bool, occupied: i64, estimate: i64) -> Holding {
    Holding { request: if lent { 0 } else { request }, lent: lent.then_some(request), used: 0, occupied, estimate }
}

#[test]
fn the_cpu_utilisation_policy_matches_the_vectors_in_whole_cores() {
    for case in cases("cpu_utilisation_policy") {
        let policy = CpuUtilisationPolicy {
            target: number(&case["target"]),
            ceiling: number(&case["ceiling"]),
            max_oversold_rate: number(&case["oversold"]),
            max_capacity_rate: number(&case["cap_rate"]),
        };
        let [previous, pool, cpus] = ["previous", "pool", "cpus"].map(|key| cores(&case[key]).unwrap());
        let advice = policy.corrected(previous, pool, number(&case["utilisation"]), cpus);
        assert_eq!(advice.0 / 1000, case["expect"], "{}", case["name"]);
    }
}

#[test]
fn memory_headroom_matches_the_vectors() {
    let pod = service("web", Millicores(0), Bytes(0));
    for case in cases("memory_headroom") {
        let capacity = bytes(&case["capacity"]);
        let settings = ResourceSettings { reserve: quantity(&case["reserved"]), ..Settings::default().memory };
        let mut balance = Balance::new(Resource::Memory, &node(Millicores(0), capacity), &settings, Some(0));
        for container in case["containers"].as_array().unwrap() {
            let [request, rss, cache, shmem] = ["request", "rss", "cache", "shmem"].map(|key| bytes(&container[key]));
            let memory = Some(rss + cache + shmem).filter(|&used| used > Bytes(0));
            let usage = PodUsage { memory, cache, ..PodUsage::default() };
            let estimate =
                memory_estimate(request, &usage, container["qos"] == "system_cores", container["ramping_up"] == true);
            let lent = container["qos"] == "reclaimed_cores";
            balance.add(&pod, holding(request.0, lent, memory.unwrap_or_default().0, estimate.0));
        }
        let buffer = case.get("buffer").map_or(Bytes(0), |buffer| buffer_of(buffer, capacity, Bytes(balance.margin())));
        // A container with no metrics counts at its request of 1Gi, not at 8Gi.
        let cure = if case["name"] == "missing-metrics-count-8gib" { Bytes::gib(7) } else { Bytes(0) };
        let error = balance.headroom(buffer.0).unwrap() - (bytes(&case["expect"]) + cure).0;
        assert!(error.abs() <= 16, "{} is out by {error}", case["name"]);
    }
}

fn buffer_of(case: &Value, capacity: Bytes, margin: Bytes) -> Bytes {
    let policy = MemoryUtilisationPolicy {
        free_ratio: number(&case["free_ratio"]),
        cache_ratio: number(&case["cache_ratio"]),
        fixed: bytes(&case["static"]),
    };
    let usage = NodeUsage {
        memory: Some(bytes(&case["used"])),
        free_memory: bytes(&case["free"]),
        watermark_scale_factor: number(&case["watermark_scale_factor"]) as u32,
        ..NodeUsage::default()
    };
    policy.buffer(capacity, cores(&case["cpus"]).unwrap(), &usage, margin)
}

#[test]
fn overcommit_victims_match_the_vectors() {
    let pod = borrower("job", 0, Millicores(1), Bytes(1));
    for case in cases("overcommit_eviction") {
        let loan = |request: &Value| Loan { pod: &pod, own: 0, requested: request.as_i64().unwrap(), used: 0 };
        let loans: Vec<_> = case["requests"].as_array().unwrap().iter().map(loan).collect();
        let victim = overcommit_victim(&loans, case["allocatable"].as_i64(), number(&case["threshold"]));
        assert_eq!(victim.map(|index| index as u64), case["expect"].as_u64(), "{}", case["name"]);
    }
}
