//! Guarantees, ceilings and fair shares.

use super::*;

fn queue(name: &str, spec: Value) -> Value {
    object(VOLCANO, "Queue", name, json!({"spec": spec}))
}

fn kai_queue(name: &str, parent: &str, quota: i32, more: Value) -> Value {
    let all = json!({"quota": -1, "limit": -1});
    let spec =
        json!({"parentQueue": parent, "resources": {"gpu": {"quota": quota, "limit": -1}, "cpu": all, "memory": all}});
    object("scheduling.run.ai/v2", "Queue", name, json!({"spec": merged(spec, more)}))
}

fn quota(namespace: &str, gpus: u32) -> Value {
    let fields = json!({"metadata": {"namespace": namespace}, "spec": {"min": {GPU: gpus.to_string()}}});
    object("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", "quota", fields)
}

/// Jobs of one GPU, named after their queue.
fn jobs(queue: &str, count: usize) -> impl Iterator<Item = PodBuilder> {
    (0..count).map(move |index| worker(&format!("{queue}-{index}"), 1).label("kai.scheduler/queue", queue))
}

fn waiting(queue: &str, count: usize) -> Vec<Value> {
    jobs(queue, count).map(Value::from).collect()
}

fn holding(queue: &str, count: usize, since: &str) -> Vec<Value> {
    jobs(queue, count).map(|pod| running(pod, "a0", since)).collect()
}

fn initials(names: &str) -> String {
    names.split_whitespace().map(|name| &name[..1]).collect()
}

#[test]
fn idle_capacity_goes_by_weight_whatever_the_pods_priorities() {
    let queues = [queue("a", json!({"weight": 1})), queue("b", json!({"weight": 3}))];
    let first = jobs("a", 8).map(|pod| urgent(pod).into()).collect_vec();
    assert_eq!(initials(&Plan::of(&[&servers("a0"), &queues, &first, &waiting("b", 8)]).placed()), "aabbbbbb");
}

#[test]
fn departments_share_before_their_teams_do() {
    let tree = [("x", ""), ("y", ""), ("a", "x"), ("b", "x"), ("c", "y")]
        .map(|(name, parent)| kai_queue(name, parent, 0, json!({})));
    let plan = Plan::of(&[&servers("a0"), &tree, &waiting("a", 8), &waiting("b", 8), &waiting("c", 8)]);
    assert_eq!(initials(&plan.placed()), "aabbcccc");
}

#[test]
fn reclaim_goes_as_far_as_the_fair_share_and_no_further() {
    let plan = |a| {
        Plan::of(&[
            &servers("a0"),
            &[queue("a", a), queue("b", json!({}))],
            &holding("a", 8, DAYS_AGO),
            &waiting("b", 8),
        ])
    };
    assert_eq!(initials(&plan(json!({})).victims()), "aaaa");
    assert_eq!(initials(&plan(json!({"deserved": {GPU: "6"}})).victims()), "a");
    assert_eq!(plan(json!({"reclaimable": false})).victims(), "");
}

#[test]
fn a_borrower_has_its_minimum_run_time() {
    let queues = [kai_queue("a", "", 0, json!({"reclaimMinRuntime": "1h"})), kai_queue("b", "", 8, json!({}))];
    let victims = |since| Plan::of(&[&servers("a0"), &queues, &holding("a", 8, since), &waiting("b", 2)]).victims();
    assert_eq!([initials(&victims(JUST_NOW)), initials(&victims(DAYS_AGO))], ["", "aa"]);
}

#[test]
fn a_ceiling_holds_for_all_below_it_and_a_reserve_is_never_lent() {
    let tree = [
        queue("x", json!({"capability": {GPU: "3"}})),
        queue("a", json!({"parent": "x"})),
        queue("b", json!({"parent": "x"})),
    ];
    let plan = Plan::of(&[&servers("a0"), &tree, &holding("a", 1, DAYS_AGO), &waiting("b", 4)]);
    plan.assert_waits("b-3", "Queue x would be over its ceiling of nvidia.com/gpu");
    assert_eq!(plan.placed(), "b-0 b-1");
    let queues = [queue("a", json!({"guarantee": {"resource": {GPU: "6"}}})), queue("b", json!({}))];
    assert_eq!(Plan::of(&[&servers("a0"), &queues, &waiting("b", 4)]).placed(), "b-0 b-1");
}

#[test]
fn a_job_that_is_not_preemptible_may_not_borrow() {
    let group = json!({"spec": {"minMember": 1, "queue": "a", "priorityClassName": "build"}});
    let build = [
        object("scheduling.run.ai/v2alpha2", "PodGroup", "t", group),
        worker("t-0", 8).annotation("pod-group-name", "t").into(),
    ];
    let plan = |quota| Plan::of(&[&servers("a0"), &[kai_queue("a", "", quota, json!({}))], &build]);
    plan(4).assert_waits("t-0", "is not preemptible");
    assert_eq!(plan(8).placed(), "t-0");
}

#[test]
fn a_bad_queue_holds_only_its_own_pods() {
    let closed = merged(queue("closed", json!({})), json!({"status": {"state": "Closed"}}));
    let others = [("hen", "egg"), ("egg", "hen"), ("orphan", "gone"), ("top", ""), ("good", "top")];
    let queues = others.map(|(name, parent)| queue(name, json!({"parent": parent})));
    let pods = ["closed", "hen", "orphan", "top", "missing", "good"].map(|name| waiting(name, 1)).concat();
    let plan = Plan::of(&[&servers("a0"), &queues, &[closed], &pods]);
    assert_eq!(plan.placed(), "good-0");
    for (pod, why) in [
        ("closed", "is closed"),
        ("hen", "cycle"),
        ("orphan", "below gone"),
        ("top", "below it"),
        ("missing", "not exist"),
    ] {
        plan.assert_waits(&format!("{pod}-0"), why);
    }
}

#[test]
fn a_team_preempts_borrowers_before_its_own_lesser_pods() {
    let own = [
        quota("a", 16),
        running(worker("own-0", 8).namespace("a"), "a0", JUST_NOW),
        urgent(worker("u-0", 8)).namespace("a").into(),
    ];
    assert_eq!(Plan::of(&[&servers("a0"), &own]).victims(), "own-0");
    let borrower = [quota("b", 0), running(worker("other-0", 8).namespace("b"), "a1", DAYS_AGO)];
    assert_eq!(Plan::of(&[&servers("a0 a1"), &own, &borrower]).victims(), "other-0");
}

#[test]
fn a_guarantee_takes_devices_from_pods_with_no_queue_unless_they_are_more_important() {
    let owner = [quota("a", 8), worker("owner-0", 8).namespace("a").into()];
    let victims = |squatter| Plan::of(&[&servers("a0"), &owner, &[running(squatter, "a0", DAYS_AGO)]]).victims();
    assert_eq!([victims(worker("x-0", 8)), victims(urgent(worker("x-0", 8)))], ["x-0", ""]);
}

#[test]
fn a_pod_that_kueue_has_admitted_is_under_no_second_quota() {
    let admitted = worker("k-0", 8).namespace("a").annotation("kueue.x-k8s.io/workload", "job-k").into();
    assert_eq!(
        Plan::of(&[&servers("a0 a1"), &[quota("a", 0), admitted, worker("x-0", 8).namespace("a").into()]]).placed(),
        "k-0"
    );
}

#[test]
fn a_queue_is_told_its_share_and_who_borrows() {
    let queues = [queue("a", json!({"reclaimable": false})), queue("b", json!({"deserved": {GPU: "4"}}))];
    let text = explain("queue/b", &[&servers("a0"), &queues, &holding("a", 8, DAYS_AGO), &waiting("b", 2)]);
    for part in [
        "is guaranteed nvidia.com/gpu 4",
        "2 pods waiting",
        "a borrows 100.0% of the cluster at weight 1, and is not",
        "default/a-7",
    ] {
        assert!(text.contains(part), "{text}");
    }
}
