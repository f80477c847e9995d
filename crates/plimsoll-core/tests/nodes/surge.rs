//! Replacement before eviction.

use plimsoll_core::moves::{Blocker, SURGE_LABEL};
use plimsoll_core::nodes::{Settings, Unremovable};
use plimsoll_core::object::*;
use plimsoll_core::workloads::ResourceQuota;
use plimsoll_scenario::key;

use crate::cloud::{node, pool};
use crate::world::{World, replica_set, spec};

fn deployment(replicas: u32, spec: PodSpec) -> Workload {
    let mut deployment = Workload { kind: WorkloadKind::Deployment, ..replica_set("web", replicas, spec) };
    deployment.meta.annotations = [("plimsoll.dev/move", "surge")].into_iter().collect();
    deployment
}

fn budget(rule: BudgetRule) -> DisruptionBudget {
    DisruptionBudget { meta: Meta::named(key("web")), rule: Some(rule), ..Default::default() }
}

/// The Deployment's pods on `n-0`, under a budget that allows no eviction, with room elsewhere.
fn world_with(deployment: Workload) -> World {
    let mut world = World::new([pool("n", 16, 64).price(2.0).size(1)], Settings::default());
    world.starts_pods = true;
    let mut spare = node("spare", 4, 16);
    spare.meta.labels = spare.meta.labels.with(ZONE_LABEL, "a");
    world.apply(spare);
    world.edit_node("n-0", |node| node.meta.labels = node.meta.labels.with(ZONE_LABEL, "a"));
    let meta = Meta { controller: deployment.new_pod("").meta.controller, ..Meta::named(key("web-1")) };
    let set = Workload { meta, kind: WorkloadKind::ReplicaSet, ..deployment.clone() };
    world.running(set, &vec!["n-0"; deployment.replicas as usize]);
    world.apply(budget(BudgetRule::MinAvailable(Share::Pods(deployment.replicas))));
    world.apply(deployment);
    world
}

fn ready(world: &World) -> usize {
    world.pods.values().filter(|pod| pod.status.ready_since.is_some()).count()
}

fn detached(world: &World) -> usize {
    world.pods.values().filter(|pod| pod.meta.labels.get(SURGE_LABEL).is_some()).count()
}

/// Runs until a pod is detached, with a replacement that does not start.
fn half_moved() -> World {
    let mut world = world_with(deployment(1, spec(500, 256)));
    world.starts_pods = false;
    world.run(12);
    assert_eq!((detached(&world), world.pods_on("spare")), (1, 1));
    world
}

#[test]
fn replicas_leave_one_at_a_time_and_are_never_short_whenever_the_process_dies() {
    for crash_at in 60..72 {
        let mut world = world_with(deployment(2, spec(500, 256)));
        for step in 0..200 {
            world.step();
            assert!(ready(&world) >= 2 && world.pods.len() <= 3);
            if step == crash_at {
                world.restart();
            }
        }
        assert_eq!((world.sizes(), world.pods.len(), detached(&world), world.held()), (vec![0], 2, 0, 0));
    }
}

#[test]
fn a_replacement_that_never_starts_is_given_up_and_the_pod_stays() {
    let mut world = half_moved();
    world.run(10);
    assert_eq!((world.pods.len(), world.pods_on("n-0"), detached(&world), world.tainted()), (1, 1, 0, 0));
    assert!(world.evicted.is_empty() && world.note("SurgeUndone").contains("in time"));
}

#[test]
fn a_detached_pod_does_not_outlive_scaling_to_zero() {
    let mut world = half_moved();
    let set = world.cluster().catalog().workload(WorkloadKind::ReplicaSet, &key("web-1")).unwrap().clone();
    world.apply(Workload { replicas: 0, ..set });
    world.apply(deployment(0, spec(500, 256)));
    world.run(1);
    assert_eq!(world.pods.len(), 0);
}

#[test]
fn a_pod_that_version_1_detached_is_finished() {
    let mut world = world_with(deployment(1, spec(500, 256)));
    world.edit_pod(&key("web-1-0001"), |pod| {
        pod.meta.controller = deployment(1, spec(0, 0)).new_pod("").meta.controller;
        pod.meta.labels = pod.meta.labels.with("plimsoll.dev/surge", "v1");
        let marks = [("plimsoll.dev/surge-owner", "web-1/"), ("plimsoll.dev/surge-deadline", "1970-01-12T13:56:40Z")];
        pod.meta.annotations = marks.into_iter().collect();
    });
    world.restart();
    world.run(1);
    assert_eq!((&world.evicted[..], ready(&world)), (&["web-1-0001".to_owned()][..], 1));
}

#[test]
fn an_only_replica_that_cannot_surge_stays() {
    let check = |deployment: Workload, other: Option<Object>, cause: &str| {
        let mut world = world_with(deployment);
        other.into_iter().for_each(|other| world.apply(other));
        let (_, why) = world.plan().kept.pop().expect(cause);
        assert!(why.to_string().contains(cause), "{why}");
    };
    let web = || deployment(1, spec(500, 256));
    check(Workload { forbids_surge: true, ..web() }, None, "allows no extra pod");
    let volumes = vec![Volume { name: "data".into(), source: VolumeSource::Claim("data".into()) }];
    check(deployment(1, PodSpec { volumes, ..spec(500, 256) }), None, "only one node can attach");
    let status = WorkloadStatus { replicas: 2, updated_replicas: 1, ..Default::default() };
    check(Workload { status, ..web() }, None, "rolling out");
    check(web(), Some(budget(BudgetRule::MaxUnavailable(Share::Pods(0))).into()), "never allows");
    let one: ResourceList = [("pods", "1".parse().unwrap())].into_iter().collect();
    let quota = ResourceQuota { meta: Meta::named(key("pods")), hard: one.clone(), used: one, scopes: Vec::new() };
    check(web(), Some(quota.into()), "ResourceQuota");
    let mut mistyped = web();
    mistyped.meta.annotations = [("plimsoll.dev/move", "surje")].into_iter().collect();
    check(mistyped, None, "neither surge nor evict");

    let term = PodTerm {
        topology_key: ZONE_LABEL.into(),
        selector: web().selector,
        namespaces: vec!["default".into()],
        ..Default::default()
    };
    let affinity = vec![PodAffinity { kind: PodAffinityKind::Forbidden, term }];
    check(deployment(1, PodSpec { affinity, ..spec(500, 256) }), None, "fits on no other node");
}

#[test]
fn a_single_replica_that_has_not_opted_in_is_reported_with_its_cost() {
    let mut web = deployment(1, spec(500, 256));
    web.meta.annotations = Labels::default();
    let mut world = world_with(web);
    let plan = world.plan();
    assert_eq!(plan.kept[0].1, Unremovable::Pod(key("web-1-0001"), Blocker::Budget(key("web"))));
    assert_eq!(plan.pinned[0].monthly_cost, Some(1460.0));

    let annotations = [("plimsoll.dev/move", "surge")].into_iter().collect();
    world.apply(Namespace::new(Meta { annotations, ..Meta::named(ObjectKey::global("default")) }));
    assert_eq!(world.plan().removals[0].surges, [key("web-1-0001")]);
}
