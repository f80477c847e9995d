//! Sizing beside an autoscaler that sets replicas.
//!
//! A utilisation target is a share of the request, so a smaller request would call for more pods. It is rewritten as
//! the amount that it stands for today. That change alters nothing by itself, so it is safe to apply first, and it
//! holds while pods of both sizes run.

use itertools::{Itertools, izip};
use plimsoll_core::object::PodSpec;
use plimsoll_core::quantity::Quantity;
use plimsoll_core::workloads::standing::Need;
use plimsoll_core::workloads::{Resource, ResourceTarget};

use super::{LEAST_CUT, MARGIN, requests};
use crate::usage::{Past, Use, cpu_scale_point, millicores, percentile};
use crate::workloads::{Workload, watches};

/// Below this many millicores, a pod's own upkeep would add replicas.
const LEAST_SCALE_POINT: f64 = 100.0;
/// One for each zone.
const LEAST_FLOOR: u32 = 3;

/// A target as an amount for each pod.
#[derive(Clone, Debug)]
pub(crate) struct NewTarget {
    pub old: ResourceTarget,
    pub resource: Resource,
    /// In millicores or bytes, before and after.
    pub points: [f64; 2],
}

impl NewTarget {
    pub(crate) fn amount(&self) -> Quantity {
        let unit = self.resource.unit();
        self.resource.quantity(((self.points[1] / unit as f64).round() as i64).max(1) * unit)
    }

    pub(super) fn is_lowered(&self) -> bool {
        self.points[1] < self.points[0]
    }

    pub(super) fn is_needed(&self, old: &PodSpec, new: &PodSpec) -> bool {
        let mut watched = old.containers.iter().zip(&new.containers).filter(|(it, _)| watches(&self.old, &it.name));
        (self.old.utilization.is_some() || self.is_lowered())
            && watched.any(|(old, new)| requests(old)[self.resource] != requests(new)[self.resource])
    }
}

/// Keeps the watched requests above the use at which a pod is added. Returns the targets that go with those requests,
/// and whether any had to stay as it is because its target cannot be changed.
pub(super) fn fit(workload: &Workload, uses: &[Use], needs: &mut [Need]) -> (Vec<NewTarget>, bool) {
    let Some(rules) = workload.scaler.as_ref().map(|scaler| &scaler.rules) else { return (Vec::new(), false) };
    let (mut targets, mut is_held) = (Vec::new(), false);
    for target in &rules.targets {
        let Some(resource) = Resource::ALL.into_iter().find(|it| target.resource == it.name()) else { continue };
        let all = izip!(workload.spec.running_containers(), uses, &mut *needs);
        let mut watched = all.filter(|(container, ..)| watches(target, &container.name)).collect_vec();
        let point = workload.scale_point(target).filter(|_| rules.is_editable || target.utilization.is_none());
        let Some((_, point)) = point else {
            for (_, _, need) in watched {
                is_held |= std::mem::take(&mut need.request[resource]) > 0.0;
            }
            continue;
        };

        // A workload that never leaves its floor is far below its target, and its request would be too.
        let peak = (MARGIN * watched.iter().map(|(_, used, _)| used.most.cpu_peak).sum::<f64>() / 10.0).ceil() * 10.0;
        let may_lower = rules.is_editable && resource == Resource::Cpu && uses.iter().all(|it| it.doubt.is_none());
        let lowered = Some(peak.max(LEAST_SCALE_POINT)).filter(|it| may_lower && *it <= (1.0 - LEAST_CUT) * point);
        let new_point = lowered.unwrap_or(point);

        let size =
            |present: f64, need: &Need| if need.request[resource] > 0.0 { need.request[resource] } else { present };
        let total: f64 = watched.iter().map(|(it, _, need)| size(requests(it)[resource], need)).sum();
        let mut lacking = MARGIN * new_point - total;
        watched.sort_by(|a, b| requests(b.0)[resource].total_cmp(&requests(a.0)[resource]));
        for (container, _, need) in watched.into_iter().filter(|(.., need)| need.request[resource] > 0.0) {
            let back = lacking.min(requests(container)[resource] - need.request[resource]).max(0.0);
            need.request[resource] += back;
            lacking -= back;
        }
        targets.push(NewTarget { old: target.clone(), resource, points: [point, new_point] });
    }
    (targets, is_held)
}

/// A lower `minReplicas`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Floor {
    pub from: u32,
    pub to: u32,
    /// Of the time.
    pub share_at_floor: f64,
}

impl Floor {
    /// For a workload that nearly always sits at a floor of which a quarter is spare even when it is busy.
    pub(super) fn of(workload: &Workload, past: &Past<'_>) -> Option<Self> {
        let (rules, point) = (&workload.scaler.as_ref()?.rules, cpu_scale_point(workload)?);
        let series = past.containers(workload).iter().map(|(_, samples)| samples);
        let longest = series.clone().max_by_key(|samples| samples.len())?;
        let at_floor = longest.iter().filter(|sample| sample.replicas.map(u32::from) == Some(rules.min)).count();
        let share_at_floor = at_floor as f64 / longest.len() as f64;
        let busy = |samples: &Vec<plimsoll_sim::trace::history::Sample>| {
            percentile(&mut samples.iter().map(|sample| millicores(sample.cpu)).collect_vec(), 0.95)
        };
        let to = ((series.map(busy).sum::<f64>() / point).ceil() as u32).max(LEAST_FLOOR);
        (rules.is_editable && share_at_floor >= 0.9 && f64::from(to) <= 0.75 * f64::from(rules.min)).then_some(Self {
            from: rules.min,
            to,
            share_at_floor,
        })
    }
}
