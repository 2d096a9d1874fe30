//! Stops a fight with nothing installed.
//!
//! A block is a ValidatingAdmissionPolicy and its binding, with which the API server itself rejects
//! some writers' changes of some fields. A block request is what someone typed to get one. Nothing
//! here writes to a cluster.

mod cel;
mod checks;
mod context;
mod field;
mod installed;
mod manifests;
mod model;
mod objects;
mod offers;
mod request;
#[cfg(test)]
mod tests;

pub use checks::Checked;
pub use context::{ClusterContext, Workload, flag};
pub use installed::InstalledBlock;
pub use manifests::Signature;
pub use offers::is_a_fight;
pub use request::BlockRequest;
