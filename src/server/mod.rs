//! `loopguard serve`: TLS, ports, limits, shutdown, metrics and leader election.
//!
//! The *leader* is the replica that holds the Lease. It judges every review. The other replicas,
//! *standbys*, pass their reviews on to it.
//!
//! ```text
//! API server -> port -> hooks -> the active guard              on the leader
//!                            `-> link -> the leader's hooks    on a standby
//! ```

mod admin;
mod body;
mod config;
mod connections;
mod counters;
mod election;
mod files;
mod hooks;
mod link;
mod log;
mod paths;
mod port;
mod process;
mod proof;
mod reload;
mod run;
mod shared;
mod state;
mod tls;

pub use self::{
    config::Config, files::read_policy, reload::read_within_limit, run::serve, tls::expiry,
};
