//! Finding each scaler's pods. It can be done a few pods at a time, since a large cluster's take long to go over.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::sync::Arc;

use super::{Workloads, owner_keys};
use crate::cluster::{Cluster, SizedPod};
use crate::object::{Name, Owner, Selector};
use crate::workloads::owners::TargetKey;

/// A scaler's pods that are not being deleted, and its target with whatever else owns them.
#[derive(Clone, Debug, Default)]
pub(super) struct Members {
    pub(super) pods: Vec<Arc<SizedPod>>,
    pub(super) owners: Vec<TargetKey>,
}

/// Here a scaler is its position among all of them.
#[derive(Debug)]
pub(super) struct Gathering {
    unsorted: std::vec::IntoIter<Arc<SizedPod>>,
    members: Vec<Members>,
    by_target: FxHashMap<TargetKey, Vec<usize>>,
    /// By namespace.
    by_selector: FxHashMap<Name, Vec<(usize, Selector)>>,
    /// The pods of one controller have the same owners, and so the same scalers.
    by_controller: FxHashMap<(Name, Option<Arc<Owner>>), Vec<usize>>,
}

impl Gathering {
    pub(super) fn new(workloads: &Workloads, cluster: &Cluster) -> Self {
        let mut members = vec![Members::default(); workloads.scalers.len()];
        let (mut by_target, mut by_selector) = (FxHashMap::<_, Vec<_>>::default(), FxHashMap::<_, Vec<_>>::default());
        for (index, (key, scaler)) in workloads.scalers.iter().enumerate() {
            let Ok(spec) = &scaler.spec else { continue };
            let target = TargetKey::new(&key.namespace, &spec.target);
            members[index].owners.push(target.clone());
            match &scaler.scale {
                Some(Ok(scale)) if spec.reads_scale() => {
                    by_selector.entry(key.namespace.clone()).or_default().push((index, scale.selector.clone()))
                }
                _ => by_target.entry(target).or_default().push(index),
            }
        }
        let unsorted = cluster.pods().map(|(pod, _)| pod.clone()).collect_vec().into_iter();
        Self { unsorted, members, by_target, by_selector, by_controller: FxHashMap::default() }
    }

    /// Sorts at most so many pods, and after the last returns the members in the order of the scalers.
    pub(super) fn sort(&mut self, cluster: &Cluster, most: usize) -> Option<Vec<Members>> {
        let Self { unsorted, members, by_target, by_selector, by_controller } = self;
        for pod in unsorted.take(most).filter(|pod| !pod.is_terminating()) {
            let controller = (pod.key().namespace.clone(), pod.meta.controller.clone());
            let owning = by_controller.entry(controller).or_insert_with(|| {
                let owners = owner_keys(cluster, &pod);
                let owning: Vec<usize> =
                    owners.iter().filter_map(|owner| by_target.get(owner)).flatten().copied().unique().collect();
                owning.iter().for_each(|&index| members[index].owners.extend(owners.iter().cloned()));
                owning
            });
            let selectors = by_selector.get(&pod.key().namespace).into_iter().flatten();
            let selecting =
                selectors.filter(|(_, selector)| selector.matches(&pod.meta.labels)).map(|(index, _)| index);
            owning.iter().chain(selecting).for_each(|&index| members[index].pods.push(pod.clone()));
        }
        (unsorted.len() == 0).then(|| std::mem::take(members))
    }
}
