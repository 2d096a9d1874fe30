//! One account's lists of one resource in all namespaces, and whether they are a storm.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    time::Duration,
};

use super::storm::{Listing, Pace, SEATS};
use crate::{
    scan::event::{Event, Stage, Start, Verb},
    time::{SECOND, TEN_MINUTES, TEN_SECONDS, Time},
};

/// A list this soon after the last is no informer's, whose watch lasts five to ten minutes.
const RELIST_INTERVAL: Duration = TEN_MINUTES;

/// Kubernetes' own objective for a list of one namespace.
const SLOW_LIST: Duration = SECOND.saturating_mul(5);

/// A server that cannot stream may say so inside a response with status 200, which ends at once.
const REJECTED_WITHIN: Duration = SECOND;

/// The time in which a client follows a rejected streaming list with a plain one.
const FALLBACK_WITHIN: Duration = TEN_SECONDS;

/// The lists that are remembered as running, or as waiting for their fallback.
const MAX_OPEN: usize = 1000;

/// Whether a request reads a whole collection: the first page of a list, or a watch that starts
/// with every object.
pub fn reads_all(event: &Event<'_>) -> bool {
    (event.verb == Verb::List && !event.query.is_partial) || event.query.start != Start::Changes
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub whole: u64,
    pub selected: u64,
    pub again: u64,
    pub slow: u64,
    pub failed: u64,
    /// Those that were watches.
    pub streamed: u64,
    /// Plain lists that began while [`SEATS`] others were running.
    pub crowded: u64,
}

#[derive(Default)]
pub struct Lists {
    pub counts: Counts,
    pace: Pace,
    /// The times of the first list and the last.
    span: Option<(Time, Time)>,
    /// When each plain list that is running ends.
    running: BinaryHeap<Reverse<Time>>,
    /// The streaming lists that were rejected lately, and whether each counted as failed.
    rejected: VecDeque<(Time, bool)>,
}

/// The time from the first of all these lists to the last.
pub fn lasted<'a>(all: impl Iterator<Item = &'a Lists>) -> Duration {
    let spans = all.filter_map(|lists| lists.span);
    let whole = spans.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
    whole.map_or(Duration::ZERO, |(first, last)| last.since(first))
}

impl Lists {
    pub fn is_storm(&self) -> bool {
        self.pace.is_storm()
    }

    /// Takes a list's page or a watch, and says whether it is one more list. A pod's first list is
    /// its informer's start, and a DaemonSet's pods start together, so that one adds to no storm.
    pub fn note(&mut self, event: &Event<'_>, is_pods_first: bool) -> bool {
        let is_plain = event.verb == Verb::List;
        let has_failed = event.failed() || event.code == 0;
        if is_plain {
            self.counts.slow += u64::from(event.took() >= SLOW_LIST);
            self.counts.failed += u64::from(has_failed);
        }
        if !reads_all(event) {
            return false;
        }
        let now = event.time();
        if is_plain {
            self.note_running(event);
            if self.take_rejected(now) {
                return false;
            }
        } else {
            self.counts.streamed += 1;
            self.counts.failed += u64::from(has_failed);
            let has_ended = event.key.stage == Stage::Complete && event.took() < REJECTED_WITHIN;
            let is_rejected =
                event.query.start == Start::StreamingList && (event.failed() || has_ended);
            if is_rejected {
                self.rejected.push_back((now, has_failed));
            }
            self.rejected.drain(..self.rejected.len().saturating_sub(MAX_OPEN));
        }
        if event.query.has_selector {
            self.counts.selected += 1;
        } else {
            self.counts.whole += 1;
        }
        let is_again = self.span.is_some_and(|(_, last)| now.since(last) < RELIST_INTERVAL);
        self.counts.again += u64::from(is_again && !is_pods_first);
        self.span.get_or_insert((now, now)).1 = now;
        // A list that is denied, or of a resource that does not exist, reads nothing.
        if !is_pods_first && ![401, 403, 404].contains(&event.code) {
            self.pace.add(
                if event.query.has_selector { Listing::Selected } else { Listing::Whole },
                now,
            );
        }
        true
    }

    /// Whether a plain list at `now` stands in for a streaming one, which then counts as plain.
    fn take_rejected(&mut self, now: Time) -> bool {
        let stale = self.rejected.partition_point(|(time, _)| now.since(*time) > FALLBACK_WITHIN);
        self.rejected.drain(..stale);
        let Some((_, had_failed)) = self.rejected.pop_front() else { return false };
        self.counts.streamed -= 1;
        self.counts.failed -= u64::from(had_failed);
        true
    }

    fn note_running(&mut self, event: &Event<'_>) {
        while self.running.peek().is_some_and(|Reverse(end)| *end <= event.time()) {
            self.running.pop();
        }
        self.counts.crowded += u64::from(self.running.len() >= SEATS);
        if self.running.len() < MAX_OPEN {
            self.running.push(Reverse(event.time() + event.took()));
        }
    }
}
