//! What each change saves, found by repacking the cluster after each in turn:
//!
//! 1. Nodes that would go today but for a pin.
//! 2. The node autoscaler removes what it can at today's requests.
//! 3. The workloads are resized, and it does so again.
//! 4. The other pins are lifted.
//! 5. Cluster Autoscaler's threshold is raised.
//! 6. Other shapes of machine are allowed.
//!
//! So the savings add up, and each holds given the steps before it.

mod shard;

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use plimsoll_core::cluster::{Cluster, SizedPod};
use plimsoll_core::object::{Meta, Name, Object, ObjectKey, Pod, PodSpec, Resources};
use plimsoll_core::units::{Bytes, HOURS_A_MONTH, Millicores};
use plimsoll_core::workloads::{PerResource, Resource};
use plimsoll_sim::list_price;
use rustc_hash::{FxHashMap, FxHashSet};

use self::shard::Shard;
use crate::Settings;
use crate::fleet::{Autoscaler, Family, Fleet};
use crate::sizing::{Review, requests};
use crate::workloads::Subject;

/// What Cluster Autoscaler's threshold is raised to.
pub(crate) const HIGHER_THRESHOLD: f64 = 0.7;
/// Other shapes are advised only where they save this share, since packing is not exact.
const LEAST_RESHAPING: f64 = 0.05;

/// All for an hour.
#[derive(Default)]
pub(crate) struct Savings {
    /// In the order of the reviews.
    pub workloads: Vec<f64>,
    pub pins: FxHashMap<Name, f64>,
    pub groups: BTreeMap<Subject, GroupSavings>,
}

/// Those of a NodePool, or of groups that are alike.
#[derive(Default)]
pub(crate) struct GroupSavings {
    pub cost: f64,
    /// At today's requests, with the nodes before and after.
    pub consolidation: f64,
    pub nodes: [usize; 2],
    /// Of the resizing of its pods.
    pub resizing: f64,
    pub threshold: f64,
    pub reshaping: f64,
    /// The instance types that it would then have.
    pub shapes: BTreeMap<Name, usize>,
}

pub(crate) fn estimate(
    cluster: &Cluster,
    objects: &[Object],
    fleet: &Fleet,
    reviews: &[Review<'_>],
    monthly_cost: f64,
    settings: &Settings,
) -> Savings {
    let (changes, surroundings) = (Changes::new(reviews), shard::surroundings(objects));
    let mut savings = Savings { workloads: vec![0.0; reviews.len()], ..Savings::default() };
    for family in &fleet.families {
        for nodes in shard::divide(&family.nodes) {
            let mut shard = Shard::new(surroundings.clone(), cluster, fleet, family, &nodes);
            shard.add_pods(nodes.iter().filter_map(|node| changes.absent.get(*node)).flatten().cloned());
            savings.add(shard, family, &changes, settings.scale_down_threshold);
        }
    }
    // A bill above today's nodes is for pods that are not there to be seen, and nothing is claimed of those.
    let repacked = savings.groups.values().map(|group| group.cost).sum::<f64>() * HOURS_A_MONTH;
    savings.scale(if repacked > monthly_cost { monthly_cost / repacked } else { 1.0 });
    savings
}

impl Savings {
    fn add(&mut self, mut shard: Shard<'_>, family: &Family, changes: &Changes<'_>, threshold: f64) {
        let group = self.groups.entry(family.subject.clone()).or_default();
        group.cost += shard.cost();

        self.pins.extend(shard.remove_pinned(threshold));
        group.nodes[0] += shard.nodes();
        group.consolidation += shard.saving_by(|shard| shard.consolidate(threshold));
        group.nodes[1] += shard.nodes();

        let resize = |shard: &mut Shard<'_>, resources: &[Resource]| {
            shard.saving_by(|shard| {
                if shard.resize(changes, resources) {
                    shard.consolidate(threshold);
                }
            })
        };
        let freed = changes.freed(shard.pods());
        let alone = PerResource::from_fn(|resource| resize(&mut shard.clone(), &[resource]));
        let together = resize(&mut shard, &Resource::ALL);
        for (workload, saving) in apportion(together, alone, &freed, shard.price_level()) {
            self.workloads[workload] += saving;
            group.resizing += saving;
        }

        let waste = shard.unpin();
        if !waste.is_empty() {
            let saving = shard.saving_by(|shard| shard.consolidate(threshold));
            let all = waste.iter().map(|(_, waste)| waste).sum::<f64>().max(f64::MIN_POSITIVE);
            self.pins.extend(waste.into_iter().map(|(node, waste)| (node, saving * waste / all)));
        }
        if family.autoscaler == Autoscaler::ClusterAutoscaler && threshold < HIGHER_THRESHOLD {
            group.threshold += shard.saving_by(|shard| shard.consolidate(HIGHER_THRESHOLD));
        }
        // Both sides are packed anew, so that the shapes get no credit for the packing.
        if let Some((reshaped, same)) =
            shard.anew(&family.reshaped).and_then(|it| Some((it, shard.anew(&family.for_sale)?)))
        {
            let saving = same.cost().min(shard.cost()) - reshaped.cost();
            if saving > LEAST_RESHAPING * shard.cost() {
                group.reshaping += saving;
                reshaped.instance_types().for_each(|kind| *group.shapes.entry(kind).or_default() += 1);
            }
        }
    }

    fn scale(&mut self, factor: f64) {
        let groups = self.groups.values_mut();
        let groups =
            groups.flat_map(|it| [&mut it.consolidation, &mut it.resizing, &mut it.threshold, &mut it.reshaping]);
        groups.chain(&mut self.workloads).chain(self.pins.values_mut()).for_each(|saving| *saving *= factor);
    }
}

/// Divides what resizing saves among the workloads that `freed` millicores and bytes.
///
/// Each resource gets the mean of what it saves alone and of what it adds to the other, so one that the nodes have to
/// spare is worth nothing. Growth is charged at the going rate, `price_level` times the list's.
fn apportion(
    saving: f64,
    alone: PerResource<f64>,
    freed: &BTreeMap<usize, PerResource<f64>>,
    price_level: f64,
) -> Vec<(usize, f64)> {
    let price = |of: PerResource<f64>| {
        price_level * list_price(&Resources::new(Millicores(of.cpu as i64), Bytes(of.memory as i64)))
    };
    let growth = |of: &PerResource<f64>| price(PerResource::from_fn(|it| (-of[it]).max(0.0)));
    let grown: f64 = freed.values().map(growth).sum();
    let cut = PerResource::from_fn(|resource| freed.values().map(|of| of[resource].max(0.0)).sum::<f64>());
    if saving <= 0.0 || cut.cpu + cut.memory == 0.0 {
        let charged = freed.iter().filter(|_| grown > 0.0);
        return charged.map(|(&workload, of)| (workload, saving.min(0.0) * growth(of) / grown)).collect();
    }
    let of_cpu = match (cut.cpu > 0.0, cut.memory > 0.0) {
        (true, true) => ((alone.cpu + saving - alone.memory) / (2.0 * saving)).clamp(0.0, 1.0),
        (cuts_cpu, _) => f64::from(cuts_cpu),
    };
    let weights = PerResource { cpu: of_cpu / cut.cpu.max(1.0), memory: (1.0 - of_cpu) / cut.memory.max(1.0) };
    let share = |of: &PerResource<f64>| Resource::ALL.iter().map(|&it| weights[it] * of[it].max(0.0)).sum::<f64>();
    freed.iter().map(|(&workload, of)| (workload, (saving + grown) * share(of) - growth(of))).collect()
}

/// What the reviews mean for each pod.
struct Changes<'a> {
    reviews: &'a [Review<'a>],
    /// The position of each pod's review.
    owners: FxHashMap<ObjectKey, usize>,
    /// The pods that an autoscaler has on average and not just now, each under the node of a sibling.
    absent: FxHashMap<Name, Vec<Pod>>,
    /// The pods that a lower floor does away with.
    dropped: FxHashSet<ObjectKey>,
}

impl<'a> Changes<'a> {
    fn new(reviews: &'a [Review<'a>]) -> Self {
        let (owners, absent, dropped) = Default::default();
        let mut changes = Self { reviews, owners, absent, dropped };
        for (index, review) in reviews.iter().enumerate() {
            let pods = &review.workload.pods;
            changes.owners.extend(pods.iter().map(|pod| (pod.key().clone(), index)));
            let usual = review.mean_replicas.zip(review.workload.scaler.as_ref());
            let usual = usual.map_or(0, |(mean, scaler)| (mean.round() as usize).min(scaler.rules.max as usize));
            let siblings = pods.iter().filter_map(|pod| Some((pod, pod.node.clone()?))).cycle();
            for (number, (like, node)) in (pods.len()..usual).zip(siblings) {
                let key = like.key().sibling(format!("{} ({number})", like.key().name));
                changes.owners.insert(key.clone(), index);
                let pod = Pod { meta: Meta { key, ..like.meta.clone() }, spec: like.spec.clone(), ..Pod::default() };
                changes.absent.entry(node).or_default().push(pod);
            }
            let spare = review.floor.map_or(0, |floor| (floor.from - floor.to) as usize);
            changes.dropped.extend(pods.iter().take(spare).map(|pod| pod.key().clone()));
        }
        changes
    }

    /// A spec with the advised requests of these resources, if that is another.
    fn resized(&self, review: usize, spec: &PodSpec, resources: &[Resource]) -> Option<Arc<PodSpec>> {
        let mut resized = None;
        for ((old, new), &resource) in self.reviews[review].changes().cartesian_product(resources) {
            let index = spec.containers.iter().position(|it| it.name == old.name);
            if let Some(index) = index.filter(|_| requests(old)[resource] != requests(new)[resource]) {
                let list = &mut resized.get_or_insert_with(|| spec.clone()).containers[index].resources.requests;
                list.set(resource.name(), resource.quantity(requests(new)[resource] as i64));
            }
        }
        resized.map(Arc::new)
    }

    /// By review, the millicores and bytes that these pods would request less.
    fn freed<'p>(&self, pods: impl Iterator<Item = &'p Arc<SizedPod>>) -> BTreeMap<usize, PerResource<f64>> {
        let mut freed = BTreeMap::<_, PerResource<f64>>::new();
        for (pod, review) in pods.filter_map(|pod| Some((pod, self.review_of(pod)?))) {
            let after = match self.resized(review, &pod.spec, &Resource::ALL) {
                _ if self.dropped.contains(pod.key()) => Resources::default(),
                Some(spec) => plimsoll_core::object::PodSize::of_spec(&spec).requests,
                None => continue,
            };
            for resource in Resource::ALL {
                let difference = pod.requests().get(resource.name()) - after.get(resource.name());
                freed.entry(review).or_default()[resource] += difference as f64;
            }
        }
        freed
    }

    /// A DaemonSet also has pods on the nodes that an estimate buys.
    fn review_of(&self, pod: &Pod) -> Option<usize> {
        self.owners.get(pod.key()).copied().or_else(|| {
            let (kind, key) = pod.meta.workload()?;
            let subject = Subject::new(kind.api_version(), kind.name(), key);
            self.reviews.binary_search_by(|review| review.workload.subject.cmp(&subject)).ok()
        })
    }
}
