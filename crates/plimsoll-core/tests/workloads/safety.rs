//! What sizing never does to a workload: its limits, its heap, its start and its rollouts.

use jiff::SignedDuration;
use plimsoll_core::object::*;
use plimsoll_core::units::{Bytes, Millicores};
use plimsoll_core::workloads::*;
use std::sync::Arc;

use crate::world::*;

fn with_heap(mut web: Workload, edit: impl FnOnce(&mut Heap)) -> Workload {
    let mut heap = Heap::default();
    edit(&mut heap);
    Arc::make_mut(&mut web.template.spec).containers[0].heap = Some(Box::new(heap));
    web
}

fn limits(world: &World) -> ResourceList {
    world.pod().spec.containers[0].resources.limits.clone()
}

#[test]
fn a_guaranteed_pod_shrinks_only_if_it_opts_in_and_says_what_that_would_free() {
    for scaler in both_types(spec(1, 1)) {
        let mut world = World::new(web(1, "cpu=2 memory=4Gi", "cpu=2 memory=4Gi"), scaler.clone());
        world.run(DAY + HOUR);
        assert_eq!((world.changes(), world.reason("SizeKept")), (0, "Guaranteed"));
        let (promise, forecasts) = (world.message("SizeKept").to_owned(), scaler.learning == Learning::Forecast);
        world.edit_spec(|spec| *spec = opted_in(spec.clone()));
        world.run(HOUR);
        let (cpu, memory) = world.size();
        assert!(cpu < 200 && memory < 200, "{cpu}m {memory}Mi");
        let freed = format!("free {} of CPU and {} of memory", Millicores(2000 - cpu), Bytes::mib(4096 - memory));
        assert!(promise.contains(if forecasts { &freed } else { "free 18" }), "{promise} is not {freed}");
    }
}

#[test]
fn a_raised_limit_returns_to_its_authors_under_a_new_leader_and_no_further() {
    let mut world = World::new(web(1, "cpu=200m memory=128Mi", "cpu=500m"), spec(1, 1));
    world.demand = vec![(2000, 100)];
    world.run(HOUR);
    assert!(limits(&world).cpu() > Some(Millicores(2000)));
    world.restart();
    world.demand = vec![(20, 100)];
    world.run(DAY);
    assert_eq!(limits(&world), list("cpu=500m"));
    let original = OriginalResources::recorded(world.pod()).unwrap();
    assert_eq!(original.get("app"), Some(&world.web.template.spec.containers[0].resources));
}

#[test]
fn an_idle_jvm_keeps_room_to_fill_its_heap() {
    let jvm = with_heap(web(1, "cpu=2 memory=8Gi", "cpu=2 memory=8Gi"), |heap| heap.bytes = Bytes::gib(3));
    for scaler in both_types(opted_in(spec(1, 1))) {
        let mut world = World::new(jvm.clone(), scaler);
        world.run(DAY + HOUR);
        assert_eq!((world.memory_limit(), world.reason("SizeKept")), (3700, "Heap"));
        world.demand = vec![(100, 3300)];
        world.run(5);
        assert_eq!(world.kills, 0);
    }
}

#[test]
fn a_limit_that_the_heap_follows_moves_only_for_a_kill() {
    let jvm = with_heap(web(1, "cpu=1 memory=2Gi", "memory=2Gi"), |heap| heap.percent_of_limit = 75);
    let mut world = World::new(jvm, opted_in(spec(1, 1)));
    for memory in [100, 2000] {
        world.demand = vec![(100, memory)];
        world.run(DAY + HOUR);
        assert_eq!(world.memory_limit(), 2048);
        assert!(world.size().1 > 1536, "{:?}", world.size());
    }
    world.demand = vec![(100, 2100)];
    world.run(2);
    assert_eq!((world.kills, world.memory_limit()), (1, 3100));
}

#[test]
fn nothing_shrinks_on_a_heap_that_cannot_be_read_but_the_pod_still_grows() {
    let jvm = with_heap(web(1, "cpu=1 memory=2Gi", ""), |heap| heap.unreadable = Some("JAVA_OPTS".into()));
    let mut world = World::new(jvm, spec(1, 1));
    world.run(DAY);
    assert_eq!(
        (world.changes(), world.reason("Limited"), &world.events[..]),
        (0, "UnreadableHeap", &["UnreadableHeap"][..])
    );
    assert!(world.message("Limited").contains("JAVA_OPTS"));
    world.demand = vec![(2000, 100)];
    world.run(15);
    assert!(world.size().0 >= 2000 && world.size().1 == 2048, "{:?}", world.size());
}

#[test]
fn no_step_takes_more_than_half() {
    let mut world = World::new(web(1, "cpu=8 memory=16Gi", ""), ScalerSpec { mode: Mode::Recommend, ..spec(1, 1) });
    world.run(DAY);
    world.edit_spec(|spec| spec.mode = Mode::Auto);
    for _ in 0..20 {
        let before = world.size();
        world.run(1);
        assert!(2 * world.size().0 >= before.0 && 2 * world.size().1 >= before.1, "{before:?} {:?}", world.size());
    }
    assert_eq!(world.size(), (105, 105));
}

#[test]
fn nothing_shrinks_during_a_paused_canary() {
    let mut rollout = Workload { kind: WorkloadKind::Rollout, ..web(2, "cpu=2 memory=2Gi", "") };
    (rollout.status.stable_revision, rollout.status.update_revision) = ("old".into(), "new".into());
    let mut world = World::new(rollout, size_only(WorkloadKind::Rollout));
    world.run(DAY);
    assert_eq!((world.changes(), world.reason("SizeKept")), (0, "Rollout"));
    world.web.status.stable_revision = "new".into();
    world.apply(world.web.clone());
    world.run(HOUR);
    assert_eq!(world.size(), (55, 105));
}

#[test]
fn a_pod_has_its_boost_until_it_is_ready() {
    let mut boosted = spec(1, 1);
    boosted.policy.startup_boost = Some(StartupBoost::new(Boost::Factor(4), SignedDuration::ZERO));
    let plain = web(1, "cpu=2 memory=128Mi", "");
    for (workload, scaler, starting) in [(plain.clone(), boosted, 420), (with_heap(plain, |_| ()), spec(1, 1), 2000)] {
        let mut world = World::new(workload, scaler);
        world.run(HOUR);
        let admitted =
            world.scaler.size_new_pod(&world.web.template.spec, &[]).unwrap_or((*world.web.template.spec).clone());
        assert_eq!(admitted.container_requests().cpu(), Some(Millicores(starting)));
        world.delete("web-0001");
        world.settle();
        let ready = world.pod().clone();
        world.apply(Pod { status: PodStatus { ready_since: None, ..ready.status.clone() }, ..ready.clone() });
        world.run(2);
        assert_eq!(world.size().0, starting);
        world.apply(Pod { status: ready.status, ..world.pod().clone() });
        world.run(1);
        assert_eq!(world.size().0, 105);
    }
}

#[test]
fn the_cpu_of_a_start_is_learned_and_outlasts_a_leader() {
    let mut world = World::new(web(2, "cpu=4 memory=128Mi", ""), spec(2, 2));
    world.run(HOUR);
    world.delete("web-0001");
    world.settle();
    let ready = world.named("web-0003").clone();
    world.apply(Pod { status: PodStatus { ready_since: None, ..ready.status.clone() }, ..ready.clone() });
    world.load_of = |pod| if pod.status.ready_since.is_none() { 30 } else { 1 };
    world.run(2);
    world.apply(Pod { status: ready.status, ..world.named("web-0003").clone() });
    world.run(HOUR);
    world.restart();
    world.run(1);
    assert_eq!((world.size().0, world.scaler.status.new_pods[0].startup_cpu), (55, Some(Millicores(2300))));
}

#[test]
fn a_throttled_pod_gets_what_it_needs_in_two_steps() {
    let mut world = World::new(web(1, "cpu=100m memory=128Mi", "cpu=100m memory=128Mi"), spec(1, 1));
    world.demand = vec![(1000, 100)];
    for _ in 0..2 {
        let mut held_back = Contention::default();
        (held_back.pod, held_back.container) = (world.pod().key().clone(), "app".into());
        held_back.throttled = 1.0 - world.size().0 as f64 / 1000.0;
        world.tell(WorkloadInput::Contention(vec![held_back]));
        world.run(1);
    }
    assert!((1000..1500).contains(&world.size().0), "{:?}", world.size());
}

#[test]
fn container_policies_mean_what_they_do_in_a_vpa() {
    let containers = ["app", "off", "bounded", "kept"].map(|name| container(name, "cpu=1 memory=1Gi", "cpu=2"));
    let [mut rest, mut off, mut bounded, mut kept] =
        ["*", "off", "bounded", "kept"].map(|name| ContainerPolicy::new(name.into()));
    rest.controlled_resources.memory = false;
    rest.controlled_values = Some(ControlledValues::RequestsAndLimits);
    off.controlled_resources = PerResource::default();
    (bounded.min_allowed, bounded.max_allowed) = (list("cpu=300m"), list("memory=100Mi"));
    kept.controlled_values = Some(ControlledValues::RequestsOnly);
    let mut scaler = spec(1, 1);
    scaler.policy.containers = vec![rest, off, bounded, kept];
    let mut world = World::new(deployment("web", 1, containers.into()), scaler);
    world.demand[3] = (5000, 100);
    world.run(DAY);
    let expected = [
        container("app", "cpu=105m memory=1Gi", "cpu=210m"),
        container("off", "cpu=1 memory=1Gi", "cpu=2"),
        container("bounded", "cpu=300m memory=100Mi", "cpu=2"),
        container("kept", "cpu=2 memory=105Mi", "cpu=2"),
    ];
    assert_eq!(world.pod().spec.containers, expected);
}

#[test]
fn in_a_frozen_namespace_nothing_changes_until_it_thaws() {
    let mut scaler = spec(1, 10);
    scaler.policy.max_allowed = list("cpu=1");
    let mut world = World::new(web(1, "cpu=500m memory=1Gi", ""), scaler);
    world.run(HOUR);
    let mut namespace = Meta::named(ObjectKey::global("shop"));
    namespace.annotations = namespace.annotations.with(Namespace::FROZEN_ANNOTATION, "true");
    world.apply(Namespace::new(namespace));
    let changes = world.changes();
    world.demand = vec![(4000, 100)];
    world.delete("web-0001");
    world.run(HOUR);
    assert_eq!((world.changes(), world.reason("Ready"), world.scaler.status.replicas), (changes, "Frozen", 1));
    assert_eq!(world.scaler.size_new_pod(&world.web.template.spec, &[]), None);
    world.apply(Namespace::new(Meta::named(ObjectKey::global("shop"))));
    world.run(5);
    assert!(world.total_cpu() >= 4000);
}
