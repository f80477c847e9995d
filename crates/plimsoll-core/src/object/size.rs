//! The one rule for how much of a node a pod takes.

use std::cell::Cell;

use super::{CPU, Container, ContainerKind, MEMORY, Pod, PodSpec, PodStatus, Resize, ResourceList, Resources};
use crate::quantity::Quantity;
use crate::units::{Bytes, Millicores};

/// What a container that names no request is taken to need, so that such pods do not all score one node alike.
const ASSUMED_CPU: Millicores = Millicores(100);
const ASSUMED_MEMORY: Bytes = Bytes::mib(200);

/// A pod's effective requests, counting init containers, sidecars, pod-level resources, overhead and resizes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSize {
    /// What must be free on the node.
    pub requests: Resources,
    /// `None` for the usual pod, which is scored by its requests.
    nominal: Option<Box<Nominal>>,
    /// The requests and the claimed devices together; `None` for a pod without claims.
    pub(crate) charges: Option<Box<Resources>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Nominal {
    seated: Resources,
    incoming: Resources,
}

impl PodSize {
    /// What the pod adds to its node in NodeResourcesFit's score.
    pub(crate) fn scored(&self) -> &Resources {
        self.nominal.as_ref().map_or(&self.requests, |nominal| &nominal.seated)
    }

    /// What that score charges the pod while choosing its node. kube-scheduler overlooks pod-level requests there.
    pub(crate) fn scored_incoming(&self) -> &Resources {
        self.nominal.as_ref().map_or(&self.requests, |nominal| &nominal.incoming)
    }

    /// The size of a pod. During a resize it is the largest of what was asked for, admitted and applied.
    pub fn of(pod: &Pod) -> Self {
        Self::with_status(&pod.spec, &pod.status)
    }

    /// The size of a new pod with this spec.
    pub fn of_spec(spec: &PodSpec) -> Self {
        Self::with_status(spec, &PodStatus::default())
    }

    fn with_status(spec: &PodSpec, status: &PodStatus) -> Self {
        let names_both = Cell::new(true);
        let total = |assumed: &ResourceList, pod_level: &ResourceList| {
            let mut total = containers_total(spec, |container| {
                let mut requests = charged(container, status);
                names_both.update(|so_far| so_far && requests.get(CPU).and(requests.get(MEMORY)).is_some());
                requests.fill_from(assumed);
                requests
            });
            total.merge(pod_level, |_, pod_level| pod_level);
            total.merge(&spec.overhead, |a, b| a + b);
            if let Some(allocated) = &status.allocated {
                let is_infeasible = status.resize == Some(Resize::Infeasible);
                total.merge(allocated, |asked, allocated| if is_infeasible { allocated } else { asked.max(allocated) });
            }
            total
        };
        let (nothing, pod_level) = (&ResourceList::default(), &spec.resources.requests);
        let requests = total(nothing, pod_level);
        if names_both.get() && pod_level.is_empty() {
            return Self { requests: (&requests).into(), nominal: None, charges: None };
        }
        let assumed = [(CPU, Quantity::from(ASSUMED_CPU)), (MEMORY, ASSUMED_MEMORY.into())];
        let still_missing = assumed.into_iter().filter(|(resource, _)| requests.get(resource).is_none());
        let incoming = total(&assumed.into_iter().collect(), nothing);
        let seated = if pod_level.is_empty() { incoming.clone() } else { total(&still_missing.collect(), pod_level) };
        let nominal = Nominal { seated: (&seated).into(), incoming: (&incoming).into() };
        Self { requests: (&requests).into(), nominal: Some(Box::new(nominal)), charges: None }
    }
}

impl PodSpec {
    /// The most that the containers request at any one time, without pod-level resources or overhead.
    pub fn container_requests(&self) -> ResourceList {
        containers_total(self, |container| container.resources.requests.clone())
    }
}

fn containers_total(spec: &PodSpec, requests_of: impl Fn(&Container) -> ResourceList) -> ResourceList {
    let (mut running, mut peak) = (ResourceList::default(), ResourceList::default());
    for container in &spec.containers {
        let mut together = requests_of(container);
        together.merge(&running, |a, b| a + b);
        match container.kind {
            ContainerKind::Init => peak.merge(&together, Quantity::max),
            ContainerKind::Sidecar | ContainerKind::App => running = together,
        }
    }
    running.merge(&peak, Quantity::max);
    running
}

fn charged(container: &Container, pod: &PodStatus) -> ResourceList {
    let status = pod.containers.iter().find(|status| status.name == container.name);
    let Some((status, applied)) = status.and_then(|status| Some((status, status.applied.as_ref()?))) else {
        return container.resources.requests.clone();
    };
    let mut requests = applied.requests.clone();
    requests.merge(&status.allocated, Quantity::max);
    if pod.resize != Some(Resize::Infeasible) {
        requests.merge(&container.resources.requests, Quantity::max);
    }
    requests
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::{ContainerStatus, Requirements};
    use ContainerKind::{App, Init, Sidecar};

    fn cpu(millis: i64) -> Requirements {
        Requirements { requests: [(CPU, Quantity::from_millis(millis))].into_iter().collect(), ..Default::default() }
    }

    fn spec(containers: &[(ContainerKind, i64)]) -> PodSpec {
        let container = |&(kind, millis)| Container { kind, resources: cpu(millis), ..Default::default() };
        PodSpec { containers: containers.iter().map(container).collect(), ..Default::default() }
    }

    #[test]
    fn sidecars_count_towards_later_init_containers_only() {
        let mut spec = spec(&[(Sidecar, 100), (Init, 1000), (Sidecar, 50), (App, 200), (App, 300)]);
        spec.overhead = cpu(10).requests;
        assert_eq!(PodSize::of_spec(&spec).requests.cpu, Millicores(1110));
    }

    #[test]
    fn pod_level_requests_replace_the_containers() {
        let size = PodSize::of_spec(&PodSpec { resources: cpu(2000), ..spec(&[(App, 200)]) });
        assert_eq!(size.requests, Resources::new(Millicores(2000), Bytes(0)));
        assert_eq!(*size.scored(), Resources::new(Millicores(2000), ASSUMED_MEMORY));
        assert_eq!(*size.scored_incoming(), Resources::new(Millicores(200), ASSUMED_MEMORY));
    }

    #[test]
    fn an_explicit_zero_is_not_replaced_by_the_assumed_request() {
        assert_eq!(PodSize::of_spec(&spec(&[(App, 0)])).scored().cpu, Millicores(0));
    }

    #[test]
    fn a_resize_is_charged_at_its_largest_unless_it_is_infeasible() {
        let charged = |desired, applied, resize| {
            let container = ContainerStatus { applied: Some(cpu(applied)), ..Default::default() };
            let status = PodStatus { resize, containers: vec![container], ..Default::default() };
            PodSize::with_status(&spec(&[(App, desired)]), &status).requests.cpu.0
        };
        assert_eq!(charged(500, 2000, Some(Resize::InProgress)), 2000);
        assert_eq!(charged(4000, 2000, Some(Resize::Deferred)), 4000);
        assert_eq!(charged(4000, 2000, Some(Resize::Infeasible)), 2000);
    }
}
