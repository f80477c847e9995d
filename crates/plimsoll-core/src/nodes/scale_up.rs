//! Finding nodes for pending pods: those that exist, then those on order, then new ones.

mod affinity;
mod batch;
mod catalogue;
mod closeness;
mod combination;
mod gangs;
mod market;
mod packing;
mod purchase;
mod requests;
mod seating;
mod spot;
mod unhelped;

use itertools::Itertools;
use std::collections::BTreeMap;
use std::sync::Arc;

use affinity::Affinities;
pub(super) use combination::acquire_within;
use gangs::PendingGang;
pub(super) use market::{Market, is_hypothetical};
pub use requests::Provision;
pub use unhelped::Unhelped;

pub use super::fleet::NewNode;
use super::survey::Round;
use crate::cluster::{Seat, SizedPod, Tenure};
use crate::model::Model;
use crate::object::ObjectKey;
use crate::units::parse_duration;

const SCALE_UP_DELAY: &str = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay";

/// Seats every pending pod that can be seated, and says why the others cannot.
pub(super) fn plan(model: &mut Model, market: &mut Market) -> (Vec<Unhelped>, Vec<Provision>) {
    let round = market.round;
    let earmarks = lift_earmarks(model);
    let mut pending = waiting(model, round);
    let (booked, requests): (Vec<_>, Vec<_>) = requests::open(model).into_iter().partition(|it| it.is_booked());
    let mut provisions = booked.into_iter().map(|it| it.serve(model, market)).collect_vec();
    market.spot_ceiling = spot::ceiling(model.cluster(), round, &pending);

    // A pod's first order starts its one deadline. After that it stops waiting for groups that may be sold out.
    market.steady_only = true;
    market.restore_bookings(model);
    let overdue = pending.iter().filter(|pod| round.overdue.contains(pod.key())).cloned().collect_vec();
    serve(model, market, &overdue);
    market.steady_only = false;
    market.restore_bookings(model);

    let deferred = pending.extract_if(.., |pod| is_deferred(pod, round)).collect_vec();
    // An overtaken gang goes first. If no node can be bought for it, its room is still closed to the others.
    let overtaken = pending.extract_if(.., |pod| earmarks.contains_key(pod.key())).collect_vec();
    let mut unhelped = serve(model, market, &overtaken);
    for (pod, seat) in earmarks.into_values() {
        if model.cluster().seat(pod.key()).is_none() {
            model.cluster_mut().place(&pod, seat);
        }
    }
    spot::with_strict_policies(model, &pending, |model| serve(model, market, &pending));
    unhelped.extend(serve(model, market, &pending));
    provisions.extend(requests.into_iter().map(|it| it.serve(model, market)));
    requests::serve_unadmitted(model, market);
    market.may_buy = false;
    serve(model, market, &deferred);
    market.may_buy = true;
    if round.settings.up.enforce_min_size {
        market.grow_to_minimums(model);
    }
    (unhelped, provisions)
}

/// Earmarked room comes free only as other pods end, so its pods are as much in need of a node as any.
fn lift_earmarks(model: &mut Model) -> BTreeMap<ObjectKey, (Arc<SizedPod>, Seat)> {
    let seated = model.cluster().pods().filter_map(|(pod, seat)| Some((pod, seat.filter(|seat| seat.is_earmarked)?)));
    let earmarks: BTreeMap<_, _> = seated.map(|(pod, seat)| (pod.key().clone(), (pod.clone(), seat.clone()))).collect();
    model.unplace_all(earmarks.keys());
    earmarks
}

/// The pods that wait for a node, the most urgent first. Those that already have a node in view are seated there.
fn waiting(model: &mut Model, round: &Round) -> Vec<Arc<SizedPod>> {
    free_gang_holds(model);
    let unseated =
        model.cluster().pods().filter(|(pod, seat)| seat.is_none() && !pod.is_terminating()).map(|(pod, _)| pod);
    let eligible =
        unseated.filter(|pod| pod.spec.gates.is_empty() && pod.priority() >= round.settings.expendable_below);
    let mut pending = eligible.cloned().collect_vec();
    pending
        .sort_unstable_by(|a, b| (b.priority(), a.meta.created, a.key()).cmp(&(a.priority(), b.meta.created, b.key())));
    pending.retain(|pod| {
        let nominated = pod.status.nominated_node.as_ref().and_then(|node| model.cluster().node_id(node));
        let destined = nominated.or_else(|| pod.is_daemon().then(|| model.choose(pod)).flatten());
        destined.inspect(|&node| model.place(pod, node, Tenure::Assumed)).is_none() && !pod.is_daemon()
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
fn is_deferred(pod: &SizedPod, round: &Round) -> bool {
    let own_delay = pod.meta.annotations.get(SCALE_UP_DELAY).and_then(|delay| parse_duration(delay).ok());
    let delay = round.settings.up.new_pod_delay.max(own_delay.unwrap_or_default());
    round.timers.as_ref().is_some_and(|timers| !delay.is_zero() && timers.running(pod.meta.created, delay))
        || round.inherited_order.is_some_and(|ordered| pod.meta.created.is_none_or(|created| created <= ordered))
}

/// Serves pods in order of priority, so that a limit stops the least urgent.
fn serve(model: &mut Model, market: &mut Market, pods: &[Arc<SizedPod>]) -> Vec<Unhelped> {
    let pods = seating::unseated(model, pods);
    let members = pods.iter().enumerate().filter_map(|(index, pod)| Some(((&pod.key().namespace, pod.gang()?), index)));
    let gangs = members.into_group_map().into_values().sorted().collect_vec();
    // Pods that need each other go together, at the priority of the most urgent.
    let mut priorities = pods.iter().map(|pod| pod.priority()).collect_vec();
    for linked in Affinities::among(model.cluster(), &pods).components().iter().map(|it| &it.pods).chain(&gangs) {
        let highest = linked.iter().map(|&pod| priorities[pod]).max().unwrap_or_default();
        linked.iter().for_each(|&pod| priorities[pod] = highest);
    }

    let mut tiers = BTreeMap::<i32, (Vec<PendingGang>, Vec<Arc<SizedPod>>)>::new();
    let mut is_in_gang = vec![false; pods.len()];
    for members in gangs {
        if let Some(gang) = PendingGang::of(model, &members.iter().map(|&pod| pods[pod].clone()).collect_vec()) {
            tiers.entry(priorities[members[0]]).or_default().0.push(gang);
            members.iter().for_each(|&pod| is_in_gang[pod] = true);
        }
    }
    for pod in (0..pods.len()).filter(|&pod| !is_in_gang[pod]) {
        tiers.entry(priorities[pod]).or_default().1.push(pods[pod].clone());
    }
    tiers.values().rev().flat_map(|(gangs, others)| gangs::serve(model, market, gangs, others)).collect()
}
