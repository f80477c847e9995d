//! Scale-down of nodes whose pods are under a HybridScaler.

use plimsoll_core::disruption::{Budget, Spender};
use plimsoll_core::nodes::Settings;
use plimsoll_core::object::{Meta, ObjectKey, Workload, WorkloadKind};
use plimsoll_core::workloads::{HybridScaler, ScalerSpec, TargetRef};

use crate::cloud::pool;
use crate::world::{World, replica_set, spec};

/// A workload of one pod, which keeps its size because nothing measures it.
fn run(world: &mut World, name: &str, millicores: i64, node: &str, is_scaled: bool) {
    world.running(Workload { kind: WorkloadKind::Deployment, ..replica_set(name, 1, spec(millicores, 256)) }, &[node]);
    if is_scaled {
        let spec = ScalerSpec::new(TargetRef::workload(WorkloadKind::Deployment, name), 1, 1);
        world.apply(HybridScaler::new(Meta::named(ObjectKey::new("default", name)), spec));
    }
}

#[test]
fn the_threshold_doubles_for_requests_that_are_measured() {
    for (is_scaled, nodes) in [(false, 2), (true, 1)] {
        let mut world = World::new([pool("small", 4, 16).size(1), pool("large", 16, 64).size(1)], Settings::default());
        run(&mut world, "a", 3000, "small-0", is_scaled);
        run(&mut world, "b", 12_000, "large-0", is_scaled);
        world.run(70);
        assert_eq!(world.nodes.len(), nodes);
    }
}

#[test]
fn nodes_that_each_waste_a_part_are_replaced_by_one_that_wastes_less() {
    let pools = [pool("small", 16, 32).price(1.0).size(3), pool("large", 32, 64).price(1.7)];
    let mut world = World::new(pools, Settings::default());
    (0..3).for_each(|index| run(&mut world, &format!("p{index}"), 9000, &format!("small-{index}"), true));
    world.run(15);
    assert_eq!(world.sizes(), [3, 0], "a small saving has to hold for longer");
    world.run(105);
    assert_eq!((world.sizes(), world.evictions.len(), world.pending()), (vec![0, 1], 3, 0));
}

#[test]
fn a_cheap_node_with_many_such_pods_is_not_worth_draining() {
    for (is_scaled, sizes) in [(false, [0, 1]), (true, [1, 1])] {
        let pools = [pool("small", 4, 16).price(0.1).size(1), pool("large", 16, 64).price(1.0).size(1)];
        let mut world = World::new(pools, Settings::default());
        (0..9).for_each(|index| run(&mut world, &format!("p{index}"), 100, "small-0", is_scaled));
        run(&mut world, "big", 12_000, "large-0", is_scaled);
        world.run(30);
        assert_eq!(world.sizes(), sizes);
    }
}

#[test]
fn drains_leave_a_third_of_the_budget_once_a_pod_has_had_to_move_to_grow() {
    let spend_all = |budget: &mut Budget, hour: i64, spender| {
        let now = jiff::Timestamp::from_second(3600 * hour).unwrap();
        (0..).take_while(|_| budget.spend(now, spender, 90).is_ok()).count()
    };
    let turns = [
        (0, Spender::Nodes),
        (2, Spender::Workloads),
        (4, Spender::Nodes),
        (4, Spender::Workloads),
        (30, Spender::Nodes),
    ];
    let mut budget = Budget::default();
    assert_eq!(turns.map(|(hour, spender)| spend_all(&mut budget, hour, spender)), [9, 9, 6, 3, 9]);
}

#[test]
fn such_pods_are_bought_fewer_and_larger_nodes_if_those_cost_little_more() {
    for (is_scaled, sizes) in [(false, [4, 0]), (true, [0, 1])] {
        let pools = [pool("small", 4, 16).price(1.0), pool("large", 16, 64).price(4.2)];
        let mut world = World::new(pools, Settings::default());
        let web = Workload { kind: WorkloadKind::Deployment, ..replica_set("web", 16, spec(1000, 256)) };
        if is_scaled {
            let spec = ScalerSpec::new(TargetRef::workload(WorkloadKind::Deployment, "web"), 16, 16);
            world.apply(HybridScaler::new(Meta::named(ObjectKey::new("default", "web")), spec));
        }
        world.apply(web);
        world.run(5);
        assert_eq!((world.sizes(), world.pending()), (sizes.to_vec(), 0));
    }
}
