//! Where the workload controller meets the rest of the engine.

use std::sync::Arc;

use super::Engine;
use crate::cluster::SizedPod;
use crate::controller::Context;
use crate::moves::Choice;
use crate::object::{Caution, ObjectKey};
use crate::workloads::{MetricQuery, OriginalResources, ScalerStatus, UsageWanted, WorkloadAction, Workloads};

impl Engine {
    /// Sets the room that nodes keep for bursts, and the margins of the scalers that name no caution of their own. Do
    /// so before passing on any object.
    pub fn set_caution(&mut self, caution: Caution) {
        self.shared.model.cluster_mut().set_caution(caution);
    }

    /// Says that another process places the pods, so none can be held back until it has its size.
    pub fn leave_placing_to_others(&mut self) {
        self.workloads.placed_elsewhere = true;
    }

    /// What to measure for the HybridScalers; `None` if there are none.
    pub fn usage_wanted(&self) -> Option<UsageWanted> {
        self.workloads.usage_wanted()
    }

    /// The custom and external metrics to read along with the usage.
    pub fn metrics_wanted(&self) -> Vec<MetricQuery> {
        self.workloads.metrics_wanted(self.shared.model.cluster())
    }

    /// Each HybridScaler's status, as last stored or sent to be.
    pub fn scaler_statuses(&self) -> impl Iterator<Item = (&ObjectKey, &ScalerStatus)> {
        self.workloads.statuses()
    }

    /// What a pod had before its first resize, until its annotation shows that.
    pub fn unrecorded_resources(&self, pod: &ObjectKey, uid: &str) -> Option<&OriginalResources> {
        self.workloads.unrecorded_resources(pod, uid)
    }

    /// Whether a resize of the pod is under way that raises no request and no limit, and so can wait for the others.
    pub fn is_shrinking(&self, pod: &ObjectKey) -> bool {
        self.workloads.is_shrinking(pod)
    }

    /// The pods that have to move to get their size and have nowhere to go, as their replacements would be.
    pub fn outgrown_pods(&self) -> impl Iterator<Item = &Arc<SizedPod>> {
        self.workloads.lacking_room()
    }

    /// For each scaler that recommends more than a pod's node has room for: the remedies, priced.
    pub fn choices(&mut self) -> Vec<Choice> {
        self.workloads.choices(&mut self.shared.context())
    }

    pub(super) fn with_workloads(&mut self, work: impl FnOnce(&mut Workloads, &mut Context<WorkloadAction>)) {
        self.shared.context().survives(|cx| work(&mut self.workloads, cx));
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::engine::Input;
    use crate::object::{Kind, Meta, Node, PODS, Pod, Resources};
    use crate::scheduling::{Backoff, Outcome, Profile, Profiles};

    #[test]
    #[should_panic = "a bug"]
    fn a_panic_in_a_controller_reaches_a_driver_that_has_not_asked_to_survive_it() {
        Engine::new(Profiles::new(vec![Profile::stock("")]), Backoff::default()).with_workloads(|_, _| panic!("a bug"));
    }

    #[test]
    fn a_panic_in_the_middle_of_a_trial_leaves_the_model_whole_and_pods_are_still_placed() {
        let mut engine = Engine::new(Profiles::new(vec![Profile::stock("")]), Backoff::default());
        engine.survive_panics();
        let (now, key) = (Timestamp::UNIX_EPOCH, ObjectKey::global("only"));
        let allocatable = Resources::default().with(PODS, 1);
        engine
            .handle(now, Input::Apply(Node { meta: Meta::named(key.clone()), allocatable, ..Node::default() }.into()));
        engine.with_workloads(|_, cx| {
            cx.model.trial(|model| {
                model.cluster_mut().remove(Kind::Node, &key);
                model.trial(|_| panic!("a bug"))
            })
        });
        engine.handle(now, Input::Apply(Pod::default().into()));
        assert_eq!(engine.schedule(now).unwrap().outcome, Outcome::Placed("only".into()));
    }
}
