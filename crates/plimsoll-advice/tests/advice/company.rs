//! The synthetic company, whose every workload has a story.

use plimsoll_advice::Settings;
use plimsoll_advice::demo::Company;
use serde_json::Value;

use crate::world::{Advised, World, amount};

fn world(seed: u64) -> World {
    let (company, mut usage) = (Company { seed, days: 7, ..Company::default() }, Vec::new());
    company.write_usage(&mut usage).unwrap();
    let objects = serde_json::from_value(serde_json::from_str::<Value>(&company.manifests()).unwrap()["items"].take());
    World { objects: objects.unwrap(), traces: vec![String::from_utf8(usage).unwrap()] }
}

#[test]
fn every_story_is_found_and_no_memory_request_is_below_its_peak() {
    for seed in 1..=3 {
        let inputs = Company { seed, days: 7, ..Company::default() }.inputs().unwrap();
        let advised = Advised::of(&inputs, &Settings::default());
        assert_eq!(advised.report.advice[0].subject, "Deployment/search/ranker");
        for (subject, kind) in [
            ("Deployment/web/images", "starved"),
            ("Deployment/web/previews", "hpa-floor"),
            ("Deployment/orders/fulfilment", "guaranteed"),
            ("Deployment/tools/old-dashboard", "idle"),
            ("Rollout/web/signup", "resize"),
            ("CronJob/analytics/backfill", "resize"),
            ("DaemonSet/logging/shipper", "resize"),
        ] {
            assert_eq!(advised.on(subject)["kind"], kind, "{subject}");
        }
        for kind in ["pinned-node", "consolidation"] {
            assert!(
                advised.entries().any(|it| it["kind"] == kind && it["monthlySaving"].as_f64() > Some(0.0)),
                "{kind}"
            );
        }
        for advice in advised.entries().filter(|advice| advice["containers"].is_object()) {
            let name = advice["subject"].as_str().unwrap().split_once('/').unwrap().1;
            for (container, samples) in &inputs.history.workloads[name] {
                let request = amount(&advice["containers"][container.as_str()]["requests"]["memory"]);
                assert!(samples.iter().all(|sample| f64::from(sample.max_memory) <= request), "{name}");
            }
        }
    }
}

/// A strategic merge, for the lists that the patches have.
fn merge(object: &mut Value, patch: &Value) {
    match patch {
        Value::Object(fields) => fields.iter().for_each(|(name, field)| merge(&mut object[name], field)),
        Value::Array(items) if items[0]["name"].is_string() => merge(&mut object[0], &items[0]),
        other => *object = other.clone(),
    }
}

#[test]
fn once_the_patches_are_applied_there_is_nothing_more_to_resize() {
    let mut world = world(4);
    let advised = world.advise();
    for entry in advised.file("kustomization.yaml")["patches"].as_array().unwrap() {
        let (target, patch) = (&entry["target"], advised.file(entry["path"].as_str().unwrap()));
        let is_target = |it: &&mut Value| it["kind"] == target["kind"] && it["metadata"]["name"] == target["name"];
        let object = world.objects.iter_mut().find(is_target).unwrap();
        match &patch {
            Value::Array(operations) => operations.iter().for_each(|it| {
                *object.pointer_mut(it["path"].as_str().unwrap()).unwrap() = it["value"].clone();
            }),
            patch => merge(object, patch),
        }
    }
    // Both before the rollouts and after them.
    let mut rolled_out = world.clone();
    rolled_out.objects.retain(|object| object["kind"] != "Pod");
    for again in [world.advise(), rolled_out.advise()] {
        let left: Vec<_> = again.entries().filter(|advice| advice["patch"].is_string()).collect();
        assert!(left.is_empty(), "{left:#?}");
    }
}
