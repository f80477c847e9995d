//! Resource claims on a real API server, with kube-controller-manager making and releasing them. No driver runs, so
//! the tests publish the slices.

use itertools::Itertools;
use plimsoll_testkit::devices::{DRIVER, claim, class, gpus, selectors, slice, template, wanting};
use plimsoll_testkit::{ControlPlane, Fault, FaultProxy, holds_for, merged, node, pod, wait_for};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::time::Duration;

use crate::parity::kube_scheduler;
use crate::support::{condition, items, plimsoll, remove_pod, wait_until_bound, wait_until_refused};

const CLAIMS: &str = "/apis/resource.k8s.io/v1/resourceclaims";

/// Each allocated device, once for each time that it is.
fn allocated(plane: &ControlPlane) -> Vec<String> {
    let claims = plane.list(CLAIMS);
    let results = claims.iter().flat_map(|claim| items(&claim["status"]["allocation"]["devices"]["results"]));
    results.map(|result| format!("{}/{}", result["pool"], result["device"])).sorted().collect()
}

/// Whether every allocation is reserved for just one pod, which is bound to the devices' node.
fn has_no_leak(plane: &ControlPlane) -> bool {
    plane.list(CLAIMS).iter().filter(|claim| !claim["status"]["allocation"].is_null()).all(|claim| {
        let (status, pods) = (&claim["status"], items(&claim["status"]["reservedFor"]).collect_vec());
        let pool = status["allocation"]["devices"]["results"][0]["pool"].as_str();
        pods.len() == 1 && plane.node_of(pods[0]["name"].as_str().unwrap()).as_deref() == pool
    })
}

#[test]
fn claims_get_what_kube_scheduler_gives_them_or_its_reason() {
    let plane = ControlPlane::with_manager();
    let opaque = |key: &str| json!({"opaque": {"driver": DRIVER, "parameters": {key: true}}});
    plane.create(merged(class(), json!({"spec": {"config": [opaque("ofClass")]}})));
    let model = |name: &str| json!({"name": name, "deviceClassName": "gpu", "selectors": selectors(&format!("gpu.model == '{name}'"))});
    let selecting = |expression| wanting(json!({"selectors": selectors(expression)}));
    let pair =
        merged(wanting(json!({"count": 2})), json!({"constraints": [{"matchAttribute": format!("{DRIVER}/root")}]}));
    let fallback = json!({
        "requests": [{"name": "gpu", "firstAvailable": [model("h100"), model("l4")]}],
        "config": [merged(opaque("passedOver"), json!({"requests": ["gpu/h100"]})), opaque("ofClaim")],
    });
    let cases = [
        ("fallback", fallback),
        ("pair", pair),
        (
            "roomy",
            selecting("device.capacity['gpu.example.com'].memory.isGreaterThan(quantity('80G')) && gpu.root > 0"),
        ),
        (
            "all",
            wanting(json!({"allocationMode": "All", "selectors": selectors("gpu.model.upperAscii().matches('^L')")})),
        ),
        ("many", wanting(json!({"count": 5}))),
        ("unknown", wanting(json!({"deviceClassName": "tpu"}))),
        ("typo", selecting("gpu.modle == 'l4'")),
    ];
    // Each scheduler has a node for each case, with the same first device taken.
    for (scheduler, (case, devices)) in ["stock", "plimsoll"].into_iter().cartesian_product(&cases) {
        let name = format!("{scheduler}-{case}");
        let mut cards = gpus(4, "l4");
        cards.remove(0);
        let spec = json!({"schedulerName": scheduler, "nodeSelector": {"case": name}});
        plane.create_all([
            node(&name).label("case", &name).into(),
            slice(&name, cards),
            template(&name, devices.clone()),
        ]);
        plane.create(pod(&name).claim_from(&name).spec(spec));
    }
    let _stock = kube_scheduler(&plane, &json!({"schedulerName": "stock"}), &[]);
    let _plimsoll = plimsoll(&plane).stock().start();

    let outcome = |name: &str| {
        let pod = plane.pod(name)?;
        let scheduled = condition(&pod, "PodScheduled")?;
        let own = pod["status"]["resourceClaimStatuses"][0]["resourceClaimName"].as_str()?;
        let mut claim = plane.get(&format!("/apis/resource.k8s.io/v1/namespaces/default/resourceclaims/{own}"));
        let is_reserved = claim["status"]["reservedFor"]
            == json!([{"resource": "pods", "name": name, "uid": pod["metadata"]["uid"]}]);
        let why = scheduled["message"].as_str().unwrap_or_default().split(". ").next()?.replace(own, "CLAIM");
        let all = json!([
            scheduled["reason"],
            why,
            is_reserved,
            claim["metadata"]["finalizers"],
            claim["status"]["allocation"].take()
        ]);
        Some(all.to_string().replace(name, "NAME"))
    };
    for (case, _) in cases {
        let [stock, own] = ["stock", "plimsoll"].map(|it| wait_for("a verdict", || outcome(&format!("{it}-{case}"))));
        assert_eq!(own, stock, "{case}");
    }
}

#[test]
fn a_device_is_preempted_and_a_refused_binding_gives_it_back() {
    let plane = ControlPlane::with_manager();
    plane.create_priority_class("urgent", 100);
    plane.create_all([node("n").into(), class(), slice("n", gpus(1, "l4")), template("one", wanting(json!({})))]);
    let proxy = FaultProxy::start(&plane);
    let _plimsoll = plimsoll(&plane).kubeconfig(proxy.kubeconfig()).start();
    plane.create(pod("lesser").claim_from("one"));
    wait_until_bound(&plane, "lesser");

    proxy.inject(|request| if request.path.ends_with("/binding") { Fault::Status(403) } else { Fault::Pass });
    plane.create(claim("own", wanting(json!({}))));
    plane.create(pod("urgent").claim("own").priority_class("urgent"));
    wait_for("the victim to be deleted", || plane.pod("lesser").unwrap()["metadata"]["deletionTimestamp"].is_string());
    remove_pod(&plane, "lesser");
    wait_until_refused(&plane, "urgent", "cannot create pods/binding");
    wait_for("the claim to be as it was", || {
        let claim = plane.get("/apis/resource.k8s.io/v1/namespaces/default/resourceclaims/own");
        claim["status"] == json!({}) && claim["metadata"]["finalizers"].is_null()
    });
    proxy.heal();
    wait_until_bound(&plane, "urgent");
    assert!(allocated(&plane).len() == 1 && has_no_leak(&plane));
}

#[test]
fn a_leader_that_is_killed_among_claim_writes_leaves_no_device_allocated_twice_or_leaked() {
    const DELAY: Duration = Duration::from_secs(12);
    let plane = ControlPlane::with_manager();
    plane.create_priority_class("urgent", 100);
    plane.create_all([class(), template("one", wanting(json!({})))]);
    plane.create_all(["a", "b", "c"].into_iter().flat_map(|name| [node(name).into(), slice(name, gpus(4, "l4"))]));
    let election = json!({"leaderElection": {"leaderElect": true, "leaseDuration": "4s", "renewDeadline": "3s", "retryPeriod": "500ms"}});
    let proxy = FaultProxy::start(&plane);
    let mut leader = plimsoll(&plane).config(election.clone()).kubeconfig(proxy.kubeconfig()).start();
    leader.wait_for_log("leading");
    let successor = plimsoll(&plane).config(election).start();

    // Of the allocations, some land, some lose their reply, and some are still on their way after the take-over.
    let mut fates = [Fault::Pass, Fault::LoseReply, Fault::Delay(DELAY)].into_iter().cycle();
    proxy.inject(move |request| match &request.path {
        path if path.ends_with("/binding") => Fault::Disconnect,
        path if path.contains("/resourceclaims/") && path.ends_with("/status") => fates.next().unwrap(),
        _ => Fault::Pass,
    });
    plane.create_all((0..12).map(|index| pod(&format!("p{index}")).claim_from("one")));
    let allocating = || proxy.requests().into_iter().filter(|it| it.body["status"]["allocation"].is_object());
    wait_for("every allocation to be sent", || allocating().map(|it| it.path).unique().count() == 12);
    // Frozen before it is killed, since the proxy would drop the requests of a closed connection.
    leader.pause();
    // These come first, and so take the very devices that the delayed writes name.
    let never = json!({"preemptionPolicy": "Never"});
    plane.create(merged(plimsoll_testkit::priority_class("patient", 50), never));
    let patient = |index| pod(&format!("q{index}")).claim_from("one").priority_class("patient");
    wait_for("the class to be known", || plane.admits(patient(0)));
    plane.create_all((0..4).map(patient));
    successor.wait_for_log("leading");
    holds_for(DELAY, "no device is allocated twice", || allocated(&plane).iter().all_unique());
    leader.kill();

    let bound = || plane.pods().iter().filter_map(|pod| pod["spec"]["nodeName"].as_str().map(String::from)).counts();
    let full = BTreeMap::from(["a", "b", "c"].map(|name| (name.to_owned(), 4)));
    wait_for("every device to have a bound pod", || BTreeMap::from_iter(bound()) == full && has_no_leak(&plane));
    assert_eq!(allocated(&plane).into_iter().unique().count(), 12);
    plane.pods().iter().for_each(|pod: &Value| remove_pod(&plane, pod["metadata"]["name"].as_str().unwrap()));
    wait_for("every device to be free", || allocated(&plane).is_empty());
}

#[test]
fn claims_whose_configuration_no_patch_leaves_intact_are_fenced_allocated_and_shared() {
    let plane = ControlPlane::start();
    plane.create_all([node("n").into(), class(), slice("n", gpus(3, "l4"))]);
    let opaque = json!({"driver": DRIVER, "parameters": "SPACED"});
    let configured = |name| claim(name, merged(wanting(json!({})), json!({"config": [{"opaque": opaque}]})));
    let send = |verb: &str, path: &str, object: Value| {
        let file = plane.write("claim.json", object.to_string().replace(r#""SPACED""#, r#"{"b": 1, "a": 2}"#));
        plane.kubectl(&[verb, "--raw", path, "-f", file.to_str().unwrap()]);
    };
    let all = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";
    let protected = json!({"metadata": {"finalizers": ["resource.kubernetes.io/delete-protection"]}});
    for claim in [configured("fresh"), merged(configured("fenced"), protected), configured("shared")] {
        send("create", all, claim);
    }
    let results = [json!({"request": "gpu", "driver": DRIVER, "pool": "n", "device": "gpu-0"})];
    let allocation = json!({"devices": {"results": results, "config": [{"source": "FromClaim", "opaque": opaque}]}});
    let shared = merged(plane.get(&format!("{all}/shared")), json!({"status": {"allocation": allocation}}));
    send("replace", &format!("{all}/shared/status"), shared);

    let _plimsoll = plimsoll(&plane).start();
    for name in ["fresh", "fenced", "shared"] {
        plane.create(pod(name).claim(name));
        wait_until_bound(&plane, name);
    }
    assert!(allocated(&plane).iter().all_unique() && has_no_leak(&plane));
    assert!(plane.get(&format!("{all}/fenced"))["metadata"]["annotations"]["plimsoll.dev/fenced-at"].is_string());
}
