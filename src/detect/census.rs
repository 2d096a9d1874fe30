//! The census of a loop: how many objects it has right now, counted without a list of them.
//!
//! Time is cut into epochs. Each object remembers the epoch and the level at which it was last
//! counted, and takes itself out of that count when it is counted again. An object that stays
//! quiet for two epochs drops out by itself.

use std::time::Duration;

use crate::time::{Time, millis};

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
    counted: Option<(u16, Level)>,
}

impl Link {
    pub fn to(loop_id: LoopId) -> Self {
        Self { loop_id, counted: None }
    }

    pub fn loop_id(self) -> LoopId {
        self.loop_id
    }
}

/// What can be in loops: an object, or a name that comes and goes.
pub trait Linked {
    /// The loops that it is in, the latest last.
    fn links(&self) -> &[Link];

    /// Its place in a loop, which it gets if it has none.
    fn link(&mut self, id: LoopId) -> &mut Link;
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
        let epoch = (now.millis() / millis(epoch_length)) as u16;
        match epoch.wrapping_sub(self.epoch) {
            0 => {}
            1 => self.counts = [[0; 3], self.counts[0]],
            _ => self.counts = Default::default(),
        }
        self.epoch = epoch;
        match link.counted.replace((epoch, level)) {
            Some((then, level)) => {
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
