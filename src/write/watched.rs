//! What a watch's event tells of the write behind it. An event has the stored object and no user.

use super::{
    change::{Change, Effect},
    literal::Literal,
    managed::Owner,
    object::{Object, Outline},
    path::{Path, Section},
    request::{Operation, Part, Writer, WriterId},
    value::Keys,
    write::Write,
};
use crate::json::{Reader, Text};

/// The changes of one write whose owners are looked up. Each costs a pass over `managedFields`.
const CHANGES_LOOKED_UP: usize = 8;

impl<'a> Object<'a> {
    /// Reads a Secret that was sent as metadata only. `managedFields` lists its keys, and each key's
    /// manager stands in for its value. That shows a key as it comes, goes or changes hands.
    pub fn of_metadata(json: &'a str) -> Option<Self> {
        let object = Self::parse(json, "secrets", Part::Object)?;
        let mut data = Vec::new();
        for owner in object.owners() {
            let Some(keys) = owner.at(HIDDEN) else { continue };
            let manager = owner.manager().unwrap_or_default();
            let read = Reader::new(keys).map(|name, value| {
                let key = name.strip_prefix("f:").map(|key| Text(key.to_owned().into()));
                data.extend(key.map(|key| (key, manager.clone())));
                value.skip()
            });
            read.ok()?;
        }
        Some(object.with_data(data.into()))
    }

    pub fn managers(&self) -> impl Iterator<Item = Text<'a>> + use<'a> {
        self.owners().into_iter().filter_map(|owner| owner.manager())
    }

    /// The field manager of the `write` that left this object.
    ///
    /// A writer takes over each field that it sets. Whoever only removes fields leaves no trace.
    pub fn author_of(&self, write: &Write<'_>) -> Option<Text<'_>> {
        let is_removal = |change: &Change<'_>| {
            change.to.is_absent()
                || change.path().section.is_list() && change.effect == Effect::RemovesItems
        };
        let owners = match write.operation {
            Operation::Delete => Vec::new(),
            Operation::Create => self.owners(),
            Operation::Update => {
                let set = write.changes.iter().filter(|change| !is_removal(change));
                set.take(CHANGES_LOOKED_UP).filter_map(|it| self.setter(it.path())).collect()
            }
        };
        Owner::latest(owners)?.manager()
    }

    fn setter(&self, path: Path<'_>) -> Option<Owner<'_>> {
        self.owner(path).or_else(|| {
            Owner::latest(self.owners().into_iter().filter(|owner| owner.has_whole_parent(path)))
        })
    }
}

/// Stands for whichever keys have changed in a Secret whose data was not sent.
const HIDDEN: Path<'static> = Path { section: Section::Root, key: "data" };

impl<'a> Write<'a> {
    pub fn sign(&mut self, writer: Writer<'a>) {
        (self.writer, self.writer_id) = (writer, WriterId::of(writer));
    }

    /// Takes an update that was stored, and whose metadata shows no change, to have put a new value
    /// into the data.
    pub fn assume_hidden_change(&mut self, keys: &Keys) {
        if let [Some(old), Some(new)] = [self.old, self.new].map(|object| object?.version()) {
            // In quotes, they are no counter that rises.
            self.assume_change(HIDDEN, [&format!("'{old}'"), &format!("'{new}'")], keys);
        }
    }

    /// Adds a change whose values are made up.
    pub fn assume_change(&mut self, path: Path<'a>, values: [&str; 2], keys: &Keys) {
        let [from, to] = values.map(|text| Some(Literal::json(text, keys)));
        self.changes.push(Change::new(path.section, path.key.into(), from, to));
    }
}
