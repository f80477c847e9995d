//! The HorizontalPodAutoscalers that manifests give to traced workloads.

use plimsoll_core::object::CPU;
use plimsoll_core::units::Millicores;
use plimsoll_core::workloads::HorizontalPodAutoscaler;
use rustc_hash::FxHashMap;

use super::services::{MAX_REPLICAS, Service};
use crate::shape::Envelope;

/// One that goes by its pods' CPU.
#[derive(Debug)]
pub(crate) struct GivenHpa {
    pub(crate) object: HorizontalPodAutoscaler,
    pub(crate) bounds: (u32, u32),
    pub(crate) target_percent: u32,
    /// What that is a percentage of, for a target that is an amount and so does not follow the request.
    pub(crate) amount: Option<Millicores>,
}

impl GivenHpa {
    fn new(object: HorizontalPodAutoscaler) -> Option<Self> {
        let rules = object.rules()?;
        let target = rules.targets.iter().find(|it| it.resource == CPU && it.container.is_none())?;
        let min = rules.min.clamp(1, MAX_REPLICAS);
        let bounds = (min, rules.max.clamp(min, MAX_REPLICAS));
        let amount = target.average.map(|it| Millicores(it.millis())).filter(|it| it.0 > 0);
        let target_percent = target.utilization.or(amount.map(|_| 100)).filter(|percent| *percent > 0)?;
        Some(Self { object, bounds, target_percent, amount })
    }
}

/// Gives each service its own.
pub(super) fn attach(hpas: Vec<HorizontalPodAutoscaler>, services: &mut [Service], warnings: &mut Vec<String>) {
    let mut services: FxHashMap<_, _> =
        services.iter_mut().map(|it| ((it.initial.kind, it.initial.meta.key.clone()), it)).collect();
    for hpa in hpas {
        let key = hpa.meta.key.clone();
        let target = hpa.target.as_ref().and_then(|it| Some((it.workload_kind()?, key.sibling(it.name.clone()))));
        let Some(service) = target.and_then(|target| services.get_mut(&target)) else { continue };
        let requests_cpu = Envelope::of(&service.initial.template.spec).request.cpu_cores > 0.0;
        match GivenHpa::new(hpa).filter(|_| requests_cpu) {
            Some(hpa) => (service.hpa, service.scales_out) = (Some(hpa), true),
            None => warnings.push(format!("the HPA {key} is left out: only a target of CPU is replayed")),
        }
    }
}
