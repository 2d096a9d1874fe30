//! The census of a loop: how many objects it has right now, counted without a list of them.
//!
//! Time is cut into epochs. Each object remembers the epoch and the level at which it was last
//! counted, and takes itself out of that count when it is counted again. An object that stays
//! quiet for two epochs drops out by itself.

use std::time::Duration;

use crate::time::{Time, millis};

/// Epochs for which an object may be quiet and still be in its loop. A refused writer in a wide
/// fight comes back every half hour, and then to any one of the replicas.
const EPOCHS_AWAY: u16 = 12;

fn epoch(length: Duration, now: Time) -> u16 {
    (now.millis() / millis(length)) as u16
}

/// How much of the pattern one object shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Touched,
    /// Enough to report, if many objects show as much.
    Some,
    Full,
}

/// One loop on this replica. It is never used for another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LoopId(u32);

impl LoopId {
    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }
}

/// An object's place in one loop's census.
#[derive(Clone, Copy)]
pub struct Link {
    loop_id: LoopId,
    /// The epoch in which it was last counted, and at which level.
    epoch: u16,
    level: Option<Level>,
    /// How often it has been counted without dropping out for long.
    turns: u8,
}

impl Link {
    pub fn to(loop_id: LoopId) -> Self {
        Self { loop_id, epoch: 0, level: None, turns: 0 }
    }

    pub fn loop_id(self) -> LoopId {
        self.loop_id
    }

    /// How many turns of the loop the object has seen lately.
    pub fn turns(self, epoch_length: Duration, now: Time) -> u32 {
        let idle = epoch(epoch_length, now).wrapping_sub(self.epoch);
        if idle <= EPOCHS_AWAY { self.turns.into() } else { 0 }
    }
}

/// What can be in loops: an object, or a name that comes and goes.
pub trait Linked {
    /// The loops that it is in, the latest last.
    fn links(&self) -> &[Link];

    /// Its place in a loop, which it gets if it has none.
    fn link(&mut self, id: LoopId) -> &mut Link;
}

/// What is in one loop at most.
impl Linked for Option<Link> {
    fn links(&self) -> &[Link] {
        self.as_slice()
    }

    fn link(&mut self, id: LoopId) -> &mut Link {
        self.take_if(|link| link.loop_id != id);
        self.get_or_insert(Link::to(id))
    }
}

#[derive(Default)]
pub struct Census {
    epoch: u16,
    /// For this epoch and the one before, by level.
    counts: [[u32; 3]; 2],
    /// All objects that were ever counted.
    total: u64,
}

impl Census {
    pub fn count(&mut self, link: &mut Link, level: Level, epoch_length: Duration, now: Time) {
        let epoch = epoch(epoch_length, now);
        match epoch.wrapping_sub(self.epoch) {
            0 => {}
            1 => self.counts = [[0; 3], self.counts[0]],
            _ => self.counts = Default::default(),
        }
        self.epoch = epoch;
        link.turns = (link.turns(epoch_length, now) as u8).saturating_add(1);
        let then = std::mem::replace(&mut link.epoch, epoch);
        match link.level.replace(level) {
            Some(level) => {
                if let Some(counts) = self.counts.get_mut(usize::from(epoch.wrapping_sub(then))) {
                    counts[level as usize] = counts[level as usize].saturating_sub(1);
                }
            }
            None => self.total += 1,
        }
        self.counts[0][level as usize] += 1;
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn at_least(&self, level: Level) -> u32 {
        self.counts.iter().flat_map(|counts| &counts[level as usize..]).sum()
    }
}

#[test]
fn an_object_counts_once_and_drops_out_when_quiet() {
    let (mut census, mut links) = (Census::default(), [Link::to(LoopId(1)); 2]);
    let mut count = |object: usize, level, millis| {
        census.count(&mut links[object], level, crate::time::SECOND, Time::from_millis(millis));
        (census.at_least(Level::Some), census.at_least(Level::Full), census.total)
    };
    assert_eq!(count(0, Level::Some, 0), (1, 0, 1));
    assert_eq!(count(1, Level::Some, 0), (2, 0, 2));
    assert_eq!(count(0, Level::Full, 1000), (2, 1, 2));
    assert_eq!(count(0, Level::Full, 2000), (1, 1, 2));
}
