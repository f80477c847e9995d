//! What a user can set about the simulated world.

use std::collections::BTreeMap;
use std::str::FromStr;

use jiff::SignedDuration;
use plimsoll_core::object::Caution;
use plimsoll_core::units::parse_duration;

use super::Error;
use crate::stack::Today;

/// How the simulated world behaves. Start from [`Options::default`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// Seeds every random choice.
    pub seed: u64,
    /// The CPU time that one request of a request-rate trace takes, in seconds.
    pub cpu_seconds_per_request: f64,
    /// How jobs run. By default they are borrowers beside services, and gangs on their own.
    pub jobs_as: Option<JobMode>,
    /// Plimsoll's `--caution`.
    pub caution: Caution,
    /// The stock HPA's CPU target.
    pub hpa_target_percent: u32,
    /// From ordering a node to its being ready, give or take a quarter.
    pub node_boot: SignedDuration,
    /// From binding a pod to its being ready, give or take a quarter.
    pub pod_startup: SignedDuration,
    /// The cores that a service's pod burns for that time. Given less, it takes longer.
    pub startup_cores: f64,
    /// The spread of a service's CPU from one half minute to the next, within a step of its trace: the standard deviation
    /// of a log-normal factor's logarithm. Each step keeps its mean.
    pub noise: f64,
    /// How often each service is rolled out, if at all.
    pub rollout_interval: Option<SignedDuration>,
    /// When groups have no machines to sell.
    pub sold_out: Vec<Shortage>,
    /// The mean time between two interruptions of one spot group, each of which takes all its machines.
    pub spot_lifetime: Option<SignedDuration>,
    /// Whether Plimsoll leaves services to the autoscalers of the `karpenter` stack, which then resize in place. The two
    /// stacks differ only in their scheduler and their nodes.
    pub same_sizes: bool,
    /// What given nodes cost for an hour, by name, where no group says.
    pub node_prices: BTreeMap<String, f64>,
    /// Adds the stack `today` to a comparison.
    #[doc(hidden)]
    pub today: Option<Today>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            seed: 1,
            cpu_seconds_per_request: 0.02,
            jobs_as: None,
            caution: Caution::default(),
            hpa_target_percent: 60,
            node_boot: SignedDuration::from_mins(2),
            pod_startup: SignedDuration::from_secs(30),
            startup_cores: 0.5,
            noise: 0.0,
            rollout_interval: None,
            sold_out: Vec::new(),
            spot_lifetime: Some(SignedDuration::from_hours(30 * 24)),
            same_sizes: false,
            node_prices: BTreeMap::new(),
            today: None,
        }
    }
}

impl Options {
    pub(super) fn check(&self) -> Result<(), Error> {
        let require = |holds: bool, problem: &str| holds.then_some(()).ok_or_else(|| Error(problem.to_owned()));
        let at_most = |time: SignedDuration, minutes: i64| (0..=60 * minutes).contains(&time.as_secs());
        let cpu = self.cpu_seconds_per_request;
        require(cpu > 0.0 && cpu <= 1e6, "--cpu-per-request must be above 0 and at most a million seconds")?;
        require((1..=100).contains(&self.hpa_target_percent), "--hpa-target must be from 1 to 100")?;
        require(at_most(self.node_boot, 60), "--node-boot must be at most an hour")?;
        require(at_most(self.pod_startup, 60), "--pod-startup must be at most an hour")?;
        require((0.0..=64.0).contains(&self.startup_cores), "--startup-cores must be from 0 to 64")?;
        require((0.0..=2.0).contains(&self.noise), "--noise must be from 0 to 2")?;
        let is_lifetime = |time: SignedDuration| time >= SignedDuration::from_hours(1);
        require(self.spot_lifetime.is_none_or(is_lifetime), "--spot-lifetime must be at least an hour, or 0")?;
        let sensible = |interval: SignedDuration| (600..=4000 * 86_400).contains(&interval.as_secs());
        require(self.rollout_interval.is_none_or(sensible), "--rollout-interval must be from ten minutes to ten years")
    }
}

/// What the jobs of a trace become.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobMode {
    /// Workers on GPU nodes that progress only while all of them run.
    Gangs,
    /// Gangs in a namespace for each tenant, under an ElasticQuota.
    Tenants,
    /// A core of lent capacity for each GPU.
    Borrowers,
}

/// A time in which a node group refuses every order. It parses from `GROUP` or `GROUP@6h-12h`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortage {
    pub(crate) group: String,
    /// From the start of the load; `None` is always.
    pub(super) during: Option<(SignedDuration, SignedDuration)>,
}

impl Shortage {
    /// It names a group, or a part of the ids of a pool's groups: an instance type, a zone or a capacity type.
    pub(crate) fn concerns(&self, id: &str) -> bool {
        id == self.group || id.split('/').any(|part| part == self.group)
    }

    pub(crate) fn covers(&self, elapsed: SignedDuration) -> bool {
        self.during.is_none_or(|(from, to)| (from..to).contains(&elapsed))
    }
}

/// Text that is not a [`Shortage`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected GROUP, or GROUP@FROM-TO with times from the start, such as spot@6h-12h")]
pub struct InvalidShortage;

impl FromStr for Shortage {
    type Err = InvalidShortage;

    fn from_str(text: &str) -> Result<Self, InvalidShortage> {
        let Some((group, times)) = text.rsplit_once('@') else {
            return Ok(Self { group: text.to_owned(), during: None });
        };
        let time = |text| SignedDuration::try_from(parse_duration(text).ok()?).ok();
        let during = times.split_once('-').and_then(|(from, to)| time(from).zip(time(to)));
        Ok(Self {
            group: group.to_owned(),
            during: Some(during.filter(|(from, to)| from < to).ok_or(InvalidShortage)?),
        })
    }
}
