//! Turns objects into changes. This is the only place that sees values.
//!
//! Values come in as slices of a request and leave as fingerprints.

mod change;
mod document;
mod id;
mod kinds;
mod literal;
mod managed;
mod object;
mod order;
mod origin;
mod outline;
mod path;
mod pieces;
mod request;
#[cfg(test)]
pub mod script;
mod slicer;
mod snapshot;
mod steps;
mod template;
#[cfg(test)]
mod tests;
mod times;
mod tree;
mod typed;
mod value;
mod watched;
#[expect(clippy::module_inception, reason = "the file is named for its one type")]
mod write;

pub use change::{Change, Effect};
pub use id::{AccountId, FieldId, ObjectId, Version, WriterId};
pub use kinds::{Content, Kind, REVISIONS, WORKLOADS, is_workload, join, split};
pub use object::{ANNOTATION, AnyObject, Object};
pub use order::Orders;
pub use origin::Origin;
pub use outline::{Outline, TypeName};
pub use path::{Path, Section};
pub use request::{ObjectRef, Operation, Part, Request, User, Writer, service_account};
pub use snapshot::Snapshot;
pub use steps::Step;
#[cfg(test)]
pub use tree::tests::changed;
pub use typed::ResourcePattern;
pub use value::{Fingerprint, Keys};
pub use write::{FieldSet, Write};
