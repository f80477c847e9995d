//! How much of a cluster's GPUs is allocated once pods have asked for 130% of them, with shares of a card as consumable
//! capacity. The method is that of Weng et al., "Beware of Fragmentation", USENIX ATC 2023.
//!
//! The arguments are the folder of Alibaba's cluster-trace-gpu-v2023, and optionally the first seed and how many.

use jiff::Timestamp;
use plimsoll_api::kinds::RESOURCES;
use plimsoll_core::cluster::{SizedPod, Tenure};
use plimsoll_core::model::Model;
use plimsoll_core::object::{Object, Pod};
use plimsoll_core::scheduling::{Profile, Profiles};
use plimsoll_testkit::devices::{class, slice, template, wanting};
use plimsoll_testkit::{node, pod};
use rand::SeedableRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_pcg::Pcg64Mcg;
use serde_json::{Value, json};
use std::path::Path;

/// Millicores, MiB, cards, and thousandths of each.
type Size = [u64; 4];

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let Some(folder) = arguments.first().map(Path::new) else {
        return println!("Give the folder of openb_node_list_gpu_node.csv and openb_pod_list_default.csv.");
    };
    let [first, count] =
        [(1, 42), (2, 10)].map(|(at, default)| arguments.get(at).map_or(default, |it| it.parse().unwrap()));
    let [nodes, pods] =
        ["node_list_gpu_node", "pod_list_default"].map(|name| sizes(&folder.join(format!("openb_{name}.csv"))));
    println!("percent of the GPUs allocated, once pods have asked for 90, 100 and 130%");
    for (name, profile) in [("default", Profile::packing("plimsoll")), ("stock", Profile::stock("plimsoll"))] {
        let mut sums = [0.0; 3];
        for seed in first..first + count {
            let shares = run(profile.clone(), &nodes, &pods, seed);
            println!("{name:<8} seed {seed:<4}{shares:>7.2?}");
            sums = [0, 1, 2].map(|at| sums[at] + shares[at] / count as f64);
        }
        println!("{name:<8} mean     {sums:>7.2?}");
    }
}

fn sizes(path: &Path) -> Vec<Size> {
    let text = std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let size = |line: &str| [1, 2, 3, 4].map(|column| line.split(',').nth(column).unwrap().parse().unwrap_or(1000));
    text.lines().skip(1).map(size).collect()
}

fn read(object: impl Into<Value>) -> Object {
    let object = object.into();
    let resource = RESOURCES.iter().find(|resource| object["kind"] == resource.name).unwrap();
    resource.decode(&object.to_string()).unwrap()
}

/// Pods are offered one at a time, so the scheduler knows only those that it has placed.
fn run(profile: Profile, nodes: &[Size], pods: &[Size], seed: u64) -> [f64; 3] {
    let mut model = Model::new(Profiles::new(vec![profile]));
    model.cluster_mut().advance(Timestamp::UNIX_EPOCH);
    model.cluster_mut().apply(read(class()));
    for (index, [cpu, memory, cards, _]) in nodes.iter().enumerate() {
        let name = format!("n{index}");
        let machine = node(&name).cpu(&format!("{cpu}m")).memory(&format!("{memory}Mi")).resource("pods", "1001");
        let capacity = json!({"shares": {"value": 1000}});
        let card =
            |card| json!({"name": format!("gpu-{card}"), "allowMultipleAllocations": true, "capacity": capacity});
        model.cluster_mut().apply(read(machine));
        model.cluster_mut().apply(read(slice(&name, (0..*cards).map(card))));
    }
    let (mut chance, mut shuffled) = (Pcg64Mcg::seed_from_u64(seed), pods.to_vec());
    shuffled.shuffle(&mut chance);
    let copies = std::iter::repeat_with(|| *pods.choose(&mut chance).unwrap());
    let capacity = nodes.iter().map(|[_, _, cards, _]| 10.0 * *cards as f64).sum::<f64>();
    let (mut asked, mut allocated, mut samples) = (0.0, 0.0, [const { Vec::new() }; 3]);
    for (index, [cpu, memory, cards, share]) in shuffled.into_iter().chain(copies).enumerate() {
        let percent = (cards * share) as f64 / capacity;
        asked += percent;
        if asked > 130.0 {
            break;
        }
        let (kind, mut made) = (format!("{cards}x{share}"), pod(&format!("p{index}")));
        if cards > 0 {
            let devices = wanting(json!({"count": cards, "capacity": {"requests": {"shares": share}}}));
            model.cluster_mut().apply(read(template(&kind, devices)));
            made = made.claim_from(&kind);
        }
        let made = Pod::try_from(read(made.cpu(&format!("{cpu}m")).memory(&format!("{memory}Mi")))).unwrap();
        // Without a status, its claim is taken from the template, and nothing has to play the control plane.
        let made = SizedPod::new(Pod { status: Default::default(), ..made });
        if let Some(node) = model.choose(&made) {
            model.place(&made, node, Tenure::Assumed);
            let choices = model.cluster().seat(made.key()).unwrap().devices();
            assert_eq!(choices.iter().map(|it| it.allocation.devices.len() as u64).sum::<u64>(), cards);
            allocated += percent;
        }
        if let Some(at) = [90.0, 100.0, 130.0].iter().position(|mark| *mark == asked.round()) {
            samples[at].push(allocated);
        }
    }
    samples.map(|samples| samples.iter().sum::<f64>() / samples.len() as f64)
}
