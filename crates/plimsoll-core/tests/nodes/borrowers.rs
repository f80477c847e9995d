//! No node is bought or kept for a pod that runs on lent capacity.

use jiff::Timestamp;
use plimsoll_core::headroom::{LentResources, Offer};
use plimsoll_core::nodes::Settings;
use plimsoll_core::object::Workload;
use plimsoll_core::quantity::Quantity;
use plimsoll_core::units::Millicores;

use crate::cloud::pool;
use crate::returning::{SAFE_TO_EVICT, budget, one_to_drain};
use crate::world::{World, replica_set, spec};

fn borrowers(replicas: u32) -> Workload {
    let mut spec = spec(0, 0);
    spec.containers[0].resources.requests.set(&LentResources::default().cpu, Quantity::from_units(2000));
    replica_set("batch", replicas, spec)
}

fn offer_two_cores(world: &mut World, node: &str) {
    let offer = Offer { cpu: Millicores(2000), expires: Some(Timestamp::MAX), ..Offer::default() };
    world.edit_node(node, |node| offer.write_to(node, &LentResources::default()));
}

#[test]
fn a_borrower_with_nowhere_to_go_is_evicted_with_its_node_whatever_its_annotation() {
    let mut world = one_to_drain(|_| ());
    offer_two_cores(&mut world, "n-0");
    let mut batch = borrowers(1);
    batch.template.annotations = batch.template.annotations.with(SAFE_TO_EVICT, "false");
    world.running(batch, &["n-0"]);
    world.run(15);
    assert_eq!((world.sizes(), world.evictions.len(), world.pending()), (vec![1], 2, 1));
}

#[test]
fn a_borrowers_disruption_budget_does_not_keep_its_node() {
    let mut world = one_to_drain(|_| ());
    offer_two_cores(&mut world, "n-0");
    world.running(borrowers(1), &["n-0"]);
    world.apply(budget("batch", 0));
    world.run(15);
    assert_eq!(world.sizes(), [1]);
}

#[test]
fn no_node_is_bought_for_borrowers_although_its_peers_have_an_offer() {
    let mut world = World::new([pool("n", 4, 16).size(1)], Settings::default());
    world.running(replica_set("busy", 1, spec(3000, 1024)), &["n-0"]);
    offer_two_cores(&mut world, "n-0");
    world.apply(borrowers(3));
    world.run(15);
    assert_eq!((world.sizes(), world.pending()), (vec![1], 2));
}
