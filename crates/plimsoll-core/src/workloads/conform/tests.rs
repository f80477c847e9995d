use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::object::Requirements;
use crate::object::per_resource::{limits, requests};

/// Reads `cpu=1 memory=2Gi`.
fn list(text: &str) -> ResourceList {
    let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(name, amount)| (name, amount.parse().unwrap())).collect()
}

fn pod(containers: &[(&str, &str)]) -> PodSpec {
    let container = |(index, (requests, limits)): (usize, &(&str, &str))| Container {
        name: index.to_string().into(),
        resources: Requirements { requests: list(requests), limits: list(limits) },
        ..Container::default()
    };
    PodSpec { containers: containers.iter().enumerate().map(container).collect(), ..PodSpec::default() }
}

fn wants(pod: &PodSpec, requests: &[&str]) -> Vec<Want> {
    let want = |(container, request): (&Container, &&str)| Want {
        container: container.name.clone(),
        request: PerResource::of(&list(request)),
        ..Want::default()
    };
    pod.containers.iter().zip(requests).map(want).collect()
}

fn conform(pod: &PodSpec, requests: &[&str], policy: &ResourcePolicy, range: &LimitRange) -> Conformed {
    Bounds::new(policy, &[range], &OriginalResources::of(pod)).conform(&wants(pod, requests), pod)
}

fn unbounded(pod: &PodSpec, requests: &[&str]) -> PodSpec {
    conform(pod, requests, &ResourcePolicy::default(), &LimitRange::default()).spec
}

#[test]
fn other_resources_stay_and_no_limit_is_added() {
    let before = pod(&[("cpu=1 memory=1Gi nvidia.com/gpu=1", "nvidia.com/gpu=1")]);
    let after = pod(&[("cpu=2 memory=100Mi nvidia.com/gpu=1", "nvidia.com/gpu=1")]);
    assert_eq!(unbounded(&before, &["cpu=2 memory=100Mi"]), after);
}

#[test]
fn an_authored_limit_is_raised_but_not_lowered() {
    let before = pod(&[("cpu=100m memory=1Gi", "cpu=200m memory=2Gi")]);
    let after = pod(&[("cpu=1 memory=100Mi", "cpu=2 memory=2Gi")]);
    assert_eq!(unbounded(&before, &["cpu=1 memory=100Mi"]), after);
}

#[test]
fn a_guaranteed_pod_falls_to_the_limit_that_it_needs_only_if_it_opts_in() {
    let before = pod(&[("cpu=1 memory=1Gi", "cpu=1 memory=1Gi")]);
    let mut wants = wants(&before, &["cpu=2 memory=100Mi"]);
    wants[0].least_limit = PerResource::of(&list("memory=300Mi"));
    let after = |policy| Bounds::new(&policy, &[], &OriginalResources::of(&before)).conform(&wants, &before).spec;
    assert_eq!(after(ResourcePolicy::default()), pod(&[("cpu=2 memory=1Gi", "cpu=2 memory=1Gi")]));
    let mut opted_in = ContainerPolicy::new("*".into());
    opted_in.controlled_values = Some(ControlledValues::RequestsAndLimits);
    let opted_in = ResourcePolicy { containers: vec![opted_in], ..ResourcePolicy::default() };
    assert_eq!(after(opted_in), pod(&[("cpu=2 memory=300Mi", "cpu=2 memory=300Mi")]));
}

#[test]
fn a_burstable_pod_at_its_ceiling_stays_burstable_and_names_the_ceiling() {
    let policy = ResourcePolicy { max_allowed: list("cpu=1 memory=1Gi"), ..ResourcePolicy::default() };
    let before = pod(&[("cpu=100m memory=100Mi", "cpu=1 memory=1Gi")]);
    let after = conform(&before, &["cpu=3 memory=1Gi"], &policy, &LimitRange::default());
    assert_eq!(after.spec, pod(&[("cpu=999m memory=1Gi", "cpu=1 memory=1Gi")]));
    assert_eq!(after.caps, PerResource { cpu: Some(Cap::MaxAllowed(1000)), memory: None });
}

#[test]
fn a_limit_ranges_ratio_holds_the_request_up_to_its_limit() {
    let containers = vec![Limits { max_ratio: list("cpu=4"), min: list("cpu=50m"), ..Limits::default() }];
    let range = LimitRange { containers, ..LimitRange::default() };
    let after = conform(&pod(&[("cpu=1", "cpu=2")]), &["cpu=10m"], &ResourcePolicy::default(), &range);
    assert_eq!(after.spec, pod(&[("cpu=500m", "cpu=2")]));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_size_is_admissible_keeps_its_class_and_is_final(
        containers in prop::collection::vec((50..200i64, 0..3i64, 1..9000i64), 1..4),
        (min, max) in (1..600i64, 2000..5000i64),
        ratio in prop::option::of(0.5..4.0),
        max_ratio in 3..6,
    ) {
        let both = |amount: i64| if amount == 0 { String::new() } else { format!("cpu={amount}m memory={amount}Mi") };
        let sizes: Vec<_> = containers.iter().map(|&(request, over, _)| (both(request), both(request * over))).collect();
        let before = pod(&sizes.iter().map(|(requests, limits)| (&**requests, &**limits)).collect::<Vec<_>>());
        let wanted: Vec<_> = containers.iter().map(|&(.., wanted)| both(wanted)).collect();
        let wants = wants(&before, &wanted.iter().map(String::as_str).collect::<Vec<_>>());
        let (min_allowed, max_allowed) = (list(&both(min)), list(&both(max)));
        let limit_ratio = PerResource { cpu: ratio, memory: ratio };
        let policy = ResourcePolicy { min_allowed, max_allowed, limit_ratio, ..ResourcePolicy::default() };
        let max_ratio_list = list(&format!("cpu={max_ratio} memory={max_ratio}"));
        let each = Limits { min: list(&both(20)), max_ratio: max_ratio_list, ..Limits::default() };
        let range = LimitRange { containers: vec![each], ..LimitRange::default() };
        let (ranges, original) = ([&range], OriginalResources::of(&before));
        let bounds = Bounds::new(&policy, &ranges, &original);

        let after = bounds.conform(&wants, &before).spec;
        prop_assert_eq!(after.qos_class(), before.qos_class());
        prop_assert_eq!(&bounds.conform(&wants, &after).spec, &after);
        for resource in Resource::ALL {
            let units = |amount: f64| amount / resource.unit() as f64;
            prop_assert!((min as f64..=max as f64).contains(&units(requests(&after)[resource])));
            prop_assert!(limits(&after)[resource].is_infinite() || units(limits(&after)[resource]) <= max as f64);
            for container in &after.containers {
                let request = resource.of(&container.resources.requests).unwrap();
                let limit = resource.of(&container.resources.limits).unwrap_or(request);
                let authored = resource.of(&original.get(&container.name).unwrap().limits).unwrap_or(0);
                prop_assert!(ratio.is_some() || limit >= authored);
                prop_assert!(request >= 20 * resource.unit() && (request..=request * max_ratio as i64).contains(&limit));
            }
        }
    }
}
