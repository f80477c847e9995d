//! `plimsoll agent` beside a real kubelet, with `plimsoll run` as the scheduler.

use std::process::Command;
use std::time::Duration;

use plimsoll_testkit::*;
use serde_json::{Value, json};

const PLIMSOLL: &str = env!("CARGO_BIN_EXE_plimsoll");
const AGENT: &str = "plimsoll agent --node-name real --enable-reclaim --kubelet-config-file /etc/kubelet.json \
                     --headroom-reporter-sync-period 2s --headroom-reporter-sliding-window-time 8s";
/// Idle; then busy on two cores while `surge` exists; then, once `grow` does, 200M more each second up to 2.2G.
const SERVICE: &str = "
    until [ -e /signals/surge ]; do sleep 1; done
    for core in 1 2; do while [ -e /signals/surge ]; do :; done & done
    until [ -e /signals/grow ]; do sleep 1; done
    for step in $(seq 11); do dd if=/dev/zero bs=200M count=1 | sleep 86400 & sleep 1; done
    wait";
const MIB: u64 = 1 << 20;

/// Booting takes longer than either part, so they share a node.
#[test]
fn the_agent_describes_the_numa_zones_lends_what_is_idle_and_takes_it_back() {
    let plane = ControlPlane::start();
    plane.apply(&String::from_utf8(Command::new(PLIMSOLL).arg("crds").output().unwrap().stdout).unwrap());
    let kubelet = json!({
        "cpuManagerPolicy": "static", "reservedSystemCPUs": "0", "topologyManagerPolicy": "single-numa-node",
    });
    let node =
        RealNode::start(&plane, RealNodeOptions { programs: vec![PLIMSOLL.into()], kubelet, ..Default::default() });
    let token = plane.agent_token("real");
    node.run(&format!(r#"sed 's/"token":"[^"]*"/"token":"{token}"/' $KUBECONFIG >/etc/agent.kubeconfig"#));
    let agent = node.spawn("agent", &format!("{AGENT} --kubeconfig /etc/agent.kubeconfig"));
    wait_for("the topology", || free_cpus(&plane) == ["1", "2"]);
    let account = plane.demoted(plane.kubeconfig(), &plane.controller_token(&json!({"workloads": {"enabled": false}})));
    let _scheduler = plane.spawn(Command::new(PLIMSOLL).env("KUBECONFIG", account).args([
        "run",
        "--controllers=scheduler",
        "--listen=127.0.0.1:0",
    ]));

    a_pod_that_fits_no_zone_stays_pending(&plane);
    headroom_is_lent_and_taken_back(&plane, &node);

    wait_for("an offer again", || plane.offered_millicores("real") > 0);
    node.run(&format!("kill {agent}"));
    wait_for("the withdrawal", || node.run("cat /var/log/agent.out").contains("withdrew the offer"));
    assert_eq!(plane.offered_millicores("real"), 0);
}

fn free_cpus(plane: &ControlPlane) -> Vec<Value> {
    let topology = plane.find("/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies/real").unwrap_or_default();
    topology["zones"].as_array().into_iter().flatten().map(|zone| zone["resources"][0]["available"].clone()).collect()
}

fn a_pod_that_fits_no_zone_stays_pending(plane: &ControlPlane) {
    let guaranteed = |name, cpus| pod(name).resource("cpu", cpus).resource("memory", "64Mi");
    // The node has three free CPUs, but in two zones.
    plane.create(guaranteed("misfit", "3"));
    let verdict =
        wait_for("a verdict", || plane.pod("misfit")?["status"]["conditions"][0]["message"].as_str().map(String::from));
    assert!(verdict.contains("cannot align container"), "{verdict}");

    plane.create(guaranteed("aligned", "2"));
    wait_for("the aligned pod to run", || plane.is_running("aligned"));
    wait_for("its zone to be full", || free_cpus(plane) == ["1", "0"]);
    assert_eq!((plane.node_of("misfit"), &plane.pod("misfit").unwrap()["status"]["phase"]), (None, &json!("Pending")));

    // The kubelet agrees: put there by hand, a pod that fits no zone is rejected.
    plane.delete("/api/v1/namespaces/default/pods/misfit");
    plane.delete("/api/v1/namespaces/default/pods/aligned");
    wait_for("the zone to be free", || plane.pod("aligned").is_none() && free_cpus(plane) == ["1", "2"]);
    plane.create(guaranteed("forced", "3").on("real"));
    wait_for("the rejection", || plane.pod("forced").unwrap()["status"]["reason"] == "TopologyAffinityError");
}

fn headroom_is_lent_and_taken_back(plane: &ControlPlane, node: &RealNode) {
    let web = plane.create(pod("web").cpu("2900m").memory("3Gi").host_path("/signals").script(SERVICE));
    wait_for("the service to run", || plane.is_running("web"));
    wait_for("an offer of its unused request", || plane.offered_millicores("real") >= 1500);

    let job =
        plane.run_borrower(&borrower("job", 1000, "2Gi").script("dd if=/dev/zero bs=1700M count=1 | sleep 86400"));
    let limits = || ["cpu.max", "cpu.idle", "memory.max"].map(|file| node.read_cgroup(&job, file));
    wait_for("its limits", || limits() == ["100000 100000", "1", "2147483648"]);
    assert_eq!(
        node.run("cd /sys/fs/cgroup/kubepods/besteffort; cat cpu.max cpu.idle memory.max"),
        "max 100000\n0\nmax"
    );
    let memory = |pod| node.read_cgroup(pod, "memory.current").parse::<u64>().unwrap();
    wait_within(Duration::from_secs(240), "the borrower to fill its memory", || memory(&job) > 1700 * MIB);

    wait_for("the offer to be whole again", || plane.offered_millicores("real") >= 1500);
    node.run("touch /signals/surge");
    wait_for("the surge to shrink the offer", || plane.offered_millicores("real") < 800);
    assert!(plane.is_running("job"), "a surge of CPU only throttles");

    // Together they would need more than the machine has.
    node.run("rm /signals/surge; touch /signals/grow");
    wait_for("the borrower to go", || plane.pod("job").is_none());
    wait_within(Duration::from_secs(240), "the service to have all its memory", || memory(&web) > 2200 * MIB);
    assert!(node.run("cat /var/log/agent.out").contains("reason=MemoryPressure"));
    assert!(node.read_cgroup(&web, "memory.events").contains("oom_kill 0"));
    assert_eq!(plane.pod("web").unwrap()["status"]["containerStatuses"][0]["restartCount"], 0);
}
