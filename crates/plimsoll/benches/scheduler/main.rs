//! The `plimsoll` binary against a real API server. docs/performance.md gives the commands and the results.

mod busy;
mod contender;
mod handovers;
mod preemption;
mod race;
mod scale;
mod takeover;
mod workload;

use workload::Workload;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["race", "mixed"] => race::compare(Workload::Mixed),
        ["race", "unique"] => race::compare(Workload::Unique),
        ["preemption"] => preemption::compare(),
        ["busy"] => busy::compare(),
        ["takeover"] => takeover::measure(),
        ["handovers"] => handovers::measure(),
        ["limit"] => scale::at_kubernetes_limit(),
        ["plan"] => scale::beyond_it(),
        _ => eprintln!(
            "usage: cargo bench --bench scheduler -- race mixed | race unique | preemption | busy | takeover | handovers | limit | plan"
        ),
    }
}
