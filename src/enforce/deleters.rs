//! The accounts that answer a rejection by deleting the object, as `helm upgrade --force` and
//! `kubectl replace --force` do. A rejection does more harm to those than a fight does.

use std::time::Duration;

use lru::LruCache;

use crate::{
    detect::Outcome,
    table::table,
    time::{TEN_SECONDS, Time},
    write::{AccountId, ObjectId, Operation, Write},
};

/// A delete this soon after a rejection is taken for the answer to it.
const ANSWER_TIME: Duration = TEN_SECONDS;

/// The size of each table. That many objects are not rejected within [`ANSWER_TIME`].
const CAPACITY: usize = 2048;

pub struct Deleters {
    rejected: LruCache<(ObjectId, AccountId), Time>,
    /// By name alone, since a WriteLoop passes them on to the next leader.
    accounts: LruCache<AccountId, ()>,
}

impl Deleters {
    pub fn new() -> Self {
        Self { rejected: table(CAPACITY), accounts: table(CAPACITY) }
    }

    pub fn has_writer_of(&self, write: &Write<'_>) -> bool {
        !self.accounts.is_empty() && self.accounts.contains(&named_account(write))
    }

    pub fn add(&mut self, account: AccountId) {
        self.accounts.put(account, ());
    }

    pub fn record(&mut self, write: &Write<'_>, outcome: Outcome) {
        let key = (write.object_id, write.writer_id.account);
        if outcome == Outcome::Refused {
            self.rejected.put(key, write.time);
        } else if write.operation == Operation::Delete
            && let Some(rejected) = self.rejected.pop(&key)
            && write.time.since(rejected) < ANSWER_TIME
        {
            self.add(named_account(write));
        }
    }
}

fn named_account(write: &Write<'_>) -> AccountId {
    AccountId::named(write.writer.user(), write.writer.manager())
}
