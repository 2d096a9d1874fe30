//! When the writes are due whose accounts are not known yet.
//!
//! A write is in flight for a few milliseconds, so samples at random moments miss nearly all. But a
//! loop keeps its rhythm, and a sample can wait for its next write.

use std::{collections::BTreeSet, time::Duration};

use tokio::{sync::watch, time::timeout};

use crate::{clock::Clock, time::Time};

/// The times that are kept. The latest go first, since those are the least certain.
const MAX_TIMES: usize = 64;

/// The times at which those writes' events are expected.
#[derive(Clone, Default)]
pub struct Schedule(watch::Sender<BTreeSet<Time>>);

impl Schedule {
    pub fn add(&self, due: Time, now: Time) {
        self.0.send_modify(|all| {
            all.retain(|earlier| *earlier >= now);
            all.insert(due);
            if all.len() > MAX_TIMES {
                all.pop_last();
            }
        });
    }

    /// The first that is due at `time` or later.
    pub fn first_from(&self, time: Time) -> Option<Time> {
        self.0.borrow().range(time..).next().copied()
    }

    /// Waits until an event is just `lead` away, and says when it is due.
    pub async fn next(&self, clock: Clock, lead: Duration) -> Time {
        let mut changes = self.0.subscribe();
        loop {
            let soonest = clock.now() + lead;
            let wait = self.first_from(soonest).map_or(Duration::MAX, |due| due.since(soonest));
            if timeout(wait, changes.changed()).await.is_err() {
                return soonest + wait;
            }
        }
    }
}
