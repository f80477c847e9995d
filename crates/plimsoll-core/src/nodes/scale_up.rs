//! Finding nodes for pending pods: those that exist, then those on order, then new ones.

mod basket;
mod market;
mod packing;
mod purchase;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::sync::Arc;

pub(super) use basket::acquire_within;
use market::Source;
pub(super) use market::{Market, is_hypothetical};
use purchase::acquire;

pub use super::fleet::NewNode;
use super::scale_down::is_daemon;
use super::survey::Brief;
use crate::cluster::{Cluster, NodeId, NodeSet, SizedPod, Tenure};
use crate::model::Model;
use crate::object::ObjectKey;
use crate::scheduling::lacking_min_resource;
use crate::units::parse_duration;

const SCALE_UP_DELAY: &str = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay";

/// Pending pods for which no node can be bought.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unhelped {
    /// The pods.
    pub pods: Vec<ObjectKey>,
    /// What stands in the way, for people.
    pub why: String,
}

/// Pods that are much alike, the oldest last. What the scheduler refuses one, it is taken to refuse the rest.
pub(super) type Batch = Vec<Arc<SizedPod>>;

/// Seats every pending pod that can be seated, and says why the others cannot.
pub(super) fn plan(model: &mut Model, market: &mut Market) -> Vec<Unhelped> {
    let brief = market.brief;
    let mut pending = waiting(model, brief);

    // A pod's first order starts its one deadline. After that it stops waiting for groups that may be sold out.
    market.steady_only = true;
    market.restore_bookings(model);
    let overdue = pending.iter().filter(|pod| brief.overdue.contains(pod.key())).cloned().collect();
    serve(model, market, overdue, false);
    market.steady_only = false;
    market.restore_bookings(model);

    let deferred = pending.extract_if(.., |pod| is_deferred(pod, brief)).collect_vec();
    let unhelped = serve(model, market, pending, true);
    market.may_buy = false;
    serve(model, market, deferred, false);
    market.may_buy = true;
    if brief.settings.up.enforce_min_size {
        market.grow_to_minimums(model);
    }
    unhelped
}

/// The pods that wait for a node, the most urgent first. Those that already have a claim on a node are seated there.
fn waiting(model: &mut Model, brief: &Brief) -> Vec<Arc<SizedPod>> {
    free_gang_holds(model);
    let unseated =
        model.cluster().pods().filter(|(pod, seat)| seat.is_none() && !pod.is_terminating()).map(|(pod, _)| pod);
    let eligible =
        unseated.filter(|pod| pod.spec.gates.is_empty() && pod.priority() >= brief.settings.expendable_below);
    let mut pending = eligible.cloned().collect_vec();
    pending
        .sort_unstable_by(|a, b| (b.priority(), a.meta.created, a.key()).cmp(&(a.priority(), b.meta.created, b.key())));
    pending.retain(|pod| {
        let nominated = pod.status.nominated_node.as_ref().and_then(|node| model.cluster().node_id(node));
        let claimed = nominated.or_else(|| is_daemon(pod).then(|| model.choose(pod)).flatten());
        claimed.inspect(|&node| model.place(pod, node, Tenure::Assumed)).is_none() && !is_daemon(pod)
    });
    pending
}

/// Room held for a gang may be room that other pods have yet to leave, so only the members that fit now keep theirs.
fn free_gang_holds(model: &mut Model) {
    let held = model
        .cluster()
        .pods()
        .filter_map(|(pod, seat)| Some((pod, seat.filter(|seat| seat.tenure == Tenure::Held)?.node)));
    let members = held.filter(|(pod, _)| pod.gang().is_some() && pod.status.nominated_node.is_none());
    let members =
        members.map(|(pod, node)| (pod.clone(), node)).sorted_by(|a, b| a.0.key().cmp(b.0.key())).collect_vec();
    for (pod, node) in members {
        model.cluster_mut().unplace(pod.key());
        if model.fits(&pod, node) {
            model.place(&pod, node, Tenure::Assumed);
        }
    }
}

/// Whether a pod may have room that is there or on order, but no new node yet.
fn is_deferred(pod: &SizedPod, brief: &Brief) -> bool {
    let own_delay = pod.meta.annotations.get(SCALE_UP_DELAY).and_then(|delay| parse_duration(delay).ok());
    let delay = brief.settings.up.new_pod_delay.max(own_delay.unwrap_or_default());
    brief.timers.as_ref().is_some_and(|timers| !delay.is_zero() && timers.running(pod.meta.created, delay))
        || brief.inherited_order.is_some_and(|ordered| pod.meta.created.is_none_or(|created| created <= ordered))
}

/// Serves pods in order of priority, so that a limit stops the least urgent. Within a priority, gangs go first.
fn serve(model: &mut Model, market: &mut Market, mut pods: Vec<Arc<SizedPod>>, explain: bool) -> Vec<Unhelped> {
    pods.retain(|pod| model.cluster().seat(pod.key()).is_none());
    let (mut units, mut positions) = (Vec::<(Option<Quorum>, Vec<Arc<SizedPod>>)>::new(), FxHashMap::default());
    for pod in pods {
        let gang = pod.gang().map(|gang| pod.key().sibling(gang.clone()));
        let tier = gang.is_none().then(|| pod.priority());
        let position = *positions.entry((gang, tier)).or_insert_with(|| {
            units.push((quorum(model, &pod), Vec::new()));
            units.len() - 1
        });
        units[position].1.push(pod);
    }
    units.sort_by_key(|(gang, pods)| (Reverse(pods[0].priority()), gang.is_none()));

    let mut unhelped = Vec::new();
    for (gang, pods) in units {
        match gang {
            Some(gang) => unhelped.extend(serve_gang(model, market, &gang, &pods)),
            None => {
                let left = seat(model, market, batches(&pods));
                unhelped.extend(explain.then(|| market.explain(model, &left)).into_iter().flatten());
            }
        }
    }
    unhelped
}

/// How many more members of a gang need a seat before any may start.
struct Quorum {
    gang: ObjectKey,
    needed: usize,
}

/// Another scheduler's plugins are unknown, but a PodGroup that its pods name is taken to mean what it says.
fn quorum(model: &Model, pod: &SizedPod) -> Option<Quorum> {
    if model.profiles().serves(pod) {
        return model.gang(pod).map(|gang| Quorum { gang: gang.key, needed: gang.needed });
    }
    let (gang, gangs) = (pod.key().sibling(pod.gang()?.clone()), model.cluster().gangs());
    let needed = gangs.quorum(&gang, pod)?.saturating_sub(gangs.tally(&gang).assigned()) as usize;
    (needed > 0).then_some(Quorum { gang, needed })
}

/// Seats enough of a gang for it to start, or else none of it.
fn serve_gang(model: &mut Model, market: &mut Market, quorum: &Quorum, pods: &[Arc<SizedPod>]) -> Vec<Unhelped> {
    let (gang, needed) = (&quorum.gang, quorum.needed);
    let refuse = |why: String| vec![Unhelped { pods: pods.iter().map(|pod| pod.key().clone()).collect(), why }];
    let outcome = market.all_or_nothing(model, |model, market| {
        let left = seat(model, market, batches(pods));
        let (seated, unhelped) = (pods.len() - left.iter().map(Vec::len).sum::<usize>(), market.explain(model, &left));
        if seated >= needed {
            let lacking = lacking_min_resource(model.cluster(), gang);
            return lacking.map_or(Ok(unhelped), |name| {
                Err(format!("the minResources of the gang {gang} ask for more {name} than its pods do"))
            });
        }
        let why = unhelped.iter().map(|unhelped| &unhelped.why).format("; ");
        Err(format!("the gang {gang} needs room for {needed} pods, and there can be room for only {seated}; {why}"))
    });
    outcome.unwrap_or_else(refuse)
}

/// Returns the pods for which there is no room, even on new nodes.
fn seat(model: &mut Model, market: &mut Market, mut batches: Vec<Batch>) -> Vec<Batch> {
    let existing = market.open_nodes(model.cluster());
    batches.iter_mut().for_each(|batch| seat_among(model, batch, &existing, |_| ()));
    let batches = acquire(model, market, batches, Source::OnOrder);
    if market.may_buy { acquire(model, market, batches, Source::New) } else { batches }
}

/// Seats a batch's pods where the scheduler chooses, until it refuses one.
fn seat_among(model: &mut Model, batch: &mut Batch, nodes: &NodeSet, mut seated: impl FnMut(&SizedPod)) {
    while let Some((pod, node)) = batch.last().and_then(|pod| Some((pod, model.choose_among(pod, nodes)?))) {
        model.place(pod, node, Tenure::Assumed);
        seated(pod);
        batch.pop();
    }
}

/// Groups pods that are alike, the largest first.
fn batches(pods: &[Arc<SizedPod>]) -> Vec<Batch> {
    let (mut positions, mut batches) = (FxHashMap::default(), Vec::<Batch>::new());
    for pod in pods.iter().rev() {
        // A controller's pods may differ in labels that only number them. Claims of its own make a pod unlike any other.
        let labels = pod.meta.controller.is_none().then_some(&pod.meta.labels);
        let claims = pod.claims().next().map(|(claim, _)| claim);
        let position = *positions
            .entry((&pod.spec, &pod.key().namespace, &pod.meta.controller, labels, claims))
            .or_insert(batches.len());
        if position == batches.len() {
            batches.push(Vec::new());
        }
        batches[position].push(pod.clone());
    }
    batches.reverse();
    batches.sort_by_key(|batch| Reverse(size_rank(&batch[0])));
    batches
}

/// Orders pods by size, counting a core as four GiB.
pub(super) fn size_rank(pod: &SizedPod) -> i64 {
    pod.requests().cpu.0.saturating_add(pod.requests().memory.0 >> 22)
}

/// The pods that a plan has put on a new node, other than the ones that come with it.
fn passengers(cluster: &Cluster, node: NodeId) -> Vec<ObjectKey> {
    let pods = cluster.pods_on(node).iter().filter(|pod| !is_daemon(pod) && !pod.meta.is_mirror());
    pods.map(|pod| pod.key().clone()).collect()
}
