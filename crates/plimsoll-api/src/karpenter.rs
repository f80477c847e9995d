//! Karpenter's NodePools as node groups: one for each instance type, zone and capacity type that a pool allows.
//!
//! ```text
//! NodePool ─▶ requirements ─▶ offerings ─┐
//! its class, instance types, prices ─────┼─▶ groups, sharing one Pool ─▶ Inventory
//! NodeClaims and Nodes ─▶ members ───────┘
//! ```

mod budgets;
mod catalogue;
mod claim;
mod class;
mod hand_over;
mod members;
mod offering;
mod pool;
mod requirements;

use itertools::Itertools;
use jiff::Timestamp;
use plimsoll_core::nodes::{InstanceState, Inventory, NodeGroup, Pool, Problem};
use plimsoll_core::object::{Name, Node};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use claim::NodeClaim;
pub use hand_over::HandOver;
pub use offering::Offering;
pub use pool::ClassRef;

use crate::InvalidField;
use crate::machines::{InstanceTypes, PriceSource, Prices};
use crate::manifests::{Document, InvalidFile};
use catalogue::Catalogue;
use members::Member;
use pool::NodePool;

/// That of NodePools and NodeClaims.
pub const API_VERSION: &str = "karpenter.sh/v1";
/// Bounds the groups of all pools together. AWS's whole catalogue in three zones, on demand and spot, has 8,000.
const MOST_GROUPS: usize = 100_000;

/// Karpenter's objects. Pools and classes are kept as they were written, so that a faulty one stops no other.
#[derive(Clone, Debug, Default)]
pub struct Objects {
    /// NodePools.
    pub pools: Vec<Value>,
    /// The node classes that they refer to.
    pub classes: Vec<Value>,
    /// NodeClaims; `None` if they were not looked for, so that a node's labels have to stand in.
    pub claims: Option<Vec<Arc<NodeClaim>>>,
}

impl Objects {
    /// The pools from which Karpenter removes no node that has pods.
    pub fn unconsolidated_pools(&self) -> BTreeSet<Name> {
        let is_unconsolidated = |pool: &&Value| {
            let disruption = &pool["spec"]["disruption"];
            disruption["consolidationPolicy"] == "WhenEmpty" || disruption["consolidateAfter"] == "Never"
        };
        self.pools.iter().filter(is_unconsolidated).map(|pool| text(&pool["metadata"]["name"])).collect()
    }

    /// Takes Karpenter's objects out of `documents`.
    pub fn take_from(documents: &mut Vec<Document>) -> Result<Self, InvalidFile> {
        let is_karpenters = |it: &mut Document| match it.api_version.split('/').next().unwrap_or_default() {
            "karpenter.sh" => it.kind == "NodePool" || it.kind == "NodeClaim",
            group => {
                (group.starts_with("karpenter.") || group == "eks.amazonaws.com") && it.kind.ends_with("NodeClass")
            }
        };
        let mut objects = Self::default();
        for document in documents.extract_if(.., is_karpenters) {
            match document.kind.as_str() {
                "NodePool" => objects.pools.push(document.parse()?),
                "NodeClaim" => objects.claims.get_or_insert_default().push(Arc::new(document.parse()?)),
                _ => objects.classes.push(document.parse()?),
            }
        }
        Ok(objects)
    }
}

/// Which pools become groups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// Those that have been handed over in full, and that Karpenter reports as ready.
    HandedOver,
    /// Those that have the annotation.
    #[default]
    Annotated,
    /// All, for an estimate of what handing them over would bring. Budgets with a schedule are left out.
    All,
}

impl Scope {
    /// The class of each of these pools that is in scope.
    pub fn classes(self, pools: &[Value]) -> Vec<ClassRef> {
        let read = pools.iter().filter(|pool| self.covers(pool)).filter_map(|pool| NodePool::read(pool).ok());
        read.map(|pool| pool.spec.template.spec.node_class_ref).unique().collect()
    }

    /// Whether this pool is in scope.
    pub fn covers(self, pool: &Value) -> bool {
        self == Self::All || hand_over::is_annotated(pool)
    }
}

/// Turns Karpenter's objects into node groups.
#[derive(Clone, Debug, Default)]
pub struct Reader {
    /// The shapes that pools choose among.
    pub instance_types: InstanceTypes,
    /// What they cost.
    pub prices: Prices,
    /// Which pools are read.
    pub scope: Scope,
}

impl Reader {
    /// Adds the groups of the pools that are in scope at `now`, and returns where their prices came from.
    ///
    /// A pool that cannot be used is a problem of the inventory's. It keeps its nodes, and nothing is bought from it.
    pub fn add_to(
        &self,
        inventory: &mut Inventory,
        objects: &Objects,
        nodes: &[Arc<Node>],
        now: Timestamp,
    ) -> BTreeSet<PriceSource> {
        let mut sources = BTreeSet::new();
        let mut members = members::by_pool(objects.claims.as_deref(), nodes, self.scope, now);
        let latest: BTreeMap<_, _> = objects.pools.iter().map(|pool| (text(&pool["metadata"]["name"]), pool)).collect();
        for (name, written) in latest.into_iter().filter(|(_, pool)| self.scope.covers(pool)) {
            let members = members.remove(&name).unwrap_or_default();
            let room = MOST_GROUPS.saturating_sub(inventory.groups.len());
            let read = self.usable(written).and_then(|pool| {
                let catalogue = Catalogue::new(self, &pool, &objects.classes, nodes)?;
                let shared = Arc::new(pool.shared(Some(now).filter(|_| self.scope != Scope::All))?);
                let groups = catalogue.groups(&shared, &members, room, &mut sources)?;
                inventory.gpu_label = inventory.gpu_label.take().or(catalogue.gpu_label());
                Ok(groups)
            });
            inventory.groups.extend(read.unwrap_or_else(|problem| {
                let note = format!("the pool keeps its nodes and gets no new ones: {problem}");
                inventory.problems.push(Problem { pool: name.clone(), uid: text(&written["metadata"]["uid"]), note });
                left_alone(&name, members, &problem)
            }));
        }
        sources
    }

    /// A claim for one machine of an offering, or of these other instance types. The pool must be as it is now.
    pub fn new_claim(
        &self,
        pool: &Value,
        name: &str,
        offering: &Offering,
        alternatives: &[Name],
    ) -> Result<Value, InvalidField> {
        claim::new(&self.usable(pool)?, name, offering, alternatives, self.instance_types.get(&offering.instance_type))
    }

    /// Whether Plimsoll may change the pool's claims.
    pub fn may_manage(&self, pool: &Value) -> Result<(), InvalidField> {
        self.usable(pool).map(drop)
    }

    fn usable(&self, written: &Value) -> Result<NodePool, InvalidField> {
        let pool = NodePool::read(written)?;
        if self.scope == Scope::HandedOver {
            hand_over::check(&pool)?;
        }
        pool.check_ready(self.scope == Scope::HandedOver)?;
        Ok(pool)
    }
}

/// Groups that can neither grow nor shrink.
fn left_alone(pool: &Name, members: Vec<Member>, problem: &InvalidField) -> Vec<NodeGroup> {
    let pool = Some(Arc::new(Pool { name: pool.clone(), ..Pool::default() }));
    let mut groups = BTreeMap::<Name, NodeGroup>::new();
    for mut member in members {
        let id = member.offering.id();
        if member.instance.state != InstanceState::Deleting {
            member.instance.state = InstanceState::Protected(format!("its NodePool is left alone: {problem}"));
        }
        member.join(groups.entry(id.clone()).or_insert(NodeGroup { id, pool: pool.clone(), ..NodeGroup::default() }));
    }
    groups.into_values().collect()
}

fn text(value: &Value) -> Name {
    value.as_str().unwrap_or_default().into()
}
