//! `--config` and `--kubeconfig`.

use itertools::Itertools;
use plimsoll_api::config::Config;
use plimsoll_core::scheduling::{Point, Profile};
use serde_json::Value;

use crate::support::{assert_bad_input, plimsoll};

const HEAD: &str = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n";

#[test]
fn a_wrong_configuration_names_the_file_and_the_field() {
    for (body, field) in [
        ("profiles: [{plugins: {score: {enabled: [{name: Magic}]}}}]", "profiles[0].plugins.score.enabled[0].name"),
        ("extenders: [{urlPrefix: 'http://localhost'}]", "extenders"),
        (
            "profiles: [{pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: Best}}}]}]",
            "pluginConfig[0].args.scoringStrategy.type",
        ),
        ("leaderElection: {leaseDuration: 5s}", "leaderElection.leaseDuration"),
        ("profile: []", "profile"),
    ] {
        for command in ["plan", "run"] {
            let output =
                plimsoll(&[("scheduler.yaml", &format!("{HEAD}{body}"))], &[command, "--config", "scheduler.yaml"]);
            assert_bad_input(output, &["scheduler.yaml", "KubeSchedulerConfiguration", field]);
        }
    }
}

#[test]
fn kube_schedulers_lease_is_refused_unless_its_pods_are_served() {
    let config = format!("{HEAD}leaderElection: {{resourceName: kube-scheduler}}");
    assert_bad_input(
        plimsoll(&[("c.yaml", &config)], &["run", "--config", "c.yaml"]),
        &["leaderElection.resourceName"],
    );
}

#[test]
fn a_broken_kubeconfig_is_not_quoted() {
    let files = [("broken", "users:\n- user: {token: hunter2\n  name: [")];
    let output = plimsoll(&files, &["plan", "--kubeconfig", "broken"]);
    assert!(!String::from_utf8_lossy(&output.stderr).contains("hunter2"));
    assert_bad_input(output, &["kubeconfig broken", "line"]);
}

#[test]
fn the_charts_values_for_a_default_scheduler_spell_out_plimsolls_own_profile() {
    let values = include_str!("../../../../charts/plimsoll/default-scheduler.yaml");
    let profiles = &serde_saphyr::from_str::<Value>(values).unwrap()["scheduler"]["config"]["profiles"];
    let written = Config::parse("values".as_ref(), &format!("{HEAD}profiles: {profiles}")).unwrap().profiles;
    let steps = |profile: &Profile| {
        let unordered = [Point::QueueSort, Point::PreFilter, Point::Filter, Point::Permit]
            .map(|point| profile.at(point).map(|(plugin, _)| plugin.name()).sorted().collect_vec());
        let preemption = profile.at(Point::PostFilter).map(|(plugin, _)| plugin.name()).collect_vec();
        let scores = profile.at(Point::Score).map(|(plugin, weight)| (plugin.name(), weight)).sorted().collect_vec();
        (unordered, preemption, scores)
    };
    assert_eq!(written.iter().map(|profile| profile.name()).collect_vec(), ["default-scheduler", "plimsoll"]);
    for profile in &written {
        assert_eq!(steps(profile), steps(&Profile::packing("plimsoll")));
    }
}
