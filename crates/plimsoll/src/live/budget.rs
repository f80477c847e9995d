//! Keeping the disruption budget and its pause switch in a ConfigMap, which every Plimsoll process follows.

use itertools::Itertools;
use jiff::Timestamp;
use plimsoll_core::disruption::{Budget, Ledger, Spender};
use plimsoll_core::engine::Engine;
use plimsoll_core::object::ObjectKey;
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::api_server::ApiError;
use super::driver::Message;
use super::metrics::register;
use super::{ApiServer, Health, config_map, spawn_vital};

const CONFIG_MAP: &str = "plimsoll-disruption";
const PART: &str = "disruption budget";
/// About how long the pause takes to reach a process.
const PERIOD: Duration = Duration::from_secs(2);

type Ledgers = BTreeMap<Spender, Ledger>;

/// What the ConfigMap says.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Stored {
    paused: bool,
    ledgers: Ledgers,
    /// What counts as nothing spent, until its controller next writes the entry.
    unreadable: Vec<String>,
}

impl Stored {
    fn of(data: &config_map::Data, now: Timestamp) -> Self {
        // Whoever wrote anything but "false" there wanted the disruptions to stop.
        let paused = data.get("paused").is_some_and(|value| !value.trim().eq_ignore_ascii_case("false"));
        let read = |&spender| {
            let ledger = serde_json::from_str(data.get(&entry(spender))?);
            Some(ledger.map(|ledger| (spender, ledger)).map_err(|error| format!("{}: {error}", entry(spender))))
        };
        let (mut ledgers, mut unreadable): (Ledgers, Vec<_>) = Spender::ALL.iter().filter_map(read).partition_result();
        for (spender, ledger) in &mut ledgers {
            if ledger.drop_future(now) {
                unreadable.push(format!("{}: a part is dated in the future", entry(*spender)));
            }
        }
        Self { paused, ledgers, unreadable }
    }

    pub(super) fn restore(&self, budget: &mut Budget) {
        budget.set_paused(self.paused);
        self.ledgers.iter().for_each(|(spender, ledger)| budget.restore(*spender, ledger));
    }
}

fn entry(spender: Spender) -> String {
    format!("moves.{}", spender.name())
}

/// Stores what this process spends. Clones share one store.
#[derive(Clone)]
pub(super) struct BudgetStore {
    spent: watch::Sender<Ledgers>,
    saved: watch::Receiver<Ledgers>,
    paused: Gauge,
    moves_left: Gauge,
}

impl BudgetStore {
    /// Starts following the ConfigMap in `namespace`. Each change goes to the driver as a [`Message::Budget`].
    pub(super) fn start(
        api: ApiServer,
        namespace: &str,
        health: Health,
        inbox: mpsc::Sender<Message>,
        registry: &mut Registry,
    ) -> Self {
        let ((spent, to_save), (has_saved, saved)) = (watch::channel(Ledgers::new()), watch::channel(Ledgers::new()));
        health.starting(PART);
        let key = ObjectKey::new(namespace, CONFIG_MAP);
        spawn_vital(Follower { api, key, to_save, has_saved, inbox, last: None }.run(health));
        let registry = registry.sub_registry_with_prefix("plimsoll_disruption");
        let paused = register(registry, "paused", "1 while disruptions are paused", Gauge::default());
        let moves_left = register(registry, "moves_left", "Pods that the budget would let move now", Gauge::default());
        Self { spent, saved, paused, moves_left }
    }

    /// Brings the gauges up to date.
    pub(super) fn survey(&self, engine: &Engine, now: Timestamp) {
        self.paused.set(engine.budget().is_paused().into());
        self.moves_left.set(engine.budget().moves_left(now, engine.model().cluster().bound_pods()) as i64);
    }

    pub(super) fn save(&self, spender: Spender, ledger: Ledger) {
        self.spent.send_modify(|ledgers| drop(ledgers.insert(spender, ledger)));
    }

    /// Waits a little for everything spent to be stored, and returns whether it is. An eviction goes out only then, so
    /// that no restart forgets it.
    pub(super) async fn is_saved(&self) -> bool {
        let is_current = |saved: &Ledgers| *saved == *self.spent.borrow();
        timeout(PERIOD, self.saved.clone().wait_for(is_current)).await.is_ok_and(|saved| saved.is_ok())
    }
}

struct Follower {
    api: ApiServer,
    key: ObjectKey,
    to_save: watch::Receiver<Ledgers>,
    has_saved: watch::Sender<Ledgers>,
    inbox: mpsc::Sender<Message>,
    last: Option<Stored>,
}

impl Follower {
    async fn run(mut self, health: Health) {
        loop {
            match self.exchange().await {
                Ok(()) => health.recover(PART),
                Err(error) => health.fail(PART, error),
            }
            if let Ok(Err(_)) = timeout(PERIOD, self.to_save.changed()).await {
                return;
            }
        }
    }

    async fn exchange(&mut self) -> Result<(), ApiError> {
        let data = config_map::read(&self.api, &self.key).await?;
        if data.is_none() && self.api.may_write {
            // So that it is there to be patched when someone needs the pause in a hurry.
            config_map::write(&self.api, &self.key, "budget", json!({})).await?;
        }
        let stored = Stored::of(&data.unwrap_or_default(), Timestamp::now());
        if self.last.as_ref() != Some(&stored) {
            if stored.paused != self.last.as_ref().is_some_and(|last| last.paused) {
                tracing::info!("disruptions are {}", if stored.paused { "paused" } else { "no longer paused" });
            }
            for problem in &stored.unreadable {
                tracing::warn!("ConfigMap {}: {problem}; it counts as no moves made", self.key);
            }
            // The driver outlives its tasks.
            let _ = self.inbox.send(Message::Budget(stored.clone())).await;
            self.last = Some(stored);
        }
        let spent = self.to_save.borrow_and_update().clone();
        for (spender, ledger) in &spent {
            if self.has_saved.borrow().get(spender) != Some(ledger) {
                let data = json!({entry(*spender): json!(ledger).to_string()});
                config_map::write(&self.api, &self.key, spender.name(), data).await?;
            }
        }
        self.has_saved.send_replace(spent);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(entries: &[(&str, &str)]) -> Stored {
        Stored::of(&entries.iter().map(|&(key, value)| (key.into(), value.into())).collect(), Timestamp::UNIX_EPOCH)
    }

    /// Written by release 0.1. It must open in every later one, so never change it.
    #[test]
    fn the_first_format_still_opens() {
        let entries =
            [("paused", "false"), ("moves.nodes", r#"{"v1":{"0":3}}"#), ("moves.workloads", r#"{"v1":{"1":2}}"#)];
        let mut budget = Budget::default();
        stored(&entries).restore(&mut budget);
        assert_eq!(budget.moves_left(Timestamp::from_second(120).unwrap(), 100), 5);
        assert!(stored(&[("paused", "true")]).paused);
    }

    #[test]
    fn an_unreadable_ledger_is_named_and_the_others_still_count() {
        let stored = stored(&[("moves.nodes", "7"), ("moves.workloads", r#"{"v1":{"1":2}}"#)]);
        assert_eq!((stored.ledgers.len(), stored.unreadable.len()), (1, 1));
        assert!(stored.unreadable[0].starts_with("moves.nodes: invalid type"), "{stored:?}");
    }
}
