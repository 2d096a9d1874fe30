//! Slows a stream of undos that has stayed too fast.
//!
//! Undos pass in batches. Once they have been over their limit for long enough, each batch that
//! comes too fast is followed by a wait, which leaves about one undo a second.

use std::{ops::Range, time::Duration};

use crate::{
    policy::Thresholds,
    time::{SECOND, Time},
};

/// The undos in one batch. A wait then lasts about 20 s, and client-go's twelfth retry comes just
/// after it.
const BATCH: u32 = 20;

/// How fast a fight may go, and for how long it may go faster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UndoLimit {
    pub per_second: f64,
    pub lasting: Duration,
}

impl UndoLimit {
    /// For rivals on one object that repeat their old values.
    pub fn repeated_values(thresholds: &Thresholds) -> Self {
        let per_second = f64::from(thresholds.fight_undos_per_minute) / 60.0;
        Self { per_second, lasting: thresholds.refuse_after }
    }

    /// For rivals on one object that write new values, as a producer and its consumer do.
    pub fn new_values(thresholds: &Thresholds) -> Self {
        let repeated = Self::repeated_values(thresholds);
        Self { per_second: thresholds.paced_undos_per_second.max(repeated.per_second), ..repeated }
    }

    /// For one writer against itself. A batch job looks the same, and ends by itself.
    pub fn self_fight(thresholds: &Thresholds) -> Self {
        let per_second = f64::from(thresholds.self_fight_undos_per_ten_seconds) / 10.0;
        Self { per_second, lasting: thresholds.refuse_batch_after }
    }

    /// For all the objects of one loop together.
    pub fn many_objects(thresholds: &Thresholds) -> Self {
        let per_second = 2.0 * Self::new_values(thresholds).per_second;
        Self { per_second, lasting: thresholds.refuse_batch_after }
    }

    /// The time between two undos at the limit.
    fn interval(self) -> Duration {
        SECOND.div_f64(self.per_second)
    }

    /// A fight that pauses for longer than this must last all over again.
    fn longest_pause(self) -> Duration {
        (self.lasting / 5).max(self.interval() * 3)
    }
}

#[derive(Default)]
pub struct Throttle {
    /// The time for which the undos have kept up the limit's rate. Each undo extends it by one
    /// interval, but never far into the future, so that a burst does not pass for a steady stream.
    too_fast: Range<Time>,
    batch_start: Time,
    batch_size: u32,
    /// The latest wait, from the start of the batch that earned it.
    wait: Option<Range<Time>>,
}

impl Throttle {
    /// A throttle for a fight that an earlier leader was limiting.
    pub fn resumed(now: Time) -> Self {
        Self { wait: Some(now..now), ..Self::default() }
    }

    pub fn is_waiting(&self, now: Time) -> bool {
        self.wait.as_ref().is_some_and(|wait| wait.contains(&now))
    }

    /// Whether the next fast batch earns a wait at once. A rejected client may take minutes to
    /// come back, so the throttle remembers its last wait for `gap`.
    pub fn is_limiting(&self, gap: Duration, now: Time) -> bool {
        self.wait.as_ref().is_some_and(|wait| now.since(wait.end) < gap)
    }

    /// Whether the next undo is the first of a batch.
    pub fn starts_a_batch(&self) -> bool {
        self.batch_size == 0
    }

    /// Counts an undo that was let through outside a wait.
    pub fn count(&mut self, limit: UndoLimit, gap: Duration, now: Time) {
        let clock_went_back = self.too_fast.start.since(now) > limit.longest_pause();
        if now > self.too_fast.end || clock_went_back {
            self.too_fast = now..now;
        }
        self.too_fast.end = (self.too_fast.end + limit.interval()).min(now + limit.longest_pause());

        if self.starts_a_batch() {
            self.batch_start = now;
        }
        self.batch_size = (self.batch_size + 1) % BATCH;
        let was_too_fast = now.since(self.batch_start) < limit.interval() * (BATCH - 1);
        let has_lasted = now.since(self.too_fast.start) >= limit.lasting;
        if self.starts_a_batch() && was_too_fast && (has_lasted || self.is_limiting(gap, now)) {
            let period = limit.interval().max(SECOND) * BATCH;
            self.wait = Some(self.batch_start..self.batch_start + period);
        }
    }
}
