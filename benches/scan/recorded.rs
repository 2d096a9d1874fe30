//! A log from the real API server.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use testbed::{Account, Cluster, Edit};

/// How long the traffic runs. Recording 290 MB outright would take most of an hour.
const RECORDING: Duration = Duration::from_secs(40);

/// Every request at `level`, while two controller-managers fight and ordinary work goes on.
pub async fn record(level: &str) -> String {
    let cluster = Cluster::audited(&format!("{{level: {level}}}")).await;
    let manager = cluster.account("kube-system", "controllers").await;
    let _manager = cluster.controller_manager(&manager, &["deployment", "replicaset"], &[]);
    let _rivals = cluster.rivals().await;
    let mut teams = Vec::new();
    for team in (0..8).map(|n| format!("team-{n}")) {
        teams.push((cluster.account(&team, "operator").await, team));
    }
    let work =
        futures::future::join_all(teams.iter().map(|(account, team)| operate(account, team)));
    tokio::time::timeout(RECORDING, work).await.expect_err("the work has no end");
    cluster.audit_text()
}

/// An operator: it renews a Lease, reads, keeps ConfigMaps, and now and then rolls out.
async fn operate(account: &Account, team: &str) {
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{team}/leases");
    let deployments = format!("/apis/apps/v1/namespaces/{team}/deployments");
    let labels = json!({"app": "web"});
    let web = |round: u32| {
        let pod = json!({"containers": [{"name": "web", "image": format!("web:{round}")}]});
        let template = json!({"metadata": {"labels": labels}, "spec": pod});
        let spec =
            json!({"replicas": 3, "selector": {"matchLabels": labels}, "template": template});
        json!({"metadata": {"name": "web"}, "spec": spec})
    };
    account.post(&leases, json!({"metadata": {"name": "operator"}})).await;
    account.post(&deployments, web(0)).await;
    for round in 1.. {
        account
            .patch(&format!("{leases}/operator"), json!({"spec": {"leaseTransitions": round}}))
            .await;
        let name = format!("settings-{round}");
        account.create(team, &name, &Edit::set("data.settings", &"x".repeat(500))).await;
        account.edit(team, &name, &Edit::renew("data.token")).await.unwrap();
        account.get(&format!("/api/v1/namespaces/{team}")).await.unwrap();
        account.items(&format!("/api/v1/namespaces/{team}/services")).await;
        if round % 20 == 0 {
            account.patch(&format!("{deployments}/web"), web(round)).await;
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

/// Writes `log` over and over up to `bytes`. Each copy follows the last, with ids and
/// resourceVersions of its own, so that `scan` can drop none as a repeat.
pub fn extend(log: &str, bytes: usize, path: &Path) {
    let times = |line: &str| {
        let event: Value = serde_json::from_str(line).ok()?;
        let time = |key: &str| event[key].as_str()?.parse::<Timestamp>().ok();
        Some([time("requestReceivedTimestamp")?, time("stageTimestamp")?])
    };
    let events: Vec<_> = log.lines().filter_map(|line| Some((line, times(line)?))).collect();
    let length =
        events[events.len() - 1].1[1].duration_since(events[0].1[0]) + SignedDuration::from_secs(1);
    let mut file = BufWriter::new(File::create(path).unwrap());
    let mut written = 0;
    for (copy, (line, times)) in
        (0..).flat_map(|copy| events.iter().map(move |event| (copy, event)))
    {
        let mut line = line.replacen(r#""auditID":""#, &format!(r#""auditID":"{copy}-"#), 1);
        for time in times {
            line = line.replace(&format!("{time:.6}"), &format!("{:.6}", *time + length * copy));
        }
        let line = raise_versions(&line, copy.unsigned_abs().into());
        writeln!(file, "{line}").unwrap();
        written += line.len() + 1;
        if written >= bytes {
            break;
        }
    }
    file.flush().unwrap();
}

/// Adds a million, which no recording reaches, to each resourceVersion for each copy.
fn raise_versions(line: &str, copy: u64) -> String {
    const KEY: &str = r#""resourceVersion":""#;
    let pieces = line.split(KEY).map(|piece| {
        let version =
            piece.split_once('"').and_then(|(text, rest)| Some((text.parse::<u64>().ok()?, rest)));
        version.map_or(piece.into(), |(version, rest)| {
            format!("{}\"{rest}", version + copy * 1_000_000)
        })
    });
    pieces.collect::<Vec<String>>().join(KEY)
}
