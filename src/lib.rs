//! A Kubernetes admission webhook that finds and stops controllers fighting over ConfigMaps
//! and Secrets.
//!
//! The product is the `loopguard` command, so [`run`] is the only public item.

// The core: time is an argument, and there is no runtime, client or clock.
mod detect;
mod enforce;
mod finding;
mod guard;
mod json;
mod meter;
mod policy;
mod report;
mod table;
mod text;
mod time;
mod write;

// The edges.
mod admission;
mod block;
mod cli;
mod clock;
mod cluster;
mod k8s;
mod scan;
mod server;
#[cfg(test)]
mod sim;
mod watch;

#[cfg(any(test, fuzzing))]
pub mod fuzz;

pub use cli::run;
