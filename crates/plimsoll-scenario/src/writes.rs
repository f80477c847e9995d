//! An API server that does as it is asked.

use plimsoll_core::engine::{Action, ClaimWrite, Upkeep};
use plimsoll_core::moves::{SURGE_LABEL, SurgeAction};
use plimsoll_core::nodes::{NodeAction, taints};
use plimsoll_core::object::{DELETION_COST_ANNOTATION, Kind, Labels, ObjectKey};
use plimsoll_core::workloads::WorkloadAction;
use std::sync::Arc;

use crate::{Departure, Scenario, name_of};

fn set(labels: &mut Labels, key: &str, value: Option<impl ToString>) {
    let others = labels.iter().filter(|(other, _)| *other != key).map(|(key, value)| (key.as_str(), value.to_string()));
    *labels = others.chain(value.map(|value| (key, value.to_string()))).collect();
}

impl Scenario {
    /// Records an action and, if it is a write to pods or nodes, makes it.
    pub fn carry_out(&mut self, action: Action) {
        match action.clone() {
            Action::Bind(binding) if self.binds => {
                self.bound.push(name_of(&binding.pod));
                if let Some(pod) = self.pods.get_mut(binding.pod.key()) {
                    binding.annotations.iter().for_each(|(key, it)| set(&mut pod.meta.annotations, key, Some(it)));
                }
                self.bind(binding.pod.key(), binding.node);
            }
            Action::MarkUnscheduled { pod, why, nominated } => {
                self.messages.insert(pod.key().clone(), why.message.clone());
                self.edit_pod(pod.key(), |pod| {
                    (pod.status.unscheduled, pod.status.nominated_node) = (Some(why.into()), nominated)
                });
            }
            Action::Preempt { victims, .. } => victims.iter().for_each(|victim| self.evict(victim.key(), true)),
            Action::Upkeep(Upkeep::Requeue(pod)) | Action::Nodes(NodeAction::Evict { pod, .. }) => {
                self.evict(pod.key(), false)
            }
            Action::Workloads(WorkloadAction::Evict { pod, .. }) => self.evict(&pod, false),
            Action::Workloads(WorkloadAction::Resize { pod, containers, .. }) => self.edit_pod(&pod, |pod| {
                for own in &mut Arc::make_mut(&mut pod.spec).containers {
                    containers
                        .iter()
                        .filter(|it| it.name == own.name)
                        .for_each(|it| own.resources = it.resources.clone());
                }
            }),
            Action::Upkeep(Upkeep::DeletionCost(pod, cost)) => self.set_deletion_cost(pod.key(), Some(cost)),
            Action::Nodes(NodeAction::SetDeletionCost { pod, cost }) => self.set_deletion_cost(pod.key(), cost),
            Action::Nodes(NodeAction::Taint { node, since }) => {
                self.edit_node(node.name(), |it| taints::add(&mut it.taints, since))
            }
            Action::Nodes(NodeAction::Untaint { node, .. }) => {
                self.edit_node(node.name(), |it| taints::remove(&mut it.taints))
            }
            Action::SaveLedger(spender, ledger) => drop(self.ledgers.insert(spender, ledger)),
            Action::Event(event) => self.events.push(event),
            _ => {}
        }
        self.actions.push(action);
    }

    pub(crate) fn write_claim(&mut self, write: ClaimWrite) {
        if self.writes_claims {
            self.land(&write);
        }
        self.claim_writes.push(write);
    }

    /// Makes a write to a claim, unless the claim has changed since it was read.
    pub fn land(&mut self, write: &ClaimWrite) {
        let key = &write.claim.meta.key;
        if self.cluster().devices().claims.get(key).is_none_or(|it| it.resource_version == write.claim.resource_version)
        {
            match write.outcome() {
                Some(claim) => self.apply(claim),
                None => self.remove(Kind::ResourceClaim, key),
            }
        }
    }

    pub(crate) fn surge(&mut self, action: SurgeAction) {
        match action {
            SurgeAction::ChangeOwner { pod, to, label, annotations, .. } => self.edit_pod(pod.key(), |pod| {
                pod.meta.controller = Some(Arc::new(to));
                set(&mut pod.meta.labels, SURGE_LABEL, label);
                annotations.into_iter().for_each(|(key, value)| set(&mut pod.meta.annotations, key, value));
            }),
            SurgeAction::Evict(pod) => self.evict(pod.key(), false),
            other => panic!("{other:?} is not played"),
        }
    }

    fn set_deletion_cost(&mut self, pod: &ObjectKey, cost: Option<i32>) {
        self.edit_pod(pod, |pod| set(&mut pod.meta.annotations, DELETION_COST_ANNOTATION, cost));
    }

    fn evict(&mut self, pod: &ObjectKey, preempted: bool) {
        self.evicted.extend(self.pods.get(pod).map(name_of));
        let now = Some(self.now);
        match self.departure {
            Departure::Immediate => self.remove(Kind::Pod, pod),
            Departure::Lingering => {
                self.edit_pod(pod, |pod| (pod.meta.deleted, pod.status.preempted) = (now, preempted))
            }
        }
    }
}
