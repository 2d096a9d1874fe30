//! The rounds in which one name is deleted and created again.

use crate::{
    detect::census::{Link, Linked, LoopId},
    time::Time,
    write::{ObjectId, Operation, Write},
};

pub struct Rounds {
    count: u32,
    /// The object that was deleted last, and when.
    deleted: Option<ObjectId>,
    last: Time,
    is_gone: bool,
    link: Option<Link>,
}

impl Rounds {
    pub fn new(now: Time) -> Self {
        Self { count: 0, deleted: None, last: now, is_gone: false, link: None }
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn last(&self) -> Time {
        self.last
    }

    /// Takes note of a create or a delete, and says whether it is a step of a round and no repeat
    /// of one. A round is counted at the delete, which a replica can see without the create.
    pub fn on_write(&mut self, write: &Write<'_>) -> bool {
        let is_delete = write.operation == Operation::Delete;
        let was_gone = std::mem::replace(&mut self.is_gone, is_delete);
        if !is_delete {
            return was_gone;
        }
        let is_new = self.deleted.replace(write.object_id) != Some(write.object_id);
        if is_new {
            (self.count, self.last) = (self.count + 1, write.time);
        }
        is_new
    }
}

impl Linked for Rounds {
    fn links(&self) -> &[Link] {
        self.link.as_slice()
    }

    fn link(&mut self, id: LoopId) -> &mut Link {
        self.link.take_if(|link| link.loop_id() != id);
        self.link.get_or_insert(Link::to(id))
    }
}
