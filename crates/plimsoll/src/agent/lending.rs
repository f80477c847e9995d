//! The loop that drives a [`Lender`]: it measures the node and carries out each decision.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use plimsoll_core::headroom::{Confinement, Decision, Lender, Offer, PodUsage, Settings};
use plimsoll_core::object::{Name, Node, Pod, QosClass};
use plimsoll_core::units::{Bytes, Millicores};
use rustc_hash::FxHashMap;
use tokio::sync::watch;

use super::cgroups::{Cgroup, CgroupError, Kubepods};
use super::eviction::Evictor;
use super::flags::{HostArgs, reclaim_options};
use super::meter::{MOMENT, Meter, Sampling};
use super::metrics::Metrics;
use super::topology::PinnedCpus;
use super::view::View;
use super::{Trouble, view};
use crate::live::ApiServer;

const SAMPLE_PERIOD: Duration = Duration::from_secs(5);
/// How often the few things that cannot wait for the next sample are looked at.
const QUICK_CHECK_PERIOD: Duration = Duration::from_millis(250);

pub(super) struct Lending {
    lender: Lender,
    settings: Settings,
    cgroup_root: PathBuf,
    meter: Meter,
    evictor: Evictor,
    metrics: Metrics,
    sample_period: Duration,
    annotation_trouble: Trouble,
    memory_alarm: Option<Bytes>,
    cpu_alarm: Option<Millicores>,
    /// The limits of borrowers whose cgroups the kubelet has yet to make.
    unconfined: Vec<Confinement>,
}

impl Lending {
    pub(super) fn new(lender: Lender, settings: Settings, host: &HostArgs, api: ApiServer, metrics: Metrics) -> Self {
        let sample_period = SAMPLE_PERIOD.min(settings.sync_period.unsigned_abs() / 2);
        Self {
            lender,
            settings,
            cgroup_root: host.cgroup_root.clone(),
            meter: Meter::new(&host.cgroup_root, &host.procfs),
            evictor: Evictor::new(api, metrics.clone()),
            metrics,
            sample_period,
            annotation_trouble: Trouble::new("the node's annotations are ignored"),
            memory_alarm: None,
            cpu_alarm: None,
            unconfined: Vec::new(),
        }
    }

    pub(super) async fn run(
        mut self,
        view: watch::Receiver<View>,
        pinned: watch::Receiver<PinnedCpus>,
        offers: watch::Sender<Offer>,
    ) {
        let mut trouble = Trouble::new("lending nothing");
        // Say so at once, not only when the API server has answered.
        trouble.check(Kubepods::open(&self.cgroup_root));
        let (mut due, mut stepped, mut arrivals) = (Instant::now(), Instant::now(), 0);
        loop {
            tokio::select! {
                () = tokio::time::sleep(QUICK_CHECK_PERIOD) => {}
                eviction = self.evictor.failure() => {
                    self.lender.eviction_failed(&eviction);
                    due = Instant::now();
                }
            }
            let (now, view) = (Instant::now(), view.borrow());
            let Some((node, pods)) = view.complete() else { continue };
            let surge = if now >= stepped + MOMENT { self.surge(now) } else { None };
            if now < due && view.arrivals == arrivals && surge.is_none() && !self.is_short_of_memory() {
                self.confine_newcomers();
                continue;
            }
            (due, stepped, arrivals) = (now + self.sample_period, now, view.arrivals);
            (self.memory_alarm, self.cpu_alarm, self.unconfined) = (None, None, Vec::new());
            let at = Sampling { now, shortest_interval: surge.map_or(self.sample_period / 2, |_| MOMENT) };
            let decision = trouble.check(self.step(at, surge, node, &pods.collect::<Vec<_>>(), &pinned.borrow()));
            self.metrics.record(decision.as_ref());
            offers.send_replace(decision.map(|decision| decision.offer).unwrap_or_default());
        }
    }

    /// The node's CPU use, if it is past the alarm. The kernel gives borrowers a share of a full node whatever their weight,
    /// since it belongs to their QoS class. So only a lower ceiling gives a surging service all of it.
    fn surge(&mut self, now: Instant) -> Option<Millicores> {
        self.cpu_alarm.and_then(|alarm| self.meter.cpu(now).filter(|used| *used > alarm))
    }

    fn is_short_of_memory(&self) -> bool {
        self.memory_alarm.is_some_and(|alarm| self.meter.memory().is_some_and(|(used, _)| used > alarm))
    }

    fn confine_newcomers(&mut self) {
        if !self.unconfined.is_empty()
            && let Ok(kubepods) = Kubepods::open(&self.cgroup_root)
        {
            // The next step meets the same failure, and reports it.
            let _ = confine(&mut self.unconfined, &kubepods.pods());
        }
    }

    fn step(
        &mut self,
        at: Sampling,
        surge: Option<Millicores>,
        node: &Node,
        pods: &[&Pod],
        pinned: &PinnedCpus,
    ) -> Result<Decision, CgroupError> {
        let kubepods = Kubepods::open(&self.cgroup_root)?;
        let cgroups = kubepods.pods();
        if let Some([cpu, memory]) =
            self.annotation_trouble.check(reclaim_options(&self.settings, &node.meta.annotations))
        {
            self.lender.set_reclaim(cpu, memory);
        }

        // Stalls matter only if there is a borrower to take something from, and only for pods that were promised room.
        let (borrowers, others): (Vec<&Pod>, _) =
            pods.iter().partition(|pod| self.settings.names.is_borrower(&pod.spec));
        let protected =
            others.into_iter().filter(|pod| !borrowers.is_empty() && pod.spec.qos_class() != QosClass::BestEffort);
        let protected: Vec<_> = protected.filter_map(|pod| cgroups.get(view::cgroup_uid(pod))).collect();
        let node_usage = self.meter.node(at, surge, &kubepods, &protected);
        let measured = self.meter.pods(at, &cgroups);
        let usage = |pod: &Pod| PodUsage {
            pinned_cpu: pinned.get(pod.key()).copied().unwrap_or_default(),
            ..measured.get(view::cgroup_uid(pod)).copied().unwrap_or_default()
        };

        let decision = self.lender.step(Timestamp::now(), node, &node_usage, pods.iter().map(|&pod| (pod, usage(pod))));
        (self.memory_alarm, self.cpu_alarm) = (decision.memory_alarm, decision.cpu_alarm);
        self.evictor.start(at.now, &decision.evictions);
        self.unconfined = decision.confinements.clone();
        confine(&mut self.unconfined, &cgroups)?;
        Ok(decision)
    }
}

/// Applies every limit whose cgroup exists, even if one fails, and leaves the others in the list.
fn confine(limits: &mut Vec<Confinement>, cgroups: &FxHashMap<Name, Cgroup>) -> Result<(), CgroupError> {
    let present = limits.extract_if(.., |limits| cgroups.contains_key(&limits.uid));
    let outcomes: Vec<_> = present.map(|limits| cgroups[&limits.uid].confine(&limits)).collect();
    outcomes.into_iter().collect()
}
