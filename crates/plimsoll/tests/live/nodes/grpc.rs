//! An externalgrpc server with one group, which demands a client certificate.
//!
//! It reads and writes fields by their numbers, so that it shares no definition with the client under test.

use futures::FutureExt;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use plimsoll_testkit::{Api, ControlPlane, free_port, node};
use prost::bytes::Bytes;
use prost::encoding::{self, WireType};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;
use tokio::sync::oneshot;
use tonic::Status;
use tonic::body::Body;
use tonic::transport::{Certificate, Identity, ServerTlsConfig};

/// Which fields the server knows: those up to Cluster Autoscaler 1.34.1, or those from 1.35.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Generation {
    Old,
    New,
}

#[derive(Default)]
pub(super) struct State {
    pub orders: Vec<i64>,
    /// How long an order takes to have any effect, and to be answered.
    pub order_delay: Duration,
    /// The call that answers with an error.
    pub failing: Option<&'static str>,
    /// The call that answers as a Go server does that returns `ErrNotImplemented`.
    pub unknown: Option<&'static str>,
    /// Whether there is a second, empty group, whose nodes are said to cost next to nothing.
    pub has_bargain: bool,
    machines: Vec<u32>,
    made: u32,
}

pub(super) struct Server {
    /// The path of a `--cloud-config` file for it.
    pub config: String,
    cloud: Cloud,
    _stop: oneshot::Sender<()>,
}

#[derive(Clone)]
struct Cloud {
    api: Api,
    generation: Generation,
    state: Arc<Mutex<State>>,
}

fn nested(tag: u32, value: impl AsRef<[u8]>) -> Vec<u8> {
    let mut field = Vec::new();
    encoding::bytes::encode(tag, &value.as_ref().to_vec(), &mut field);
    field
}

fn integer(tag: u32, value: i64) -> Vec<u8> {
    let mut field = Vec::new();
    encoding::int64::encode(tag, &value, &mut field);
    field
}

fn double(tag: u32, value: f64) -> Vec<u8> {
    let mut field = Vec::new();
    encoding::double::encode(tag, &value, &mut field);
    field
}

/// The first field with this tag: its number, or its bytes.
fn field(mut message: &[u8], wanted: u32) -> (i64, &[u8]) {
    loop {
        let (tag, wire_type) = encoding::decode_key(&mut message).expect("the field is there");
        let number = encoding::decode_varint(&mut message).unwrap();
        let length = if wire_type == WireType::LengthDelimited { number as usize } else { 0 };
        let (bytes, rest) = message.split_at(length);
        if tag == wanted {
            return (number as i64, bytes);
        }
        message = rest;
    }
}

impl Cloud {
    fn answer(&self, rpc: &str, request: &[u8]) -> Result<Vec<u8>, Status> {
        let is_old = self.generation == Generation::Old;
        let state = || self.state.lock().unwrap();
        if state().failing == Some(rpc) {
            return Err(Status::internal("as the test asks"));
        }
        if state().unknown == Some(rpc) {
            return Err(Status::unknown("Not implemented"));
        }
        let mentions = |text: &str| request.windows(text.len()).any(|bytes| bytes == text.as_bytes());
        let group = |id| nested(1, [nested(1, id), integer(3, 5)].concat());
        Ok(match rpc {
            "Refresh" => Vec::new(),
            "NodeGroups" if state().has_bargain => [group("pool"), group("bargain")].concat(),
            "NodeGroups" => group("pool"),
            "NodeGroupTargetSize" | "NodeGroupNodes" if mentions("bargain") => Vec::new(),
            "PricingNodePrice" if state().has_bargain && !mentions("node-") => double(1, 0.01),
            "NodeGroupTargetSize" => integer(1, state().machines.len() as i64),
            "NodeGroupNodes" => {
                let instance =
                    |number| nested(1, [nested(1, format!("test://{number}")), nested(2, integer(1, 1))].concat());
                state().machines.iter().flat_map(instance).collect()
            }
            "NodeGroupTemplateNodeInfo" => {
                let amounts = [("cpu", "4"), ("memory", "32Gi"), ("pods", "110")];
                let list = |tag| {
                    amounts.map(|(name, amount)| nested(tag, [nested(1, name), nested(2, nested(1, amount))].concat()))
                };
                nested(if is_old { 1 } else { 2 }, nested(3, [list(1).concat(), list(2).concat()].concat()))
            }
            "PricingNodePrice" => {
                let [start, end] = if is_old { [2, 3] } else { [4, 5] }.map(|tag| field(field(request, tag).1, 1).0);
                double(1, 0.25 * (end - start) as f64 / 3600.0)
            }
            "NodeGroupGetOptions" if is_old => {
                nested(1, [double(1, 0.5), nested(3, integer(1, 3_600_000_000_000))].concat())
            }
            "NodeGroupIncreaseSize" => {
                let (count, delay) = (field(request, 1).0, state().order_delay);
                state().orders.push(count);
                thread::sleep(delay);
                (0..count).for_each(|_| self.make(&mut state()));
                Vec::new()
            }
            "NodeGroupDeleteNodes" => {
                let number: u32 =
                    str::from_utf8(field(field(request, 1).1, 1).1).unwrap()["test://".len()..].parse().unwrap();
                state().machines.retain(|machine| *machine != number);
                self.api.delete(&format!("/api/v1/nodes/node-{number}"));
                Vec::new()
            }
            _ => return Err(Status::unimplemented(rpc)),
        })
    }

    fn make(&self, state: &mut State) {
        state.made += 1;
        state.machines.push(state.made);
        let fields = json!({"spec": {"providerID": format!("test://{}", state.made)}});
        self.api.create(node(&format!("node-{}", state.made)).with(fields));
    }

    async fn serve(self, request: Request<Body>) -> Result<Response<Body>, Infallible> {
        let path = request.uri().path().to_owned();
        let frame = request.into_body().collect().await.unwrap().to_bytes();
        let service = "/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/";
        let answer = tokio::task::spawn_blocking(move || self.answer(path.strip_prefix(service).unwrap(), &frame[5..]));
        Ok(match answer.await.unwrap() {
            Ok(message) => {
                let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
                let trailers = HeaderMap::from_iter([(http::HeaderName::from_static("grpc-status"), 0.into())]);
                let body = Full::new(Bytes::from(frame)).with_trailers(async { Some(Ok(trailers)) });
                Response::builder().header("content-type", "application/grpc").body(Body::new(body)).unwrap()
            }
            Err(status) => status.into_http(),
        })
    }
}

impl Server {
    pub(super) fn start(plane: &ControlPlane, generation: Generation) -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "provider authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let [(server_cert, server_key), (cert, key)] = ["127.0.0.1", "plimsoll"].map(|name| {
            let key = KeyPair::generate().unwrap();
            (
                CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &authority).unwrap().pem(),
                key.serialize_pem(),
            )
        });
        let address = format!("127.0.0.1:{}", free_port());
        let config = json!({
            "address": address, "grpc_timeout": "3s", "cacert": plane.write("provider-ca.crt", authority.pem()),
            "cert": plane.write("client.crt", cert), "key": plane.write("client.key", key),
        });
        let config = plane.write("cloud.yaml", config.to_string()).display().to_string();

        let tls = ServerTlsConfig::new().identity(Identity::from_pem(server_cert, server_key));
        let tls = tls.client_ca_root(Certificate::from_pem(authority.pem()));
        let (cloud, (stop, stopped)) =
            (Cloud { api: Api::clone(plane), generation, state: Arc::default() }, oneshot::channel());
        let served = cloud.clone();
        thread::spawn(move || {
            let service = tower::service_fn(move |request| served.clone().serve(request));
            let server = tonic::transport::Server::builder().tls_config(tls).unwrap();
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(server.serve_with_shutdown(address.parse().unwrap(), service, stopped.map(drop))).unwrap();
        });
        Self { config, cloud, _stop: stop }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.cloud.state.lock().unwrap()
    }
}
