//! Buying a few nodes for a few pods within a budget, as replacing a node does.
//!
//! Every round asks this of every node, and the answer is nearly always no. So sums rule out what they can, and only
//! then is the scheduler asked.

use itertools::Itertools;
use std::sync::Arc;

use super::batch::amount;
use super::catalogue::{Needs, Supply};
use super::market::{Market, Source};
use super::packing::{BinType, unit_prices};
use super::spot::with_strict_policies;
use crate::cluster::{NodeSet, SizedPod, Tenure};
use crate::model::Model;
use crate::nodes::expander::Expander;
use crate::object::{CPU, MEMORY};
use crate::tuning::moves::{FURTHER_NODE, MOST_ROOMY_NODES, ROOMY_BUDGET};

const MOST_NODES: usize = 4;
const MOST_TRIES: usize = 6;
/// The cheapest nodes that hold the pods' sum are often too tight to divide them among, so roomier ones are tried next.
const MARGINS: [f64; 2] = [1.1, 1.25];
/// How many partial combinations the search looks at for each number of nodes.
const MOST_STEPS: usize = 50_000;

/// Keeps rounding from ruling out a combination that costs exactly the budget.
const SLACK: f64 = 1e-5;

/// Millicores and bytes.
type Amounts = [f64; 2];

fn worth(amounts: Amounts, unit_prices: Amounts) -> f64 {
    amounts.iter().zip(unit_prices).map(|(amount, price)| amount.max(0.0) * price).sum()
}

/// Seats all the pods, given largest first, on the cheapest new nodes that cost no more than `budget`, if there are any.
pub(in crate::nodes) fn acquire_within(
    model: &mut Model,
    market: &mut Market,
    pods: &[Arc<SizedPod>],
    budget: f64,
) -> bool {
    let mut acquire = |model: &mut Model| acquire(model, market, pods, budget);
    !pods.is_empty() && with_strict_policies(model, pods, &mut acquire).unwrap_or_else(|| acquire(model))
}

fn acquire(model: &mut Model, market: &mut Market, pods: &[Arc<SizedPod>], budget: f64) -> bool {
    let needs = Needs::new(model.cluster(), market, pods.chunks(1).collect());
    let needed = [CPU, MEMORY].map(|it| amount(pods, it) as f64);
    let on_sale = |market: &Market, group| market.available(group, Source::Replacement).min(MOST_NODES as u32);
    let mut front = needs.front(model, market, |group| on_sale(market, group)).to_vec();
    needs.estimate(market, &mut front);
    // A lighter pool is not turned to for being cheaper.
    let takers = front.iter().filter(|supply| !supply.takes.contains(&false));
    let weight = takers.map(|supply| market.weight(supply.group)).max().unwrap_or(0);
    let is_in_question = |market: &Market, group| market.weight(group) >= weight && market.next_price(group) <= budget;
    front.retain(|supply| is_in_question(market, supply.group));

    let search = |market: &Market, mut supplies: Vec<Supply>, needed: Amounts, budget: f64| {
        supplies.retain(|supply| supply.takes.contains(&true));
        if market.round.settings.up.expanders.first() == Some(&Expander::Priority) {
            let priority = |supply: &Supply| market.round.priorities.of(&market.groups()[supply.group].id);
            supplies = supplies.into_iter().max_set_by_key(priority);
        }
        Search::run(&supplies, needed, budget)
    };
    let buy_any = |model: &mut Model, market: &mut Market, combinations: &[Vec<usize>]| {
        combinations.iter().any(|groups| {
            market.all_or_nothing(model, |model, market| fill_up(model, market, groups, pods).ok_or(())).is_ok()
        })
    };
    let mut tried = Vec::new();
    let mut buy_untried = |model: &mut Model, market: &mut Market, mut combinations: Vec<Vec<usize>>| {
        combinations.retain(|groups| !tried.contains(groups));
        tried.extend_from_slice(&combinations);
        buy_any(model, market, &combinations)
    };
    let tightest = search(market, front.clone(), needed, budget);
    if tightest.is_empty() {
        return false;
    }
    if buy_untried(model, market, tightest) {
        return true;
    }
    for margin in MARGINS {
        let mut roomy = search(market, front.clone(), needed.map(|amount| amount * margin), ROOMY_BUDGET * budget);
        roomy.retain(|groups| groups.len() <= MOST_ROOMY_NODES);
        if buy_untried(model, market, roomy) {
            return true;
        }
    }
    let all = needs.supplies(market, |group| if is_in_question(market, group) { on_sale(market, group) } else { 0 });
    let measured = search(market, needs.measure_best(model, market, &front, &all), needed, budget);
    buy_untried(model, market, measured)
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
    /// The prices of CPU and memory at which no choice is worth more than it costs.
    unit_prices: Amounts,
    steps_left: usize,
    chosen: Vec<&'a Supply>,
    /// The best so far, each with its rank.
    found: Vec<(f64, Vec<usize>)>,
}

impl Search<'_> {
    /// The best few lists of groups whose nodes together have what is needed and stay within the budget, best first.
    fn run(supplies: &[Supply], needed: Amounts, budget: f64) -> Vec<Vec<usize>> {
        let bins = supplies.iter().map(|supply| BinType::new(&supply.room[..2], supply.price)).collect_vec();
        let unit_prices = unit_prices(&bins, &needed).try_into().unwrap_or_default();
        // A node costs at least what it is worth, so one that costs more by over the whole margin is in no combination.
        let margin = budget - worth(needed, unit_prices);
        let is_hopeful = |supply: &&Supply| {
            supply.price - worth([0, 1].map(|it| supply.room[it] as f64), unit_prices) <= margin + SLACK
        };
        let priced = supplies.iter().filter(is_hopeful).map(|supply| (supply.price, supply));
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
            Search { choices: &choices, budget, unit_prices, steps_left: 0, chosen: Vec::new(), found: Vec::new() };
        let mut alone = None;
        for nodes in 1..=MOST_NODES {
            search.steps_left = MOST_STEPS;
            search.extend(0, nodes, needed, 0.0);
            alone = alone.or_else(|| search.found.first().filter(|_| nodes == 1).cloned());
        }
        // In a large catalogue the best few are all too tight to divide the pods among. One node needs no dividing.
        alone.take_if(|it| search.found.contains(it));
        search.found.extend(alone);
        search.found.into_iter().map(|(_, groups)| groups).collect()
    }

    /// Tries the ways to meet what is `needed` with exactly `slots` more nodes, from the choices after `first`.
    fn extend(&mut self, first: usize, slots: usize, needed: Amounts, spent: f64) {
        let weight = 1.0 + FURTHER_NODE * (self.chosen.len() + slots) as f64;
        for (index, choice) in self.choices.iter().enumerate().skip(first) {
            let ceiling =
                self.found.get(MOST_TRIES - 1).map_or(self.budget, |(rank, _)| self.budget.min(rank / weight));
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
            if spent > ceiling
                || spent + worth(needed, self.unit_prices) > ceiling + SLACK
                || copies >= choice.supply.count as usize
            {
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
            self.found.truncate(MOST_TRIES);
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
