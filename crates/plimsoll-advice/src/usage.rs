//! What a history says of one pod, and whether it says enough to shrink it.

use itertools::Itertools;
use plimsoll_core::object::{Container, WorkloadKind};
use plimsoll_core::workloads::{PerResource, Resource};
use plimsoll_sim::figures::hours;
use plimsoll_sim::trace::history::{self, Containers, History, Sample};
use rustc_hash::FxHashMap;

use crate::Inputs;
use crate::report::Caveats;
use crate::workloads::Workload;

const HOUR: i64 = 3600;
pub(crate) const DAY: i64 = 24 * HOUR;
/// A day or a week, less what an export loses at its ends.
const SHORTEST: i64 = DAY - HOUR;
const WHOLE_WEEK: i64 = 7 * DAY - 2 * HOUR;
/// The share of its time that a container's history may lack, and the same once a whole week is there regardless.
const MOST_MISSING: [f64; 2] = [0.02, 0.1];
/// A history that ended this long before the objects were read says nothing of them.
const STALE_AFTER: i64 = 7 * DAY;
/// Times before 2000 count from the start of their trace.
const FIRST_DATE: i64 = 946_684_800;
/// Kubernetes keeps this much of a workload's name in the names of its pods.
const NAME_KEPT: usize = 58;
/// A step counts as throttled from this share of its periods, or of the limit.
const THROTTLED_PERCENT: u8 = 25;
const AT_LIMIT: f64 = 0.95;

/// The history as a whole.
pub(crate) struct Past<'a> {
    history: &'a History,
    /// Unix seconds.
    pub start: i64,
    pub end: i64,
    moments: Vec<i64>,
    step: i64,
    /// What keeps every workload from shrinking.
    doubt: Option<Doubt>,
    /// How many workloads each name could stand for.
    claimants: FxHashMap<String, usize>,
}

/// Why nothing of a container may shrink.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub(crate) enum Doubt {
    #[display("The history has no usage")]
    Unmeasured,
    #[display("There is less than a day of history")]
    Short,
    #[display("The history has gaps")]
    Gappy,
    #[display("The history has fewer than two runs, or half an hour of them")]
    FewRuns,
    #[display("Two workloads go by one name in the history")]
    Shared,
    /// It holds for all, and has a caveat of its own.
    #[display("The inputs are not enough to go by")]
    General,
}

/// One container's use in one pod, in millicores and bytes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Use {
    pub mean: PerResource<f64>,
    /// What some pod certainly reached. Only this can raise a request.
    pub seen: Levels,
    /// What none can have passed, at the replicas that there are to be. Only this can lower one.
    pub most: Levels,
    pub steps: usize,
    /// Of the steps, since the oldest pod was made.
    pub throttled_share: f64,
    pub recent_kills: u32,
    pub kills: u32,
    pub doubt: Option<Doubt>,
    /// Whether a weekly peak would have shown.
    pub has_week: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Levels {
    /// The 99th percentile.
    pub cpu_high: f64,
    pub cpu_peak: f64,
    pub memory_peak: f64,
}

impl Levels {
    fn of(cpu: &mut [f64], memory_peak: f64) -> Self {
        Self { cpu_high: percentile(cpu, 0.99), cpu_peak: percentile(cpu, 1.0), memory_peak }
    }
}

/// Without the error of the narrower number, which could round a request up by a whole step.
pub(crate) fn millicores(cores: f32) -> f64 {
    (1e5 * f64::from(cores)).round() / 100.0
}

pub(crate) fn percentile(values: &mut [f64], share: f64) -> f64 {
    let Some(last) = values.len().checked_sub(1) else { return 0.0 };
    *values.select_nth_unstable_by((last as f64 * share).ceil() as usize, f64::total_cmp).1
}

/// The names by which a trace may know a workload, the best first.
fn spellings(workload: &Workload) -> impl Iterator<Item = String> {
    let key = &workload.subject.key;
    let cut: String = key.name.chars().take(NAME_KEPT).collect();
    [key.to_string(), key.sibling(cut.trim_end_matches('-')).to_string(), key.name.to_string()].into_iter().dedup()
}

impl<'a> Past<'a> {
    pub(crate) fn new(history: &'a History, workloads: &[Workload], inputs: &Inputs, caveats: &mut Caveats) -> Self {
        let (moments, step) = history.moments();
        let (start, end) = (moments.first().copied().unwrap_or(0), moments.last().map_or(0, |last| last + step));
        let lasting = workloads.iter().filter(|it| it.is_lasting);
        let claimants = lasting.flat_map(spellings).counts().into_iter().collect();
        let mut past = Self { history, start, end, moments, step, doubt: None, claimants };
        past.doubt = (!past.is_usable(inputs, caveats) || inputs.is_incomplete).then_some(Doubt::General);
        past
    }

    fn is_usable(&self, inputs: &Inputs, caveats: &mut Caveats) -> bool {
        const CURE: &str = "Give --prometheus-address or --trace.";
        let (length, time) = (self.end - self.start, |seconds| hours(seconds as f64 / HOUR as f64));
        let age = inputs.moment().filter(|_| self.start > FIRST_DATE).map_or(0, |now| now - self.end);
        let problem = match length {
            0 => format!("There is no usage at all, so no request is judged. {CURE}"),
            _ if inputs.history.workloads.is_empty() => format!(
                "There is no history of usage, only metrics-server's figures of the moment, so nothing is shrunk. {CURE}"
            ),
            ..SHORTEST => format!("The history is short, at {}. Nothing is shrunk on less than a day.", time(length)),
            _ if age > STALE_AFTER => {
                format!("The history is stale: it ended {} before the cluster was read. Nothing is shrunk.", time(age))
            }
            _ => {
                if length < WHOLE_WEEK {
                    caveats.add(format!("The history is short, at {}, and may lack a weekly peak.", time(length)));
                }
                self.note_columns(caveats);
                return true;
            }
        };
        caveats.add(problem);
        false
    }

    fn note_columns(&self, caveats: &mut Caveats) {
        let mut all = self.history.workloads.values().flatten();
        if all.clone().any(|(name, samples)| name.is_empty() || samples[0].replicas.is_none()) {
            caveats.add(
                "The trace lacks the column container or replicas, so sidecars and autoscaled workloads are sized for \
                 the worst case. `plimsoll export-trace --containers` writes both.",
            );
        } else if !all.any(|(_, samples)| samples.iter().any(|sample| sample.max_memory > 0.0)) {
            caveats.add("The trace has only totals, so the pods of one workload are taken to use equal amounts.");
        }
    }

    pub(crate) fn days(&self) -> f64 {
        if self.moments.len() > 1 { (self.end - self.start) as f64 / DAY as f64 } else { 0.0 }
    }

    /// A workload's samples, and whether another's may be among them.
    fn find(&self, workload: &Workload) -> Option<(&'a Containers, bool)> {
        let find = |name: String| Some((self.history.workloads.get(&name)?, self.claimants.get(&name) > Some(&1)));
        spellings(workload).take(if workload.is_lasting { 3 } else { 1 }).find_map(find)
    }

    pub(crate) fn containers(&self, workload: &Workload) -> &'a [(plimsoll_core::object::Name, Vec<Sample>)] {
        self.find(workload).map_or(&[], |(containers, _)| containers)
    }

    /// The mean number of pods, if the history tells.
    pub(crate) fn mean_replicas(&self, workload: &Workload) -> Option<f64> {
        let (_, samples) = self.containers(workload).iter().max_by_key(|(_, samples)| samples.len())?;
        let sum: f64 = samples.iter().map(|sample| sample.replicas.map(f64::from)).sum::<Option<_>>()?;
        Some(sum / if may_pause(workload) { self.moments.len() } else { samples.len() } as f64)
    }

    /// `floor` stands in for its autoscaler's fewest replicas.
    pub(crate) fn measure(&self, workload: &Workload, container: &Container, floor: Option<u32>) -> Use {
        let own = self.find(workload).and_then(|(containers, is_shared)| {
            let (name, samples) = containers.iter().find(|(name, _)| name.is_empty() || *name == container.name)?;
            Some((samples, is_shared, name.is_empty() && workload.spec.running_containers().count() > 1))
        });
        let Some((samples, is_shared, is_whole_pod)) = own else {
            return Use { doubt: self.doubt.or(Some(Doubt::Unmeasured)), ..Use::default() };
        };
        let (replicas, mut used) = (Replicas::new(workload, floor), Use::default());
        let since = workload.pods.first().and_then(|pod| pod.meta.created).map_or(i64::MIN, |at| at.as_second());
        let limit = container.resources.limits.cpu().filter(|limit| limit.0 > 0 && !is_whole_pod);
        let (mut seen, mut most, mut memory) = (Vec::new(), Vec::new(), [0.0_f64; 2]);
        let (mut at_limit, mut throttled, mut recent) = (0, 0, 0);
        for sample in samples.iter().filter(|sample| sample.replicas != Some(0)) {
            let ((fewest, greatest), cpu) = (replicas.during(sample), millicores(sample.cpu));
            let known = sample.replicas.map(f64::from);
            let of_pod = |count: f64| f64::from(sample.max_memory).max(f64::from(sample.memory) / count);
            seen.push(cpu / greatest);
            most.push((cpu / fewest).max(millicores(sample.max_cpu)));
            memory = [memory[0].max(of_pod(greatest)), memory[1].max(of_pod(known.unwrap_or(fewest)))];

            let likely = known.unwrap_or(replicas.now);
            used.mean.cpu += cpu / likely;
            used.mean.memory += f64::from(sample.memory) / likely;
            used.kills += u32::from(sample.kills);
            at_limit += usize::from(limit.is_some_and(|limit| cpu / greatest >= AT_LIMIT * limit.0 as f64));
            if sample.at >= since {
                used.recent_kills += u32::from(sample.kills);
                throttled += usize::from(limit.is_some() && sample.throttled_percent >= THROTTLED_PERCENT);
                recent += 1;
            }
        }
        used.steps = seen.len();
        // An hour of steps, so that a pod's start is not taken for its life.
        let share = |part: usize, whole: usize| if whole >= 12 { part as f64 / whole as f64 } else { 0.0 };
        used.throttled_share = share(at_limit, used.steps).max(share(throttled, recent));
        (used.seen, used.most) = (Levels::of(&mut seen, memory[0]), Levels::of(&mut most, memory[1]));
        let parts = if is_whole_pod { workload.spec.running_containers().count() } else { 1 };
        used.mean = PerResource::from_fn(|resource| used.mean[resource] / (parts * used.steps.max(1)) as f64);
        if is_whole_pod || is_shared {
            (used.seen, used.recent_kills, used.throttled_share) = Default::default();
        }

        let (covered, doubt) = self.cover(workload, samples);
        used.has_week = covered >= WHOLE_WEEK;
        let doubt = doubt.or(is_shared.then_some(Doubt::Shared)).or((used.steps == 0).then_some(Doubt::Unmeasured));
        Use { doubt: self.doubt.or(doubt), ..used }
    }

    /// The seconds for which a container's use is known, and what is wrong with those.
    fn cover(&self, workload: &Workload, samples: &[Sample]) -> (i64, Option<Doubt>) {
        let step = history::step(samples).unwrap_or(self.step);
        let from = workload.created.map_or(self.start, |created| created.clamp(self.start, samples[0].at));
        // Prometheus has nothing for a time at which no pod ran, so then the other workloads vouch for it.
        let covered = match may_pause(workload) {
            true => self.step * self.moments.iter().filter(|at| **at >= from).count() as i64,
            false => step * samples.len() as i64,
        };
        let (covered, expected) = (covered.min(self.end - from), (self.end - from) as f64);
        let running = samples.iter().filter(|sample| sample.replicas != Some(0));
        let runs = 1 + running.clone().tuple_windows().filter(|(a, b)| b.at - a.at > self.step).count();
        let doubt = match covered {
            _ if 1.0 - covered as f64 / expected > MOST_MISSING[usize::from(covered >= WHOLE_WEEK)] => Doubt::Gappy,
            ..SHORTEST => Doubt::Short,
            _ if may_pause(workload) && running.count() as i64 * self.step < HOUR / 2 => Doubt::FewRuns,
            _ if may_pause(workload) && runs < 2 && (samples.len() as i64) * step < SHORTEST => Doubt::FewRuns,
            _ => return (covered, None),
        };
        (covered, Some(doubt))
    }
}

fn may_pause(workload: &Workload) -> bool {
    workload.is(WorkloadKind::CronJob) || workload.scaler.as_ref().is_some_and(|scaler| scaler.rules.min == 0)
}

/// The millicores for each pod that its autoscaler aims at, if nothing else sets the count.
pub(crate) fn cpu_scale_point(workload: &Workload) -> Option<f64> {
    let rules = workload.scaler.as_ref().map(|scaler| &scaler.rules).filter(|rules| !rules.has_other_metrics)?;
    let (resource, point) = workload.scale_point(rules.targets.iter().exactly_one().ok()?)?;
    (resource == Resource::Cpu).then_some(point)
}

/// How many pods a total is divided among.
struct Replicas {
    now: f64,
    /// What the count is kept within from now on.
    bounds: Option<(f64, f64)>,
    scale_point: Option<f64>,
}

impl Replicas {
    fn new(workload: &Workload, floor: Option<u32>) -> Self {
        let now = workload.pods.len().max(1) as f64;
        let bounds = match workload.scaler.as_ref().map(|scaler| &scaler.rules) {
            Some(rules) => Some((floor.unwrap_or(rules.min).max(1).into(), rules.max.into())),
            None => workload.shares_load().then_some((now, now)),
        };
        Self { now, bounds, scale_point: cpu_scale_point(workload) }
    }

    /// The fewest that would share a sample's load from now on, and the most that may have shared it then.
    fn during(&self, sample: &Sample) -> (f64, f64) {
        let known = sample.replicas.map(f64::from);
        let Some((min, max)) = self.bounds else { return (known.unwrap_or(self.now), known.unwrap_or(self.now)) };
        let chosen = self.scale_point.map(|point| (millicores(sample.cpu) / point).ceil().clamp(min, max));
        (known.into_iter().chain(chosen).reduce(f64::min).unwrap_or(min).min(max), known.unwrap_or(max))
    }
}
