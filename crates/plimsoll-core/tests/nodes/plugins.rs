//! What only an autoscaler that asks the real scheduler gets right: splits, gangs, quotas, NUMA and load.

use plimsoll_core::engine::Input;
use plimsoll_core::load::{LoadReport, NodeLoad, NodeReading, Usage};
use plimsoll_core::nodes::Settings;
use plimsoll_core::object::*;
use plimsoll_core::quantity::Quantity;
use plimsoll_core::units::{Bytes, Millicores};

use crate::cloud::{Pool, Shortage, pool};
use crate::returning::{one_to_drain, why_kept};
use crate::world::{GANG_LABEL, World, replica_set, spec};

fn named(name: &str) -> Meta {
    Meta::named(ObjectKey::new("default", name))
}

fn with_spot_policy(world: &mut World, percent: u32) {
    let nodes = [Requirement::equals("pool", "spot")].into_iter().collect();
    world.apply(PlacementPolicy {
        meta: named("spot"),
        strict: true,
        nodes,
        size: TargetSize::Percent(percent),
        ..Default::default()
    });
}

#[test]
fn a_strict_spot_share_buys_spot_although_on_demand_nodes_have_room() {
    let pools = [pool("on-demand", 8, 32).size(2), pool("spot", 4, 16).label("pool", "spot").bounds(0, 5)];
    let mut world = World::new(pools, Settings::default());
    with_spot_policy(&mut world, 40);
    world.deploy("web", 10, 1000, 1024);
    world.run(5);
    assert_eq!((world.sizes(), world.pods_on("spot"), world.pods_on("on-demand")), (vec![2, 1], 4, 6));

    // The spot node's pods would fit on the others, but not within the split.
    world.run(60);
    assert_eq!((world.sizes(), world.pods_on("spot"), world.pending()), (vec![1, 1], 4, 0));
}

#[test]
fn both_sides_of_a_split_are_bought_in_one_round() {
    let pools = [pool("on-demand", 4, 16).price(3.0), pool("spot", 4, 16).label("pool", "spot").price(1.0)];
    let mut world = World::new(pools, Settings::default());
    with_spot_policy(&mut world, 40);
    world.deploy("web", 20, 1000, 1024);
    world.step();
    assert_eq!(world.sizes(), [3, 2]);
    world.run(5);
    assert_eq!((world.sizes(), world.pods_on("spot"), world.pending()), (vec![3, 2], 8, 0));
}

fn gang_of_six(pools: impl IntoIterator<Item = Pool>) -> World {
    gang_of_six_for("plimsoll", pools)
}

fn gang_of_six_for(scheduler: &str, pools: impl IntoIterator<Item = Pool>) -> World {
    let mut world = World::new(pools, Settings::default());
    world.apply(PodGroup { meta: named("job"), min_member: 6, ..PodGroup::default() });
    let mut members = replica_set("job", 6, PodSpec { scheduler_name: scheduler.into(), ..spec(4000, 1024) });
    members.template.labels = members.template.labels.with(GANG_LABEL, "job");
    world.apply(members);
    world
}

#[test]
fn nothing_is_bought_for_a_gang_that_the_groups_maximum_would_cut_short() {
    for scheduler in ["plimsoll", "another"] {
        let mut world = gang_of_six_for(scheduler, [pool("std", 4, 16).bounds(0, 4)]);
        world.run(5);
        assert!(world.resizes.is_empty());
        assert!(
            world
                .note("NotTriggerScaleUp")
                .ends_with("there can be room for only 4; group std: at its maximum size of 4")
        );
    }
}

#[test]
fn a_gangs_nodes_are_requested_together() {
    let mut world = gang_of_six([pool("std", 4, 16).bounds(0, 6)]);
    world.run(3);
    assert_eq!((world.sizes(), world.resizes.len(), world.pending()), (vec![6], 1, 0));
}

#[test]
fn the_nodes_of_a_gang_that_arrives_only_in_part_are_reused_or_released() {
    let scarce = || pool("scarce", 4, 16).price(1.0).bounds(0, 6).stock(4, Shortage::Hangs);
    let mut world = gang_of_six([scarce(), pool("other", 4, 16).price(2.0)]);
    world.run(18);
    assert_eq!((world.sizes(), world.pending()), (vec![4, 2], 0));

    let mut world = gang_of_six([scarce()]);
    assert!((0..6 * 120).any(|_| {
        world.step();
        world.seconds() > 1_000_900 && world.nodes.is_empty()
    }));
    assert_eq!(world.pending(), 6);
}

#[test]
fn nothing_is_bought_for_pods_that_their_quota_holds_back() {
    let mut world = World::new([pool("driver", 1, 4).size(1), pool("executors", 4, 16)], Settings::default());
    let quota: ResourceList = [(CPU, Quantity::from_units(5)), (MEMORY, Bytes::gib(99).into())].into_iter().collect();
    world.apply(ElasticQuota { meta: named("team"), min: quota.clone(), max: quota, ..Default::default() });
    world.running(replica_set("driver", 1, spec(1000, 1024)), &["driver-0"]);
    world.deploy("executor", 5, 4000, 1024);
    world.run(5);
    assert_eq!((world.sizes(), world.pending()), (vec![1, 1], 4));
    assert!(world.note("NotTriggerScaleUp").contains("ElasticQuota"), "{}", world.note("NotTriggerScaleUp"));
}

#[test]
fn a_pod_that_fits_no_numa_zone_gets_a_node_only_if_a_fresh_zone_would_hold_it() {
    let guaranteed = |cores: i64| {
        let mut spec = spec(cores * 1000, 1024);
        spec.containers[0].resources.limits = spec.containers[0].resources.requests.clone();
        spec
    };
    for (cores, size) in [(6, 2), (16, 1)] {
        let mut world = World::new([pool("numa", 28, 128).size(1)], Settings::default());
        world.running(replica_set("resident", 2, guaranteed(10)), &["numa-0", "numa-0"]);
        let resource = |name: &str, allocatable, available| ZoneResource { name: name.into(), allocatable, available };
        let resources = vec![resource(CPU, 14_000, 4000), resource(MEMORY, 64 << 30, 63 << 30)];
        let zones = (0..2).map(|id| Zone { id, resources: resources.clone(), ..Zone::default() }).collect();
        world.apply(NodeTopology {
            meta: Meta::named(ObjectKey::global("numa-0")),
            single_numa_node: true,
            zones,
            ..Default::default()
        });
        world.apply(replica_set("newcomer", 1, guaranteed(cores)));
        world.run(3);
        assert_eq!((world.sizes(), world.pods_on("numa-0")), (vec![size], 2));
    }
}

/// Reports that every pod uses this much memory, and that the nodes use what their pods do.
fn report_load(world: &mut World, mib: i64, lists_pods: bool) {
    let usage = |pods: usize| Usage { cpu: Millicores(10 * pods as i64), memory: Bytes::mib(mib * pods as i64) };
    let reading =
        |node: &Name| NodeReading { node: node.clone(), at: None, load: NodeLoad::Used(usage(world.pods_on(node))) };
    let pods = world.pods.keys().filter(|_| lists_pods).map(|pod| (pod.clone(), usage(1))).collect();
    let nodes = world.nodes.keys().map(reading).collect();
    world.tell(Input::Load(LoadReport { source: None, nodes, pods }));
}

#[test]
fn nodes_are_not_merged_when_their_pods_peaks_would_not_fit_together() {
    for scheduler in ["plimsoll", "default-scheduler"] {
        for (peak, removals) in [(2048, 0), (1024, 1)] {
            let mut world = World::new([pool("n", 8, 16).size(2)], Settings::default());
            let pods = replica_set("web", 12, PodSpec { scheduler_name: scheduler.into(), ..spec(100, 1024) });
            world.running(pods, &["n-0", "n-1"].repeat(6));
            report_load(&mut world, peak, true);
            for _ in 0..6 * 15 {
                world.now += jiff::SignedDuration::from_secs(240);
                report_load(&mut world, 500, true);
            }
            assert_eq!(world.plan().removals.len(), removals, "{scheduler}");
            assert_eq!(why_kept(&mut world).ends_with("raise them to what it uses"), removals == 0);
        }
    }
}

#[test]
fn node_figures_alone_also_stop_such_a_merge() {
    let mut world = World::new([pool("n", 8, 16).size(2)], Settings::default());
    world.running(replica_set("web", 12, spec(100, 100)), &["n-0", "n-1"].repeat(6));
    report_load(&mut world, 2048, false);
    assert!(world.plan().removals.is_empty());
}

#[test]
fn once_load_figures_go_stale_no_pod_is_moved() {
    let mut world = one_to_drain(|_| ());
    report_load(&mut world, 100, true);
    assert_eq!(why_kept(&mut world), "");
    world.run(30);
    assert_eq!(
        (world.evictions.len(), why_kept(&mut world).as_str()),
        (0, "pod default/small-0001 has no recent load figures")
    );
}
