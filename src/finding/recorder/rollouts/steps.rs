//! What the writes to one object do, as a step of a chain.

use crate::{
    finding::{chain::Step, difference::Difference, origin::Origin, side::Party},
    write::{Change, ObjectRef, Operation, Path, Write, Writer},
};

/// How many of each a step lists. They bound the size of a WriteLoop.
const MAX_WRITERS: usize = 3;
const MAX_FIELDS: usize = 4;

/// What is known of a write beside its changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sight {
    /// Its source does not show what it changes.
    Hidden,
    /// It undoes another writer, in a fight.
    Fights,
    /// It undoes its own writer.
    GoesBack,
    Plain,
}

pub fn party(writer: Writer<'_>) -> Party {
    let manager = if let Writer::Manager(name) = writer { Some(name.into()) } else { None };
    Party { user: writer.user().into(), manager, ..Party::default() }
}

impl Step {
    pub(super) fn blank(object: ObjectRef<'_>) -> Self {
        let (writers, fields, difference, rivals) = Default::default();
        Self { object: object.into(), writers, fields, difference, rivals }
    }

    /// Takes in a write, of which these `changes` matter. A write like the last allocates nothing.
    pub(super) fn on_write<'c>(
        &mut self,
        write: &Write<'_>,
        changes: impl Iterator<Item = &'c Change<'c>> + Clone,
        sight: Sight,
    ) {
        let writer = write.writer;
        let is_known = |known: &Party| match writer {
            Writer::Manager(name) => known.manager.as_deref() == Some(name),
            _ => known.user == writer.user() && known.manager.is_none(),
        };
        if !self.writers.iter().any(is_known) {
            self.writers.drain(..self.writers.len().saturating_sub(MAX_WRITERS - 1));
            self.writers.push(party(writer));
        }
        let paths = changes.clone().take(MAX_FIELDS).map(Change::path);
        let is_as_before = paths.clone().count() == self.fields.len()
            && paths.clone().zip(&self.fields).all(|(path, field)| path == Path::parse(field));
        if !is_as_before {
            self.fields = paths.map(|path| path.to_string()).collect();
        }
        let goes_back = matches!(sight, Sight::Fights | Sight::GoesBack);
        let differences = changes.map(|change| Difference::of_change(change, goes_back));
        let difference = match sight {
            _ if write.operation == Operation::Create => Some(Difference::Recreated),
            Sight::Hidden => None,
            _ => differences.min().or(Some(Difference::Unchanged)),
        };
        if self.difference() != difference {
            self.difference = difference.map(|difference| difference.to_string());
        }
    }

    /// Notes the origins that `write` swaps for others of their kind.
    pub(super) fn read_rivals(&mut self, write: &Write<'_>) {
        let Some((old, new)) = write.old.zip(write.new) else { return };
        let [old, new] = [old, new]
            .map(|object| object.origins().into_iter().map(Into::into).collect::<Vec<Origin>>());
        let gone = old.iter().find(|origin| !new.contains(origin));
        let come = new.iter().find(|origin| !old.contains(origin));
        self.rivals = gone.zip(come).map(|(a, b)| vec![a.clone(), b.clone()]).unwrap_or_default();
        self.rivals.sort_by_key(ToString::to_string);
    }
}
