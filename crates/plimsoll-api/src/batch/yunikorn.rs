//! YuniKorn's gangs, which are the pods of one application and have no object.

use plimsoll_core::object::{Membership, Name, Part, PodGroup, ResourceList, Resources};
use serde::Deserialize;
use std::sync::Arc;

use super::{Marks, unsupported};
use crate::decode::decode;

const TASK_GROUPS: &str = "yunikorn.apache.org/task-groups";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TaskGroup {
    name: Name,
    min_member: u32,
    #[serde(default)]
    min_resource: ResourceList,
}

pub(super) fn membership(pod: Marks<'_>) -> Option<Membership> {
    let role = pod.annotation("yunikorn.apache.org/task-group-name")?.clone();
    let id = "yunikorn.apache.org/app-id";
    let named = pod.label(id).or(pod.annotation(id)).or(pod.label("applicationId")).or(pod.label("spark-app-selector"));
    let gang = named.or(pod.owner.map(|(_, owner)| owner)).cloned().unwrap_or("yunikorn".into());
    let group = match (pod.annotation(TASK_GROUPS).map(|json| decode::<Vec<TaskGroup>>(json)), pod.label("spark-role"))
    {
        (Some(Err(error)), _) => Some(unsupported(format!("this value of {TASK_GROUPS} ({error})"))),
        // A Spark driver makes its executors once it runs, so it needs their room and not them.
        (Some(Ok(groups)), Some(_)) => {
            Some(PodGroup { min_member: 1, min_resources: total(&groups), ..PodGroup::default() })
        }
        (Some(Ok(groups)), None) => {
            let min_member = groups.iter().map(|it| it.min_member).fold(0, u32::saturating_add);
            let mut group = PodGroup { min_member, ..PodGroup::default() };
            group.terms.parts = groups.into_iter().map(|it| Part::role(it.name, it.min_member)).collect();
            Some(group)
        }
        (None, _) => None,
    };
    Some(Membership { gang, role, group: group.map(Arc::new) })
}

fn total(groups: &[TaskGroup]) -> Resources {
    let mut total = Resources::default();
    for group in groups {
        for (name, each) in Resources::from(&group.min_resource).iter() {
            total.set(name, total.get(name).saturating_add(each.saturating_mul(group.min_member.into())));
        }
    }
    total
}
