//! Traced workloads, as Deployments.

use std::sync::Arc;

use itertools::Itertools;
use plimsoll_core::object::{Labels, Meta, ObjectKey, PodTemplate, Selector, Workload, WorkloadKind};

use super::hpas::GivenHpa;
use super::recorded::Recorded;
use super::{Error, Options, Resident};
use crate::shape::Envelope;
use crate::trace::{GIB, Provision, Series, Traces, Usage};

/// For workloads that no manifest describes.
pub(super) const NAMESPACE: &str = "traced";
/// A pod of a request-rate service that nothing else describes.
const WEB_POD: Usage = Usage { cpu_cores: 1.0, memory_bytes: GIB };
/// The least that anyone would request for a workload that they had not yet watched.
const FIRST_GUESS: Usage = Usage { cpu_cores: 0.5, memory_bytes: GIB };
const MIN_REPLICAS: u32 = 2;
pub(super) const MAX_REPLICAS: u32 = 5000;

/// A workload with a trace.
#[derive(Debug)]
pub(crate) struct Service {
    /// As the trace spells it.
    pub(crate) name: String,
    /// CPU over all pods, and memory for each.
    pub(crate) load: Series<Usage>,
    /// Whether its replicas may change, as they may for request rates or under an HPA. Usage alone says nothing of how
    /// load would divide.
    pub(crate) scales_out: bool,
    pub(crate) hpa: Option<GivenHpa>,
    pub(crate) recorded: Recorded,
    /// How it runs for good in the static stack. Where no one says, it is sized for its peak.
    pub(crate) provisioned: Workload,
    /// How it starts in the other stacks. This never depends on more than the first sample.
    pub(crate) initial: Workload,
}

impl Service {
    /// The bounds that every autoscaler is given.
    pub(crate) fn replica_bounds(&self) -> (u32, u32) {
        let replicas = self.initial.replicas;
        match &self.hpa {
            Some(hpa) => hpa.bounds,
            None if self.scales_out => (MIN_REPLICAS.min(replicas), MAX_REPLICAS.max(replicas)),
            None => (replicas, replicas),
        }
    }
}

/// Makes a service of each series, taking from `residents` the workloads that the series name.
pub(super) fn from_traces(
    traces: &Traces,
    residents: &mut Vec<Resident>,
    options: &Options,
    warnings: &mut Vec<String>,
) -> Result<Vec<Service>, Error> {
    let names = traces.usage.keys().chain(traces.request_rates.keys()).sorted();
    let mut manifests = claim_manifests(names.clone(), residents)?;
    let mut services = Vec::new();
    for name in names {
        let (manifest, provision) = (manifests.remove(name.as_str()), traces.provisions.get(name));
        if manifest.as_ref().is_some_and(|workload| workload.kind == WorkloadKind::DaemonSet) {
            warnings.push(format!("{name:?} is a DaemonSet, so its pods are taken to use what they request"));
            residents.extend(manifest.map(|workload| Resident { workload, loose: None }));
            continue;
        }
        let replicas = manifest.as_ref().map(|workload| workload.replicas).or(provision.and_then(|of| of.replicas));
        let known = manifest.or_else(|| provision.map(|provision| deployment(name, envelope(provision))));
        let replicas = replicas.map(|replicas| replicas.max(1));
        services.push(match traces.usage.get(name) {
            Some(usage) => from_usage(name, usage, known, replicas.unwrap_or(1)),
            None => from_rates(name, &traces.request_rates[name], known, replicas, options)?,
        });
    }
    for (index, service) in (0..).zip(&mut services).filter(|_| options.noise > 0.0) {
        service.load = service.load.with_noise(options.noise, options.seed, index);
    }
    let is_traced = |name: &&String| traces.usage.contains_key(*name) || traces.request_rates.contains_key(*name);
    let untraced = traces.provisions.keys().filter(|name| !is_traced(name)).collect_vec();
    if let Some(first) = untraced.first() {
        warnings.push(format!(
            "provisioned workloads that have no trace are left out: {} in all, such as {first:?}",
            untraced.len()
        ));
    }
    Ok(services)
}

/// A trace names a workload as `namespace/name`, or by its name alone if no other has it.
fn claim_manifests<'a>(
    names: impl Iterator<Item = &'a String>,
    residents: &mut Vec<Resident>,
) -> Result<rustc_hash::FxHashMap<&'a str, Workload>, Error> {
    let spellings = residents.iter().enumerate().flat_map(|(index, resident)| {
        let key = &resident.workload.meta.key;
        [(key.to_string(), index), (key.name.to_string(), index)]
    });
    let spellings = spellings.into_group_map();
    let mut claims = rustc_hash::FxHashMap::default();
    for name in names {
        match spellings.get(name).map(Vec::as_slice) {
            None => {}
            Some(&[index]) if claims.insert(index, name.as_str()).is_none() => {}
            Some(_) => {
                return Err(Error(format!("the workload {name:?} is ambiguous; name each once, as namespace/name")));
            }
        }
    }
    let mut claimed = rustc_hash::FxHashMap::default();
    for (index, resident) in std::mem::take(residents).into_iter().enumerate() {
        match claims.get(&index) {
            Some(name) => drop(claimed.insert(*name, resident.workload)),
            None => residents.push(resident),
        }
    }
    Ok(claimed)
}

fn from_usage(name: &str, usage: &Series<Usage>, known: Option<Workload>, replicas: u32) -> Service {
    let load = usage.map(|total| Usage { memory_bytes: total.memory_bytes / f64::from(replicas), ..total });
    let sized = |request: Usage| {
        let workload = known.clone().unwrap_or_else(|| deployment(name, Envelope::requesting(request)));
        Workload { replicas, ..workload }
    };
    let peak = usage.samples().iter().fold(Usage::default(), |peak, &(_, sample)| peak.max(sample));
    let rounded_up = Usage { cpu_cores: (peak.cpu_cores * 10.0).ceil() / 10.0, memory_bytes: peak.memory_bytes.ceil() };
    let provisioned = sized(rounded_up.max(Usage { cpu_cores: 0.1, memory_bytes: GIB / 8.0 }));
    let initial = sized((usage.samples()[0].1 * 2.0).max(FIRST_GUESS));
    Service {
        name: name.to_owned(),
        load,
        scales_out: false,
        hpa: None,
        recorded: Recorded::default(),
        provisioned,
        initial,
    }
}

fn from_rates(
    name: &str,
    rates: &Series<f64>,
    known: Option<Workload>,
    replicas: Option<u32>,
    options: &Options,
) -> Result<Service, Error> {
    let workload = known.unwrap_or_else(|| deployment(name, Envelope::requesting(WEB_POD)));
    let pod = Envelope::of(&workload.template.spec).request;
    if pod.cpu_cores == 0.0 {
        return Err(Error(format!("the workload {name:?} needs a CPU request to be scaled on request rates")));
    }
    // Request rates say nothing of memory.
    let memory_bytes = pod.memory_bytes / 2.0;
    let load = rates.map(|rate| Usage { cpu_cores: rate * options.cpu_seconds_per_request, memory_bytes });
    let peak = load.samples().iter().map(|(_, sample)| sample.cpu_cores).fold(0.0, f64::max);
    if peak / pod.cpu_cores > MAX_REPLICAS.into() {
        return Err(Error(format!("the workload {name:?} needs over {MAX_REPLICAS} pods; check --cpu-per-request")));
    }
    let sized = |cores: f64| {
        let needed = ((cores / pod.cpu_cores).ceil() as u32).clamp(MIN_REPLICAS, MAX_REPLICAS);
        Workload { replicas: replicas.unwrap_or(needed), ..workload.clone() }
    };
    let (provisioned, initial) = (sized(peak), sized(2.0 * load.samples()[0].1.cpu_cores));
    Ok(Service {
        name: name.to_owned(),
        load,
        scales_out: true,
        hpa: None,
        recorded: Recorded::default(),
        provisioned,
        initial,
    })
}

/// With the limits that the file gives, if it has such columns.
fn envelope(provision: &Provision) -> Envelope {
    let usual = Envelope::requesting(provision.request);
    let limit = Usage {
        cpu_cores: provision.cpu_limit_cores.unwrap_or(usual.limit.cpu_cores),
        memory_bytes: provision.memory_limit_bytes.unwrap_or(usual.limit.memory_bytes),
    };
    Envelope { limit, ..usual }
}

pub(super) fn deployment(name: &str, pod: Envelope) -> Workload {
    let labels: Labels = [("app", name)].into_iter().collect();
    Workload {
        meta: Meta::named(ObjectKey::new(NAMESPACE, name)),
        kind: WorkloadKind::Deployment,
        selector: Selector::of_labels(&labels),
        template: PodTemplate { labels, spec: Arc::new(pod.to_spec()), ..PodTemplate::default() },
        ..Workload::default()
    }
}
