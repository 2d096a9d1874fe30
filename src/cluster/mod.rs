//! WriteLoops and Events, off the request path.

pub mod canary;
pub mod client;
mod columns;
pub mod decision;
mod events;
mod labels;
pub mod lease;
mod ledger;
mod outbox;
mod record;
mod reporter;
mod request;
mod resource;
mod retries;
mod rows;
mod secrets;
mod status;
pub mod watched;
mod watching;

pub use columns::Columns;
pub use events::{CONTROLLER, FINDING, REMINDER};
pub use ledger::MAX_ROWS;
pub use reporter::Reporter;
pub use resource::{PAUSED, Spec, WriteLoop};
pub use watching::watch_failure;

/// The simulator stands in for the reporter.
#[cfg(test)]
pub use self::{
    ledger::{Done, Ledger, Task},
    retries::Failure,
};
