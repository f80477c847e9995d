//! The engine comes to rest once faults stop, although every pod that it evicts is replaced.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use plimsoll_api::config::Config;
use plimsoll_api::kinds::RESOURCES;
use plimsoll_core::cluster::Tenure;
use plimsoll_core::engine::{Action, Binding, Engine, Input, Upkeep, WriteFailure};
use plimsoll_core::object::{Kind, Object, ObjectKey, Pod, PodStatus};
use plimsoll_core::scheduling::Profiles;
use rand::RngExt;
use std::collections::BTreeMap;

use crate::clusters::{Cluster, Placement, seeds};

/// In seconds from the start. Pods arrive, writes fail and leaders change only until the first of these.
const FAULTS_STOP: i64 = 60;
const AT_REST: i64 = 1800;
const END: i64 = 3000;

/// What the API server does later.
enum Later {
    Show(Box<Pod>),
    Delete(ObjectKey),
}

struct World {
    cluster: Cluster,
    engine: Engine,
    now: Timestamp,
    /// What the API server has.
    pods: BTreeMap<ObjectKey, Pod>,
    agenda: Vec<(Timestamp, Later)>,
    /// With the second and the cause.
    evictions: Vec<(i64, String)>,
    /// The bindings that have overbooked a node or passed a quota.
    excesses: Vec<String>,
}

/// A replacement has the name of its original, and a `+` for each generation.
fn original(key: &ObjectKey) -> String {
    key.to_string().trim_end_matches('+').to_owned()
}

impl World {
    fn new(seed: u64) -> Self {
        let (cluster, config) = (Cluster::random(seed), Config::default());
        let engine = Engine::new(Profiles::new(config.profiles).serving_all(), config.backoff);
        let (now, pods, agenda, evictions, excesses) = Default::default();
        let mut world = Self { cluster, engine, now, pods, agenda, evictions, excesses };
        for json in world.cluster.objects.clone() {
            let version = json["apiVersion"].as_str().unwrap();
            let row = RESOURCES.iter().find(|row| json["kind"] == row.name && row.api_versions.contains(&version));
            match row.unwrap().decode(&json.to_string()).unwrap() {
                Object::Pod(pod) if pod.node.is_none() => world.within(FAULTS_STOP / 2, Later::Show(pod.into())),
                Object::Pod(pod) => world.show(pod),
                other => world.engine.handle(now, Input::Apply(other)),
            }
        }
        world
    }

    fn within(&mut self, seconds: i64, later: Later) {
        let delay = SignedDuration::from_secs(self.cluster.dice.random_range(0..=seconds));
        self.agenda.push((self.now + delay, later));
    }

    fn show(&mut self, pod: Pod) {
        self.pods.insert(pod.key().clone(), pod.clone());
        self.engine.handle(self.now, Input::Apply(pod.into()));
    }

    fn change(&mut self, key: &ObjectKey, change: impl FnOnce(&mut Pod)) {
        if let Some(mut pod) = self.pods.get(key).cloned() {
            change(&mut pod);
            self.show(pod);
        }
    }

    fn faults(&mut self, probability: f64) -> bool {
        self.now.as_second() < FAULTS_STOP && self.cluster.dice.random_bool(probability)
    }

    /// Makes a write for a pod, or refuses it, or loses the reply whether or not it was made.
    fn write(&mut self, pod: &Pod, write: impl FnOnce(&mut Self)) {
        let (is_refused, is_lost) = (self.faults(0.15), self.faults(0.15));
        if !is_refused {
            write(self);
        }
        if is_refused || is_lost {
            let failure =
                if is_lost { WriteFailure::Unknown("lost".into()) } else { WriteFailure::Refused("no".into()) };
            self.engine
                .handle(self.now, Input::WriteFailed { pod: pod.key().clone(), uid: pod.meta.uid.clone(), failure });
        }
    }

    fn evict(&mut self, key: &ObjectKey, preemptor: Option<&ObjectKey>) {
        let Some(mut heir) = self.pods.get(key).filter(|pod| !pod.is_terminating()).cloned() else { return };
        let now = self.now;
        self.evictions.push((now.as_second(), format!("{} for {:?}", original(key), preemptor.map(original))));
        self.change(key, |pod| (pod.meta.deleted, pod.status.preempted) = (Some(now), preemptor.is_some()));
        self.within(20, Later::Delete(key.clone()));
        heir.meta.key.name = format!("{}+", key.name).into();
        (heir.meta.uid, heir.node, heir.status) = (heir.meta.key.name.clone(), None, PodStatus::default());
        self.within(1, Later::Show(heir.into()));
    }

    fn placement(&self) -> Placement {
        let staying = self.pods.values().filter(|pod| !pod.is_terminating());
        staying.filter_map(|pod| Some((original(pod.key()), pod.node.as_ref()?.to_string()))).collect()
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Bind(Binding { pod, node, .. }) => self.write(&pod, |world| {
                world.change(pod.key(), |pod| pod.node = pod.node.take().or(Some(node)));
                let new = world.cluster.pods.iter().filter(|known| known.key == original(pod.key())).collect_vec();
                world.excesses.extend(world.cluster.check_limits(&world.placement(), &new).err());
            }),
            Action::Preempt { preemptor, victims } => self.write(&preemptor.pod, |world| {
                victims.iter().for_each(|victim| world.evict(victim.key(), Some(preemptor.pod.key())));
            }),
            Action::Upkeep(Upkeep::Requeue(pod)) if !self.faults(0.3) => self.evict(pod.key(), None),
            Action::MarkUnscheduled { pod, why, nominated } if !self.faults(0.3) => self.change(pod.key(), |pod| {
                (pod.status.unscheduled, pod.status.nominated_node) = (Some(why.into()), nominated);
            }),
            _ => {}
        }
    }

    fn step(&mut self) -> Result<(), String> {
        let now = self.now;
        for (_, later) in self.agenda.extract_if(.., |(due, _)| *due <= now).collect_vec() {
            match later {
                Later::Show(pod) => self.show(*pod),
                Later::Delete(key) => {
                    self.pods.remove(&key);
                    self.engine.handle(now, Input::Remove(Kind::Pod, key));
                }
            }
        }
        self.engine.tick(now);
        for _ in 0..2000 {
            while let Some(action) = self.engine.poll_action() {
                self.carry_out(action);
                if self.faults(0.02) {
                    self.engine.stand_down();
                }
            }
            if self.engine.schedule(now).is_none() {
                return Ok(());
            }
        }
        Err(format!("it never pauses at second {}", now.as_second()))
    }

    fn run(&mut self) -> Result<(), String> {
        while self.now.as_second() < END {
            self.step()?;
            let next = self.agenda.iter().map(|(due, _)| *due).chain(self.engine.next_deadline()).min();
            self.now = next.unwrap_or(Timestamp::MAX).max(self.now + SignedDuration::from_secs(1));
        }
        let late = self.evictions.iter().filter(|(second, _)| *second > AT_REST).take(8).collect_vec();
        if !late.is_empty() {
            return Err(format!("it goes on evicting: {late:?}"));
        }
        self.excesses.pop().map_or(Ok(()), Err)?;
        self.check_rest()
    }

    fn check_rest(&self) -> Result<(), String> {
        let placement = self.placement();
        let placed = self.cluster.pods.iter().filter(|pod| placement.contains_key(&pod.key)).collect_vec();
        self.cluster.check_gangs(&placement, &placed)?;
        let mut model = self.engine.model().clone();
        for (pod, seat) in self.engine.model().cluster().pods() {
            match seat {
                // Nothing ends here, so a gang that has been overtaken waits for good. It must not fit, though.
                Some(_) if model.cluster().is_earmarked(pod.key()) => {
                    let members = model.gang(pod).map_or(vec![pod.clone()], |gang| gang.waiting);
                    let seats = members
                        .iter()
                        .filter_map(|pod| Some((pod, model.cluster().seat(pod.key())?.node)))
                        .collect_vec();
                    let all_fit = model.trial(|model| {
                        seats.iter().for_each(|(pod, _)| drop(model.cluster_mut().unplace(pod.key())));
                        seats.iter().all(|&(pod, node)| {
                            model.fits(pod, node).then(|| model.place(pod, node, Tenure::Assumed)).is_some()
                        })
                    });
                    if all_fit {
                        return Err(format!("{} fits its earmark, and waits: {:?}", pod.key(), pod.status.unscheduled));
                    }
                }
                Some(seat) if seat.tenure != Tenure::Bound => return Err(format!("room is held for {}", pod.key())),
                Some(_) => {}
                None => {
                    let members = model.gang(pod).map_or(vec![pod.clone()], |gang| gang.waiting);
                    let all_fit = model.trial(|model| {
                        members
                            .iter()
                            .all(|pod| model.choose(pod).map(|node| model.place(pod, node, Tenure::Assumed)).is_some())
                    });
                    if all_fit {
                        return Err(format!("{} fits, and waits: {:?}", pod.key(), pod.status.unscheduled));
                    }
                }
            }
        }
        Ok(())
    }
}

#[test]
fn once_faults_stop_evictions_end_and_what_fits_is_bound_and_no_room_is_held_in_vain() {
    let (seeds, mut evicting, mut failures) = (seeds(150), 0, Vec::new());
    for seed in seeds.clone() {
        let mut world = World::new(seed);
        failures.extend(world.run().err().map(|fault| format!("seed {seed}: {fault}")));
        evicting += u64::from(!world.evictions.is_empty());
    }
    assert!(failures.is_empty(), "{failures:#?}");
    assert!(evicting > seeds.end / 5, "only {evicting} runs evict, which tests too little");
}
