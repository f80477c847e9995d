//! How a command fails: with whose fault it was, which decides the exit code.

use miette::Report;
use std::{error::Error, fmt::Display, process::ExitCode};

/// Why a command did not do its job.
#[derive(Debug)]
pub(crate) enum Failure {
    /// The user's files or flags are wrong.
    BadInput(Report),
    /// Anything else.
    Other(Report),
}

impl Failure {
    pub(crate) fn bad_input(message: impl Display) -> Self {
        Self::BadInput(Report::msg(message.to_string()))
    }

    pub(crate) fn other(message: impl Display) -> Self {
        Self::Other(Report::msg(message.to_string()))
    }

    /// Prints the failure and returns the exit code that goes with it.
    pub(crate) fn report(self) -> ExitCode {
        let (code, report) = match self {
            Self::BadInput(report) => (2, report),
            Self::Other(report) => (1, report),
        };
        eprintln!("error: {report:#}");
        ExitCode::from(code)
    }
}

/// Turns a library's error into a [`Failure`] that names the step and keeps the cause.
pub(crate) trait Context<T> {
    /// The step failed because of what the user gave.
    fn or_bad_input(self, step: impl Display) -> Result<T, Failure>;
    /// The step failed for another reason.
    fn or_fail(self, step: impl Display) -> Result<T, Failure>;
}

impl<T, E: Error + Send + Sync + 'static> Context<T> for Result<T, E> {
    fn or_bad_input(self, step: impl Display) -> Result<T, Failure> {
        self.map_err(|error| Failure::BadInput(Report::from_err(error).wrap_err(step.to_string())))
    }

    fn or_fail(self, step: impl Display) -> Result<T, Failure> {
        self.map_err(|error| Failure::Other(Report::from_err(error).wrap_err(step.to_string())))
    }
}
