//! One object's updates, from one rest to the next, as a few counts.

use std::{rc::Rc, time::Duration};

use derive_more::AddAssign;
use smallvec::SmallVec;

use crate::{
    finding::{MAX_SIDES, Sample},
    meter::{Streak, Window},
    policy::Thresholds,
    scan::{event::Event, tables::Names},
    time::{MINUTE, SECOND, TEN_SECONDS, Time},
    write::Part,
};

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
pub struct Share {
    pub user: Rc<str>,
    pub pod: Option<Rc<str>>,
    pub counts: Counts,
}

#[derive(Clone, Copy, Default, AddAssign)]
pub struct Counts {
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
pub struct Order {
    /// Writes by a writer who was overwritten since their last one.
    pub returns: u32,
    /// Writes by the writer of the one before.
    pub doubles: u32,
}

impl Order {
    fn add(&mut self, is_same_writer: bool, has_written: bool) {
        self.doubles += u32::from(is_same_writer);
        self.returns += u32::from(!is_same_writer && has_written);
    }
}

/// How fast changes have come.
#[derive(Clone, Copy, Default)]
pub struct Pace {
    /// The most in ten seconds.
    pub peak: u32,
    /// They kept up their threshold's rate for a minute.
    pub was_sustained: bool,
    recent: Window,
    streak: Streak,
}

impl Pace {
    fn add(&mut self, per_second: f64, now: Time) {
        self.recent.add(TEN_SECONDS, now.stamp());
        self.peak = self.peak.max(self.recent.count(TEN_SECONDS, now.stamp()));
        self.was_sustained |= self.streak.extend(per_second, now.stamp()) >= MINUTE;
    }
}

/// A number of updates, and the times of the first and the last.
#[derive(Clone, Copy)]
pub struct Load {
    pub first: Time,
    pub last: Time,
    pub updates: u32,
}

impl Load {
    fn starting(now: Time) -> Self {
        Self { first: now, last: now, updates: 0 }
    }

    fn add(&mut self, now: Time) {
        self.last = now;
        self.updates += 1;
    }

    pub fn lasted(self) -> Duration {
        self.last.since(self.first)
    }
}

/// An update, with its writer's place among the shares.
#[derive(Clone, Copy)]
pub struct Update {
    pub time: Time,
    pub share: u8,
}

/// Why a session is over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Rest,
    Deletion,
}

/// All that is known of a session.
pub struct Summary {
    pub object: Sample,
    /// The subresource through which its first update came.
    pub part: Part,
    pub created: Option<Time>,
    pub ending: Ending,
    pub all: Load,
    /// The stretch in which the object was written quickly.
    pub quick: Option<Load>,
    pub shares: SmallVec<[Share; 2]>,
    /// The last few writes, newest first.
    pub latest: [Option<Update>; 3],
    pub by_account: Order,
    pub by_pod: Order,
    pub conflicts: u32,
    pub changes: Pace,
}

pub struct Session {
    so_far: Summary,
    quickness: Window,
    /// The last update and the version that it built on. The next shows if it changed anything.
    pending: Option<(Update, Option<u64>)>,
}

impl Session {
    pub fn new(event: &Event<'_>, created: Option<Time>) -> Self {
        let so_far = Summary {
            object: event.sample(),
            part: event.part,
            created,
            ending: Ending::Rest,
            all: Load::starting(event.time()),
            quick: None,
            shares: SmallVec::new(),
            latest: [None; 3],
            by_account: Order::default(),
            by_pod: Order::default(),
            conflicts: 0,
            changes: Pace::default(),
        };
        Self { so_far, quickness: Window::default(), pending: None }
    }

    pub fn last(&self) -> Time {
        self.so_far.all.last
    }

    pub fn on_conflict(&mut self) {
        self.so_far.conflicts += 1;
    }

    pub fn on_update(&mut self, event: &Event<'_>, names: &mut Names, thresholds: &Thresholds) {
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

    pub fn end(mut self, ending: Ending, thresholds: &Thresholds) -> Summary {
        if let Some((last, _)) = self.pending.take() {
            self.count_write(last, thresholds);
        }
        Summary { ending, ..self.so_far }
    }

    fn counts(&mut self, update: Update) -> &mut Counts {
        &mut self.so_far.shares[usize::from(update.share)].counts
    }

    /// Once the places are taken, a new pod joins its account, and a new account the last place.
    fn share_of(&mut self, event: &Event<'_>, names: &mut Names) -> u8 {
        let is_account = |share: &Share| *share.user == *event.user;
        let known =
            self.so_far.shares.iter().position(|s| is_account(s) && s.pod.as_deref() == event.pod);
        let place = known.unwrap_or_else(|| {
            if self.so_far.shares.len() == MAX_SIDES {
                return self.so_far.shares.iter().rposition(is_account).unwrap_or(MAX_SIDES - 1);
            }
            let user = names.get(event.user);
            let pod = event.pod.map(|pod| names.get(pod));
            self.so_far.shares.push(Share { user, pod, counts: Counts::default() });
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
                counts.prompt += u32::from(lag <= ANSWER);
                counts.immediate += u32::from(is_immediate);
                counts.answers += u32::from(lag <= ANSWER && is_immediate);
            }
        }
        self.counts(write).writes += 1;
        self.so_far.latest = [Some(write), self.so_far.latest[0], self.so_far.latest[1]];
        self.so_far.changes.add(thresholds.churn_writes_per_second, write.time);
        self.quickness.add(QUICK_PERIOD, write.time.stamp());
        if self.quickness.count(QUICK_PERIOD, write.time.stamp()) >= QUICK_UPDATES {
            self.so_far.quick.get_or_insert(Load::starting(write.time)).add(write.time);
        }
    }
}
