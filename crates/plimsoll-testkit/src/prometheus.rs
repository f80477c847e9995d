//! A real Prometheus, with a page of metrics that the test writes.

use std::convert::Infallible;
use std::fs;
use std::process::Command;
use std::sync::{Arc, Mutex};

use hyper::server::conn::http1;
use hyper::service::service_fn;
use jiff::Timestamp;
use reqwest::Url;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::loopback::Server;
use crate::{Process, free_port, http_get, program, wait_for};

/// [`Prometheus::PASSWORD`] under bcrypt.
const PASSWORD_HASH: &str = "$2b$04$TEQwh001bSmsYTBpCxnN3u3F2.HYm.VXF1VbwltRJyMmzphvlA6r6";

/// How a [`Prometheus`] differs from a new, open and healthy one.
#[derive(Default)]
pub struct PrometheusOptions {
    /// The samples that it starts with.
    pub past: Past,
    /// Whether it asks for a user and a password.
    pub basic_auth: bool,
    /// Whether it also reads from a store that fails, which makes every reply partial, as Thanos's is with a store down.
    pub broken_store: bool,
    /// Its `--query.max-samples`, if not the default.
    pub max_samples: Option<u32>,
}

/// Series with a sample every minute.
#[derive(Default)]
pub struct Past {
    minutes: i64,
    minutes_ahead: i64,
    lines: String,
}

impl Past {
    /// One that began so long ago, and goes on for ten minutes from now. Nothing can be scraped until then.
    pub fn of_minutes(minutes: i64) -> Self {
        Self { minutes, minutes_ahead: 10, lines: String::new() }
    }

    /// One that began so long ago, and has just ended.
    pub fn ended(minutes: i64) -> Self {
        Self { minutes_ahead: 0, ..Self::of_minutes(minutes) }
    }

    /// Adds a series that never changes. `labels` is what goes between the braces.
    pub fn gauge(&mut self, metric: &str, labels: &str, value: f64) {
        self.add(metric, labels, |_| value);
    }

    /// Adds one that rises by `rate` each second.
    pub fn counter(&mut self, metric: &str, labels: &str, rate: f64) {
        self.add(metric, labels, |seconds| rate * (1e6 + seconds));
    }

    /// Adds cAdvisor's series for a container with a steady load.
    pub fn container(&mut self, labels: &str, cores: f64, bytes: f64) {
        self.counter("container_cpu_usage_seconds_total", labels, cores);
        self.gauge("container_memory_working_set_bytes", labels, bytes);
    }

    fn add(&mut self, metric: &str, labels: &str, value_after: impl Fn(f64) -> f64) {
        let start = Timestamp::now().as_second() - self.minutes * 60;
        for seconds in (0..=self.minutes + self.minutes_ahead).map(|minute| minute * 60) {
            self.lines += &format!("{metric}{{{labels}}} {} {}\n", value_after(seconds as f64), start + seconds);
        }
    }
}

/// The name that the API server makes for a pod of this owner, given the five random characters.
pub fn generated_name(owner: &str, random: &str) -> String {
    format!("{:.58}{random}", format!("{owner}-"))
}

/// A Prometheus server that scrapes its targets every second, keeping their labels and timestamps.
pub struct Prometheus {
    url: String,
    /// With the credentials.
    own_url: String,
    page: Arc<Mutex<String>>,
    _process: Process,
    _exporter: Server,
    _dir: TempDir,
}

impl Prometheus {
    /// Who is let in under [`PrometheusOptions::basic_auth`].
    pub const USER: &str = "plimsoll";
    /// That user's password.
    pub const PASSWORD: &str = "not-for-logs";

    /// Starts one that scrapes only what the test [exposes](Prometheus::expose).
    pub fn start() -> Self {
        Self::scraping(&[])
    }

    /// Starts one that also scrapes these URLs, such as [`RealNode::metrics_url`](crate::RealNode::metrics_url).
    pub fn scraping(targets: &[&str]) -> Self {
        Self::launch(targets, &PrometheusOptions::default())
    }

    /// Starts one with a past, a password or a fault.
    pub fn with(options: &PrometheusOptions) -> Self {
        Self::launch(&[], options)
    }

    /// Starts one with both such targets and such options.
    pub fn launch(targets: &[&str], options: &PrometheusOptions) -> Self {
        let page = Arc::new(Mutex::new(String::new()));
        let exporter = serve(page.clone());
        let own = format!("http://{}/metrics", exporter.address);
        let jobs: Vec<_> = targets.iter().chain([&own.as_str()]).map(|target| job(target)).collect();
        let dir = TempDir::with_prefix("prometheus-").expect("a temporary folder");
        let write = |name, text: String| fs::write(dir.path().join(name), text).expect("a writable temporary folder");
        let mut config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs});
        if options.broken_store {
            // The exporter's page is no answer to a remote read.
            config["remote_read"] = json!([{"url": own, "read_recent": true}]);
        }
        write("prometheus.yml", config.to_string());
        let users = if options.basic_auth { json!({Self::USER: PASSWORD_HASH}) } else { json!({}) };
        write("web.yml", json!({"basic_auth_users": users}).to_string());
        if !options.past.lines.is_empty() {
            write("past.txt", format!("{}# EOF\n", options.past.lines));
            let mut import = Command::new(program("promtool"));
            import.current_dir(&dir).args(["tsdb", "create-blocks-from", "openmetrics", "past.txt", "data"]);
            let output = import.output().expect("promtool to start");
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        let address = format!("127.0.0.1:{}", free_port());
        let mut process = Process::spawn(Command::new(program("prometheus")).current_dir(&dir).args([
            "--web.listen-address",
            &address,
            "--web.config.file=web.yml",
            &format!("--query.max-samples={}", options.max_samples.unwrap_or(50_000_000)),
        ]));
        let url = format!("http://{address}");
        let own_url = format!("http://{}:{}@{address}", Self::USER, Self::PASSWORD);
        wait_for("Prometheus", || {
            process.assert_running();
            http_get(&format!("{own_url}/-/ready"))
        });
        Self { url, own_url, page, _process: process.terse(), _exporter: exporter, _dir: dir }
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
        let url = Url::parse_with_params(&format!("{}/api/v1/query", self.own_url), [("query", expression)]);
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
