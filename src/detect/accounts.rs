//! What is kept for each account rather than for each object.

use std::time::Duration;

use lru::LruCache;

use super::census::LoopId;
use crate::{
    meter::{Meter, Streak},
    table::table,
    text::clipped,
    time::Time,
    write::{AccountId, FieldId, Write},
};

/// More accounts than write at one time in a large cluster.
const ACCOUNTS: usize = 4096;

/// Longer than any service account's name, and a bound on what a forged review can make us keep.
const MAX_USER: usize = 512;

/// One account's writes of any kind.
pub struct Account {
    pub user: String,
    pub rate: Meter,
    pub writes: u64,
    pub undos: u64,
    creates: Streak,
    /// The loop that tells of its writes over a limit.
    limited: Option<LoopId>,
}

pub struct Accounts {
    all: LruCache<AccountId, Account>,
    /// The last two times at which an account took a step of a handshake in a field, on any object.
    handshakes: LruCache<(AccountId, FieldId), [Option<Time>; 2]>,
}

impl Accounts {
    pub fn new() -> Self {
        Self { all: table(ACCOUNTS), handshakes: table(ACCOUNTS) }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Account> {
        self.all.iter().map(|(_, account)| account)
    }

    pub fn get(&self, id: AccountId) -> Option<&Account> {
        self.all.peek(&id)
    }

    pub fn on_write(&mut self, write: &Write<'_>, is_undo: bool) {
        let account = self.all.get_or_insert_mut(write.writer_id.account, || Account {
            user: clipped(write.writer.user(), MAX_USER).into(),
            rate: Meter::default(),
            writes: 0,
            undos: 0,
            creates: Streak::default(),
            limited: None,
        });
        account.creates.lapse(write.time.stamp());
        account.rate.add(write.time);
        account.writes += 1;
        account.undos += u64::from(is_undo);
    }

    /// Counts a create under a new name, and says for how long the account has kept up this rate.
    pub fn on_create(&mut self, write: &Write<'_>, per_second: f64) -> Duration {
        let account = self.all.peek_mut(&write.writer_id.account);
        account.map_or(Duration::ZERO, |account| {
            account.creates.extend(per_second, write.time.stamp())
        })
    }

    pub fn limited(&self, id: AccountId) -> Option<LoopId> {
        self.get(id)?.limited
    }

    pub fn on_limited(&mut self, id: AccountId, in_loop: LoopId) {
        self.all.peek_mut(&id).into_iter().for_each(|account| account.limited = Some(in_loop));
    }

    pub fn on_handshake(&mut self, account: AccountId, field: FieldId, now: Time) {
        let times = self.handshakes.get_or_insert_mut((account, field), Default::default);
        *times = [Some(now), times[0]];
    }

    /// Whether the account has taken two steps of a handshake in the field within `gap`. One is
    /// not enough, since a fighter that renews its own value takes one too.
    pub fn shakes_hands(
        &self,
        account: AccountId,
        field: FieldId,
        gap: Duration,
        now: Time,
    ) -> bool {
        let second_last = self.handshakes.peek(&(account, field)).and_then(|times| times[1]);
        second_last.is_some_and(|time| now.since(time) < gap)
    }
}
