//! Every written object with its writers, so that a loop that fits no rule is still in sight.

use std::{cmp::Reverse, collections::BTreeMap, rc::Rc};

use derive_more::AddAssign;
use foldhash::HashMap;
use itertools::Itertools;
use loopguard_core::{
    change::{Keys, Operation, Request, Subresource},
    finding::{MAX_SIDES, Sample},
    time::Time,
};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{
    failures::{ObjectFailures, UserFailures},
    requests::Tally,
};
use crate::analysis::tables::{Names, make_room};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BusyObject {
    #[serde(flatten)]
    pub object: Sample,
    pub writes: u64,
    pub failed_writes: u64,
    pub first_seen: Time,
    pub last_seen: Time,
    /// The policy exempts all of its writes, as it does a Lease's.
    pub exempt: bool,
    /// The writes that the policy does not exempt.
    #[serde(skip)]
    pub guarded_writes: u64,
    /// The busiest first.
    pub writers: Vec<ObjectWriter>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectWriter {
    pub user: String,
    /// It stands for a user who is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manager: Option<String>,
    pub writes: u64,
    pub failed_writes: u64,
}

impl BusyObject {
    /// Orders objects from the busiest down. Routine would otherwise fill the list.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.exempt, Reverse(self.writes + self.failed_writes), self.object.clone())
    }
}

/// So many writes that were stored, and that failed.
#[derive(Clone, Copy, Default, AddAssign)]
pub struct WriteCounts {
    pub stored: u64,
    pub failed: u64,
}

impl WriteCounts {
    fn total(self) -> u64 {
        self.stored + self.failed
    }
}

/// One writer's requests to an object, or to one of its subresources.
#[derive(Default)]
pub struct WriterCounts {
    user: Rc<str>,
    subresource: Subresource,
    /// The policy has exempted all of them.
    pub is_exempt: bool,
    writes: WriteCounts,
    /// When its write before the latest was stored, and when the latest was.
    pub stored: [Option<Time>; 2],
    pub failures: ObjectFailures,
    /// The last webhook that changed its updates, as JSON, and how many were changed.
    pub mutations: Option<Box<(Rc<str>, u64)>>,
}

#[derive(Default)]
pub struct WrittenObject {
    pub object: Sample,
    writes: WriteCounts,
    first: Time,
    last: Time,
    pub created: Option<Time>,
    /// The version that its last write left.
    pub version: Option<u64>,
    pub shares: SmallVec<[WriterCounts; 2]>,
}

impl WrittenObject {
    fn is_exempt(&self) -> bool {
        !self.shares.is_empty() && self.shares.iter().all(|share| share.is_exempt)
    }

    fn guarded_writes(&self) -> u64 {
        self.shares.iter().filter(|share| !share.is_exempt).map(|share| share.writes.stored).sum()
    }
}

/// The objects that are counted at a time. Past it, the less busy half start again from zero.
const MAX_OBJECTS: usize = 50_000;

#[derive(Default)]
pub struct WrittenObjects {
    keys: Keys,
    entries: HashMap<u64, Box<WrittenObject>>,
    names: Names,
}

impl WrittenObjects {
    /// Counts `writes`, and gives their object with the place of their writer among its shares.
    /// `is_exempt` is asked about a writer's first.
    pub fn count(
        &mut self,
        request: &Request<'_>,
        writes: WriteCounts,
        now: Time,
        is_exempt: impl FnOnce() -> bool,
    ) -> (&mut WrittenObject, usize) {
        let Request { operation, object, subresource, writer, .. } = *request;
        make_room(&mut self.entries, MAX_OBJECTS, |entry| (entry.writes.total(), entry.last));
        let entry = self.entries.entry(object.name_key(&self.keys)).or_insert_with(|| {
            Box::new(WrittenObject {
                object: object.into(),
                first: now,
                ..WrittenObject::default()
            })
        });
        entry.writes += writes;
        entry.last = now;

        let shares = &mut entry.shares;
        let known = shares
            .iter()
            .position(|it| it.subresource == subresource && *it.user == *writer.user());
        let at = known.unwrap_or_else(|| {
            if shares.len() == MAX_SIDES {
                shares.sort_by_key(|share| Reverse(share.writes.total()));
                shares.pop();
            }
            shares.push(WriterCounts {
                user: self.names.get(writer.user()),
                subresource,
                is_exempt: is_exempt(),
                ..WriterCounts::default()
            });
            shares.len() - 1
        });
        shares[at].writes += writes;
        if writes.stored > 0 {
            shares[at].stored = [shares[at].stored[1], Some(now)];
            if operation == Operation::Create {
                entry.created = Some(now);
            }
        }
        (entry, at)
    }

    /// The `count` that rank first.
    pub fn objects(&self, count: usize) -> Vec<BusyObject> {
        // A collection has no name, and nor has an object whose name the API server generates.
        let named = self.entries.values().filter(|entry| !entry.object.name.is_empty());
        let ranked = named.k_smallest_by_key(count, |&entry| {
            (entry.is_exempt(), Reverse(entry.writes.total()), &entry.object)
        });
        let busy = |entry: &WrittenObject| BusyObject {
            object: entry.object.clone(),
            writes: entry.writes.stored,
            failed_writes: entry.writes.failed,
            first_seen: entry.first,
            last_seen: entry.last,
            exempt: entry.is_exempt(),
            guarded_writes: entry.guarded_writes(),
            writers: writers(entry.shares.iter().map(|share| (&*share.user, share.writes))),
        };
        ranked.map(|entry| busy(entry)).collect()
    }

    pub(super) fn mutations(&self, user: &str, object: &Sample) -> Option<&(Rc<str>, u64)> {
        let entry = self.entries.get(&object.object().name_key(&self.keys))?;
        entry.shares.iter().filter(|it| *it.user == *user).find_map(|it| it.mutations.as_deref())
    }

    /// By user and object.
    pub(super) fn failures(&self) -> Vec<UserFailures<'_>> {
        let mut rows = Vec::new();
        for entry in self.entries.values() {
            let shares = entry.shares.iter().filter(|share| !share.failures.is_empty());
            rows.extend(shares.map(|share| (&*share.user, &entry.object, &share.failures)));
        }
        rows.sort_by_key(|(user, object, _)| (*user, *object));
        rows
    }
}

/// Adds up each user's writes, and puts the busiest first.
fn writers<'a>(all: impl Iterator<Item = (&'a str, WriteCounts)>) -> Vec<ObjectWriter> {
    let mut by_user = BTreeMap::<_, WriteCounts>::new();
    for (user, writes) in all {
        *by_user.entry(user).or_default() += writes;
    }
    let ranked = by_user.into_iter().sorted_by_key(|(_, writes)| Reverse(writes.total()));
    let writers = ranked.map(|(user, writes)| ObjectWriter {
        user: user.into(),
        manager: None,
        writes: writes.stored,
        failed_writes: writes.failed,
    });
    writers.collect()
}

/// Each account that has stored a write, from the tally of all requests.
pub fn accounts(tally: &Tally) -> impl Iterator<Item = ObjectWriter> {
    let mut writers = BTreeMap::<_, ObjectWriter>::new();
    for row in tally.rows().filter(|row| row.verb.is_write()) {
        let writer = writers.entry(&row.user).or_default();
        if row.succeeded() {
            writer.writes += row.requests;
        } else if row.code >= 400 {
            writer.failed_writes += row.requests;
        }
    }
    let stored = writers.into_iter().filter(|(_, writer)| writer.writes > 0);
    stored.map(|(user, writer)| ObjectWriter { user: user.to_string(), ..writer })
}
