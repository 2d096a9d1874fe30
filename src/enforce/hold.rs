//! Which of a loop's objects are held, and when the next probe is due.

use std::{collections::HashMap, time::Duration};

use crate::{
    detect::{Held, Outcome},
    policy::Thresholds,
    time::{MINUTE, Time},
    write::ObjectId,
};

/// More objects than this, each fast enough to be held, make a fight wide long before.
const MAX_HELD: usize = 256;

/// One probe may be lost to a conflict or a deleted object. Three in a row are not.
const PROBES_THAT_MUST_STAND: u32 = 3;

/// So that a wide fight's probes stay under 1% of 20 writes a second.
const WIDE_BACK_OFF: u32 = 4;

#[derive(Clone, Copy)]
struct Schedule {
    due: Time,
    wait: Duration,
}

impl Schedule {
    fn new(wait: Duration, now: Time) -> Self {
        Self { due: now + wait, wait }
    }

    fn probed(&mut self, longest: Duration, now: Time) {
        *self = Self::new((self.wait * 2).min(longest), now);
    }
}

struct Hold {
    probes: Schedule,
    last: Time,
    /// The last attempt was refused, and its writer may take 1,000 s to come back.
    waiting: bool,
    ever_refused: bool,
}

struct Wide {
    probes: Schedule,
    /// The first probe since the keeper last acted, and how many there have been.
    unanswered: Option<(Time, u32)>,
}

#[derive(Default)]
pub struct Holds {
    objects: HashMap<ObjectId, Hold>,
    wide: Option<Wide>,
    released: Time,
    since: Option<Time>,
}

impl Holds {
    pub fn is_wide(&self) -> bool {
        self.wide.is_some()
    }

    pub fn held(&self) -> Option<Held> {
        let (is_wide, awaits_a_writer) = (self.is_wide(), self.is_waiting());
        self.since.map(|since| Held { since, is_wide, awaits_a_writer })
    }

    /// Whether a refused writer is yet to come back.
    fn is_waiting(&self) -> bool {
        self.is_wide() || self.objects.values().any(|hold| hold.waiting)
    }

    /// `None` if the object is not held.
    pub fn probe_is_due(&self, object: ObjectId, now: Time) -> Option<bool> {
        let wide = self.wide.as_ref().map(|wide| wide.probes);
        let probes = wide.or_else(|| Some(self.objects.get(&object)?.probes))?;
        Some(now >= probes.due)
    }

    pub fn hold(&mut self, object: ObjectId, first_wait: Duration, now: Time) {
        if self.objects.len() < MAX_HELD {
            let probes = Schedule::new(first_wait, now);
            self.objects.entry(object).or_insert(Hold {
                probes,
                last: now,
                waiting: false,
                ever_refused: false,
            });
            self.since.get_or_insert(now);
        }
    }

    /// After a release the other side rewrites every object, which is no reason to hold again.
    pub fn hold_all(&mut self, keeper_acted: Time, thresholds: &Thresholds, now: Time) {
        if self.wide.is_none() && keeper_acted > self.released {
            self.wide =
                Some(Wide { probes: Schedule::new(thresholds.wide_probe, now), unanswered: None });
            self.since.get_or_insert(now);
        }
    }

    pub fn release(&mut self, object: ObjectId) {
        self.objects.remove(&object);
    }

    /// Takes note of an undo on `object`, which is still fast enough to hold if `hot`.
    pub fn note(
        &mut self,
        object: ObjectId,
        outcome: Outcome,
        hot: bool,
        thresholds: &Thresholds,
        now: Time,
    ) {
        if let (Some(wide), Outcome::Probe) = (&mut self.wide, outcome) {
            wide.probes.probed(thresholds.wide_probe * WIDE_BACK_OFF, now);
            wide.unanswered.get_or_insert((now, 0)).1 += 1;
        }
        let Some(hold) = self.objects.get_mut(&object) else { return };
        hold.last = now;
        hold.waiting = outcome == Outcome::Refused;
        hold.ever_refused |= hold.waiting;
        match outcome {
            Outcome::Probe => hold.probes.probed(thresholds.longest_probe, now),
            _ if !hot && !hold.ever_refused => self.release(object),
            // A stored undo shows as much as a probe would.
            Outcome::Allowed => hold.probes.due = hold.probes.due.max(now + thresholds.first_probe),
            Outcome::Refused | Outcome::WouldRefuse => {}
        }
    }

    /// Releases whatever has stood for `patience`, or has not been asked for in `gap`.
    pub fn review(&mut self, keeper_acted: Time, patience: Duration, gap: Duration, now: Time) {
        self.objects
            .retain(|_, hold| now.since(hold.last) < if hold.waiting { gap } else { patience });
        if let Some(wide) = &mut self.wide {
            wide.unanswered.take_if(|(first, _)| keeper_acted >= *first);
            // Longer than another replica takes to tell of the keeper, and short of ten minutes.
            let patience = patience.clamp(MINUTE * 2, MINUTE * 6);
            if wide.unanswered.is_some_and(|(first, count)| {
                count >= PROBES_THAT_MUST_STAND && now.since(first) >= patience
            }) {
                *self = Self { released: now, ..Self::default() };
            }
        }
        if self.wide.is_none() && self.objects.is_empty() {
            self.since = None;
        }
    }
}
