//! What `watch` costs its own machine and the API server, and how long each command takes. Linux
//! only. `make bench`.

mod commands;
mod feed;

use std::{
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use testbed::{Cluster, Process, Scratch, Signal, eventually, until};
use tokio::time::sleep;

use self::feed::Feed;

const MIB: f64 = 1024.0;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let args: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with("--")).collect();
    let wanted = |part: &str| args.is_empty() || args.iter().any(|arg| arg == part);
    if wanted("events") {
        events().await;
    }
    if wanted("commands") {
        commands::all().await;
    }
    if wanted("server") {
        cost_to_the_server().await;
    }
}

async fn start(kubeconfig: &Path, scratch: &Scratch, resources: &[&str]) -> Process {
    let mut command = Command::new(env!("CARGO_BIN_EXE_loopguard"));
    command.args(["watch", "--for=1h", "-ojson", "--kubeconfig"]).arg(kubeconfig).args(resources);
    let process = Process::spawn(&mut command, &scratch.join(&format!("{:x}", fastrand::u64(..))));
    until("the watch", async || process.log().starts_with("Watching")).await;
    process
}

async fn report(mut process: Process) -> Value {
    process.signal(Signal::INT);
    eventually("the report", async || process.exit_status()).await;
    serde_json::from_str(process.log().split_once('\n').unwrap().1).unwrap()
}

/// The event of a ConfigMap with 1 KiB of data, in which two managers take turns over one key.
fn turn(object: u64, round: u64) -> String {
    let manager = ["a", "b"][round as usize % 2];
    let namespace = object % 600;
    let rest = "x".repeat(1024);
    let metadata = format!(
        r#""name":"application-settings-{object}","namespace":"team-{namespace}","uid":"{object:036}","resourceVersion":"{round}""#
    );
    let entry = format!(
        r#""manager":"{manager}","time":"2025-03-01T10:00:00Z","fieldsV1":{{"f:data":{{"f:k":{{}},"f:rest":{{}}}}}}"#
    );
    format!(
        r#"{{"type":"MODIFIED","object":{{"metadata":{{{metadata},"managedFields":[{{{entry}}}]}},"data":{{"k":"{manager}","rest":"{rest}"}}}}}}"#
    )
}

async fn events() {
    println!("\n| Events | A second | Taken | CPU each | Resident at each third | Loops |");
    println!("|---|---|---|---|---|---|");
    type Event = fn(u64) -> String;
    let loads: [(&str, u64, u64, Event); 2] = [
        ("A fight over 18,299 ConfigMaps", 1000, 120, |n| turn(n % 18_299, n / 18_299)),
        ("Ever new ConfigMaps, two writes each", 5000, 90, |n| turn(n / 2, n % 2)),
    ];
    for (load, per_second, seconds, event) in loads {
        let scratch = Scratch::default();
        let feed = Feed::start(per_second, per_second * seconds, event).await;
        let kubeconfig = scratch.write("kubeconfig", feed.kubeconfig());
        let process = start(&kubeconfig, &scratch, &["cm"]).await;
        let mut resident = Vec::new();
        for _ in 0..3 {
            sleep(Duration::from_secs(seconds / 3)).await;
            resident.push(format!("{:.1}", process.resident_kib() as f64 / MIB));
        }
        sleep(Duration::from_millis(500)).await;
        let cpu = process.cpu();
        let report = report(process).await;
        let taken = report["log"]["events"].as_f64().unwrap();
        println!(
            "| {load} | {per_second} | {taken} of {} | {:.0} µs | {} MiB | {} |",
            per_second * seconds,
            cpu.as_secs_f64() * 1e6 / taken,
            resident.join(", "),
            report["loops"].as_array().unwrap().len()
        );
    }
}

/// Turns with and without a watch, so that both meet the same noise.
async fn cost_to_the_server() {
    println!("\n| The API server's CPU, in cores | Alone | With `watch` |\n|---|---|---|");
    let cluster = Cluster::start().await;
    let cores = async || {
        let since = Instant::now();
        let before = cluster.api_server().cpu();
        sleep(Duration::from_secs(20)).await;
        (cluster.api_server().cpu() - before).div_duration_f64(since.elapsed())
    };
    let row = async |load: &str| {
        sleep(Duration::from_secs(5)).await;
        let [mut alone, mut watched] = [0.0; 2];
        for _ in 0..2 {
            alone += cores().await / 2.0;
            let process = start(cluster.kubeconfig(), cluster.scratch(), &[]).await;
            watched += cores().await / 2.0;
            assert_eq!(report(process).await["watch"]["gaps"], json!([]));
        }
        println!("| {load} | {alone:.3} | {watched:.3} |");
    };
    row("Idle").await;
    let _rivals = cluster.rivals().await;
    row("A fight at 40 writes a second").await;
}
