//! The objects and the accounts with the most writes, loop or not.
//!
//! Objects are picked as writes arrive, so that listing them takes no pass over the table of
//! objects.

use std::{cmp::Reverse, time::Duration};

use foldhash::HashMap;
use itertools::Itertools;

use crate::{
    change::{AccountId, ObjectId, Write, service_account},
    detect::{Histories, Name},
    finding::{
        sample::Sample,
        top::{ObjectRate, Top, WriterRate},
    },
    meter::Meter,
    table::Lru,
    time::{SECOND, Time},
};

/// More objects than are ever listed, so that the list stays right as ranks change.
const KEPT: usize = 256;

/// How often they are ranked, unless newcomers have taken all the room.
const INTERVAL: Duration = SECOND.saturating_mul(5);

/// Updates in the last minute, and in the last ten.
type Rank = [u32; 2];

/// One account's updates of one object.
pub struct Usage<'a> {
    pub object: &'a Sample,
    pub account: AccountId,
    pub counts: Rank,
}

#[derive(Default)]
pub struct Busiest {
    names: HashMap<ObjectId, Sample>,
    /// The rank that a newcomer must beat.
    floor: Rank,
    ranked: Time,
}

impl Busiest {
    /// Until the next ranking, there is room for as many newcomers as are kept.
    pub fn on_update(&mut self, write: &Write<'_>, rank: Rank) {
        if rank > self.floor && self.names.len() < 2 * KEPT {
            self.names.entry(write.object_id).or_insert_with(|| write.object.into());
        }
    }

    /// Keeps the objects that rank highest now.
    pub fn tick(&mut self, objects: &Histories, now: Time) {
        if self.names.len() < KEPT {
            self.floor = Rank::default();
            return;
        }
        if self.names.len() < 2 * KEPT && now.since(self.ranked) < INTERVAL {
            return;
        }
        self.ranked = now;
        let rank = |id| objects.get(id)?.usage(now).map(|(_, counts)| counts).max();
        let mut ranked: Vec<_> = self.names.keys().map(|&id| (rank(id), id)).collect();
        ranked.sort_unstable_by_key(|(rank, _)| Reverse(*rank));
        self.floor = ranked[KEPT - 1].0.unwrap_or_default();
        ranked[KEPT..].iter().for_each(|(_, id)| drop(self.names.remove(id)));
    }

    pub fn usage<'a>(
        &'a self,
        objects: &'a Histories,
        now: Time,
    ) -> impl Iterator<Item = Usage<'a>> {
        let known = self.names.iter().filter_map(|(id, name)| Some((name, objects.get(*id)?)));
        known.flat_map(move |(object, history)| {
            let recent = history.usage(now).filter(|(_, counts)| *counts != Rank::default());
            recent.map(move |(account, counts)| Usage { object, account, counts })
        })
    }
}

/// More accounts than write at one time in a large cluster.
const ACCOUNTS: usize = 4096;

/// Rows of each table of `top`: more than fit a screen.
const LISTED: usize = 100;

/// Accounts in metrics, where each is a label value.
const LABELLED: usize = 20;

#[derive(Default)]
struct Account {
    user: Box<str>,
    rate: Meter,
    writes: u64,
    undos: u64,
}

#[derive(Default)]
pub struct Accounts(Lru<AccountId, Account, ACCOUNTS>);

impl Accounts {
    pub fn on_write(&mut self, write: &Write<'_>, is_undo: bool) {
        let new = || Account { user: Name::of(write.writer).user, ..Account::default() };
        let account = self.0.get_or_insert_mut(write.writer_id.account, new);
        account.rate.add(write.time);
        account.writes += 1;
        if is_undo {
            account.undos += 1;
        }
    }

    pub fn top(&self, mut usage: Vec<Usage<'_>>, now: Time) -> Top {
        usage.sort_unstable_by_key(|usage| (Reverse(usage.counts), usage.object, usage.account));
        let objects =
            usage.into_iter().take(LISTED).map(|Usage { object, account, counts }| ObjectRate {
                resource: object.resource.clone(),
                namespace: object.namespace.clone(),
                name: object.name.clone(),
                user: self.0.peek(&account).map_or("(forgotten)", |account| &account.user).into(),
                last_minute: counts[0],
                last_ten_minutes: counts[1],
            });
        Top { objects: objects.collect(), writers: self.busiest(LISTED, |_| true, now) }
    }

    /// Each name once: an account that was made again, or a forged one, has another uid.
    pub fn busiest_service_accounts(&self, now: Time) -> Vec<WriterRate> {
        let all = self.busiest(LABELLED, |user| service_account(user).is_some(), now);
        all.into_iter().unique_by(|rate| rate.user.clone()).collect()
    }

    /// The `count` accounts that write most, of those that are `wanted`.
    fn busiest(&self, count: usize, wanted: impl Fn(&str) -> bool, now: Time) -> Vec<WriterRate> {
        let accounts = self.0.iter().filter(|(_, account)| wanted(&account.user));
        let accounts = accounts.map(|(_, account)| (account.rate.per_minute(now), account));
        let busiest = accounts.sorted_by(|a, b| b.0.total_cmp(&a.0)).take(count);
        let rates = busiest.map(|(writes_per_minute, account)| WriterRate {
            user: (*account.user).into(),
            writes_per_minute,
            writes: account.writes,
            undos: account.undos,
        });
        rates.collect()
    }
}
