//! Which loop a write belongs to, and when that loop begins and ends.

mod key;
mod one;
mod table;

pub use self::{
    key::{LoopKey, MAX_FIELDS, Place, fnv, is_short_for, loop_name, name_for_tenant},
    one::{Decided, Loop, Stored},
    table::Loops,
};
