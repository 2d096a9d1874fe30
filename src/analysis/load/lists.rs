//! Lists of one resource, and when they are a storm, whichever source tells of them.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap, VecDeque},
    time::Duration,
};

use loopguard_core::{
    meter::Period,
    text::rounded,
    time::{MINUTE, SECOND, TEN_MINUTES, TEN_SECONDS, Time},
};
use serde::{Deserialize, Serialize};

use crate::source::{
    Verb,
    audit::event::{AuditEvent, Stage, Start},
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
pub fn reads_all(event: &AuditEvent<'_>) -> bool {
    !event.query.is_partial && (event.verb == Verb::List || event.query.start != Start::Changes)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ListCounts {
    pub whole: u64,
    pub selected: u64,
    /// Lists of one namespace, which the two counts above leave out.
    pub namespaced: u64,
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
    pub counts: ListCounts,
    pace: ListPace,
    span: Period,
    /// When each plain list that is running ends.
    running: BinaryHeap<Reverse<Time>>,
    /// The streaming lists that were rejected lately, and whether each counted as failed.
    rejected: VecDeque<(Time, bool)>,
}

/// The time from the first of all these lists to the last.
pub fn lasted<'a>(all: impl Iterator<Item = &'a Lists>) -> Duration {
    all.map(|lists| lists.span).fold(Period::default(), Period::join).lasted()
}

impl Lists {
    pub fn is_storm(&self) -> bool {
        self.pace.is_storm()
    }

    /// Takes a list's page or a watch, and says whether it is one more list. A pod's first list is
    /// its informer's start, and a DaemonSet's pods start together, so that one adds to no storm.
    pub fn note(&mut self, event: &AuditEvent<'_>, is_first: bool) -> bool {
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
        let (count, listing) = match (event.namespace.is_empty(), event.query.has_selector) {
            (true, false) => (&mut self.counts.whole, ListKind::Whole),
            (true, true) => (&mut self.counts.selected, ListKind::Narrow),
            (false, false) => (&mut self.counts.namespaced, ListKind::Narrow),
            (false, true) => (&mut self.counts.namespaced, ListKind::Narrowest),
        };
        *count += 1;
        let is_again = self.span.count > 0 && now.since(self.span.last) < RELIST_INTERVAL;
        if is_again && !is_first {
            self.counts.again += 1;
        }
        self.span.add(now);
        // A list that is denied, or of a resource that does not exist, reads nothing.
        if !is_first && ![401, 403, 404].contains(&event.code) {
            self.pace.add(listing, now);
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

    fn note_running(&mut self, event: &AuditEvent<'_>) {
        while self.running.peek().is_some_and(|Reverse(end)| *end <= event.time()) {
            self.running.pop();
        }
        self.counts.crowded += u64::from(self.running.len() >= SEATS);
        if self.running.len() < MAX_OPEN {
            self.running.push(Reverse(event.time() + event.took()));
        }
    }
}

/// An informer lists once. Even an operator with several replicas that all restart stays below.
pub const STORM_LISTS_PER_MINUTE: f64 = 20.0;

/// However short the run, fewer lists are no storm.
const FEWEST_LISTS: f64 = 6.0;

/// A list costs this many times less for a selector, and as many times less again for a namespace.
const NARROWING: u64 = 6;
const WHOLE_COST: u64 = NARROWING * NARROWING;

/// A slower storm: this many whole lists, each within `RUN_INTERVAL` of the last.
const RUN: u32 = 30;
const RUN_INTERVAL: Duration = SECOND.saturating_mul(30);

/// Requests within one slice of the window may be the pages of one list, as an informer's are when
/// it starts. So a storm of them takes several slices.
pub const SLICES: u32 = 6;
const SLICES_OF_A_STORM: u64 = 3;

/// The requests that the smallest priority level serves at once, with the API server's defaults.
pub const SEATS: usize = 3;

/// A reader's lists of those resources that it lists too often.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Storm {
    pub resources: BTreeSet<String>,
    pub lists: u64,
    /// From the first of them to the last.
    pub seconds: f64,
    pub lists_per_minute: f64,
    /// The lists that were watches.
    pub streaming_lists: u64,
    /// The lists that were of one namespace.
    pub namespaced_lists: u64,
    /// The lists that began while the smallest priority level would have been full.
    pub crowded_lists: u64,
}

impl Storm {
    /// Says how long its lists took.
    pub fn time(&mut self, lasted: Duration) {
        self.seconds = rounded(lasted.as_secs_f64());
        self.lists_per_minute = per_minute(self.lists, lasted);
    }
}

pub fn per_minute(count: u64, span: Duration) -> f64 {
    rounded(count as f64 / span.max(SECOND).div_duration_f64(MINUTE))
}

/// What a source knows of a list.
#[derive(Clone, Copy)]
pub enum ListKind {
    Whole,
    /// It has a selector, or is of one namespace.
    Narrow,
    /// It has a selector, and is of one namespace.
    Narrowest,
    /// So many requests in the last `span`, of which any may be a later page or have a selector.
    Pages {
        count: u64,
        span: Duration,
    },
}

/// Whether lists have come too often.
pub struct ListPace {
    /// A minute, or a run that is shorter.
    window: Duration,
    /// The lists in the window, each with its weight.
    recent: VecDeque<(Time, u64)>,
    /// The whole lists in a row, and the time of the last.
    run: (u32, Time),
    is_storm: bool,
}

impl Default for ListPace {
    fn default() -> Self {
        Self::within(MINUTE)
    }
}

impl ListPace {
    pub fn within(window: Duration) -> Self {
        Self { window, recent: VecDeque::new(), run: Default::default(), is_storm: false }
    }

    pub fn is_storm(&self) -> bool {
        self.is_storm
    }

    pub fn add(&mut self, listing: ListKind, now: Time) {
        if self.is_storm {
            return;
        }
        let lists = STORM_LISTS_PER_MINUTE * self.window.div_duration_f64(MINUTE);
        let enough = lists.max(FEWEST_LISTS) as u64 * WHOLE_COST;
        while self.recent.pop_front_if(|(time, _)| now.since(*time) >= self.window).is_some() {}
        let entry = match listing {
            ListKind::Narrowest => (now, 1),
            ListKind::Narrow => (now, NARROWING),
            ListKind::Whole => {
                let goes_on = now.since(self.run.1) <= RUN_INTERVAL;
                self.run = (if goes_on { self.run.0 + 1 } else { 1 }, now);
                (now, WHOLE_COST)
            }
            ListKind::Pages { count, span } => {
                let slice = self.window / SLICES;
                let same = self.recent.pop_back_if(|(time, _)| now.since(*time) < slice);
                let (time, before) = same.unwrap_or((now, 0));
                let most =
                    enough / SLICES_OF_A_STORM * (span.div_duration_f64(slice) as u64).max(1);
                let all = count.saturating_mul(WHOLE_COST).saturating_add(before);
                (time, all.min(most).max(before))
            }
        };
        self.recent.push_back(entry);
        let weight: u64 = self.recent.iter().map(|(_, weight)| weight).sum();
        self.is_storm = weight >= enough || self.run.0 >= RUN;
    }
}
