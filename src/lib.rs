//! A Kubernetes admission webhook that finds and stops controllers fighting over ConfigMaps
//! and Secrets.
//!
//! The product is the `loopguard` command, so [`run`] is the only public item.

mod advice;
mod analysis;
mod block;
mod clock;
mod cluster;
mod cmd;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod k8s;
mod process;
mod report;
mod serve;
#[cfg(test)]
mod sim;
mod source;
mod store;
mod view;

pub use cmd::run;

/// The system allocator was an eighth of a small review's cost.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
