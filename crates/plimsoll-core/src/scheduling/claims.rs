//! Making ResourceClaims say what the seats do, and taking that back for a pod that will not be bound after all.
//!
//! The API server accepts a device that is allocated twice, so three rules keep that from happening:
//!
//! - A claim has one write under way, made on the version that the watch last showed. It is over once the watch shows
//!   another version, and until then it is only ever repeated.
//! - The devices of a write that allocates stay taken until it is over, whatever becomes of its pods.
//! - A pod is bound only after the watch has shown its claims allocated and reserved.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::binds::LONGEST_DOUBT;
use super::claim_writes::{ClaimStep, ClaimWrite, config_for};
use super::plugins::DynamicResources;
use super::{Change, Context, Scheduler};
use crate::cluster::{Cluster, DeviceChoice, SizedPod, Tenure, Turn, extended_claim_key};
use crate::controller::WriteFailure;
use crate::deadlines::{Deadlines, after};
use crate::object::{AllocatedDevice, Consumer, Kind, Meta, Name, ObjectKey, ResourceClaim};

/// A write of which nothing is heard is repeated after this long.
const LONGEST_SILENCE: SignedDuration = SignedDuration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct Claims {
    /// By claim, the pods for whose sake it may have to change.
    pods: FxHashMap<ObjectKey, Vec<Arc<SizedPod>>>,
    sent: FxHashMap<ObjectKey, Sent>,
    pub repeats: Deadlines,
    /// The claims to look at again.
    due: BTreeSet<ObjectKey>,
    writes: VecDeque<ClaimWrite>,
}

#[derive(Debug)]
struct Sent {
    write: ClaimWrite,
    failures: u32,
    /// Until when a try whose reply was lost may still land.
    in_doubt_until: Timestamp,
}

impl Claims {
    pub(super) fn enrol(&mut self, claim: &ObjectKey, pod: &Arc<SizedPod>) {
        let pods = self.pods.entry(claim.clone()).or_default();
        pods.retain(|known| (known.key(), &known.meta.uid) != (pod.key(), &pod.meta.uid));
        pods.push(pod.clone());
        self.due.insert(claim.clone());
    }

    pub(super) fn review(&mut self, claim: &ObjectKey) {
        if self.pods.contains_key(claim) || self.sent.contains_key(claim) {
            self.due.insert(claim.clone());
        }
    }

    fn send(&mut self, cluster: &mut Cluster, write: ClaimWrite) {
        let key = write.claim.meta.key.clone();
        if let ClaimStep::Allocate { allocation, .. } = &write.step {
            cluster.count_write(&key, allocation, Turn::Arrives);
        }
        self.writes.push_back(write.clone());
        self.repeats.set(&key, after(cluster.now(), LONGEST_SILENCE));
        self.sent.insert(key, Sent { write, failures: 0, in_doubt_until: Timestamp::MIN });
    }

    /// Forgets a claim's write, and returns whether that frees devices.
    fn end(&mut self, cluster: &mut Cluster, key: &ObjectKey) -> bool {
        self.repeats.cancel(key);
        let Some(ClaimStep::Allocate { allocation, .. }) = self.sent.remove(key).map(|it| it.write.step) else {
            return false;
        };
        cluster.count_write(key, &allocation, Turn::Leaves);
        let stored = cluster.devices().claims.get(key).and_then(|claim| claim.allocation.as_ref());
        !stored.is_some_and(|stored| stored.is_same(&allocation))
    }

    pub(super) fn stand_down(&mut self, cluster: &mut Cluster) {
        for key in self.sent.keys().cloned().collect_vec() {
            self.end(cluster, &key);
        }
        *self = Self::default();
    }

    /// Whether a claim is ready for its pod to be bound, or why it never will be.
    fn is_ready(&self, cluster: &Cluster, pod: &SizedPod, choice: &DeviceChoice) -> Result<bool, String> {
        let (key, sent) = (&choice.claim, self.sent.get(&choice.claim).map(|sent| &sent.write.step));
        let claim = match cluster.devices().claims.get(key) {
            Some(claim) if claim.meta.deleted.is_none() && claim.spec == choice.spec => claim,
            None if *key == extended_claim_key(pod) => return Ok(false),
            _ => return Err(format!("claim {key} was deleted")),
        };
        let allocation = match &claim.allocation {
            Some(allocation) if allocation.is_same(&choice.allocation) => allocation,
            Some(_) => return Err(format!("claim {key} got allocated elsewhere in the meantime")),
            None if sent.is_some() || cluster.devices().inventory.can_honour(&choice.allocation) => return Ok(false),
            None => return Err(format!("a device chosen for claim {key} was taken or withdrawn in the meantime")),
        };
        let mut is_prepared = true;
        for AllocatedDevice { pool, device, preparation, .. } in &allocation.devices {
            let holds =
                |condition: &Name| claim.conditions.contains(&(pool.clone(), device.clone(), condition.clone()));
            if let Some(failure) = preparation.iter().flat_map(|it| &it.failed).find(|it| holds(it)) {
                return Err(format!("device {pool}/{device} of claim {key} reports {failure}"));
            }
            is_prepared &= preparation.iter().flat_map(|it| &it.ready).all(holds);
        }
        let may_lose_it = match sent {
            Some(ClaimStep::Reserve(consumers)) => !consumers.iter().any(|consumer| consumer.is(pod)),
            other => matches!(other, Some(ClaimStep::Deallocate)),
        };
        Ok(is_prepared && claim.is_reserved_for(pod) && !may_lose_it)
    }
}

impl Scheduler {
    pub(crate) fn poll_claim_write(&mut self) -> Option<ClaimWrite> {
        self.binds.claims.writes.pop_front()
    }

    /// Follows a change to a claim, which may have freed devices.
    pub(super) fn observe_claim(&mut self, cx: &mut Context, key: &ObjectKey, frees: bool) {
        self.binds.claims.review(key);
        if frees {
            self.wake(cx.model, Change::Object(Kind::ResourceClaim));
        }
        cx.model.cluster().devices().waiting_for(key).for_each(|pod| self.wake_pod(cx.model, &pod));
    }

    /// Takes back what an earlier attempt or leader left allocated for a pod that these plugins now turn away. A claim
    /// that is reserved for nobody goes only if it may be what stands in the way.
    pub(super) fn untie(&mut self, cluster: &Cluster, pod: &Arc<SizedPod>, plugins: &[&str]) {
        if !cluster.wants_devices(pod) {
            return;
        }
        for key in pod.resource_claims().chain([extended_claim_key(pod)]) {
            let Some(claim) = cluster.devices().claims.get(&key) else { continue };
            let is_idle = claim.allocation.is_some() && claim.reserved_for.is_empty();
            if claim.is_reserved_for(pod) || (is_idle && plugins.contains(&DynamicResources::NAME)) {
                self.binds.claims.enrol(&key, pod);
            }
        }
    }

    /// Takes the next step for each claim that is due one.
    pub(crate) fn follow_claims(&mut self, cx: &mut Context) {
        let claims = &mut self.binds.claims;
        while let Some(key) = claims.repeats.pop_due(cx.time()) {
            if let Some(sent) = claims.sent.get(&key) {
                claims.writes.push_back(sent.write.clone());
                claims.repeats.set(&key, after(cx.time(), LONGEST_SILENCE));
            }
            claims.review(&key);
        }
        while let Some(key) = self.binds.claims.due.pop_first() {
            self.follow_claim(cx, &key);
        }
    }

    fn follow_claim(&mut self, cx: &mut Context, key: &ObjectKey) {
        let current = cx.cluster().devices().claims.get(key);
        let is_over = self.binds.claims.sent.get(key).is_some_and(|Sent { write, .. }| match write.step {
            ClaimStep::Create(_) => current.is_some(),
            _ => current.is_none_or(|current| current.resource_version != write.claim.resource_version),
        });
        if is_over && self.binds.claims.end(cx.model.cluster_mut(), key) {
            self.wake(cx.model, Change::Object(Kind::ResourceClaim));
        }
        let mut pods = self.binds.claims.pods.remove(key).unwrap_or_default();
        pods.retain(|pod| current_self(cx.cluster(), pod).is_none_or(|pod| pod.node.is_none()));
        pods.iter().for_each(|pod| self.advance(cx, pod));

        let (cluster, binds) = (cx.model.cluster(), &self.binds);
        let choice = |pod: &SizedPod| {
            let seat = current_self(cluster, pod).and_then(|pod| cluster.seat(pod.key()));
            seat.filter(|_| binds.has_reached_claims(pod.key()))?.devices().iter().find(|it| it.claim == *key)
        };
        let (staying, leaving): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| choice(pod).is_some());
        let is_busy = binds.claims.sent.contains_key(key);
        let chosen = staying.iter().find(|pod| binds.awaits_claims(pod.key())).and_then(|pod| choice(pod));
        let write = if is_busy { None } else { next_write(cluster, key, chosen, &staying, &leaving) };
        let pods = if is_busy || write.is_some() { pods } else { staying.into_iter().cloned().collect() };
        if !pods.is_empty() {
            self.binds.claims.pods.insert(key.clone(), pods);
        }
        write.into_iter().for_each(|write| self.binds.claims.send(cx.model.cluster_mut(), write));
    }

    /// Binds a pod that waits for its claims if they are all ready, and gives up if one never will be.
    fn advance(&mut self, cx: &mut Context, pod: &SizedPod) {
        let current = current_self(cx.cluster(), pod).filter(|pod| self.binds.awaits_claims(pod.key()));
        let Some((pod, seat)) = current.cloned().zip(cx.cluster().seat(pod.key()).cloned()) else { return };
        let are_ready = |cluster: &Cluster| {
            let real = seat.devices().iter().filter(|choice| choice.imagined_as.is_none());
            real.map(|choice| self.binds.claims.is_ready(cluster, &pod, choice)).fold_ok(true, |all, one| all && one)
        };
        // Room that is held may overlap this pod's devices, and is no reason to keep them from it.
        let is_ready = are_ready(cx.cluster()).or_else(|_| {
            cx.model.trial(|model| {
                let cluster = model.cluster_mut();
                let is_held = |it: &&Arc<SizedPod>| cluster.seat(it.key()).is_some_and(|it| it.tenure == Tenure::Held);
                let held = cluster.pods_on(seat.node).iter().filter(is_held).cloned().collect_vec();
                held.iter().for_each(|it| drop(cluster.unplace(it.key())));
                are_ready(cluster)
            })
        });
        match is_ready {
            Ok(true) => self.binds.send(cx.model, cx.outbox, &pod),
            Ok(false) => {}
            Err(problem) => self.fail(cx, pod.key(), format!("binding devices: {problem}")),
        }
    }

    pub(crate) fn claim_write_failed(&mut self, cx: &mut Context, write: &ClaimWrite, failure: WriteFailure) {
        let (key, now, claims) = (&write.claim.meta.key, cx.time(), &mut self.binds.claims);
        let Some(sent) = claims.sent.get_mut(key).filter(|sent| Arc::ptr_eq(&sent.write.claim, &write.claim)) else {
            return;
        };
        if let WriteFailure::Unknown(_) = failure {
            sent.in_doubt_until = after(now, LONGEST_DOUBT);
        }
        // A refusal says nothing of an earlier try whose reply was lost.
        if now < sent.in_doubt_until {
            sent.failures += 1;
            return claims.repeats.set(key, after(now, self.queue.backoff.after_failures(sent.failures)));
        }
        if claims.end(cx.model.cluster_mut(), key) {
            self.wake(cx.model, Change::Object(Kind::ResourceClaim));
        }
        let pods = self.binds.claims.pods.get(key).into_iter().flatten().map(|pod| pod.key().clone());
        for pod in pods.filter(|pod| self.binds.awaits_claims(pod)).collect_vec() {
            self.fail(cx, &pod, format!("binding devices: {failure}"));
        }
        // Not at once, or an undoing that is refused would be sent in a loop.
        self.binds.claims.repeats.set(key, after(now, LONGEST_SILENCE));
    }
}

/// The pod as it is now, unless it is gone or a namesake has replaced it.
fn current_self<'a>(cluster: &'a Cluster, pod: &SizedPod) -> Option<&'a Arc<SizedPod>> {
    cluster.pod(pod.key()).filter(|known| known.meta.uid == pod.meta.uid)
}

/// The next of kube-scheduler's writes for the pods that stay, or of their reverse for those that leave.
fn next_write(
    cluster: &Cluster,
    key: &ObjectKey,
    chosen: Option<&DeviceChoice>,
    staying: &[&Arc<SizedPod>],
    leaving: &[&Arc<SizedPod>],
) -> Option<ClaimWrite> {
    let Some(claim) = cluster.devices().claims.get(key) else {
        let claim = ResourceClaim { meta: Meta::named(key.clone()), spec: chosen?.spec.clone(), ..Default::default() };
        return Some(ClaimWrite { claim: Arc::new(claim), step: ClaimStep::Create(Arc::clone(staying.first()?)) });
    };
    let kept = claim.reserved_for.iter().filter(|consumer| !leaving.iter().any(|pod| consumer.is(pod))).cloned();
    let added = staying.iter().filter(|pod| !claim.is_reserved_for(pod)).map(|pod| Consumer::of(pod));
    let consumers = kept.chain(added).collect_vec();
    let is_unused = !leaving.is_empty() && consumers.is_empty() && cluster.devices().bound_to(key) == 0;
    let step = match (&claim.allocation, chosen) {
        (Some(_), _) if is_unused => ClaimStep::Deallocate,
        (Some(_), _) if consumers != claim.reserved_for => ClaimStep::Reserve(consumers),
        (None, Some(_)) if !claim.protected => ClaimStep::Protect,
        (None, Some(DeviceChoice { allocation, .. })) => {
            let config = config_for(cluster, claim, allocation);
            ClaimStep::Allocate { allocation: allocation.clone(), config, consumers }
        }
        (None, None) if is_unused && claim.protected => ClaimStep::Unprotect,
        (None, None) if is_unused && leaving.iter().any(|pod| extended_claim_key(pod) == *key) => ClaimStep::Delete,
        _ => return None,
    };
    Some(ClaimWrite { claim: Arc::new(claim.clone()), step })
}
