//! What it costs that a review reaches a standby first.

use std::time::{Duration, Instant};

use testbed::{Cluster, Signal, until};

use crate::{
    load::{Run, Until, distinct, drive, largest, of_size},
    subject::Subject,
};

/// The two replicas take turns, so that both meet the same noise.
const TURN: Duration = Duration::from_millis(250);
const TURNS: u64 = 12;

/// What a standby may add to a 1 KiB review at the median, and have resident at its peak.
const MAX_ADDED_MILLIS: f64 = 0.5;
const MAX_PEAK_MIB: f64 = 224.0;

pub async fn all() {
    let cluster = Cluster::start().await;
    let replicas = Subject::replicas(&cluster).await;
    println!(
        "\n| Reviews | Sent to | Its CPU for each | p50 | Added | p99 |\n|---|---|---|---|---|---|"
    );
    let added = latency(&replicas, "1 KiB, one at a time", 1024, 1).await;
    latency(&replicas, "1 KiB, eight at a time", 1024, 8).await;
    latency(&replicas, "1 MB, one at a time", 1_000_000, 1).await;
    let [leader, standby] = &replicas;
    assert!(!standby.process.log().contains("no leader"), "some reviews were not passed on");

    let large = largest();
    let run = drive(standby, 64, Until::Count(256), |_, body| body.clone_from(&large)).await;
    let peaks = replicas.each_ref().map(|replica| replica.process.peak_kib() as f64 / 1024.0);
    println!("\n| Through a standby | |\n|---|---|");
    println!(
        "| 64 reviews of 12.5 MB at once ({} of 256 shed), at the peak | {:.1} MiB, and the \
         leader {:.1} MiB |",
        run.shed, peaks[1], peaks[0]
    );

    tokio::time::sleep(Duration::from_secs(2)).await;
    leader.process.signal(Signal::STOP);
    let run = drive(standby, 1, Until::Count(100), distinct(&of_size(1024))).await;
    println!(
        "| 100 reviews with the leader frozen | The slowest {:.0} ms, the median {:.2} ms |",
        run.millis(99.0),
        run.millis(50.0)
    );
    assert!(added <= MAX_ADDED_MILLIS && peaks[1] <= MAX_PEAK_MIB && run.millis(99.0) <= 250.0);
    drop((replicas, cluster));

    for (fate, signal, most_seconds) in
        [("shuts down", Signal::TERM, 3.0), ("is killed", Signal::KILL, 30.0)]
    {
        let cluster = Cluster::start().await;
        let [leader, standby] = Subject::replicas(&cluster).await;
        let signalled = Instant::now();
        leader.process.signal(signal);
        until("a takeover", async || standby.process.log().contains("is the leader")).await;
        let seconds = signalled.elapsed().as_secs_f64();
        println!("| From when the leader {fate} until the standby leads | {seconds:.1} s |");
        assert!(seconds < most_seconds);
    }
}

/// Prints a row for each replica, and gives the milliseconds that the standby adds at the median.
async fn latency(replicas: &[Subject; 2], load: &str, size: usize, connections: u64) -> f64 {
    let make = distinct(&of_size(size));
    let mut runs = [Run::default(), Run::default()];
    for turn in 0..TURNS * 2 {
        let at = turn as usize % 2;
        let next = |n, body: &mut Vec<u8>| make((turn << 16) + n, body);
        runs[at].absorb(drive(&replicas[at], connections, Until::Elapsed(TURN), next).await);
    }
    for (name, run) in ["the leader", "a standby"].iter().zip(&runs) {
        assert_eq!(run.shed, 0);
        println!(
            "| {load} | {name} | {:.0} µs | {:.2} ms | {:.2} ms | {:.2} ms |",
            run.cpu_micros(),
            run.millis(50.0),
            run.millis(50.0) - runs[0].millis(50.0),
            run.millis(99.0)
        );
    }
    runs[1].millis(50.0) - runs[0].millis(50.0)
}
