//! Which loop a write belongs to, and when that loop begins and ends.

mod index;
mod key;
mod name;
mod one;
mod stored;
mod table;

pub use key::{LoopKey, MAX_FIELDS, Place};
pub use name::{fnv, is_short_for, name, name_for_tenant};
pub use one::Loop;
pub use stored::{Decided, Stored};
pub use table::Loops;
