//! All the HybridScalers of a cluster, and which of them may act on which target.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::census::{NodeSizes, TargetKey};
use super::clock::Seconds;
use super::context::Context;
use super::protocol::{WorkloadAction, WorkloadInput};
use super::resizer::{ANSWERED_WITHIN, Resizer};
use super::scaler::{Round, Scaler};
use super::usage::{Usage, UsageWanted};
use crate::cluster::{Cluster, SizedPod};
use crate::object::per_resource::PerResource;
use crate::object::scaler::{HybridScaler, OtherAutoscaler, ScalerStatus};
use crate::object::scaler_spec::{Mode, TargetRef};
use crate::object::{Kind, Name, Object, ObjectKey, WorkloadKind};

/// One of a target's autoscalers. The least may act: Kubernetes' own autoscalers first, then the oldest scaler.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Autoscaler {
    Other(&'static str, ObjectKey),
    Scaler(Option<Timestamp>, ObjectKey),
}

/// A pod's uid and whether it was bound, before a change.
pub(crate) struct Sighting {
    known: Option<(Name, bool)>,
}

#[derive(Debug, Default)]
pub(crate) struct Workloads {
    /// Until this process leads, scalers follow what the leader stores.
    started: bool,
    scalers: BTreeMap<ObjectKey, Scaler>,
    other_autoscalers: FxHashMap<(&'static str, ObjectKey), TargetKey>,
    by_target: FxHashMap<TargetKey, BTreeSet<Autoscaler>>,
    resizer: Resizer,
    /// Whether the scheduler runs in another process.
    pub(crate) placed_elsewhere: bool,
    /// What a pod could have on the largest node that can be bought.
    pub(crate) largest_for_sale: PerResource<i64>,
}

impl Workloads {
    /// Whether objects of this kind are for [`Self::observe`] and not for the model.
    pub(crate) fn owns(kind: Kind) -> bool {
        matches!(
            kind,
            Kind::HybridScaler | Kind::HorizontalPodAutoscaler | Kind::VerticalPodAutoscaler | Kind::ResourceQuota
        )
    }

    /// Takes in the new state of one object; `None` if it is gone.
    pub(crate) fn observe(&mut self, cx: &Context, kind: Kind, key: ObjectKey, object: Option<Object>) {
        let now = cx.now();
        match (kind, object) {
            (_, Some(Object::HybridScaler(scaler))) => self.observe_scaler(now, key, Some(scaler)),
            (_, Some(Object::HorizontalPodAutoscaler(hpa))) => self.observe_other(HPA, key, Some(hpa.0)),
            (_, Some(Object::VerticalPodAutoscaler(vpa))) => self.observe_other(VPA, key, Some(vpa.0)),
            (_, Some(Object::ResourceQuota(quota))) => drop(self.resizer.quotas.insert(key, quota)),
            (Kind::HybridScaler, _) => self.observe_scaler(now, key, None),
            (Kind::HorizontalPodAutoscaler, _) => self.observe_other(HPA, key, None),
            (Kind::VerticalPodAutoscaler, _) => self.observe_other(VPA, key, None),
            (Kind::ResourceQuota, _) => drop(self.resizer.quotas.remove(&key)),
            _ => {}
        }
    }

    fn observe_scaler(&mut self, now: Seconds, key: ObjectKey, object: Option<HybridScaler>) {
        let known = self.scalers.remove(&key);
        if let Some((target, autoscaler)) = known.as_ref().and_then(autoscaler_of) {
            self.release(&target, &autoscaler);
        }
        let Some(object) = object else { return };
        let scaler = match known.filter(|known| self.started && known.meta.uid == object.meta.uid) {
            Some(mut known) => {
                known.update(now, object);
                known
            }
            None => Scaler::restore(now, object),
        };
        if let Some((target, autoscaler)) = autoscaler_of(&scaler) {
            self.by_target.entry(target).or_default().insert(autoscaler);
        }
        self.scalers.insert(key, scaler);
    }

    fn observe_other(&mut self, kind: &'static str, key: ObjectKey, object: Option<OtherAutoscaler>) {
        let autoscaler = Autoscaler::Other(kind, key.clone());
        if let Some(target) = self.other_autoscalers.remove(&(kind, key.clone())) {
            self.release(&target, &autoscaler);
        }
        if let Some(target) = object.and_then(|object| object.target) {
            let target = target_key(&key, &target);
            self.by_target.entry(target.clone()).or_default().insert(autoscaler);
            self.other_autoscalers.insert((kind, key), target);
        }
    }

    fn release(&mut self, target: &TargetKey, autoscaler: &Autoscaler) {
        if self.by_target.get_mut(target).is_some_and(|all| all.remove(autoscaler) && all.is_empty()) {
            self.by_target.remove(target);
        }
    }

    /// What to pass to [`Self::observe_pod`] once the model has taken in a change, or `None` if there is no need.
    pub(crate) fn sighting(&self, cluster: &Cluster, kind: Kind, key: &ObjectKey) -> Option<Sighting> {
        let matters =
            kind == Kind::Pod && self.started && (!self.by_target.is_empty() || self.resizer.is_resizing(key));
        matters.then(|| Sighting { known: cluster.pod(key).map(|pod| (pod.meta.uid.clone(), pod.node.is_some())) })
    }

    /// Reacts to the pod that the model was just told of, or told is gone.
    pub(crate) fn observe_pod(&mut self, cx: &mut Context, key: &ObjectKey, before: Sighting) {
        self.resizer.observe(cx, key);
        let Some(pod) = cx.model.cluster().pod(key).filter(|pod| !pod.is_terminating()).cloned() else { return };
        // Another scheduler can bind a pod before it has its size, so being bound is a second first sight.
        let is_new = before.known.is_none_or(|(uid, was_bound)| uid != pod.meta.uid || was_bound != pod.node.is_some());
        if is_new && self.resizer.stand_ins.awaits(&pod) {
            self.resizer.stand_ins.hand_over(cx, key);
        }
        if (is_new || pod.status.containers.iter().any(|status| status.oom_killed.is_some()))
            && let Some(scaler) = owner(&self.by_target, &mut self.scalers, cx.model.cluster(), &pod)
        {
            scaler.observe_pod(cx, &mut self.resizer, &pod, is_new);
        }
    }

    pub(crate) fn handle(&mut self, cx: &mut Context, input: WorkloadInput) {
        match input {
            WorkloadInput::Start => self.start(cx),
            WorkloadInput::Usage(usage) => self.round(cx, &usage),
            WorkloadInput::History { scaler, containers } => {
                self.scalers.get_mut(&scaler).into_iter().for_each(|scaler| scaler.learn_history(&containers));
            }
            WorkloadInput::Scale { scaler, scale } => {
                if let Some(scaler) = self.scalers.get_mut(&scaler) {
                    scaler.scale = Some(scale);
                }
            }
            WorkloadInput::Failed { action, message } => self.failed(cx, action, message),
        }
    }

    /// Sizes the pods that were waiting while another process led, before they are placed.
    fn start(&mut self, cx: &mut Context) {
        self.started = true;
        let pending = cx.model.cluster().pods().filter(|(_, seat)| seat.is_none());
        for key in pending.map(|(pod, _)| pod.key().clone()).collect::<Vec<_>>() {
            self.observe_pod(cx, &key, Sighting { known: None });
        }
    }

    /// Forgets the resizes that are under way, because another process now leads.
    pub(crate) fn stand_down(&mut self, cx: &mut Context) {
        self.started = false;
        self.resizer.stand_ins.release_all(cx);
        self.resizer.sent_by(Seconds::MAX).iter().for_each(|pod| self.resizer.abandon(cx, pod));
    }

    fn failed(&mut self, cx: &mut Context, action: WorkloadAction, message: String) {
        let now = cx.now();
        if let WorkloadAction::Evict { pod, .. } = &action {
            self.resizer.stand_ins.release(cx, pod);
        }
        match action {
            WorkloadAction::Resize { pod, uid, .. } => {
                let Some(pod) = cx.model.cluster().pod(&pod).filter(|pod| pod.meta.uid == uid).cloned() else { return };
                self.resizer.abandon(cx, pod.key());
                if let Some(scaler) = owner(&self.by_target, &mut self.scalers, cx.model.cluster(), &pod) {
                    scaler.resize_refused(now, &pod, message);
                }
            }
            WorkloadAction::Scale { scaler, .. } | WorkloadAction::Evict { scaler, .. } => {
                if let Some(scaler) = self.scalers.get_mut(&scaler) {
                    scaler.refusal = Some((now, message));
                }
            }
            WorkloadAction::UpdateStatus(update) => {
                if let Some(scaler) = self.scalers.get_mut(&update.scaler).filter(|it| it.meta.uid == update.uid) {
                    scaler.reporter.write_failed(*update);
                }
            }
            WorkloadAction::ReadScale { .. } | WorkloadAction::ReadHistory { .. } => {}
        }
    }

    fn round(&mut self, cx: &mut Context, usage: &Usage) {
        self.started = true;
        self.resizer.sent_by(cx.now() - ANSWERED_WITHIN).iter().for_each(|pod| self.resizer.abandon(cx, pod));
        self.resizer.stand_ins.expire(cx);
        let pods = self.pods_by_scaler(cx.model.cluster());
        let node_sizes = NodeSizes::of(cx.model.cluster(), self.largest_for_sale);
        let mut round =
            Round { usage, node_sizes, placed_elsewhere: self.placed_elsewhere, resizer: &mut self.resizer };
        for (scaler, pods) in self.scalers.values_mut().zip(pods) {
            let rival = autoscaler_of(scaler).and_then(|(target, own)| match self.by_target.get(&target)?.first()? {
                first if *first == own => None,
                Autoscaler::Other(kind, key) => Some(format!("{kind} {}", key.name)),
                Autoscaler::Scaler(_, key) => Some(format!("HybridScaler {}", key.name)),
            });
            if !cx.survives(|cx| scaler.run(cx, &mut round, pods, rival)) {
                scaler.start_afresh(cx);
            }
        }
    }

    /// The pods that are not being deleted, in the order of the scalers.
    fn pods_by_scaler(&self, cluster: &Cluster) -> Vec<Vec<Arc<SizedPod>>> {
        let (mut by_owner, mut by_selector) = (FxHashMap::<_, Vec<_>>::default(), FxHashMap::<_, Vec<_>>::default());
        for (index, (key, scaler)) in self.scalers.iter().enumerate() {
            match (&scaler.spec, &scaler.scale) {
                (Ok(spec), Some(Ok(scale))) if spec.target.resizable_kind().is_none() => {
                    by_selector.entry(&key.namespace).or_default().push((index, &scale.selector))
                }
                (Ok(spec), _) => by_owner.entry(target_key(key, &spec.target)).or_default().push(index),
                (Err(_), _) => {}
            }
        }
        let mut pods = vec![Vec::new(); self.scalers.len()];
        for (pod, _) in cluster.pods().filter(|(pod, _)| !pod.is_terminating()) {
            let owning = TargetKey::of_pod(cluster, pod).and_then(|target| by_owner.get(&target)).into_iter().flatten();
            let selectors = by_selector.get(&pod.key().namespace).into_iter().flatten();
            let selecting =
                selectors.filter(|(_, selector)| selector.matches(&pod.meta.labels)).map(|(index, _)| index);
            owning.chain(selecting).for_each(|&index| pods[index].push(pod.clone()));
        }
        pods
    }

    pub(crate) fn usage_wanted(&self) -> Option<UsageWanted> {
        let interval = |scaler: &Scaler| match &scaler.spec {
            _ if !scaler.reporter.has_seen(scaler.meta.generation) => SignedDuration::ZERO,
            Ok(spec) => spec.interval,
            Err(_) => SignedDuration::MAX,
        };
        let namespaces = self.scalers.keys().map(|key| &key.namespace).dedup().cloned().collect();
        Some(UsageWanted { every: self.scalers.values().map(interval).min()?, namespaces })
    }

    /// The workloads whose new pods are resized before they are placed.
    pub(crate) fn sized_targets(&self) -> impl Iterator<Item = (WorkloadKind, ObjectKey)> {
        self.scalers.iter().filter_map(|(key, scaler)| {
            let target = &scaler.spec.as_ref().ok().filter(|spec| spec.mode.resizes())?.target;
            Some((target.resizable_kind()?, key.sibling(target.name.clone())))
        })
    }

    pub(crate) fn statuses(&self) -> impl Iterator<Item = (&ObjectKey, &ScalerStatus)> {
        self.scalers.iter().map(|(key, scaler)| (key, &scaler.reporter.written))
    }

    /// The pods that need to move to get their size and have nowhere to go, as their replacements would be.
    pub(crate) fn lacking_room(&self) -> impl Iterator<Item = &Arc<SizedPod>> {
        self.scalers.values().filter_map(|scaler| scaler.lacks_room_for.as_ref())
    }
}

const HPA: &str = "HorizontalPodAutoscaler";
const VPA: &str = "VerticalPodAutoscaler";

fn target_key(autoscaler: &ObjectKey, target: &TargetRef) -> TargetKey {
    TargetKey { namespace: autoscaler.namespace.clone(), kind: target.kind.clone(), name: target.name.clone() }
}

/// A scaler that only recommends is in nobody's way.
fn autoscaler_of(scaler: &Scaler) -> Option<(TargetKey, Autoscaler)> {
    let spec = scaler.spec.as_ref().ok().filter(|spec| spec.mode != Mode::Recommend)?;
    Some((target_key(&scaler.meta.key, &spec.target), Autoscaler::Scaler(scaler.meta.created, scaler.meta.key.clone())))
}

/// The scaler that may resize this pod.
fn owner<'a>(
    by_target: &FxHashMap<TargetKey, BTreeSet<Autoscaler>>,
    scalers: &'a mut BTreeMap<ObjectKey, Scaler>,
    cluster: &Cluster,
    pod: &SizedPod,
) -> Option<&'a mut Scaler> {
    match by_target.get(&TargetKey::of_pod(cluster, pod)?)?.first()? {
        Autoscaler::Scaler(_, key) => scalers.get_mut(key),
        Autoscaler::Other(..) => None,
    }
}
