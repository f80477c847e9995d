//! A scenario around one scaled Deployment, `shop/web`, and its usage.

use jiff::SignedDuration;
use plimsoll_core::engine::{Action, Engine, Input};
use plimsoll_core::object::*;
use plimsoll_core::scheduling::plugins::LoadCeiling;
use plimsoll_core::scheduling::{Backoff, Profile, Profiles};
use plimsoll_core::units::{Bytes, Millicores};
use plimsoll_core::workloads::*;
use plimsoll_scenario::Scenario;
use std::sync::Arc;

pub(crate) const HOUR: i64 = 60;
pub(crate) const DAY: i64 = 24 * HOUR;

/// Reads `cpu=1 memory=2Gi`.
pub(crate) fn list(text: &str) -> ResourceList {
    let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(name, amount)| (name, amount.parse().unwrap())).collect()
}

pub(crate) fn meta(name: &str) -> Meta {
    Meta { uid: name.into(), generation: 1, ..Meta::named(ObjectKey::new("shop", name)) }
}

pub(crate) fn container(name: &str, requests: &str, limits: &str) -> Container {
    let resources = Requirements { requests: list(requests), limits: list(limits) };
    Container { name: name.into(), resources, ..Container::default() }
}

pub(crate) fn deployment(name: &str, replicas: u32, containers: Vec<Container>) -> Workload {
    let spec = Arc::new(PodSpec { scheduler_name: "plimsoll".into(), containers, ..PodSpec::default() });
    let template = PodTemplate { labels: [("app", name)].into_iter().collect(), spec, ..PodTemplate::default() };
    Workload {
        meta: meta(name),
        replicas,
        selector: Selector::of_labels(&template.labels),
        template,
        ..Workload::default()
    }
}

/// `web`, with one container.
pub(crate) fn web(replicas: u32, requests: &str, limits: &str) -> Workload {
    deployment("web", replicas, vec![container("app", requests, limits)])
}

pub(crate) fn spec(min_replicas: u32, max_replicas: u32) -> ScalerSpec {
    ScalerSpec::new(TargetRef::workload(WorkloadKind::Deployment, "web"), min_replicas, max_replicas)
}

pub(crate) fn size_only(kind: WorkloadKind) -> ScalerSpec {
    ScalerSpec { mode: Mode::SizeOnly, ..ScalerSpec::new(TargetRef::workload(kind, "web"), 1, ScalerSpec::NO_MAXIMUM) }
}

/// The same spec, letting limits fall with requests.
pub(crate) fn opted_in(mut spec: ScalerSpec) -> ScalerSpec {
    let mut all = ContainerPolicy::new("*".into());
    all.controlled_values = Some(ControlledValues::RequestsAndLimits);
    spec.policy.containers.push(all);
    spec
}

/// The same spec with each learning type.
pub(crate) fn both_types(spec: ScalerSpec) -> [ScalerSpec; 2] {
    [Learning::Forecast, Learning::QLearning(QParams::default())]
        .map(|learning| ScalerSpec { learning, ..spec.clone() })
}

#[derive(derive_more::Deref, derive_more::DerefMut)]
pub(crate) struct World {
    #[deref]
    #[deref_mut]
    scenario: Scenario,
    pub(crate) web: Workload,
    /// As the API server holds it.
    pub(crate) scaler: HybridScaler,
    /// What each container of `web` would use: millicores over all ready pods, and mebibytes in each.
    pub(crate) demand: Vec<(i64, i64)>,
    /// How many times its share of the CPU a pod uses.
    pub(crate) load_of: fn(&Pod) -> i64,
    /// Which pods the metrics cover.
    pub(crate) is_measured: fn(&Pod) -> bool,
    /// What kubelets answer to a resize that grows, if they do not apply it.
    pub(crate) kubelet_answer: Option<Resize>,
    /// Whether the API server refuses resizes.
    pub(crate) refuses_resizes: bool,
    /// Pods of `web` beyond its replicas.
    pub(crate) surge: u32,
    pub(crate) actions: Vec<WorkloadAction>,
    /// The reasons of the events on scalers.
    pub(crate) events: Vec<&'static str>,
    pub(crate) kills: u32,
    made: u32,
}

impl World {
    /// With one node of 64 CPUs.
    pub(crate) fn new(web: Workload, spec: ScalerSpec) -> Self {
        Self::on_nodes(&[64], web, spec)
    }

    /// With nodes `n0`, `n1` and so on, of these many CPUs.
    pub(crate) fn on_nodes(cpus: &[i64], web: Workload, spec: ScalerSpec) -> Self {
        let mut world = Self {
            scenario: Scenario::new("2026-01-05T00:00:00Z".parse().unwrap(), new_engine),
            demand: vec![(100, 100); web.template.spec.containers.len()],
            web,
            scaler: HybridScaler::new(meta("web"), spec),
            load_of: |_| 1,
            is_measured: |_| true,
            kubelet_answer: None,
            refuses_resizes: false,
            surge: 0,
            actions: Vec::new(),
            events: Vec::new(),
            kills: 0,
            made: 0,
        };
        cpus.iter().for_each(|&cpus| world.add_node(cpus));
        world.restart();
        world
    }

    /// Replaces the engine by one that knows only what the API server holds.
    pub(crate) fn restart(&mut self) {
        self.scenario.restart();
        self.scenario.apply(self.web.clone());
        self.scenario.apply(self.scaler.clone());
        self.tell(WorkloadInput::Start);
        self.settle();
    }

    pub(crate) fn add_node(&mut self, cpus: i64) {
        let allocatable = Resources::new(Millicores(1000 * cpus), Bytes::gib(64)).with(PODS, 500);
        let meta = Meta::named(ObjectKey::global(format!("n{}", self.nodes.len())));
        let node = Node { meta, capacity: allocatable.clone(), allocatable, ready: true, ..Node::default() };
        self.apply(node);
    }

    /// Makes `n0` a node of a NodePool.
    pub(crate) fn leave_to_karpenter(&mut self) {
        self.edit_node("n0", |node| node.meta.labels = node.meta.labels.with(POOL_LABEL, "default"));
    }

    /// Adds the one pod of another Deployment, on a node or pending.
    pub(crate) fn add_neighbour(&mut self, name: &str, requests: &str, node: Option<&str>) {
        let owner = deployment(name, 1, vec![container("app", requests, "")]);
        let mut pod = owner.new_pod(name);
        (pod.meta.uid, pod.node) = (name.into(), node.map(Name::new));
        self.apply(owner);
        self.apply(pod);
        self.settle();
    }

    pub(crate) fn edit_spec(&mut self, edit: impl FnOnce(&mut ScalerSpec)) {
        edit(self.scaler.spec.as_mut().unwrap());
        self.scaler.meta.generation += 1;
        self.scenario.apply(self.scaler.clone());
    }

    /// Not through `Deref`, so that its argument may borrow the world.
    pub(crate) fn apply(&mut self, object: impl Into<Object>) {
        self.scenario.apply(object);
    }

    pub(crate) fn tell(&mut self, input: WorkloadInput) {
        self.scenario.tell(Input::Workloads(input));
    }

    pub(crate) fn named(&self, name: &str) -> &Pod {
        &self.pods[&ObjectKey::new("shop", name)]
    }

    pub(crate) fn delete(&mut self, name: &str) {
        self.remove(Kind::Pod, &ObjectKey::new("shop", name));
    }

    /// Lets minutes pass, with a round in each.
    pub(crate) fn run(&mut self, minutes: i64) {
        for _ in 0..minutes {
            self.now += SignedDuration::from_mins(1);
            let usage = self.run_containers();
            self.settle();
            self.tell(WorkloadInput::Usage(usage));
            self.settle();
        }
    }

    /// Measures the pods of `web`, and kills the containers that need more memory than their limit.
    pub(crate) fn run_containers(&mut self) -> Usage {
        let running: Vec<_> = self.web_pods().filter(|pod| pod.node.is_some()).cloned().collect();
        let (mut usage, sharing) = (Usage::default(), running.len() as i64);
        for mut pod in running {
            let mut sample = PodUsage { at: self.now, ..PodUsage::default() };
            for (container, &(cpu, memory)) in pod.spec.clone().containers.iter().zip(&self.demand) {
                let (name, limits, memory) = (container.name.clone(), &container.resources.limits, Bytes::mib(memory));
                if limits.memory().is_some_and(|limit| memory > limit) {
                    pod.status.containers =
                        vec![ContainerStatus { name, oom_killed: Some(self.now), ..Default::default() }];
                } else {
                    let cpu = Millicores((self.load_of)(&pod) * cpu / sharing)
                        .min(limits.cpu().unwrap_or(Millicores(i64::MAX)));
                    sample.containers.push(ContainerUsage { name, cpu, memory });
                }
            }
            if sample.containers.len() < self.demand.len() {
                self.kills += 1;
                self.apply(pod);
            } else if (self.is_measured)(&pod) {
                usage.pods.insert(pod.key().clone(), sample);
            }
        }
        usage
    }

    /// Makes and deletes pods, places them and carries out actions until nothing is left to do.
    pub(crate) fn settle(&mut self) {
        loop {
            self.keep_replicas();
            self.tick();
            match self.poll() {
                Some(Action::Workloads(action)) => self.carry_out(action),
                Some(Action::Event(event)) if event.regarding.kind == "HybridScaler" => self.events.push(event.reason),
                Some(other) => self.scenario.carry_out(other),
                None => return,
            }
        }
    }

    pub(crate) fn start(&mut self, name: &str, node: Name) {
        self.bind(&ObjectKey::new("shop", name), node);
    }

    fn keep_replicas(&mut self) {
        let names: Vec<_> = self.web_pods().map(|pod| pod.key().name.clone()).collect();
        let wanted = (self.web.replicas + self.surge) as usize;
        names.iter().take(names.len().saturating_sub(wanted)).for_each(|oldest| self.delete(oldest));
        for _ in names.len()..wanted {
            self.made += 1;
            let mut pod = self.web.new_pod(format!("web-{:04}", self.made));
            (pod.meta.uid, pod.meta.created) = (pod.key().name.clone(), Some(self.now));
            self.apply(pod);
        }
    }

    fn carry_out(&mut self, action: WorkloadAction) {
        self.actions.push(action.clone());
        match action {
            WorkloadAction::Resize { .. } if self.refuses_resizes => {
                self.tell(WorkloadInput::Failed { action, message: "forbidden".into() });
            }
            WorkloadAction::Resize { pod, containers, .. } => self.resize(&pod, containers),
            WorkloadAction::Scale { to, .. } => {
                self.web.replicas = to;
                self.scenario.apply(self.web.clone());
            }
            WorkloadAction::Evict { pod, .. } => self.delete(&pod.name),
            WorkloadAction::UpdateStatus(update) if update.scaler == self.scaler.meta.key => {
                self.scaler.status = update.status;
                self.scaler.learning_state = update.learning_state.unwrap_or(self.scaler.learning_state.clone());
                self.scenario.apply(self.scaler.clone());
            }
            _ => {}
        }
    }

    fn resize(&mut self, pod: &ObjectKey, containers: Vec<Container>) {
        let Some(mut pod) = self.pods.get(pod).cloned() else { return };
        if let Some(original) = self.engine.unrecorded_resources(pod.key(), &pod.meta.uid) {
            pod.meta.annotations = pod.meta.annotations.with(OriginalResources::ANNOTATION, original.to_string());
        }
        let before = pod.spec.clone();
        for changed in containers {
            let container = Arc::make_mut(&mut pod.spec).containers.iter_mut().find(|it| it.name == changed.name);
            container.unwrap().resources = changed.resources;
        }
        assert_eq!(pod.spec.qos_class(), before.qos_class(), "the API server refuses a change of class");
        let grows = pod.spec.container_requests().cpu() > before.container_requests().cpu();
        pod.status.resize = self.kubelet_answer.filter(|_| grows && pod.node.is_some());
        if pod.status.resize.is_none() {
            pod.status.containers.iter_mut().for_each(|status| status.applied = None);
        } else if pod.status.containers.iter().all(|status| status.applied.is_none()) {
            let in_force = |it: &Container| ContainerStatus {
                name: it.name.clone(),
                applied: Some(it.resources.clone()),
                ..Default::default()
            };
            pod.status.containers = before.containers.iter().map(in_force).collect();
        }
        self.apply(pod);
    }

    pub(crate) fn web_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values().filter(|pod| pod.meta.labels.has("app", "web"))
    }

    /// The oldest pod of `web`.
    pub(crate) fn pod(&self) -> &Pod {
        self.web_pods().next().unwrap()
    }

    /// That pod, with a status that says its container has just run out of memory.
    pub(crate) fn killed_pod(&self) -> Pod {
        let mut pod = self.pod().clone();
        pod.status.containers =
            vec![ContainerStatus { name: "app".into(), oom_killed: Some(self.now), ..Default::default() }];
        pod
    }

    /// The oldest pod's requests, in millicores and mebibytes.
    pub(crate) fn size(&self) -> (i64, i64) {
        let requests = self.pod().spec.container_requests();
        (requests.cpu().unwrap_or_default().0, requests.memory().unwrap_or_default().0 >> 20)
    }

    /// The memory limit of its first container, in mebibytes.
    pub(crate) fn memory_limit(&self) -> i64 {
        self.pod().spec.containers[0].resources.limits.memory().unwrap().0 >> 20
    }

    /// The millicores that all the pods of `web` request.
    pub(crate) fn total_cpu(&self) -> i64 {
        self.web_pods().map(|pod| pod.spec.container_requests().cpu().unwrap().0).sum()
    }

    pub(crate) fn reason(&self, condition: &str) -> &str {
        &self.scaler.status.condition(condition).unwrap().reason
    }

    pub(crate) fn message(&self, condition: &str) -> &str {
        &self.scaler.status.condition(condition).unwrap().message
    }

    /// How many scalings, resizes and evictions there have been.
    pub(crate) fn changes(&self) -> usize {
        use WorkloadAction::{Evict, Resize, Scale};
        self.actions.iter().filter(|action| matches!(action, Scale { .. } | Resize { .. } | Evict { .. })).count()
    }

    pub(crate) fn evicted(&self) -> Vec<&str> {
        let names = self.actions.iter().filter_map(|action| match action {
            WorkloadAction::Evict { pod, .. } => Some(pod.name.as_str()),
            _ => None,
        });
        names.collect()
    }
}

fn new_engine() -> Engine {
    let profile = Profile::stock("plimsoll").with(Box::new(LoadCeiling::default()), 1);
    Engine::new(Profiles::new(vec![profile]), Backoff::default())
}
