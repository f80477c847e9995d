//! Buying a few nodes for a few pods within a budget, as replacing a node does.
//!
//! Every round asks this of every node, and the answer is nearly always no. So sums rule out what they can, and only
//! then is the scheduler asked.

use itertools::Itertools;
use std::sync::Arc;

use super::batch::amount;
use super::catalogue::{Needs, Supply};
use super::market::{Market, Source};
use crate::cluster::{NodeSet, SizedPod, Tenure};
use crate::model::Model;
use crate::nodes::expander::Expander;
use crate::object::{CPU, MEMORY};

const MOST_NODES: usize = 4;
const MOST_TRIES: usize = 6;
/// How many partial combinations the search looks at for each number of nodes.
const MOST_STEPS: usize = 50_000;
/// Pods on one node share its spare room, so each further node has to save this share of the price.
const FURTHER_NODE: f64 = 0.05;

/// Millicores and bytes.
type Amounts = [f64; 2];

/// Seats all the pods, given largest first, on the cheapest new nodes that cost no more than `budget`, if there are any.
pub(in crate::nodes) fn acquire_within(
    model: &mut Model,
    market: &mut Market,
    pods: &[Arc<SizedPod>],
    budget: f64,
) -> bool {
    let (needs, needed) = (Needs::new(pods.chunks(1).collect()), [CPU, MEMORY].map(|it| amount(pods, it) as f64));
    let on_sale = |group| match market.price(group) <= budget {
        true => market.available(group, Source::Replacement).min(MOST_NODES as u32),
        false => 0,
    };
    let all = needs.supplies(market, on_sale);
    let best = needs.undominated(market, &all);
    if pods.is_empty() || Search::run(market, &best, needed, budget, 1).is_empty() {
        return false;
    }
    let mut supplies = needs.measure_best(model, market, &best, &all);
    supplies.retain(|supply| supply.takes.contains(&true));
    if market.round.settings.up.expanders.first() == Some(&Expander::Priority) {
        supplies = supplies.into_iter().max_set_by_key(|it| market.round.priorities.of(&market.groups()[it.group].id));
    }
    Search::run(market, &supplies, needed, budget, MOST_TRIES).iter().any(|groups| {
        market.all_or_nothing(model, |model, market| fill_up(model, market, groups, pods).ok_or(())).is_ok()
    })
}

/// A group in the search, with bounds over it and all that come after it.
struct Choice<'a> {
    supply: &'a Supply,
    price: f64,
    room: Amounts,
    most_room: Amounts,
    least_unit_price: Amounts,
}

/// Branch and bound over the combinations of one node, then of two, and so on.
struct Search<'a> {
    /// The dearest first.
    choices: &'a [Choice<'a>],
    budget: f64,
    wanted: usize,
    steps_left: usize,
    chosen: Vec<&'a Supply>,
    /// The best so far, each with its rank.
    found: Vec<(f64, Vec<usize>)>,
}

impl Search<'_> {
    /// The best few lists of groups whose nodes together have what is needed and stay within the budget, best first.
    fn run(market: &Market, supplies: &[Supply], needed: Amounts, budget: f64, wanted: usize) -> Vec<Vec<usize>> {
        let priced = supplies.iter().map(|supply| (market.price(supply.group), supply));
        let (mut most_room, mut least_unit_price) = ([0.0; 2], [f64::INFINITY; 2]);
        let choice = |(price, supply): (f64, _)| {
            let supply: &Supply = supply;
            let room = [0, 1].map(|it| supply.room[it].max(0) as f64);
            most_room = [0, 1].map(|it| room[it].max(most_room[it]));
            least_unit_price = [0, 1].map(|it| (price / room[it]).min(least_unit_price[it]));
            Choice { supply, price, room, most_room, least_unit_price }
        };
        let mut choices = priced.sorted_by(|a, b| b.0.total_cmp(&a.0)).rev().map(choice).collect_vec();
        choices.reverse();
        let mut search =
            Search { choices: &choices, budget, wanted, steps_left: 0, chosen: Vec::new(), found: Vec::new() };
        for nodes in 1..=MOST_NODES {
            search.steps_left = MOST_STEPS;
            search.extend(0, nodes, needed, 0.0);
        }
        search.found.into_iter().map(|(_, groups)| groups).collect()
    }

    /// Tries the ways to meet what is `needed` with exactly `slots` more nodes, from the choices after `first`.
    fn extend(&mut self, first: usize, slots: usize, needed: Amounts, spent: f64) {
        let weight = 1.0 + FURTHER_NODE * (self.chosen.len() + slots) as f64;
        for (index, choice) in self.choices.iter().enumerate().skip(first) {
            let ceiling =
                self.found.get(self.wanted - 1).map_or(self.budget, |(rank, _)| self.budget.min(rank / weight));
            let is_out_of_reach = |it: usize| {
                needed[it] > choice.most_room[it] * slots as f64
                    || (needed[it] > 0.0 && spent + needed[it] * choice.least_unit_price[it] > ceiling * (1.0 + 1e-9))
            };
            if self.steps_left == 0 || is_out_of_reach(0) || is_out_of_reach(1) {
                return;
            }
            self.steps_left -= 1;
            let (spent, needed) = (spent + choice.price, [0, 1].map(|it| needed[it] - choice.room[it]));
            let copies = self.chosen.iter().filter(|it| it.group == choice.supply.group).count();
            if spent > ceiling || copies >= choice.supply.count as usize {
                continue;
            }
            self.chosen.push(choice.supply);
            match (slots, needed.iter().all(|amount| *amount <= 0.0)) {
                (1, true) => self.keep(spent * weight),
                (2.., false) => self.extend(index, slots - 1, needed, spent),
                _ => {}
            }
            self.chosen.pop();
        }
    }

    fn keep(&mut self, rank: f64) {
        if (0..self.chosen[0].takes.len()).all(|pod| self.chosen.iter().any(|supply| supply.takes[pod])) {
            let position = self.found.partition_point(|(other, _)| *other <= rank);
            self.found.insert(position, (rank, self.chosen.iter().map(|supply| supply.group).collect()));
            self.found.truncate(self.wanted);
        }
    }
}

/// Adds a node of each group, and seats each pod on the first that takes it. Every node must get one.
fn fill_up(model: &mut Model, market: &mut Market, groups: &[usize], pods: &[Arc<SizedPod>]) -> Option<()> {
    let mut nodes = Vec::new();
    for &group in groups {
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
