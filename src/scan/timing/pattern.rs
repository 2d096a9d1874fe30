//! The patterns that a session may show, and the figures that decide them.

use std::time::Duration;

use smallvec::SmallVec;

use super::session::{Counts, Ending, Load, Order, Share, Summary};
use crate::{
    detect::{NO_OPS_FOR_A_CHANGE, NO_OPS_OF_A_HABIT, is_a_flood},
    finding::Shape,
    policy::Thresholds,
    time::{MINUTE, SECOND, TEN_MINUTES},
    write::Part,
};

/// A writer is frequent with one in this many of a session's updates. The others are passers-by.
const FREQUENT_ONE_IN: u32 = 10;

/// Enough turns that two timers would have drifted out of step, and for a rate to mean something.
pub const MANY_TURNS: u32 = 20;

/// Strict turns allow a writer to go twice once in this many writes: a retry, or a missed round.
const DOUBLES_ONE_IN: u32 = 20;

/// Turns that controllers may take to set an object up or to take it down: each adds and removes
/// a finalizer, an owner and a few annotations.
const LIFE_CYCLE_TURNS: u32 = 12;
const SETTING_UP: Duration = MINUTE.saturating_mul(5);

/// Locks and heartbeats are renewed at least this often.
const SLOWEST_HEARTBEAT: Duration = SECOND.saturating_mul(12);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pattern {
    Turns,
    /// Too many writes on one object, by whomever.
    Flood,
    /// One writer, faster than any lock is renewed.
    Quick,
    /// One writer, slower than any heartbeat.
    Rewrites,
    Unchanged,
}

impl Pattern {
    pub fn shape(self) -> Shape {
        match self {
            Self::Turns => Shape::Fight,
            Self::Flood | Self::Quick | Self::Rewrites => Shape::Churn,
            Self::Unchanged => Shape::NoOp,
        }
    }
}

/// The pattern that one session shows.
pub struct Match {
    pub pattern: Pattern,
    /// It is a loop without any other session.
    pub is_evident: bool,
    /// The part of the session that shows it.
    pub load: Load,
    pub returns: u32,
    pub frequent: SmallVec<[Share; 2]>,
}

/// Whether `part` is at least four fifths of `whole`.
fn is_most(part: u32, whole: u32) -> bool {
    u64::from(part) * 5 >= u64::from(whole) * 4
}

/// A session's writers: its accounts, or where there is only one, that account's pods.
struct Writers {
    frequent: SmallVec<[Share; 2]>,
    order: Order,
    total: Counts,
}

impl Writers {
    fn of(session: &Summary) -> Self {
        let mut accounts = SmallVec::<[Share; 2]>::new();
        let mut total = Counts::default();
        for share in &session.shares {
            total += share.counts;
            match accounts.iter_mut().find(|account| account.user == share.user) {
                Some(account) => {
                    account.counts += share.counts;
                    account.pod.clone_from(&share.pod);
                }
                None => accounts.push(share.clone()),
            }
        }
        let is_frequent = |share: &Share| {
            share.counts.writes + share.counts.no_ops
                >= session.all.updates.div_ceil(FREQUENT_ONE_IN)
        };
        accounts.retain(|account| is_frequent(account));
        let pods: SmallVec<_> =
            session.shares.iter().filter(|pod| is_frequent(pod)).cloned().collect();
        match accounts.len() {
            1 if pods.len() > 1 => Self { frequent: pods, order: session.by_pod, total },
            _ => Self { frequent: accounts, order: session.by_account, total },
        }
    }

    fn any(&self, holds: impl Fn(Counts) -> bool) -> bool {
        self.frequent.iter().any(|share| holds(share.counts))
    }

    /// In a handshake, or under a lock, a writer goes twice in a row.
    fn takes_turns(&self) -> bool {
        is_most(self.order.returns + self.frequent.len() as u32, self.total.writes)
    }

    fn is_two_accounts(&self) -> bool {
        matches!(&self.frequent[..], [one, other] if one.user != other.user)
    }

    /// One writer strikes right after the other, who had long been quiet.
    fn has_an_answerer(&self) -> bool {
        self.any(|counts| is_most(counts.answers + 1, counts.writes))
    }

    /// The writers never fall out of step, and one follows the other promptly. Two timers drift
    /// past each other: one then goes twice, and each seems to reply at once in its turn.
    fn is_in_lockstep(&self) -> bool {
        let have_crossed = self.frequent.iter().all(|share| share.counts.immediate > 1);
        let allowed = if have_crossed { 0 } else { self.total.writes / DOUBLES_ONE_IN };
        self.order.returns >= MANY_TURNS
            && self.order.doubles <= allowed
            && self.any(|counts| is_most(counts.prompt + 1, counts.writes))
    }
}

/// `None` for a session that shows no pattern, or whose bodies show what it is.
pub fn classify(session: &Summary, thresholds: &Thresholds) -> Option<Match> {
    let writers = Writers::of(session);
    if !writers.any(|counts| counts.without_body > (counts.writes + counts.no_ops) / 2) {
        return None;
    }
    let (pattern, is_evident) = turns(session, &writers, thresholds)
        .or_else(|| flood(session))
        .or_else(|| unchanged(&writers))
        .or_else(|| rewrites(session, &writers, thresholds))?;
    let load = match (pattern, session.quick) {
        (Pattern::Quick, Some(quick)) => quick,
        (Pattern::Unchanged, _) => {
            Load { updates: writers.total.no_ops + 1 - u32::from(NO_OPS_OF_A_HABIT), ..session.all }
        }
        _ => session.all,
    };
    Some(Match {
        pattern,
        is_evident,
        load,
        returns: writers.order.returns,
        frequent: writers.frequent,
    })
}

fn turns(session: &Summary, writers: &Writers, thresholds: &Thresholds) -> Option<(Pattern, bool)> {
    let is_new = session.created.is_some_and(|time| session.all.last.since(time) < SETTING_UP);
    let is_life_cycle = is_new || session.ending == Ending::Deletion;
    let needed = if is_life_cycle { LIFE_CYCLE_TURNS } else { thresholds.spread_undos };
    let is_fast = f64::from(session.changes.peak) >= 10.0 * thresholds.churn_writes_per_second;
    let returns = writers.order.returns;
    // Timers that fire together also seem to reply to each other, but they conflict.
    let is_answered = returns >= thresholds.report_undos
        && session.conflicts < returns.div_ceil(4)
        && (writers.has_an_answerer() || writers.is_in_lockstep());
    let has_turns =
        returns >= needed && writers.takes_turns() && (is_fast || writers.is_two_accounts());
    if has_turns { Some((Pattern::Turns, is_fast || is_answered)) } else { None }
}

fn flood(session: &Summary) -> Option<(Pattern, bool)> {
    let is_flood =
        session.changes.was_sustained || is_a_flood(session.all.lasted(), session.changes.peak);
    if is_flood { Some((Pattern::Flood, true)) } else { None }
}

fn unchanged(writers: &Writers) -> Option<(Pattern, bool)> {
    let is_habit = |counts: Counts| {
        let excused = counts.writes * u32::from(NO_OPS_FOR_A_CHANGE);
        counts.no_ops >= excused + u32::from(NO_OPS_OF_A_HABIT)
    };
    if writers.any(is_habit) { Some((Pattern::Unchanged, false)) } else { None }
}

fn rewrites(
    session: &Summary,
    writers: &Writers,
    thresholds: &Thresholds,
) -> Option<(Pattern, bool)> {
    let writes = writers.total.writes;
    let interval = session.all.lasted() / writes.saturating_sub(1).max(1);
    // A status and a scale follow the world, and controllers look at that every so often.
    let is_slow = session.part == Part::Object
        && writes >= thresholds.churn_rewrites
        && interval > SLOWEST_HEARTBEAT
        && interval <= TEN_MINUTES / thresholds.churn_rewrites;
    match writers.frequent.len() {
        1 if session.quick.is_some() => Some((Pattern::Quick, false)),
        1 if is_slow => Some((Pattern::Rewrites, false)),
        _ => None,
    }
}
