//! CPU, throughput and latency.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use testbed::{Authority, Cluster, Edit, Moment, Review, Webhook, parse};

use crate::{
    kinds,
    load::{Run, Until, copies, distinct, drive, largest, of_lines, of_size, repeated},
    subject::{ALL, Subject},
};

const CONNECTIONS: u64 = 8;
const ROUNDS: usize = 5;
const RUN: Duration = Duration::from_secs(3);

/// The servers take this many turns each in a round, so that all of them meet the same noise.
const TURNS: u32 = 12;

/// More reviews than one turn sends, and a multiple of any load's period.
const REVIEWS_PER_TURN: u64 = 1 << 16;

type Make = Box<dyn Fn(u64, &mut Vec<u8>)>;

pub async fn per_review() {
    println!("\n| Reviews | Floor | loopguard | Times the floor | OPA | A second | p50 | p99 |");
    println!("|---|---|---|---|---|---|---|---|");
    // Each connection plays both sides of a fight on an object of its own.
    let turns = (0..CONNECTIONS * 2).map(|n| Review::turn(n % CONNECTIONS, n / CONNECTIONS));
    let loads: [(&str, Make); 7] = [
        ("1 KiB", Box::new(distinct(&of_size(1024)))),
        ("64 KiB", Box::new(distinct(&of_size(65_536)))),
        ("1 MB", Box::new(distinct(&of_size(1_000_000)))),
        ("64 KiB of YAML", Box::new(distinct(&of_lines(65_536)))),
        ("A fight", Box::new(repeated(turns))),
        ("A 10 KiB Deployment", Box::new(copies(&kinds::deployment()))),
        ("A 500 KiB CRD", Box::new(copies(&kinds::definition()))),
    ];
    for (load, make) in loads {
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            rounds.push(round(&make).await);
        }
        rounds.sort_by(|a, b| ratio(a).total_cmp(&ratio(b)));
        let median = &rounds[ROUNDS / 2];
        assert!(median.iter().all(|run| run.shed == 0));
        let [floor, ours, opa] = [0, 1, 2].map(|at| format!("{:.0} µs", median[at].cpu_micros()));
        let [p50, p99] = [50.0, 99.0].map(|at| format!("{:.2} ms", median[1].millis(at)));
        let ratio = ratio(median);
        let rate = median[1].per_second();
        println!("| {load} | {floor} | {ours} | {ratio:.2} | {opa} | {rate:.0} | {p50} | {p99} |");
    }
}

fn ratio(runs: &[Run]) -> f64 {
    runs[1].cpu_micros() / runs[0].cpu_micros()
}

/// Starts each server afresh, and gives its run.
async fn round(make: &Make) -> Vec<Run> {
    let mut lanes = Vec::new();
    for name in ALL {
        lanes.push((Subject::start(name, &Authority::new("bench")).await, Run::default()));
    }
    for turn in 0..u64::from(TURNS) {
        for (subject, run) in &mut lanes {
            let next = |n, body: &mut Vec<u8>| make(turn * REVIEWS_PER_TURN + n, body);
            run.absorb(drive(subject, CONNECTIONS, Until::Elapsed(RUN / TURNS), next).await);
        }
    }
    lanes.into_iter().map(|(_, run)| run).collect()
}

pub async fn scaling() {
    println!(
        "\n| Changed keys, with their managedFields | CPU each | For each key |\n|---|---|---|"
    );
    for keys in [150, 1500, 15_000] {
        let data = |value: &str| {
            (0..keys).map(|key| (format!("key-{key}"), json!(value))).collect::<Value>()
        };
        let turns = [("a", "b"), ("b", "a")].map(|(old, new)| Review {
            account: new.into(),
            old: data(old),
            new: data(new),
            ..Review::turn(0, 0)
        });
        let run = drive(&Subject::loopguard().await, 1, Until::Elapsed(RUN), repeated(turns)).await;
        println!(
            "| {keys} | {:.0} µs | {:.2} µs |",
            run.cpu_micros(),
            run.cpu_micros() / f64::from(keys)
        );
    }

    println!(
        "\n| Other loops that are open | CPU for each review of a fight | p99.9 |\n|---|---|---|"
    );
    for loops in [0, 500] {
        // Only a leader with a cluster builds findings for its WriteLoops.
        let cluster = Cluster::start().await;
        let [subject, _standby] = Subject::replicas(&cluster).await;
        drive(&subject, 1, Until::Count(loops * 10 + 1), |n, body| {
            let turn = Review::turn(1 + n / 10, n % 10);
            *body = Review { account: format!("{}{}", turn.account, n / 10), ..turn }.body();
        })
        .await;
        let turns = (0..2).map(|version| Review::turn(0, version));
        let scrape = async {
            while subject.admin.is_ok("/metrics").await {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        let run = tokio::select! {
            run = drive(&subject, 1, Until::Elapsed(RUN * 3), repeated(turns)) => run,
            () = scrape => panic!("a scrape has failed"),
        };
        println!("| {loops} | {:.0} µs | {:.2} ms |", run.cpu_micros(), run.millis(99.9));
    }

    println!("\n| 1 KiB reviews, one at a time | p50 | p99 |\n|---|---|---|");
    let subject = Subject::loopguard().await;
    let large = largest();
    for (label, connections) in [("Alone", 0), ("Beside a stream of 12.5 MB reviews", 1)] {
        let small = drive(&subject, 1, Until::Elapsed(RUN), distinct(&of_size(1024)));
        let flood = drive(&subject, connections, Until::Elapsed(RUN), |n, body| {
            if n == 0 {
                body.clone_from(&large);
            }
        });
        let (run, _) = tokio::join!(small, flood);
        println!("| {label} | {:.2} ms | {:.2} ms |", run.millis(50.0), run.millis(99.0));
    }
}

/// Updates of a ConfigMap, taking turns between namespaces so that all meet the same noise.
pub async fn through_the_api_server() {
    println!("\n| ConfigMap | Webhooks | p50 of a write | Added | p99 |\n|---|---|---|---|---|");
    let cluster = Cluster::start().await;
    let lanes = ["none", "floor", "audit", "enforce", "opa"];
    let mut subjects = Vec::new();
    for lane in lanes {
        cluster.namespace(lane).await;
        subjects.push(register(&cluster, lane).await);
    }
    for (size, keys, updates) in [("1 KiB", 1, 1500), ("500 KiB, 500 keys", 500, 200)] {
        let data = Value::from_iter((0..keys).map(|key| (format!("k{key}"), "x".repeat(1000))));
        let name = format!("keys-{keys}");
        let first: ConfigMap = parse(json!({"metadata": {"name": name}, "data": data}));
        let mut objects = Vec::new();
        for lane in lanes {
            let api = cluster.admin().api(lane);
            objects.push((
                api.create(&Default::default(), &first).await.unwrap(),
                api,
                Run::default(),
            ));
        }
        for _ in 0..updates {
            for (object, api, run) in &mut objects {
                Edit::renew("data.k").apply(object, Moment::now());
                let sent = Instant::now();
                *object = api.replace(&name, &Default::default(), object).await.unwrap();
                run.latencies.push(sent.elapsed());
            }
        }
        objects.iter_mut().for_each(|(.., run)| run.latencies.sort());
        for (lane, (.., run)) in lanes.iter().zip(&objects) {
            let median = run.millis(50.0);
            let added = median - objects[0].2.millis(50.0);
            println!(
                "| {size} | {lane} | {median:.2} ms | {added:.2} ms | {:.2} ms |",
                run.millis(99.0)
            );
        }
    }
}

/// Starts a lane's server. The lanes `audit` and `enforce` get the webhooks of an install in that
/// mode, with their match condition.
async fn register(cluster: &Cluster, lane: &str) -> Option<Subject> {
    let server = match lane {
        "none" => return None,
        "floor" => "floor",
        "opa" => "OPA",
        _ => "loopguard",
    };
    let subject = Subject::start(server, cluster.authority()).await;
    let base = format!("https://127.0.0.1:{}", subject.port);
    let mut webhook = Webhook::at(&base).only_in(lane);
    webhook.validate = Some(base + subject.path);
    webhook.mutate.take_if(|_| lane != "enforce");
    if server == "loopguard" {
        webhook.condition = Some(include_str!("../../src/block/not-a-lock.cel").into());
    }
    cluster.register(&webhook).await;
    Some(subject)
}
