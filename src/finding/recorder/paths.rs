//! The paths that a loop's writes change. An object's history follows only three of them.

use crate::{
    detect::MAX_FIELDS,
    finding::model::MAX_OTHER_FIELDS,
    write::{Path, Section, Write},
};

const MAX_PATHS: usize = MAX_OTHER_FIELDS + MAX_FIELDS;

/// A path that changes in fewer than one of this many writes is no part of the loop. It belongs to
/// other work, such as a certificate's renewal.
const RAREST: u64 = 5;

#[derive(Default)]
pub struct ChangedPaths {
    paths: Vec<Changed>,
    writes: u64,
}

struct Changed {
    section: Section,
    key: Box<str>,
    changes: u64,
}

impl Changed {
    fn path(&self) -> Path<'_> {
        Path { section: self.section, key: &self.key }
    }

    fn is_repeated(&self, writes: u64) -> bool {
        self.changes > 1 && self.changes * RAREST >= writes
    }
}

impl ChangedPaths {
    /// Those that the writes keep changing.
    pub fn repeated(&self) -> impl Iterator<Item = Path<'_>> {
        self.paths.iter().filter(|changed| changed.is_repeated(self.writes)).map(Changed::path)
    }

    pub fn on_write(&mut self, write: &Write<'_>) {
        self.writes += 1;
        for path in write.guarded().take(MAX_PATHS).map(|(_, change)| change.path()) {
            if let Some(known) = self.paths.iter_mut().find(|known| known.path() == path) {
                known.changes += 1;
                continue;
            }
            if self.paths.len() == MAX_PATHS {
                let rare = self.paths.iter().position(|known| !known.is_repeated(self.writes));
                let Some(oldest) = rare else { return };
                self.paths.remove(oldest);
            }
            self.paths.push(Changed { section: path.section, key: path.key.into(), changes: 1 });
        }
    }
}
