//! What `scan` makes of all that the node's cluster has done since it started.

use super::site::{Site, say};
use crate::{
    scan::{log_without_bodies, scan},
    stage::*,
};

/// What the test keeps listing, itself or through `doctor`.
const POLLED: [&str; 3] = [
    "writeloops.loopguard.dev",
    "validatingwebhookconfigurations.admissionregistration.k8s.io",
    "mutatingwebhookconfigurations.admissionregistration.k8s.io",
];

/// Only what the test itself has done may be found: its loops and its limited writer in the
/// namespace `shop`, its changes of the hooks' CA bundles, and its polling.
pub fn accuses_nobody_else(site: &Site) {
    let logs = [site.cluster().audit_log().into(), log_without_bodies(site.cluster())];
    for (form, log) in ["with", "without"].into_iter().zip(logs) {
        let (report, text) = scan(log);
        assert!(!list(&report["loops"]).is_empty(), "{text}");
        for found in list(&report["loops"]) {
            let is_in_shop =
                list(&found["sampleObjects"]).iter().all(|it| it["namespace"] == "shop");
            let is_bundle =
                matches!(list(&found["fields"]), [only] if only.to_string().contains("caBundle"));
            assert!(is_in_shop || is_bundle, "{text}");
        }
        for stuck in list(&report["conflicts"]) {
            assert_eq!(stuck["user"], "system:serviceaccount:shop:limited", "{text}");
        }
        assert_eq!(report["overloads"], serde_json::json!([]), "{text}");
        for reader in list(&report["readers"]) {
            let listed = reader.pointer("/storm/resources").map_or(&[][..], list);
            assert!(listed.iter().all(|it| POLLED.iter().any(|polled| it == polled)), "{text}");
        }
        say(&format!(
            "scan, {form} bodies: only staged loops in {} events",
            report["log"]["events"]
        ));
    }
}
