//! The counts and caches behind the plugins, against a model that is built afresh from the same objects.

use plimsoll_core::cluster::Tenure;
use plimsoll_core::model::Model;
use plimsoll_core::object::{Kind, Object, ObjectKey};
use plimsoll_core::scheduling::Profiles;
use plimsoll_testkit::{PodBuilder, merged, node};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use std::collections::BTreeMap;

use crate::load::used;
use crate::numa::{exported, pinned};
use crate::world::{GANG_LABEL, GPU, configure, owned_by, pod_group, policy, quota, read, sized};

fn empty_model() -> Model {
    let names = [
        "Coscheduling",
        "CapacityScheduling",
        "NodeResourcesAllocatable",
        "TargetLoadPacking",
        "LoadVariationRiskBalancing",
        "LoadCeiling",
        "DevicePacking",
        "NodeResourceTopologyMatch",
        "placementpolicy",
    ];
    let plugins = json!({"multiPoint": {"enabled": names.map(|name| json!({"name": name})), "disabled": [{"name": "PrioritySort"}]}});
    let args = json!([{"name": "NodeResourceTopologyMatch", "args": {"cacheResyncPeriodSeconds": 1}}]);
    let mut model =
        Model::new(Profiles::new(configure("v1", json!({"plugins": plugins, "pluginConfig": args})).unwrap().profiles));
    (0..4).for_each(|index| model.cluster_mut().apply(read(node(&format!("n{index}")).cpu("16")).unwrap()));
    model.cluster_mut().record_load(used(&[("n0", 12.0, 4), ("n1", 4.0, 20), ("n2", 1.0, 1)], &[]));
    model
}

fn some_pod(name: &str, variant: u32) -> PodBuilder {
    let pod = pinned(name, 1 + variant % 3).namespace(["a", "b"][variant as usize % 2]).label("app", "web");
    match variant % 5 {
        0 => pod.label(GANG_LABEL, "gang"),
        1 => pod.resource(GPU, "1"),
        revision => {
            owned_by(pod, "ReplicaSet", &format!("web-{revision}")).label("pod-template-hash", &revision.to_string())
        }
    }
}

fn some_object((sort, which, variant): (u32, u32, u32)) -> Object {
    let (namespace, node_name) = (["a", "b"][which as usize % 2], format!("n{}", which % 4));
    let selectors = json!({"podSelector": {}, "nodeSelector": {"matchLabels": {"pool": "0"}}});
    let object: Value = match sort {
        0 => node(&node_name)
            .cpu(&(8 + variant).to_string())
            .resource(GPU, "2")
            .label("pool", &(variant % 2).to_string())
            .into(),
        1 => quota(namespace, json!({"min": {"cpu": variant, GPU: 2}, "max": {"cpu": 2 * variant}})),
        2 => pod_group(&format!("{namespace}/gang"), json!({"minMember": variant % 4})),
        3 => {
            let mode = ["Strict", "BestEffort"][variant as usize % 2];
            policy(
                &format!("{namespace}/p"),
                merged(selectors, json!({"enforcementMode": mode, "policy": {"targetSize": "50%"}})),
            )
        }
        4 => merged(exported([variant % 4, variant % 7], &[]), json!({"metadata": {"name": node_name}})),
        5 => some_pod(&format!("p{which}"), variant).into(),
        _ => {
            some_pod(&format!("p{which}"), variant).on(&node_name).with(json!({"status": {"phase": "Running"}})).into()
        }
    };
    read(object).unwrap()
}

fn verdicts(model: &mut Model) -> Vec<String> {
    let of = |variant| {
        let mut scores = model.explain(&sized(some_pod("subject", variant)));
        scores.sort_by(|a, b| a.node.cmp(&b.node));
        format!("{scores:?}")
    };
    (0..10).map(of).collect()
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

    #[test]
    fn verdicts_follow_from_the_objects_whatever_was_changed_or_rolled_back_before(
        steps in prop::collection::vec((0..4_u32, (0..9_u32, 0..8_u32, 0..30_u32)), 1..50),
    ) {
        let (mut model, mut objects) = (empty_model(), BTreeMap::<(String, ObjectKey), Object>::new());
        for (action, object) in steps {
            let object = some_object(object);
            let (kind, key) = (object.kind(), object.meta().key.clone());
            let entry = (format!("{kind:?}"), key.clone());
            match action {
                0 => model.trial(|model| {
                    model.cluster_mut().apply(object);
                    let extra = sized(some_pod("extra", 2));
                    model.choose(&extra).into_iter().for_each(|node| model.place(&extra, node, Tenure::Held));
                    model.explain(&sized(some_pod("subject", 4)));
                }),
                1 if kind != Kind::Node => {
                    model.cluster_mut().remove(kind, &key);
                    objects.remove(&entry);
                }
                // A pod that is seen to go from pending to bound is newer than its node's topology, which a fresh model cannot know.
                _ => {
                    if kind == Kind::Pod {
                        model.cluster_mut().remove(kind, &key);
                    }
                    model.cluster_mut().apply(object.clone());
                    objects.insert(entry, object);
                }
            }
        }
        let mut fresh = empty_model();
        objects.into_values().for_each(|object| fresh.cluster_mut().apply(object));
        prop_assert_eq!(verdicts(&mut model), verdicts(&mut fresh));
    }
}
