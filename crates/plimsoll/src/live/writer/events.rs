//! Events: queued behind everything else, with repeats folded into a series as client-go does.

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::cluster::SizedPod;
use plimsoll_core::engine::{Event, Severity};
use plimsoll_core::object::ObjectKey;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;
use serde_json::{Value, json};
use std::borrow::Cow;
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};
use tokio::time::Instant;

use super::reference::WireReference;
use crate::live::ApiServer;
use crate::live::api_server::{ApiError, Call, MERGE_PATCH, object_url};
use crate::live::lease::hostname;
use crate::live::metrics::register;
use crate::live::pace::Pace;

/// One for each pod of the largest cluster, and some to spare.
const MOST_QUEUED: usize = 200_000;
/// A series is written at its second occurrence, and from then on this often.
const SERIES_REFRESH: SignedDuration = SignedDuration::from_mins(30);
/// After this long without a repeat, the next occurrence is a new event.
const SERIES_END: SignedDuration = SignedDuration::from_mins(6);

static HOSTNAME: LazyLock<String> = LazyLock::new(hostname);

pub(super) struct Events {
    /// The scheduler's, which keep step with its decisions.
    queue: VecDeque<Entry>,
    /// The other controllers', which can come in thousands at once.
    paced: VecDeque<Entry>,
    pace: Pace,
    /// By a hash of what makes two events the same.
    series: FxHashMap<u64, Series>,
    swept: Timestamp,
    dropped: Counter,
}

enum Entry {
    /// A burst has one for every pod, all waiting behind its bindings, so they are worded only when their turn comes.
    Scheduled(Arc<SizedPod>, Timestamp),
    Other(Box<Queued>),
}

struct Series {
    first: Timestamp,
    last: Timestamp,
    written: Timestamp,
    count: u32,
}

pub(super) struct Queued {
    event: Event,
    /// The time of the first occurrence, which also names the event.
    first: Timestamp,
    count: u32,
    pub(super) tries: u8,
}

impl Events {
    pub(super) fn new(registry: &mut Registry) -> Self {
        let dropped =
            register(registry, "plimsoll_events_dropped", "Events that found the queue full", Counter::default());
        Self {
            queue: VecDeque::new(),
            paced: VecDeque::new(),
            pace: Pace::of_reports(),
            series: FxHashMap::default(),
            swept: Timestamp::now(),
            dropped,
        }
    }

    pub(super) fn push(&mut self, event: Event) {
        let now = Timestamp::now();
        // A pod is preempted only once, so remembering those events would be a waste.
        let is_one_off = event.profile.is_some() && event.severity == Severity::Normal;
        if let Some((first, count)) = if is_one_off { Some((now, 1)) } else { self.count(&event, now) } {
            self.retry(Box::new(Queued { event, first, count, tries: 0 }));
        }
    }

    pub(super) fn push_scheduled(&mut self, pod: Arc<SizedPod>) {
        self.enqueue(Entry::Scheduled(pod, Timestamp::now()));
    }

    pub(super) fn retry(&mut self, event: Box<Queued>) {
        self.enqueue(Entry::Other(event));
    }

    fn enqueue(&mut self, entry: Entry) {
        let is_paced = matches!(&entry, Entry::Other(queued) if queued.event.profile.is_none());
        let queue = if is_paced { &mut self.paced } else { &mut self.queue };
        if queue.len() < MOST_QUEUED {
            queue.push_back(entry);
        } else {
            self.dropped.inc();
        }
    }

    pub(super) fn pop(&mut self) -> Option<Box<Queued>> {
        let paced = || {
            let entry = self.pace.next_free().is_none().then(|| self.paced.pop_front())??;
            self.pace.spend();
            Some(entry)
        };
        let mut event = match self.queue.pop_front().or_else(paced)? {
            Entry::Scheduled(pod, first) => {
                Box::new(Queued { event: Event::scheduled(&pod), first, count: 1, tries: 0 })
            }
            Entry::Other(event) => event,
        };
        event.tries += 1;
        Some(event)
    }

    /// When the next may go, if only their pace holds it back.
    pub(super) fn next_due(&self) -> Option<Instant> {
        self.pace.next_free().filter(|_| !self.paced.is_empty())
    }

    pub(super) fn clear(&mut self) {
        self.queue.clear();
        self.paced.clear();
        self.series.clear();
    }

    /// Counts an occurrence. Returns the series' start and length if it is due to be written.
    fn count(&mut self, event: &Event, now: Timestamp) -> Option<(Timestamp, u32)> {
        let is_open = |series: &Series| now.duration_since(series.last) < SERIES_END;
        if now.duration_since(self.swept) > SERIES_END {
            self.series.retain(|_, series| is_open(series));
            self.swept = now;
        }
        // The scheduler's notes count nodes and so differ all the time. Its latest word is in the pod's condition.
        let note = event.profile.is_none().then_some(&event.note);
        let identity = FxBuildHasher.hash_one((&event.regarding, &event.related, event.reason, event.action, note));
        let fresh = Series { first: now, last: now, written: now, count: 0 };
        let mut series = self.series.remove(&identity).filter(is_open).unwrap_or(fresh);
        (series.count, series.last) = (series.count.saturating_add(1), now);
        let is_due = series.count <= 2 || now.duration_since(series.written) > SERIES_REFRESH;
        if is_due {
            series.written = now;
        }
        let due = is_due.then_some((series.first, series.count));
        self.series.insert(identity, series);
        due
    }
}

impl Queued {
    pub(super) async fn send(&self, api: &ApiServer) -> Result<(), ApiError> {
        let Event { regarding, related, severity, reason, action, note, profile, .. } = &self.event;
        let namespace = if regarding.key.namespace.is_empty() { "default" } else { &regarding.key.namespace };
        let stem = cut(&regarding.key.name, 200).trim_end_matches(['.', '-']);
        let name = format!("{stem}.{:x}", self.first.as_nanosecond());
        let series =
            (self.count > 1).then(|| json!({"count": self.count, "lastObservedTime": micros(Timestamp::now())}));
        if series.is_some() {
            let url = object_url("events.k8s.io/v1", "events", &ObjectKey::new(namespace, name.as_str()));
            match api.write(Call::patch("events", &url, MERGE_PATCH, &json!({"series": series}))).await {
                // Events expire after an hour, and a series can outlast that.
                Err(error) if error.status == Some(404) => {}
                patched => return patched,
            }
        }
        let controller = profile.as_deref().unwrap_or("plimsoll");
        let event = WireEvent {
            metadata: WireReference { name: &name, ..WireReference::default() },
            event_time: micros(self.first),
            series,
            r#type: *severity,
            reason,
            action,
            note: if note.len() > 1024 { format!("{} ...", cut(note, 1020)).into() } else { note.into() },
            regarding: regarding.into(),
            related: related.as_deref().map(Into::into),
            reporting_controller: controller,
            reporting_instance: cut(&[controller, &HOSTNAME].join("-"), 128).to_owned(),
        };
        api.write(Call::create("events", &format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events"), &event))
            .await
    }
}

/// Every pod has one, so it is written without first building a tree.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct WireEvent<'a> {
    metadata: WireReference<'a>,
    event_time: String,
    series: Option<Value>,
    r#type: Severity,
    reason: &'a str,
    action: &'a str,
    note: Cow<'a, str>,
    regarding: WireReference<'a>,
    related: Option<WireReference<'a>>,
    reporting_controller: &'a str,
    reporting_instance: String,
}

fn micros(time: Timestamp) -> String {
    format!("{time:.6}")
}

fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
