//! Where gangs meet the rest of the engine.

use itertools::Itertools;

use super::Engine;
use crate::object::{Kind, ObjectKey, PodGroup};
use crate::scheduling::{Clearance, StatusWrite, clearance};

impl Engine {
    /// The next status for a Volcano PodGroup, a native one or a ProvisioningRequest.
    pub fn poll_status(&mut self) -> Option<StatusWrite> {
        self.scheduler.poll_status()
    }

    /// The moves that would let waiting gangs start. The engine makes none of them.
    pub fn clearances(&mut self) -> Vec<Clearance> {
        clearance::find_all(&mut self.shared.model, &self.shared.moves)
    }

    /// A group's priority is its members', so they change with it or with its class.
    pub(super) fn follow_group_priority(&mut self, kind: Kind, key: &ObjectKey) {
        let cluster = self.shared.model.cluster();
        let has_class = |group: &&PodGroup| group.terms.priority_class.as_ref() == Some(&key.name);
        let gangs = match kind {
            Kind::PriorityClass => {
                cluster.gangs().all_groups().map(|(_, it)| it).filter(has_class).map(|it| &it.meta.key).collect()
            }
            _ if kind.is_group() => vec![key],
            _ => return,
        };
        let members = gangs.into_iter().flat_map(|gang| cluster.members_of(gang));
        for pod in members.filter_map(|pod| cluster.with_group_priority(pod)).collect_vec() {
            self.apply(Kind::Pod, &pod.key().clone(), Some(pod.into()));
        }
    }
}
