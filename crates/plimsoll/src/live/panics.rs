//! What a panic does to a process that runs for a long time.

use futures::FutureExt;
use prometheus_client::{metrics::counter::Counter, registry::Registry};
use std::panic::{self, AssertUnwindSafe};
use tokio::task::JoinHandle;

use super::metrics::register;

/// The status with which Rust ends a program whose main thread panics.
const PANICKED: i32 = 101;

/// Counts every panic from now on, on any thread and whoever catches it.
pub(super) fn count(registry: &mut Registry) {
    let panics: Counter =
        register(registry, "plimsoll_panics", "Internal errors that the process has survived", Counter::default());
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        panics.inc();
        print(panic);
    }));
}

/// Starts a task that the process cannot do without. A panic in it ends the process, which would otherwise go on with
/// a view that no longer changes.
pub(crate) fn spawn_vital(task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
    tokio::spawn(AssertUnwindSafe(task).catch_unwind().map(|end| end.unwrap_or_else(|_| std::process::exit(PANICKED))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_that_is_caught_on_another_thread_is_counted() {
        let (mut registry, mut page) = (Registry::default(), String::new());
        count(&mut registry);
        assert!(tokio::task::spawn_blocking(|| panic!("a bug")).await.is_err());
        prometheus_client::encoding::text::encode(&mut page, &registry).unwrap();
        let counted = page.lines().find_map(|line| line.strip_prefix("plimsoll_panics_total "));
        assert!(counted.is_some_and(|count| count != "0"), "{page}");
    }
}
