//! KAI's PodGroups, Queues and Topologies. Its pod-grouper makes the groups, and names them on the pods.

use jiff::SignedDuration;
use plimsoll_core::object::{
    self, CPU, GangTerms, Kai, Labels, Level, Locality, MEMORY, Membership, Name, NetworkLevels, Object, Part,
    PodGroup, Preemptibility,
};
use plimsoll_core::quantity::Quantity;
use plimsoll_core::units::parse_duration;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Marks, carrying, with_quorum};
use crate::crds::Custom;
use crate::decode::{InvalidField, decode};
use crate::wire::given;

pub(super) const SCHEDULER_NAME: &str = "kai-scheduler";
const MIN_MEMBER: &str = "kai.scheduler/batch-min-member";
/// The priority classes that KAI installs.
const CLASSES: [(&str, i32); 4] = [("train", 50), ("build-preemptible", 75), ("build", 100), ("inference", 125)];
const PROTECTED_FROM: i32 = 100;

pub(super) fn membership(pod: Marks<'_>, scheduler_name: &str) -> Option<Membership> {
    if let Some(gang) = pod.annotation("pod-group-name") {
        let role = pod.label("kai.scheduler/subgroup-name").cloned().unwrap_or_default();
        return Some(Membership { gang: gang.clone(), role, group: None });
    }
    // The pod-grouper acts a moment after a pod appears. Until then, one that is sure to get a gang must not start alone.
    let (kind, owner) = pod.owner.filter(|_| scheduler_name == SCHEDULER_NAME)?;
    let sets = ["jobset.sigs.k8s.io/jobset-name", "leaderworkerset.sigs.k8s.io/name"];
    let is_grouped = ["PyTorchJob", "TFJob", "XGBoostJob", "JAXJob", "MPIJob", "RayCluster"].contains(&kind)
        || sets.iter().any(|label| pod.label(label).is_some());
    is_grouped.then(|| Membership { gang: format!("pg-{owner}").into(), ..Membership::default() })
}

/// The gang that the pod-grouper would make of a Job with these annotations.
pub(crate) fn job_membership(job: &Name, annotations: &Labels) -> Option<Membership> {
    let mut group = with_quorum(MIN_MEMBER, annotations.get(MIN_MEMBER)?);
    let text = |key| annotations.get(key).cloned().unwrap_or_default();
    let constraint = TopologyConstraint {
        topology: text("kai.scheduler/topology"),
        required_topology_level: text("kai.scheduler/topology-required-placement"),
        preferred_topology_level: text("kai.scheduler/topology-preferred-placement"),
    };
    group.terms.locality = constraint.into();
    Some(carrying(job.clone(), group))
}

pub(super) fn queue(pod: Marks<'_>) -> Option<&Name> {
    pod.label("kai.scheduler/queue")
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GroupSpec {
    min_member: Option<u32>,
    min_sub_group: Option<u32>,
    queue: Name,
    priority_class_name: Name,
    preemptibility: Choice,
    topology_constraint: TopologyConstraint,
    sub_groups: Vec<SubGroup>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Choice {
    #[default]
    #[serde(rename = "")]
    ByPriority,
    Preemptible,
    NonPreemptible,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SubGroup {
    name: Name,
    parent: Name,
    min_member: u32,
    min_sub_group: Option<u32>,
    topology_constraint: TopologyConstraint,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TopologyConstraint {
    topology: Name,
    required_topology_level: Name,
    preferred_topology_level: Name,
}

impl From<TopologyConstraint> for Locality {
    fn from(wire: TopologyConstraint) -> Self {
        let level = |label| match given(wire.topology.clone()) {
            Some(topology) => Level::Listed { topology, label },
            None => Level::Label(label),
        };
        Self {
            required: given(wire.required_topology_level).map(level),
            preferred: given(wire.preferred_topology_level).map(level),
        }
    }
}

/// The part of a tree of sub-groups that says more than a list of its leaves would.
fn beyond_leaves(spec: &GroupSpec) -> Option<&'static str> {
    let children = |parent: &str| spec.sub_groups.iter().filter(|it| it.parent == parent).count();
    let is_optional = |least: Option<u32>, parent| least.is_some_and(|least| (least as usize) < children(parent));
    let mut parents = spec.sub_groups.iter().filter(|it| children(&it.name) > 0);
    if is_optional(spec.min_sub_group, "") || parents.clone().any(|it| is_optional(it.min_sub_group, &it.name)) {
        return Some("a minSubGroup that leaves some sub-groups out");
    }
    let is_close = |it: &SubGroup| Locality::from(it.topology_constraint.clone()).required.is_some();
    parents.any(is_close).then_some("a required topology level for a sub-group that has sub-groups")
}

pub(crate) fn read_group(json: &str) -> Result<Object, InvalidField> {
    let Custom::<GroupSpec, IgnoredAny> { metadata, spec, .. } = decode(json)?;
    if spec.sub_groups.len() > 4096 {
        return Err(InvalidField::new("spec.subGroups", "it has more than the limit of 4096"));
    }
    let leaves = spec.sub_groups.iter().filter(|it| !spec.sub_groups.iter().any(|other| other.parent == it.name));
    let part = |it: &SubGroup| Part {
        locality: it.topology_constraint.clone().into(),
        ..Part::role(it.name.clone(), it.min_member)
    };
    let parts: Vec<_> = leaves.map(part).collect();
    let min_member = parts.iter().map(|part| part.size).fold(0, u32::saturating_add).max(spec.min_member.unwrap_or(1));
    let terms = GangTerms {
        unsupported: beyond_leaves(&spec).map(Name::new_static),
        queue: given(spec.queue),
        priority: CLASSES.iter().find(|(name, _)| *name == spec.priority_class_name).map(|&(_, priority)| priority),
        priority_class: given(spec.priority_class_name),
        preemptibility: match spec.preemptibility {
            Choice::ByPriority => Preemptibility::ProtectedFrom(PROTECTED_FROM),
            Choice::Preemptible => Preemptibility::Preemptible,
            Choice::NonPreemptible => Preemptibility::Protected,
        },
        locality: spec.topology_constraint.into(),
        parts,
        ..GangTerms::default()
    };
    Ok(Kai(PodGroup { meta: metadata.into(), min_member, terms, ..PodGroup::default() }).into())
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct QueueSpec {
    parent_queue: Name,
    priority: Option<i32>,
    preempt_min_runtime: Option<String>,
    reclaim_min_runtime: Option<String>,
    resources: Shares,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Shares {
    gpu: Share,
    cpu: Share,
    memory: Share,
}

/// A negative amount is unlimited.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Share {
    quota: f64,
    limit: Option<f64>,
    over_quota_weight: Option<f64>,
}

type Unit = fn(f64) -> Quantity;

pub(crate) fn read_queue(json: &str) -> Result<Object, InvalidField> {
    let Custom::<QueueSpec, IgnoredAny> { metadata, spec, .. } = decode(json)?;
    let runtime = |field, text: Option<String>| {
        let time = text.map(|text| parse_duration(&text).ok().and_then(|time| SignedDuration::try_from(time).ok()));
        time.map(|time| time.ok_or_else(|| InvalidField::new(field, "it is not a duration such as 30m"))).transpose()
    };
    let (mut queue, Shares { gpu, cpu, memory }) = (object::Queue::new(metadata.into()), &spec.resources);
    let most = object::Queue::UNLIMITED;
    // KAI counts CPU in millicores and memory in megabytes. A part of a GPU holds no pod that wants a whole one.
    let units: [(_, _, Unit); 3] = [
        ("nvidia.com/gpu", gpu, |count| Quantity::from_units(count.min(1e12) as i64)),
        (CPU, cpu, |millicores| Quantity::from_millis(millicores.min(1e15) as i64)),
        (MEMORY, memory, |megabytes| Quantity::from_units((megabytes * 1e6).min(1e15) as i64)),
    ];
    for (resource, share, quantity) in units {
        queue
            .guarantee
            .set(resource, if share.quota < 0.0 { Quantity::from_units(most) } else { quantity(share.quota) });
        share
            .limit
            .filter(|&limit| limit >= 0.0)
            .into_iter()
            .for_each(|limit| queue.ceiling.set(resource, quantity(limit)));
    }
    let weight = gpu.over_quota_weight.or(cpu.over_quota_weight).or(memory.over_quota_weight);
    let queue = object::Queue {
        parent: given(spec.parent_queue),
        weight: weight.map_or(queue.weight, |weight| weight.max(0.0)),
        priority: spec.priority.unwrap_or(100),
        preempt_after: runtime("spec.preemptMinRuntime", spec.preempt_min_runtime)?.or(queue.preempt_after),
        reclaim_after: runtime("spec.reclaimMinRuntime", spec.reclaim_min_runtime)?.or(queue.reclaim_after),
        ..queue
    };
    Ok(Kai(queue).into())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TopologySpec {
    levels: Vec<TopologyLevel>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TopologyLevel {
    node_label: Name,
}

pub(crate) fn read_topology(json: &str) -> Result<Object, InvalidField> {
    let Custom::<TopologySpec, IgnoredAny> { metadata, spec, .. } = decode(json)?;
    if spec.levels.len() > 16 {
        return Err(InvalidField::new("spec.levels", "it has more than the limit of 16"));
    }
    Ok(NetworkLevels { meta: metadata.into(), labels: spec.levels.into_iter().map(|it| it.node_label).collect() }
        .into())
}
