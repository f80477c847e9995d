//! One pass over every scaler. It goes a scaler at a time, so that a driver can place pods in between.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::vec::IntoIter;

use super::Workloads;
use super::members::{Gathering, Members};
use crate::cluster::{Cluster, SizedPod};
use crate::moves::Choice;
use crate::object::{Name, ObjectKey};
use crate::workloads::context::Context;
use crate::workloads::node_sizes::NodeSizes;
use crate::workloads::resizer::ANSWERED_WITHIN;
use crate::workloads::scaler::{Round, Scaler};
use crate::workloads::usage::{Contention, Usage};

/// About a fifth of a millisecond's work.
const PODS_A_STEP: usize = 256;

#[derive(Debug)]
pub(super) struct OpenRound {
    usage: Arc<Usage>,
    contention: FxHashMap<ObjectKey, Vec<Contention>>,
    /// The scalers whose turn is yet to come, each with the uid and generation that it had when the round opened.
    scalers: IntoIter<(ObjectKey, (Name, i64))>,
    phase: Phase,
}

#[derive(Debug)]
enum Phase {
    /// The members come out by their scalers' names, and the round begins with the one at `first`.
    Gathering { gathering: Gathering, first: usize },
    /// The members are in the order of the scalers.
    Deciding(IntoIter<Members>, NodeSizes),
}

impl Workloads {
    pub(crate) fn open_round(&mut self, cx: &mut Context, usage: Arc<Usage>) {
        self.started = true;
        self.resizer.sent_by(cx.now() - ANSWERED_WITHIN).iter().for_each(|pod| self.resizer.abandon(cx, pod));
        let version =
            |(key, scaler): (&ObjectKey, &Scaler)| (key.clone(), (scaler.meta.uid.clone(), scaler.meta.generation));
        let mut scalers = self.scalers.iter().map(version).collect_vec();
        let first = self.saturated_by.take().map_or(0, |last| scalers.partition_point(|(key, _)| *key <= last));
        scalers.rotate_left(first);
        self.round = Some(OpenRound {
            scalers: scalers.into_iter(),
            phase: Phase::Gathering { gathering: Gathering::new(self, cx.cluster()), first },
            usage,
            contention: std::mem::take(&mut self.contention),
        });
    }

    /// Sorts some pods by scaler, runs the next scaler, or closes the round. Says whether it is still open.
    pub(crate) fn continue_round(&mut self, cx: &mut Context) -> bool {
        let Some(OpenRound { usage, contention, scalers, phase }) = &mut self.round else { return false };
        let (members, node_sizes) = match phase {
            Phase::Deciding(members, node_sizes) => (members, node_sizes),
            Phase::Gathering { gathering, first } => {
                if let Some(mut members) = gathering.sort(cx.cluster(), PODS_A_STEP) {
                    members.rotate_left(*first);
                    *phase = Phase::Deciding(members.into_iter(), NodeSizes::of(cx.cluster(), cx.moves.supply.clone()));
                }
                return true;
            }
        };
        let Some(((key, version), members)) = scalers.next().zip(members.next()) else {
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
        if self.resizer.is_saturated() {
            self.saturated_by.get_or_insert(key);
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
}

/// The pod as it is now, unless it is going or gone.
fn present<'a>(cluster: &'a Cluster, pod: &SizedPod) -> Option<&'a Arc<SizedPod>> {
    cluster.pod(pod.key()).filter(|now| now.meta.uid == pod.meta.uid && !now.is_terminating())
}

fn is_still_there(cluster: &Cluster, Choice { misfit, .. }: &Choice) -> bool {
    present(cluster, &misfit.pod).and_then(|pod| cluster.node_id(pod.node.as_ref()?)) == Some(misfit.node)
}
