//! A review as an entry of the list: what to do, why, and how risky it is.

use itertools::{Itertools, izip};
use plimsoll_core::object::{Container, QosClass, ResourceList, WorkloadKind};
use plimsoll_core::units::Bytes;
use plimsoll_core::workloads::Resource;
use plimsoll_sim::figures::{counted, hours};

use super::{MIB, Review, requests};
use crate::patch;
use crate::report::{Advice, Caveats, Kind, Risk, Size};

/// Millicores or bytes, as people read them.
pub(crate) fn amount(resource: Resource, amount: f64) -> String {
    match resource {
        Resource::Cpu => format!("{amount:.0}m"),
        Resource::Memory if amount >= 10240.0 * MIB => format!("{:.1}Gi", amount / 1024.0 / MIB),
        Resource::Memory => format!("{:.0}Mi", amount / MIB),
    }
}

fn title(resource: Resource) -> &'static str {
    if resource == Resource::Cpu { "CPU" } else { "memory" }
}

impl Review<'_> {
    pub(crate) fn advice(&self, hourly_saving: f64, caveats: &mut Caveats) -> Option<Advice> {
        let (workload, kind) = (self.workload, self.kind().filter(|_| self.is_in_scope)?);
        let mut advice = Advice::new(kind, &workload.subject, self.summary(kind), hourly_saving, self.risk(kind));
        advice.evidence = self.evidence(kind);
        let size = |it: &Container| (it.name.clone(), Size::from(&it.resources));
        advice.containers = self.advised.running_containers().map(size).collect();
        match patch::for_review(self) {
            Some(patches) => advice.attach(patches),
            None if workload.template.is_none() => {}
            None => caveats.name("Kubernetes would refuse the name, so there is no patch", &workload.subject.key),
        }
        Some(advice)
    }

    fn shrinks(&self, resource: Resource) -> bool {
        self.changes().any(|(old, new)| requests(new)[resource] < requests(old)[resource])
    }

    fn loses_guarantee(&self) -> bool {
        self.workload.spec.qos_class() == QosClass::Guaranteed && self.advised.qos_class() != QosClass::Guaranteed
    }

    fn kind(&self) -> Option<Kind> {
        let (changes, shrinks) = (self.changes().next().is_some(), Resource::ALL.iter().any(|it| self.shrinks(*it)));
        Some(match () {
            // A template that has been raised since its pods suffered needs nothing more.
            () if self.is_starved() && (changes || self.reservation.is_some()) => Kind::Starved,
            () if self.floor.is_some() => Kind::HpaFloor,
            () if changes && !shrinks => Kind::Starved,
            () if self.is_idle() => Kind::Idle,
            () if self.loses_guarantee() => Kind::Guaranteed,
            () => changes.then_some(Kind::Resize)?,
        })
    }

    fn risk(&self, kind: Kind) -> Risk {
        let workload = self.workload;
        let is_delicate = [WorkloadKind::StatefulSet, WorkloadKind::DaemonSet, WorkloadKind::CronJob];
        let needs_care = matches!(kind, Kind::HpaFloor | Kind::Guaranteed)
            || is_delicate.into_iter().any(|kind| workload.is(kind))
            || workload.template.is_none()
            || workload.subject.key.namespace == "kube-system"
            || !self.targets.is_empty();
        let is_hasty = !self.uses.iter().all(|used| used.has_week);
        match (kind, u8::from(needs_care) + u8::from(is_hasty)) {
            (Kind::Starved, _) | (_, 0) => Risk::Low,
            (_, 1) => Risk::Medium,
            _ => Risk::High,
        }
    }

    fn summary(&self, kind: Kind) -> String {
        let is_alone = self.workload.spec.running_containers().count() == 1;
        let describe = |(old, new): (&Container, &Container)| {
            let change = |resource: Resource, noun: &str, lists: [&ResourceList; 2]| {
                let [old, new] = lists.map(|it| it.get(resource.name()).map_or("none".to_owned(), |it| it.to_string()));
                (old != new).then(|| format!("{}{noun} {old} → {new}", title(resource)))
            };
            let (name, old, new) = (&old.name, &old.resources, &new.resources);
            let requests = Resource::ALL.map(|it| change(it, "", [&old.requests, &new.requests]));
            let limits = Resource::ALL.map(|it| change(it, " limit", [&old.limits, &new.limits]));
            let changes = requests.into_iter().chain(limits).flatten().join(", ");
            if is_alone { changes } else { format!("{name} {changes}") }
        };
        let changes = self.changes().map(describe).join("; ");
        let lead = match (kind, self.floor) {
            (_, Some(floor)) => format!("Lower its autoscaler's floor from {} to {} replicas", floor.from, floor.to),
            (Kind::Starved, _) if changes.is_empty() => format!("It is starved ({})", self.harm()),
            (Kind::Starved, _) => format!("It is starved ({}). Raise it", self.harm()),
            (Kind::Idle, _) if changes.is_empty() => "It is idle. Delete it if nobody needs it".to_owned(),
            (Kind::Idle, _) => "It is idle. Delete it if nobody needs it, and until then shrink it".to_owned(),
            (Kind::Guaranteed, _) => "It is Guaranteed. Keep its limits and lower its requests".to_owned(),
            _ => "Resize its requests".to_owned(),
        };
        let mut summary = if changes.is_empty() { format!("{lead}.") } else { format!("{lead}: {changes}.") };
        if let Some(scaler) = self.workload.scaler.as_ref().filter(|_| !self.targets.is_empty()) {
            let targets = self.targets.iter().map(|it| format!("{} of {}", it.amount(), title(it.resource))).join(", ");
            summary += &format!(" First set its {} to an average of {targets}.", scaler.subject.kind);
        }
        if let Some(operator) = self.workload.operator.as_ref().filter(|_| !changes.is_empty()) {
            summary += &format!(" Make the change in {operator}, which owns it.");
        }
        summary
    }

    fn harm(&self) -> String {
        let any = |sign: fn(&super::Signs) -> bool| self.signs.iter().any(sign);
        let harms = [
            (any(|it| it.killed_at.is_some()), "OOM-killed"),
            (any(|it| it.is_at_memory_limit && it.killed_at.is_none()), "at its memory limit"),
            (any(|it| it.is_throttled), "throttled"),
            (!self.is_starved(), "it uses more than it requests"),
        ];
        harms.into_iter().filter_map(|(holds, harm)| holds.then_some(harm)).join(", ")
    }

    fn evidence(&self, kind: Kind) -> Vec<String> {
        let (workload, mut lines) = (self.workload, Vec::new());
        let period = if self.days > 0.0 { format!("Over {}", hours(24.0 * self.days)) } else { "Just now".to_owned() };
        for (container, used, signs) in izip!(workload.spec.running_containers(), &self.uses, &self.signs) {
            let name = &container.name;
            if used.steps > 0 {
                let [mean, high, peak] =
                    [used.mean.cpu, used.most.cpu_high, used.most.cpu_peak].map(|it| amount(Resource::Cpu, it));
                lines.push(format!(
                    "{period}, {name} used {mean} of CPU a pod on average, up to {high} for 99% of the time and {peak} \
                     at most. Its memory peaked at {}.",
                    amount(Resource::Memory, used.most.memory_peak)
                ));
            }
            if let Some(heap) = &container.heap {
                let resources = &container.resources;
                let size = heap.size(resources.requests.memory().unwrap_or_default(), resources.limits.memory());
                let line =
                    || format!("Its {} heap may grow to {}, and keeps that room.", heap.runtime, size.to_whole_mib());
                lines.extend((size > Bytes(0)).then(line));
            }
            match (signs.killed_at, used.kills) {
                (Some(at), _) => lines.push(format!("{name} was OOM-killed at {}.", amount(Resource::Memory, at))),
                (None, 0) => {}
                (None, kills) => lines.push(format!("Earlier pods had {}.", counted(kills.into(), "OOM kill"))),
            }
            if signs.is_throttled {
                lines.push(format!("{name} was throttled {:.0}% of the time.", 100.0 * used.throttled_share));
            }
        }
        for target in &self.targets {
            let [old, new] = target.points.map(|point| amount(target.resource, point));
            lines.push(match target.old.utilization {
                _ if target.is_lowered() => {
                    format!("A pod is added at {old} today. None came near that, nor passed {new}.")
                }
                percent => format!(
                    "{}% of today's request is {old}, so the replicas stay as they are.",
                    percent.unwrap_or(100)
                ),
            });
        }
        lines.extend(self.floor.map(|floor| {
            let share = 100.0 * floor.share_at_floor;
            format!("It sat at its floor {share:.0}% of the time, and {} pods would serve 95% of it.", floor.to)
        }));
        if self.loses_guarantee() {
            lines.push("Its pods become Burstable, so they can have no exclusive cores.".to_owned());
        }
        if kind == Kind::Idle {
            lines.push("The saving is that of the smaller size alone.".to_owned());
        }
        if workload.is(WorkloadKind::DaemonSet) {
            lines.push(format!("It is paid for on each of {}.", counted(workload.pods.len() as u64, "node")));
        }
        lines.extend(self.reservation.iter().map(|why| format!("{why}.")));
        lines
    }
}
