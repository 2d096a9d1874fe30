//! Events and samples on a made-up clock. `tests/cluster/watch.rs` has the real API server's.

mod agreement;
mod lists;
mod polling;
mod rollouts;

use loopguard_core::{change::Operation, finding::Shape, time::MINUTE};
use serde_json::{Value, json};

use super::*;
use crate::{
    analysis::history,
    k8s::Form,
    source::{
        Verb,
        live::{
            Coverage, Coverages,
            counters::{Counts, MetricsPage, ResourceCounts, Series},
            observation::ObjectEvent,
            requests::{InFlight, RequestDump},
        },
    },
};

const START: Time = Time::from_millis(1_700_000_000_000);

pub fn event(resource: &str, operation: Operation, object: &Value) -> ObjectEvent {
    let object = serde_json::value::to_raw_value(object).unwrap();
    ObjectEvent { resource: resource.into(), form: Form::Whole, operation, object, generation: 0 }
}

/// A watch of Secrets.
struct Run {
    analysis: Analysis,
    watched: Coverages,
    now: Time,
    version: u64,
    generation: u32,
}

impl Run {
    fn new(form: Form, policy: &str) -> Self {
        Self::lasting(MINUTE, form, policy)
    }

    fn lasting(span: Duration, form: Form, policy: &str) -> Self {
        let policy = Policy::parse(policy.as_bytes()).unwrap();
        let coverage = Coverage { since: Some(START), form, ..Coverage::default() };
        let watched = [("secrets".into(), coverage)].into();
        let analysis = Analysis::new(policy, START, span);
        Self { analysis, watched, now: START, version: 0, generation: 0 }
    }

    fn observe(&mut self, observation: Observation) {
        self.analysis.take(&self.watched, self.now, observation);
    }

    fn event(&mut self, resource: &str, operation: Operation, object: &Value) {
        let form = self.watched.get(resource).map_or(Form::Whole, |coverage| coverage.form);
        let event =
            ObjectEvent { form, generation: self.generation, ..event(resource, operation, object) };
        self.observe(Observation::Event(event));
    }

    fn undecided(&self) -> history::Undecided {
        self.analysis.undecided(&self.report(), &self.watched, self.now)
    }

    fn wait(&mut self, millis: u64) {
        self.now = self.now + Duration::from_millis(millis);
    }

    fn sample(&mut self, user: &str, verb: Verb, arrived: u64) {
        let [namespace, name] =
            if verb == Verb::Update { ["shop", "tls"] } else { ["", ""] }.map(Into::into);
        let (user, resource, arrived) = (user.into(), "secrets".into(), arrived.to_string());
        let requests = vec![InFlight { user, verb, resource, namespace, name, arrived }];
        let sample = RequestDump { time: self.now, requests, shows_running: true };
        self.observe(Observation::Requests(Ok(sample)));
    }

    /// A write that leaves these keys, each as `MANAGER KEY VALUE`. A sample may catch its `user`.
    fn write(&mut self, user: Option<&str>, keys: &[&str]) {
        self.wait(95);
        self.version += 1;
        if let Some(user) = user {
            self.sample(user, Verb::Update, self.version);
        }
        self.wait(5);
        let keys: Vec<Vec<_>> = keys.iter().map(|key| key.split(' ').collect()).collect();
        let entry = |key: &Vec<&str>| json!({"manager": key[0], "fieldsV1": {"f:data": {format!("f:{}", key[1]): {}}}});
        let mut object = json!({"metadata": {
            "namespace": "shop",
            "name": "tls",
            "uid": "1",
            "resourceVersion": self.version.to_string(),
            "managedFields": keys.iter().map(entry).collect::<Value>(),
        }});
        if self.watched["secrets"].form == Form::Whole {
            object["data"] = keys.iter().map(|key| (key[1], key[2])).collect();
        }
        self.event("secrets", Operation::Update, &object);
    }

    /// Twenty rounds of two writes.
    fn fight(mut self, users: [Option<&str>; 2], turns: [&[&str]; 2]) -> Report {
        (0..40).for_each(|turn| self.write(users[turn % 2], turns[turn % 2]));
        self.report()
    }

    /// A reading of the API server's counters for Secrets.
    fn count<const N: usize>(&mut self, counts: [(Series, u64); N]) {
        let counts = Counts(counts.into());
        let resources =
            [("secrets".into(), ResourceCounts { counts, ..ResourceCounts::default() })].into();
        self.observe(Observation::Counters(Ok(MetricsPage {
            resources,
            ..MetricsPage::default()
        })));
    }

    fn report(&self) -> Report {
        self.analysis.report(&self.watched, self.now)
    }
}

/// The one loop's shape, and each side as `USER/MANAGER/WHAT IT WRITES`.
fn writers(report: &Report) -> (Shape, Vec<String>) {
    let [found] = &report.loops[..] else { panic!("{:?}", report.loops) };
    let sides = found.sides.iter().map(|side| {
        format!(
            "{}/{}/{:?}",
            side.user,
            side.manager.as_deref().unwrap_or_default(),
            side.direction
        )
    });
    (found.shape, sides.collect())
}

const KEYSTORE: [&[&str]; 2] = [&["issuer crt x", "java jks y"], &["issuer crt x"]];
const TWO_VALUES: [&[&str]; 2] = [&["operator ca bbbb"], &["operator ca aaaa"]];

#[test]
fn a_side_that_only_removes_is_unknown_until_samples_name_it() {
    for form in [Form::Whole, Form::Metadata] {
        let report = Run::new(form, "").fight([None; 2], KEYSTORE);
        assert_eq!(writers(&report), (Shape::Fight, vec!["//Down".into(), "/java/Up".into()]));
        let found = &report.loops[0];
        assert_eq!(found.sampled.as_ref().unwrap().suspects, ["issuer"]);
        assert_eq!((&found.fields[..], &found.keeper), (&["data.jks".to_owned()][..], &None));

        let report = Run::new(form, "").fight([Some("adder"), Some("owner")], KEYSTORE);
        assert_eq!(writers(&report).1, ["adder/java/Up", "owner//Down"]);
        assert!(report.loops[0].timeline.iter().all(|turn| !turn.writer.user.is_empty()));

        let own_key: [&[&str]; 2] = [&["op crt x", "op jks y"], &["op crt x"]];
        let report = Run::new(form, "").fight([Some("both"); 2], own_key);
        assert_eq!(writers(&report).0, Shape::SelfFight);
    }
}

#[test]
fn one_manager_is_one_writer_only_if_samples_show_one_account() {
    for (users, shape, sides) in [
        ([None, None], Shape::Fight, ["/operator/Down", "/operator/Up"]),
        ([Some("b"), Some("a")], Shape::Fight, ["a/operator/Down", "b/operator/Up"]),
        ([Some("a"), Some("a")], Shape::SelfFight, ["a/operator/Down", "a/operator/Up"]),
        // The other side's writes may all go to another API server.
        ([Some("a"), None], Shape::Fight, ["/operator/Down", "/operator/Up"]),
    ] {
        let report = Run::new(Form::Whole, "").fight(users, TWO_VALUES);
        let (found_shape, mut found_sides) = writers(&report);
        found_sides.sort();
        assert_eq!((found_shape, found_sides), (shape, sides.map(String::from).into()));
        let is_unsure = report.loops[0].headline().starts_with("one or more writers");
        assert_eq!((is_unsure, report.loops[0].suspected), (users[1].is_none(), is_unsure));
    }
}

#[test]
fn a_key_that_changes_hands_says_nothing_of_values_that_were_not_sent() {
    for (form, difference) in [(Form::Whole, Some("fixed-values")), (Form::Metadata, None)] {
        let report = Run::new(form, "").fight([None; 2], [&["a ca bbbb"], &["b ca aaaa"]]);
        let found = &report.loops[0];
        assert_eq!((found.shape, found.difference.as_deref()), (Shape::Fight, difference));
    }
}

#[test]
fn a_bystander_whose_writes_fail_is_put_on_no_side() {
    let mut run = Run::new(Form::Whole, "");
    for turn in 0..40 {
        run.write([Some("bystander"), None, None][turn % 3], KEYSTORE[turn % 2]);
    }
    assert_eq!(writers(&run.report()).1, ["//Down", "/java/Up"]);
}

#[test]
fn a_rule_about_an_account_holds_once_samples_name_it() {
    let policy = "rules: [{match: {writer: adder, field: data.jks}, exempt: true}]";
    let loops = |users| Run::new(Form::Whole, policy).fight(users, KEYSTORE).loops.len();
    assert_eq!([loops([Some("adder"), None]), loops([Some("other"), None])], [0, 1]);
}

/// A minute of `turns`, one after each of the `pauses`: its loops, and its undecided objects.
fn minute_of(form: Form, pauses: &[u64], turns: &[&str]) -> (Vec<(Shape, bool)>, [u64; 2]) {
    let mut run = Run::new(form, "");
    for (pause, turn) in pauses.iter().cycle().zip(turns.iter().cycle()) {
        if run.now + Duration::from_millis(*pause) >= START + MINUTE {
            break;
        }
        run.wait(pause - 100);
        run.write(None, &[&turn.replace('#', &format!("v{}", run.version))]);
    }
    run.now = START + MINUTE;
    let report = run.report();
    let undecided = run.undecided();
    let loops = report.loops.iter().map(|found| (found.shape, found.suspected));
    (loops.collect(), [undecided.slow, undecided.hidden])
}

#[test]
fn hidden_data_that_changes_at_a_fights_pace_is_a_finding_and_more_slowly_undecided() {
    let fight = ["manager ca aaaa", "manager ca bbbb"];
    for pauses in [&[100][..], &[1000], &[2900], &[4000, 100]] {
        assert_eq!(minute_of(Form::Metadata, pauses, &fight), (vec![(Shape::Churn, true)], [0, 0]));
    }
    assert_eq!(minute_of(Form::Metadata, &[14_000, 100], &fight), (vec![], [0, 1]));
    assert_eq!(minute_of(Form::Metadata, &[25_000], &fight), (vec![], [0, 0]));
    // The data tells a heartbeat from a fight.
    assert_eq!(minute_of(Form::Whole, &[1000], &["manager token #"]), (vec![], [0, 0]));
}

#[test]
fn hidden_changes_are_not_all_put_down_to_the_one_account_that_was_caught() {
    for (policy, loops) in [("", 1), ("rules: [{match: {writer: a}, exempt: true}]", 0)] {
        let mut run = Run::new(Form::Metadata, policy);
        (0..100).for_each(|turn| run.write([Some("a"), None][turn % 2], &["manager ca x"]));
        let report = run.report();
        assert_eq!(report.loops.len(), loops);
        for found in &report.loops {
            assert_eq!((found.users(), found.sampled.as_ref().unwrap().users["a"]), (vec![""], 49));
        }
    }
}

#[test]
fn a_fight_that_is_too_slow_for_the_watch_is_undecided_and_other_slow_work_is_not() {
    for turns in [["a ca x", "b ca y"], ["a ca x", "a ca y"], ["a ca #", "b ca #"]] {
        assert_eq!(minute_of(Form::Whole, &[20_000, 100], &turns), (vec![], [1, 0]), "{turns:?}");
    }
    assert_eq!(minute_of(Form::Whole, &[10_000], &["a token #"]), (vec![], [0, 0]));

    let mut run = Run::new(Form::Whole, "");
    (0..5).for_each(|turn| run.write(None, TWO_VALUES[turn % 2]));
    run.now = START + MINUTE;
    assert_eq!(run.undecided().slow, 0, "it has ended");
}

#[test]
fn churn_in_a_watch_that_is_ended_early_is_undecided() {
    let mut run = Run::lasting(MINUTE * 60, Form::Whole, "");
    (0..200).for_each(|turn| run.write(None, &[&format!("a token v{turn}")]));
    let report = run.report();
    assert_eq!(report.loops.len() as u64 + run.undecided().slow, 1);
}

#[test]
fn objects_that_find_no_room_are_counted() {
    let mut run = Run::new(Form::Whole, "");
    let data: Value = (0..2000).map(|key| (format!("{key:0250}"), "x")).collect();
    let mut create = |names: std::ops::Range<u32>| {
        for name in names {
            let object = json!({"metadata": {"name": name.to_string()}, "data": data});
            run.event("secrets", Operation::Create, &object);
        }
        run.report().log.crowding()
    };
    assert_eq!(create(0..20), None);
    assert!(create(20..40).is_some());
}

#[test]
fn a_watch_that_starts_late_is_a_gap_unless_its_resource_was_calm_until_then() {
    for (purpose, late, gaps) in [
        (Purpose::Wanted, 20, 0),
        (Purpose::Wanted, 40, 1),
        (Purpose::Busy, 40, 1),
        (Purpose::BusyLater, 55, 0),
    ] {
        let since = Some(START + SECOND * late);
        let watched = [("pods".into(), Coverage { since, purpose, ..Coverage::default() })];
        let mut all = Gaps::default();
        all.add_short_watches(&watched.into(), START, START + MINUTE);
        assert_eq!(all.blind.len(), gaps, "{purpose:?} {late}");
    }
}

#[test]
fn a_watch_of_one_namespace_reports_a_stuck_writer_only_if_samples_catch_it_there() {
    // The writer's requests are in the namespace `shop`.
    for (namespace, samples, expected) in [
        (None, 0, Some("unknown")),
        (None, 3, Some("stuck")),
        (Some("shop"), 3, Some("stuck")),
        (Some("shop"), 0, None),
        (Some("other"), 3, None),
    ] {
        let mut run = Run::new(Form::Whole, "");
        run.analysis.caught.namespace = namespace.map(Into::into);
        let failures = Series::Requests(Verb::Update, 422);
        run.count([(failures, 0)]);
        (0..samples).for_each(|arrived| run.sample("stuck", Verb::Update, arrived));
        run.wait(60_000);
        run.count([(failures, 600)]);
        let report = run.report();
        let stuck = report.conflicts.first().map(|writer| writer.user.as_str());
        assert_eq!(stuck, expected, "{namespace:?} {samples}");
        assert_eq!(report.load[0].requests, 600);
    }
}

#[test]
fn what_changed_in_a_gap_is_no_write() {
    let mut run = Run::new(Form::Whole, "");
    for turn in 0..40 {
        run.generation += 1;
        run.write(None, TWO_VALUES[turn % 2]);
    }
    assert_eq!(run.report().loops.len(), 0);
}

#[test]
fn a_busy_object_has_its_managers_and_is_exempt_only_if_the_policy_says_so() {
    let exempting = "rules: [{match: {name: tls}, exempt: true}]";
    for (policy, writes, expected) in [
        ("", 1, json!([false, [[null, 1]]])),
        ("", 4, json!([false, [["operator", 3], [null, 1]]])),
        (exempting, 1, json!([true, [[null, 1]]])),
        (exempting, 4, json!([true, [["operator", 3], [null, 1]]])),
    ] {
        let mut run = Run::new(Form::Whole, policy);
        (0..writes).for_each(|turn| run.write(None, TWO_VALUES[turn % 2]));
        let [busy] = &run.report().objects[..] else { panic!("one object") };
        let writers = Vec::from_iter(busy.writers.iter().map(|it| (&it.manager, it.writes)));
        assert_eq!(json!([busy.exempt, writers]), expected, "{policy} {writes}");
    }
}
