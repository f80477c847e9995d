//! What a machine costs: by the user's own prices, else by the built-in list.

use plimsoll_core::nodes::{Inventory, NodeGroup};
use plimsoll_core::object::{Name, Node};
use plimsoll_table::{Row, Table};
use rustc_hash::FxHashMap;
use std::io::Read;
use std::sync::{Arc, LazyLock};

use super::{CapacityType, InvalidTable, Machine};

/// What a spot machine is taken to cost, as a share of the on-demand price, where nothing says.
pub const DEFAULT_SPOT_SHARE: f64 = 0.4;
pub(super) const MOST_AN_HOUR: f64 = 1e9;
const MOST_ROWS: usize = 1_000_000;

static LIST: LazyLock<PriceTable> = LazyLock::new(|| {
    let text = include_bytes!("../../data/list-prices.csv");
    PriceTable::read("the built-in prices", &text[..]).expect("a test reads them")
});

/// Prices by instance type in lower case, each with its capacity type and zone. An empty zone stands for all.
#[derive(Clone, Debug, Default)]
struct PriceTable(FxHashMap<String, Vec<(CapacityType, Name, f64)>>);

impl PriceTable {
    fn read(file: &str, content: impl Read) -> Result<Self, InvalidTable> {
        let (mut table, mut rows) = (Self::default(), 0..MOST_ROWS);
        Table::open(file, content, &[&["instance_type", "hourly_price"]])?.for_each_row(|row| {
            rows.next().ok_or_else(|| format!("there are more than {MOST_ROWS} prices"))?;
            table.add(row)
        })?;
        Ok(table)
    }

    fn add(&mut self, row: &Row<'_>) -> Result<(), String> {
        let (name, price) = (row.text("instance_type")?, row.money("hourly_price", MOST_AN_HOUR)?);
        let capacity_type = match row.given("capacity_type")? {
            None => CapacityType::OnDemand,
            Some(text) => CapacityType::parse(text)
                .ok_or_else(|| format!("capacity_type {text:?} is not on-demand, spot or reserved"))?,
        };
        let zone = Name::from(row.given("zone")?.unwrap_or_default());
        let known = self.0.entry(name.to_lowercase()).or_default();
        match known.iter().find(|it| it.0 == capacity_type && it.1.eq_ignore_ascii_case(&zone)) {
            Some((.., earlier)) if *earlier != price => Err(format!("{name:?} appears earlier at another price")),
            Some(_) => Ok(()),
            None if known.len() == 1000 => Err(format!("{name:?} has more than 1000 prices")),
            None => {
                known.push((capacity_type, zone, price));
                Ok(())
            }
        }
    }

    fn get(&self, instance_type: &str, capacity_type: CapacityType, zone: Option<&str>) -> Option<f64> {
        let rows = self.0.get(instance_type)?.iter().filter(|row| row.0 == capacity_type);
        let in_zone = |zone: &str| rows.clone().find(|row| row.1.eq_ignore_ascii_case(zone)).map(|row| row.2);
        // A machine that may be in any zone is taken to be in the dearest.
        let anywhere = || rows.clone().filter(|_| zone.is_none()).map(|row| row.2).reduce(f64::max);
        zone.and_then(in_zone).or_else(|| in_zone("")).or_else(anywhere)
    }
}

/// What one machine costs.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Price {
    /// For an hour. List prices are in dollars.
    pub hourly: f64,
    /// How far it can be trusted.
    pub source: PriceSource,
}

/// Where a price comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum PriceSource {
    /// The user's file.
    Given,
    /// A list price, which is for one region and has no discount.
    Listed,
    /// A share of the on-demand price.
    AssumedSpot,
}

/// Answers what a machine costs. The default has the list prices alone.
#[derive(Clone, Debug)]
pub struct Prices {
    given: Arc<PriceTable>,
    /// Whether the built-in list prices fill in for those that were not given.
    pub uses_list: bool,
    /// See [`DEFAULT_SPOT_SHARE`].
    pub spot_share: f64,
}

impl Default for Prices {
    fn default() -> Self {
        Self { given: Arc::default(), uses_list: true, spot_share: DEFAULT_SPOT_SHARE }
    }
}

impl Prices {
    /// The list prices, below those of a CSV file with the columns `instance_type` and `hourly_price`, and optionally
    /// `capacity_type` and `zone`. `file` names it in errors.
    pub fn read(file: &str, content: impl Read) -> Result<Self, InvalidTable> {
        Ok(Self { given: Arc::new(PriceTable::read(file, content)?), ..Self::default() })
    }

    /// A machine's price, if anything gives one.
    pub fn of(&self, machine: Machine<'_>) -> Option<Price> {
        self.with_listed(machine, None)
    }

    /// A node's price, by its labels.
    pub fn of_node(&self, node: &Node) -> Option<Price> {
        self.of(Machine::of(&node.meta.labels)?)
    }

    /// As [`Self::of`], where a catalogue has an on-demand list price of its own.
    pub(crate) fn with_listed(&self, machine: Machine<'_>, listed: Option<f64>) -> Option<Price> {
        let (name, Machine { capacity_type, zone, .. }) = (machine.instance_type.to_lowercase(), machine);
        let price = |source| move |hourly| Price { hourly, source };
        let given = |capacity_type| self.given.get(&name, capacity_type, zone).map(price(PriceSource::Given));
        let built_in = |capacity_type| self.uses_list.then(|| LIST.get(&name, capacity_type, None)).flatten();
        let on_demand = || {
            let listed = || listed.or_else(|| built_in(CapacityType::OnDemand)).map(price(PriceSource::Listed));
            given(CapacityType::OnDemand).or_else(listed)
        };
        given(capacity_type).or_else(|| match capacity_type {
            CapacityType::Spot => {
                let on_demand = on_demand()?;
                let listed = built_in(CapacityType::Spot).filter(|_| on_demand.source == PriceSource::Listed);
                let assumed = (on_demand.hourly * self.spot_share * 1e6).round() / 1e6;
                listed.map(price(PriceSource::Listed)).or(Some(assumed).map(price(PriceSource::AssumedSpot)))
            }
            _ => on_demand(),
        })
    }

    /// Prices the groups that are in no pool by their instance type. A given price replaces the provider's, and any
    /// other only fills in for it. Returns where the prices that were set came from.
    pub fn price_groups(&self, inventory: &mut Inventory, nodes: &[Arc<Node>]) -> Vec<PriceSource> {
        let nodes: FxHashMap<_, _> = nodes.iter().map(|node| (node.name(), node)).collect();
        let price = |group: &mut NodeGroup| {
            // A member shows what a template may leave out, such as its being a spot machine.
            let members = group.instances.iter().filter_map(|instance| nodes.get(instance.node.as_ref()?).copied());
            let newest = members.max_by_key(|node| node.meta.created);
            let price = newest.into_iter().chain(&group.template).find_map(|node| self.of_node(node))?;
            (price.source == PriceSource::Given || group.hourly_price.is_none()).then(|| {
                group.hourly_price = Some(price.hourly);
                price.source
            })
        };
        inventory.groups.iter_mut().filter(|group| group.pool.is_none()).filter_map(price).collect()
    }

    /// What someone who relies on prices from this source should be told.
    pub fn assumption(&self, source: PriceSource) -> Option<String> {
        match source {
            PriceSource::Given => None,
            PriceSource::Listed => Some("list prices are for one US region, with no discount; see --prices".into()),
            PriceSource::AssumedSpot => Some(format!(
                "a spot machine is assumed to cost {:.0}% of the on-demand price; see --prices and --spot-price-share",
                self.spot_share * 100.0
            )),
        }
    }
}
