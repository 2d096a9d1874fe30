//! Turns objects into changes. This is the only place that sees values.
//!
//! Values come in as slices of a request and leave as fingerprints.

mod document;
pub mod field;
mod kinds;
mod literal;
mod managed;
mod object;
mod origin;
mod path;
mod request;
#[cfg(test)]
pub mod script;
mod slicer;
mod snapshot;
mod template;
#[cfg(test)]
mod tests;
mod write;

pub use self::{
    field::{Change, Effect},
    kinds::{
        Content, Kind, REVISIONS, ResourcePattern, WORKLOADS, group_of, is_workload, join, split,
    },
    object::{ANNOTATION, AnyObject, Object, Outline, TypeName},
    origin::OriginRef,
    path::{Path, Section, Step},
    request::{
        AccountId, FieldId, Fingerprint, Keys, ObjectId, ObjectRef, Operation, Request,
        Subresource, User, Version, Writer, WriterId, is_name, service_account, stable_hash,
        user_of,
    },
    snapshot::{Orders, Snapshot},
    write::{FieldSet, Write},
};
