//! Buying for a gang within one domain of the network, and with one model of device.

use itertools::Itertools;
use std::sync::Arc;

use super::market::{Market, is_hypothetical};
use super::seating::{seat, unseated};
use crate::cluster::{Cluster, SizedPod, same_values};
use crate::model::Model;
use crate::model::gang::{Gang, Nearness};
use crate::object::{Locality, MODEL_LABELS, NameMatch, Node, is_extended};

/// How many domains, or models, are priced for one gang.
const MOST_PRICED: usize = 128;

type Seat<'a> = &'a dyn Fn(&mut Model, &mut Market);

/// Seats as many of a gang's members as can be.
pub(super) fn seat_close(model: &mut Model, market: &mut Market, gang: &Gang) {
    let members = &gang.waiting[..gang.eligible];
    let seat_members = |model: &mut Model, market: &mut Market, pods: &[Arc<SizedPod>]| {
        for (range, nearness) in &gang.pieces {
            let piece = &gang.waiting[range.clone()];
            in_one_domain(model, market, nearness, piece, &|model, market| seat(model, market, piece));
        }
        // A piece that found no domain must not be bought for outside one.
        if gang.pieces.iter().all(|(range, _)| unseated(model, &gang.waiting[range.clone()]).is_empty()) {
            seat(model, market, pods);
        }
    };
    in_one_domain(model, market, &gang.whole, members, &|model, market| {
        let with_devices = members.iter().filter(|pod| pod.devices() > 0).cloned().collect_vec();
        let models = if with_devices.len() > 1 { models(model.cluster(), market, &with_devices) } else { Vec::new() };
        if models.len() > 1 {
            let choices = models.into_iter().map(Some).collect();
            in_cheapest(model, market, choices, &with_devices, &|model, market| {
                seat_members(model, market, &with_devices)
            });
            seat(model, market, &members.iter().filter(|pod| pod.devices() == 0).cloned().collect_vec());
        } else {
            seat_members(model, market, members);
        }
    });
}

/// Whether a new node would be of another model than the rest of these pods have. Existing nodes may be mixed.
pub(super) fn has_mixed_models(cluster: &Cluster, pods: &[Arc<SizedPod>]) -> bool {
    let with_devices = pods.iter().filter(|pod| pod.devices() > 0);
    let nodes = with_devices.filter_map(|pod| Some((pod, cluster.node(cluster.seat(pod.key())?.node)?))).collect_vec();
    // Members that select their nodes differently may mean to have different devices.
    let by_selector = nodes.iter().into_group_map_by(|(pod, _)| (&pod.spec.nodes.selector, &pod.spec.nodes.required));
    by_selector.values().any(|nodes| {
        nodes.iter().any(|(_, node)| is_hypothetical(node))
            && !nodes.iter().map(|(_, node)| node.device_model()).all_equal()
    })
}

/// The models that could be had for these pods, or none if the pods differ in the nodes that they select.
fn models(cluster: &Cluster, market: &Market, pods: &[Arc<SizedPod>]) -> Vec<NameMatch> {
    if !pods.iter().map(|pod| (&pod.spec.nodes.selector, &pod.spec.nodes.required)).all_equal() {
        return Vec::new();
    }
    let devices = pods[0].requests().iter().map(|(name, _)| name).filter(|name| is_extended(name)).collect_vec();
    let has_devices = |node: &&Node| devices.iter().all(|device| node.allocatable.get(device) > 0);
    let nodes = market.open_templates().chain(cluster.nodes().map(|(_, node)| &**node)).filter(has_devices);
    // Labels after the first that names a model may come only once a node has started.
    let like = |node: &Node| {
        let own = node.device_model().map(|(label, _)| label);
        same_values(node, MODEL_LABELS.into_iter().take_while_inclusive(|label| Some(*label) != own)).into()
    };
    nodes.unique_by(|node| node.device_model()).map(like).collect()
}

/// A node that is not bought yet is in a domain only if its group says so.
fn in_one_domain(model: &mut Model, market: &mut Market, nearness: &Nearness, pods: &[Arc<SizedPod>], seat: Seat<'_>) {
    let (cluster, Ok(divisions)) = (model.cluster(), model.cluster().divisions(&nearness.locality)) else { return };
    let anchor = nearness.anchor.and_then(|node| cluster.node(node)).map(|node| &**node);
    let domains = |division| match anchor {
        Some(anchor) => cluster.domains_of(division, [anchor].into_iter()),
        None => cluster.domains_of(division, market.open_templates()),
    };
    let preferred =
        nearness.locality.preferred.clone().map(|level| Locality { required: Some(level), preferred: None });
    let preferred = preferred.and_then(|locality| cluster.required_division(&locality).ok()?);
    let choices = match (&divisions.required, &preferred) {
        (Some(required), _) => domains(required).into_iter().map(Some).collect(),
        (None, Some(preferred)) => {
            domains(preferred).into_iter().map(Some).take(MOST_PRICED - 1).chain([None]).collect()
        }
        (None, None) => return seat(model, market),
    };
    in_cheapest(model, market, choices, pods, seat);
}

/// Runs `seat` in the domain where it seats most of these pods for the least. `None` is anywhere, and is the last resort.
fn in_cheapest(
    model: &mut Model,
    market: &mut Market,
    domains: Vec<Option<NameMatch>>,
    pods: &[Arc<SizedPod>],
    seat: Seat<'_>,
) {
    let outcomes = domains.into_iter().take(MOST_PRICED).map(|domain| {
        market.trial(model, |model, market| {
            let before = market.taken();
            market.within(domain.clone(), |market| seat(model, market));
            ((unseated(model, pods).len(), domain.is_none()), market.cost_since(before), domain)
        })
    });
    if let Some((.., domain)) = outcomes.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))) {
        market.within(domain, |market| seat(model, market));
    }
}
