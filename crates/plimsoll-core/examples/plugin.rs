//! A whole scheduling plugin: keep pods off nodes that are about to be retired, and prefer those with longest to live.
//!
//! Preemption, gangs, scale-down and `plan` all obey it, because they all ask the model. To make it a name that a
//! KubeSchedulerConfiguration can use, add a row to `BUILDERS` in plimsoll-api's `config/args.rs`.

use plimsoll_core::cluster::{Cluster, NodeId, NodeSet, SizedPod};
use plimsoll_core::model::Model;
use plimsoll_core::object::{Labels, Meta, Node, ObjectKey, PODS, Pod, Resources};
use plimsoll_core::scheduling::{Feasible, Plugin, Point, Profile, Profiles, Reason, Scores};

const DAYS_LEFT: &str = "example.com/days-left";

#[derive(Clone, Debug)]
struct Retirement;

fn days_left(cluster: &Cluster, node: NodeId) -> i32 {
    let label = cluster.node(node).and_then(|node| node.meta.labels.get(DAYS_LEFT));
    label.and_then(|days| days.parse().ok()).unwrap_or(100)
}

impl Plugin for Retirement {
    fn name(&self) -> &'static str {
        "Retirement"
    }

    fn points(&self) -> &'static [Point] {
        &[Point::Filter, Point::Score]
    }

    fn filter(&mut self, cluster: &Cluster, _: &SizedPod, nodes: &mut Feasible) {
        nodes.retain(|node| match days_left(cluster, node) {
            1.. => Ok(()),
            _ => Err(Reason::incurable("node(s) were about to be retired")),
        });
    }

    fn score(&mut self, cluster: &Cluster, _: &SizedPod, nodes: &NodeSet, scores: &mut Scores) {
        scores.add_by(nodes, |node| days_left(cluster, node).min(100));
    }
}

fn main() {
    let profile = Profile::stock("example").with(Box::new(Retirement), 2);
    let mut model = Model::new(Profiles::new(vec![profile]).serving_all());
    for (name, days) in [("ancient", "0"), ("old", "3"), ("new", "60")] {
        let meta = Meta { labels: Labels::from_iter([(DAYS_LEFT, days)]), ..Meta::named(ObjectKey::global(name)) };
        model.cluster_mut().apply(Node { meta, allocatable: Resources::default().with(PODS, 110), ..Node::default() });
    }
    let (pod, all) = (SizedPod::new(Pod::default()), model.cluster().node_set().clone());
    println!("{}", model.diagnose(&pod, &all));
    assert_eq!(model.choose(&pod), model.cluster().node_id("new"));
}
