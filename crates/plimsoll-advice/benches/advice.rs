//! From files to the list and the page, for 200 and for 2,000 workloads with 14 days of history.
//!
//! Each size runs in a process of its own, whose CPU time and peak resident memory are read from `/proc`.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::{env, hint};

use plimsoll_advice::demo::Company;
use plimsoll_advice::{Inputs, Settings, advise};
use plimsoll_api::manifests;

/// Each has twenty workloads.
const DIVISIONS: [usize; 2] = [10, 100];
const FOLDER_VARIABLE: &str = "PLIMSOLL_BENCH_FOLDER";
const TICKS_PER_SECOND: f64 = 100.0;

fn main() {
    if let Some(folder) = env::var_os(FOLDER_VARIABLE) {
        return measure(Path::new(&folder));
    }
    println!("workloads  nodes   reading   CPU time in all   peak memory");
    let mut first = None;
    for divisions in DIVISIONS {
        let (company, folder) = (Company { divisions, ..Company::default() }, tempfile::tempdir().unwrap());
        fs::write(folder.path().join("cluster.json"), company.manifests()).unwrap();
        let mut usage = BufWriter::new(File::create(folder.path().join("usage.csv")).unwrap());
        company.write_usage(&mut usage).and_then(|()| usage.flush()).unwrap();

        let output = Command::new(env::current_exe().unwrap()).env(FOLDER_VARIABLE, folder.path()).output().unwrap();
        let [nodes, reading, seconds, mib]: [f64; 4] =
            serde_json::from_slice(&output.stdout).expect("a run that ends well");
        let (workloads, ratio) = (20 * divisions, seconds / *first.get_or_insert(seconds));
        println!("{workloads:9}  {nodes:5}  {reading:6.1} s  {seconds:6.1} s ({ratio:4.1}x)  {mib:7.1} MiB");
    }
}

fn measure(folder: &Path) {
    let mut inputs = Inputs::default();
    let documents = manifests::read(&[folder.join("cluster.json")], "default", |object| inputs.objects.push(object));
    inputs.documents = documents.unwrap();
    inputs.history.read("usage.csv", File::open(folder.join("usage.csv")).unwrap()).unwrap();
    let reading = cpu_seconds();

    let report = advise(&inputs, &Settings::default()).unwrap();
    assert!(report.monthly_cost_after < 0.75 * report.monthly_cost);
    hint::black_box((report.to_text(false), report.to_html(), report.files().count()));

    let nodes = inputs.objects.iter().filter(|it| matches!(it, plimsoll_core::object::Object::Node(_))).count();
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let kib: f64 = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1).unwrap().parse().unwrap();
    println!("[{nodes}, {reading}, {}, {}]", cpu_seconds(), kib / 1024.0);
}

fn cpu_seconds() -> f64 {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let user_and_system = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(2);
    user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
}
