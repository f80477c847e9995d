//! `plimsoll export-trace` against a real Prometheus.

use std::process::{Command, Output};
use std::time::Instant;

use plimsoll_sim::trace::Traces;
use plimsoll_testkit::{Prometheus, wait_for};

/// Every container burns half a core and holds 100 bytes.
fn page(seconds: f64) -> String {
    let containers = [
        r#"pod="web-7d9f8b6c5d-x2k4q",container="app""#,
        r#"pod="web-7d9f8b6c5d-x2k4q",container="app",scraped="twice""#,
        r#"pod="web-7d9f8b6c5d-x2k4q",container="""#,
        r#"pod="web-7d9f8b6c5d-x2k4q",container="POD""#,
        r#"pod="web-5c6b7f9d44-m8z7w",container="app""#,
        r#"pod="order-store-0",container="db""#,
        r#"pod="order-store-0",container="backup""#,
        r#"pod="debug-shell",container="sh""#,
    ];
    let lines = containers.map(|labels| {
        format!(
            "container_cpu_usage_seconds_total{{namespace=\"shop\",{labels}}} {}
container_memory_working_set_bytes{{namespace=\"shop\",{labels}}} 100
kube_pod_container_resource_requests{{namespace=\"shop\",resource=\"cpu\",{labels}}} 2
kube_pod_container_resource_requests{{namespace=\"shop\",resource=\"memory\",{labels}}} 400",
            1000.0 + seconds / 2.0
        )
    });
    lines.join("\n")
}

fn export(prometheus: &Prometheus, args: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
    command.args(["export-trace", "--days", "1", "--step", "5s", "--prometheus-address", prometheus.url()]);
    command.args(args).output().unwrap()
}

#[test]
fn an_exported_trace_has_each_workload_once_and_reads_back() {
    let (prometheus, start, dir) = (Prometheus::start(), Instant::now(), tempfile::tempdir().unwrap());
    wait_for("fifteen scrapes", || {
        prometheus.expose(&page(start.elapsed().as_secs_f64()));
        prometheus.query("count_over_time(container_memory_working_set_bytes[1m]) >= 15").pop()
    });
    let workloads = dir.path().join("workloads.csv");
    let output = export(&prometheus, &["--workloads", workloads.to_str().unwrap()]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let mut traces = Traces::default();
    traces.read("usage", output.stdout.as_slice()).unwrap();
    traces.read_file(&workloads).unwrap();
    assert!(traces.usage.keys().eq(["shop/debug-shell", "shop/order-store", "shop/web"]), "{traces:?}");
    let (_, web) = traces.usage["shop/web"].samples().last().unwrap();
    assert_eq!(web.memory_bytes, 200.0);
    assert!((0.6..1.4).contains(&web.cpu_cores), "{web:?}");
    let provision = |name: &str| (traces.provisions[name].replicas, traces.provisions[name].request.cpu_cores);
    assert_eq!([provision("shop/web"), provision("shop/order-store")], [(Some(2), 2.0), (Some(1), 4.0)]);

    let elsewhere = export(&prometheus, &["-n", "nothing-here"]);
    assert_eq!((elsewhere.status.code(), elsewhere.stdout.len()), (Some(1), 0));
    assert!(String::from_utf8_lossy(&elsewhere.stderr).contains("check that it scrapes the kubelets"));
}
