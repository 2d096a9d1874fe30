use loopguard_core::{
    finding::{Action, Keeper, Namespace, Party, Shape, State},
    fixtures::fight,
    policy::{NamedBy, Policy},
    time::MINUTE,
};

use super::{ReadyVerdict::*, *};
use crate::store::resource::{DecisionKind, Terms};

const SINCE: Time = Time::from_millis(1_740_823_200_000);

const NOW: Time = Time::from_millis(SINCE.millis() + 7 * 24 * 3_600_000);

/// Allows the loop, or with `keeper` names that.
fn decide(write_loop: &mut DecidedLoop, keeper: Option<&str>, until: Option<Time>) {
    let kind = if keeper.is_some() { DecisionKind::Keep } else { DecisionKind::Allow };
    let (keeper, terms) = (keeper.map(Into::into), Terms { until, ..Terms::default() });
    write_loop.decisions.push(Decision::new(kind, keeper, terms));
}

/// Has the WriteLoop written again, an hour on, with more writes rejected or counted in `shop`.
fn go_on(write_loop: &mut DecidedLoop, action: Action, count: u64) {
    let stored = write_loop.found.clone();
    let (refused, would_refuse) = if action == Action::Refusing { (count, 0) } else { (0, count) };
    let (found, last_seen) = (&mut write_loop.found, stored.last_seen + MINUTE * 60);
    let shop = Namespace { enforced: refused > 0, ..stored.namespaces()[0].clone() };
    found.add_namespaces([Namespace { writes: 0, refused, would_refuse, last_seen, ..shop }], 1);
    (found.action, found.last_seen) = (action, last_seen);
    found.totals.refused += refused;
    found.totals.would_refuse += would_refuse;
}

/// A fight in `shop`, in which enforce would have rejected `x:b` nine times.
fn write_loop() -> DecidedLoop {
    let mut found = fight(&["x:a", "x:b"]);
    (found.first_seen, found.last_seen) = (SINCE, SINCE + MINUTE);
    (found.totals.would_refuse, found.sides[1].refusals) = (9, Some(9));
    let shop = Namespace::of(found.sample_objects[0].clone(), found.last_seen);
    found.add_namespaces([Namespace { writes: 20, would_refuse: 9, ..shop }], 1);
    DecidedLoop { found, decisions: Vec::new() }
}

fn old(is_guarded: bool) -> Listed {
    Listed { is_guarded, created: SINCE }
}

fn survey(write_loop: DecidedLoop) -> Survey {
    let namespaces = [("shop", true), ("web", true), ("kube-system", false)];
    Survey {
        guard: GuardState { watching_since: Some(SINCE), ..GuardState::default() },
        write_loops: vec![write_loop],
        namespaces: Some(
            namespaces.map(|(name, is_guarded)| (name.into(), old(is_guarded))).into(),
        ),
        ..Survey::default()
    }
}

/// The verdicts on `shop` and `web`.
fn verdicts(survey: Survey) -> [ReadyVerdict; 2] {
    let report = ClusterReport::of(survey, SINCE, NOW);
    let verdict = |name| report.namespaces.iter().find(|n| n.name == name).unwrap().verdict;
    assert_eq!(verdict("kube-system"), NotGuarded);
    ["shop", "web"].map(verdict)
}

#[test]
fn a_namespace_is_ready_once_someone_has_decided_on_all_that_would_be_refused_there() {
    type Change = fn(&mut DecidedLoop);
    let cases: [(&str, Change, _); 16] = [
        ("nobody has decided", |_| {}, [NotReady, Ready]),
        ("allowed", |write_loop| decide(write_loop, None, None), [Ready, Ready]),
        ("kept", |write_loop| decide(write_loop, Some("x:b"), None), [Ready, Ready]),
        ("kept by no side", |write_loop| decide(write_loop, Some("x:c"), None), [NotReady, Ready]),
        (
            "kept by policy",
            |write_loop| {
                let party = write_loop.found.choices().remove(0).party;
                write_loop.found.keeper = Some(Keeper { party, why: NamedBy::Policy });
            },
            [Ready, Ready],
        ),
        (
            "allowed for a while",
            |write_loop| decide(write_loop, None, Some(NOW + MINUTE)),
            [NotReady, Ready],
        ),
        (
            "kept for a while",
            |write_loop| decide(write_loop, Some("x:b"), Some(NOW + MINUTE)),
            [NotReady, Ready],
        ),
        ("over a limit", |write_loop| write_loop.found.shape = Shape::Churn, [Ready, Ready]),
        ("ended lately", |write_loop| write_loop.found.end(), [NotReady, Ready]),
        (
            "ended long ago",
            |write_loop| {
                (write_loop.found.state, write_loop.found.last_seen) =
                    (State::Ended, Time::default())
            },
            [Ready, Ready],
        ),
        (
            "refused in another of its namespaces",
            |write_loop| write_loop.found.sample_objects[0].namespace = "web".into(),
            [NotReady, NotReady],
        ),
        (
            "also in unlisted namespaces",
            |write_loop| write_loop.found.namespace_count = Some(30),
            [NotReady, Unknown],
        ),
        (
            "a row of the first release",
            |write_loop| {
                (write_loop.found.namespaces, write_loop.found.namespace_count) = (None, None)
            },
            [NotReady, Ready],
        ),
        (
            "a wide one",
            |write_loop| (write_loop.found.namespaces, write_loop.found.object_count) = (None, 99),
            [NotReady, Unknown],
        ),
        ("refused since", |write_loop| go_on(write_loop, Action::Refusing, 5), [Enforcing, Ready]),
        (
            "refused, and back in audit",
            |write_loop| {
                [Action::Refusing, Action::WouldRefuse]
                    .into_iter()
                    .for_each(|a| go_on(write_loop, a, 5))
            },
            [NotReady, Ready],
        ),
    ];
    for (case, change, expected) in cases {
        let mut write_loop = write_loop();
        change(&mut write_loop);
        assert_eq!(verdicts(survey(write_loop)), expected, "{case}");
    }
}

#[test]
fn without_a_guard_or_with_a_gap_nothing_is_ready() {
    assert_eq!(
        verdicts(Survey { guard: GuardState::default(), ..survey(write_loop()) }),
        [NotReady, Unknown]
    );
    assert_eq!(
        verdicts(Survey { gaps: vec!["a row is lost".into()], ..survey(write_loop()) }),
        [NotReady, Unknown]
    );
}

#[test]
fn it_says_who_would_be_refused_where_and_gives_a_policy_that_loads() {
    let report = ClusterReport::of(survey(write_loop()), SINCE, NOW);
    let [refusal] = &report.refusals[..] else { panic!() };
    let writers: Vec<_> = refusal.writers.iter().map(Party::short).collect();
    let expected = (vec!["x:b".into()], Some("shop"), 9);
    assert_eq!((writers, refusal.namespace.as_deref(), refusal.would_refuse), expected);
    let policy = report.policy;
    assert_eq!(Policy::parse(policy.as_bytes()).unwrap().own_rules, 1);
    assert!(policy.ends_with("namespace:\n        - \"web\"\n    mode: enforce\n"), "{policy}");
}

#[test]
fn its_policy_only_audits_where_nothing_is_ready_and_in_the_platforms_namespaces() {
    let namespaces = ["shop", "kube-public", "openshift-etcd"].map(|name| (name.into(), old(true)));
    let report = ClusterReport::of(
        Survey { namespaces: Some(namespaces.into()), ..survey(write_loop()) },
        SINCE,
        NOW,
    );
    let verdicts: Vec<_> = report.namespaces.iter().map(|namespace| namespace.verdict).collect();
    assert_eq!((verdicts, &*report.policy), (vec![NotReady, Platform, Platform], "mode: audit\n"));
}

#[test]
fn a_ceiling_of_audit_ends_enforcing_before_any_write_loop_says_so() {
    let mut survey = survey(write_loop());
    go_on(&mut survey.write_loops[0], Action::Refusing, 5);
    survey.guard.mode = Some("audit".into());
    assert_eq!(verdicts(survey), [NotReady, Ready]);
}

#[test]
fn readiness_takes_a_day_watched_or_the_whole_of_a_shorter_span() {
    let ago = |hours: u64| Time::from_millis(NOW.millis() - hours * 3_600_000);
    for (watched, span, expected) in
        [(0, 168, Unknown), (23, 168, Unknown), (24, 168, Ready), (1, 2, Unknown), (2, 2, Ready)]
    {
        let mut survey = survey(write_loop());
        survey.guard.watching_since = Some(ago(watched));
        let report = ClusterReport::of(survey, ago(span), NOW);
        let web = report.namespaces.iter().find(|namespace| namespace.name == "web").unwrap();
        assert_eq!((web.verdict, report.policy.contains("web")), (expected, expected == Ready));
    }
}

#[test]
fn a_namespace_of_an_hour_has_not_been_watched_for_a_day() {
    let mut survey = survey(write_loop());
    let web = survey.namespaces.as_mut().unwrap().get_mut("web").unwrap();
    web.created = Time::from_millis(NOW.millis() - 3_600_000);
    assert_eq!(verdicts(survey), [NotReady, Unknown]);
}

#[test]
fn a_loop_that_began_before_the_span_says_so_and_loses_the_namespaces_that_were_quiet_in_it() {
    for (minutes, count, is_older) in [(0, 69, false), (31, 69, true), (91, 0, true)] {
        let mut write_loop = write_loop();
        go_on(&mut write_loop, Action::WouldRefuse, 60);
        let report = ClusterReport::of(survey(write_loop), SINCE + MINUTE * minutes, NOW);
        let in_shop: u64 = report.refusals.iter().map(|refusal| refusal.would_refuse).sum();
        assert_eq!([in_shop, report.loops[0].totals.would_refuse], [count; 2]);
        assert_eq!(!report.estimated.is_empty(), is_older);
    }
}
