//! The scenario that runs when no other is given: a small shop, with work for every controller.

use jiff::SignedDuration;
use plimsoll_core::nodes::{GROUP_LABEL, NodeGroup};
use plimsoll_core::object::{
    CPU, DisruptionBudget, ElasticQuota, MEMORY, Meta, Object, ObjectKey, PlacementPolicy, Requirement, Selector,
    TargetSize, Workload, WorkloadKind,
};
use plimsoll_core::quantity::Quantity;

use super::services::{NAMESPACE, deployment};
use super::{Error, JobMode, Options, Scenario, Shortage};
use crate::catalogue;
use crate::shape::Envelope;
use crate::trace::{GIB, Traces, Usage};

const HOURS: u32 = 48;
const BACK_OFFICE_SERVICES: u32 = 30;
/// Request-rate services, with their mean rates.
const FRONT_ENDS: [(&str, f64); 3] = [("storefront", 900.0), ("search", 400.0), ("checkout", 150.0)];
const TENANTS: [&str; 2] = ["ranking", "vision"];
/// Every so-manyth job is a tenant's gang. The rest borrow.
const GANG_EVERY: usize = 12;
const SPOT: &str = "spot-8";

impl Scenario {
    /// Two days of synthetic load, made from the options' seed.
    pub fn built_in(mut options: Options) -> Result<Self, Error> {
        let mut traces = Traces::synthetic(options.seed, BACK_OFFICE_SERVICES, HOURS);
        FRONT_ENDS.iter().for_each(|&(name, mean)| traces.add_synthetic_rate(options.seed, name, mean, HOURS));
        traces.add_synthetic_jobs(options.seed, 160, HOURS);
        options.jobs_as = Some(JobMode::Borrowers);
        options.rollout_interval.get_or_insert(SignedDuration::from_hours(24));
        let during = Some((SignedDuration::from_hours(33), SignedDuration::from_hours(39)));
        options.sold_out.push(Shortage { group: SPOT.to_owned(), during });

        let mut scenario = Self { synthetic: true, ..Self::new(traces, objects(), groups(), options)? };
        for (job, tenant) in scenario.jobs.iter_mut().step_by(GANG_EVERY).zip(TENANTS.into_iter().cycle()) {
            (job.mode, job.key.namespace) = (JobMode::Tenants, tenant.into());
        }
        Ok(scenario)
    }
}

/// The default catalogue, and two spot nodes at a discount.
fn groups() -> Vec<NodeGroup> {
    let mut groups = catalogue::general_groups();
    let spot = catalogue::group(SPOT, catalogue::machine(SPOT, 8, 32, 0), 2);
    groups.push(NodeGroup { hourly_price: spot.hourly_price.map(|price| 0.6 * price), ..spot });
    groups
}

fn objects() -> Vec<Object> {
    let selector = |key, value: &str| Selector::from_iter([Requirement::equals(key, value)]);
    let meta = |name| Meta::named(ObjectKey::new(NAMESPACE, name));

    let logs = deployment("log-shipper", Envelope::requesting(Usage { cpu_cores: 0.1, memory_bytes: GIB / 4.0 }));
    let budget = DisruptionBudget {
        meta: meta("checkout"),
        selector: selector("app", "checkout"),
        disruptions_allowed: 1,
        ..DisruptionBudget::default()
    };
    let split = PlacementPolicy {
        meta: meta("search-on-spot"),
        pods: selector("app", "search"),
        nodes: selector(GROUP_LABEL, SPOT),
        size: TargetSize::Percent(40),
        ..PlacementPolicy::default()
    };
    let quota = |tenant| {
        let amounts = |cores: i64| [(CPU, cores), (MEMORY, cores << 31)].map(|(of, n)| (of, Quantity::from_units(n)));
        let [min, max] = [8, 16].map(|cores| amounts(cores).into_iter().collect());
        ElasticQuota { meta: Meta::named(ObjectKey::new(tenant, "share")), min, max, ..ElasticQuota::default() }.into()
    };
    let given = [Workload { kind: WorkloadKind::DaemonSet, ..logs }.into(), budget.into(), split.into()];
    given.into_iter().chain(TENANTS.map(quota)).collect()
}
