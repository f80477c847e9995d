//! How well a Guaranteed pod suits a node's zones.

use itertools::Itertools;

use super::alignment::{ZoneRequest, is_listed};
use crate::object::{CPU, ContainerKind, Name, NodeTopology, Resources, Zone};

/// The distance between zones that do not state one.
const UNKNOWN_COST: i64 = 255;
/// Covers every choice among twelve zones. Beyond that the search would grow exponentially, so it is cut short.
const MAX_CHOICES: usize = 1000;

/// What makes a node's zones good for a pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[non_exhaustive]
pub enum ZoneStrategy {
    /// Much is left in them.
    #[default]
    LeastAllocated,
    /// Little is left.
    MostAllocated,
    /// The pod takes the same share of each resource.
    BalancedAllocation,
    /// The pod spans few of them, and those are close together.
    #[serde(rename = "LeastNUMANodes")]
    LeastNumaNodes,
}

impl ZoneStrategy {
    /// From 0 to 100. `zones` stands in for the topology's own.
    pub(crate) fn score(
        self,
        weights: &[(Name, i64)],
        demand: &ZoneRequest,
        topology: &NodeTopology,
        zones: &[Zone],
    ) -> i64 {
        let sets = if topology.pod_scope { &[(ContainerKind::App, demand.pod.clone())] } else { &*demand.containers };
        let of_zone = |zone: &Zone, requests: &Resources| match self {
            Self::LeastAllocated => weighted(weights, zone, requests, |request, free| free - request),
            Self::MostAllocated => weighted(weights, zone, requests, |request, _| request),
            _ => balance(zone, requests),
        };
        let of_set = |requests| zones.iter().map(|zone| of_zone(zone, requests)).filter(|&score| score > 0).min();
        match self {
            Self::LeastNumaNodes => fewest_zones(sets, zones.to_vec(), topology.max_zones).unwrap_or(0),
            _ if !topology.single_numa_node || sets.is_empty() => 0,
            _ => sets.iter().filter_map(|(_, requests)| of_set(requests)).sum::<i64>() / sets.len() as i64,
        }
    }
}

/// A resource that is not listed, or is listed with less, has the weight 1.
pub(crate) fn weight_of(weights: &[(Name, i64)], resource: &str) -> i64 {
    weights.iter().rfind(|(listed, _)| listed == resource).map_or(1, |&(_, weight)| weight.max(1))
}

/// Cores, where the scheduler otherwise counts millicores.
fn whole_units(resource: &str, amount: i64) -> i128 {
    if resource == CPU { (i128::from(amount) + 999) / 1000 } else { amount.into() }
}

fn weighted(weights: &[(Name, i64)], zone: &Zone, requests: &Resources, part: fn(i128, i128) -> i128) -> i64 {
    let (mut sum, mut total_weight) = (0, 0);
    for (name, request) in requests.iter() {
        let weight = weight_of(weights, name);
        if let Some(free) = zone.available(name).filter(|&free| free >= request) {
            let free = whole_units(name, free);
            sum += part(whole_units(name, request), free) * 100 / free * i128::from(weight);
        }
        total_weight += i128::from(weight);
    }
    sum.checked_div(total_weight).unwrap_or(0) as i64
}

fn balance(zone: &Zone, requests: &Resources) -> i64 {
    let share = |(name, request)| match whole_units(name, zone.available(name).unwrap_or(0)) {
        0 => 1.0,
        free => whole_units(name, request) as f64 / free as f64,
    };
    let shares: Vec<f64> = requests.iter().map(share).collect();
    if shares.iter().any(|&share| share > 1.0) {
        return 0;
    }
    let count = shares.len() as f64;
    let mean = shares.iter().sum::<f64>() / count;
    let variance = shares.iter().map(|share| (share - mean).powi(2)).sum::<f64>() / (count - 1.0).max(1.0);
    ((1.0 - variance) * 100.0) as i64
}

/// `None` if some set of requests does not fit even across all zones.
fn fewest_zones(sets: &[(ContainerKind, Resources)], mut zones: Vec<Zone>, max_zones: u32) -> Option<i64> {
    let (mut widest, mut all_closest) = (0, true);
    for (kind, requests) in sets {
        let listed: Vec<_> = requests.iter().filter(|(name, _)| is_listed(&zones, name)).collect();
        if listed.is_empty() {
            continue;
        }
        let (chosen, closest) = narrowest(&zones, &listed)?;
        widest = widest.max(chosen.len() as i64);
        all_closest &= closest;
        if *kind != ContainerKind::Init {
            drain(&mut zones, &chosen, &listed);
        }
    }
    let step = 100 / i64::from(max_zones.max(1));
    let bonus = if all_closest && widest > 0 { step / 2 } else { 0 };
    Some((100 - widest * step + bonus).max(0))
}

/// The fewest and closest zones that hold `requests` together, and whether no other zones as many are closer.
fn narrowest(zones: &[Zone], requests: &[(&str, i64)]) -> Option<(Vec<usize>, bool)> {
    let holds = |choice: &[usize]| {
        requests.iter().all(|&(name, amount)| {
            let free: Option<i128> = choice.iter().map(|&zone| zones[zone].available(name).map(i128::from)).sum();
            free.is_some_and(|free| free >= amount.into())
        })
    };
    let cost = |from: &Zone, to: &Zone| from.costs.iter().find(|(id, _)| *id == to.id).map_or(UNKNOWN_COST, |c| c.1);
    let distance = |choice: &Vec<usize>| -> i128 {
        choice.iter().cartesian_product(choice).map(|(&from, &to)| i128::from(cost(&zones[from], &zones[to]))).sum()
    };
    (1..=zones.len()).find_map(|count| {
        let choices = || (0..zones.len()).combinations(count).take(MAX_CHOICES);
        let best = choices().filter(|choice| holds(choice)).min_by_key(distance)?;
        let least = distance(&best);
        Some((best, choices().all(|other| distance(&other) >= least)))
    })
}

fn drain(zones: &mut [Zone], chosen: &[usize], requests: &[(&str, i64)]) {
    for &(name, mut wanted) in requests {
        for &zone in chosen {
            let taken = wanted.min(zones[zone].available(name).unwrap_or(0));
            zones[zone].take(&Resources::default().with(name, taken));
            wanted -= taken;
        }
    }
}
