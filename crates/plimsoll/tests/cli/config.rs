//! What `--config` refuses, and how.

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
