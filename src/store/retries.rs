//! When to write again to a WriteLoop whose last write failed. Each WriteLoop waits on its own.

use std::{collections::BTreeMap, time::Duration};

use loopguard_core::time::{SECOND, Time};

/// The wait after a first failure: one more turn of the writer, which another WriteLoop can have.
const FIRST_WAIT: Duration = SECOND.saturating_mul(2);

/// A third of a status's lifetime, so that a WriteLoop that recovers is refreshed before it lapses.
const LONGEST_WAIT: Duration = SECOND.saturating_mul(30);

/// Conflicts in a row that cost no wait. An operator, or the leader before, may have written.
const FREE_CONFLICTS: u32 = 2;

/// Conflicts in a row that chance no longer explains. By then the WriteLoop has waited 15 s.
const LASTING_CONFLICTS: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// Someone else has written or deleted the object since the leader heard of it.
    Outdated,
    /// The API server does not accept this write.
    Rejected,
    /// The API server failed at this write, or took too long.
    Unserved,
    /// There is no connection, which is no fault of the WriteLoop's.
    Unreachable,
}

#[derive(Default)]
pub struct Retries(BTreeMap<String, Retry>);

#[derive(Default)]
struct Retry {
    /// Writes in a row that reached the API server and failed.
    failures: u32,
    due: Time,
    is_lasting: bool,
}

impl Retries {
    pub fn failed(&mut self, write_loop: String, failure: Failure, now: Time) {
        let retry = self.0.entry(write_loop).or_default();
        retry.failures = retry.failures.saturating_add((failure != Failure::Unreachable).into());
        let waits = match failure {
            Failure::Outdated => retry.failures.saturating_sub(FREE_CONFLICTS),
            Failure::Rejected | Failure::Unserved => retry.failures,
            Failure::Unreachable => 0,
        };
        let doubled = |times| FIRST_WAIT.saturating_mul(2_u32.saturating_pow(times));
        retry.due = now + waits.checked_sub(1).map_or(Duration::ZERO, doubled).min(LONGEST_WAIT);
        retry.is_lasting |= failure != Failure::Outdated || retry.failures >= LASTING_CONFLICTS;
    }

    pub fn succeeded(&mut self, write_loop: &str) {
        self.0.remove(write_loop);
    }

    pub fn retain(&mut self, is_needed: impl Fn(&str) -> bool) {
        self.0.retain(|write_loop, _| is_needed(write_loop));
    }

    pub fn end_waits(&mut self) {
        self.0.values_mut().for_each(|retry| retry.due = Time::default());
    }

    pub fn is_due(&self, write_loop: &str, now: Time) -> bool {
        self.0.get(write_loop).is_none_or(|retry| retry.due <= now)
    }

    /// Whether some WriteLoop has failed for a reason other than a routine conflict.
    pub fn is_failing(&self) -> bool {
        self.0.values().any(|retry| retry.is_lasting)
    }
}

#[test]
fn waits_double_up_to_a_limit_and_only_routine_conflicts_are_no_failure() {
    for (failure, waits, routine) in [
        (Failure::Rejected, [2, 4, 8, 16, 30, 30, 30], 0),
        (Failure::Unserved, [2, 4, 8, 16, 30, 30, 30], 0),
        (Failure::Outdated, [0, 0, 2, 4, 8, 16, 30], 5),
        (Failure::Unreachable, [0; 7], 0),
    ] {
        let mut retries = Retries::default();
        let now = Time::default();
        for (count, wait) in waits.into_iter().enumerate() {
            retries.failed("row".into(), failure, now);
            retries.succeeded("other");
            let due = (0..60).find(|&seconds| retries.is_due("row", now + SECOND * seconds));
            assert_eq!((due, retries.is_failing()), (Some(wait), count >= routine), "{failure:?}");
        }
        retries.succeeded("row");
        assert!(retries.is_due("row", now) && !retries.is_failing());
    }
}
