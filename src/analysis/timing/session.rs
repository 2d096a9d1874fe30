//! One object's updates from one rest to the next, which is a *session*, and the patterns that a
//! session may show.

use std::{rc::Rc, time::Duration};

use derive_more::AddAssign;
use loopguard_core::{
    change::{Subresource, User, Writer},
    detect::{NO_OPS_FOR_A_CHANGE, NO_OPS_ON_ONE_OBJECT, is_a_flood},
    finding::{MAX_SIDES, Sample, Shape},
    meter::{Period, Streak, Window},
    policy::Thresholds,
    time::{MINUTE, SECOND, TEN_MINUTES, TEN_SECONDS, Time},
};
use smallvec::SmallVec;

use crate::{analysis::tables::Names, source::audit::event::AuditEvent};

/// The longest wait for an answer. A controller that polls or queues takes a second or two.
const ANSWER: Duration = Duration::from_millis(2500);

/// A write is an immediate reply if the one before came after a wait this many times as long.
const IMMEDIATE_RATIO: u32 = 8;

/// An object is written quickly while it gets this many updates in [`QUICK_PERIOD`]. That is one
/// every 1.5 s, and locks are renewed every 2 s.
const QUICK_UPDATES: u32 = 20;
const QUICK_PERIOD: Duration = SECOND.saturating_mul(30);

/// One writer's updates. A writer is an account, and its pod where the token names one.
#[derive(Clone, Default)]
pub struct SessionWriter {
    pub user: Rc<str>,
    pub pod: Option<Rc<str>>,
    pub counts: UpdateCounts,
}

impl SessionWriter {
    pub fn writer(&self) -> Writer<'_> {
        Writer::User(User { name: &self.user, pod: self.pod.as_deref(), ..User::default() })
    }
}

#[derive(Clone, Copy, Default, AddAssign)]
pub struct UpdateCounts {
    /// Updates that may have changed something.
    pub writes: u32,
    /// Updates known to have changed nothing: the next one built on the same version.
    pub no_ops: u32,
    pub without_body: u32,
    /// Writes within [`ANSWER`] of another writer's.
    pub prompt: u32,
    /// Immediate replies to another writer.
    pub immediate: u32,
    /// Writes that were both.
    pub answers: u32,
}

/// How writes follow each other.
#[derive(Clone, Copy, Default)]
pub struct WriteOrder {
    /// Writes by a writer who was overwritten since their last one.
    pub returns: u32,
    /// Writes by the writer of the one before.
    pub doubles: u32,
}

impl WriteOrder {
    fn add(&mut self, is_same_writer: bool, has_written: bool) {
        if is_same_writer {
            self.doubles += 1;
        } else if has_written {
            self.returns += 1;
        }
    }
}

/// How fast changes have come.
#[derive(Clone, Copy, Default)]
pub struct ChangePace {
    /// The most in ten seconds.
    pub peak: u32,
    /// They kept up their threshold's rate for a minute.
    pub was_sustained: bool,
    recent: Window,
    streak: Streak,
}

impl ChangePace {
    fn add(&mut self, per_second: f64, now: Time) {
        self.recent.add(TEN_SECONDS, now.stamp());
        self.peak = self.peak.max(self.recent.count(TEN_SECONDS, now.stamp()));
        self.was_sustained |= self.streak.extend(per_second, now.stamp()) >= MINUTE;
    }
}

/// An update, with its writer's place among the session's writers.
#[derive(Clone, Copy)]
pub struct Update {
    pub time: Time,
    pub share: u8,
}

/// Why a session is over.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum SessionEnd {
    #[default]
    Rest,
    Deletion,
}

/// All that is known of a session.
#[derive(Default)]
pub struct SessionSummary {
    pub object: Sample,
    /// The subresource through which its first update came.
    pub subresource: Subresource,
    pub created: Option<Time>,
    pub ending: SessionEnd,
    pub all: Period,
    /// The stretch in which the object was written quickly.
    pub quick: Period,
    pub shares: SmallVec<[SessionWriter; 2]>,
    /// The last few writes, newest first.
    pub latest: [Option<Update>; 3],
    pub by_account: WriteOrder,
    pub by_pod: WriteOrder,
    pub conflicts: u32,
    pub changes: ChangePace,
}

pub struct Session {
    so_far: SessionSummary,
    quickness: Window,
    /// The last update and the version that it built on. The next shows if it changed anything.
    pending: Option<(Update, Option<u64>)>,
}

impl Session {
    pub fn new(event: &AuditEvent<'_>, created: Option<Time>) -> Self {
        let so_far = SessionSummary {
            object: event.object().into(),
            subresource: event.subresource,
            created,
            ..SessionSummary::default()
        };
        Self { so_far, quickness: Window::default(), pending: None }
    }

    pub fn last(&self) -> Time {
        self.so_far.all.last
    }

    pub fn on_conflict(&mut self) {
        self.so_far.conflicts += 1;
    }

    pub fn on_update(
        &mut self,
        event: &AuditEvent<'_>,
        names: &mut Names,
        thresholds: &Thresholds,
    ) {
        let update = Update { time: event.time(), share: self.share_of(event, names) };
        self.so_far.all.add(update.time);
        self.counts(update).without_body += u32::from(event.body.is_none());
        match self.pending.replace((update, event.version)) {
            Some((before, version)) if version.is_some() && version == event.version => {
                self.counts(before).no_ops += 1;
            }
            Some((before, _)) => self.count_write(before, thresholds),
            None => {}
        }
    }

    pub fn end(mut self, ending: SessionEnd, thresholds: &Thresholds) -> SessionSummary {
        if let Some((last, _)) = self.pending.take() {
            self.count_write(last, thresholds);
        }
        SessionSummary { ending, ..self.so_far }
    }

    fn counts(&mut self, update: Update) -> &mut UpdateCounts {
        &mut self.so_far.shares[usize::from(update.share)].counts
    }

    /// Once the places are taken, a new pod joins its account, and a new account the last place.
    fn share_of(&mut self, event: &AuditEvent<'_>, names: &mut Names) -> u8 {
        let is_account = |share: &SessionWriter| *share.user == *event.user;
        let known =
            self.so_far.shares.iter().position(|s| is_account(s) && s.pod.as_deref() == event.pod);
        let place = known.unwrap_or_else(|| {
            if self.so_far.shares.len() == MAX_SIDES {
                return self.so_far.shares.iter().rposition(is_account).unwrap_or(MAX_SIDES - 1);
            }
            let user = names.get(event.user);
            let pod = event.pod.map(|pod| names.get(pod));
            self.so_far.shares.push(SessionWriter { user, pod, counts: UpdateCounts::default() });
            self.so_far.shares.len() - 1
        });
        place as u8
    }

    fn count_write(&mut self, write: Update, thresholds: &Thresholds) {
        if let [Some(last), before, _] = self.so_far.latest {
            let [own, other] =
                [write, last].map(|update| &self.so_far.shares[usize::from(update.share)]);
            let has_written =
                self.so_far.shares.iter().any(|s| s.counts.writes > 0 && s.user == own.user);
            self.so_far.by_account.add(own.user == other.user, has_written);
            self.so_far.by_pod.add(write.share == last.share, own.counts.writes > 0);
            if write.share != last.share {
                let lag = write.time.since(last.time);
                let is_immediate =
                    before.is_some_and(|b| lag * IMMEDIATE_RATIO <= last.time.since(b.time));
                let counts = self.counts(write);
                if lag <= ANSWER {
                    counts.prompt += 1;
                }
                if is_immediate {
                    counts.immediate += 1;
                }
                if lag <= ANSWER && is_immediate {
                    counts.answers += 1;
                }
            }
        }
        self.counts(write).writes += 1;
        self.so_far.latest = [Some(write), self.so_far.latest[0], self.so_far.latest[1]];
        self.so_far.changes.add(thresholds.churn_writes_per_second, write.time);
        self.quickness.add(QUICK_PERIOD, write.time.stamp());
        if self.quickness.count(QUICK_PERIOD, write.time.stamp()) >= QUICK_UPDATES {
            self.so_far.quick.add(write.time);
        }
    }
}

/// A writer is frequent with one in this many of a session's updates. The others are passers-by.
const FREQUENT_ONE_IN: u64 = 10;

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
pub enum TimingPattern {
    Turns,
    /// Too many writes on one object, by whomever.
    Flood,
    /// One writer, faster than any lock is renewed.
    Quick,
    /// One writer, slower than any heartbeat.
    Rewrites,
    Unchanged,
}

impl TimingPattern {
    pub fn shape(self) -> Shape {
        match self {
            Self::Turns => Shape::Fight,
            Self::Flood | Self::Quick | Self::Rewrites => Shape::Churn,
            Self::Unchanged => Shape::NoOp,
        }
    }
}

/// The pattern that one session shows.
pub struct PatternMatch {
    pub pattern: TimingPattern,
    /// It is a loop without any other session.
    pub is_evident: bool,
    /// The part of the session that shows it.
    pub load: Period,
    pub returns: u32,
    pub frequent: SmallVec<[SessionWriter; 2]>,
}

/// Whether `part` is at least four fifths of `whole`.
fn is_most(part: u32, whole: u32) -> bool {
    u64::from(part) * 5 >= u64::from(whole) * 4
}

/// A session's writers: its accounts, or where there is only one, that account's pods.
struct SessionWriters {
    frequent: SmallVec<[SessionWriter; 2]>,
    order: WriteOrder,
    total: UpdateCounts,
}

impl SessionWriters {
    fn of(session: &SessionSummary) -> Self {
        let mut accounts = SmallVec::<[SessionWriter; 2]>::new();
        let mut total = UpdateCounts::default();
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
        let is_frequent = |share: &SessionWriter| {
            u64::from(share.counts.writes + share.counts.no_ops) * FREQUENT_ONE_IN
                >= session.all.count
        };
        accounts.retain(|account| is_frequent(account));
        let pods: SmallVec<_> =
            session.shares.iter().filter(|pod| is_frequent(pod)).cloned().collect();
        match accounts.len() {
            1 if pods.len() > 1 => Self { frequent: pods, order: session.by_pod, total },
            _ => Self { frequent: accounts, order: session.by_account, total },
        }
    }

    fn any(&self, holds: impl Fn(UpdateCounts) -> bool) -> bool {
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
pub fn classify(session: &SessionSummary, thresholds: &Thresholds) -> Option<PatternMatch> {
    let writers = SessionWriters::of(session);
    if !writers.any(|counts| counts.without_body > (counts.writes + counts.no_ops) / 2) {
        return None;
    }
    let (pattern, is_evident) = turns(session, &writers, thresholds)
        .or_else(|| flood(session))
        .or_else(|| unchanged(&writers))
        .or_else(|| rewrites(session, &writers, thresholds))?;
    let load = match pattern {
        TimingPattern::Quick => session.quick,
        TimingPattern::Unchanged => {
            let count = writers.total.no_ops + 1 - u32::from(NO_OPS_ON_ONE_OBJECT);
            Period { count: count.into(), ..session.all }
        }
        _ => session.all,
    };
    Some(PatternMatch {
        pattern,
        is_evident,
        load,
        returns: writers.order.returns,
        frequent: writers.frequent,
    })
}

fn turns(
    session: &SessionSummary,
    writers: &SessionWriters,
    thresholds: &Thresholds,
) -> Option<(TimingPattern, bool)> {
    let is_new = session.created.is_some_and(|time| session.all.last.since(time) < SETTING_UP);
    let is_life_cycle = is_new || session.ending == SessionEnd::Deletion;
    let needed = if is_life_cycle { LIFE_CYCLE_TURNS } else { thresholds.spread_undos };
    let is_fast = f64::from(session.changes.peak) >= 10.0 * thresholds.churn_writes_per_second;
    let returns = writers.order.returns;
    // Timers that fire together also seem to reply to each other, but they conflict.
    let is_answered = returns >= thresholds.report_undos
        && session.conflicts < returns.div_ceil(4)
        && (writers.has_an_answerer() || writers.is_in_lockstep());
    let has_turns =
        returns >= needed && writers.takes_turns() && (is_fast || writers.is_two_accounts());
    if has_turns { Some((TimingPattern::Turns, is_fast || is_answered)) } else { None }
}

fn flood(session: &SessionSummary) -> Option<(TimingPattern, bool)> {
    let is_flood =
        session.changes.was_sustained || is_a_flood(session.all.lasted(), session.changes.peak);
    if is_flood { Some((TimingPattern::Flood, true)) } else { None }
}

fn unchanged(writers: &SessionWriters) -> Option<(TimingPattern, bool)> {
    let keeps_sending_no_ops = |counts: UpdateCounts| {
        let excused = counts.writes * u32::from(NO_OPS_FOR_A_CHANGE);
        counts.no_ops >= excused + u32::from(NO_OPS_ON_ONE_OBJECT)
    };
    if writers.any(keeps_sending_no_ops) { Some((TimingPattern::Unchanged, false)) } else { None }
}

fn rewrites(
    session: &SessionSummary,
    writers: &SessionWriters,
    thresholds: &Thresholds,
) -> Option<(TimingPattern, bool)> {
    let writes = writers.total.writes;
    let interval = session.all.lasted() / writes.saturating_sub(1).max(1);
    // A status and a scale follow the world, and controllers look at that every so often.
    let is_slow = session.subresource == Subresource::Object
        && writes >= thresholds.churn_rewrites
        && interval > SLOWEST_HEARTBEAT
        && interval <= TEN_MINUTES / thresholds.churn_rewrites;
    match writers.frequent.len() {
        1 if session.quick.count > 0 => Some((TimingPattern::Quick, false)),
        1 if is_slow => Some((TimingPattern::Rewrites, false)),
        _ => None,
    }
}
