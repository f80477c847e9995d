//! Long computations, off the thread that binds pods.

use std::thread;
use tokio::sync::oneshot;

/// Such work then gets about a tenth of a core that binding also wants.
const NICENESS: i32 = 10;

/// The work panicked, or no thread could be started for it.
#[derive(Debug, thiserror::Error)]
#[error("an internal error ended it")]
pub(crate) struct Aborted;

/// Starts `work` on a thread of its own. One from the runtime's pool would keep the lower priority for its next task.
pub(crate) fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Result<T, Aborted>> {
    let (result, finished) = oneshot::channel();
    // Without a thread the sender is dropped, which the caller sees.
    let _ = thread::Builder::new().spawn(move || {
        // Only Linux keeps a priority for each thread. At the usual one the work is done all the same.
        if cfg!(target_os = "linux") {
            let _ = rustix::process::nice(NICENESS);
        }
        result.send(work()).is_ok()
    });
    async { finished.await.map_err(|_| Aborted) }
}
