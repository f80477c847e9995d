//! Scale-up.

use plimsoll_core::engine::Input;
use plimsoll_core::nodes::limits::{Bounds, GPU_RESOURCE, Resource, ResourceManager};
use plimsoll_core::nodes::{DEFAULT_GPU_LABEL, Expander, NodeInput, Priorities, Settings};
use plimsoll_core::object::*;
use plimsoll_core::quantity::Quantity;
use plimsoll_core::units::Bytes;
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use std::time::Duration;

use crate::cloud::{Pool, Shortage, node, pool};
use crate::world::{Fault, World, replica_set, spec};

pub(crate) fn limited(resource: Resource, min: u64, max: u64) -> Settings {
    Settings { limits: ResourceManager::default().with_limit(resource, Bounds { min, max }), ..Settings::default() }
}

fn expanders(chain: &[Expander]) -> Settings {
    let mut settings = Settings::default();
    settings.up.expanders = chain.to_vec();
    settings
}

fn zones() -> [Pool; 3] {
    ["a", "b", "c"].map(|zone| pool(zone, 4, 16).label(ZONE_LABEL, zone))
}

#[test]
fn pending_pods_get_just_enough_nodes_from_zero_in_one_order() {
    let mut world = World::new([pool("std", 4, 16)], Settings::default());
    world.deploy("web", 10, 1000, 1024);
    world.run(5);
    assert_eq!((world.sizes(), world.pending(), world.resizes.len()), (vec![3], 0, 1));
    assert_eq!(world.note("TriggeredScaleUp"), "group std grows from 0 to 3 nodes (at most 100)");
}

#[test]
fn another_schedulers_pods_get_nodes_once_and_keep_them() {
    let mut world = World::new([pool("std", 4, 16)], Settings::default());
    world.apply(replica_set("web", 6, PodSpec { scheduler_name: "default-scheduler".into(), ..spec(1000, 1024) }));
    world.run(40);
    assert_eq!((world.sizes(), world.resizes.len()), (vec![2], 1));
}

#[test]
fn a_limit_counts_nodes_outside_every_group_and_nodes_still_booting() {
    let mut world = World::new([pool("std", 4, 16)], limited(Resource::Cores, 0, 20));
    world.apply(Node { unschedulable: true, ..node("control-plane", 6, 16) });
    world.deploy("first", 2, 4000, 1024);
    world.step();
    world.deploy("second", 5, 4000, 1024);
    world.run(5);
    assert_eq!((world.sizes(), world.pending()), (vec![3], 4));
    assert_eq!(
        world.note("NotTriggerScaleUp"),
        "no node is bought for the pod: group std: the limit --cores-total is reached"
    );
}

#[test]
fn a_limit_is_spent_on_the_most_urgent_pods() {
    let mut world = World::new(
        [pool("a", 4, 16).label("for", "a"), pool("b", 4, 16).label("for", "b")],
        limited(Resource::Nodes, 0, 1),
    );
    for (name, priority) in [("a", 0), ("b", 100)] {
        let selector = [Requirement::equals("for", name)].into_iter().collect();
        let nodes = NodeConstraints { selector, ..NodeConstraints::default() }.into();
        world.apply(replica_set(name, 1, PodSpec { priority: Some(priority), nodes, ..spec(3000, 1024) }));
    }
    world.run(2);
    assert_eq!(world.sizes(), [0, 1]);
}

#[test]
fn a_gpu_maximum_of_zero_forbids_that_type_only() {
    let gpus = |kind| {
        pool(kind, 8, 32).label(DEFAULT_GPU_LABEL, kind).with(|node| {
            node.capacity.set(GPU_RESOURCE, 1);
            node.allocatable.set(GPU_RESOURCE, 1);
        })
    };
    let mut world =
        World::new([gpus("a100").price(1.0), gpus("t4").price(2.0)], limited(Resource::Gpu("a100".into()), 0, 0));
    let mut training = spec(1000, 1024);
    training.containers[0].resources.requests.set(GPU_RESOURCE, Quantity::from_units(1));
    world.apply(replica_set("training", 2, training));
    world.run(2);
    assert_eq!((world.sizes(), world.pending()), (vec![0, 2], 0));
}

#[test]
fn nothing_is_bought_for_pods_that_are_expendable_gated_too_young_or_too_large() {
    let mut settings = Settings::default();
    settings.up.new_pod_delay = Duration::from_mins(3);
    let mut world = World::new([pool("std", 4, 16)], settings);
    world.apply(replica_set("filler", 8, PodSpec { priority: Some(-11), ..spec(1000, 1024) }));
    world.apply(replica_set("gated", 8, PodSpec { gates: vec!["wait".into()], ..spec(1000, 1024) }));
    world.deploy("huge", 1, 5000, 1024);
    world.deploy("young", 1, 1000, 1024);
    world.run(2);
    assert_eq!(world.sizes(), [0]);
    world.run(2);
    assert_eq!(world.sizes(), [1]);
    assert_eq!(
        world.note("NotTriggerScaleUp"),
        "no node is bought for the pod: no new node would take it: Insufficient cpu"
    );
}

#[test]
fn daemon_sets_count_against_a_new_node_and_their_room_is_held_for_them() {
    let mut world = World::new([pool("m16", 16, 64).price(1.0), pool("m32", 32, 128).price(2.0)], Settings::default());
    world.apply(Workload { kind: WorkloadKind::DaemonSet, ..replica_set("logs", 0, spec(1500, 100)) });
    world.deploy("large", 1, 15_000, 1024);
    world.step();
    assert_eq!(world.sizes(), [0, 1]);

    world.deploy("small", 17, 1000, 100);
    world.run(2);
    assert_eq!(world.pods_on("m32-0"), 1 + 15);
}

#[test]
fn a_template_that_promised_too_much_is_corrected_after_one_miss_and_for_good() {
    let mut small = pool("small", 2, 4).price(1.0);
    small.real.allocatable.memory = Bytes::mib(3034);
    let mut world = World::new([small, pool("large", 4, 8).price(2.0)], Settings::default());
    world.deploy("cache", 1, 100, 3100);
    world.run(30);
    assert_eq!((world.sizes(), world.pending()), (vec![0, 1], 0));

    world.restart();
    world.deploy("cache", 3, 100, 3100);
    world.run(5);
    assert_eq!(world.resizes.iter().filter(|(_, group, _)| group == "small").count(), 1);
    assert_eq!(world.pending(), 0);
}

#[test]
fn pods_that_shun_each_other_get_a_small_node_each() {
    let mut world = World::new([pool("large", 16, 64).price(4.0), pool("small", 2, 8).price(0.6)], Settings::default());
    let selector = [Requirement::equals("app", "db")].into_iter().collect();
    let term = PodTerm {
        selector,
        namespaces: vec!["default".into()],
        topology_key: HOSTNAME_LABEL.into(),
        ..PodTerm::default()
    };
    let affinity = vec![PodAffinity { kind: PodAffinityKind::Forbidden, term }];
    world.apply(replica_set("db", 16, PodSpec { affinity, ..spec(1000, 4096) }));
    world.run(2);
    assert_eq!((world.sizes(), world.pending()), (vec![0, 16], 0));
}

#[test]
fn pods_that_spread_over_zones_get_nodes_in_each_in_one_round() {
    let mut world = World::new(zones(), Settings::default());
    let selector = [Requirement::equals("app", "web")].into_iter().collect();
    let spread =
        vec![SpreadConstraint { hard: true, selector, min_domains: 3, ..SpreadConstraint::soft(ZONE_LABEL, 1) }];
    world.apply(replica_set("web", 24, PodSpec { spread, ..spec(1000, 1024) }));
    world.step();
    assert_eq!(world.sizes(), [2, 2, 2]);
    world.run(5);
    assert_eq!((world.sizes(), world.pending()), (vec![2, 2, 2], 0));
}

#[test]
fn similar_groups_are_evened_out_when_asked() {
    let mut settings = Settings::default();
    settings.up.balance_similar_groups = true;
    let [a, b, c] = zones();
    let mut world = World::new([a.size(2), b, c, pool("other", 4, 64)], settings);
    world.deploy("web", 9, 4000, 8192);
    world.run(2);
    assert_eq!(world.sizes(), [3, 3, 3, 0]);
}

#[test]
fn each_expander_chooses_by_its_own_measure() {
    use Expander::*;
    let choice = |chain: &[Expander]| {
        let pools = [
            pool("cheap", 5, 64).price(0.1).bounds(0, 1),
            pool("huge", 64, 64).price(9.0),
            pool("snug", 4, 4).price(1.0).bounds(0, 2),
        ];
        let mut world = World::new(pools, expanders(chain));
        let table = [(10, vec!["^sn".into(), "ap$".into()]), (5, vec![".*".into()])];
        world.tell(Input::Nodes(NodeInput::Priorities(Priorities::new(table).unwrap())));
        world.deploy("web", 3, 4000, 4096);
        world.step();
        world.sizes()
    };
    assert_eq!(choice(&[LeastWaste]), [1, 0, 2]);
    assert_eq!(choice(&[MostPods]), [0, 1, 0]);
    assert_eq!(choice(&[LeastNodes, MostPods]), [0, 1, 0]);
    assert_eq!(choice(&[Priority, Random]), [1, 0, 2]);
    assert_eq!(choice(&[Price]), [1, 0, 2]);
}

#[test]
fn the_priority_expander_overrules_prices() {
    let mut world = World::new(
        [pool("cheap", 4, 16).price(1.0), pool("reserved", 4, 16).price(2.0).bounds(0, 2)],
        expanders(&[Expander::Priority, Expander::Price]),
    );
    world.tell(Input::Nodes(NodeInput::Priorities(Priorities::new([(1, vec!["reserved".into()])]).unwrap())));
    world.deploy("web", 3, 4000, 4096);
    world.step();
    assert_eq!(world.sizes(), [1, 2]);
}

#[test]
fn one_larger_node_is_bought_when_it_is_cheaper_than_two_better_filled_ones() {
    let mut world = World::new([pool("four", 4, 16).price(4.0), pool("eight", 8, 32).price(6.0)], Settings::default());
    world.deploy("web", 5, 1000, 4096);
    world.step();
    assert_eq!(world.sizes(), [0, 1]);
}

/// Buys for 2,000 pods of these sizes over nine shapes, and returns the cost as a multiple of their summed demand.
fn cost_over_demand(cores: [i64; 3], size: impl Fn(&mut rand_pcg::Pcg64) -> (i64, i64)) -> f64 {
    let price = |millicores: i64, mib: i64| 0.032 * millicores as f64 / 1000.0 + 0.0043 * mib as f64 / 1024.0;
    let shape = |(cores, ratio)| {
        pool(&format!("{cores}x{ratio}"), cores, cores * ratio).price(price(cores * 1000, cores * ratio * 1024))
    };
    let pools: Vec<_> = itertools::iproduct!(cores, [2, 4, 8]).map(|it| shape(it).bounds(0, 1000)).collect();
    let (mut world, mut random, mut demand) =
        (World::new(pools.clone(), Settings::default()), SeedableRng::seed_from_u64(5), 0.0);
    for number in 0..2000 {
        let (millicores, mib) = size(&mut random);
        demand += price(millicores, mib);
        world.apply(Pod {
            meta: Meta::named(ObjectKey::new("default", format!("p{number}"))),
            spec: spec(millicores, mib).into(),
            ..Pod::default()
        });
    }
    let plan = world.plan();
    assert_eq!(plan.additions.iter().map(|node| node.pods.len()).sum::<usize>(), 2000);
    let price_of = |id| pools.iter().find(|pool| pool.group.id == id).unwrap().group.hourly_price.unwrap();
    let ratio = plan.additions.iter().map(|node| price_of(node.group.clone())).sum::<f64>() / demand;
    println!("cost is {ratio:.4} times the demand");
    ratio
}

#[test]
fn pods_of_round_sizes_cost_within_five_percent_of_their_demand() {
    let menu = |random: &mut rand_pcg::Pcg64| {
        (*[100, 250, 500, 1000, 2000, 4000].choose(random).unwrap(), 128 << random.random_range(0..8))
    };
    assert!(cost_over_demand([4, 8, 16], menu) <= 1.05);
}

#[test]
fn pods_that_all_differ_cost_within_five_percent_of_their_demand() {
    assert!(
        cost_over_demand([8, 16, 32], |random| (random.random_range(100..4000), random.random_range(256..16_000)))
            <= 1.05
    );
}

#[test]
fn pods_land_as_they_were_packed_so_a_tight_purchase_is_enough() {
    let mut world = World::new([pool("std", 10, 64)], Settings::default());
    world.deploy("small", 6, 3000, 1024);
    world.step();
    world.deploy("large", 6, 7000, 1024);
    world.run(5);
    // The small pods were bought two nodes of their own, on which the large ones do not fit.
    assert_eq!((world.sizes(), world.pending()), (vec![8], 0));

    let mut world = World::new([pool("std", 10, 64)], Settings::default());
    world.deploy("a-small", 6, 3000, 1024);
    world.deploy("b-large", 6, 7000, 1024);
    world.run(5);
    assert_eq!((world.sizes(), world.pending()), (vec![6], 0));
}

#[test]
fn a_sold_out_group_is_left_for_the_next_however_it_says_so() {
    for (shortage, minutes) in
        [(Shortage::Refuses, 2), (Shortage::Fails, 2), (Shortage::Hangs, 17), (Shortage::Ignores, 17)]
    {
        let mut world = World::new(
            [pool("cheap", 4, 16).price(1.0).stock(0, shortage), pool("dear", 4, 16).price(2.0)],
            Settings::default(),
        );
        world.deploy("web", 2, 4000, 1024);
        world.run(minutes);
        assert_eq!((world.sizes(), world.pending()), (vec![0, 2], 0), "{shortage:?}");
        assert!(world.pools[0].group.instances.is_empty());
        assert!(
            world.note("FailedScaleUp").starts_with("group cheap did not deliver, and is left alone for 5 minutes")
        );
    }
}

#[test]
fn pods_have_one_deadline_for_all_the_spot_groups_together() {
    let mut settings = Settings::default();
    settings.group.provision_time = Duration::from_mins(5);
    let spot = (0..3)
        .map(|it| pool(&format!("s{it}"), 4, 16).label("capacity-type", "SPOT").price(1.0).stock(0, Shortage::Hangs));
    let on_demand = (0..3).map(|it| pool(&format!("o{it}"), 4, 16).price(3.0));
    let mut world = World::new(spot.chain(on_demand), settings);
    world.deploy("web", 4, 4000, 1024);
    world.run(7);
    assert_eq!((world.pods_on("o"), world.sizes().iter().sum::<u32>()), (4, 4));
}

#[test]
fn an_order_whose_outcome_is_unknown_is_read_back_and_not_repeated() {
    for fault in [Fault::ReplyLost, Fault::Late, Fault::CrashAfter, Fault::CrashAndLate] {
        let mut world = World::new([pool("a", 4, 16).price(1.0), pool("b", 4, 16).price(2.0)], Settings::default());
        world.faults.push_back(fault);
        world.deploy("web", 3, 4000, 1024);
        world.run(8);
        assert_eq!((world.sizes(), world.resizes.len(), world.pending()), (vec![3, 0], 1, 0), "{fault:?}");
    }
}

#[test]
fn an_order_that_never_arrived_is_given_up_and_another_group_is_tried() {
    for fault in [Fault::RequestLost, Fault::CrashBefore] {
        let mut world = World::new([pool("a", 4, 16).price(1.0), pool("b", 4, 16).price(2.0)], Settings::default());
        world.faults.push_back(fault);
        world.deploy("web", 3, 4000, 1024);
        world.run(4);
        assert_eq!((world.sizes(), world.pending()), (vec![0, 3], 0), "{fault:?}");
    }
}

#[test]
fn nothing_is_ordered_while_a_cluster_autoscaler_runs() {
    let mut world = World::new([pool("std", 4, 16)], Settings::default());
    world.tell(Input::Nodes(NodeInput::Rival(true)));
    world.deploy("web", 1, 1000, 1024);
    world.run(5);
    assert_eq!(world.sizes(), [0]);
    world.tell(Input::Nodes(NodeInput::Rival(false)));
    world.step();
    assert_eq!(world.sizes(), [1]);
}

#[test]
fn a_group_below_its_minimum_grows_only_when_asked() {
    for (enforce, size) in [(false, 0), (true, 2)] {
        let mut settings = Settings::default();
        settings.up.enforce_min_size = enforce;
        let mut world = World::new([pool("std", 4, 16).bounds(2, 5)], settings);
        world.run(30);
        assert_eq!(world.sizes(), [size]);
    }
}

#[test]
fn a_quiet_cluster_is_planned_only_now_and_then() {
    let mut world = World::new([pool("std", 4, 16)], Settings::default());
    world.deploy("web", 4, 1000, 1024);
    world.run(30);
    let before = world.rounds;
    world.run(60);
    assert!(world.rounds - before <= 7, "{} rounds", world.rounds - before);
}

#[test]
fn binding_goes_on_during_planning_and_pods_that_it_places_get_no_node() {
    let mut world = World::new([pool("std", 4, 16)], Settings::default());
    world.deploy("web", 2, 4000, 1024);
    world.meanwhile = Some(|world| world.apply(node("donated", 4, 16)));
    world.step();
    assert_eq!((world.pods_on("donated"), world.sizes()), (1, vec![1]));
}

#[test]
fn a_node_that_joins_during_planning_counts_against_the_limit() {
    let mut world = World::new([pool("std", 4, 16)], limited(Resource::Cores, 0, 8));
    world.deploy("web", 2, 4000, 1024);
    world.meanwhile = Some(|world| world.apply(node("donated", 1, 1)));
    world.run(2);
    assert_eq!(world.sizes(), [1]);
}

#[test]
fn a_group_that_cannot_be_read_stops_purchases_only_under_a_limit() {
    for (settings, size) in [(limited(Resource::Cores, 0, 100), 0), (Settings::default(), 1)] {
        let mut world = World::new([pool("std", 4, 16)], settings);
        world.unreadable.push("other".into());
        world.deploy("web", 1, 1000, 1024);
        world.run(1);
        assert_eq!(world.sizes(), [size]);
    }
}

#[test]
fn a_taint_put_on_a_groups_only_node_by_hand_does_not_stop_it_growing() {
    let mut world = World::new([pool("std", 4, 16).size(1)], Settings::default());
    let taint = Taint { key: "maintenance".into(), value: "".into(), effect: TaintEffect::NoSchedule };
    world.edit_node("std-0", |node| node.taints.push(taint));
    world.deploy("web", 1, 1000, 1024);
    world.run(2);
    assert_eq!(world.pods_on("std-1"), 1);
}
