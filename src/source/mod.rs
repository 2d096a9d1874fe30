//! Where observations come from: an audit log, or a live cluster.
pub mod audit;
pub mod live;
