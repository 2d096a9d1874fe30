//! One request, in the form in which it is sorted. It holds no value.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    finding::Sample,
    time::Time,
    write::{ObjectRef, Operation, Part, Request, User, Writer},
};

/// Accounts that each analysis follows.
pub const MAX_USERS: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Resource {
    ConfigMaps,
    Secrets,
    Leases,
}

impl Resource {
    pub fn parse(name: &str) -> Option<Self> {
        [Self::ConfigMaps, Self::Secrets, Self::Leases]
            .into_iter()
            .find(|resource| resource.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::ConfigMaps => "configmaps",
            Self::Secrets => "secrets",
            Self::Leases => "leases",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verb {
    Create,
    Update,
    Delete,
    Get,
    List,
    Watch,
}

impl Verb {
    pub fn parse(name: &str) -> Option<Self> {
        Some(match name {
            "create" => Self::Create,
            "update" | "patch" => Self::Update,
            "delete" => Self::Delete,
            "get" => Self::Get,
            "list" => Self::List,
            "watch" => Self::Watch,
            _ => return None,
        })
    }
}

/// Of one request's events, the one that sorts first knows most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    CompleteWithBody,
    Complete,
    Started,
    Received,
}

/// The order of events.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    /// When the request was received. A write that answers another is always received later.
    pub micros: u64,
    pub id: u64,
    pub stage: Stage,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Query {
    pub dry_run: bool,
    pub has_selector: bool,
    /// A later page of a list, or a look at its first few items.
    pub is_partial: bool,
    /// A watch that starts with every object, as a list would.
    pub sends_all: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Event<'a> {
    pub key: Key,
    pub verb: Verb,
    pub resource: Resource,
    pub namespace: &'a str,
    pub name: &'a str,
    pub user: &'a str,
    pub pod: Option<&'a str>,
    pub manager: Option<&'a str>,
    pub query: Query,
    /// Zero if the log has no answer.
    pub code: u16,
    pub took_ms: u64,
    /// The version that an update built on.
    pub version: Option<u64>,
    /// A snapshot of the stored object, and the size of the original.
    pub body: Option<&'a [u8]>,
    pub bytes: u64,
}

impl<'a> Event<'a> {
    pub fn time(&self) -> Time {
        Time::from_millis(self.key.micros / 1000)
    }

    pub fn took(&self) -> Duration {
        Duration::from_millis(self.took_ms)
    }

    pub fn failed(&self) -> bool {
        self.code >= 400
    }

    /// `None` for a read.
    pub fn request(&self) -> Option<Request<'a>> {
        let operation = match self.verb {
            Verb::Create => Operation::Create,
            Verb::Update => Operation::Update,
            Verb::Delete => Operation::Delete,
            Verb::Get | Verb::List | Verb::Watch => return None,
        };
        let Self { namespace, name, user, pod, manager, .. } = *self;
        Some(Request {
            operation,
            object: ObjectRef { uid: "", resource: self.resource.name(), namespace, name },
            part: Part::Object,
            writer: Writer::new(User { name: user, uid: None, pod, manager }),
            dry_run: self.query.dry_run,
        })
    }

    pub fn is_stored_write(&self) -> bool {
        self.request().is_some() && !self.query.dry_run && (200..300).contains(&self.code)
    }

    /// A list of all namespaces, counted once however many pages it has.
    pub fn is_cluster_wide_list(&self) -> bool {
        let lists = (self.verb == Verb::List && !self.query.is_partial) || self.query.sends_all;
        lists && self.namespace.is_empty()
    }

    /// Without a body, only its name can mark an object as a lock.
    pub fn is_named_like_a_lock(&self) -> bool {
        self.name
            .split(['-', '.'])
            .any(|word| word.starts_with("leader") || ["lock", "election"].contains(&word))
    }

    pub fn object(&self) -> (&'static str, &'a str, &'a str) {
        (self.resource.name(), self.namespace, self.name)
    }

    pub fn sample(&self) -> Sample {
        Sample {
            uid: String::new(),
            resource: self.resource.name().into(),
            namespace: self.namespace.into(),
            name: self.name.into(),
        }
    }
}
