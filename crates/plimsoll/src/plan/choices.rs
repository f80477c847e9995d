//! The priced remedies for pods that lack room, as JSON.

use plimsoll_core::moves::{Choice, PricedRemedy, Remedy};
use serde::Serializer;
use serde_json::{Value, json};

pub(super) fn serialize<S: Serializer>(choices: &[Choice], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(choices.iter().map(|choice| {
        let [best, runner_up] = [0, 1].map(|rank| choice.remedies.get(rank).map(remedy));
        json!({"pod": choice.pod.to_string(), "choice": best, "runnerUp": runner_up})
    }))
}

fn remedy(PricedRemedy { remedy, hourly_cost, harm, .. }: &PricedRemedy) -> Value {
    let kind = match remedy {
        Remedy::AddReplica => "addReplica",
        Remedy::MoveIt(_) => "move",
        Remedy::MoveNeighbour(..) => "moveNeighbour",
        Remedy::BuyNode => "buyNode",
        _ => "other",
    };
    json!({"kind": kind, "summary": remedy.to_string(), "hourlyCost": hourly_cost, "harm": harm})
}
