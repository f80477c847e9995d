//! Kubernetes' own gangs: the Workload of 1.35, and the PodGroup of 1.36 and 1.37.

use plimsoll_core::object::{
    BatchStatus, GangTerms, Level, Locality, Membership, Meta, Name, Native, NativeWorkload, Object, PodGroup,
};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::carrying;
use crate::crds::Custom;
use crate::decode::{InvalidField, decode};
use crate::wire::given;

/// A pod's `schedulingGroup`, or its `workloadRef`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct GroupReference {
    pod_group_name: Name,
    name: Name,
    pod_group: Name,
    pod_group_replica_key: Name,
}

impl From<GroupReference> for Membership {
    fn from(wire: GroupReference) -> Self {
        let in_workload = || format!("{}/{}/{}", wire.name, wire.pod_group, wire.pod_group_replica_key).into();
        Self { gang: given(wire.pod_group_name.clone()).unwrap_or_else(in_workload), ..Self::default() }
    }
}

/// A PodGroup's spec, one of a Workload's `podGroups`, or a Job's `scheduling`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct GroupSpec {
    name: Name,
    #[serde(alias = "policy")]
    scheduling_policy: Policy,
    scheduling_constraints: Constraints,
    resource_claims: Vec<IgnoredAny>,
    /// A word in 1.36, and a map with one key in 1.37.
    disruption_mode: Value,
    priority_class_name: Name,
    priority: Option<i32>,
    preemption_policy: Name,
    parent_composite_pod_group_name: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Policy {
    gang: Option<Quorum>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Quorum {
    min_count: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Constraints {
    topology: Vec<TopologyKey>,
}

#[derive(Deserialize)]
struct TopologyKey {
    key: Name,
}

impl GroupSpec {
    /// The gang that the Job controller would make of this.
    pub(crate) fn for_job(self, job: &Name, parallelism: u32) -> Membership {
        carrying(job.clone(), self.into_group(Meta::default(), parallelism))
    }

    fn into_group(self, meta: Meta, usual_quorum: u32) -> PodGroup {
        let needs = [
            (!self.resource_claims.is_empty(), "resource claims for the whole group"),
            (!self.parent_composite_pod_group_name.is_empty(), "a CompositePodGroup"),
            (self.scheduling_constraints.topology.len() > 1, "more than one topology key"),
        ];
        let required = self.scheduling_constraints.topology.into_iter().next().map(|it| Level::Label(it.key));
        let terms = GangTerms {
            priority: self.priority,
            priority_class: given(self.priority_class_name),
            never_preempts: self.preemption_policy == "Never",
            is_indivisible: self.disruption_mode == "PodGroup" || self.disruption_mode.get("all").is_some(),
            locality: Locality { required, preferred: None },
            unsupported: needs.into_iter().find(|(is_needed, _)| *is_needed).map(|(_, need)| Name::new_static(need)),
            ..GangTerms::default()
        };
        let min_member = self.scheduling_policy.gang.map_or(0, |gang| gang.min_count.unwrap_or(usual_quorum));
        PodGroup { meta, min_member, terms, ..PodGroup::default() }
    }
}

pub(crate) fn read_group(json: &str) -> Result<Object, InvalidField> {
    let Custom::<GroupSpec, BatchStatus> { metadata, spec, status } = decode(json)?;
    Ok(Native(PodGroup { batch_status: status, ..spec.into_group(metadata.into(), 1) }).into())
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadSpec {
    pod_groups: Vec<GroupSpec>,
}

/// From 1.36 on a Workload has only templates, and so no groups here.
pub(crate) fn read_workload(json: &str) -> Result<Object, InvalidField> {
    let Custom::<WorkloadSpec, IgnoredAny> { metadata, spec, .. } = decode(json)?;
    let meta = Meta::from(metadata);
    let group = |spec: GroupSpec| {
        let key = meta.key.sibling(spec.name.clone());
        spec.into_group(Meta { key, ..meta.clone() }, 1)
    };
    Ok(NativeWorkload { groups: spec.pod_groups.into_iter().map(group).collect(), meta }.into())
}
