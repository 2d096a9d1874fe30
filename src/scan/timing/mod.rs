//! Loops in a log without bodies, which shows only who wrote what when.
//!
//! An object's updates form a write *session* until it rests. Each session is matched to a *pattern*
//! only once it is over, so that two timers which drift past each other do not pass for replies. The
//! sessions of one pattern and one set of accounts are then judged together.

mod pattern;
mod rollouts;
mod session;
mod suspects;

use lru::LruCache;

pub use self::rollouts::Rollouts;
use self::{
    session::{Ending, Session},
    suspects::Suspects,
};
use crate::{
    finding::Loop,
    policy::Thresholds,
    scan::{
        event::{Event, Verb},
        tables::Names,
    },
    table::table,
    time::Time,
    write::{Keys, Part},
};

/// Open sessions. It is five times the ConfigMaps and Secrets of a large cluster.
const MAX_SESSIONS: usize = 100_000;

pub struct Sessions<'a> {
    thresholds: &'a Thresholds,
    keys: &'a Keys,
    sessions: LruCache<u64, Session>,
    names: Names,
    suspects: Suspects<'a>,
    /// Sessions that found no room while they could still have gone on.
    pub forgotten: u64,
}

impl<'a> Sessions<'a> {
    pub fn new(thresholds: &'a Thresholds, keys: &'a Keys) -> Self {
        Self {
            thresholds,
            keys,
            sessions: table(MAX_SESSIONS),
            names: Names::default(),
            suspects: Suspects::new(thresholds, keys),
            forgotten: 0,
        }
    }

    /// Takes a write that is neither exempt nor a lock's, to an object that was `created` then.
    pub fn note(&mut self, event: &Event<'_>, created: Option<Time>) {
        // An object's status has a history of its own.
        let key = |is_status: bool| self.keys.long((event.object(), is_status));
        let own = key(event.part == Part::Status);
        match event.verb {
            Verb::Update if event.is_stored_write() => self.on_update(own, event, created),
            Verb::Update if event.code == 409 => {
                if let Some(session) = self.sessions.peek_mut(&own) {
                    session.on_conflict();
                }
            }
            Verb::Create | Verb::Delete if event.is_stored_write() => {
                for key in [own, key(true)] {
                    let session = self.sessions.pop(&key);
                    self.close(session, Ending::Deletion);
                }
            }
            _ => {}
        }
    }

    fn on_update(&mut self, key: u64, event: &Event<'_>, created: Option<Time>) {
        let is_open = |session: &Session| event.time().since(session.last()) < self.thresholds.gap;
        if let Some(session) = self.sessions.get_mut(&key)
            && is_open(session)
        {
            return session.on_update(event, &mut self.names, self.thresholds);
        }
        // An update with a body is the guard's to judge. It matters here only among others without.
        if event.body.is_some() {
            return;
        }
        let mut session = Session::new(event, created);
        session.on_update(event, &mut self.names, self.thresholds);
        // What makes way is the object's last session, or in a full table the stalest one.
        let displaced = self.sessions.push(key, session).map(|(_, session)| session);
        self.forgotten += u64::from(displaced.as_ref().is_some_and(is_open));
        self.close(displaced, Ending::Rest);
    }

    fn close(&mut self, session: Option<Session>, ending: Ending) {
        if let Some(session) = session {
            self.suspects.consider(&session.end(ending, self.thresholds));
        }
    }

    /// `end` is the time of the log's last event.
    pub fn finish(mut self, end: Time) -> Vec<Loop> {
        while let Some((_, session)) = self.sessions.pop_lru() {
            self.close(Some(session), Ending::Rest);
        }
        self.suspects.finish(end)
    }
}
