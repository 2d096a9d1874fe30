//! All that is remembered of one object, within a fixed budget.

use std::time::Duration;

use smallvec::SmallVec;

use super::{few::Few, meaning::Reading, track::Track};
use crate::{
    detect::census::{Link, Linked, LoopId},
    meter::{Streak, Window},
    policy::Thresholds,
    time::{MINUTE, SECOND, Stamp, TEN_MINUTES, Time},
    write::{AccountId, FieldId, Version, Write},
};

// How many of each a history has. With these, a full table stays under 96 MiB.
const TRACKS: usize = 3;
const WRITERS: usize = 4;
const LINKS: usize = 3;
const HABITS: usize = 3;

/// Keys that are new at every write must not push out a field before it can show an undo.
const NEW_TRACKS_PER_WRITE: usize = 2;

/// How long a write can lag behind one that built on a later version. After that, a lower version
/// means that etcd was restored from a backup.
const LONGEST_RACE: Duration = SECOND.saturating_mul(2);

pub type Readings = SmallVec<[Reading; TRACKS]>;

pub struct History {
    last: Time,
    /// The version that the last counted write built on.
    version: Option<Version>,
    tracks: Few<Track, TRACKS>,
    writers: Few<Usage, WRITERS>,
    habits: Few<Habit, HABITS>,
    links: Few<Link, LINKS>,
    rewrites: Streak,
    no_ops: Streak,
}

/// One account's recent updates of the object.
struct Usage {
    account: AccountId,
    minute: Window,
    ten_minutes: Window,
}

impl Usage {
    fn counts(&self, now: Stamp) -> [u32; 2] {
        [self.minute.count(MINUTE, now), self.ten_minutes.count(TEN_MINUTES, now)]
    }
}

/// What most of one side's recent undos changed, by a majority vote on two hashes.
struct Habit {
    side: (AccountId, u16),
    hashes: [u32; 2],
    leads: [u8; 2],
}

impl Habit {
    fn side(write: &Write<'_>, lead: &Reading) -> (AccountId, u16) {
        let detail = match lead.pattern {
            super::Pattern::SelfFight => u16::from(write.changes[lead.change].ascends),
            _ if lead.rivals.contains(&write.writer_id.account) => write.writer_id.pod,
            _ => 0,
        };
        (write.writer_id.account, detail)
    }
}

impl History {
    pub fn fits_habit(&self, write: &Write<'_>, lead: &Reading) -> bool {
        self.habits.iter().any(|habit| {
            habit.side == Habit::side(write, lead)
                && habit.leads[0] > 0
                && habit.hashes[0] == write.field_set
                && (habit.leads[1] < 3 || habit.hashes[1] == write.content)
        })
    }

    pub fn note_habit(&mut self, write: &Write<'_>, lead: &Reading) {
        let side = Habit::side(write, lead);
        let new = || Habit { side, hashes: [0; 2], leads: [0; 2] };
        let habit = self.habits.touch(|habit| habit.side == side, new);
        let votes = [write.field_set, write.content];
        for ((hash, lead), vote) in habit.hashes.iter_mut().zip(&mut habit.leads).zip(votes) {
            if *lead == 0 {
                *hash = vote;
            }
            *lead = if *hash == vote { (*lead + 1).min(4) } else { *lead - 1 };
        }
    }

    pub fn new(now: Time) -> Self {
        Self {
            last: now,
            version: None,
            tracks: Few::default(),
            writers: Few::default(),
            habits: Few::default(),
            links: Few::default(),
            rewrites: Streak::default(),
            no_ops: Streak::default(),
        }
    }

    /// When the object was last written.
    pub fn last(&self) -> Time {
        self.last
    }

    pub fn track(&self, field: FieldId) -> Option<&Track> {
        self.tracks.iter().find(|track| track.field() == field)
    }

    /// Each account's updates in the last minute and in the last ten.
    pub fn usage(&self, now: Time) -> impl Iterator<Item = (AccountId, [u32; 2])> {
        self.writers.iter().map(move |usage| (usage.account, usage.counts(now.stamp())))
    }

    /// What each change of a tracked field means, in the order of the fields.
    pub fn read(&self, write: &Write<'_>, thresholds: &Thresholds) -> Readings {
        let tracked = write.guarded().filter_map(|(index, change)| {
            Some(self.track(change.field)?.read(write, index, thresholds))
        });
        tracked.take(TRACKS).collect()
    }

    /// Whether another write on this one's version has been counted.
    pub fn has_counted(&self, write: &Write<'_>) -> bool {
        write.version.is_some() && self.version == write.version
    }

    /// Whether a write has built on a later version, so that this one cannot be stored.
    pub fn has_overtaken(&self, write: &Write<'_>) -> bool {
        write.time.since(self.last) < LONGEST_RACE
            && self.version.zip(write.version).is_some_and(|(ours, its)| ours.is_after(its))
    }

    /// Takes note that the object is in use.
    pub fn on_update(&mut self, now: Time) {
        self.last = now;
    }

    /// Counts an update, and gives its account's counts for the last minute and the last ten.
    pub fn count_update(&mut self, write: &Write<'_>) -> [u32; 2] {
        let (account, now) = (write.writer_id.account, write.time.stamp());
        let new = || Usage { account, minute: Window::default(), ten_minutes: Window::default() };
        let usage = self.writers.touch(|usage| usage.account == account, new);
        usage.minute.add(MINUTE, now);
        usage.ten_minutes.add(TEN_MINUTES, now);
        usage.counts(now)
    }

    /// Counts an update that undoes nothing, and says whether those have kept up this rate for a
    /// minute.
    pub fn count_rewrite(&mut self, per_second: f64, now: Time) -> bool {
        self.rewrites.add(per_second, now.stamp())
    }

    /// The same for an update that changes nothing.
    pub fn count_no_op(&mut self, per_second: f64, now: Time) -> bool {
        self.no_ops.add(per_second, now.stamp())
    }

    /// Stops following the fields that are exempt in `write`, and says whether there were any.
    /// Their other writers would otherwise seem to fight an unseen rival.
    pub fn drop_exempt_fields(&mut self, write: &Write<'_>) -> bool {
        let before = self.tracks.len();
        for change in write.changes.iter().filter(|change| change.is_exempt) {
            self.tracks.retain(|track| track.field() != change.field);
        }
        self.tracks.len() < before
    }

    pub fn on_refused(&mut self, write: &Write<'_>, readings: &[Reading], thresholds: &Thresholds) {
        for reading in readings {
            if let Some(track) = self.track_mut(write.changes[reading.change].field) {
                track.on_refused(write, reading, thresholds);
            }
        }
    }

    pub fn on_let_through(
        &mut self,
        write: &Write<'_>,
        readings: &[Reading],
        thresholds: &Thresholds,
    ) {
        for reading in readings {
            if let Some(track) = self.track_mut(write.changes[reading.change].field) {
                track.on_let_through(write, reading, thresholds);
            }
        }
        self.follow_new_fields(write, readings, thresholds);
        if self.has_counted(write) {
            self.tracks.iter_mut().for_each(|track| track.on_contest(write.version));
        }
        self.version = write.version;
    }

    fn track_mut(&mut self, field: FieldId) -> Option<&mut Track> {
        self.tracks.iter_mut().find(|track| track.field() == field)
    }

    /// With more changed fields than tracks, each gets its turn until those with undos stay.
    fn follow_new_fields(
        &mut self,
        write: &Write<'_>,
        readings: &[Reading],
        thresholds: &Thresholds,
    ) {
        let (now, is_full) = (write.time.stamp(), self.tracks.len() == TRACKS);
        let count = write.changes.len().max(1);
        let start = if is_full { write.time.millis() as usize % count } else { 0 };
        let turn = write.guarded().skip(start).chain(write.guarded().take(start));
        let untracked = turn.filter(|(index, _)| readings.iter().all(|r| r.change != *index));
        let mut in_use: SmallVec<[FieldId; 8]> =
            readings.iter().map(|reading| write.changes[reading.change].field).collect();
        for (index, change) in untracked.take(if is_full { NEW_TRACKS_PER_WRITE } else { TRACKS }) {
            if self.tracks.len() == TRACKS {
                let spare =
                    self.tracks.iter().filter(|t| t.is_barren() || !in_use.contains(&t.field()));
                let least = spare.max_by_key(|track| {
                    let undos = track.undos(now).count;
                    (undos < 3, undos == 0, track.is_barren(), track.idle(now))
                });
                let Some(least) = least.map(Track::field) else { return };
                self.tracks.retain(|track| track.field() != least);
            }
            let field = change.field;
            let track =
                self.tracks.touch(|track| track.field() == field, || Track::new(field, now));
            let reading = track.read(write, index, thresholds);
            track.on_let_through(write, &reading, thresholds);
            in_use.push(field);
        }
    }
}

impl Linked for History {
    fn links(&self) -> &[Link] {
        &self.links
    }

    fn link(&mut self, id: LoopId) -> &mut Link {
        self.links.touch(|link| link.loop_id() == id, || Link::to(id))
    }
}

#[test]
fn the_fullest_history_takes_under_a_kibibyte() {
    let fullest = size_of::<History>()
        + TRACKS * size_of::<Track>()
        + WRITERS * size_of::<Usage>()
        + LINKS * size_of::<Link>();
    assert!(fullest < 1024, "{fullest}");
}
