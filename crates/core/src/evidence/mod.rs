//! Keeps what is only shown. It is fed with each ruling, and no ruling depends on it.

mod busiest;
pub mod counts;
mod record;
mod rollouts;
mod sides;

use std::{collections::VecDeque, mem::replace, sync::Arc, time::Duration};

use foldhash::HashMap;

pub use self::record::CoreView;
use self::{
    busiest::{Accounts, Busiest},
    record::Record,
    rollouts::{Rollouts, WriteClass},
    sides::SeenWrite,
};
use crate::{
    change::{AccountId, Keys, Write},
    detect::{Assessment, Detector, LoopId, OpenLoop, Outcome, Progress, Recorded, Shape},
    enforce::{AllowReason, RejectReason, Review, Ruling},
    finding::{
        model::{Action, Loop},
        notice::{Cause, Verdict},
        side::Party,
        stored::StoredLoop,
        top::{Stats, Top},
    },
    policy::Settings,
    table::Lru,
    time::{TEN_SECONDS, Time},
};

/// Ended loops that wait for their last report: as many as there can be WriteLoops.
const ENDED: usize = 200;

/// More records than the detector has loops. Past it, those of closed candidates go at once.
const MAX_RECORDS: usize = 4096;

/// A change in a loop's life.
#[derive(Debug)]
pub struct Transition {
    pub kind: TransitionKind,
    pub found: Loop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransitionKind {
    Started,
    Changed,
    Ended,
}

#[derive(Default)]
pub struct Recorder {
    records: HashMap<LoopId, Record>,
    /// What the log has last said of each loop: its action, and its keeper.
    announced: HashMap<LoopId, (Action, Option<Party>)>,
    /// The latest first.
    ended: VecDeque<Arc<Loop>>,
    accounts: Accounts,
    busiest: Busiest,
    warnings: Warnings,
    rollouts: Rollouts,
    /// How many objects of each fight are listed in `Loop::all_objects`.
    pub max_objects: usize,
}

impl Recorder {
    pub fn new(keys: Keys) -> Self {
        Self { rollouts: Rollouts::new(keys), ..Self::default() }
    }

    /// What to tell a write's client and the audit log. Nothing changes.
    pub fn verdict(&self, review: Review<'_>, ruling: Ruling) -> Verdict {
        let Review { write, settings, assessment, found } = review;
        let record = assessment.subject.and_then(|id| self.records.get(&id));
        let reported = found.filter(|found| found.name().is_some()).zip(record);
        let cause = match ruling {
            Ruling::Reject(RejectReason::WriteLimit(limit)) => Some(Cause::Limit(limit)),
            Ruling::Allow(AllowReason::Allowed) => None,
            _ => reported
                .map(|(found, record)| Cause::Loop(record.notice(review, found, ruling).into())),
        };
        let outcome = ruling.outcome(settings.mode);
        let warn = cause.is_some()
            && outcome != Outcome::Refused
            && self.warnings.is_due(write, assessment.subject, outcome);
        Verdict { outcome, cause, warn, refusal_code: settings.refusal_code }
    }

    pub fn on_warned(&mut self, review: Review<'_>, outcome: Outcome) {
        self.warnings.on_warned(review.write, review.assessment.subject, outcome);
    }

    /// Takes in a write, what was ruled about it, and the loops in which it counts.
    pub fn note(
        &mut self,
        review: Review<'_>,
        ruling: Ruling,
        recorded: &Recorded,
        detector: &Detector,
    ) {
        let Review { write, settings, assessment, .. } = review;
        let outcome = ruling.outcome(settings.mode);
        if assessment.progress == Progress::New && outcome != Outcome::Refused {
            self.accounts.on_write(write, assessment.undoes());
            self.rollouts.on_write(write, settings, class(assessment, recorded, detector));
        }
        if let Some(updates) = recorded.updates {
            self.busiest.on_update(write, updates);
        }
        for turn in &recorded.turns {
            let Some(found) = detector.loops().get(turn.loop_id) else { continue };
            let record = self.records.entry(turn.loop_id).or_default();
            let seen =
                SeenWrite { write, settings, found, turn, outcome, max_objects: self.max_objects };
            record.on_write(seen, assessment, ruling);
        }
        if self.records.len() > MAX_RECORDS {
            self.records
                .retain(|id, record| record.is_reported() || detector.loops().get(*id).is_some());
        }
    }

    /// Takes in a write whose changes are not known. It can only be a step of a chain.
    pub fn note_hidden(&mut self, write: &Write<'_>, settings: &Settings<'_>) {
        self.rollouts.on_write(write, settings, WriteClass::Hidden);
    }

    /// Takes in the WriteLoops of rollouts, and what the detector has from the others.
    pub fn adopt(&mut self, rollouts: Vec<StoredLoop>, detector: &Detector) {
        self.rollouts.adopt(rollouts);
        for (id, found) in detector.loops().iter() {
            if let Some(record) = self.records.get_mut(&id) {
                record.on_stored(found);
            }
        }
    }

    pub fn undecided_rollouts(&self, now: Time) -> u64 {
        self.rollouts.undecided(now)
    }

    /// `None` for a loop that a rollout tells of, unless it has been announced already.
    fn finding(&self, id: LoopId, found: &OpenLoop, view: CoreView<'_>) -> Option<Loop> {
        let mut found = self.records.get(&id)?.finding(found, view);
        if found.shape == Shape::Fight {
            found.chain = self.rollouts.of_fight(&found);
        }
        if !self.announced.contains_key(&id) && self.rollouts.tell_of(&found) {
            return None;
        }
        Some(found)
    }

    fn end(&mut self, mut found: Loop) -> Transition {
        found.end();
        self.ended.truncate(ENDED - 1);
        self.ended.push_front(found.clone().into());
        Transition { kind: TransitionKind::Ended, found }
    }

    pub fn on_policy(&mut self) {
        self.records.values_mut().for_each(Record::on_policy);
    }

    pub fn on_decisions(&mut self) {
        self.records.values_mut().for_each(Record::on_decisions);
    }

    /// Says what has changed since the last call, given the loops that have `closed` meanwhile.
    pub fn tick(&mut self, closed: &[(LoopId, OpenLoop)], view: CoreView<'_>) -> Vec<Transition> {
        let mut transitions = Vec::new();
        for (id, found) in closed {
            let Some(found) = self.finding(*id, found, view) else { continue };
            if self.announced.remove(id).is_none() {
                transitions
                    .push(Transition { kind: TransitionKind::Started, found: found.clone() });
            }
            transitions.push(self.end(found));
        }
        let loops = view.detector.loops();
        self.records.retain(|id, _| loops.get(*id).is_some());
        for (id, found) in loops.iter().filter(|(_, found)| found.is_seen()) {
            let Some(record) = self.records.get(&id) else { continue };
            let standing = record.standing(found, view);
            let kind = match self.announced.get_mut(&id).map(|said| replace(said, standing.clone()))
            {
                None => TransitionKind::Started,
                Some((action, keeper))
                    if action != standing.0 || (keeper.is_some() && keeper != standing.1) =>
                {
                    TransitionKind::Changed
                }
                Some(_) => continue,
            };
            if let Some(found) = self.finding(id, found, view) {
                self.announced.insert(id, standing);
                transitions.push(Transition { kind, found });
            }
        }
        let [started, ended] = self.rollouts.tick(view.now);
        transitions.extend(
            started.into_iter().map(|found| Transition { kind: TransitionKind::Started, found }),
        );
        transitions.extend(ended.into_iter().map(|found| self.end(found)));
        self.busiest.tick(view.detector.objects(), view.now);
        transitions
    }

    /// The finding of a loop that goes on, if it is to be reported.
    pub fn open(&self, id: LoopId, view: CoreView<'_>) -> Option<Loop> {
        self.finding(id, view.detector.loops().get(id).filter(|found| found.is_seen())?, view)
    }

    pub fn open_rollouts(&self) -> impl Iterator<Item = Loop> {
        self.rollouts.open()
    }

    pub fn ended(&self) -> VecDeque<Arc<Loop>> {
        self.ended.clone()
    }

    pub fn top(&self, detector: &Detector, now: Time) -> Top {
        self.accounts.top(self.busiest.usage(detector.objects(), now).collect(), now)
    }

    pub fn stats(&self, detector: &Detector, now: Time) -> Stats {
        let objects = detector.objects();
        Stats {
            objects: objects.len(),
            capacity: objects.capacity(),
            early_evictions: objects.early_evictions(),
            unfollowed: detector.loops().overflow(),
            busiest: self.accounts.busiest_service_accounts(now),
        }
    }
}

fn class(assessment: &Assessment, recorded: &Recorded, detector: &Detector) -> WriteClass {
    if !assessment.undoes() {
        return WriteClass::Plain;
    }
    let mut loops = recorded.turns.iter().filter_map(|turn| detector.loops().get(turn.loop_id));
    if loops.any(|found| found.shape() == Shape::Fight) {
        WriteClass::UndoesRival
    } else {
        WriteClass::UndoesItself
    }
}

/// The time between two warnings of one kind to one writer about one loop. Clients log each one.
const INTERVAL: Duration = TEN_SECONDS;

/// More writers than are in loops at one time.
const CAPACITY: usize = 4096;

/// A writer, a loop, and whether the warning is that enforce would reject.
type Topic = (AccountId, Option<LoopId>, bool);

#[derive(Default)]
pub struct Warnings(Lru<Topic, Time, CAPACITY>);

impl Warnings {
    pub fn is_due(&self, write: &Write<'_>, about: Option<LoopId>, outcome: Outcome) -> bool {
        let last = self.0.peek(&topic(write, about, outcome));
        last.is_none_or(|last| write.time.since(*last) >= INTERVAL)
    }

    pub fn on_warned(&mut self, write: &Write<'_>, about: Option<LoopId>, outcome: Outcome) {
        self.0.put(topic(write, about, outcome), write.time);
    }
}

fn topic(write: &Write<'_>, about: Option<LoopId>, outcome: Outcome) -> Topic {
    (write.writer_id.account, about, outcome == Outcome::WouldRefuse)
}
