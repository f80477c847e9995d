use plimsoll_core::scheduling::Point;
use std::path::Path;

use super::{Config, RateLimit};

fn parse(version: &str, body: &str) -> Result<Config, String> {
    let text = format!("apiVersion: kubescheduler.config.k8s.io/{version}\nkind: KubeSchedulerConfiguration\n{body}");
    Config::parse(Path::new("test.yaml"), &text).map_err(|error| error.to_string())
}

/// The plugins at one point of a profile with these `plugins`, each with its weight if that is not 1.
fn enabled(version: &str, plugins: &str, point: Point) -> Vec<String> {
    let config = parse(version, &format!("profiles: [{{plugins: {plugins}}}]")).unwrap();
    let listed = config.profiles[0].at(point);
    listed
        .map(|(plugin, weight)| if weight == 1 { plugin.name().into() } else { format!("{} {weight}", plugin.name()) })
        .collect()
}

#[test]
fn a_sole_unnamed_profile_is_the_default_scheduler_and_no_profile_is_plimsolls_own() {
    assert_eq!(parse("v1", "profiles: [{}]").unwrap().profiles[0].name(), "default-scheduler");
    assert_eq!(parse("v1", "").unwrap().profiles[0].name(), "plimsoll");
}

#[test]
fn multi_point_replaces_a_default_in_place_and_a_bare_name_loses_its_weight() {
    let plugins = "{multiPoint: {enabled: [{name: TaintToleration}, {name: ImageLocality, weight: 7}], disabled: [{name: VolumeBinding}]}}";
    assert_eq!(
        enabled("v1", plugins, Point::Score),
        [
            "TaintToleration",
            "NodeAffinity 2",
            "NodeResourcesFit",
            "PodTopologySpread 2",
            "InterPodAffinity 2",
            "DynamicResources 2",
            "NodeResourcesBalancedAllocation",
            "ImageLocality 7"
        ]
    );
}

#[test]
fn a_points_own_entries_come_first_unless_they_were_also_disabled_there() {
    let filters = enabled(
        "v1",
        "{filter: {enabled: [{name: NodePorts}, {name: NodeName}], disabled: [{name: NodeName}]}}",
        Point::Filter,
    );
    assert_eq!(
        (&*filters[0], &*filters[1], &**filters.last().unwrap()),
        ("NodePorts", "NodeUnschedulable", "NodeName")
    );
    assert_eq!(
        enabled("v1", "{score: {disabled: [{name: '*'}], enabled: [{name: NodeAffinity, weight: 4}]}}", Point::Score),
        ["NodeAffinity 4"]
    );
}

#[test]
fn older_names_act_on_their_successors_but_not_in_v1() {
    let has_fit = |version, plugins| {
        enabled(version, plugins, Point::Score).iter().any(|name| name.starts_with("NodeResourcesFit"))
    };
    let off = "{score: {disabled: [{name: NodeResourcesLeastAllocated}]}}";
    assert!(["v1beta1", "v1beta2", "v1beta3"].iter().all(|version| !has_fit(version, off)));
    assert!(has_fit("v1", off) && has_fit("v1beta1", "{score: {disabled: [{name: NodeResourcesMostAllocated}]}}"));

    let packing = "profiles:
- plugins: {score: {disabled: [{name: NodeResourcesLeastAllocated}, {name: SelectorSpread}], enabled: [{name: NodeResourcesMostAllocated, weight: 5}, {name: NodePreferAvoidPods}]}}
  pluginConfig: [{name: NodeResourcesMostAllocated, args: {resources: [{name: example.com/gpu, weight: 3}]}}]
healthzBindAddress: 0.0.0.0:10251";
    let config = parse("v1beta1", packing).unwrap();
    let scores = format!("{:?}", config.profiles[0].at(Point::Score).collect::<Vec<_>>());
    for part in ["strategy: MostAllocated, weights: [(\"example.com/gpu\", 3)]", "PodTopologySpread { defaults: []"] {
        assert!(scores.contains(part), "{scores}");
    }
    assert_eq!(
        config.warnings,
        ["healthzBindAddress is ignored: use --listen", "NodePreferAvoidPods is ignored: use taints"]
    );
}

#[test]
fn what_kube_scheduler_refuses_is_refused() {
    for (body, complaint) in [
        ("profiles: [{plugins: {filter: {enabled: [{name: ImageLocality}]}}}]", "ImageLocality is not a filter plugin"),
        (
            "profiles: [{plugins: {filter: {enabled: [{name: NodeName}, {name: NodeName}]}}}]",
            "enabled[1].name: NodeName is enabled twice",
        ),
        ("profiles: [{plugins: {filter: {enabled: [{name: EBSLimits}]}}}]", "\"EBSLimits\" is unknown"),
        ("profiles: [{plugins: {filter: {enabled: [{name: nodeports}]}}}]", "write NodePorts"),
        ("profiles: [{plugins: {queueSort: {disabled: [{name: '*'}]}}}]", "plugins.queueSort"),
        ("profiles: [{plugins: {bind: {disabled: [{name: DefaultBinder}]}}}]", "plugins.bind"),
        ("profiles: [{schedulerName: a}, {schedulerName: a}]", "profiles[1].schedulerName"),
        (
            "profiles: [{pluginConfig: [{name: InterPodAffinity, args: {hardPodAffinityWeight: 101}}]}]",
            "101 is not between 0 and 100",
        ),
        (
            "profiles: [{pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: RequestedToCapacityRatio}}}]}]",
            "shape",
        ),
        ("podInitialBackoffSeconds: 20", "podMaxBackoffSeconds"),
    ] {
        let error = parse("v1", body).unwrap_err();
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn a_configuration_is_found_inside_a_config_map_among_other_objects() {
    let text = "
{apiVersion: v1, kind: ServiceAccount, metadata: {name: scheduler}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: scheduler}
data:
  notes.txt: hello
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1beta3
    kind: KubeSchedulerConfiguration
    clientConnection: {qps: 200}
";
    assert_eq!(
        Config::parse(Path::new("chart.yaml"), text).unwrap().rate_limit,
        Some(RateLimit { qps: 200.0, burst: 100 })
    );
}
