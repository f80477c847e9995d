//! The pools of devices, and what is taken from each.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::selector::Selectors;
use crate::object::{
    Allocation, Device, DeviceClass, DeviceTaintRule, Kind, Name, Node, Object, PoolId, Reach, ResourceList,
    ResourceSlice,
};
use crate::quantity::Quantity;

/// Starts the name of the extended resource that every class stands for.
const CLASS_RESOURCE: &str = "deviceclass.resource.kubernetes.io/";

/// The extended resource that stands for a class's devices.
pub(crate) fn class_resource(class: &str) -> Name {
    format!("{CLASS_RESOURCE}{class}").into()
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Inventory {
    classes: BTreeMap<Name, Arc<DeviceClass>>,
    pub(super) taint_rules: BTreeMap<Name, Arc<DeviceTaintRule>>,
    slices: FxHashMap<Name, Arc<ResourceSlice>>,
    pub(super) pools: FxHashMap<PoolId, Pool>,
    /// The slices that name a node, and under the empty name the rest. Each list is ordered by pool and name.
    by_node: FxHashMap<Name, Vec<Arc<ResourceSlice>>>,
    pub(super) selectors: Selectors,
    allocations: usize,
}

/// It lasts while it has either slices or allocations, since each can be seen without the other.
#[derive(Clone, Debug, Default)]
pub(super) struct Pool {
    slices: Vec<Arc<ResourceSlice>>,
    /// By device, what each allocation takes; `None` is all of it.
    taken: FxHashMap<Name, SmallVec<[Option<ResourceList>; 1]>>,
    standing: OnceCell<Standing>,
}

/// What a pool's slices say together.
#[derive(Clone, Debug)]
pub(super) struct Standing {
    generation: i64,
    pub is_complete: bool,
    /// A name that two of its devices have, which makes the whole pool unusable.
    pub duplicate: Option<Name>,
}

/// The nodes for which a change may alter the answers.
#[derive(Debug, Default)]
pub(crate) struct Touched {
    pub nodes: SmallVec<[Name; 1]>,
    pub is_everywhere: bool,
}

impl Touched {
    fn add<'a>(&mut self, slices: impl IntoIterator<Item = &'a Arc<ResourceSlice>>) {
        for slice in slices {
            match &slice.reach {
                Reach::Node(node) if self.nodes.last() == Some(node) => {}
                Reach::Node(node) => self.nodes.push(node.clone()),
                _ => self.is_everywhere = true,
            }
        }
    }
}

impl Reach {
    pub(super) fn includes(&self, node: &Node) -> bool {
        match self {
            Self::Node(name) => name == node.name(),
            Self::Selected(term) => term.matches(node),
            Self::Everywhere => true,
        }
    }
}

impl ResourceSlice {
    pub(super) fn reach_of<'a>(&'a self, device: &'a Device) -> &'a Reach {
        device.reach.as_ref().unwrap_or(&self.reach)
    }

    fn filed_under(&self) -> Name {
        if let Reach::Node(node) = &self.reach { node.clone() } else { Name::default() }
    }
}

impl Pool {
    pub(super) fn standing(&self) -> &Standing {
        self.standing.get_or_init(|| {
            let generation = self.slices.iter().map(|slice| slice.generation).max().unwrap_or_default();
            let current = self.slices.iter().filter(|slice| slice.generation == generation);
            let names = current.clone().flat_map(|slice| slice.devices.iter()).map(|device| &device.name);
            let count = current.clone().count();
            let is_complete = current.into_iter().all(|slice| slice.slices_in_pool <= count);
            Standing { generation, is_complete, duplicate: names.duplicates().next().cloned() }
        })
    }

    fn current(&self) -> impl Iterator<Item = &Arc<ResourceSlice>> {
        self.slices.iter().filter(|slice| slice.generation == self.standing().generation)
    }

    pub(super) fn device(&self, name: &str) -> Option<&Device> {
        self.current().flat_map(|slice| slice.devices.iter()).find(|device| device.name == name)
    }

    pub(super) fn taken(&self, device: &Device) -> &[Option<ResourceList>] {
        self.taken.get(&device.name).map_or(&[], |shares| shares)
    }

    /// What the allocations leave of each of a device's capacities; `None` if one of them has the whole device.
    pub(super) fn left(&self, device: &Device) -> Option<SmallVec<[Quantity; 2]>> {
        let mut left: SmallVec<_> = device.capacity.iter().map(|(_, capacity)| capacity.value).collect();
        for share in self.taken(device) {
            let share = share.as_ref().filter(|_| device.shareable)?;
            for (left, (name, _)) in left.iter_mut().zip(&device.capacity) {
                *left = *left - share.get(name).unwrap_or_default();
            }
        }
        Some(left)
    }

    /// By set and name, what each counter has in all and what the allocated devices leave of it.
    pub(super) fn counters(&self) -> BTreeMap<(&Name, &Name), (Quantity, Quantity)> {
        let sets = self.current().flat_map(|slice| &slice.counter_sets);
        let all = sets.flat_map(|it| it.amounts.iter().map(|(name, all)| ((&it.set, name), (all, all))));
        let mut counters: BTreeMap<_, _> = all.collect();
        let devices = self.current().flat_map(|slice| slice.devices.iter());
        for draw in devices.filter(|it| !it.draws.is_empty() && !self.taken(it).is_empty()).flat_map(|it| &it.draws) {
            for (name, amount) in draw.amounts.iter() {
                counters.entry((&draw.set, name)).and_modify(|(_, left)| *left = *left - amount);
            }
        }
        counters
    }
}

impl Inventory {
    pub(crate) fn holds(kind: Kind) -> bool {
        matches!(kind, Kind::DeviceClass | Kind::ResourceSlice | Kind::DeviceTaintRule)
    }

    pub(crate) fn class(&self, name: &str) -> Option<&DeviceClass> {
        self.classes.get(name).map(Arc::as_ref)
    }

    pub(crate) fn has_classes(&self) -> bool {
        !self.classes.is_empty()
    }

    /// The class whose devices stand for an extended resource: of several, the newest.
    pub(crate) fn class_behind(&self, resource: &str) -> Option<&DeviceClass> {
        if let Some(class) = resource.strip_prefix(CLASS_RESOURCE) {
            return self.class(class);
        }
        let named = self.classes.values().filter(|class| class.extended_resource.as_deref() == Some(resource));
        named.rev().max_by_key(|class| class.meta.created).map(Arc::as_ref)
    }

    /// The slices that name this node and are not outdated.
    pub(crate) fn local_slices(&self, node: &str) -> impl Iterator<Item = &ResourceSlice> + use<'_> {
        self.filed(node).map(|(slice, _)| slice)
    }

    pub(crate) fn has_slices(&self) -> bool {
        !self.slices.is_empty()
    }

    /// Whether any devices are not a node's own.
    pub(crate) fn has_remote_slices(&self) -> bool {
        self.by_node.contains_key("")
    }

    /// Whether a driver has published all of its devices for a node.
    pub(crate) fn has_published(&self, driver: &str, node: &str) -> bool {
        let mut pools = self.filed(node).filter(|(slice, _)| slice.pool.driver == driver).peekable();
        pools.peek().is_some() && pools.all(|(_, pool)| pool.standing().is_complete)
    }

    /// At most how many more devices of a class a node can hand out; `None` if one of them is shareable.
    pub(crate) fn free_in_class(&self, class: &DeviceClass, node: &Node) -> Option<usize> {
        let selectors = class.selectors.iter().map(|expression| self.selectors.compiled(expression)).collect_vec();
        let mut free = 0;
        for (slice, pool) in self.around(node) {
            let is_in_class = |index: &usize| selectors.iter().all(|it| it.passes(slice, *index) == Ok(true));
            for device in (0..slice.devices.len()).filter(is_in_class).map(|index| &slice.devices[index]) {
                free += (!device.shareable).then_some(usize::from(pool.taken(device).is_empty()))?;
            }
        }
        Some(free)
    }

    /// The slices of which the node may reach a device, each with its pool.
    pub(super) fn around<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = (&'a ResourceSlice, &'a Pool)> {
        self.filed(node.name()).chain(self.filed("").filter(|(slice, _)| slice.reach.includes(node)))
    }

    pub(super) fn filed(&self, node: &str) -> impl Iterator<Item = (&ResourceSlice, &Pool)> + use<'_> {
        self.by_node.get(node).into_iter().flatten().filter_map(|slice| {
            let pool = self.pools.get(&slice.pool)?;
            (slice.generation == pool.standing().generation).then_some((&**slice, pool))
        })
    }

    /// Whether every device of an allocation that has been counted in exists, and has not been given out too often.
    pub(crate) fn can_honour(&self, allocation: &Allocation) -> bool {
        allocation.devices.iter().filter(|held| !held.admin_access).all(|held| {
            let Some(pool) = self.pools.get(&held.pool) else { return false };
            pool.device(&held.device).is_some_and(|device| {
                let is_drawn_on = |set: &Name| device.draws.iter().any(|draw| draw.set == *set);
                let is_overdrawn =
                    || pool.counters().iter().any(|((set, _), (_, left))| *left < Quantity::ZERO && is_drawn_on(set));
                let has_room = |left: SmallVec<_>| left.iter().all(|left| *left >= Quantity::ZERO);
                pool.left(device).map_or(pool.taken(device).len() == 1, has_room)
                    && (device.draws.is_empty() || !is_overdrawn())
            })
        })
    }

    /// How many allocations are counted in.
    pub(crate) fn allocations(&self) -> usize {
        self.allocations
    }

    /// Counts an allocation in.
    pub(crate) fn take(&mut self, allocation: &Allocation, touched: &mut Touched) {
        self.allocations += 1;
        for held in allocation.devices.iter().filter(|held| !held.admin_access) {
            let pool = self.pools.entry(held.pool.clone()).or_default();
            pool.taken.entry(held.device.clone()).or_default().push(held.share.clone());
            touched.add(&pool.slices);
        }
    }

    /// Counts it out again.
    pub(crate) fn give_back(&mut self, allocation: &Allocation, touched: &mut Touched) {
        self.allocations -= 1;
        for held in allocation.devices.iter().filter(|held| !held.admin_access) {
            self.edit_pool(&held.pool, touched, |pool| {
                let Some(shares) = pool.taken.get_mut(&held.device) else { return };
                if let Some(position) = shares.iter().position(|share| *share == held.share) {
                    shares.swap_remove(position);
                }
                if shares.is_empty() {
                    pool.taken.remove(&held.device);
                }
            });
        }
    }

    pub(crate) fn swap(
        &mut self,
        kind: Kind,
        name: &Name,
        object: Option<Object>,
        touched: &mut Touched,
    ) -> Option<Object> {
        fn swap_in<T: Clone + Into<Object> + TryFrom<Object>>(
            objects: &mut BTreeMap<Name, Arc<T>>,
            name: &Name,
            object: Option<Object>,
        ) -> Option<Object> {
            let previous = match object.and_then(|object| T::try_from(object).ok()) {
                Some(object) => objects.insert(name.clone(), Arc::new(object)),
                None => objects.remove(name),
            };
            previous.map(|object| Arc::unwrap_or_clone(object).into())
        }
        touched.is_everywhere |= kind != Kind::ResourceSlice;
        match kind {
            Kind::DeviceClass => swap_in(&mut self.classes, name, object),
            Kind::DeviceTaintRule => swap_in(&mut self.taint_rules, name, object),
            _ => {
                let previous = self.remove_slice(name, touched);
                if let Some(Object::ResourceSlice(slice)) = object {
                    self.add_slice(Arc::new(slice), touched);
                }
                previous.map(|slice| Arc::unwrap_or_clone(slice).into())
            }
        }
    }

    fn add_slice(&mut self, slice: Arc<ResourceSlice>, touched: &mut Touched) {
        let filed = self.by_node.entry(slice.filed_under()).or_default();
        let position = filed.partition_point(|other| (&other.pool, &other.meta.key) < (&slice.pool, &slice.meta.key));
        filed.insert(position, slice.clone());
        self.edit_pool(&slice.pool, touched, |pool| {
            pool.slices.push(slice.clone());
            pool.standing.take();
        });
        self.slices.insert(slice.meta.key.name.clone(), slice);
    }

    fn remove_slice(&mut self, name: &str, touched: &mut Touched) -> Option<Arc<ResourceSlice>> {
        let slice = self.slices.remove(name)?;
        let filed = self.by_node.entry(slice.filed_under()).or_default();
        filed.retain(|other| !Arc::ptr_eq(other, &slice));
        if filed.is_empty() {
            self.by_node.remove(&slice.filed_under());
        }
        touched.add([&slice]);
        self.edit_pool(&slice.pool, touched, |pool| {
            pool.slices.retain(|other| !Arc::ptr_eq(other, &slice));
            pool.standing.take();
        });
        Some(slice)
    }

    fn edit_pool(&mut self, id: &PoolId, touched: &mut Touched, edit: impl FnOnce(&mut Pool)) {
        let pool = self.pools.entry(id.clone()).or_default();
        edit(pool);
        touched.add(&pool.slices);
        if pool.slices.is_empty() && pool.taken.is_empty() {
            self.pools.remove(id);
        }
    }
}
