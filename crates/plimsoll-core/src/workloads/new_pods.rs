//! The size of a new pod, from a scaler's status alone, so that a process which does not lead can give it too.

use super::conform::{Bounds, Want, is_resizable};
use super::original::OriginalResources;
use super::startup;
use crate::object::per_resource::{PerResource, Resource};
use crate::object::scaler::{ContainerTarget, HybridScaler};
use crate::object::{LimitRange, PodSpec, ResourceList};
use crate::units::{Bytes, Millicores};

impl HybridScaler {
    /// The spec that a pod of the target is to start with; `None` if it is to start as it is.
    ///
    /// `pod` is as admission left it, and `limit_ranges` are its namespace's. The rules are those of a resize: the QoS
    /// class stays, and limits and heaps are respected. Nodes and quotas are not consulted. Whoever applies the result
    /// must also record the pod's [`OriginalResources`].
    pub fn size_new_pod(&self, pod: &PodSpec, limit_ranges: &[&LimitRange]) -> Option<PodSpec> {
        let spec = self.spec.as_ref().ok().filter(|spec| spec.mode.resizes() && is_resizable(pod))?;
        let wants: Vec<_> = self.status.new_pods.iter().map(Want::from).collect();
        let (wants, original) = (startup::boosted(&wants).unwrap_or(wants), OriginalResources::default());
        let sized = Bounds::new(&spec.policy, limit_ranges, &original).conform(&wants, pod).spec;
        (sized != *pod).then_some(sized)
    }
}

impl From<&ContainerTarget> for Want {
    fn from(target: &ContainerTarget) -> Self {
        Self {
            container: target.name.clone(),
            request: PerResource::of(&target.requests),
            least_limit: PerResource::of(&target.min_limits),
            limit_after_kill: target.memory_after_kill.map_or(0.0, |memory| memory.0 as f64),
            startup_cpu: target.startup_cpu.map_or(0.0, |cpu| cpu.0 as f64),
            ..Self::default()
        }
    }
}

impl From<&Want> for ContainerTarget {
    fn from(want: &Want) -> Self {
        let given = |amount: f64| Some(amount.round() as i64).filter(|amount| *amount > 0);
        let list = |amounts: PerResource<f64>| -> ResourceList {
            Resource::ALL.into_iter().filter_map(|it| Some((it.name(), it.quantity(given(amounts[it])?)))).collect()
        };
        Self {
            name: want.container.clone(),
            requests: list(want.request),
            min_limits: list(want.least_limit),
            memory_after_kill: given(want.limit_after_kill).map(Bytes),
            startup_cpu: given(want.startup_cpu).map(Millicores),
        }
    }
}
