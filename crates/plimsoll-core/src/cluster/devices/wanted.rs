//! From a pod to the claims that it needs on a node, and from those to devices.

use itertools::Itertools;
use std::sync::Arc;

use crate::cluster::{Cluster, DeviceChoice, NodeId, NodeSet, SizedPod};
use crate::devices::{MOST_STEPS, Order, Usage, allocate, class_resource};
use crate::object::{Allocation, ClaimSpec, DeviceRequest, Name, Node, ObjectKey, Pod, PodClaim, ResourceClaim};

/// More devices than any node's pods will ask for.
pub(crate) const UNCOUNTED: i64 = 1 << 16;

/// A claim that a pod needs.
#[derive(Clone, Debug)]
pub(crate) struct Wanted {
    pub key: ObjectKey,
    /// See [`DeviceChoice::imagined_as`].
    imagined_as: Option<Name>,
    pub spec: Arc<ClaimSpec>,
    /// What it has, or has been promised.
    pub allocation: Option<Arc<Allocation>>,
}

impl Wanted {
    /// No real claim has a space in its name.
    fn imagined(pod: &Pod, name: &Name, spec: Arc<ClaimSpec>) -> Self {
        let key = pod.key().sibling(format!("{} {name}", pod.key().name));
        Self { key, imagined_as: Some(name.clone()), spec, allocation: None }
    }

    pub(crate) fn is_available_on(&self, node: &Node) -> bool {
        self.allocation.as_ref().and_then(|it| it.nodes.as_ref()).is_none_or(|nodes| nodes.matches(node))
    }
}

/// The order for those of some claims that have no devices yet.
pub(crate) fn order_for<'a>(cluster: &'a Cluster, claims: &'a [Wanted]) -> Result<Order<'a>, String> {
    let open = claims.iter().filter(|claim| claim.allocation.is_none());
    Order::new(&cluster.devices.inventory, open.map(|claim| (&claim.key, &*claim.spec)))
}

/// The claim that stands for a pod's extended resources. Its name is fixed, so creating it again is harmless.
pub(crate) fn extended_claim_key(pod: &Pod) -> ObjectKey {
    let start = |text: &Name, length| text[..text.floor_char_boundary(length)].trim_end_matches(['-', '.']).to_owned();
    let name = format!("{}-extended-resources-{}", start(&pod.key().name, 200), start(&pod.meta.uid, 8));
    pod.key().sibling(name.trim_end_matches('-'))
}

/// For each request of each container: the container, the resource, its amount, and kube-scheduler's name for the
/// device request that would stand for it.
pub(crate) fn extended_requests(pod: &Pod) -> impl Iterator<Item = (&Name, &Name, i64, Name)> {
    pod.spec.containers.iter().enumerate().flat_map(|(i, container)| {
        let requests = container.resources.requests.iter().enumerate().filter(|(_, (_, amount))| amount.units() > 0);
        requests.map(move |(j, (resource, amount))| {
            (&container.name, resource, amount.units(), format!("container-{i}-request-{j}").into())
        })
    })
}

impl Cluster {
    /// Whether the pod has claims, or may need one for an extended resource.
    pub(crate) fn wants_devices(&self, pod: &SizedPod) -> bool {
        !pod.spec.resource_claims.is_empty() || self.backed_resources(pod).next().is_some()
    }

    /// Those of a pod's resources that a device class stands for.
    pub(crate) fn backed_resources<'a>(&'a self, pod: &'a SizedPod) -> impl Iterator<Item = &'a str> {
        let inventory = &self.devices.inventory;
        let names = inventory.has_classes().then(|| pod.requests().iter()).into_iter().flatten().map(|(name, _)| name);
        names.filter(|name| name.contains('/') && inventory.class_behind(name).is_some())
    }

    /// The claims that a pod names, or why it cannot use them on any node.
    pub(crate) fn claims_of(&self, pod: &SizedPod) -> Result<Vec<Wanted>, String> {
        let claims = pod.spec.resource_claims.iter().filter_map(|claim| self.claim_for(pod, claim).transpose());
        claims.process_results(|claims| claims.unique_by(|claim| claim.key.clone()).collect())
    }

    fn claim_for(&self, pod: &SizedPod, claim: &PodClaim) -> Result<Option<Wanted>, String> {
        let (devices, PodClaim { name, source, is_template }) = (&self.devices, claim);
        let made = pod.status.claims.iter().flat_map(|it| &it.from_templates).find(|(entry, _)| entry == name);
        let key = match made {
            _ if !is_template => source.clone(),
            Some((_, Some(claim))) => source.sibling(claim.clone()),
            Some((_, None)) => return Ok(None),
            None => {
                let missing = || format!("resourceclaimtemplate {:?} not found", source.name);
                let spec = devices.templates.get(source).ok_or_else(missing)?.spec.clone();
                if pod.awaits_claims() {
                    return Err(format!("waiting for the resourceclaim controller to create the claim {name:?}"));
                }
                return Ok(Some(Wanted::imagined(pod, name, spec)));
            }
        };
        let claim = devices.claims.get(&key).ok_or_else(|| format!("resourceclaim {:?} not found", key.name))?;
        let is_own = claim.meta.controller.as_ref().is_some_and(|owner| owner.uid == pod.meta.uid);
        let seated = devices.bound_to(&key) + devices.promised(&key).map(|(_, seats)| *seats as usize).sum::<usize>();
        let stored = devices.stored(&key);
        let promised = devices.promised(&key).next().map(|(allocation, _)| allocation);
        if claim.meta.deleted.is_some() && pod.node.is_none() {
            Err(format!("resourceclaim {:?} is being deleted", key.name))
        } else if *is_template && !is_own && !claim.meta.uid.is_empty() {
            Err(format!("ResourceClaim {key} was not created for pod {} (pod is not owner)", pod.key()))
        } else if seated.max(claim.reserved_for.len()) >= ResourceClaim::MOST_CONSUMERS && !claim.is_reserved_for(pod) {
            Err(format!("resourceclaim {:?} has {} pods, which is the limit", key.name, ResourceClaim::MOST_CONSUMERS))
        } else if stored.is_none() && promised.is_some_and(|promised| !devices.inventory.can_honour(promised)) {
            // Room that is held for a preemptor is still in use.
            Err(format!("resource claim {key} is in the process of being allocated"))
        } else {
            let (spec, allocation) = (claim.spec.clone(), stored.or(promised).cloned());
            Ok(Some(Wanted { key, imagined_as: None, spec, allocation }))
        }
    }

    /// All the claims that a pod needs, for each part of `nodes`. A node that advertises an extended resource needs no
    /// claim for it.
    pub(crate) fn claims_among(&self, pod: &SizedPod, nodes: &NodeSet) -> Result<Vec<(NodeSet, Vec<Wanted>)>, String> {
        let (named, mut parts) = (self.claims_of(pod)?, vec![(nodes.clone(), Vec::new())]);
        for resource in self.backed_resources(pod) {
            let lacking = self.nodes_lacking(resource, nodes);
            let split = |(nodes, lacked): (NodeSet, Vec<_>)| {
                [(nodes.and(&lacking), [&lacked[..], &[resource]].concat()), (nodes.without(&lacking), lacked)]
            };
            parts = parts.into_iter().flat_map(split).filter(|(nodes, _)| !nodes.is_empty()).collect();
        }
        let claims = |lacked: &[&str]| named.iter().cloned().chain(self.extended_claim(pod, lacked)).collect();
        Ok(parts.into_iter().map(|(nodes, lacked)| (nodes, claims(&lacked))).collect())
    }

    /// Those of `nodes` that do not advertise a resource.
    pub(crate) fn nodes_lacking(&self, resource: &str, nodes: &NodeSet) -> NodeSet {
        let allocatable = &self.column(resource).allocatable;
        nodes.iter().filter(|node| allocatable[node.index()] == 0).collect()
    }

    fn extended_claim(&self, pod: &SizedPod, resources: &[&str]) -> Option<Wanted> {
        let devices = &self.devices;
        let requests = extended_requests(pod).filter(|(_, resource, ..)| resources.contains(&resource.as_str()));
        let requests = requests.filter_map(|(_, resource, count, name)| {
            let class = devices.inventory.class_behind(resource)?.meta.key.name.clone();
            Some(vec![DeviceRequest { name, class, count: Some(count as usize), ..DeviceRequest::default() }])
        });
        let requests = Some(&resources).filter(|it| !it.is_empty()).map(|_| requests.collect())?;
        let (key, spec) = (extended_claim_key(pod), Arc::new(ClaimSpec { requests, ..ClaimSpec::default() }));
        // The replacement of a pod that runs has that pod's name and uid in a plan.
        if devices.bound_to(&key) > 0 {
            return Some(Wanted::imagined(pod, &"extended-resources".into(), spec));
        }
        let allocation = devices.claims.get(&key).filter(|it| it.spec == spec).and_then(|it| it.allocation.clone());
        Some(Wanted { key, imagined_as: None, spec, allocation })
    }

    /// The devices that a pod's claims certainly need, each count under the extended resource of its class. A claim
    /// that another pod names too, a request with alternatives and admin access count for nothing.
    pub fn claimed_devices(&self, pod: &SizedPod) -> Vec<(Name, i64)> {
        let claims = self.claims_of(pod).unwrap_or_default();
        let own = claims.iter().filter(|it| it.allocation.is_none() && self.devices.waiting_for(&it.key).count() < 2);
        let counts = own.flat_map(|claim| &claim.spec.requests).filter_map(|alternatives| match &alternatives[..] {
            [only] if !only.admin_access => Some((class_resource(&only.class), only.count.unwrap_or(1) as i64)),
            _ => None,
        });
        counts.collect()
    }

    /// At most how much a node has left of a resource, which a device class may stand for.
    pub fn room_for(&self, resource: &str, id: NodeId) -> i64 {
        let (column, inventory) = (self.column(resource), &self.devices.inventory);
        match inventory.class_behind(resource).zip(self.node(id)).filter(|_| column.allocatable[id.index()] == 0) {
            Some((class, node)) => inventory.free_in_class(class, node).map_or(UNCOUNTED, |free| free as i64),
            None => column.free(id),
        }
    }

    /// What a pod without a seat would get on a node; `None` if its claims cannot be met there.
    pub(crate) fn device_choices(&self, pod: &SizedPod, id: NodeId) -> Option<Vec<DeviceChoice>> {
        let node = self.node(id)?;
        if pod.node.as_ref() == Some(node.name()) {
            let own = |claim: ObjectKey| {
                let ResourceClaim { spec, allocation, .. } = self.devices.claims.get(&claim)?;
                Some(DeviceChoice { claim, imagined_as: None, spec: spec.clone(), allocation: allocation.clone()? })
            };
            return Some(pod.resource_claims().filter_map(own).collect());
        }
        let (_, mut claims) = self.claims_among(pod, &NodeSet::of(id)).ok()?.pop()?;
        // Room is held for a successor while the pod that it replaces still has the claim.
        for claim in claims.iter_mut().filter(|claim| !claim.is_available_on(node)) {
            *claim = Wanted::imagined(pod, &claim.key.name, claim.spec.clone());
        }
        let solution = allocate(&order_for(self, &claims).ok()?, node, Usage::Counted, MOST_STEPS).ok()?;
        let mut fresh = solution.allocations.into_iter().map(Arc::new);
        let choice = |Wanted { key, imagined_as, spec, allocation }| {
            Some(DeviceChoice { claim: key, imagined_as, spec, allocation: allocation.or_else(|| fresh.next())? })
        };
        claims.into_iter().map(choice).collect()
    }
}
