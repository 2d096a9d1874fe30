//! Whether to reject or annotate a write. docs/rejecting.md has the rules, with an example of each.
//!
//! The guard cannot know which side of a fight is right. By itself it only slows the fight down,
//! and the sides take turns to wait. Once a person has named a *keeper*, it rejects the others.
//!
//! | Rule | File |
//! |---|---|
//! | The order of the rules | This one |
//! | Some writers are never rejected | `Spared::of` in `ruling` |
//! | A fight that stays too fast is limited | `throttle` |
//! | The writers take turns to wait | `shares` |
//! | Over many objects, the limit is a trial | `rate_limit` |
//! | A named keeper ends the fight | `keeper` |
//!
//! Everything here is ruled as if the mode were `enforce`. The mode is applied last, so `audit`
//! says what `enforce` would do.

mod keeper;
mod mark;
mod rate_limit;
pub mod ruling;
mod shares;
#[cfg(test)]
mod tests;
mod throttle;
mod write_limit;

use std::time::Duration;

pub use self::{
    keeper::Naming,
    mark::{Mark, Marks},
    ruling::{AllowReason, Extent, KeptSide, Limit, RejectReason, Review, Ruling, Spared},
    throttle::UndoLimit,
};
use self::{
    keeper::Probes, rate_limit::RateLimits, ruling::Fight, shares::Rejectable,
    write_limit::WriteLimits,
};
use crate::{
    change::{AccountId, FieldSet, ObjectId, Operation, Subresource, Write, WriterId},
    detect::{Attempt, Detector, Meaning, Outcome},
    table::Lru,
    time::{TEN_SECONDS, Time},
};

#[derive(Default)]
pub struct Enforcer {
    rate_limits: RateLimits,
    probes: Probes,
    passes: Passes,
    deleters: Deleters,
    write_limits: WriteLimits,
}

impl Enforcer {
    /// Decides a write. Nothing changes, so a dry run gets the same answer.
    pub fn rule(&self, review: Review<'_>) -> Ruling {
        let Review { write, settings, found, .. } = review;
        let exceeded = self.write_limits.exceeded(review);
        if (found.is_some() || exceeded.is_some()) && settings.is_allowed(write) {
            return Ruling::Allow(AllowReason::Allowed);
        }
        let ruling = match review.fight() {
            Some(fight) if fight.found.name().is_some() => self.rule_on_undo(fight),
            _ => Ruling::Allow(AllowReason::NoFight),
        };
        match (ruling, exceeded) {
            (Ruling::Allow(why), Some(limit))
                if why != AllowReason::Keeper && !self.deleters.has_writer_of(write) =>
            {
                Ruling::Reject(RejectReason::WriteLimit(limit))
            }
            _ => ruling,
        }
    }

    fn rule_on_undo(&self, fight: Fight<'_>) -> Ruling {
        let keeper = KeptSide::of(fight);
        if keeper.is_none() && !fight.found.shape().has_sides() {
            return Ruling::Allow(AllowReason::NoFight);
        }
        if let Some(why) = keeper.and_then(|keeper| keeper.spares(fight)) {
            return Ruling::Allow(why);
        }
        if let Some(spared) = self.spared(fight, keeper) {
            return Ruling::Allow(AllowReason::Spared(spared));
        }
        if fight.write.subresource == Subresource::Status {
            return Ruling::Allow(AllowReason::Status);
        }
        if fight.undo.is_passing_by {
            return Ruling::Allow(AllowReason::PasserBy);
        }
        if fight.undo.attempt == Attempt::Again {
            return Ruling::Allow(AllowReason::Retried);
        }
        let ruling = match keeper {
            Some(keeper) => self.probes.rule(keeper, fight),
            None => self.rate_limits.rule(fight),
        };
        let changes_more = match ruling {
            Ruling::Reject(RejectReason::Keeper(_)) => self.passes.changes_an_unusual_field(fight),
            Ruling::Reject(_) => fight.undo.lead.changes_more || self.rate_limits.is_unusual(fight),
            Ruling::Allow(_) | Ruling::Probe => false,
        };
        if changes_more && self.passes.is_due(fight) {
            return Ruling::Allow(AllowReason::OtherChange);
        }
        ruling
    }

    /// Why the writer of an undo is never rejected.
    fn spared(&self, fight: Fight<'_>, keeper: Option<KeptSide>) -> Option<Spared> {
        let by_policy = Spared::of(fight.write, fight.settings);
        if by_policy.is_some_and(|spared| spared != Spared::RequiresKeeper || keeper.is_none()) {
            by_policy
        } else if self.deleters.has_writer_of(fight.write) {
            Some(Spared::Deletes)
        } else if fight.undo.lead.meaning == Meaning::Rise {
            Some(Spared::Rising)
        } else {
            None
        }
    }

    /// Takes in a write, and what was ruled about it.
    pub fn record(&mut self, review: Review<'_>, ruling: Ruling) {
        // A watch names no user, so nobody in its loops can be rejected.
        if review.write.writer.user().is_empty() {
            return;
        }
        let outcome = ruling.outcome(review.settings.mode);
        self.deleters.record(review.write, outcome);
        self.write_limits.record(review, ruling);
        let Some(fight) = review.fight() else { return };
        if ruling == Ruling::Allow(AllowReason::Allowed) {
            return;
        }
        self.passes.record(fight, ruling);
        match KeptSide::of(fight) {
            Some(keeper) if keeper.spares(fight).is_some() => {}
            Some(keeper) => self.probes.record(keeper, fight, ruling),
            None if fight.found.shape().has_sides() => {
                self.rate_limits.record(fight, outcome, Rejectable::of(ruling));
            }
            None => {}
        }
    }

    /// Goes on with the rate limit that an earlier leader had on the loop `name`.
    pub fn inherit_limit(&mut self, name: &str, extent: Extent, now: Time) {
        self.rate_limits.inherit(name, extent, now);
    }

    /// Spares an account that an earlier leader saw delete an object after a rejection.
    pub fn inherit_deleter(&mut self, account: AccountId) {
        self.deleters.add(account);
    }

    pub fn tick(&mut self, detector: &Detector, now: Time) {
        self.rate_limits.tick(detector, now);
        self.probes.tick(detector);
    }
}

/// A delete this soon after a rejection is taken for the answer to it.
const ANSWER_TIME: Duration = TEN_SECONDS;

/// The size of each table. That many objects are not rejected within [`ANSWER_TIME`].
const CAPACITY: usize = 2048;

/// The accounts that answer a rejection by deleting the object, as `helm upgrade --force` does. A
/// rejection does more harm to those than a fight does.
#[derive(Default)]
struct Deleters {
    rejected: Lru<(ObjectId, AccountId), Time, CAPACITY>,
    /// By name alone, since a WriteLoop passes them on to the next leader.
    accounts: Lru<AccountId, (), CAPACITY>,
}

impl Deleters {
    fn has_writer_of(&self, write: &Write<'_>) -> bool {
        !self.accounts.is_empty() && self.accounts.contains(&write.writer.account())
    }

    fn add(&mut self, account: AccountId) {
        self.accounts.put(account, ());
    }

    fn record(&mut self, write: &Write<'_>, outcome: Outcome) {
        let key = (write.object_id, write.writer_id.account);
        if outcome == Outcome::Refused {
            self.rejected.put(key, write.time);
        } else if write.operation == Operation::Delete
            && let Some(rejected) = self.rejected.pop(&key)
            && write.time.since(rejected) < ANSWER_TIME
        {
            self.add(write.writer.account());
        }
    }
}

/// How often each writer gets a pass on each object. This bounds what a wrong rejection can cost,
/// so it is not a setting.
const INTERVAL: Duration = TEN_SECONDS;

/// Only writers whose undos carry other changes take a place.
const MAX_PASSES: usize = 25_000;

/// Lets an undo through if it also changes something else, such as a password.
#[derive(Default)]
struct Passes(Lru<(ObjectId, WriterId), Pass, MAX_PASSES>);

#[derive(Clone, Copy, Default)]
struct Pass {
    last_used: Option<Time>,
    /// The other fields that the writer changed in each of its last two rounds.
    rounds: [FieldSet; 2],
}

impl Passes {
    fn get(&self, Fight { write, .. }: Fight<'_>) -> Pass {
        self.0.peek(&(write.object_id, write.writer_id)).copied().unwrap_or_default()
    }

    fn is_due(&self, fight: Fight<'_>) -> bool {
        self.get(fight).last_used.is_none_or(|last| fight.write.time.since(last) >= INTERVAL)
    }

    /// Whether the undo changes a field that is no part of the fight. A field that its writer
    /// changes in every round is part of it, as a certificate that is issued anew each time is.
    fn changes_an_unusual_field(&self, fight: Fight<'_>) -> bool {
        let [last, before_last] = self.get(fight).rounds;
        fight.undo.lead.changes_more && !last.common(before_last).includes(fight.undo.other_fields)
    }

    fn record(&mut self, fight: Fight<'_>, ruling: Ruling) {
        let Fight { write, undo, .. } = fight;
        let key = (write.object_id, write.writer_id);
        let is_used = ruling == Ruling::Allow(AllowReason::OtherChange);
        if !is_used && undo.other_fields.is_empty() && !self.0.contains(&key) {
            return;
        }
        let pass = self.0.get_or_insert_mut(key, Pass::default);
        if is_used {
            pass.last_used = Some(write.time);
        }
        let starts_a_round = undo.lead.stood.is_some();
        if starts_a_round {
            pass.rounds = [undo.other_fields, pass.rounds[0]];
        }
    }
}
