//! Other people's programs, beside two replicas in `enforce`. `make neighbours` runs them all.

mod controllers;
mod election;
mod guarded;
mod helm;
mod kopf;
mod patroni;
mod tofu;
mod traefik;

use std::{path::PathBuf, process::Command};

use self::guarded::{Guarded, NAMESPACE, Policy};
use crate::stage::*;

/// A file in this directory.
fn source(name: &str) -> PathBuf {
    PathBuf::from(ROOT).join("tests/cluster/neighbours").join(name)
}

/// Runs a command off this thread. It gives what it printed, as an error if it failed.
async fn attempt(command: Command) -> Result<String, String> {
    let output = output_of(command).await;
    let [printed, errors] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if output.status.success() { Ok(printed) } else { Err(printed + &errors) }
}

/// An array, which the JSON may leave out when it is empty.
fn list_at<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    object.get(key).map_or(&[], list)
}
