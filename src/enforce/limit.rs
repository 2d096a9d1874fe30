//! Write limits, which the policy sets for an object or an account, loop or not.

use lru::LruCache;

use super::ruling::Limit;
use crate::{
    meter::Pace,
    policy::WriteLimit,
    table::table,
    write::{Keys, ObjectId, Write},
};

/// Objects and accounts whose pace is kept. A pace matters for about a second after its last
/// write, so far fewer are in use at one time.
const OBJECTS: usize = 20_000;
const ACCOUNTS: usize = 4096;

pub struct Limits {
    keys: Keys,
    objects: LruCache<ObjectId, Pace>,
    accounts: LruCache<u64, Pace>,
}

impl Limits {
    pub fn new(keys: Keys) -> Self {
        Self { keys, objects: table(OBJECTS), accounts: table(ACCOUNTS) }
    }

    /// The limit that `write` would go over.
    pub fn exceeded(&self, write: &Write<'_>, limit: WriteLimit) -> Option<Limit> {
        let is_over =
            |pace: Option<&Pace>, rate| pace.is_some_and(|p| !p.has_room(rate, write.time));
        let [per_object, per_account] = limit.rates();
        let object = per_object.filter(|&rate| is_over(self.objects.peek(&write.object_id), rate));
        let account =
            per_account.filter(|&rate| is_over(self.accounts.peek(&self.account(write)), rate));
        object.map(Limit::PerObject).or(account.map(Limit::PerAccount))
    }

    pub fn spend(&mut self, write: &Write<'_>, limit: WriteLimit) {
        let [per_object, per_account] = limit.rates();
        if let Some(rate) = per_object {
            self.objects.get_or_insert_mut(write.object_id, Pace::default).spend(rate, write.time);
        }
        if let Some(rate) = per_account {
            self.accounts
                .get_or_insert_mut(self.account(write), Pace::default)
                .spend(rate, write.time);
        }
    }

    /// The key includes the account's uid, so a forged review cannot spend a real account's limit.
    fn account(&self, write: &Write<'_>) -> u64 {
        self.keys.long((write.writer.user(), write.writer.uid()))
    }
}
