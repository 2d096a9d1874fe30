//! Two real controller-managers fight on a real API server. The guard slows them down, a person
//! names the winner, and that decision outlasts the leader. `make demo`.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, api::WatchParams};
use testbed::{Cluster, ROOT_CA, Rival, Serve, stdout, until};

/// Overrides the built-in rule that only audits the kube-* namespaces, where these two fight too.
const ENFORCE: &str = "rules: [{mode: enforce}]";

/// The time that one line of the chart covers.
const STEP: Duration = Duration::from_secs(5);

#[tokio::main]
async fn main() {
    let binary =
        std::env::current_exe().expect("this program's path").with_file_name("../loopguard");
    println!("Starting etcd and kube-apiserver on loopback...");
    let cluster = Cluster::start().await;
    println!("Starting two kube-controller-managers, blue and green, each with its own root CA...");
    let rivals = cluster.rivals().await;
    println!("Starting two replicas of the webhook. The API server calls the standby...");
    let serve = Serve::new(&binary, "enforce").policy("mode: audit");
    let serve = serve.reporting_as(&cluster.install_reporting().await);
    let mut replicas = serve.start_several(&cluster, 2).await;
    cluster.register(&replicas[1].webhook()).await;
    until("the guard to see the fight", async || !cluster.writeloops().await.is_empty()).await;

    println!("\nIn audit mode, the guard only reports.");
    chart(&cluster, &rivals, 3).await;
    run(&cluster, &binary, &["status"]);

    println!(
        "\nThe policy now says enforce. Each object gets 20 writes in 20 s, and the CAs take turns."
    );
    replicas.iter().for_each(|replica| replica.swap_policy(ENFORCE));
    chart(&cluster, &rivals, 14).await;
    let name = cluster.writeloops().await[0]["name"].as_str().expect("a name").to_owned();
    run(&cluster, &binary, &["status"]);
    run(&cluster, &binary, &["explain", &name]);

    println!("\nOnly a person knows which CA is right. Say that it is green's.");
    run(&cluster, &binary, &["keep", &name, "green:ca-publisher"]);
    chart(&cluster, &rivals, 6).await;

    println!("\nKilling the leader. Writes pass unjudged until the standby takes over.");
    replicas[0].process.kill();
    chart(&cluster, &rivals, 6).await;
    assert!(replicas[1].decides().await, "the standby has not taken over");
    run(&cluster, &binary, &["status"]);
}

/// Prints `lines` lines of stored writes a second, and of whose CA each namespace has.
async fn chart(cluster: &Cluster, [blue, _]: &[Rival; 2], lines: u32) {
    let maps = Api::<ConfigMap>::all(cluster.client());
    let from = cluster.revision().await.to_string();
    let params = WatchParams::default().disable_bookmarks();
    let mut events = maps.watch(&params, &from).await.expect("a watch").boxed();
    println!("  blue  green  stored writes a second, on all objects");
    let start = Instant::now();
    for line in 1..=lines {
        let end = tokio::time::sleep_until((start + STEP * line).into());
        let rate = events.by_ref().take_until(end).count().await as f64 / STEP.as_secs_f64();
        let all = maps.list(&Default::default()).await.expect("a list").into_iter();
        let copies = all.filter(|map| map.metadata.name.as_deref() == Some(ROOT_CA));
        let (blues, greens): (Vec<_>, Vec<_>) =
            copies.filter_map(|map| map.data?.remove("ca.crt")).partition(|ca| *ca == blue.root_ca);
        let bar = "█".repeat((rate.ceil() as usize).min(55));
        println!("{:>6} {:>6} {rate:>5.1} {bar}", blues.len(), greens.len());
    }
}

fn run(cluster: &Cluster, binary: &Path, args: &[&str]) {
    print!("\n$ loopguard {}\n{}", args.join(" "), stdout(cluster.command(binary).args(args)));
}
