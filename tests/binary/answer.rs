//! A report leads with its answer, fits a screen, and keeps the rest for `--details`.

use serde_json::json;
use testbed::{Scratch, assert_has, assert_is_a_short_answer, stdout, under};

use super::*;
use crate::{SAMPLE, printed};

/// The log of a minute in which two `accounts` put their own value into one ConfigMap.
fn fight(accounts: [&str; 2]) -> String {
    let events = (0..120).map(|turn| {
        let (account, version) = (accounts[turn % 2], (turn + 1).to_string());
        let metadata =
            json!({"namespace": "shop", "name": "ca", "uid": "1", "resourceVersion": version});
        let event = json!({
            "verb": "update",
            "stage": "ResponseComplete",
            "user": {"username": format!("system:serviceaccount:ops:{account}")},
            "objectRef": {"resource": "configmaps", "namespace": "shop", "name": "ca"},
            "responseStatus": {"code": 200},
            "responseObject": {"metadata": metadata, "data": {"ca.crt": account}},
            "stageTimestamp": format!("2025-03-01T10:00:{:02}.{}Z", turn / 2, turn % 2 * 5),
        });
        format!("{event}\n")
    });
    events.collect()
}

fn scan(log: &str, flags: &[&str]) -> String {
    let scratch = Scratch::default();
    stdout(Command::new(BINARY).arg("scan").args(flags).arg(scratch.write("audit.log", log)))
}

#[test]
fn a_tie_and_both_of_its_blocks_fit_one_screen_between_two_verdicts() {
    let log = fight(["blue", "green"]);
    let short = scan(&log, &[]);
    assert_is_a_short_answer(&short, "Found 1 loop, from ops:blue and ops:green.");
    assert_has(&short, &["Not visible: lists.", "Remove the field from one writer"]);
    assert_has(&under(&short, "Stop it now").unwrap(), &["loopguard block", "--writer ops:green"]);
    assert_has(&under(&short, "Or stop it").unwrap(), &["loopguard block", "--writer ops:blue"]);

    let rest = ["Evidence", "Latest turns", "exempt: true", "Busiest objects", "This log"];
    for flags in [&[][..], &["-omarkdown"]] {
        let text = scan(&log, flags);
        assert!(rest.iter().all(|part| !text.contains(part)), "{text}");
    }
    for flags in [&["--details"][..], &["--details", "-omarkdown"], &["-ohtml"]] {
        let text = scan(&log, flags);
        assert_has(&text, &rest);
        let at = |part| text.find(part).expect(part);
        assert!(at("Found 1 loop") < at("loopguard block") && at("loopguard block") < at(rest[0]));
    }
    assert!(scan(&log, &["--details"]).ends_with("Found 1 loop, from ops:blue and ops:green.\n"));
    assert_eq!(scan(&log, &["-ojson"]), scan(&log, &["-ojson", "--details"]));
}

#[test]
fn what_could_not_be_read_is_in_the_first_lines_and_in_the_last() {
    let log = fight(["blue", "green"]) + &"{\"verb\":\"upd\n".repeat(9);
    let text = scan(&log, &[]);
    let lines = Vec::from_iter(text.lines());
    assert!(lines[0].starts_with("Found 1 loop") && lines[1].starts_with("Incomplete:"), "{text}");
    assert_has(&lines[lines.len() - 2..].join("\n"), &["Found 1 loop", "It may have missed some."]);
}

#[test]
fn the_worst_of_several_findings_is_named_and_a_gitops_tool_is_pointed_out() {
    let text = printed(&["scan", SAMPLE]);
    let verdict = "Found 1 suspected loop and 1 list storm. The worst is from certs:cert-operator.";
    assert_is_a_short_answer(&text, verdict);
    assert_has(&text, &["Not visible: the fields of 593 updates."]);

    let log = fight(["argocd-application-controller", "green"]);
    assert_has(&scan(&log, &[]), &["Argo CD or Flux is one of the writers"]);
    assert_has(&scan(&log, &["--details"]), &["ignoreDifferences"]);
    assert_has(&complaint(&["watch", "--expect-quiet", "--details"], 2), &["cannot be used with"]);
}
