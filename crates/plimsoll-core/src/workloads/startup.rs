//! The CPU that a pod gets until it is Ready. Compiling and loading can take many times what serving does.

use super::clock::{MINUTE, Seconds, since};
use super::conform::{Bounds, Want};
use crate::object::per_resource::{PerResource, Resource};
use crate::object::scaler_policy::{Boost, ResourcePolicy};
use crate::object::{Container, Pod, Runtime};
use crate::tuning::sizing::START_MARGIN;

/// A pod that is not Ready this long after it started has other trouble than CPU.
const LONGEST_START: Seconds = 30 * MINUTE;

/// What a container is to request while it starts, or zero if that is no more than afterwards.
///
/// `want.startup_cpu` is the most that starts were seen to use. Unless the spec asks for it, a start gets no more than
/// the author gave it: with no limit it would use whatever its node has.
pub(super) fn cpu(want: &Want, container: &Container, bounds: &Bounds) -> f64 {
    let (steady, authored) = (want.request.cpu, PerResource::of(&bounds.original.or_present(container).requests).cpu);
    let compiles = container.heap.as_ref().is_some_and(|heap| matches!(heap.runtime, Runtime::Jvm | Runtime::DotNet));
    let starting = match bounds.policy.boost_of(&container.name).map(|boost| boost.cpu) {
        Some(Boost::Factor(factor)) => steady * f64::from(factor),
        Some(Boost::Quantity(more)) => steady + more.0 as f64,
        // A sample that shows no more than steady use has missed the work.
        None if want.startup_cpu > steady => Resource::Cpu.on_grid(START_MARGIN * want.startup_cpu).min(authored),
        None if compiles => authored,
        None => 0.0,
    };
    // Taking it back must not restart the container.
    let is_free = steady > 0.0 && !container.restarts_to_resize.iter().any(|name| name == Resource::Cpu.name());
    if is_free && starting > steady { starting } else { 0.0 }
}

/// The wants of a pod that has yet to start, if they differ.
pub(super) fn boosted(wants: &[Want]) -> Option<Vec<Want>> {
    boosted_where(wants, |_| true)
}

/// The same for a pod at this point in its life.
pub(super) fn boosted_now(wants: &[Want], policy: &ResourcePolicy, pod: &Pod, now: Seconds) -> Option<Vec<Want>> {
    let age = |time: jiff::Timestamp| since(time.as_second(), now);
    boosted_where(wants, |want| {
        let after_ready = policy.boost_of(&want.container).map_or(0, |boost| boost.duration.as_secs());
        pod.status.started.is_none_or(|started| age(started) < LONGEST_START + after_ready)
            && pod.status.ready_since.is_none_or(|ready| age(ready) < after_ready)
    })
}

fn boosted_where(wants: &[Want], is_starting: impl Fn(&Want) -> bool) -> Option<Vec<Want>> {
    let is_boosted = |want: &Want| want.startup_cpu > want.request.cpu && is_starting(want);
    let boost = |want: &Want| {
        let cpu = if is_boosted(want) { want.startup_cpu } else { want.request.cpu };
        Want { request: PerResource { cpu, ..want.request }, ..want.clone() }
    };
    wants.iter().any(is_boosted).then(|| wants.iter().map(boost).collect())
}
