//! The size by which scale-down judges a pod under a HybridScaler.
//!
//! Its requests follow its load, and moving it takes a restart. A node that is given up in a lull would be bought again
//! for the next peak, so the pod counts at what it takes when the cluster is busiest. That keeps the nodes which a
//! recurring peak needs, and gives their replacements the right shape.

use itertools::Itertools;
use std::sync::Arc;

use crate::cluster::{Cluster, SizedPod};
use crate::load::Footprint;
use crate::moves::Replacements;
use crate::object::Pod;
use crate::object::per_resource::{PerResource, at_least, requests};

/// Raises the requests of each such running pod in a planning model.
pub(super) fn raise(model: &mut Cluster, replacements: &Replacements) {
    let (cluster, caution) = (&*model, model.caution());
    let history = |pod: &SizedPod| cluster.loads().covering(pod.node.as_ref()?, Some(pod), cluster.now());
    let footprint = |pod: &Arc<SizedPod>| history(pod)?.footprint(pod);
    let is_scaled = |pod: &&Arc<SizedPod>| replacements.is_scaled(pod, cluster);
    let nodes = cluster.nodes().map(|(id, _)| id).filter(|&id| cluster.pods_on(id).iter().any(|pod| is_scaled(&pod)));
    let nodes = nodes.map(|id| (id, cluster.pods_on(id).iter().filter_map(footprint).sum::<Footprint>())).collect_vec();
    let all: Footprint = nodes.iter().map(|(_, node)| node.clone()).sum();
    let busiest = PerResource::from_fn(|resource| all.worst_slot(resource, caution));

    let at_peak = |pod: &Arc<SizedPod>, node: &Footprint| {
        let (own, daily) = (footprint(pod)?, history(pod)?.daily(pod)?);
        // Until a workload has been watched for long enough, its author's guess is worth something.
        let template = cluster.catalog().controller_of(&pod.meta).map(|owner| requests(&owner.template.spec));
        let unseen = |it| daily.unseen_peak(it).min(template.unwrap_or_default()[it]);
        let size = PerResource::from_fn(|it| own.part_of(node, it, busiest[it], caution).max(unseen(it)));
        Some(Pod { spec: Arc::new(at_least(&pod.spec, size)?), ..Pod::clone(pod) })
    };
    let raised = nodes.iter().flat_map(|(id, node)| {
        let running = cluster.pods_on(*id).iter().filter(|pod| pod.node.as_ref() == Some(cluster.node_name(*id)));
        running.filter(is_scaled).filter_map(move |pod| at_peak(pod, node))
    });
    raised.collect_vec().into_iter().for_each(|pod| model.apply(pod));
}
