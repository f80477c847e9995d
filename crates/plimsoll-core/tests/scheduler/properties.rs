//! What must hold after any sequence of events. `SCHEDULER_SEEDS=1000` runs many more sequences.

use plimsoll_core::cluster::SizedPod;
use plimsoll_core::model::Model;
use plimsoll_core::object::{CPU, Kind, Labels, MEMORY, Meta, Name, Namespace, Object, ObjectKey, Selector, Service};
use plimsoll_core::scheduling::plugins::{NodeResourcesFit, Strategy};
use plimsoll_core::scheduling::{Profile, Profiles};
use std::ops::Range;

use crate::generate::{APPS, Dice, GPU, NAMESPACES};
use crate::reference::{Reference, Sheet};
use crate::world::World;

fn seeds(usual: u64) -> Range<u64> {
    0..std::env::var("SCHEDULER_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

/// One random change: an object, or the kind and key of one that goes.
fn event(dice: &mut Dice, nodes: usize) -> Result<Object, (Kind, ObjectKey)> {
    let (node, pod) =
        (Name::from(format!("n{}", dice.below(nodes))), Name::from(format!("p{}", dice.below(nodes.min(60)))));
    let (namespace, app) = (dice.pick(&NAMESPACES), dice.pick(&APPS));
    Ok(match dice.below(20) {
        0..=2 => dice.node(node).into(),
        3 => return Err((Kind::Node, ObjectKey::global(node))),
        4..=7 => return Err((Kind::Pod, ObjectKey::new(namespace, pod))),
        8 => Namespace {
            meta: Meta {
                labels: Labels::from_iter([("team", dice.pick(&["a", "b"]))]),
                ..Meta::named(ObjectKey::global(namespace))
            },
        }
        .into(),
        9 | 10 => {
            let label = dice.pick(&[("app", app), ("app", app), ("track", "stable")]);
            Service {
                meta: Meta::named(ObjectKey::new(namespace, app)),
                selector: Selector::of_labels(&Labels::from_iter([label])),
            }
            .into()
        }
        11 => return Err((Kind::Service, ObjectKey::new(namespace, app))),
        _ => dice.bound_pod(pod, node).into(),
    })
}

fn change_both(model: &mut Model, reference: &mut Reference, change: Result<Object, (Kind, ObjectKey)>) {
    match change.clone() {
        Ok(object) => model.cluster_mut().apply(object),
        Err((kind, key)) => model.cluster_mut().remove(kind, &key),
    }
    match change {
        Ok(Object::Node(node)) => drop(reference.nodes.insert(node.name().clone(), node)),
        Ok(Object::Pod(pod)) => drop(reference.pods.insert(pod.key().clone(), pod)),
        Ok(Object::Service(service)) => drop(reference.services.insert(service.meta.key, service.selector)),
        Ok(other) => drop(reference.namespaces.insert(other.meta().key.name.clone(), other.meta().labels.clone())),
        Err((Kind::Node, key)) => drop(reference.nodes.remove(&key.name)),
        Err((Kind::Pod, key)) => drop(reference.pods.remove(&key)),
        Err((_, key)) => drop(reference.services.remove(&key)),
    }
}

/// Asks both about a pod, and returns whether it fits anywhere.
fn compare(model: &mut Model, reference: &Reference, pod: &SizedPod, seed: u64) -> bool {
    let expected = reference.judge(pod);
    let rows = model.explain(pod).into_iter();
    let actual: Sheet =
        rows.map(|row| (row.node, row.by_plugin.into_iter().filter(|(_, points)| *points != 0).collect())).collect();
    assert_eq!(actual, expected, "seed {seed}: {pod:#?}");

    let total = |node: &Name| expected[node].values().sum::<i32>();
    let chosen = model.choose(pod).map(|node| total(model.cluster().node_name(node)));
    assert_eq!(chosen, expected.keys().map(total).max(), "seed {seed}");
    assert_eq!(model.diagnose(pod, &model.cluster().node_set().clone()).feasible.len(), expected.len(), "seed {seed}");
    chosen.is_some()
}

/// Alternates changes and questions, now and then inside a trial. Returns how many of the pods asked about fitted.
fn wander(
    model: &mut Model,
    reference: &mut Reference,
    dice: &mut Dice,
    (seed, nodes): (u64, usize),
    steps: usize,
) -> usize {
    // Asked again and again, so that their rows are repaired rather than built.
    let regulars = [0, 1, 2].map(|index| SizedPod::new(Dice::new(seed * 3 + index).pod("regular".into())));
    let mut fitted = 0;
    for _ in 0..steps {
        for _ in 0..dice.pick(&[1, 1, 2, 12]) {
            change_both(model, reference, event(dice, nodes));
        }
        if steps > 1 && dice.chance(0.15) {
            model.trial(|model| {
                wander(model, &mut reference.clone(), dice, (seed, nodes + 70), (steps / 8).clamp(1, 3))
            });
        }
        let pod = if dice.chance(0.4) { dice.pick(&regulars) } else { SizedPod::new(dice.pod("probe".into())) };
        fitted += usize::from(compare(model, reference, &pod, seed));
    }
    fitted
}

#[test]
fn the_model_agrees_with_the_cache_free_scheduler_through_events_and_trials() {
    let (mut asked, mut fitted) = (0, 0);
    for seed in seeds(8) {
        let dice = &mut Dice::new(seed);
        // Every fourth cluster is large enough for domains to be bitsets, and for rows to be worth repairing.
        let (nodes, steps) = if seed % 4 == 0 { (170, 40) } else { (12, 250) };
        let scored = vec![(CPU.into(), dice.pick(&[1, 3])), (MEMORY.into(), 1), (GPU.into(), dice.pick(&[1, 5]))];
        let mut reference = Reference { packs: dice.chance(0.5), scored: scored.clone(), ..Reference::default() };
        let strategy = if reference.packs { Strategy::MostAllocated } else { Strategy::LeastAllocated };
        let profile = Profile::stock("test").with(Box::new(NodeResourcesFit::new(strategy, scored)), 1);
        let mut model = Model::new(Profiles::new(vec![profile]));
        for index in 0..nodes {
            change_both(&mut model, &mut reference, Ok(dice.node(format!("n{index}").into()).into()));
        }
        fitted += wander(&mut model, &mut reference, dice, (seed, nodes), steps);
        asked += steps;
    }
    assert!((asked / 3..asked * 19 / 20).contains(&fitted), "{fitted} of {asked} pods fitted, which tests too little");
}

#[test]
fn no_pod_is_left_waiting_when_a_change_has_made_room_for_it() {
    let mut waited = 0;
    for seed in seeds(12) {
        let (dice, mut world) = (&mut Dice::new(seed), World::new());
        for step in 0..200 {
            // Every 20 steps, well before the queue would retry a forgotten pod by itself.
            if step % 20 == 0 {
                world.pending().iter().for_each(|pod| world.remove(Kind::Pod, pod.key()));
                (0..12).for_each(|index| world.apply(dice.pod(format!("w{step}-{index}").into())));
            }
            match event(dice, 5) {
                Ok(object) => world.apply(object),
                Err((kind, key)) => world.remove(kind, &key),
            }
            world.run_for(12);
            let mut model = world.engine.model().clone();
            for pod in world.pending() {
                waited += 1;
                assert_eq!(model.choose(&pod), None, "seed {seed}, step {step}: nothing woke {pod:#?}");
            }
        }
    }
    assert!(waited > 1000, "only {waited} pods waited, which tests too little");
}
