//! Starting, reloading the policy, and stopping.

use testbed::{Process, Scratch, Signal, assert_has, eventually, free_port, stdout, until};

use super::*;
use crate::printed;

/// Waits until `count` reloads of the policy have had this result.
async fn reloads(guard: &Guard, result: &str, count: u32) {
    let total = async || guard.replica.metric("loopguard_reloads_total", &["policy", result]).await;
    until(result, async || total().await == f64::from(count)).await;
}

#[tokio::test]
async fn with_no_files_it_audits_under_a_certificate_of_its_own_and_dumps_no_core() {
    let (scratch, port) = (Scratch::default(), free_port());
    let mut command = Command::new(BINARY);
    command
        .arg("serve")
        .env("LOOPGUARD_LISTEN", format!("localhost:{port}"))
        .env("LOOPGUARD_ADMIN_LISTEN", "127.0.0.1:0");
    let process = Process::spawn(&mut command, &scratch.join("log"));
    until("the log", async || process.log().contains("listening")).await;
    assert_has(&process.log(), &["mode=audit", "reporting=false"]);
    for (protocol, version) in [("--http1.1", "1.1"), ("--http2", "2")] {
        let review = Review::turn(1, 1).json().to_string();
        let url = format!("https://127.0.0.1:{port}/mutate");
        let mut curl = Command::new("curl");
        curl.args(["-sk", "--noproxy", "*", protocol, "-w", " HTTP/%{http_version}"]);
        let answer = stdout(curl.args(["-d", &review, &url]));
        assert_has(&answer, &[r#""allowed":true"#]);
        assert!(answer.ends_with(&format!("HTTP/{version}")), "{answer}");
    }
    if cfg!(target_os = "linux") {
        let limits = std::fs::read_to_string(format!("/proc/{}/limits", process.id())).unwrap();
        let core = limits.lines().find_map(|line| line.strip_prefix("Max core file size")).unwrap();
        assert_eq!(core.split_whitespace().collect::<Vec<_>>(), ["0", "0", "bytes"]);
    }
}

#[test]
fn a_bad_file_stops_start_up_and_is_named() {
    let scratch = Scratch::default();
    let file = scratch.write("policy.yaml", "mode: enforce\nrules:\n  - exmept: true\n");
    let file = file.to_str().unwrap();
    for args in [&["serve", "--policy", file][..], &["policy", "check", file]] {
        assert_has(&complaint(args, 1), &[file, "line 3", "exmept", "`exempt`"]);
    }
    for (flags, cause) in [
        (&["--tls-cert", file, "--tls-key", file][..], "holds no PEM certificate"),
        (&["--kubeconfig", "nowhere"], "cannot read the kubeconfig nowhere"),
        (&["--webhook-configuration", "loopguard"], "needs a service account or --kubeconfig"),
    ] {
        assert_has(&complaint(&[&["serve"], flags].concat(), 1), &[cause]);
    }
    assert_has(&complaint(&["serve", "--mode", "block"], 2), &["audit", "enforce"]);
}

#[test]
fn the_built_in_rules_print_as_a_valid_policy_and_completions_know_the_commands() {
    let scratch = Scratch::default();
    let rules = printed(&["policy", "builtin"]);
    let (file, count) = (scratch.write("builtin.yaml", &rules), rules.matches("- name: ").count());
    assert!(count >= 20, "{rules}");
    let said = stdout(Command::new(BINARY).args(["policy", "check"]).arg(file));
    assert_has(&said, &[&format!("is valid: {count} rules")]);
    let said = printed(&["completion", "bash"]);
    assert_has(&said, &["explain", "--kubeconfig"]);
}

#[tokio::test]
async fn a_reload_keeps_history_and_a_bad_policy_keeps_the_last_good_one() {
    let audit = format!("{IMPATIENT}\nmode: audit");
    let guard = Guard::start(&Serve::new(BINARY, "enforce").policy(&audit)).await;
    assert!(!refuses_a_fight(&guard.hooks, 1).await);
    let keeper = "rules: [{keeper: 'ops:a', thresholds: {longestProbe: 10m}}]";
    guard.replica.swap_policy(&format!("{IMPATIENT}\n{keeper}"));
    reloads(&guard, "ok", 1).await;
    let mut refused = false;
    // Far fewer turns than a new fight would need.
    for version in 40..46 {
        refused = refused || !is_allowed(&guard.hooks, &Review::turn(1, version)).await;
    }
    assert!(refused);

    guard.replica.swap_policy("mode: adit");
    reloads(&guard, "error", 1).await;
    guard.replica.logged("keeping the last good one").await;
    assert!(refuses_a_fight(&guard.hooks, 2).await);
}

#[tokio::test]
async fn on_sigterm_it_fails_readiness_keeps_serving_and_exits_zero() {
    let mut guard = Guard::enforcing().await;
    guard.replica.process.signal(Signal::TERM);
    until("readiness to fail", async || {
        matches!(guard.replica.admin.get("/readyz").await, Some((503, _)))
    })
    .await;
    assert!(is_allowed(&guard.newcomer(), &Review::turn(1, 1)).await);
    assert!(eventually("the exit", async || guard.replica.process.exit_status()).await.success());
}

/// Plays a fight until `enforce` would reject a write, and checks that none is rejected.
async fn assert_only_audits(guard: &Guard) {
    let mut version = 0;
    until("a write that enforce would reject", async || {
        version += 1;
        assert!(is_allowed(&guard.hooks, &Review::turn(1, version)).await);
        guard.replica.metric("loopguard_verdicts_total", &["would-refuse"]).await > 0.0
    })
    .await;
}

#[tokio::test]
async fn a_policy_that_is_emptied_or_cut_is_not_put_in_force() {
    let guard = Guard::enforcing().await;
    guard.replica.swap_policy(&format!("mode: audit\n{IMPATIENT}"));
    reloads(&guard, "ok", 1).await;
    for (count, (cut, cause)) in (1..).zip([("", "is empty"), ("mode:", "cut short")]) {
        guard.replica.swap_policy(cut);
        reloads(&guard, "error", count).await;
        guard.replica.logged(cause).await;
    }
    assert_only_audits(&guard).await;
}

#[tokio::test]
async fn with_an_empty_or_cut_policy_at_start_it_audits_until_a_whole_one_arrives() {
    let fights = ["", "# nothing\n", "mode: enforce\nrules:"].map(async |policy| {
        let guard = Guard::start(&Serve::new(BINARY, "enforce").policy(policy)).await;
        guard.replica.logged("only auditing until there is a policy").await;
        assert_only_audits(&guard).await;
        guard.replica.swap_policy(IMPATIENT);
        reloads(&guard, "ok", 1).await;
        assert!(refuses_a_fight(&guard.hooks, 2).await);
    });
    futures::future::join_all(fights).await;
}
