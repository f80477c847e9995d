//! Where node scaling meets the rest of the engine.

use std::sync::Arc;

use super::{Engine, Reference};
use crate::controller::Context;
use crate::moves::Choice;
use crate::nodes::{Inventory, NodeAction, NodeController, NodeInput, Provision, Settings, Survey};
use crate::scheduling::StatusWrite;

impl Engine {
    /// Turns node scaling on. It acts only on the inventories that it is then given.
    pub fn scale_nodes(&mut self, settings: Settings) {
        self.shared.moves.policy = settings.policy();
        self.nodes = Some(NodeController::new(settings));
    }

    /// What node scaling's first round would plan on, were every waiting period over. From here on
    /// [`Self::choices`] knows these nodes and their prices.
    pub fn survey(&mut self, inventory: &Inventory, settings: Settings) -> Survey {
        self.consult_workloads();
        let moves = &mut self.shared.moves;
        moves.policy = settings.policy();
        let mut survey = Survey::with_moves(self.shared.model.clone(), inventory, settings, moves);
        moves.supply = Some(survey.supply());
        survey.buy_for(self.choices().iter().filter_map(Choice::wants_node).cloned().collect());
        survey
    }

    pub(super) fn handle_nodes(&mut self, input: NodeInput) {
        if matches!(input, NodeInput::Inventory(_)) {
            self.consult_workloads();
        }
        self.with_nodes(|nodes, cx| nodes.handle(cx, input));
        for Provision { request, status } in self.nodes.iter_mut().flat_map(|nodes| nodes.provisions.drain(..)) {
            let object = Reference::new("autoscaling.x-k8s.io/v1", "ProvisioningRequest", &request.meta);
            self.scheduler.write_status(StatusWrite { object, status });
        }
    }

    fn consult_workloads(&mut self) {
        self.shared.moves.replacements.sizers = Arc::new(self.workloads.sized_targets().collect());
        self.shared.moves.outgrown = self.workloads.lacking_room().cloned().collect();
    }

    pub(super) fn with_nodes(&mut self, work: impl FnOnce(&mut NodeController, &mut Context<NodeAction>)) {
        if let Some(nodes) = &mut self.nodes {
            self.shared.context().survives(|cx| work(nodes, cx));
        }
    }
}
