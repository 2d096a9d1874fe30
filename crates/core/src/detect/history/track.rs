//! One field of one object: its last few moves, and the rules that say what the next one means.
//!
//! `tests.rs` has a table of examples for each rule.

use std::time::Duration;

use super::moves::{Attempt, KEPT, LastMoves, Move, Moves};
use crate::{
    change::{Change, Effect, FieldId, Subresource, Version, Write, WriterId},
    detect::shapes::LoopId,
    meter::{Share, Window},
    time::{MINUTE, Stamp, TEN_SECONDS},
};

/// Writers shake hands if in one turn of so many, a writer goes on from its own value. A stale
/// cache makes a fighter do that too, but more seldom.
const TURNS_TO_A_HANDSHAKE: u32 = 5;

/// Changes without an undo, after which another field may have the track's place.
const CHANGES_WITHOUT_AN_UNDO: u8 = 4;

/// How long a new track keeps its place while it waits for its field's second change. That is the
/// longest round of a fight that is fast enough to reject, with room for jitter.
const GRACE_PERIOD: Duration = TEN_SECONDS;

/// What a change does to the moves before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// It goes back on another writer's move. Fights are made of these.
    Undo,
    /// It goes back on a move of its own writer, who has the field to itself.
    SelfUndo,
    /// It would be an undo, but it raises a counter or a time to where it has not been.
    Rise,
    /// Its writer goes on from a value of its own, as a heartbeat or a step of a protocol does.
    MovesOn,
    Plain,
}

#[derive(Clone)]
pub struct Track {
    pub field: FieldId,
    /// The fight or self-fight that the field has joined.
    pub fight: Option<LoopId>,
    moves: Moves,
    /// The version of the object that the last move was tried on, and when.
    version: Option<Version>,
    moved: Stamp,
    /// A turn lasts from one writer's taking the field to the next one's. These are the turns in
    /// which the writer moved on. The very first does not count: its writer had no rival yet.
    turns: Share,
    /// How often the writer has moved on in this turn.
    moves_in_turn: u8,
    changes: u8,
    /// A write against the value that stands has been rejected.
    pub is_challenged: bool,
    pub undos: Undos,
}

/// A field's undos since it last rested, or last looked like a handshake.
#[derive(Clone, Copy, Default)]
pub struct Undos {
    pub count: u16,
    are_its_own: bool,
    /// Writes since the first of them, while the field is in no loop that would count those.
    pub uncounted: u8,
    /// When the last one was tried.
    last: Stamp,
    minute: Window,
}

impl Undos {
    pub fn in_the_last_minute(&self) -> u32 {
        self.minute.count(MINUTE, self.last)
    }
}

/// A track's claim to its place, the weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Its field keeps changing without an undo, as a heartbeat does.
    NeverUndone,
    Idle,
    /// It has yet to see whether its field's next change is an undo.
    New,
    SlowUndos,
    Undos,
}

/// All that is made of one change.
#[derive(Clone)]
pub struct Reading {
    /// The change's place among the write's changes.
    pub change: usize,
    pub meaning: Meaning,
    pub attempt: Attempt,
    /// The other writer whose value it replaces.
    pub rival: Option<WriterId>,
    /// The field has not had this value lately. Absent and empty are never new.
    pub is_new: bool,
    /// The time since the field's last change was let through.
    pub age: Duration,
    /// How long the value had stood, if this is the first write against it.
    pub stood: Option<Duration>,
    /// Its writer's last move in the field.
    pub own: Option<Move>,
    starts_a_turn: bool,
    is_handshake: bool,
    /// It is a measurement that wanders over a few values, where a loop would go round them.
    wanders: bool,
    moves_on: bool,
    /// The track as the change finds it.
    pub track: Track,
}

impl Track {
    pub fn new(change: &Change<'_>, now: Stamp) -> Self {
        Self {
            field: change.field,
            fight: None,
            moves: Moves::starting_at(change.from),
            version: None,
            moved: now,
            turns: Share::default(),
            moves_in_turn: 0,
            changes: 0,
            is_challenged: false,
            undos: Undos { last: now, ..Undos::default() },
        }
    }

    /// The writers of its last few moves, the latest first.
    pub fn writers(&self) -> impl Iterator<Item = WriterId> + Clone {
        self.moves.writers()
    }

    /// The time since an undo was last tried, or else since the track began.
    pub fn since_undo(&self, now: Stamp) -> Duration {
        now.since(self.undos.last)
    }

    pub fn idle(&self, now: Stamp) -> Duration {
        now.since(self.moved).min(self.since_undo(now))
    }

    /// How strong its claim to its place is, when another field wants one.
    pub fn claim(&self, gap: Duration, now: Stamp) -> Priority {
        match (self.undos.count, self.idle(now)) {
            (0, _) if self.changes >= CHANGES_WITHOUT_AN_UNDO => Priority::NeverUndone,
            (0, idle) if idle >= GRACE_PERIOD => Priority::Idle,
            (0, _) => Priority::New,
            (_, idle) if idle >= gap => Priority::Idle,
            (_, idle) if idle >= MINUTE => Priority::SlowUndos,
            _ => Priority::Undos,
        }
    }

    /// Reads the change at `index` of `write`, before which the object may have rested.
    pub fn read(
        &self,
        write: &Write<'_>,
        index: usize,
        last_moves: &LastMoves,
        gap: Duration,
        has_rested: bool,
    ) -> Reading {
        let change = &write.changes[index];
        let writer = write.writer_id;
        let now = write.time.stamp();
        let mut track = self.clone();
        let attempt = track.moves.settle(writer, change.from).unwrap_or_else(|| {
            // A write was not seen, so the history starts again from the value that is there.
            track = Self { fight: self.fight, ..Self::new(change, now) };
            Attempt::First
        });
        let holder = track.moves.standing().writer();
        let own = track.moves.latest_by(|other| other == writer);
        let own = own.or_else(|| last_moves.get(write.object_id, self.field, writer));
        let repeats = own
            .is_some_and(|own| own.to == change.to || (own.adds_field && change.from.is_absent()));
        // A pod carries on for its account, unless it puts back what it has written itself.
        let own = own.or_else(|| track.moves.latest_by(|other| other.account == writer.account));
        let follows_itself = holder.is_some_and(|holder| {
            holder == writer || (holder.account == writer.account && !repeats)
        });
        let takes_back =
            own.is_some_and(|own| own.adds_items) && change.effect == Effect::RemovesItems;
        let mut reading = Reading {
            change: index,
            meaning: Meaning::Plain,
            attempt,
            rival: holder.filter(|holder| *holder != writer),
            is_new: !change.to.is_blank()
                && !track.moves.has_had(change.to)
                && own.is_none_or(|own| own.to != change.to),
            age: now.since(self.moved),
            stood: None,
            own,
            starts_a_turn: holder.is_some() && !follows_itself,
            is_handshake: false,
            wanders: false,
            moves_on: follows_itself || takes_back,
            track,
        };
        reading.is_handshake = reading.turns().is_at_least_one_in(TURNS_TO_A_HANDSHAKE);
        let may_be_measured = change.effect == Effect::Rises
            || (write.subresource == Subresource::Status && change.effect != Effect::Reorders);
        reading.wanders =
            may_be_measured && reading.is_alone() && reading.track.moves.wanders(change.to);
        reading.meaning = reading.meaning_of(change, repeats);
        if attempt == Attempt::First && !self.is_challenged {
            reading.stood = Some(reading.age);
        }
        reading.forget_stale_undos(gap, now);
        // A status that goes through its steps in each scheduled reconcile does not wake itself.
        let is_next_reconcile = write.subresource == Subresource::Status
            && reading.meaning == Meaning::SelfUndo
            && change.effect != Effect::Reorders
            && has_rested;
        if is_next_reconcile {
            reading.track.undos = Undos { are_its_own: true, last: now, ..Undos::default() };
        }
        reading
    }
}

impl Reading {
    pub fn is_undo(&self) -> bool {
        matches!(self.meaning, Meaning::Undo | Meaning::SelfUndo)
    }

    /// The field's turns, with this change.
    fn turns(&self) -> Share {
        let mut turns = self.track.turns;
        if self.starts_a_turn {
            turns.add(self.moves_on);
        } else if self.moves_on && !self.track.is_challenged {
            // Where the rival was rejected, it has had its turn in between.
            turns.mark_latest();
        }
        turns
    }

    fn is_alone(&self) -> bool {
        let track = &self.track;
        self.rival.is_none() && (track.turns.is_empty() || usize::from(track.moves_in_turn) >= KEPT)
    }

    fn meaning_of(&self, change: &Change<'_>, repeats: bool) -> Meaning {
        let restores = repeats || self.track.moves.has_had(change.to);
        if !self.starts_a_turn && !self.moves_on {
            Meaning::Plain
        } else if self.is_alone()
            && !self.wanders
            && (restores || self.adds_again(change) || change.effect == Effect::Reorders)
        {
            Meaning::SelfUndo
        } else if self.moves_on {
            Meaning::MovesOn
        } else if self.is_handshake || !(restores || self.own.is_some()) {
            Meaning::Plain
        } else if change.effect == Effect::Rises && self.is_new {
            Meaning::Rise
        } else {
            Meaning::Undo
        }
    }

    /// Whether a writer that is alone adds a field that it has added and removed before.
    fn adds_again(&self, change: &Change<'_>) -> bool {
        change.from.is_absent() && self.track.moves.has_added_field()
    }

    /// Starts the count of undos again after a rest, a handshake, a measurement, or a change in
    /// whom they undo.
    fn forget_stale_undos(&mut self, gap: Duration, now: Stamp) {
        let are_its_own = self.meaning == Meaning::SelfUndo;
        let is_another_loop = self.is_undo() && are_its_own != self.track.undos.are_its_own;
        let has_rested = self.track.since_undo(now) >= gap && !self.track.is_challenged;
        if is_another_loop && self.track.undos.count > 0 {
            self.track.fight = None;
        }
        if is_another_loop || has_rested || self.wanders || (self.is_handshake && !self.is_alone())
        {
            self.track.undos = Undos { are_its_own, last: now, ..Undos::default() };
        }
    }

    /// The track once the change has been rejected.
    pub fn refused(&self, write: &Write<'_>, last_moves: &mut LastMoves) -> Track {
        let mut track = Track { is_challenged: true, ..self.track.clone() };
        track.undos.last = write.time.stamp();
        if let Some(own) = self.own {
            self.remember(write, own, last_moves);
        }
        track
    }

    /// The track once the change has been let through. `rest` is [`Move::rest`].
    pub fn let_through(&self, write: &Write<'_>, rest: u32, last_moves: &mut LastMoves) -> Track {
        let mut track = self.track.clone();
        let now = write.time.stamp();
        let this = Move::new(write.writer_id, &write.changes[self.change], rest);
        track.moves.add_tried(this, write.version.is_some() && track.version == write.version);
        track.version = write.version;
        self.remember(write, this, last_moves);
        if self.attempt != Attempt::First {
            return track;
        }
        track.turns = self.turns();
        track.moved = now;
        track.is_challenged &= self.meaning == Meaning::MovesOn;
        track.moves_in_turn = match self.starts_a_turn {
            true => 0,
            false => track.moves_in_turn.saturating_add(u8::from(!self.track.is_challenged)),
        };
        let changes = if self.meaning == Meaning::MovesOn { CHANGES_WITHOUT_AN_UNDO } else { 1 };
        track.changes = track.changes.saturating_add(changes);
        let undos = &mut track.undos;
        if self.is_undo() {
            undos.count = undos.count.saturating_add(1);
            undos.last = now;
            undos.minute.add(MINUTE, now);
        }
        undos.uncounted = undos.uncounted.saturating_add(u8::from(undos.count > 0));
        track
    }

    fn remember(&self, write: &Write<'_>, made: Move, last_moves: &mut LastMoves) {
        let is_a_third = |other| other != write.writer_id && Some(other) != self.rival;
        if self.rival.is_some() && self.track.writers().any(is_a_third) {
            last_moves.put(write.object_id, self.track.field, write.writer_id, made);
        }
    }
}
