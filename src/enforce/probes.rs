//! When a refused writer's next write is let through, to see whether the keeper is still there.

use std::time::Duration;

use crate::time::Time;

/// A writer is refused for a while, then one write passes, and the next wait is twice as long.
#[derive(Clone, Copy)]
pub struct Probes {
    wait: Duration,
    /// The first refusal since a write last passed.
    refused_since: Option<Time>,
}

impl Probes {
    pub fn new(wait: Duration) -> Self {
        Self { wait, refused_since: None }
    }

    /// Whether a probe is due, if no wait may be longer than `longest`.
    pub fn is_due(self, longest: Duration, now: Time) -> bool {
        self.refused_since.is_some_and(|since| now.since(since) >= self.wait.min(longest))
    }

    pub fn on_refused(&mut self, now: Time) {
        self.refused_since.get_or_insert(now);
    }

    pub fn on_probe(&mut self, longest: Duration) {
        *self = Self::new((self.wait * 2).min(longest));
    }

    /// Takes note of an undo that passed for another reason, which shows as much as a probe would.
    pub fn on_passed(&mut self) {
        self.refused_since = None;
    }
}
