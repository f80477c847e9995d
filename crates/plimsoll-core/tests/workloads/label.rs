//! Which scalers the label `plimsoll.dev/sizing` makes, changes and removes.

use plimsoll_core::cluster::Cluster;
use plimsoll_core::object::*;
use plimsoll_core::workloads::label::*;
use plimsoll_core::workloads::{HybridScaler, ScalerSpec, TargetRef};
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::world::{deployment, meta};

/// The namespace `shop`, with an API server that takes every write at once.
#[derive(Default)]
struct Shop {
    cluster: Cluster,
    reconciler: Reconciler,
    scalers: BTreeMap<Name, HybridScaler>,
    events: Vec<&'static str>,
}

fn labelled(mut meta: Meta, value: Option<&str>) -> Meta {
    meta.labels = value.into_iter().map(|value| (SIZING_LABEL, value)).collect();
    meta
}

fn widget(name: &str) -> Option<Arc<Owner>> {
    Some(Arc::new(Owner {
        api_version: "example.com/v1".into(),
        kind: "Widget".into(),
        name: name.into(),
        uid: "w".into(),
    }))
}

impl Shop {
    fn labelled(value: Option<&str>) -> Self {
        let mut shop = Self::default();
        shop.label(value);
        shop
    }

    fn label(&mut self, value: Option<&str>) {
        self.cluster.apply(Namespace::new(labelled(Meta::named(ObjectKey::global("shop")), value)));
    }

    fn add(&mut self, kind: WorkloadKind, name: &str, value: Option<&str>) {
        self.cluster.apply(Workload { kind, meta: labelled(meta(name), value), ..deployment(name, 1, Vec::new()) });
    }

    fn store(&mut self, scaler: HybridScaler) {
        self.reconciler.observe(Kind::HybridScaler, &scaler.meta.key, Some(&scaler.clone().into()));
        self.scalers.insert(scaler.meta.key.name.clone(), scaler);
    }

    fn widgets(&mut self, labels: Option<&[(&str, &str)]>) {
        let labels = labels.map(|all| all.iter().map(|&(name, value)| (meta(name).key, value.into())).collect());
        self.reconciler
            .observe_owners(OwnerKind { api_version: "example.com/v1".into(), kind: "Widget".into() }, labels);
    }

    /// Each scaler's name and mode once the changes have been made, after which no more may be asked for.
    fn settle(&mut self) -> Vec<String> {
        let outcome = self.reconciler.reconcile(&self.cluster);
        self.events.extend(outcome.events.iter().map(|event| event.reason));
        for (key, change) in outcome.changes {
            let (target, value, mode) = match change {
                Change::Create { target: Owner { api_version, kind, name, .. }, value, mode } => {
                    assert!(!self.scalers.contains_key(&key.name));
                    (TargetRef { api_version, kind, name }, value, mode)
                }
                Change::Update { value, mode, .. } => {
                    (self.scalers[&key.name].spec.clone().unwrap().target, value, mode)
                }
                Change::Delete { .. } => {
                    self.scalers.remove(&key.name);
                    self.reconciler.observe(Kind::HybridScaler, &key, None);
                    continue;
                }
            };
            let meta = Meta { labels: [(MADE_BY_LABEL, value)].into_iter().collect(), ..Meta::named(key) };
            self.store(HybridScaler::new(meta, ScalerSpec { mode, ..ScalerSpec::new(target, 1, 1) }));
        }
        let again = self.reconciler.reconcile(&self.cluster);
        assert_eq!((again.changes, again.events), (Vec::new(), Vec::new()));
        self.scalers.iter().map(|(name, scaler)| format!("{name} {:?}", scaler.spec.as_ref().unwrap().mode)).collect()
    }
}

#[test]
fn a_workloads_label_wins_over_its_namespaces_in_any_letter_case() {
    let mut shop = Shop::labelled(Some("Auto"));
    shop.add(WorkloadKind::Deployment, "web", None);
    shop.add(WorkloadKind::StatefulSet, "web", Some("recommend"));
    shop.add(WorkloadKind::DaemonSet, "logs", Some("OFF"));
    shop.add(WorkloadKind::CronJob, "report", None);
    shop.add(WorkloadKind::Rollout, "checkout", None);
    shop.add(WorkloadKind::Job, "once", None);
    assert_eq!(
        shop.settle(),
        [
            "checkout-rollout SizeOnly",
            "report-cronjob SizeOnly",
            "web-deployment SizeOnly",
            "web-statefulset Recommend"
        ]
    );
    shop.label(None);
    assert_eq!(shop.settle(), ["web-statefulset Recommend"]);
    assert!(shop.events.is_empty());
}

#[test]
fn a_users_scaler_takes_the_place_of_the_labels_and_is_never_touched() {
    let mut shop = Shop::labelled(Some("auto"));
    ["web", "api", "cart"].into_iter().for_each(|name| shop.add(WorkloadKind::Deployment, name, None));
    shop.settle();
    let (mut copy, mut adopted) = (shop.scalers["web-deployment"].clone(), shop.scalers["api-deployment"].clone());
    (copy.meta.key.name, adopted.meta.labels) = ("mine".into(), Labels::default());
    [copy, adopted].into_iter().for_each(|scaler| shop.store(scaler));
    assert_eq!(shop.settle(), ["api-deployment SizeOnly", "cart-deployment SizeOnly", "mine SizeOnly"]);
    shop.label(Some("off"));
    assert_eq!(shop.settle(), ["api-deployment SizeOnly", "mine SizeOnly"]);
}

#[test]
fn a_name_that_is_taken_is_reported_and_a_long_one_is_cut_without_a_clash() {
    let mut shop = Shop::labelled(Some("auto"));
    let elsewhere = TargetRef::workload(WorkloadKind::Deployment, "other");
    shop.store(HybridScaler::new(meta("web-deployment"), ScalerSpec::new(elsewhere, 1, 1)));
    let long = "a".repeat(252);
    for name in ["web", &format!("{long}b"), &format!("{long}c")] {
        shop.add(WorkloadKind::Deployment, name, None);
    }
    assert_eq!(shop.settle()[2], "web-deployment Auto");
    assert_eq!(shop.scalers.keys().map(|name| name.len()).collect::<Vec<_>>(), [253, 253, 14]);
    assert_eq!(shop.events, ["ScalerNameTaken"]);
}

#[test]
fn an_unknown_value_stops_the_sizing_and_is_reported_once() {
    let mut shop = Shop::labelled(Some("auto"));
    ["web", "api"].into_iter().for_each(|name| shop.add(WorkloadKind::Deployment, name, None));
    shop.settle();
    shop.label(Some("true"));
    assert_eq!(shop.settle(), ["api-deployment Recommend", "web-deployment Recommend"]);
    assert_eq!(shop.events, ["InvalidSizingLabel"]);
}

#[test]
fn an_operators_workloads_wait_for_its_label_and_keep_their_scaler_without_pods() {
    let mut shop = Shop::labelled(Some("auto"));
    for name in ["a", "b"] {
        shop.cluster.apply(Pod { meta: Meta { controller: widget(name), ..meta(name) }, ..Pod::default() });
    }
    shop.cluster.apply(Workload {
        meta: Meta { controller: widget("b"), ..meta("b-ui") },
        ..deployment("b-ui", 1, Vec::new())
    });
    assert!(shop.settle().is_empty());
    shop.widgets(Some(&[("b", "off")]));
    assert_eq!(shop.settle(), ["a-widget SizeOnly"]);

    shop.cluster.remove(Kind::Pod, &meta("a").key);
    assert_eq!(shop.settle(), ["a-widget SizeOnly"]);
    shop.reconciler.forget_owners();
    assert_eq!(shop.settle(), ["a-widget SizeOnly"]);
    shop.widgets(Some(&[("a", "off"), ("b", "recommend")]));
    assert_eq!(shop.settle(), ["b-ui-deployment Recommend", "b-widget Recommend"]);
}

#[test]
fn an_owner_that_may_not_be_read_goes_by_its_pods_label_or_is_reported() {
    let mut shop = Shop::labelled(Some("recommend"));
    for (name, value) in [("a", Some("off")), ("b", None)] {
        shop.cluster
            .apply(Pod { meta: Meta { controller: widget(name), ..labelled(meta(name), value) }, ..Pod::default() });
    }
    shop.widgets(None);
    assert_eq!(shop.settle(), ["b-widget Recommend"]);
    assert_eq!(shop.events, ["OwnerNotReadable"]);
}
