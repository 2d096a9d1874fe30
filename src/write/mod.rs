//! Turns objects into changes. This is the only place that sees values.
//!
//! Values come in as slices of a request and leave as fingerprints.

mod change;
mod id;
mod kinds;
mod managed;
mod object;
mod outline;
mod path;
mod pieces;
mod request;
#[cfg(test)]
pub mod script;
mod snapshot;
#[cfg(test)]
mod tests;
mod typed;
mod value;
#[expect(clippy::module_inception, reason = "the file is named for its one type")]
mod write;

pub use change::{Change, Effect};
pub use id::{AccountId, FieldId, ObjectId, Version};
pub use kinds::{Content, Kind};
pub use object::{ANNOTATION, Object};
pub use outline::Outline;
pub use path::{Path, Section};
pub use request::{ObjectRef, Operation, Part, Request, User, Writer, service_account};
pub use snapshot::Snapshot;
pub use typed::ResourcePattern;
pub use value::{Fingerprint, Keys};
pub use write::Write;
