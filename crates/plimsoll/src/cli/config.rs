//! The `--config` flag.

use plimsoll_api::config::Config;
use std::path::PathBuf;

use crate::failure::Failure;

#[derive(Debug, clap::Args)]
pub(super) struct ConfigArgs {
    /// A KubeSchedulerConfiguration, or the ConfigMap that holds one [default: Plimsoll's own profile]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl ConfigArgs {
    pub(super) fn is_given(&self) -> bool {
        self.config.is_some()
    }

    /// Reads the configuration, and logs what in it has no effect.
    pub(super) fn read(&self) -> Result<Config, Failure> {
        let config =
            self.config.as_deref().map_or_else(|| Ok(Config::default()), Config::read).map_err(Failure::bad_input)?;
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(config)
    }
}
