//! WriteLoops and Events, off the request path.

mod events;
mod labels;
mod record;
pub mod reporter;
pub mod resource;
pub mod retries;
mod status;
pub mod sync;
pub mod upgrade;

pub use self::{
    events::{CONTROLLER, FINDING, REMINDER},
    reporter::Reporter,
    resource::{PAUSED, Spec, WriteLoop},
    status::Columns,
    sync::MAX_WRITE_LOOPS,
};
