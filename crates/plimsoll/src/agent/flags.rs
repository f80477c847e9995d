//! The agent's settings, under Katalyst's flag names, and the node annotations that change them at run time.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use jiff::SignedDuration;
use plimsoll_core::headroom::{
    Aggregate, CpuUtilisationPolicy, InvalidWindow, MemoryUtilisationPolicy, ReclaimOptions, ResourceSettings,
    Settings, TakeBackSettings, WindowOptions,
};
use plimsoll_core::object::{CPU, Labels, MEMORY};
use plimsoll_core::quantity::Quantity;
use plimsoll_core::units::{Bytes, parse_duration};

use crate::failure::{Context, Failure};
use crate::flags::{LentResourceArgs, Switch};

pub(super) const CHECKING_WINDOW: &str = "checking the --headroom-reporter-* flags";

/// Where the node's own files are.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "The node's files")]
pub(crate) struct HostArgs {
    /// The node's cgroup v2 hierarchy
    #[arg(long, value_name = "DIR", default_value = "/sys/fs/cgroup")]
    pub(super) cgroup_root: PathBuf,

    /// The node's /proc
    #[arg(long, value_name = "DIR", default_value = "/proc")]
    pub(super) procfs: PathBuf,

    /// The node's /sys
    #[arg(long, value_name = "DIR", default_value = "/sys")]
    pub(super) sysfs: PathBuf,

    /// The kubelet's pod-resources socket
    #[arg(long, value_name = "FILE", default_value = "/var/lib/kubelet/pod-resources/kubelet.sock")]
    pub(super) podresources_socket: String,
}

/// How much is lent, and when it is taken back.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Lending")]
pub(crate) struct LendingArgs {
    /// Offer this node's headroom to borrowers
    #[arg(long, switch = false)]
    enable_reclaim: bool,

    /// Kept free for services to grow into, as cpu=2,memory=4Gi [default: a tenth of the node]
    #[arg(long, value_name = "LIST", value_parser = amounts, default_value = "", hide_default_value = true)]
    reserved_resource_for_allocate: PerResource<Quantity>,

    /// Taken off the offer after smoothing [default: 0]
    #[arg(long, value_name = "LIST", value_parser = amounts, default_value = "", hide_default_value = true)]
    reserved_resource_for_report: PerResource<Quantity>,

    /// The least that is offered, even if it is not idle [default: 0]
    #[arg(long, value_name = "LIST", value_parser = amounts, default_value = "", hide_default_value = true)]
    min_reclaimed_resource_for_report: PerResource<Quantity>,

    #[command(flatten)]
    window: WindowArgs,

    #[command(flatten)]
    utilisation: UtilisationArgs,

    #[command(flatten)]
    take_back: TakeBackArgs,

    #[command(flatten)]
    names: LentResourceArgs,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Smoothing")]
struct WindowArgs {
    /// How often the offer may rise; at least 1s
    #[arg(long = "headroom-reporter-sync-period", value_name = "DURATION", value_parser = sync_period, default_value = "30s")]
    sync_period: SignedDuration,

    /// The length of the window. A new pod counts at its request for this long, and an offer lasts twice as long
    #[arg(long = "headroom-reporter-sliding-window-time", value_name = "DURATION", value_parser = duration, default_value = "2m")]
    time: SignedDuration,

    /// Smaller changes are ignored [default: cpu=0.3,memory=300Mi]
    #[arg(long = "headroom-reporter-sliding-window-min-step", value_name = "LIST", value_parser = amounts)]
    min_step: Option<PerResource<Quantity>>,

    /// The most that one sync may add [default: cpu=4,memory=5Gi]
    #[arg(long = "headroom-reporter-sliding-window-max-step", value_name = "LIST", value_parser = amounts)]
    max_step: Option<PerResource<Quantity>>,

    /// average or percentile, as cpu=percentile,memory=average [default: average]
    #[arg(long = "headroom-reporter-sliding-window-aggregate-function", value_name = "LIST")]
    function: Option<PerResource<String>>,

    /// The percentile, from 0 to 100, as cpu=20
    #[arg(long = "headroom-reporter-sliding-window-aggregate-arguments", value_name = "LIST")]
    arguments: Option<PerResource<String>>,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Overselling")]
struct UtilisationArgs {
    /// Offer more CPU than is idle while borrowers leave it unused
    #[arg(long, switch = false)]
    cpu_headroom_util_based_enable: bool,

    /// Below this utilisation of the headroom, the difference is offered again
    #[arg(long, value_name = "SHARE", value_parser = share, default_value_t = CpuUtilisationPolicy::default().target)]
    cpu_headroom_target_reclaimed_core_utilization: f64,

    /// Above this utilisation, the excess comes off the offer; 0 for never
    #[arg(long, value_name = "SHARE", value_parser = share, default_value_t = CpuUtilisationPolicy::default().ceiling)]
    cpu_headroom_max_reclaimed_core_utilization: f64,

    /// The offer is at most this many times the headroom
    #[arg(long, value_name = "RATIO", value_parser = multiple, default_value_t = CpuUtilisationPolicy::default().max_oversold_rate)]
    cpu_headroom_max_oversold_rate: f64,

    /// The offer is at most this share of the node's CPUs; 0 for no limit
    #[arg(long, value_name = "SHARE", value_parser = share, default_value_t = CpuUtilisationPolicy::default().max_capacity_rate)]
    cpu_headroom_max_capacity_rate: f64,

    /// Offer a buffer on top of the idle memory
    #[arg(long, switch = false)]
    memory_headroom_util_based_enable: bool,

    /// The share of free memory that goes into the buffer
    #[arg(long, value_name = "SHARE", value_parser = share, default_value_t = MemoryUtilisationPolicy::default().free_ratio)]
    memory_headroom_free_based_ratio: f64,

    /// The share of page cache that may be the buffer instead
    #[arg(long, value_name = "SHARE", value_parser = share, default_value_t = MemoryUtilisationPolicy::default().cache_ratio)]
    memory_headroom_cache_based_ratio: f64,

    /// Always added to the buffer
    #[arg(long, value_name = "BYTES", value_parser = amount, default_value = "0")]
    memory_headroom_static_based_capacity: Quantity,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Taking back")]
struct TakeBackArgs {
    /// The share of time that a service on a busy node may wait for CPU before borrowers are throttled harder
    #[arg(long, value_name = "SHARE", value_parser = share, default_value_t = TakeBackSettings::default().cpu_stall)]
    cpu_stall_threshold: f64,

    /// How long that may last before a borrower is evicted
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "1m")]
    cpu_pressure_period: SignedDuration,

    /// The share of time that a service on a nearly full node may wait for memory before a borrower is evicted
    #[arg(long, value_name = "SHARE", value_parser = share, default_value_t = TakeBackSettings::default().memory_stall)]
    memory_stall_threshold: f64,

    /// Borrowers are overcommitted when they request more than this many times what can be lent
    #[arg(long, value_name = "RATIO", value_parser = multiple, default_value_t = TakeBackSettings::default().overcommit_threshold)]
    overcommit_threshold: f64,

    /// How long that may last before borrowers are evicted
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "5m")]
    overcommit_period: SignedDuration,
}

impl LendingArgs {
    pub(crate) fn settings(&self) -> Result<Settings, Failure> {
        let Self { utilisation: u, take_back: t, .. } = self;
        let cpu_policy = CpuUtilisationPolicy {
            target: u.cpu_headroom_target_reclaimed_core_utilization,
            ceiling: u.cpu_headroom_max_reclaimed_core_utilization,
            max_oversold_rate: u.cpu_headroom_max_oversold_rate,
            max_capacity_rate: u.cpu_headroom_max_capacity_rate,
        };
        let memory_policy = MemoryUtilisationPolicy {
            free_ratio: u.memory_headroom_free_based_ratio,
            cache_ratio: u.memory_headroom_cache_based_ratio,
            fixed: Bytes(u.memory_headroom_static_based_capacity.units()),
        };
        Ok(Settings {
            names: self.names.names()?,
            sync_period: self.window.sync_period,
            cpu: self.resource_settings(CPU, WindowOptions::cpu()).or_bad_input(CHECKING_WINDOW)?,
            memory: self.resource_settings(MEMORY, WindowOptions::memory()).or_bad_input(CHECKING_WINDOW)?,
            cpu_utilisation: u.cpu_headroom_util_based_enable.then_some(cpu_policy),
            memory_utilisation: u.memory_headroom_util_based_enable.then_some(memory_policy),
            take_back: TakeBackSettings {
                cpu_stall: t.cpu_stall_threshold,
                cpu_pressure_period: t.cpu_pressure_period,
                memory_stall: t.memory_stall_threshold,
                overcommit_threshold: t.overcommit_threshold,
                overcommit_period: t.overcommit_period,
            },
        })
    }

    fn resource_settings(&self, resource: &str, usual: WindowOptions) -> Result<ResourceSettings, InvalidWindow> {
        let WindowArgs { time, min_step, max_step, function, arguments, .. } = &self.window;
        let [min_step, max_step] = [min_step, max_step].map(|list| list.as_ref()?.get(resource));
        let [function, arguments] = [function, arguments].map(|list| list.as_ref()?.get(resource));
        let aggregate = function.map(|function| Aggregate::parse(&function, &arguments.unwrap_or_default()));
        Ok(ResourceSettings {
            window: WindowOptions {
                time: *time,
                min_step: min_step.unwrap_or(usual.min_step),
                max_step: max_step.unwrap_or(usual.max_step),
                aggregate: aggregate.transpose()?.unwrap_or(usual.aggregate),
            },
            reserve: self.reserved_resource_for_allocate.get(resource),
            reclaim: ReclaimOptions {
                enable: self.enable_reclaim,
                reserved: self.reserved_resource_for_report.get(resource).unwrap_or_default(),
                minimum: self.min_reclaimed_resource_for_report.get(resource).unwrap_or_default(),
            },
        })
    }
}

/// The reclaim options for CPU and memory, once a node's annotations have overridden the flags of the same names.
pub(super) fn reclaim_options(flags: &Settings, annotations: &Labels) -> Result<[ReclaimOptions; 2], String> {
    fn read<T>(annotations: &Labels, flag: &str, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>, String> {
        let key = format!("plimsoll.dev/{flag}");
        annotations.get(&key).map(|text| parse(text)).transpose().map_err(|cause| format!("{key}: {cause}"))
    }
    let enable = read(annotations, "enable-reclaim", |text| parsed(&text.to_lowercase()))?;
    let reserved = read(annotations, "reserved-resource-for-report", amounts)?;
    let minimum = read(annotations, "min-reclaimed-resource-for-report", amounts)?;
    Ok([(CPU, flags.cpu.reclaim), (MEMORY, flags.memory.reclaim)].map(|(resource, flags)| ReclaimOptions {
        enable: enable.unwrap_or(flags.enable),
        reserved: reserved.as_ref().and_then(|list| list.get(resource)).unwrap_or(flags.reserved),
        minimum: minimum.as_ref().and_then(|list| list.get(resource)).unwrap_or(flags.minimum),
    }))
}

/// A list such as `cpu=4,memory=5Gi`, in which either may be missing.
#[derive(Clone, Debug)]
struct PerResource<T>(Vec<(String, T)>);

impl<T: Clone> PerResource<T> {
    fn parse(list: &str, value: fn(&str) -> Result<T, String>) -> Result<Self, String> {
        let entry = |entry: &str| match entry.split_once('=').map(|(key, text)| (key.trim().to_lowercase(), text)) {
            Some((key, text)) if key == CPU || key == MEMORY => Ok((key, value(text)?)),
            _ => Err(format!("expected cpu=VALUE or memory=VALUE, but found {entry:?}")),
        };
        list.split(',').filter(|entry| !entry.trim().is_empty()).map(entry).collect::<Result<_, _>>().map(Self)
    }

    fn get(&self, resource: &str) -> Option<T> {
        self.0.iter().rfind(|(key, _)| key == resource).map(|(_, value)| value.clone())
    }
}

impl FromStr for PerResource<String> {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        Self::parse(list, parsed)
    }
}

fn parsed<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|error: T::Err| error.to_string())
}

fn checked<T: FromStr<Err: Display>>(text: &str, expected: &str, valid: fn(&T) -> bool) -> Result<T, String> {
    Some(parsed(text)?).filter(valid).ok_or_else(|| format!("expected {expected}"))
}

fn amount(text: &str) -> Result<Quantity, String> {
    checked(text, "an amount that is not negative", |&amount| amount >= Quantity::ZERO)
}

fn amounts(list: &str) -> Result<PerResource<Quantity>, String> {
    PerResource::parse(list, amount)
}

fn share(text: &str) -> Result<f64, String> {
    checked(text, "a number from 0 to 1", |share| (0.0..=1.0).contains(share))
}

fn multiple(text: &str) -> Result<f64, String> {
    checked(text, "a number from 1 to 100", |multiple| (1.0..=100.0).contains(multiple))
}

fn duration(text: &str) -> Result<SignedDuration, String> {
    parse_duration(text).map_err(|error| error.to_string())?.try_into().map_err(|error: jiff::Error| error.to_string())
}

fn sync_period(text: &str) -> Result<SignedDuration, String> {
    Some(duration(text)?).filter(|period| period.as_secs() >= 1).ok_or_else(|| "expected 1s or more".to_owned())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        lending: LendingArgs,
    }

    fn settings(flags: &str) -> Settings {
        Command::parse_from(["agent"].into_iter().chain(flags.split(' '))).lending.settings().unwrap()
    }

    #[test]
    fn the_defaults_are_those_that_the_simulator_uses() {
        assert_eq!(settings("--enable-reclaim"), Settings::default());
    }

    #[test]
    fn a_list_that_names_one_resource_leaves_the_other_at_its_default() {
        let window = "--headroom-reporter-sliding-window";
        let settings = settings(&format!(
            "{window}-max-step=CPU=8, {window}-aggregate-function=cpu=percentile {window}-aggregate-arguments=cpu=20"
        ));
        assert_eq!(settings.cpu.window.max_step, Quantity::from_units(8));
        assert_eq!(settings.cpu.window.aggregate, Aggregate::Percentile(20.0));
        assert_eq!(settings.memory.window, WindowOptions::memory());
    }

    #[test]
    fn annotations_override_the_flags_and_a_bad_one_is_named() {
        let flags = settings("--reserved-resource-for-report=cpu=1,memory=1Gi");
        let annotations = Labels::default()
            .with("plimsoll.dev/enable-reclaim", "True")
            .with("plimsoll.dev/reserved-resource-for-report", "cpu=2");
        let [cpu, memory] = reclaim_options(&flags, &annotations).unwrap();
        assert_eq!((cpu.enable, cpu.reserved, memory.reserved), (true, Quantity::from_units(2), Bytes::gib(1).into()));

        let annotations = annotations.with("plimsoll.dev/min-reclaimed-resource-for-report", "gpu=1");
        assert_eq!(
            reclaim_options(&flags, &annotations).unwrap_err(),
            "plimsoll.dev/min-reclaimed-resource-for-report: expected cpu=VALUE or memory=VALUE, but found \"gpu=1\""
        );
    }
}
