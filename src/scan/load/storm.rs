//! When lists of one resource in all namespaces are a storm, whichever source tells of them.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use serde::Serialize;

use crate::{
    text::rounded,
    time::{MINUTE, SECOND, Time},
};

/// An informer lists once. Even an operator with several replicas that all restart stays below.
pub const STORM_LISTS_PER_MINUTE: f64 = 20.0;

/// However short the look, fewer lists are no storm.
const FEWEST_LISTS: f64 = 6.0;

/// A selector shrinks the answer, though the API server still goes through every object.
const SELECTED_PER_WHOLE: u64 = 6;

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
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Storm {
    pub resources: BTreeSet<String>,
    pub lists: u64,
    /// From the first of them to the last.
    pub seconds: f64,
    pub lists_per_minute: f64,
    /// The lists that were watches.
    pub streaming_lists: u64,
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
pub enum Listing {
    Whole,
    Selected,
    /// So many requests in the last `span`, of which any may be a later page or have a selector.
    Pages {
        count: u64,
        span: Duration,
    },
}

/// Whether lists have come too often.
pub struct Pace {
    /// A minute, or a look that is shorter.
    window: Duration,
    /// The lists in the window, each with its weight.
    recent: VecDeque<(Time, u64)>,
    /// The whole lists in a row, and the time of the last.
    run: (u32, Time),
    is_storm: bool,
}

impl Default for Pace {
    fn default() -> Self {
        Self::within(MINUTE)
    }
}

impl Pace {
    pub fn within(window: Duration) -> Self {
        Self { window, recent: VecDeque::new(), run: Default::default(), is_storm: false }
    }

    pub fn is_storm(&self) -> bool {
        self.is_storm
    }

    pub fn add(&mut self, listing: Listing, now: Time) {
        if self.is_storm {
            return;
        }
        let lists = STORM_LISTS_PER_MINUTE * self.window.div_duration_f64(MINUTE);
        let enough = lists.max(FEWEST_LISTS) as u64 * SELECTED_PER_WHOLE;
        self.recent.retain(|(time, _)| now.since(*time) < self.window);
        let entry = match listing {
            Listing::Selected => (now, 1),
            Listing::Whole => {
                let goes_on = now.since(self.run.1) <= RUN_INTERVAL;
                self.run = (if goes_on { self.run.0 + 1 } else { 1 }, now);
                (now, SELECTED_PER_WHOLE)
            }
            Listing::Pages { count, span } => {
                let slice = self.window / SLICES;
                let same = self.recent.pop_back_if(|(time, _)| now.since(*time) < slice);
                let (time, before) = same.unwrap_or((now, 0));
                let most =
                    enough / SLICES_OF_A_STORM * (span.div_duration_f64(slice) as u64).max(1);
                let all = count.saturating_mul(SELECTED_PER_WHOLE).saturating_add(before);
                (time, all.min(most).max(before))
            }
        };
        self.recent.push_back(entry);
        let weight: u64 = self.recent.iter().map(|(_, weight)| weight).sum();
        self.is_storm = weight >= enough || self.run.0 >= RUN;
    }
}
