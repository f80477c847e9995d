//! An HPA for each service that can scale out, and a VPA for each of the others.

use std::sync::Arc;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use plimsoll_core::object::{Phase, PodSpec, Resize};
use plimsoll_core::units::Millicores;
use rustc_hash::FxHashMap;

use crate::baseline::hpa::{self, Behavior, Census, Stabilizer};
use crate::baseline::vpa::{self, Recommendation, Recommender, Size};
use crate::cluster::{AppId, Cluster, PodId, Replica, Role, Stage};
use crate::outcome::{Thresholds, VpaMode};
use crate::scenario::{Scenario, Service};
use crate::shape::{self, Limits, Resizing};
use crate::trace::Usage;

/// The VPA evicts a pod whose resize has waited this long for room, or this long to be applied.
const LONGEST_DEFERRAL: SignedDuration = SignedDuration::from_mins(5);
const LONGEST_RESIZE: SignedDuration = SignedDuration::from_hours(1);
/// How long a workload is watched before it is sized once, or half of the load's time if that is less.
const WATCHED_FOR: SignedDuration = SignedDuration::from_hours(24);

pub(super) struct PodAutoscalers {
    thresholds: Thresholds,
    /// The VPA's mode is `InPlaceOrRecreate`, and otherwise `Recreate`.
    in_place: bool,
    /// By service, whether it is theirs to scale.
    scales: Vec<bool>,
    any_scales_out: bool,
    horizontal: FxHashMap<AppId, Stabilizer>,
    vertical: FxHashMap<AppId, Recommender>,
    vertical_round: Timestamp,
    watched_for: SignedDuration,
}

impl PodAutoscalers {
    pub(super) fn new(scenario: &Scenario, thresholds: Thresholds, in_place: bool) -> Self {
        let any_scales_out = scenario.services.iter().any(|service| service.scales_out);
        let (horizontal, vertical) = Default::default();
        let watched_for = WATCHED_FOR.min(scenario.duration() / 2);
        let (scales, vertical_round) = (vec![true; scenario.services.len()], Timestamp::MIN);
        Self { thresholds, in_place, scales, any_scales_out, horizontal, vertical, vertical_round, watched_for }
    }

    /// Only the HPAs of the manifests, less those that a HybridScaler there replaces. `None` if that leaves none.
    pub(super) fn beside_plimsoll(scenario: &Scenario, thresholds: Thresholds) -> Option<Self> {
        let scaled = scenario.scaled();
        let keeps_hpa = |service: &Service| service.hpa.is_some() && !scaled.contains(&service.initial.meta.key);
        let scales = scenario.services.iter().map(keeps_hpa).collect_vec();
        scales.contains(&true).then(|| Self { scales, ..Self::new(scenario, thresholds, true) })
    }

    /// The HPAs and VPAs of the manifests, and no others.
    pub(super) fn as_given(scenario: &Scenario, thresholds: Thresholds) -> Option<Self> {
        let has_one = |it: &Service| if it.scales_out { it.hpa.is_some() } else { it.recorded.has_vpa };
        let scales = scenario.services.iter().map(has_one).collect_vec();
        scales.contains(&true).then(|| Self { scales, ..Self::new(scenario, thresholds, false) })
    }

    /// Call after each scrape, whose period is the HPA's.
    pub(super) fn step(&mut self, cluster: &mut Cluster<'_>) {
        let vertical_is_due = cluster.now >= self.vertical_round + vpa::PERIOD;
        if !vertical_is_due && !self.any_scales_out {
            return;
        }
        for app in cluster.services.iter().copied().collect_vec() {
            let Role::Service(service) = cluster.apps[app].role else { continue };
            let (is_theirs, service) = (self.scales[service], &cluster.scenario.services[service]);
            if is_theirs && service.scales_out {
                self.scale_out(cluster, app, service);
            } else if is_theirs && vertical_is_due {
                self.scale_up(cluster, app, service.load.start());
            }
        }
        if vertical_is_due {
            self.vertical_round = cluster.now;
        }
    }

    fn scale_out(&mut self, cluster: &mut Cluster<'_>, app: AppId, service: &Service) {
        // The sweep moves a service's own target as far as it moves the default one.
        let (swept, usual) = (self.thresholds.hpa_target_percent, cluster.scenario.options.hpa_target_percent);
        let own = service.hpa.as_ref().map_or(usual, |hpa| hpa.target_percent);
        let (target, (min, max)) = (own.saturating_add(swept).saturating_sub(usual).max(1), service.replica_bounds());
        let (mut census, mut cores) = (Census::default(), 0.0);
        for pod in live_pods(cluster, app).map(|(_, pod)| pod) {
            census.request = service.hpa.as_ref().and_then(|hpa| hpa.amount).unwrap_or(pod.envelope.request.cpu());
            match pod.reported {
                _ if pod.object.status.phase == Phase::Pending => census.unready += 1,
                None => census.missing += 1,
                Some(usage) => (census.ready, cores) = (census.ready + 1, cores + usage.cpu_cores),
            }
        }
        census.usage = Millicores::from_cores(cores);
        let (now, current) = (cluster.now, cluster.apps[app].workload.replicas);
        let Some(proposal) = hpa::propose(current, target, census) else { return };
        let start = || Stabilizer::new(now, current, min..=max, Behavior::Absent);
        let replicas = self.horizontal.entry(app).or_insert_with(start).settle(now, current, proposal);
        if replicas != current {
            cluster.scale(app, replicas);
        }
    }

    fn scale_up(&mut self, cluster: &mut Cluster<'_>, app: AppId, began: Timestamp) {
        let recommendation = match (self.thresholds.vpa_mode, cluster.apps[app].admitted) {
            (VpaMode::Off, _) => None,
            (VpaMode::Once, Some(Resizing { request, .. })) => Some(Recommendation::exactly(size_of(request))),
            (VpaMode::Once, None) => self.recommend(cluster, app).filter(|_| cluster.now >= began + self.watched_for),
            _ => self.recommend(cluster, app),
        };
        let Some(mut recommendation) = recommendation else { return };
        let limits =
            if self.thresholds.vpa_mode == VpaMode::RequestsAndLimits { Limits::InRatio } else { Limits::Kept };
        if let Some((_, pod)) = live_pods(cluster, app).next().filter(|_| limits == Limits::Kept) {
            recommendation = recommendation.at_most(size_of(pod.envelope.limit));
        }
        let Size { cpu, memory } = recommendation.target;
        let target = Resizing { request: Usage { cpu_cores: cpu.cores(), memory_bytes: memory.0 as f64 }, limits };
        cluster.apps[app].admitted = Some(target);

        let outdated = live_pods(cluster, app)
            .filter_map(|(id, pod)| Some((id, self.update_for(pod, cluster.now, &recommendation, target)?)));
        for (pod, update) in outdated.collect_vec() {
            // At most half of the replicas are down at once, or one if there is only one.
            let replicas = cluster.apps[app].workload.replicas as usize;
            let running = live_pods(cluster, app).filter(|(_, pod)| pod.object.status.phase == Phase::Running).count();
            let is_spare = running + (replicas / 2).max(1) > replicas;
            match update {
                Update::Resize(spec) => cluster.resize(pod, spec),
                // A refusal is tried again in the next round.
                Update::Evict if is_spare || cluster.pods[pod].object.status.phase == Phase::Pending => {
                    _ = cluster.evict(pod)
                }
                Update::Evict => {}
            }
        }
    }

    fn recommend(&mut self, cluster: &Cluster<'_>, app: AppId) -> Option<Recommendation> {
        let settings =
            vpa::Settings { cpu_percentile: self.thresholds.vpa_cpu_percentile, margin: self.thresholds.vpa_margin };
        let recommender = self.vertical.entry(app).or_insert_with(|| Recommender::new(settings));
        for (_, pod) in live_pods(cluster, app) {
            if let Some(usage) = pod.reported {
                recommender.record_cpu(cluster.now, usage.cpu());
                recommender.record_memory(cluster.now, usage.memory());
            }
            if let Some(kill) = pod.last_kill.filter(|kill| kill.at > self.vertical_round) {
                recommender.record_oom_kill(cluster.now, kill.request.memory());
            }
        }
        recommender.recommend()
    }

    fn update_for(
        &self,
        pod: &Replica,
        now: Timestamp,
        recommendation: &Recommendation,
        target: Resizing,
    ) -> Option<Update> {
        if pod.is_resizing() {
            let patience = match pod.object.status.resize? {
                Resize::Infeasible => SignedDuration::ZERO,
                Resize::Deferred => LONGEST_DEFERRAL,
                Resize::InProgress => LONGEST_RESIZE,
            };
            return (now.duration_since(pod.resize_asked) >= patience).then_some(Update::Evict);
        }
        let request = size_of(pod.envelope.request);
        let age = pod.object.status.started.map_or(SignedDuration::ZERO, |started| now.duration_since(started));
        let is_outdated = recommendation.calls_for_update(request, age, pod.last_kill.is_some_and(|kill| kill.quick));
        let resized =
            is_outdated.then(|| shape::resized(&pod.object.spec, target)).filter(|it| *it != pod.object.spec)?;
        // The API server refuses a resize that would change the QoS class.
        let keeps_class = shape::Envelope::of(&resized).is_guaranteed() == pod.envelope.is_guaranteed();
        Some(if self.in_place && keeps_class && pod.stage != Stage::Unbound {
            Update::Resize(resized)
        } else {
            Update::Evict
        })
    }
}

enum Update {
    Resize(Arc<PodSpec>),
    Evict,
}

fn size_of(amounts: Usage) -> Size {
    Size { cpu: Millicores((amounts.cpu_cores * 1e3).round() as i64), memory: amounts.memory() }
}

fn live_pods<'a>(cluster: &'a Cluster<'_>, app: AppId) -> impl Iterator<Item = (PodId, &'a Replica)> {
    let pods = cluster.apps[app].pods.iter().map(|&pod| (pod, &cluster.pods[pod]));
    pods.filter(|(_, pod)| pod.stage != Stage::Terminating)
}
