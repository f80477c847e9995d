//! Seeing a decision through: first the pod's volumes, then its devices, then its binding, until the watch confirms it.

use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::claims::Claims;
use super::plugins::{DynamicResources, VolumeBinding};
use super::scheduler::failed_scheduling;
use super::{Scheduler, steering};
use crate::cluster::{Cluster, Seat, SizedPod, VolumeChoice};
use crate::controller::WriteFailure;
use crate::deadlines::{Deadlines, after};
use crate::model::Model;
use crate::object::{Kind, Name, ObjectKey};
use crate::scheduling::writes::{Binding, Scheduled, VolumeWrite, Write};
use crate::scheduling::{Context, Outbox};

/// The time allowed for the watch to show a binding whose reply was lost.
pub(super) const LONGEST_DOUBT: SignedDuration = SignedDuration::from_mins(1);

/// The pods with an assumed seat.
#[derive(Debug, Default)]
pub(super) struct Binds {
    binds: FxHashMap<ObjectKey, Bind>,
    /// Pairs of a claim and a pod that waits for it.
    waiting: BTreeSet<(ObjectKey, ObjectKey)>,
    deadlines: Deadlines,
    pub claims: Claims,
}

#[derive(Debug)]
struct Bind {
    node: Name,
    stage: Stage,
    /// Its resource claims, from when they may be written to.
    claims: Vec<ObjectKey>,
    /// How many replies have left the outcome open.
    doubts: u32,
    /// Until when one of those may still turn out to have bound the pod.
    in_doubt_until: Timestamp,
}

#[derive(Debug, PartialEq)]
enum Stage {
    /// These must come true first.
    Volumes(Vec<VolumeWrite>),
    /// Its resource claims must be allocated and reserved, and their devices ready.
    Claims,
    Sent,
}

impl Bind {
    fn volumes(&self) -> &[VolumeWrite] {
        if let Stage::Volumes(writes) = &self.stage { writes } else { &[] }
    }
}

impl Binds {
    pub(super) fn keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.binds.keys()
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.deadlines.next().into_iter().chain(self.claims.repeats.next()).min()
    }

    pub(super) fn awaits_claims(&self, pod: &ObjectKey) -> bool {
        self.binds.get(pod).is_some_and(|bind| bind.stage == Stage::Claims)
    }

    pub(super) fn has_reached_claims(&self, pod: &ObjectKey) -> bool {
        self.binds.get(pod).is_some_and(|bind| !bind.claims.is_empty())
    }

    /// Forgets a pod, and returns the name of the node that it was going to.
    pub(super) fn remove(&mut self, key: &ObjectKey) -> Option<Name> {
        let bind = self.binds.remove(key)?;
        self.deadlines.cancel(key);
        bind.claims.iter().for_each(|claim| self.claims.review(claim));
        for write in bind.volumes() {
            self.waiting.remove(&(write.claim().clone(), key.clone()));
        }
        Some(bind.node)
    }

    fn insert(&mut self, key: &ObjectKey, node: Name, stage: Stage, claims: Vec<ObjectKey>) {
        self.remove(key);
        let bind = Bind { node, stage, claims, doubts: 0, in_doubt_until: Timestamp::MIN };
        self.waiting.extend(bind.volumes().iter().map(|write| (write.claim().clone(), key.clone())));
        self.binds.insert(key.clone(), bind);
    }

    /// Goes on with a pod whose volumes are settled.
    fn see_to_claims(&mut self, model: &Model, outbox: &mut Outbox, pod: &Arc<SizedPod>, node: Name) {
        let choices = model.cluster().seat(pod.key()).into_iter().flat_map(Seat::devices);
        let claims: Vec<_> = choices.filter(|it| it.imagined_as.is_none()).map(|it| it.claim.clone()).collect();
        if claims.is_empty() {
            outbox.ask(bind_action(model, pod, &node));
            return self.insert(pod.key(), node, Stage::Sent, claims);
        }
        claims.iter().for_each(|claim| self.claims.enrol(claim, pod));
        self.insert(pod.key(), node, Stage::Claims, claims);
        let own = model.profiles().judge(pod).plugin::<DynamicResources>().map(|it| it.binding_timeout);
        let timeout = own.unwrap_or(DynamicResources::default().binding_timeout);
        self.deadlines.set(pod.key(), after(model.cluster().now(), timeout));
    }

    /// Goes on with a pod whose claims are ready.
    pub(super) fn send(&mut self, model: &Model, outbox: &mut Outbox, pod: &Arc<SizedPod>) {
        if let Some(bind) = self.binds.get_mut(pod.key()) {
            bind.stage = Stage::Sent;
            self.deadlines.cancel(pod.key());
            outbox.ask(bind_action(model, pod, &bind.node));
        }
    }
}

impl Scheduler {
    /// Begins to bind a pod that has just been given an assumed seat.
    pub(super) fn start_bind(&mut self, cx: &mut Context, pod: &Arc<SizedPod>) {
        let cluster = cx.model.cluster();
        let Some(Seat { node, volumes, devices, .. }) = cluster.seat(pod.key()) else { return };
        if devices.is_none() && cluster.wants_devices(pod) {
            return self.fail(cx, pod.key(), "binding devices: cannot allocate all claims".into());
        }
        let node = cluster.node_name(*node);
        if volumes.is_empty() {
            return self.binds.see_to_claims(cx.model, cx.outbox, pod, node.clone());
        }
        let writes: Vec<_> = volumes.iter().filter_map(|choice| write_for(cluster, choice, node)).collect();
        let needed = writes.iter().filter(|write| !is_written(cluster, write)).cloned().collect();
        cx.outbox.ask(Write::BindVolumes { pod: pod.clone(), writes: needed });
        self.binds.insert(pod.key(), node.clone(), Stage::Volumes(writes), Vec::new());
        let timeout =
            cx.model.profiles().judge(pod).plugin::<VolumeBinding>().cloned().unwrap_or_default().bind_timeout;
        self.binds.deadlines.set(pod.key(), after(cluster.now(), timeout));
    }

    /// Moves on the pods whose volumes a change to this storage object may have settled.
    pub(super) fn check_volumes(&mut self, cx: &mut Context, kind: Kind, key: &ObjectKey) {
        let concerned: Vec<_> = match kind {
            Kind::Claim => {
                let from_claim = self.binds.waiting.range((key.clone(), ObjectKey::default())..);
                from_claim.take_while(|(claim, _)| claim == key).map(|(_, pod)| pod.clone()).collect()
            }
            Kind::PersistentVolume => self.binds.waiting.iter().map(|(_, pod)| pod.clone()).collect(),
            _ => return,
        };
        for key in concerned {
            let Some(bind) = self.binds.binds.get(&key).filter(|bind| !bind.volumes().is_empty()) else { continue };
            let bound = bind.volumes().iter().map(|write| is_bound(cx.model.cluster(), write, &bind.node));
            match (bound.collect::<Result<Vec<_>, _>>(), cx.model.cluster().pod(&key)) {
                (Ok(bound), Some(pod)) if !bound.contains(&false) => {
                    self.binds.see_to_claims(cx.model, cx.outbox, pod, bind.node.clone())
                }
                (Ok(_), _) => {}
                (Err(problem), _) => self.fail(cx, &key, format!("binding volumes: {problem}")),
            }
        }
    }

    /// Gives up on volumes and devices that are overdue, and sends again the bindings whose outcome is still open.
    pub(super) fn chase_binds(&mut self, cx: &mut Context) {
        while let Some(key) = self.binds.deadlines.pop_due(cx.model.cluster().now()) {
            match self.binds.binds.get(&key).zip(cx.model.cluster().pod(&key)) {
                Some((bind, pod)) if bind.stage == Stage::Sent => {
                    cx.outbox.ask(bind_action(cx.model, pod, &bind.node));
                }
                Some((bind, _)) if bind.stage == Stage::Claims => {
                    self.fail(cx, &key, "binding devices: timed out waiting for the claims".into());
                }
                _ => self.fail(cx, &key, "binding volumes: timed out waiting for the claims".into()),
            }
        }
    }

    pub(crate) fn write_failed(&mut self, cx: &mut Context, key: &ObjectKey, uid: &Name, failure: WriteFailure) {
        let unbound = cx.model.cluster().pod(key).filter(|pod| pod.meta.uid == *uid && pod.node.is_none());
        let Some(pod) = unbound.filter(|_| cx.model.cluster().seat(key).is_some()) else { return };
        let (now, mut sent) =
            (cx.model.cluster().now(), self.binds.binds.get_mut(key).filter(|it| it.stage == Stage::Sent));
        if let (WriteFailure::Unknown(_), Some(bind)) = (&failure, &mut sent) {
            bind.in_doubt_until = after(now, LONGEST_DOUBT);
        }
        let (WriteFailure::Refused(message) | WriteFailure::Unknown(message)) = failure;
        // A refusal says nothing of an earlier try whose reply was lost.
        let Some(bind) = sent.filter(|bind| now < bind.in_doubt_until) else {
            return self.fail(cx, key, message);
        };
        // The pod may be on the node already, so its seat is kept. Sending the same binding again is harmless.
        bind.doubts += 1;
        self.binds.deadlines.set(key, after(now, self.queue.backoff.after_failures(bind.doubts)));
        if bind.doubts > 2 {
            cx.outbox.tell(failed_scheduling(pod, message));
        }
    }

    /// Notes that the API server shows a pod on a node, whoever put it there.
    pub(super) fn confirm_bind(&mut self, model: &Model, outbox: &mut Outbox, pod: &Arc<SizedPod>) {
        let now = model.cluster().now();
        if let (Some(ticket), Some(chosen)) = (self.queue.remove(pod.key()), self.binds.remove(pod.key())) {
            outbox.ask(Write::Scheduled(Scheduled {
                pod: pod.clone(),
                chosen,
                attempts: ticket.attempts,
                since_attempt: now.duration_since(ticket.attempted),
                since_queued: now.duration_since(ticket.queued),
            }));
        }
    }
}

impl VolumeWrite {
    fn claim(&self) -> &ObjectKey {
        let (Self::Reserve { claim, .. } | Self::Provision { claim, .. }) = self;
        claim
    }
}

fn bind_action(model: &Model, pod: &Arc<SizedPod>, node: &Name) -> Write {
    Write::Bind(Binding { annotations: steering::annotations(model, pod), ..Binding::new(pod, node) })
}

fn write_for(cluster: &Cluster, choice: &VolumeChoice, node: &Name) -> Option<VolumeWrite> {
    let (claim, stored) = (choice.claim.clone(), cluster.storage().claims.get(&choice.claim)?);
    Some(match &choice.volume {
        Some(volume) => VolumeWrite::Reserve {
            version: cluster.storage().volumes.named(volume)?.resource_version.clone(),
            volume: volume.clone(),
            claim,
            claim_uid: stored.meta.uid.clone(),
        },
        None => VolumeWrite::Provision { claim, version: stored.resource_version.clone(), node: node.clone() },
    })
}

/// Whether the objects already say what the write would make them say.
fn is_written(cluster: &Cluster, write: &VolumeWrite) -> bool {
    let storage = cluster.storage();
    match write {
        VolumeWrite::Reserve { volume, claim, .. } => {
            storage.volumes.named(volume).and_then(|volume| volume.claimed_by.as_ref()).is_some_and(|by| by.0 == *claim)
        }
        VolumeWrite::Provision { claim, node, .. } => {
            storage.claims.get(claim).is_some_and(|claim| claim.selected_node.as_ref() == Some(node))
        }
    }
}

/// Whether the write's claim has a volume that the node can reach, or why it never will.
fn is_bound(cluster: &Cluster, write: &VolumeWrite, node: &Name) -> Result<bool, String> {
    let (storage, key) = (cluster.storage(), write.claim());
    let claim = storage.claims.get(key).ok_or_else(|| format!("persistentvolumeclaim {key} was deleted"))?;
    if let Some(volume) = storage.volume_of(claim).filter(|_| claim.bound) {
        let node = cluster.node_named(node);
        let reachable = volume.nodes.as_ref().zip(node).is_none_or(|(nodes, node)| nodes.matches(node));
        return reachable.then_some(true).ok_or(format!("persistentvolume {} does not suit the node", volume.meta.key));
    }
    // A write is made on one version, so a later version without it means that it was undone or has failed.
    let (current, written_on) = match write {
        VolumeWrite::Reserve { volume, version, .. } => {
            (storage.volumes.named(volume).map(|v| &v.resource_version), version)
        }
        VolumeWrite::Provision { version, .. } => (Some(&claim.resource_version), version),
    };
    let on_its_way = current == Some(written_on) || is_written(cluster, write);
    on_its_way.then_some(false).ok_or(format!("the volume for persistentvolumeclaim {key} was withdrawn"))
}
