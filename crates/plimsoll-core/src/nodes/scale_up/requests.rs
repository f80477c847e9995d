//! Room for pods that do not exist yet: those of ProvisioningRequests, and of Volcano groups that await admission.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::{sync::Arc, time::Duration};

use super::gangs::PendingGang;
use super::market::{Market, is_hypothetical};
use crate::cluster::{Cluster, SizedPod, expected_pod};
use crate::deadlines::has_passed;
use crate::model::Model;
use crate::model::gang::{Gang, Nearness};
use crate::nodes::fleet::Health;
use crate::object::{BatchStatus, Meta, ObjectKey, Pod, PodSpec, ProvisioningRequest, Queueing};

const ATOMIC: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";
const CHECK: &str = "check-capacity.autoscaling.x-k8s.io";
const CONSUMER: &str = "autoscaling.x-k8s.io/consume-provisioning-request";
const PROVISIONED: &str = "Provisioned";
const EXPIRED: &str = "BookingExpired";
/// How long the nodes are kept for a request's pods, as with Cluster Autoscaler.
const BOOKING: Duration = Duration::from_mins(10);
/// The most pods of one request. Its definition allows as many in each set.
const MOST_PODS: u64 = 16_384;

/// How a ProvisioningRequest stands.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Provision {
    /// The request, with the status that it has.
    pub request: ProvisioningRequest,
    /// The status that it should have.
    pub status: BatchStatus,
}

/// A request that is open or booked, with stand-ins for the pods that it still expects.
pub(super) struct Request {
    request: ProvisioningRequest,
    pods: Result<Vec<Arc<SizedPod>>, String>,
}

/// The oldest first. Their stand-ins are added to the model, so that nodes on order are known to be theirs.
pub(super) fn open(model: &mut Model) -> Vec<Request> {
    let cluster = model.cluster();
    let is_open = |it: &&ProvisioningRequest| {
        [ATOMIC, CHECK].contains(&it.class.as_str())
            && it.meta.deleted.is_none()
            && [EXPIRED, "Failed", "CapacityRevoked"].iter().all(|end| it.status.holds_since(end).is_none())
    };
    let open = cluster.catalog().provisioning_requests.iter().filter(is_open).collect_vec();
    let mut consumers = FxHashMap::<ObjectKey, usize>::default();
    for (pod, _) in (!open.is_empty()).then(|| cluster.pods()).into_iter().flatten() {
        if let Some(request) = pod.meta.annotations.get(CONSUMER).filter(|_| pod.spec.gates.is_empty()) {
            *consumers.entry(pod.key().sibling(request.clone())).or_default() += 1;
        }
    }
    let request = |request: &ProvisioningRequest| {
        let made = consumers.get(&request.meta.key).copied().unwrap_or(0);
        Request { request: request.clone(), pods: expected_pods(cluster, request, made) }
    };
    let requests = open.into_iter().sorted_by_key(|it| (it.meta.created, &it.meta.key)).map(request).collect_vec();
    requests.iter().flat_map(|it| it.pods.iter().flatten()).for_each(|pod| model.cluster_mut().apply(Pod::clone(pod)));
    requests
}

fn expected_pods(cluster: &Cluster, request: &ProvisioningRequest, made: usize) -> Result<Vec<Arc<SizedPod>>, String> {
    let (key, mut pods) = (&request.meta.key, Vec::new());
    if request.pod_sets.iter().map(|(_, count)| u64::from(*count)).sum::<u64>() > MOST_PODS {
        return Err(format!("it asks for more than the limit of {MOST_PODS} pods"));
    }
    for (name, count) in &request.pod_sets {
        let named = cluster.catalog().pod_templates.get(&key.sibling(name.clone()));
        let template = &named.ok_or_else(|| format!("there is no PodTemplate named {name}"))?.template;
        let spec = PodSpec {
            gates: Vec::new(),
            membership: None,
            queueing: Queueing::Kueue,
            ..PodSpec::clone(&template.spec)
        };
        let meta = Meta { labels: template.labels.without_gang(), ..Meta::named(key.clone()) };
        let mut pod = Pod { meta, spec: Arc::new(spec), ..Pod::default() };
        cluster.admit(&mut pod).map_err(|error| error.to_string())?;
        for _ in 0..*count {
            pod.meta.key = expected_pod(key, pods.len());
            pods.push(SizedPod::new(pod.clone()));
        }
    }
    pods.truncate(pods.len().saturating_sub(made));
    Ok(pods)
}

impl Request {
    /// Whether it has been told that there is room, so that its pods come before any others.
    pub(super) fn is_booked(&self) -> bool {
        self.request.status.holds_since(PROVISIONED).is_some()
    }

    /// Finds room for all its pods or for none.
    pub(super) fn serve(self, model: &mut Model, market: &mut Market) -> Provision {
        let (Self { request, pods }, now) = (self, model.cluster().now());
        let (mut status, booked) = (request.status.clone(), request.status.holds_since(PROVISIONED));
        status.set("Accepted", true, "Accepted", String::new(), now);
        let is_over = |since| {
            market.round.timers.as_ref().map_or_else(|| has_passed(now, since, BOOKING), |it| it.passed(since, BOOKING))
        };
        if booked.is_some_and(is_over) {
            status.set(EXPIRED, true, "CapacityReservationTimeExpired", "the room is no longer kept".into(), now);
            return Provision { request, status };
        }
        market.may_buy = request.class == ATOMIC && booked.is_none();
        let outcome = pods.and_then(|pods| {
            let gang = PendingGang::of_all(Gang::of_all(request.meta.key.clone(), pods.clone()));
            gang.seat_alone(model, market)
                .map_err(|unhelped| unhelped.why)
                .map(|()| are_on_working_nodes(model, market, &pods))
        });
        market.may_buy = true;
        let (is_provisioned, reason, message) = match outcome {
            _ if booked.is_some() => return Provision { request, status },
            Ok(true) if request.class == CHECK => (true, "CapacityIsFound", "there is room for all its pods".into()),
            Ok(true) => (true, "CapacityIsProvisioned", "there is room for all its pods".into()),
            Ok(false) => (false, "Provisioning", "it waits for new nodes".into()),
            Err(why) => (false, "CapacityIsNotFound", why),
        };
        status.set(PROVISIONED, is_provisioned, reason, message, now);
        Provision { request, status }
    }
}

fn are_on_working_nodes(model: &Model, market: &Market, pods: &[Arc<SizedPod>]) -> bool {
    let (cluster, members) = (model.cluster(), market.round.fleet.members());
    let starting = members.filter(|(_, it)| it.health == Health::Starting).map(|(_, it)| it.node.name()).collect_vec();
    let mut nodes = pods.iter().map(|pod| cluster.node(cluster.seat(pod.key())?.node));
    nodes.all(|node| node.is_some_and(|node| !is_hypothetical(node) && !starting.contains(&node.name())))
}

/// Volcano's controllers make no pods for a group until it is admitted, and it is admitted only once there is room.
pub(super) fn serve_unadmitted(model: &mut Model, market: &mut Market) {
    let cluster = model.cluster();
    let groups = cluster.gangs().volcano_groups().filter(|group| {
        group.awaits_admission()
            && cluster.gangs().tally(&group.meta.key).all == 0
            && cluster.gang_flaw(group).is_none()
    });
    for group in groups.sorted_by_key(|it| (it.meta.created, &it.meta.key)).cloned().collect_vec() {
        // Earlier groups' stand-ins count towards the queue's ceiling.
        if model.cluster().group_refusal(&group, &group.min_resources).is_some() {
            continue;
        }
        let seats = |divides| {
            let pods = model.cluster().expected_pods(&group.meta.key, &[], divides);
            let whole = Nearness { locality: group.terms.locality.clone(), anchor: None };
            let gang = Gang { whole, ..Gang::of_all(ObjectKey::global(group.meta.key.to_string()), pods) };
            PendingGang::of_all(gang).seat_alone(model, market).is_ok()
        };
        [true, false].into_iter().any(seats);
    }
}
