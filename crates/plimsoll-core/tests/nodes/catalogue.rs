//! Buying and replacing among as many groups as a cloud has.

use plimsoll_core::nodes::Settings;
use plimsoll_core::object::*;

use crate::cloud::{Pool, pool};
use crate::together::{cost, seated};
use crate::world::{World, replica_set, spec};

/// These groups, and a thousand dearer ones of the same few sizes in three zones.
fn among_many(pools: impl IntoIterator<Item = Pool>) -> World {
    let dear = (0..1000).map(|number| {
        let cores = 2 << (number % 4);
        let price = cores as f64 * (0.2 + f64::from(number) / 10_000.0);
        pool(&format!("dear{number}"), cores, cores * 4)
            .label(ZONE_LABEL, ["a", "b", "c"][number as usize % 3])
            .price(price)
    });
    World::new(pools.into_iter().chain(dear), Settings::default())
}

fn bargain(id: &str, price: f64) -> Pool {
    pool(id, 16, 64).label(ZONE_LABEL, "a").price(price)
}

fn groups(world: &mut World) -> Vec<Name> {
    world.plan().additions.into_iter().map(|node| node.group).collect()
}

#[test]
fn the_next_best_group_is_bought_from_when_the_one_that_dominates_it_sells_out() {
    let mut world = among_many([bargain("best", 1.0).bounds(0, 2), bargain("second", 1.1)]);
    world.deploy("web", 4, 16_000, 1024);
    assert_eq!(groups(&mut world), ["best", "best", "second", "second"]);
}

#[test]
fn a_dominated_group_is_kept_for_the_pods_that_need_it() {
    let mut world = among_many([bargain("best", 1.0), bargain("labelled", 1.1).label("disk", "ssd")]);
    let selector = [Requirement::equals("disk", "ssd")].into_iter().collect();
    let nodes = NodeConstraints { selector, ..Default::default() }.into();
    world.apply(replica_set("db", 1, PodSpec { nodes, ..spec(16_000, 1024) }));
    let selector = [Requirement::equals("app", "web")].into_iter().collect();
    let spread =
        vec![SpreadConstraint { hard: true, selector, min_domains: 3, ..SpreadConstraint::soft(ZONE_LABEL, 1) }];
    world.apply(replica_set("web", 3, PodSpec { spread, ..spec(16_000, 1024) }));
    let plan = world.plan();
    assert_eq!(seated(&plan, ""), 4);
    assert!(cost(&world, &plan) < 1.0 + 1.1 + 2.0 * 3.25, "{:?}", plan.additions);
}

#[test]
fn a_difference_that_only_the_scheduler_sees_is_not_pruned_away() {
    let mut world = among_many([bargain("best", 1.0), bargain("approved", 1.1).label("approved", "yes")]);
    world.apply(PlacementPolicy {
        meta: Meta::named(ObjectKey::new("default", "approved")),
        strict: true,
        nodes: [Requirement::equals("approved", "yes")].into_iter().collect(),
        size: TargetSize::Percent(100),
        ..Default::default()
    });
    world.deploy("web", 1, 16_000, 1024);
    assert_eq!(groups(&mut world), ["approved"]);
}

#[test]
fn a_node_is_replaced_by_the_cheapest_combination_that_can_be_had() {
    let half = |id, price| pool(id, 8, 32).price(price);
    let mut world = among_many([bargain("old", 9.0).size(1), half("best", 0.5).bounds(0, 1), half("second", 0.6)]);
    world.running(replica_set("web", 0, spec(1500, 1024)), &["old-0"; 10]);
    let plan = world.plan();
    let replacements: Vec<_> = plan.removals.iter().flat_map(|it| &it.replacements).map(|node| &node.group).collect();
    assert_eq!(replacements, ["second", "best"]);
}

#[test]
fn an_explanation_names_only_a_few_of_the_groups() {
    let mut world = among_many([]);
    world.pools.iter_mut().for_each(|pool| pool.group.max_size = 0);
    world.deploy("web", 1, 1000, 1024);
    assert!(world.plan().unhelped[0].why.ends_with("at its maximum size of 0; and 990 more"));
}
