//! Whoever may write a scaler's status can store any bytes under a checksum that matches.

use plimsoll_core::workloads::WorkloadAction;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use xxhash_rust::xxh64::xxh64;

use crate::world::*;

/// The marker and the version, after which come eight bytes of checksum.
const HEAD: usize = 9;

#[test]
fn scaling_goes_on_within_its_bounds_whatever_the_stored_state_says() {
    let cases = std::env::var("PROPTEST_CASES").map_or(150, |cases| cases.parse().unwrap());
    let mut random = Pcg64::seed_from_u64(9);
    for scaler in both_types(spec(1, 4)) {
        let fresh = || World::new(web(1, "cpu=1 memory=1Gi", ""), scaler.clone());
        let mut teacher = fresh();
        teacher.run(30);
        let (head, genuine) = (&teacher.scaler.learning_state[..HEAD], &teacher.scaler.learning_state[HEAD + 8..]);
        for case in 0..cases {
            let mut body = genuine.to_vec();
            for _ in 0..random.random_range(1..4) {
                // Most of a state is its tables, and what describes them comes first and last.
                let reach = [body.len(), body.len().min(100)][random.random_range(0..2)];
                let from_end = random.random_range(0..reach);
                let place = if random.random() { from_end } else { body.len() - 1 - from_end };
                let long = [[0xff; 8].as_slice(), &[0x7f]].concat();
                match random.random_range(0..3) {
                    0 => drop(body.splice(place..=place, long)),
                    1 => body[place] = [0, 0x7f, 0xff][random.random_range(0..3)],
                    _ => body[place] = random.random(),
                }
            }
            let mut world = fresh();
            world.scaler.learning_state = [head, &xxh64(&body, 0).to_le_bytes(), &body].concat();
            world.restart();
            world.demand = vec![(1500, 500)];
            world.run(3);
            let has_reported = world.actions.iter().any(|action| matches!(action, WorkloadAction::UpdateStatus(_)));
            assert!(has_reported && !world.events.contains(&"InternalError"), "case {case}: {:?}", world.events);
            assert!((1..=4).contains(&world.web.replicas), "case {case}");
        }
    }
}
