//! What a queue may take: from idle capacity, from other queues, and in which turn.

use itertools::Itertools;
use jiff::SignedDuration;
use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::{Branch, Queues};
use crate::cluster::{Cluster, SizedPod, Tenure};
use crate::object::{CPU, Name, ObjectKey, PODS, Pod, Preemptibility, Queue, ResourceList, Resources};

/// Stands in for a weight of 0, so that such a queue comes last and is still comparable.
const LEAST_WEIGHT: f64 = 1e-9;

/// Where a queue stands among its siblings, given a pod that it wants to start.
#[derive(Clone, Debug)]
struct Step {
    key: ObjectKey,
    is_guaranteed: bool,
    priority: i32,
    share: f64,
    share_with_pod: f64,
}

/// Where a queue and each of its ancestors stands, the topmost first.
#[derive(Clone, Debug)]
pub(crate) struct Standing(Vec<Step>);

impl Standing {
    /// Whose turn comes first. Two queues are compared by those of their ancestors that are siblings.
    pub(crate) fn compare(&self, other: &Self) -> Ordering {
        let Some((a, b)) = self.0.iter().zip(&other.0).find(|(a, b)| a.key != b.key) else { return Ordering::Equal };
        (b.is_guaranteed, b.priority).cmp(&(a.is_guaranteed, a.priority)).then(a.share.total_cmp(&b.share))
    }
}

/// What one pod or gang may take from other queues.
#[derive(Clone, Debug)]
pub(crate) struct Entitlement {
    pub(crate) queue: ObjectKey,
    pub(crate) is_quota: bool,
    /// Whether its own queue stays within its guarantee.
    pub(crate) is_guaranteed: bool,
    standing: Standing,
}

/// How one queue stands.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueueShare {
    /// A Queue's name, or an ElasticQuota's namespace and name.
    pub key: ObjectKey,
    /// As the object states them.
    pub terms: Queue,
    /// What it and the queues below it are guaranteed.
    pub guarantee: Resources,
    /// What their pods request on nodes.
    pub used: Resources,
    /// The room that is held for their pods.
    pub held: Resources,
    /// What their other pods ask for.
    pub waiting: Resources,
    /// How many pods have no node.
    pub waiting_pods: usize,
    /// Its largest use beyond its guarantee, as a fraction of the cluster, divided by its weight.
    pub share: f64,
    /// Why it starts nothing.
    pub flaw: Option<String>,
}

impl Queues {
    /// Why a queue may not take `more`. A protected pod may not borrow.
    pub(crate) fn excess(&self, branch: &Branch, more: &Resources, is_protected: bool) -> Option<String> {
        let exceeds = |used: &Resources, limit: i64, name: &str| used.get(name).saturating_add(more.get(name)) > limit;
        for at in self.path(branch) {
            let is_checked = |name: &Name| {
                if at.is_quota() { self.compared(at, more).contains(name.as_str()) } else { more.get(name) > 0 }
            };
            let mut ceilings = amounts(&at.terms.ceiling).filter(|(name, _)| is_checked(name));
            if let Some((name, _)) = ceilings.find(|(name, limit)| exceeds(&at.used.seated, *limit, name)) {
                return Some(format!(
                    "{at} would be over its {} of {name}",
                    if at.is_quota() { "max" } else { "ceiling" }
                ));
            }
        }
        let mut compared = self.compared(branch, more);
        if branch.is_quota() {
            let name = compared.find(|name| exceeds(&self.used_by_quotas, self.total_min.get(name), name))?;
            return Some(format!("{branch} would take all quotas together over their total min of {name}"));
        }
        if let Some(name) =
            compared.find(|name| is_protected && exceeds(&branch.used.seated, branch.guarantee.get(name), name))
        {
            return Some(format!("{branch} would be over its quota of {name}, and the pod is not preemptible"));
        }
        more.iter().find_map(|(name, _)| {
            let others = self.reserving.iter().filter_map(|key| self.get(key));
            let others = others.filter(|other| !other.has_children && other.key != branch.key);
            let idle = |it: &Branch| amount(&it.terms.reserved, name).saturating_sub(it.used.seated.get(name)).max(0);
            let kept = others.map(idle).fold(0, i64::saturating_add);
            (kept > 0 && exceeds(&self.used_by_queues, self.capacity.get(name).saturating_sub(kept), name))
                .then(|| format!("the rest of the cluster's {name} is reserved for other queues"))
        })
    }

    /// Whether a queue would stay within its guarantee with `more`, in every resource by which it is judged.
    pub(crate) fn stays_within(&self, branch: &Branch, more: &Resources) -> bool {
        let with = |name| branch.used.seated.get(name).saturating_add(more.get(name));
        self.compared(branch, more).all(|name| with(name) <= branch.guarantee.get(name))
    }

    /// The same, but a guarantee that says nothing of what a pod asks for gives it no claim.
    pub(crate) fn guarantees(&self, branch: &Branch, more: &Resources) -> bool {
        self.speaks_of(branch, more) && self.stays_within(branch, more)
    }

    fn speaks_of(&self, branch: &Branch, requests: &Resources) -> bool {
        self.compared(branch, requests).any(|name| requests.get(name) > 0)
    }

    pub(crate) fn standing(&self, branch: &Branch, more: &Resources) -> Standing {
        let step = |at: &Branch| Step {
            key: at.key.clone(),
            is_guaranteed: self.guarantees(at, more),
            priority: at.terms.priority,
            share: self.share(at, more, |name| at.used.seated.get(name)),
            share_with_pod: self.share(at, more, |name| at.used.seated.get(name).saturating_add(more.get(name))),
        };
        let mut steps = self.path(branch).map(step).collect_vec();
        steps.reverse();
        Standing(steps)
    }

    pub(crate) fn entitlement(&self, branch: &Branch, more: &Resources) -> Entitlement {
        let (is_guaranteed, standing) = (self.guarantees(branch, more), self.standing(branch, more));
        Entitlement { queue: branch.key.clone(), is_quota: branch.is_quota(), is_guaranteed, standing }
    }

    /// Whether any queue is beyond its guarantee, or has none that counts.
    pub(crate) fn is_any_borrowing(&self, except: &ObjectKey) -> bool {
        self.branches.values().filter(|branch| branch.key != *except).any(|branch| {
            let is_beyond = |(name, used)| {
                !branch.is_quota() || (self.is_enforced(branch, name) && used > branch.guarantee.get(name))
            };
            branch.used.seated.iter().any(is_beyond)
        })
    }

    /// Whether [`Cluster::may_reclaim`] could be true of any pod. It spares most pods that wait a search of every node.
    pub(crate) fn could_reclaim(&self, taker: &Entitlement) -> bool {
        let leaves = self.branches.values().filter(|it| !it.has_children && it.lowest_priority().is_some());
        leaves.filter(|leaf| leaf.terms.is_reclaimable).any(|leaf| {
            let Some((step, giver)) = self.rivals(taker, leaf) else { return false };
            let share = self.share(giver, &Resources::default(), |name| giver.used.seated.get(name));
            let is_fair = step.priority > giver.terms.priority
                || (step.priority == giver.terms.priority && step.share_with_pod < share);
            if step.is_guaranteed {
                share > 0.0 || !giver.is_quota()
            } else {
                is_fair && !taker.is_quota && !giver.is_quota()
            }
        })
    }

    /// Whether a pod with no queue has a priority below this, or one of these devices.
    pub(crate) fn has_outsider(&self, below: i32, devices: &[Name]) -> bool {
        let accounts = self.accounts.iter().flat_map(|(at, all)| all.iter().map(move |(name, used)| (at, name, used)));
        accounts.filter(|(namespace, name, _)| self.resolve(namespace, name).is_none()).any(|(.., used)| {
            used.priorities.keys().next().is_some_and(|&lowest| lowest < below)
                || devices.iter().any(|it| used.seated.get(it) > 0)
        })
    }

    /// The ancestors of a taker and of another queue that are siblings.
    fn rivals<'a>(&'a self, taker: &'a Entitlement, other: &'a Branch) -> Option<(&'a Step, &'a Branch)> {
        let path = self.path(other).collect_vec();
        taker.standing.0.iter().zip(path.into_iter().rev()).find(|(ours, theirs)| ours.key != theirs.key)
    }

    /// Dominant resource fairness, over what is used beyond the guarantee.
    fn share(&self, branch: &Branch, more: &Resources, used: impl Fn(&str) -> i64) -> f64 {
        let counts_all = !branch.is_quota() && self.named_by_queues.is_empty();
        let names = branch.used.seated.iter().chain(more.iter()).map(|(name, _)| name);
        let names = names.filter(|name| *name != PODS && (counts_all || self.is_enforced(branch, name)));
        let borrowed =
            |name| used(name).saturating_sub(branch.guarantee.get(name)) as f64 / self.capacity.get(name).max(1) as f64;
        names.map(borrowed).fold(0.0, f64::max) / branch.terms.weight.max(LEAST_WEIGHT)
    }

    /// The first minimum run time that is stated from this queue upwards.
    fn min_runtime(&self, from: &Branch, of: fn(&Queue) -> Option<SignedDuration>) -> SignedDuration {
        self.path(from).find_map(|branch| of(&branch.terms)).unwrap_or_default()
    }
}

impl Cluster {
    /// Whether a pod that has a seat is beyond a queue's guarantee. This mirrors [`Queues::guarantees`], or else the
    /// replacement of a pod that was evicted as a borrower could come back as an owner.
    pub(crate) fn borrows(&self, branch: &Branch, pod: &SizedPod) -> bool {
        self.borrows_for(branch, pod, pod.charges())
    }

    fn borrows_for(&self, branch: &Branch, pod: &Pod, requests: &Resources) -> bool {
        let staying = self.staying(branch, pod);
        (!branch.is_quota() && !self.queues.speaks_of(branch, requests))
            || self.queues.compared(branch, requests).any(|name| staying(name) > branch.guarantee.get(name))
    }

    /// A queue's use, as it bears on one of its pods. Those that are leaving have given their share back already, and
    /// room that is only held is not in use yet, so no running pod is evicted for either.
    fn staying<'a>(&self, branch: &'a Branch, pod: &Pod) -> impl Fn(&str) -> i64 + use<'a> {
        let (used, is_leaving) = (&branch.used, pod.is_terminating());
        let is_held = self.seat(pod.key()).is_some_and(|seat| seat.tenure == Tenure::Held);
        move |name| {
            let (leaving, held) = (used.leaving.get(name), used.held.get(name));
            used.seated.get(name).saturating_sub(if is_leaving { 0 } else { leaving }).saturating_sub(if is_held {
                0
            } else {
                held
            })
        }
    }

    /// Whether no queue may take the pod's room.
    pub(crate) fn is_protected(&self, pod: &Pod) -> bool {
        let group = pod.spec.membership.as_ref().and_then(|_| self.group_of(pod));
        match group.map(|group| group.terms.preemptibility) {
            None | Some(Preemptibility::Preemptible) => false,
            Some(Preemptibility::Protected) => true,
            Some(Preemptibility::ProtectedFrom(priority)) => pod.priority() >= priority,
        }
    }

    /// Whether a pod may give way to a more important one of its own queue.
    pub(crate) fn yields_to_its_team(&self, branch: &Branch, pod: &Pod) -> bool {
        self.has_had_its_time(pod, self.queues.min_runtime(branch, |queue| queue.preempt_after))
    }

    /// Whether a pod of another queue may be deleted: for a guarantee, or for a fair share of what is borrowed.
    ///
    /// For the second, the taker must end up below where the giver was, and not above where the giver will be. The
    /// reverse can then never hold, so reclaim does not loop.
    pub(crate) fn may_reclaim(&self, taker: &Entitlement, branch: &Branch, victim: &SizedPod) -> bool {
        let Some((step, giver)) = self.queues.rivals(taker, branch) else { return false };
        // A launcher with no device is judged by the gang that would go with it.
        let lost = self.gangs.broken_by(victim).unwrap_or(victim.charges());
        if ![branch, giver].iter().all(|it| it.terms.is_reclaimable && self.borrows_for(it, victim, lost))
            || !self.has_had_its_time(victim, self.queues.min_runtime(giver, |queue| queue.reclaim_after))
        {
            return false;
        }
        let is_fair = || {
            let staying = self.staying(giver, victim);
            let before = self.queues.share(giver, lost, &staying);
            let after = self.queues.share(giver, lost, |name| staying(name).saturating_sub(lost.get(name)));
            match step.priority.cmp(&giver.terms.priority) {
                Ordering::Equal => step.share_with_pod < before && step.share_with_pod <= after,
                order => order.is_gt() && before > 0.0,
            }
        };
        // Those who wrote ElasticQuotas were promised that only a guarantee evicts.
        step.is_guaranteed || (!taker.is_quota && !giver.is_quota() && is_fair())
    }

    fn has_had_its_time(&self, pod: &Pod, least: SignedDuration) -> bool {
        let ran = pod.status.started.or(pod.status.bound).map(|since| self.now().duration_since(since));
        let least = least.max(SignedDuration::from_secs(pod.spec.cooldown_seconds.unwrap_or(0).into()));
        pod.is_terminating() || (!self.is_protected(pod) && ran.unwrap_or_default().max(SignedDuration::ZERO) >= least)
    }

    /// How each queue stands, by name. It takes a pass over the pods, if there is any queue.
    pub fn queue_shares(&self) -> Vec<QueueShare> {
        let describe = |branch: &Branch| {
            let mut used = branch.used.seated.clone();
            used -= &branch.used.held;
            let flaw = || self.queues.flaw(&branch.key.name).filter(|_| !branch.has_children);
            QueueShare {
                key: branch.terms.meta.key.clone(),
                terms: branch.terms.clone(),
                guarantee: branch.guarantee.clone(),
                held: branch.used.held.clone(),
                waiting: Resources::default(),
                waiting_pods: 0,
                share: self.queues.share(branch, &used, |name| used.get(name)),
                flaw: branch.flaw.clone().or_else(flaw),
                used,
            }
        };
        let mut shares: BTreeMap<_, _> = self.queues.branches.iter().map(|(key, it)| (key, describe(it))).collect();
        let pods = self.queues.has_any().then(|| self.pods()).into_iter().flatten();
        for (pod, seat) in
            pods.filter(|(pod, seat)| !pod.is_terminating() && seat.is_none_or(|it| it.tenure == Tenure::Held))
        {
            for branch in self.queue_of(pod).into_iter().flat_map(|leaf| self.queues.path(leaf)) {
                let Some(share) = shares.get_mut(&branch.key) else { continue };
                share.waiting_pods += 1;
                if seat.is_none() {
                    share.waiting += pod.charges();
                }
            }
        }
        shares.into_values().collect()
    }

    /// The [`QueueShare::key`] of the queue that a pod is charged to.
    pub fn queue_key(&self, pod: &Pod) -> Option<&ObjectKey> {
        self.queue_of(pod).map(|branch| &branch.terms.meta.key)
    }
}

/// In the units of [`Resources`], zeros included.
fn amounts(list: &ResourceList) -> impl Iterator<Item = (&Name, i64)> {
    list.iter().map(|(name, _)| (name, amount(list, name)))
}

fn amount(list: &ResourceList, name: &str) -> i64 {
    list.get(name).map_or(0, |quantity| if name == CPU { quantity.millis() } else { quantity.units() })
}
