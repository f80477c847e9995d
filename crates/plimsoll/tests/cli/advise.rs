//! `plimsoll advise`, from files.

use std::fs;

use plimsoll_advice::demo::Company;

use crate::support::{assert_bad_input, json, plimsoll, stdout};

#[test]
fn every_output_is_written_and_a_kustomization_of_ones_own_is_kept() {
    let (company, mut usage) = (Company { days: 1, ..Company::default() }, Vec::new());
    company.write_usage(&mut usage).unwrap();
    let (cluster, usage, folder) =
        (company.manifests(), String::from_utf8(usage).unwrap(), tempfile::tempdir().unwrap());
    let [report, patches] = ["advice.html", ""].map(|name| folder.path().join(name).display().to_string());
    fs::write(folder.path().join("kustomization.yaml"), "resources: []").unwrap();

    let flags = [
        "advise",
        "-f",
        "cluster.json",
        "--trace",
        "usage.csv",
        "-o",
        "json",
        "--report",
        &report,
        "--patches",
        &patches,
    ];
    let result = json(plimsoll(&[("cluster.json", &cluster), ("usage.csv", &usage)], &flags));
    let first = &result["advice"][0];
    assert_eq!([&first["subject"], &first["patch"]], ["Deployment/search/ranker", "search/deployment-ranker.yaml"]);
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    assert!(
        read("search/deployment-ranker.yaml").contains(first["containers"]["app"]["requests"]["cpu"].as_str().unwrap())
    );
    assert_eq!(read("kustomization.yaml"), "resources: []");
    assert!(read("advice.html").contains("search/ranker") && !read("advice.html").contains("src="));
}

#[test]
fn the_demo_needs_no_cluster_and_says_that_it_is_made_up() {
    let text = stdout(plimsoll(&[], &["advise", "--demo", "-o", "markdown"]));
    assert!(text.starts_with("## The nodes cost") && text.contains("A synthetic company"), "{text}");
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let (cluster, header) =
        ("{apiVersion: v1, kind: Namespace, metadata: {name: shop}}", "timestamp,workload,container,replicas");
    let run = |row: &str, flags: &[&str]| {
        let usage = format!("{header},cpu_cores,memory_bytes\n{row}\n");
        plimsoll(
            &[("c.yaml", cluster), ("u.csv", &usage)],
            &[&["advise", "-f", "c.yaml", "--trace", "u.csv"], flags].concat(),
        )
    };
    assert_bad_input(run("0,shop/web,app,-1,1,1", &[]), &["u.csv, line 2", "replicas", "negative"]);
    assert_bad_input(run("0,shop/web,app,0,1,1", &[]), &["u.csv, line 2", "none ran"]);
    assert_bad_input(run("0,shop/web,,1,1,1", &[]), &["u.csv, line 2", "container is empty"]);
    assert_bad_input(run("0,shop/web,app.,1,1,1", &[]), &["u.csv, line 2", "\"app.\""]);
    assert_bad_input(run("0,shop/web,app,1,1,1", &["--report", "u.csv"]), &["would be overwritten"]);
    assert_bad_input(plimsoll(&[], &["advise"]), &["no cluster is configured"]);
}
