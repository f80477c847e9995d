//! What stands between the process and being ready.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The current problem of each part that has one. Clones share it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Health(Arc<Mutex<BTreeMap<String, String>>>);

impl Health {
    /// Notes that a part has not got going yet, which is no cause for a log line.
    pub(crate) fn starting(&self, part: &str) {
        self.problems().insert(part.to_owned(), STARTING.to_owned());
    }

    /// Notes a problem, and logs it unless it is the one already known.
    pub(crate) fn fail(&self, part: &str, problem: impl ToString) {
        let problem = problem.to_string();
        if self.problems().insert(part.to_owned(), problem.clone()).as_ref() != Some(&problem) {
            tracing::error!("{problem}; retrying");
        }
    }

    pub(crate) fn recover(&self, part: &str) {
        if self.problems().remove(part).is_some_and(|problem| problem != STARTING) {
            tracing::info!("{part}: working again");
        }
    }

    /// Whether a part has not failed. One that is still starting has not.
    pub(crate) fn is_working(&self, part: &str) -> bool {
        self.problems().get(part).is_none_or(|problem| problem == STARTING)
    }

    /// One line for each problem; empty when ready.
    pub(crate) fn report(&self) -> String {
        self.problems().iter().map(|(part, problem)| format!("{part}: {problem}\n")).collect()
    }

    fn problems(&self) -> MutexGuard<'_, BTreeMap<String, String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

const STARTING: &str = "starting";
