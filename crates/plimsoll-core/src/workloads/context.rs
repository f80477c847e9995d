//! What the scalers get to work on.

use super::clock::Seconds;
use super::protocol::WorkloadAction;

pub(super) type Context<'a> = crate::controller::Context<'a, WorkloadAction>;

impl Context<'_> {
    pub(super) fn now(&self) -> Seconds {
        self.model.cluster().now().as_second()
    }
}
