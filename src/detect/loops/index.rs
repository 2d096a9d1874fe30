//! Finds the loops that a key may match, without a pass over all of them.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::key::LoopKey;
use crate::{
    detect::{census::LoopId, shapes::Shape},
    write::{AccountId, FieldId},
};

/// Keys that match on different objects have a shape, a field and an account in common.
type Term = (Shape, Option<FieldId>, AccountId);

#[derive(Default)]
pub struct Index(HashMap<Term, SmallVec<[LoopId; 2]>>);

impl Index {
    /// The loops that share a term with `key`. One may come up more than once.
    pub fn near<'a>(&'a self, key: &'a LoopKey) -> impl Iterator<Item = LoopId> {
        terms(key).filter_map(|term| self.0.get(&term)).flatten().copied()
    }

    pub fn add(&mut self, id: LoopId, key: &LoopKey) {
        for term in terms(key) {
            let ids = self.0.entry(term).or_default();
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
    }

    pub fn remove(&mut self, id: LoopId, key: &LoopKey) {
        // The key may have had no field when it was first added.
        let bare = key.accounts().iter().map(|account| (key.shape(), None, *account));
        for term in terms(key).chain(bare) {
            let Some(ids) = self.0.get_mut(&term) else { continue };
            ids.retain(|other| *other != id);
            if ids.is_empty() {
                self.0.remove(&term);
            }
        }
    }
}

fn terms(key: &LoopKey) -> impl Iterator<Item = Term> {
    let fields =
        key.fields().iter().copied().map(Some).chain(key.fields().is_empty().then_some(None));
    fields.flat_map(move |field| {
        key.accounts().iter().map(move |&account| (key.shape(), field, account))
    })
}
