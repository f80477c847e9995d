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

#[test]
fn an_hpa_and_a_vpa_become_one_scaler() {
    let bounds = |cpu: &str| json!({"minAllowed": {"memory": "64Mi"}, "maxAllowed": {"cpu": cpu}});
    let (spec, lost) = check(&[
        hpa(json!({"minReplicas": 2, "maxReplicas": 9, "metrics": [cpu_at(60)]})),
        vpa(json!({"resourcePolicy": {"containerPolicies": [bounds("2"), bounds("500m")]}})),
    ]);
    let expected = json!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "minReplicas": 2, "maxReplicas": 9, "learningType": "forecast", "mode": "Auto",
        "resourcePolicy": {
            "minAllowed": {"memory": "128Mi"}, "maxAllowed": {"cpu": "2500m"}, "targetUtilization": {"cpu": 60},
        },
    });
    assert_eq!(spec, expected);
    assert_eq!(lost, ["spec.resourcePolicy.containerPolicies"]);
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
    let metrics = json!([{"type": "External"}, cpu_at(150)]);
    let (spec, lost) = check(&[hpa(json!({"minReplicas": 0, "maxReplicas": 3, "metrics": metrics, "behavior": {}}))]);
    assert_eq!(lost, ["spec.metrics[0]", "spec.metrics", "spec.minReplicas", "spec.behavior"]);
    assert_eq!([&spec["minReplicas"], &spec["resourcePolicy"]["targetUtilization"]["cpu"]], [1, 100]);
}

#[test]
fn an_autoscaler_that_cannot_be_replaced_stays() {
    let mut operated = hpa(json!({"maxReplicas": 3}));
    operated["metadata"]["ownerReferences"] = json!([{"kind": "ScaledObject"}]);
    for (object, field) in [
        (operated, "metadata.ownerReferences"),
        (hpa(json!({"maxReplicas": 3, "metrics": [{"type": "Pods"}]})), "spec.metrics[0]"),
        (hpa(json!({"maxReplicas": "many"})), "spec.maxReplicas"),
        (autoscaler("VerticalPodAutoscaler", "targetRef", "DaemonSet", json!({})), "spec.targetRef"),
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
