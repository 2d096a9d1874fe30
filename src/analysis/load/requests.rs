//! The tally of load: requests and bytes, by account, verb, resource and result.

use std::{cmp::Reverse, rc::Rc};

use foldhash::HashMap;
use loopguard_core::change::Keys;
use serde::{Deserialize, Serialize};

use crate::{
    analysis::tables::{Names, make_room},
    source::Verb,
};

/// The rows that are kept at a time. A cluster of 5,000 nodes has about ten for each.
const MAX_ROWS: usize = 50_000;

/// The user of requests that no sample has tied to an account.
pub const UNKNOWN: &str = "unknown";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Requests {
    pub user: Rc<str>,
    pub verb: Verb,
    pub resource: Rc<str>,
    /// The HTTP status. It is zero if the log has no answer.
    pub code: u16,
    pub requests: u64,
    /// The size of what was written or read, as far as the source shows it.
    pub bytes: u64,
    /// The account is an estimate from samples.
    pub estimated: bool,
}

impl Requests {
    /// Orders rows from the busiest down.
    pub fn rank(&self) -> impl Ord + use<> {
        (Reverse(self.requests), self.user.clone(), self.verb, self.resource.clone(), self.code)
    }

    pub fn succeeded(&self) -> bool {
        (200..300).contains(&self.code)
    }
}

#[derive(Default)]
pub struct Tally {
    keys: Keys,
    names: Names,
    rows: HashMap<u64, Requests>,
    /// All requests, with the dry runs, which have no row.
    pub total: u64,
}

impl Tally {
    /// Counts one request.
    pub fn add(&mut self, user: &str, verb: Verb, resource: &str, code: u16, bytes: u64) {
        make_room(&mut self.rows, MAX_ROWS, |row| row.requests);
        let row =
            self.rows.entry(self.keys.long((user, verb, resource, code))).or_insert_with(|| {
                Requests {
                    user: self.names.get(user),
                    verb,
                    resource: self.names.get(resource),
                    code,
                    requests: 0,
                    bytes: 0,
                    estimated: false,
                }
            });
        row.requests += 1;
        row.bytes += bytes;
        self.total += 1;
    }

    pub fn rows(&self) -> impl Iterator<Item = &Requests> + Clone {
        self.rows.values()
    }
}
