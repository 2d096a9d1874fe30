//! Each test plays scripts of writes (see `change::script`), and reads what becomes of them.

use crate::{
    change::script::Player,
    detect::Outcome::{self, *},
    finding::{Action, Loop},
    guard::Guard,
    policy::{Mode, Policy},
    time::{SECOND, Time},
};

struct Stage {
    player: Player,
    guard: Guard,
}

type Round = fn(u32) -> String;

impl Stage {
    fn new(policy: &str) -> Self {
        let (player, policy) = (Player::default(), Policy::parse(policy.as_bytes()).unwrap());
        Self { guard: Guard::with_keys(policy, Mode::Enforce, player.keys.clone()), player }
    }

    fn play(&mut self, script: &str) -> Vec<Outcome> {
        self.player.play(script, |write| {
            self.guard.tick(write.time);
            self.guard.judge(write).outcome
        })
    }

    /// Plays round 0, 1, 2 and so on, until a write is rejected. Gives
    /// the seconds that this took.
    fn until_refused(&mut self, rounds: u32, round: impl Fn(u32) -> String) -> Option<u64> {
        let start = self.player.now;
        (0..rounds).find(|n| self.play(&round(*n)).contains(&Refused))?;
        Some(self.player.now.since(start).as_secs())
    }

    /// A fight over two values, in which `b` has just been rejected. Its value lasts so short a
    /// time that `a` never waits.
    fn limiting(policy: &str) -> Self {
        let mut stage = Self::new(policy);
        stage.fight().unwrap();
        stage
    }

    fn fight(&mut self) -> Option<u64> {
        self.until_refused(9999, |_| "5ms a:b>a 95ms b:a>b".into())
    }

    /// The seconds for which `write` is rejected, if it is tried every second.
    fn wait(&mut self, write: &str) -> usize {
        (0..9999).position(|_| self.play(&format!("1s {write}")) != [Refused]).unwrap()
    }

    fn finding(&self, now: Time) -> Loop {
        self.guard.tick(now);
        let [found] = self.guard.entries(now).try_into().unwrap();
        found
    }

    fn reason(&self) -> String {
        self.finding(self.player.now + SECOND * 2)
            .reason
            .unwrap()
            .replace("system:serviceaccount:", "")
    }
}

fn repeating(_: u32) -> String {
    "a:b>a b:a>b".into()
}

fn with_new_values(n: u32) -> String {
    format!("a:b{n}>a b:a>b{}", n + 1)
}

fn with_a_stamp(n: u32) -> String {
    format!("a:b>a,annotations.at=s{n}>s{} b:a>b", n + 1)
}

fn with_a_token(n: u32) -> String {
    format!("a:b>a,token=s{n}>s{} b:a>b", n + 1)
}

fn against_itself(_: u32) -> String {
    "a:y>z a:z>y".into()
}

const NAMED: &str = "rules: [{keeper: 'ops:a'}]";

#[test]
fn a_fight_that_stays_over_its_limit_is_refused_after_so_many_seconds() {
    let table: [(Round, &str, Option<u64>); 11] = [
        (repeating, "25ms", Some(10)),
        (repeating, "900ms", Some(21)),
        (repeating, "1100ms", None),
        (with_a_stamp, "900ms", Some(21)),
        (with_new_values, "25ms", Some(10)),
        (with_new_values, "200ms", Some(13)),
        (with_new_values, "270ms", None),
        (with_a_token, "200ms", Some(12)),
        (with_a_token, "270ms", None),
        (against_itself, "90ms", Some(300)),
        (against_itself, "110ms", None),
    ];
    for (round, step, expected) in table {
        let found = Stage::new("").until_refused(1999, |n| format!("{step} {}", round(n)));
        assert_eq!(found, expected, "{} every {step}", round(0));
    }
}

#[test]
fn a_batch_of_twenty_passes_every_twenty_seconds() {
    let mut stage = Stage::limiting("");
    stage.wait("b:a>b");
    for _ in 0..3 {
        assert_eq!(stage.until_refused(99, |_| "5ms a:b>a 95ms b:a>b".into()), Some(1));
        assert_eq!(stage.wait("b:a>b"), 18);
    }
}

#[test]
fn a_loop_that_is_not_refused_says_by_how_much() {
    let table: [(Round, &str, &str); 3] = [
        (repeating, "5s", "12 undos a minute; the limit is 60"),
        (with_new_values, "1s", "60 undos a minute, with new values; the limit is 240"),
        (against_itself, "20ms", "it has not been over its limit for 5m"),
    ];
    for (round, step, expected) in table {
        let mut stage = Stage::new("");
        stage.until_refused(200, |n| format!("{step} {}", round(n)));
        let reason = stage.reason();
        let (seen, rest) = reason.split_once(' ').unwrap();
        let (wanted, its_rest) = expected.split_once(' ').unwrap();
        let rates = seen.parse::<f64>().ok().zip(wanted.parse::<f64>().ok());
        assert!(
            rest == its_rest && rates.is_none_or(|(a, b)| (a / b - 1.0).abs() < 0.15),
            "{reason}"
        );
    }
}

#[test]
fn a_burst_and_a_late_undo_have_not_lasted() {
    let mut stage = Stage::new("");
    assert_eq!(stage.until_refused(100, |_| "25ms a:b>a b:a>b".into()), None);
    assert!(!stage.play("8s a:b>a 25ms b:a>b a:b>a b:a>b").contains(&Refused));
    assert!(!stage.play("61s a:b>a").contains(&Refused));
    assert_eq!(stage.until_refused(150, |_| "25ms b:a>b a:b>a".into()), None);
}

#[test]
fn a_wait_covers_neither_another_object_nor_a_passer_by() {
    let mut stage = Stage::limiting("");
    let expected = [Allowed, Allowed, Allowed, Allowed, Refused];
    assert_eq!(stage.play("10ms c:a>b a:b>a c:a>b a:b>a b:a>b"), expected);
    assert_eq!(stage.until_refused(8, |n| format!("@2 1s {}", repeating(n))), None);
}

#[test]
fn each_writer_has_a_pass_for_anything_else_once_in_ten_seconds() {
    for (other_change, expected) in [
        ("b:a>b,password=p>q", Allowed),
        ("b:a>b,other=x>", Allowed),
        ("b:a>new", Allowed),
        ("b:a>b,annotations.at=x>y", Refused),
        ("b:a>b,labels.at=x>y", Refused),
    ] {
        assert_eq!(Stage::limiting("").play(other_change), [expected], "{other_change}");
    }
    let mut stage = Stage::limiting("");
    assert_eq!(stage.play("b:a>b,password=p>q 5ms a:b>a 95ms b:a>b"), [Allowed, Allowed, Refused]);
    assert_eq!(stage.wait("b:a>b,password=q>r"), 9);
}

#[test]
fn a_write_that_was_let_through_may_be_tried_again() {
    let outcomes = Stage::limiting("").play("b:a>c =b:a>c c:j=x>y b:a>c 5ms a:c>a 95ms b:a>c");
    assert_eq!(outcomes, [Allowed, Allowed, Allowed, Allowed, Allowed, Refused]);
}

#[test]
fn an_empty_value_is_never_left_in_place_unless_its_rival_is_a_placeholder() {
    for (round, expected) in
        [("20ms b:v> 60ms a:>v", [Refused, Allowed]), ("5ms b:v> 95ms a:>v", [Allowed, Refused])]
    {
        let mut stage = Stage::new("");
        let mut rounds = (0..999).map(|_| stage.play(round));
        assert_eq!(rounds.find(|round| round.contains(&Refused)).unwrap(), expected, "{round}");
    }
}

#[test]
fn some_writers_are_refused_only_with_a_named_keeper_and_some_never() {
    let plain: Round = repeating;
    let against_a_person: Round = |_| "~admin:b>a b:a>b".into();
    let rising: Round = |n| format!("a:{}>0 b:0>{}", n + 1, n + 2);
    for (round, policy, is_refused) in [
        (plain, "rules: [{requireKeeper: true}]", false),
        (plain, "rules: [{requireKeeper: true, keeper: 'ops:a'}]", true),
        (against_a_person, "", false),
        (against_a_person, "rules: [{keeper: admin}]", true),
        (rising, NAMED, false),
    ] {
        let found = Stage::new(policy).until_refused(299, |n| format!("100ms {}", round(n)));
        assert_eq!(found.is_some(), is_refused, "{} under {policy}", round(0));
    }
}

#[test]
fn a_keeper_that_is_one_pod_or_one_value_spares_no_other() {
    for (keeper, round) in
        [("one", "a/one:y>z a/two:z>y"), ("A", "a:y>z a:z>y"), ("B", "a:z>y a:y>z")]
    {
        let mut stage = Stage::new(&format!("rules: [{{keeper: {keeper}}}]"));
        let mut rounds = (0..99).map(|_| stage.play(&format!("100ms {round}")));
        assert_eq!(rounds.find(|round| round.contains(&Refused)).unwrap(), [Allowed, Refused]);
    }
}

#[test]
fn a_named_keeper_lets_a_probe_through_after_five_minutes_or_ten_rounds() {
    for (step, expected) in [("100ms", 299), ("2m", 1199)] {
        let mut stage = Stage::new(NAMED);
        stage.until_refused(99, |n| format!("{step} {}", repeating(n))).unwrap();
        assert_eq!(stage.wait("b:a>b"), expected, "{step}");
    }
}

#[test]
fn a_named_keeper_that_leaves_an_undo_standing_for_five_minutes_keeps_no_other_object() {
    let mut stage = Stage::new("{thresholds: {longestProbe: 10m}, rules: [{keeper: 'ops:a'}]}");
    for object in ["@1", "@2"] {
        stage.until_refused(99, |n| format!("{object} 100ms {}", repeating(n))).unwrap();
    }
    assert_eq!(stage.play("@1 b:a>b,password=p>q"), [Allowed]);
    assert_eq!(stage.wait("@2 b:a>b"), 300);
}

#[test]
fn a_write_limit_spares_the_keeper() {
    let mut stage = Stage::new("rules: [{keeper: 'ops:a', writeLimit: {perObject: 1/s}}]");
    stage.until_refused(99, |n| format!("2s {}", repeating(n))).unwrap();
    assert_eq!(stage.play("11s b:a>b,password=p>q 10ms a:b>a"), [Allowed; 2]);
    assert_eq!(stage.play("c:j=x>y"), [Refused]);
}

#[test]
fn a_named_keeper_holds_at_any_rate_and_lets_only_other_work_pass() {
    let mut stage = Stage::new("rules: [{keeper: 'ops:a'}]");
    assert_eq!(stage.until_refused(99, |n| format!("4s {}", with_new_values(n))), Some(40));
    let expected = [Refused; 3];
    assert_eq!(stage.play("11s b:a>new b:a>b,labels.at=x>y b:a>b,annotations.at=x>y"), expected);
    assert_eq!(stage.play("b:a>b,password=p>q"), [Allowed]);

    let mut stage = Stage::new("rules: [{keeper: 'ops:*'}]");
    assert_eq!(stage.until_refused(199, |n| format!("100ms {}", repeating(n))), None);
    assert_eq!(stage.reason(), "the named keeper covers every writer");
}

#[test]
fn refusing_shows_only_while_the_refused_writer_tries() {
    let stage = Stage::limiting("");
    let actions = [29, 30].map(|seconds| stage.finding(stage.player.now + SECOND * seconds).action);
    assert_eq!(actions, [Action::Refusing, Action::Annotated]);
}

#[test]
fn a_limit_over_many_covers_an_object_from_its_third_undo() {
    let mut stage = Stage::new("");
    let seconds = stage.until_refused(2400, |n| format!("@{} 90ms {}", n % 60, repeating(n)));
    assert!(seconds.is_some_and(|seconds| (300..330).contains(&seconds)), "{seconds:?}");
    let outcomes = stage.play("@new 10ms a:b>a b:a>b a:b>a b:a>b");
    assert_eq!(outcomes, [Allowed, Allowed, Allowed, Refused]);
}

#[test]
fn a_limit_counts_each_object_or_each_account_and_shows_as_refusing() {
    for (limit, expected) in [
        ("perObject: 1/s", [Allowed, Refused, Allowed, Allowed]),
        ("perAccount: 1/s", [Allowed, Refused, Refused, Allowed]),
    ] {
        let mut stage = Stage::new(&format!("rules: [{{writeLimit: {{{limit}}}}}]"));
        assert_eq!(stage.play("10ms a:v>w a:w>x @2 a:j=v>w 1s a:j=w>x"), expected);
        let found = stage.finding(stage.player.now);
        assert_eq!(
            (found.action, found.limit),
            (Action::Refusing, Some(format!("writeLimit.{limit}")))
        );
    }
}

#[test]
fn a_field_that_is_idle_for_weeks_starts_clean_although_its_object_lives_on() {
    for days in [26, 30, 49] {
        let mut stage = Stage::limiting("");
        stage.play(&format!("1h {}", "c:j=x>x ".repeat(24 * days)));
        assert_eq!(stage.until_refused(40, |_| "100ms b:a>b a:b>a".into()), None);
    }
}

#[test]
fn a_loop_whose_objects_have_rules_with_different_gaps_is_one_loop() {
    let mut stage = Stage::new("rules: [{match: {name: '1*'}, thresholds: {gap: 7m}}]");
    stage.until_refused(20 * 3, |n| format!("@{} 1s {}", n % 20, repeating(n)));
    assert_eq!(stage.finding(stage.player.now).object_count, 20);
}
