//! Volcano's PodGroups, Queues and HyperNodes.

use itertools::Itertools;
use plimsoll_core::object::{
    self, BatchStatus, GangTerms, HyperNode, Level, Locality, Membership, Name, Object, Part, PodGroup, ResourceList,
    Selector, Volcano,
};
use plimsoll_core::units::parse_duration;
use serde::Deserialize;
use serde::de::IgnoredAny;
use std::collections::BTreeMap;

use super::{Marks, carrying, with_quorum};
use crate::crds::Custom;
use crate::decode::{InvalidField, decode};
use crate::wire::given;
use crate::wire::selector::LabelSelector;

const MIN_MEMBER: &str = "scheduling.volcano.sh/group-min-member";
const ROLE: &str = "volcano.sh/task-spec";
const COOLDOWN: &str = "volcano.sh/cooldown-time";

pub(super) fn membership(pod: Marks<'_>) -> Option<Membership> {
    let Some(gang) =
        pod.annotation("scheduling.k8s.io/group-name").or(pod.annotation("scheduling.volcano.sh/group-name"))
    else {
        // Volcano's controller will make a group of this, and name it on the pod.
        return Some(carrying(pod.owner?.1.clone(), with_quorum(MIN_MEMBER, pod.annotation(MIN_MEMBER)?)));
    };
    Some(Membership {
        gang: gang.clone(),
        role: pod.annotation(ROLE).or(pod.label(ROLE)).cloned().unwrap_or_default(),
        group: None,
    })
}

pub(super) fn queue(pod: Marks<'_>) -> Option<&Name> {
    pod.annotation("scheduling.volcano.sh/queue-name").or(pod.label("volcano.sh/queue-name"))
}

pub(crate) fn cooldown_seconds(pod: Marks<'_>) -> Option<u32> {
    parse_duration(pod.annotation(COOLDOWN).or(pod.label(COOLDOWN))?).ok()?.as_secs().try_into().ok()
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GroupSpec {
    min_member: u32,
    min_task_member: BTreeMap<Name, u32>,
    min_resources: ResourceList,
    queue: Name,
    priority_class_name: Name,
    network_topology: Option<NetworkTopology>,
    sub_group_policy: Vec<SubGroupPolicy>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NetworkTopology {
    mode: Mode,
    highest_tier_allowed: Option<u32>,
    highest_tier_name: Name,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    #[default]
    #[serde(alias = "")]
    Hard,
    Soft,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SubGroupPolicy {
    name: Name,
    label_selector: Option<LabelSelector>,
    match_label_keys: Vec<Name>,
    sub_group_size: Option<u32>,
    min_sub_groups: u32,
    network_topology: Option<NetworkTopology>,
}

fn locality(topology: Option<NetworkTopology>) -> Locality {
    let Some(NetworkTopology { mode, highest_tier_allowed, highest_tier_name }) = topology else {
        return Locality::default();
    };
    let named = given(highest_tier_name).map(Level::NamedTier);
    match (mode, named.or(highest_tier_allowed.map(Level::Tier))) {
        (Mode::Hard, level) => Locality { required: level.or(Some(Level::Tier(1))), preferred: None },
        (Mode::Soft, level) => Locality { required: None, preferred: level.or(Some(Level::Tier(u32::MAX))) },
    }
}

pub(crate) fn read_group(json: &str) -> Result<Object, InvalidField> {
    let Custom::<GroupSpec, BatchStatus> { metadata, spec, status } = decode(json)?;
    // Volcano ignores the roles' minima when they add up to more than the gang's.
    let has_roles = spec.min_task_member.values().map(|&size| u64::from(size)).sum::<u64>() <= spec.min_member.into();
    let roles = spec
        .min_task_member
        .into_iter()
        .filter(|&(_, size)| has_roles && size > 0)
        .map(|(name, size)| Part::role(name, size));
    let inner = spec.sub_group_policy.into_iter().map(|policy| Part {
        name: policy.name,
        selector: Some(policy.label_selector.map(Selector::from).unwrap_or_default()),
        split_by: policy.match_label_keys,
        size: policy.sub_group_size.unwrap_or(1),
        instances: policy.min_sub_groups,
        locality: locality(policy.network_topology),
    });
    // Its controller also lists the sums in a ResourceQuota's terms, such as `count/pods` and `limits.cpu`.
    let is_resource = |name: &str| !["count/", "requests.", "limits."].iter().any(|prefix| name.starts_with(prefix));
    let min_resources: ResourceList = spec.min_resources.iter().filter(|(name, _)| is_resource(name)).collect();
    let terms = GangTerms {
        queue: given(spec.queue).or(Some("default".into())),
        priority_class: given(spec.priority_class_name),
        locality: locality(spec.network_topology),
        parts: inner.chain(roles).collect(),
        ..GangTerms::default()
    };
    let (meta, min_member, min_resources) = (metadata.into(), spec.min_member, (&min_resources).into());
    Ok(Volcano(PodGroup { meta, min_member, min_resources, terms, batch_status: status, ..PodGroup::default() }).into())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct QueueSpec {
    weight: Option<u32>,
    capability: ResourceList,
    deserved: ResourceList,
    guarantee: Guarantee,
    reclaimable: Option<bool>,
    parent: Name,
    priority: i32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Guarantee {
    resource: ResourceList,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct QueueStatus {
    state: Name,
}

pub(crate) fn read_queue(json: &str) -> Result<Object, InvalidField> {
    let Custom::<QueueSpec, QueueStatus> { metadata, spec, status } = decode(json)?;
    let (plain, reserved) = (object::Queue::new(metadata.into()), spec.guarantee.resource);
    // Of two amounts for one resource, the later counts.
    let guarantee = spec.deserved.iter().chain(reserved.iter()).sorted_by_key(|&(_, amount)| amount).collect();
    let queue = object::Queue {
        // Volcano makes that queue the parent of all others, which says nothing of their shares.
        parent: given(spec.parent).filter(|parent| parent != "root"),
        guarantee,
        reserved,
        ceiling: spec.capability,
        weight: spec.weight.map_or(plain.weight, f64::from),
        priority: spec.priority,
        is_reclaimable: spec.reclaimable.unwrap_or(true),
        is_closed: ["Closed", "Closing"].contains(&status.state.as_str()),
        ..plain
    };
    let is_root = queue.meta.key.name == "root";
    Ok(Volcano(if is_root { object::Queue::new(queue.meta) } else { queue }).into())
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HyperNodeSpec {
    tier: u32,
    tier_name: Name,
    members: Vec<Member>,
}

#[derive(Deserialize)]
struct Member {
    r#type: MemberType,
    #[serde(default)]
    selector: MemberSelector,
}

#[derive(Deserialize, PartialEq)]
enum MemberType {
    Node,
    HyperNode,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MemberSelector {
    exact_match: Option<Exact>,
    regex_match: Option<Pattern>,
    label_match: Option<LabelSelector>,
}

#[derive(Deserialize)]
struct Exact {
    name: Name,
}

#[derive(Deserialize)]
struct Pattern {
    pattern: String,
}

pub(crate) fn read_hyper_node(json: &str) -> Result<Object, InvalidField> {
    let Custom::<HyperNodeSpec, IgnoredAny> { metadata, spec, .. } = decode(json)?;
    let mut read =
        HyperNode { meta: metadata.into(), tier: spec.tier, tier_name: spec.tier_name, ..HyperNode::default() };
    for (index, Member { r#type, selector }) in spec.members.into_iter().enumerate() {
        let members = if r#type == MemberType::Node { &mut read.nodes } else { &mut read.children };
        selector.exact_match.into_iter().for_each(|exact| members.add_name(exact.name));
        selector.label_match.into_iter().for_each(|labels| members.add_selector(labels.into()));
        let added = selector.regex_match.map_or(Ok(()), |regex| members.add_pattern(&regex.pattern));
        added.map_err(|problem| {
            InvalidField::new(format!("spec.members[{index}].selector.regexMatch.pattern"), problem)
        })?;
    }
    Ok(read.into())
}
