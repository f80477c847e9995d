//! The label `plimsoll.dev/sizing`: which HybridScalers it asks for, and how those that exist differ.

mod candidates;

use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use xxhash_rust::xxh64::xxh64;

use super::owners::TargetKey;
use crate::cluster::{Catalog, Cluster};
use crate::event::{Event, Reference};
use crate::object::scaler_spec::{InvalidSpec, Mode, TargetRef};
use crate::object::{Kind, Meta, Name, Object, ObjectKey, Owner};
use candidates::{Candidate, candidates, operator_of};

/// On a workload, its operator's object, its pods or its Namespace. The first of these wins.
pub const SIZING_LABEL: &str = "plimsoll.dev/sizing";
/// Marks a scaler that the label made, and holds the label's value.
pub const MADE_BY_LABEL: &str = "plimsoll.dev/from-label";

const LONGEST_NAME: usize = 253;

/// A kind that controls pods or workloads and that the model does not follow.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OwnerKind {
    /// Such as `apps.kruise.io/v1alpha1`.
    pub api_version: Name,
    /// Such as `CloneSet`.
    pub kind: Name,
}

/// The label's value on each object of one kind that has it.
pub type OwnerLabels = FxHashMap<ObjectKey, Name>;

/// A write to a scaler that the label makes or made.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// Make one.
    Create {
        /// Its target, which also owns it, so that it is collected with that.
        target: Owner,
        /// The label's value.
        value: Name,
        /// What that asks for.
        mode: Mode,
    },
    /// Bring one in line with the label.
    Update {
        /// Which scaler of that name.
        uid: Name,
        /// The label's value.
        value: Name,
        /// What that asks for.
        mode: Mode,
    },
    /// Delete one.
    Delete {
        /// Which scaler of that name.
        uid: Name,
    },
}

/// What is to be done.
#[derive(Debug, Default)]
pub struct Reconciliation {
    /// By the scaler's key.
    pub changes: Vec<(ObjectKey, Change)>,
    /// Each is given once for as long as its cause lasts.
    pub events: Vec<Event>,
    /// The kinds whose labels are needed. Until a kind's are given, its workloads' scalers are left as they are.
    pub owner_kinds: FxHashSet<OwnerKind>,
}

/// Keeps a scaler for each labelled workload that has none.
#[derive(Debug, Default)]
pub struct Reconciler {
    scalers: BTreeMap<ObjectKey, Known>,
    /// `None` for a kind that Plimsoll may not read.
    owner_labels: FxHashMap<OwnerKind, Option<OwnerLabels>>,
    warned: FxHashSet<(Reference, String)>,
}

#[derive(Debug)]
struct Known {
    uid: Name,
    /// `None` if its spec cannot be read.
    spec: Option<(TargetRef, Mode)>,
    /// The label's value, if the label made it.
    made_for: Option<Name>,
}

/// The labels of a workload's owner have not been read yet.
struct Unread;

/// `Ok(None)` is `off`.
fn mode_for(value: &str) -> Result<Option<Mode>, String> {
    match value.to_ascii_lowercase().as_str() {
        "auto" => Ok(Some(Mode::SizeOnly)),
        "recommend" => Ok(Some(Mode::Recommend)),
        "off" => Ok(None),
        _ => Err(format!("{value:?} is not recommend, auto or off, so nothing is sized")),
    }
}

/// Fails for a scaler that was made for an unknown value, so that its status says so.
pub(super) fn check(scaler: &Meta) -> Result<(), InvalidSpec> {
    match scaler.labels.get(MADE_BY_LABEL).map(|value| mode_for(value)) {
        Some(Err(problem)) => Err(InvalidSpec { field: format!("the label {SIZING_LABEL}"), problem }),
        _ => Ok(()),
    }
}

/// The kind is in the name because workloads of two kinds can share one, and because users name scalers after targets.
fn scaler_name(kind: &str, name: &str) -> Name {
    let kind = kind.to_ascii_lowercase();
    if name.len() + 1 + kind.len() <= LONGEST_NAME {
        return format!("{name}-{kind}").into();
    }
    let end = format!("-{:08x}-{kind}", xxh64(name.as_bytes(), 0) as u32);
    let stem = &name[..name.floor_char_boundary(LONGEST_NAME.saturating_sub(end.len()))];
    format!("{}{end}", stem.trim_end_matches('.')).into()
}

fn target_of(Owner { api_version, kind, name, .. }: &Owner) -> TargetRef {
    TargetRef { api_version: api_version.clone(), kind: kind.clone(), name: name.clone() }
}

impl Reconciler {
    /// Takes note of a change to a scaler, and ignores anything else.
    pub fn observe(&mut self, kind: Kind, key: &ObjectKey, object: Option<&Object>) {
        match object {
            Some(Object::HybridScaler(scaler)) => {
                let spec = scaler.spec.as_ref().ok().map(|spec| (spec.target.clone(), spec.mode));
                // A copy that a user saved under another name, or pointed elsewhere, is theirs.
                let is_ours = spec.as_ref().is_some_and(|(it, _)| key.name == scaler_name(&it.kind, &it.name));
                let made_for = scaler.meta.labels.get(MADE_BY_LABEL).filter(|_| is_ours).cloned();
                self.scalers.insert(key.clone(), Known { uid: scaler.meta.uid.clone(), spec, made_for });
            }
            None if kind == Kind::HybridScaler => drop(self.scalers.remove(key)),
            _ => {}
        }
    }

    /// Takes the labels of one of [`Reconciliation::owner_kinds`]; `None` if they may not be read.
    pub fn observe_owners(&mut self, kind: OwnerKind, labels: Option<OwnerLabels>) {
        self.owner_labels.insert(kind, labels);
    }

    /// Makes every kind's labels unread again.
    pub fn forget_owners(&mut self) {
        self.owner_labels.clear();
    }

    /// Compares the scalers with the labels. It asks for a change again until that shows in the scalers.
    pub fn reconcile(&mut self, cluster: &Cluster) -> Reconciliation {
        let users = self.scalers.iter().filter(|(_, scaler)| scaler.made_for.is_none());
        let taken: FxHashSet<_> =
            users.filter_map(|(key, it)| Some(TargetKey::new(&key.namespace, &it.spec.as_ref()?.0))).collect();
        let mut outcome = Reconciliation::default();
        let mut unclaimed: BTreeMap<_, _> = self.scalers.iter().filter(|(_, it)| it.made_for.is_some()).collect();
        let made = self.scalers.iter().filter(|(_, scaler)| scaler.made_for.is_some());
        let sized = made.filter_map(|(key, scaler)| Some((&key.namespace, &scaler.spec.as_ref()?.0)));
        for candidate in candidates(cluster, sized) {
            let Candidate { namespace, target, .. } = &candidate;
            let key = || ObjectKey::new((*namespace).clone(), scaler_name(&target.kind, &target.name));
            let Ok(label) = self.label(cluster.catalog(), &candidate, &mut outcome) else {
                unclaimed.remove(&key());
                continue;
            };
            let Some((value, bearer)) = label else { continue };
            let mode = mode_for(&value).unwrap_or_else(|problem| {
                outcome.warn(&bearer, "InvalidSizingLabel", format!("the label {SIZING_LABEL}: {problem}"));
                Some(Mode::Recommend)
            });
            let is_free = !taken.contains(&TargetKey::new(namespace, &target_of(target)));
            let Some(mode) = mode.filter(|_| is_free) else { continue };
            let key = key();
            match unclaimed.remove(&key) {
                Some(made)
                    if made.made_for.as_ref() == Some(&value) && made.spec.as_ref().is_some_and(|it| it.1 == mode) => {}
                Some(made) => outcome.changes.push((key, Change::Update { uid: made.uid.clone(), value, mode })),
                None if self.scalers.contains_key(&key) => {
                    let note = format!("{} gets no HybridScaler: another has the name {}", target_of(target), key.name);
                    outcome.warn(&bearer, "ScalerNameTaken", note);
                }
                None => outcome.changes.push((key, Change::Create { target: candidate.target, value, mode })),
            }
        }
        let deletions =
            unclaimed.into_iter().map(|(key, made)| (key.clone(), Change::Delete { uid: made.uid.clone() }));
        outcome.changes.extend(deletions);
        self.owner_labels.retain(|kind, _| outcome.owner_kinds.contains(kind));
        let earlier = std::mem::take(&mut self.warned);
        outcome.events.retain(|event| {
            let warning = (event.regarding.clone(), event.note.clone());
            !earlier.contains(&warning) & self.warned.insert(warning)
        });
        outcome
    }

    /// The value that holds for a workload, and the nearest object to its bearer that an event can be about.
    fn label(
        &self,
        catalog: &Catalog,
        candidate: &Candidate,
        outcome: &mut Reconciliation,
    ) -> Result<Option<(Name, Reference)>, Unread> {
        let Some(namespace) = catalog.namespace(candidate.namespace).filter(|it| it.deleted.is_none()) else {
            return Err(Unread);
        };
        let in_namespace = || Reference::new("v1", "Namespace", namespace);
        let nearest = || match candidate.workload {
            Some(workload) => Reference::new(workload.kind.api_version(), workload.kind.name(), &workload.meta),
            None => in_namespace(),
        };
        if let Some(value) = candidate.workload.and_then(|workload| workload.meta.labels.get(SIZING_LABEL)) {
            return Ok(Some((value.clone(), nearest())));
        }
        let mut hidden = None;
        if let Some(owner) = candidate.workload.map_or(Some(&candidate.target), |workload| operator_of(&workload.meta))
        {
            let kind = OwnerKind { api_version: owner.api_version.clone(), kind: owner.kind.clone() };
            let labels = self.owner_labels.get(&kind);
            outcome.owner_kinds.insert(kind);
            match labels.ok_or(Unread)? {
                Some(labels) => {
                    // An owner can also be cluster-scoped.
                    let keys = [candidate.namespace.as_str(), ""].map(|it| ObjectKey::new(it, owner.name.clone()));
                    if let Some(value) = keys.iter().find_map(|key| labels.get(key)) {
                        return Ok(Some((value.clone(), nearest())));
                    }
                }
                None => hidden = Some(owner),
            }
        }
        if let Some(value) = candidate.pod_labels.and_then(|labels| labels.get(SIZING_LABEL)) {
            return Ok(Some((value.clone(), nearest())));
        }
        let value = namespace.labels.get(SIZING_LABEL);
        if let Some(Owner { api_version, kind, .. }) = hidden.filter(|_| value.is_some()) {
            let note = format!(
                "Plimsoll may not list {kind} in {api_version}, so a label on one is not seen. Label its pods, or add the \
                 kind to the chart's workloads.owners"
            );
            outcome.warn(&in_namespace(), "OwnerNotReadable", note);
        }
        Ok(value.map(|value| (value.clone(), in_namespace())))
    }
}

impl Reconciliation {
    fn warn(&mut self, regarding: &Reference, reason: &'static str, note: String) {
        self.events.push(Event::warning(regarding.clone(), reason, "Sizing", note));
    }
}
