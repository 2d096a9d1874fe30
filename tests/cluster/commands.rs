//! Reading and steering loops from the command line.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{
    replicas::{Split, split},
    stage::*,
};

#[tokio::test]
async fn an_operator_reads_and_steers_a_loop_on_every_replica() {
    let cluster = Cluster::start().await;
    let serve = reporting_to(&cluster, "enforce", NO_RULES).await;
    let said = loopguard(&cluster, &["status"]).await;
    assert_has(&said, &["No guard is reporting", "loopguard scan", "loopguard watch"]);
    let stage = Stage::on(cluster, "default", &serve).await;
    let cluster = &stage.cluster;
    assert_has(&loopguard(cluster, &["status"]).await, &["A guard is reporting, in enforce mode"]);
    // The first replica has to go for one of these to decide.
    stage.guard.process.signal(Signal::INT);
    let mut replicas = serve.start_several(cluster, 2).await;
    split(cluster, Some("default"), &replicas, Split::Spread).await;

    let pod = cluster.pod(&stage.a, "a-1").await;
    let sides = rivals([&pod, &stage.b], "default", NAME, Wakes::Every(40));
    let name = only_write_loop(cluster, "refusing").await["name"].as_str().unwrap().to_owned();
    let titles = ["SHAPE", "WRITERS", "FIELD", "OBJECTS", "RATE", "ACTION", "AGE"];
    let columns = [&titles[..], &[&name, "default:a,default:b", "data.k", "refusing"]].concat();
    assert_has(&cluster.kubectl(&["get", "writeloops"]), &columns);
    let status = loopguard(cluster, &["--context=testbed", "status", "-owide"]).await;
    assert_has(&status, &columns);
    assert!(!status.contains('\u{1b}'));
    let status = json_of(cluster, &["status"]).await;
    assert_eq!(status["loops"][0]["sampleObjects"][0]["name"], NAME);
    let keep = |account| format!("loopguard keep {name} default:{account}");
    assert_has(
        &loopguard(cluster, &["explain", "fight-k"]).await,
        &["a-1", "Latest turns", "exempt: true", "of the time", &keep("a"), &keep("b")],
    );
    assert_has(&loopguard(cluster, &["status"]).await, &[&format!("loopguard keep {name} WRITER")]);
    let rule = loopguard(cluster, &["keep", &name, "default:b", "--print-rule"]).await;
    assert_has(&rule, &["name: \"shared\"", "data.k", "keeper: \"default:b\""]);
    let file = cluster.scratch().write("rule.yaml", rule);
    let said = loopguard(cluster, &["policy", "check", file.to_str().unwrap()]).await;
    assert_has(&said, &["1 rule"]);
    let said = failure(cluster, &["allow", &name, "-nother"]).await;
    assert_has(&said, &["not known to be in other"]);
    assert_has(&failure(cluster, &["explain", "nothing"]).await, &["no loop is named `nothing`"]);
    let said = failure(cluster, &["keep", &name, "nobody"]).await;
    assert_has(&said, &["whose writers are", "default:b"]);
    let top = loopguard(cluster, &["top", &replicas[0].admin_url, &replicas[1].admin_url]).await;
    assert_eq!(top.matches("default/shared").count(), 2, "{top}");
    until("an Event", async || {
        let events = cluster.events("default").await;
        events.iter().any(|event| {
            event["reason"] == "WriteLoopRefused" && event["involvedObject"]["name"] == NAME
        })
    })
    .await;

    let plugins = cluster.scratch().join("plugins");
    std::fs::create_dir(&plugins).unwrap();
    std::os::unix::fs::symlink(BINARY, plugins.join("kubectl-loopguard")).unwrap();
    assert_has(
        &stdout(
            cluster.command(tool("kubectl")).env("PATH", plugins).args(["loopguard", "status"]),
        ),
        &[&name],
    );

    // Which sides are rejected over the next sixty attempts.
    let refused = async || {
        let attempts =
            || sides.iter().map(|side| side.counts().stored + side.counts().refused).sum::<u32>();
        let (before, refusals) = (attempts(), sides.each_ref().map(|side| side.counts().refused));
        until("more attempts", async || attempts() > before + 60).await;
        [0, 1].map(|side| sides[side].counts().refused > refusals[side])
    };
    for (command, expected, restart) in [
        (vec!["keep", &name, "default:b"], [true, false], true),
        (vec!["keep", &name, "a-1"], [false, true], false),
        (vec!["allow", &name, "-ndefault"], [false, false], true),
        (vec!["allow", &name, "--undo"], [false, true], false),
        (vec!["pause"], [false, false], true),
        (vec!["resume"], [false, true], false),
    ] {
        loopguard(cluster, &command).await;
        // Only `resume` does not wait for the leader. A write may have been on its way, though.
        pause(if command == ["resume"] { 5 } else { 1 }).await;
        assert_eq!(refused().await, expected, "{command:?}");
        if restart {
            cluster.install_reporting().await;
            replicas[0].restart().await;
            assert_eq!(refused().await, expected, "{command:?}, after a restart");
        }
    }
}

#[tokio::test]
async fn a_planted_secret_value_is_found_nowhere() {
    let cluster = Cluster::start().await;
    let serve = reporting_to(&cluster, "enforce", IMPATIENT).await.arg("--log-level=trace");
    let stage = Stage::on(cluster, "default", &serve).await;
    let cluster = &stage.cluster;
    let values = ["planted-value-one", "planted-value-two"];
    stage.a.post(&path_in("default", "secrets"), json!({"metadata": {"name": NAME}})).await;
    let mut said = String::new();
    for (account, value) in [&stage.a, &stage.b].into_iter().zip(values).cycle().take(60) {
        next_turn().await;
        let patch = json!({"stringData": {"password": value}});
        said += &match account.send("PATCH", &path_in("default", "secrets/shared"), &patch).await {
            Ok(secret) => secret["metadata"]["annotations"].to_string(),
            Err(error) => format!("{error:?}"),
        };
    }
    let hook = Http::new(&stage.guard.url, cluster.authority());
    let malformed = json!({"request": {"uid": "u", "dryRun": values[0]}});
    said += &hook.post("/validate", malformed.to_string().into()).await.unwrap().1;
    only_write_loop(cluster, "refusing").await;
    until("an Event", async || !cluster.events("default").await.is_empty()).await;
    for page in ["/metrics", "/loops", "/top"] {
        said += &stage.guard.page(page).await;
    }
    for command in [
        &["status"][..],
        &["status", "-ndefault"],
        &["explain", "fight"],
        &["doctor"],
        &["top", &stage.guard.admin_url],
    ] {
        for format in ["-otext", "-ojson"] {
            said += &format!("{:?}", run(cluster, &[command, &[format]].concat()).await);
        }
    }
    for format in ["-owide", "-oyaml"] {
        said += &loopguard(cluster, &["status", format]).await;
    }
    said += &cluster.kubectl(&["get", "writeloops,events", "-A", "-o", "json"]);
    said += &stage.guard.process.log();
    assert_has(&said, &["data.password", ANNOTATION, "refused this write"]);
    assert_has(&said, &["WriteLoopRefused", "loop started"]);

    for form in
        values.into_iter().flat_map(|value| [value.to_owned(), BASE64_STANDARD.encode(value)])
    {
        let file = cluster.scratch().write("value", &form);
        let digest = |name| {
            stdout(std::process::Command::new("openssl").args(["dgst", name, "-r"]).arg(&file))[..8]
                .to_owned()
        };
        for trace in ["-md5", "-sha1", "-sha256", "-sha512"].map(digest).iter().chain([&form]) {
            assert!(!said.contains(trace), "{trace} from {form}");
        }
    }
}
