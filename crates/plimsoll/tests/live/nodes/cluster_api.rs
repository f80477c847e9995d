//! Custom resources shaped like Cluster API's, and a controller that turns replicas into Machines and Nodes.

use plimsoll_testkit::{Api, ControlPlane, merged, node};
use serde_json::{Value, json};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub(crate) const GROUP: &str = "MachineDeployment/default/workers";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";

/// The controller runs until this is dropped.
pub(crate) struct Cloud(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

pub(super) fn collection(version: &str, plural: &str) -> String {
    format!("/apis/cluster.x-k8s.io/{version}/namespaces/default/{plural}")
}

pub(super) fn replicas(api: &Api, version: &str) -> u64 {
    api.get(&(collection(version, "machinedeployments") + "/workers"))["spec"]["replicas"].as_u64().unwrap()
}

pub(super) fn object(version: &str, kind: &str, name: &str, owner: Option<&Value>) -> Value {
    let reference = |owner: &Value| json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]});
    json!({
        "apiVersion": format!("cluster.x-k8s.io/{version}"), "kind": kind, "spec": {"clusterName": "test"},
        "metadata": {"name": name, "namespace": "default", "ownerReferences": Vec::from_iter(owner.map(reference))},
    })
}

impl Cloud {
    /// One MachineDeployment at zero replicas, whose size only its infrastructure template tells.
    pub(crate) fn start(plane: &ControlPlane, version: &'static str) -> Self {
        ["MachineDeployment", "MachineSet", "Machine"]
            .iter()
            .for_each(|kind| plane.define("cluster.x-k8s.io", version, kind));
        plane.define(INFRASTRUCTURE, version, "TestMachineTemplate");
        plane.create(json!({
            "apiVersion": format!("{INFRASTRUCTURE}/{version}"), "kind": "TestMachineTemplate",
            "metadata": {"name": "medium", "namespace": "default"},
            "spec": {"template": {"spec": {}}}, "status": {"capacity": {"cpu": 4, "memory": "32Gi"}},
        }));
        let api_of = match version {
            "v1beta1" => json!({"apiVersion": format!("{INFRASTRUCTURE}/{version}")}),
            _ => json!({"apiGroup": INFRASTRUCTURE}),
        };
        let reference = merged(api_of, json!({"kind": "TestMachineTemplate", "name": "medium"}));
        let deployment = plane.create(merged(
            object(version, "MachineDeployment", "workers", None),
            json!({
                "metadata": {"annotations": {"cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": "5"}},
                "spec": {"replicas": 0, "template": {"spec": {"infrastructureRef": reference}}},
            }),
        ));
        let set = plane.create(object(version, "MachineSet", "workers-1", Some(&deployment)));

        let (api, (stop, stopped)) = (Api::clone(plane), mpsc::channel());
        let thread = thread::spawn(move || {
            let mut made = 0..;
            while stopped.recv_timeout(Duration::from_millis(200)) == Err(RecvTimeoutError::Timeout) {
                reconcile(&api, version, &set, &mut made);
            }
        });
        Self(Some((stop, thread)))
    }
}

/// Unlike a MachineSet it deletes only marked Machines, so lowering the replicas with no mark never ends.
fn reconcile(api: &Api, version: &str, set: &Value, made: &mut impl Iterator<Item = u32>) {
    let (wanted, mut machines) = (replicas(api, version) as usize, api.list(&collection(version, "machines")));
    machines.retain(|machine| machine["spec"]["clusterName"] == "test");
    for number in made.take(wanted.saturating_sub(machines.len())) {
        let (machine, host) = (format!("machine-{number}"), format!("node-{number}"));
        api.create(merged(
            object(version, "Machine", &machine, Some(set)),
            json!({"spec": {"providerID": format!("test:///{number}")}}),
        ));
        api.create(node(&host).with(json!({"spec": {"providerID": format!("test://zone-a/{number}")}})));
    }
    let marked = machines
        .iter()
        .filter(|machine| !machine["metadata"]["annotations"]["cluster.x-k8s.io/delete-machine"].is_null());
    for machine in marked.take(machines.len().saturating_sub(wanted)) {
        let name = machine["metadata"]["name"].as_str().unwrap();
        api.delete(&format!("/api/v1/nodes/{}", name.replace("machine", "node")));
        api.delete(&format!("{}/{name}", collection(version, "machines")));
    }
}

impl Drop for Cloud {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
