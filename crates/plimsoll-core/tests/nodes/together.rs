//! Pods that need each other: required affinity, and gangs.

use plimsoll_core::nodes::limits::Resource;
use plimsoll_core::nodes::{Plan, Settings};
use plimsoll_core::object::*;
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_pcg::Pcg64;

use crate::buying::limited;
use crate::cloud::{Pool, pool};
use crate::world::{GANG_LABEL, World, replica_set, spec};

fn term(kind: PodAffinityKind, app: &str, key: &str) -> PodAffinity {
    let selector = [Requirement::equals("app", app)].into_iter().collect();
    let term = PodTerm { selector, namespaces: vec!["default".into()], topology_key: key.into(), ..Default::default() };
    PodAffinity { kind, term }
}

fn near(app: &str, key: &str, millicores: i64) -> PodSpec {
    PodSpec { affinity: vec![term(PodAffinityKind::Required, app, key)], ..spec(millicores, 1024) }
}

fn two_sizes() -> World {
    World::new([pool("small", 2, 8).price(0.1), pool("large", 8, 32).price(0.5)], Settings::default())
}

fn zone(name: &str, cores: i64, price: f64) -> Pool {
    pool(&format!("{name}-{cores}"), cores, 64).label(ZONE_LABEL, name).price(price)
}

fn add_gang(world: &mut World, name: &str, members: u32, spec: PodSpec) {
    let meta = Meta::named(ObjectKey::new("default", name));
    world.apply(PodGroup { meta, min_member: members, ..PodGroup::default() });
    let mut workload = replica_set(name, members, spec);
    workload.template.labels = workload.template.labels.with(GANG_LABEL, name);
    world.apply(workload);
}

pub(crate) fn cost(world: &World, plan: &Plan) -> f64 {
    let price = |id: &Name| world.pools.iter().find(|pool| pool.group.id == *id).unwrap().group.hourly_price.unwrap();
    plan.additions.iter().map(|node| price(&node.group)).sum()
}

pub(crate) fn seated(plan: &Plan, prefix: &str) -> usize {
    plan.additions.iter().flat_map(|node| &node.pods).filter(|pod| pod.name.starts_with(prefix)).count()
}

#[test]
fn pods_that_require_each_others_host_get_one_that_holds_them_all() {
    let mut world = two_sizes();
    world.apply(replica_set("trio", 3, near("trio", HOSTNAME_LABEL, 1500)));
    world.run(3);
    assert_eq!((world.sizes(), world.pending(), world.resizes.len()), (vec![0, 1], 0, 1));
}

#[test]
fn a_pod_gets_a_host_with_room_for_the_chain_that_follows_it_whatever_their_priorities() {
    let mut world = two_sizes();
    world.apply(replica_set("a-proxy", 1, near("b-web", HOSTNAME_LABEL, 1500)));
    world.apply(replica_set("b-web", 2, near("c-cache", HOSTNAME_LABEL, 1500)));
    world.apply(replica_set("c-cache", 1, PodSpec { priority: Some(100), ..spec(1500, 1024) }));
    world.run(3);
    assert_eq!((world.sizes(), world.pending()), (vec![0, 1], 0));
}

#[test]
fn pairs_that_shun_other_pairs_get_a_node_each() {
    let mut world = two_sizes();
    let shunning = |app, mut spec: PodSpec| {
        spec.affinity.push(term(PodAffinityKind::Forbidden, app, HOSTNAME_LABEL));
        replica_set(app, 3, spec)
    };
    world.apply(shunning("cache", spec(1500, 1024)));
    world.apply(shunning("web", near("cache", HOSTNAME_LABEL, 1500)));
    world.run(3);
    assert_eq!((world.sizes(), world.pending()), (vec![0, 3], 0));
}

#[test]
fn many_sets_of_such_pods_share_nodes() {
    let mut world =
        World::new([pool("small", 8, 32).price(1.0), pool("huge", 48, 192).price(6.0)], Settings::default());
    for app in (0..10).map(|number| format!("trio{number}")) {
        world.apply(replica_set(&app, 3, near(&app, HOSTNAME_LABEL, 1500)));
    }
    world.run(3);
    assert_eq!((world.sizes(), world.pending()), (vec![0, 1], 0));
}

#[test]
fn when_no_host_holds_them_all_the_one_that_holds_most_is_bought_once() {
    let mut world = two_sizes();
    world.apply(replica_set("crowd", 9, near("crowd", HOSTNAME_LABEL, 1500)));
    world.run(30);
    assert_eq!((world.sizes(), world.pending(), world.resizes.len()), (vec![0, 1], 4, 1));
}

#[test]
fn pods_that_require_each_others_zone_get_the_cheapest_that_holds_them_all() {
    for is_gang in [false, true] {
        let pools = [zone("a", 4, 1.0).bounds(0, 2), zone("b", 4, 3.0), zone("c", 4, 2.0)];
        let (mut world, spec) = (World::new(pools, Settings::default()), near("ring", ZONE_LABEL, 3000));
        if is_gang {
            add_gang(&mut world, "ring", 3, spec)
        } else {
            world.apply(replica_set("ring", 3, spec))
        }
        world.run(3);
        assert_eq!((world.sizes(), world.pending()), (vec![0, 0, 3], 0));
    }
}

#[test]
fn a_pod_goes_to_the_zone_that_has_a_node_for_its_follower() {
    let mut world = World::new([zone("a", 2, 1.0), zone("b", 2, 1.1), zone("b", 16, 9.0)], Settings::default());
    world.deploy("driver", 1, 1500, 1024);
    world.apply(replica_set("worker", 1, near("driver", ZONE_LABEL, 15_000)));
    world.run(3);
    assert_eq!((world.sizes(), world.pending()), (vec![0, 1, 1], 0));
}

fn thirty_groups(random: &mut Pcg64) -> Vec<Pool> {
    let group = |number| {
        let cores = *[2, 4, 8, 16, 32, 48, 64, 96].choose(random).unwrap();
        let gib = cores * [2, 4, 8].choose(random).unwrap();
        let price = (cores as f64 * 0.032 + gib as f64 * 0.004) * random.random_range(0.8..1.3);
        pool(&format!("g{number}"), cores, gib).price(price)
    };
    (0..30).map(group).collect()
}

#[test]
fn gangs_cost_no_more_than_their_pods_would_even_beside_one_that_cannot_start() {
    for (seed, has_hopeless) in [(1, false), (2, false), (3, true)] {
        let pools = thirty_groups(&mut Pcg64::seed_from_u64(seed));
        let [mut gangs, mut plain] = [(); 2].map(|()| World::new(pools.clone(), Settings::default()));
        if has_hopeless {
            add_gang(&mut gangs, "hopeless", 2, spec(200_000, 1024));
        }
        for number in 0..30 {
            let (name, millicores) = (format!("job{number}"), 2000 + number % 7 * 100);
            add_gang(&mut gangs, &name, 8, spec(millicores, 1024));
            plain.deploy(&name, 8, millicores, 1024);
        }
        let (for_gangs, for_plain) = (gangs.plan(), plain.plan());
        assert_eq!((seated(&for_gangs, "job"), for_gangs.unhelped.len()), (240, usize::from(has_hopeless)));
        assert!(cost(&gangs, &for_gangs) <= 1.02 * cost(&plain, &for_plain), "seed {seed}");
    }
}

#[test]
fn under_a_limit_each_gang_is_bought_for_whole_or_not_at_all_and_no_node_is_empty() {
    let (mut started, mut refused) = (0, 0);
    for seed in 0..30 {
        let mut random = Pcg64::seed_from_u64(seed);
        let pools = [zone("a", 8, 1.0).bounds(0, 3), zone("b", 8, 1.2), zone("b", 32, 4.0)];
        let mut world = World::new(pools, limited(Resource::Cores, 0, random.random_range(16..120)));
        let sizes: Vec<u32> = (0..6).map(|_| random.random_range(2..7)).collect();
        for (number, &size) in sizes.iter().enumerate() {
            let (name, millicores) = (format!("job{number}"), random.random_range(500..7000));
            let spec = match [None, None, Some(ZONE_LABEL), Some(HOSTNAME_LABEL)].choose(&mut random).unwrap() {
                Some(key) => near(&name, key, millicores),
                None => spec(millicores, 1024),
            };
            add_gang(&mut world, &name, size, spec);
        }
        world.deploy("web", 5, 1000, 1024);
        let plan = world.plan();
        assert!(plan.additions.iter().all(|node| !node.pods.is_empty()), "seed {seed}");
        for (number, size) in sizes.into_iter().enumerate() {
            let seated = seated(&plan, &format!("job{number}"));
            assert!(seated == 0 || seated == size as usize, "seed {seed}");
            *(if seated == 0 { &mut refused } else { &mut started }) += 1;
        }
        let unhelped: usize = plan.unhelped.iter().map(|it| it.pods.len()).sum();
        assert_eq!(seated(&plan, "") + unhelped, world.pending(), "seed {seed}");
    }
    assert!(started > 30 && refused > 30, "{started} started, {refused} refused");
}
