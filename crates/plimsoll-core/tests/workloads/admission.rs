//! The size that the webhook gives a new pod, and the way back from it.

use plimsoll_core::object::*;
use plimsoll_core::workloads::*;
use std::sync::Arc;

use crate::world::{container, list, meta, spec, web};

const SMALL: &str = "cpu=100m memory=256Mi";
const LARGE: &str = "cpu=2 memory=4Gi";

/// The namespace `shop` with these annotations, where the scaler of `web` wants this for `app` and `proxy`.
fn shop(annotations: &[(&str, &str)], wanted: &str) -> Admission {
    let mut scaler = HybridScaler::new(meta("web"), ScalerSpec { mode: Mode::SizeOnly, ..spec(1, 1) });
    for name in ["app", "proxy"] {
        let mut target = ContainerTarget::default();
        (target.name, target.requests) = (name.into(), list(wanted));
        scaler.status.new_pods.push(target);
    }
    let namespace =
        Meta { annotations: annotations.iter().copied().collect(), ..Meta::named(ObjectKey::global("shop")) };
    let mut admission = Admission::default();
    for object in [scaler.into(), Namespace::new(namespace).into()] {
        show(&mut admission, object);
    }
    admission
}

fn new_pod(requests: &str, limits: &str) -> Pod {
    web(1, requests, limits).new_pod("")
}

fn admitted(admission: &Admission, pod: &Pod) -> Option<Pod> {
    let Admitted { spec, original } = admission.size(pod)?;
    let annotations = pod.meta.annotations.with(OriginalResources::ANNOTATION, original.to_string());
    Some(Pod { meta: Meta { annotations, ..pod.meta.clone() }, spec: Arc::new(spec), ..pod.clone() })
}

fn restored(pod: &Pod) -> PodSpec {
    OriginalResources::recorded(pod).unwrap().restored(&pod.spec)
}

#[test]
fn a_pod_is_sized_unless_its_namespace_is_frozen_or_its_scaler_is_gone() {
    let (mut admission, pod) = (shop(&[], SMALL), new_pod(LARGE, "memory=4Gi"));
    let sized = admitted(&admission, &pod).unwrap();
    assert_eq!(sized.spec.containers, [container("app", SMALL, "memory=4Gi")]);
    assert_eq!(restored(&sized), *pod.spec);

    assert_eq!(admitted(&shop(&[(Namespace::FROZEN_ANNOTATION, "true")], SMALL), &pod), None);
    admission.observe(Kind::HybridScaler, &meta("web").key, None);
    assert_eq!(admitted(&admission, &pod), None);
}

#[test]
fn a_sidecar_that_is_injected_later_is_sized_too_and_both_originals_are_kept() {
    let admission = shop(&[], SMALL);
    let mut pod = admitted(&admission, &new_pod(LARGE, "")).unwrap();
    assert_eq!(admitted(&admission, &pod), None);
    Arc::make_mut(&mut pod.spec).containers.push(container("proxy", "cpu=1 memory=1Gi", ""));
    let pod = admitted(&admission, &pod).unwrap();
    assert_eq!(pod.spec.containers, [container("app", SMALL, ""), container("proxy", SMALL, "")]);
    assert_eq!(restored(&pod).containers, [container("app", LARGE, ""), container("proxy", "cpu=1 memory=1Gi", "")]);
}

#[test]
fn a_guaranteed_pod_becomes_burstable_only_by_consent_and_keeps_its_limits() {
    let mut pod = new_pod(LARGE, LARGE);
    assert_eq!(admitted(&shop(&[], SMALL), &pod), None);
    let admission = shop(&[("plimsoll.dev/qos", "Burstable")], SMALL);
    let sized = admitted(&admission, &pod).unwrap();
    assert_eq!(sized.spec.containers, [container("app", SMALL, LARGE)]);
    assert_eq!(restored(&sized).containers, [container("app", "cpu=1999m memory=4Gi", LARGE)]);

    pod.meta.annotations = pod.meta.annotations.with("plimsoll.dev/qos", "guaranteed");
    assert_eq!(admitted(&admission, &pod), None);
}

#[test]
fn a_pod_is_never_given_a_size_that_the_api_server_would_refuse() {
    for bounds in
        [Limits { max_ratio: list("cpu=1"), ..Limits::default() }, Limits { min: list("cpu=2"), ..Limits::default() }]
    {
        let mut admission = shop(&[("plimsoll.dev/qos", "burstable")], SMALL);
        show(&mut admission, LimitRange { meta: meta("bounds"), containers: vec![bounds], pods: Vec::new() }.into());
        assert_eq!(admitted(&admission, &new_pod(LARGE, LARGE)), None);
    }
    for (used, fits) in [("requests.cpu=8", true), ("requests.cpu=9", false)] {
        let quota =
            ResourceQuota { meta: meta("team"), hard: list("requests.cpu=10"), used: list(used), scopes: Vec::new() };
        let mut admission = shop(&[], LARGE);
        show(&mut admission, quota.into());
        assert_eq!(admitted(&admission, &new_pod(SMALL, "")).is_some(), fits);
    }
}

fn show(admission: &mut Admission, object: Object) {
    admission.observe(object.kind(), &object.meta().key, Some(&object));
}
