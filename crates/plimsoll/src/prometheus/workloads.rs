//! Telling which workload a pod's series belong to, long after the pod has gone.
//!
//! A pod's name nearly always says, and then Prometheus adds the pods up. But Kubernetes cuts a generated name's prefix
//! at 58 characters, which takes the end off a ReplicaSet's hash once the Deployment's name has 47, and then off that
//! name. Such pods come back one by one, and are named and added up here.

use jiff::{SignedDuration, Timestamp};
use regex_lite::Regex;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use super::client::{Prometheus, by};
use super::error::Error;
use super::reply::Series;

const PREFIX_CHARS: usize = 58;
/// Matches a pod's name and captures its controller's. What follows is a StatefulSet's ordinal, or a random suffix
/// with or without a ReplicaSet's hash or a CronJob's time before it. Kubernetes draws both from these characters.
const OWNED_POD: &str = "(.+?)(-[0-9]{1,4}|(-[0-9bcdfghjklmnpqrstvwxz]{6,10})?-[24-9bcdfghjklmnpqrstvwxz]{5})";
/// A generated name of the full length, whose prefix may have been cut.
const CUT_POD: &str = "[a-z0-9.-]{58}[24-9bcdfghjklmnpqrstvwxz]{5}";
/// Captures the controller's name from such a prefix: before a whole hash, before the start of one, or before nothing.
const CUT_PREFIX: &str = "^(?:(.+)-[0-9bcdfghjklmnpqrstvwxz]{6,10}-|(.{47,})-[0-9bcdfghjklmnpqrstvwxz]{1,10}|(.+?)-?)$";
/// Short enough for the limits that Mimir and Thanos put on a query's range.
const OWNERS_WINDOW: SignedDuration = SignedDuration::from_hours(7 * 24);

/// Adds the label `workload` to the series of a query, judging by their `pod`. A cut name is left whole, for [`Owners`].
pub(crate) fn with_workload(query: &str) -> String {
    ["(.+)".to_owned(), OWNED_POD.to_owned(), format!("({CUT_POD})")]
        .iter()
        .fold(query.to_owned(), |query, pod| format!(r#"label_replace({query}, "workload", "$1", "pod", "{pod}")"#))
}

/// What the names of a workload's pods start with.
pub(crate) fn pod_prefix(workload: &str) -> String {
    workload.chars().chain(['-']).take(PREFIX_CHARS).collect()
}

/// The name that a workload's series go by when nothing records its pods' owners.
pub(crate) fn apparent_name(workload: &str) -> String {
    if workload.len() + 1 < PREFIX_CHARS { workload.to_owned() } else { guess(&pod_prefix(workload)).to_owned() }
}

fn guess(prefix: &str) -> &str {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new(CUT_PREFIX).expect("a valid pattern"));
    PATTERN.captures(prefix).and_then(|found| found.iter().skip(1).flatten().next()).map_or(prefix, |it| it.as_str())
}

fn cut_prefix(pod: &str) -> Option<&str> {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new(&format!("^{CUT_POD}$")).expect("a valid pattern"));
    (pod.len() > PREFIX_CHARS && PATTERN.is_match(pod)).then(|| &pod[..PREFIX_CHARS])
}

/// The workloads of the pods with cut names, as far as kube-state-metrics has recorded them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Owners {
    /// By namespace and pod.
    recorded: FxHashMap<[String; 2], String>,
    /// By namespace and the name that the pods suggest. `None` where several workloads look alike.
    lookalikes: FxHashMap<[String; 2], Option<String>>,
}

impl Owners {
    /// Covers the namespaces that this regular expression matches, from `start` to `end`.
    pub(crate) async fn read(
        prometheus: &Prometheus,
        namespaces: &str,
        start: Timestamp,
        mut end: Timestamp,
    ) -> Result<Self, Error> {
        let matchers = format!(r#"namespace=~"{namespaces}",pod=~"{CUT_POD}",owner_name=~"[a-z0-9][a-z0-9.-]*""#);
        let (series, mut owners) = (prometheus.select("kube_pod_owner", &matchers), Self::default());
        while end > start {
            let window = OWNERS_WINDOW.min(end.duration_since(start)).as_secs().max(1);
            let labels = by("namespace, pod, owner_kind, owner_name");
            let query = format!("max {labels} (max_over_time({series}[{window}s]))");
            prometheus.range(&query, end, end, Duration::from_secs(60)).await?.iter().for_each(|it| owners.record(it));
            end -= OWNERS_WINDOW;
        }
        Ok(owners)
    }

    fn record(&mut self, series: &Series) {
        let [namespace, pod, owner] = ["namespace", "pod", "owner_name"].map(|label| series.label(label));
        let Some(prefix) = cut_prefix(pod) else { return };
        let is_time = |text: &str| text.len() >= 8 && text.bytes().all(|c| c.is_ascii_digit());
        let is_hash = |text: &str| text.len() <= 10 && !text.contains(['a', 'e', 'i', 'o', 'u', 'y', '.']);
        let workload = match (series.label("owner_kind"), owner.rsplit_once('-')) {
            ("ReplicaSet", Some((deployment, hash))) if is_hash(hash) => deployment,
            ("Job", Some((cron_job, time))) if is_time(time) => cron_job,
            _ => owner,
        };
        self.recorded.insert([namespace.into(), pod.into()], workload.into());
        let sole = self.lookalikes.entry([namespace.into(), guess(prefix).into()]).or_insert(Some(workload.into()));
        sole.take_if(|sole| sole != workload);
    }

    /// The workload of a series of [`with_workload`].
    pub(crate) fn workload_of<'a>(&'a self, series: &'a Series) -> &'a str {
        let (namespace, name) = (series.label("namespace"), series.label("workload"));
        let Some(guess) = cut_prefix(name).map(guess) else { return name };
        let recorded = self.recorded.get(&[namespace.into(), name.into()]);
        recorded.or_else(|| self.lookalikes.get(&[namespace.into(), guess.into()])?.as_ref()).map_or(guess, |it| it)
    }

    /// One series for each namespace, workload and container, which `merge` makes of its pods' samples.
    pub(crate) fn gather(&self, all: Vec<Series>, merge: fn(f64, f64) -> f64) -> BTreeMap<[String; 3], Series> {
        let mut gathered = BTreeMap::<_, Series>::new();
        for series in all {
            let key = [series.label("namespace"), self.workload_of(&series), series.label("container")].map(Into::into);
            match gathered.get_mut(&key) {
                Some(earlier) => earlier.absorb(series, merge),
                None => drop(gathered.insert(key, series)),
            }
        }
        gathered
    }
}
