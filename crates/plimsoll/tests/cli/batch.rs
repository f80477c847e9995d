//! A shared GPU cluster, through `plan` and `explain`.

mod buying;
mod dialects;
mod locality;
mod queues;
mod simulate;

use itertools::Itertools;
use plimsoll_testkit::{NodeBuilder, PodBuilder, merged, node, pod};
use serde_json::{Value, json};

use crate::plan::{object, run};
use crate::support::{json, plimsoll, stdout};

const GPU: &str = "nvidia.com/gpu";
const RACK: &str = "network.topology.nvidia.com/leaf";
const VOLCANO: &str = "scheduling.volcano.sh/v1beta1";
const NOW: &str = "2026-01-04T00:00:00Z";
const DAYS_AGO: &str = "2026-01-01T00:00:00Z";
const JUST_NOW: &str = "2026-01-03T23:59:00Z";

/// Its rack is the first letter of its name.
fn server(name: &str) -> NodeBuilder {
    node(name).cpu("96").resource(GPU, "8").label(RACK, &name[..1])
}

fn servers(names: &str) -> Vec<Value> {
    names.split(' ').map(|name| server(name).into()).collect()
}

/// A pod of the Job that its name begins with.
fn worker(name: &str, gpus: u32) -> PodBuilder {
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": name.split('-').next(), "controller": true});
    pod(name).cpu("1").resource(GPU, &gpus.to_string()).with(json!({"metadata": {"ownerReferences": [owner]}}))
}

fn running(pod: PodBuilder, node: &str, since: &str) -> Value {
    let status = json!({"phase": "Running", "startTime": since, "conditions": [{"type": "Ready", "status": "True"}]});
    pod.on(node).with(json!({"metadata": {"creationTimestamp": since}, "status": status})).into()
}

fn urgent(pod: PodBuilder) -> PodBuilder {
    pod.spec(json!({"priority": 100}))
}

fn member(gang: &str, index: usize, gpus: u32) -> PodBuilder {
    worker(&format!("{gang}-{index}"), gpus).annotation("scheduling.k8s.io/group-name", gang)
}

fn group(name: &str, spec: Value) -> Value {
    object(VOLCANO, "PodGroup", name, json!({"spec": spec}))
}

/// A Volcano gang whose members each fill a node.
fn gang(name: &str, size: usize, spec: Value) -> Vec<Value> {
    let members = (0..size).map(|index| member(name, index, 8).into());
    [group(name, merged(json!({"minMember": size}), spec))].into_iter().chain(members).collect()
}

struct Plan(Value);

impl Plan {
    fn of(objects: &[&[Value]]) -> Self {
        Self(json(run(&objects.concat(), &["-o", "json", "--now", NOW])))
    }

    fn pods(&self) -> impl Iterator<Item = &Value> {
        self.0["pods"].as_array().unwrap().iter()
    }

    fn placed(&self) -> String {
        self.pods().filter(|pod| pod["node"].is_string()).map(|pod| pod["name"].as_str().unwrap()).sorted().join(" ")
    }

    fn nodes(&self) -> String {
        self.pods().filter_map(|pod| pod["node"].as_str()).sorted().join(" ")
    }

    fn victims(&self) -> String {
        let victims = self.pods().flat_map(|pod| pod["victims"].as_array().unwrap());
        victims.map(|victim| victim.as_str().unwrap().split_once('/').unwrap().1).sorted().join(" ")
    }

    #[track_caller]
    fn assert_waits(&self, name: &str, why: &str) {
        let pod = self.pods().find(|pod| pod["name"] == name).unwrap();
        assert!(pod["message"].as_str().is_some_and(|message| message.contains(why)), "{pod}");
    }
}

fn explain(subject: &str, objects: &[&[Value]]) -> String {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects.concat()}).to_string();
    stdout(plimsoll(&[("in.json", &list)], &["explain", subject, "-f", "in.json", "--now", NOW]))
}

fn old_gang(quorum: usize) -> Vec<Value> {
    let members = (0..3).map(|index| running(member("old", index, 8), &format!("a{index}"), DAYS_AGO));
    members.chain([group("old", json!({"minMember": quorum}))]).collect()
}

#[test]
fn two_new_pods_are_preempted_before_one_member_of_an_old_gang() {
    let new = ["x-0", "y-0"].map(|name| running(worker(name, 4), "a3", JUST_NOW));
    let plan = Plan::of(&[&servers("a0 a1 a2 a3"), &old_gang(3), &new, &[urgent(worker("u-0", 8)).into()]]);
    assert_eq!(plan.victims(), "x-0 y-0");
}

#[test]
fn a_broken_gang_goes_whole_and_a_spare_member_goes_alone() {
    let plan = |quorum| Plan::of(&[&servers("a0 a1 a2"), &old_gang(quorum), &[urgent(worker("u-0", 8)).into()]]);
    let broken = plan(3);
    assert_eq!(broken.victims(), "old-0 old-1 old-2");
    let loss = (&broken.0["pods"][0]["brokenGangs"], &broken.0["pods"][0]["lostPodHours"]);
    assert_eq!(loss, (&json!(["default/old"]), &json!(216.0)));
    assert_eq!(plan(2).victims().split(' ').count(), 1);
}

#[test]
fn a_driver_preempts_for_the_resources_that_its_group_states() {
    let others = [running(worker("x-0", 8), "a0", JUST_NOW), running(worker("y-0", 8), "a1", DAYS_AGO)];
    let spark = [group("s", json!({"minMember": 1, "minResources": {GPU: "8"}})), urgent(member("s", 0, 0)).into()];
    let plan = Plan::of(&[&servers("a0 a1"), &others, &spark]);
    assert_eq!((&*plan.placed(), &*plan.victims()), ("s-0", "x-0"));
}

#[test]
fn an_overtaken_gang_has_room_held_and_is_told_what_is_in_its_way() {
    let waiting = gang("big", 2, json!({}))
        .into_iter()
        .map(|it| merged(it, json!({"metadata": {"creationTimestamp": DAYS_AGO}})));
    let small = [running(worker("x-0", 1), "a0", "2026-01-03T22:00:00Z"), worker("late-0", 1).into()];
    let objects = [&servers("a0 a1"), &waiting.collect_vec(), &small[..]];
    assert_eq!(Plan::of(&objects).placed(), "");
    let text = explain("podgroup/big", &objects);
    for part in
        ["PodGroup default/big waits.", "Room is held for it on a0, a1.", "In its way on a0: default/x-0 (2.0 h)."]
    {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn moves_are_offered_that_turn_fragments_into_a_whole_node_but_no_job_is_among_them() {
    let owner = json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "serve", "controller": true}]}});
    let fragments =
        [running(worker("serve-0", 2).with(owner), "a0", DAYS_AGO), running(worker("job-0", 1), "a1", DAYS_AGO)];
    let plan = Plan::of(&[&servers("a0 a1 a2"), &fragments, &gang("big", 2, json!({}))]);
    assert_eq!((&*plan.placed(), &plan.0["offeredMoves"]), ("", &json!({"default/big": {"default/serve-0": "a1"}})));
    assert_eq!(
        Plan::of(&[&servers("a0 a1 a2"), &fragments, &gang("big", 3, json!({}))]).0["offeredMoves"],
        Value::Null
    );
}
