//! What claims count for in quotas and queues. A share counts as a device, and a shared claim counts for each pod.

use std::sync::Arc;

use crate::cluster::{Cluster, Entry, SizedPod};
use crate::object::{Kind, PodClaim, PodSize, ResourceClaim};

/// Follows a class's name to make the resource by which a ResourceQuota counts its devices.
pub(in crate::cluster) const CLASS_DEVICES: &str = ".deviceclass.resource.k8s.io/devices";

impl Cluster {
    /// The pod with its devices charged as its claims now stand, if that is news.
    pub(in crate::cluster) fn with_charges(&self, pod: &SizedPod) -> Option<SizedPod> {
        if pod.spec.resource_claims.is_empty() || pod.is_placeholder() {
            return None;
        }
        let mut charges = pod.requests().clone();
        for PodClaim { name, source, is_template } in &pod.spec.resource_claims {
            let made = pod.status.claims.iter().flat_map(|it| &it.from_templates).find(|(entry, _)| entry == name);
            let key = if *is_template {
                made.and_then(|(_, it)| Some(source.sibling(it.clone()?)))
            } else {
                Some(source.clone())
            };
            let claim = key.and_then(|key| self.devices.claims.get(&key));
            let template = || self.devices.templates.get(source).filter(|_| *is_template).map(|it| &it.spec);
            let Some(spec) = claim.map(|claim| &claim.spec).or_else(template) else { continue };
            // Until it is allocated, a request counts as its first alternative, and one for all devices as one.
            let counts: Vec<_> = match claim.and_then(|claim| claim.allocation.as_ref()) {
                Some(it) => it.devices.iter().filter_map(|held| Some((spec.request(&held.request)?, 1))).collect(),
                None => {
                    spec.requests.iter().filter_map(|it| it.first()).map(|it| (it, it.count.unwrap_or(1))).collect()
                }
            };
            for (request, count) in counts.into_iter().filter(|(request, _)| !request.admin_access) {
                let resource = format!("{}{CLASS_DEVICES}", request.class);
                charges.set(&resource, charges.get(&resource).saturating_add(count as i64));
            }
        }
        (charges != *pod.charges()).then(|| {
            let mut size = PodSize::clone(&pod.size);
            size.charges = Some(Box::new(charges));
            SizedPod { size: Arc::new(size), ..pod.clone() }
        })
    }

    /// A claim may be seen after its pods.
    pub(in crate::cluster) fn apply_claim(&mut self, claim: ResourceClaim) {
        let key = claim.meta.key.clone();
        let reserved = claim.reserved_for.iter().map(|consumer| key.sibling(consumer.name.clone()));
        let pods: Vec<_> = reserved.chain(self.devices.waiting_for(&key)).collect();
        self.set_other(Kind::ResourceClaim, key, Some(claim.into()));
        for key in pods {
            let Some(entry) = self.pods.get(&key) else { continue };
            if let Some(pod) = self.with_charges(&entry.pod) {
                self.set_pod(key, Some(Entry { pod: Arc::new(pod), ..entry.clone() }));
            }
        }
    }
}
