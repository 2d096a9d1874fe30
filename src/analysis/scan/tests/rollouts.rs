//! Loops that roll pods, and rollouts that are work.

use std::fmt::Display;

use loopguard_core::{
    change::WORKLOADS,
    finding::{Chain, Loop},
    policy::Checked,
};

use super::*;
use crate::view::{
    describe::answer,
    page::{Format, Page},
};

const CONTROLLER: &str = "system:serviceaccount:kube-system:deployment-controller";
const STAMP: &str = "spec.template.metadata.annotations.stamp";

/// A log that is written one request after another.
#[derive(Default)]
struct Log {
    events: Vec<Value>,
    now: u64,
}

/// A pod template with one annotation, which mounts the ConfigMap `settings`.
fn pod(stamp: impl Display) -> Value {
    json!({
        "metadata": {"annotations": {"stamp": stamp.to_string()}},
        "spec": {
            "containers": [{"name": "app", "image": "app:1"}],
            "volumes": [{"name": "v", "configMap": {"name": "settings"}}],
        },
    })
}

fn running(image: impl Display) -> Value {
    let mut pod = pod("");
    pod["spec"]["containers"][0]["image"] = image.to_string().into();
    pod
}

fn time(round: u64) -> String {
    at(round * 1000).to_string()
}

impl Log {
    /// So many rounds, so many seconds apart.
    fn of(rounds: u64, seconds: u64, mut round: impl FnMut(&mut Self, u64)) -> Self {
        let mut log = Self::default();
        for n in 0..=rounds {
            log.now = log.now.max(n * seconds * 1000);
            round(&mut log, n);
        }
        log
    }

    /// Gives the version that it stores.
    fn write(
        &mut self,
        verb: &str,
        user: &str,
        [resource, name]: [&str; 2],
        mut body: Value,
    ) -> u64 {
        self.now += 20;
        let version = self.events.len() as u64 + 1000;
        for (key, value) in [("name", name), ("uid", name), ("namespace", "shop")] {
            body["metadata"][key] = value.into();
        }
        body["metadata"]["resourceVersion"] = version.to_string().into();
        let mut event = event(self.now, verb, user, [resource, "shop", name]);
        event["responseObject"] = body;
        self.events.push(event);
        version
    }

    fn configure(&mut self, user: &str, name: &str, value: impl Display) -> u64 {
        self.write("update", user, ["configmaps", name], json!({"data": {"k": value.to_string()}}))
    }

    fn roll_as(&mut self, user: &str, [resource, name]: [&str; 2], template: Value) {
        let mut workload = json!({});
        workload["spec"]["template"] = template;
        self.write("update", user, [resource, name], workload);
        let revisions = match resource {
            "deployments.apps" => "replicasets.apps",
            _ => "controllerrevisions.apps",
        };
        self.write("create", CONTROLLER, [revisions, &format!("{name}-{}", self.now)], json!({}));
    }

    fn roll(&mut self, user: &str, template: Value) {
        self.roll_as(user, ["deployments.apps", "web"], template);
    }

    fn without_bodies(mut self) -> Self {
        self.events.iter_mut().for_each(|event| event["responseObject"] = Value::Null);
        self
    }

    #[track_caller]
    fn only(&self, shape: Shape) -> (Loop, Chain) {
        let report = plain(&self.events);
        let [found] = &report.loops[..] else { panic!("{:#?}", report.loops) };
        assert_eq!(found.shape, shape);
        (Loop::clone(found), found.chain.clone().unwrap())
    }

    #[track_caller]
    fn story(&self) -> Vec<String> {
        let (found, chain) = self.only(Shape::Rollout);
        let steps = chain.in_words().into_iter().flat_map(|step| {
            [format!("{} {}", step.writers, step.action)].into_iter().chain(step.evidence)
        });
        [found.headline()].into_iter().chain(steps).chain([chain.fix()]).collect()
    }

    #[track_caller]
    fn causes(&self) -> Vec<String> {
        let causes = self.only(Shape::Rollout).1.causes.into_iter();
        causes.map(|link| format!("{} {:?}", link.step.object.name, link.evidence)).collect()
    }
}

#[test]
fn a_chain_reads_from_its_first_write_to_the_rollouts() {
    let log = Log::of(20, 30, |log, n| {
        log.configure(A, "settings", format!("# {}\nport=80", time(n)));
        log.roll(B, pod(format!("planted{n}")));
    });
    let story = [
        "deployment shop/web has rolled 20 times in 9 min, and its image has not changed",
        "ops:a rewrites data.k in configmap shop/settings; only a time differs",
        "(linked since the pod template names it, and 19 rollouts followed)",
        &format!("ops:b then changes {STAMP} in deployment shop/web; a value is new every time"),
        "in ops:a, drop the stamp, or set it only when something else has changed.",
    ];
    assert_eq!(log.story(), story);
    let mut page = Page::new(Format::Text);
    answer(&mut page, &log.only(Shape::Rollout).0);
    let text = anstream::adapter::strip_str(&page.finish()).to_string();
    testbed::assert_documented("docs/find.md", "has rolled", &text);
    assert!(!serde_json::to_string(&plain(&log.events)).unwrap().contains("planted"));

    let blind = log.without_bodies();
    assert!(blind.only(Shape::Rollout).0.suspected);
    let story = [
        "deployment shop/web has rolled 21 times in 10 min, and the log does not show whether its \
         image has changed",
        "ops:a writes configmap shop/settings",
        "(linked since 20 rollouts each came right after a write of it)",
        "ops:b then updates deployment shop/web, which rolls",
        "find out why ops:a keeps writing configmap shop/settings.",
    ];
    assert_eq!(blind.story(), story);
}

#[test]
fn any_change_of_any_workload_counts_at_any_pace() {
    let with = |place: &str, value: Value| {
        let mut pod = pod("");
        *pod.pointer_mut(place).unwrap() = value;
        pod
    };
    let env = |names: [String; 2]| {
        let env = names.map(|name| json!({"name": name, "value": "1"}));
        with("/spec/containers/0", json!({"name": "app", "image": "app:1", "env": env}))
    };
    let changes: [(&dyn Fn(u64) -> Value, &str); 5] = [
        (&|n| pod(time(n)), "only-a-time"),
        (&|n| pod(["x", "y"][n as usize % 2]), "fixed-values"),
        (&|n| env([n % 2, 1 - n % 2].map(|n| format!("V{n}"))), "reordered"),
        (&|n| env([n, 999].map(|n| format!("V{n}"))), "added-and-removed"),
        (&|n| running(format!("app:{}", ["x", "y"][n as usize % 2])), "fixed-values"),
    ];
    for (change, difference) in changes {
        for (resource, seconds) in WORKLOADS.into_iter().zip([1, 30, 900]) {
            let log = Log::of(40, seconds, |log, n| log.roll_as(A, [resource, "web"], change(n)));
            let (found, chain) = log.only(Shape::Rollout);
            assert_eq!(found.difference.as_deref(), Some(difference), "{resource}");
            assert!((39..=40).contains(&chain.rollouts), "{found:#?}");
        }
    }
}

#[test]
fn a_cause_is_linked_only_on_evidence() {
    let by_version = Log::of(10, 180, |log, n| {
        let version = log.configure(A, "plugins", ["x\ny\n", "y\nx\n"][n as usize % 2]);
        log.configure(B, "bystander", n);
        log.roll(A, pod(version));
    });
    assert_eq!(by_version.causes(), ["plugins Version"]);

    let by_timing = Log::of(10, 30, |log, n| {
        log.configure(B, "heartbeat", n);
        log.now += 9000;
        log.configure(A, "unnamed", n);
        log.roll(A, pod(time(n)));
    });
    assert_eq!(by_timing.causes(), ["unnamed Timing"]);

    // A busy object is written right before anything, and two edits explain no thirty rollouts.
    let by_chance = Log::of(900, 1, |log, n| {
        log.configure(B, "busy", n);
        if n % 400 == 399 {
            log.configure(B, "settings", n);
        }
        if n % 30 == 0 {
            log.roll(A, pod(time(n)));
        }
    });
    assert_eq!(by_chance.causes(), [""; 0]);

    for (user, causes) in [(A, &["settings Name"][..]), (B, &[])] {
        let unchanged = Log::of(4, 30, |log, n| {
            log.configure(user, "settings", "the same");
            log.roll(A, pod(time(n)));
        });
        assert_eq!(unchanged.causes(), causes);
    }
}

#[test]
fn steps_and_effects_are_no_findings_of_their_own() {
    let log = Log::of(600, 0, |log, n| {
        log.configure(A, "settings", time(n));
        log.roll_as(B, ["statefulsets.apps", "db"], pod(n));
        log.write("delete", CONTROLLER, ["pods", "db-0"], json!({}));
        log.write("create", CONTROLLER, ["pods", "db-0"], json!({}));
        log.now += 150;
    });
    assert_eq!(log.causes(), ["settings Name"]);
    assert_eq!(log.without_bodies().causes(), ["settings Timing"]);
}

#[test]
fn two_certificates_that_share_a_secret_are_named() {
    let log = Log::of(30, 5, |log, n| {
        let name = ["one", "two"][n as usize % 2];
        let metadata = json!({"annotations": {"cert-manager.io/certificate-name": name}});
        let secret = json!({"metadata": metadata, "data": {"tls.crt": format!("cert{n:04}")}});
        log.write("update", A, ["secrets", "tls"], secret);
        log.roll(B, pod(format!("hash{n}")));
    });
    let fix = "give Certificate one and Certificate two an object each, or remove one of them.";
    assert_eq!(log.story().last().unwrap(), fix);
}

#[test]
fn a_fight_over_a_template_stays_a_fight_and_counts_its_rollouts() {
    let log =
        Log::of(20, 30, |log, n| log.roll([A, B][n as usize % 2], pod(["x", "y"][n as usize % 2])));
    assert_eq!(log.only(Shape::Fight).1.rollouts, 20);
}

#[test]
fn one_writers_many_workloads_are_one_finding() {
    let log = Log::of(6, 60, |log, n| {
        for workload in 0..30 {
            log.roll_as(A, ["deployments.apps", &format!("w{workload}")], pod(time(n)));
        }
    });
    let (found, chain) = log.only(Shape::Rollout);
    assert_eq!((found.object_count, chain.rollouts, found.totals.writes), (30, 180, 180));
}

#[test]
fn rollouts_that_are_work_are_left_alone() {
    let restart = |user| move |log: &mut Log, n| log.roll(user, pod(time(n)));
    let ship = |log: &mut Log, n| log.roll(A, running(format!("app:{n}")));
    let rotate = |log: &mut Log, n| {
        log.configure(A, "settings", n);
        log.roll(B, pod(n));
    };
    let logs = [
        Log::of(100, 15, ship),
        Log::of(300, 240, ship),
        Log::of(10, 20, restart("ada")),
        Log::of(3, 20, restart(A)),
        Log::of(30, 86_400, restart(A)),
        Log::of(48, 3600, rotate),
        // One renewal rolls many workloads, and many renewals roll one.
        Log::of(1, 600, |log, n| {
            log.configure(A, "settings", n);
            (0..30).for_each(|w| log.roll_as(B, ["deployments.apps", &format!("w{w}")], pod(n)));
        }),
        Log::of(5, 3600, |log, n| (0..8).for_each(|secret| log.roll(B, pod(n * 8 + secret)))),
    ];
    for (case, log) in logs.into_iter().enumerate() {
        assert_eq!(shapes(&log.events), [], "{case}");
        assert_eq!(shapes(&log.without_bodies().events), [], "{case} without bodies");
    }
    let paused = Log::of(9, 20, |log, n| {
        let spec = json!({"paused": true, "template": pod(n)});
        log.write("update", A, ["deployments.apps", "web"], json!({"spec": spec}));
    });
    assert_eq!(shapes(&paused.events), []);
    assert_eq!(shapes(&Log::of(20, 20, restart("ada")).events), [Shape::Rollout]);
}

#[test]
fn without_bodies_or_a_cause_rollouts_are_only_mentioned() {
    let report = plain(&Log::of(9, 30, |log, n| log.roll(A, pod(n))).without_bodies().events);
    assert!(report.loops.is_empty());
    let [mention] = &report.rollouts[..] else { panic!("{:#?}", report.rollouts) };
    assert_eq!((mention.totals.writes, mention.users()), (10, vec![A]));
}

#[test]
fn a_policy_can_exempt_the_stamp() {
    let log = Log::of(9, 30, |log, n| log.roll(A, pod(n)));
    let fix = log.only(Shape::Rollout).0.fixes().pop().unwrap();
    let policy = Checked::file(fix.text.as_bytes()).unwrap().policy;
    let text = lines(&log.events, Value::to_string);
    let report = scan_bytes(text.as_bytes(), &policy, sort::MEMORY);
    assert_eq!(report.unwrap().loops.len(), 0);
}
