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
    /// A write to a resource claim did not succeed, for another reason than that the claim had changed.
    ClaimWriteFailed(super::ClaimWrite, WriteFailure),
    /// News for the HybridScalers.
    Workloads(crate::workloads::WorkloadInput),
    /// News for node scaling.
    Nodes(crate::nodes::NodeInput),
}

impl Input {
    /// The object that this is about, if any, with its new state unless it is gone.
    #[doc(hidden)]
    pub fn change(&self) -> Option<(Kind, &ObjectKey, Option<&Object>)> {
        match self {
            Self::Apply(object) => Some((object.kind(), &object.meta().key, Some(object))),
            Self::Remove(kind, key) => Some((*kind, key, None)),
            _ => None,
        }
    }
}
