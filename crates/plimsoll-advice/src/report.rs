//! The result. These types serialise to the JSON of `plimsoll advise`.

mod markdown;
mod page;
mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use itertools::{Itertools, izip};
use plimsoll_core::object::{Name, Requirements, ResourceList};
use plimsoll_core::units::HOURS_A_MONTH;
use plimsoll_core::workloads::{PerResource, Resource};
use plimsoll_sim::figures::{counted, hours, money};
use serde::Serialize;

use crate::bill::Bill;
use crate::patch::{self, Patch};
use crate::replay::Replay;
use crate::sizing::{Review, requests};
use crate::usage::Past;
use crate::workloads::Subject;

/// How many names one caveat gives. Each workload's own entry has its reservation too.
const MOST_NAMED: usize = 10;
/// The points of a workload's chart.
const POINTS: usize = 56;

/// A cluster's bill, and what to change.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The price of the nodes.
    pub monthly_cost: f64,
    /// The same, less every saving.
    pub monthly_cost_after: f64,
    /// What could not be seen, or was assumed.
    pub caveats: Vec<String>,
    /// The largest saving first.
    pub advice: Vec<Advice>,
    pub(crate) bill: Bill,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) replay: Option<Replay>,
    pub(crate) workloads: Vec<WorkloadRow>,
    pub(crate) nodes: usize,
    pub(crate) history_days: f64,
    pub(crate) synthetic: bool,
}

/// One thing to do.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Advice {
    /// What sort of thing.
    pub kind: Kind,
    /// `Kind/namespace/name`, or `Kind/name`.
    pub subject: String,
    /// What to do.
    pub summary: String,
    /// Negative where it costs money.
    pub monthly_saving: f64,
    /// How much care it needs.
    pub risk: Risk,
    /// Why, a sentence each.
    pub evidence: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) containers: BTreeMap<Name, Size>,
    /// The file that changes the subject itself, or else its autoscaler.
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    /// What applies all its files, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    commands: Vec<String>,
    #[serde(skip)]
    patches: Vec<Patch>,
}

/// The sorts of advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, derive_more::Display)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub enum Kind {
    /// A workload has too little.
    Starved,
    /// It requests too much.
    Resize,
    /// The same, and it has to become Burstable.
    Guaranteed,
    /// It does nothing.
    Idle,
    /// Its autoscaler keeps too many replicas.
    HpaFloor,
    /// Something keeps a node from being removed.
    PinnedNode,
    /// The node autoscaler does not remove what it could.
    Consolidation,
    /// Other machines would suit the pods better.
    NodeShape,
    /// Much of each node goes to its DaemonSets.
    DaemonSetOverhead,
}

/// How much care a change needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Risk {
    /// A plain rollout.
    Low,
    /// Watch it.
    Medium,
    /// Ask its owner.
    High,
}

#[derive(Debug, Serialize)]
pub(crate) struct Size {
    requests: ResourceList,
    limits: ResourceList,
}

impl From<&Requirements> for Size {
    fn from(Requirements { requests, limits }: &Requirements) -> Self {
        Self { requests: requests.clone(), limits: limits.clone() }
    }
}

pub(crate) fn cents(amount: f64) -> f64 {
    (amount * 100.0).round() / 100.0 + 0.0
}

impl Advice {
    pub(crate) fn new(kind: Kind, subject: &Subject, summary: String, hourly_saving: f64, risk: Risk) -> Self {
        let (subject, monthly_saving) = (subject.to_string(), cents(hourly_saving * HOURS_A_MONTH));
        let (evidence, containers, patch, commands, patches) = Default::default();
        Self { kind, subject, summary, monthly_saving, risk, evidence, containers, patch, commands, patches }
    }

    /// Takes its patches, in the order in which to apply them.
    pub(crate) fn attach(&mut self, patches: Vec<Patch>) {
        (self.patch, self.commands) = (patches.last().map(Patch::path), patches.iter().map(Patch::command).collect());
        self.patches = patches;
    }
}

impl Report {
    /// Starts the kustomization, to tell it from one that must not be overwritten.
    pub const MARK: &str = "# Written by plimsoll advise.\n";

    pub(crate) fn new(
        cost: f64,
        bill: Bill,
        mut advice: Vec<Advice>,
        caveats: Caveats,
        workloads: Vec<WorkloadRow>,
    ) -> Self {
        advice.sort_by(|a, b| b.monthly_saving.total_cmp(&a.monthly_saving).then_with(|| a.subject.cmp(&b.subject)));
        let (monthly_cost, saved) = (cents(cost), advice.iter().map(|it| it.monthly_saving).sum::<f64>());
        let (monthly_cost_after, caveats) = (cents(monthly_cost - saved), caveats.into_sentences());
        let (replay, nodes, history_days, synthetic) = Default::default();
        Self {
            monthly_cost,
            monthly_cost_after,
            caveats,
            advice,
            bill,
            replay,
            workloads,
            nodes,
            history_days,
            synthetic,
        }
    }

    /// Each patch's path and text, and a Kustomize component that lists them all. No path leaves its folder.
    pub fn files(&self) -> impl Iterator<Item = (String, String)> {
        let patches = self.advice.iter().flat_map(|advice| &advice.patches);
        let component = ("kustomization.yaml".to_owned(), Self::MARK.to_owned() + &patch::component(patches.clone()));
        patches.map(|patch| (patch.path(), patch.text())).chain([component])
    }

    /// What was looked at, in one sentence.
    fn subject(&self) -> String {
        let what = if self.synthetic { "A synthetic company: " } else { "" };
        let history = if self.history_days > 0.0 { hours(24.0 * self.history_days) + " of" } else { "no".to_owned() };
        let (workloads, nodes) = (counted(self.workloads.len() as u64, "workload"), counted(self.nodes as u64, "node"));
        format!("{what}{workloads} on {nodes}, with {history} history.")
    }

    fn verdict(&self) -> String {
        let [cost, after] = [self.monthly_cost, self.monthly_cost_after].map(money);
        let (changes, saved) =
            (counted(self.advice.len() as u64, "change"), self.monthly_cost - self.monthly_cost_after);
        match () {
            () if self.nodes == 0 => format!("No bill can be worked out. There is advice on {changes}."),
            () if self.advice.is_empty() => format!("The nodes cost {cost} a month. Nothing was found to change."),
            () if saved <= 0.0 => format!("The nodes cost {cost} a month, and {after} after {changes}."),
            () => {
                let share = 100.0 * saved / self.monthly_cost;
                format!("The nodes cost {cost} a month. {changes} would bring that to {after}, {share:.0}% less.")
            }
        }
    }

    /// The entries worth a first look, each with its rank: the largest savings, and the best few of every other kind.
    fn highlights(&self, most: usize) -> Vec<(usize, &Advice)> {
        let mut seen = BTreeMap::<Kind, usize>::new();
        let is_shown = |(rank, advice): &(usize, &Advice)| {
            let of_kind = seen.entry(advice.kind).and_modify(|count| *count += 1).or_insert(1);
            *rank <= most || *of_kind <= if advice.kind == Kind::Starved { most } else { 1 }
        };
        (1..).zip(&self.advice).filter(is_shown).collect()
    }

    /// What [`Self::highlights`] leaves out.
    fn remainder(&self, shown: &[(usize, &Advice)]) -> Option<String> {
        let saved =
            self.monthly_cost - self.monthly_cost_after - shown.iter().map(|it| it.1.monthly_saving).sum::<f64>();
        let count = Some((self.advice.len() - shown.len()) as u64).filter(|count| *count > 0)?;
        Some(format!("{} would save {} a month in all.", counted(count, "other change"), saving(saved)))
    }

    /// A header, a row for each of the dearest groups, one for the others and one for all.
    fn bill_rows(&self, most: usize) -> Vec<Vec<String>> {
        let Bill { total, grouped_by, groups } = &self.bill;
        let (shown, others) = groups.split_at(if groups.len() > most + 1 { most } else { groups.len() });
        let rest = (!others.is_empty())
            .then(|| (format!("({} others)", others.len()), others.iter().map(|it| it.split).sum()));
        let rows =
            shown.iter().map(|it| (it.name.to_string(), it.split)).chain(rest).chain([("Total".to_owned(), *total)]);
        let has_column = |column: usize| column != 2 || total.unmeasured > 0.0;
        let row = |name: String, whole: String, parts: [String; 4]| {
            let parts = parts.into_iter().enumerate().filter(|(column, _)| has_column(*column)).map(|(_, part)| part);
            [name, whole].into_iter().chain(parts).collect_vec()
        };
        let header = row(grouped_by.clone(), "A month".to_owned(), PART_TITLES.map(str::to_owned));
        let rows = rows.map(|(name, it)| row(name, dollars(it.total()), it.parts().map(|(_, part)| dollars(part))));
        [header].into_iter().chain(rows).collect()
    }
}

const PART_TITLES: [&str; 4] = ["Used", "Requested, idle", "Not measured", "Never requested"];

/// In whole dollars, so that a column lines up.
pub(crate) fn dollars(amount: f64) -> String {
    format!("${}", plimsoll_sim::figures::count(amount.abs().round() as u64))
}

pub(crate) fn saving(amount: f64) -> String {
    format!("{}{}", if amount.round() < 0.0 { "-" } else { "" }, dollars(amount))
}

/// Sentences, some of which hold for several things.
#[derive(Default)]
pub(crate) struct Caveats {
    sentences: Vec<String>,
    named: BTreeMap<String, BTreeSet<String>>,
}

impl From<Vec<String>> for Caveats {
    fn from(sentences: Vec<String>) -> Self {
        Self { sentences, ..Self::default() }
    }
}

impl Caveats {
    pub(crate) fn add(&mut self, sentence: impl Into<String>) {
        self.sentences.push(sentence.into());
    }

    /// Adds to the things that `clause` holds for.
    pub(crate) fn name(&mut self, clause: &str, thing: impl Display) {
        self.named.entry(clause.to_owned()).or_default().insert(thing.to_string());
    }

    fn into_sentences(self) -> Vec<String> {
        let list = |(clause, things): (String, BTreeSet<String>)| {
            let more = things.len().checked_sub(MOST_NAMED + 1).map(|more| format!(" and {} more", more + 1));
            format!("{clause}: {}{}.", things.iter().take(MOST_NAMED).join(", "), more.unwrap_or_default())
        };
        self.sentences.into_iter().unique().chain(self.named.into_iter().map(list)).collect()
    }
}

/// One pod of a workload, in millicores and bytes.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WorkloadRow {
    subject: String,
    replicas: usize,
    requested: PerResource<f64>,
    advised: PerResource<f64>,
    /// `None` where nothing was measured.
    mean: Option<PerResource<f64>>,
    peak: Option<PerResource<f64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reservation: Option<String>,
    /// The highest use in each of some equal parts of the history.
    #[serde(skip)]
    peaks: Vec<Option<PerResource<f64>>>,
}

impl WorkloadRow {
    pub(crate) fn new(review: &Review<'_>, past: &Past<'_>) -> Self {
        let workload = review.workload;
        let total = |spec: &plimsoll_core::object::PodSpec| {
            PerResource::from_fn(|resource| spec.running_containers().map(|it| requests(it)[resource]).sum())
        };
        // Where the history has only whole pods, each container's bound is the pod's.
        let is_whole = past.containers(workload).iter().any(|(name, _)| name.is_empty());
        let parts = &review.uses[..if is_whole { review.uses.len().min(1) } else { review.uses.len() }];
        let peak = |resource| match resource {
            Resource::Cpu => parts.iter().map(|used| used.most.cpu_peak).sum::<f64>().round(),
            Resource::Memory => parts.iter().map(|used| used.most.memory_peak).sum::<f64>().round(),
        };
        let mean = |resource| review.uses.iter().map(|used| used.mean[resource]).sum::<f64>().round();
        let is_measured = review.uses.iter().any(|used| used.steps > 0);

        let mut peaks = vec![None::<PerResource<f64>>; POINTS];
        for (_, samples) in past.containers(workload) {
            let mut own = [None::<PerResource<f64>>; POINTS];
            for sample in samples {
                let pods = sample.replicas.map_or(workload.pods.len() as f32, f32::from).max(1.0);
                let point = (sample.at - past.start) as usize * POINTS / (past.end - past.start) as usize;
                let highest = own[point].get_or_insert_default();
                highest.cpu = highest.cpu.max(1e3 * f64::from(sample.max_cpu.max(sample.cpu / pods)));
                highest.memory = highest.memory.max(sample.max_memory.max(sample.memory / pods).into());
            }
            for (sum, own) in izip!(&mut peaks, own).filter_map(|(sum, own)| Some((sum, own?))) {
                *sum = Some(PerResource::from_fn(|resource| own[resource] + sum.unwrap_or_default()[resource]));
            }
        }
        Self {
            subject: workload.subject.to_string(),
            replicas: workload.pods.len(),
            requested: total(&workload.spec),
            advised: total(&review.advised),
            mean: is_measured.then(|| PerResource::from_fn(mean)),
            peak: is_measured.then(|| PerResource::from_fn(peak)),
            reservation: review.reservation.clone(),
            peaks,
        }
    }
}
