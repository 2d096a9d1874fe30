//! OpenTofu's Kubernetes backend: a state in a Secret, which workers write under a Lease.

use super::*;

const APPLIES: usize = 8;

fn configuration(account: &Account) -> String {
    let backend = json!({
        "namespace": NAMESPACE,
        "secret_suffix": "shop",
        "config_path": account.kubeconfig,
    });
    let configuration = json!({
        "terraform": {"backend": {"kubernetes": backend}},
        "variable": {"release": {"type": "string"}},
        "resource": {"terraform_data": {"release": {"input": "${var.release}"}}},
    });
    configuration.to_string()
}

async fn two_workers(policy: Policy) {
    let guarded = Guarded::start(policy).await;
    let mut workers = Vec::new();
    for name in ["blue", "green"] {
        let account = guarded.account(name).await;
        guarded.cluster.scratch().write(&format!("{name}/main.tf.json"), configuration(&account));
        workers.push((name, account));
    }
    let tofu = async |(name, account): &(&str, Account), args: &str| {
        loop {
            let mut command = guarded.command(tool("tofu"), account);
            command.arg(format!("-chdir={name}")).args(args.split(' '));
            match attempt(command).await {
                Ok(printed) => return printed,
                // It waits for a Lease that is held, but gives up if it loses the race for a free
                // one.
                Err(error) => {
                    assert_has(&error, &["acquiring the state lock", "has been modified"])
                }
            }
        }
    };
    let apply = async |worker: &(&str, Account), release: usize| {
        let variable = format!("-var=release={}-{release}", worker.0);
        tofu(worker, &format!("apply -no-color -auto-approve -lock-timeout=2m {variable}")).await
    };
    for worker in &workers {
        tofu(worker, "init").await;
    }
    // First in strict turns, and then both at once.
    for release in 0..APPLIES {
        for worker in &workers {
            apply(worker, release).await;
        }
    }
    let races = workers.iter().map(async |worker| {
        for release in APPLIES..2 * APPLIES {
            apply(worker, release).await;
        }
    });
    futures::future::join_all(races).await;

    let state: Value = serde_json::from_str(&tofu(&workers[0], "state pull").await).unwrap();
    assert!(state["serial"].as_u64() >= Some(4 * APPLIES as u64), "a state was lost: {state}");
    guarded.finish().await.assert_undisturbed();
}

#[tokio::test]
#[ignore = "make neighbours"]
async fn by_default() {
    two_workers(Policy::Default).await;
}

#[tokio::test]
#[ignore = "make neighbours"]
async fn under_a_write_limit() {
    two_workers(Policy::Limited).await;
}
