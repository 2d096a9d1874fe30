//! Rollouts in a log without bodies: an update of a workload, and then a new revision of it.

use std::rc::Rc;

use lru::LruCache;

use crate::{
    scan::{
        event::{Event, Verb},
        tables::Names,
    },
    table::table,
    time::{MINUTE, Time},
    write::{
        Content, Keys, ObjectRef, Operation, Part, REVISIONS, Request, User, Write, Writer,
        is_workload,
    },
};

/// The updates that wait for their revision.
const MAX_UPDATES: usize = 4096;

struct Update {
    time: Time,
    resource: Rc<str>,
    user: Rc<str>,
    pod: Option<Rc<str>>,
    manager: Option<Rc<str>>,
}

pub struct Rollouts<'a> {
    keys: &'a Keys,
    names: Names,
    /// By namespace and name, which is all that a revision's name tells.
    updates: LruCache<u64, Update>,
    /// A workload has been updated, with a body or without.
    may_have_rolled: bool,
}

impl<'a> Rollouts<'a> {
    pub fn new(keys: &'a Keys) -> Self {
        Self { keys, names: Names::default(), updates: table(MAX_UPDATES), may_have_rolled: false }
    }

    /// Takes a stored write. Gives `observe` the rollout that it shows, or the write itself if that
    /// has no body and may cause one.
    pub fn note(
        &mut self,
        event: &Event<'_>,
        request: Request<'_>,
        observe: impl FnOnce(Write<'_>),
    ) {
        let Self { keys, names, updates, may_have_rolled } = self;
        if Content::of(event.resource) != Content::Json {
            if *may_have_rolled && event.body.is_none() && !event.is_of_a_lock() {
                observe(Write::bare(request, keys, event.time()));
            }
        } else if is_workload(event.resource) {
            if event.verb != Verb::Update || event.part != Part::Object {
                return;
            }
            *may_have_rolled = true;
            if event.body.is_none() {
                let [resource, user] = [event.resource, event.user].map(|name| names.get(name));
                let [pod, manager] = [event.pod, event.manager].map(|name| Some(names.get(name?)));
                let update = Update { time: event.time(), resource, user, pod, manager };
                updates.put(keys.long((event.namespace, event.name)), update);
            }
        } else if event.verb == Verb::Create
            && REVISIONS.contains(&event.resource)
            && let Some((name, _)) = event.name.rsplit_once('-')
            && let Some(update) = updates.pop(&keys.long((event.namespace, name)))
            && event.time().since(update.time) < MINUTE
        {
            let (pod, manager) = (update.pod.as_deref(), update.manager.as_deref());
            let request = Request {
                operation: Operation::Update,
                object: ObjectRef { resource: &update.resource, name, ..request.object },
                writer: Writer::new(User { name: &update.user, uid: None, pod, manager }),
                ..request
            };
            observe(Write::bare(request, keys, update.time));
        }
    }
}
