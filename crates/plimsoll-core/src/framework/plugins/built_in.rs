//! Plugins that a configuration can name, but whose work the scheduler always does itself.

use crate::framework::{Plugin, Point};

#[derive(Clone, Debug)]
pub(super) struct BuiltIn(&'static str, &'static [Point]);

/// The API server refuses to bind a gated pod, so there is no point in letting one through.
pub(super) const SCHEDULING_GATES: BuiltIn = BuiltIn("SchedulingGates", &[Point::PreEnqueue]);
pub(super) const PRIORITY_SORT: BuiltIn = BuiltIn("PrioritySort", &[Point::QueueSort]);
pub(super) const DEFAULT_BINDER: BuiltIn = BuiltIn("DefaultBinder", &[Point::Bind]);

impl Plugin for BuiltIn {
    fn name(&self) -> &'static str {
        self.0
    }

    fn points(&self) -> &'static [Point] {
        self.1
    }
}
