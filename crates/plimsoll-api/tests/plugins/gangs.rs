use plimsoll_core::engine::Upkeep;
use plimsoll_core::object::{Phase, PodGroupPhase};
use plimsoll_testkit::{PodBuilder, merged, node, pod};
use serde_json::json;

use crate::world::{GANG_LABEL, GPU, World, configure, custom, owned_by, pod_group, time};

fn gpu_nodes(count: usize, gpus: usize) -> World {
    let mut world = World::default();
    world.add_all((0..count).map(|index| node(&format!("n{index}")).resource(GPU, &gpus.to_string())));
    world
}

fn job(name: &str, gpus: usize) -> PodBuilder {
    owned_by(pod(name).resource(GPU, &gpus.to_string()), "Job", name.split('-').next().unwrap())
}

fn member(gang: &str, index: usize, gpus: usize) -> PodBuilder {
    job(&format!("{gang}-{index}"), gpus).label(GANG_LABEL, gang)
}

fn urgent(pod: PodBuilder) -> PodBuilder {
    pod.spec(json!({"priority": 100}))
}

impl World {
    fn add_gang(&mut self, gang: &str, size: usize, gpus: usize) {
        self.add(pod_group(gang, json!({"minMember": size})));
        self.add_all((0..size).map(|index| member(gang, index, gpus)));
    }

    fn group_phase(&mut self) -> PodGroupPhase {
        self.pass(2);
        let Some(Upkeep::GroupStatus(_, status)) = self.upkeep().last() else { panic!("no status was written") };
        status.phase
    }
}

#[test]
fn interleaved_gangs_do_not_deadlock() {
    let mut world = gpu_nodes(2, 8);
    world.add_all(["a", "b", "c"].map(|gang| pod_group(gang, json!({"minMember": 8}))));
    for index in 0..8 {
        for gang in ["a", "b", "c"] {
            world.add(member(gang, index, 1));
            world.settle();
        }
    }
    world.pass(3600);
    assert_eq!(
        [world.running("a").len(), world.running("b").len(), world.running("c").len(), world.held()],
        [8, 8, 0, 0]
    );

    world.running("a").iter().for_each(|name| world.finish(name));
    world.pass(10);
    assert_eq!(world.running("c").len(), 8);
}

#[test]
fn a_gang_with_room_for_all_but_one_binds_none_and_leaves_the_room_to_others() {
    let mut world = gpu_nodes(9, 1);
    world.add_gang("train", 10, 1);
    world.settle();
    world.assert_waits("train-0", "there is room for 9 of the 10 pods that it needs. For the next, 0/9 nodes");
    world.add(job("small", 1));
    world.settle();
    assert_eq!(world.bound, ["small"]);
}

#[test]
fn a_gang_that_needs_both_nodes_waits_for_the_occupied_one() {
    let mut world = gpu_nodes(2, 1);
    world.add(job("other", 1).on("n0"));
    world.add_gang("train", 2, 1);
    world.pass(30);
    assert!(world.bound.is_empty());
    world.finish("other");
    world.settle();
    assert_eq!(world.bound.len(), 2);
}

/// What a new process sees after a crash between two binds.
fn half_bound(nodes: usize) -> World {
    let mut world = gpu_nodes(nodes, 1);
    world.add(job("rival", 1));
    world.add_all([member("train", 1, 1), member("train", 0, 1).on("n0")]);
    world.add(pod_group("train", json!({"minMember": 2, "scheduleTimeoutSeconds": 20})));
    world
}

#[test]
fn a_half_bound_gang_is_finished_before_anything_else() {
    let mut world = half_bound(2);
    world.settle();
    assert_eq!(world.bound, ["train-1"]);
}

#[test]
fn a_half_bound_gang_that_cannot_be_finished_is_undone_at_its_timeout() {
    let mut world = half_bound(1);
    world.pass(19);
    assert!(world.evicted.is_empty());
    world.pass(1);
    assert_eq!(world.evicted, ["train-0"]);
    assert!(world.events.iter().any(|event| event.reason == "GangRequeued"));
}

#[test]
fn pods_that_nothing_would_recreate_are_never_requeued() {
    let mut world = half_bound(1);
    world.change("train-0", |pod| pod.meta.controller = None);
    world.pass(600);
    assert!(world.evicted.is_empty());
    assert!(world.events.iter().any(|event| event.reason == "GangIncomplete"));
}

#[test]
fn small_jobs_do_not_starve_a_large_gang() {
    let mut world = gpu_nodes(4, 8);
    let mut started = None;
    for tick in 0..80 {
        if tick == 20 {
            world.add_gang("big", 4, 8);
        }
        for name in world.running("small") {
            if world.now.duration_since(world.pod(&name).status.started.unwrap()).as_mins() >= 10 {
                world.finish(&name);
            }
        }
        world.add(job(&format!("small{tick}"), 1));
        world.pass(30);
        started = started.or((world.running("big").len() == 4).then_some(tick));
    }
    let minutes_waited = (started.expect("the gang starts") - 20) / 2;
    assert!((5..=15).contains(&minutes_waited), "{minutes_waited}");
    assert!(world.evicted.is_empty());
}

/// One node of four GPUs, all of which are held for a gang behind this pod.
fn overtaken_by(blocker: PodBuilder) -> World {
    let mut world = gpu_nodes(1, 4);
    world.add(job("first", 1).on("n0"));
    world.add_gang("big", 2, 2);
    world.pass(1);
    world.add(blocker);
    world.pass(1);
    world.finish("first");
    world.pass(310);
    assert_eq!(world.held(), 2);
    world
}

fn within(seconds: u32, pod: PodBuilder) -> PodBuilder {
    pod.spec(json!({"activeDeadlineSeconds": seconds}))
}

#[test]
fn room_is_held_however_long_the_pods_in_the_way_run_and_across_a_restart() {
    let mut world = overtaken_by(job("endless", 1));
    for name in ["big-0", "big-1"] {
        world.change(name, |pod| pod.meta.created = Some(time(0)));
    }
    world.add(job("late", 1));
    world.pass(3 * 86_400);
    world.restart();
    world.pass(600);
    assert_eq!((world.held(), world.node_of("late")), (2, None));
    world.finish("endless");
    world.settle();
    assert_eq!(world.running(""), ["big-0", "big-1"]);
}

#[test]
fn held_room_is_given_up_with_its_gang() {
    let mut world = overtaken_by(job("endless", 1));
    world.add(job("late", 1));
    world.delete("big-0");
    world.pass(20);
    assert_eq!((world.held(), world.node_of("late")), (0, Some("n0".into())));
}

#[test]
fn held_room_moves_to_a_node_that_comes_free() {
    let mut world = gpu_nodes(3, 2);
    world.add_gang("big", 2, 2);
    world.add_all([job("long0", 1).on("n0"), job("long1", 1).on("n1"), job("a", 1).on("n2"), job("b", 1).on("n2")]);
    world.pass(1);
    world.change("long0", |pod| pod.meta.created = Some(time(1)));
    world.pass(310);
    ["a", "b"].iter().for_each(|name| world.finish(name));
    world.add_all((0..4).map(|index| job(&format!("late{index}"), 1)));
    world.pass(60);
    assert_eq!((world.count_on("n2"), world.running("late").len()), (0, 1));
}

#[test]
fn held_room_is_backfilled_only_by_what_will_be_gone_in_time() {
    let mut world = overtaken_by(within(7200, job("blocker", 1)));
    world.add_all([job("unknown", 1), within(9000, job("slow", 1)), within(3600, job("quick", 1))]);
    world.add(job("lesser", 1).spec(json!({"priority": -1})));
    world.pass(20);
    assert_eq!(world.running(""), ["blocker", "lesser", "quick"]);
    ["quick", "blocker"].iter().for_each(|name| world.finish(name));
    world.pass(1);
    assert_eq!(world.evicted, ["lesser"]);
    world.delete("lesser");
    world.settle();
    assert_eq!(world.running(""), ["big-0", "big-1"]);
}

#[test]
fn a_job_backfills_by_what_its_like_have_taken() {
    let mut world = overtaken_by(within(7200, job("blocker", 1)));
    let run = |name: &str| owned_by(job(name, 1), "Job", name);
    for name in (0..5).map(|index| format!("eval-{index}")) {
        world.add(within(600, run(&name)));
        world.pass(60);
        world.finish(&name);
    }
    world.add_all([run("eval-9"), run("train-9")]);
    world.pass(20);
    assert_eq!(world.running(""), ["blocker", "eval-9"]);
}

#[test]
fn a_pod_that_kueue_has_admitted_takes_held_room() {
    let mut world = overtaken_by(job("endless", 1));
    world.add(job("admitted", 1).label("kueue.x-k8s.io/queue-name", "team"));
    world.settle();
    assert!(world.node_of("admitted").is_some());
}

#[test]
fn volcano_groups_are_admitted_in_turn_as_they_fit_and_only_by_a_profile_of_that_name() {
    let phases = |profile: &str| {
        let mut world = World::new(configure("v1", json!({"schedulerName": profile})).unwrap());
        world.add(node("n0").resource(GPU, "8"));
        for (name, age, gpus) in [("huge", 900, "9"), ("first", 800, "4"), ("starved", 700, "8"), ("small", 0, "1")] {
            let spec = json!({"minMember": 1, "minResources": {GPU: gpus}});
            let group = custom("scheduling.volcano.sh/v1beta1", "PodGroup", name, spec);
            world.add(merged(group, json!({"metadata": {"creationTimestamp": time(-age)}})));
        }
        world.pass(2);
        std::iter::from_fn(|| world.engine.poll_status())
            .map(|it| format!("{} {}", it.object.key.name, it.status.phase))
            .collect::<Vec<_>>()
    };
    assert_eq!(phases("volcano"), ["first Inqueue", "huge Pending", "small Pending", "starved Pending"]);
    assert!(phases("plimsoll").is_empty());
}

#[test]
fn no_room_is_reserved_behind_pods_that_never_end() {
    let mut world = gpu_nodes(1, 4);
    world.add(owned_by(job("service", 1), "ReplicaSet", "service").on("n0"));
    world.add_gang("big", 2, 2);
    world.pass(1);
    world.add(job("overtaker", 1));
    world.pass(310);
    assert_eq!(world.held(), 0);
}

#[test]
fn a_drained_members_slot_goes_to_its_replacement_and_not_to_a_pod_that_waited_longer() {
    let mut world = gpu_nodes(4, 1);
    world.add_gang("train", 4, 1);
    world.settle();
    world.add(job("rival", 1));
    world.pass(30);
    let drained = node(&world.node_of("train-0").unwrap()).resource(GPU, "1");
    world.add(drained.clone().with(json!({"spec": {"unschedulable": true}})));
    world.delete("train-0");
    world.add(member("train", 4, 1));
    world.pass(30);
    world.add(drained);
    world.pass(30);
    assert_eq!((world.running("train").len(), world.node_of("rival")), (4, None));
}

#[test]
fn a_lost_members_slot_is_kept_until_its_replacement_exists_but_not_past_the_timeout() {
    let mut world = gpu_nodes(2, 1);
    world.add_gang("train", 2, 1);
    world.settle();
    world.add(job("rival", 1));
    world.delete("train-0");
    world.pass(30);
    world.add(member("train", 2, 1));
    world.settle();
    assert_eq!(world.running(""), ["train-1", "train-2"]);

    world.delete("train-1");
    world.pass(70);
    assert_eq!(world.running(""), ["rival", "train-2"]);
    assert_eq!(world.cluster().pods().len(), 2);
}

#[test]
fn a_member_that_has_succeeded_leaves_no_slot_to_keep_and_still_counts() {
    let mut world = gpu_nodes(3, 1);
    world.add_gang("train", 3, 1);
    world.settle();
    world.add(job("rival", 1));
    world.finish("train-0");
    world.pass(2);
    assert!(world.node_of("rival").is_some());

    world.change("train-1", |pod| pod.status.phase = Phase::Failed);
    world.add(member("train", 3, 1));
    world.settle();
    assert!(world.node_of("train-3").is_some());
}

#[test]
fn a_gang_preempts_for_all_its_members_and_starts_when_the_last_victim_is_gone() {
    let mut world = gpu_nodes(3, 1);
    world.add_all([job("low0", 1).on("n0"), job("low1", 1).on("n1")]);
    world.add(pod_group("train", json!({"minMember": 3})));
    world.add_all((0..3).map(|index| urgent(member("train", index, 1))));
    world.add(job("squatter", 1));
    world.settle();
    world.evicted.sort();
    assert_eq!(world.evicted, ["low0", "low1"]);

    world.delete("low0");
    world.pass(20);
    assert!(world.bound.is_empty());
    world.delete("low1");
    world.settle();
    assert_eq!((world.running("train").len(), world.bound.len(), world.evicted.len()), (3, 3, 2));
}

#[test]
fn a_gang_that_would_not_fit_even_so_preempts_nobody() {
    let mut world = gpu_nodes(2, 1);
    world.add_all([job("low", 1).on("n0"), urgent(job("peer", 1)).on("n1")]);
    world.add(pod_group("train", json!({"minMember": 2})));
    world.add_all((0..2).map(|index| urgent(member("train", index, 1))));
    world.pass(60);
    assert_eq!((world.evicted.len(), world.held()), (0, 0));
}

#[test]
fn room_is_not_held_past_the_timeout_for_victims_that_never_leave() {
    let mut world = gpu_nodes(2, 1);
    world.add(job("stuck", 1).on("n0"));
    world.add(pod_group("train", json!({"minMember": 2, "scheduleTimeoutSeconds": 10})));
    world.add_all((0..2).map(|index| urgent(member("train", index, 1))));
    world.pass(9);
    assert_eq!(world.held(), 2);
    world.pass(120);
    assert_eq!((world.held(), world.evicted.len()), (0, 1));
}

#[test]
fn a_member_may_need_another_to_be_placed_first() {
    let mut world = gpu_nodes(2, 4);
    let beside_leader =
        json!([{"labelSelector": {"matchLabels": {"role": "leader"}}, "topologyKey": "kubernetes.io/hostname"}]);
    world.add(pod_group("mpi", json!({"minMember": 2})));
    world.add(
        member("mpi", 0, 2).cpu("1").spec(
            json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": beside_leader}}}),
        ),
    );
    world.add(member("mpi", 1, 1).label("role", "leader"));
    world.settle();
    assert_eq!(world.bound, ["mpi-1", "mpi-0"]);
}

#[test]
fn every_api_group_and_label_names_a_gang() {
    let mut world = gpu_nodes(1, 8);
    world.add(custom("scheduling.sigs.k8s.io/v1alpha1", "PodGroup", "old", json!({"minMember": 2})));
    let old = |name| pod(name).label("pod-group.scheduling.sigs.k8s.io", "old");
    let oldest = |name| {
        pod(name)
            .label("pod-group.scheduling.sigs.k8s.io/name", "oldest")
            .label("pod-group.scheduling.sigs.k8s.io/min-available", "2")
    };
    world.add_all([old("a"), oldest("b"), pod("c").label(GANG_LABEL, "late")]);
    world.settle();
    world.assert_waits("a", "pod group default/old has fewer pods than its minMember of 2");
    world.assert_waits("b", "fewer pods");
    world.assert_waits("c", "PodGroup default/late does not exist");

    world.add_all([old("d"), oldest("e")]);
    world.add(pod_group("late", json!({})));
    world.pass(2);
    assert_eq!(world.bound.len(), 5);
}

#[test]
fn a_gang_that_found_no_room_sits_out_its_back_off() {
    let mut world = World::with("Coscheduling", &json!({"deniedPGExpirationTimeSeconds": 20}));
    world.add(node("n0").resource(GPU, "1"));
    world.add_gang("train", 2, 1);
    world.settle();
    world.add(node("n1").resource(GPU, "1"));
    world.pass(19);
    world.assert_waits("train-0", "backing off");
    world.pass(1);
    assert_eq!(world.bound.len(), 2);
}

#[test]
fn the_status_follows_the_members() {
    let mut world = gpu_nodes(0, 0);
    world.add(pod_group("train", json!({"minMember": 2})));
    world.add(member("train", 0, 1));
    assert_eq!(world.group_phase(), PodGroupPhase::Pending);
    world.add(member("train", 1, 1));
    assert_eq!(world.group_phase(), PodGroupPhase::Scheduling);
    let Some(Upkeep::GroupStatus(_, status)) = world.upkeep().last() else { unreachable!() };
    assert_eq!((&*status.occupied_by, status.schedule_start_time), ("default/train", Some(time(3))));

    world.add(node("n0").resource(GPU, "2"));
    assert_eq!(world.group_phase(), PodGroupPhase::Running);
    world.change("train-0", |pod| pod.status.phase = Phase::Failed);
    assert_eq!(world.group_phase(), PodGroupPhase::Failed);
}

#[test]
fn a_status_is_written_until_the_api_server_shows_it_and_a_final_one_never_changes() {
    let mut world = World::default();
    let with_phase = |phase| merged(pod_group("train", json!({"minMember": 1})), json!({"status": {"phase": phase}}));
    world.add(with_phase("Scheduling"));
    world.pass(20);
    assert_eq!(world.upkeep().len(), 2);
    for phase in ["Pending", "Finished"] {
        world.add(with_phase(phase));
        world.pass(60);
    }
    assert_eq!(world.upkeep().len(), 2);
}
