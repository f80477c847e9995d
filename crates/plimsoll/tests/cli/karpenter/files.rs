//! Price lists and catalogues as people save them, and pools that cannot be understood.

use super::*;
use crate::support::assert_bad_input;

fn priced(prices: &str) -> Output {
    let pool = pool("main", &[&format!("{TYPE} In m5.large c5.large"), &format!("{ZONE} In a b")], json!({}));
    plan_with(&[pool, web(1, "1", "1Gi")], &[("prices.csv", prices)], &["--prices=prices.csv"])
}

#[test]
fn given_prices_override_the_list_however_they_are_saved() {
    for prices in [
        "instance_type,hourly_price,zone\nm5.large,0.05,b\n",
        "\u{feff}Our prices\r\n\r\nZone;Instance Type;Capacity Type;Hourly Price\r\nb;M5.LARGE;ON_DEMAND;0,05 €\r\n;;;\r\n",
        "instance_type\thourly_price\tzone\tcapacity_type\nm5.large\t$0.05\tb\nm5.large\t0.2\nc5.large\t0.01\t\tspot",
    ] {
        let plan = json(priced(prices));
        assert_eq!(
            (bought(&plan), &plan["hourlyCostChange"]),
            ([("main/m5.large/b/on-demand", 1)].into(), &json!(0.05))
        );
    }
}

#[test]
fn a_bad_row_is_refused_with_its_line() {
    for (row, problem) in [
        ("m5.large,cheap,", "not a number"),
        ("m5.large,-1,", "negative"),
        ("m5.large,,", "hourly_price is empty"),
        ("m5.large,1,rented", "capacity_type \"rented\""),
        ("C5.large,2,", "appears earlier"),
    ] {
        let prices = format!("instance_type,hourly_price,capacity_type\nc5.large,1,\n{row}\n");
        assert_bad_input(priced(&prices), &["prices.csv, line 3", problem]);
    }
    assert_bad_input(priced("instance_type,price\nm5.large,1\n"), &["the column hourly_price is missing"]);
    for (row, problem) in
        [("big,four,8192,", "cpu \"four\""), ("big,4,8192,7000", "allocatable_memory"), ("a/b,4,8192,", "label")]
    {
        let types = format!("instance_type,cpu,memory_mib,allocatable_memory\n{row}\n");
        let output = plan_with(&[web(1, "1", "1Gi")], &[("types.csv", &types)], &["--instance-types=types.csv"]);
        assert_bad_input(output, &["types.csv, line 2", problem]);
    }
}

#[test]
fn another_clouds_pool_takes_its_shapes_from_a_file_and_never_buys_a_type_with_no_price() {
    let types = "instance_type,cpu,memory_mib,category\nStandard_D4s_v5,4,16384,D\nStandard_D2_new,2,8192,D\n\
                 Standard_F2s_v2,2,4096,F\n";
    let class =
        json!({"template": {"spec": {"nodeClassRef": {"group": "karpenter.azure.com", "kind": "AKSNodeClass"}}}});
    let objects = [pool("main", &["karpenter.azure.com/sku-family In D"], class), web(1, "1", "1Gi")];
    let plan = json(plan_with(&objects, &[("types.csv", types)], &["--instance-types=types.csv"]));
    assert_eq!((parts(&plan, 1), &plan["hourlyCostChange"]), (vec!["Standard_D4s_v5"], &json!(0.192)));
}

#[test]
fn an_ordinary_group_is_priced_by_its_instance_type() {
    let cost = |labels: Value, own: Value, flags: &[&str]| {
        let template = json!({"metadata": {"labels": labels}, "status": {"capacity": {"cpu": "4", "memory": "16Gi"}}});
        let group = json!({"apiVersion": "plimsoll.dev/v1alpha1", "kind": "NodeGroup", "metadata": {"name": "workers"},
            "spec": {"maxSize": 9, "hourlyPrice": own, "template": template}});
        let prices = [("prices.csv", "instance_type,hourly_price\nm5.xlarge,0.1\n")];
        json(plan_with(&[group, web(1, "1", "1Gi")], &prices, flags))["hourlyCostChange"].as_f64()
    };
    let m5 = || json!({TYPE: "m5.xlarge"});
    assert_eq!(cost(m5(), Value::Null, &[]), Some(0.192));
    assert_eq!(cost(m5(), Value::Null, &["--list-prices=false"]), None);
    assert_eq!(cost(m5(), json!(0.5), &[]), Some(0.5));
    assert_eq!(cost(m5(), json!(0.5), &["--prices=prices.csv"]), Some(0.1));
    let spot = merged(m5(), json!({"eks.amazonaws.com/capacityType": "SPOT"}));
    assert_eq!(cost(spot, Value::Null, &["--spot-price-share=0.5"]), Some(0.096));
    assert_eq!(
        cost(json!({TYPE: "c3-standard-4-lssd", "cloud.google.com/gke-spot": "true"}), Value::Null, &[]),
        Some(0.07139)
    );
}

#[test]
fn a_pool_that_cannot_be_understood_keeps_its_nodes_and_stops_no_other() {
    let budget = |budget: Value| json!({"disruption": {"budgets": [budget]}});
    for (requirements, spec, field) in [
        (&["cpu Near 4"][..], json!({}), "spec.template.spec.requirements[0].operator"),
        (&["cpu Gt many"], json!({}), "spec.template.spec.requirements[0].values"),
        (&["network-bandwidth Gt 1000"], json!({}), "requirements[0]: the instance types do not say"),
        (&["kubernetes.io/os In windows"], json!({}), "requirements[0]: only Linux"),
        (&["family In none"], json!({}), "requirements: they allow no instance type"),
        (&[], budget(json!({"nodes": "some"})), "spec.disruption.budgets[0].nodes"),
        (&[], budget(json!({"nodes": "0", "schedule": "61 * * * *", "duration": "1h"})), "budgets[0].schedule"),
        (&[], json!({"limits": {"cpu": "lots"}}), "spec.limits"),
        (&[], json!({"replicas": 3}), "spec.replicas"),
    ] {
        let pools = [pool("main", requirements, spec), pool("other", &["family In m5"], json!({}))];
        let output = plan_with(&[&pools[..], &[member("n1"), web(1, "6", "1Gi")]].concat(), &[], &[]);
        let (warning, plan) = (String::from_utf8_lossy(&output.stderr).into_owned(), json(output));
        assert!(warning.contains("NodePool main") && warning.contains(field), "{field}: {warning}");
        assert_eq!((parts(&plan, 0), &plan["scaleDown"]), (vec!["other"], &json!([])));
        assert!(plan["kept"]["n1"].as_str().unwrap().contains(field));
    }
}
