//! The examples of the plugins, and the inputs that `plan` takes for them.

use itertools::Itertools;
use serde_json::Value;
use std::fs;
use std::process::Command;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/plugins");

fn example(file: &str) -> String {
    fs::read_to_string(format!("{EXAMPLES}/{file}")).unwrap()
}

/// Runs an example's command. Returns where the pods go, in the words of its opening comment, and stderr.
fn plan(manifests: &str, load: Option<&str>) -> (Vec<String>, String) {
    let dir = tempfile::tempdir().unwrap();
    let nodes = example("nodes.yaml");
    for (name, text) in [("nodes.yaml", Some(&*nodes)), ("example.yaml", Some(manifests)), ("load.json", load)] {
        fs::write(dir.path().join(name), text.unwrap_or_default()).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
    command.current_dir(&dir).args("plan --config example.yaml -f nodes.yaml -f example.yaml -o json".split(' '));
    let output = command.args(load.map(|_| "--load=load.json")).output().unwrap();
    let plan: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    let fate = |pod: &Value| match (pod["node"].as_str(), pod["victims"][0].as_str()) {
        (Some(node), Some(victim)) => format!("on {node}, preempting {victim}"),
        (Some(node), None) => format!("on {node}"),
        (None, _) => "waiting".to_owned(),
    };
    let fates = plan["pods"].as_array().into_iter().flatten().map(fate).sorted().dedup_with_count();
    (fates.map(|(count, fate)| format!("{count} {fate}")).collect(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn each_example_ends_as_it_says() {
    let files = fs::read_dir(EXAMPLES).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let files = files.filter(|file| file != "nodes.yaml").collect_vec();
    assert!(!files.is_empty());
    for file in files {
        let text = example(&file);
        let (fates, notes) = plan(&text, None);
        assert!(text.contains(&format!("plan --config {file} -f nodes.yaml -f {file}\n")), "{file}");
        assert!(text.contains(&format!("# Pods: {}\n", fates.join(", "))), "{file}: {fates:?} {notes}");
    }
}

#[test]
fn a_saved_load_watcher_reply_is_used_unless_it_is_stale_or_malformed() {
    let example = example("target-load-packing.yaml").replace("NodeMetricsList", "UnusedList");
    let reply = |end: &str| {
        let nodes = r#"{"large": {"metrics": [{"type": "CPU", "operator": "AVG", "value": 50}]}}"#;
        format!("\u{feff}{{\"window\": {{\"end\": {end}}},\r\n\"data\": {{\"NodeMetricsMap\": {nodes}}}}}")
    };
    assert_eq!(plan(&example, Some(&reply("0"))).0, ["1 on large"]);
    let (fates, notes) = plan(&example, Some(&reply("1700000900")));
    assert!(fates == ["1 on small"] && notes.contains("stale"), "{fates:?} {notes}");
    let (fates, notes) = plan(&example, Some(&reply("\"noon\"")));
    assert!(fates.is_empty() && notes.contains("load.json") && notes.contains("window.end"), "{notes}");
    let (fates, notes) = plan(&example, Some(&reply("0").replace("AVG", "avg")));
    assert!(fates.is_empty() && notes.contains("large.metrics[0].operator"), "{notes}");
}

#[test]
fn an_invalid_policy_is_set_aside_with_a_warning() {
    let (fates, notes) = plan(&example("placement-policy.yaml").replace("40%", "forty"), None);
    assert!(!fates.is_empty() && fates.iter().all(|fate| fate.contains(" on ")), "{fates:?}");
    assert!(notes.contains("warning: example.yaml: PlacementPolicy spot-share: spec.policy.targetSize"), "{notes}");
}
