//! The simulated cluster and its accounts, mostly under the static stack, which changes nothing.

use jiff::SignedDuration;
use plimsoll_core::object::{ElasticQuota, Meta, ObjectKey, Pod, Workload, WorkloadKind};
use plimsoll_core::quantity::Quantity;
use plimsoll_sim::{JobMode, Stack};

use crate::fixture::{START, Setup, assert_near, deployment, node};

fn one_small_node() -> Setup {
    Setup::default().group("small", 4, 1)
}

#[test]
fn a_steady_service_costs_its_node_and_suffers_nothing() {
    let outcome = one_small_node().usage("web", 120, |_| (1.5, 1.0)).provision("web", 2.0, 3.0).replay(Stack::Static);
    assert_near(outcome.cost, 8.0);
    assert_near(outcome.node_hours, 2.0);
    assert_near(outcome.requested_core_hours, 4.0);
    assert_near(outcome.requested_gib_hours, 6.0);
    assert_near(outcome.used_core_hours, 3.0);
    assert_eq!((outcome.unserved_cpu_share, outcome.pending_pod_seconds), (0.0, 0.0));
    assert_eq!((outcome.oom_kills, outcome.evictions), (0, 0));
}

#[test]
fn a_pod_may_pass_its_request_but_not_its_limit() {
    let limited = "workload,cpu_request_cores,memory_request_bytes,cpu_limit_cores\nweb,1,2e9,3";
    let outcome = one_small_node().usage("web", 60, |_| (4.0, 1.0)).csv(limited).replay(Stack::Static);
    assert_near(outcome.unserved_cpu_share, 0.25);
    assert_near(outcome.cpu_above_request_share, 0.75);
}

#[test]
fn noise_keeps_the_mean_of_each_step_and_passes_a_limit_that_the_mean_does_not() {
    let limited = "workload,cpu_request_cores,memory_request_bytes,cpu_limit_cores\nweb,1,2e9,1.1";
    let setup = one_small_node().usage("web", 60, |_| (1.0, 1.0)).csv(limited);
    let [plain, noisy] = [0.0, 0.3].map(|noise| setup.clone().with(|it| it.noise = noise).replay(Stack::Static));
    assert_near(noisy.workloads[0].demand_core_hours, 1.0);
    assert!(plain.unserved_cpu_share == 0.0 && noisy.unserved_cpu_share > 0.01, "{noisy:?}");
}

#[test]
fn a_pod_starts_more_slowly_under_a_cpu_limit_below_what_starting_takes() {
    let seconds_down = |limit: f64| {
        let size = format!("workload,cpu_request_cores,memory_request_bytes,cpu_limit_cores\nweb,0.1,2e9,{limit}");
        let setup = one_small_node().usage("web", 60, |minute| (0.1, if minute == 10 { 3.0 } else { 1.0 })).csv(&size);
        3600.0 * setup.with(|it| it.pod_startup = SignedDuration::from_mins(2)).replay(Stack::Static).unserved_cpu_share
    };
    assert!((seconds_down(0.25) - 2.0 * seconds_down(0.5)).abs() < 2.0);
}

#[test]
fn a_busy_node_is_shared_in_proportion_to_requests() {
    let setup = one_small_node().usage("big", 60, |_| (5.0, 1.0)).usage("small", 60, |_| (5.0, 1.0));
    let outcome = setup.provision("big", 1.5, 2.0).provision("small", 0.5, 2.0).replay(Stack::Static);
    assert_near(outcome.workloads[0].unserved_core_hours, 2.0);
    assert_near(outcome.workloads[1].unserved_core_hours, 4.0);
}

#[test]
fn a_pod_above_its_memory_limit_is_killed_ever_more_slowly() {
    let setup = one_small_node().usage("web", 60, |minute| (1.0, if (10..40).contains(&minute) { 3.0 } else { 1.0 }));
    let setup = setup.provision("web", 1.0, 2.0).with(|options| options.pod_startup = SignedDuration::ZERO);
    let outcome = setup.replay(Stack::Static);
    // At once, then after 1, 11, 21, 41, 81, 161 and four times 301 s. The next start is 1,821 s after the first kill.
    assert_eq!(outcome.oom_kills, 11);
    assert_near(outcome.unserved_cpu_share, 1821.0 / 3600.0);
}

#[test]
fn a_node_out_of_memory_kills_the_pod_furthest_above_its_request() {
    let unlimited = "workload,cpu_request_cores,memory_request_bytes,memory_limit_bytes\nhog,1,1e9,\nmeek,1,1e10,";
    let setup = one_small_node().usage("hog", 30, |minute| (1.0, if minute == 5 { 8.0 } else { 1.0 }));
    let outcome = setup.usage("meek", 30, |_| (1.0, 9.0)).csv(unlimited).replay(Stack::Static);
    assert!(outcome.workloads[0].oom_kills > 0);
    assert_eq!(outcome.workloads[1].oom_kills, 0);
}

#[test]
fn a_pod_that_fits_nowhere_waits_and_serves_nothing() {
    let setup = one_small_node().usage("web", 10, |_| (1.0, 1.0)).provision("web", 8.0, 1.0);
    assert!(setup.build().unwrap().warnings()[0].contains("larger than any node"));
    let outcome = setup.replay(Stack::Static);
    assert_eq!((outcome.unserved_cpu_share, outcome.pending_pod_seconds, outcome.cost), (1.0, 600.0, 0.0));
}

#[test]
fn a_rollout_surges_and_keeps_three_quarters_ready() {
    let setup = Setup::default().group("large", 16, 1).object(deployment("web", 8, 1.0)).requests("web", 40, |_| 1.0);
    let setup = setup.with(|options| {
        options.rollout_interval = Some(SignedDuration::from_mins(20));
        options.pod_startup = SignedDuration::from_mins(2);
    });
    assert_eq!(setup.timeline(Stack::Static).iter().map(|row| row.replicas).min(), Some(6));
    let outcome = setup.replay(Stack::Static);
    assert!(outcome.requested_core_hours > 8.1 * 40.0 / 60.0);
    assert_eq!((outcome.unserved_cpu_share, outcome.evictions), (0.0, 0));
}

#[test]
fn a_stateful_set_of_one_is_down_while_it_is_rolled_out() {
    let database = Workload { kind: WorkloadKind::StatefulSet, ..deployment("db", 1, 1.0) };
    let setup = one_small_node().object(database).usage("shop/db", 120, |_| (1.0, 0.5));
    let outcome =
        setup.with(|options| options.rollout_interval = Some(SignedDuration::from_hours(1))).replay(Stack::Static);
    assert!((60.0..100.0).contains(&(7200.0 * outcome.unserved_cpu_share)), "two shutdowns and start-ups");
}

#[test]
fn a_gap_holds_the_last_sample_and_still_has_its_rows() {
    let rows = [0, 60, 120, 300].map(|second| format!("{},web,{},1\n", START + second, 1 + second / 120));
    let setup = one_small_node().csv(&format!("timestamp,workload,cpu_cores,memory_bytes\n{}", rows.concat()));
    assert_near(setup.replay(Stack::Static).used_core_hours, (1.0 + 1.0 + 3.0 * 2.0 + 3.0) / 60.0);
    assert!(setup.timeline(Stack::Static).iter().map(|row| row.timestamp - START).eq([0, 60, 120, 180, 240, 300]));
}

#[test]
fn the_years_between_two_traces_cost_nothing() {
    let old = "timestamp,workload,cpu_cores,memory_bytes\n1998-06-08T00:00Z,old,1,1\n1998-06-08T00:30Z,old,1,1";
    let outcome = one_small_node().csv(old).usage("new", 60, |_| (1.0, 1.0)).replay(Stack::Static);
    assert_near(outcome.node_hours, 2.0);
    assert_near(outcome.used_core_hours, 2.0);
}

#[test]
fn a_dump_is_made_afresh_from_its_workloads_and_loose_pods() {
    let web = deployment("web", 2, 1.0);
    let owned = web.new_pod("web-1");
    let loose = Pod { meta: Meta::named(ObjectKey::new("shop", "debug")), ..owned.clone() };
    let logs = Workload { kind: WorkloadKind::DaemonSet, ..deployment("logs", 0, 0.25) };
    let setup = Setup::default().object(node("a", 4)).object(node("b", 4)).object(web).object(owned).object(loose);
    let outcome = setup.object(logs).usage("web", 60, |_| (1.0, 1.0)).replay(Stack::Static);
    assert_near(outcome.node_hours, 2.0);
    assert_near(outcome.requested_core_hours, 2.0 + 1.0 + 2.0 * 0.25);
}

#[test]
fn a_name_that_two_namespaces_share_is_refused() {
    let other = Workload { meta: Meta::named(ObjectKey::new("staging", "web")), ..deployment("web", 1, 1.0) };
    let setup = one_small_node().object(deployment("web", 1, 1.0)).object(other).usage("web", 5, |_| (1.0, 1.0));
    assert!(setup.build().unwrap_err().to_string().contains("\"web\" is ambiguous"));
}

#[test]
fn a_gang_works_only_while_all_its_workers_run() {
    let gangs = Setup::default().jobs("team", &[(0, 30, 16)]).with(|options| options.jobs_as = Some(JobMode::Gangs));
    let outcome = gangs.replay(Stack::Stock);
    assert_eq!(outcome.jobs_finished, 1);
    assert!((64.0..66.0).contains(&outcome.used_core_hours), "half an hour of two workers of 64 cores");
    assert!(outcome.pending_pod_seconds > 2.0 * 90.0, "both waited for a node to boot");
}

#[test]
fn a_tenant_waits_at_its_quota_under_plimsoll_alone() {
    let max = [("nvidia.com/gpu", Quantity::from_units(8))].into_iter().collect();
    let quota = ElasticQuota { meta: Meta::named(ObjectKey::new("team", "share")), max, ..ElasticQuota::default() };
    let setup = Setup::default().jobs("team", &[(0, 20, 8), (0, 20, 8)]).jobs("other", &[(0, 1, 1)]).object(quota);
    let setup = setup.with(|options| options.jobs_as = Some(JobMode::Tenants));
    let (stock, ours) = (setup.replay(Stack::Stock), setup.replay(Stack::Plimsoll));
    assert_eq!((stock.jobs_finished, ours.jobs_finished), (3, 3));
    assert!(stock.pending_pod_seconds < 1200.0 && ours.pending_pod_seconds > 1200.0, "{stock:?} {ours:?}");
}
