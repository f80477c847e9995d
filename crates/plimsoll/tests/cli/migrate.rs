//! `plimsoll migrate`.

use crate::support::{assert_bad_input, plimsoll, stdout};

const AUTOSCALERS: &str = r#"
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  maxReplicas: 10
  behavior: {scaleDown: {stabilizationWindowSeconds: 60}}
---
apiVersion: autoscaling.k8s.io/v1
kind: VerticalPodAutoscaler
metadata: {name: web}
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  updatePolicy: {minReplicas: 1}
  resourcePolicy:
    containerPolicies: [{containerName: "*", mode: Off}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscalerList
items:
- metadata: {name: queue, namespace: jobs}
  spec:
    scaleTargetRef: {kind: Deployment, name: worker}
    maxReplicas: 5
    metrics: [{type: External}]
"#;

#[test]
fn scalers_go_to_stdout_and_what_is_lost_to_stderr() {
    let output = plimsoll(&[("old.yaml", AUTOSCALERS)], &["migrate", "-f", "old.yaml"]);
    let notes = String::from_utf8(output.stderr.clone()).unwrap();
    assert!(
        notes.contains("Not carried over from hpa/web and vpa/web:\n  vpa/web: spec.updatePolicy.minReplicas: "),
        "{notes}"
    );
    assert!(
        notes.contains("No HybridScaler for hpa/queue in jobs:\n  hpa/queue: spec.metrics[0].external: "),
        "{notes}"
    );

    let yaml = stdout(output);
    assert!(!yaml.contains("mode: Off"), "kubectl would read it as false: {yaml}");
    let scaler: serde_json::Value = serde_saphyr::from_str(&yaml).unwrap();
    assert_eq!(scaler["spec"]["behavior"]["scaleDown"]["stabilizationWindowSeconds"], 60);
    assert_eq!(scaler["metadata"], serde_json::json!({"name": "web"}));
    assert_eq!([&scaler["kind"], &scaler["spec"]["mode"]], ["HybridScaler", "Auto"]);
}

#[test]
fn a_namespace_filters_and_fills_in() {
    let output = plimsoll(&[("old.yaml", AUTOSCALERS)], &["migrate", "-f", "old.yaml", "-n", "shop", "--recommend"]);
    assert!(!String::from_utf8_lossy(&output.stderr).contains("queue"));
    let scaler: serde_json::Value = serde_saphyr::from_str(&stdout(output)).unwrap();
    assert_eq!([&scaler["metadata"]["namespace"], &scaler["spec"]["mode"]], ["shop", "Recommend"]);
}

#[test]
fn a_name_cannot_break_out_of_its_comment() {
    let odd = AUTOSCALERS.replacen("{name: web}", r#"{name: "x\nextra: 1"}"#, 1);
    let yaml = stdout(plimsoll(&[("old.yaml", &odd)], &["migrate", "-f", "old.yaml"]));
    assert!(yaml.contains("extra") && !yaml.contains("\nextra"), "{yaml}");
}

#[test]
fn of_two_autoscalers_with_one_name_the_later_wins() {
    let files = [("old.yaml", AUTOSCALERS), ("new.yaml", &AUTOSCALERS.replace("maxReplicas: 10", "maxReplicas: 12"))];
    let yaml = stdout(plimsoll(&files, &["migrate", "-f", "old.yaml", "-f", "new.yaml"]));
    assert!(yaml.contains("maxReplicas: 12"), "{yaml}");
}

#[test]
fn what_would_lose_a_setting_or_an_autoscaler_unseen_is_bad_input() {
    let snapshot = r#"{"apiVersion": "plimsoll.dev/v1", "kind": "Snapshot", "objects": []}"#;
    for (text, cause) in [
        (snapshot, "a snapshot lacks"),
        ("", "no objects"),
        (&AUTOSCALERS.replacen("HorizontalPod", "horizontalpod", 1), "case-sensitive"),
        (&AUTOSCALERS.replacen("{name: web}", "{}", 1), "metadata.name"),
    ] {
        assert_bad_input(plimsoll(&[("old.yaml", text)], &["migrate", "-f", "old.yaml"]), &["old.yaml", cause]);
    }
    assert_bad_input(plimsoll(&[], &["migrate", "-f", "absent.yaml"]), &["absent.yaml"]);
}
