//! Whether the updates of an object that change nothing are a habit.
//!
//! A writer that reports a measurement now and then finds it as it was. That is work, so each of its
//! real changes cancels some of its no-ops. A *restamp* is no real change: its writer keeps sending
//! the time of day, which differs only when the second has turned.

use std::time::Duration;

use crate::{
    detect::shapes::{NO_OPS_FOR_A_CHANGE, NO_OPS_OF_A_HABIT},
    time::{SECOND, Stamp},
    write::{AccountId, Part, Write},
};

/// How far the balance goes either way, so that neither chance nor the distant past decides.
const REACH: i8 = 2 * NO_OPS_OF_A_HABIT.cast_signed();

pub struct NoOps {
    /// Who sent the last one, to which part, and when.
    sender: (AccountId, Part),
    last: Stamp,
    balance: i8,
}

impl NoOps {
    pub fn new(write: &Write<'_>) -> Self {
        Self { sender: sender(write), last: write.time.stamp(), balance: 0 }
    }

    pub fn idle(&self, now: Stamp) -> Duration {
        now.since(self.last)
    }

    /// Gives the time since the last one, if they are a habit.
    pub fn on_no_op(&mut self, write: &Write<'_>) -> Option<Duration> {
        let pause = self.idle(write.time.stamp());
        *self = Self { balance: REACH.min(self.balance + 1), ..Self::new(write) };
        if self.balance >= NO_OPS_OF_A_HABIT.cast_signed() { Some(pause) } else { None }
    }

    /// Whether `write` is a restamp by a writer whose no-ops are a habit.
    pub fn keeps_restamping(&self, write: &Write<'_>) -> bool {
        sender(write) == self.sender
            && self.balance >= NO_OPS_OF_A_HABIT.cast_signed()
            && self.is_restamp(write)
    }

    fn is_restamp(&self, write: &Write<'_>) -> bool {
        self.idle(write.time.stamp()) < SECOND && write.changes.iter().all(|it| it.is_only_time)
    }

    pub fn on_change(&mut self, write: &Write<'_>) {
        if sender(write) == self.sender && !self.is_restamp(write) {
            self.balance = (-REACH).max(self.balance - NO_OPS_FOR_A_CHANGE.cast_signed());
        }
    }
}

fn sender(write: &Write<'_>) -> (AccountId, Part) {
    (write.writer_id.account, write.part)
}
