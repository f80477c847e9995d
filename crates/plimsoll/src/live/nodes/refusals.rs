//! The deletions that the provider has refused, so that no more pods are evicted for the like of them.

use plimsoll_core::nodes::{Instance, InstanceState, Inventory};
use plimsoll_core::object::Name;
use rustc_hash::FxHashMap;
use std::time::Duration;
use tokio::time::Instant;

/// Asking whether a deletion is allowed harms nobody, so it is done often.
const ASK_AGAIN: Duration = Duration::from_secs(30);
/// A deletion that is refused all the same has cost evictions, so the wait doubles each time.
const FIRST_WAIT: Duration = Duration::from_mins(3);
const LONGEST_WAIT: Duration = Duration::from_hours(12);

/// By group. A refusal stands for all of a group's nodes; one for a machine without a node has that machine's id too.
#[derive(Default)]
pub(super) struct Refusals(FxHashMap<(Name, Option<Name>), Refusal>);

struct Refusal {
    machine: Instance,
    /// `None` once the provider has said that it would allow the deletion.
    why: Option<String>,
    until: Instant,
    next_wait: Duration,
}

fn key(group: &Name, machine: &Instance) -> (Name, Option<Name>) {
    (group.clone(), machine.node.is_none().then(|| machine.id.clone()))
}

impl Refusals {
    /// Notes the answer to whether a machine may be deleted: why not, if not.
    pub(super) fn asked(&mut self, group: &Name, machine: &Instance, why: Option<String>) {
        let refusal = self.of(group, machine);
        (refusal.why, refusal.until) = (why, refusal.until.max(Instant::now() + ASK_AGAIN));
    }

    /// Notes how a deletion ended: why it was refused, if it was.
    pub(super) fn tried(&mut self, group: &Name, machine: &Instance, why: Option<String>) {
        if why.is_none() {
            return drop(self.0.remove(&key(group, machine)));
        }
        let refusal = self.of(group, machine);
        (refusal.why, refusal.until) = (why, Instant::now() + refusal.next_wait);
        refusal.next_wait = LONGEST_WAIT.min(refusal.next_wait * 2);
    }

    /// The machines to ask about again.
    pub(super) fn due(&self) -> Vec<(Name, Instance)> {
        let due = self.0.iter().filter(|(_, refusal)| refusal.why.is_some() && refusal.until <= Instant::now());
        due.map(|((group, _), refusal)| (group.clone(), refusal.machine.clone())).collect()
    }

    /// Protects the machines that a refusal stands for, and forgets the refusals whose machines are gone.
    pub(super) fn protect(&mut self, inventory: &mut Inventory) {
        self.0.retain(|refused, refusal| {
            let Some(group) = inventory.groups.iter_mut().find(|group| group.id == refused.0) else { return false };
            let stands = group.instances.iter().any(|machine| machine.id == refusal.machine.id);
            for machine in group.instances.iter_mut().filter(|machine| stands && key(&refused.0, machine) == *refused) {
                if let (Some(why), InstanceState::Alive | InstanceState::Failed(_)) = (&refusal.why, &machine.state) {
                    machine.state = InstanceState::Protected(format!("the provider refuses to delete: {why}"));
                }
            }
            stands
        });
    }

    fn of(&mut self, group: &Name, machine: &Instance) -> &mut Refusal {
        let new = || Refusal { machine: machine.clone(), why: None, until: Instant::now(), next_wait: FIRST_WAIT };
        let refusal = self.0.entry(key(group, machine)).or_insert_with(new);
        refusal.machine = machine.clone();
        refusal
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_core::nodes::NodeGroup;

    use super::*;

    fn machine(id: &str, has_node: bool) -> Instance {
        Instance { id: id.into(), node: has_node.then(|| id.into()), ..Instance::default() }
    }

    fn protected(refusals: &mut Refusals) -> Vec<Name> {
        let instances = vec![machine("a", true), machine("b", true), machine("c", false), machine("d", false)];
        let group = NodeGroup { id: "pool".into(), instances, ..NodeGroup::default() };
        let mut inventory = Inventory { groups: vec![group], ..Inventory::default() };
        refusals.protect(&mut inventory);
        let all = inventory.groups.remove(0).instances.into_iter();
        all.filter(|it| matches!(it.state, InstanceState::Protected(_))).map(|it| it.id).collect()
    }

    #[test]
    fn a_refusal_keeps_all_of_a_groups_nodes_but_only_its_own_machine_without_one() {
        let (mut refusals, pool) = (Refusals::default(), Name::from("pool"));
        refusals.tried(&pool, &machine("c", false), Some("no".into()));
        assert_eq!(protected(&mut refusals), ["c"]);
        refusals.asked(&pool, &machine("a", true), Some("no".into()));
        assert_eq!(protected(&mut refusals), ["a", "b", "c"]);
        refusals.asked(&pool, &machine("a", true), None);
        assert_eq!(protected(&mut refusals), ["c"]);
    }

    #[test]
    fn the_wait_doubles_while_deletions_are_allowed_and_then_refused() {
        let (mut refusals, pool, node) = (Refusals::default(), Name::from("pool"), machine("a", true));
        for _ in 0..3 {
            refusals.asked(&pool, &node, None);
            refusals.tried(&pool, &node, Some("no".into()));
        }
        assert_eq!(refusals.of(&pool, &node).next_wait, FIRST_WAIT * 8);
        refusals.tried(&pool, &node, None);
        assert_eq!(refusals.of(&pool, &node).next_wait, FIRST_WAIT);
    }
}
