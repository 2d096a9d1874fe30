//! Reactions to the millisecond, where no one replica sees both a write and its answer.
//!
//! `managedFields` times a missed write only to the second, which cannot rank the sides of a
//! short round. The replicas' timelines together can, if their clocks agree.

use super::{
    model::{Loop, Turn},
    side::Side,
};
use crate::{
    detect::{MAX_TURNS, Outcome},
    time::millis,
};

/// One timed answer may be a stall.
const MIN_SAMPLES: usize = 2;

/// How far below and above a rough figure the true one can lie, in milliseconds.
const ROUGHNESS: (u64, u64) = (1100, 100);

/// Replaces the sides' rough reactions, unless the timelines contradict any of them.
pub fn sharpen(sides: &mut [Side], parts: &[&Loop]) {
    // Only here is every replica's every turn known.
    let full = parts.iter().filter(|part| part.timeline.len() == MAX_TURNS);
    let from = full.map(|part| part.timeline[0].time).max().unwrap_or_default();
    let to = parts.iter().map(|part| part.last_seen).min().unwrap_or_default();
    let mut turns: Vec<&Turn> = parts
        .iter()
        .flat_map(|part| &part.timeline)
        .filter(|turn| (from..=to).contains(&turn.time))
        .collect();
    turns.sort_by_key(|turn| (&turn.object, turn.time));

    let reaction = |side: &Side| {
        let answers = turns.array_windows().filter(|[write, answer]| {
            write.object == answer.object
                && write.outcome != Outcome::Refused
                && !write.writer.is(side)
                && answer.writer.is(side)
        });
        let mut samples: Vec<_> =
            answers.map(|[write, answer]| millis(answer.time.since(write.time))).collect();
        samples.sort_unstable();
        let median = *samples.get(samples.len() / 2).filter(|_| samples.len() >= MIN_SAMPLES)?;
        let is_plausible = |rough: u64| {
            (rough.saturating_sub(ROUGHNESS.0)..=rough + rough / 4 + ROUGHNESS.1).contains(&median)
        };
        side.reaction_ms.is_none_or(is_plausible).then_some(median)
    };
    if let Some(reactions) = sides.iter().map(reaction).collect::<Option<Vec<_>>>() {
        sides
            .iter_mut()
            .zip(reactions)
            .for_each(|(side, reaction)| (side.reaction_ms, side.rough) = (Some(reaction), false));
    }
}
