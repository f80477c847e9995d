//! What is bought from a pool.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg32;

use super::*;

#[test]
fn every_operator_narrows_the_catalogue() {
    let cheapest = |requirements: &[&str]| {
        let plan = plan(&[pool("main", requirements, json!({})), web(1, "1", "1Gi")]);
        parts(&plan, 1).join(" ")
    };
    assert_eq!(cheapest(&["family In m5"]), "m5.large");
    assert_eq!(cheapest(&["family In m5 c5", "family NotIn c5", "size NotIn large"]), "m5.xlarge");
    assert_eq!(cheapest(&["family In m5", "cpu Gt 8"]), "m5.4xlarge");
    assert_eq!(cheapest(&["family In m5", "cpu Gte 8"]), "m5.2xlarge");
    assert_eq!(cheapest(&["family In m5 c5", "memory Lt 8192", "cpu Lte 2"]), "c5.large");
    assert_eq!(cheapest(&["family In m5 m5d", "local-nvme Exists"]), "m5d.large");
    assert_eq!(cheapest(&["family In c5d r5", "local-nvme DoesNotExist"]), "r5.large");
    assert_eq!(cheapest(&["kubernetes.io/arch In arm64", "category In r", "generation In 7"]), "r7g.large");
}

#[test]
fn a_burstable_type_is_bought_only_where_a_requirement_names_it() {
    let types = |requirements| parts(&plan(&[pool("main", requirements, json!({})), web(1, "1", "1Gi")]), 1).join(" ");
    assert!(types(&["cpu Lte 2"]).starts_with('c'));
    assert_eq!(types(&["family In t3 c5"]), "t3.small");
}

#[test]
fn the_heavier_pool_is_bought_from_up_to_its_limits_whatever_the_price() {
    let dear = |limits| pool("dear", &[&format!("{TYPE} In r5.xlarge")], json!({"weight": 10, "limits": limits}));
    let cheap = pool("cheap", &[&format!("{TYPE} In c5.xlarge")], json!({"limits": {"nodes": "1"}}));
    for limits in [json!({"cpu": "11"}), json!({"memory": "64Gi"}), json!({"nodes": "2"})] {
        let plan = plan(&[dear(limits), cheap.clone(), web(4, "3", "1Gi")]);
        assert_eq!(bought(&plan), [("cheap/c5.xlarge/a/on-demand", 1), ("dear/r5.xlarge/a/on-demand", 2)].into());
        assert!(waiting(&plan)[0].contains("pool cheap: its limit on nodes is reached; pool dear: its limit on"));
    }
}

#[test]
fn a_pools_nodes_count_towards_its_limits() {
    let pool = pool("main", &[&format!("{TYPE} In c5.xlarge")], json!({"limits": {"cpu": "8"}}));
    assert_eq!(bought(&plan(&[pool, member("n1"), web(5, "3", "1Gi")])), [("main/c5.xlarge/a/on-demand", 1)].into());
}

#[test]
fn taints_keep_pods_off_but_start_up_taints_do_not() {
    let taints = [json!({"key": "team", "effect": "NoSchedule"})];
    let with = |field: &str| pool("main", &["family In m5"], json!({"template": {"spec": {field: taints}}}));
    assert!(waiting(&plan(&[with("taints"), web(1, "1", "1Gi")]))[0].contains("taint"));
    assert_eq!(parts(&plan(&[with("startupTaints"), web(1, "1", "1Gi")]), 1), ["m5.large"]);

    let starting = json!({"metadata": {"creationTimestamp": "2026-12-02T11:59:00Z"}, "spec": {"taints": taints}});
    let plan = plan(&[with("startupTaints"), merged(member("n1"), starting), web(1, "1", "1Gi")]);
    assert_eq!((bought(&plan).len(), &plan["pods"][0]["node"]), (0, &json!("n1")));
}

#[test]
fn pods_choose_among_a_pools_own_labels() {
    let labels = json!({"template": {"metadata": {"labels": {"tier": "web"}}}});
    let pool = pool("main", &["family In m5", "example.com/team In red blue"], labels);
    let wanting =
        |team| pod(team).cpu("1").spec(json!({"nodeSelector": {"example.com/team": team, "tier": "web"}})).into();
    let plan = plan(&[pool, wanting("red"), wanting("blue"), wanting("green")]);
    let groups = ["main/m5.large/a/on-demand", "main/m5.large/a/on-demand/example.com/team=blue"];
    assert_eq!((bought(&plan).into_keys().collect_vec(), waiting(&plan).len()), (groups.to_vec(), 1));
}

#[test]
fn daemon_sets_and_the_classs_kubelet_settings_leave_less_room() {
    let pool = || pool("main", &[&format!("{TYPE} In m5.large")], json!({}));
    let class = |kubelet| {
        json!({"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": {"name": "default"},
            "spec": {"kubelet": kubelet}})
    };
    let daemons =
        merged(deployment(pod("agent").cpu("1"), 1), json!({"kind": "DaemonSet", "spec": {"replicas": null}}));
    let nodes = |other, pods| bought(&plan(&[pool(), other, web(pods, "60m", "10Mi")])).into_values().sum::<u64>();
    assert_eq!([nodes(class(json!({})), 29), nodes(class(json!({})), 30)], [1, 2], "an m5.large has 29 addresses");
    assert_eq!(nodes(class(json!({"maxPods": 110})), 30), 1);
    assert_eq!(nodes(class(json!({"podsPerCore": 5})), 29), 3);
    assert_eq!(nodes(class(json!({"systemReserved": {"cpu": "1"}})), 29), 2);
    assert_eq!(nodes(daemons, 20), 2);
}

#[test]
fn zones_come_from_the_requirements_or_the_class_or_the_nodes_and_fill_evenly() {
    let pool = |zones: &str| pool("main", &[&format!("{TYPE} In c5.xlarge"), &format!("{ZONE} {zones}")], json!({}));
    let class = json!({"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": {"name": "default"},
        "status": {"subnets": [{"zone": "b"}, {"zone": "c"}, {"zone": "d"}]}});
    let zones = |objects: &[Value]| parts(&plan(&[objects, &[web(6, "3", "1Gi")]].concat()), 2).join(" ");
    assert_eq!(bought(&plan(&[pool("In a b c"), web(6, "3", "1Gi")])).into_values().collect_vec(), [2, 2, 2]);
    assert_eq!(zones(&[pool("NotIn d"), class]), "b c");
    assert_eq!(zones(&[pool("NotIn d"), member("n1")]), "a");
    assert_eq!(zones(&[pool("NotIn d")]), "any");
}

#[test]
fn spot_is_spread_over_types_and_zones_and_its_price_is_shown_as_an_assumption() {
    let requirements = ["category In c m r", &format!("{CAPACITY} In spot on-demand"), &format!("{ZONE} In a b")];
    let objects = [pool("main", &requirements, json!({})), web(400, "1", "3Gi")];
    let largest_share = |plan: &Value| {
        let groups = plan["pods"].as_array().unwrap().iter().counts_by(|pod| pod["group"].as_str().unwrap());
        groups.into_values().max().unwrap() as f64 / 400.0
    };
    let (spread, cheapest) = (plan(&objects), json(plan_with(&objects, &[], &["--max-spot-share=1"])));
    assert_eq!(parts(&spread, 3), ["spot"]);
    assert!(largest_share(&spread) <= 0.25 && largest_share(&cheapest) > 0.4, "{:?}", bought(&spread));
    assert!(spread["hourlyCostChange"].as_f64().unwrap() < 1.15 * cheapest["hourlyCostChange"].as_f64().unwrap());
    assert!(spread["assumptions"].to_string().contains("assumed to cost 40% of the on-demand price"));
}

#[test]
fn a_placement_policy_of_either_mode_keeps_its_share_off_spot() {
    for mode in ["Strict", "BestEffort"] {
        let policy = json!({
            "apiVersion": "placement-policy.scheduling.x-k8s.io/v1alpha1", "kind": "PlacementPolicy",
            "metadata": {"name": "web"},
            "spec": {"weight": 1, "enforcementMode": mode, "podSelector": {"matchLabels": {"app": "web"}},
                "nodeSelector": {"matchLabels": {CAPACITY: "spot"}}, "policy": {"action": "Must", "targetSize": "60%"}},
        });
        let pool = pool("main", &["category In c m r", &format!("{CAPACITY} In spot on-demand")], json!({}));
        let plan = plan(&[pool, policy, web(50, "1", "2Gi")]);
        let sides =
            plan["pods"].as_array().unwrap().iter().counts_by(|pod| pod["group"].as_str().unwrap().ends_with("spot"));
        assert_eq!((sides[&true], sides[&false]), (30, 20), "{mode}");
    }
}

/// The most that the demand can be valued at with no machine worth more than its price, on a grid of valuations. Every
/// point of the grid is a lower bound on any purchase, even one of fractions of machines.
fn lower_bound(demand: [f64; 3], is_allowed: impl Fn(&[&str]) -> bool) -> f64 {
    let rows = CATALOGUE.lines().skip(1).map(|line| line.split(',').collect_vec()).filter(|row| is_allowed(row));
    let number = |cell: &str| cell.trim_end_matches(char::is_alphabetic).parse::<f64>().ok();
    let machines = rows.filter_map(|row| Some(([number(row[5])?, number(row[6])?, number(row[7])?], number(row[8])?)));
    let machines = machines.collect_vec();
    let bound = |(cpu, slots): (u32, u32)| {
        let weights = [cpu, 200 - cpu, slots].map(f64::from);
        let share = |room: &[f64; 3]| (0..3).map(|it| weights[it] * room[it] / demand[it]).sum::<f64>();
        machines
            .iter()
            .map(|(room, price)| price * weights.iter().sum::<f64>() / share(room))
            .fold(f64::INFINITY, f64::min)
    };
    (0..=200).cartesian_product([0, 2, 5, 10, 20]).map(bound).fold(0.0, f64::max)
}

#[test]
fn two_thousand_mixed_pods_cost_within_six_percent_of_a_lower_bound() {
    for (seed, workloads, arch) in [(1, 100, "amd64"), (2, 40, "amd64 arm64"), (3, 2000, "amd64")] {
        let (mut random, mut demand) = (Pcg32::seed_from_u64(seed), [0.0; 3]);
        let workload = |number| {
            let (cpu, mib) = match workloads {
                2000 => (random.random_range(100..4000), random.random_range(256..16_000)),
                _ => {
                    (*[100, 250, 500, 1000, 2000, 4000].choose(&mut random).unwrap(), 128 << random.random_range(0..8))
                }
            };
            demand.iter_mut().zip([cpu, mib, 1]).for_each(|(sum, each)| *sum += f64::from(each * 2000 / workloads));
            deployment(
                pod(&format!("app-{number}")).cpu(&format!("{cpu}m")).memory(&format!("{mib}Mi")),
                2000 / workloads,
            )
        };
        let requirements = ["category In c m r", &format!("kubernetes.io/arch In {arch}"), &format!("{ZONE} In a b c")];
        let plan = plan(&(0..workloads).map(workload).chain([pool("main", &requirements, json!({}))]).collect_vec());
        let bound = lower_bound(demand, |row| arch.contains(row[1]) && ["c", "m", "r"].contains(&row[9]));
        let ratio = plan["hourlyCostChange"].as_f64().unwrap() / bound;
        println!("{workloads} workloads on {arch}: {ratio:.3} times the bound");
        assert!(waiting(&plan).is_empty() && (1.0..=1.06).contains(&ratio), "{ratio}: {:?}", bought(&plan));
    }
}
