//! Lets an undo through if it also changes something else, such as a password.

use std::time::Duration;

use lru::LruCache;

use super::ruling::{Fight, Ruling, Why};
use crate::{
    table::table,
    time::{TEN_SECONDS, Time},
    write::{FieldSet, ObjectId, WriterId},
};

/// How often each writer gets a pass on each object. This bounds what a wrong rejection can cost,
/// so it is not a setting.
const INTERVAL: Duration = TEN_SECONDS;

/// Only writers whose undos carry other changes take a place.
const CAPACITY: usize = 25_000;

pub struct Passes(LruCache<(ObjectId, WriterId), Pass>);

#[derive(Clone, Copy, Default)]
struct Pass {
    last_used: Option<Time>,
    /// The other fields that the writer changed in each of its last two rounds.
    rounds: [FieldSet; 2],
}

impl Passes {
    pub fn new() -> Self {
        Self(table(CAPACITY))
    }

    fn get(&self, Fight { write, .. }: Fight<'_>) -> Pass {
        self.0.peek(&(write.object_id, write.writer_id)).copied().unwrap_or_default()
    }

    pub fn is_due(&self, fight: Fight<'_>) -> bool {
        self.get(fight).last_used.is_none_or(|last| fight.write.time.since(last) >= INTERVAL)
    }

    /// Whether the undo changes a field that is no part of the fight. A field that its writer
    /// changes in every round is part of it, as a certificate that is issued anew each time is.
    pub fn changes_an_unusual_field(&self, fight: Fight<'_>) -> bool {
        let [last, before_last] = self.get(fight).rounds;
        fight.undo.lead.changes_more && !last.common(before_last).includes(fight.undo.other_fields)
    }

    pub fn record(&mut self, fight: Fight<'_>, ruling: Ruling) {
        let Fight { write, undo, .. } = fight;
        let key = (write.object_id, write.writer_id);
        let is_used = ruling == Ruling::Allow(Why::OtherChange);
        if !is_used && undo.other_fields.is_empty() && !self.0.contains(&key) {
            return;
        }
        let pass = self.0.get_or_insert_mut(key, Pass::default);
        if is_used {
            pass.last_used = Some(write.time);
        }
        let starts_a_round = undo.lead.stood.is_some();
        if starts_a_round {
            pass.rounds = [undo.other_fields, pass.rounds[0]];
        }
    }
}
