//! The dialects in which other schedulers' users ask for gangs and queues, converted to the core's one notion of each.

pub(crate) mod kai;
pub(crate) mod kueue;
pub(crate) mod native;
pub(crate) mod volcano;
mod yunikorn;

use plimsoll_core::object::{Labels, Membership, Meta, Name, PodGroup, Queueing};
use std::sync::Arc;

/// The scheduler names that operators write into their pods.
pub(crate) const SCHEDULER_NAMES: &[&str] = &["volcano", kai::SCHEDULER_NAME, "yunikorn"];

/// What a pod, or a template for pods, says of its gang outside its spec.
#[derive(Clone, Copy)]
pub(crate) struct Marks<'a> {
    pub(crate) labels: &'a Labels,
    pub(crate) annotations: &'a Labels,
    /// The kind and name of its controller.
    pub(crate) owner: Option<(&'a str, &'a Name)>,
}

impl<'a> Marks<'a> {
    pub(crate) fn of(pod: &'a Meta) -> Self {
        let owner = pod.controller.as_ref().map(|owner| (owner.kind.as_str(), &owner.name));
        Self { labels: &pod.labels, annotations: &pod.annotations, owner }
    }

    fn label(self, key: &str) -> Option<&'a Name> {
        self.labels.get(key).filter(|value| !value.is_empty())
    }

    fn annotation(self, key: &str) -> Option<&'a Name> {
        self.annotations.get(key).filter(|value| !value.is_empty())
    }

    /// Volcano's controller gives every pod of its scheduler a group, so a label of scheduler-plugins says more.
    pub(crate) fn membership(self, scheduler_name: &str) -> Option<Membership> {
        if self.labels.pod_group().is_some() {
            return None;
        }
        volcano::membership(self)
            .or_else(|| kai::membership(self, scheduler_name))
            .or_else(|| yunikorn::membership(self))
    }

    pub(crate) fn queueing(self) -> Queueing {
        match volcano::queue(self).or_else(|| kai::queue(self)) {
            _ if kueue::admits(self) => Queueing::Kueue,
            Some(queue) => Queueing::Named(queue.clone()),
            None => Queueing::Usual,
        }
    }
}

/// A member of a gang whose terms are on its pods.
fn carrying(gang: Name, group: PodGroup) -> Membership {
    Membership { gang, group: Some(Arc::new(group)), ..Membership::default() }
}

/// A gang that never starts, for want of this.
fn unsupported(need: impl Into<Name>) -> PodGroup {
    let mut group = PodGroup { min_member: 1, ..PodGroup::default() };
    group.terms.unsupported = Some(need.into());
    group
}

/// A gang whose quorum is the text of this annotation.
fn with_quorum(key: &str, text: &str) -> PodGroup {
    match text.trim().parse() {
        Ok(min_member) => PodGroup { min_member, ..PodGroup::default() },
        Err(_) => unsupported(format!("the value {text:?} of {key}")),
    }
}
