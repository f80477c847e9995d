//! What the engine asks of its driver.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::cluster::SizedPod;
use crate::controller::Outbox;
use crate::event::Event;
use crate::moves::{Purpose, Step, SurgeAction};
use crate::nodes::NodeAction;
use crate::object::{Name, Unscheduled};
use crate::scheduling::writes::{Binding, Scheduled, Upkeep, VolumeWrite, Write};
use crate::workloads::WorkloadAction;

/// One effect.
#[derive(Clone, Debug)]
pub enum Action {
    /// Bind a pod to a node.
    Bind(Binding),
    /// Tie a pod's claims to volumes or to its node. The binding follows once the claims are bound.
    BindVolumes {
        /// The pod that waits for them.
        pod: Arc<SizedPod>,
        /// The changes to make.
        writes: Vec<VolumeWrite>,
    },
    /// Set a pod's PodScheduled condition to false, and set or clear its nominated node.
    MarkUnscheduled {
        /// The pod.
        pod: Arc<SizedPod>,
        /// The condition's reason and message.
        why: Unscheduled,
        /// The node on which room is being made for it.
        nominated: Option<Name>,
    },
    /// Mark these pods as disruption targets and delete them.
    Preempt {
        /// The pod that needs their room, and its node.
        preemptor: Binding,
        /// The pods to delete.
        victims: Vec<Arc<SizedPod>>,
    },
    /// Note that a pod for which a binding was sent now has a node, and if it is the chosen one, record
    /// [`Event::scheduled`].
    Scheduled(Scheduled),
    /// See [`Upkeep`].
    Upkeep(Upkeep),
    /// Record an event.
    Event(Event),
    /// Act for a HybridScaler.
    Workloads(WorkloadAction),
    /// Act for node scaling.
    Nodes(NodeAction),
    /// Store what a controller has spent of the disruption budget.
    SaveLedger(crate::disruption::Spender, crate::disruption::Ledger),
}

impl From<WorkloadAction> for Action {
    fn from(action: WorkloadAction) -> Self {
        Self::Workloads(action)
    }
}

/// The actions that the driver has yet to take.
#[derive(Debug, Default)]
pub(super) struct Actions {
    pub queue: VecDeque<Action>,
    pub surges: VecDeque<SurgeAction>,
}

impl Actions {
    /// An eviction goes out as an action of the controller that proposed it, which then hears if it fails.
    pub(super) fn take(&mut self, step: Step) {
        match step {
            Step::Evict { pod, grace, purpose: Purpose::Drain(_) } => self.ask(NodeAction::Evict { pod, grace }),
            Step::Evict { pod, purpose: Purpose::Resize(scaler), .. } => {
                self.ask(WorkloadAction::Evict { scaler, pod: pod.key().clone(), uid: pod.meta.uid.clone() });
            }
            Step::Evict { pod, purpose: Purpose::Requeue, .. } => self.ask(Write::Upkeep(Upkeep::Requeue(pod))),
            Step::Surge(action) => self.surges.push_back(action),
            Step::Tell(event) => self.queue.push_back(Action::Event(event)),
        }
    }
}

impl<W: IntoAction> Outbox<W> for Actions {
    fn ask(&mut self, write: W) {
        self.queue.push_back(write.into_action());
    }

    fn tell(&mut self, event: Event) {
        self.queue.push_back(Action::Event(event));
    }

    fn queued(&self) -> usize {
        self.queue.len()
    }
}

pub(super) trait IntoAction {
    fn into_action(self) -> Action;
}

impl IntoAction for Write {
    fn into_action(self) -> Action {
        match self {
            Self::Bind(binding) => Action::Bind(binding),
            Self::BindVolumes { pod, writes } => Action::BindVolumes { pod, writes },
            Self::MarkUnscheduled { pod, why, nominated } => Action::MarkUnscheduled { pod, why, nominated },
            Self::Preempt { preemptor, victims } => Action::Preempt { preemptor, victims },
            Self::Scheduled(scheduled) => Action::Scheduled(scheduled),
            Self::Upkeep(upkeep) => Action::Upkeep(upkeep),
        }
    }
}

impl IntoAction for WorkloadAction {
    fn into_action(self) -> Action {
        Action::Workloads(self)
    }
}

impl IntoAction for NodeAction {
    fn into_action(self) -> Action {
        Action::Nodes(self)
    }
}
