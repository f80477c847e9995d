//! Gives one pod its size in place, or as much of it as its node and its quotas have room for.

use jiff::SignedDuration;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::iter::zip;
use std::sync::Arc;

use super::clock::{HOUR, MINUTE, Seconds, since};
use super::conform::{Bounds, Want};
use super::context::Context;
use super::original::OriginalResources;
use super::protocol::WorkloadAction;
use super::scaler::KillLoop;
use super::startup;
use super::usage::in_force;
use crate::cluster::{NodeId, Tenure};
use crate::deadlines::after;
use crate::model::Model;
use crate::moves::{Notice, unplaced};
use crate::object::per_resource::{PerResource, Resource, requests};
use crate::object::resource_quota::{Counted, ResourceQuota};
use crate::object::{Container, ContainerStatus, Kind, Name, ObjectKey, Pod, PodSpec, Resize, ResourceList};

/// A resize that has not shown up in the pod by now is taken to have failed.
pub(super) const ANSWERED_WITHIN: Seconds = 30;
/// A resize that the kubelet defers blocks room on the node, so it is withdrawn after this long.
const DEFERRED_AT_MOST: Seconds = 5 * MINUTE;
const RETRY_REFUSED_AFTER: Seconds = MINUTE;
/// A new pod that finds no node for this long goes back to its template's size.
const UNPLACED_AT_MOST: Seconds = 3 * MINUTE;
/// While so many resizes are under way, none is added that only shrinks. When sizing is first turned on that may be every
/// pod's, and one that waited for the API server could not grow meanwhile.
const MOST_UNDER_WAY: usize = 1000;
/// Less growth than this, as a multiple of the request, is not worth a write unless it is all that is wanted.
const LEAST_STEP: f64 = 1.05;

/// What has gone wrong with resizing one pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ResizeState {
    deferred_since: Option<Seconds>,
    /// The kubelet had no room, whatever the model says.
    no_growth_until: Seconds,
    /// The kubelet will not resize this pod, as under a static CPU manager.
    infeasible: bool,
    pub(super) refused_at: Option<Seconds>,
    /// Since when its size has been too far from the wanted one.
    pub(super) missized_since: Option<Seconds>,
    pub(super) kill_loop: Option<KillLoop>,
}

/// The size that a scaler's pods are to have.
#[derive(Clone, Copy)]
pub(super) struct Sizing<'a> {
    pub(super) now: Seconds,
    pub(super) wants: &'a [Want],
    pub(super) bounds: Bounds<'a>,
    pub(super) template: Option<&'a PodSpec>,
    /// A spec that is known to need no change. Replicas of one size share theirs, so most pods are done at a glance.
    pub(super) at_size: Option<&'a Arc<PodSpec>>,
}

/// How far a pod has got.
pub(super) enum Progress {
    /// It has its size, or was just asked to take it.
    Sized,
    /// It has to be left alone for now.
    Waiting,
    /// In place, it gets no further than `reached`.
    Stuck { wanted: Box<PodSpec>, reached: PerResource<f64>, by: Obstacle },
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Obstacle {
    Node,
    Quota(Name),
    /// The change needs a restart, which only an eviction may cause.
    Restart,
}

#[derive(Clone, Debug)]
struct InFlight {
    /// As the API server last showed it.
    reported: Pod,
    spec: Arc<PodSpec>,
    sent: Seconds,
}

/// The resizes under way, and the quotas that they draw on.
#[derive(Debug, Default)]
pub(super) struct Resizer {
    in_flight: FxHashMap<ObjectKey, Box<InFlight>>,
    /// What resized pods had, by their uid, until their annotation shows it.
    unrecorded: FxHashMap<ObjectKey, (Name, OriginalResources)>,
    pub(super) quotas: BTreeMap<ObjectKey, ResourceQuota>,
}

impl Resizer {
    fn is_resizing(&self, pod: &ObjectKey) -> bool {
        self.in_flight.contains_key(pod)
    }

    /// Whether pods that would only shrink have to wait.
    pub(super) fn is_saturated(&self) -> bool {
        self.in_flight.len() >= MOST_UNDER_WAY
    }

    /// Whether changes to the pod must be passed to [`Self::observe`].
    pub(super) fn follows(&self, pod: &ObjectKey) -> bool {
        self.is_resizing(pod) || self.unrecorded.contains_key(pod)
    }

    /// Whether a resize is under way that raises no request and no limit.
    pub(super) fn is_shrinking(&self, pod: &ObjectKey) -> bool {
        self.in_flight.get(pod).is_some_and(|flight| only_shrinks(&flight.reported.spec, &flight.spec))
    }

    pub(super) fn unrecorded(&self, pod: &ObjectKey, uid: &str) -> Option<&OriginalResources> {
        self.unrecorded.get(pod).filter(|(known, _)| known == uid).map(|(_, original)| original)
    }

    /// What the pod had before its first resize. That is empty if it has had none.
    pub(super) fn original(&self, pod: &Pod) -> OriginalResources {
        OriginalResources::recorded(pod)
            .or_else(|| self.unrecorded(pod.key(), &pod.meta.uid).cloned())
            .unwrap_or_default()
    }

    /// Has the next resize of the pod record `original`, unless there is a record.
    pub(super) fn remember(&mut self, pod: &Pod, original: impl FnOnce() -> OriginalResources) {
        if !has_record(pod) && self.unrecorded(pod.key(), &pod.meta.uid).is_none() {
            self.unrecorded.insert(pod.key().clone(), (pod.meta.uid.clone(), original()));
        }
    }

    pub(super) fn forget_originals(&mut self) {
        self.unrecorded.clear();
    }

    /// Takes note of the pod that the model was just given. Older news than a resize must not free its room.
    pub(super) fn observe(&mut self, cx: &mut Context, key: &ObjectKey) {
        if cx
            .model
            .cluster()
            .pod(key)
            .is_none_or(|pod| has_record(pod) || self.unrecorded(key, &pod.meta.uid).is_none())
        {
            self.unrecorded.remove(key);
        }
        let Some(flight) = self.in_flight.get_mut(key) else { return };
        match cx.model.cluster().pod(key).filter(|pod| pod.meta.uid == flight.reported.meta.uid) {
            Some(pod) if changes(&pod.spec, &flight.spec).next().is_some() => {
                flight.reported = Pod::clone(pod);
                hold_room(cx.model, flight);
            }
            _ => {
                self.in_flight.remove(key);
                cx.moves.reservations.notices.push(Notice::Postponed(key.clone(), None));
            }
        }
    }

    /// Forgets a resize that did not happen.
    pub(super) fn abandon(&mut self, cx: &mut Context, key: &ObjectKey) {
        match self.in_flight.remove(key).map(|flight| flight.reported) {
            Some(reported) if reported.node.is_some() => {
                cx.moves.reservations.notices.extend(cx.model.cluster().pod(key).cloned().map(Notice::Freed));
                cx.model.cluster_mut().apply(reported);
            }
            Some(_) => cx.moves.reservations.notices.push(Notice::Postponed(key.clone(), None)),
            None => {}
        }
    }

    /// The pods whose resizes were asked for up to `time`.
    pub(super) fn sent_by(&self, time: Seconds) -> Vec<ObjectKey> {
        self.in_flight.iter().filter(|(_, flight)| flight.sent <= time).map(|(key, _)| key.clone()).collect()
    }

    /// Does what can be done in place.
    pub(super) fn resize(&mut self, cx: &mut Context, pod: &Pod, sizing: Sizing, state: &mut ResizeState) -> Progress {
        let now = sizing.now;
        let seat = cx.model.cluster().seat(pod.key()).map(|seat| (seat.node, seat.tenure));
        let just_refused = state.refused_at.is_some_and(|at| since(at, now) < RETRY_REFUSED_AFTER);
        if self.is_resizing(pod.key()) || just_refused || seat.is_some_and(|(_, tenure)| tenure == Tenure::Assumed) {
            return Progress::Waiting;
        }
        if let Some(in_force) = withdrawal(now, pod, state) {
            self.send(cx, pod, in_force);
            return Progress::Waiting;
        }
        let conform = |wants: &[Want]| sizing.bounds.conform(wants, &pod.spec).spec;
        // A pod does not wait for a node on account of its start. It takes what there is once it has one.
        let boosted = startup::boosted_now(sizing.wants, sizing.bounds.policy, pod, now)
            .filter(|wants| pod.node.is_some() || has_a_node(cx.model, pod, conform(wants)));
        let wanted = conform(sizing.wants);
        if boosted.is_none() && wanted == *pod.spec {
            return Progress::Sized;
        }
        if self.is_saturated() && boosted.is_none() && seat.is_some() && only_shrinks(&pod.spec, &wanted) {
            return Progress::Waiting;
        }
        let sizing = Sizing { wants: boosted.as_deref().unwrap_or(sizing.wants), ..sizing };
        let (reached, by) = match seat {
            Some((node, Tenure::Bound)) => self.reachable_on(node, cx.model, pod, sizing, state),
            _ => self.reachable_unplaced(pod, sizing),
        };
        let progress = match reached == wanted || (boosted.is_some() && !grows(&reached, &wanted)) {
            true => Progress::Sized,
            false => Progress::Stuck { wanted: Box::new(wanted), reached: requests(&reached), by },
        };
        self.send(cx, pod, reached);
        progress
    }

    fn reachable_unplaced(&self, pod: &Pod, sizing: Sizing) -> (PodSpec, Obstacle) {
        let mut bounds = sizing.bounds;
        let overdue =
            pod.meta.created.is_some_and(|created| since(created.as_second(), sizing.now) >= UNPLACED_AT_MOST);
        if let Some(template) = sizing.template.filter(|_| overdue) {
            let authored = requests(template);
            for resource in Resource::ALL.into_iter().filter(|&resource| authored[resource] > 0.0) {
                bounds.request_room[resource] = bounds.request_room[resource].min(authored[resource] as i64);
            }
        }
        self.within_quotas(pod, sizing.wants, bounds)
    }

    fn reachable_on(
        &self,
        node: NodeId,
        model: &mut Model,
        pod: &Pod,
        sizing: Sizing,
        state: &ResizeState,
    ) -> (PodSpec, Obstacle) {
        let wants = without_restarts(pod, sizing, state);
        let present = requests(&pod.spec);
        let with_room = |room: PerResource<f64>| {
            let mut bounds = sizing.bounds;
            for resource in Resource::ALL {
                let room = if room[resource] < LEAST_STEP * present[resource] { present } else { room };
                bounds.request_room[resource] = bounds.request_room[resource].min(room[resource] as i64);
            }
            self.within_quotas(pod, &wants, bounds)
        };
        let room = if sizing.now < state.no_growth_until { present } else { room_on(node, model, pod) };
        let (unhindered, quota) = self.within_quotas(pod, &wants, sizing.bounds);
        let fits = |spec: &PodSpec| Resource::ALL.iter().all(|&it| requests(spec)[it] <= room[it].max(present[it]));
        let mut reached = if fits(&unhindered) { unhindered.clone() } else { with_room(room).0 };
        if grows(&pod.spec, &reached) && !filters_allow(model, pod, &reached, node) {
            reached = with_room(present).0;
        }
        let by = match quota {
            Obstacle::Quota(_) => quota,
            _ if reached == unhindered => Obstacle::Restart,
            _ => Obstacle::Node,
        };
        (reached, by)
    }

    /// Conforms the pod to what its quotas have left, and names the quota that made a difference.
    fn within_quotas(&self, pod: &Pod, wants: &[Want], mut bounds: Bounds) -> (PodSpec, Obstacle) {
        let mut best = (bounds.conform(wants, &pod.spec).spec, Obstacle::Node);
        let in_namespace = self.quotas.range(pod.key().sibling("")..);
        let quotas = in_namespace.take_while(|(key, _)| key.namespace == pod.key().namespace);
        for (_, quota) in quotas.filter(|(_, quota)| quota.covers(&pod.spec)) {
            for (counted, room) in
                [(Counted::Requests, &mut bounds.request_room), (Counted::Limits, &mut bounds.limit_room)]
            {
                for resource in Resource::ALL {
                    if let Some(left) = quota.left(counted, resource) {
                        room[resource] = room[resource].min(total(&pod.spec, counted)[resource].saturating_add(left));
                    }
                }
            }
            let within = bounds.conform(wants, &pod.spec).spec;
            if within != best.0 {
                best = (within, Obstacle::Quota(quota.name().clone()));
            }
        }
        best
    }

    /// Asks for the resize, if it is one, and holds its room. Nothing checks that it fits.
    pub(super) fn send(&mut self, cx: &mut Context, pod: &Pod, spec: PodSpec) {
        let containers: Vec<_> = changes(&pod.spec, &spec).cloned().collect();
        if containers.is_empty() {
            return;
        }
        self.remember(pod, || OriginalResources::of(&pod.spec));
        cx.outbox.ask(WorkloadAction::Resize { pod: pod.key().clone(), uid: pod.meta.uid.clone(), containers });
        let until = after(cx.model.cluster().now(), SignedDuration::from_secs(ANSWERED_WITHIN));
        cx.moves.reservations.notices.push(Notice::Postponed(pod.key().clone(), Some(until)));
        let in_namespace = self.quotas.range_mut(pod.key().sibling("")..);
        let quotas = in_namespace.take_while(|(key, _)| key.namespace == pod.key().namespace);
        for (_, quota) in quotas.filter(|(_, quota)| quota.covers(&spec)) {
            for counted in [Counted::Requests, Counted::Limits] {
                let (before, after) = (total(&pod.spec, counted), total(&spec, counted));
                quota.spend(counted, PerResource::from_fn(|resource| after[resource].saturating_sub(before[resource])));
            }
        }
        let flight = InFlight { reported: pod.clone(), spec: Arc::new(spec), sent: cx.now() };
        hold_room(cx.model, &flight);
        self.in_flight.insert(pod.key().clone(), Box::new(flight));
    }
}

/// One that cannot be read counts too, since it may be a later release's.
fn has_record(pod: &Pod) -> bool {
    pod.meta.annotations.get(OriginalResources::ANNOTATION).is_some()
}

/// Whether a pending pod would be placed with this spec.
fn has_a_node(model: &mut Model, pod: &Pod, spec: PodSpec) -> bool {
    model.trial(|model| {
        model.cluster_mut().remove(Kind::Pod, pod.key());
        model.choose(&unplaced(pod, spec)).is_some()
    })
}

/// Charges the node for the larger of the old and the new size, as the API server is about to.
fn hold_room(model: &mut Model, flight: &InFlight) {
    if flight.reported.node.is_some() && grows(&flight.reported.spec, &flight.spec) {
        model.cluster_mut().apply(resizing(&flight.reported, flight.spec.clone()));
    }
}

/// The pod as it looks between a resize being accepted and its being applied.
fn resizing(pod: &Pod, spec: Arc<PodSpec>) -> Pod {
    let mut resizing = Pod { spec, ..pod.clone() };
    for container in pod.spec.running_containers() {
        let statuses = &mut resizing.status.containers;
        if !statuses.iter().any(|status| status.name == container.name) {
            let (name, applied) = (container.name.clone(), Some(container.resources.clone()));
            statuses.push(ContainerStatus { name, applied, ..ContainerStatus::default() });
        }
    }
    resizing
}

/// The containers of `after` whose resources differ from those in `before`.
fn changes<'a>(before: &'a PodSpec, after: &'a PodSpec) -> impl Iterator<Item = &'a Container> {
    after.containers.iter().zip(&before.containers).filter(|(a, b)| a.resources != b.resources).map(|(after, _)| after)
}

fn only_shrinks(before: &PodSpec, after: &PodSpec) -> bool {
    let amounts = |it: &Container| [&it.resources.requests, &it.resources.limits].map(PerResource::of);
    let mut pairs = zip(&before.containers, &after.containers).flat_map(|(old, new)| zip(amounts(old), amounts(new)));
    pairs.all(|(old, new)| new.cpu <= old.cpu && new.memory <= old.memory)
}

fn grows(before: &PodSpec, after: &PodSpec) -> bool {
    let (before, after) = (requests(before), requests(after));
    after.cpu > before.cpu || after.memory > before.memory
}

fn total(spec: &PodSpec, counted: Counted) -> PerResource<i64> {
    let list = |container: &Container, resource: Resource| match counted {
        Counted::Requests => resource.of(&container.resources.requests),
        Counted::Limits => resource.of(&container.resources.limits),
    };
    PerResource::from_fn(|resource| {
        spec.running_containers().filter_map(|each| list(each, resource)).fold(0, i64::saturating_add)
    })
}

/// The most that the pod's containers can request in all on its node.
pub(super) fn room_on(node: NodeId, model: &Model, pod: &Pod) -> PerResource<f64> {
    let (cluster, overhead) = (model.cluster(), PerResource::of(&pod.spec.overhead));
    PerResource::from_fn(|resource| {
        let own = cluster.pod(pod.key()).map_or(0, |pod| pod.requests().get(resource.name()));
        cluster.column(resource.name()).free(node) as f64 + own as f64 - overhead[resource]
    })
}

/// Whether the scheduler's filters have nothing against the new size. What they have against the pod as it is, such
/// as a cordon, is no reason to refuse it.
fn filters_allow(model: &mut Model, pod: &Pod, spec: &PodSpec, node: NodeId) -> bool {
    model.trial(|model| {
        model.cluster_mut().remove(Kind::Pod, pod.key());
        model.fits(&unplaced(pod, spec.clone()), node) || !model.fits(&unplaced(pod, PodSpec::clone(&pod.spec)), node)
    })
}

/// The spec that takes back a resize which the kubelet will not apply, once that is clear.
fn withdrawal(now: Seconds, pod: &Pod, state: &mut ResizeState) -> Option<PodSpec> {
    match pod.status.resize {
        Some(Resize::Infeasible) => state.infeasible = true,
        Some(Resize::Deferred) if since(*state.deferred_since.get_or_insert(now), now) < DEFERRED_AT_MOST => {
            return None;
        }
        Some(Resize::Deferred) => state.no_growth_until = now + 2 * DEFERRED_AT_MOST,
        _ => {
            state.deferred_since = None;
            return None;
        }
    }
    let mut spec = PodSpec::clone(&pod.spec);
    for (container, asked) in spec.containers.iter_mut().zip(&pod.spec.containers) {
        let restore = |list: &mut ResourceList, from: &ResourceList| {
            for name in Resource::ALL.map(Resource::name) {
                if let Some(quantity) = from.get(name).filter(|_| list.get(name).is_some()) {
                    list.set(name, quantity);
                }
            }
        };
        restore(&mut container.resources.requests, &in_force(pod, asked).requests);
        restore(&mut container.resources.limits, &in_force(pod, asked).limits);
    }
    (spec != *pod.spec).then_some(spec)
}

/// The wants, less those that cannot be met while the pod runs.
fn without_restarts(pod: &Pod, sizing: Sizing, state: &ResizeState) -> Vec<Want> {
    let mut wants = sizing.wants.to_vec();
    let refused_lately = state.refused_at.is_some_and(|at| since(at, sizing.now) < HOUR);
    for want in &mut wants {
        let Some(container) = pod.spec.running_containers().find(|each| each.name == want.container) else { continue };
        let (request, limit) =
            (PerResource::of(&container.resources.requests), PerResource::of(&container.resources.limits));
        let memory_grows =
            want.request.memory > request.memory || (limit.memory > 0.0 && want.least_limit.memory > limit.memory);
        for resource in Resource::ALL {
            let is_memory = resource == Resource::Memory;
            // A container that is being killed restarts anyway.
            let is_dying = is_memory && memory_grows && was_killed(pod, sizing.now);
            let restarts = !is_dying && container.restarts_to_resize.iter().any(|name| name == resource.name());
            // Kubernetes 1.33 refuses to lower a memory limit, which must not hold up the rest for ever.
            if state.infeasible || restarts || (is_memory && refused_lately && !memory_grows) {
                (want.request[resource], want.least_limit[resource], want.is_watched[resource]) = (0.0, 0.0, false);
            }
        }
    }
    wants
}

/// Whether one of the pod's containers ran out of memory in the last minutes.
pub(super) fn was_killed(pod: &Pod, now: Seconds) -> bool {
    pod.status
        .containers
        .iter()
        .filter_map(|status| status.oom_killed)
        .any(|at| since(at.as_second(), now) < 10 * MINUTE)
}
