use super::*;

fn autoscaler(kind: &str, target_field: &str, target_kind: &str, mut spec: Value) -> Value {
    spec[target_field] = json!({"apiVersion": "apps/v1", "kind": target_kind, "name": "web"});
    json!({"kind": kind, "metadata": {"name": "old", "namespace": "shop"}, "spec": spec})
}

fn hpa(spec: Value) -> Value {
    autoscaler("HorizontalPodAutoscaler", "scaleTargetRef", "Deployment", spec)
}

fn vpa(spec: Value) -> Value {
    autoscaler("VerticalPodAutoscaler", "targetRef", "Deployment", spec)
}

fn cpu_at(percent: i32) -> Value {
    json!({"type": "Resource", "resource": {"name": "cpu", "target": {"averageUtilization": percent}}})
}

/// The one scaler's spec, or null, and the fields that are reported as lost.
fn check(objects: &[Value]) -> (Value, Vec<String>) {
    let [migration] = &migrate(objects, false)[..] else { panic!("expected one migration") };
    let fields = migration.losses.iter().map(|loss| loss.split(": ").nth(1).unwrap().to_owned());
    (migration.scaler.as_ref().map_or(Value::Null, |scaler| scaler["spec"].clone()), fields.collect())
}

fn external(name: &str) -> Value {
    let target = json!({"type": "AverageValue", "averageValue": "30"});
    json!({"type": "External", "external": {"metric": {"name": name, "selector": {"matchLabels": {"a": "b"}}}, "target": target}})
}

/// Each migration's sources, and the mode of its scaler if it has one.
fn outcomes(objects: &[Value]) -> Vec<String> {
    let mode = |it: &Migration| {
        it.scaler.as_ref().map_or("stays".into(), |it| it["spec"]["mode"].as_str().unwrap().to_owned())
    };
    migrate(objects, false).iter().map(|it| format!("{}: {}", it.sources.join(" "), mode(it))).collect()
}

#[test]
fn an_hpa_and_a_vpa_become_one_scaler_container_by_container() {
    let policies = json!([
        {"containerName": "app", "minAllowed": {"memory": "64Mi"}, "maxAllowed": {"cpu": "2"}},
        {"containerName": "proxy", "mode": "Off"},
        {"containerName": "*", "controlledResources": ["memory"], "controlledValues": "RequestsOnly"},
    ]);
    let boost = json!({"cpu": {"type": "Factor", "factor": 3}});
    let (spec, lost) = check(&[
        hpa(json!({"minReplicas": 2, "maxReplicas": 9, "metrics": [cpu_at(400)]})),
        vpa(json!({"resourcePolicy": {"containerPolicies": policies}, "startupBoost": boost})),
    ]);
    let expected = json!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "minReplicas": 2, "maxReplicas": 9, "learningType": "forecast", "mode": "Auto", "startupBoost": boost,
        "resourcePolicy": {"containerPolicies": policies, "targetUtilization": {"cpu": 400}},
    });
    assert_eq!((spec, lost), (expected, Vec::new()));
}

#[test]
fn metrics_and_behavior_are_copied() {
    let (metrics, behavior) =
        (json!([external("queue"), cpu_at(150)]), json!({"scaleDown": {"selectPolicy": "Disabled"}}));
    let (spec, lost) = check(&[hpa(json!({"maxReplicas": 3, "metrics": metrics, "behavior": behavior}))]);
    assert_eq!([&spec["metrics"], &spec["behavior"], &spec["resourcePolicy"]], [&metrics, &behavior, &Value::Null]);
    assert!(lost.is_empty(), "{lost:?}");
}

#[test]
fn what_v1_keeps_in_annotations_is_read() {
    let service = json!({"apiVersion": "v1", "kind": "Service", "name": "front"});
    let hidden = json!([
        {"type": "External", "external": {"metricName": "queue", "metricSelector": {"matchLabels": {"a": "b"}}, "targetAverageValue": "30"}},
        {"type": "Object", "object": {"target": service, "metricName": "hits", "targetValue": "0", "averageValue": "5"}},
    ]);
    let mut old = hpa(json!({"maxReplicas": 3, "targetCPUUtilizationPercentage": 45}));
    old["metadata"]["annotations"] = json!({
        "autoscaling.alpha.kubernetes.io/metrics": hidden.to_string(),
        "autoscaling.alpha.kubernetes.io/behavior":
            r#"{"ScaleUp": {"SelectPolicy": null, "Policies": [{"Type": "Pods", "Value": 2, "PeriodSeconds": 60}]}}"#,
    });
    let (spec, _) = check(&[old]);
    let hits = json!({"describedObject": service, "metric": {"name": "hits"}, "target": {"type": "AverageValue", "averageValue": "5"}});
    assert_eq!([&spec["metrics"][0], &spec["metrics"][1]["object"]], [&external("queue"), &hits]);
    assert_eq!(spec["metrics"][2]["resource"]["target"]["averageUtilization"], 45);
    assert_eq!(spec["behavior"], json!({"scaleUp": {"policies": [{"type": "Pods", "value": 2, "periodSeconds": 60}]}}));
}

#[test]
fn the_replica_floor_is_kept() {
    let web = json!({"kind": "Deployment", "metadata": {"name": "web", "namespace": "shop"}, "spec": {"replicas": 7}});
    assert_eq!(check(&[web.clone(), vpa(json!({}))]).0["minReplicas"], 7);
    assert_eq!(check(&[web, hpa(json!({"minReplicas": 3, "maxReplicas": 9}))]).0["minReplicas"], 3);
}

#[test]
fn a_preview_decides_what_the_scaler_would_and_nothing_else() {
    let preview = |objects: &[Value]| migrate(objects, true).remove(0).scaler.unwrap()["spec"].take();
    let (horizontal, vertical) = (hpa(json!({"maxReplicas": 3})), vpa(json!({})));
    let replicas = preview(std::slice::from_ref(&horizontal));
    assert_eq!(replicas["resourcePolicy"]["containerPolicies"], json!([{"containerName": "*", "mode": "Off"}]));
    for objects in [&[vertical.clone()][..], &[horizontal, vertical]] {
        let mut acting = check(objects).0;
        acting["mode"] = "Recommend".into();
        assert_eq!(preview(objects), acting);
    }
}

#[test]
fn keda_keeps_the_replicas_and_a_vpa_beside_it_is_still_replaced() {
    let metadata = json!({"name": "web", "namespace": "shop"});
    let keda = json!({"kind": "ScaledObject", "metadata": metadata, "spec": {"scaleTargetRef": {"name": "web"}}});
    let (mut adopted, vertical) = (hpa(json!({"maxReplicas": 3})), vpa(json!({})));
    assert_eq!(outcomes(&[adopted.clone(), keda.clone()]), ["hpa/old scaledobject/web: stays"]);
    assert_eq!(outcomes(&[keda, vertical.clone()]), ["vpa/old: SizeOnly", "scaledobject/web: stays"]);
    adopted["metadata"]["labels"] = json!({"app.kubernetes.io/managed-by": "keda-operator"});
    assert_eq!(outcomes(&[adopted, vertical]), ["vpa/old: SizeOnly", "hpa/old: stays"]);
}

#[test]
fn an_hpa_stays_beside_a_vpa_that_has_to() {
    let unreadable =
        vpa(json!({"resourcePolicy": {"containerPolicies": [{"containerName": "app", "mode": "Sometimes"}]}}));
    assert_eq!(outcomes(&[hpa(json!({"maxReplicas": 3})), unreadable]), ["hpa/old vpa/old: stays"]);
}

#[test]
fn a_scaler_does_no_more_than_what_it_replaces() {
    let off = vpa(json!({"updatePolicy": {"updateMode": "Off"}}));
    let mode = |objects: &[Value]| check(objects).0["mode"].clone();
    assert_eq!(mode(&[hpa(json!({"maxReplicas": 3}))]), "ReplicasOnly");
    assert_eq!(mode(&[hpa(json!({"maxReplicas": 3})), off.clone()]), "ReplicasOnly");
    assert_eq!(mode(&[vpa(json!({}))]), "SizeOnly");
    assert_eq!(mode(&[off]), "Recommend");
}

#[test]
fn every_version_of_the_cpu_target_is_read() {
    let beta = json!({"type": "Resource", "resource": {"name": "cpu", "targetAverageUtilization": 55}});
    let target = |spec| check(&[hpa(spec)]).0["resourcePolicy"]["targetUtilization"]["cpu"].clone();
    assert_eq!(target(json!({"maxReplicas": 3, "targetCPUUtilizationPercentage": 45})), 45);
    assert_eq!(target(json!({"maxReplicas": 3, "metrics": [beta]})), 55);
    assert_eq!(target(json!({"maxReplicas": 3, "metrics": null})), 80);
}

#[test]
fn what_is_dropped_is_listed_by_field() {
    let policies = json!([{"containerName": "app", "mode": false, "oomBumpUpRatio": 2}, {"containerName": "app"}]);
    let (spec, lost) = check(&[
        hpa(json!({"minReplicas": 0, "maxReplicas": 3})),
        vpa(json!({"updatePolicy": {"minReplicas": 2}, "resourcePolicy": {"containerPolicies": policies}})),
    ]);
    let [first, second] = ["[0].oomBumpUpRatio", "[1]"].map(|it| format!("spec.resourcePolicy.containerPolicies{it}"));
    assert_eq!(lost, ["spec.minReplicas", "spec.updatePolicy.minReplicas", &first, &second]);
    assert_eq!(spec["minReplicas"], 1);
    assert_eq!(spec["resourcePolicy"]["containerPolicies"], json!([{"containerName": "app", "mode": "Off"}]));
}

#[test]
fn an_autoscaler_that_cannot_be_replaced_stays() {
    let mut operated = hpa(json!({"maxReplicas": 3}));
    operated["metadata"]["ownerReferences"] = json!([{"kind": "ScaledObject"}]);
    for (object, field) in [
        (operated, "metadata.ownerReferences"),
        (hpa(json!({"maxReplicas": 3, "metrics": [cpu_at(50), {"type": "Pods"}]})), "spec.metrics[1].pods"),
        (hpa(json!({"maxReplicas": "many"})), "spec.maxReplicas"),
        (json!({"kind": "VerticalPodAutoscaler", "spec": {"targetRef": {}}}), "spec.targetRef"),
    ] {
        assert_eq!(check(&[object]), (Value::Null, vec![field.to_owned()]));
    }
}

#[test]
fn namesakes_of_different_kinds_get_a_scaler_each() {
    let objects = [vpa(json!({})), autoscaler("VerticalPodAutoscaler", "targetRef", "StatefulSet", json!({}))];
    let names: Vec<_> =
        migrate(&objects, true).into_iter().map(|it| it.scaler.unwrap()["metadata"]["name"].take()).collect();
    assert_eq!(names, ["web-deployment", "web-statefulset"]);
}
