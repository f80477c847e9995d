//! `plimsoll migrate`.

use itertools::Itertools;
use plimsoll_api::migrate::{Migration, migrate, read_files};
use serde_json::Value;
use std::path::PathBuf;

use super::listing;
use crate::connection::ConnectionArgs;
use crate::failure::{Context, Failure};
use crate::live::ApiServer;

/// A kind with its API version and plural.
type Listed = (&'static str, &'static str, &'static str);

const AUTOSCALERS: [Listed; 2] = [
    ("HorizontalPodAutoscaler", "autoscaling/v2", "horizontalpodautoscalers"),
    ("VerticalPodAutoscaler", "autoscaling.k8s.io/v1", "verticalpodautoscalers"),
];
/// These only refine the answer, so the right to list them is not needed.
const SURROUNDINGS: [Listed; 3] = [
    ("ScaledObject", "keda.sh/v1alpha1", "scaledobjects"),
    ("Deployment", "apps/v1", "deployments"),
    ("StatefulSet", "apps/v1", "statefulsets"),
];

/// Print HybridScalers that replace HPAs and VPAs, and list what cannot be carried over
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  plimsoll migrate --recommend | kubectl apply -f -    Try the scalers beside today's autoscalers
  plimsoll migrate -f manifests/ > scalers.yaml

Nothing is changed. A scaler waits, with the condition Conflict, until you delete the autoscalers that it replaces.")]
pub(super) struct Args {
    /// Manifests or a `kubectl get` dump: a file, a folder, or - for stdin [default: the live cluster]
    #[arg(short, long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,

    /// Only this namespace. Objects in files that name no namespace get this one [default: all]
    #[arg(short, long, value_name = "NAME", value_parser = super::namespace)]
    namespace: Option<String>,

    /// Make scalers that only recommend what they would otherwise do
    #[arg(long)]
    recommend: bool,

    #[command(flatten)]
    connection: ConnectionArgs,
}

pub(super) async fn run(args: &Args) -> Result<(), Failure> {
    let objects = if args.files.is_empty() {
        list(args).await?
    } else {
        read_files(&args.files, args.namespace.as_deref()).map_err(Failure::bad_input)?
    };
    let migrations = migrate(&objects, args.recommend);
    let documents: Vec<_> = migrations.iter().filter_map(document).try_collect()?;
    super::print(|out| out.write_all(documents.concat().as_bytes()))?;

    for migration in migrations.iter().filter(|migration| !migration.losses.is_empty()) {
        let outcome = if migration.scaler.is_some() { "Not carried over from" } else { "No HybridScaler for" };
        eprintln!("{outcome} {}:", sources(migration));
        migration.losses.iter().for_each(|loss| eprintln!("  {}", one_line(loss)));
    }
    let stay = migrations.iter().filter(|migration| migration.scaler.is_none()).flat_map(|it| &it.sources).count();
    eprintln!(
        "Autoscalers read: {}. HybridScalers made: {}. Autoscalers that have to stay: {stay}.",
        migrations.iter().map(|migration| migration.sources.len()).sum::<usize>(),
        documents.len()
    );
    Ok(())
}

async fn list(args: &Args) -> Result<Vec<Value>, Failure> {
    let api = ApiServer::connect(&args.connection).await?;
    let mut objects = Vec::new();
    for (kind, api_version, plural) in AUTOSCALERS.into_iter().chain(SURROUNDINGS) {
        let listed = match listing::list::<Value>(&api, args.namespace.as_deref(), api_version, plural).await {
            Err(error) if error.status == Some(403) && SURROUNDINGS.iter().any(|it| it.0 == kind) => {
                eprintln!("note: no {kind} is taken into account: {error}");
                continue;
            }
            outcome => outcome.map_err(Failure::other)?,
        };
        for mut object in listed.into_iter().flatten() {
            object["kind"] = kind.into();
            objects.push(object);
        }
    }
    Ok(objects)
}

/// The scaler as YAML, under a comment that keeps its losses in sight of whoever reviews the file.
fn document(migration: &Migration) -> Option<Result<String, Failure>> {
    let yaml = serde_saphyr::to_string(migration.scaler.as_ref()?).or_fail("writing a HybridScaler");
    let losses = migration.losses.iter().map(|loss| format!("#   {}\n", one_line(loss))).join("");
    Some(yaml.map(|yaml| format!("---\n# Replaces {}.\n{losses}{yaml}", sources(migration))))
}

fn sources(migration: &Migration) -> String {
    let place = if migration.namespace.is_empty() { "" } else { " in " };
    one_line(&format!("{}{place}{}", migration.sources.join(" and "), migration.namespace))
}

/// Names come from files, and must not end a comment or drive the terminal.
fn one_line(text: &str) -> String {
    text.replace(|c: char| c.is_control() || c.is_whitespace(), " ")
}
