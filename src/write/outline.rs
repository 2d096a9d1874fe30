//! What the core may ask about an object.

use super::{
    managed::Owner,
    path::{Path, Section},
};

/// An object, less the values of its fields. Labels remain, since policy matches them.
pub trait Outline {
    fn uid(&self) -> &str;

    fn version(&self) -> Option<&str>;

    fn is_being_deleted(&self) -> bool;

    fn label(&self, key: &str) -> Option<&str>;

    /// Whether a field of `section` is `wanted`.
    fn has_field(&self, section: Section, wanted: &dyn Fn(Path<'_>) -> bool) -> bool;

    /// The value of our own annotation.
    fn mark(&self) -> Option<&str> {
        None
    }

    /// The latest entry of `managedFields` that lists the field.
    fn owner(&self, _: Path<'_>) -> Option<Owner<'_>> {
        None
    }
}
