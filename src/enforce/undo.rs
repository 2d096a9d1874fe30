//! A write against the keeper, as holds need to know it.

use crate::{
    detect::{Keeper, Loop, Observation, Reading, Sequence, Shape, Side, SideId},
    policy::{Settings, Thresholds},
    time::Time,
    write::{Change, ObjectId, Section, Write},
};

#[derive(Clone, Copy)]
pub struct Undo<'a> {
    pub object: ObjectId,
    pub side: SideId,
    pub time: Time,
    pub thresholds: &'a Thresholds,
    /// A hash of what it changes.
    pub content: u32,
    /// It is another try at a turn that has been counted.
    pub is_retry: bool,
    /// It brings news of a kind that a hold lets through.
    pub has_news: bool,
    /// Someone has named the keeper, which is their word that this is a fight.
    pub is_named: bool,
    /// Its loop is held however slow it is.
    pub at_any_rate: bool,
    /// Its loop may be honest work at speed: a side carries news, or one writer is on both sides.
    pub is_doubtful: bool,
    /// Its own side carries news.
    pub side_has_news: bool,
}

impl<'a> Undo<'a> {
    /// `lead` is the change of `write` that puts `side` against `keeper` in the loop.
    pub fn new(
        write: &Write<'_>,
        seen: &Observation,
        lead: &Reading,
        (found, side, keeper): (&Loop, &Side, Keeper),
        settings: &'a Settings<'_>,
    ) -> Self {
        let is_named = keeper.basis.is_named();
        // With a named keeper, a new value in the contested field is just one more undo, and new
        // labels and annotations are taken for stamps.
        let is_other_work = |change: &Change<'_>| {
            !found.has_field(change.field)
                && !matches!(change.path().section, Section::Labels | Section::Annotations)
        };
        Self {
            object: write.object_id,
            side: side.id(),
            time: write.time,
            thresholds: &settings.thresholds,
            content: write.content,
            is_retry: lead.sequence == Sequence::Retry,
            has_news: seen.news(write).any(|change| !is_named || is_other_work(change)),
            is_named,
            at_any_rate: is_named && settings.is_other_kind,
            is_doubtful: found.shape() == Shape::SelfFight || found.carries_news(),
            side_has_news: side.conduct().carries_news,
        }
    }
}
