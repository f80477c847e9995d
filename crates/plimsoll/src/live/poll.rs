//! Keeping the engine's load figures fresh.

use plimsoll_core::engine::Input;
use plimsoll_core::load::LoadReport;
use prometheus_client::metrics::{family::Family, gauge::Gauge};
use std::pin::pin;
use std::time::Duration;
use tokio::sync::oneshot::error::RecvError;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::driver::Message;
use crate::load::{Feed, defect, mismatch};

const PERIOD: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(5);
/// How long the first decisions wait for the first report. A dead source must not stop them.
const HEAD_START: Duration = Duration::from_secs(2);

/// 1 or 0 for each kind of source.
pub(super) type Up = Family<[(&'static str, String); 1], Gauge>;

pub(super) async fn run(feed: Feed, up: Up, inbox: mpsc::Sender<Message>) {
    let mut poll = Poll { up: up.get_or_create_owned(&[("source", feed.source.to_string())]), feed, problem: None };
    let mut pause = {
        let mut first = pin!(poll.once(&inbox));
        let in_time = timeout(HEAD_START, &mut first).await;
        // The driver outlives its tasks.
        let _ = inbox.send(Message::Listed).await;
        match in_time {
            Ok(pause) => pause,
            Err(_) => first.await,
        }
    };
    loop {
        sleep(pause).await;
        pause = poll.once(&inbox).await;
    }
}

struct Poll {
    feed: Feed,
    up: Gauge,
    /// What was last logged, so that a lasting fault is one line.
    problem: Option<String>,
}

impl Poll {
    /// Returns how long to wait before the next.
    async fn once(&mut self, inbox: &mpsc::Sender<Message>) -> Duration {
        let now = jiff::Timestamp::now();
        let mut is_matched = true;
        let problem = match self.feed.fetch(now).await {
            Ok(report) => {
                let verdict = match_nodes(&report, inbox).await;
                is_matched = verdict.is_ok();
                let defect = defect(&report, now).or(verdict.unwrap_or_default());
                let _ = inbox.send(Message::Input(Input::Load(report))).await;
                defect
            }
            Err(error) => Some(format!("{error:#}")),
        };
        match (&problem, &self.feed.source) {
            _ if problem == self.problem => {}
            (Some(problem), source) => tracing::warn!("no load data from {source}, and scheduling goes on: {problem}"),
            (None, source) => tracing::info!("load data is coming from {source}"),
        }
        self.up.set(problem.is_none().into());
        self.problem = problem;
        if self.problem.is_none() && is_matched { PERIOD } else { RETRY }
    }
}

/// Why the report is about none of the cluster's nodes, if so. It fails while those are not known yet.
async fn match_nodes(report: &LoadReport, inbox: &mpsc::Sender<Message>) -> Result<Option<String>, RecvError> {
    let (report, (answer, verdict)) =
        (LoadReport { nodes: report.nodes.clone(), ..LoadReport::default() }, oneshot::channel());
    let _ = inbox.send(Message::Inspect(Box::new(move |cluster| drop(answer.send(mismatch(&report, cluster)))))).await;
    verdict.await
}
