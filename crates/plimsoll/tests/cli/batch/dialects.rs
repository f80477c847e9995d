//! Every way to ask for a gang.

use super::*;

fn native(version: &str, spec: Value) -> Value {
    object(&format!("scheduling.k8s.io/{version}"), "PodGroup", "t", json!({"spec": spec}))
}

fn three(mark: impl Fn(PodBuilder) -> PodBuilder) -> Vec<Value> {
    (0..3).map(|index| mark(worker(&format!("t-{index}"), 8)).into()).collect()
}

fn in_native_group() -> Vec<Value> {
    three(|pod| pod.spec(json!({"schedulingGroup": {"podGroupName": "t"}})))
}

fn in_kai_group(spec: Value) -> Vec<Value> {
    let group = object("scheduling.run.ai/v2alpha2", "PodGroup", "t", json!({"spec": spec}));
    [three(|pod| pod.annotation("pod-group-name", "t")), vec![group]].concat()
}

fn in_task_groups(groups: &str) -> Vec<Value> {
    three(|pod| {
        let pod = pod.label("applicationId", "t").annotation("yunikorn.apache.org/task-group-name", "workers");
        pod.annotation("yunikorn.apache.org/task-groups", groups)
    })
}

#[test]
fn a_gang_of_any_dialect_starts_whole_or_not_at_all_even_under_the_stock_profile() {
    let policy = json!({"gang": {"minCount": 3}});
    let workload = json!({"spec": {"podGroups": [{"name": "workers", "policy": policy}]}});
    let job = json!({"spec": {"parallelism": 3, "template": Value::from(pod("t").resource(GPU, "8"))}});
    let job = |more| vec![object("batch/v1", "Job", "t", merged(job.clone(), more))];
    let stock =
        json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration", "profiles": [{}]});
    for members in [
        gang("t", 3, json!({})),
        three(|pod| pod.annotation("scheduling.volcano.sh/group-min-member", "3")),
        in_kai_group(json!({"minMember": 3})),
        job(json!({"metadata": {"annotations": {"kai.scheduler/batch-min-member": "3"}}})),
        in_task_groups(r#"[{"name": "workers", "minMember": 3, "minResource": {"cpu": "1"}}]"#),
        [in_native_group(), vec![native("v1alpha2", json!({"schedulingPolicy": policy}))]].concat(),
        [in_native_group(), vec![native("v1beta1", json!({"schedulingPolicy": policy}))]].concat(),
        [
            three(|pod| pod.spec(json!({"workloadRef": {"name": "t", "podGroup": "workers"}}))),
            vec![object("scheduling.k8s.io/v1alpha1", "Workload", "t", workload)],
        ]
        .concat(),
        job(json!({"spec": {"scheduling": {"schedulingPolicy": {"gang": {}}}}})),
    ] {
        assert_eq!(Plan::of(&[&servers("a0 a1"), &members]).nodes(), "", "{members:?}");
        assert_eq!(Plan::of(&[&servers("a0 a1 a2"), &members]).nodes(), "a0 a1 a2", "{members:?}");
        let list = json!({"apiVersion": "v1", "kind": "List", "items": ([servers("a0 a1"), members].concat())});
        let files = [("in.json", &*list.to_string()), ("config.json", &stock.to_string())];
        let plan = json(plimsoll(&files, &["plan", "-f", "in.json", "--config", "config.json", "-o", "json"]));
        assert_eq!(Plan(plan).nodes(), "");
    }
}

#[test]
fn a_basic_policy_is_no_gang() {
    let group = native("v1beta1", json!({"schedulingPolicy": {"basic": {}}}));
    assert_eq!(Plan::of(&[&servers("a0 a1"), &in_native_group(), &[group]]).nodes(), "a0 a1");
}

#[test]
fn what_cannot_be_honoured_holds_only_its_own_gang() {
    let sub_groups = json!({"minSubGroup": 1, "subGroups": [{"name": "a"}, {"name": "b"}]});
    let composite = native("v1alpha3", json!({"parentCompositePodGroupName": "all"}));
    let unnamed = json!({"metadata": {"ownerReferences": [{"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "t", "controller": true}]}});
    for (members, why) in [
        (in_native_group(), "PodGroup default/t does not exist"),
        ([in_native_group(), vec![composite]].concat(), "it needs a CompositePodGroup"),
        (in_kai_group(sub_groups), "a minSubGroup that leaves some sub-groups out"),
        (in_task_groups("[{"), "this value of yunikorn.apache.org/task-groups"),
        (three(|pod| pod.with(unnamed.clone()).spec(json!({"schedulerName": "kai-scheduler"}))), "pg-t does not exist"),
    ] {
        let plan = Plan::of(&[&servers("a0 a1 a2 a3"), &members, &[worker("other-0", 8).into()]]);
        plan.assert_waits("t-0", why);
        assert_eq!(plan.placed(), "other-0");
    }
}

#[test]
fn a_quorum_must_have_each_role() {
    let role = |index, role| Value::from(member("t", index, 8).label("volcano.sh/task-spec", role));
    let group = [group("t", json!({"minMember": 2, "minTaskMember": {"master": 1, "worker": 1}}))];
    let workers = [role(0, "worker"), role(1, "worker")];
    Plan::of(&[&servers("a0 a1"), &group, &workers]).assert_waits("t-0", "fewer pods of master");
    assert_eq!(Plan::of(&[&servers("a0 a1"), &group, &workers, &[role(2, "master")]]).placed(), "t-0 t-2");
}

#[test]
fn an_inner_gang_beyond_the_quorum_also_starts_whole() {
    let policy = json!([{"name": "replica", "matchLabelKeys": ["replica"], "subGroupSize": 2, "minSubGroups": 1}]);
    let members =
        (0..4).map(|index| member("t", index, 8).label("replica", ["x", "y"][index % 2]).into()).collect_vec();
    let group = [group("t", json!({"minMember": 2, "subGroupPolicy": policy}))];
    assert_eq!(Plan::of(&[&servers("a0 a1 a2"), &group, &members]).placed(), "t-0 t-2");
    assert_eq!(Plan::of(&[&servers("a0 a1 a2 a3"), &group, &members]).placed(), "t-0 t-1 t-2 t-3");
}

#[test]
fn a_groups_priority_is_its_members() {
    let class = plimsoll_testkit::priority_class("high", 10);
    let low = [running(worker("low-0", 8), "a0", JUST_NOW), class];
    assert_eq!(
        Plan::of(&[&servers("a0"), &gang("t", 1, json!({"priorityClassName": "high"})), &low]).victims(),
        "low-0"
    );
}
