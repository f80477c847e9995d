//! One node's lending: measurements in; the offer, ceilings and evictions out.

use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;

use super::advisor::{History, is_system};
use super::balance::{Balance, Holding};
use super::division::{LEAST_CPU, LEAST_MEMORY, ceilings};
use super::take_back::TakeBack;
use super::{
    Confinement, Eviction, HeadroomManager, InvalidWindow, NodeUsage, Offer, PodUsage, ReclaimOptions, Settings,
};
use crate::object::per_resource::Resource;
use crate::object::{Name, Node, ObjectKey, Pod, PodSize};
use crate::units::{Bytes, Millicores};

/// What a node should do now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decision {
    /// What to publish.
    pub offer: Offer,
    /// The limits of every borrower.
    pub confinements: Vec<Confinement>,
    /// The borrowers to evict. Report a failure to [`Lender::eviction_failed`].
    pub evictions: Vec<Eviction>,
    /// If the node's [memory use](NodeUsage::memory) passes this, do not wait for the next step.
    pub memory_alarm: Option<Bytes>,
    /// The same for its [CPU use](NodeUsage::cpu) over the last moment.
    pub cpu_alarm: Option<Millicores>,
}

/// Decides what one node lends, to whom, and when it takes it back.
///
/// ```
/// use jiff::{SignedDuration, Timestamp};
/// use plimsoll_core::headroom::{Lender, NodeUsage, Settings};
/// use plimsoll_core::object::{Node, Resources};
/// use plimsoll_core::units::{Bytes, Millicores};
///
/// let size = Resources::new(Millicores(10_000), Bytes::gib(40));
/// let node = Node { capacity: size.clone(), allocatable: size, ..Node::default() };
/// let usage = NodeUsage { cpu: Some(Millicores(500)), memory: Some(Bytes::gib(1)), ..NodeUsage::default() };
///
/// let mut lender = Lender::new(Settings::default())?;
/// let offers = [0, 30, 60, 90].map(|second| {
///     let now = Timestamp::UNIX_EPOCH + SignedDuration::from_secs(second);
///     lender.step(now, &node, &usage, []).offer.cpu
/// });
/// assert_eq!(offers, [0, 0, 0, 8_500].map(Millicores));
/// # Ok::<(), plimsoll_core::headroom::InvalidWindow>(())
/// ```
#[derive(Clone, Debug)]
pub struct Lender {
    settings: Settings,
    cpu: HeadroomManager,
    memory: HeadroomManager,
    histories: FxHashMap<(ObjectKey, Name), History>,
    take_back: TakeBack,
    stepped: Option<Timestamp>,
}

/// A node's books for one step.
struct Books<'a> {
    cpu: Balance<'a>,
    memory: Balance<'a>,
    borrowers: Vec<&'a Pod>,
}

impl Lender {
    /// A lender with no history, which offers nothing until its window has filled.
    pub fn new(settings: Settings) -> Result<Self, InvalidWindow> {
        Ok(Self {
            cpu: HeadroomManager::cpu(settings.sync_period, settings.cpu.window)?,
            memory: HeadroomManager::memory(settings.sync_period, settings.memory.window)?,
            histories: FxHashMap::default(),
            take_back: TakeBack::new(settings.take_back),
            stepped: None,
            settings,
        })
    }

    /// Changes the reclaim options, from the next sync on.
    pub fn set_reclaim(&mut self, cpu: ReclaimOptions, memory: ReclaimOptions) {
        (self.settings.cpu.reclaim, self.settings.memory.reclaim) = (cpu, memory);
    }

    /// Takes one sample of the node and of every pod bound to it, measured or not.
    ///
    /// Call it at least once a sync period; with coarser samples, lengthen that and the windows to match. More frequent
    /// calls make the offer fall, and ceilings and evictions follow, sooner.
    pub fn step<'a>(
        &mut self,
        now: Timestamp,
        node: &Node,
        usage: &NodeUsage,
        pods: impl IntoIterator<Item = (&'a Pod, PodUsage)>,
    ) -> Decision {
        let books = self.keep_books(now, node, usage, pods);
        let offer = self.offer(now, &books, usage);

        self.take_back.forget(now, &books.borrowers);
        self.take_back.relieve_memory(now, &books.memory, usage);
        let cpu_pressure = self.take_back.relieve_cpu(now, &books.cpu, usage);
        for (balance, settings, offered) in
            [(&books.cpu, &self.settings.cpu, offer.cpu.0), (&books.memory, &self.settings.memory, offer.memory.0)]
        {
            let measured = balance.node_used.map(|_| balance.room().max(offered));
            self.take_back.relieve_overcommit(now, balance, if settings.reclaim.enable { measured } else { Some(0) });
        }

        let spare_memory = (books.memory.room() - books.memory.borrowed()).max(LEAST_MEMORY.0);
        Decision {
            offer,
            confinements: self.confine(now, &books, cpu_for_borrowers(&books.cpu, usage, cpu_pressure)),
            evictions: self.take_back.evictions(now, &books.borrowers),
            memory_alarm: usage.memory.filter(|_| !books.borrowers.is_empty()).map(|used| used + Bytes(spare_memory)),
            cpu_alarm: cpu_alarm(&books.cpu),
        }
    }

    /// Notes that an eviction was refused or went unanswered. From the next step on, the borrower is killed and capped.
    pub fn eviction_failed(&mut self, eviction: &Eviction) {
        self.take_back.note_refusal(eviction);
    }

    fn keep_books<'a>(
        &mut self,
        now: Timestamp,
        node: &Node,
        usage: &NodeUsage,
        pods: impl IntoIterator<Item = (&'a Pod, PodUsage)>,
    ) -> Books<'a> {
        let Settings { names, cpu, memory, .. } = &self.settings;
        let mut books = Books {
            cpu: Balance::new(Resource::Cpu, node, cpu, usage.cpu.map(|used| used.0)),
            memory: Balance::new(Resource::Memory, node, memory, usage.memory.map(|used| used.0)),
            borrowers: Vec::new(),
        };
        let elapsed = self.stepped.replace(now).map_or(SignedDuration::ZERO, |last| now.duration_since(last).abs());
        let mut known = std::mem::take(&mut self.histories);
        for (pod, usage) in pods.into_iter().filter(|(pod, _)| !pod.is_finished()) {
            let id = (pod.key().clone(), pod.meta.uid.clone());
            let mut history = known.remove(&id).unwrap_or_default();
            history.record(now, elapsed, cpu.window.time, &usage);
            self.histories.insert(id, history);

            let requests = PodSize::of(pod).requests;
            let borrows = names.is_borrower(&pod.spec);
            books.borrowers.extend(borrows.then_some(pod));
            let used = usage.cpu.unwrap_or_default();
            let holding = Holding {
                request: requests.cpu.0,
                lent: borrows.then(|| requests.get(&names.cpu)),
                used: used.0,
                occupied: used.max(usage.pinned_cpu).0,
                estimate: history.cpu(now, cpu.window.time, requests.cpu, &usage).0,
            };
            books.cpu.add(pod, holding);
            let holding = Holding {
                request: requests.memory.0,
                lent: borrows.then(|| requests.get(&names.memory)),
                used: usage.resident().unwrap_or_default().0,
                occupied: if is_system(pod) { usage.resident() } else { usage.memory }.unwrap_or_default().0,
                estimate: history.memory(now, memory.window.time, pod, requests.memory, &usage).0,
            };
            books.memory.add(pod, holding);
        }
        books
    }

    fn offer(&mut self, now: Timestamp, Books { cpu, memory, .. }: &Books<'_>, usage: &NodeUsage) -> Offer {
        let settings = &self.settings;
        let (cpus, borrowed_cpu) = (Millicores(cpu.capacity), Millicores(cpu.borrowed()));
        let cpu_advice = cpu.headroom(0).map(|pool| match &settings.cpu_utilisation {
            Some(policy) => policy.advise(Millicores(pool), borrowed_cpu, cpus).0,
            None => pool,
        });
        let buffer = (settings.memory_utilisation)
            .map(|policy| policy.buffer(Bytes(memory.capacity), cpus, usage, Bytes(memory.margin())));
        let memory_advice = memory.headroom(buffer.unwrap_or_default().0);

        let cpu = report(&mut self.cpu, now, cpu, cpu_advice, &settings.cpu.reclaim);
        let memory_report = report(&mut self.memory, now, memory, memory_advice, &settings.memory.reclaim);
        Offer {
            cpu: Millicores(cpu.map_or(0, |(amount, _)| amount)),
            memory: Bytes(memory_report.map_or(0, |(amount, _)| amount)),
            expires: cpu.into_iter().chain(memory_report).map(|(_, expires)| expires).min(),
            borrowed_cpu,
            borrowed_memory: Bytes(memory.borrowed()),
        }
    }

    fn confine(&self, now: Timestamp, books: &Books<'_>, cpu_total: i64) -> Vec<Confinement> {
        let [cpu, memory] = [(&books.cpu, cpu_total), (&books.memory, books.memory.room())].map(|(balance, total)| {
            let loans = balance.loans.iter().zip(ceilings(balance, total));
            loans.map(|(loan, ceiling)| (loan.pod.key(), (*loan, ceiling))).collect::<FxHashMap<_, _>>()
        });
        let confine = |pod: &&Pod| {
            let (cpu, memory) = (cpu.get(pod.key()), memory.get(pod.key()));
            let mut limits = Confinement {
                pod: pod.key().clone(),
                uid: pod.meta.uid.clone(),
                cpu: cpu.map(|&(_, ceiling)| Millicores(ceiling)),
                idle: cpu.is_some_and(|(loan, _)| loan.own == 0),
                memory: memory.map(|&(_, ceiling)| Bytes(ceiling)),
                kill: false,
            };
            let held = memory.map_or(0, |(loan, _)| loan.own + loan.used);
            self.take_back.enforce(now, pod, Bytes(held), &mut limits);
            limits
        };
        books.borrowers.iter().map(confine).collect()
    }
}

/// Starved services use less than they want, which overstates the room. Under pressure the borrowers back off by halves.
/// When a surge has filled the node they stop, and the next sample shows what the services really leave.
fn cpu_for_borrowers(cpu: &Balance<'_>, usage: &NodeUsage, is_pressed: bool) -> i64 {
    match usage.surging_cpu {
        Some(used) if used.0 > cpu.capacity - cpu.reserve / 4 => 0,
        _ if is_pressed => cpu.room().min(cpu.borrowed() / 2),
        _ => cpu.room(),
    }
}

/// Borrowers are held out of the reserve, so a node that is half way through it has a surge. There is no hurry if the
/// borrowers have next to nothing to give back.
fn cpu_alarm(cpu: &Balance<'_>) -> Option<Millicores> {
    let least = cpu.loans.len() as i64 * LEAST_CPU.0 + cpu.reserve / 10;
    (cpu.borrowed().max(cpu.room()) > least && !cpu.loans.is_empty())
        .then(|| Millicores(cpu.capacity - cpu.reserve / 2))
}

/// Feeds one resource's advice to its manager. Returns what is on offer, if anything, and until when.
fn report(
    manager: &mut HeadroomManager,
    now: Timestamp,
    balance: &Balance<'_>,
    advice: Option<i64>,
    options: &ReclaimOptions,
) -> Option<(i64, Timestamp)> {
    let advice = advice.map(|amount| balance.resource.quantity(amount));
    manager.poll(now, options, || advice);
    if let Some(advice) = advice {
        manager.cut_to(advice, options);
    }
    Some((manager.allocatable(now).ok()?.units().min(balance.allocatable), manager.expires()?))
}
