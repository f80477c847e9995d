//! How a whole comparison's time and memory grow with ten times the workloads, and with ten times the days.
//!
//! Each size runs in a process of its own, whose CPU time and peak resident memory are read from `/proc`.

use std::process::Command;
use std::{env, fs};

use plimsoll_sim::trace::Traces;
use plimsoll_sim::{Options, Scenario};

const SIZES: [(u32, u32); 3] = [(100, 1), (1000, 1), (100, 10)];
const SIZE_VARIABLE: &str = "PLIMSOLL_BENCH_SIZE";
const TICKS_PER_SECOND: f64 = 100.0;

fn main() {
    if let Ok(index) = env::var(SIZE_VARIABLE) {
        return measure(SIZES[index.parse::<usize>().unwrap()]);
    }
    println!("workloads  days    CPU time          peak memory");
    let mut first = None;
    for (index, (workloads, days)) in SIZES.into_iter().enumerate() {
        let output = Command::new(env::current_exe().unwrap()).env(SIZE_VARIABLE, index.to_string()).output().unwrap();
        let (seconds, mib): (f64, f64) = serde_json::from_slice(&output.stdout).expect("a run that ends well");
        let (base_seconds, base_mib) = *first.get_or_insert((seconds, mib));
        let (time, memory) = (seconds / base_seconds, mib / base_mib);
        println!("{workloads:9}  {days:4}  {seconds:6.1} s ({time:4.1}x)  {mib:6.1} MiB ({memory:4.1}x)");
    }
}

fn measure((workloads, days): (u32, u32)) {
    let traces = Traces::synthetic(1, workloads, 24 * days);
    let scenario = Scenario::new(traces, Vec::new(), Vec::new(), Options::default()).unwrap();
    std::hint::black_box(scenario.compare(|_| {}));

    let (stat, status) =
        (fs::read_to_string("/proc/self/stat").unwrap(), fs::read_to_string("/proc/self/status").unwrap());
    let user_and_system = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(2);
    let ticks: f64 = user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum();
    let kib: f64 = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1).unwrap().parse().unwrap();
    println!("[{}, {}]", ticks / TICKS_PER_SECOND, kib / 1024.0);
}
