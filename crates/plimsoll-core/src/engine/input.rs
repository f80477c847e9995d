//! What a driver tells the engine.

use crate::controller::WriteFailure;
use crate::load::LoadReport;
use crate::object::{Kind, Name, Object, ObjectKey};

/// One observation.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(clippy::large_enum_variant, reason = "nearly every input is an object, so a box would only add an allocation")]
pub enum Input {
    /// An object was added or changed.
    Apply(Object),
    /// An object is gone.
    Remove(Kind, ObjectKey),
    /// A load source has reported.
    Load(LoadReport),
    /// A binding, a volume write or a preemption did not succeed. Success needs no report: the watch shows it.
    WriteFailed {
        /// The pod that was being placed.
        pod: ObjectKey,
        /// Its uid, since the name may be another pod's by now.
        uid: Name,
        /// What is known.
        failure: WriteFailure,
    },
    /// News for the HybridScalers.
    Workloads(crate::workloads::WorkloadInput),
    /// News for node scaling.
    Nodes(crate::nodes::NodeInput),
}
