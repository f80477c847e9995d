//! Node groups and their machines.

use plimsoll_core::engine::Input;
use plimsoll_core::nodes::{GROUP_LABEL, Instance, InstanceState, Inventory, NodeGroup};
use plimsoll_core::object::{HOSTNAME_LABEL, Kind, Node, ObjectKey};

use super::agenda::Event;
use super::{Cluster, MachineId, PodId, Refusal};
use crate::catalogue;
use crate::shape::Envelope;
use crate::trace::Usage;

pub(crate) const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

pub(crate) struct Machine {
    pub(crate) node: Node,
    /// Its index among the scenario's groups.
    pub(crate) group: Option<usize>,
    pub(crate) registered: bool,
    pub(crate) pods: Vec<PodId>,
    pub(crate) allocatable: Usage,
    /// The ceiling that the node's agent has put on all its borrowers together.
    pub(super) borrowable_cores: f64,
    pub(crate) hourly_price: f64,
    /// Whether the cloud has said that it is taking the machine back.
    pub(crate) is_interrupted: bool,
    pub(super) resize_due: bool,
    pub(super) ticket: u64,
}

impl Machine {
    /// Whether an annotation keeps it.
    pub(crate) fn is_pinned(&self) -> bool {
        let keys = ["cluster-autoscaler.kubernetes.io/scale-down-disabled", DO_NOT_DISRUPT];
        keys.iter().any(|key| self.node.meta.annotations.has(key, "true"))
    }

    /// What the system keeps for itself, and is taken to use.
    pub(crate) fn reserved(&self) -> Usage {
        (Usage::from(&self.node.capacity) - self.allocatable).max(Usage::default())
    }
}

impl Cluster<'_> {
    /// Starts with the scenario's own nodes, and with every group at its minimum.
    pub(super) fn install_machines(&mut self) {
        let scenario = self.scenario;
        for (node, group) in &scenario.nodes {
            let machine = self.add_machine(node.clone(), *group);
            self.register(machine);
        }
        for (index, group) in scenario.groups.iter().enumerate() {
            for _ in self.group_size(index)..group.min_size {
                let machine = self.add_member(index);
                self.register(machine);
            }
        }
    }

    pub(crate) fn group_size(&self, group: usize) -> u32 {
        self.machines.iter().filter(|(_, it)| it.group == Some(group) && !it.is_interrupted).count() as u32
    }

    /// How many more machines a group's maximum and its pool's limits allow.
    pub(crate) fn room(&self, index: usize) -> u32 {
        let (groups, group) = (&self.scenario.groups, &self.scenario.groups[index]);
        let in_pool = group.pool.as_ref().map_or(u32::MAX, |pool| {
            let members =
                self.machines.iter().filter(|(_, it)| it.group.is_some_and(|it| groups[it].pool == group.pool));
            pool.room_for(&catalogue::template(group).capacity, members.map(|(_, machine)| &machine.node.capacity))
        });
        group.max_size.saturating_sub(self.group_size(index)).min(in_pool)
    }

    pub(crate) fn order(&mut self, group: usize, count: u32) -> Result<(), Refusal> {
        (0..count).try_for_each(|_| self.order_one(group).map(drop))
    }

    /// A machine is paid for from this moment, and takes its time to boot.
    pub(crate) fn order_one(&mut self, group: usize) -> Result<MachineId, Refusal> {
        let elapsed = self.now.duration_since(self.period.start);
        let id = &self.scenario.groups[group].id;
        let is_short = self.scenario.options.sold_out.iter().any(|it| it.concerns(id) && it.covers(elapsed));
        if is_short || self.is_reclaiming(group) || self.room(group) == 0 {
            return Err(Refusal::SoldOut);
        }
        let (machine, booted) = (self.add_member(group), self.after_about(self.scenario.options.node_boot));
        self.agenda.add(booted, Event::Booted { machine, ticket: self.machines[machine].ticket });
        Ok(machine)
    }

    fn add_member(&mut self, index: usize) -> MachineId {
        let group = &self.scenario.groups[index];
        let mut node = catalogue::template(group).clone();
        let name = format!("{}-n{}", group.id.replace('/', "-"), self.next_serial());
        node.meta.labels = node.meta.labels.with(HOSTNAME_LABEL, &name);
        if group.pool.is_none() {
            node.meta.labels = node.meta.labels.with(GROUP_LABEL, group.id.clone());
        }
        node.meta.key = ObjectKey::global(name);
        self.add_machine(node, Some(index))
    }

    fn add_machine(&mut self, mut node: Node, group: Option<usize>) -> MachineId {
        let (name, ticket) = (node.name().clone(), self.next_serial());
        (node.provider_id, node.meta.uid) = (name.clone(), ticket.to_string().into());
        let price = group.and_then(|group| self.scenario.groups[group].hourly_price);
        let machine = Machine {
            group,
            registered: false,
            pods: Vec::new(),
            allocatable: Usage::from(&node.allocatable),
            borrowable_cores: f64::INFINITY,
            hourly_price: price.unwrap_or_else(|| catalogue::price(&node, &self.scenario.options.node_prices)),
            is_interrupted: false,
            resize_due: false,
            ticket,
            node,
        };
        self.ledger.count_machine(self.now, &machine, 1.0);
        self.machines_changed = true;
        let id = self.machines.insert(machine);
        self.machines_by_name.insert(name, id);
        id
    }

    pub(super) fn boot(&mut self, machine: MachineId, ticket: u64) {
        if self.machines.get(machine).is_some_and(|found| found.ticket == ticket) {
            self.register(machine);
        }
    }

    /// The node appears, ready, and its DaemonSet pods take their room before any other can.
    fn register(&mut self, machine: MachineId) {
        let now = Some(self.now);
        (self.machines[machine].registered, self.machines_changed) = (true, true);
        self.edit_node(machine, |node| (node.ready, node.ready_changed, node.meta.created) = (true, now, now));
        for app in self.daemons.clone() {
            let pod = self.apps[app].workload.daemon_pod(&self.machines[machine].node);
            if let Some(pod) = pod.filter(|pod| self.admits(machine, Envelope::of(&pod.spec).request)) {
                let pod = self.create_pod(app, pod);
                self.bind(pod, machine).expect("a new pod is unbound");
            }
        }
    }

    /// Changes a registered node's taints, annotations or extended resources.
    pub(crate) fn edit_node(&mut self, machine: MachineId, edit: impl FnOnce(&mut Node)) {
        edit(&mut self.machines[machine].node);
        self.publish(self.machines[machine].node.clone());
    }

    pub(crate) fn cap_borrowers(&mut self, machine: MachineId, cores: f64) {
        if std::mem::replace(&mut self.machines[machine].borrowable_cores, cores) != cores {
            self.disturbed_machines.insert(machine);
        }
    }

    /// Whatever still runs there, DaemonSet pods apart, counts as evicted.
    pub(crate) fn delete_machine(&mut self, id: MachineId) {
        for pod in self.machines[id].pods.clone() {
            self.preempt(pod);
            self.remove_pod(pod);
        }
        let machine = self.machines.remove(id);
        self.machines_by_name.remove(machine.node.name());
        self.ledger.count_machine(self.now, &machine, -1.0);
        self.machines_changed = true;
        if machine.registered {
            self.changes.push_back(Input::Remove(Kind::Node, machine.node.meta.key));
        }
    }

    /// What the provider reports.
    pub(crate) fn inventory(&self) -> Inventory {
        let mut groups: Vec<NodeGroup> = self.scenario.groups.clone();
        for (_, machine) in &self.machines {
            let Some(group) = machine.group.map(|group| &mut groups[group]) else { continue };
            let name = machine.node.name();
            let node = machine.registered.then(|| name.clone());
            let state = if machine.is_interrupted { InstanceState::Deleting } else { InstanceState::Alive };
            group.instances.push(Instance { id: name.clone(), node, state });
            group.target_size += u32::from(!machine.is_interrupted);
        }
        Inventory { groups, ..Inventory::default() }
    }
}
