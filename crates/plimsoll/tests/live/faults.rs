//! Bursts that fill a cluster exactly, while leaders, servers and connections fail.
//!
//! With no room to spare, one seat counted twice leaves a pod pending, and one forgotten overcommits a node.

use itertools::Itertools;
use plimsoll_testkit::{
    ControlPlane, Fault, FaultProxy, SeenRequest, free_port, holds_for, http_get, node, pod, wait_for,
};
use serde_json::{Value, json};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use crate::support::{Plimsoll, Run, plimsoll, remove_pod, wait_until_bound, wait_until_refused};

const NODES: usize = 20;
const PODS_PER_NODE: usize = 8;
const PODS: usize = NODES * PODS_PER_NODE;
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/plimsoll";

fn exact_fit(plane: &ControlPlane) {
    plane.create_all((0..NODES).map(|index| node(&format!("n{index}")).cpu("4")));
    plane.create_all((0..PODS).map(|index| pod(&format!("p{index}")).cpu("500m")));
}

/// Binds slowly enough for a fault to land in mid-burst, and holds a short lease.
fn paced(plane: &ControlPlane) -> Run<'_> {
    plimsoll(plane).stock().config(json!({
        "clientConnection": {"qps": 40, "burst": 10},
        "leaderElection": {"leaseDuration": "5s", "renewDeadline": "4s", "retryPeriod": "500ms"},
    }))
}

/// The same, but after its first ten bindings it sends only this many a second.
fn slow(plane: &ControlPlane, qps: u32) -> Run<'_> {
    paced(plane).config(json!({"clientConnection": {"qps": qps}}))
}

fn bound_nodes(plane: &ControlPlane) -> Vec<String> {
    plane.pods().iter().filter_map(|pod| pod["spec"]["nodeName"].as_str().map(str::to_owned)).collect()
}

fn wait_for_mid_burst(plane: &ControlPlane) {
    let bound = wait_for("the first bindings", || Some(bound_nodes(plane).len()).filter(|&bound| bound >= 10));
    assert!(bound < PODS, "the burst was over before the fault");
}

#[track_caller]
fn assert_fills_exactly(plane: &ControlPlane) {
    let nodes = wait_for("every pod to be bound", || Some(bound_nodes(plane)).filter(|nodes| nodes.len() == PODS));
    assert_eq!(nodes.into_iter().counts().into_values().collect_vec(), [PODS_PER_NODE; NODES]);
}

fn leads(replica: &Plimsoll) -> bool {
    replica.metric(r#"leader_election_master_status{name="plimsoll"}"#) == Some(1.0)
}

fn leader_and_standby(plane: &ControlPlane, leader: Run<'_>) -> (Plimsoll, Plimsoll) {
    let leader = leader.start();
    wait_for("a leader", || leads(&leader));
    let patient = json!({"leaderElection": {"leaseDuration": "15s", "renewDeadline": "10s"}});
    (leader, paced(plane).config(patient).start())
}

#[test]
fn a_standby_finishes_the_burst_of_a_killed_leader() {
    let plane = ControlPlane::start();
    let (mut leader, standby) = leader_and_standby(&plane, slow(&plane, 1));
    exact_fit(&plane);
    wait_for_mid_burst(&plane);
    assert!(!leads(&standby));
    leader.kill();
    assert_fills_exactly(&plane);
    assert_eq!(plane.get(LEASE)["spec"]["leaseTransitions"], 1);
    assert_eq!(plane.find(&LEASE.replace("plimsoll", "kube-scheduler")), None);
}

#[test]
fn a_slow_api_server_lengthens_the_lease_and_does_not_change_the_leader() {
    let plane = ControlPlane::start();
    let proxy = FaultProxy::start(&plane);
    let replicas = [(); 2].map(|()| plimsoll(&plane).kubeconfig(proxy.kubeconfig()).start());
    wait_for("a leader", || replicas.iter().any(leads));
    let spec = || plane.get(LEASE)["spec"].clone();
    let before = spec()["leaseTransitions"].clone();
    proxy.inject(|it| if it.path == LEASE { Fault::Delay(Duration::from_secs(3)) } else { Fault::Pass });
    wait_for("a longer lease", || spec()["leaseDurationSeconds"] == 15);
    holds_for(Duration::from_secs(8), "one leader", || spec()["leaseTransitions"] == before);
    wait_for("it to act", || replicas.iter().any(leads));
}

#[test]
fn a_leader_that_was_paused_drops_its_queued_bindings() {
    let plane = ControlPlane::start();
    let proxy = FaultProxy::start(&plane);
    // A request that is half sent when the signal lands goes out regardless, so there are long gaps between them.
    let (mut leader, standby) = leader_and_standby(&plane, slow(&plane, 1).kubeconfig(proxy.kubeconfig()));
    exact_fit(&plane);
    wait_for_mid_burst(&plane);
    leader.pause();
    wait_for("the standby to lead", || leads(&standby));
    let bindings = || proxy.requests().iter().filter(|request| request.path.ends_with("/binding")).count();
    let before = bindings();
    leader.resume();
    leader.wait_for_log("lost the lease");
    assert_fills_exactly(&plane);
    assert_eq!(bindings(), before);
    leader.assert_running();
}

#[test]
fn sigterm_hands_over_without_waiting_for_the_lease_and_the_heir_first_catches_up() {
    let plane = ControlPlane::start();
    let proxy = FaultProxy::start(&plane);
    let for_an_hour = json!({"leaderElection": {"leaseDuration": "1h"}});
    let mut leader = slow(&plane, 10).config(for_an_hour.clone()).start();
    wait_for("a leader", || leads(&leader));
    let heir = paced(&plane).config(for_an_hour).kubeconfig(proxy.kubeconfig()).start();
    exact_fit(&plane);
    wait_for_mid_burst(&plane);

    // The heir's view of pods stands still, with nothing to tell it so, while the leader binds more of them.
    proxy.inject(|request| {
        if request.is_watch() && request.path.ends_with("/pods") {
            Fault::Delay(Duration::from_secs(4))
        } else {
            Fault::Pass
        }
    });
    proxy.cut_watches();
    let seen = bound_nodes(&plane).len();
    wait_for("more bindings", || bound_nodes(&plane).len() >= (seen + 10).min(PODS));
    assert!(leader.terminate().success());
    let bound = bound_nodes(&plane).len();
    assert_fills_exactly(&plane);
    wait_for("the heir to lead", || leads(&heir));
    let bindings = proxy.requests().into_iter().filter(|request| request.path.ends_with("/binding"));
    assert!(bindings.unique_by(|request| request.path.clone()).count() <= PODS - bound);
}

fn asks_for_unbound_pods(request: &SeenRequest) -> bool {
    request.path.ends_with("/pods") && request.query == "fieldSelector=spec.nodeName%3D"
}

#[test]
fn pods_that_arrive_during_every_check_of_a_new_leader_do_not_hold_it_up() {
    let plane = ControlPlane::start();
    let proxy = FaultProxy::start(&plane);
    let late = Fault::DelayReply(Duration::from_secs(1));
    proxy.inject(move |request| if asks_for_unbound_pods(request) { late } else { Fault::Pass });
    plane.create(node("only"));
    let patient = json!({"leaderElection": {"leaseDuration": "1h"}});
    let scheduler = paced(&plane).config(patient).kubeconfig(proxy.kubeconfig()).spawn();
    wait_for("the check", || proxy.requests().iter().any(asks_for_unbound_pods));
    let mut names = (0..).map(|index| format!("p{index}"));
    wait_for("a binding while pods keep coming", || {
        sleep(Duration::from_millis(200));
        plane.create(pod(&names.next().unwrap()));
        plane.node_of("p0")
    });
    wait_for("every pod to be bound", || bound_nodes(&plane).len() == plane.pods().len());
    assert_eq!(scheduler.metric("plimsoll_leader_resignations_total"), Some(0.0));
}

#[test]
fn a_leader_that_cannot_act_says_so_and_gives_the_lease_up() {
    let plane = ControlPlane::start();
    let proxy = FaultProxy::start(&plane);
    plane.create(node("only"));
    let is_blocked = |it: &Plimsoll| it.metric("plimsoll_leader_blocked") == Some(1.0) && !it.is_ready() && !leads(it);
    let resignations = |replica: &Plimsoll| replica.metric("plimsoll_leader_resignations_total").unwrap();

    // It cannot finish taking over. Alone, it tries again.
    proxy.inject(|request| if asks_for_unbound_pods(request) { Fault::Status(500) } else { Fault::Pass });
    let first = paced(&plane).kubeconfig(proxy.kubeconfig()).spawn();
    wait_for("the leader to say that it is blocked", || is_blocked(&first));
    wait_for("it to resign", || resignations(&first) > 0.0);
    proxy.heal();
    wait_for("it to lead", || leads(&first) && first.is_ready());

    // It can renew the Lease, but no longer sees pods.
    let (standby, before) = (paced(&plane).start(), resignations(&first));
    proxy.inject(|request| if request.path.ends_with("/pods") { Fault::Disconnect } else { Fault::Pass });
    proxy.cut_watches();
    wait_for("the leader to say that it is blocked", || is_blocked(&first));
    plane.create(pod("web"));
    wait_until_bound(&plane, "web");
    wait_for("the standby to show that it leads", || leads(&standby));
    assert_eq!(resignations(&first), before + 1.0);
}

#[test]
fn a_port_alone_is_served_by_ipv4_and_ipv6() {
    let (plane, port) = (ControlPlane::start(), free_port());
    let _scheduler =
        plane.spawn(Command::new(env!("CARGO_BIN_EXE_plimsoll")).args(["run", &format!("--listen=:{port}")]));
    for host in ["127.0.0.1", "[::1]"] {
        wait_for(host, || http_get(&format!("http://{host}:{port}/healthz")));
    }
}

#[test]
fn a_burst_survives_a_restart_of_the_api_server() {
    let plane = ControlPlane::start();
    exact_fit(&plane);
    let mut scheduler = slow(&plane, 20).start();
    wait_for_mid_burst(&plane);
    plane.stop_api_server();
    wait_for("/readyz to fail", || !scheduler.is_ready());
    scheduler.wait_for_log("cannot watch pods at 127.0.0.1:");
    plane.start_api_server();
    assert_fills_exactly(&plane);
    wait_for("/readyz to pass", || scheduler.is_ready());
    scheduler.assert_running();
}

#[test]
fn a_burst_survives_lost_replies_lost_requests_and_throttling() {
    let plane = ControlPlane::start();
    let proxy = FaultProxy::start(&plane);
    let mut bindings = 0;
    proxy.inject(move |request| {
        bindings += usize::from(request.path.ends_with("/binding"));
        match bindings % 20 {
            _ if !request.path.ends_with("/binding") => Fault::Pass,
            0 | 10 => Fault::LoseReply,
            3 => Fault::Disconnect,
            7 => Fault::Throttle(1),
            13 => Fault::Status(500),
            17 => Fault::Status(403),
            _ => Fault::Pass,
        }
    });
    exact_fit(&plane);
    let _scheduler = plimsoll(&plane).stock().kubeconfig(proxy.kubeconfig()).start();
    assert_fills_exactly(&plane);
    let events =
        || plane.list("/apis/events.k8s.io/v1/events").into_iter().filter(|event| event["reason"] == "Scheduled");
    wait_for("an event for every pod", || events().count() == PODS);
}

#[test]
fn what_happened_during_an_expired_watch_is_found_by_a_new_list() {
    let plane = ControlPlane::start();
    let proxy = FaultProxy::start(&plane);
    plane.create_all(["a", "b"].map(|name| node(name).cpu("2")));
    plane.create(pod("deleted").cpu("2").on("a"));
    plane.create(pod("reused").cpu("2").on("b"));
    let scheduler = plimsoll(&plane).stock().kubeconfig(proxy.kubeconfig()).start();

    proxy.inject(|request| if request.path.ends_with("/pods") { Fault::Disconnect } else { Fault::Pass });
    proxy.cut_watches();
    wait_for("/readyz to fail", || !scheduler.is_ready());
    ["deleted", "reused"].iter().for_each(|name| remove_pod(&plane, name));
    plane.create(pod("theirs").cpu("2").spec(json!({"schedulerName": "other"})).on("b"));
    plane.create(pod("reused").cpu("2"));

    let mut expired = false;
    proxy.inject(move |request| {
        let is_first = request.is_watch() && request.path.ends_with("/pods") && !std::mem::replace(&mut expired, true);
        if is_first { Fault::Status(410) } else { Fault::Pass }
    });
    assert_eq!(wait_until_bound(&plane, "reused"), "a");
    plane.create(pod("extra").cpu("1"));
    wait_until_refused(&plane, "extra", "2 Insufficient cpu");
}

#[test]
fn a_binding_that_arrives_late_cannot_bind_a_namesake_and_its_room_is_given_back() {
    let plane = ControlPlane::start();
    let proxy = FaultProxy::start(&plane);
    plane.create(node("only").cpu("2"));
    proxy.inject(|request| {
        if request.path.ends_with("/slow/binding") { Fault::Delay(Duration::from_secs(2)) } else { Fault::Pass }
    });
    let scheduler = plimsoll(&plane).stock().kubeconfig(proxy.kubeconfig()).start();

    plane.create(pod("slow").cpu("2"));
    wait_for("the binding", || proxy.requests().iter().any(|request| request.path.ends_with("/slow/binding")));
    remove_pod(&plane, "slow");
    plane.create(pod("slow").cpu("3"));
    plane.create(pod("next").cpu("2"));
    assert_eq!(wait_until_bound(&plane, "next"), "only");
    wait_for("the refusal", || {
        scheduler.metric(r#"plimsoll_writes_total{kind="binding",result="failed"}"#) == Some(1.0)
    });
    assert_eq!(plane.node_of("slow"), None);
}

#[test]
fn missing_rights_are_named_and_nothing_is_decided_until_they_are_granted() {
    let plane = ControlPlane::start();
    plane.create(
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "weak", "namespace": "default"}}),
    );
    plane.create(node("only"));
    plane.create(pod("web"));
    let grant = |role: &str, resources: Value, groups: Value| {
        let rules = json!([{"apiGroups": groups, "resources": resources, "verbs": ["*"]}]);
        plane.create(json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": role}, "rules": rules}));
        plane.kubectl(&["create", "clusterrolebinding", role, "--clusterrole", role, "--serviceaccount=default:weak"]);
    };
    grant("placing", json!(["pods", "pods/binding", "nodes", "leases"]), json!(["", "coordination.k8s.io"]));
    let mut scheduler = plimsoll(&plane).stock().kubeconfig(&plane.kubeconfig_as("default", "weak")).spawn();
    scheduler.wait_for_log("cannot list services at 127.0.0.1:");
    holds_for(Duration::from_secs(1), "it waits", || !scheduler.is_ready() && plane.node_of("web").is_none());
    assert!(scheduler.page("/healthz").is_some());

    grant("everything", json!(["*"]), json!(["*"]));
    wait_until_bound(&plane, "web");
    wait_for("/readyz to pass", || scheduler.is_ready());
    scheduler.assert_running();
}
