//! What one change means on one field, given the changes before it.
//!
//! A [`History`] is all that is remembered of one object. It has a track for each of a few fields,
//! and a track has that field's last few moves.

mod moves;
#[cfg(test)]
mod tests;
mod track;

use std::{cmp::Reverse, time::Duration};

use smallvec::SmallVec;

use self::{moves::SmallLru, track::Priority};
pub use self::{
    moves::{Attempt, LastMoves},
    track::{Meaning, Reading, Track},
};
use super::shapes::{Linked, LoopId, Membership, NO_OPS_FOR_A_CHANGE, NO_OPS_ON_ONE_OBJECT};
use crate::{
    change::{AccountId, FieldId, Subresource, Version, Write},
    meter::{Streak, Window},
    time::{MINUTE, SECOND, Stamp, TEN_MINUTES, TEN_SECONDS, Time},
};

// How many of each a history has. With these, a full table takes about 100 MiB.
const TRACKS: usize = 3;
const WRITERS: usize = 4;
const LINKS: usize = 3;

/// How long a write can lag behind one that built on a later version. After that, a lower version
/// means that etcd was restored from a backup.
const LONGEST_RACE: Duration = SECOND.saturating_mul(2);

/// An object has rested if it was not written for this long, and for so many times its pause
/// before.
const REST: Duration = SECOND.saturating_mul(2);
const PAUSES_OF_A_REST: u32 = 3;

pub type Readings = SmallVec<[Reading; TRACKS]>;

/// Where a write stands among the others to its object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Progress {
    #[default]
    New,
    /// Another write on the same version has been let through. At most one of them is stored.
    Contends,
    /// A write has built on a later version, so this one cannot be stored.
    Overtaken,
}

#[derive(Default)]
pub struct History {
    last: Time,
    before_last: Stamp,
    /// The version that the last change built on, and whether one on it has been let through.
    version: Option<Version>,
    is_version_taken: bool,
    tracks: SmallLru<Track, TRACKS>,
    writers: SmallLru<AccountUpdates, WRITERS>,
    links: SmallLru<Membership, LINKS>,
    /// The updates that undo nothing: how long they have kept up their rate, and the latest.
    rewrites: (Streak, Window),
    no_ops: Option<NoOps>,
}

/// One account's recent updates of the object.
#[derive(Default)]
struct AccountUpdates {
    account: AccountId,
    minute: Window,
    ten_minutes: Window,
}

impl AccountUpdates {
    fn counts(&self, now: Stamp) -> [u32; 2] {
        [self.minute.count(MINUTE, now), self.ten_minutes.count(TEN_MINUTES, now)]
    }
}

impl History {
    pub fn new(now: Time) -> Self {
        Self { last: now, before_last: now.stamp(), ..Self::default() }
    }

    fn has_rested(&self, now: Time) -> bool {
        let pause_before = self.last.stamp().since(self.before_last);
        now.since(self.last) >= REST.max(pause_before * PAUSES_OF_A_REST)
    }

    /// When the object was last written.
    pub fn last(&self) -> Time {
        self.last
    }

    /// The time since an undo was last tried in any of its fights.
    pub fn since_undo(&self, now: Time) -> Duration {
        let fought = self.tracks.iter().filter(|track| track.undos.count > 0);
        fought.map(|track| track.since_undo(now.stamp())).min().unwrap_or_default()
    }

    /// Each account's updates in the last minute and in the last ten.
    pub fn usage(&self, now: Time) -> impl Iterator<Item = (AccountId, [u32; 2])> {
        self.writers.iter().map(move |usage| (usage.account, usage.counts(now.stamp())))
    }

    pub fn progress(&self, write: &Write<'_>) -> Progress {
        let Some((ours, its)) = self.version.zip(write.version) else { return Progress::New };
        if ours.is_after(its) && write.time.since(self.last) < LONGEST_RACE {
            Progress::Overtaken
        } else if ours == its && self.is_version_taken {
            Progress::Contends
        } else {
            Progress::New
        }
    }

    /// What each change of a followed field means, in the order of the fields.
    pub fn read(&self, write: &Write<'_>, last_moves: &LastMoves, gap: Duration) -> Readings {
        let followed = write.guarded().filter_map(|(index, change)| {
            let track = self.tracks.iter().find(|track| track.field == change.field)?;
            Some(track.read(write, index, last_moves, gap, self.has_rested(write.time)))
        });
        followed.take(TRACKS).collect()
    }

    /// Forgets each part that has been idle for `memory`. A stamp that stayed for weeks would wrap,
    /// and pass for a recent one.
    pub fn forget_idle(&mut self, memory: Duration, now: Time) {
        if now.since(self.last) >= memory {
            *self = Self::new(now);
        }
        let now = now.stamp();
        self.tracks.retain(|track| track.idle(now) < memory);
        self.writers.retain(|usage| usage.counts(now) != [0, 0]);
        self.rewrites.0.lapse(now);
        self.no_ops.take_if(|no_ops| no_ops.idle(now) >= memory);
    }

    /// Takes note of an update, and gives the time since the one before.
    pub fn on_update(&mut self, write: &Write<'_>, is_let_through: bool) -> Duration {
        if !write.changes.is_empty() {
            self.is_version_taken &= self.version == write.version;
            self.is_version_taken |= is_let_through;
            self.version = write.version;
            if let Some(no_ops) = &mut self.no_ops {
                no_ops.on_change(write);
            }
        }
        self.before_last = self.last.stamp();
        write.time.since(std::mem::replace(&mut self.last, write.time))
    }

    /// Counts an update, and gives its account's counts for the last minute and the last ten.
    pub fn count_update(&mut self, write: &Write<'_>) -> [u32; 2] {
        let account = write.writer_id.account;
        let now = write.time.stamp();
        let new = || AccountUpdates { account, ..AccountUpdates::default() };
        let usage = self.writers.touch(|usage| usage.account == account, new);
        usage.minute.add(MINUTE, now);
        usage.ten_minutes.add(TEN_MINUTES, now);
        usage.counts(now)
    }

    /// Counts an update that undoes nothing. Gives how long those have kept up this rate, and how
    /// many came in the last ten seconds.
    pub fn count_rewrite(&mut self, per_second: f64, now: Time) -> (Duration, u32) {
        let (streak, latest) = &mut self.rewrites;
        let now = now.stamp();
        latest.add(TEN_SECONDS, now);
        (streak.extend(per_second, now), latest.count(TEN_SECONDS, now))
    }

    /// Whether a rewrite shows that its writer is woken by its own writes. `in_ten_seconds` are the
    /// object's latest rewrites.
    pub fn is_self_triggered(&self, write: &Write<'_>, in_ten_seconds: u32, enough: u32) -> bool {
        if write.guarded().any(|(_, change)| change.stores_old_version) {
            // A writer may also note the version of someone else's change, once for each.
            let is_alone = write.subresource != Subresource::Status && self.writers.len() == 1;
            let is_busy = self.usage(write.time).any(|(_, [_, updates])| updates >= enough);
            return is_alone && is_busy || in_ten_seconds >= enough;
        }
        self.no_ops.as_ref().is_some_and(|no_ops| no_ops.keeps_restamping(write))
    }

    /// Counts an update that changes nothing. Gives the time since the last, once enough of those have come.
    pub fn count_no_op(&mut self, write: &Write<'_>, gap: Duration) -> Option<Duration> {
        self.no_ops.take_if(|no_ops| no_ops.idle(write.time.stamp()) >= gap);
        self.no_ops.get_or_insert_with(|| NoOps::new(write)).on_no_op(write)
    }

    /// Stops following the fields that are exempt in `write`.
    pub fn drop_exempt_fields(&mut self, write: &Write<'_>) {
        for change in write.changes.iter().filter(|change| change.is_exempt) {
            self.tracks.retain(|track| track.field != change.field);
        }
    }

    /// Puts a track in the place of its earlier self.
    pub fn replace(&mut self, new: Track) {
        if let Some(track) = self.tracks.iter_mut().find(|track| track.field == new.field) {
            *track = new;
        }
    }

    /// Gives tracks to the fields of `write` that have none, as far as there is room. Where more
    /// fields change than there are tracks, each gets its turn until those with undos stay.
    pub fn follow_new_fields(
        &mut self,
        write: &Write<'_>,
        last_moves: &mut LastMoves,
        gap: Duration,
    ) {
        let now = write.time.stamp();
        let is_full = self.tracks.len() == TRACKS;
        let start =
            if is_full { write.time.millis() as usize % write.changes.len().max(1) } else { 0 };
        for (index, change) in write.guarded().skip(start).chain(write.guarded().take(start)) {
            if self.follows(change.field) {
                continue;
            }
            if !self.make_room(gap, now) {
                return;
            }
            let first = Track::new(change, now).read(write, index, last_moves, gap, false);
            self.tracks.touch(|_| false, || first.let_through(write, 0, last_moves));
        }
    }

    fn follows(&self, field: FieldId) -> bool {
        self.tracks.iter().any(|track| track.field == field)
    }

    /// Frees a place for a track. A new one keeps its place, so that other writers' keys
    /// cannot push a field out between its first change and its first undo. Slow fights give up
    /// one place if they have them all, so that a fast one can still be found.
    fn make_room(&mut self, gap: Duration, now: Stamp) -> bool {
        let claim = |track: &Track| (track.claim(gap, now), Reverse(track.idle(now)));
        if self.tracks.len() == TRACKS
            && let Some(weakest) = self.tracks.iter().min_by_key(|track| claim(track))
            && !matches!(claim(weakest).0, Priority::New | Priority::Undos)
        {
            let field = weakest.field;
            self.tracks.retain(|track| track.field != field);
        }
        self.tracks.len() < TRACKS
    }
}

impl Linked for History {
    fn links(&self) -> &[Membership] {
        &self.links
    }

    fn link(&mut self, id: LoopId) -> &mut Membership {
        self.links.touch(|link| link.loop_id == id, || Membership::to(id))
    }
}

/// How far the balance goes either way, so that neither chance nor the distant past decides.
const REACH: i8 = 2 * NO_OPS_ON_ONE_OBJECT.cast_signed();

/// The balance of an object's no-ops. A writer that reports a measurement now and then finds it as
/// it was, so each real change cancels some no-ops. A *restamp* is no real change: its writer keeps
/// sending the time of day, which differs only when the second has turned.
struct NoOps {
    /// Who sent the last one, to which subresource, and when.
    sender: (AccountId, Subresource),
    last: Stamp,
    balance: i8,
}

impl NoOps {
    pub fn new(write: &Write<'_>) -> Self {
        Self { sender: sender(write), last: write.time.stamp(), balance: 0 }
    }

    pub fn idle(&self, now: Stamp) -> Duration {
        now.since(self.last)
    }

    /// Gives the time since the last one, once enough of them have come.
    pub fn on_no_op(&mut self, write: &Write<'_>) -> Option<Duration> {
        let pause = self.idle(write.time.stamp());
        *self = Self { balance: REACH.min(self.balance + 1), ..Self::new(write) };
        if self.balance >= NO_OPS_ON_ONE_OBJECT.cast_signed() { Some(pause) } else { None }
    }

    /// Whether `write` is a restamp by a writer that keeps sending no-ops.
    pub fn keeps_restamping(&self, write: &Write<'_>) -> bool {
        sender(write) == self.sender
            && self.balance >= NO_OPS_ON_ONE_OBJECT.cast_signed()
            && self.is_restamp(write)
    }

    fn is_restamp(&self, write: &Write<'_>) -> bool {
        self.idle(write.time.stamp()) < SECOND && write.changes.iter().all(|it| it.is_only_time)
    }

    pub fn on_change(&mut self, write: &Write<'_>) {
        if sender(write) == self.sender && !self.is_restamp(write) {
            self.balance = (-REACH).max(self.balance - NO_OPS_FOR_A_CHANGE.cast_signed());
        }
    }
}

fn sender(write: &Write<'_>) -> (AccountId, Subresource) {
    (write.writer_id.account, write.subresource)
}

#[test]
fn the_fullest_history_takes_under_a_kibibyte() {
    let fullest = size_of::<History>()
        + TRACKS * size_of::<Track>()
        + WRITERS * size_of::<AccountUpdates>()
        + LINKS * size_of::<Membership>();
    assert!(fullest < 1024, "{fullest}");
}
