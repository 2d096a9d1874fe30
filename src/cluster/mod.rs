//! WriteLoops and Events, off the request path.

pub mod canary;
pub mod client;
mod events;
mod labels;
pub mod lease;
mod ledger;
mod record;
mod reporter;
pub mod resource;
mod retries;
mod status;

pub use self::{
    client::watch_failure,
    events::{CONTROLLER, FINDING, REMINDER},
    ledger::MAX_ROWS,
    reporter::Reporter,
    resource::{PAUSED, Spec, WriteLoop},
    status::Columns,
};

#[cfg(test)]
pub use self::ledger::Done;
#[cfg(test)]
pub use self::ledger::Ledger;
#[cfg(test)]
pub use self::ledger::Task;
#[cfg(test)]
pub use self::retries::Failure;
