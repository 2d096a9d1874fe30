//! `--kubeconfig` and `--context` before a command's name are used or rejected, never ignored.

use testbed::{Process, Scratch, assert_has, eventually};

use super::*;

#[tokio::test]
async fn serve_uses_a_leading_kubeconfig() {
    let scratch = Scratch::default();
    let mut command = Command::new(BINARY);
    command.env_clear().env("LOOPGUARD_KUBECONFIG", "from-the-environment");
    command.args([
        "--kubeconfig=leading",
        "serve",
        "--listen=127.0.0.1:0",
        "--admin-listen=127.0.0.1:0",
    ]);
    let mut process = Process::spawn(command.current_dir(scratch.path()), &scratch.join("log"));
    assert_eq!(eventually("the exit", async || process.exit_status()).await.code(), Some(1));
    assert_has(&process.log(), &["cannot read the kubeconfig leading"]);
}

#[test]
fn commands_for_a_cluster_use_both_flags() {
    let scratch = Scratch::default();
    let empty = scratch.write("kubeconfig", "{apiVersion: v1, kind: Config}");
    let kubeconfig = format!("--kubeconfig={}", empty.display());
    for command in ["status", "explain x", "allow x", "keep x y", "pause", "resume", "doctor"] {
        let args = [&kubeconfig, "--context=elsewhere"].into_iter().chain(command.split(' '));
        assert_has(&complaint(&args.collect::<Vec<_>>(), 1), &["elsewhere"]);
    }
}

#[test]
fn a_command_with_no_use_for_a_leading_flag_rejects_it() {
    let offline = ["scan none.log", "policy builtin", "completion bash", "top 127.0.0.1:0"];
    let both =
        offline.iter().flat_map(|command| [("--kubeconfig", *command), ("--context", command)]);
    for (flag, command) in both.chain([("--context", "serve --policy=none.yaml")]) {
        let args: Vec<_> = [flag, "x"].into_iter().chain(command.split(' ')).collect();
        assert_has(&complaint(&args, 2), &[&format!("`{}` takes no {flag}", args[2])]);
    }
}
