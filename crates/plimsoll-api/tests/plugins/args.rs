use serde_json::{Value, json};

use crate::world::{configure, stock_with};

#[test]
fn invalid_args_are_refused_with_the_plugin_and_the_key() {
    for (plugin, args, key) in [
        ("Coscheduling", json!({"permitWaitingTimeSeconds": -1}), "permitWaitingTimeSeconds"),
        ("Coscheduling", json!({"podGroupBackoffSeconds": -1}), "podGroupBackoffSeconds"),
        ("Coscheduling", json!({"podGroupRejectPercentage": 101}), "podGroupRejectPercentage"),
        ("CapacityScheduling", json!({"kubeconfigpath": "x"}), "kubeconfigpath"),
        ("NodeResourcesAllocatable", json!({"mode": "least"}), "mode"),
        ("NodeResourcesAllocatable", json!({"resources": [{"name": "cpu"}]}), "resources[0].weight"),
        ("TargetLoadPacking", json!({"targetUtilization": 101}), "targetUtilization"),
        ("TargetLoadPacking", json!({"defaultRequestsMultiplier": "-1"}), "defaultRequestsMultiplier"),
        ("TargetLoadPacking", json!({"defaultRequestsMultiplier": "NaN"}), "defaultRequestsMultiplier"),
        ("TargetLoadPacking", json!({"metricProviderType": "Prometheus"}), "metricProviderType"),
        ("TargetLoadPacking", json!({"watcherAddress": "load-watcher:2020"}), "watcherAddress"),
        ("LoadVariationRiskBalancing", json!({"metricProvider": {"type": "Datadog"}}), "metricProvider.type"),
        ("LoadVariationRiskBalancing", json!({"metricProvider": {"type": "SignalFx"}}), "metricProvider.token"),
        ("LoadCeiling", json!({"cpuPercent": 0}), "cpuPercent"),
        ("NodeResourceTopologyMatch", json!({"scoringStrategy": {}}), "scoringStrategy"),
        ("NodeResourceTopologyMatch", json!({"cache": {"informerMode": "Own"}}), "cache.informerMode"),
        ("NodeResourceTopologyMatch", json!({"preemptionMode": "On"}), "preemptionMode"),
        ("placementpolicy", json!({"weight": 1}), "weight"),
    ] {
        let error = stock_with(plugin, &args).unwrap_err();
        assert!(error.contains(plugin) && error.contains(&format!("args.{key}")), "{error}");
    }
}

#[test]
fn a_v1beta1_file_with_every_plugin_loads() {
    let enabled = |names: &[&str]| json!({"enabled": Vec::from_iter(names.iter().map(|name| json!({"name": name})))});
    let only = |name: &str| json!({"enabled": [{"name": name}], "disabled": [{"name": "*"}]});
    let scores = [
        "NodeResourcesAllocatable",
        "TargetLoadPacking",
        "LoadVariationRiskBalancing",
        "NodeResourceTopologyMatch",
        "placementpolicy",
    ];
    let plugins = json!({
        "queueSort": only("Coscheduling"), "postFilter": only("CapacityScheduling"),
        "preFilter": enabled(&["Coscheduling", "CapacityScheduling", "placementpolicy"]),
        "filter": enabled(&["placementpolicy", "NodeResourceTopologyMatch"]),
        "preScore": enabled(&["placementpolicy"]), "score": enabled(&scores),
        "reserve": enabled(&["Coscheduling", "CapacityScheduling"]),
        "permit": enabled(&["Coscheduling"]), "postBind": enabled(&["Coscheduling"]),
    });
    let prometheus = json!({"type": "Prometheus", "address": "http://127.0.0.1:9090"});
    let args = json!([
        {"name": "Coscheduling", "args": {"permitWaitingTimeSeconds": 10, "deniedPGExpirationTimeSeconds": 3, "kubeMaster": "m", "kubeConfigPath": "p"}},
        {"name": "CapacityScheduling", "args": {"kubeConfigPath": "p"}},
        {"name": "NodeResourceTopologyMatch", "args": {"kubeconfigpath": "p", "masteroverride": "m", "namespaces": ["default"]}},
        {"name": "TargetLoadPacking", "args": {"defaultRequests": {"cpu": "2000m"}, "targetUtilization": 70, "metricProvider": prometheus}},
        {"name": "LoadVariationRiskBalancing", "args": {"safeVarianceMargin": 1, "safeVarianceSensitivity": 2, "metricProvider": prometheus}},
    ]);
    let config = configure("v1beta1", json!({"plugins": plugins, "pluginConfig": args})).unwrap();
    assert_eq!(plimsoll_core::scheduling::Profiles::new(config.profiles).load_sources().len(), 1);
}

#[test]
fn a_secret_is_in_no_error_and_no_debug_output() {
    for secret in [json!("73519"), json!(73519), json!(["73519"]), json!({"value": "73519"})] {
        for mut provider in [
            json!({"token": secret}),
            json!({"headers": {"X-Key": secret}}),
            json!({"basicAuth": {"username": "me", "password": secret}}),
            json!({"basicAuth": secret}),
        ] {
            provider["type"] = "Prometheus".into();
            let printed = format!("{:?}", stock_with("TargetLoadPacking", &json!({"metricProvider": provider})));
            assert!(!printed.contains("73519"), "{printed}");
        }
    }
}

#[test]
fn numa_preemption_is_accepted_with_a_warning() {
    let warnings =
        |mode: Value| stock_with("NodeResourceTopologyMatch", &json!({"preemptionMode": mode})).unwrap().warnings;
    assert_eq!((warnings("Enabled".into()).len(), warnings("Disabled".into()).len()), (1, 0));
}
