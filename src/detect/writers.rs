//! The writers who overwrite others. A history keeps only their ids, and this has the rest.

use std::sync::Arc;

use lru::LruCache;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    policy::Settings,
    table::table,
    text::clipped,
    write::{AccountId, Write, Writer, WriterId},
};

/// More pods than overwrite another's value in one probe's time, in a large cluster.
const WRITERS: usize = 8192;

/// Longer than any account's or pod's name, and a bound on what a forged review can make us keep.
const MAX_NAME: usize = 512;

#[derive(Debug)]
pub struct Name {
    /// Empty where no one has authenticated the writer.
    pub user: Box<str>,
    /// The field manager, where that has to stand for the user.
    pub manager: Option<Box<str>>,
    pub pod: Option<Box<str>>,
}

impl Name {
    pub fn of(writer: Writer<'_>) -> Self {
        let kept = |name| clipped(name, MAX_NAME).into();
        let manager = if let Writer::Manager(name) = writer { Some(kept(name)) } else { None };
        Self { user: kept(writer.user()), manager, pod: writer.pod().map(kept) }
    }

    /// Its user, or where there is none, its field manager.
    pub fn account(&self) -> &str {
        self.manager.as_deref().unwrap_or(&self.user)
    }

    pub fn account_id(&self) -> AccountId {
        AccountId::named(&self.user, self.manager.as_deref())
    }
}

/// Why a side is not refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Spared {
    Person,
    SystemUser,
    RequiresKeeper,
    Rising,
    Deletes,
}

impl Spared {
    /// What spares the writer of `write`, whatever it changes.
    pub fn of(write: &Write<'_>, settings: &Settings<'_>) -> Option<Self> {
        match settings.refusable {
            false if write.writer.user().starts_with("system:") => Some(Self::SystemUser),
            false => Some(Self::Person),
            true if settings.require_keeper => Some(Self::RequiresKeeper),
            true => None,
        }
    }
}

#[derive(Clone)]
pub struct Known {
    pub name: Arc<Name>,
    /// How often it has gone against a value, on any object.
    pub overwrites: u8,
}

pub struct Writers(LruCache<WriterId, Known>);

impl Writers {
    pub fn new() -> Self {
        Self(table(WRITERS))
    }

    pub fn get(&self, id: WriterId) -> Option<&Known> {
        self.0.peek(&id)
    }

    pub fn on_overwrite(&mut self, write: &Write<'_>) {
        let new = || Known { name: Name::of(write.writer).into(), overwrites: 0 };
        let known = self.0.get_or_insert_mut(write.writer_id, new);
        known.overwrites = known.overwrites.saturating_add(1);
    }
}
