//! Adding nodes one at a time: the expanders choose the groups, the packing proposes, and the scheduler disposes.

use itertools::Itertools;
use rand::seq::IndexedRandom;

use super::packing::{Estimate, Kind, Packing, Shape, fits};
use super::{Batch, Market, Source, seat_among};
use crate::cluster::{NodeId, NodeSet, Tenure};
use crate::model::Model;
use crate::nodes::Expander;
use crate::object::{CPU, MEMORY, Node, PODS};

/// How often the expanders are asked again because the scheduler has shown their estimates to be wrong.
const RECONSIDERATIONS: usize = 4;

/// Takes nodes for these pods from one source, and returns the pods that are left.
pub(super) fn acquire(model: &mut Model, market: &mut Market, mut batches: Vec<Batch>, source: Source) -> Vec<Batch> {
    let mut left = Vec::new();
    loop {
        batches.retain(|batch| !batch.is_empty());
        let taken = market.taken();
        let Some(mut purchase) = Purchase::new(model, market, &mut batches, source) else { break };
        purchase.run();
        // Where a pod may go can depend on where others went, so the choosy ones get another look after any progress.
        let choosy = purchase.choosy;
        if market.taken() == taken {
            break;
        }
        let nodes = market.open_nodes(model.cluster());
        for (batch, choosy) in batches.iter_mut().zip(choosy) {
            if choosy {
                seat_among(model, batch, &nodes, |_| ());
            } else if !batch.is_empty() {
                left.push(std::mem::take(batch));
            }
        }
    }
    left.extend(batches.into_iter().filter(|batch| !batch.is_empty()));
    left
}

struct Purchase<'a, 'brief> {
    model: &'a mut Model,
    market: &'a mut Market<'brief>,
    source: Source,
    /// In the order of the packing's kinds.
    batches: &'a mut [Batch],
    choosy: Vec<bool>,
    /// The group of each of the packing's shapes.
    groups: Vec<usize>,
    rooms: Vec<Vec<i64>>,
    packing: Packing,
}

/// The scheduler has refused part of a proposal, and the packing now knows better.
struct Lesson;

impl<'a, 'brief> Purchase<'a, 'brief> {
    fn new(
        model: &'a mut Model,
        market: &'a mut Market<'brief>,
        batches: &'a mut [Batch],
        source: Source,
    ) -> Option<Self> {
        let groups = (0..market.groups().len()).filter(|&group| market.available(group, source) > 0).collect_vec();
        if groups.is_empty() || batches.is_empty() {
            return None;
        }
        let asked_for = batches.iter().flat_map(|batch| batch[0].requests().iter().map(|(name, _)| name));
        let resources = [CPU, MEMORY, PODS].into_iter().chain(asked_for).unique().collect_vec();
        let (rooms, kinds): (Vec<Vec<i64>>, _) = model.trial(|model| {
            let samples = groups.iter().filter_map(|&group| market.sample(model, group, group)).collect_vec();
            let among: NodeSet = samples.iter().copied().collect();
            let kind = |batch: &Batch| {
                // Together the samples make up zones that may never be bought, which would sway a spread constraint.
                let spreads = batch[0].spec.spread.iter().any(|constraint| constraint.hard);
                let feasible = if spreads { among.clone() } else { model.feasible(&batch[0], &among) };
                let size = resources.iter().map(|&name| if name == PODS { 1 } else { batch[0].requests().get(name) });
                let eligible = samples.iter().map(|&node| feasible.contains(node)).collect();
                Kind { size: size.collect(), eligible, per_node: usize::MAX, loner: false }
            };
            let kinds = batches.iter().map(kind).collect_vec();
            let room = |&node| resources.iter().map(|name| model.cluster().column(name).free(node)).collect();
            (samples.iter().map(room).collect(), kinds)
        });
        let all_priced = groups.iter().all(|&group| market.groups()[group].hourly_price.is_some());
        let dearest = groups.iter().filter_map(|&group| market.groups()[group].hourly_price).reduce(f64::max);
        let shape = |(&group, room): (&usize, &Vec<i64>)| {
            let group = &market.groups()[group];
            let size = group.template.as_ref().map_or(0.0, |template| nominal_price(&template.node));
            let price =
                if all_priced || wants_prices(market) { group.hourly_price.or(dearest).unwrap_or(size) } else { size };
            Shape { room: room.clone(), price: price.max(LOWEST_PRICE) }
        };
        let shapes = groups.iter().zip(&rooms).map(shape).collect();
        let packing = Packing::new(shapes, kinds, batches.iter().map(Vec::len).collect());
        let choosy = batches
            .iter()
            .map(|batch| !batch[0].spec.affinity.is_empty() || !batch[0].spec.spread.is_empty())
            .collect();
        Some(Self { model, market, source, batches, choosy, groups, rooms, packing })
    }

    fn run(&mut self) {
        let mut reconsiderations = 0..RECONSIDERATIONS;
        loop {
            let mut shortlist = self.shortlist();
            if shortlist.is_empty() {
                return;
            }
            let (by_estimate, first) = (shortlist.len() == 1, self.market.taken());
            self.packing.rehearse(&shortlist);
            shortlist = self.with_similar(shortlist);
            loop {
                shortlist.retain(|&shape| self.is_available(shape));
                let Some(best) = self.packing.best_buy(&shortlist) else { break };
                let shape = self.smallest_similar(best, &shortlist);
                let is_misjudged = self.add_node(shape).is_err() && by_estimate && self.market.taken() == first;
                if is_misjudged && reconsiderations.next().is_some() {
                    break;
                }
            }
        }
    }

    fn is_available(&self, shape: usize) -> bool {
        self.market.available(self.groups[shape], self.source) > 0
    }

    fn is_open(&self, shape: usize) -> bool {
        self.is_available(shape) && self.packing.waiting_for(shape).next().is_some()
    }

    /// The shapes to buy from next: several if prices are to decide among them, and otherwise one.
    fn shortlist(&mut self) -> Vec<usize> {
        let mut shapes = (0..self.groups.len()).filter(|&shape| self.is_open(shape)).collect_vec();
        let (groups, brief) = (self.market.groups(), self.market.brief);
        let is_priced = |shape: &usize| groups[self.groups[*shape]].hourly_price.is_some();
        let expanders = match (self.source, brief.settings.up.expanders.as_slice()) {
            (Source::OnOrder, _) => return shapes,
            (_, []) if shapes.iter().all(is_priced) => &[Expander::Price][..],
            (_, []) => &[Expander::LeastWaste],
            (_, chain) => chain,
        };
        for expander in expanders {
            shapes = match expander {
                _ if shapes.len() < 2 => break,
                Expander::Random => break,
                Expander::Price if shapes.iter().any(is_priced) => {
                    return shapes.into_iter().filter(is_priced).collect();
                }
                Expander::Price => shapes,
                Expander::Priority => {
                    shapes.into_iter().max_set_by_key(|&shape| brief.priorities.of(&groups[self.groups[shape]].id))
                }
                Expander::MostPods => self.least(shapes, |_, estimate| -(estimate.pods as f64)),
                Expander::LeastNodes => self.least(shapes, |_, estimate| estimate.nodes.into()),
                Expander::LeastWaste => self.least(shapes, waste),
            };
        }
        shapes.choose(&mut self.market.chance).copied().into_iter().collect()
    }

    /// The shapes that would cost least by some measure, each capped by the limits first.
    fn least(&self, shapes: Vec<usize>, measure: fn(&Node, &Estimate) -> f64) -> Vec<usize> {
        let measured = shapes.into_iter().filter_map(|shape| {
            let estimate = self.packing.estimate(shape, self.market.available(self.groups[shape], self.source));
            Some((shape, measure(&self.market.groups()[self.groups[shape]].template.as_ref()?.node, &estimate)))
        });
        measured.min_set_by(|a, b| a.1.total_cmp(&b.1)).into_iter().map(|(shape, _)| shape).collect()
    }

    fn are_similar(&self, a: usize, b: usize) -> bool {
        let settings = &self.market.brief.settings.up;
        let [a, b] = [a, b].map(|shape| self.market.groups()[self.groups[shape]].template.as_ref());
        settings.balance_similar_groups && a.zip(b).is_some_and(|(a, b)| a.is_similar(b, &settings.balancing_ignores))
    }

    fn with_similar(&self, shortlist: Vec<usize>) -> Vec<usize> {
        let belongs =
            |shape: &usize| shortlist.iter().any(|listed| listed == shape || self.are_similar(*listed, *shape));
        (0..self.groups.len()).filter(belongs).collect()
    }

    /// Of the groups like `best` that would take the same pods, the one with the fewest nodes.
    fn smallest_similar(&mut self, best: usize, shortlist: &[usize]) -> usize {
        let cargo = self.packing.proposal(best).pods.clone();
        let takes_cargo = |shape: usize| cargo.iter().all(|&(kind, _)| self.packing.kind(kind).eligible[shape]);
        let similar = shortlist.iter().copied().filter(|&shape| self.are_similar(best, shape) && takes_cargo(shape));
        similar.min_by_key(|&shape| self.market.size(self.groups[shape])).unwrap_or(best)
    }

    /// Adds one node with the pods proposed for it, unless the scheduler's refusals call for a new proposal.
    fn add_node(&mut self, shape: usize) -> Result<(), Lesson> {
        let Self { model, market, batches, packing, choosy, .. } = self;
        let (group, cargo) = (self.groups[shape], packing.proposal(shape).pods.clone());
        let mut room = self.rooms[shape].clone();
        let (node, seated) = model.all_or_nothing(|model| {
            let node = market.sample(model, group, 0).ok_or(Lesson)?;
            let (mut seated, mut has_learned) = (Vec::new(), false);
            for &(kind, wanted) in &cargo {
                let pods = batches[kind].iter().rev().take(wanted);
                let count = pods
                    .take_while(|pod| {
                        model.fits(pod, node) && {
                            model.place(pod, node, Tenure::Assumed);
                            true
                        }
                    })
                    .count();
                if count < wanted {
                    choosy[kind] = true;
                    has_learned |= learn(packing, kind, shape, count, seated.is_empty());
                }
                seated.extend(std::iter::repeat_n(kind, count));
            }
            if has_learned { Err(Lesson) } else { Ok((node, seated)) }
        })?;
        market.take(node, group, self.source);
        for &kind in &seated {
            self.batches[kind].pop();
            self.count_in(kind, &mut room);
        }
        self.top_up(shape, node, room);

        // A new node in one zone can make room for a spread pod on an earlier node in another.
        let nodes = self.market.open_nodes(self.model.cluster());
        for kind in seated.into_iter().dedup().filter(|&kind| self.choosy[kind]) {
            seat_among(self.model, &mut self.batches[kind], &nodes, |_| self.packing.placed(kind));
        }
        Ok(())
    }

    fn count_in(&mut self, kind: usize, room: &mut [i64]) {
        self.packing.placed(kind);
        room.iter_mut().zip(&self.packing.kind(kind).size).for_each(|(room, size)| *room -= size);
    }

    /// Fills what the proposal left free, from all waiting pods and not just its sample.
    fn top_up(&mut self, shape: usize, node: NodeId, mut room: Vec<i64>) {
        let fitting = self.packing.waiting_for(shape).filter(|&kind| fits(&self.packing.kind(kind).size, &room));
        let mut refusals = 0;
        for kind in fitting.collect_vec() {
            while let Some(pod) = self.batches[kind].last().filter(|_| fits(&self.packing.kind(kind).size, &room)) {
                if !self.model.fits(pod, node) {
                    refusals += 1;
                    break;
                }
                self.model.place(pod, node, Tenure::Assumed);
                self.batches[kind].pop();
                self.count_in(kind, &mut room);
            }
            if refusals == MOST_REFUSALS {
                return;
            }
        }
    }
}

/// Keeps ratios finite when a group is free.
const LOWEST_PRICE: f64 = 1e-6;
/// After this many refusals, a node is taken to be closed to further pods.
const MOST_REFUSALS: usize = 16;

fn wants_prices(market: &Market) -> bool {
    market.brief.settings.up.expanders.contains(&Expander::Price)
}

/// Stands in for a price: in most clouds a core costs about as much as eight GiB.
fn nominal_price(node: &Node) -> f64 {
    node.capacity.cpu.cores() + node.capacity.memory.as_gib() / 8.0
}

/// The unused fraction of the new nodes' CPU plus that of their memory.
fn waste(node: &Node, estimate: &Estimate) -> f64 {
    let unused = |used: i64, each: i64| 1.0 - used as f64 / (each.max(1) as f64 * f64::from(estimate.nodes));
    unused(estimate.used[0], node.capacity.cpu.0) + unused(estimate.used[1], node.capacity.memory.0)
}

/// Draws a conclusion from a node's taking only `seated` pods of a kind. Returns whether it is news.
fn learn(packing: &mut Packing, kind: usize, shape: usize, seated: usize, node_was_empty: bool) -> bool {
    match (seated, node_was_empty) {
        (0, true) => packing.learn(kind, |kind| kind.eligible[shape] = false),
        (0, false) if packing.kind(kind).loner => return false,
        (0, false) => packing.learn(kind, |kind| kind.loner = true),
        _ => packing.learn(kind, |kind| kind.per_node = seated),
    }
    true
}
