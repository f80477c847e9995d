//! Jobs on a fixed fleet.

use super::*;
use crate::support::assert_bad_input;

const HEADER: &str = "job_id,tenant,submission_time,duration,num_gpu,priority\n";

fn simulate(rows: &str, flags: &[&str]) -> std::process::Output {
    let stock = "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration,
                  profiles: [{plugins: {postFilter: {disabled: [{name: '*'}]}}}]}";
    let files = [("jobs.csv", &*format!("{HEADER}{rows}")), ("no-preemption.yaml", stock)];
    plimsoll(&files, &[&["simulate", "--trace", "jobs.csv", "-o", "json"], flags].concat())
}

/// One figure of Volcano's and of Plimsoll's.
fn both(result: &Value, pointer: &str) -> [f64; 2] {
    [0, 2].map(|index| result["schedulers"][index].pointer(pointer).unwrap().as_f64().unwrap())
}

#[test]
fn a_stream_of_small_jobs_starves_a_gang_only_under_volcano() {
    let small = (0..48).map(|index| format!("s{index},a,{},3600,1,\n", 1800 * index)).join("");
    let result = json(simulate(&format!("{small}big,b,60,3600,16,\nhuge,b,60,60,64,\n"), &["--fixed-fleet", "2"]));
    assert_eq!(both(&result, "/waitsBySize/1/maxSeconds"), [88_140.0, 5340.0]);
    assert_eq!(both(&result, "/neverStarted"), [1.0, 1.0]);
    assert_eq!(result["schedulers"][2]["waitsByTeam"][1]["of"], "b");
}

#[test]
fn a_priority_preempts_and_loses_the_work_since_the_last_checkpoint_unless_the_profile_forbids_it() {
    let rows = "low,a,0,36000,8,-5\nhigh,a,2700,3600,8,10\nlast,a,20000,60,0,\n";
    let result = json(simulate(rows, &["--fixed-fleet", "1"]));
    assert_eq!([both(&result, "/lostGpuHours"), both(&result, "/waits/maxSeconds")], [[0.0, 2.0], [33_300.0, 0.0]]);
    let result = json(simulate(rows, &["--fixed-fleet", "1", "--config", "no-preemption.yaml"]));
    assert_eq!(both(&result, "/preemptions"), [0.0, 0.0]);
}

#[test]
fn a_priority_that_is_no_number_or_a_fleet_with_no_nodes_is_bad_input() {
    assert_bad_input(simulate("a,a,0,60,1,high\n", &["--fixed-fleet", "1"]), &["line 2", "priority"]);
    assert_bad_input(simulate("a,a,0,60,1,1\n", &["--fixed-fleet"]), &["needs a number of nodes"]);
}
