//! Our annotation: when it is added, put back and removed. It must never start a loop of its own.

use foldhash::{HashMap, HashSet};

use super::ruling::Review;
use crate::{
    change::{Keys, ObjectId, Operation, Write},
    detect::{AdoptedLoop, Detector, LoopId, OpenLoop},
    policy::Settings,
    table::Lru,
};

/// Past this many annotated objects, the oldest keep their annotation when their loop ends.
const MARKED: usize = 25_000;

/// Writes that take our annotation off, after which a loop is no longer annotated: an owner that
/// repairs its annotations would store one more write in every round. One or two may come from a
/// client that drops all annotations in the course of other work.
const MAX_STRIPPINGS: u8 = 3;

/// What `/mutate` does with our annotation.
#[derive(Debug, PartialEq, Eq)]
pub enum Mark {
    Leave,
    Set(String),
    Remove,
}

#[derive(Default)]
pub struct Marks {
    keys: Keys,
    /// Objects that have carried our annotation while in a loop, and those that ended WriteLoops
    /// name.
    marked: Lru<ObjectId, (), MARKED>,
    of_ended_loops: HashSet<ObjectId>,
    strippings: HashMap<LoopId, u8>,
}

impl Marks {
    pub fn new(keys: Keys) -> Self {
        Self { keys, ..Self::default() }
    }

    /// Says what to do with our annotation, and changes nothing.
    pub fn decide(&self, write: &Write<'_>, settings: &Settings<'_>, detector: &Detector) -> Mark {
        if !settings.annotates() || write.is_exempt || !write.is_live_update() {
            return Mark::Leave;
        }
        let is_running = |found: &OpenLoop| {
            (found.is_seen() || found.stored().is_some_and(|it| it.is_active))
                && !settings.is_allowed(write)
        };
        let running =
            |name| detector.loops().annotated_as(name).filter(|(_, found)| is_running(found));
        let by_name = || ObjectId::named(write.object, &self.keys);
        match (marks(write), write.changes.is_empty()) {
            // Putting it back unchanged makes this a write that stores nothing. An object that only
            // carries a copy of the annotation is in no loop.
            ([Some(stripped), None], true)
                if let Some((id, found)) = running(stripped)
                    && found.has_writer(write)
                    && (detector.is_in_loop(write.object_id, id)
                        || found.stored().is_some_and(|it| it.objects.contains(&by_name()))) =>
            {
                Mark::Set(stripped.into())
            }
            // An undo is stored anyway, so the annotation adds no write.
            ([_, None], false)
                if let assessment = detector.read(write, settings)
                    && let Some(id) = assessment.subject.filter(|id| !self.is_unwelcome(*id))
                    && let Some(found) = detector.loops().get(id)
                    && assessment.undoes()
                    && found.shape().has_sides()
                    && !settings.is_allowed(write) =>
            {
                found.name_for(write).map_or(Mark::Leave, Mark::Set)
            }
            ([Some(stored), Some(sent)], false)
                if stored == sent
                    && running(sent).is_none()
                    && (self.marked.contains(&write.object_id)
                        || self.of_ended_loops.contains(&by_name())) =>
            {
                Mark::Remove
            }
            _ => Mark::Leave,
        }
    }

    fn is_unwelcome(&self, id: LoopId) -> bool {
        self.strippings.get(&id).is_some_and(|count| *count >= MAX_STRIPPINGS)
    }

    pub fn record(
        &mut self,
        Review { write, assessment, found, .. }: Review<'_>,
        detector: &Detector,
    ) {
        if write.operation == Operation::Create {
            return;
        }
        let [old, new] = marks(write);
        let is_in_a_fight =
            assessment.undo.is_some() && found.is_some_and(|found| found.shape().has_sides());
        if new.is_none() || !write.is_live_update() {
            self.marked.pop(&write.object_id);
        } else if is_in_a_fight {
            self.marked.put(write.object_id, ());
        }
        let stripped = old.filter(|_| new.is_none());
        if !is_in_a_fight
            && write.is_live_update()
            && let Some(name) = stripped
            && let Some((id, found)) = detector.loops().annotated_as(name)
            && found.has_writer(write)
        {
            let count = self.strippings.entry(id).or_default();
            *count = count.saturating_add(1);
        }
    }

    pub fn adopt(&mut self, write_loops: &[AdoptedLoop]) {
        let ended = write_loops.iter().filter(|it| !it.is_active);
        self.of_ended_loops = ended.flat_map(|write_loop| &write_loop.objects).copied().collect();
    }

    /// Forgets the loops that have closed.
    pub fn tick(&mut self, detector: &Detector) {
        self.strippings.retain(|id, _| detector.loops().get(*id).is_some());
    }
}

/// Our annotation before the write and after it.
fn marks<'a>(write: &Write<'a>) -> [Option<&'a str>; 2] {
    [write.old, write.new].map(|object| object?.mark())
}
