//! `plimsoll freeze` and `plimsoll unfreeze`.

use kube::core::PartialObjectMeta;
use plimsoll_core::object::{Name, Namespace, ObjectKey};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::listing::list;
use crate::connection::ConnectionArgs;
use crate::failure::Failure;
use crate::live::{ApiError, ApiServer, Call, MERGE_PATCH, object_url};
use crate::table::count;

/// Stop every resize, scaling and move in a namespace
///
/// Pods keep the size that they have, and new ones get their template's. Scalers go on learning and recommending.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  plimsoll freeze -n shop
  plimsoll freeze --all-namespaces")]
pub(super) struct FreezeArgs {
    #[command(flatten)]
    pub(super) scope: Scope,
}

/// Let Plimsoll act again after `freeze` or `restore`
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  plimsoll unfreeze -n shop")]
pub(super) struct UnfreezeArgs {
    #[command(flatten)]
    pub(super) scope: Scope,
}

/// The namespaces that a command is for. There is no default, since a wrong guess would look like success.
#[derive(Debug, clap::Args)]
pub(super) struct Scope {
    /// This namespace
    #[arg(short, long, value_name = "NAME", value_parser = super::namespace, required_unless_present = "all_namespaces")]
    namespace: Option<String>,

    /// Every namespace that exists now
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,

    #[command(flatten)]
    connection: ConnectionArgs,
}

pub(super) async fn run(scope: &Scope, frozen: bool) -> Result<(), Failure> {
    let refused = scope.set_frozen(&scope.connect().await?, frozen).await?;
    fail_if_any(&refused, frozen)
}

/// Fails if a namespace has refused to be set so.
pub(super) fn fail_if_any(refused: &[Name], frozen: bool) -> Result<(), Failure> {
    match refused.len() {
        0 => Ok(()),
        failed => Err(Failure::other(format!("{} could not be {}", count(failed, "namespace"), state(frozen)))),
    }
}

fn state(frozen: bool) -> &'static str {
    if frozen { "frozen" } else { "unfrozen" }
}

impl Scope {
    pub(super) async fn connect(&self) -> Result<ApiServer, Failure> {
        ApiServer::connect(&self.connection.clone().writing(true)).await
    }

    /// One namespace that refuses does not stop the rest. Returns those that refused.
    pub(super) async fn set_frozen(&self, api: &ApiServer, frozen: bool) -> Result<Vec<Name>, Failure> {
        let names = match &self.namespace {
            Some(name) => vec![name.clone()],
            None => {
                let all: Vec<PartialObjectMeta> = self.list(api, "v1", "namespaces").await.map_err(Failure::other)?;
                all.into_iter().filter_map(|namespace| namespace.metadata.name).collect()
            }
        };
        let patch = json!({"metadata": {"annotations": {Namespace::FROZEN_ANNOTATION: frozen.then_some("true")}}});
        let (done, mut refused) = (state(frozen), Vec::new());
        for name in names {
            let url = object_url("v1", "namespaces", &ObjectKey::global(name.as_str()));
            match api.write(Call::patch("namespaces", &url, MERGE_PATCH, &patch)).await {
                Ok(()) => super::print(|out| writeln!(out, "namespace/{name} {done}"))?,
                Err(error) if error.status == Some(404) && self.all_namespaces => {}
                Err(error) if error.status == Some(404) => {
                    return Err(Failure::bad_input(format!("there is no namespace {name}")));
                }
                Err(error) => {
                    eprintln!("namespace/{name}: {error}");
                    refused.push(name.into());
                }
            }
        }
        Ok(refused)
    }

    /// The objects of one kind in these namespaces; none if the cluster lacks the kind.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        api: &ApiServer,
        api_version: &str,
        plural: &'static str,
    ) -> Result<Vec<T>, ApiError> {
        list(api, self.namespace.as_deref(), api_version, plural).await.map(Option::unwrap_or_default)
    }
}
