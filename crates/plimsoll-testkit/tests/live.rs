//! The stand-ins and the faults do what the tests that rely on them assume.

use std::io::{Read, Write};
use std::net::TcpStream;

use plimsoll_testkit::{
    ControlPlane, FakeKubelet, Fault, FaultProxy, MetricsApi, Prometheus, deployment, http_get, node, pod, wait_for,
};

/// Sends one request to the proxy, and returns the connection.
fn send(proxy: &FaultProxy, method: &str, path: &str) -> TcpStream {
    let mut stream = TcpStream::connect(proxy.url().trim_start_matches("http://")).unwrap();
    write!(stream, "{method} {path} HTTP/1.1\r\nhost: proxy\r\nconnection: close\r\n\r\n").unwrap();
    stream
}

fn rest_of(mut stream: TcpStream) -> String {
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

#[test]
fn the_proxy_injects_faults_and_the_data_outlives_a_restart() {
    let plane = ControlPlane::start();
    plane.create_all(["a", "b"].map(node));
    let proxy = FaultProxy::start(&plane);

    // With no version, a watch waits for the server's cache to reach etcd's latest revision, and an old etcd never tells
    // the cache of writes to other kinds. The server then ends the watch by itself.
    let mut watch = send(&proxy, "GET", "/api/v1/nodes?watch=true&resourceVersion=0");
    watch.read_exact(&mut [0; 600]).unwrap();
    proxy.cut_watches();
    let rest = rest_of(watch);
    assert!(!rest.ends_with("0\r\n\r\n"), "a cut watch has no last chunk: {rest}");

    proxy.inject(|_| Fault::Throttle(7));
    let reply = rest_of(send(&proxy, "DELETE", "/api/v1/nodes/a"));
    assert!(reply.starts_with("HTTP/1.1 429") && reply.contains("retry-after: 7"), "{reply}");
    proxy.inject(|request| if request.is_write() { Fault::LoseReply } else { Fault::Pass });
    assert_eq!(rest_of(send(&proxy, "DELETE", "/api/v1/nodes/b")), "");
    assert_eq!(proxy.requests().len(), 3);

    plane.restart_api_server();
    let exists = |name| http_get(&format!("{}/api/v1/nodes/{name}", proxy.url())).is_some();
    assert_eq!([exists("a"), exists("b")], [true, false]);
}

#[test]
fn the_stand_ins_satisfy_the_controller_manager_and_kubectl() {
    let plane = ControlPlane::with_manager();
    let _kubelet = FakeKubelet::start(&plane);
    plane.create(node("a"));
    plane.create(deployment(pod("web").cpu("1").on("a"), 2));
    let web = "/apis/apps/v1/namespaces/default/deployments/web";
    wait_for("ready replicas", || plane.get(web)["status"]["readyReplicas"] == 2);

    MetricsApi::install(&plane).set_pod(&plane.pods()[0], "250m", "64Mi");
    assert!(plane.kubectl(&["top", "pods"]).contains("250m"));

    plane.apply("apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: reader}");
    let reader = plane.kubeconfig_as("default", "reader");
    let identity = plane.kubectl(&["auth", "whoami", "--kubeconfig", reader.to_str().unwrap()]);
    assert!(identity.contains("system:serviceaccount:default:reader"), "{identity}");

    plane.delete(web);
    wait_for("the pods to go", || plane.pods().is_empty());
}

#[test]
fn prometheus_scrapes_what_the_test_exposes() {
    let prometheus = Prometheus::start();
    prometheus.expose(r#"load{instance="a"} 0.5"#);
    wait_for("a scrape", || prometheus.query(r#"load{instance="a"}"#) == [0.5]);
}
