//! `plimsoll explain`.

use plimsoll_core::object::{Object, ObjectKey};

use super::Output;
use super::situation::{Situation, SituationArgs};
use crate::explain;
use crate::failure::Failure;

/// Say why a pod or a gang waits, a node stays or a workload has its size, and what would change that
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  plimsoll explain pod/web-0 -n shop
  plimsoll explain podgroup/train -n research
  plimsoll explain node/n7 --cloud-provider clusterapi
  plimsoll explain hybridscaler/web -n shop -f cluster.json")]
pub(super) struct Args {
    /// pod/NAME, podgroup/NAME, queue/NAME, node/NAME or hybridscaler/NAME
    #[arg(value_name = "KIND/NAME", required = true, num_args = 1..=2)]
    subject: Vec<String>,

    /// How to print the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,

    #[command(flatten)]
    pub(super) situation: SituationArgs,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Pod,
    PodGroup,
    Queue,
    Node,
    HybridScaler,
}

/// Reads `pod/web` or `pod web`, under any of kubectl's names for the kind, and `pod/shop/web` too.
fn subject(words: &[String], namespace: &str) -> Option<(Kind, ObjectKey)> {
    let whole = words.join("/").to_lowercase();
    let (kind, name) = whole.split_once('/')?;
    let (namespace, name) = name.split_once('/').unwrap_or((namespace, name));
    match kind.split('.').next()? {
        "pod" | "pods" | "po" => Some((Kind::Pod, ObjectKey::new(namespace, name))),
        "podgroup" | "podgroups" | "pg" => Some((Kind::PodGroup, ObjectKey::new(namespace, name))),
        "queue" | "queues" | "q" | "elasticquota" | "elasticquotas" | "eq" => {
            Some((Kind::Queue, ObjectKey::new(namespace, name)))
        }
        "node" | "nodes" | "no" => Some((Kind::Node, ObjectKey::global(name))),
        "hybridscaler" | "hybridscalers" | "hs" => Some((Kind::HybridScaler, ObjectKey::new(namespace, name))),
        _ => None,
    }
}

pub(super) async fn run(args: &Args) -> Result<(), Failure> {
    let (kind, key) = subject(&args.subject, &args.situation.usual_namespace().await).ok_or_else(|| {
        Failure::bad_input(
            "name what to explain as pod/NAME, podgroup/NAME, queue/NAME, node/NAME or hybridscaler/NAME",
        )
    })?;
    let mut scaler = None;
    let look = |object: &Object| match object {
        Object::HybridScaler(found) if found.meta.key == key => scaler = Some(found.clone()),
        _ => {}
    };
    let Situation { mut planner, groups, sources } = args.situation.read(look).await?;
    let explanation = match kind {
        Kind::Pod => explain::pod::explain(&key, &planner.plan(false, groups)?, &mut planner.model().clone()),
        Kind::PodGroup => explain::batch::gang(&key, &planner.plan(false, groups)?, &mut planner.model().clone()),
        Kind::Queue => explain::batch::queue(&key, &planner.plan(false, groups)?, planner.model()),
        Kind::Node => explain::node::explain(&key.name, planner.plan(false, groups)?.of_nodes(), planner.cluster()),
        Kind::HybridScaler => scaler.as_ref().map(explain::scaler::explain),
    };
    let hint =
        if kind == Kind::Node || args.situation.namespace.is_some() { "" } else { "; give its namespace with -n" };
    let mut explanation = explanation.ok_or_else(|| Failure::bad_input(format!("there is no {kind:?} {key}{hint}")))?;
    explanation.data.splice(..0, sources);
    match args.output {
        Output::Json => super::print_json(&explanation),
        Output::Table => super::print(|out| explanation.write(out)),
    }
}
