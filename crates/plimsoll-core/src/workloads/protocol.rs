//! What the workload controller is told, and what it asks for in return.

use super::horizontal::{MetricQuery, MetricValues};
use super::usage::{ContainerHistory, Contention, Usage};
use crate::object::scaler::{Scale, ScalerStatus};
use crate::object::scaler_spec::TargetRef;
use crate::object::{Container, Name, ObjectKey};

/// News for the workload controller, other than changes to objects.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum WorkloadInput {
    /// This process leads and knows every object. Until then, or until the first [`Self::Usage`], scalers only watch.
    Start,
    /// Starts a round. A source that cannot be read is reported too, so that conditions and bounds keep up.
    Usage(Usage),
    /// What holds containers back, for the next round alone. A driver that cannot tell need not say.
    Contention(Vec<Contention>),
    /// The answer to [`WorkloadAction::ReadHistory`]. A driver that has no history need not answer.
    History {
        /// The scaler that asked.
        scaler: ObjectKey,
        /// The past of its target's containers.
        containers: Vec<ContainerHistory>,
    },
    /// The answer to [`WorkloadAction::ReadScale`].
    Scale {
        /// The scaler that asked.
        scaler: ObjectKey,
        /// Its target's scale, or why that cannot be read.
        scale: Result<Scale, String>,
    },
    /// The answer to one of [`Engine::metrics_wanted`](crate::engine::Engine::metrics_wanted).
    Metric {
        /// What was asked.
        query: MetricQuery,
        /// What its API said.
        values: MetricValues,
    },
    /// An action did not succeed. Success needs no report, since it shows in the objects.
    Failed {
        /// The action.
        action: WorkloadAction,
        /// The API server's reason.
        message: String,
    },
}

/// Something that the driver owes the workload controller.
#[derive(Clone, Debug, PartialEq)]
pub enum WorkloadAction {
    /// Set a target's replicas, provided that nobody else has changed them.
    Scale {
        /// The scaler, whose namespace the target shares.
        scaler: ObjectKey,
        /// The target.
        target: TargetRef,
        /// The replicas that it asks for now.
        from: u32,
        /// The replicas that it is to ask for.
        to: u32,
    },
    /// Change a pod's CPU and memory through its resize subresource. First store what
    /// [`Engine::unrecorded_resources`](crate::engine::Engine::unrecorded_resources) has for the pod, if anything.
    Resize {
        /// The pod.
        pod: ObjectKey,
        /// Which pod of that name.
        uid: Name,
        /// The containers that change, as they are to be.
        containers: Vec<Container>,
    },
    /// Evict a pod through the Eviction API. The disruption budget has been charged.
    Evict {
        /// The scaler that needs it.
        scaler: ObjectKey,
        /// The pod.
        pod: ObjectKey,
        /// Which pod of that name.
        uid: Name,
    },
    /// Write a scaler's status.
    UpdateStatus(Box<StatusUpdate>),
    /// Read the scale subresource of a target that is not a Deployment or a StatefulSet.
    ReadScale {
        /// The scaler, whose namespace the target shares.
        scaler: ObjectKey,
        /// The target.
        target: TargetRef,
    },
    /// Read the past usage of a target about which nothing has been learned.
    ReadHistory {
        /// The scaler, whose namespace the target shares.
        scaler: ObjectKey,
        /// The target.
        target: TargetRef,
    },
}

/// A new status for a scaler.
#[derive(Clone, Debug, PartialEq)]
pub struct StatusUpdate {
    /// The scaler.
    pub scaler: ObjectKey,
    /// Which scaler of that name.
    pub uid: Name,
    /// What to store.
    pub status: ScalerStatus,
    /// What it replaces.
    pub previous: ScalerStatus,
    /// A checkpoint. `None` leaves the stored one as it is.
    pub learning_state: Option<Vec<u8>>,
}
