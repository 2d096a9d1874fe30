//! Which loop a write belongs to, and when that loop begins and ends.

mod key;
mod table;

pub use self::{
    key::{LoopKey, MAX_FIELDS, Place, fnv, is_short_for, loop_name, name_for_tenant},
    table::{Decided, Loop, Loops, Stored},
};
