//! Saying why no node is bought for a pod.

use itertools::Itertools;
use std::sync::Arc;

use super::batch::Batch;
use super::market::Market;
use crate::cluster::{NodeSet, SizedPod};
use crate::model::Model;
use crate::nodes::fleet::Closed;
use crate::object::ObjectKey;

/// How many groups and pools an explanation names.
const MOST_NAMED: usize = 10;

/// Pending pods for which no node can be bought.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unhelped {
    /// The pods.
    pub pods: Vec<ObjectKey>,
    /// What stands in the way, for people.
    pub why: String,
}

impl Market<'_> {
    /// Says for those of `pods` that have no seat which groups could take them and what closes those, or why none could.
    pub(super) fn explain(&self, model: &mut Model, pods: &[Arc<SizedPod>]) -> Vec<Unhelped> {
        let batches = Batch::group(pods.chunks(1).filter(|set| model.cluster().seat(set[0].key()).is_none()));
        if batches.is_empty() {
            return Vec::new();
        }
        model.trial(|model| {
            let samples = (0..self.groups().len()).map(|group| self.sample(model, group, group)).collect_vec();
            let among: NodeSet = samples.iter().flatten().copied().collect();
            let closures = (0..self.groups().len()).map(|group| self.closure(group)).collect_vec();
            let mut unhelped: Vec<Unhelped> = Vec::new();
            for batch in batches {
                let diagnosis = model.diagnose(&batch.example()[0], &among);
                let suitable = |group: &usize| samples[*group].is_none_or(|node| diagnosis.feasible.contains(node));
                let mut closed = (0..samples.len()).filter(suitable).filter_map(|it| closures[it].as_ref()).unique();
                let mut reasons = closed.by_ref().take(MOST_NAMED).cloned().collect_vec();
                reasons.extend(Some(closed.count()).filter(|more| *more > 0).map(|more| format!("and {more} more")));
                let misfit = diagnosis.feasible.is_empty().then(|| match diagnosis.rejections.as_slice() {
                    _ if samples.is_empty() => "there is no node group".into(),
                    [] => "no new node would take it".into(),
                    all => format!(
                        "no new node would take it: {}",
                        all.iter().map(|it| &it.reason.text).unique().format(", ")
                    ),
                });
                let why = misfit.into_iter().chain(reasons).join("; ");
                let why = if why.is_empty() { "no new node would take it beside the other pods".into() } else { why };
                let pods = batch.sets().flatten().map(|pod| pod.key().clone());
                match unhelped.last_mut().filter(|last| last.why == why) {
                    Some(last) => last.pods.extend(pods),
                    None => unhelped.push(Unhelped { pods: pods.collect(), why }),
                }
            }
            unhelped
        })
    }

    /// Why a group takes no order. What closes a whole pool is said of the pool, and not of each of its groups.
    fn closure(&self, index: usize) -> Option<String> {
        let (group, closed) = (&self.groups()[index], self.for_sale(index).err()?);
        Some(match (group.pool, &closed) {
            (Some(pool), Closed::PoolLimit(_) | Closed::Limit(_) | Closed::RoundIsFull) => {
                format!("pool {}: {closed}", self.round.fleet.pools[pool].pool.name)
            }
            _ => format!("group {}: {closed}", group.id),
        })
    }
}
