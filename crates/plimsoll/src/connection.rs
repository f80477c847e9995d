//! Finding the cluster, the way kubectl does.

use kube::config::{KubeConfigOptions, Kubeconfig};
use std::path::PathBuf;

use crate::failure::{Context, Failure};

const NO_CLUSTER: &str = "no cluster is configured. Point at one with --kubeconfig or $KUBECONFIG, \
                          or work offline with `plimsoll plan -f FILE` or `plimsoll simulate`";

/// Flags that choose a cluster.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ConnectionArgs {
    /// Path of the kubeconfig [default: $KUBECONFIG, then ~/.kube/config, then the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,

    #[arg(skip)]
    may_write: bool,
}

impl ConnectionArgs {
    /// The same flags, with a configuration file's kubeconfig if they name none.
    pub(crate) fn or_kubeconfig(&self, configured: Option<&PathBuf>) -> Self {
        Self { kubeconfig: self.kubeconfig.as_ref().or(configured).cloned(), ..self.clone() }
    }

    /// Another cluster, with the same permission to write.
    pub(crate) fn elsewhere(&self, kubeconfig: PathBuf) -> Self {
        Self { kubeconfig: Some(kubeconfig), context: None, ..*self }
    }

    /// The flags that make kubectl choose the same cluster.
    pub(crate) fn kubectl_flags(&self) -> impl Iterator<Item = String> {
        let kubeconfig = self.kubeconfig.iter().map(|path| format!("--kubeconfig={}", path.display()));
        kubeconfig.chain(self.context.iter().map(|name| format!("--context={name}")))
    }

    pub(crate) fn may_write(&self) -> bool {
        self.may_write
    }

    /// Until this allows more, the clients can only read.
    pub(crate) fn writing(self, may_write: bool) -> Self {
        Self { may_write, ..self }
    }

    /// Builds a client. It does not talk to the server yet.
    pub(crate) async fn client(&self) -> Result<kube::Client, Failure> {
        self.client_from(self.config().await?)
    }

    /// Every client of an API server is made here.
    pub(crate) fn client_from(&self, config: kube::Config) -> Result<kube::Client, Failure> {
        let client = kube::Client::try_from(config).or_bad_input("using the kubeconfig")?;
        Ok(if self.may_write { client } else { read_only(client) })
    }

    pub(crate) async fn config(&self) -> Result<kube::Config, Failure> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        match (&self.kubeconfig, &self.context) {
            (Some(path), _) => {
                let step = format!("reading the kubeconfig {}", path.display());
                let file = Kubeconfig::read_from(path).map_err(|error| unusable(&step, error))?;
                kube::Config::from_custom_kubeconfig(file, &options).await.map_err(|error| unusable(&step, error))
            }
            (None, Some(_)) => {
                kube::Config::from_kubeconfig(&options).await.map_err(|error| unusable("reading the kubeconfig", error))
            }
            (None, None) => kube::Config::infer().await.map_err(|error| unusable(NO_CLUSTER, error)),
        }
    }
}

/// kube's messages already hold their causes. After the first line they quote the file, which holds credentials.
fn unusable(summary: &str, error: impl ToString) -> Failure {
    Failure::bad_input(format!("{summary}\n  cause: {}", error.to_string().lines().next().unwrap_or_default()))
}

/// A client on which any request but a GET fails without being sent.
fn read_only(client: kube::Client) -> kube::Client {
    let namespace = client.default_namespace().to_owned();
    let gate = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let client = client.clone();
        async move {
            match *request.method() {
                http::Method::GET => Ok(client.send(request).await?),
                _ => Err(tower::BoxError::from("this command only reads")),
            }
        }
    });
    kube::Client::new(gate, namespace)
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use super::*;

    #[tokio::test]
    async fn a_read_only_client_sends_nothing_but_gets() {
        let sent = Arc::new(Mutex::new(Vec::new()));
        let log = sent.clone();
        let server = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            log.lock().unwrap().push(request.method().to_string());
            async { Ok::<_, tower::BoxError>(http::Response::new(kube::client::Body::empty())) }
        });
        let client = read_only(kube::Client::new(server, "default"));
        for method in ["POST", "PUT", "GET", "PATCH", "DELETE"] {
            let request = http::Request::builder().method(method).uri("/api/v1/pods").body(Vec::new()).unwrap();
            assert_eq!(client.request_text(request).await.is_ok(), method == "GET");
        }
        assert_eq!(*sent.lock().unwrap(), ["GET"]);
    }
}
