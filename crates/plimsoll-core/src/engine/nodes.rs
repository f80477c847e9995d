//! Where node scaling meets the rest of the engine.

use super::{Context, Engine};
use crate::nodes::{NodeController, NodeInput, Settings};

impl Engine {
    /// Turns node scaling on. It acts only on the inventories that it is then given.
    pub fn scale_nodes(&mut self, settings: Settings) {
        self.nodes = Some(NodeController::new(settings));
    }

    pub(super) fn handle_nodes(&mut self, input: NodeInput) {
        let Self { model, scheduler, budget, outbox, workloads, nodes: Some(nodes), .. } = self else { return };
        Context { model, scheduler, budget, outbox, survives_panics: self.survives_panics }
            .survives(|cx| nodes.handle(cx, workloads, input));
    }

    pub(super) fn with_nodes(&mut self, work: impl FnOnce(&mut NodeController, &mut Context)) {
        let Self { model, scheduler, budget, outbox, nodes: Some(nodes), .. } = self else { return };
        Context { model, scheduler, budget, outbox, survives_panics: self.survives_panics }
            .survives(|cx| work(nodes, cx));
    }
}
