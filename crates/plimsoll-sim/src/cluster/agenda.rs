//! What is yet to happen, in order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use jiff::Timestamp;

use super::{AppId, MachineId, PodId};

/// Events of one moment happen in the order of these variants. So a scrape never sees that moment's sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Event {
    Scrape,
    Booted {
        machine: MachineId,
        ticket: u64,
    },
    /// The cloud may want spot machines back.
    Spell,
    Reclaim {
        machine: MachineId,
        ticket: u64,
    },
    Resize {
        machine: MachineId,
    },
    /// A pod has started or stopped, unless its ticket has changed since.
    PodTimer {
        pod: PodId,
        ticket: u64,
    },
    Deploy {
        service: usize,
    },
    Rollout {
        app: AppId,
    },
    Sample {
        app: AppId,
        index: usize,
    },
    CheckJob {
        app: AppId,
    },
    Submit {
        job: usize,
    },
}

#[derive(Default)]
pub(super) struct Agenda(BinaryHeap<Reverse<(Timestamp, Event)>>);

impl Agenda {
    pub(super) fn add(&mut self, at: Timestamp, event: Event) {
        self.0.push(Reverse((at, event)));
    }

    pub(super) fn next(&self) -> Option<Timestamp> {
        self.0.peek().map(|Reverse((at, _))| *at)
    }

    /// The first event that is due.
    pub(super) fn pop(&mut self, now: Timestamp) -> Option<Event> {
        self.next().filter(|at| *at <= now)?;
        self.0.pop().map(|Reverse((_, event))| event)
    }
}
