//! Preemption in a plan, where a pod that has only a planned seat can lose it again.
//!
//! Such a pod has not started, so it is nobody's victim and goes back to waiting. What was done for its sake is undone
//! with it: the rest of its gang waits too, and its own victims stay unless another pod needs them gone.

use itertools::Itertools;
use plimsoll_core::cluster::{NodeId, NodeSet, Seat, SizedPod, Tenure};
use plimsoll_core::engine::{Binding, Input};
use plimsoll_core::model::Model;
use plimsoll_core::object::{Kind, Name, Object, ObjectKey, Pod, ResourceClaim};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// How often one pod may preempt. This is what makes a plan end under any profile's rules.
const MOST_PREEMPTIONS: u32 = 8;

/// The running pods that the plan deletes.
#[derive(Default)]
pub(super) struct Victims {
    victims: Vec<Victim>,
    preemptions: FxHashMap<ObjectKey, u32>,
    /// Members that gangs have just lost.
    lost_members: Vec<Arc<SizedPod>>,
}

struct Victim {
    pod: Arc<SizedPod>,
    /// Its resource claims, as they were.
    claims: Vec<ResourceClaim>,
    /// The pod that needs it gone, and the node on which it does.
    beneficiary: (ObjectKey, Name),
}

impl Victim {
    /// What puts it back.
    fn objects(&self) -> impl Iterator<Item = Object> {
        self.claims.iter().cloned().map(Object::from).chain([Pod::clone(&self.pod).into()])
    }
}

/// Where the plan puts a pending pod. Room that is held for part of a gang starts nothing.
pub(super) fn planned_seat<'a>(model: &'a Model, key: &ObjectKey) -> Option<&'a Seat> {
    let (pod, seat) = model.cluster().pod(key).zip(model.cluster().seat(key))?;
    let waits = model.lacks_quorum(pod) || model.cluster().is_earmarked(key);
    (pod.node.is_none() && !pod.is_terminating() && !waits).then_some(seat)
}

impl Victims {
    /// Notes a preemption, and returns the changes that carry it out.
    pub(super) fn record(&mut self, model: &Model, preemptor: Binding, victims: Vec<Arc<SizedPod>>) -> Vec<Input> {
        let (key, mut changes) = (preemptor.pod.key(), Vec::new());
        let mut released = FxHashMap::<ObjectKey, ResourceClaim>::default();
        for victim in victims {
            self.lost_members.extend(victim.gang().map(|_| victim.clone()));
            changes.extend(unseat(model, &victim));
            if victim.node.is_some() {
                let claims = victim.resource_claims().filter_map(|key| model.cluster().devices().claims.get(&key));
                let claims = claims.cloned().collect_vec();
                for claim in &claims {
                    let rest = released.get(&claim.meta.key).unwrap_or(claim).without(&victim);
                    released.insert(claim.meta.key.clone(), rest.clone());
                    changes.push(Input::Apply(rest.into()));
                }
                self.victims.push(Victim { pod: victim, claims, beneficiary: (key.clone(), preemptor.node.clone()) });
            }
        }
        let preemptions = self.preemptions.entry(key.clone()).or_default();
        *preemptions += 1;
        if *preemptions == MOST_PREEMPTIONS {
            let mut pod = Pod::clone(&preemptor.pod);
            Arc::make_mut(&mut pod.spec).never_preempts = true;
            changes.push(Input::Apply(pod.into()));
        }
        changes
    }

    /// The changes that take back the planned seats of the gangs that preemption has left short.
    pub(super) fn undo_broken_gangs(&mut self, model: &Model) -> Vec<Input> {
        let lost = std::mem::take(&mut self.lost_members);
        let broken = lost.iter().unique_by(|&pod| (&pod.key().namespace, pod.gang()));
        let members = broken.filter(|pod| model.lacks_quorum(pod)).flat_map(|pod| model.gang_members(pod));
        let is_planned =
            |pod: &Arc<SizedPod>| model.cluster().seat(pod.key()).is_some_and(|seat| seat.tenure == Tenure::Assumed);
        members.filter(is_planned).flat_map(|pod| unseat(model, &pod)).collect()
    }

    /// Finds another beneficiary for each victim whose own has lost its seat. Forgets those that have none, and
    /// returns the objects that put them back.
    pub(super) fn review(&mut self, model: &Model) -> Vec<Object> {
        let is_orphan = |Victim { beneficiary: (pod, node), .. }: &mut Victim| {
            planned_seat(model, pod).is_none_or(|seat| model.cluster().node_name(seat.node) != node)
        };
        let orphans = self.victims.extract_if(.., is_orphan).collect_vec();
        if orphans.is_empty() {
            return Vec::new();
        }
        let planned = |pod: &Arc<SizedPod>| Some((pod.clone(), planned_seat(model, pod.key())?.node));
        let mut planned = model.cluster().pods().filter_map(|(pod, _)| planned(pod)).collect_vec();
        planned.sort_by(|(a, _), (b, _)| a.key().cmp(b.key()));
        let (mut model, mut spared) = (model.clone(), Vec::new());
        for victim in orphans {
            let home = victim.pod.node.as_ref().and_then(|node| model.cluster().node_id(node));
            let (near, far) = planned.iter().partition::<Vec<_>, _>(|(_, node)| Some(*node) == home);
            match near.into_iter().chain(far).find(|(pod, node)| is_hindered(&mut model, pod, *node, &victim)) {
                Some((pod, node)) => {
                    let beneficiary = (pod.key().clone(), model.cluster().node_name(*node).clone());
                    self.victims.push(Victim { beneficiary, ..victim });
                }
                None => {
                    victim.objects().for_each(|object| model.cluster_mut().apply(object));
                    spared.push(victim);
                }
            }
        }
        // What is left of a broken gang goes with the members that are still needed gone.
        spared.retain(|Victim { pod, claims, .. }| {
            let is_fellow =
                |it: &&Victim| (&it.pod.key().namespace, it.pod.gang()) == (&pod.key().namespace, pod.gang());
            let Some(fellow) = self.victims.iter().find(is_fellow).filter(|_| model.lacks_quorum(pod)) else {
                return true;
            };
            self.victims.push(Victim {
                pod: pod.clone(),
                claims: claims.clone(),
                beneficiary: fellow.beneficiary.clone(),
            });
            false
        });
        spared.iter().flat_map(Victim::objects).collect()
    }

    pub(super) fn by_preemptor(&self) -> FxHashMap<ObjectKey, Vec<Arc<SizedPod>>> {
        let pairs = self.victims.iter().map(|victim| (victim.beneficiary.0.clone(), victim.pod.clone()));
        pairs.into_group_map().into_iter().collect()
    }
}

/// A running pod is deleted, and a planned one is queued again.
fn unseat(model: &Model, pod: &SizedPod) -> impl Iterator<Item = Input> + use<> {
    let again = model.cluster().pod(pod.key()).filter(|pod| pod.node.is_none()).map(|pod| {
        let mut pod = Pod::clone(pod);
        pod.status.nominated_node = None;
        Input::Apply(pod.into())
    });
    [Input::Remove(Kind::Pod, pod.key().clone())].into_iter().chain(again)
}

/// Whether the victim, were it to stay, would keep a planned pod off its node.
fn is_hindered(model: &mut Model, pod: &SizedPod, node: NodeId, victim: &Victim) -> bool {
    model.trial(|model| {
        let promised = model.cluster_mut().unplace(pod.key());
        let held = victim.claims.iter().flat_map(|claim| &claim.allocation).flat_map(|it| &it.devices).collect_vec();
        let mut wanted = promised.iter().flat_map(Seat::devices).flat_map(|choice| &choice.allocation.devices);
        if wanted.any(|it| held.iter().any(|held| (&held.pool, &held.device) == (&it.pool, &it.device))) {
            return true;
        }
        let with = model.trial(|model| {
            model.cluster_mut().apply(Pod::clone(&victim.pod));
            model.diagnose(pod, &NodeSet::of(node))
        });
        // Later pods may have upset its spread or affinity anyway, and a diagnosis names only the first objection.
        with.feasible.is_empty()
            && (victim.pod.node.as_ref() == Some(model.cluster().node_name(node))
                || with.to_string() != model.diagnose(pod, &NodeSet::of(node)).to_string())
    })
}
