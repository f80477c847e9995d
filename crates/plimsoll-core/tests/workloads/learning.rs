//! Q-learning learns, and both learning types carry on from their stored state.

use plimsoll_core::workloads::*;

use crate::world::*;

/// The published cost of each ten hours of a load that repeats every 20 minutes.
fn costs(epsilon: f64) -> Vec<f64> {
    let params = QParams { epsilon, ..QParams::default() };
    let mut scaler = ScalerSpec { learning: Learning::QLearning(params), ..spec(1, 12) };
    scaler.policy.target_utilization = PerResource { cpu: Some(0.6), memory: Some(0.8) };
    scaler.policy.max_allowed = list("cpu=4 memory=2Gi");
    let mut world = World::new(web(2, "cpu=2 memory=1300Mi", ""), scaler);
    let mut cost_at = |minute: i64| {
        let load = [3000, 3000, 1000, 3000, 3000, 1500, 3000, 1000, 1000, 1000][minute as usize / 2 % 10];
        let load = if minute % 4 == 3 { load / 2 } else { load };
        world.demand = vec![(load, 1000)];
        let (cores, gibibytes) =
            (world.total_cpu() as f64 / 1e3, f64::from(world.web.replicas) * world.size().1 as f64 / 1024.0);
        world.run(1);
        8.0 * (cores + 4.0 * (load as f64 / 600.0 - cores).max(0.0)) + 1.07 * gibibytes
    };
    (0..5).map(|period| (0..600).map(|minute| cost_at(600 * period + minute)).sum::<f64>() / 600.0).collect()
}

#[test]
fn on_a_repeating_load_the_cost_falls_and_ends_below_a_random_policys() {
    let (learned, random) = (costs(0.05), costs(1.0));
    println!("learned {learned:.1?}, random {random:.1?}");
    assert!(learned[4] < 0.97 * learned[0] && learned[4] < 0.9 * random[4], "{learned:?} against {random:?}");
}

#[test]
fn exploring_never_starves_the_workload() {
    let learning = Learning::QLearning(QParams { epsilon: 1.0, ..QParams::default() });
    let mut world = World::new(web(2, "cpu=500m memory=256Mi", ""), ScalerSpec { learning, ..spec(1, 10) });
    for minute in 0..6 * HOUR {
        let (cpu, memory) = (200 + minute * 7919 % 5000, 100 + minute * 31 % 400);
        world.demand = vec![(cpu, memory)];
        world.run(1);
        assert!(world.total_cpu() >= cpu - 10 && world.size().1 >= memory, "{:?} for {cpu}m {memory}Mi", world.size());
    }
}

#[test]
fn a_new_leader_carries_on_where_the_last_one_stopped() {
    for scaler in both_types(spec(1, 1)) {
        let mut world = World::new(web(1, "cpu=4 memory=4Gi", ""), scaler);
        world.demand = vec![(1000, 1000)];
        world.run(12 * HOUR);
        world.demand = vec![(1000, 200)];
        world.run(3);
        let (size, actions) = (world.size(), world.actions.len());
        world.restart();
        world.run(5);
        assert_eq!(world.actions[actions..], [], "nothing to resize, report or read again");
        world.delete("web-0001");
        world.restart();
        assert_eq!(world.size(), size);
    }
}

/// Each sample was stored after seven hours at 1000Mi, by the first release that had its format.
#[test]
fn every_stored_format_still_opens() {
    let samples: [&[u8]; 2] = [include_bytes!("states/v1-forecast.bin"), include_bytes!("states/v1-q-learning.bin")];
    for (scaler, sample) in both_types(spec(1, 1)).into_iter().zip(samples) {
        let mut world = World::new(web(1, "cpu=1 memory=100Mi", ""), scaler);
        world.now += jiff::SignedDuration::from_hours(7);
        world.scaler.learning_state = sample.into();
        world.restart();
        world.run(1);
        assert!(world.size().1 >= 1000 && !world.events.contains(&"LearningReset"), "{:?}", world.size());
    }
}

#[test]
fn the_stored_state_stays_within_32_kib() {
    for scaler in both_types(spec(1, 30)) {
        let containers = (0..14).map(|index| container(&format!("{index:x>63}"), "cpu=10m memory=32Mi", ""));
        let mut world = World::new(deployment("web", 1, containers.collect()), scaler);
        for minute in 0..10 * HOUR {
            world.demand.fill((1 + minute * 7919 % (1 << (minute % 10)), 40 + minute / 4));
            world.run(1);
        }
        let checkpoints = world.actions.iter().filter_map(|action| match action {
            WorkloadAction::UpdateStatus(update) => update.learning_state.as_ref(),
            _ => None,
        });
        let sizes: Vec<_> = checkpoints.map(|state| state.len().div_ceil(3) * 4).collect();
        assert!(sizes.len() >= 50 && sizes.iter().all(|size| *size <= 32 << 10), "{sizes:?}");
    }
}

#[test]
fn a_foreign_or_damaged_state_starts_learning_afresh_with_an_event() {
    let mut world = World::new(web(1, "cpu=1 memory=1Gi", ""), spec(1, 1));
    world.run(1);
    let own = world.scaler.learning_state.clone();
    let mut flipped = own.clone();
    flipped[100] ^= 1;
    let go_gob = b"\x45\xff\x81\x03\x01\x01\x0dlearningState\x01\xff\x82\x00\x01\x03\x01\x05Table".to_vec();
    for state in [go_gob, flipped, own[..own.len() / 2].to_vec(), own[..9].to_vec()] {
        (world.scaler.learning_state, world.events) = (state.clone(), Vec::new());
        world.restart();
        world.run(2);
        assert_eq!(world.events.iter().filter(|reason| **reason == "LearningReset").count(), 1);
        assert!(world.scaler.learning_state.starts_with(b"plimsoll") && world.scaler.learning_state != state);
    }
}

#[test]
fn a_newer_releases_state_is_left_untouched_while_scaling_goes_on() {
    let mut world = World::new(web(1, "cpu=1 memory=1Gi", ""), spec(1, 1));
    world.scaler.learning_state = b"plimsoll\xf0from the future".to_vec();
    world.restart();
    world.run(HOUR);
    assert_eq!(world.scaler.learning_state, b"plimsoll\xf0from the future");
    assert!(world.size().0 < 200 && world.events.contains(&"NewerLearningState"));
}
