//! A WriteLoop on its way in to the core.

use super::model::Loop;
use crate::{
    change::{AccountId, Keys, ObjectId},
    detect::{AdoptedLoop, Decided},
    enforce::{Extent, Spared},
};

/// One WriteLoop, as the store reads it.
#[derive(Debug, Default)]
pub struct StoredLoop {
    /// Its name is the loop's name from here on.
    pub summary: Loop,
    /// Other names that the same loop has gone by.
    pub aliases: Vec<String>,
    pub decision: Option<Decided>,
    /// A leader has refreshed it lately.
    pub fresh: bool,
    /// An earlier leader wrote it, so it tells of things that this one has not seen.
    pub is_inherited: bool,
}

impl StoredLoop {
    /// How its loop is being limited, if it is.
    pub fn limit(&self) -> Option<Extent> {
        let extent = if self.summary.wide { Extent::WholeLoop } else { Extent::EachObject };
        (self.fresh && self.summary.held_since.is_some()).then_some(extent)
    }

    /// The accounts that have answered a rejection by deleting the object.
    pub fn deleters(&self) -> impl Iterator<Item = AccountId> {
        let sides = self.summary.sides.iter();
        let deleters = sides.filter(|side| side.spared == Some(Spared::Deletes));
        deleters.map(|side| AccountId::named(&side.user, None))
    }

    pub fn stored(&self, keys: &Keys) -> AdoptedLoop {
        let summary = &self.summary;
        let objects = summary.objects().known.into_iter();
        AdoptedLoop {
            name: summary.name.clone(),
            aliases: self.aliases.clone(),
            key: summary.key(),
            paths: summary.fields.clone(),
            objects: objects.map(|sample| ObjectId::named(sample.object(), keys)).collect(),
            is_active: summary.is_active() && self.fresh,
            per_minute: summary.pressure(),
            decision: self.decision.clone(),
        }
    }
}
