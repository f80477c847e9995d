//! What each stack's controllers do in the simulated cluster.

use plimsoll_core::object::DisruptionBudget;
use plimsoll_core::workloads::{HorizontalPodAutoscaler, OtherAutoscaler, ReplicaRules, ResourceTarget, TargetRef};
use plimsoll_sim::Stack;

use crate::fixture::{Setup, assert_near, deployment};

/// Three cores, with twelve from the 20th to the 40th minute.
fn surge() -> Setup {
    Setup::default().requests("web", 120, |minute| if (20..40).contains(&minute) { 12.0 } else { 3.0 })
}

#[test]
fn the_hpa_follows_a_surge_late_and_lets_go_five_minutes_after_it() {
    let replicas: Vec<_> =
        surge().group("large", 32, 1).timeline(Stack::Stock).iter().map(|row| row.replicas).collect();
    assert_eq!([replicas[20], replicas[23], replicas[45], replicas[46]], [5, 20, 20, 5], "{replicas:?}");
}

#[test]
fn cluster_autoscaler_buys_for_a_surge_and_returns_the_nodes_afterwards() {
    let outcome = surge().group("small", 4, 10).replay(Stack::Stock);
    // Two nodes throughout, and three more from the surge until a quarter of an hour after it.
    assert!((5.5..6.5).contains(&outcome.node_hours), "{}", outcome.node_hours);
    assert!(outcome.pending_pod_seconds > 600.0 && outcome.unserved_cpu_share > 0.0);
}

#[test]
fn cluster_autoscaler_wastes_least_and_falls_back_when_a_group_is_sold_out() {
    let setup = Setup::default().group("large", 16, 1).group("small", 4, 1).usage("web", 60, |_| (1.0, 1.0));
    assert_near(setup.replay(Stack::Static).cost, 4.0);
    assert_near(
        setup.with(|options| options.sold_out = vec!["small".parse().unwrap()]).replay(Stack::Static).cost,
        16.0,
    );
}

#[test]
fn a_disruption_budget_keeps_a_node_from_being_drained() {
    let web = deployment("web", 2, 1.0);
    let budget = DisruptionBudget { meta: web.meta.clone(), selector: web.selector.clone(), ..Default::default() };
    let setup = surge().group("small", 4, 10).object(web);
    let (free, held) = (setup.replay(Stack::Stock), setup.object(budget).replay(Stack::Stock));
    assert!(free.evictions > 0 && held.evictions == 0 && held.cost > free.cost);
}

#[test]
fn the_stock_vpa_evicts_and_the_tuned_one_resizes_in_place() {
    let setup = Setup::default().group("large", 16, 1).usage("db", 120, |_| (2.0, 1.0)).provision("db", 0.5, 2.0);
    let (stock, tuned) = (setup.replay(Stack::Stock), setup.replay(Stack::Tuned));
    assert!(stock.evictions > 0 && stock.resizes == 0 && stock.unserved_cpu_share > 0.0);
    assert!(tuned.evictions == 0 && tuned.resizes > 0 && tuned.unserved_cpu_share == 0.0);
    for stack in [Stack::Stock, Stack::Tuned] {
        assert!((2.3..2.5).contains(&setup.timeline(stack)[119].cpu_request_cores));
    }
}

#[test]
fn a_resize_that_no_room_is_found_for_ends_in_an_eviction() {
    let setup = Setup::default().group("small", 4, 1).group("large", 16, 1).usage("db", 90, |_| (6.0, 1.0));
    let outcome = setup.provision("db", 1.0, 2.0).replay(Stack::Tuned);
    assert_eq!(outcome.evictions, 1);
    assert!(outcome.unserved_cpu_share < 0.15);
}

#[test]
fn every_autoscaled_stack_heals_an_oom_loop() {
    let setup =
        Setup::default().group("large", 16, 1).usage("db", 120, |minute| (1.0, if minute < 30 { 1.0 } else { 3.0 }));
    for stack in [Stack::Stock, Stack::Tuned, Stack::Plimsoll] {
        let last = setup.clone().provision("db", 1.0, 1.5).timeline(stack).pop().unwrap();
        assert!(last.replicas == 1 && last.memory_request_bytes >= 3 << 30, "{stack:?}: {last:?}");
    }
}

#[test]
fn plimsoll_shrinks_idle_pods_in_place_and_returns_their_nodes() {
    let mut setup = Setup::default().group("medium", 8, 10);
    for name in ["a", "b", "c", "d"] {
        setup = setup.usage(name, 480, |_| (0.5, 1.0)).provision(name, 6.0, 4.0);
    }
    let (provisioned, ours) = (setup.replay(Stack::Static), setup.replay(Stack::Plimsoll));
    assert!(ours.cost < 0.7 * provisioned.cost && ours.final_nodes == 1, "{} against {}", ours.cost, provisioned.cost);
    assert!(ours.resizes >= 4 && (3..=4).contains(&ours.evictions) && ours.oom_kills == 0, "{ours:?}");
}

#[test]
fn plimsoll_reacts_to_a_surge_only_once_it_has_seen_it() {
    let rows = surge().group("large", 32, 1).timeline(Stack::Plimsoll);
    assert!(rows[20].cpu_request_cores < 7.0 && rows[23].cpu_request_cores >= 12.0, "{:?}", &rows[18..25]);
}

#[test]
fn changing_the_end_of_a_trace_changes_no_earlier_decision() {
    let load = |later: f64| {
        let level = move |minute: i64| (2 + minute * 7 % 5) as f64 * if minute < 150 { 1.0 } else { later };
        let setup = Setup::default().requests("web", 200, move |minute| 2.0 * level(minute));
        setup.usage("db", 200, move |minute| (level(minute), level(minute))).jobs("team", &[(20, 60, 2), (140, 30, 4)])
    };
    let [plain, changed] = [1.0, 3.5].map(|later| {
        let rows = load(later).timeline(Stack::Plimsoll);
        rows.into_iter().partition::<Vec<_>, _>(|row| row.timestamp <= crate::fixture::START + 150 * 60)
    });
    assert_eq!(plain.0, changed.0);
    assert_ne!(plain.1, changed.1);
}

#[test]
fn every_stack_is_ready_for_a_trace_whose_clock_starts_at_zero() {
    let setup = Setup::default().csv("timestamp,workload,cpu_cores,memory_bytes\n0,web,0.2,1e8\n300,web,0.2,1e8");
    for stack in [Stack::Static, Stack::Plimsoll] {
        assert_eq!(setup.replay(stack).unserved_cpu_share, 0.0, "{stack:?}");
    }
}

#[test]
fn a_single_replica_that_surges_leaves_a_large_node_with_no_outage() {
    let replay = |method| {
        let mut web = deployment("web", 1, 12.0);
        web.meta.annotations = [("plimsoll.dev/move", method)].into_iter().collect();
        let setup = Setup::default().group("large", 16, 1).group("small", 2, 1).usage("web", 24 * 60, |_| (0.5, 1.0));
        setup.object(web).replay(Stack::Plimsoll)
    };
    let (evicted, surged) = (replay("evict"), replay("surge"));
    assert_eq!((evicted.evictions, surged.evictions, surged.final_nodes), (1, 1, 1));
    assert!(
        evicted.outage_seconds > 0.0 && surged.outage_seconds == 0.0,
        "{} {}",
        evicted.outage_seconds,
        surged.outage_seconds
    );
}

#[test]
fn a_service_keeps_the_hpa_that_its_manifests_give() {
    let web = deployment("web", 2, 1.0);
    let cpu = ResourceTarget { resource: "cpu".into(), utilization: Some(50), ..ResourceTarget::default() };
    let rules = ReplicaRules { min: 2, max: 10, targets: vec![cpu], ..ReplicaRules::default() };
    let hpa = OtherAutoscaler { meta: web.meta.clone(), target: Some(TargetRef::workload(web.kind, "web")) };
    let setup = Setup::default().group("large", 32, 1).usage("web", 60, |_| (3.0, 1.0));
    let setup = setup.object(web).object(HorizontalPodAutoscaler(hpa.with_rules(&rules)));
    for (stack, replicas) in [(Stack::Static, 2), (Stack::Stock, 6), (Stack::Plimsoll, 6)] {
        let last = setup.timeline(stack).pop().unwrap();
        assert_eq!((last.replicas, last.cpu_request_cores), (replicas, replicas.into()), "{stack:?}");
    }
}

#[test]
fn workers_that_wake_together_keep_their_nodes_and_those_that_take_turns_share() {
    let replay = |apart: i64| {
        let mut setup = Setup::default().group("small", 4, 4);
        for (turn, name) in (0..).zip(["a", "b"]) {
            let awake = 30 + turn * apart..50 + turn * apart;
            let load = move |minute| (if awake.contains(&(minute % 1440)) { 3.0 } else { 0.05 }, 0.5);
            setup = setup.usage(name, 1600, load).provision(name, 3.0, 1.0);
        }
        setup.replay(Stack::Plimsoll)
    };
    let (together, in_turn) = (replay(0), replay(100));
    assert_eq!((together.final_nodes, together.evictions, together.unserved_cpu_share), (2, 0, 0.0));
    assert_eq!((in_turn.final_nodes, in_turn.evictions), (1, 1));
}
