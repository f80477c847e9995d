use plimsoll_api::manifests;
use std::fmt::Write;

use crate::read;

#[track_caller]
fn assert_refused(text: &str, limit: &str) {
    let error = read(text).unwrap_err();
    assert!(error.contains(limit) && error.len() < 200, "{error}");
}

fn nested(levels: usize) -> String {
    let (open, close) = ("[".repeat(levels), "]".repeat(levels));
    format!(r#"{{"apiVersion": "v1", "kind": "Pod", "metadata": {{"name": "a"}}, "x": {open}{close}}}"#)
}

#[test]
fn nesting_is_limited_in_json_and_in_yaml() {
    let check = || {
        for start in ["", "---\n"] {
            assert_eq!(read(format!("{start}{}", nested(90))).unwrap().len(), 1);
            assert_refused(&format!("{start}{}", nested(110)), "the limit of 100 levels");
            assert_refused(&format!("{start}{}", nested(100_000)), "the limit of 100 levels");
        }
    };
    // The stack of a main thread. An unoptimised YAML parser needs more than a test's thread has.
    std::thread::Builder::new().stack_size(8 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn aliases_of_aliases_are_refused() {
    let mut text = "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..12 {
        writeln!(text, "a{level}: &a{level} [{}]", format!("*a{},", level - 1).repeat(10)).unwrap();
    }
    assert_refused(&text, "its aliases add more than the limit of");
}

#[test]
fn many_aliases_of_a_long_text_are_refused() {
    let text = format!("a: &a {}\nb: [{}]", "x".repeat(10_000), "*a,".repeat(10_000));
    assert_refused(&text, "its aliases expand past the limit of");
}

#[test]
fn pods_may_share_a_spec_through_an_alias_however_many_there_are() {
    let environment = "{name: a, value: b},".repeat(20);
    let mut text =
        format!("apiVersion: v1\nkind: PodList\nspec: &spec {{containers: [{{env: [{environment}]}}]}}\nitems:\n");
    for pod in 0..2000 {
        writeln!(text, "- {{apiVersion: v1, kind: Pod, metadata: {{name: web-{pod}}}, spec: *spec}}").unwrap();
    }
    assert_eq!(read(text).unwrap().len(), 2000);
}

#[test]
fn an_object_larger_than_any_api_server_stores_is_refused() {
    let text = format!(r#"{{"apiVersion": "v1", "kind": "Pod", "x": "{}"}}"#, "x".repeat(16 << 20));
    assert_refused(&text, "the limit of 16 MiB for one object");
}

#[test]
fn a_file_past_the_size_limit_is_refused_unread() {
    let sparse = tempfile::NamedTempFile::new().unwrap();
    sparse.as_file().set_len(5 << 30).unwrap();
    let error = manifests::read(&[sparse.path().into()], "default", drop).unwrap_err();
    assert!(error.to_string().ends_with("it is larger than the limit of 4 GiB"), "{error}");
}
