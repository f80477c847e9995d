//! Buying a few nodes for a few pods within a budget, as replacing a node does.
//!
//! Every round asks this of every node, and the answer is nearly always no. So sums rule out what they can, and only
//! then is the scheduler asked.

use itertools::Itertools;
use std::sync::Arc;

use super::{Market, Source};
use crate::cluster::{NodeSet, SizedPod, Tenure};
use crate::model::Model;
use crate::nodes::Expander;
use crate::nodes::fleet::Group;
use crate::object::Resources;

const MOST_NODES: usize = 4;
const MOST_TRIES: usize = 6;
/// Pods on one node share its spare room, so each further node has to save this share of the price.
const FURTHER_NODE: f64 = 0.05;

/// Millicores and bytes.
type Amounts = [f64; 2];

struct Shape {
    group: usize,
    price: f64,
    room: Amounts,
}

/// Seats all the pods, given largest first, on the cheapest new nodes that cost no more than `budget`, if there are any.
pub(in crate::nodes) fn acquire_within(
    model: &mut Model,
    market: &mut Market,
    pods: &[Arc<SizedPod>],
    budget: f64,
) -> bool {
    let needed = [0, 1].map(|resource| pods.iter().map(|pod| amounts(pod.requests())[resource]).sum::<f64>());
    let mut shapes = for_sale(market, budget);
    if pods.is_empty() || baskets(&shapes, needed, budget).is_empty() {
        return false;
    }
    let takes = model.trial(|model| eligibility(model, market, &shapes, pods));
    shapes.retain(|shape| takes[shape.group].contains(&true));
    if market.brief.settings.up.expanders.first() == Some(&Expander::Priority) {
        shapes =
            shapes.into_iter().max_set_by_key(|shape| market.brief.priorities.of(&market.groups()[shape.group].id));
    }
    let takes_all = |basket: &Vec<usize>| (0..pods.len()).all(|pod| basket.iter().any(|&group| takes[group][pod]));
    let mut tries = baskets(&shapes, needed, budget).into_iter().filter(takes_all).take(MOST_TRIES);
    tries.any(|basket| {
        market.all_or_nothing(model, |model, market| fill_up(model, market, &basket, pods).ok_or(())).is_ok()
    })
}

fn amounts(resources: &Resources) -> Amounts {
    [resources.cpu.0 as f64, resources.memory.0 as f64]
}

/// The dearest first.
fn for_sale(market: &Market, budget: f64) -> Vec<Shape> {
    let shape = |(index, group): (usize, &Group)| {
        let price =
            group.hourly_price.filter(|price| *price <= budget && market.available(index, Source::Replacement) > 0)?;
        Some(Shape { group: index, price, room: amounts(&group.template.as_ref()?.node.allocatable) })
    };
    market.groups().iter().enumerate().filter_map(shape).sorted_by(|a, b| b.price.total_cmp(&a.price)).collect()
}

/// The lists of groups whose nodes together have what is needed and stay within the budget, best first.
fn baskets(shapes: &[Shape], needed: Amounts, budget: f64) -> Vec<Vec<usize>> {
    let mut found = Vec::new();
    extend(shapes, needed, budget, &mut Vec::new(), &mut found);
    let rank = |(left, basket): &(f64, Vec<usize>)| (budget - left) * (1.0 + FURTHER_NODE * basket.len() as f64);
    found.into_iter().sorted_by(|a, b| rank(a).total_cmp(&rank(b))).map(|(_, basket)| basket).collect()
}

fn extend(shapes: &[Shape], needed: Amounts, budget: f64, basket: &mut Vec<usize>, found: &mut Vec<(f64, Vec<usize>)>) {
    if !basket.is_empty() && needed.iter().all(|amount| *amount <= 0.0) {
        return found.push((budget, basket.clone()));
    }
    let slots = (MOST_NODES - basket.len()) as f64;
    let could_suffice = |resource: usize| {
        shapes.iter().any(|shape| shape.room[resource] * slots >= needed[resource])
            && shapes.iter().any(|shape| shape.room[resource] * budget >= needed[resource] * shape.price)
    };
    if slots == 0.0 || !could_suffice(0) || !could_suffice(1) {
        return;
    }
    for (index, shape) in shapes.iter().enumerate().filter(|(_, shape)| shape.price <= budget) {
        basket.push(shape.group);
        extend(&shapes[index..], [0, 1].map(|it| needed[it] - shape.room[it]), budget - shape.price, basket, found);
        basket.pop();
    }
}

/// By group and pod, whether an empty node of the one would take the other.
fn eligibility(model: &mut Model, market: &Market, shapes: &[Shape], pods: &[Arc<SizedPod>]) -> Vec<Vec<bool>> {
    let sample = |shape: &Shape| Some((shape.group, market.sample(model, shape.group, shape.group)?));
    let samples = shapes.iter().filter_map(sample).collect_vec();
    let among: NodeSet = samples.iter().map(|&(_, node)| node).collect();
    let mut takes = vec![Vec::new(); market.groups().len()];
    for pod in pods {
        // Together the samples make up zones that may never be bought, which would sway a spread constraint.
        let spreads = pod.spec.spread.iter().any(|constraint| constraint.hard);
        let feasible = if spreads { among.clone() } else { model.feasible(pod, &among) };
        samples.iter().for_each(|&(group, node)| takes[group].push(feasible.contains(node)));
    }
    takes
}

/// Seats each pod on the first of the basket's nodes that takes it. Every node must get one.
fn fill_up(model: &mut Model, market: &mut Market, basket: &[usize], pods: &[Arc<SizedPod>]) -> Option<()> {
    let mut nodes = Vec::new();
    for &group in basket {
        let node = market.sample(model, group, 0).filter(|_| market.available(group, Source::Replacement) > 0)?;
        market.take(node, group, Source::Replacement);
        nodes.push(node);
    }
    let mut used = NodeSet::default();
    for pod in pods {
        let node = *nodes.iter().find(|&&node| model.fits(pod, node))?;
        model.place(pod, node, Tenure::Assumed);
        used.set(node, true);
    }
    (used.len() == nodes.len()).then_some(())
}
