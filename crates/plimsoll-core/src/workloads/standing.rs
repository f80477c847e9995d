//! A size that is written into a template and stands for months, under the same rules as a scaler's size of the moment.

use super::admission::burstable;
use super::conform::{Bounds, Want};
use super::original::OriginalResources;
use crate::object::per_resource::{PerResource, Resource};
use crate::object::scaler_policy::ResourcePolicy;
use crate::object::{LimitRange, Name, PodSpec};

/// What one container is to have, in millicores and bytes. Zero leaves it as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Need {
    /// The container's name.
    pub container: Name,
    /// Its request.
    pub request: PerResource<f64>,
    /// Below this limit it would be throttled or killed.
    pub least_limit: PerResource<f64>,
    /// The memory limit that an OOM kill calls for. Only this moves a limit that a heap follows.
    pub memory_after_kill: f64,
}

/// The spec that meets these needs in round numbers. No limit falls or is added, and a heap keeps its room. So a
/// Guaranteed pod can only shrink by becoming Burstable, which it then does.
pub fn size(spec: &PodSpec, needs: &[Need], limit_ranges: &[&LimitRange]) -> PodSpec {
    let round = |amounts: PerResource<f64>| {
        PerResource::from_fn(|it| if amounts[it] > 0.0 { it.on_grid(amounts[it]) } else { 0.0 })
    };
    let want = |need: &Need| Want {
        container: need.container.clone(),
        request: round(need.request),
        least_limit: round(need.least_limit),
        limit_after_kill: round(PerResource { cpu: 0.0, memory: need.memory_after_kill }).memory,
        ..Want::default()
    };
    let wants: Vec<_> = needs.iter().map(want).collect();
    let (policy, original) = (ResourcePolicy::default(), OriginalResources::of(spec));
    let conform = |from: &PodSpec| Bounds::new(&policy, limit_ranges, &original).conform(&wants, from).spec;

    let Some(parted) = burstable(spec, limit_ranges) else { return conform(spec) };
    let (mut sized, mut shrinks) = (conform(&parted), false);
    for ((new, between), old) in sized.containers.iter_mut().zip(&parted.containers).zip(&spec.containers) {
        for resource in Resource::ALL {
            let [now, before] = [&*new, between].map(|it| resource.of(&it.resources.requests));
            shrinks |= now < before;
            // The millicore that parted the request from its limit is no change of its own.
            if let Some(written) = old.resources.requests.get(resource.name()).filter(|_| now == before) {
                new.resources.requests.set(resource.name(), written);
            }
        }
    }
    if shrinks { sized } else { conform(spec) }
}
