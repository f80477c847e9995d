//! Node scaling gets there in the end, after errors and with damaged state.

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;
use crate::support::wait_until_bound;

const VERSION: &str = "v1beta1";
const RECORD: &str = "/api/v1/namespaces/kube-system/configmaps/plimsoll-nodes";

/// Each wait is far shorter than a group's first back-off.
#[test]
fn a_passing_error_neither_stops_a_purchase_nor_doubles_it() {
    let plane = ControlPlane::start();
    let (_cloud, proxy) = (Cloud::start(&plane, VERSION), FaultProxy::start(&plane));
    let flags = ["--cloud-provider=clusterapi", "--scale-down-enabled=false"];
    let plimsoll = scaler(&plane, &flags).kubeconfig(proxy.kubeconfig()).start();
    let cases = [
        ("GET", "/scale", vec![Fault::Status(500), Fault::Throttle(1), Fault::Disconnect]),
        ("PATCH", "/scale", vec![Fault::Status(500), Fault::Throttle(1), Fault::Disconnect]),
        ("PATCH", "/scale", vec![Fault::LoseReply]),
        ("PATCH", "/plimsoll-nodes", vec![Fault::Status(500)]),
        // These are not retried, so each order is given up and made again.
        ("PATCH", "/plimsoll-nodes", vec![Fault::Status(403); 3]),
    ];
    for (size, (method, path, mut faults)) in (1..).zip(cases) {
        let (left, name) = (Arc::new(AtomicUsize::new(faults.len())), format!("p{size}"));
        let counter = left.clone();
        proxy.inject(move |request| {
            // The record of an order, and not that of the last one's end.
            let is_order = !path.ends_with("nodes") || request.body.to_string().contains("unconfirmed");
            let fault = (request.method == method && request.path.ends_with(path) && is_order).then(|| faults.pop());
            counter.store(faults.len(), Ordering::Relaxed);
            fault.flatten().unwrap_or(Fault::Pass)
        });
        plane.create(pod(&name).cpu("3"));
        wait_until_bound(&plane, &name);
        assert_eq!((replicas(&plane, VERSION), left.load(Ordering::Relaxed)), (size, 0), "{method} {path}");
    }
    wait_for("/readyz to pass", || plimsoll.is_ready());
}

#[test]
fn a_damaged_record_and_dates_in_the_future_stop_nothing() {
    let plane = ControlPlane::with_manager();
    let (_kubelet, _cloud) = (FakeKubelet::start(&plane), Cloud::start(&plane, VERSION));
    let map = |name, data| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "kube-system"}, "data": data});
    plane.create(map("plimsoll-nodes", json!({"record": r#"{"v1":{"Mach"#})));
    let ledgers = json!({"moves.nodes": r#"{"v1":{"99999999":5000}}"#, "moves.workloads": "]["});
    plane.create(map("plimsoll-disruption", ledgers));
    add_load(&plane);
    wait_for("the pods", || plane.pods().len() == 6);
    let start = || scaler(&plane, &["--cloud-provider=clusterapi"]).start();
    let plimsoll = start();
    wait_for("the pods to run on new nodes", || running(&plane) == 6);
    assert_eq!(plane.get(RECORD)["data"]["record.damaged"], r#"{"v1":{"Mach"#);
    drop(plimsoll);

    let future = "2999-01-01T00:00:00Z";
    let backoff = json!({"failed": future, "seconds": 300, "reason": "sold out"});
    let record = json!({"v1": {GROUP: {"ordered": future, "added": future, "backoff": backoff}}});
    plane.patch(RECORD, json!({"data": {"record": record.to_string()}}));
    let plimsoll = start();
    let backed_off = format!("plimsoll_node_group_backed_off{{group=\"{GROUP}\"}}");
    assert_eq!(wait_for("a round", || plimsoll.metric(&backed_off)), 0.0);
    grows_and_shrinks(&plane, &plimsoll);
}

#[test]
fn once_faults_stop_every_pod_is_bound_and_no_taint_or_hold_is_left() {
    let plane = ControlPlane::with_manager();
    let (_kubelet, _cloud) = (FakeKubelet::start(&plane), Cloud::start(&plane, VERSION));
    let proxy = FaultProxy::start(&plane);
    let plimsoll = scaler(&plane, &["--cloud-provider=clusterapi"]).kubeconfig(proxy.kubeconfig()).start();
    let mut random = Pcg64::seed_from_u64(1);
    let faults = [Fault::LoseReply, Fault::Disconnect, Fault::Status(500), Fault::Delay(Duration::from_millis(500))];
    proxy.inject(move |_| faults.get(random.random_range(0..16)).copied().unwrap_or(Fault::Pass));

    add_load(&plane);
    wait_for("the pods to run on new nodes", || running(&plane) == 6);
    proxy.cut_watches();
    remove_large_pods(&plane);
    wait_for("a drain", || proxy.requests().iter().any(|request| request.path.ends_with("/eviction")));
    plane.create(deployment(pod("late").cpu("3"), 2));
    proxy.cut_watches();
    wait_for("the late pods", || plane.pods().iter().any(|pod| pod["metadata"]["labels"]["app"] == "late"));
    proxy.heal();

    wait_for("the cluster to settle", || {
        let holds =
            ["scheduler_cache_size{type=\"assumed_pods\"}", "plimsoll_nodes_draining", "plimsoll_nodes_unneeded"];
        (running(&plane), plane.pods().len(), tainted(&plane)) == (5, 5, 0)
            && holds.iter().all(|series| plimsoll.metric(series) == Some(0.0))
            && plimsoll.is_ready()
    });
    assert!(nodes(&plane).len() <= 3);
}
