//! How `scan` takes its input and ends.

use std::fs::File;

use serde_json::json;
use testbed::{Scratch, assert_has, stdout};

use super::*;
use crate::{SAMPLE, printed};

#[test]
fn a_file_a_directory_and_standard_input_give_one_report() {
    let scratch = Scratch::default();
    let scan = |path: &str| {
        stdout(
            Command::new(BINARY)
                .args(["scan", "--details", path])
                .stdin(File::open(SAMPLE).unwrap()),
        )
    };
    let report = scan(SAMPLE);
    let (_, traffic) = report.split_once("\nFrom ").unwrap();
    insta::assert_snapshot!("sample_traffic", traffic);
    assert_has(&report, &["list storm", "suspected fight"]);
    assert!(report.lines().all(|line| line.chars().count() <= 80), "{report}");
    assert_eq!(scan("-"), report);
    let short = printed(&["scan", SAMPLE]);
    testbed::assert_documented("docs/find.md", "$ loopguard scan", &short);

    for node in ["one", "two"] {
        scratch.write(&format!("audit_logs/kube-apiserver/{node}"), std::fs::read(SAMPLE).unwrap());
    }
    scratch.write("audit_logs/notes.txt", "taken during the outage");
    // Only the count of what was read may differ.
    let findings = |report: &str| {
        let (verdict, rest) = report.split_once("It read").unwrap();
        verdict.to_owned()
            + &rest[rest.find("Not visible").unwrap()..]
                .split("This log")
                .next()
                .unwrap()
                .replace('\n', " ")
    };
    assert_eq!(findings(&scan(scratch.path().to_str().unwrap())), findings(&report));
    assert_eq!(loopguard(&["scan", "--fail-on-findings", SAMPLE]).status.code(), Some(3));
}

/// A fight that a guard limits, a list storm that follows it, and a writer that is stuck.
fn incident() -> String {
    let mut log = String::new();
    let mut add = |millis: u64, user: &str, verb: &str, name: &str, code: u16, more: Value| {
        let namespace = if name.is_empty() { "" } else { "shop" };
        let mut event = json!({
            "verb": verb,
            "user": {"username": format!("system:serviceaccount:ops:{user}")},
            "objectRef": {"resource": "secrets", "namespace": namespace, "name": name},
            "responseStatus": {"code": code},
            "time": 1_740_823_200_000 + millis,
        });
        event.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        log += &format!("{event}\n");
    };
    for round in 0..40 {
        let start = round * 2000;
        let metadata = json!({"name": "tls", "uid": "u"});
        let stored = |data| json!({"responseObject": {"metadata": metadata, "data": data}});
        let notes = json!({"guard/loop": "fight-keystore-1", "guard/verdict": "refused"});
        add(start, "owner", "update", "tls", 200, stored(json!({})));
        add(start + 20, "adder", "update", "tls", 200, stored(json!({"keystore": "eA=="})));
        add(start + 22, "lister", "list", "", 200, Value::Null);
        add(start + 40, "owner", "update", "tls", 429, json!({"annotations": notes}));
        add(start + 50, "stuck", "create", "other", 422, Value::Null);
    }
    log
}

#[test]
fn an_incident_reads_from_its_cause() {
    let scratch = Scratch::default();
    let log = scratch.write("audit.log", incident());
    let scan = |format| stdout(Command::new(BINARY).args(["scan", format]).arg(&log));
    insta::assert_snapshot!("incident", scan("-otext"));

    let span = ["scan", "--since=2025-03-01T10:00:10Z", "--until=2025-03-01 10:00:20"];
    let narrowed = stdout(Command::new(BINARY).args(span).arg("-owide").arg(&log));
    let said = narrowed;
    assert_has(&said, &["only the requests from 2025-03-01T10:00:10Z until 2025-03-01T10:00:20Z"]);
    let narrowed: Value =
        serde_json::from_str(&stdout(Command::new(BINARY).args(span).arg("-ojson").arg(&log)))
            .unwrap();
    assert_eq!(narrowed["log"]["requests"], 25);

    let report: serde_json::Map<String, Value> = serde_json::from_str(&scan("-ojson")).unwrap();
    let lines = report.iter().map(|(key, value)| format!("{key}: {value}\n"));
    insta::assert_snapshot!("incident_json", lines.collect::<String>());
}

#[test]
fn a_file_with_no_event_is_an_error_and_a_log_without_lists_says_so() {
    let scratch = Scratch::default();
    let timeless =
        r#"{"verb":"create","user":{},"objectRef":{"resource":"secrets"},"time":"1/2/25"}"#;
    for (content, expected) in [
        ("", "It is empty"),
        ("I0301 another log\n", "It has 1 record with no audit event"),
        (r#"{"kind": "Event", "reason": "Pulled"}"#, "It has 1 record with no audit event"),
        ("PK\x03\x04\x14\0", "It has 1 file in a binary form"),
        (timeless, "It has 1 event without a readable time"),
    ] {
        let file = scratch.write("other.log", content);
        let complaint = complaint(&["scan", file.to_str().unwrap()], 1);
        assert_has(&complaint, &["other.log holds no Kubernetes audit event: expected", expected]);
    }
    assert_has(&complaint(&["scan", "nowhere.log"], 1), &["cannot read nowhere.log"]);

    let event = r#"{"verb":"create","user":{"username":"\u001b[2Jeve"},"objectRef":{"resource":"secrets"},"stageTimestamp":"2025-03-01T10:00:00Z"}"#;
    let report = stdout(
        Command::new(BINARY)
            .args(["scan", "--fail-on-findings", "--details"])
            .arg(scratch.write("audit.log", format!("{event}\n{}", event.replace("T10", "T11")))),
    );
    assert_has(
        &report,
        &[
            "No loop. It read 2 events over 60 min. Not visible: lists.",
            "Lists: not visible. Watches: not visible.",
            r"\u001b[2Jeve",
        ],
    );
}

#[test]
fn a_report_on_little_of_a_log_does_not_say_that_there_is_no_loop() {
    let event =
        r#"{"verb":"create","user":{},"objectRef":{"resource":"secrets"},"time":1740823200}"#;
    let scratch = Scratch::default();
    let file = scratch.write("audit.log", format!("{event}\n{}\n", &event[..30]).repeat(9));
    let report = stdout(Command::new(BINARY).arg("scan").arg(file));
    assert!(
        report.starts_with("Incomplete: read 9 events, and skipped 9 records cut short."),
        "{report}"
    );
    assert!(!report.contains("No loop"), "{report}");

    let list = event.replace("create", "list").replace("secrets", "configmaps");
    let file = scratch.write("audit.log", format!("{event}\n{list}\n"));
    let report = stdout(Command::new(BINARY).args(["scan", "--resource=cm"]).arg(file));
    assert!(report.starts_with("No write in this log matches"), "{report}");

    let narrowed = |flags: &[&str]| {
        let mut scan = Command::new(BINARY);
        // This variable is for `doctor`.
        scan.env("LOOPGUARD_NAMESPACE", "elsewhere");
        stdout(scan.args(["scan", "--details", SAMPLE]).args(flags))
    };
    assert!(narrowed(&["--resource=deploy"]).starts_with("Nothing in this log matches"));
    let two_kinds = narrowed(&["--resource=deploy", "--resource=ConfigMap"]);
    assert_has(&two_kinds, &["suspected fight", "checked only deploy and configmap."]);
    assert_has(&narrowed(&["-nblue", "-ojson"]), &["the namespace blue"]);
    assert!(!narrowed(&["-n", "blue"]).contains("green/"));
    assert_has(&complaint(&["scan", SAMPLE, "--resource=apps/v1"], 2), &["is not a resource"]);
}

#[test]
fn a_look_that_was_incomplete_and_found_nothing_fails() {
    let scratch = Scratch::default();
    let calm = String::from_iter((0..2000).map(|n| {
        let (object, time) =
            (format!(r#"{{"resource":"secrets","name":"{n}"}}"#), 1_740_823_200 + n);
        format!(r#"{{"verb":"delete","user":{{}},"objectRef":{object},"time":{time}}}"#) + "\n"
    }));
    let whole = scratch.write("logs/audit.log", &calm);
    let zipped = Command::new("gzip").arg("-c").arg(&whole).output().unwrap().stdout;
    let cut = scratch.write("cut.gz", &zipped[..zipped.len() / 2]);
    let short = scratch.write("short.log", calm.lines().next().unwrap());
    scratch.write("logs/audit.log.1.zst", b"\x28\xb5\x2f\xfd\0");
    let logs = scratch.join("logs");
    let [whole, cut, short, logs] =
        [&whole, &cut, &short, &logs].map(|path| path.to_str().unwrap());
    for (args, code, words) in [
        (&[whole][..], 0, "No loop."),
        (&[cut], 1, "1 record cut short"),
        (&[short], 1, "too short"),
        (&[logs], 1, "1 file in a binary form"),
        (&[SAMPLE, "-n", "bleu", "--resource=secrets"], 1, "Nothing in this log matches"),
    ] {
        let output = loopguard(&[&["scan", "--fail-on-findings"], args].concat());
        let text = String::from_utf8(output.stdout).unwrap();
        assert_eq!(
            (output.status.code(), text.contains("No loop")),
            (Some(code), code == 0),
            "{text}"
        );
        assert_has(&text, &[words]);
    }
}

#[test]
fn the_sample_is_drawn_in_one_file() {
    let scan = |format| printed(&["scan", "--details", SAMPLE, "-o", format]);
    assert_has(&scan("markdown"), &["## list storm", "| `blue:ca-publisher` |"]);
    let html = scan("html");
    assert_has(&html, &["Turns of green:ca-publisher", "Writes over time", "Lists over time"]);
    assert_eq!(html.matches("href=").count(), html.matches("href=\"#s").count());
    assert_has(&html, &["<nav><ul><li><a href=\"#s1\">"]);
    for outside in ["<script", "<link", "src=", "url(", "@import"] {
        assert!(!html.contains(outside), "{outside}");
    }
    assert_has(&complaint(&["scan", SAMPLE, "-oyaml"], 2), &["markdown, html"]);
    assert_has(&complaint(&["report", "--since=soon"], 2), &["--since"]);
    assert_has(&complaint(&["report", "--kubeconfig=nowhere"], 1), &["cannot read the kubeconfig"]);
}
