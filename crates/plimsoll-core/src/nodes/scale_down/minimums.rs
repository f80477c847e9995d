//! How far the groups, the pools and the cluster may still shrink.

use rustc_hash::FxHashMap;

use super::Unremovable;
use crate::nodes::fleet::{Group, Health, Member};
use crate::nodes::limits::ResourcesLeft;
use crate::nodes::pool::RemovalReason;
use crate::nodes::survey::Round;
use crate::object::Name;

#[derive(Clone)]
pub(in crate::nodes) struct Minimums<'a> {
    round: &'a Round,
    cluster: ResourcesLeft,
    taken: FxHashMap<Name, u32>,
    /// By pool, the nodes that are leaving or unready.
    disrupted: Vec<usize>,
}

impl<'a> Minimums<'a> {
    pub(in crate::nodes) fn new(round: &'a Round) -> Self {
        let (cluster, disrupted) = (round.fleet.above_minimum.clone(), round.fleet.pools.iter().map(|it| it.disrupted));
        let mut minimums = Self { round, cluster, taken: FxHashMap::default(), disrupted: disrupted.collect() };
        let untainted =
            |member: &Member| member.health != Health::Leaving && round.moves.draining.contains(member.node.name());
        round.fleet.members().filter(|(_, it)| untainted(it)).for_each(|(group, member)| minimums.take(group, member));
        minimums
    }

    pub(in crate::nodes) fn check(&self, group: &Group, member: &Member, is_empty: bool) -> Result<(), Unremovable> {
        if self.taken.get(&group.id).copied().unwrap_or(0) >= group.above_minimum {
            return Err(Unremovable::GroupMinimum(group.min_size));
        }
        let short = self.cluster.check_delta(&self.round.fleet.size_of(&member.node)).pop();
        short.map_or(Ok(()), |resource| Err(Unremovable::ClusterMinimum(resource)))?;
        self.check_budget(group, member, is_empty)
    }

    /// While nodes have yet to wait, only a budget of zero keeps them. They then wait side by side, and go in turn.
    pub(in crate::nodes) fn check_budget(
        &self,
        group: &Group,
        member: &Member,
        is_empty: bool,
    ) -> Result<(), Unremovable> {
        let Some(index) = group.pool else { return Ok(()) };
        let (pool, is_counted) = (&self.round.fleet.pools[index], member.health == Health::Unready);
        let others = if self.round.timers.is_some() || is_counted { 0 } else { self.disrupted[index] };
        let allows = |reason| others < pool.pool.removals_allowed(reason, pool.nodes);
        let reason = match member.outdated {
            Some(_) if !(is_empty && allows(RemovalReason::Empty)) => RemovalReason::Drifted,
            _ if is_empty => RemovalReason::Empty,
            _ => RemovalReason::Underutilized,
        };
        allows(reason).then_some(()).ok_or(Unremovable::PoolBudget(reason))
    }

    pub(in crate::nodes) fn take(&mut self, group: &Group, member: &Member) {
        *self.taken.entry(group.id.clone()).or_default() += 1;
        self.cluster.take(&self.round.fleet.size_of(&member.node));
        self.take_budget(group, member);
    }

    pub(in crate::nodes) fn take_budget(&mut self, group: &Group, member: &Member) {
        if let Some(pool) = group.pool.filter(|_| member.health != Health::Unready) {
            self.disrupted[pool] += 1;
        }
    }
}
