//! One field of one object: its last few moves, and how many of them were undos.

use std::{ops::Not, time::Duration};

use super::{
    meaning::{Context, Meaning, Pattern, Reading, Sequence, Variety},
    moves::{Move, Moves},
};
use crate::{
    meter::Window,
    policy::Thresholds,
    time::{MINUTE, SECOND, Stamp, TEN_SECONDS},
    write::{AccountId, Change, FieldId, Version, Write},
};

/// Turns in a row without a gap, after which this replica is taken to see every write.
const UNBROKEN_TURNS: u8 = 8;

/// How much longer pauses look to a replica that misses writes. One of three sees a third.
const PAUSE_STRETCH: u32 = 3;

/// Turns without an undo, after which another field may have the track's place.
const BARREN_TURNS: u8 = 4;

/// How long a new track keeps its place while it waits for its field's second change. That is the
/// longest round of a fight that is fast enough to refuse, with room for jitter.
const PROBATION: Duration = TEN_SECONDS;

/// The most that one pause between undos adds to how long a run has lasted. A burst and one late
/// undo are no loop that has lasted.
const LONGEST_STEP: Duration = SECOND.saturating_mul(3);

/// Of the last sixteen undos, those with news at which the field carries news. A quarter is half
/// of one side's, where there are two.
const UNDOS_WITH_NEWS: u32 = 4;

#[derive(Clone)]
pub struct Track {
    field: FieldId,
    moves: Moves,
    /// The version of the object that the last move was made on, and when it was made.
    version: Option<Version>,
    moved: Stamp,
    run: Run,
    turns: u8,
    /// Counts down from the last gap in what this replica saw.
    doubt: u8,
    /// A write that would have undone the standing value has been refused.
    challenged: bool,
    /// The last move competed with another write for its version, and may have lost.
    contested: bool,
}

/// The undos since the field last rested, or last looked like a handshake.
#[derive(Clone)]
struct Run {
    count: u16,
    /// A bit for each of the latest undos whose write brought news.
    news: u16,
    /// How long they have gone on without a rest of a minute, in milliseconds.
    lasted: u32,
    /// When the last one was tried.
    last: Stamp,
    minute: Window,
    ten_seconds: Window,
}

impl Run {
    fn new(now: Stamp) -> Self {
        Self {
            count: 0,
            news: 0,
            lasted: 0,
            last: now,
            minute: Window::default(),
            ten_seconds: Window::default(),
        }
    }

    fn add(&mut self, brings_news: bool, now: Stamp) {
        let pause = if self.count == 0 { MINUTE } else { now.since(self.last) };
        let step = pause.min(LONGEST_STEP).as_millis() as u32;
        self.lasted = if pause < MINUTE { self.lasted.saturating_add(step) } else { 0 };
        self.count = self.count.saturating_add(1);
        self.news = self.news << 1 | u16::from(brings_news);
        self.minute.add(MINUTE, now);
        self.ten_seconds.add(TEN_SECONDS, now);
    }
}

/// A field's undos, as the thresholds count them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Undos {
    pub count: u32,
    pub in_a_minute: u32,
    pub in_ten_seconds: u32,
    pub lasted: Duration,
    /// Many of their writes have brought news.
    pub carry_news: bool,
    /// This replica has lately missed writes to the field.
    pub has_gaps: bool,
}

/// A track's claim to its place, the weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// Its field keeps changing without an undo, as a heartbeat does.
    Barren,
    Idle,
    /// It has yet to see whether its field's next change is an undo.
    OnProbation,
    SlowUndos,
    Undos,
}

/// What a field's loop knows, and its track cannot, about how well this replica sees it.
#[derive(Clone, Copy, Default)]
pub struct Vantage {
    /// Writes are being refused, here or on another replica.
    pub is_held: bool,
    /// Another replica gets some of the writes. A whole round of a fight over two values can then
    /// go by unseen, and leave no gap.
    pub has_peers: bool,
}

impl Track {
    pub fn new(field: FieldId, now: Stamp) -> Self {
        Self {
            field,
            moves: Moves::default(),
            version: None,
            moved: now,
            run: Run::new(now),
            turns: 0,
            doubt: 0,
            challenged: false,
            contested: false,
        }
    }

    pub fn field(&self) -> FieldId {
        self.field
    }

    /// The accounts that have written the field.
    pub fn accounts(&self) -> impl Iterator<Item = AccountId> {
        self.moves.all().map(|made| made.account)
    }

    pub fn undos(&self, now: Stamp) -> Undos {
        Undos {
            count: self.run.count.into(),
            in_a_minute: self.run.minute.count(MINUTE, now),
            in_ten_seconds: self.run.ten_seconds.count(TEN_SECONDS, now),
            lasted: Duration::from_millis(self.run.lasted.into()),
            carry_news: self.run.news.count_ones() >= UNDOS_WITH_NEWS,
            has_gaps: self.has_gaps(),
        }
    }

    pub fn has_gaps(&self) -> bool {
        self.doubt > 0
    }

    /// Whether `managedFields` might tell of a write before `change` that this replica missed.
    pub fn needs_hints(&self, change: &Change<'_>) -> bool {
        self.has_gaps() || self.moves.last().all(|made| made.to != change.from)
    }

    pub fn idle(&self, now: Stamp) -> Duration {
        now.since(self.moved).min(now.since(self.run.last))
    }

    /// How strong its claim to its place is, when another field wants one.
    pub fn claim(&self, gap: Duration, now: Stamp) -> Claim {
        match (self.run.count, self.idle(now)) {
            (0, _) if self.turns >= BARREN_TURNS => Claim::Barren,
            (0, idle) if idle >= PROBATION => Claim::Idle,
            (0, _) => Claim::OnProbation,
            (_, idle) if idle >= gap => Claim::Idle,
            (_, idle) if idle >= MINUTE => Claim::SlowUndos,
            _ => Claim::Undos,
        }
    }

    fn is_at(&self, version: Option<Version>) -> bool {
        version.is_some() && self.version == version
    }

    /// Reads the change at `index` of `write`.
    pub fn read(&self, write: &Write<'_>, index: usize, thresholds: &Thresholds) -> Reading {
        let change = &write.changes[index];
        let this = Move::of(write, change);
        let context = Context {
            moves: &self.moves,
            this,
            change,
            sequence: self.sequence(&this, write.version),
            has_gaps: self.has_gaps(),
            is_established: u32::from(self.run.count) >= thresholds.report_undos,
        };
        context.read(index)
    }

    fn sequence(&self, this: &Move, version: Option<Version>) -> Sequence {
        let last = || self.moves.last();
        if self.is_at(version) {
            Sequence::Retry
        } else if last().any(|made| made.leads_to(this)) {
            Sequence::Next
        } else if self.contested && last().any(|made| made.from == this.from) {
            // The last move lost its version to a write of another field.
            Sequence::Retry
        } else {
            Sequence::AfterGap
        }
    }

    /// How long the standing value has stood, if this is the first write against it and that can
    /// be told. During a hold, a replica that misses writes would only time its own refusals.
    pub fn stood(
        &self,
        write: &Write<'_>,
        reading: &Reading,
        vantage: Vantage,
    ) -> Option<Duration> {
        if self.challenged || reading.sequence == Sequence::Retry {
            return None;
        }
        let at_most = write.time.stamp().since(self.moved);
        if reading.sequence == Sequence::Next && !self.has_gaps() && !vantage.has_peers {
            return Some(at_most);
        }
        match write.changes[reading.change].hints.written {
            Some(written) => Some(write.time.since(written).min(at_most)),
            None => vantage.is_held.not().then_some(at_most),
        }
    }

    /// Takes note that a second write has been let through on `version`.
    pub fn on_contest(&mut self, version: Option<Version>) {
        self.contested |= self.is_at(version);
    }

    pub fn on_refused(&mut self, write: &Write<'_>, reading: &Reading, thresholds: &Thresholds) {
        self.on_tried(write, reading, None, thresholds);
        self.challenged = true;
    }

    pub fn on_let_through(
        &mut self,
        write: &Write<'_>,
        reading: &Reading,
        brings_news: bool,
        thresholds: &Thresholds,
    ) {
        let is_retry = reading.sequence == Sequence::Retry;
        if reading.sequence == Sequence::Next {
            self.doubt = self.doubt.saturating_sub(1);
        }
        self.on_tried(write, reading, (!is_retry).then_some(brings_news), thresholds);

        (self.challenged, self.contested) = (false, self.is_at(write.version));
        if !self.contested {
            self.moves.next_turn();
            let turns = if reading.meaning == Meaning::MovesOn { BARREN_TURNS } else { 1 };
            self.turns = self.turns.saturating_add(turns);
        }
        let this = Move::of(write, &write.changes[reading.change]);
        self.moves.add(this.repeated(match is_retry {
            true => self.moves.knows_as_repeated(&this),
            false => reading.variety == Variety::Repeated,
        }));
        (self.version, self.moved) = (write.version, write.time.stamp());
    }

    /// What follows from any write. `counted` says whether it brings news, if it takes a turn.
    fn on_tried(
        &mut self,
        write: &Write<'_>,
        reading: &Reading,
        counted: Option<bool>,
        thresholds: &Thresholds,
    ) {
        let now = write.time.stamp();
        if reading.sequence == Sequence::AfterGap && self.turns > 0 {
            self.doubt = UNBROKEN_TURNS;
        }
        let rest = thresholds.gap * if self.has_gaps() { PAUSE_STRETCH } else { 1 };
        if reading.pattern == Pattern::Handshake || now.since(self.run.last) >= rest {
            self.run = Run::new(now);
        }
        if reading.is_undo() {
            counted.inspect(|&brings_news| self.run.add(brings_news, now));
            self.run.last = now;
        }
    }
}
