//! All that is remembered of one object, within a fixed budget.

use std::{num::NonZeroU32, time::Duration};

use smallvec::SmallVec;

use super::{
    attempt::Attempt,
    census::Link,
    meter::{Pace, Streak, Window},
    track::{Reading, Track},
};
use crate::{
    text::clipped,
    time::{MINUTE, Time},
};

// With these, a full table stays under 96 MiB whatever its objects hold.
const TRACKS: usize = 3;
const WRITERS: usize = 4;
const HABITS: usize = 3;
const LINKS: usize = 3;

/// Only `/top` shows this name. Findings take theirs whole from the write.
const MAX_NAME: usize = 88;

/// Keys that are new at every write must not push out a field before it can show an undo.
const NEW_TRACKS_PER_WRITE: usize = 2;

const TEN_MINUTES: Duration = MINUTE.saturating_mul(10);

/// After this, a lower version means that etcd was restored from a backup.
const LONGEST_RACE: Duration = Duration::from_secs(2);

pub type Readings = SmallVec<[Reading; TRACKS]>;

pub struct History {
    /// RESOURCE/NAMESPACE/NAME.
    pub name: Box<str>,
    pub last: Time,
    /// The version that the last counted write built on.
    version: Option<NonZeroU32>,
    revision: Option<NonZeroU32>,
    pub tracks: Few<Track, TRACKS>,
    pub writers: Few<Usage, WRITERS>,
    habits: Few<Habit, HABITS>,
    pub links: Few<Link, LINKS>,
    pub churn: Streak,
    pub no_op: Streak,
    pub pace: Pace,
}

/// One account's recent writes to the object.
pub struct Usage {
    pub account: u32,
    minute: Window,
    ten_minutes: Window,
}

impl Usage {
    pub fn in_a_minute(&self, now: Time) -> u32 {
        self.minute.count(MINUTE, now.stamp())
    }

    pub fn in_ten_minutes(&self, now: Time) -> u32 {
        self.ten_minutes.count(TEN_MINUTES, now.stamp())
    }
}

/// What most of one side's recent undos changed, however many fields that is. Each hash has a
/// majority vote: it gains with every undo that agrees, and yields when its lead is gone.
struct Habit {
    side: u32,
    hashes: [u32; 2],
    leads: [u8; 2],
}

impl Habit {
    const MAX_LEAD: u8 = 4;

    fn vote(&mut self, attempt: &Attempt<'_>) {
        let votes = [attempt.field_set, attempt.content];
        for ((hash, lead), vote) in self.hashes.iter_mut().zip(&mut self.leads).zip(votes) {
            if *lead == 0 {
                *hash = vote;
            }
            *lead = if *hash == vote { (*lead + 1).min(Self::MAX_LEAD) } else { *lead - 1 };
        }
    }

    fn fits(&self, attempt: &Attempt<'_>) -> bool {
        let always_the_same_values = self.leads[1] >= 3;
        self.leads[0] > 0
            && self.hashes[0] == attempt.field_set
            && (!always_the_same_values || self.hashes[1] == attempt.content)
    }
}

impl History {
    pub fn new(attempt: &Attempt<'_>) -> Self {
        let request = &attempt.write.request;
        let name = [request.resource, request.namespace, request.name].join("/");
        Self {
            name: (*clipped(&name, MAX_NAME)).into(),
            last: attempt.now,
            version: None,
            revision: None,
            tracks: Few::default(),
            writers: Few::default(),
            habits: Few::default(),
            links: Few::default(),
            churn: Streak::default(),
            no_op: Streak::default(),
            pace: Pace::default(),
        }
    }

    pub fn track(&self, field: u32) -> Option<&Track> {
        self.tracks.iter().find(|track| track.field == field)
    }

    /// What each change to a tracked field means, in the order of the fields.
    pub fn read(&self, attempt: &Attempt<'_>) -> Readings {
        let steps = attempt.steps.iter().enumerate();
        let tracked =
            steps.filter_map(|(index, step)| Some(self.track(step.field)?.read(attempt, index)));
        tracked.take(TRACKS).collect()
    }

    /// Whether an attempt on this version has been counted already.
    pub fn has_counted(&self, attempt: &Attempt<'_>) -> bool {
        attempt.version.is_some() && self.version.map(u32::from) == attempt.version
    }

    /// Whether a write has already built on a later version, so that this attempt cannot be stored.
    pub fn has_overtaken(&self, attempt: &Attempt<'_>) -> bool {
        let lead = |(ours, its): (NonZeroU32, NonZeroU32)| {
            ours.get().wrapping_sub(its.get()).cast_signed()
        };
        attempt.now.since(self.last) < LONGEST_RACE
            && self.revision.zip(attempt.revision).map(lead) > Some(0)
    }

    pub fn fits_habit(&self, side: u32, attempt: &Attempt<'_>) -> bool {
        self.habits.iter().any(|habit| habit.side == side && habit.fits(attempt))
    }

    pub fn note_habit(&mut self, side: u32, attempt: &Attempt<'_>) {
        let new = || Habit { side, hashes: [0; 2], leads: [0; 2] };
        self.habits.touch(|habit| habit.side == side, new).vote(attempt);
    }

    /// Counts a write, and gives its account's count for ten minutes.
    pub fn count_write(&mut self, attempt: &Attempt<'_>) -> u32 {
        let (account, now) = (attempt.who.account, attempt.now);
        let new = || Usage { account, minute: Window::default(), ten_minutes: Window::default() };
        let usage = self.writers.touch(|usage| usage.account == account, new);
        usage.minute.add(MINUTE, now.stamp());
        usage.ten_minutes.add(TEN_MINUTES, now.stamp());
        usage.in_ten_minutes(now)
    }

    pub fn record(&mut self, attempt: &Attempt<'_>, readings: &Readings, stored: bool) {
        for reading in readings {
            let field = attempt.steps[reading.step].field;
            if let Some(track) = self.tracks.iter_mut().find(|track| track.field == field) {
                track.record(attempt, reading, stored);
            }
        }
        if stored {
            self.follow_new_fields(attempt, readings);
            if self.has_counted(attempt) {
                self.tracks.iter_mut().for_each(|track| track.note_contest(attempt.version));
            }
            (self.version, self.revision) =
                (attempt.version.and_then(NonZeroU32::new), attempt.revision);
        }
    }

    /// With more changed fields than tracks, each gets its turn until those with undos stay.
    fn follow_new_fields(&mut self, attempt: &Attempt<'_>, readings: &Readings) {
        let now = attempt.now.stamp();
        let count = attempt.steps.len();
        let full = self.tracks.len() == TRACKS;
        let start = if full { attempt.now.millis() as usize } else { 0 };
        let untracked = (0..count).map(|n| (start % count + n) % count);
        let untracked =
            untracked.filter(|&step| readings.iter().all(|reading| reading.step != step));
        let mut in_use: SmallVec<[u32; 8]> =
            readings.iter().map(|r| attempt.steps[r.step].field).collect();
        for step in untracked.take(if full { NEW_TRACKS_PER_WRITE } else { TRACKS }) {
            let field = attempt.steps[step].field;
            if self.tracks.len() == TRACKS {
                let spare =
                    self.tracks.iter().filter(|t| t.is_barren() || !in_use.contains(&t.field));
                let least =
                    spare.max_by_key(|t| (t.undos < 3, t.undos == 0, t.is_barren(), t.idle(now)));
                let Some(least) = least.map(|track| track.field) else { return };
                self.tracks.retain(|track| track.field != least);
            }
            let track = self.tracks.touch(|track| track.field == field, || Track::new(field, now));
            let reading = track.read(attempt, step);
            track.record(attempt, &reading, true);
            in_use.push(field);
        }
    }
}

/// At most `N` items in no more memory than they take, the most recently touched last.
pub struct Few<T, const N: usize>(Box<[T]>);

impl<T, const N: usize> Default for Few<T, N> {
    fn default() -> Self {
        Self(Box::default())
    }
}

impl<T, const N: usize> Few<T, N> {
    /// Finds an item, or makes it in place of the one that was touched longest ago.
    pub fn touch(&mut self, is_it: impl Fn(&T) -> bool, new: impl FnOnce() -> T) -> &mut T {
        match self.0.iter().position(is_it) {
            Some(at) => self.0[at..].rotate_left(1),
            None if self.0.len() == N => {
                self.0[0] = new();
                self.0.rotate_left(1);
            }
            None => {
                let mut items = std::mem::take(&mut self.0).into_vec();
                items.reserve_exact(1);
                items.push(new());
                self.0 = items.into();
            }
        }
        self.0.last_mut().expect("an item was just touched")
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        if !self.0.iter().all(&keep) {
            self.0 = std::mem::take(&mut self.0).into_iter().filter(keep).collect();
        }
    }
}

impl<T, const N: usize> std::ops::Deref for Few<T, N> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T, const N: usize> std::ops::DerefMut for Few<T, N> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

#[test]
fn the_fullest_history_takes_under_a_kibibyte() {
    let fullest = size_of::<History>()
        + MAX_NAME
        + TRACKS * size_of::<Track>()
        + WRITERS * size_of::<Usage>()
        + HABITS * size_of::<Habit>()
        + LINKS * size_of::<Link>();
    assert!(fullest < 1024, "{fullest}");
}
