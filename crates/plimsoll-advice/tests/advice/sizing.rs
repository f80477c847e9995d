//! The size that is advised, and what goes with it.

use serde_json::{Value, json};

use crate::world::{START, World, container, cpu_at, deployment, hpa, object, pod_of};

fn web(replicas: u32, change: impl FnOnce(&mut Value)) -> Value {
    let mut app = container("app", "2", "4Gi");
    change(&mut app);
    deployment("web", replicas, &[app])
}

#[test]
fn memory_covers_one_peak_in_a_week_and_cpu_does_not() {
    let usage = |hour| Some(if hour == 50 { (2, 1500.0, 2000.0) } else { (2, 200.0, 500.0) });
    let advised = World::of(2).with([web(2, |_| {})]).using("web", "app", usage).advise();
    assert_eq!(advised.requests("web"), [230.0, 2300.0]);
    assert_eq!((&advised.on("web")["kind"], &advised.on("web")["risk"]), (&json!("resize"), &json!("low")));
}

#[test]
fn the_largest_pod_sets_the_size_where_the_trace_tells() {
    let mut world = World::of(2).with([web(4, |_| {})]).steadily("web", 4, 100.0, 200.0);
    let (header, rows) = world.traces[0].split_once('\n').unwrap();
    world.traces[0] = format!("{header},max_cpu_cores,max_memory_bytes\n{}", rows.replace('\n', ",0.3,524288000\n"));
    assert_eq!(world.advise().requests("web"), [350.0, 575.0]);
}

#[test]
fn a_workload_that_was_scaled_in_is_sized_for_the_replicas_that_it_has() {
    assert_eq!(World::of(2).with([web(2, |_| {})]).steadily("web", 8, 100.0, 200.0).advise().requests("web")[0], 460.0);
}

#[test]
fn a_size_that_is_nearly_right_is_left_alone() {
    assert!(World::of(1).with([web(2, |_| {})]).steadily("web", 2, 1500.0, 3000.0).advise().on("web").is_null());
}

#[test]
fn a_guaranteed_jvm_keeps_its_limits_and_its_heap() {
    let java = web(2, |app| {
        app["resources"]["limits"] = app["resources"]["requests"].clone();
        app["env"] = json!([{"name": "JAVA_TOOL_OPTIONS", "value": "-Xmx2g"}]);
    });
    let usage = |hour| Some((2, if hour == 9 { 1600.0 } else { 100.0 }, 700.0));
    let advised = World::of(2).with([java]).using("web", "app", usage).advise();
    assert_eq!(advised.on("web")["kind"], "guaranteed");
    assert_eq!(advised.requests("web"), [800.0, 2600.0]);
    assert_eq!(advised.on("web")["containers"]["app"]["limits"], json!({"cpu": "2", "memory": "4Gi"}));
}

#[test]
fn a_limit_range_bounds_the_advice() {
    let range = object("v1", "LimitRange", "floor", json!({"limits": [{"type": "Container", "min": {"cpu": "500m"}}]}));
    assert_eq!(
        World::of(2).with([web(2, |_| {}), range]).steadily("web", 2, 50.0, 200.0).advise().requests("web")[0],
        500.0
    );
}

#[test]
fn a_watched_request_shrinks_with_a_target_that_keeps_the_replicas() {
    let world = World::of(2).with([web(4, |_| {}), hpa("web", 2, json!([cpu_at(40)]))]);
    let advised = world.using("web", "app", |hour| Some((3 + hour as u32 % 2, 780.0, 3500.0))).advise();
    assert_eq!(advised.requests("web"), [925.0, 4096.0]);
    let target = &advised.file("shop/horizontalpodautoscaler-web.yaml")["spec"]["metrics"][0]["resource"]["target"];
    assert_eq!(*target, json!({"type": "AverageValue", "averageValue": "800m"}));
    assert!(advised.on("web")["commands"][0].as_str().unwrap().contains("horizontalpodautoscaler"));
}

#[test]
fn an_hpas_other_metrics_and_kedas_triggers_are_patched_in_place() {
    let queue = json!({"type": "External", "external": {"metric": {"name": "queue"}}});
    let mixed = hpa("web", 2, json!([queue, cpu_at(40)]));
    let advised = World::of(2).with([web(3, |_| {}), mixed.clone()]).steadily("web", 3, 780.0, 3500.0).advise();
    assert_eq!(advised.file("shop/horizontalpodautoscaler-web.yaml")[1]["path"], "/spec/metrics/1/resource/target");

    let triggers =
        json!([{"type": "redis"}, {"type": "cpu", "metricType": "Utilization", "metadata": {"value": "40"}}]);
    let spec = json!({"scaleTargetRef": {"name": "web"}, "minReplicaCount": 2, "triggers": triggers});
    let (keda, mut owned) = (object("keda.sh/v1alpha1", "ScaledObject", "web", spec), mixed);
    owned["metadata"]["ownerReferences"] = json!([{"kind": "ScaledObject", "name": "web", "controller": true}]);
    let world = World::of(2).with([web(3, |_| {}), owned]).steadily("web", 3, 780.0, 500.0);
    let advised = world.clone().with([keda]).advise();
    assert_eq!(
        advised.file("shop/scaledobject-web.yaml")[2],
        json!({"op": "add", "path": "/spec/triggers/1/metadata/value", "value": "800m"})
    );

    // KEDA would undo a patch of its HPA.
    assert_eq!(world.advise().requests("web"), [2000.0, 575.0]);
    world.advise().assert_caveat(&["cannot be patched", "shop/web"]);
}

#[test]
fn a_floor_that_is_never_left_is_lowered_and_the_rest_are_sized_for_their_share() {
    let world = World::of(3).with([web(12, |_| {}), hpa("web", 12, json!([cpu_at(60)]))]);
    let advised = world.steadily("web", 12, 100.0, 500.0).advise();
    let spec = &advised.file("shop/horizontalpodautoscaler-web.yaml")["spec"];
    assert_eq!((&advised.on("web")["kind"], &spec["minReplicas"]), (&json!("hpa-floor"), &json!(3)));
    let point = crate::world::amount(&spec["metrics"][0]["resource"]["target"]["averageValue"]) * 1e3;
    assert!(400.0 < point && point < advised.requests("web")[0] && advised.requests("web")[0] < 600.0, "{spec}");
}

#[test]
fn an_injected_sidecar_is_sized_by_annotations_if_its_injector_is_known() {
    let workload = web(1, |_| {});
    let mut pod = pod_of(&workload, 0, "n0");
    let mut proxy = container("istio-proxy", "500m", "512Mi");
    proxy["resources"]["limits"] = json!({"memory": "1Gi"});
    pod["spec"]["containers"].as_array_mut().unwrap().extend([proxy, container("vault-agent", "250m", "256Mi")]);
    let world = World::of(1).with([workload, pod]).steadily("web", 1, 1500.0, 3000.0);
    let little = |_| Some((1, 40.0, 50.0));
    let advised = world.using("web", "istio-proxy", little).using("web", "vault-agent", little).advise();
    let annotations = json!({
        "sidecar.istio.io/proxyCPU": "50m", "sidecar.istio.io/proxyMemory": "60Mi", "sidecar.istio.io/proxyMemoryLimit": "1Gi",
    });
    assert_eq!(
        advised.file("shop/deployment-web.yaml")["spec"],
        json!({"template": {"metadata": {"annotations": annotations}}})
    );
    advised.assert_caveat(&["vault-agent", "shop/web"]);
}

#[test]
fn a_starved_workload_is_raised_and_nothing_of_it_shrinks() {
    let workload = web(1, |app| app["resources"]["limits"] = json!({"memory": "4Gi"}));
    let mut pod = pod_of(&workload, 0, "n0");
    let kill = json!({"reason": "OOMKilled", "finishedAt": jiff::Timestamp::constant(START + 3600, 0)});
    pod["status"] =
        json!({"phase": "Running", "containerStatuses": [{"name": "app", "lastState": {"terminated": kill}}]});
    let advised = World::of(2).with([workload, pod]).steadily("web", 1, 100.0, 1000.0).advise();
    assert_eq!((&advised.on("web")["kind"], advised.requests("web")), (&json!("starved"), [2000.0, 4096.0]));
    assert_eq!(advised.on("web")["containers"]["app"]["limits"]["memory"], "8250Mi");
    assert!(advised.saving("web") <= 0.0);

    let throttled = web(1, |app| app["resources"]["limits"] = json!({"cpu": "2"}));
    let advised = World::of(2).with([throttled]).steadily("web", 1, 1990.0, 1000.0).advise();
    assert_eq!((&advised.on("web")["kind"], advised.requests("web")), (&json!("starved"), [2700.0, 4096.0]));
}

#[test]
fn what_a_vpa_sizes_is_left_alone_and_an_operators_workload_has_no_patch() {
    let target = json!({"targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}});
    let vpa = object("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "web", target);
    let advised = World::of(1).with([web(1, |_| {}), vpa]).steadily("web", 1, 100.0, 100.0).advise();
    assert!(advised.on("web").is_null());
    advised.assert_caveat(&["VPA", "shop/web"]);

    let mut owned = web(1, |_| {});
    owned["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "x.io/v1", "kind": "Shop", "name": "main", "controller": true}]);
    let advised = World::of(1).with([owned]).steadily("web", 1, 100.0, 100.0).advise();
    assert!(
        advised.on("web")["patch"].is_null() && advised.on("web")["summary"].as_str().unwrap().contains("Shop/main")
    );
}
