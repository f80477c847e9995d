//! A node and its lender, stepped every five seconds.

use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{borrower, node, pod, service};
use crate::headroom::*;
use crate::object::{CPU, Node, Pod};
use crate::quantity::Quantity;
use crate::units::{Bytes, Millicores};

const STEP: i64 = 5;

fn cores(count: i64) -> Millicores {
    Millicores(count * 1000)
}

fn gib(count: i64) -> Bytes {
    Bytes::gib(count)
}

struct Scene {
    lender: Lender,
    node: Node,
    now: Timestamp,
    pods: Vec<(Pod, PodUsage)>,
    /// The stalls, and what is used outside pods.
    system: NodeUsage,
    /// Every pod that was ever named for eviction, in order.
    evicted: Vec<(String, EvictionReason)>,
}

impl Scene {
    /// 20 cores and 100Gi, so the reserve is 2 cores and 10Gi.
    fn new() -> Self {
        Self::with(cores(20), Settings::default())
    }

    fn with(cpu: Millicores, settings: Settings) -> Self {
        Self {
            lender: Lender::new(settings).unwrap(),
            node: node(cpu, gib(100)),
            now: Timestamp::UNIX_EPOCH,
            pods: Vec::new(),
            system: NodeUsage { cpu: Some(cores(0)), memory: Some(gib(0)), ..NodeUsage::default() },
            evicted: Vec::new(),
        }
    }

    fn add(&mut self, pod: Pod, cpu: Millicores, memory: Bytes) {
        self.pods.push((pod, PodUsage::new(cpu, memory)));
    }

    fn usage(&mut self, name: &str) -> &mut PodUsage {
        &mut self.pods.iter_mut().find(|(pod, _)| pod.key().name == name).unwrap().1
    }

    fn step(&mut self) -> Decision {
        self.now += SignedDuration::from_secs(STEP);
        let used = || self.pods.iter().map(|(_, usage)| usage);
        let usage = NodeUsage {
            cpu: self.system.cpu.map(|system| system + used().filter_map(|usage| usage.cpu).sum()),
            memory: self.system.memory.map(|system| system + used().filter_map(PodUsage::resident).sum()),
            ..self.system
        };
        let decision =
            self.lender.step(self.now, &self.node, &usage, self.pods.iter().map(|(pod, usage)| (pod, *usage)));
        for eviction in &decision.evictions {
            let entry = (eviction.pod.name.to_string(), eviction.reason);
            self.evicted.extend((!self.evicted.contains(&entry)).then_some(entry));
        }
        decision
    }

    fn run(&mut self, seconds: i64) -> Decision {
        (0..seconds / STEP).map(|_| self.step()).fold(Decision::default(), |_, last| last)
    }

    #[track_caller]
    fn assert_evicted(&self, names: &[&str], reason: EvictionReason) {
        assert_eq!(self.evicted, names.iter().map(|name| (name.to_string(), reason)).collect::<Vec<_>>());
    }
}

fn cpu_ceilings(decision: &Decision) -> Vec<i64> {
    decision.confinements.iter().map(|confinement| confinement.cpu.unwrap().0).collect()
}

#[test]
fn a_service_counts_at_its_request_until_it_has_a_window_of_history() {
    let mut scene = Scene::new();
    scene.add(service("web", cores(16), gib(80)), cores(4), gib(10));
    assert_eq!(scene.run(85).offer, Offer::default());
    let early = scene.run(30).offer;
    assert_eq!((early.cpu, early.memory), (cores(2), gib(10)));
    let settled = scene.run(900).offer;
    assert_eq!((settled.cpu, settled.memory), (cores(20 - 2 - 5), gib(100 - 10 - 11)));
}

#[test]
fn a_service_that_is_no_longer_measured_counts_at_its_request_again() {
    let mut scene = Scene::new();
    scene.add(service("web", cores(16), gib(80)), cores(0), gib(0));
    assert_eq!(scene.run(900).offer.cpu, cores(18));
    *scene.usage("web") = PodUsage::default();
    assert_eq!(scene.step().offer.cpu, cores(2));
}

#[test]
fn what_runs_outside_pods_and_pinned_cores_are_not_lent() {
    let mut scene = Scene::new();
    scene.system = NodeUsage { cpu: Some(cores(3)), memory: Some(gib(95)), ..NodeUsage::default() };
    scene.add(service("pinned", cores(4), gib(1)), cores(0), gib(0));
    scene.usage("pinned").pinned_cpu = cores(4);
    let offer = scene.run(900).offer;
    assert_eq!((offer.cpu, offer.memory), (cores(20 - 2 - 3 - 4), gib(0)));
}

#[test]
fn a_surge_cuts_the_offer_in_one_sample_and_silence_lets_it_expire() {
    let mut scene = Scene::with(cores(16), Settings::default());
    scene.add(service("web", cores(12), gib(8)), cores(2), gib(4));
    assert_eq!(scene.run(900).offer.cpu, Millicores(16_000 - 1_600 - 2_500));

    scene.usage("web").cpu = Some(cores(10));
    let offer = scene.step().offer;
    assert_eq!(offer.cpu, Millicores(16_000 - 1_600 - 12_500));
    assert_eq!(offer.expires, Some(scene.now + SignedDuration::from_mins(4)));

    scene.system = NodeUsage::default();
    assert_eq!(scene.run(235).offer.expires, offer.expires);
    assert_eq!(scene.step().offer, Offer::default());
}

#[test]
fn the_offer_rises_more_slowly_than_it_fell() {
    let mut scene = Scene::new();
    scene.add(service("web", cores(1), gib(1)), cores(0), gib(0));
    scene.run(900);
    scene.usage("web").cpu = Some(cores(12));
    assert_eq!(scene.step().offer.cpu, cores(3));
    scene.usage("web").cpu = Some(cores(0));
    assert!(scene.run(60).offer.cpu <= cores(11));
    assert!(scene.run(300).offer.cpu >= cores(17));
}

#[test]
fn a_fall_on_paper_stops_admissions_and_evicts_nobody() {
    let mut settings = Settings::default();
    settings.cpu.reserve = Some(cores(12).into());
    let mut scene = Scene::with(cores(32), settings);
    scene.add(service("old", cores(10), gib(8)), cores(8), gib(4));
    assert_eq!(scene.run(900).offer.cpu, cores(10));
    scene.add(borrower("batch", 0, cores(10), gib(4)), cores(10), gib(4));

    scene.add(service("new", cores(10), gib(8)), cores(1), gib(1));
    let decision = scene.step();
    assert_eq!((decision.offer.cpu, cpu_ceilings(&decision)), (cores(0), vec![10_000]));
    assert_eq!(scene.run(3600).offer.cpu, Millicores(8_750));
    assert_eq!(scene.evicted, []);
}

#[test]
fn one_resource_is_offered_while_the_other_is_not_measured() {
    let mut scene = Scene::new();
    scene.system.cpu = None;
    let offer = scene.run(120).offer;
    assert_eq!((offer.cpu, offer.memory), (cores(0), gib(90)));
}

#[test]
fn a_minimum_never_exceeds_the_node_and_the_reserve_covers_the_minimum_step() {
    let mut settings = Settings::default();
    settings.cpu.reclaim.minimum = cores(4).into();
    settings.memory.reserve = Some(Quantity::ZERO);
    let offer = Scene::with(cores(2), settings).run(120).offer;
    assert_eq!((offer.cpu, offer.memory), (cores(2), gib(100) - Bytes::mib(300)));
}

#[test]
fn the_utilisation_policy_oversells_an_idle_pool_and_undersells_a_hot_one() {
    let policy = CpuUtilisationPolicy { ceiling: 0.8, ..CpuUtilisationPolicy::default() };
    let mut scene = Scene::with(cores(20), Settings { cpu_utilisation: Some(policy), ..Settings::default() });
    scene.add(service("web", cores(8), gib(1)), Millicores(6_400), gib(1));
    assert_eq!(scene.run(900).offer.cpu, cores(12));
    scene.add(borrower("job", 0, cores(10), gib(1)), cores(10), gib(1));
    assert_eq!(scene.run(900).offer.cpu, cores(8));
}

#[test]
fn borrowers_are_throttled_first_and_evicted_by_priority_once_overcommit_lasts() {
    let mut scene = Scene::new();
    scene.add(service("web", cores(16), gib(8)), cores(2), gib(4));
    scene.add(borrower("important", 5, cores(6), gib(1)), cores(1), gib(1));
    scene.add(borrower("small", 0, cores(2), gib(1)), cores(1), gib(1));
    scene.add(borrower("large", 0, cores(4), gib(1)), cores(1), gib(1));
    assert_eq!(cpu_ceilings(&scene.run(900)), [6_000, 2_000, 4_000]);

    scene.usage("web").cpu = Some(cores(12));
    assert_eq!(cpu_ceilings(&scene.run(295)), [3_000, 1_000, 2_000]);
    assert_eq!(scene.evicted, []);
    scene.run(10);
    scene.assert_evicted(&["small", "large"], EvictionReason::Overcommit);
}

#[test]
fn cpu_pressure_halves_the_borrowers_and_evicts_one_a_period() {
    let mut scene = Scene::new();
    scene.add(service("web", cores(16), gib(8)), cores(14), gib(4));
    scene.add(borrower("high", 1, cores(2), gib(1)), cores(2), gib(1));
    scene.add(borrower("low", 0, cores(2), gib(1)), cores(2), gib(1));
    scene.system.cpu_stall = 0.5;
    assert_eq!(cpu_ceilings(&scene.run(900)), [2_000, 2_000], "a stall on a node with idle CPU is not their doing");

    scene.usage("web").cpu = Some(cores(15));
    assert_eq!(cpu_ceilings(&scene.run(55)), [1_000, 1_000]);
    assert_eq!(scene.evicted, []);
    scene.run(30);
    scene.assert_evicted(&["low"], EvictionReason::CpuPressure);
}

fn three_borrowers_of_memory() -> Scene {
    let mut scene = Scene::new();
    scene.add(service("web", cores(1), gib(90)), cores(1), gib(10));
    scene.add(borrower("high", 1, cores(1), gib(30)), cores(1), gib(30));
    scene.add(borrower("low-small", 0, cores(1), gib(20)), cores(1), gib(10));
    scene.add(borrower("low-large", 0, cores(1), gib(20)), cores(1), gib(20));
    scene
}

#[test]
fn memory_pressure_evicts_at_once_and_no_more_than_it_must() {
    let mut scene = three_borrowers_of_memory();
    assert_eq!(scene.run(900).memory_alarm, Some(gib(90)));
    scene.usage("web").memory = Some(gib(45));
    scene.step();
    scene.assert_evicted(&["low-large"], EvictionReason::MemoryPressure);
    assert!(!scene.step().confinements[2].kill);
    assert!(scene.run(60).confinements[2].kill, "it still holds the memory");
    assert_eq!(scene.evicted.len(), 1, "the victim's memory is as good as free");
}

#[test]
fn a_surge_raises_the_alarm_only_while_borrowers_have_cpu_to_give_back() {
    let mut scene = Scene::new();
    scene.add(service("web", cores(10), gib(1)), cores(1), gib(1));
    assert_eq!(scene.run(300).cpu_alarm, None);
    scene.add(borrower("job", 0, cores(8), gib(1)), cores(8), gib(1));
    assert_eq!(scene.step().cpu_alarm, Some(cores(19)));
    (scene.usage("web").cpu, scene.usage("job").cpu) = (Some(cores(20)), Some(Millicores(10)));
    assert_eq!(scene.step().cpu_alarm, None);
}

#[test]
fn a_surge_that_fills_the_node_stops_the_borrowers_until_the_next_sample() {
    let mut scene = Scene::new();
    scene.add(service("web", cores(10), gib(1)), cores(1), gib(1));
    scene.add(borrower("job", 0, cores(8), gib(1)), cores(8), gib(1));
    scene.run(300);
    let ceilings = [Some(Millicores(19_200)), Some(cores(20)), None].map(|surge| {
        scene.system.surging_cpu = surge;
        cpu_ceilings(&scene.step())[0]
    });
    assert_eq!(ceilings, [8_000, 10, 8_000]);
    assert_eq!(scene.evicted, []);
}

#[test]
fn a_memory_stall_evicts_only_on_a_nearly_full_node() {
    let mut scene = three_borrowers_of_memory();
    scene.system.memory_stall = 0.3;
    scene.run(900);
    assert_eq!(scene.evicted, []);
    scene.usage("web").memory = Some(gib(25));
    scene.step();
    scene.assert_evicted(&["low-large"], EvictionReason::MemoryPressure);
}

#[test]
fn a_borrower_that_is_leaving_slowly_is_hurried_before_another_is_chosen() {
    let mut scene = three_borrowers_of_memory();
    scene.pods[1].0.meta.deleted = Some(scene.now + SignedDuration::from_hours(1));
    scene.usage("web").memory = Some(gib(45));
    scene.step();
    scene.assert_evicted(&["high"], EvictionReason::MemoryPressure);
}

#[test]
fn a_borrower_that_cannot_be_evicted_is_killed_capped_and_in_the_end_pardoned() {
    let mut scene = three_borrowers_of_memory();
    scene.usage("web").memory = Some(gib(45));
    let eviction = scene.step().evictions.remove(0);
    scene.lender.eviction_failed(&eviction);
    assert_eq!(scene.step().confinements.iter().map(|c| c.kill).collect::<Vec<_>>(), [false, false, true]);

    *scene.usage("low-large") = PodUsage::new(cores(0), gib(0));
    scene.usage("web").memory = Some(gib(10));
    let decision = scene.run(300);
    let capped = &decision.confinements[2];
    assert_eq!((capped.cpu, capped.memory), (Some(Millicores(10)), Some(Bytes::mib(16))));
    assert_eq!(decision.evictions, [eviction]);

    let decision = scene.run(300);
    assert_eq!((decision.confinements[2].memory, decision.evictions), (Some(gib(20)), vec![]));
}

#[test]
fn switching_reclaim_off_withdraws_the_offer_and_then_clears_the_node() {
    let mut scene = three_borrowers_of_memory();
    scene.run(900);
    scene.lender.set_reclaim(ReclaimOptions::default(), ReclaimOptions::default());
    let offer = scene.run(30).offer;
    assert_eq!((offer.cpu, offer.memory, offer.expires, scene.evicted.len()), (cores(0), gib(0), None, 0));
    assert_eq!(scene.run(300).evictions.len(), 3);
}

#[test]
fn without_measurements_borrowers_share_only_what_is_unrequested_and_none_is_evicted() {
    let mut scene = Scene::new();
    scene.system = NodeUsage::default();
    scene.add(service("web", cores(16), gib(100)), cores(0), gib(0));
    scene.add(borrower("job", 0, cores(10), gib(10)), cores(1), gib(1));
    assert_eq!(cpu_ceilings(&scene.run(900)), [2_000]);
    assert_eq!(scene.evicted, []);
}

#[test]
fn ordinary_requests_of_a_borrower_stay_its_own() {
    let names = LentResources::default();
    let mut scene = Scene::new();
    let (own, lent) = ((CPU, cores(1).into()), Quantity::from_units(2_000));
    scene.add(pod("sidecar", 0, &[own, (&names.cpu, lent)]), cores(0), gib(0));
    scene.add(pod("memory-only", 0, &[own, (&names.memory, gib(30).into())]), cores(0), gib(0));
    let limits: Vec<_> = scene.step().confinements.iter().map(|c| (c.cpu, c.memory)).collect();
    assert_eq!(limits, [(Some(cores(3)), Some(gib(60))), (None, Some(gib(30)))]);
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let refusal = |period, window| HeadroomManager::cpu(SignedDuration::from_secs(period), window).unwrap_err();
    let window = WindowOptions::cpu();
    assert_eq!(refusal(0, window), InvalidWindow::Period);
    assert_eq!(refusal(121, window), InvalidWindow::Time);
    assert!(matches!(refusal(30, WindowOptions { max_step: Quantity::ZERO, ..window }), InvalidWindow::Steps(..)));
    assert_eq!(Aggregate::parse("percentile", "0.9"), Err(InvalidWindow::Percentile("0.9".into())));
    assert_eq!(Aggregate::parse(" Percentile", "90"), Ok(Aggregate::Percentile(90.0)));
}

#[test]
fn an_offer_reads_back_from_the_annotations_of_earlier_releases() {
    let (names, mut node) = (LentResources::default(), node(cores(4), gib(8)));
    let stored = [
        ("plimsoll.dev/offer-expires", "1970-01-01T00:04:00Z"),
        ("plimsoll.dev/borrowed-cpu", "1500m"),
        ("plimsoll.dev/borrowed-memory", "1Gi"),
    ];
    let expires = Timestamp::from_second(240).ok();
    let offer =
        Offer { cpu: cores(2), memory: gib(3), expires, borrowed_cpu: Millicores(1500), borrowed_memory: gib(1) };
    offer.write_to(&mut node, &names);
    assert_eq!(node.meta.annotations, stored.into_iter().collect());
    assert_eq!(Offer::on(&node, &names), offer);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_ceilings_of_those_who_stay_hold_the_total(
        (web_cpu, web_mib) in (0..20_000_i64, 0..100_000_i64),
        jobs in prop::collection::vec((10..8_000_i64, 16..40_000_i64, 0..=100_i64, 0..3), 1..12),
    ) {
        let mut scene = Scene::new();
        scene.add(service("web", cores(20), gib(100)), Millicores(web_cpu), Bytes::mib(web_mib));
        for (index, &(cpu, mib, percent, priority)) in jobs.iter().enumerate() {
            let job = borrower(&format!("job-{index}"), priority, Millicores(cpu), Bytes::mib(mib));
            scene.add(job, Millicores(0), Bytes::mib(mib * percent / 100));
        }
        let decision = scene.step();
        let staying = decision.confinements.iter().zip(&jobs);
        let staying = staying.filter(|(c, _)| decision.evictions.iter().all(|eviction| eviction.pod != c.pod));
        let (mut cpu_total, mut memory_total) = (0, 0);
        for (confinement, &(cpu, mib, percent, _)) in staying {
            let (cpu_ceiling, memory_ceiling) = (confinement.cpu.unwrap(), confinement.memory.unwrap());
            prop_assert!(cpu_ceiling <= Millicores(cpu));
            prop_assert!((Bytes::mib(mib * percent / 100)..=Bytes::mib(mib)).contains(&memory_ceiling));
            // Each may be lifted to the least that works.
            cpu_total += cpu_ceiling.0 - 10;
            memory_total += (memory_ceiling - Bytes::mib(16)).0;
        }
        prop_assert!(cpu_total <= (18_000 - web_cpu).max(0));
        prop_assert!(memory_total <= (gib(90) - Bytes::mib(web_mib)).0.max(0));
    }
}
