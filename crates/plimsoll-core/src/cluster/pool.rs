//! Keeps one copy of the parts that many pods have in common.

use rustc_hash::FxHashSet;
use std::{hash::Hash, sync::Arc};

use super::SizedPod;
use crate::object::{Name, NodeConstraints, Owner, Pod, PodSize, PodSpec, PodTemplate};

#[derive(Clone, Debug, Default)]
pub(super) struct Pools {
    specs: Pool<PodSpec>,
    constraints: Pool<NodeConstraints>,
    labels: Pool<[(Name, Name)]>,
    owners: Pool<Owner>,
    sizes: Pool<PodSize>,
}

impl Pools {
    pub(super) fn share_pod(&mut self, mut pod: Pod) -> SizedPod {
        self.share_spec(&mut pod.spec);
        self.labels.share(&mut pod.meta.labels.0);
        self.labels.share(&mut pod.meta.annotations.0);
        if let Some(owner) = &mut pod.meta.controller {
            self.owners.share(owner);
        }
        let mut size = Arc::new(PodSize::of(&pod));
        self.sizes.share(&mut size);
        SizedPod { pod, size, is_placeholder: false }
    }

    pub(super) fn share_template(&mut self, template: &mut PodTemplate) {
        self.share_spec(&mut template.spec);
        self.labels.share(&mut template.labels.0);
    }

    fn share_spec(&mut self, spec: &mut Arc<PodSpec>) {
        if let Some(unshared) = Arc::get_mut(spec) {
            self.constraints.share(&mut unshared.nodes);
        }
        self.specs.share(spec);
    }
}

#[derive(Debug)]
struct Pool<T: ?Sized> {
    values: FxHashSet<Arc<T>>,
    sweep_at: usize,
}

impl<T: ?Sized> Default for Pool<T> {
    fn default() -> Self {
        Self { values: FxHashSet::default(), sweep_at: 0 }
    }
}

/// A copy starts empty: two pools that held each other's values would never see one fall out of use.
impl<T: ?Sized> Clone for Pool<T> {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl<T: ?Sized + Eq + Hash> Pool<T> {
    fn share(&mut self, value: &mut Arc<T>) {
        if let Some(known) = self.values.get(value) {
            *value = known.clone();
            return;
        }
        // New values never stop arriving. Sweeping after each quarter of growth costs a constant for each of them.
        if self.values.len() >= self.sweep_at {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.sweep_at = self.values.len() + self.values.len() / 4 + 64;
        }
        self.values.insert(value.clone());
    }
}
