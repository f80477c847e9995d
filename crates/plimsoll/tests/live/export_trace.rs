//! `plimsoll export-trace` against a real Prometheus.

use std::process::{Command, Output};

use itertools::Itertools;
use plimsoll_sim::trace::Traces;
use plimsoll_testkit::{Past, Prometheus, PrometheusOptions, generated_name};

/// A container that burns half a core, holds 100 bytes, and asks for 2 cores and 400 bytes.
fn run_container(past: &mut Past, labels: &str) {
    let labels = format!(r#"namespace="shop",{labels}"#);
    past.container(&labels, 0.5, 100.0);
    for (resource, amount) in [("cpu", 2.0), ("memory", 400.0)] {
        past.gauge("kube_pod_container_resource_requests", &format!(r#"{labels},resource="{resource}""#), amount);
    }
}

fn serving(past: Past) -> Prometheus {
    Prometheus::with(&PrometheusOptions { past, ..PrometheusOptions::default() })
}

fn export(prometheus: &Prometheus) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
    command.args(["export-trace", "--days", "1", "--prometheus-address", prometheus.url()]);
    command
}

#[track_caller]
fn traces(export: &mut Command) -> Traces {
    let workloads = tempfile::NamedTempFile::new().unwrap();
    let Output { status, stdout, stderr } = export.arg("--workloads").arg(workloads.path()).output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    let mut traces = Traces::default();
    traces.read("usage", stdout.as_slice()).unwrap();
    traces.read_file(workloads.path()).unwrap();
    traces
}

/// What a command says when it fails with this code, having printed no trace.
#[track_caller]
fn refusal(export: &mut Command, code: i32) -> String {
    let output = export.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr).split_whitespace().filter(|&word| word != "│").join(" ");
    assert_eq!((output.status.code(), output.stdout.len()), (Some(code), 0), "{message}");
    message
}

fn memory(traces: &Traces, workload: &str) -> f64 {
    traces.usage[workload].samples().last().unwrap().1.memory_bytes
}

#[test]
fn an_exported_trace_has_each_workload_once_and_reads_back() {
    let mut past = Past::of_minutes(30);
    for labels in [
        r#"pod="web-7d9f8b6c5d-x2k4q",container="app""#,
        r#"pod="web-7d9f8b6c5d-x2k4q",container="app",scraped="twice""#,
        r#"pod="web-7d9f8b6c5d-x2k4q",container="""#,
        r#"pod="web-7d9f8b6c5d-x2k4q",container="POD""#,
        r#"pod="web-5c6b7f9d44-m8z7w",container="app""#,
        r#"pod="order-store-0",container="db""#,
        r#"pod="order-store-0",container="backup""#,
        r#"pod="debug-shell",container="sh""#,
    ] {
        run_container(&mut past, labels);
    }
    let prometheus = serving(past);
    let traces = traces(&mut export(&prometheus));
    assert!(traces.usage.keys().eq(["shop/debug-shell", "shop/order-store", "shop/web"]), "{traces:?}");
    let (_, web) = traces.usage["shop/web"].samples().last().unwrap();
    assert_eq!((web.cpu_cores, web.memory_bytes), (1.0, 200.0));
    let provision = |name: &str| (traces.provisions[name].replicas, traces.provisions[name].request.cpu_cores);
    assert_eq!([provision("shop/web"), provision("shop/order-store")], [(Some(2), 2.0), (Some(1), 4.0)]);

    let message = refusal(export(&prometheus).args(["-n", "nothing-here"]), 1);
    assert!(message.contains("check that it scrapes the kubelets"), "{message}");
}

#[test]
fn a_workload_with_a_name_of_any_length_stays_whole() {
    let name = |first: &str, length| format!("{first}{length}-{}", "a".repeat(80))[..length].to_owned();
    let (mut past, mut expected) = (Past::of_minutes(15), Vec::new());
    let mut run_pods = |kind: &str, owners: [String; 2], is_recorded: bool| {
        for (owner, random) in owners.iter().zip(["x2k4q", "m8z7w"]) {
            // Twins differ past the cut, so only their random parts tell their pods apart.
            let random = if owner.contains("-twin") { random.replace(['x', 'm'], "b") } else { random.into() };
            let pod = generated_name(owner, &random);
            run_container(&mut past, &format!(r#"pod="{pod}",container="app""#));
            if is_recorded {
                let labels = format!(r#"namespace="shop",pod="{pod}",owner_kind="{kind}",owner_name="{owner}""#);
                past.gauge("kube_pod_owner", &labels, 1.0);
            }
        }
    };
    let replica_sets = |name: &str| ["7d9f8b6c5d", "5c6b7f9d4"].map(|hash| format!("{name}-{hash}"));
    for length in 45..=63 {
        let [deployment, daemon, recorded] = ["deployment", "daemon", "recorded"].map(|first| name(first, length));
        run_pods("ReplicaSet", replica_sets(&deployment), false);
        run_pods("DaemonSet", [daemon.clone(), daemon.clone()], false);
        run_pods("ReplicaSet", replica_sets(&recorded), true);
        // Without kube-state-metrics, nothing knows more of a name than its pods' names hold.
        expected.extend([&deployment[..length.min(58)], &daemon[..length.min(58)], &recorded].map(str::to_owned));
    }
    for length in 47..=52 {
        let cron_job = name("cron", length);
        run_pods("Job", ["29123456", "29223457"].map(|time| format!("{cron_job}-{time}")), length % 2 == 0);
        expected.push(cron_job);
    }
    let twin = format!("{}-twin", name("recorded", 60));
    run_pods("ReplicaSet", replica_sets(&twin), true);
    expected.push(twin);

    let traces = traces(&mut export(&serving(past)));
    let expected = expected.iter().map(|name| format!("shop/{name}")).sorted().collect_vec();
    assert_eq!(traces.usage.keys().map(ToString::to_string).collect_vec(), expected);
    for name in expected {
        assert_eq!((memory(&traces, &name), traces.provisions[&*name].replicas), (200.0, Some(2)), "{name}");
    }
}

#[test]
fn a_pod_has_a_limit_only_if_each_of_its_containers_has() {
    let mut past = Past::of_minutes(15);
    let declare = |past: &mut Past, metric: &str, pod: &str, container: &str, resource: &str, amount| {
        let labels = format!(r#"namespace="shop",pod="{pod}",container="{container}",resource="{resource}""#);
        past.gauge(&format!("kube_pod_{metric}"), &labels, amount);
    };
    for container in ["app", "proxy"] {
        run_container(&mut past, &format!(r#"pod="meshed-0",container="{container}""#));
        declare(&mut past, "container_resource_limits", "meshed-0", container, "memory", 500.0);
    }
    declare(&mut past, "container_resource_limits", "meshed-0", "proxy", "cpu", 8.0);

    run_container(&mut past, r#"pod="native-0",container="app""#);
    past.container(r#"namespace="shop",pod="native-0",container="proxy""#, 0.1, 10.0);
    declare(&mut past, "container_resource_limits", "native-0", "app", "cpu", 4.0);
    declare(&mut past, "container_resource_limits", "native-0", "app", "memory", 500.0);
    declare(&mut past, "init_container_resource_requests", "native-0", "proxy", "cpu", 1.0);
    declare(&mut past, "init_container_resource_limits", "native-0", "proxy", "cpu", 2.0);
    declare(&mut past, "init_container_resource_requests", "native-0", "finished", "cpu", 16.0);

    let traces = traces(&mut export(&serving(past)));
    let size = |name: &str| {
        let provision = &traces.provisions[name];
        [provision.request.cpu_cores, provision.cpu_limit_cores.unwrap(), provision.memory_limit_bytes.unwrap()]
    };
    assert_eq!([size("shop/meshed"), size("shop/native")], [[4.0, f64::INFINITY, 1000.0], [3.0, 6.0, f64::INFINITY]]);
}

#[test]
fn one_cluster_of_a_shared_prometheus_is_exported_with_a_password() {
    let mut past = Past::of_minutes(15);
    for (cluster, pod) in [("prod", "web-0"), ("prod", "web-1"), ("staging", "web-2")] {
        run_container(&mut past, &format!(r#"cluster="{cluster}",pod="{pod}",container="app""#));
    }
    let prometheus = Prometheus::with(&PrometheusOptions { past, basic_auth: true, ..PrometheusOptions::default() });
    let as_user = |password: &str| {
        let mut command = export(&prometheus);
        command.args(["--prometheus-username", Prometheus::USER]).env("PLIMSOLL_PROMETHEUS_PASSWORD", password);
        command
    };
    let message = refusal(&mut as_user("guessed-wrong"), 1);
    assert!(message.contains("401") && !message.contains("guessed-wrong"), "{message}");
    assert!(refusal(&mut as_user(""), 2).contains("needs both"));
    let message = refusal(&mut as_user(Prometheus::PASSWORD), 2);
    assert!(message.contains("several clusters") && message.contains("--prometheus-selector"), "{message}");

    let saved = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&saved, format!("\u{feff}{}\r\n", Prometheus::PASSWORD)).unwrap();
    let mut from_file = as_user("overridden");
    from_file.arg("--prometheus-password-file").arg(saved.path());
    let mut by_header = export(&prometheus);
    by_header.args(["--prometheus-header", "X-Scope-OrgID: shop", "--prometheus-header-env", "Authorization=KEY"]);
    by_header.env("KEY", "Basic cGxpbXNvbGw6bm90LWZvci1sb2dz");
    for (mut command, selector) in [
        (as_user(Prometheus::PASSWORD), r#"cluster="prod""#),
        (from_file, "cluster=prod"),
        (by_header, "{cluster=~'p.*'}"),
    ] {
        let traces = traces(command.args(["--prometheus-selector", selector]));
        assert_eq!((memory(&traces, "shop/web"), traces.provisions["shop/web"].replicas), (200.0, Some(2)));
    }
}

#[test]
fn a_partial_reply_makes_no_trace() {
    let mut past = Past::of_minutes(15);
    run_container(&mut past, r#"pod="web-0",container="app""#);
    let prometheus = Prometheus::with(&PrometheusOptions { past, broken_store: true, ..PrometheusOptions::default() });
    assert_eq!(prometheus.query("container_memory_working_set_bytes"), [100.0]);
    let message = refusal(&mut export(&prometheus), 1);
    assert!(message.contains("partial"), "{message}");
}
