//! A fake metrics adapter behind the real API server's aggregation layer.

use axum::extract::Path;
use axum::http::{StatusCode, Uri, header};
use axum::serve::Listener;
use jiff::Timestamp;
use plimsoll_testkit::{ControlPlane, wait_for};
use reqwest::Url;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio_rustls::{TlsAcceptor, server::TlsStream};

type Replies = Arc<Mutex<BTreeMap<String, Value>>>;

/// Serves the resource, custom and external metrics APIs from figures that the test sets, well enough for the real HPA
/// controller. It answers only the exact paths and selectors that were set, so two clients that both get a figure have
/// asked alike.
pub(super) struct MetricsAdapter {
    replies: Replies,
    custom_version: &'static str,
    _server: oneshot::Sender<()>,
}

impl MetricsAdapter {
    /// Registers the three APIs, the custom one as `v1beta1` or `v1beta2`.
    pub(super) fn install(plane: &ControlPlane, custom_version: &'static str) -> Self {
        let replies = Replies::default();
        let (server, port) = serve(replies.clone());
        let adapter = Self { _server: server, replies, custom_version };
        plane.create(json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"name": "metrics-adapter", "namespace": "kube-system"},
            "spec": {"type": "ExternalName", "externalName": "127.0.0.1"},
        }));
        for (group, version, kind) in [
            ("metrics.k8s.io", "v1beta1", "PodMetrics"),
            ("custom.metrics.k8s.io", custom_version, "MetricValueList"),
            ("external.metrics.k8s.io", "v1beta1", "ExternalMetricValueList"),
        ] {
            let resources =
                json!([{"name": "pods", "singularName": "", "namespaced": true, "kind": kind, "verbs": ["get"]}]);
            let list = json!({
                "apiVersion": "v1", "kind": "APIResourceList", "groupVersion": format!("{group}/{version}"),
                "resources": resources,
            });
            adapter.reply(format!("/apis/{group}/{version}"), list);
            let service = json!({"namespace": "kube-system", "name": "metrics-adapter", "port": port});
            plane.create(json!({
                "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
                "metadata": {"name": format!("{version}.{group}")},
                "spec": {
                    "group": group, "version": version, "groupPriorityMinimum": 100, "versionPriority": 100,
                    "insecureSkipTLSVerify": true, "service": service,
                },
            }));
            wait_for(group, || plane.request("GET", &format!("/apis/{group}/{version}"), None).is_ok());
        }
        adapter
    }

    /// Sets the usage of pods in `default`, each with its containers' names, CPU and memory. They are listed all
    /// together, or by their label `app`.
    pub(super) fn set_usage(&self, pods: &[(&Value, Vec<[&str; 3]>)]) {
        let mut lists = BTreeMap::<String, Vec<Value>>::new();
        for (pod, containers) in pods {
            let usage =
                |[name, cpu, memory]: &[&str; 3]| json!({"name": name, "usage": {"cpu": cpu, "memory": memory}});
            let item = json!({
                "metadata": {"name": pod["metadata"]["name"], "namespace": "default"}, "timestamp": now(), "window": "15s",
                "containers": containers.iter().map(usage).collect::<Vec<_>>(),
            });
            let app = pod["metadata"]["labels"]["app"].as_str().expect("a label app");
            for query in [String::new(), format!("?labelSelector=app={app}")] {
                lists.entry(query).or_default().push(item.clone());
            }
        }
        for (query, items) in lists {
            self.list("metrics.k8s.io/v1beta1", &format!("pods{query}"), "PodMetricsList", items);
        }
    }

    /// Sets a custom metric in `default`, by its path below the namespace with any selectors unescaped, such as
    /// `pods/*/requests?labelSelector=app=web`. Each value comes with the name of the object that it describes.
    pub(super) fn set_custom(&self, path: &str, values: &[(&str, &str)]) {
        let item = |(name, value): &(&str, &str)| json!({"describedObject": {"name": name, "namespace": "default"}, "timestamp": now(), "value": value});
        let api_version = format!("custom.metrics.k8s.io/{}", self.custom_version);
        self.list(&api_version, path, "MetricValueList", values.iter().map(item).collect());
    }

    /// Sets an external metric likewise, such as `queue?labelSelector=name=orders`.
    pub(super) fn set_external(&self, path: &str, values: &[&str]) {
        let items = values.iter().map(|value| json!({"metricName": "", "timestamp": now(), "value": value}));
        self.list("external.metrics.k8s.io/v1beta1", path, "ExternalMetricValueList", items.collect());
    }

    fn list(&self, api_version: &str, path: &str, kind: &str, items: Vec<Value>) {
        let list = json!({"apiVersion": api_version, "kind": kind, "metadata": {}, "items": items});
        self.reply(format!("/apis/{api_version}/namespaces/default/{path}"), list);
    }

    fn reply(&self, path: String, reply: Value) {
        self.replies.lock().unwrap().insert(path, reply);
    }
}

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

/// The path and the selectors of a request, unescaped.
fn asked(path: &str, uri: &Uri) -> String {
    let url = Url::parse(&format!("https://adapter{uri}")).expect("a request's URL");
    let selectors: BTreeMap<_, _> = url.query_pairs().filter(|(key, _)| key.ends_with("Selector")).collect();
    let pairs = selectors.iter().zip("?&".chars()).map(|((key, value), joint)| format!("{joint}{key}={value}"));
    format!("/{path}{}", pairs.collect::<String>())
}

/// The aggregation layer speaks only HTTPS.
struct TlsListener(TcpListener, TlsAcceptor);

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            let (stream, peer) = Listener::accept(&mut self.0).await;
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<Self::Addr> {
        self.0.local_addr()
    }
}

/// Serves on the returned port of loopback until the sender is dropped.
fn serve(replies: Replies) -> (oneshot::Sender<()>, u16) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = identity.signing_key.serialize_der().try_into().unwrap();
    #[expect(deprecated, reason = "loopback needs no post-quantum key exchange, and ring is already built")]
    let config = rustls::ServerConfig::builder().with_no_client_auth();
    let config = config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
    let answer = move |Path(path): Path<String>, uri: Uri| {
        let asked = asked(&path, &uri);
        let missing = json!({
            "apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404,
            "message": format!("the adapter has no {asked}"),
        });
        let known = replies.lock().unwrap().get(&asked).cloned();
        let (status, body) = known.map_or((StatusCode::NOT_FOUND, missing), |reply| (StatusCode::OK, reply));
        async move { (status, [(header::CONTENT_TYPE, "application/json")], body.to_string()) }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
    let port = listener.local_addr().unwrap().port();
    let routes = axum::Router::new().route("/{*path}", axum::routing::get(answer));
    runtime.spawn(axum::serve(TlsListener(listener, Arc::new(config).into()), routes).into_future());
    let (stop, stopped) = oneshot::channel();
    std::thread::spawn(move || runtime.block_on(stopped));
    (stop, port)
}
