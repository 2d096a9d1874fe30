//! Who wrote what when, which is all that a log without bodies shows.
//!
//! An object's updates form a spell until it rests for a gap. A spell is judged once it is over,
//! so that two timers which drift past each other do not pass for answers.

use std::{collections::HashSet, num::NonZeroUsize, rc::Rc};

use lru::LruCache;
use smallvec::SmallVec;

use super::{
    event::{Event, MAX_USERS, Verb},
    suspects::Suspects,
};
use crate::{
    finding::{Loop, MAX_SIDES, Sample},
    meter::{Streak, Window},
    policy::{Mode, Policy},
    time::{SECOND, TEN_SECONDS, Time},
    write::{Keys, Write},
};

const OBJECTS: NonZeroUsize = NonZeroUsize::new(100_000).unwrap();

/// An answer comes within a second, and after a small part of the wait before the write it answers.
const ANSWER_RATIO: u32 = 8;

#[derive(Clone)]
pub struct Part {
    pub user: Rc<str>,
    pub pod: Option<Rc<str>>,
    pub writes: u32,
    /// Writes right on the heels of another writer's.
    pub answers: u32,
}

pub struct Spell {
    pub object: Sample,
    pub first: Time,
    pub last: Time,
    pub parts: SmallVec<[Part; 2]>,
    /// The last few writes, newest first, each with its place in `parts`.
    pub latest: [Option<(Time, u8)>; 3],
    /// Writes by a writer who was overwritten since their last one.
    pub returns: u32,
    pub conflicts: u32,
    /// Updates known to have changed nothing: the next one built on the same version.
    pub no_ops: u32,
    /// The most writes in ten seconds.
    pub peak: u32,
    pub kept_churning: bool,
    pub kept_idling: bool,
    /// The last update, which counts once the next has shown that it changed something.
    pending: Option<(Time, u8, Option<u64>)>,
    recent: Window,
    churn: Streak,
    idling: Streak,
}

pub struct Turns<'a> {
    policy: &'a Policy,
    keys: &'a Keys,
    spells: LruCache<u64, Spell>,
    names: HashSet<Rc<str>>,
    suspects: Suspects,
    now: Time,
}

impl<'a> Turns<'a> {
    pub fn new(policy: &'a Policy, keys: &'a Keys) -> Self {
        let suspects = Suspects::new(policy.thresholds);
        Self {
            policy,
            keys,
            spells: LruCache::sparse(OBJECTS),
            names: HashSet::new(),
            suspects,
            now: Time::default(),
        }
    }

    pub fn note(&mut self, event: &Event<'_>) {
        let Some(request) = event.request().filter(|request| !request.dry_run) else { return };
        let key = self.keys.long(event.object());
        self.now = event.time();
        if !event.is_stored_write() {
            self.spells
                .peek_mut(&key)
                .into_iter()
                .for_each(|spell| spell.conflicts += u32::from(event.code == 409));
            return;
        }
        let mut write = Write::bare(request, self.keys, self.now);
        self.policy.apply(&mut write, Mode::Audit);
        let counts = event.verb == Verb::Update
            && event.body.is_none()
            && !event.is_named_like_a_lock()
            && !write.is_exempt;
        if self.spells.peek(&key).is_some_and(|spell| {
            !counts || self.now.since(spell.last) >= self.policy.thresholds.gap
        }) {
            self.spells.pop(&key).into_iter().for_each(|spell| self.close(spell));
        }
        if !counts {
            return;
        }
        if !self.spells.contains(&key)
            && let Some((_, oldest)) = self.spells.push(key, Spell::new(event))
        {
            self.close(oldest);
        }
        let (user, pod) = (self.intern(event.user), event.pod.map(|pod| self.intern(pod)));
        let spell = self.spells.get_mut(&key).expect("it was just found or added");
        let part = spell.part(user, pod);
        match spell.pending.replace((self.now, part, event.version)) {
            Some((time, _, version)) if version.is_some() && version == event.version => {
                spell.no_ops += 1;
                spell.kept_idling |=
                    spell.idling.add(self.policy.thresholds.no_op_writes_per_second, time.stamp());
            }
            Some((time, part, _)) => spell.count(time, part, self.policy),
            None => {}
        }
        spell.last = self.now;
    }

    fn intern(&mut self, name: &str) -> Rc<str> {
        if self.names.len() > MAX_USERS {
            self.names.clear();
        }
        self.names.get(name).cloned().unwrap_or_else(|| {
            let name = Rc::<str>::from(name);
            self.names.insert(Rc::clone(&name));
            name
        })
    }

    fn close(&mut self, mut spell: Spell) {
        if let Some((time, part, _)) = spell.pending.take() {
            spell.count(time, part, self.policy);
        }
        self.suspects.consider(&spell);
    }

    pub fn finish(mut self) -> Vec<Loop> {
        while let Some((_, spell)) = self.spells.pop_lru() {
            self.close(spell);
        }
        self.suspects.finish(self.now)
    }
}

impl Spell {
    fn new(event: &Event<'_>) -> Self {
        let (parts, latest, pending, recent, churn, idling) = Default::default();
        Self {
            object: event.sample(),
            first: event.time(),
            last: event.time(),
            returns: 0,
            conflicts: 0,
            no_ops: 0,
            peak: 0,
            kept_churning: false,
            kept_idling: false,
            parts,
            latest,
            pending,
            recent,
            churn,
            idling,
        }
    }

    pub fn writes(&self) -> u32 {
        self.parts.iter().map(|part| part.writes).sum()
    }

    /// Writers past the last place share it.
    fn part(&mut self, user: Rc<str>, pod: Option<Rc<str>>) -> u8 {
        let known = self.parts.iter().position(|part| part.user == user && part.pod == pod);
        if known.is_none() && self.parts.len() < MAX_SIDES {
            self.parts.push(Part { user, pod, writes: 0, answers: 0 });
        }
        known.unwrap_or(self.parts.len() - 1) as u8
    }

    fn count(&mut self, now: Time, index: u8, policy: &Policy) {
        let part = &mut self.parts[usize::from(index)];
        if let [Some((last, _)), Some((before, _)), _] = self.latest
            && self.latest[0].is_some_and(|(_, other)| other != index)
        {
            self.returns += u32::from(part.writes > 0);
            part.answers +=
                u32::from(now.since(last) <= (last.since(before) / ANSWER_RATIO).min(SECOND));
        }
        part.writes += 1;
        self.latest = [Some((now, index)), self.latest[0], self.latest[1]];
        self.recent.add(TEN_SECONDS, now.stamp());
        self.peak = self.peak.max(self.recent.count(TEN_SECONDS, now.stamp()));
        self.kept_churning |=
            self.churn.add(policy.thresholds.churn_writes_per_second, now.stamp());
    }
}
