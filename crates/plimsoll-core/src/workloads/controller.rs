//! All the HybridScalers of a cluster, and which of them may act on which target.

mod members;
mod round;

use itertools::Itertools;
use jiff::SignedDuration;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::autoscalers::{Autoscaler, Autoscalers, Peers};
use super::clock::Seconds;
use super::context::Context;
use super::horizontal::MetricQuery;
use super::original::OriginalResources;
use super::owners::{TargetKey, owners_of};
use super::protocol::{WorkloadAction, WorkloadInput};
use super::resizer::Resizer;
use super::scaler::Scaler;
use super::usage::{Contention, UsageWanted};
use crate::cluster::{Cluster, SizedPod, Update};
use crate::moves::{Choice, Purpose, Sizer};
use crate::object::scaler::{HybridScaler, ScalerStatus};
use crate::object::{Kind, Object, ObjectKey, Pod, WorkloadKind};
use round::OpenRound;

#[derive(Debug, Default)]
pub(crate) struct Workloads {
    /// Until this process leads, scalers follow what the leader stores.
    started: bool,
    scalers: BTreeMap<ObjectKey, Scaler>,
    autoscalers: Autoscalers,
    /// By pod, until the next round.
    contention: FxHashMap<ObjectKey, Vec<Contention>>,
    resizer: Resizer,
    round: Option<OpenRound>,
    /// The scaler that saturated the resizer. The next round begins after it, so that every scaler gets to shrink.
    saturated_by: Option<ObjectKey>,
    /// Whether the scheduler runs in another process.
    pub(crate) placed_elsewhere: bool,
}

impl Workloads {
    /// Whether objects of this kind are for [`Self::observe`] and not for the model.
    pub(crate) fn owns(kind: Kind) -> bool {
        matches!(
            kind,
            Kind::HybridScaler | Kind::HorizontalPodAutoscaler | Kind::VerticalPodAutoscaler | Kind::ScaledObject
        )
    }

    /// Takes in the new state of one object; `None` if it is gone.
    pub(crate) fn observe(&mut self, cx: &Context, kind: Kind, key: ObjectKey, object: Option<Object>) {
        let (now, others) = (cx.now(), &mut self.autoscalers);
        match (kind, object) {
            (_, Some(Object::HybridScaler(scaler))) => self.observe_scaler(now, key, Some(scaler)),
            (_, Some(Object::HorizontalPodAutoscaler(hpa))) => others.observe(Autoscaler::Horizontal(key), Some(hpa.0)),
            (_, Some(Object::VerticalPodAutoscaler(vpa))) => others.observe(Autoscaler::Vertical(key), Some(vpa.0)),
            (_, Some(Object::ScaledObject(keda))) => others.observe(Autoscaler::Keda(key), Some(keda.0)),
            (Kind::HybridScaler, _) => self.observe_scaler(now, key, None),
            (Kind::HorizontalPodAutoscaler, _) => others.remove(&Autoscaler::Horizontal(key)),
            (Kind::VerticalPodAutoscaler, _) => others.remove(&Autoscaler::Vertical(key)),
            (Kind::ScaledObject, _) => others.remove(&Autoscaler::Keda(key)),
            _ => {}
        }
    }

    fn observe_scaler(&mut self, now: Seconds, key: ObjectKey, object: Option<HybridScaler>) {
        let known = self.scalers.remove(&key);
        if let Some(known) = &known {
            self.autoscalers.remove(&Autoscaler::hybrid(&known.meta));
        }
        let Some(object) = object else { return };
        let scaler = match known.filter(|known| self.started && known.meta.uid == object.meta.uid) {
            Some(mut known) => {
                known.update(now, object);
                known
            }
            None => Scaler::restore(now, object),
        };
        if let Ok(spec) = &scaler.spec {
            self.autoscalers.add_scaler(&scaler.meta, spec);
        }
        self.scalers.insert(key, scaler);
    }

    /// Follows a change that the model has taken in.
    pub(crate) fn follow(&mut self, cx: &mut Context, update: &Update) {
        match update {
            Update::Pod { before, after } if self.started => {
                let was = before.as_ref().map(|(pod, _)| pod);
                // Another scheduler can bind a pod before it has its size, so being bound is a second first sight.
                let is_new = was.zip(after.as_ref()).is_none_or(|(was, is)| was.node.is_some() != is.node.is_some());
                let matters = |pod: &&Arc<SizedPod>| !self.autoscalers.is_empty() || self.resizer.follows(pod.key());
                if let Some(pod) = after.as_ref().or(was).filter(matters) {
                    self.observe_pod(cx, pod.key(), is_new);
                }
            }
            Update::Other(Kind::ResourceQuota, key) => match cx.cluster().catalog().resource_quotas.get(key) {
                Some(quota) => drop(self.resizer.quotas.insert(key.clone(), quota.clone())),
                None => drop(self.resizer.quotas.remove(key)),
            },
            _ => {}
        }
    }

    fn observe_pod(&mut self, cx: &mut Context, key: &ObjectKey, is_new: bool) {
        self.resizer.observe(cx, key);
        let Some(pod) = cx.model.cluster().pod(key).filter(|pod| !pod.is_terminating()).cloned() else { return };
        if (is_new || pod.status.containers.iter().any(|status| status.oom_killed.is_some()))
            && let Some((scaler, peers)) = scaler_of(&self.autoscalers, &mut self.scalers, cx.model.cluster(), &pod)
        {
            scaler.observe_pod(cx, &mut self.resizer, &peers, &pod, is_new, self.placed_elsewhere);
        }
    }

    pub(crate) fn handle(&mut self, cx: &mut Context, input: WorkloadInput) {
        match input {
            WorkloadInput::Start => self.start(cx),
            WorkloadInput::Usage(usage) => {
                self.open_round(cx, usage.into());
                while self.continue_round(cx) {}
            }
            WorkloadInput::Contention(all) => {
                self.contention.clear();
                all.into_iter().for_each(|it| self.contention.entry(it.pod.clone()).or_default().push(it));
            }
            WorkloadInput::History { scaler, containers } => {
                self.scalers
                    .get_mut(&scaler)
                    .into_iter()
                    .for_each(|scaler| scaler.learn_history(cx.now(), &containers));
            }
            WorkloadInput::Scale { scaler, scale } => {
                if let Some(scaler) = self.scalers.get_mut(&scaler) {
                    scaler.scale = Some(scale);
                }
            }
            WorkloadInput::Metric { query, values } => {
                if let Some(scaler) = self.scalers.get_mut(&query.scaler) {
                    scaler.steering.answer(cx.now(), query.metric, values);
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
            self.observe_pod(cx, &key, true);
        }
    }

    /// Forgets the resizes that are under way, because another process now leads.
    pub(crate) fn stand_down(&mut self, cx: &mut Context) {
        (self.started, self.round) = (false, None);
        self.resizer.forget_originals();
        self.resizer.sent_by(Seconds::MAX).iter().for_each(|pod| self.resizer.abandon(cx, pod));
    }

    fn failed(&mut self, cx: &mut Context, action: WorkloadAction, message: String) {
        let now = cx.now();
        if let WorkloadAction::Evict { scaler, pod, .. } = &action {
            cx.moves.eviction_refused(&Purpose::Resize(scaler.clone()), pod, &message);
        }
        match action {
            WorkloadAction::Resize { pod, uid, .. } => {
                let Some(pod) = cx.model.cluster().pod(&pod).filter(|pod| pod.meta.uid == uid).cloned() else { return };
                self.resizer.abandon(cx, pod.key());
                if let Some((scaler, _)) = scaler_of(&self.autoscalers, &mut self.scalers, cx.model.cluster(), &pod) {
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

    /// What would be done for each scaler that recommends more than one of its pods has room for.
    pub(crate) fn choices(&self, cx: &mut Context) -> Vec<Choice> {
        let members = members::Gathering::new(self, cx.cluster()).sort(cx.cluster(), usize::MAX).unwrap_or_default();
        self.scalers.values().zip(members).filter_map(|(scaler, members)| scaler.foresee(cx, &members.pods)).collect()
    }

    pub(crate) fn unrecorded_resources(&self, pod: &ObjectKey, uid: &str) -> Option<&OriginalResources> {
        self.resizer.unrecorded(pod, uid)
    }

    pub(crate) fn is_shrinking(&self, pod: &ObjectKey) -> bool {
        self.resizer.is_shrinking(pod)
    }

    pub(crate) fn metrics_wanted(&self, cluster: &Cluster) -> Vec<MetricQuery> {
        self.scalers.values().flat_map(|scaler| scaler.metrics_wanted(cluster)).collect()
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

    /// The workloads whose new pods are sized by their usage before they are placed, here or by a VPA.
    pub(crate) fn sized_targets(&self) -> impl Iterator<Item = ((WorkloadKind, ObjectKey), Sizer)> {
        let own = self.scalers.iter().filter_map(|(key, scaler)| {
            let target = &scaler.spec.as_ref().ok().filter(|spec| spec.mode.resizes())?.target;
            Some((target.resizable_kind()?, key.sibling(target.name.clone())))
        });
        let theirs = self.autoscalers.vertical_targets().filter_map(TargetKey::resizable);
        own.map(|it| (it, Sizer::HybridScaler)).chain(theirs.map(|it| (it, Sizer::VerticalPodAutoscaler)))
    }

    pub(crate) fn statuses(&self) -> impl Iterator<Item = (&ObjectKey, &ScalerStatus)> {
        self.scalers.iter().map(|(key, scaler)| (key, &scaler.reporter.written))
    }

    /// The pods that need to move to get their size and have nowhere to go, as their replacements would be.
    pub(crate) fn lacking_room(&self) -> impl Iterator<Item = &Arc<SizedPod>> {
        self.scalers.values().filter_map(|scaler| scaler.lacks_room_for.as_ref())
    }
}

fn owner_keys(cluster: &Cluster, pod: &Pod) -> Vec<TargetKey> {
    owners_of(cluster, pod).iter().map(|owner| TargetKey::new(&pod.key().namespace, owner)).collect()
}

/// The scaler that may resize this pod, and its peers.
fn scaler_of<'a>(
    autoscalers: &Autoscalers,
    scalers: &'a mut BTreeMap<ObjectKey, Scaler>,
    cluster: &Cluster,
    pod: &Pod,
) -> Option<(&'a mut Scaler, Peers)> {
    let owners = owner_keys(cluster, pod);
    let scaler = scalers.get_mut(autoscalers.scaler(&owners)?)?;
    let peers = autoscalers.peers(&scaler.meta, scaler.spec.as_ref().ok()?, &owners);
    peers.conflict.is_none().then_some((scaler, peers))
}
