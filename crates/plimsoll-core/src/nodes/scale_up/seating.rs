//! Seating a list of pods in one purchase, with those that require each other kept together.

use itertools::Itertools;
use std::sync::Arc;

use super::affinity::{Affinities, Component};
use super::batch::Batch;
use super::market::{Market, Source};
use super::purchase::acquire;
use crate::cluster::SizedPod;
use crate::model::Model;
use crate::object::NameMatch;

/// How often a purchase is begun again because it stranded linked pods in a zone.
const MOST_RESTARTS: usize = 2;
/// For how many components one purchase compares zones, and how many it compares for each.
const MOST_COMPARED: usize = 32;
const MOST_DOMAINS: usize = 16;

/// Seats as many of these pods as can be: on nodes that exist, then on those on order, then on new ones.
pub(super) fn seat(model: &mut Model, market: &mut Market, pods: &[Arc<SizedPod>]) {
    let pods = unseated(model, pods);
    let mut zonal = Affinities::among(model.cluster(), &pods).components();
    zonal.retain(|component| component.keys.iter().any(|key| !market.is_per_node(key)));
    // One purchase for all is the cheapest. It puts a component wherever its first pod goes, which is mostly good enough.
    let mut stranded = Vec::new();
    for _ in 0..MOST_RESTARTS {
        if zonal.is_empty() || stranded.len() == MOST_COMPARED {
            break;
        }
        let attempt = market.all_or_nothing(model, |model, market| {
            seat_in_turn(model, market, &stranded, &pods);
            let waits = |&pod: &usize| model.cluster().seat(pods[pod].key()).is_none();
            let found = zonal.extract_if(.., |component| component.pods.iter().any(waits)).collect_vec();
            if found.is_empty() { Ok(()) } else { Err(found) }
        });
        let Err(found) = attempt else { return };
        stranded.extend(found);
        stranded.truncate(MOST_COMPARED);
    }
    seat_in_turn(model, market, &stranded, &pods);
}

pub(super) fn unseated(model: &Model, pods: &[Arc<SizedPod>]) -> Vec<Arc<SizedPod>> {
    pods.iter().filter(|pod| model.cluster().seat(pod.key()).is_none()).cloned().collect()
}

/// Gives each component the domain that seats most of it for the least, and then seats all other pods together.
fn seat_in_turn(model: &mut Model, market: &mut Market, components: &[Component], pods: &[Arc<SizedPod>]) {
    for component in components {
        let members = component.pods.iter().map(|&pod| pods[pod].clone()).collect_vec();
        let keys = component.keys.iter().filter(|key| !market.is_per_node(key));
        let narrowest = keys.map(|key| market.domains(key)).max_by_key(Vec::len).unwrap_or_default();
        let seat_within = |model: &mut Model, market: &mut Market, domain: &Option<NameMatch>| {
            market.within(domain.clone(), |market| seat_together(model, market, &members));
        };
        let domains = [None].into_iter().chain(narrowest.into_iter().take(MOST_DOMAINS).map(Some));
        let outcomes = domains.map(|domain| {
            market.trial(model, |model, market| {
                let before = market.taken();
                seat_within(model, market, &domain);
                (unseated(model, &members).len(), market.cost_since(before), domain)
            })
        });
        let best = outcomes.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        seat_within(model, market, &best.and_then(|(.., domain)| domain));
    }
    seat_together(model, market, &unseated(model, pods));
}

/// Pods that require each other's host are packed as one. If no node takes them all, as many as one takes are.
fn seat_together(model: &mut Model, market: &mut Market, pods: &[Arc<SizedPod>]) {
    let mut sets = Affinities::among(model.cluster(), pods).sets(|key| market.is_per_node(key));
    let has_links = sets.len() < pods.len();
    while !sets.is_empty() {
        seat_batches(model, market, Batch::group(sets.iter().map(Vec::as_slice)));
        sets.retain(|set| set.len() > 2 && model.cluster().seat(set[0].key()).is_none());
        sets.iter_mut().for_each(|set| set.truncate(set.len() - set.len().div_ceil(8)));
    }
    if has_links {
        seat_batches(model, market, Batch::group(unseated(model, pods).chunks(1)));
    }
}

fn seat_batches(model: &mut Model, market: &mut Market, mut batches: Vec<Batch>) {
    let existing = market.open_nodes(model.cluster());
    for batch in &mut batches {
        batch.seat_among(model, &existing);
    }
    let batches = acquire(model, market, batches, Source::OnOrder);
    if market.may_buy {
        acquire(model, market, batches, Source::New);
    }
}
