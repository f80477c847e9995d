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
    pub(crate) kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    pub(crate) context: Option<String>,
}

impl ConnectionArgs {
    /// The same flags, with a configuration file's kubeconfig if they name none.
    pub(crate) fn or_kubeconfig(&self, configured: Option<&PathBuf>) -> Self {
        Self { kubeconfig: self.kubeconfig.as_ref().or(configured).cloned(), context: self.context.clone() }
    }

    /// Builds a client. It does not talk to the server yet.
    pub(crate) async fn client(&self) -> Result<kube::Client, Failure> {
        kube::Client::try_from(self.config().await?).or_bad_input("using the kubeconfig")
    }

    pub(crate) async fn config(&self) -> Result<kube::Config, Failure> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        match (&self.kubeconfig, &self.context) {
            (Some(path), _) => {
                let step = format!("reading the kubeconfig {}", path.display());
                let file = Kubeconfig::read_from(path).or_bad_input(&step)?;
                kube::Config::from_custom_kubeconfig(file, &options).await.or_bad_input(step)
            }
            (None, Some(_)) => kube::Config::from_kubeconfig(&options).await.or_bad_input("reading the kubeconfig"),
            (None, None) => kube::Config::infer().await.or_bad_input(NO_CLUSTER),
        }
    }
}

/// Chooses the cryptography behind every TLS connection of the process.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but it is the provider that kube is built with here"
)]
pub(crate) fn install_tls_provider() {
    // An error means that a provider is already installed, which serves as well.
    let _ = rustls::crypto::ring::default_provider().install_default();
}
