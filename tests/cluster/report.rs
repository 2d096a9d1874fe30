//! `loopguard report`.

use k8s_openapi::jiff::Timestamp;

use crate::stage::*;

/// Loops are held at once, and end soon.
const HASTY: &str = "thresholds: {refuseAfter: 100ms, gap: 5s}";

/// A kubeconfig in which each account is a context.
fn contexts(cluster: &Cluster, accounts: &[(&str, &Account)]) -> String {
    let mut all =
        json!({"apiVersion": "v1", "kind": "Config", "contexts": [], "clusters": [], "users": []});
    for (name, account) in accounts {
        let own = std::fs::read_to_string(&account.kubeconfig).unwrap();
        let own: Value =
            serde_json::from_str(&own.replace("\"testbed\"", &format!("{name:?}"))).unwrap();
        for list in ["contexts", "clusters", "users"] {
            all[list].as_array_mut().unwrap().push(own[list][0].clone());
        }
    }
    cluster.scratch().write("contexts", all.to_string()).to_str().unwrap().into()
}

fn fight(accounts: [&Account; 2], namespace: &str) -> [Controller; 2] {
    rivals(accounts, namespace, NAME, Wakes::After(40))
}

async fn report(cluster: &Cluster, flags: &[&str]) -> Value {
    json_of(cluster, &[&["report"], flags].concat()).await["clusters"][0].take()
}

fn verdicts<'a, const N: usize>(report: &'a Value, namespaces: [&str; N]) -> [&'a str; N] {
    namespaces.map(|name| {
        let mut all = list(&report["namespaces"]).iter();
        all.find(|namespace| namespace["name"] == name).unwrap()["verdict"].as_str().unwrap()
    })
}

#[tokio::test]
async fn a_report_leads_from_audit_to_a_policy_that_refuses_only_what_was_decided() {
    let (cluster, unguarded) = tokio::join!(Cluster::start(), Cluster::start());
    let serve = reporting_to(&cluster, "enforce", &format!("mode: audit\n{HASTY}")).await;
    unguarded.install_reporting().await;
    let guard = serve.start(&cluster).await;
    let [a, b] = cluster.accounts("shop", ["a", "b"]).await;
    let [c, d] = cluster.accounts("web", ["c", "d"]).await;
    cluster.register(&Webhook { fail_open: true, ..Webhook::at(&guard.url) }).await;
    let skip = json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system"]}]});
    let target = "validatingwebhookconfiguration/loopguard";
    cluster.json_patch(target, "add", "/webhooks/0/namespaceSelector", skip);
    for namespace in ["shop", "web"] {
        a.create(namespace, NAME, &Edit::nothing()).await;
    }
    let (in_shop, in_web) = (fight([&a, &b], "shop"), fight([&c, &d], "web"));

    let before = eventually("both loops", async || {
        Some(report(&cluster, &[]).await).filter(|report| report["refusals"][1].is_object())
    })
    .await;
    let names = ["shop", "web", "default", "kube-system"];
    assert_eq!(verdicts(&before, names), ["not-ready", "not-ready", "unknown", "not-guarded"]);
    assert_eq!(before["policy"], "mode: audit\n");
    assert!(
        before["guard"]["registeredSince"].as_str() <= before["guard"]["watchingSince"].as_str(),
        "{before}"
    );
    let mut refusals = list(&before["refusals"]).iter();
    let shop = refusals.find(|refusal| refusal["namespace"] == "shop").unwrap();
    assert_has(shop["writers"][0]["user"].as_str().unwrap(), &["system:serviceaccount:shop:"]);

    let name = shop["loop"].as_str().unwrap();
    the_worst_loop_fits_a_screen(&cluster).await;
    loopguard(&cluster, &["keep", name, "shop:a"]).await;
    let decided = eventually("five seconds watched", async || {
        let report = report(&cluster, &["--since=5s"]).await;
        let expected = ["ready", "not-ready", "ready", "not-guarded"];
        (verdicts(&report, names) == expected).then_some(report)
    })
    .await;
    guard.swap_policy(&format!("{}{HASTY}", decided["policy"].as_str().unwrap()));
    until("refusals in shop", async || in_shop[1].counts().refused > 3).await;
    assert_eq!([&in_shop[0], &in_web[0], &in_web[1]].map(|side| side.counts().refused), [0; 3]);

    let viewer = cluster.plain_account("shop", "nobody").await;
    let file = contexts(
        &cluster,
        &[("prod", cluster.admin()), ("bare", unguarded.admin()), ("denied", &viewer)],
    );
    let flags = ["report", "--kubeconfig", &file, "--since=5s", "--context=prod", "--context=bare"];
    let expected = [
        "| prod | 5.0 s | 2 | 1 |",
        "an operator named it",
        "| bare | unknown |",
        "In bare: Run `loopguard doctor`",
    ];
    let markdown = loopguard(&cluster, &[&flags[..], &["--details"]].concat()).await;
    assert_has(&markdown, &expected);
    assert_eq!(markdown.matches("The policy to paste").count(), 1);
    let partial = failure(&cluster, &[&flags[..], &["--context=denied", "-ohtml"]].concat()).await;
    assert_has(
        &partial,
        &["<h2>For prod</h2>", "<circle", "denied could not be read", "cannot report on denied"],
    );

    let in_shop_is = async |verdict| {
        until(verdict, async || verdicts(&report(&cluster, &[]).await, ["shop"]) == [verdict])
            .await;
    };
    in_shop_is("enforcing").await;
    guard.swap_policy(&format!("mode: audit\n{HASTY}"));
    in_shop_is("unknown").await;

    let names_older_loops =
        async |since| report(&cluster, &[since]).await["estimated"] != json!([]);
    assert!(names_older_loops("--since=4s").await);
    assert!(!names_older_loops("--since=1h").await);

    drop((in_shop, in_web));
    an_ended_loop_ages_out_and_keeps_its_counts(&cluster, [&c, &d]).await;
}

async fn the_worst_loop_fits_a_screen(cluster: &Cluster) {
    let names = Vec::from_iter((0..40).map(|number| format!("eu-{number}")));
    let file =
        contexts(cluster, &Vec::from_iter(names.iter().map(|name| (&**name, cluster.admin()))));
    let mut args = vec!["report", "-otext", "--kubeconfig", &file];
    args.extend(names.iter().flat_map(|name| ["--context", name]));
    let fleet = loopguard(cluster, &args).await;
    assert!(fleet.lines().count() < 150, "{fleet}");
    assert_eq!(fleet.matches("  Contexts ").count(), cluster.writeloops().await.len(), "{fleet}");

    // A dry run that times out adds a sentence of advice.
    let short = eventually("a guard that answers", async || {
        let said = loopguard(cluster, &["report", "-otext"]).await;
        Some(said).filter(|said| !said.contains("`loopguard doctor`"))
    })
    .await;
    let of_the_worst = short.split("\n\n").filter(|part| !part.starts_with("Other loops"));
    assert_is_a_short_answer(
        &Vec::from_iter(of_the_worst).join("\n\n"),
        "Ready for enforce: 0 of ",
    );
    assert_has(&short, &["2 loops need your decision", "Enforce would slow", "loopguard keep"]);
}

async fn an_ended_loop_ages_out_and_keeps_its_counts(cluster: &Cluster, accounts: [&Account; 2]) {
    let ended = async || {
        let is_ready = async || {
            let report = report(cluster, &["--since=1s"]).await;
            verdicts(&report, ["web"]) == ["ready"] && report["loops"] == json!([])
        };
        until("the loop to end", is_ready).await;
        let report = report(cluster, &[]).await;
        assert_eq!(verdicts(&report, ["web"]), ["not-ready"]);
        let mut loops = list(&report["loops"]).iter();
        let found = loops.find(|found| found["namespaces"][0]["name"] == "web").unwrap();
        assert_eq!(found["namespaces"][0]["writes"], found["totals"]["writes"]);
        found["totals"]["writes"].as_u64().unwrap()
    };
    let first = ended().await;
    let again = fight(accounts, "web");
    // A canary that times out gives "unknown", which says nothing of the loop.
    let is_back =
        async || verdicts(&report(cluster, &["--since=3s"]).await, ["web"]) == ["not-ready"];
    until("the loop to come back", is_back).await;
    drop(again);
    let second = ended().await;
    assert!(second > first, "{first} writes, and then {second}");
}

#[tokio::test]
async fn only_time_with_reviews_is_watched_and_it_outlasts_a_change_of_leader() {
    let cluster = Cluster::start().await;
    let serve = reporting_to(&cluster, "audit", NO_RULES).await;
    let mut first = serve.start(&cluster).await;
    cluster.register(&first.webhook()).await;
    let is_ready =
        async |since| verdicts(&report(&cluster, &[since]).await, ["default"]) == ["ready"];
    pause(8).await;
    assert!(!is_ready("--since=6s").await, "no review has arrived");
    // Each report sends a review.
    until("eight seconds watched", async || is_ready("--since=8s").await).await;
    assert!(!is_ready("--since=7d").await);

    let watched = async || {
        eventually("a guard that reports", async || {
            let since = report(&cluster, &[]).await["guard"]["watchingSince"].take();
            Some(Timestamp::now().duration_since(since.as_str()?.parse().ok()?).as_secs())
        })
        .await
    };
    first.restart().await;
    assert!(watched().await >= 8);
    let second = serve.start(&cluster).await;
    cluster.register(&second.webhook()).await;
    first.process.kill();
    assert!(watched().await >= 8);
}
