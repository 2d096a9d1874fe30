//! The Python client's leader election, on a ConfigMap.

use super::*;

const LOCK: &str = "election";

async fn holder(guarded: &Guarded) -> Value {
    let lock = guarded.get(&format!("configmaps/{LOCK}")).await;
    let record = &lock["metadata"]["annotations"]["control-plane.alpha.kubernetes.io/leader"];
    serde_json::from_str(record.as_str().unwrap_or("null")).unwrap()
}

/// Two candidates lead in turn, since each is frozen after three renewals.
async fn lead_in_turn(policy: Policy, terms: usize) {
    let guarded = Guarded::start(policy).await;
    let mut candidates = Vec::new();
    for name in ["blue", "green"] {
        let account = guarded.account(name).await;
        let mut command = guarded.command(from_pypi("neighbours", "python"), &account);
        command.arg(source("candidate.py")).args([NAMESPACE, LOCK, name]);
        candidates.push((name, guarded.spawn(name, &mut command)));
    }
    until("a leader", async || {
        candidates.iter_mut().for_each(|(_, process)| process.assert_running());
        !holder(&guarded).await.is_null()
    })
    .await;
    if holder(&guarded).await["holderIdentity"] != candidates[0].0 {
        candidates.reverse();
    }
    for term in 0..terms {
        let [(name, leader), (_, other)] = [term, term + 1].map(|at| &candidates[at % 2]);
        other.signal(Signal::STOP);
        leader.signal(Signal::CONT);
        let mut last = Value::Null;
        for _ in 0..3 {
            last = eventually("a renewal", async || {
                let record = holder(&guarded).await;
                (record["holderIdentity"] == *name && record != last).then_some(record)
            })
            .await;
        }
    }
    guarded.finish().await.assert_undisturbed();
}

#[tokio::test]
#[ignore = "make neighbours"]
async fn by_default() {
    lead_in_turn(Policy::Default, 10).await;
}

#[tokio::test]
async fn under_a_write_limit() {
    lead_in_turn(Policy::Limited, 2).await;
}
