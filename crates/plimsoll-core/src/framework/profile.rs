//! A profile: the plugins that judge one scheduler name's pods, in their order.

use itertools::Itertools;

use super::plugins::{self, Coscheduling, DynamicResources, GangScheduling, VolumeBinding};
use super::{Diagnosis, Feasible, Plugin, Point, Reason, Rejection, Scores, VictimRule};
use crate::cluster::{Cluster, NodeId, NodeSet, SizedPod};
use crate::load::LoadSource;
use crate::object::{Name, Node, Pod};

/// Stands in for a plugin's name when Plimsoll itself refuses a pod.
const UNSUPPORTED: &str = "Unsupported";

/// The plugins that place the pods with one `schedulerName`.
#[derive(Clone, Debug)]
pub struct Profile {
    name: Name,
    plugins: Vec<Box<dyn Plugin>>,
    /// What runs, in order within each point.
    steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug)]
struct Step {
    point: Point,
    plugin: usize,
    weight: i32,
}

/// One node's weighted score from each plugin that had something to say.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeScores {
    /// The node's name.
    pub node: Name,
    /// Plugin names with their points, in the profile's order.
    pub by_plugin: Vec<(&'static str, i32)>,
}

impl Profile {
    /// The greatest weight of a score. Forty plugins at this weight still leave a total within 30 bits.
    pub const MOST_WEIGHT: i32 = 100_000;

    /// A profile that lets any pod onto any node.
    pub fn empty(name: impl Into<Name>) -> Self {
        Self { name: name.into(), plugins: Vec::new(), steps: Vec::new() }
    }

    /// kube-scheduler's default plugins and weights.
    pub fn stock(name: impl Into<Name>) -> Self {
        plugins::stock().into_iter().fold(Self::empty(name), |profile, (plugin, weight)| profile.with(plugin, weight))
    }

    /// Enables a plugin at all its points, after the others or in the place of its namesake.
    pub fn with(mut self, plugin: Box<dyn Plugin>, weight: i32) -> Self {
        plugin.points().iter().for_each(|&point| self.enable(point, plugin.clone(), weight));
        self
    }

    /// Enables a plugin at one point, after the others or in the place of its namesake. Only a score uses the weight.
    pub fn enable(&mut self, point: Point, plugin: Box<dyn Plugin>, weight: i32) {
        let index = self.plugins.iter().position(|known| known.name() == plugin.name()).unwrap_or(self.plugins.len());
        match self.plugins.get_mut(index) {
            Some(known) => *known = plugin,
            None => self.plugins.push(plugin),
        }
        let step = Step { point, plugin: index, weight: weight.clamp(0, Self::MOST_WEIGHT) };
        match self.steps.iter_mut().find(|known| (known.point, known.plugin) == (point, index)) {
            Some(known) => *known = step,
            None => self.steps.push(step),
        }
        self.steps.sort_by_key(|step| step.point == Point::Filter && self.plugins[step.plugin].filters_last());
    }

    /// Disables a plugin at one point.
    pub fn disable(&mut self, point: Point, plugin: &str) {
        self.steps.retain(|step| step.point != point || self.plugins[step.plugin].name() != plugin);
    }

    /// The scheduler name.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// The plugins enabled at a point, in order, with their weights.
    pub fn at(&self, point: Point) -> impl Iterator<Item = (&dyn Plugin, i32)> {
        let steps = self.steps.iter().filter(move |step| step.point == point);
        steps.map(|step| (self.plugins[step.plugin].as_ref(), step.weight))
    }

    /// The plugin of this type, for its settings.
    pub(crate) fn plugin<P: Plugin>(&self) -> Option<&P> {
        self.plugins.iter().find_map(|plugin| (plugin.as_ref() as &dyn std::any::Any).downcast_ref())
    }

    /// The settings for gangs. A profile may list Coscheduling only to sort the queue as the other profiles do.
    pub(crate) fn coscheduling(&self) -> Option<&Coscheduling> {
        self.at(Point::Permit).find_map(|(plugin, _)| (plugin as &dyn std::any::Any).downcast_ref())
    }

    /// The settings for this member's gang; `None` if the profile places it as a lone pod.
    pub(crate) fn gang_settings(&self, member: &Pod) -> Option<Coscheduling> {
        let own = self.coscheduling().copied();
        if member.spec.membership.is_none() {
            own
        } else {
            self.plugin::<GangScheduling>().map(|_| own.unwrap_or_default())
        }
    }

    pub(crate) fn plugin_named(&self, name: &str) -> Option<&dyn Plugin> {
        self.plugins.iter().map(AsRef::as_ref).find(|plugin| plugin.name() == name)
    }

    pub(crate) fn binds_volumes(&self) -> bool {
        self.at(Point::Filter).any(|(plugin, _)| plugin.name() == VolumeBinding::NAME)
    }

    pub(crate) fn rules_out(&self, pod: &Pod, node: &Node) -> bool {
        pod.spec.unsupported.is_some() || self.at(Point::Filter).any(|(plugin, _)| plugin.rules_out(pod, node))
    }

    pub(crate) fn victim_rules(&self, cluster: &Cluster, pod: &SizedPod) -> Vec<Box<dyn VictimRule>> {
        self.at(Point::PostFilter).filter_map(|(plugin, _)| plugin.victim_rule(cluster, pod)).collect()
    }

    pub(crate) fn feasible(&mut self, cluster: &Cluster, pod: &SizedPod, among: &NodeSet) -> NodeSet {
        let mut nodes = Feasible { nodes: among.and(cluster.node_set()), plugin: UNSUPPORTED, rejections: None };
        self.filter(cluster, pod, &mut nodes).map_or_else(|_| NodeSet::default(), |()| nodes.nodes)
    }

    pub(crate) fn diagnose(&mut self, cluster: &Cluster, pod: &SizedPod, among: &NodeSet) -> Diagnosis {
        let among = among.and(cluster.node_set());
        let considered = among.len();
        let mut nodes = Feasible { nodes: among, plugin: UNSUPPORTED, rejections: Some(Vec::new()) };
        let refusal = self.filter(cluster, pod, &mut nodes).err();
        let Feasible { nodes: mut feasible, plugin, rejections } = nodes;
        let (outright, mut rejections) = (refusal.is_some(), rejections.unwrap_or_default());
        rejections.extend(refusal.map(|reason| Rejection { plugin, reason, nodes: std::mem::take(&mut feasible) }));
        Diagnosis { feasible, rejections, outright, considered }
    }

    pub(crate) fn best(
        &mut self,
        cluster: &Cluster,
        pod: &SizedPod,
        feasible: &NodeSet,
        scores: &mut Scores,
    ) -> Option<NodeId> {
        scores.reset(cluster.width(), feasible);
        for step in self.steps.iter().filter(|step| step.point == Point::Score) {
            scores.weight = step.weight;
            self.plugins[step.plugin].score(cluster, pod, feasible, scores);
        }
        scores.best()
    }

    pub(crate) fn explain(&mut self, cluster: &Cluster, pod: &SizedPod) -> Vec<NodeScores> {
        let feasible = self.feasible(cluster, pod, cluster.node_set());
        let unscored = |node| NodeScores { node: cluster.node_name(node).clone(), by_plugin: Vec::new() };
        let mut explained: Vec<_> = feasible.iter().map(unscored).collect();
        let mut scores = Scores::default();
        for step in self.steps.iter().filter(|step| step.point == Point::Score && !feasible.is_empty()) {
            let plugin = &mut self.plugins[step.plugin];
            scores.reset(cluster.width(), &feasible);
            scores.weight = step.weight;
            plugin.score(cluster, pod, &feasible, &mut scores);
            for (node, explained) in feasible.iter().zip(&mut explained).filter(|_| scores.touched) {
                explained.by_plugin.push((plugin.name(), scores.total(node)));
            }
        }
        explained
    }

    fn filter(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &mut Feasible) -> Result<(), Reason> {
        if let Some(need) = &pod.spec.unsupported {
            return Err(Reason::incurable(format!("the pod needs {need}, which Plimsoll does not support")));
        }
        let allocates = || self.at(Point::Filter).any(|(plugin, _)| plugin.name() == DynamicResources::NAME);
        if !pod.spec.resource_claims.is_empty() && !allocates() {
            return Err(Reason::incurable("the pod has resource claims, and its profile lacks DynamicResources"));
        }
        for step in self.steps.iter().filter(|step| step.point == Point::PreFilter) {
            let plugin = &mut self.plugins[step.plugin];
            nodes.plugin = plugin.name();
            plugin.pre_filter(cluster, pod, nodes)?;
        }
        for step in self.steps.iter().filter(|step| step.point == Point::Filter) {
            if nodes.nodes.is_empty() {
                break;
            }
            let plugin = &mut self.plugins[step.plugin];
            nodes.plugin = plugin.name();
            plugin.filter(cluster, pod, nodes);
        }
        Ok(())
    }
}

/// The profiles that Plimsoll serves, and one by which it judges other schedulers' pods.
#[derive(Clone, Debug)]
pub struct Profiles {
    served: Vec<Profile>,
    /// `None` if the first profile serves every name that no other does.
    foreign: Option<Profile>,
}

impl Profiles {
    /// Places the pods that name one of these, and judges the rest by the stock profile.
    pub fn new(served: Vec<Profile>) -> Self {
        Self { served, foreign: Some(Profile::stock("default-scheduler")) }
    }

    /// Places every pod: the first profile serves the names that no profile has.
    pub fn serving_all(mut self) -> Self {
        self.served.extend(self.foreign.take().filter(|_| self.served.is_empty()));
        self
    }

    /// The profiles that are served.
    pub fn iter(&self) -> impl Iterator<Item = &Profile> {
        self.served.iter()
    }

    /// Whether any served profile has the plugin of this name.
    pub fn enables(&self, plugin: &str) -> bool {
        self.served.iter().any(|profile| profile.plugin_named(plugin).is_some())
    }

    /// The distinct load sources that the served profiles read.
    pub fn load_sources(&self) -> Vec<LoadSource> {
        let plugins =
            self.served.iter().flat_map(|profile| profile.steps.iter().map(|step| &profile.plugins[step.plugin]));
        plugins.filter_map(|plugin| plugin.load_source()).unique().cloned().collect()
    }

    /// Whether Plimsoll places this pod. Only such a pod can be promised room.
    pub fn serves(&self, pod: &Pod) -> bool {
        self.foreign.is_none() || self.position(pod).is_some()
    }

    /// The profile that decides where this pod fits.
    pub fn judge(&self, pod: &Pod) -> &Profile {
        match (self.position(pod), &self.foreign) {
            (None, Some(foreign)) => foreign,
            (position, _) => &self.served[position.unwrap_or(0)],
        }
    }

    pub(crate) fn judge_mut(&mut self, pod: &Pod) -> &mut Profile {
        match (self.position(pod), &mut self.foreign) {
            (None, Some(foreign)) => foreign,
            (position, _) => &mut self.served[position.unwrap_or(0)],
        }
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Profile> {
        self.served.iter().find(|profile| profile.name == name)
    }

    fn position(&self, pod: &Pod) -> Option<usize> {
        self.served.iter().position(|profile| profile.name == pod.spec.scheduler_name)
    }
}
