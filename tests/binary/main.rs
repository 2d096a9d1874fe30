//! The built binary on its own, with no cluster.

mod answer;
mod faults;
mod flags;
mod layout;
mod lifecycle;
mod scan;
mod tls;
mod tools;

use std::{
    process::{Command, Output},
    time::Duration,
};

use serde_json::Value;
use testbed::{Authority, Http, Replica, Review, Serve};

const BINARY: &str = env!("CARGO_BIN_EXE_loopguard");

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/audit.log.gz");

/// A policy under which a fight need not last ten seconds to be rejected.
const IMPATIENT: &str = "thresholds: {refuseAfter: 100ms}";

struct Guard {
    replica: Replica,
    authority: Authority,
    hooks: Http,
}

impl Guard {
    async fn start(serve: &Serve) -> Self {
        let authority = Authority::new("test");
        let replica = serve.start_alone(&authority).await;
        Self { hooks: Http::new(&replica.url, &authority), replica, authority }
    }

    async fn enforcing() -> Self {
        Self::start(&Serve::new(BINARY, "enforce").policy(IMPATIENT)).await
    }

    /// A client with no connection yet.
    fn newcomer(&self) -> Http {
        Http::new(&self.replica.url, &self.authority)
    }
}

async fn is_allowed(hooks: &Http, review: &Review) -> bool {
    let (status, body) =
        hooks.post("/validate?timeout=1s", review.body()).await.expect("an answer");
    assert_eq!(status, 200, "{body}");
    serde_json::from_str::<Value>(&body).unwrap()["response"]["allowed"].as_bool().unwrap()
}

/// Plays a fight on `object` for longer than [`IMPATIENT`] waits, and says whether a write was
/// rejected.
async fn refuses_a_fight(hooks: &Http, object: u64) -> bool {
    for version in 0..40 {
        if !is_allowed(hooks, &Review::turn(object, version)).await {
            return true;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    false
}

fn loopguard(args: &[&str]) -> Output {
    Command::new(BINARY).args(args).output().unwrap()
}

/// What a command that must succeed prints.
#[track_caller]
fn printed(args: &[&str]) -> String {
    testbed::stdout(Command::new(BINARY).args(args))
}

/// What a command that must fail with `code` says.
#[track_caller]
fn complaint(args: &[&str], code: i32) -> String {
    let output = loopguard(args);
    assert_eq!(output.status.code(), Some(code), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}
