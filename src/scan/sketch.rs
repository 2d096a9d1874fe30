//! A finding that is put together from a log's events, where no guard of ours made one.

use crate::{
    finding::{
        self, Loop, MAX_SAMPLES, MAX_TURNS, Outcome, Party, Sample, Shape, Side, State, Turn,
    },
    time::{MINUTE, Time},
};

pub fn blank(shape: Shape, first_seen: Time) -> Loop {
    Loop { shape, first_seen, ..Loop::default() }
}

pub fn turn(time: Time, writer: Party, object: &Sample, outcome: Outcome) -> Turn {
    let object = match &*object.namespace {
        "" => object.name.clone(),
        namespace => format!("{namespace}/{}", object.name),
    };
    Turn { time, writer, object, value: Turn::UNKNOWN.into(), outcome }
}

/// Adds the evidence of `more`, whose count of objects is of those that `found` lacks.
pub fn absorb(found: &mut Loop, more: Loop) {
    found.totals += more.totals;
    found.object_count += more.object_count;
    found.first_seen = found.first_seen.min(more.first_seen);
    found.last_seen = found.last_seen.max(more.last_seen);
    more.resource.split(',').for_each(|one| finding::add_resource(&mut found.resource, one));
    for sample in more.sample_objects {
        finding::keep_smallest(&mut found.sample_objects, sample, MAX_SAMPLES);
    }
    found.sides.extend(more.sides);
    found.sides = Side::combine(found.shape, std::mem::take(&mut found.sides));
    found.timeline.extend(more.timeline);
    found.timeline.sort_by_key(|turn| turn.time);
    found.timeline.drain(..found.timeline.len().saturating_sub(MAX_TURNS));
}

/// Fills in what follows from the evidence. `end` is the time of the log's last event.
pub fn finish(mut found: Loop, end: Time) -> Loop {
    found.state = if end.since(found.last_seen) < MINUTE { State::Active } else { State::Ended };
    found.average_rates();
    found
}
