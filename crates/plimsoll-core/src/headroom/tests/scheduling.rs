//! Borrowers and offers, as the scheduler sees them.

use jiff::Timestamp;

use super::{borrower, node, service};
use crate::engine::{Engine, Input};
use crate::headroom::{EXPIRY_ANNOTATION, LentResources, Offer};
use crate::object::{Meta, Node, ObjectKey, PODS, Pod};
use crate::scheduling::{Backoff, Outcome, Profile, Profiles};
use crate::units::{Bytes, Millicores};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn lending(name: &str, millicores: i64, expires: i64) -> Node {
    let mut node = Node { meta: Meta::named(ObjectKey::global(name)), ..node(Millicores(4000), Bytes::gib(8)) };
    node.allocatable.set(PODS, 110);
    let offer =
        Offer { cpu: Millicores(millicores), memory: Bytes::gib(4), expires: Some(at(expires)), ..Offer::default() };
    offer.write_to(&mut node, &LentResources::default());
    node
}

fn engine(nodes: impl IntoIterator<Item = Node>) -> Engine {
    let mut engine = Engine::new(Profiles::new(vec![Profile::stock("")]), Backoff::default());
    nodes.into_iter().for_each(|node| engine.handle(at(0), Input::Apply(node.into())));
    engine
}

fn node_for(engine: &mut Engine, second: i64, pod: Pod) -> Option<String> {
    engine.handle(at(second), Input::Apply(pod.into()));
    match engine.schedule(at(second)).unwrap().outcome {
        Outcome::Placed(node) => Some(node.into()),
        _ => None,
    }
}

fn job(name: &str, millicores: i64) -> Pod {
    borrower(name, 0, Millicores(millicores), Bytes::gib(1))
}

#[test]
fn borrowers_go_where_the_headroom_is_and_leave_the_requests_of_services_alone() {
    let mut engine = engine([lending("busy", 500, 240), lending("idle", 3000, 240)]);
    assert_eq!(node_for(&mut engine, 0, job("first", 2000)).unwrap(), "idle");
    assert_eq!(node_for(&mut engine, 0, job("second", 2000)), None);

    engine.handle(at(0), Input::Apply(lending("idle", 0, 240).into()));
    let whole_node = |name| service(name, Millicores(4000), Bytes::gib(8));
    assert!(["a", "b"].iter().all(|name| node_for(&mut engine, 0, whole_node(name)).is_some()));
}

#[test]
fn an_offer_is_not_used_from_its_expiry_until_it_is_renewed() {
    let mut engine = engine([lending("n1", 3000, 240)]);
    assert!(node_for(&mut engine, 239, job("early", 1000)).is_some());
    assert_eq!(node_for(&mut engine, 240, job("late", 1000)), None);

    // The kubelet's heartbeats keep bringing the old offer back.
    engine.handle(at(250), Input::Apply(lending("n1", 3000, 240).into()));
    engine.tick(at(260));
    assert!(engine.schedule(at(260)).is_none());

    engine.handle(at(270), Input::Apply(lending("n1", 3000, 510).into()));
    engine.tick(at(270));
    assert_eq!(engine.schedule(at(270)).unwrap().outcome, Outcome::Placed("n1".into()));
}

#[test]
fn an_expiry_that_cannot_be_read_is_past() {
    let mut node = lending("n1", 3000, 240);
    node.meta.annotations = node.meta.annotations.with(EXPIRY_ANNOTATION, "soon");
    assert_eq!(node_for(&mut engine([node]), 0, job("job", 1000)), None);
}
