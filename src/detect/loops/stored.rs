//! What a WriteLoop says of its loop, as plain input.

use super::key::LoopKey;
use crate::{policy::Glob, write::ObjectId};

pub struct Stored {
    /// The loop's name from here on, and the others that it has gone by.
    pub name: String,
    pub aliases: Vec<String>,
    pub key: LoopKey,
    /// The names of the key's fields.
    pub paths: Vec<String>,
    /// The objects that it lists, by name.
    pub objects: Vec<ObjectId>,
    pub is_active: bool,
    /// Its stored and its refused writes.
    pub per_minute: f64,
    /// The latest decision on it. The policy applies that; this is for showing it.
    pub decision: Option<Decided>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decided {
    Allow,
    Keep(Glob),
}

impl Stored {
    /// Whether its loop is needed although no write of it may have been seen.
    pub fn matters(&self) -> bool {
        self.is_active || self.decision.is_some()
    }
}
