//! What holds whatever the load, the faults and the restarts.

use plimsoll_core::nodes::Settings;
use plimsoll_core::nodes::limits::{Bounds, Resource, ResourceManager};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::time::Duration;

use crate::cloud::{Pool, Shortage, node, pool};
use crate::world::{Fault, World};

#[derive(Clone, Debug)]
enum Step {
    Scale { app: usize, replicas: u32 },
    Fault(Fault),
    Stock { pool: usize, stock: u32, shortage: Shortage },
    Restart,
    Wait(usize),
}

const APPS: [(i64, i64); 4] = [(300, 2048), (1000, 1024), (1700, 9000), (3500, 2048)];

fn step() -> impl Strategy<Value = Step> {
    use {Fault::*, Shortage::*};
    let faults = vec![Refused, RequestLost, ReplyLost, Late, CrashBefore, CrashAfter, CrashAndLate];
    let shortages = prop::sample::select(vec![Refuses, Fails, Hangs, Ignores]);
    prop_oneof![
        4 => (0..APPS.len(), 0..12_u32).prop_map(|(app, replicas)| Step::Scale { app, replicas }),
        3 => prop::sample::select(faults).prop_map(Step::Fault),
        1 => (0..3_usize, prop::sample::select(vec![0, 1, 99]), shortages).prop_map(|(pool, stock, shortage)| Step::Stock { pool, stock, shortage }),
        1 => Just(Step::Restart),
        4 => (1..30_usize).prop_map(Step::Wait),
    ]
}

fn pools(prices: [f64; 3]) -> [Pool; 3] {
    [
        pool("a", 2, 16).price(prices[0]).bounds(0, 5),
        pool("b", 4, 8).price(prices[1]).bounds(0, 6),
        pool("c", 8, 32).price(prices[2]),
    ]
}

/// Short waits, so that a short run goes round the whole cycle.
fn brisk() -> Settings {
    let mut settings = Settings::default();
    (settings.group.unneeded_time, settings.group.provision_time) = (Duration::from_mins(1), Duration::from_mins(3));
    (settings.down.delay_after_add, settings.up.initial_backoff) = (Duration::from_secs(30), Duration::from_mins(1));
    settings
}

pub(crate) fn config(cases: u32) -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(config(32))]

    #[test]
    fn no_sequence_of_orders_failures_and_restarts_passes_a_limit(
        (cores, gib, nodes) in (2..40_u64, 8..160_u64, 1..10_u64),
        steps in prop::collection::vec(step(), 10..40),
    ) {
        let at_most = |max| Bounds { min: 0, max };
        let limits = ResourceManager::default()
            .with_limit(Resource::Cores, at_most(cores))
            .with_limit(Resource::Memory, at_most(gib).gib_to_bytes())
            .with_limit(Resource::Nodes, at_most(nodes));
        let mut world = World::new(pools([1.5, 1.5, 3.5]), Settings { limits, ..brisk() });
        world.apply(node("outside", 2, 8));
        for step in steps {
            let mut waits = 1;
            match step {
                Step::Scale { app, replicas } => world.deploy(&format!("app{app}"), replicas, APPS[app].0, APPS[app].1),
                Step::Fault(fault) => world.faults.push_back(fault),
                Step::Stock { pool, stock, shortage } => (world.pools[pool].stock, world.pools[pool].shortage) = (stock, shortage),
                Step::Restart => world.restart(),
                Step::Wait(steps) => waits = steps,
            }
            for _ in 0..waits {
                world.step();
                let [a, b, c] = [0, 1, 2].map(|pool| u64::from(world.sizes()[pool]));
                prop_assert!(a <= 5 && b <= 6, "a group's maximum is passed: {a}, {b}");
                prop_assert!(2 + 2 * a + 4 * b + 8 * c <= cores, "too many cores: {a}, {b}, {c}");
                prop_assert!(8 + 16 * a + 8 * b + 32 * c <= gib, "too much memory: {a}, {b}, {c}");
                prop_assert!(a + b + c < nodes, "too many nodes: {a}, {b}, {c}");
            }
        }
    }

    #[test]
    fn under_constant_load_the_cluster_settles_and_then_nothing_changes(
        prices in [0.5..3.0, 0.5..3.0, 1.0..6.0],
        sizes in [0..4_u32, 0..4_u32, 0..3_u32],
        replicas in [0..8_u32, 0..8_u32, 0..5_u32, 0..4_u32],
        threshold in 0.3..1.0,
    ) {
        let mut settings = brisk();
        (settings.group.utilization_threshold, settings.up.backoff_reset) = (threshold, Duration::from_mins(15));
        let mut world = World::new(pools(prices).into_iter().zip(sizes).map(|(pool, size)| pool.size(size)), settings);
        for (app, replicas) in replicas.into_iter().enumerate() {
            world.deploy(&format!("app{app}"), replicas, APPS[app].0, APPS[app].1);
        }
        world.run(30);
        let changes = |world: &World| (world.sizes(), world.resizes.len(), world.evictions.len());
        let settled = changes(&world);
        world.run(20);
        world.restart();
        world.run(20);
        prop_assert_eq!(changes(&world), settled);
        prop_assert_eq!((world.pending(), world.tainted()), (0, 0));
    }
}
