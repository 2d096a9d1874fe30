//! WriteLoops and Events, off the request path.

mod events;
mod labels;
mod record;
pub mod reporter;
pub mod resource;
mod retries;
mod status;
pub mod sync;

pub use self::{
    events::{CONTROLLER, FINDING, REMINDER},
    reporter::Reporter,
    resource::{PAUSED, Spec, WriteLoop},
    status::Columns,
    sync::MAX_ROWS,
};
pub use crate::k8s::errors::watch_failure;

#[cfg(test)]
pub use self::retries::Failure;
#[cfg(test)]
pub use self::sync::Done;
#[cfg(test)]
pub use self::sync::Ledger;
#[cfg(test)]
pub use self::sync::Task;
