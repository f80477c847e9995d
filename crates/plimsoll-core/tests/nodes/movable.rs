//! Which pods and nodes a drain leaves alone.

use jiff::SignedDuration;
use plimsoll_core::moves::Blocker;
use plimsoll_core::nodes::{Settings, Unremovable};
use plimsoll_core::object::*;
use plimsoll_scenario::key;

use crate::cloud::{node, pool};
use crate::world::{World, replica_set, spec};

/// One small pod on `n-0`, and room for it on a node outside the group.
fn world_with(change: impl FnOnce(&mut Workload)) -> World {
    let mut world = World::new([pool("n", 4, 16).price(1.0).size(1)], Settings::default());
    world.starts_pods = true;
    world.apply(node("spare", 4, 16));
    let mut workload = replica_set("web", 1, spec(200, 256));
    change(&mut workload);
    world.running(workload, &["n-0"]);
    world
}

fn kept(world: &mut World) -> Option<Unremovable> {
    world.plan().kept.pop().map(|(_, why)| why)
}

fn blocked(by: Blocker) -> Option<Unremovable> {
    Some(Unremovable::Pod(key("web-0001"), by))
}

fn annotated(key: &str, value: &str) -> Labels {
    [(key, value)].into_iter().collect()
}

#[test]
fn a_job_is_moved_only_if_it_says_that_it_may_be() {
    let job = |it: &mut Workload| it.kind = WorkloadKind::Job;
    assert_eq!(kept(&mut world_with(job)), blocked(Blocker::Job));
    let mut world = world_with(|it| {
        job(it);
        it.template.annotations = annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "true");
    });
    world.now += SignedDuration::from_hours(72);
    world.tick();
    assert_eq!(world.plan().removals[0].harm.0, 73.0, "each lost hour counts");
}

#[test]
fn karpenters_opt_out_is_honoured_on_pods_daemons_and_nodes() {
    const KEY: &str = "karpenter.sh/do-not-disrupt";
    for (kind, value, is_kept) in [
        (WorkloadKind::ReplicaSet, "true", true),
        (WorkloadKind::DaemonSet, "true", true),
        (WorkloadKind::ReplicaSet, "false", false),
    ] {
        let mut world = world_with(|it| (it.kind, it.template.annotations) = (kind, annotated(KEY, value)));
        assert_eq!(kept(&mut world), blocked(Blocker::DoNotDisrupt(KEY)).filter(|_| is_kept));
    }
    let mut world = world_with(|_| ());
    world.edit_node("n-0", |node| node.meta.annotations = annotated(KEY, "true"));
    assert_eq!(kept(&mut world), Some(Unremovable::DoNotDisrupt(KEY)));
}

#[test]
fn nothing_moves_in_a_frozen_namespace() {
    let mut world = world_with(|_| ());
    let annotations = annotated(Namespace::FROZEN_ANNOTATION, "true");
    world.apply(Namespace::new(Meta { annotations, ..Meta::named(ObjectKey::global("default")) }));
    assert_eq!(kept(&mut world), blocked(Blocker::Frozen));
}

#[test]
fn a_spent_budget_lets_an_unready_pod_go_only_if_it_says_so() {
    for (is_ready, releases_unready) in [(true, true), (false, false), (false, true)] {
        let mut world = world_with(|_| ());
        world.edit_pod(&key("web-0001"), |pod| pod.status.ready_since = pod.status.ready_since.filter(|_| is_ready));
        world.apply(DisruptionBudget { meta: Meta::named(key("web")), releases_unready, ..Default::default() });
        assert_eq!(kept(&mut world), blocked(Blocker::Budget(key("web"))).filter(|_| is_ready || !releases_unready));
    }
}

/// A bound claim whose volume only the nodes with this label can reach.
fn add_volume(world: &mut World, claim: Meta, label: &str, value: &str) {
    let class = Meta::named(ObjectKey::global("disk"));
    world.apply(StorageClass {
        meta: class,
        provisioner: Some("csi".into()),
        waits_for_consumer: true,
        ..Default::default()
    });
    let labels = [Requirement::equals(label, value)].into_iter().collect();
    let (nodes, wants) = (Some(NodeSelector(vec![NodeTerm { labels, ..Default::default() }])), traits());
    let claimed_by = Some((claim.key.clone(), claim.uid.clone()));
    world.apply(PersistentVolume {
        meta: Meta::named(ObjectKey::global("pv")),
        nodes,
        claimed_by,
        offers: traits(),
        ..Default::default()
    });
    world.apply(VolumeClaim { meta: claim, wants, volume: Some("pv".into()), bound: true, ..Default::default() });
}

fn traits() -> VolumeTraits {
    VolumeTraits { class: Some("disk".into()), ..Default::default() }
}

#[test]
fn a_claims_local_volume_keeps_its_node_even_with_no_pod() {
    for label in [HOSTNAME_LABEL, "topology.topolvm.io/node"] {
        let mut world = world_with(|_| ());
        add_volume(&mut world, Meta::named(key("data")), label, "n-0");
        assert_eq!(kept(&mut world), Some(Unremovable::LocalVolume(key("data"))));
        world.settings.down.skip_local_storage = false;
        assert_eq!(kept(&mut world), None);
    }
}

#[test]
fn an_ephemeral_volume_does_not_tie_a_replacement_to_its_zone() {
    for (source, is_kept) in
        [(VolumeSource::Ephemeral(traits().into()), false), (VolumeSource::Claim("web-0001-data".into()), true)]
    {
        let volumes = vec![Volume { name: "data".into(), source }];
        let mut world = world_with(|it| it.template.spec = PodSpec { volumes, ..spec(200, 256) }.into());
        world.edit_node("n-0", |node| node.meta.labels = node.meta.labels.with(ZONE_LABEL, "a"));
        let controller = Some(Owner { kind: "Pod".into(), uid: "1".into(), ..Default::default() }.into());
        add_volume(&mut world, Meta { controller, ..Meta::named(key("web-0001-data")) }, ZONE_LABEL, "a");
        assert_eq!(kept(&mut world), blocked(Blocker::NoRoom).filter(|_| is_kept));
    }
}

#[test]
fn a_drained_node_is_a_domain_only_for_pods_that_ignore_its_taint() {
    for (honor_taints, removed) in [(true, 1), (false, 0)] {
        let mut world = World::new([pool("n", 4, 16).size(3)], Settings::default());
        let selector = Selector::of_labels(&annotated("app", "web"));
        let rule = SpreadConstraint {
            hard: true,
            honor_taints,
            min_domains: 2,
            selector,
            ..SpreadConstraint::soft(HOSTNAME_LABEL, 1)
        };
        world.running(replica_set("web", 3, PodSpec { spread: vec![rule], ..spec(200, 256) }), &["n-0", "n-1", "n-2"]);
        assert_eq!(world.plan().removals.len(), removed);
    }
}
