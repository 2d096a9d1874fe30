//! The rules that say what a change means. Each has a table of examples in `meaning/tests.rs`.

use smallvec::SmallVec;

use super::moves::{Identity, Move, Moves};
use crate::write::{AccountId, Change, Effect};

/// What a change does to the moves before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// It goes back on an earlier move. Loops are made of these.
    Undo(Reason),
    /// Its writer goes on from a value of its own, as a heartbeat or a step of a protocol does.
    MovesOn,
    /// It would be an undo, but it raises a counter or a time to where it has not been.
    Rise,
    Plain,
}

/// Why a change is an undo.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// It puts back a value that the field has had.
    RestoresValue,
    /// It adds the field, as this writer did before someone removed it.
    AddsAgain,
    /// It overwrites an account that had overwritten this writer.
    Retaliates,
    /// It retaliates, as far as can be told, against a write that went to another replica.
    AnswersUnseenWrite,
    /// It overwrites another account, in a known fight of more writers than are remembered.
    JoinsCrowd,
    /// It writes the same lines or items again, in another order.
    Reorders,
}

/// How a change follows on from the last one that this replica saw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sequence {
    /// It starts from the value that the last one left.
    Next,
    /// It is another try at a turn that has been counted. Only one of the tries is stored.
    Retry,
    /// It starts from another value, so this replica has missed a write.
    AfterGap,
}

/// What the recent moves on a field look like, taken together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// No writer moves on from a value of its own. There may be no rival yet.
    Fight,
    /// One writer is alone, and moves on from its own values.
    SelfFight,
    /// Writers share the field and one moves on from its own value, which no fighter does.
    Handshake,
}

/// How a value compares with those that the same writer has put in the field before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variety {
    /// The writer has written it before.
    Repeated,
    /// The writer has written here before, and never the same value twice.
    EverNew,
    /// It is the writer's first value, or a break with its usual one.
    Other,
}

/// Whose value stands in a field, as a writer finds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Itself,
    Rival,
    Unknown,
}

/// All that is made of one change.
#[derive(Clone, Debug)]
pub struct Reading {
    /// The change's place among the write's changes.
    pub change: usize,
    pub meaning: Meaning,
    pub sequence: Sequence,
    pub pattern: Pattern,
    pub variety: Variety,
    /// Whose value it replaces.
    pub replaces: Holder,
    /// The field has not had this value lately. Absent and empty are never news.
    pub is_news: bool,
    /// The accounts whose moves it goes against. The writer's own, if another pod made them.
    pub rivals: SmallVec<[AccountId; 4]>,
}

impl Reading {
    pub fn is_undo(&self) -> bool {
        matches!(self.meaning, Meaning::Undo(_))
    }

    /// Whether its writer takes two turns in a row.
    pub fn follows_itself(&self) -> bool {
        self.replaces == Holder::Itself && self.sequence == Sequence::Next
    }

    /// Whether two changes of one write go against the same writers, as far as is known.
    pub fn goes_with(&self, other: &Self) -> bool {
        self.pattern == other.pattern
            && (self.rivals.is_empty()
                || other.rivals.is_empty()
                || self.rivals.iter().any(|rival| other.rivals.contains(rival)))
    }
}

/// One change, beside what is known of its field.
pub struct Context<'a> {
    pub moves: &'a Moves,
    pub this: Move,
    pub change: &'a Change<'a>,
    pub sequence: Sequence,
    /// This replica has lately missed writes to the field.
    pub has_gaps: bool,
    /// The field has had enough undos to be reported.
    pub is_established: bool,
}

impl Context<'_> {
    pub fn read(&self, change: usize) -> Reading {
        let rules = Rules { field: self, identity: self.identity() };
        let pattern = rules.pattern();
        let opposing = rules.others().filter(|made| made.adjoins(&self.this));
        Reading {
            change,
            meaning: rules.meaning(pattern),
            sequence: self.sequence,
            pattern,
            variety: rules.variety(),
            replaces: rules.holder(),
            is_news: rules.is_news(),
            rivals: opposing.map(|made| made.account).collect(),
        }
    }

    fn identity(&self) -> Identity {
        let is_alone = self.moves.recent().all(|made| made.account == self.this.account);
        if is_alone { Identity::Pod } else { Identity::Account }
    }
}

struct Rules<'a> {
    field: &'a Context<'a>,
    identity: Identity,
}

impl Rules<'_> {
    fn meaning(&self, pattern: Pattern) -> Meaning {
        let undo = match pattern {
            Pattern::Fight => self.undo_of_a_rival(),
            Pattern::SelfFight => self.undo_of_itself(),
            Pattern::Handshake => None,
        };
        match undo {
            Some(_) if self.field.change.effect == Effect::Rises && self.is_news() => Meaning::Rise,
            Some(reason) => Meaning::Undo(reason),
            None if self.moves_on() => Meaning::MovesOn,
            None => Meaning::Plain,
        }
    }

    fn undo_of_a_rival(&self) -> Option<Reason> {
        if self.is_a_replacement_pod() {
            None
        } else if self.restores_a_value() {
            Some(Reason::RestoresValue)
        } else if self.adds_again() {
            Some(Reason::AddsAgain)
        } else if self.retaliates() {
            Some(Reason::Retaliates)
        } else if self.answers_an_unseen_write() {
            Some(Reason::AnswersUnseenWrite)
        } else {
            self.joins_a_crowd().then_some(Reason::JoinsCrowd)
        }
    }

    fn undo_of_itself(&self) -> Option<Reason> {
        if self.own().any(|made| self.field.this.leads_to(made)) {
            Some(Reason::RestoresValue)
        } else if self.adds_again() {
            Some(Reason::AddsAgain)
        } else {
            (self.field.change.effect == Effect::Reorders).then_some(Reason::Reorders)
        }
    }

    fn is_news(&self) -> bool {
        let value = self.field.this.to;
        !value.is_blank() && !self.field.moves.has_had(value)
    }

    fn holder(&self) -> Holder {
        let Context { moves, this, .. } = self.field;
        match moves.last().find(|made| made.leads_to(this)) {
            Some(made) if made.is_by(this, self.identity) => Holder::Itself,
            Some(_) => Holder::Rival,
            None => Holder::Unknown,
        }
    }

    /// The first write of a new pod undoes nothing, whatever the pods before it wrote.
    fn is_a_replacement_pod(&self) -> bool {
        self.identity == Identity::Pod && self.own().next().is_none()
    }

    fn restores_a_value(&self) -> bool {
        let value = self.field.this.to;
        self.field.moves.all().any(|made| value == made.from || value == made.to)
    }

    fn adds_again(&self) -> bool {
        self.field.this.from.is_absent() && self.own().any(|made| made.from.is_absent())
    }

    /// Pods of one account do not retaliate: they often share a heartbeat or a counter.
    fn retaliates(&self) -> bool {
        self.identity == Identity::Account
            && self.holder() == Holder::Rival
            && self.was_overwritten()
    }

    /// With gaps, the overwrite itself may have gone to another replica.
    fn was_overwritten(&self) -> bool {
        self.others().any(|theirs| self.own().any(|own| own.leads_to(theirs)))
            || (self.field.has_gaps && self.field.is_established && self.never_repeats())
    }

    /// A missed write alone proves no rival. It takes a hint of one, or a fight that is known.
    fn answers_an_unseen_write(&self) -> bool {
        let Context { sequence, change, is_established, .. } = *self.field;
        sequence == Sequence::AfterGap
            && self.never_repeats()
            && (change.hints.changes_hands || is_established)
    }

    fn joins_a_crowd(&self) -> bool {
        self.field.is_established && self.holder() == Holder::Rival && self.field.moves.is_crowded()
    }

    fn moves_on(&self) -> bool {
        let Context { moves, this, .. } = self.field;
        moves.recent().any(|made| {
            made.is_by(this, self.identity)
                && (made.is_continued_by(this) || this.is_continued_by(made))
        })
    }

    fn pattern(&self) -> Pattern {
        let Context { moves, this, .. } = self.field;
        let all = || moves.recent().chain([this]);
        let moves_on = |a: &Move| all().any(|b| a.is_by(b, self.identity) && a.is_continued_by(b));
        if !all().any(moves_on) {
            Pattern::Fight
        } else if all().all(|made| made.is_by(this, Identity::Pod)) && !self.finds_foreign_values()
        {
            Pattern::SelfFight
        } else {
            Pattern::Handshake
        }
    }

    /// A writer that finds values which it never wrote is not alone, though it may be the only
    /// one that this replica sees.
    fn finds_foreign_values(&self) -> bool {
        let Context { moves, this, sequence, has_gaps, .. } = self.field;
        let is_foreign = |made: &Move| !moves.recent().chain([this]).any(|own| own.leads_to(made));
        (*sequence == Sequence::AfterGap && is_foreign(this))
            || (*has_gaps && moves.recent().any(|made| made.is_repeated() && is_foreign(made)))
    }

    fn variety(&self) -> Variety {
        if self.own().any(|made| made.to == self.field.this.to) {
            Variety::Repeated
        } else if self.never_repeats() {
            Variety::EverNew
        } else {
            Variety::Other
        }
    }

    fn never_repeats(&self) -> bool {
        self.own().next().is_some() && !self.own().any(Move::is_repeated)
    }

    /// This writer's earlier moves.
    fn own(&self) -> impl Iterator<Item = &Move> {
        self.field.moves.all().filter(|made| made.is_by(&self.field.this, self.identity))
    }

    /// Other writers' recent moves.
    fn others(&self) -> impl Iterator<Item = &Move> {
        self.field.moves.recent().filter(|made| !made.is_by(&self.field.this, self.identity))
    }
}

#[cfg(test)]
mod tests;
