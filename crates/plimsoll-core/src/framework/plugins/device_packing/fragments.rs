//! Packing the devices that drivers publish: a pod goes where it adds least to what no later pod will be able to use.
//!
//! That is the remainders of cards that the usual shares do not fill, and the cards that have no CPU or memory left to
//! drive them. What is usual is learned from the pods that have devices.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use crate::cluster::{Cluster, Memo, NodeId, NodeSet, SizedPod, order_for};
use crate::devices::{Card, MOST_STEPS, Order, Usage, allocate, is_accelerator_driver};
use crate::framework::Scores;
use crate::object::{CPU, ClaimSpec, MEMORY, Name};

/// Shares are counted in these parts of a card.
const PARTS: usize = 1000;
/// A remainder counts as certain to be used once one pod in this many would fit it.
const CHANCES: f64 = 16.0;
/// Times the root of a node's free cards. It only breaks ties, in favour of leaving large nodes whole.
const FOR_WHOLE_NODES: f64 = 0.03;
/// Losses closer than this, in cards, are equal.
const TOLERANCE: f32 = 1e-6;
/// The most points for a node that is not among the best. Fullness and spreading must only choose among those.
const RUNNER_UP: f32 = 30.0;
/// Learning again voids every cached answer, so it waits until the allocations have grown by half, or for this long.
const LONGEST_UNLEARNED: SignedDuration = SignedDuration::from_mins(10);

/// A pod's CPU and memory, and its claims that have no devices yet.
type Asks = ([i64; 2], Vec<Arc<ClaimSpec>>);

#[derive(Clone, Debug, Default)]
pub(super) struct Fragments {
    /// By driver.
    demands: FxHashMap<Name, Demand>,
    /// When, and from how many allocations.
    learned: (Timestamp, usize),
    /// What a pod would add to each node's loss. Only feasible nodes are worked out.
    rows: Memo<Asks, Vec<OnceLock<f32>>>,
}

/// What pods ask of one driver's cards.
#[derive(Clone, Debug)]
struct Demand {
    /// By the parts that a card has free, the share of it that is expected to stay unused.
    waste: Vec<f64>,
    /// The CPU and the memory that go with one card.
    per_card: [f64; 2],
}

/// What the seated pods have of one driver's cards.
#[derive(Default)]
struct Sample {
    /// How many shares have each size.
    sizes: BTreeMap<usize, f64>,
    cards: f64,
    requests: [f64; 2],
}

fn parts(share: f64) -> usize {
    (share.clamp(0.0, 1.0) * PARTS as f64).round() as usize
}

impl From<Sample> for Demand {
    fn from(Sample { sizes, cards, requests }: Sample) -> Self {
        let (all, mut waste) = (sizes.values().sum::<f64>(), vec![0.0]);
        for free in 1..=PARTS {
            let fitting = sizes.range(..=free);
            let count: f64 = fitting.clone().map(|(_, count)| count).sum();
            let if_used = fitting.map(|(size, count)| count * waste[free - size]).sum::<f64>() / count.max(1.0);
            let chance = (CHANCES * count / all).min(1.0);
            waste.push(chance * if_used + (1.0 - chance) * free as f64 / PARTS as f64);
        }
        Self { waste, per_card: requests.map(|total| total / cards) }
    }
}

impl Fragments {
    pub(super) fn score(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &NodeSet, scores: &mut Scores) {
        self.learn(cluster);
        let (requests, mut losses) = ([CPU, MEMORY].map(|name| pod.requests().get(name)), Vec::new());
        for (part, claims) in cluster.claims_among(pod, nodes).unwrap_or_default() {
            let Ok(order) = order_for(cluster, &claims) else { continue };
            let specs = claims.iter().filter(|it| it.allocation.is_none()).map(|it| it.spec.clone()).collect();
            let row = self.rows.get(&(requests, specs), cluster.all_changes(), |row, changed| {
                row.resize(cluster.width(), OnceLock::new());
                changed.ids(cluster.width()).for_each(|node| row[node.index()] = OnceLock::new());
            });
            losses.extend(part.iter().map(|node| {
                let work_out = || added_loss(cluster, &self.demands, node, requests, &order);
                (node, *row[node.index()].get_or_init(work_out))
            }));
        }
        let least = losses.iter().map(|(_, loss)| *loss).fold(f32::INFINITY, f32::min);
        for (node, loss) in losses {
            let excess = loss - least;
            scores.add(node, if excess < TOLERANCE { 100 } else { (RUNNER_UP / (1.0 + 10.0 * excess)) as i32 });
        }
    }

    fn learn(&mut self, cluster: &Cluster) {
        let (inventory, (when, from)) = (&cluster.devices().inventory, self.learned);
        if 2 * inventory.allocations() <= 3 * from && cluster.now().duration_since(when) < LONGEST_UNLEARNED {
            return;
        }
        let mut samples = FxHashMap::<&Name, Sample>::default();
        for pod in cluster.node_set().iter().flat_map(|node| cluster.pods_on(node)) {
            let held = cluster.allocations_of(pod).flat_map(|allocation| &allocation.devices);
            let shares = held.filter_map(|held| Some((&held.pool.driver, inventory.share_of_card(held)?.1)));
            for (driver, shares) in shares.filter(|(_, share)| parts(*share) > 0).into_group_map() {
                let sample = samples.entry(driver).or_default();
                sample.cards += shares.iter().sum::<f64>();
                shares.into_iter().for_each(|share| *sample.sizes.entry(parts(share)).or_default() += 1.0);
                for (total, name) in sample.requests.iter_mut().zip([CPU, MEMORY]) {
                    *total += pod.requests().get(name) as f64;
                }
            }
        }
        self.demands = samples.into_iter().map(|(driver, sample)| (driver.clone(), sample.into())).collect();
        self.learned = (cluster.now(), inventory.allocations());
        self.rows.clear();
    }
}

/// In cards. It is negative for a pod that uses what would have been lost.
fn added_loss(
    cluster: &Cluster,
    demands: &FxHashMap<Name, Demand>,
    id: NodeId,
    requests: [i64; 2],
    order: &Order,
) -> f32 {
    let inventory = &cluster.devices().inventory;
    let mut cards = inventory.cards(cluster.node_name(id));
    let Some(node) = cluster.node(id).filter(|_| !cards.is_empty()) else { return 0.0 };
    let all = [CPU, MEMORY].map(|name| node.allocatable.get(name) as f64);
    let free = [CPU, MEMORY].map(|name| cluster.column(name).free(id) as f64);
    let before = loss(demands, &cards, all, free);
    let allocations = allocate(order, node, Usage::Counted, MOST_STEPS).map(|it| it.allocations).unwrap_or_default();
    for held in allocations.iter().flat_map(|allocation| &allocation.devices) {
        let Some((name, share)) = inventory.share_of_card(held) else { continue };
        let card = cards.iter_mut().find(|card| (card.pool, card.name) == (&held.pool, name));
        card.into_iter().for_each(|card| card.room = (card.room - share).max(0.0));
    }
    let after = loss(demands, &cards, all, [0, 1].map(|resource| free[resource] - requests[resource] as f64));
    // A pod that needs no accelerator would keep a node of them from being returned.
    let is_intruder =
        allocations.is_empty() && cards.iter().any(|it| is_accelerator_driver(&it.pool.driver) && it.room > 0.0);
    (after - before) as f32 + if is_intruder { 2.0 * TOLERANCE } else { 0.0 }
}

/// How much of a node's cards is expected to stay unused, given all and the free of its CPU and memory.
fn loss(demands: &FxHashMap<Name, Demand>, cards: &[Card], all: [f64; 2], free: [f64; 2]) -> f64 {
    let of_driver = |cards: &[Card]| {
        let (driver, room) = (&cards[0].pool.driver, cards.iter().map(|card| card.room).sum::<f64>());
        let demand = demands.get(driver);
        let waste = demand.map_or(0.0, |demand| cards.iter().map(|card| demand.waste[parts(card.room)]).sum());
        // Until pods have shown otherwise, a node is taken to have what its cards need and no more.
        let per_card = demand.map_or(all.map(|all| all / cards.len() as f64), |demand| demand.per_card);
        let driven = (free[0] / per_card[0]).min(free[1] / per_card[1]);
        let stranded = if is_accelerator_driver(driver) { (room - waste - driven).max(0.0) } else { 0.0 };
        waste + stranded + FOR_WHOLE_NODES * room.sqrt()
    };
    cards.chunk_by(|a, b| a.pool.driver == b.pool.driver).map(of_driver).sum()
}
