//! A KubeSchedulerConfiguration as it is written. An unknown field is an error, as it is to kube-scheduler.

use plimsoll_core::scheduling::{Point, Profile};
use serde::Deserialize;
use serde::de::IgnoredAny;
use std::collections::BTreeMap;

use super::RateLimit;
use crate::wire::Within;

#[derive(Clone, Copy, Deserialize, PartialEq)]
pub(super) enum Version {
    #[serde(rename = "kubescheduler.config.k8s.io/v1")]
    V1,
    #[serde(rename = "kubescheduler.config.k8s.io/v1beta3")]
    V1beta3,
    #[serde(rename = "kubescheduler.config.k8s.io/v1beta2")]
    V1beta2,
    #[serde(rename = "kubescheduler.config.k8s.io/v1beta1")]
    V1beta1,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[expect(dead_code, reason = "settings that mean nothing to Plimsoll are still checked")]
pub(super) struct Configuration {
    pub(super) api_version: Version,
    kind: IgnoredAny,
    #[serde(default)]
    pub(super) profiles: Vec<ProfileFile>,
    #[serde(default)]
    pub(super) extenders: Vec<IgnoredAny>,
    #[serde(default)]
    pub(super) client_connection: ClientConnection,
    #[serde(default)]
    pub(super) leader_election: LeaderElectionFile,
    pub(super) pod_initial_backoff_seconds: Option<Within<1>>,
    pub(super) pod_max_backoff_seconds: Option<Within<1>>,
    percentage_of_nodes_to_score: Option<Within<0, 100>>,
    parallelism: Option<Within<1>>,
    enable_profiling: Option<bool>,
    enable_contention_profiling: Option<bool>,
    delay_cache_until_active: Option<bool>,
    healthz_bind_address: Option<String>,
    metrics_bind_address: Option<String>,
}

impl Configuration {
    pub(super) fn ignored_settings(&self) -> Vec<String> {
        let percentages = self.profiles.iter().map(|profile| profile.percentage_of_nodes_to_score);
        let samples = percentages.chain([self.percentage_of_nodes_to_score]).flatten().any(|share| share.0 % 100 != 0);
        let ignored = [
            (self.healthz_bind_address.is_some(), "healthzBindAddress is ignored: use --listen"),
            (self.metrics_bind_address.is_some(), "metricsBindAddress is ignored: use --listen"),
            (samples, "percentageOfNodesToScore is ignored: every node is scored"),
            (self.delay_cache_until_active == Some(true), "delayCacheUntilActive is ignored: a standby stays warm"),
        ];
        ignored.into_iter().filter(|(applies, _)| *applies).map(|(_, warning)| warning.to_owned()).collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct ClientConnection {
    pub(super) kubeconfig: String,
    qps: f64,
    burst: u32,
    accept_content_types: IgnoredAny,
    content_type: IgnoredAny,
}

impl ClientConnection {
    /// As in client-go, zero is unset and a negative rate is unlimited.
    pub(super) fn rate_limit(&self) -> Option<RateLimit> {
        (self.qps > 0.0 || (self.qps == 0.0 && self.burst > 0)).then_some(RateLimit {
            qps: if self.qps > 0.0 { self.qps.max(0.001) } else { 50.0 },
            burst: if self.burst > 0 { self.burst } else { 100 },
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct LeaderElectionFile {
    pub(super) leader_elect: Option<bool>,
    pub(super) lease_duration: Option<String>,
    pub(super) renew_deadline: Option<String>,
    pub(super) retry_period: Option<String>,
    pub(super) resource_lock: String,
    pub(super) resource_name: String,
    pub(super) resource_namespace: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct ProfileFile {
    pub(super) scheduler_name: Option<String>,
    pub(super) plugins: BTreeMap<Slot, PluginSet>,
    pub(super) plugin_config: Vec<PluginConfig>,
    percentage_of_nodes_to_score: Option<Within<0, 100>>,
}

/// A key under `plugins`: one extension point, or all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Slot(pub(super) Option<Point>);

impl Slot {
    pub(super) const MULTI_POINT: Self = Self(None);
    pub(super) const POINTS: [(&str, Point); 12] = [
        ("preEnqueue", Point::PreEnqueue),
        ("queueSort", Point::QueueSort),
        ("preFilter", Point::PreFilter),
        ("filter", Point::Filter),
        ("postFilter", Point::PostFilter),
        ("preScore", Point::PreScore),
        ("score", Point::Score),
        ("reserve", Point::Reserve),
        ("permit", Point::Permit),
        ("preBind", Point::PreBind),
        ("bind", Point::Bind),
        ("postBind", Point::PostBind),
    ];

    pub(super) fn key(self) -> &'static str {
        Self::POINTS.iter().find(|(_, point)| Some(*point) == self.0).map_or("multiPoint", |(key, _)| key)
    }
}

impl TryFrom<String> for Slot {
    type Error = String;

    fn try_from(key: String) -> Result<Self, String> {
        let slots = Self::POINTS.map(|(_, point)| Self(Some(point))).into_iter().chain([Self::MULTI_POINT]);
        let known = || slots.clone().map(Self::key).collect::<Vec<_>>().join(", ");
        slots.clone().find(|slot| slot.key() == key).ok_or_else(|| format!("{key:?} is not one of {}", known()))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PluginSet {
    pub(super) enabled: Vec<Listed>,
    pub(super) disabled: Vec<Listed>,
}

impl PluginSet {
    pub(super) fn disables(&self, name: &str) -> bool {
        self.disabled.iter().any(|listed| listed.name == name || listed.name == "*")
    }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Listed {
    pub(super) name: String,
    pub(super) weight: Option<Within<0, { Profile::MOST_WEIGHT }>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PluginConfig {
    pub(super) name: String,
    #[serde(default)]
    pub(super) args: serde_json::Map<String, serde_json::Value>,
}
