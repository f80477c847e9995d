//! A JSON client for the API server, with an administrator's rights.

use std::io::{BufRead, BufReader};
use std::thread;
use std::time::Duration;

use reqwest::Method;
use reqwest::blocking::{Client, ClientBuilder};
use reqwest::header::CONTENT_TYPE;
use rustls::pki_types::CertificateDer;
use serde_json::{Value, json};

use crate::loopback::client_trusting;
use crate::{pod, priority_class, wait_for};

const PARALLEL_CREATES: usize = 16;

/// A request that failed.
#[derive(Debug)]
pub struct ApiError {
    /// The HTTP status, or `None` if no reply came.
    pub status: Option<u16>,
    /// The request and what went wrong.
    pub message: String,
}

/// Reads and writes objects as JSON. Paths are the API's own, such as `/api/v1/namespaces/default/pods/web`.
#[derive(Clone)]
pub struct Api {
    client: Client,
    pub(crate) server: String,
    pub(crate) token: String,
    pub(crate) authority: CertificateDer<'static>,
}

impl Api {
    pub(crate) fn new(server: String, token: String, authority: CertificateDer<'static>) -> Self {
        let builder = ClientBuilder::from(client_trusting(Some(authority.clone()))).timeout(Duration::from_secs(120));
        Self { client: builder.build().expect("an HTTPS client"), server, token, authority }
    }

    /// Makes any request. A PATCH is a JSON merge patch, and a reply that is not JSON comes back as a string.
    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Value, ApiError> {
        let failure = |status, cause| ApiError { status, message: format!("{method} {path}: {cause}") };
        let verb = Method::from_bytes(method.as_bytes()).expect("an HTTP method");
        let content_type = if verb == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let mut request = self.client.request(verb, format!("{}{path}", self.server)).bearer_auth(&self.token);
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, content_type).body(body.to_string());
        }
        let reply = request.send().and_then(|reply| Ok((reply.status(), reply.text()?)));
        match reply.map_err(|error| failure(None, format!("{error:?}")))? {
            (status, text) if status.is_success() => Ok(serde_json::from_str(&text).unwrap_or(Value::String(text))),
            (status, text) => Err(failure(Some(status.as_u16()), text)),
        }
    }

    /// An object that must exist.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        expect_success(self.request("GET", path, None))
    }

    /// An object, or `None` if there is none.
    #[track_caller]
    pub fn find(&self, path: &str) -> Option<Value> {
        match self.request("GET", path, None) {
            Err(ApiError { status: Some(404), .. }) => None,
            reply => Some(expect_success(reply)),
        }
    }

    /// The items of a collection.
    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path)["items"].take()).expect("a list of items")
    }

    /// Creates an object, in the collection that its kind and `metadata.namespace` name.
    #[track_caller]
    pub fn create(&self, object: impl Into<Value>) -> Value {
        let object = object.into();
        expect_success(self.request("POST", &collection(&object), Some(&object)))
    }

    /// Creates many objects at once, in no particular order.
    pub fn create_all(&self, objects: impl IntoIterator<Item = impl Into<Value>>) {
        let objects: Vec<Value> = objects.into_iter().map(Into::into).collect();
        thread::scope(|scope| {
            for share in objects.chunks(objects.len().div_ceil(PARALLEL_CREATES).max(1)) {
                scope.spawn(move || share.iter().for_each(|object| drop(self.create(object.clone()))));
            }
        });
    }

    /// Whether admission would let this object be created now. It learns of new rules a moment after they are stored.
    pub fn admits(&self, object: impl Into<Value>) -> bool {
        let object = object.into();
        match self.request("POST", &(collection(&object) + "?dryRun=All"), Some(&object)) {
            Err(ApiError { status: Some(403), .. }) => false,
            reply => expect_success(reply).is_object(),
        }
    }

    /// Creates a PriorityClass, and returns once pods may name it.
    pub fn create_priority_class(&self, name: &str, value: i32) {
        self.create(priority_class(name, value));
        wait_for("the priority class to be known", || self.admits(pod("probe").priority_class(name)));
    }

    /// Defines a namespaced kind that takes any fields and can be scaled, and returns once it is served.
    pub fn define(&self, group: &str, version: &str, kind: &str) {
        let plural = format!("{}s", kind.to_lowercase());
        let scale = json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
        self.create(json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
            "spec": {
                "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                "versions": [{
                    "name": version, "served": true, "storage": true, "subresources": {"scale": scale},
                    "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
                }],
            },
        }));
        wait_for(kind, || self.request("GET", &format!("/apis/{group}/{version}/{plural}"), None).is_ok());
    }

    /// The objects of a collection and then each change to them, for two minutes. The path must have a query.
    pub fn watch(&self, path: &str) -> impl Iterator<Item = Value> + use<> {
        let reply = self.client.get(format!("{}{path}&watch=1", self.server)).bearer_auth(&self.token).send();
        let events = BufReader::new(reply.expect("a watch")).lines().map_while(Result::ok);
        events.map(|event| serde_json::from_str::<Value>(&event).expect("an event")["object"].take())
    }

    /// Applies a JSON merge patch, and returns the patched object.
    #[track_caller]
    pub fn patch(&self, path: &str, patch: Value) -> Value {
        expect_success(self.request("PATCH", path, Some(&patch)))
    }

    /// Deletes an object. A bound pod stays until a kubelet lets it go, unless `?gracePeriodSeconds=0` ends the path.
    #[track_caller]
    pub fn delete(&self, path: &str) {
        expect_success(self.request("DELETE", path, None));
    }

    /// The pod `name` of the default namespace, or `namespace/name`, if it exists.
    #[track_caller]
    pub fn pod(&self, name: &str) -> Option<Value> {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        self.find(&format!("/api/v1/namespaces/{namespace}/pods/{name}"))
    }

    /// The pods of every namespace.
    #[track_caller]
    pub fn pods(&self) -> Vec<Value> {
        self.list("/api/v1/pods")
    }

    /// The node that a pod, named as for [`Api::pod`], is bound to.
    #[track_caller]
    pub fn node_of(&self, pod: &str) -> Option<String> {
        self.pod(pod)?["spec"]["nodeName"].as_str().map(str::to_owned)
    }

    /// Whether a pod, named as for [`Api::pod`], is Running.
    #[track_caller]
    pub fn is_running(&self, pod: &str) -> bool {
        self.pod(pod).is_some_and(|pod| pod["status"]["phase"] == "Running")
    }

    /// A node that must exist.
    #[track_caller]
    pub fn node(&self, name: &str) -> Value {
        self.get(&format!("/api/v1/nodes/{name}"))
    }
}

#[track_caller]
fn expect_success(reply: Result<Value, ApiError>) -> Value {
    match reply {
        Ok(value) => value,
        Err(error) => panic!("{}", error.message),
    }
}

fn collection(object: &Value) -> String {
    let root = match object["apiVersion"].as_str().expect("an apiVersion") {
        "v1" => "/api/v1".to_owned(),
        version => format!("/apis/{version}"),
    };
    let scope = object["metadata"]["namespace"].as_str().map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    let kind = object["kind"].as_str().expect("a kind").to_lowercase();
    let plural = match (kind.strip_suffix("metrics"), kind.strip_suffix('y')) {
        (Some(subject), _) => format!("{subject}s"),
        (_, Some(stem)) => format!("{stem}ies"),
        _ if kind.ends_with('s') => format!("{kind}es"),
        _ => format!("{kind}s"),
    };
    format!("{root}{scope}/{plural}")
}
