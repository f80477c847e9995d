//! etcd, kube-apiserver and, on request, kube-controller-manager.

use std::fs;
use std::io::Write;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::CertificateDer;
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::process::output;
use crate::{Api, Process, free_port, program, wait_for, wait_within};

/// A real control plane with no nodes. It dereferences to an [`Api`] with an administrator's rights.
pub struct ControlPlane {
    api: Api,
    pub(crate) port: u16,
    etcd_url: String,
    kubeconfig: PathBuf,
    // Fields drop in this order: each program before what it depends on.
    manager: Option<Process>,
    api_server: Mutex<Option<Process>>,
    _etcd: Process,
    dir: TempDir,
}

impl ControlPlane {
    /// Starts etcd and the API server, and returns once they are ready.
    pub fn start() -> Self {
        let dir = TempDir::with_prefix("control-plane-").expect("a temporary folder");
        let (token, authority) = write_credentials(dir.path());
        let [etcd_url, peer_url] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let etcd = Process::spawn(
            Command::new(program("etcd"))
                .current_dir(&dir)
                .args(["--data-dir=etcd", "--unsafe-no-fsync", "--logger=zap", "--log-level=error"])
                .args(["--listen-client-urls", &etcd_url, "--advertise-client-urls", &etcd_url])
                .args(["--listen-peer-urls", &peer_url, "--initial-advertise-peer-urls", &peer_url])
                .arg(format!("--initial-cluster=default={peer_url}")),
        );
        let port = free_port();
        let mut plane = Self {
            api: Api::new(format!("https://127.0.0.1:{port}"), token, authority),
            port,
            etcd_url,
            kubeconfig: PathBuf::new(),
            manager: None,
            api_server: Mutex::default(),
            _etcd: etcd.terse(),
            dir,
        };
        plane.kubeconfig = plane.kubeconfig_via(&plane.server);
        plane.start_api_server();
        plane
    }

    /// Also starts kube-controller-manager, so that Deployments get pods and disruption budgets a status.
    pub fn with_manager() -> Self {
        let mut plane = Self::start();
        let manager = Process::spawn(
            Command::new(program("kube-controller-manager"))
                .current_dir(&plane.dir)
                .arg("--kubeconfig")
                .arg(&plane.kubeconfig)
                .args(["--secure-port=0", "--leader-elect=false", "--flex-volume-plugin-dir=flex"])
                // Plain Node objects send no heartbeat, and would be tainted as unreachable.
                .arg("--horizontal-pod-autoscaler-sync-period=1s")
                .args(["--controllers=*,-node-lifecycle-controller", "--kube-api-qps=500", "--kube-api-burst=500"]),
        );
        plane.manager = Some(manager.terse());
        wait_for("the controller manager", || plane.find("/api/v1/namespaces/default/serviceaccounts/default"));
        plane
    }

    /// Kills the API server. etcd keeps the data.
    pub fn stop_api_server(&self) {
        self.api_server.lock().unwrap().take();
    }

    /// Starts a stopped API server on its old port, and returns once it is ready.
    pub fn start_api_server(&self) {
        let mut server = Process::spawn(
            Command::new(program("kube-apiserver"))
                .current_dir(&self.dir)
                .args(["--etcd-servers", &self.etcd_url, "--secure-port", &self.port.to_string()])
                .args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"])
                .args(["--tls-cert-file=server.crt", "--tls-private-key-file=server.key", "--cert-dir=."])
                .args(["--token-auth-file=tokens.csv", "--authorization-mode=RBAC", "--allow-privileged"])
                .args(["--service-account-key-file=accounts.pub", "--service-account-signing-key-file=accounts.key"])
                .args(["--service-account-issuer=https://kubernetes.default.svc"])
                .args(["--service-cluster-ip-range=10.96.0.0/24"])
                // Without a kubelet and a token controller, nothing would undo what these two do.
                .arg("--disable-admission-plugins=ServiceAccount,TaintNodesByCondition"),
        );
        wait_within(Duration::from_secs(180), "the API server", || {
            server.assert_running();
            ["/readyz", "/api/v1/namespaces/default"].iter().all(|path| self.request("GET", path, None).is_ok())
        });
        *self.api_server.lock().unwrap() = Some(server.terse());
    }

    /// Kills the API server and starts it again.
    pub fn restart_api_server(&self) {
        self.stop_api_server();
        self.start_api_server();
    }

    /// A folder for the test's own files, removed with the control plane.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Writes a file into [`ControlPlane::dir`] and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir().join(name);
        fs::write(&path, contents).expect("a writable temporary folder");
        path
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// An administrator's kubeconfig that reaches the API server at another URL, such as a proxy's.
    pub fn kubeconfig_via(&self, server: &str) -> PathBuf {
        self.write_kubeconfig(server, &self.token)
    }

    /// A kubeconfig with only the rights of a service account that exists.
    pub fn kubeconfig_as(&self, namespace: &str, service_account: &str) -> PathBuf {
        let token = self.kubectl(&["create", "token", service_account, "--namespace", namespace]);
        self.write_kubeconfig(&self.server, token.trim())
    }

    /// Sets `$KUBECONFIG` to the administrator's, unless the command sets it itself.
    pub fn connect<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        if command.get_envs().all(|(name, _)| name != "KUBECONFIG") {
            command.env("KUBECONFIG", &self.kubeconfig);
        }
        command
    }

    /// Starts a program that is [connected](ControlPlane::connect) to this control plane.
    #[track_caller]
    pub fn spawn(&self, command: &mut Command) -> Process {
        Process::spawn(self.connect(command))
    }

    /// Runs kubectl, which must succeed, and returns its output.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        let mut kubectl = Command::new(program("kubectl"));
        output(self.connect(kubectl.env("KUBECACHEDIR", self.dir().join("cache")).args(arguments)))
    }

    /// Applies YAML or JSON manifests, and waits until any CRDs among them are served.
    #[track_caller]
    pub fn apply(&self, manifests: &str) {
        let path = self.write_new(manifests).display().to_string();
        let applied = self.kubectl(&["apply", "--server-side", "--force-conflicts", "-o=name", "-f", &path]);
        for crd in
            applied.lines().filter_map(|line| line.strip_prefix("customresourcedefinition.apiextensions.k8s.io/"))
        {
            self.wait_until_served(crd);
        }
    }

    pub(crate) fn wait_until_served(&self, crd: &str) {
        let spec = &self.get(&format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{crd}"))["spec"];
        let version = spec["versions"].as_array().into_iter().flatten().find(|version| version["served"] == true);
        let version = version.and_then(|version| version["name"].as_str()).expect("a served version");
        let (plural, group) = crd.split_once('.').expect("a CRD named plural.group");
        wait_for(crd, || self.request("GET", &format!("/apis/{group}/{version}/{plural}"), None).is_ok());
    }

    fn write_kubeconfig(&self, server: &str, token: &str) -> PathBuf {
        self.write_new(&kubeconfig(server, &self.dir().join("ca.crt"), token).to_string())
    }

    pub(crate) fn write_new(&self, contents: &str) -> PathBuf {
        let (mut file, path) = NamedTempFile::new_in(&self.dir).expect("a new file").keep().expect("a kept file");
        file.write_all(contents.as_bytes()).expect("a writable file");
        path
    }
}

impl Deref for ControlPlane {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

/// Where a real node's guest finds the API server.
pub(crate) const GUEST_GATEWAY: &str = "10.0.2.100";

pub(crate) fn kubeconfig(server: &str, authority: &Path, token: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": authority}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    })
}

/// Writes the API server's keys, and returns the administrator's token and the certificate authority.
fn write_credentials(dir: &Path) -> (String, CertificateDer<'static>) {
    let key = || KeyPair::generate().expect("a key");
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, key()).expect("an authority");
    let (server_key, accounts_key) = (key(), key());
    let server = CertificateParams::new(["127.0.0.1", "localhost", GUEST_GATEWAY].map(String::from))
        .and_then(|names| names.signed_by(&server_key, &authority))
        .expect("a server certificate");
    let token: String = key().public_key_raw()[1..17].iter().map(|byte| format!("{byte:02x}")).collect();
    for (name, contents) in [
        ("ca.crt", authority.pem()),
        ("server.crt", server.pem()),
        ("server.key", server_key.serialize_pem()),
        ("accounts.pub", accounts_key.public_key_pem()),
        ("accounts.key", accounts_key.serialize_pem()),
        ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
    ] {
        fs::write(dir.join(name), contents).expect("a writable temporary folder");
    }
    (token, authority.der().clone())
}
