//! What the scalers get to work on.

use super::clock::Seconds;
pub(super) use crate::engine::Context;

impl Context<'_> {
    pub(super) fn now(&self) -> Seconds {
        self.model.cluster().now().as_second()
    }
}
