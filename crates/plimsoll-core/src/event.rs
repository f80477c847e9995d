//! Kubernetes events.

use crate::object::{Meta, Name, ObjectKey, Pod};

/// A Kubernetes event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The object that it is about.
    pub regarding: Reference,
    /// Another object that played a part.
    pub related: Option<Box<Reference>>,
    /// Whether it needs attention.
    pub severity: Severity,
    /// Why, in one CamelCase word.
    pub reason: &'static str,
    /// What was being done, in one CamelCase word.
    pub action: &'static str,
    /// For people.
    pub note: String,
    /// The scheduler profile that reports it; `None` for Plimsoll's other controllers.
    pub profile: Option<Name>,
}

impl Event {
    /// An event that needs no attention.
    pub(crate) fn normal(regarding: Reference, reason: &'static str, action: &'static str, note: String) -> Self {
        Self { regarding, related: None, severity: Severity::Normal, reason, action, note, profile: None }
    }

    /// An event that does.
    pub fn warning(regarding: Reference, reason: &'static str, action: &'static str, note: String) -> Self {
        Self { severity: Severity::Warning, ..Self::normal(regarding, reason, action, note) }
    }

    /// The event for a pod that Plimsoll has bound.
    pub fn scheduled(pod: &Pod) -> Self {
        let note = format!("Successfully assigned {} to {}", pod.key(), pod.node.as_deref().unwrap_or_default());
        Self::normal(Reference::pod(pod), "Scheduled", "Binding", note).by_scheduler_of(pod)
    }

    /// The same event, reported by the profile that places this pod.
    pub(crate) fn by_scheduler_of(self, pod: &Pod) -> Self {
        Self { profile: Some(pod.spec.scheduler_name.clone()), ..self }
    }
}

/// An event's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub enum Severity {
    /// All is well.
    Normal,
    /// Something is not.
    Warning,
}

/// Names an object of any kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    /// Such as `apps/v1`.
    pub api_version: &'static str,
    /// Such as `Deployment`.
    pub kind: &'static str,
    /// Namespace and name.
    pub key: ObjectKey,
    /// The uid, if known.
    pub uid: Name,
}

impl Reference {
    /// A reference to the object with this metadata.
    pub fn new(api_version: &'static str, kind: &'static str, meta: &Meta) -> Self {
        Self { api_version, kind, key: meta.key.clone(), uid: meta.uid.clone() }
    }

    /// A reference to a pod.
    pub fn pod(pod: &Pod) -> Self {
        Self::new("v1", "Pod", &pod.meta)
    }
}
