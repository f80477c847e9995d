//! A real Prometheus, with a page of metrics that the test writes.

use std::convert::Infallible;
use std::fs;
use std::process::Command;
use std::sync::{Arc, Mutex};

use hyper::server::conn::http1;
use hyper::service::service_fn;
use reqwest::Url;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::loopback::Server;
use crate::{Process, free_port, http_get, program, wait_for};

/// A Prometheus server that scrapes its targets every second, keeping their labels and timestamps.
pub struct Prometheus {
    url: String,
    page: Arc<Mutex<String>>,
    _process: Process,
    _exporter: Server,
    _dir: TempDir,
}

impl Prometheus {
    /// Starts one that scrapes only what the test [exposes](Prometheus::expose).
    pub fn start() -> Self {
        Self::scraping(&[])
    }

    /// Starts one that also scrapes these URLs, such as [`RealNode::metrics_url`](crate::RealNode::metrics_url).
    pub fn scraping(targets: &[&str]) -> Self {
        let page = Arc::new(Mutex::new(String::new()));
        let exporter = serve(page.clone());
        let own = format!("http://{}/metrics", exporter.address);
        let jobs: Vec<_> = targets.iter().chain([&own.as_str()]).map(|target| job(target)).collect();
        let dir = TempDir::with_prefix("prometheus-").expect("a temporary folder");
        let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs});
        fs::write(dir.path().join("prometheus.yml"), config.to_string()).expect("a writable temporary folder");
        let address = format!("127.0.0.1:{}", free_port());
        let mut process = Process::spawn(
            Command::new(program("prometheus")).current_dir(&dir).args(["--web.listen-address", &address]),
        );
        let url = format!("http://{address}");
        wait_for("Prometheus", || {
            process.assert_running();
            http_get(&format!("{url}/-/ready"))
        });
        Self { url, page, _process: process.terse(), _exporter: exporter, _dir: dir }
    }

    /// Its base URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Replaces the page that it scrapes, in the text exposition format. The first scrape comes after about 5 s.
    pub fn expose(&self, metrics: &str) {
        *self.page.lock().unwrap() = format!("{}\n", metrics.trim());
    }

    /// The value of each series of an instant query.
    #[track_caller]
    pub fn query(&self, expression: &str) -> Vec<f64> {
        let url = Url::parse_with_params(&format!("{}/api/v1/query", self.url), [("query", expression)]);
        let reply = http_get(url.expect("a URL").as_str()).expect("a query that Prometheus accepts");
        let reply: Value = serde_json::from_str(&reply).expect("a JSON reply");
        let series = reply["data"]["result"].as_array().into_iter().flatten();
        series.filter_map(|series| series["value"][1].as_str()?.parse().ok()).collect()
    }
}

fn job(target: &str) -> Value {
    let url = Url::parse(target).expect("a target URL");
    let targets = json!([{"targets": [url.authority()]}]);
    json!({"job_name": target, "metrics_path": url.path(), "honor_labels": true, "static_configs": targets})
}

fn serve(page: Arc<Mutex<String>>) -> Server {
    Server::start(move |stream| {
        let page = page.clone();
        let reply = service_fn(move |_| {
            let reply = hyper::Response::builder().header("content-type", "text/plain; version=0.0.4");
            let reply = reply.body(page.lock().unwrap().clone()).expect("a valid reply");
            async { Ok::<_, Infallible>(reply) }
        });
        async move { drop(http1::Builder::new().serve_connection(stream, reply).await) }
    })
}
