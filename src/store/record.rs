//! All that one WriteLoop has to say: what it held before this leader, and each run of its loop
//! since.
//!
//! The guard counts each run from zero. The sum is worked out afresh from its parts, so no write
//! counts twice, whatever becomes of the requests that store it.

use std::time::Duration;

use loopguard_core::{
    finding::{Loop, Side, Totals},
    time::{MINUTE, Time},
};

/// How long an inherited side stays listed without a write. One that is rejected backs off for up
/// to 1,000 s, and the keeper has nothing to do until then.
const SIDE_MEMORY: Duration = MINUTE.saturating_mul(20);

#[derive(Default)]
pub struct LoopRecord {
    inherited: Option<Loop>,
    /// The sum of the runs that the guard has forgotten.
    closed: Option<Loop>,
    /// The runs that the guard still tells of, the current one last.
    runs: Vec<Loop>,
    sum: Loop,
    /// The writes to the WriteLoop that may have been stored.
    writes: u64,
    /// The totals with which the loop's end was stored.
    settled: Option<Totals>,
}

impl LoopRecord {
    /// Takes in what the WriteLoop holds, and the guard's findings.
    pub fn update(&mut self, name: &str, stored: Option<&Loop>, mut runs: Vec<Loop>) {
        if !self.is_written()
            && let Some(stored) = stored
        {
            self.inherited = Some(stored.clone());
        }
        runs.sort_by_key(|run| (run.is_active(), run.last_seen));
        for mut run in std::mem::replace(&mut self.runs, runs) {
            if self.runs.iter().all(|known| known.first_seen != run.first_seen) {
                run.end();
                self.closed = Some(self.closed.take().into_iter().fold(run, continued));
            }
        }
        let mut parts = self.runs.iter().rev().chain(&self.closed).chain(&self.inherited).cloned();
        let latest = parts.next().unwrap_or_default();
        self.sum = Loop { name: name.into(), ..parts.fold(latest, continued) };
        if self.sum.is_active() { self.sum.settle() } else { self.sum.end() }
    }

    pub fn summary(&self) -> &Loop {
        &self.sum
    }

    pub fn has_runs(&self) -> bool {
        !self.runs.is_empty()
    }

    /// Whether the WriteLoop may hold something of this leader's.
    pub fn is_written(&self) -> bool {
        self.writes > 0
    }

    /// Whether the loop's end has been stored. Then its WriteLoop is free to go.
    pub fn is_settled(&self) -> bool {
        !self.sum.is_active() && self.settled == Some(self.sum.totals)
    }

    pub fn on_sent(&mut self) {
        self.writes += 1;
    }

    /// The write lost to another, perhaps the last one of the leader before.
    pub fn on_outdated(&mut self) {
        self.writes = self.writes.saturating_sub(1);
    }

    pub fn on_stored(&mut self, summary: &Loop) {
        self.settled = if summary.is_active() { None } else { Some(summary.totals) };
    }
}

/// `run`, with the evidence of the time before it.
fn continued(mut run: Loop, mut earlier: Loop) -> Loop {
    let grouping = run.grouping();
    let was_going_on = earlier.is_active();
    let is_still_there = |side: &Side| {
        run.sides.iter().any(|seen| seen.is_same_as(side, grouping))
            || run.keeper.as_ref().is_some_and(|keeper| keeper.party.is(side))
            || (was_going_on && run.last_seen.since(side.last_seen) < SIDE_MEMORY)
    };
    earlier.sides.retain(is_still_there);
    // A time that could not be read is none.
    if earlier.first_seen == Time::default() {
        earlier.first_seen = run.first_seen;
    }
    run.absorb(earlier);
    run
}

#[cfg(test)]
mod tests {
    use loopguard_core::fixtures::fight;

    use super::*;

    fn run(start: u32, writes: u64) -> Loop {
        let mut run = fight(&["x:a", "x:b"]);
        run.first_seen = Time::default() + MINUTE * start;
        run.last_seen = run.first_seen + MINUTE;
        run.totals.writes = writes;
        run.rates.writes_per_minute = 60.0;
        run
    }

    #[test]
    fn each_write_counts_once_and_the_rate_is_the_current_runs() {
        let mut record = LoopRecord::default();
        let ended = |mut run: Loop| {
            run.end();
            run
        };
        let mut stored = run(1, 100);
        for (runs, writes) in [
            (vec![run(5, 1)], 101),
            (vec![run(5, 7)], 107),
            (vec![run(9, 2), ended(run(5, 8))], 110),
            (vec![run(9, 3)], 111),
        ] {
            record.update("row", Some(&stored), runs);
            record.on_sent();
            stored = record.summary().clone();
            assert_eq!((stored.totals.writes, stored.rates.writes_per_minute), (writes, 60.0));
            assert_eq!((stored.first_seen, stored.sides.len()), (run(1, 0).first_seen, 2));
        }
        record.update("row", Some(&stored), Vec::new());
        assert_eq!((record.summary().totals.writes, record.summary().is_active()), (111, false));
    }

    #[test]
    fn a_late_write_of_the_leader_before_is_not_lost() {
        let mut record = LoopRecord::default();
        record.update("row", Some(&run(1, 100)), vec![run(5, 1)]);
        record.on_sent();
        record.on_outdated();
        record.update("row", Some(&run(1, 130)), vec![run(5, 2)]);
        assert_eq!(record.summary().totals.writes, 132);
    }
}
