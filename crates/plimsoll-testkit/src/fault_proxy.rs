//! A proxy in front of the API server that misbehaves on demand.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONNECTION, CONTENT_TYPE, HOST, HeaderValue, RETRY_AFTER};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use reqwest::Body;
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::ControlPlane;
use crate::loopback::{Server, client_trusting};

/// What the proxy does with one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Forwards it, and its reply.
    Pass,
    /// Forwards it, then closes the connection in place of the reply.
    LoseReply,
    /// Closes the connection without forwarding it, as if the server were down.
    Disconnect,
    /// Answers with a Status of this code, such as 410 or 503, without forwarding it.
    Status(u16),
    /// Answers 429 with a `Retry-After` of this many seconds.
    Throttle(u32),
    /// Forwards it after a wait.
    Delay(Duration),
    /// Forwards it at once, and its reply after a wait.
    DelayReply(Duration),
}

/// A request that reached the proxy.
#[derive(Clone, Debug)]
pub struct SeenRequest {
    /// The HTTP method, in capitals.
    pub method: String,
    /// The path, without the query.
    pub path: String,
    /// The query, as sent.
    pub query: String,
    /// The body, or null if it is not JSON.
    pub body: Value,
    /// When it arrived.
    pub at: Instant,
}

impl SeenRequest {
    /// Whether it opens a watch.
    pub fn is_watch(&self) -> bool {
        self.query.split('&').any(|parameter| matches!(parameter, "watch=true" | "watch=1"))
    }

    /// Whether it may change something.
    pub fn is_write(&self) -> bool {
        self.method != "GET"
    }
}

type Rule = Box<dyn FnMut(&SeenRequest) -> Fault + Send>;

/// Takes plain HTTP on loopback and forwards it, as the administrator unless the request has its own credentials.
pub struct FaultProxy {
    relay: Arc<Relay>,
    kubeconfig: PathBuf,
    server: Server,
}

impl FaultProxy {
    /// Starts a proxy that passes everything.
    pub fn start(plane: &ControlPlane) -> Self {
        let relay = Arc::new(Relay {
            client: client_trusting(Some(plane.authority.clone())).build().expect("an HTTPS client"),
            upstream: plane.server.clone(),
            bearer: format!("Bearer {}", plane.token).parse().expect("a token that fits a header"),
            rule: Mutex::new(Box::new(|_| Fault::Pass)),
            seen: Mutex::default(),
            watches: Mutex::default(),
        });
        let shared = relay.clone();
        let server = Server::start(move |stream| {
            let (relay, cut) = (shared.clone(), Arc::new(Notify::new()));
            async move {
                let service = service_fn(|request| relay.handle(request, &cut));
                tokio::select! {
                    _ = http1::Builder::new().serve_connection(stream, service) => {}
                    () = cut.notified() => {}
                }
            }
        });
        Self { kubeconfig: plane.kubeconfig_via(&format!("http://{}", server.address)), relay, server }
    }

    /// Its base URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.server.address)
    }

    /// A kubeconfig that goes through it.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// From now on, lets `rule` choose the fate of each request.
    pub fn inject(&self, rule: impl FnMut(&SeenRequest) -> Fault + Send + 'static) {
        *self.relay.rule.lock().unwrap() = Box::new(rule);
    }

    /// Passes everything again.
    pub fn heal(&self) {
        self.inject(|_| Fault::Pass);
    }

    /// Closes the connection of every open watch.
    pub fn cut_watches(&self) {
        self.relay.watches.lock().unwrap().drain(..).for_each(|cut| cut.notify_one());
    }

    /// Every request so far, oldest first.
    pub fn requests(&self) -> Vec<SeenRequest> {
        self.relay.seen.lock().unwrap().clone()
    }
}

struct Relay {
    client: reqwest::Client,
    upstream: String,
    bearer: HeaderValue,
    rule: Mutex<Rule>,
    seen: Mutex<Vec<SeenRequest>>,
    watches: Mutex<Vec<Arc<Notify>>>,
}

impl Relay {
    /// An error makes the server close the connection without a reply.
    async fn handle(
        &self,
        request: Request<Incoming>,
        cut: &Arc<Notify>,
    ) -> Result<Response<Body>, Box<dyn Error + Send + Sync>> {
        let (mut head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let seen = SeenRequest {
            method: head.method.to_string(),
            path: head.uri.path().to_owned(),
            query: head.uri.query().unwrap_or_default().to_owned(),
            body: serde_json::from_slice(&body).unwrap_or_default(),
            at: Instant::now(),
        };
        let (fault, is_watch) = (self.rule.lock().unwrap()(&seen), seen.is_watch());
        self.seen.lock().unwrap().push(seen);
        match fault {
            Fault::Pass | Fault::LoseReply | Fault::DelayReply(_) => {}
            Fault::Disconnect => return Err("disconnected on purpose".into()),
            Fault::Status(code) => return Ok(refusal(code, None)),
            Fault::Throttle(seconds) => return Ok(refusal(429, Some(seconds))),
            Fault::Delay(wait) => tokio::time::sleep(wait).await,
        }
        if is_watch {
            self.watches.lock().unwrap().push(cut.clone());
        }
        head.headers.remove(HOST);
        head.headers.entry(AUTHORIZATION).or_insert_with(|| self.bearer.clone());
        let forwarded = self.client.request(head.method, format!("{}{}", self.upstream, head.uri));
        let mut reply = Response::from(forwarded.headers(head.headers).body(body).send().await?);
        match fault {
            Fault::LoseReply => return Err("reply lost on purpose".into()),
            Fault::DelayReply(wait) => tokio::time::sleep(wait).await,
            _ => {}
        }
        if is_watch {
            // Or a later cut could hit another request that reuses the connection.
            reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(reply)
    }
}

fn refusal(code: u16, retry_after: Option<u32>) -> Response<Body> {
    let reason = StatusCode::from_u16(code).ok().and_then(|code| code.canonical_reason()).unwrap_or_default();
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure", "metadata": {},
        "code": code, "reason": reason.replace(' ', ""), "message": "refused by the fault proxy",
    });
    let mut reply = Response::builder().status(code).header(CONTENT_TYPE, "application/json");
    if let Some(seconds) = retry_after {
        reply = reply.header(RETRY_AFTER, seconds);
    }
    reply.body(status.to_string().into()).expect("a valid status code")
}
