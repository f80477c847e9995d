//! `plimsoll agent` against a real API server, on a cgroup tree of plain files.

use std::fs;
use std::process::Command;
use std::time::Duration;

use jiff::Timestamp;
use plimsoll_testkit::*;
use serde_json::{Value, json};

const GIB: u64 = 1 << 30;
const NODE: &str = "/api/v1/nodes/n1";
const CUSTOM_NODE: &str = "/apis/node.katalyst.kubewharf.io/v1alpha1/customnoderesources/n1";
const CUSTOM_NODE_CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: customnoderesources.node.katalyst.kubewharf.io}
spec:
  group: node.katalyst.kubewharf.io
  scope: Cluster
  names: {kind: CustomNodeResource, plural: customnoderesources}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";

/// A node of 4 CPUs and 32Gi, and its agent.
struct Scene {
    agent: Process,
    metrics_url: String,
    proxy: FaultProxy,
    host: FakeHost,
    plane: ControlPlane,
}

impl Scene {
    fn start(driver: CgroupDriver) -> Self {
        let (plane, host) = (ControlPlane::start(), FakeHost::new(driver));
        plane.create(node("n1"));
        let (proxy, listen) = (FaultProxy::start(&plane), format!("127.0.0.1:{}", free_port()));
        let agent = Process::spawn(
            Command::new(env!("CARGO_BIN_EXE_plimsoll"))
                .env("KUBECONFIG", plane.demoted(proxy.kubeconfig(), &plane.agent_token("n1")))
                .args(["agent", "--node-name=n1", "--enable-reclaim", "--listen", &listen])
                .args(["--headroom-reporter-sync-period=1s", "--headroom-reporter-sliding-window-time=2s"])
                .args(["--headroom-reporter-sliding-window-max-step=memory=32Gi"])
                .args(host.flags()),
        );
        Self { agent, metrics_url: format!("http://{listen}/metrics"), proxy, host, plane }
    }

    /// Binds a pod to the node, and gives it a cgroup as a kubelet would.
    fn run(&self, pod: PodBuilder) -> FakeCgroup {
        let pod = self.plane.create(pod.on("n1"));
        let [uid, name, class] = [&pod["metadata"]["uid"], &pod["metadata"]["name"], &pod["status"]["qosClass"]]
            .map(|field| field.as_str().unwrap());
        let status = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
        self.plane.patch(&format!("/api/v1/namespaces/default/pods/{name}/status"), status);
        self.host.add_pod(uid, class)
    }

    #[track_caller]
    fn wait_for_offer(&self, millicores: u32) {
        wait_for(&format!("an offer of {millicores}m"), || self.plane.offered_millicores("n1") == millicores);
    }

    fn annotate(&self, key: &str, value: Value) {
        self.plane.patch(NODE, json!({"metadata": {"annotations": {key: value}}}));
    }

    fn expiry(&self) -> Option<Timestamp> {
        self.plane.node("n1")["metadata"]["annotations"]["plimsoll.dev/offer-expires"].as_str()?.parse().ok()
    }

    fn is_terminating(&self, pod: &str) -> bool {
        self.plane.pod(pod).unwrap()["metadata"]["deletionTimestamp"].is_string()
    }
}

#[test]
fn an_offer_is_published_kept_fresh_changed_at_run_time_and_withdrawn() {
    let mut scene = Scene::start(CgroupDriver::Systemd);
    scene.plane.apply(CUSTOM_NODE_CRD);
    scene.run(pod("web").cpu("3").memory("24Gi"));
    scene.wait_for_offer(3600);
    let first = scene.expiry().unwrap();
    assert!(first <= Timestamp::now() + Duration::from_secs(4));
    wait_for("a later expiry", || scene.expiry() > Some(first));
    let mirrored = || scene.plane.find(CUSTOM_NODE).unwrap_or_default()["status"]["resources"]["allocatable"].take();
    wait_for("the CustomNodeResource", || mirrored()[LENT_CPU] == "3600");
    let gauge = r#"headroom_report_result{resourceName="cpu"} 3600"#;
    wait_for("the gauge", || http_get(&scene.metrics_url).is_some_and(|page| page.contains(gauge)));

    scene.annotate("plimsoll.dev/reserved-resource-for-report", json!("cpu=1"));
    scene.wait_for_offer(2600);
    scene.annotate("plimsoll.dev/reserved-resource-for-report", json!("cpu=lots"));
    scene.agent.wait_for_log("plimsoll.dev/reserved-resource-for-report: \"lots\" is not a quantity");
    scene.plane.patch(&format!("{NODE}/status"), json!({"status": {"allocatable": {LENT_CPU: "9"}}}));
    scene.wait_for_offer(2600);

    let controllers = scene.host.cgroup_root().join("cgroup.controllers");
    fs::remove_file(&controllers).unwrap();
    scene.agent.wait_for_log("cgroup v1 is not supported");
    scene.wait_for_offer(0);
    fs::write(&controllers, "cpu memory").unwrap();
    scene.wait_for_offer(2600);

    assert!(scene.agent.terminate().success());
    assert_eq!(scene.plane.node("n1")["status"]["allocatable"][LENT_MEMORY], "0");
    assert_eq!((scene.plane.offered_millicores("n1"), scene.expiry()), (0, None));
    assert_eq!(scene.plane.get(CUSTOM_NODE)["status"]["resources"]["capacity"][LENT_CPU], "0");
    for write in scene.proxy.requests().iter().filter(|request| request.is_write()) {
        assert!([NODE, CUSTOM_NODE].iter().any(|own| write.path.starts_with(own)), "{write:?}");
    }
}

#[test]
fn borrowers_alone_are_confined_and_are_killed_when_they_cannot_be_evicted() {
    let scene = Scene::start(CgroupDriver::Cgroupfs);
    scene.plane.create_priority_class("high", 10);
    let web = scene.run(pod("web").cpu("3").memory("30Gi"));
    let bystander = scene.run(pod("bystander"));
    let [low, guarded, high] = [
        borrower("low", 500, "8Gi"),
        borrower("guarded", 500, "8Gi").label("app", "guarded"),
        borrower("high", 1000, "8Gi").priority_class("high"),
    ]
    .map(|borrower| scene.run(borrower));
    scene.plane.kubectl(&["create", "pdb", "guarded", "--selector=app=guarded", "--min-available=1"]);
    let limits = |cgroup: &FakeCgroup| ["cpu.max", "cpu.idle", "memory.max"].map(|file| cgroup.read(file));
    wait_for("the limits", || limits(&high) == ["100000 100000", "1", "8589934592"]);
    high.write("cpu.max", "max 100000");
    wait_for("the limits to be put back", || limits(&high)[0] == "100000 100000");
    for (cgroup, gib) in [(&low, 8), (&guarded, 7), (&high, 8)] {
        cgroup.set_memory(gib * GIB, 0, 0);
    }

    // 28.8Gi may be used, so each 7Gi more for the service costs one borrower.
    web.set_memory(7 * GIB, 0, 0);
    wait_for("the first eviction", || scene.is_terminating("low"));
    assert_eq!([guarded.read("cgroup.kill"), high.read("cgroup.kill")], ["", ""]);

    web.set_memory(14 * GIB, 0, 0);
    wait_for("a kill, since the budget refuses", || guarded.read("cgroup.kill") == "1");
    guarded.set_memory(0, 0, 0);
    wait_for("a cap", || limits(&guarded) == ["1000 100000", "1", "16777216"]);
    assert!(!scene.is_terminating("guarded") && !scene.is_terminating("high"));

    scene.plane.kubectl(&["delete", "pdb", "guarded"]);
    scene.proxy.inject(|_| Fault::Disconnect);
    scene.proxy.cut_watches();
    web.set_memory(21 * GIB, 0, 0);
    wait_for("a kill, since the API server is down", || high.read("cgroup.kill") == "1");
    scene.proxy.heal();
    wait_for("the evictions to be made up", || scene.is_terminating("guarded") && scene.is_terminating("high"));

    for untouched in [web, bystander, scene.host.cgroup(&["kubepods", "besteffort"]), scene.host.kubepods()] {
        assert_eq!(
            (limits(&untouched), untouched.read("cgroup.kill")),
            (["max 100000", "0", "max"].map(String::from), String::new())
        );
    }
}
