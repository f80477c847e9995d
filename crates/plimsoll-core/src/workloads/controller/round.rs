//! One pass over every scaler. It goes a scaler at a time, so that a driver can place pods in between.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::sync::Arc;

use super::{Workloads, owner_keys};
use crate::cluster::{Cluster, SizedPod};
use crate::moves::Choice;
use crate::object::{Name, ObjectKey};
use crate::workloads::context::Context;
use crate::workloads::node_sizes::NodeSizes;
use crate::workloads::owners::TargetKey;
use crate::workloads::resizer::ANSWERED_WITHIN;
use crate::workloads::scaler::Round;
use crate::workloads::usage::{Contention, Usage};

#[derive(Debug)]
pub(super) struct OpenRound {
    usage: Usage,
    contention: FxHashMap<ObjectKey, Vec<Contention>>,
    node_sizes: NodeSizes,
    turns: std::vec::IntoIter<Turn>,
}

/// A scaler as it was when the round opened.
#[derive(Debug)]
struct Turn {
    key: ObjectKey,
    version: (Name, i64),
    members: Members,
}

/// A scaler's pods that are not being deleted, and its target with whatever else owns them.
#[derive(Clone, Debug, Default)]
pub(super) struct Members {
    pub(super) pods: Vec<Arc<SizedPod>>,
    owners: Vec<TargetKey>,
}

impl Workloads {
    pub(crate) fn open_round(&mut self, cx: &mut Context, usage: Usage) {
        self.started = true;
        self.resizer.sent_by(cx.now() - ANSWERED_WITHIN).iter().for_each(|pod| self.resizer.abandon(cx, pod));
        let turns = self.scalers.iter().zip(self.members(cx.cluster())).map(|((key, scaler), members)| Turn {
            key: key.clone(),
            version: (scaler.meta.uid.clone(), scaler.meta.generation),
            members,
        });
        self.round = Some(OpenRound {
            turns: turns.collect_vec().into_iter(),
            usage,
            contention: std::mem::take(&mut self.contention),
            node_sizes: NodeSizes::of(cx.cluster(), cx.moves.supply.clone()),
        });
    }

    /// Runs the next scaler, or closes the round. Says whether it is still open.
    pub(crate) fn continue_round(&mut self, cx: &mut Context) -> bool {
        let Some(OpenRound { usage, contention, node_sizes, turns }) = &mut self.round else { return false };
        let Some(Turn { key, version, members }) = turns.next() else {
            self.round = None;
            self.make_moves(cx);
            return false;
        };
        // One that has been edited since may have other pods.
        let unchanged =
            self.scalers.get_mut(&key).filter(|it| (&it.meta.uid, it.meta.generation) == (&version.0, version.1));
        if let Some(scaler) = unchanged {
            let pods = members.pods.iter().filter_map(|pod| present(cx.cluster(), pod)).cloned().collect();
            let peers = scaler.spec.as_ref().map(|spec| self.autoscalers.peers(&scaler.meta, spec, &members.owners));
            let peers = peers.unwrap_or_default();
            let (placed_elsewhere, resizer) = (self.placed_elsewhere, &mut self.resizer);
            let mut round = Round { usage, contention, node_sizes, placed_elsewhere, resizer };
            if !cx.survives(|cx| scaler.run(cx, &mut round, pods, &peers)) {
                scaler.start_afresh(cx);
            }
        }
        true
    }

    /// The one budget goes to the pods that are worst off, and among those to the moves that cost least.
    fn make_moves(&mut self, cx: &mut Context) {
        let proposals = self.scalers.values_mut().filter_map(|scaler| Some((scaler.proposal.take()?, scaler)));
        for ((_, choice), scaler) in
            proposals.sorted_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(a.1.price().total_cmp(&b.1.price())))
        {
            if is_still_there(cx.cluster(), &choice) {
                scaler.make_move(cx, &mut self.resizer, &choice);
            }
        }
    }

    /// In the order of the scalers.
    pub(super) fn members(&self, cluster: &Cluster) -> Vec<Members> {
        let mut members = vec![Members::default(); self.scalers.len()];
        let (mut by_target, mut by_selector) = (FxHashMap::<_, Vec<_>>::default(), FxHashMap::<_, Vec<_>>::default());
        for (index, (key, scaler)) in self.scalers.iter().enumerate() {
            let Ok(spec) = &scaler.spec else { continue };
            let target = TargetKey::new(&key.namespace, &spec.target);
            members[index].owners.push(target.clone());
            match &scaler.scale {
                Some(Ok(scale)) if spec.reads_scale() => {
                    by_selector.entry(&key.namespace).or_default().push((index, &scale.selector))
                }
                _ => by_target.entry(target).or_default().push(index),
            }
        }
        // The pods of one controller have the same owners, and so the same scalers.
        let mut by_controller = FxHashMap::default();
        for (pod, _) in cluster.pods().filter(|(pod, _)| !pod.is_terminating()) {
            let owning = by_controller.entry((&pod.key().namespace, &pod.meta.controller)).or_insert_with(|| {
                let owners = owner_keys(cluster, pod);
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
        members
    }
}

/// The pod as it is now, unless it is going or gone.
fn present<'a>(cluster: &'a Cluster, pod: &SizedPod) -> Option<&'a Arc<SizedPod>> {
    cluster.pod(pod.key()).filter(|now| now.meta.uid == pod.meta.uid && !now.is_terminating())
}

fn is_still_there(cluster: &Cluster, Choice { misfit, .. }: &Choice) -> bool {
    present(cluster, &misfit.pod).and_then(|pod| cluster.node_id(pod.node.as_ref()?)) == Some(misfit.node)
}
