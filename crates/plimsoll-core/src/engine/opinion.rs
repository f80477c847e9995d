//! What the engine makes of a placement that another scheduler has made.

use itertools::Itertools;

use super::Engine;
use crate::cluster::NodeSet;
use crate::object::{Name, Pod};

/// How another scheduler's choice of node compares with Plimsoll's.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Opinion {
    /// Plimsoll chose that node too, or scores none higher.
    Agrees,
    /// The pod fits there, but Plimsoll prefers the node of this name.
    Prefers(Name),
    /// Plimsoll's filters refuse that node, for this reason.
    Objects(String),
}

impl Engine {
    /// Judges the binding of a pod that the engine still knows as pending, so call it before passing the pod on.
    /// `None` for any other change to a pod. The model is left as it was.
    pub fn opinion_of(&mut self, bound: &Pod) -> Option<Opinion> {
        let cluster = self.shared.model.cluster();
        let pod = cluster.pod(bound.key()).filter(|pod| pod.node.is_none() && pod.meta.uid == bound.meta.uid)?.clone();
        let actual = cluster.node_id(bound.node.as_ref()?)?;
        self.shared.model.trial(|model| {
            let decided = model.cluster_mut().unplace(pod.key()).map(|seat| seat.node);
            // The other scheduler knows nothing of the seats that this one has only decided on.
            let imagined = model.cluster().pods_on(actual).iter().filter(|other| other.node.is_none());
            for other in imagined.cloned().collect_vec() {
                model.cluster_mut().unplace(other.key());
            }
            let rejections = model.diagnose(&pod, &NodeSet::of(actual)).rejections;
            if !rejections.is_empty() {
                return Some(Opinion::Objects(rejections.iter().map(|rejection| &rejection.reason.text).join(", ")));
            }
            let better = model.better_than(&pod, actual).map(|best| decided.unwrap_or(best));
            let better = better.filter(|&better| better != actual).map(|better| model.cluster().node_name(better));
            Some(better.cloned().map_or(Opinion::Agrees, Opinion::Prefers))
        })
    }
}
