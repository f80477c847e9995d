//! Sizing the pods of any owner, and beside other autoscalers.

use plimsoll_core::object::*;
use plimsoll_core::units::{Bytes, Millicores};
use plimsoll_core::workloads::*;
use std::sync::Arc;

use crate::world::*;

fn going_by(metrics: &[ResourceMetric]) -> OtherAutoscaler {
    OtherAutoscaler { meta: meta("other"), target: Some(spec(1, 1).target) }.with_resource_metrics(metrics)
}

#[test]
fn beside_an_hpa_all_is_sized_but_the_requests_that_it_divides_by() {
    let (kept, sized) = ("cpu=1 memory=105Mi", "cpu=55m memory=105Mi");
    let cases = [
        (vec![ResourceMetric::new(CPU, None, true)], [kept, kept]),
        (vec![ResourceMetric::new(CPU, Some("app".into()), true)], [kept, sized]),
        (vec![ResourceMetric::new(MEMORY, None, true)], ["cpu=55m memory=1Gi"; 2]),
        (vec![ResourceMetric::new(CPU, None, false)], [sized, sized]),
        (vec![], [sized, sized]),
    ];
    for (metrics, expected) in cases {
        let containers = ["app", "proxy"].map(|name| container(name, "cpu=1 memory=1Gi", ""));
        let mut world = World::new(deployment("web", 2, containers.into()), size_only(WorkloadKind::Deployment));
        world.apply(HorizontalPodAutoscaler(going_by(&metrics)));
        world.run(12 * HOUR);
        world.delete("web-0001");
        world.settle();
        let admitted = world.scaler.size_new_pod(&world.web.template.spec, &[]).unwrap();
        for spec in world.web_pods().map(|pod| &*pod.spec).chain([&admitted]) {
            let requests: Vec<_> = spec.containers.iter().map(|it| it.resources.requests.clone()).collect();
            assert_eq!(requests, expected.map(list), "{metrics:?}");
        }
        assert_eq!((world.web.replicas, world.reason("Ready")), (2, "ScalingSize"));
    }
}

#[test]
fn keda_owns_the_replicas_without_an_hpa_and_sizes_outlast_zero() {
    let mut world = World::new(web(2, "cpu=1 memory=1Gi", ""), spec(1, 5));
    world.apply(ScaledObject(going_by(&[])));
    world.run(HOUR);
    assert_eq!((world.changes(), world.reason("Ready")), (0, "Conflict"));
    world.edit_spec(|spec| spec.mode = Mode::SizeOnly);
    world.run(12 * HOUR);
    let size = world.size();
    for replicas in [0, 2] {
        world.web.replicas = replicas;
        world.apply(world.web.clone());
        world.run(if replicas == 0 { HOUR } else { 0 });
        world.restart();
    }
    assert_eq!((world.size(), size), ((55, 105), (55, 105)));
}

#[test]
fn an_operators_pods_are_sized_unless_that_would_upset_it() {
    for (api_version, cpu, reason) in
        [("example.com/v1", 105, "ScalingSize"), ("core.strimzi.io/v1beta2", 1000, "OnlyRecommending")]
    {
        let (api_version, kind, name) = (Name::from(api_version), Name::from("PodSet"), Name::from("kafka"));
        let mut workload = web(1, "cpu=1 memory=128Mi", "");
        let target = TargetRef { api_version: api_version.clone(), kind: kind.clone(), name: name.clone() };
        workload.meta.controller = Some(Arc::new(Owner { api_version, kind, name, ..Owner::default() }));
        let mut world = World::new(workload, ScalerSpec { target, ..size_only(WorkloadKind::Deployment) });
        world.run(HOUR);
        let recommended = &world.scaler.status.recommendation.as_ref().unwrap().containers[0].1.requests;
        assert_eq!((world.size().0, world.reason("Ready"), recommended.cpu()), (cpu, reason, Some(Millicores(105))));
    }
}

#[test]
fn a_daemon_set_is_sized_node_by_node() {
    let daemons = Workload { kind: WorkloadKind::DaemonSet, ..web(2, "cpu=500m memory=128Mi", "") };
    let mut world = World::on_nodes(&[4, 4], daemons, size_only(WorkloadKind::DaemonSet));
    world.start("web-0001", "n0".into());
    world.start("web-0002", "n1".into());
    world.load_of = |pod| if pod.node.as_deref() == Some("n1") { 20 } else { 1 };
    world.run(2 * HOUR);
    let cpu: Vec<_> = world.web_pods().map(|pod| pod.spec.container_requests().cpu().unwrap().0).collect();
    assert!(cpu[0] < 100 && (1000..1300).contains(&cpu[1]), "{cpu:?}");
}

#[test]
fn a_cron_job_starts_at_the_peak_of_its_earlier_runs() {
    let cron_job = Workload { kind: WorkloadKind::CronJob, ..web(1, "cpu=4 memory=8Gi", "") };
    let mut world = World::new(cron_job, size_only(WorkloadKind::CronJob));
    // However long the first run is quiet, its peak may be yet to come.
    world.run(8 * HOUR);
    assert_eq!(world.changes(), 0);
    world.demand = vec![(1000, 1000)];
    world.run(5);
    for replicas in [0, 1] {
        world.web.replicas = replicas;
        world.demand = vec![(100, 100)];
        world.run(HOUR);
    }
    let (cpu, memory) = world.size();
    assert!((1000..=1200).contains(&cpu) && (1000..=1200).contains(&memory), "{cpu}m {memory}Mi");
}

#[test]
fn a_cron_job_that_has_no_pod_is_sized_from_its_history() {
    let cron_job = Workload { kind: WorkloadKind::CronJob, ..web(0, "cpu=1 memory=2Gi", "") };
    let mut world = World::new(cron_job, size_only(WorkloadKind::CronJob));
    world.run(1);
    let ago = |minutes| world.now - jiff::SignedDuration::from_mins(minutes);
    let times = (1..8).rev().flat_map(|days| (0..6).map(move |step| days * DAY - 5 * step));
    let samples = times.map(|minutes| (ago(minutes), Millicores(600), Bytes::mib(1200))).collect();
    let containers = vec![ContainerHistory { name: "app".into(), samples }];
    world.tell(WorkloadInput::History { scaler: meta("web").key, containers });
    world.run(5);
    let admitted = world.scaler.size_new_pod(&world.web.template.spec, &[]).unwrap();
    assert_eq!((admitted.container_requests(), world.reason("Ready")), (list("cpu=700m memory=1400Mi"), "ScalingSize"));
}
