//! Which of a pool's nodes go, and the patches that hand it over.

use super::*;
use crate::support::{assert_bad_input, stdout};

fn with_budgets(budgets: &[Value]) -> Value {
    pool("main", &["family In m5"], json!({"disruption": {"budgets": ([budgets, &[stop()]].concat())}}))
}

fn running(name: &str, cpu: &str, node: &str) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": true});
    pod(name).cpu(cpu).on(node).with(json!({"metadata": {"ownerReferences": [owner]}})).into()
}

fn claim(node: &str, created: &str, conditions: Value) -> Value {
    json!({
        "apiVersion": "karpenter.sh/v1", "kind": "NodeClaim",
        "metadata": {"name": format!("claim-{node}"), "creationTimestamp": created},
        "spec": {"expireAfter": "720h"}, "status": {"nodeName": node, "conditions": conditions},
    })
}

#[test]
fn only_an_annotated_pool_loses_nodes() {
    let annotated = with_budgets(&[]);
    assert_eq!(plan(&[annotated.clone(), member("n1")])["scaleDown"], json!(["n1"]));
    let output = plan_with(&[merged(annotated, json!({"metadata": {"annotations": null}})), member("n1")], &[], &[]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("1 NodePool(s) are left to Karpenter"));
    assert_eq!(json(output)["scaleDown"], json!([]));
}

#[test]
fn the_pools_own_budgets_bind_while_their_schedule_runs() {
    let removed = |budget: Value| {
        let plan = plan(&[with_budgets(&[budget]), member("n1"), member("n2"), member("n3")]);
        plan["scaleDown"].as_array().unwrap().len()
    };
    let frozen = |schedule, duration| removed(json!({"nodes": "0", "schedule": schedule, "duration": duration}));
    assert_eq!([frozen("0 9 * * mon-fri", "8h"), frozen("@daily", "12h1m"), frozen("0 12 * * 3", "1m")], [0, 0, 0]);
    assert_eq!([frozen("0 9 * * sat,sun", "8h"), frozen("@midnight", "12h"), frozen("1 12 * * *", "23h")], [3, 3, 3]);
    assert_eq!(["0", "2", "10%", "34%"].map(|nodes| removed(json!({"nodes": nodes}))), [0, 2, 1, 2]);
    assert_eq!(["Empty", "Drifted"].map(|reason| removed(json!({"nodes": "0", "reasons": [reason]}))), [0, 3]);
    let plan = plan(&[with_budgets(&[json!({"nodes": "0"})]), member("n1")]);
    assert!(plan["kept"]["n1"].as_str().unwrap().contains("NodePool's disruption budget"), "{plan}");
}

#[test]
fn a_drifted_or_expiring_node_is_replaced_although_that_saves_nothing() {
    let drifted = json!([{"type": "Drifted", "status": "True", "reason": "AMIDrift"}]);
    let replaced = |budgets: &[Value], claim| {
        let plan = plan(&[with_budgets(budgets), member("n1"), running("web", "3", "n1"), claim]);
        plan["removals"]["n1"]["replacedBy"].clone()
    };
    let same = json!(["main/m5.xlarge/a/on-demand"]);
    assert_eq!(replaced(&[], claim("n1", "2026-11-20T00:00:00Z", json!([]))), Value::Null);
    assert_eq!(replaced(&[], claim("n1", "2026-11-04T00:00:00Z", json!([]))), same);
    let young = claim("n1", "2026-12-01T00:00:00Z", drifted);
    assert_eq!(replaced(&[json!({"nodes": "0", "reasons": ["Underutilized"]})], young.clone()), same);
    assert_eq!(replaced(&[json!({"nodes": "0", "reasons": ["Drifted"]})], young), Value::Null);
}

#[test]
fn a_node_is_bought_at_once_for_the_pods_of_one_that_karpenter_is_deleting() {
    let deleted = json!({"metadata": {"deletionTimestamp": "2026-12-02T11:59:59Z"}});
    let claim = merged(claim("n1", "2026-12-01T00:00:00Z", json!([])), deleted);
    let plan = plan(&[with_budgets(&[]), member("n1"), running("web", "3", "n1"), claim]);
    assert_eq!(bought(&plan), [("main/m5.xlarge/a/on-demand", 1)].into());
}

#[test]
fn an_on_demand_node_returns_to_spot_but_never_to_a_lighter_pool() {
    let busy = [member("n1"), running("web", "3", "n1")];
    let replaced = |pools: &[Value]| plan(&[pools, &busy].concat())["removals"]["n1"]["replacedBy"].clone();
    let both = ["family In m5", &format!("{CAPACITY} In spot on-demand")];
    assert_eq!(replaced(&[pool("main", &both, json!({}))]), json!(["main/m5.xlarge/a/spot"]));
    let heavy = pool("main", &["family In m5"], json!({"weight": 10}));
    assert_eq!(replaced(&[heavy, pool("light", &both, json!({}))]), Value::Null);
}

#[test]
fn taking_a_pool_back_restores_its_limit_and_budgets() {
    let own = json!({"limits": {"cpu": "100", "pods": "500"}, "disruption": {"budgets": [{"nodes": "0"}]}});
    let before = merged(pool("main", &[], own), json!({"metadata": {"annotations": {"plimsoll.dev/managed": null}}}));
    let patches =
        |pool: &Value| json(run(std::slice::from_ref(pool), &[], &["hand-over", "main", "-o=json"]))[0].take();
    let after = merged(before.clone(), patches(&before)["handOver"].take());
    assert_eq!(after["spec"]["limits"], json!({"cpu": "100", "pods": "0"}));
    assert_eq!(after["spec"]["disruption"]["budgets"], json!([{"nodes": "0"}, stop()]));
    assert_eq!(patches(&after), patches(&before), "handing it over twice changes nothing");
    assert_eq!(merged(after.clone(), patches(&after)["takeBack"].take()), before);

    let commands = stdout(run(std::slice::from_ref(&after), &[], &["hand-over"]));
    assert_eq!(commands.lines().filter(|line| !line.starts_with('#')).count(), 1);
    assert_bad_input(run(&[after], &[], &["hand-over", "other"]), &["no NodePool \"other\"", "main"]);
}
