//! The printed fixes, applied: each settles all of its loop, and leaves other loops alone.

use std::collections::BTreeSet;

use axum::http::Request;
use futures::future::join_all;

use crate::{render::documents, stage::*};

const A: &str = "system:serviceaccount:apps:a";
const B: &str = "system:serviceaccount:apps:b";
const C: &str = "system:serviceaccount:apps:c";
const D: &str = "system:serviceaccount:apps:d";
const E: &str = "system:serviceaccount:apps:e";

/// Two writers who take turns on some ConfigMaps.
#[derive(Clone, Copy)]
struct Fight {
    namespace: &'static str,
    /// Each with the section that has its keys.
    objects: &'static [(&'static str, &'static str)],
    writers: [&'static str; 2],
    keys: &'static [&'static str],
    /// Each write also sets an annotation to a new value.
    is_stamped: bool,
}

const PLAIN: Fight = Fight {
    namespace: "",
    objects: &[("x", "data")],
    writers: [A, B],
    keys: &[],
    is_stamped: false,
};

/// No two have the same writers, whose fights would be one loop.
const LOOPS: [Fight; 4] = [
    Fight { namespace: "four", keys: &["w", "x", "y", "z"], is_stamped: true, ..PLAIN },
    Fight {
        namespace: "both",
        objects: &[("x", "data"), ("y", "binaryData")],
        writers: [A, E],
        keys: &["ca"],
        ..PLAIN
    },
    Fight { namespace: "star", writers: ["*", B], keys: &["s"], ..PLAIN },
    Fight { namespace: "alone", writers: [A, A], keys: &["t"], ..PLAIN },
];

impl Fight {
    /// Three fights that differ from it in one thing each: the key, the object or the writers.
    fn neighbours(self) -> [Self; 3] {
        let one =
            Self { objects: &self.objects[..1], keys: &self.keys[..1], is_stamped: false, ..self };
        [
            Self { keys: &["other"], ..one },
            Self { objects: &[("other", "data")], ..one },
            Self { writers: [C, D], ..one },
        ]
    }

    /// Plays `turns` on each object, and gives the sides that were rejected.
    async fn play(self, cluster: &Cluster, turns: usize) -> BTreeSet<usize> {
        let mut refused = BTreeSet::new();
        for (turn, (name, section)) in
            (0..turns).flat_map(|t| self.objects.iter().map(move |o| (t, o)))
        {
            let values = self.keys.iter().map(|&key| (key, ["AAAA", "BBBB"][turn % 2]));
            let mut patch = json!({*section: Value::from_iter(values)});
            if self.is_stamped {
                patch["metadata"]["annotations"]["stamp"] =
                    format!("x{}", fastrand::u64(..)).into();
            }
            let path = format!("/api/v1/namespaces/{}/configmaps/{name}", self.namespace);
            let request = Request::patch(path)
                .header("content-type", "application/merge-patch+json")
                .header("impersonate-user", self.writers[turn % 2])
                .header("impersonate-group", "system:masters");
            let request = request.body(patch.to_string().into()).unwrap();
            if let Err(error) = cluster.client().request_text(request).await {
                assert_has(&error.to_string(), &["loopguard refused"]);
                refused.insert(turn % 2);
            }
            if self.objects.ends_with(&[(name, section)]) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
        refused
    }

    fn find_in(self, loops: &[Value]) -> Option<Value> {
        let is_it = |found: &&Value| {
            let has = |list: &str, part: &str| found[list].to_string().contains(part);
            has("sampleObjects", &format!(r#""namespace":"{}""#, self.namespace))
                && has("sampleObjects", &format!(r#""name":"{}""#, self.objects[0].0))
                && self.keys.iter().any(|key| has("fields", &format!("ata.{key}\"")))
                && self.writers.iter().all(|writer| has("writers", &format!("\"{writer}\"")))
        };
        loops.iter().find(is_it).cloned()
    }
}

/// The rules under a heading of `explain`.
fn printed_rules(explanation: &str, heading: &str) -> Value {
    documents(&under(explanation, heading).expect(explanation))[0]["rules"].take()
}

/// A new guard, with no history, that goes by these rules. No load lasts long enough to be limited.
async fn guard_with(cluster: &Cluster, rules: &[Value]) -> Replica {
    let rules = Vec::from_iter(rules.iter().flat_map(|rules| rules.as_array().unwrap()));
    let policy = json!({"thresholds": {"refuseAfter": "1h"}, "rules": rules}).to_string();
    let guard = Serve::new(BINARY, "enforce").policy(&policy).start(cluster).await;
    assert!(!guard.process.log().contains("may not say"), "{}", guard.process.log());
    cluster.register(&guard.webhook()).await;
    guard
}

#[tokio::test]
async fn each_printed_rule_settles_its_whole_loop_and_no_other() {
    let cluster = &Cluster::start().await;
    for Fight { namespace, .. } in LOOPS {
        cluster.namespace(namespace).await;
        for name in ["x", "y", "other"] {
            cluster.admin().create(namespace, name, &Edit::nothing()).await;
        }
    }
    let play_all = async |turns| join_all(LOOPS.map(|fight| fight.play(cluster, turns))).await;
    let auditor = guard_of(cluster, "audit", NO_RULES).await;
    play_all(24).await;
    let (mut keepers, mut exemptions) = (Vec::new(), Vec::new());
    for fight in LOOPS {
        let whole = fight.find_in(&auditor.loops().await).expect(fight.namespace);
        let write_loop = eventually("the row", async || {
            fight
                .find_in(&cluster.writeloops().await)
                .filter(|write_loop| write_loop["totals"] == whole["totals"])
        });
        let said =
            loopguard(cluster, &["explain", write_loop.await["name"].as_str().unwrap()]).await;
        keepers.push(printed_rules(&said, ", in the policy"));
        exemptions.push(printed_rules(&said, "exempt it in the policy"));
    }

    let guard = guard_with(cluster, &exemptions).await;
    assert!(play_all(24).await.iter().all(BTreeSet::is_empty));
    assert_eq!(guard.loops().await, [""; 0], "{exemptions:#?}");
    assert_has(&exemptions[0].to_string(), &["data.w", "data.x", "data.y", "data.z", "stamp"]);
    for at in 0..3 {
        let neighbours = LOOPS.map(|fight| fight.neighbours()[at]);
        join_all(neighbours.map(|fight| fight.play(cluster, 16))).await;
        let loops = guard.loops().await;
        for fight in neighbours {
            assert!(fight.find_in(&loops).is_some(), "{} hides neighbour {at}", fight.namespace);
        }
    }

    let guard = guard_with(cluster, &keepers).await;
    let refused = play_all(40).await;
    let loops = guard.loops().await;
    let others = LOOPS.map(|fight| Fight { keys: &["other"], ..fight.neighbours()[1] });
    let beside = join_all(others.map(|fight| fight.play(cluster, 16))).await;
    assert!(beside.iter().all(BTreeSet::is_empty), "{beside:?} under {keepers:#?}");
    for ((fight, rule), refused) in LOOPS.iter().zip(&keepers).zip(refused) {
        assert_eq!(fight.find_in(&loops).unwrap()["keeper"]["why"], "policy", "{rule}");
        // The first rule that is printed is for the side whose name, or value's letter, sorts
        // first.
        let is_alone = fight.writers[0] == fight.writers[1];
        assert_eq!(refused, [if is_alone { 0 } else { 1 }].into(), "{rule}");
    }
}
