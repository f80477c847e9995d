//! KubeSchedulerConfiguration, in the versions v1, v1beta3, v1beta2 and v1beta1.

mod args;
mod file;
mod leader_election;
mod legacy;
mod profile;
#[cfg(test)]
mod tests;

use jiff::SignedDuration;
use plimsoll_core::scheduling::{Backoff, Profile};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use leader_election::LeaderElection;

use crate::decode::InvalidField;
use crate::manifests::{Document, InvalidFile, each_document, read_text};
use file::{Configuration, Version};

const KIND: &str = "KubeSchedulerConfiguration";

/// A checked configuration.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// At least one profile.
    pub profiles: Vec<Profile>,
    /// How long a pod waits after a failure.
    pub backoff: Backoff,
    /// `clientConnection.kubeconfig`.
    pub kubeconfig: Option<PathBuf>,
    /// `clientConnection.qps` and `burst`, if either is set.
    pub rate_limit: Option<RateLimit>,
    /// `leaderElection`.
    pub leader_election: LeaderElection,
    /// Settings that were accepted but have no effect.
    pub warnings: Vec<String>,
}

/// A token bucket for writes to the API server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateLimit {
    /// Requests a second, above zero.
    pub qps: f64,
    /// Requests at once, at least one.
    pub burst: u32,
}

/// What applies without `--config`.
impl Default for Config {
    fn default() -> Self {
        Self {
            profiles: vec![Profile::packing("plimsoll")],
            backoff: Backoff::default(),
            kubeconfig: None,
            rate_limit: None,
            leader_election: LeaderElection::default(),
            warnings: Vec::new(),
        }
    }
}

impl Config {
    /// Reads the one configuration in a file, which may be inside a ConfigMap and among other objects.
    pub fn read(file: &Path) -> Result<Self, InvalidFile> {
        Self::parse(file, &read_text(file)?)
    }

    /// As [`Self::read`], given the file's text.
    pub fn parse(file: &Path, text: &str) -> Result<Self, InvalidFile> {
        let mut found = Vec::new();
        each_document(file, text, &mut |document| collect(file, document, &mut found))?;
        match found.as_slice() {
            [document] => Self::check(document.parse()?).map_err(|problem| document.invalid(problem)),
            [] => Err(InvalidFile::new(file, format!("it holds no {KIND}, either bare or in a ConfigMap"))),
            _ => Err(InvalidFile::new(file, format!("it holds more than one {KIND}"))),
        }
    }

    fn check(file: Configuration) -> Result<Self, InvalidField> {
        if !file.extenders.is_empty() {
            return Err(InvalidField::new("extenders", "scheduler extenders are not supported"));
        }
        let seconds =
            |given: Option<crate::wire::Within<1>>| given.map(|given| SignedDuration::from_secs(given.0.into()));
        let backoff = Backoff {
            initial: seconds(file.pod_initial_backoff_seconds).unwrap_or(Backoff::default().initial),
            max: seconds(file.pod_max_backoff_seconds).unwrap_or(Backoff::default().max),
        };
        if backoff.max < backoff.initial {
            return Err(InvalidField::new("podMaxBackoffSeconds", "it must be at least podInitialBackoffSeconds"));
        }
        let mut config = Self {
            backoff,
            kubeconfig: Some(file.client_connection.kubeconfig.clone().into()).filter(|path| path != Path::new("")),
            rate_limit: file.client_connection.rate_limit(),
            leader_election: LeaderElection::check(&file.leader_election).map_err(|e| e.within("leaderElection"))?,
            warnings: file.ignored_settings(),
            ..Self::default()
        };
        if !file.profiles.is_empty() {
            config.profiles = profile::build_all(file.profiles, file.api_version != Version::V1, &mut config.warnings)?;
        }
        Ok(config)
    }
}

/// Adds the document to `found` if it is a configuration, or those that it holds if it is a ConfigMap.
fn collect(file: &Path, document: Document, found: &mut Vec<Document>) -> Result<(), InvalidFile> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct ConfigMap {
        data: BTreeMap<String, String>,
    }
    match document.kind.as_str() {
        KIND => found.push(document),
        "ConfigMap" => {
            for (key, text) in document.parse::<ConfigMap>()?.data.iter().filter(|(_, text)| text.contains(KIND)) {
                each_document(Path::new(&format!("{}, data.{key}", file.display())), text, &mut |inner| {
                    found.extend((inner.kind == KIND).then_some(inner));
                    Ok(())
                })?;
            }
        }
        _ => {}
    }
    Ok(())
}
