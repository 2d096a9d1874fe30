//! A *burst* is one account's writes to many objects, each of which it writes only a few times, as
//! in an install or an upgrade.

use std::{cmp::Reverse, time::Duration};

use foldhash::HashMap;
use loopguard_core::{
    finding::Loop,
    time::{TEN_SECONDS, Time},
};
use serde::{Deserialize, Serialize};

use crate::analysis::tables::make_room;

/// A burst lasts while each slice of time has this many writes.
const SLICE: Duration = TEN_SECONDS;
const WRITES_PER_SLICE: u64 = 20;
/// The objects of the smallest burst. Installing one chart writes fewer.
const FEWEST_OBJECTS: u64 = 100;
/// A create, and an upgrade's three rewrites.
const WRITES_PER_OBJECT: u64 = 4;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Burst {
    pub user: String,
    pub first_seen: Time,
    pub last_seen: Time,
    pub writes: u64,
    pub objects: u64,
}

impl Burst {
    fn is_large(&self) -> bool {
        self.objects >= FEWEST_OBJECTS && self.writes <= self.objects * WRITES_PER_OBJECT
    }

    pub fn is_part_of(&self, found: &Loop) -> bool {
        found.first_seen <= self.last_seen
            && self.first_seen <= found.last_seen
            && found.object_count >= FEWEST_OBJECTS
            && found.users().contains(&&*self.user)
    }
}

/// One account's writes since it last slowed down, which may turn out to be a burst.
#[derive(Default)]
struct OpenBurst {
    burst: Burst,
    slice_start: Time,
    writes_in_slice: u64,
}

#[derive(Default)]
pub struct Bursts {
    candidates: HashMap<String, OpenBurst>,
    ended: Vec<Burst>,
}

impl Bursts {
    /// Takes a stored write. `user` last wrote the same object at `previous`.
    pub fn on_write(&mut self, user: &str, previous: Option<Time>, now: Time) {
        make_room(&mut self.candidates, 20_000, |it| it.burst.last_seen);
        let OpenBurst { burst, slice_start, writes_in_slice } =
            self.candidates.entry(user.into()).or_default();
        if now.since(*slice_start) >= SLICE {
            let goes_on =
                *writes_in_slice >= WRITES_PER_SLICE && now.since(burst.last_seen) < SLICE;
            *slice_start = now;
            *writes_in_slice = 0;
            if !goes_on {
                let next = Burst { user: user.into(), first_seen: now, ..Burst::default() };
                self.ended.extend(Some(std::mem::replace(burst, next)).filter(Burst::is_large));
            }
        }
        *writes_in_slice += 1;
        burst.writes += 1;
        burst.last_seen = now;
        if previous.is_none_or(|time| time < burst.first_seen) {
            burst.objects += 1;
        }
        if self.ended.len() == 2000 {
            self.ended.sort_by_key(|burst| Reverse(burst.writes));
            self.ended.truncate(1000);
        }
    }

    pub fn finish(self) -> impl Iterator<Item = Burst> {
        let open = self.candidates.into_values().map(|it| it.burst).filter(Burst::is_large);
        self.ended.into_iter().chain(open)
    }
}
