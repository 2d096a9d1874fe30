//! `loopguard watch --expect-quiet`, against a real kopf operator.

use super::{operators::*, *};

/// kopf stores what a handler returns in the status. Only one namespace's timer returns the time.
const HANDLERS: &str = r#"
import datetime

import kopf

@kopf.on.create("widgets")
def created(**_: object) -> dict[str, str]:
    return {"phase": "Ready"}

@kopf.timer("widgets", interval=3)
def checked(namespace: str, **_: object) -> dict[str, str]:
    if namespace == "broken":
        return {"at": datetime.datetime.now().isoformat()}
    return {"health": "good"}
"#;

#[tokio::test]
#[ignore = "make neighbours"]
async fn a_kopf_timer_fails_only_if_it_returns_the_time() {
    let cluster = &Cluster::start().await;
    define(cluster, "Widget");
    let handlers = cluster.scratch().write("handlers.py", HANDLERS);
    let mut command = cluster.command(from_pypi("neighbours", "kopf"));
    command.args(["run", "--standalone", "--all-namespaces"]).arg(handlers);
    let mut kopf = Process::spawn(&mut command, &cluster.scratch().join("kopf.log"));
    let runs = ["sound", "broken"].map(async |name| {
        let operator = Operator::install(cluster, name).await;
        until("kopf to handle the Widget", async || {
            let widget = operator.send("GET", WIDGETS, "/a", &Value::Null).await.unwrap();
            widget["status"]["created"]["phase"] == "Ready"
        })
        .await;
        let args = ["--expect-quiet", "--for=15s", "-n", name];
        Watching::start(cluster, cluster.admin(), &args).await.report().await
    });
    let [sound, broken] = &futures::future::join_all(runs).await[..] else { unreachable!() };
    kopf.assert_running();

    assert_eq!((sound.0, broken.0), (Some(0), Some(3)));
    assert_has(&broken.1, &["status.checked.at", "field manager kopf", "Only a time differs"]);
    assert_documented("docs/quiet.md", "Not quiet", &broken.1);
}
