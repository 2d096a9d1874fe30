//! Operators made with kopf: a sound one, and two that fight.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::join_all;

use super::{guarded::is_refusal, *};

const SHARED: &str = "shared";

fn operator(guarded: &Guarded, account: &Account, handlers: &str) -> Command {
    let mut command = guarded.command(from_pypi("neighbours", "kopf"), account);
    command.args(["run", "--namespace", NAMESPACE]).arg(source(handlers));
    command
}

/// A person's change, which no limit rejects.
async fn change(guarded: &Guarded, name: &str, patch: Value) {
    guarded.cluster.admin().patch(&path_in(NAMESPACE, &format!("configmaps/{name}")), patch).await;
}

/// kopf's operators agree which of them acts through heartbeats in a KopfPeering.
async fn install_peering(guarded: &Guarded) {
    guarded.cluster.define("kopf.dev", "KopfPeering", |_| {});
    let metadata = json!({"name": "default", "namespace": NAMESPACE});
    let peering = json!({"apiVersion": "kopf.dev/v1", "kind": "KopfPeering", "metadata": metadata});
    guarded.cluster.apply(&peering.to_string());
}

/// Each source is created, changed `changes` times and deleted, and its copies must follow.
async fn publish(policy: Policy, sources: &[String], changes: usize) -> guarded::Seen {
    let guarded = Guarded::start(policy).await;
    install_peering(&guarded).await;
    let mut command = operator(&guarded, &guarded.account("publisher").await, "publisher.py");
    let mut kopf = guarded.spawn("publisher", command.arg("--peering=default"));
    let lives = sources.iter().map(async |name| {
        let first = Edit::set("labels.role", "source").and(Edit::set("data.k", "v0"));
        guarded.cluster.admin().create(NAMESPACE, name, &first).await;
        for value in (0..=changes).map(|n| format!("v{n}")) {
            // From metadata alone, `watch` suspects any Secret that changes every 3 s.
            pause(4).await;
            change(&guarded, name, json!({"data": {"k": value}})).await;
            eventually("kopf to publish a change", async || {
                let source = guarded.get(&format!("configmaps/{name}")).await;
                let handled = &source["metadata"]["annotations"];
                let handled = handled["kopf.zalando.org/last-handled-configuration"].as_str()?;
                handled.contains(&format!("\"{value}\"")).then_some(())
            })
            .await;
            assert_eq!(guarded.get(&format!("configmaps/{name}-copy")).await["data"]["k"], value);
            let secret = guarded.get(&format!("secrets/{name}-copy")).await;
            assert_eq!(secret["data"]["k"], BASE64_STANDARD.encode(value));
        }
        guarded.cluster.admin().delete(&path_in(NAMESPACE, &format!("configmaps/{name}"))).await;
    });
    join_all(lives).await;
    until("kopf to let the sources go", async || {
        kopf.assert_running();
        guarded.get("configmaps").await["items"] == json!([])
    })
    .await;
    guarded.finish().await
}

#[tokio::test]
#[ignore = "make neighbours"]
async fn a_sound_operator_by_default() {
    let sources = Vec::from_iter((0..5).map(|n| format!("source-{n}")));
    publish(Policy::Default, &sources, 8).await.assert_undisturbed();
}

#[tokio::test]
#[ignore = "make neighbours"]
async fn a_sound_operator_under_a_write_limit() {
    let seen = publish(Policy::Limited, &["source".into()], 1).await;
    seen.assert_only_paced(&["source", "source-copy"]);
}

/// Seconds until `rival` has answered a new question on this ConfigMap.
async fn answer_time(guarded: &Guarded, rival: &str, name: &str) -> f64 {
    let (question, asked) = (format!("q{:x}", fastrand::u64(..)), Instant::now());
    change(guarded, name, json!({"data": {"question": question}})).await;
    while guarded.get(&format!("configmaps/{name}")).await["data"][rival] != question {
        assert!(asked.elapsed() < PATIENCE, "{rival} never answered on {name}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    asked.elapsed().as_secs_f64()
}

/// The median and the longest of 20 answers, each on a ConfigMap that nobody fights over.
async fn other_work(guarded: &Guarded, rival: &str) -> [f64; 2] {
    let mut times = Vec::new();
    for _ in 0..20 {
        let name = format!("task-{:x}", fastrand::u64(..));
        guarded.cluster.admin().create(NAMESPACE, &name, &Edit::nothing()).await;
        times.push(answer_time(guarded, rival, &name).await);
        pause(1).await;
    }
    times.sort_by(f64::total_cmp);
    [times[times.len() / 2], times[times.len() - 1]]
}

/// The updates of the contested ConfigMap that went through.
fn stored(guarded: &Guarded) -> f64 {
    let is_stored = |event: &&Value| {
        event["verb"] == "patch"
            && event["objectRef"]["name"] == SHARED
            && event["responseStatus"]["code"] == 200
    };
    guarded.requests().iter().filter(is_stored).count() as f64
}

#[tokio::test]
#[ignore = "make neighbours"]
async fn a_fight_is_limited_and_a_refused_operator_does_its_other_work() {
    let guarded = Guarded::start(Policy::Default).await;
    guarded.cluster.admin().create(NAMESPACE, SHARED, &Edit::nothing()).await;
    let mut operators = Vec::new();
    for name in ["blue", "green"] {
        let mut command = operator(&guarded, &guarded.account(name).await, "rival.py");
        operators.push(guarded.spawn(name, command.arg("--standalone").env("RIVAL", name)));
        answer_time(&guarded, name, SHARED).await;
    }
    let calm = other_work(&guarded, "green").await;

    let (before, began) = (stored(&guarded), Instant::now());
    change(&guarded, SHARED, json!({"metadata": {"labels": {"role": "contested"}}})).await;
    let write_loop = only_write_loop(&guarded.cluster, "refusing").await;
    let (in_fight, fought) = (stored(&guarded) - before, began.elapsed().as_secs_f64());
    assert_eq!(users(&write_loop), ["apps:blue", "apps:green"]);
    let refusal = eventually("a refusal", async || guarded.requests().into_iter().find(is_refusal));
    let loser = refusal.await["user"]["username"].take();
    let rival = loser.as_str().unwrap().rsplit(':').next().unwrap();

    let (before, began) = (stored(&guarded), Instant::now());
    let held = other_work(&guarded, rival).await;
    // Long enough for kopf to use up its retries of one request.
    pause(70).await;
    let (in_limit, lasted) = (stored(&guarded) - before, began.elapsed().as_secs_f64());
    let same_object = answer_time(&guarded, rival, SHARED).await;
    let refusals = Vec::from_iter(guarded.requests().into_iter().filter(is_refusal));
    println!("fight: {in_fight} writes in {fought:.0} s; limited: {in_limit} in {lasted:.0} s");
    println!(
        "{} refusals; an answer on the limited object took {same_object:.1} s",
        refusals.len()
    );
    println!("other objects, median and longest: {calm:.3?} s before, {held:.3?} s while limited");

    assert!(in_fight >= 20.0 && in_limit <= lasted + 40.0, "a batch of 20 in each 20 s");
    assert!(held[0] < 1.0, "that is the shortest wait of a retry");
    operators.iter_mut().for_each(Process::assert_running);
    let seen = guarded.finish().await;
    assert_eq!(Vec::from_iter(&seen.refused), [SHARED]);
    for (command, report) in &seen.reports {
        let [found] = list_at(report, "loops") else { panic!("{command}: {:#}", report["loops"]) };
        assert_json(found, &json!({"shape": "fight", "fields": ["data.owner"]}));
    }
}
