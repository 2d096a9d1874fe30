//! Turns a watch's events into writes, and plays them to a guard.
//!
//! An event has only the stored object. Its write is found by comparing it with the object's last
//! event, and is signed by the field manager that owns what changed.

use super::source::observation::Event;
use crate::{
    finding::Loop,
    k8s::Form,
    policy::{Mode, Policy},
    scan::{Replay, Stored},
    time::Time,
    write::{
        Keys, Object, ObjectRef, Operation, Orders, Outline, Part, Request, Snapshot, Write, Writer,
    },
};

/// How much of a write its event shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Visibility {
    Whole,
    /// It is to a Secret whose data was not sent. Each key's manager stands in for its value.
    Metadata,
    /// The same, and the metadata shows no change. So the data has changed.
    HiddenData,
    /// There is no earlier event to compare with.
    Nothing,
}

pub struct Writes {
    pub policy: Policy,
    pub keys: Keys,
    pub replay: Replay,
    orders: Orders,
}

impl Writes {
    /// `memory` is the bytes that objects' last states may take.
    pub fn new(policy: Policy, memory: usize) -> Self {
        let keys = Keys::default();
        let orders = Orders::default();
        let replay = Replay::new(policy.clone(), keys.clone(), orders.clone(), memory);
        Self { policy, keys, replay, orders }
    }

    /// Gives `take` the write, with what the policy exempts marked, and the object as it is now.
    pub fn read(
        &mut self,
        event: &Event,
        time: Time,
        mut take: impl FnMut(&Write<'_>, &Object<'_>, Visibility),
    ) {
        let Self { policy, keys, replay, orders } = self;
        let resource = &*event.resource;
        let is_whole = event.form == Form::Whole;
        let stored = match is_whole {
            true => Object::parse(event.object.get(), resource, Part::Object),
            false => Object::of_metadata(event.object.get()),
        };
        let stored = stored.unwrap_or_default();
        let namespace = stored.namespace();
        let object = ObjectRef { uid: stored.uid(), resource, namespace, name: stored.name() };
        // A watch can lag behind a list of the same objects.
        if event.operation != Operation::Delete && replay.has_reached(object, stored.version()) {
            return;
        }
        let request = unsigned(event.operation, object);
        let snapshot = Snapshot::take(&stored, resource, keys, orders);
        let played = Stored {
            request,
            snapshot: Some(&snapshot),
            bytes: if is_whole { stored.size() } else { 0 },
            time,
            built_on: None,
            stretch: event.generation,
        };
        let mut is_compared = false;
        replay.play(played, |write, guard| {
            is_compared = true;
            let mut write: Write<'_> = write;
            // A watch is sent no no-op, so hidden data has changed, or else only managedFields.
            let shows_no_change = write.operation == Operation::Update && write.changes.is_empty();
            let visibility = if is_whole {
                Visibility::Whole
            } else if shows_no_change {
                write.assume_hidden_change(keys);
                Visibility::HiddenData
            } else {
                Visibility::Metadata
            };
            let author = stored.author_of(&write);
            write.sign(author.as_deref().map_or(Writer::Unknown, Writer::Manager));
            policy.apply(&mut write, Mode::Audit);
            take(&write, &stored, visibility);
            if visibility == Visibility::HiddenData {
                guard.observe_hidden(write);
            } else if !shows_no_change {
                guard.observe(write);
            }
        });
        if !is_compared {
            let mut write = Write::of_objects(request, [None, Some(&stored)], keys, time);
            policy.apply(&mut write, Mode::Audit);
            take(&write, &stored, Visibility::Nothing);
        }
    }

    /// Whether the policy exempts every write to this part of a resource's objects.
    pub fn exempts_all(&self, resource: &str, namespace: Option<&str>, part: Part) -> bool {
        let namespace = namespace.unwrap_or_default();
        let object = ObjectRef { uid: "", resource, namespace, name: "" };
        let request = Request { part, ..unsigned(Operation::Update, object) };
        self.exempts(Write::bare(request, &self.keys, Time::default()))
    }

    /// Whether the policy exempts `writer`'s part in a loop. The guard could not tell: a rule may
    /// name an account, and an event does not.
    pub fn exempts_writer(&self, writer: Writer<'_>, found: &Loop) -> bool {
        found.sample_objects.iter().all(|sample| {
            let request = Request { writer, ..unsigned(Operation::Update, sample.object()) };
            let mut write = Write::bare(request, &self.keys, found.last_seen);
            for path in found.parsed_fields() {
                write.assume_change(path, ["a", "b"], &self.keys);
            }
            self.exempts(write)
        })
    }

    fn exempts(&self, mut write: Write<'_>) -> bool {
        self.policy.apply(&mut write, Mode::Audit);
        write.is_exempt
    }
}

pub fn unsigned(operation: Operation, object: ObjectRef<'_>) -> Request<'_> {
    Request { operation, object, part: Part::Object, writer: Writer::Unknown, dry_run: false }
}
