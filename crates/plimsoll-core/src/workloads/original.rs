//! The resources that a pod had before Plimsoll first changed them.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

use crate::object::per_resource::Resource;
use crate::object::{Container, Name, Pod, PodSpec, Requirements, ResourceList};

/// The CPU and memory that each container of a pod would have without Plimsoll.
///
/// A template cannot tell, since admission adds containers and defaults. It prints as the value of [`Self::ANNOTATION`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OriginalResources(BTreeMap<Name, Requirements>);

/// The annotation's JSON. A new form takes a new key.
#[derive(Serialize, Deserialize)]
struct Stored {
    v1: BTreeMap<Name, StoredSize>,
}

#[derive(Serialize, Deserialize)]
struct StoredSize {
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    requests: ResourceList,
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    limits: ResourceList,
}

impl OriginalResources {
    /// The annotation that a pod is given before its first resize.
    pub const ANNOTATION: &str = "plimsoll.dev/original-resources";

    /// Those of a pod that has not been resized.
    pub fn of(spec: &PodSpec) -> Self {
        let resizable = |list: &ResourceList| {
            Resource::ALL.into_iter().filter_map(|it| Some((it.name(), list.get(it.name())?))).collect()
        };
        let entry = |Container { name, resources, .. }: &Container| {
            (
                name.clone(),
                Requirements { requests: resizable(&resources.requests), limits: resizable(&resources.limits) },
            )
        };
        Self(spec.running_containers().map(entry).collect())
    }

    /// What the pod's annotation says. `None` if it has none that can be read.
    pub fn recorded(pod: &Pod) -> Option<Self> {
        let Stored { v1 } = serde_json::from_str(pod.meta.annotations.get(Self::ANNOTATION)?).ok()?;
        let entry = |(name, StoredSize { requests, limits })| (name, Requirements { requests, limits });
        Some(Self(v1.into_iter().map(entry).collect()))
    }

    /// The best that can be told of a pod which was resized with no record: its template's, where that has any.
    pub fn inferred(spec: &PodSpec, template: &PodSpec) -> Self {
        let (mut inferred, authored) = (Self::of(spec), Self::of(template));
        for (name, size) in &mut inferred.0 {
            let Some(authored) = authored.get(name) else { continue };
            size.requests.merge(&authored.requests, |_, authored| authored);
            size.limits.merge(&authored.limits, |_, authored| authored);
        }
        inferred
    }

    /// Those of one container.
    pub fn get(&self, container: &str) -> Option<&Requirements> {
        self.0.get(container)
    }

    /// The same, or else what the container has.
    pub(super) fn or_present<'a>(&'a self, container: &'a Container) -> &'a Requirements {
        self.get(&container.name).unwrap_or(&container.resources)
    }
}

impl fmt::Display for OriginalResources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry = |(name, Requirements { requests, limits })| (name, StoredSize { requests, limits });
        let stored = Stored { v1: self.0.clone().into_iter().map(entry).collect() };
        f.write_str(&serde_json::to_string(&stored).map_err(|_| fmt::Error)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As first released. It must open in every later release, so never change it.
    const SAMPLE: &str =
        r#"{"v1":{"app":{"requests":{"cpu":"2","memory":"4Gi"},"limits":{"memory":"4Gi"}},"proxy":{}}}"#;

    fn recorded(text: &str) -> Option<OriginalResources> {
        let mut pod = Pod::default();
        pod.meta.annotations = pod.meta.annotations.with(OriginalResources::ANNOTATION, text);
        OriginalResources::recorded(&pod)
    }

    #[test]
    fn the_first_format_still_opens() {
        let original = recorded(SAMPLE).unwrap();
        assert_eq!(original.get("app").unwrap().requests.cpu().unwrap().0, 2000);
        assert_eq!(original.to_string(), SAMPLE);
    }

    #[test]
    fn a_damaged_or_later_record_is_none() {
        for text in ["", "{", r#"{"v2":{}}"#, r#"{"v1":{"app":{"limits":{"cpu":"-1"}}}}"#] {
            assert_eq!(recorded(text), None, "{text}");
        }
    }
}
