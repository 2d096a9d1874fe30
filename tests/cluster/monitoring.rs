//! The alerts and the dashboard, against real Prometheus.

use std::{fs::read_to_string, process::Command};

use crate::{render::documents, stage::*};

const FIGHT: &str = r#"loopguard_loop_description{shape="fight",loop="f"}"#;
const LISTS: &str = r#"apiserver_request_total{verb="LIST",scope="cluster",resource="secrets"}"#;
const STREAMING_LISTS: &str =
    r#"apiserver_watch_list_duration_seconds_count{scope="cluster",resource="secrets"}"#;

/// For each alert, a series, and its values minute by minute when all is well and when it is not.
const CASES: [(&str, &str, &str, &str); 20] = [
    ("LoopguardFight", FIGHT, "1x100", "1x300"),
    (
        "LoopguardCostlyChurn",
        r#"loopguard_loop_writes_per_second{loop="l"}"#,
        "4x290 40x10",
        "40x300",
    ),
    (
        "LoopguardCostlyChurn",
        r#"loopguard_loop_bytes_per_second{loop="l"}"#,
        "9000x300",
        "900000x300",
    ),
    ("LoopguardRefusing", r#"loopguard_loop_refusing{loop="l"}"#, "1x100 0x200", "1x300"),
    ("LoopguardDown", "loopguard_build_info", "1x300", "1x100"),
    ("LoopguardNoReviews", "loopguard_reviews_total", "0+1x300", "7x300"),
    (
        "LoopguardFailingOpen",
        r#"apiserver_admission_webhook_fail_open_count{name="validate.loopguard.dev"}"#,
        "0x296 3 3 3 3",
        "0+9x300",
    ),
    ("LoopguardNoDecider", r#"loopguard_no_decider{reason="unproven"}"#, "0x298 1 1", "0x290 1x10"),
    (
        "LoopguardReviewsNotJudged",
        r#"loopguard_reviews_total{outcome="no-decider"}"#,
        "0x290 9x10",
        "0+1x300",
    ),
    ("LoopguardReviewsNotJudged", r#"loopguard_reviews_total{outcome="shed"}"#, "5x300", "0+1x300"),
    ("LoopguardNotReporting", "loopguard_reporting_up", "1x297 0 0 0", "0x300"),
    ("LoopguardReportsDropped", "loopguard_dropped_reports_total", "0x100 1x200", "0x290 1x10"),
    (
        "LoopguardReloadFailed",
        r#"loopguard_reloads_total{result="error"}"#,
        "0x100 1x200",
        "0x290 1x10",
    ),
    ("LoopguardPoliciesDiffer", r#"loopguard_policy_info{digest="b"}"#, "1x100", "1x300"),
    ("LoopguardLabelsUnknown", "loopguard_namespace_labels_up", "1x297 0 0 0", "0x300"),
    (
        "LoopguardCertificateExpiring",
        "loopguard_certificate_expiry_timestamp_seconds",
        "2592000x300",
        "864000x300",
    ),
    ("LoopguardTableFull", "loopguard_early_evictions_total", "9x300", "0+9x300"),
    ("LoopguardPaused", "loopguard_paused", "0x200 1x100", "1x300"),
    ("LoopguardListStorm", LISTS, "0+6x300", "0+120x300"),
    ("LoopguardListStorm", STREAMING_LISTS, "0+6x300", "0+120x300"),
];

fn rules() -> Value {
    documents(&read_to_string(format!("{ROOT}/manifests/chart/files/alerts.yaml")).unwrap())[0]["spec"].take()
}

fn each<'a>(list: &'a Value, key: &'a str) -> impl Iterator<Item = &'a Value> {
    list.as_array().unwrap().iter().map(move |item| &item[key])
}

#[test]
fn each_alert_fires_when_it_should_and_has_a_runbook_section() {
    let (rules, scratch) = (rules(), Scratch::default());
    let mut tested = CASES.map(|case| case.0).to_vec();
    tested.dedup();
    assert_eq!(each(&rules["groups"][0]["rules"], "alert").collect::<Vec<_>>(), tested);
    let runbook = read_to_string(format!("{ROOT}/docs/runbook.md")).unwrap();
    let mut promtool = Command::new(tool("promtool"));
    promtool.args(["test", "rules"]);
    for (number, (alert, series, well, unwell)) in CASES.iter().enumerate() {
        assert_has(&runbook, &[&format!("\n## {alert}\n")]);
        let expr =
            format!(r#"count(ALERTS{{alertname="{alert}",alertstate="firing"}}) or vector(0)"#);
        let tests = [(well, 0), (unwell, 1)].map(|(values, firing)| {
            json!({
                "interval": "1m",
                "input_series": [
                    {"series": series, "values": values},
                    {"series": r#"loopguard_policy_info{digest="a"}"#, "values": "1x300"},
                    {"series": r#"loopguard_loop_description{shape="churn",loop="l"}"#, "values": "1x300"},
                ],
                "promql_expr_test": [{
                    "expr": expr,
                    "eval_time": "300m",
                    "exp_samples": [{"labels": "{}", "value": firing}],
                }],
            })
        });
        // promtool evaluates every rule that it is given, for each minute.
        let mut own = rules.clone();
        own["groups"][0]["rules"].as_array_mut().unwrap().retain(|rule| rule["alert"] == *alert);
        let own = scratch.write(&format!("{alert}.json"), own.to_string());
        let tests = json!({"rule_files": [own], "tests": tests});
        promtool.arg(scratch.write(&format!("case-{number}.json"), tests.to_string()));
    }
    stdout(&mut promtool);
}

#[tokio::test]
async fn every_query_finds_data_in_a_prometheus_that_scrapes_the_guard() {
    let stage = Stage::reporting(
        "shop",
        "annotate",
        "rules: [{match: {namespaceLabels: {guard: 'off'}}, exempt: true}]",
    )
    .await;
    let (cluster, _sides) = (&stage.cluster, stage.rivals());
    let nowhere =
        Webhook { fail_open: true, ..Webhook::at(&format!("https://127.0.0.1:{}", free_port())) };
    cluster.register(&nowhere.only_in("default")).await;
    cluster.admin().create("default", "unguarded", &Edit::nothing()).await;
    cluster.admin().items("/api/v1/secrets").await;

    let targets = |url: &str| json!([{"targets": [url.split("//").last()]}]);
    let config = json!({"global": {"scrape_interval": "2s"}, "scrape_configs": [
        {"job_name": "loopguard", "static_configs": targets(&stage.guard.admin_url)},
        {
            "job_name": "apiserver",
            "scheme": "https",
            "static_configs": targets(cluster.url()),
            "authorization": {"credentials": cluster.admin().token},
            "tls_config": {"ca_file": cluster.scratch().write("ca.crt", cluster.authority().pem())},
        },
    ]});
    let address = format!("127.0.0.1:{}", free_port());
    cluster.scratch().write("prometheus.json", config.to_string());
    let mut command = Command::new(tool("prometheus"));
    command.current_dir(cluster.scratch().path()).args([
        "--config.file=prometheus.json",
        "--storage.tsdb.path=tsdb",
        "--web.listen-address",
        &address,
    ]);
    let _process = Process::spawn(&mut command, &cluster.scratch().join("prometheus.log"));
    let prometheus = Http::new(&format!("http://{address}"), cluster.authority());

    let dashboard = documents(include_str!("../../manifests/chart/files/dashboard.json")).remove(0);
    let panels = each(&dashboard["panels"], "targets").flat_map(|targets| each(targets, "expr"));
    let panels = panels.map(|expr| {
        expr.as_str().unwrap().replace("$__rate_interval", "1m").replace("$cluster", ".*")
    });
    // Without its threshold, an alert must have something to compare.
    let rules = rules();
    let alerts = each(&rules["groups"][0]["rules"], "expr").map(|expr| {
        let expr = [" > ", " < ", " == "]
            .iter()
            .fold(expr.as_str().unwrap(), |expr, op| expr.split(op).next().unwrap());
        // The only loop here is a fight, which the alert for churn leaves out.
        expr.replace("absent", "count").replace("shape!~", "shape=~").replace("(loop) (", "(loop) ")
    });
    let routed =
        r#"loopguard_loop_description{writers="shop:a,shop:b",namespaces="shop"}"#.to_owned();
    let listed = r#"loopguard_loop_active{namespace="shop",loop=~"fight-k-.+"}"#.to_owned();
    for query in panels.chain(alerts).chain([routed, listed]) {
        let path = format!(
            "/api/v1/query?query={}",
            query.bytes().map(|byte| format!("%{byte:02x}")).collect::<String>()
        );
        until(&query, async || {
            prometheus.get(&path).await.is_some_and(|(_, body)| body.contains(r#""value":["#))
        })
        .await;
    }
    assert!(!stage.guard.page("/metrics").await.contains(NAME), "no label names an object");
}
