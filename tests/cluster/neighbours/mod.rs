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

use serde_json::{Value, json};
use testbed::{Account, Process, ROOT, assert_has, eventually, from_pypi, tool, until};

use self::guarded::{Guarded, NAMESPACE, Policy};

/// A file in this directory.
fn source(name: &str) -> PathBuf {
    PathBuf::from(ROOT).join("tests/cluster/neighbours").join(name)
}

/// Runs a command off this thread. It gives what it printed, as an error if it failed.
async fn attempt(mut command: Command) -> Result<String, String> {
    let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
    let [printed, errors] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if output.status.success() { Ok(printed) } else { Err(printed + &errors) }
}
