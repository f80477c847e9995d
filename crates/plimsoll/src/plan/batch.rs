//! The part of a plan that is about gangs: what their victims lose, the moves on offer, and ProvisioningRequests.

use itertools::Itertools;
use plimsoll_core::cluster::SizedPod;
use plimsoll_core::engine::Engine;
use plimsoll_core::model::Model;
use plimsoll_core::nodes::Provision;
use plimsoll_core::object::Name;
use plimsoll_core::scheduling::Clearance;
use serde::Serialize;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::{fmt, sync::Arc};

use crate::table::printable;

/// What is lost with one pod's victims. Prints as the end of a note.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Loss {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    broken_gangs: Vec<String>,
    /// The hours that the jobs and members of gangs among them have run, summed over the pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    lost_pod_hours: Option<f64>,
}

impl Loss {
    /// Given the model from which they are gone.
    pub(super) fn of(victims: &[Arc<SizedPod>], model: &Model) -> Self {
        let broken = victims.iter().filter(|pod| model.lacks_quorum(pod));
        let broken = broken.filter_map(|pod| Some(pod.key().sibling(pod.gang()?.clone()).to_string()));
        let hours: f64 = victims.iter().map(|pod| model.cluster().hours_at_stake(pod)).sum();
        let lost_pod_hours = Some((hours * 10.0).round() / 10.0).filter(|&hours| hours > 0.0);
        Self { broken_gangs: broken.unique().collect(), lost_pod_hours }
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.broken_gangs.iter().try_for_each(|gang| write!(f, "; ends the gang {gang}"))?;
        self.lost_pod_hours.iter().try_for_each(|hours| write!(f, "; loses {hours} pod-hours of work"))
    }
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct BatchDetails {
    /// For each gang that could start if some pods were moved: those pods, each with its new node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    offered_moves: BTreeMap<String, BTreeMap<String, Name>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    provisioning_requests: BTreeMap<String, Verdict>,
    #[serde(skip)]
    pub(crate) clearances: Vec<Clearance>,
}

#[derive(Debug, Serialize)]
struct Verdict {
    provisioned: bool,
    reason: Name,
    message: String,
}

impl BatchDetails {
    pub(super) fn new(engine: &mut Engine, provisions: &[Provision]) -> Self {
        let clearances = engine.clearances();
        let moves = |it: &Clearance| it.moves.iter().map(|(pod, node)| (pod.to_string(), node.clone())).collect();
        let verdict = |it: &Provision| {
            let condition = it.status.conditions.iter().find(|condition| condition.r#type == "Provisioned")?.clone();
            let verdict = Verdict {
                provisioned: condition.status == "True",
                reason: condition.reason,
                message: condition.message,
            };
            Some((it.request.meta.key.to_string(), verdict))
        };
        Self {
            offered_moves: clearances.iter().map(|it| (it.waiting.to_string(), moves(it))).collect(),
            provisioning_requests: provisions.iter().filter_map(verdict).collect(),
            clearances,
        }
    }

    pub(super) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let requests =
            self.provisioning_requests.iter().map(|(key, it)| format!("ProvisioningRequest {key}: {}", it.message));
        let mut lines = self.clearances.iter().map(ToString::to_string).chain(requests);
        lines.try_for_each(|line| writeln!(out, "{}.", printable(&line)))
    }
}
