//! The way back to the size that a pod would have had without Plimsoll.

use super::admission::burstable;
use super::original::OriginalResources;
use crate::object::{PodSpec, QosClass};

impl OriginalResources {
    /// The nearest that a resize can bring a pod to these resources.
    ///
    /// A resize cannot remove an amount, or change the pod's QoS class. So one that the webhook made Burstable stays a
    /// millicore short of Guaranteed.
    pub fn restored(&self, present: &PodSpec) -> PodSpec {
        let mut spec = present.clone();
        for container in &mut spec.containers {
            if let Some(original) = self.get(&container.name) {
                container.resources.requests.merge(&original.requests, |_, original| original);
                container.resources.limits.merge(&original.limits, |_, original| original);
            }
        }
        let stays_burstable = present.qos_class() == QosClass::Burstable;
        stays_burstable.then(|| burstable(&spec, &[])).flatten().unwrap_or(spec)
    }
}
