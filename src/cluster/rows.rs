//! The leader's copy of the WriteLoops.

use std::collections::BTreeMap;

use kube::ResourceExt;

use super::resource::{PAUSED, WriteLoop};

/// `None` until the first list has arrived, and while there is no such kind.
#[derive(Default)]
pub struct Rows(Option<BTreeMap<String, WriteLoop>>);

impl Rows {
    pub fn listed(&mut self, rows: impl IntoIterator<Item = WriteLoop>) {
        self.0 = Some(rows.into_iter().map(|row| (row.name_any(), row)).collect());
    }

    pub fn applied(&mut self, row: WriteLoop) {
        if let Some(rows) = &mut self.0 {
            rows.insert(row.name_any(), row);
        }
    }

    pub fn deleted(&mut self, name: &str) {
        if let Some(rows) = &mut self.0 {
            rows.remove(name);
        }
    }

    /// The API server says that there is no such kind.
    pub fn definition_removed(&mut self) {
        self.0 = None;
    }

    pub fn is_listed(&self) -> bool {
        self.0.is_some()
    }

    pub fn get(&self, name: &str) -> Option<&WriteLoop> {
        self.0.as_ref()?.get(name)
    }

    /// All but the pause.
    pub fn loops(&self) -> impl Iterator<Item = (&String, &WriteLoop)> {
        self.0.iter().flatten().filter(|(name, _)| *name != PAUSED)
    }
}
