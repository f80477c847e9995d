use jiff::SignedDuration;
use proptest::prelude::*;

use super::pace::Pace;
use super::proposal::{Share, Subject, Used};
use crate::object::scaler_metrics::*;

/// The proposal for pods of one core at a target of 50%.
fn proposal(replicas: u32, measured: &[f64], unready: usize, missing: usize) -> u32 {
    let used = measured.iter().map(|&it| Used::Measured(it));
    let used = used.chain(vec![Used::Unready; unready]).chain(vec![Used::Missing; missing]);
    let shares: Vec<_> = used.map(|used| Share { used, request: 1000.0 }).collect();
    let subject = Subject { now: 0, replicas, pods: &[], tolerated: 0.9..=1.1 };
    subject.by_shares(MetricTarget::Utilization(50), &shares).unwrap()
}

#[test]
fn pods_without_a_figure_speak_against_any_change() {
    assert_eq!(proposal(3, &[700.0, 800.0, 900.0], 0, 0), 5);
    assert_eq!(proposal(4, &[540.0; 4], 0, 0), 4, "within the tolerance");
    assert_eq!(proposal(2, &[1009.0; 2], 0, 0), 4, "the percentage is truncated");
    assert_eq!(proposal(4, &[700.0; 2], 2, 0), 4, "starting pods will take the load");
    assert_eq!(proposal(6, &[100.0; 5], 0, 1), 3, "a missing pod may use its whole request");
    assert_eq!(proposal(6, &[100.0; 5], 1, 0), 1, "a starting pod does not");
    assert_eq!(proposal(4, &[1000.0; 3], 0, 1), 6, "or it may use nothing");
    assert_eq!(proposal(4, &[400.0; 6], 0, 0), 4, "a rollout's surge is no reason to grow");
}

fn rules() -> impl Strategy<Value = ScalingRules> {
    let rate = (1..200u32, any::<bool>(), 1..120i64).prop_map(|(amount, is_pods, period)| {
        let (amount, unit) = if is_pods { (amount % 7 + 1, RateUnit::Pods) } else { (amount, RateUnit::Percent) };
        Rate::new(amount, unit, SignedDuration::from_secs(period))
    });
    let select = prop::sample::select(&[SelectPolicy::Max, SelectPolicy::Min]);
    (0..300i64, select, prop::collection::vec(rate, 1..3)).prop_map(|(window, select, policies)| ScalingRules {
        stabilization_window: SignedDuration::from_secs(window),
        select,
        policies,
        tolerance: 0.1,
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn replicas_move_only_towards_a_proposal_and_reach_one_that_lasts(
        scale_up in rules(), scale_down in rules(), proposals in prop::collection::vec(1..60u32, 1..40),
    ) {
        let (behavior, last) = (Behavior { scale_up, scale_down }, *proposals.last().unwrap());
        let (mut pace, mut replicas) = (Pace::default(), 10);
        for (round, proposal) in proposals.into_iter().chain([last; 600]).enumerate() {
            let now = 15 * round as i64;
            let wanted = pace.stabilize(now, Some(&behavior), replicas, proposal);
            let next = pace.limit(now, Some(&behavior), replicas, wanted);
            prop_assert!((replicas.min(proposal)..=replicas.max(proposal)).contains(&next));
            if next != replicas {
                pace.changed(now, i64::from(next) - i64::from(replicas));
            }
            replicas = next;
        }
        prop_assert_eq!(replicas, last);
    }
}
