//! One replica's copy of the WriteLoops, and of the decisions that have vanished from them.
//!
//! A decision is a pause, an `allow` or a keeper. Deleting the CRD deletes each row just as
//! `resume` deletes `paused`, so a decision stays in force until it is known which it was.

use std::{collections::BTreeMap, sync::Arc};

use kube::ResourceExt;

use super::resource::{PAUSED, WriteLoop};

/// Why a decision's row is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Someone deleted the row.
    Withdrawn,
    /// It went with the CRD, and is put back when the CRD is.
    Lost,
}

#[derive(Default)]
pub struct Rows {
    is_listed: bool,
    stored: BTreeMap<String, Arc<WriteLoop>>,
    /// Decisions whose fate is not known yet.
    in_doubt: BTreeMap<String, Arc<WriteLoop>>,
    /// Decisions that went with the CRD, until their rows are whole again.
    lost: BTreeMap<String, Arc<WriteLoop>>,
}

impl Rows {
    pub fn listed(&mut self, rows: impl IntoIterator<Item = Arc<WriteLoop>>) {
        self.is_listed = true;
        self.clear();
        rows.into_iter().for_each(|row| self.applied(row));
    }

    pub fn applied(&mut self, row: Arc<WriteLoop>) {
        let name = row.name_any();
        self.in_doubt.remove(&name);
        // A row is created without its status, which says what loop the decision is about.
        let awaits_status =
            |lost: &Arc<WriteLoop>| row.is_steered() && row.status.is_none() && lost.is_legible();
        if !self.lost.get(&name).is_some_and(awaits_status) {
            self.lost.remove(&name);
        }
        self.stored.insert(name, row);
    }

    pub fn deleted(&mut self, name: &str) {
        if let Some(row) = self.stored.remove(name).filter(|row| row.is_decision()) {
            self.lost.remove(name);
            self.in_doubt.insert(name.into(), row);
        }
    }

    /// The API server says that there is no such kind.
    pub fn definition_removed(&mut self) {
        self.clear();
        self.lost.append(&mut self.in_doubt);
    }

    fn clear(&mut self) {
        let stored = std::mem::take(&mut self.stored);
        self.in_doubt.extend(stored.into_iter().filter(|(_, row)| row.is_decision()));
    }

    /// The names of the decisions that wait for [`Self::settle`].
    pub fn in_doubt(&self) -> Vec<String> {
        self.in_doubt.keys().cloned().collect()
    }

    pub fn settle(&mut self, names: &[String], fate: Fate) {
        for (name, row) in names.iter().filter_map(|name| self.in_doubt.remove_entry(name)) {
            match fate {
                Fate::Withdrawn => self.lost.remove(&name),
                Fate::Lost => self.lost.insert(name, row),
            };
        }
    }

    /// Whether the first list has arrived.
    pub fn is_listed(&self) -> bool {
        self.is_listed
    }

    pub fn is_paused(&self) -> bool {
        [&self.stored, &self.in_doubt, &self.lost].iter().any(|rows| rows.contains_key(PAUSED))
    }

    pub fn get(&self, name: &str) -> Option<&WriteLoop> {
        self.stored.get(name).map(Arc::as_ref)
    }

    /// The loops' rows that the cluster has.
    pub fn loops(&self) -> impl Iterator<Item = (&String, &WriteLoop)> {
        without_pause(self.stored.iter())
    }

    /// The loops' rows that judging goes by: those, and the decisions that have vanished.
    pub fn in_force(&self) -> impl Iterator<Item = (&String, &WriteLoop)> {
        // Of two rows with one name, the later one here holds.
        let all: BTreeMap<_, _> =
            self.lost.iter().chain(&self.in_doubt).chain(&self.stored).collect();
        without_pause(all.into_iter())
    }

    /// The next write for each lost decision: a new row, and then that row with its old status.
    pub fn to_restore(&self) -> impl Iterator<Item = WriteLoop> {
        let lost = self.lost.iter().filter(|(name, _)| !self.in_doubt.contains_key(*name));
        lost.map(|(name, lost)| match self.get(name) {
            None => WriteLoop::new(name, lost.spec.clone()),
            Some(row) => WriteLoop { status: lost.status.clone(), ..row.clone() },
        })
    }
}

fn without_pause<'a>(
    rows: impl Iterator<Item = (&'a String, &'a Arc<WriteLoop>)>,
) -> impl Iterator<Item = (&'a String, &'a WriteLoop)> {
    rows.filter(|(name, _)| *name != PAUSED).map(|(name, row)| (name, &**row))
}
