//! Which rows are of one loop, and which row each of this replica's findings belongs in.

use std::collections::{BTreeMap, BTreeSet};

use super::{resource::WriteLoop, rows::Rows};
use crate::{
    finding::{Loop, Row, State},
    time::Time,
};

#[derive(Default)]
pub struct Matching {
    /// What the guard is told: one row for each loop.
    pub known: Vec<Row>,
    /// The rows of loops that have a better one.
    pub duplicates: BTreeSet<String>,
    /// This replica's findings: by row, and those that have none.
    pub mine: BTreeMap<String, Loop>,
    pub homeless: Vec<Loop>,
    /// The findings' own names.
    pub names: BTreeSet<String>,
}

impl Matching {
    pub fn of(rows: &Rows, findings: Vec<Loop>, replica: &str, now: Time) -> Self {
        let mut matching = Self::default();
        let mut ranked: Vec<_> = rows.in_force().collect();
        ranked.sort_by_key(|(name, row)| (!row.is_steered(), row.created(), *name));
        for (name, row) in ranked {
            if row.status.is_some() || row.is_steered() {
                matching.add_row(for_guard(name, row, replica, now));
            }
        }
        findings.into_iter().for_each(|found| matching.add_finding(found, rows));
        matching
    }

    fn add_row(&mut self, row: Row) {
        let is_live = |row: &Row| row.fresh && row.summary.is_active();
        let original = self.known.iter_mut().find(|older| {
            is_live(&row) && is_live(older) && older.summary.is_same_as(&row.summary)
        });
        let Some(original) = original else { return self.known.push(row) };
        original.aliases.push(row.summary.name.clone());
        original.allow |= row.allow;
        original.keeper = original.keeper.take().or(row.keeper);
        self.duplicates.insert(row.summary.name);
    }

    fn add_finding(&mut self, found: Loop, rows: &Rows) {
        if !self.names.insert(found.name.clone()) {
            return;
        }
        let by_name =
            |row: &Row| row.summary.name == found.name || row.aliases.contains(&found.name);
        let by_content = || self.known.iter().position(|row| row.summary.is_same_as(&found));
        if let Some(at) = self.known.iter().position(by_name).or_else(by_content) {
            let row = &mut self.known[at];
            if found.is_active() {
                row.aliases.push(found.name.clone());
            }
            self.mine.entry(row.summary.name.clone()).or_insert(found);
        } else if rows.get(&found.name).is_some() {
            self.mine.insert(found.name.clone(), found);
        } else if !found.handshake && !found.sides.is_empty() {
            self.homeless.push(found);
        }
    }
}

/// A row with no status has only its name to say which loop its `spec` is for.
fn for_guard(name: &str, row: &WriteLoop, replica: &str, now: Time) -> Row {
    let blank = || Loop { state: State::Ended, ..Loop::default() };
    let others = row.all_entries().filter(|e| e.replica != replica && e.expires > now);
    let active = || others.clone().map(|entry| &entry.seen).filter(|seen| seen.is_active());
    Row {
        summary: Loop { name: name.into(), ..row.summary().cloned().unwrap_or_else(blank) },
        aliases: Vec::new(),
        allow: row.spec.allow,
        keeper: row.named_keeper(),
        has_peers: others.clone().next().is_some(),
        vetoed_elsewhere: active().any(|seen| seen.handshake),
        wide_elsewhere: active().any(|seen| seen.wide),
        held_elsewhere: active().flat_map(Loop::held_uids).map(Into::into).collect(),
        fresh: row.is_fresh(now),
    }
}
