//! The priced choice, and what node and workload scaling owe each other.

use plimsoll_core::disruption::{Allowance, Share};
use plimsoll_core::engine::{Action, Input};
use plimsoll_core::moves::Remedy;
use plimsoll_core::nodes::{NodeAction, NodeInput, Plan, Settings};
use plimsoll_core::object::*;
use plimsoll_core::quantity::Quantity;
use plimsoll_core::units::{Bytes, Millicores};
use plimsoll_core::workloads::*;
use plimsoll_scenario::key;
use proptest::prelude::*;

use crate::cloud::{Pool, node, pool};
use crate::properties::config;
use crate::world::{World, replica_set, spec};

fn deployment(name: &str, millicores: i64) -> Workload {
    Workload { kind: WorkloadKind::Deployment, ..replica_set(name, 1, spec(millicores, 256)) }
}

fn scaler(name: &str, max_replicas: u32) -> HybridScaler {
    HybridScaler::new(
        Meta::named(key(name)),
        ScalerSpec::new(TargetRef::workload(WorkloadKind::Deployment, name), 1, max_replicas),
    )
}

/// `web` has one of the four cores of `home`, and a neighbour the rest.
fn crowded(pools: impl IntoIterator<Item = Pool>, neighbours: &[&str]) -> World {
    let mut world = World::new(pools, Settings::default());
    world.starts_pods = true;
    world.running(deployment("web", 1000), &["home-0"]);
    world.running(replica_set("other", 1, spec(3000, 256)), neighbours);
    world
}

fn home() -> Pool {
    pool("home", 4, 16).price(1.0).size(1).bounds(1, 1)
}

/// One step, in which `web` uses this much.
fn step(world: &mut World, millicores: i64) {
    let used = ContainerUsage { name: Name::default(), cpu: Millicores(millicores), memory: Bytes::mib(100) };
    let mut usage = Usage::default();
    for pod in world.pods.values().filter(|pod| pod.meta.labels.has("app", "web")) {
        usage.pods.insert(pod.key().clone(), PodUsage { at: world.now, containers: [used.clone()].into() });
    }
    world.tell(Input::Workloads(WorkloadInput::Usage(usage)));
    world.step();
}

fn recommending(mut scaler: HybridScaler, cores: i64) -> HybridScaler {
    let size =
        Requirements { requests: [(CPU, Quantity::from_units(cores))].into_iter().collect(), ..Default::default() };
    scaler.status.recommendation = Some(Recommendation { replicas: 1, containers: vec![(Name::default(), size)] });
    scaler
}

#[test]
fn the_remedies_are_ranked_by_money_and_harm() {
    let remedies = |max_replicas, price, neighbours: &[&str], spare| {
        let pools = [home(), pool("away", 4, 16).price(1.0).size(1).bounds(1, 1), pool("new", 8, 32).price(price)];
        let mut world = crowded(pools, neighbours);
        world.apply(node("spare", spare, 16));
        world.edit_node("away-0", |node| node.unschedulable = true);
        world.apply(recommending(scaler("web", max_replicas), 4));
        world.plan();
        world.engine.choices()[0].remedies.iter().map(|it| it.remedy.clone()).collect::<Vec<_>>()
    };
    let (move_it, neighbour) =
        (Remedy::MoveIt("spare".into()), Remedy::MoveNeighbour(key("other-0002"), "spare".into()));
    let siblings = ["home-0", "away-0"];
    assert_eq!(
        remedies(2, 1.0, &siblings, 4),
        [Remedy::AddReplica, neighbour.clone(), move_it.clone(), Remedy::BuyNode]
    );
    assert_eq!(remedies(1, 1.0, &["home-0"], 4), [move_it, neighbour.clone(), Remedy::BuyNode], "either is an outage");
    assert_eq!(remedies(1, 1.0, &["home-0"], 3), [neighbour, Remedy::BuyNode]);
    assert_eq!(remedies(2, 1.0, &["home-0"], 0), [Remedy::AddReplica, Remedy::BuyNode]);
}

/// Runs until a node has been bought for `web`, which has outgrown its own.
fn outgrown() -> World {
    let mut world = crowded([home(), pool("new", 8, 32).price(2.0)], &["home-0"]);
    world.apply(scaler("web", 1));
    (0..600).find(|_| (step(&mut world, 4000), world.nodes.len() == 2).1).expect("a purchase");
    world
}

#[test]
fn a_node_bought_for_a_resized_pod_is_held_for_it() {
    let mut world = outgrown();
    world.deploy("latecomer", 1, 7000, 256);
    (0..6).for_each(|_| step(&mut world, 4000));
    assert_eq!(world.evicted, ["web-0001"]);
    let on_new = world.pods.values().filter(|pod| pod.node.as_deref() == Some("new-0"));
    assert!(on_new.map(|pod| pod.meta.labels.get("app").unwrap()).eq(["web"]));
}

#[test]
fn room_is_not_held_for_ever_once_the_last_scaler_is_gone() {
    let mut world = outgrown();
    world.keeps_replicas = false;
    step(&mut world, 4000);
    assert_eq!((world.evicted.len(), world.held()), (1, 1));
    world.remove(Kind::HybridScaler, &key("web"));
    world.run(5);
    assert_eq!(world.held(), 0);
}

#[test]
fn a_pod_is_not_sized_for_a_node_that_would_not_take_it() {
    let taint = Taint { key: "gpu".into(), value: Name::default(), effect: TaintEffect::NoSchedule };
    for (taints, exceeds_home) in [(vec![taint], false), (Vec::new(), true)] {
        let mut world = crowded([home(), pool("new", 64, 256).with(|node| node.taints = taints)], &[]);
        world.apply(scaler("web", 1));
        (0..30).for_each(|_| step(&mut world, 6000));
        let (_, status) = world.engine.scaler_statuses().next().unwrap();
        let recommended = status.recommendation.as_ref().unwrap().containers[0].1.requests.cpu().unwrap();
        assert_eq!(recommended > Millicores(4000), exceeds_home, "{recommended}");
    }
}

#[test]
fn the_budget_goes_to_the_best_saving_for_its_harm_be_that_a_drain_or_a_replacement() {
    let first_to_go = |idle_pod_has_sibling: bool| {
        let pools = [
            pool("idle", 4, 16).price(1.0).size(1).bounds(0, 1),
            pool("dear", 4, 16).price(1.0).size(1).bounds(0, 1),
            pool("cheap", 4, 16).price(0.5),
        ];
        let allowance = Allowance { draining_nodes: Share::Count(5), moves_per_hour: Share::Count(1) };
        let mut world = World::with_budget(pools, Settings::default(), allowance);
        world.apply(node("outside", 8, 16));
        world.running(replica_set("busy", 2, spec(3950, 256)), &["dear-0", "outside"]);
        world.running(
            replica_set("small", 1, spec(100, 256)),
            &["idle-0", "outside"][..1 + usize::from(idle_pod_has_sibling)],
        );
        world.run(25);
        world.sizes()
    };
    assert_eq!((first_to_go(true), first_to_go(false)), (vec![0, 1, 0], vec![1, 0, 1]));
}

fn decisions(plan: &Plan) -> impl PartialEq + std::fmt::Debug + use<> {
    let removals = plan.removals.iter().map(|it| (it.node.clone(), it.evictions.clone(), it.replacements.clone()));
    (plan.additions.clone(), removals.collect::<Vec<_>>(), plan.kept.clone())
}

proptest! {
    #![proptest_config(config(64))]

    #[test]
    fn plan_and_the_first_round_of_run_choose_alike(
        prices in [0.1..3.0, 0.1..3.0],
        apps in prop::collection::vec((100..1300_i64, 0..1500_i64, any::<bool>(), prop::collection::vec(0..4_usize, 1..3)), 1..6),
        pending in 0..3_u32,
    ) {
        let pools = [pool("a", 4, 16).price(prices[0]).size(2), pool("b", 8, 32).price(prices[1]).size(2)];
        let mut world = World::new(pools, Settings::default());
        for (index, (size, template, is_scaled, nodes)) in apps.into_iter().enumerate() {
            let (name, nodes) = (format!("app{index}"), nodes.iter().map(|&it| ["a-0", "a-1", "b-0", "b-1"][it]).collect::<Vec<_>>());
            world.running(deployment(&name, size), &nodes);
            world.apply(Workload { replicas: nodes.len() as u32, ..deployment(&name, template) });
            if is_scaled {
                world.apply(scaler(&name, 2));
            }
        }
        world.deploy("large", pending, 7500, 256);
        world.settle();

        let mut offline = plimsoll_scenario::Scenario::new(world.now, crate::world::engine);
        world.objects().into_iter().for_each(|object| offline.apply(object));
        let planned = offline.engine.survey(&world.inventory(), Settings::default()).plan();

        world.restart();
        let inventory = world.inventory().into();
        world.tell(Input::Nodes(NodeInput::Inventory(inventory)));
        let survey = std::iter::from_fn(|| world.engine.poll_action()).find_map(|action| match action {
            Action::Nodes(NodeAction::Plan(survey)) => Some(survey),
            _ => None,
        });
        prop_assert_eq!(decisions(&planned), decisions(&survey.unwrap().plan()));
    }
}
