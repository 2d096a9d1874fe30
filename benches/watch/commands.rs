//! Each command as a user runs it, on a cluster of a usual size and on one ten times as large.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use testbed::{Cluster, Edit, Process, Serve, Wakes, eventually, stdout};

const BINARY: &str = env!("CARGO_BIN_EXE_loopguard");

/// A watch is timed until it says that it has started.
const COMMANDS: [&str; 9] = [
    "watch",
    "watch --expect-quiet -n shop",
    "status",
    "explain copy-0",
    "report",
    "block configmap/ca -n shop --writer shop:a --field data.k",
    "doctor",
    "policy check policy.yaml",
    "policy check --cluster policy.yaml",
];

pub async fn all() {
    println!("\n| Command | Usual | Ten times as large |\n|---|---|---|");
    let usual = time_each(1).await;
    let large = time_each(10).await;
    for ((command, usual), large) in COMMANDS.iter().zip(usual).zip(large) {
        println!("| `{command}` | {} ms | {} ms |", usual.as_millis(), large.as_millis());
    }
}

/// Each unit of `scale` is 30 CRDs, 20 WriteLoops and 100 rules.
async fn time_each(scale: usize) -> [Duration; COMMANDS.len()] {
    let cluster = Cluster::start().await;
    let rule = |n| json!({"match": {"namespace": format!("team-{n}")}, "mode": "enforce"});
    let policy = json!({"rules": Value::from_iter((0..100 * scale).map(rule))}).to_string();
    cluster.scratch().write("policy.yaml", &policy);
    let serve = Serve::new(BINARY, "enforce").policy(&policy);
    let guard = serve.reporting_as(&cluster.install_reporting().await).start(&cluster).await;
    cluster.register(&guard.webhook()).await;
    copy_a_write_loop(&cluster, 20 * scale).await;
    for n in 0..30 * scale {
        cluster.define(&format!("g{n}.example.com"), "Widget", |_| {});
    }
    tokio::time::sleep(Duration::from_secs(10)).await;
    COMMANDS.map(|args| {
        let mut command = cluster.command(BINARY);
        command.current_dir(cluster.scratch().path()).args(args.split(' '));
        let mut times = [(); 3].map(|()| time(&cluster, &mut command));
        times.sort();
        times[1]
    })
}

fn time(cluster: &Cluster, command: &mut Command) -> Duration {
    let started = Instant::now();
    if command.get_args().next() != Some("watch".as_ref()) {
        stdout(command);
        return started.elapsed();
    }
    let mut watch = Process::spawn(command, &cluster.scratch().write("watch.log", ""));
    while !watch.log().contains("Watching for") {
        watch.assert_running();
        std::thread::sleep(Duration::from_millis(2));
    }
    started.elapsed()
}

/// Stages one real fight, and stores copies of its WriteLoop.
async fn copy_a_write_loop(cluster: &Cluster, copies: usize) {
    cluster.namespace("shop").await;
    cluster.admin().create("shop", "ca", &Edit::nothing()).await;
    let mut sides = Vec::new();
    for name in ["a", "b"] {
        let account = cluster.account("shop", name).await;
        sides.push(account.control("shop", "ca", Wakes::After(10), Edit::set("data.k", name)));
    }
    let status = eventually("a WriteLoop", async || cluster.writeloops().await.pop()).await;
    drop(sides);
    let copy = |n| {
        json!({
            "apiVersion": "loopguard.dev/v1alpha1",
            "kind": "WriteLoop",
            "metadata": {"name": format!("copy-{n}")},
            "spec": {},
            "status": status,
        })
    };
    let items = Value::from_iter((0..copies - 1).map(copy));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
    cluster.apply(&list);
    let file = cluster.scratch().write("copies.json", list);
    cluster.kubectl(&[
        "apply",
        "--server-side",
        "--subresource=status",
        "-f",
        file.to_str().unwrap(),
    ]);
}
