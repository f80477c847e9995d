//! The pods that a gang has announced and not yet made. They exist only in the model.

use std::sync::Arc;

use crate::cluster::{Cluster, SizedPod};
use crate::object::{
    CPU, Container, MEMORY, Meta, ObjectKey, PODS, Pod, PodSpec, Queueing, Requirements, Resources, TaintEffect,
    Toleration, is_extended,
};
use crate::quantity::Quantity;

/// Ends an expected pod's name. No real pod can have a space in its own.
const SUFFIX: &str = " (expected)";
/// The most pieces that an amount is cut into.
const MOST_PIECES: i64 = 4096;
/// The size of a piece where there are no devices to count by.
const PIECE: [(&str, i64); 2] = [(CPU, 1000), (MEMORY, 4 << 30)];

/// The key of one of the pods that this object expects.
pub(crate) fn expected_pod(owner: &ObjectKey, index: usize) -> ObjectKey {
    owner.sibling(format!("{}-{index}{SUFFIX}", owner.name))
}

pub(crate) fn is_expected_pod(key: &ObjectKey) -> bool {
    key.name.ends_with(SUFFIX)
}

impl Cluster {
    /// Pods that request what a group's `minResources` has beyond these members.
    ///
    /// Nothing says what shape the real ones will have. With no member to go by, they are taken to be the quorum, or
    /// the quorum less a launcher, if that `divides` the devices evenly. Otherwise each has one device, or one core.
    pub(crate) fn expected_pods(
        &self,
        gang: &ObjectKey,
        members: &[Arc<SizedPod>],
        divides: bool,
    ) -> Vec<Arc<SizedPod>> {
        let Some(group) = self.pod_group(gang) else { return Vec::new() };
        let mut rest = group.min_resources.clone().with(PODS, 0);
        members.iter().for_each(|member| rest -= member.requests());
        let rest = rest.iter().fold(Resources::default(), |all, (name, amount)| all.with(name, amount.max(0)));
        let devices = rest.iter().filter(|(name, _)| is_extended(name)).map(|(_, count)| count).min();
        let smallest = || PIECE.iter().map(|&(name, size)| rest.get(name).saturating_add(size - 1) / size).max();
        let quorum = i64::from(group.min_member);
        let whole =
            [quorum, quorum - 1].into_iter().find(|&pods| divides && pods > 0 && devices.unwrap_or(0) % pods == 0);
        let pieces = whole.or(devices).or_else(smallest).unwrap_or(0).clamp(1, MOST_PIECES);

        let like = members.first().map(|member| &*member.spec);
        let mut spec = PodSpec {
            scheduler_name: like.map_or("volcano".into(), |spec| spec.scheduler_name.clone()),
            priority: like.and_then(|spec| spec.priority).or(Some(self.group_priority(group))),
            nodes: like.map(|spec| spec.nodes.clone()).unwrap_or_default(),
            queueing: match (like.map(|spec| &spec.queueing), &group.terms.queue) {
                (Some(Queueing::Kueue), _) => Queueing::Kueue,
                (_, queue) => queue.clone().map_or(Queueing::Usual, Queueing::Named),
            },
            ..PodSpec::default()
        };
        for (device, _) in rest.iter().filter(|(name, _)| is_extended(name)) {
            let nodes = Arc::make_mut(&mut spec.nodes);
            nodes.tolerations.push(Toleration::exists(device, TaintEffect::NoSchedule));
            // A driver that has no device of its own is often kept off the nodes that do.
            if members.first().is_some_and(|member| member.requests().get(device) == 0) {
                (nodes.selector, nodes.required) = Default::default();
            }
        }
        let piece = |index: i64| {
            let share = |amount: i64| amount / pieces + i64::from(index < amount % pieces);
            let quantity =
                |name, amount| if name == CPU { Quantity::from_millis(amount) } else { Quantity::from_units(amount) };
            let requests = rest.iter().map(|(name, amount)| (name, quantity(name, share(amount)))).collect();
            let container =
                Container { resources: Requirements { requests, ..Default::default() }, ..Default::default() };
            let meta = Meta::named(expected_pod(gang, index as usize));
            SizedPod::new(Pod {
                meta,
                spec: Arc::new(PodSpec { containers: vec![container], ..spec.clone() }),
                ..Pod::default()
            })
        };
        if rest == Resources::default() { Vec::new() } else { (0..pieces).map(piece).collect() }
    }
}
