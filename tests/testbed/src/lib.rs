//! A real control plane on loopback, for tests, benchmarks and the demo.
//!
//! Whatever goes wrong here is a failed test, so it panics and names the cause. Whatever is
//! started here ends when it is dropped, or when this process dies.

mod account;
mod answer;
mod certs;
mod cluster;
mod controller;
mod edit;
mod http;
mod images;
mod manager;
mod node;
mod paste;
mod plane;
mod pool;
mod process;
mod relay;
mod replica;
mod reporting;
mod requests;
mod review;
mod rivals;
mod scratch;
mod sync;
mod tools;
mod wait;
mod webhook;

pub use account::Account;
pub use answer::{assert_documented, assert_is_a_short_answer};
pub use certs::{Authority, KeyPair};
pub use cluster::{Cluster, parse};
pub use controller::{Controller, Counts, Wakes};
pub use edit::{Edit, Moment};
pub use http::{Http, metric};
pub use images::{Image, Images};
pub use node::Node;
pub use paste::under;
pub use plane::Options;
pub use process::{Process, Signal, free_port, stdout};
pub use relay::Relay;
pub use replica::{Replica, Serve};
pub use reporting::WRITELOOPS;
pub use requests::{assert_json, list, path_in, text};
pub use review::Review;
pub use rivals::{ROOT_CA, Rival};
pub use scratch::Scratch;
pub use sync::{Answers, Syncer};
pub use tools::{ROOT, TOOL_SCRIPT, from_pypi, tool};
pub use wait::{PATIENCE, eventually, eventually_within, until};
pub use webhook::Webhook;

/// Fails with all of `text` unless it holds each of `parts`. A part may be wrapped over lines.
#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    let unwrapped = text.lines().map(str::trim).collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(text.contains(part) || unwrapped.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// `text` on one line, with one space between words.
pub fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
