use plimsoll_api::manifests;
use serde_json::{Value, json};
use std::fs;

use crate::{CLUSTER, cluster, read};

const POD: &str = "
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  containers:
  - {name: a, resources: {requests: {cpu: 500m, memory: 129M}}}
  - {name: b, resources: {requests: {cpu: 500m, memory: 129M}}}
";

#[test]
fn encodings_and_line_endings_change_nothing() {
    let (clean, windows) = (read(CLUSTER).unwrap(), format!("\u{feff}{}", CLUSTER.replace('\n', "\r\n")));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    for form in [windows.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(read(form).unwrap(), clean);
    }
}

#[test]
fn lists_and_streams_of_json_are_read_like_yaml_documents() {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": cluster()});
    let stream: String = cluster().iter().map(|object| format!("{object:#}\n")).collect();
    for form in [list.to_string(), serde_saphyr::to_string(&list).unwrap(), stream] {
        assert_eq!(read(form), read(CLUSTER));
    }
}

#[test]
fn the_items_of_a_typed_list_need_no_kind() {
    let list = json!({"apiVersion": "v1", "kind": "NodeList", "items": [{"metadata": {"name": "n1"}}]});
    assert_eq!(read(list.to_string()).unwrap(), read("{apiVersion: v1, kind: Node, metadata: {name: n1}}").unwrap());
}

#[test]
fn helm_output_with_empty_documents_and_other_kinds_gives_the_objects_that_matter() {
    let other = "apiVersion: serving.knative.dev/v1\nkind: Service\nmetadata: {name: web}\nspec: {selector: 3}";
    let output = format!("---\n# Source: shop/templates/off.yaml\n---\n{other}\n---\n# Source: pod.yaml{POD}---\n");
    assert_eq!(read(output).unwrap(), read(POD).unwrap());
}

#[test]
fn a_long_comment_may_stand_anywhere() {
    let comment = "  # A line of a licence, or of settings that are switched off.\n".repeat(100);
    assert_eq!(read(POD.replace("containers:\n", &format!("containers:\n{comment}"))).unwrap(), read(POD).unwrap());
}

#[test]
fn anchors_merges_nulls_and_bare_numbers_mean_what_they_do_to_kubectl() {
    let terse = "
apiVersion: v1
kind: Pod
metadata: {name: web, labels: null, creationTimestamp: null}
spec:
  tolerations:
  containers:
  - &first {name: a, ports: ~, resources: {requests: {cpu: 0.5, memory: 129e6}}}
  - {<<: *first, name: b}
";
    assert_eq!(read(terse).unwrap(), read(POD).unwrap());
}

#[test]
fn a_folder_is_read_in_depth_and_in_order_without_its_hidden_files() {
    let folder = tempfile::tempdir().unwrap();
    for (path, node) in [("b/two.YML", "n2"), ("a.yaml", "n1"), (".git/old.yaml", "n3"), ("notes.txt", "n4")] {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{{apiVersion: v1, kind: Node, metadata: {{name: {node}}}}}")).unwrap();
    }
    let mut names = Vec::new();
    manifests::read(&[folder.path().into()], "default", |node| names.push(node.meta().key.to_string())).unwrap();
    assert_eq!(names, ["n1", "n2"]);
}

#[test]
fn what_is_ambiguous_is_refused_with_its_cause() {
    let cases = [
        (POD.replace("spec:", "spec:\n  node_selector: {a: b}"), "Pod web: spec.node_selector: write nodeSelector:"),
        (POD.replace("b, resources", "b, Resources"), "Pod web: spec.containers[1].Resources: write resources:"),
        (POD.replace("cpu", "CPU"), "Pod web: spec.containers[0].resources.requests.CPU: write cpu:"),
        (POD.replace("129M", "129MB"), "Pod web: spec.containers[0].resources.requests.memory: \"129MB\""),
        (
            POD.replace("spec:", "spec:\n  priority: \"3\""),
            "Pod web: spec.priority: invalid type: string \"3\", expected a whole",
        ),
        (POD.replace("Pod", "pod"), "pod web: kind: write Pod:"),
        (POD.replace("Pod", "'Pod '"), "document 1: kind: \"Pod \" has more than ASCII letters"),
        (format!("{POD}{POD}"), "duplicate mapping key: apiVersion"),
        ("{apiVersion: v1, kind: List, Items: []}".into(), "document 1: Items: write items:"),
        ("# The export failed.\n".into(), "it holds no objects"),
    ];
    for (text, cause) in cases {
        let error = read(&text).unwrap_err();
        assert!(error.starts_with(cause), "{error:?} for {text}");
    }
}

#[test]
fn no_field_in_another_letter_case_changes_the_result_unseen() {
    for object in cluster() {
        let clean = read(object.to_string()).unwrap();
        for (name, recased) in recasings(&object) {
            match read(recased.to_string()) {
                Ok(objects) => assert_eq!(objects, clean, "{name} was misread"),
                Err(error) => assert!(error.contains("case-sensitive"), "{name}: {error}"),
            }
        }
    }
}

/// Each copy of `value` in which one field's name is in capitals, leaving aside the maps whose keys are the user's.
fn recasings(value: &Value) -> Vec<(String, Value)> {
    const FREE: &str =
        "attributes counters minTaskMember labels annotations matchLabels nodeSelector selector disruptedPods";
    let mut found = Vec::new();
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        found.extend(recasings(item).into_iter().map(|(name, item)| (name, with(value, index, item))));
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        let mut recased = with(value, name.to_uppercase(), field.clone());
        recased.as_object_mut().unwrap().remove(name);
        found.push((name.clone(), recased));
        if field.is_array() || !FREE.split(' ').any(|free| free == name) {
            found.extend(recasings(field).into_iter().map(|(inner, field)| (inner, with(value, name, field))));
        }
    }
    found
}

fn with(whole: &Value, place: impl serde_json::value::Index, part: Value) -> Value {
    let mut whole = whole.clone();
    whole[place] = part;
    whole
}
