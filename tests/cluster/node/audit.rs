//! What `scan` makes of all that the node's cluster has done since it started.

use std::fs;

use serde_json::Value;

use super::site::{Site, say};
use crate::scan::scan;

/// What the test keeps listing, itself or through `doctor`.
const POLLED: [&str; 3] = [
    "writeloops.loopguard.dev",
    "validatingwebhookconfigurations.admissionregistration.k8s.io",
    "mutatingwebhookconfigurations.admissionregistration.k8s.io",
];

/// Only what the test itself has done may be found: its loops and its limited writer in the
/// namespace `shop`, its changes of the hooks' CA bundles, and its polling.
pub fn accuses_nobody_else(site: &Site) {
    let log = fs::read_to_string(site.cluster().audit_log()).unwrap();
    let without_body = |line| {
        let mut event: serde_json::Map<String, Value> = serde_json::from_str(line).ok()?;
        event.retain(|key, _| !key.ends_with("Object"));
        Some(Value::from(event).to_string() + "\n")
    };
    let bare = log.lines().filter_map(without_body).collect();
    for (form, log) in [("with", log), ("without", bare)] {
        let (report, text) = scan(&site.cluster().scratch().write("scanned.log", log));
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        assert!(!list(&report["loops"]).is_empty(), "{text}");
        for found in list(&report["loops"]) {
            let is_in_shop =
                list(&found["sampleObjects"]).iter().all(|it| it["namespace"] == "shop");
            let is_bundle = matches!(&list(&found["fields"])[..], [only] if only.to_string().contains("caBundle"));
            assert!(is_in_shop || is_bundle, "{text}");
        }
        for stuck in list(&report["conflicts"]) {
            assert_eq!(stuck["user"], "system:serviceaccount:shop:limited", "{text}");
        }
        assert_eq!(report["overloads"], serde_json::json!([]), "{text}");
        for reader in list(&report["readers"]) {
            let listed = list(&reader["storm"]["resources"]);
            assert!(listed.iter().all(|it| POLLED.iter().any(|polled| it == polled)), "{text}");
        }
        say(&format!(
            "scan, {form} bodies: only staged loops in {} events",
            report["log"]["events"]
        ));
    }
}
