//! The Helm chart, and the rights that it grants.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::process::output;
use crate::{ApiError, ControlPlane, free_port, merged, program, wait_for};

/// The chart's folder.
pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/plimsoll");

/// The path of the configuration that [`ControlPlane::install_webhook`] creates.
pub const WEBHOOK: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/plimsoll";

/// Runs `helm template` for a release in `kube-system`, and returns what it prints.
#[track_caller]
pub fn render(release: &str, values: &Value, flags: &[&str]) -> String {
    let file = NamedTempFile::new().expect("a file for the values");
    fs::write(&file, values.to_string()).expect("a writable file");
    let mut helm = Command::new(program("helm"));
    output(helm.args(["template", release, CHART, "--namespace=kube-system", "--values"]).arg(file.path()).args(flags))
}

impl ControlPlane {
    /// Creates the rights that the chart gives the controller with these values, and returns a token that has them.
    pub fn controller_token(&self, values: &Value) -> String {
        self.token_of(&self.grant("controller", values), Value::Null)
    }

    /// Creates the agent's rights, and returns a token like that of the agent on a node that exists.
    pub fn agent_token(&self, node: &str) -> String {
        let account = self.grant("agent", &json!({"agent": {"enabled": true}})) + "-agent";
        self.token_of(&account, json!({"apiVersion": "v1", "kind": "Node", "name": node}))
    }

    /// Creates the chart's webhook, named `plimsoll`, and returns a kubeconfig with the rights of the controller behind it.
    pub fn install_webhook(&self) -> PathBuf {
        // A busy test machine must not look like a webhook that is down.
        let values = json!({"fullnameOverride": "plimsoll", "webhook": {"enabled": true, "timeoutSeconds": 30}});
        self.grant("controller", &values);
        let objects = render("plimsoll", &values, &["--show-only=templates/webhook.yaml"]);
        for object in serde_saphyr::from_multiple::<Value>(&objects).expect("YAML from Helm") {
            // Nothing routes to pods here, so the Service stands for loopback.
            let local = json!({"spec": {"type": "ExternalName", "externalName": "127.0.0.1"}});
            let port = json!({"clientConfig": {"service": {"port": free_port()}}});
            self.create(match object["webhooks"][0].clone() {
                Value::Null => merged(object, local),
                webhook => merged(object, json!({"webhooks": [merged(webhook, port)]})),
            });
        }
        self.kubeconfig_as("kube-system", "plimsoll")
    }

    /// Has the API server call that webhook on a loopback port, under its Service's name.
    pub fn route_webhook(&self, port: u16) {
        let patch = json!([{"op": "replace", "path": "/webhooks/0/clientConfig/service/port", "value": port}]);
        self.kubectl(&["patch", "mutatingwebhookconfiguration/plimsoll", "--type=json", "-p", &patch.to_string()]);
    }

    /// A token of a service account in `kube-system`, tied to the object that `bound_to` refers to unless that is null.
    pub fn token_of(&self, account: &str, bound_to: Value) -> String {
        let path = format!("/api/v1/namespaces/kube-system/serviceaccounts/{account}/token");
        let request = json!({"spec": {"audiences": [], "boundObjectRef": bound_to}});
        let reply = self.request("POST", &path, Some(&request)).unwrap_or_else(|error| panic!("{}", error.message));
        reply["status"]["token"].as_str().expect("a token").to_owned()
    }

    /// A copy of a kubeconfig, with `token` in place of the administrator's. One of another user stays as it is.
    pub fn demoted(&self, kubeconfig: &Path, token: &str) -> PathBuf {
        self.write_new(&fs::read_to_string(kubeconfig).expect("a kubeconfig").replace(&self.token, token))
    }

    /// Makes a request with a token in place of the administrator's.
    pub fn request_as(&self, token: &str, method: &str, path: &str, body: &Value) -> Result<Value, ApiError> {
        let mut api = crate::Api::clone(self);
        api.token = token.to_owned();
        api.request(method, path, Some(body))
    }

    /// Each grant is a release of its own, so that two processes never share their rights. Returns its name.
    fn grant(&self, part: &str, values: &Value) -> String {
        static RELEASES: AtomicUsize = AtomicUsize::new(0);
        let release = format!("plimsoll-{}", RELEASES.fetch_add(1, Ordering::Relaxed));
        let rights = render(&release, values, &["--show-only", &format!("templates/{part}-rights.yaml")]);
        let objects = serde_saphyr::from_multiple::<Value>(&rights).expect("YAML from Helm");
        objects.iter().for_each(|object| drop(self.create(object.clone())));
        objects.iter().filter(|object| object["rules"][0].is_object()).for_each(|role| self.wait_until_in_force(role));
        release
    }

    /// The authoriser learns of roles through a watch. Each of the chart's has the name of its account.
    fn wait_until_in_force(&self, role: &Value) {
        let (metadata, rule) = (&role["metadata"], &role["rules"][0]);
        let user = format!("system:serviceaccount:kube-system:{}", metadata["name"].as_str().expect("a name"));
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview",
            "spec": {"user": user, "resourceAttributes": {
                "namespace": metadata["namespace"], "group": rule["apiGroups"][0], "verb": rule["verbs"][0],
                "resource": rule["resources"][0], "name": rule["resourceNames"][0],
            }},
        });
        wait_for("the rights to be in force", || self.create(review.clone())["status"]["allowed"] == true);
    }
}
