//! Stops a fight with nothing installed.
//!
//! A block is a ValidatingAdmissionPolicy and its binding, with which the API server itself rejects
//! some writers' changes of some fields. A block request is what someone typed to get one. Nothing
//! here writes to a cluster.

mod checks;
mod installed;
mod manifests;
mod model;
mod offers;
mod request;
#[cfg(test)]
mod tests;

pub use self::{
    checks::Checked,
    installed::InstalledBlock,
    manifests::Signature,
    offers::{ClusterContext, Workload, flag, is_a_fight},
    request::BlockRequest,
};
