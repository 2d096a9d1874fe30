//! One request, in the form in which it is sorted. It holds no value.

use std::time::Duration;

use loopguard_core::{
    change::{ObjectRef, Operation, Request, Subresource, User, Writer},
    finding::Webhook,
    time::Time,
};
use serde::{Deserialize, Serialize};

use crate::source::Verb;

pub const LEASES: &str = "leases.coordination.k8s.io";

/// Whether an object is a Lease, or a lock of an older kind as far as its name tells.
pub fn is_lock(resource: &str, name: &str) -> bool {
    let is_lock_word = |word| ["leader", "leaders", "leaderelection", "election"].contains(&word);
    let words = || name.split(['-', '.']);
    // Flink ends its locks' names in `cluster` or a job's id, and then this.
    let is_flinks = || {
        let owner = name.strip_suffix("-config-map").and_then(|rest| rest.rsplit('-').next());
        owner.is_some_and(|owner| owner == "cluster" || owner.len() == 32)
    };
    resource == LEASES
        || resource == "configmaps"
            && (words().any(is_lock_word) || words().next_back() == Some("lock") || is_flinks())
}

/// Of one request's events, the one that sorts first knows most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    CompleteWithBody,
    #[default]
    Complete,
    Started,
    Received,
}

/// The order of events.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Key {
    /// When the request was received. A write that answers another is always received later.
    #[serde(with = "postcard::fixint::be")]
    pub micros: u64,
    #[serde(with = "postcard::fixint::be")]
    pub id: u64,
    pub stage: Stage,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Query {
    pub dry_run: bool,
    pub has_selector: bool,
    /// A later page of a list, its first few items, or the pods of one node. Those cost little.
    pub is_partial: bool,
    pub start: Start,
}

/// What a watch sends first.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    /// Only what changes from now on. Also for a request that is no watch.
    #[default]
    Changes,
    /// Every object, since the watch names no version.
    EveryObject,
    /// Every object, on request. A client whose request is rejected sends a list instead.
    StreamingList,
}

/// What an installed guard or a block has said of a write.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Note<'a> {
    pub verdict: LoggedVerdict,
    /// The name of the guard's loop, or of the block.
    pub name: &'a str,
    /// Empty where the log has only the rejection's message.
    pub field: &'a str,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum LoggedVerdict {
    Allowed,
    Rejected,
    Blocked,
}

/// What came between an update as it was sent and as it was stored.
#[derive(Serialize, Deserialize)]
pub enum Mutation {
    Webhook(Webhook),
    /// The fields that the request lacked and the response has.
    Defaults(Vec<String>),
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct AuditEvent<'a> {
    pub key: Key,
    pub verb: Verb,
    pub subresource: Subresource,
    /// As kubectl writes it.
    pub resource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub user: &'a str,
    pub pod: Option<&'a str>,
    pub manager: Option<&'a str>,
    pub query: Query,
    /// Zero if the log has no answer.
    pub code: u16,
    /// Zero where nothing goes by it: for a write of anything but a lock.
    pub took_ms: u64,
    /// The version that an update built on.
    pub version: Option<u64>,
    /// The version that it left, if the log has its body.
    pub stored_version: Option<u64>,
    #[serde(borrow)]
    pub note: Option<Note<'a>>,
    /// What the API server has changed in an update, as the JSON of a [`Mutation`].
    pub mutation: Option<&'a str>,
    /// A snapshot of the stored object, and the size of the original.
    #[serde(with = "serde_bytes")]
    pub body: Option<&'a [u8]>,
    pub bytes: u64,
}

impl<'a> AuditEvent<'a> {
    pub fn time(&self) -> Time {
        Time::from_millis(self.key.micros / 1000)
    }

    pub fn took(&self) -> Duration {
        Duration::from_millis(self.took_ms)
    }

    pub fn failed(&self) -> bool {
        self.code >= 400
    }

    /// Whether an installed guard or a block has failed it.
    pub fn is_rejection(&self) -> bool {
        self.failed() && self.note.is_some_and(|note| note.verdict != LoggedVerdict::Allowed)
    }

    /// `None` for a read.
    pub fn request(&self) -> Option<Request<'a>> {
        let operation = match self.verb {
            Verb::Create => Operation::Create,
            Verb::Update => Operation::Update,
            Verb::Delete | Verb::DeleteCollection => Operation::Delete,
            Verb::Get | Verb::List | Verb::Watch => return None,
        };
        Some(Request {
            operation,
            subresource: self.subresource,
            object: self.object(),
            writer: self.writer(),
            dry_run: self.query.dry_run,
        })
    }

    pub fn is_stored_write(&self) -> bool {
        self.verb.is_write() && !self.query.dry_run && (200..300).contains(&self.code)
    }

    /// Without a body, only its kind and its name can mark an object as a lock.
    pub fn is_of_a_lock(&self) -> bool {
        is_lock(self.resource, self.name)
    }

    pub fn object(&self) -> ObjectRef<'a> {
        ObjectRef::named(self.resource, self.namespace, self.name)
    }

    pub fn writer(&self) -> Writer<'a> {
        Writer::new(User { name: self.user, uid: None, pod: self.pod, manager: self.manager })
    }
}
