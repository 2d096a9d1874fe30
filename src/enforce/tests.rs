//! Each test plays scripts of writes (see `write::script`), and reads the rulings.

use super::{Ruling::*, Why::*, *};
use crate::{
    detect::Detector,
    policy::{Mode, Policy},
    time::{MINUTE, SECOND, Time},
    write::script::Player,
};

const REFUSED: Ruling = Refuse(Ground::Hold);

struct Court {
    player: Player,
    policy: Policy,
    detector: Detector,
    enforcer: Enforcer,
}

impl Court {
    fn new(policy: &str) -> Self {
        let (player, policy) = (Player::default(), Policy::parse(policy.as_bytes()).unwrap());
        let detector = Detector::new(player.keys.clone(), &policy);
        Self { enforcer: Enforcer::new(player.keys.clone()), player, policy, detector }
    }

    fn play(&mut self, script: &str) -> Vec<Ruling> {
        let Self { player, policy, detector, enforcer } = self;
        player.play(script, |mut write| {
            enforcer.tick(detector, write.time);
            detector.tick(write.time);
            let settings = policy.apply(&mut write, Mode::Enforce);
            let seen = detector.read(&write, &settings);
            let review = Review { write: &write, settings: &settings, seen: &seen };
            let decision = enforcer.decide(review, detector);
            enforcer.record(review, decision, detector);
            decision.ruling
        })
    }

    /// Plays round 0, 1, 2 and so on, until a write is refused. Each round ends with the write of
    /// the side that loses. Gives the seconds that this took.
    fn until_refused(&mut self, rounds: u32, round: impl Fn(u32) -> String) -> Option<u64> {
        let start = self.player.now;
        (0..rounds).find(|n| self.play(&round(*n)).contains(&REFUSED))?;
        Some(self.player.now.since(start).as_secs())
    }

    /// A fight over two values, in which `b` has just been refused.
    fn holding(policy: &str) -> Self {
        let mut court = Self::new(policy);
        court.until_refused(99, |_| "100ms a:b>a b:a>b".into()).unwrap();
        court
    }

    /// The seconds for which `write` is refused, if it is tried every second.
    fn wait(&mut self, write: &str) -> usize {
        (0..999).position(|_| self.play(&format!("1s {write}")) != [REFUSED]).unwrap()
    }

    fn stance(&mut self, now: Time) -> Stance {
        self.enforcer.tick(&mut self.detector, now);
        let (id, found) = self.detector.loops().iter().next().unwrap();
        self.enforcer.stance(id, found, now)
    }
}

fn repeating(_: u32) -> String {
    "a:b>a b:a>b".into()
}

fn with_news(n: u32) -> String {
    format!("a:b{n}>a b:a>b{}", n + 1)
}

fn with_a_stamp(n: u32) -> String {
    format!("a:b>a,at=s{n}>s{} b:a>b", n + 1)
}

fn against_itself(_: u32) -> String {
    "a:y>z a:z>y".into()
}

#[test]
fn a_loop_is_refused_once_it_has_lasted_and_is_fast_enough_for_its_kind() {
    type Round = fn(u32) -> String;
    let table: [(Round, &str, Option<u64>); 10] = [
        (repeating, "25ms", Some(10)),
        (repeating, "2500ms", Some(60)),
        (repeating, "3200ms", None),
        (with_news, "25ms", Some(10)),
        (with_news, "200ms", Some(11)),
        (with_news, "270ms", None),
        (with_a_stamp, "200ms", Some(10)),
        (with_a_stamp, "270ms", None),
        (against_itself, "90ms", Some(10)),
        (against_itself, "110ms", None),
    ];
    for (round, step, expected) in table {
        let found = Court::new("").until_refused(999, |n| format!("{step} {}", round(n)));
        assert_eq!(found, expected, "{} every {step}", round(0));
    }
}

#[test]
fn a_burst_and_a_late_undo_have_not_lasted() {
    let mut court = Court::new("");
    assert_eq!(court.until_refused(100, |_| "25ms a:b>a b:a>b".into()), None);
    assert!(!court.play("30s a:b>a 25ms b:a>b a:b>a b:a>b").contains(&REFUSED));
    assert!(!court.play("61s a:b>a").contains(&REFUSED));
    assert_eq!(court.until_refused(150, |_| "25ms b:a>b a:b>a".into()), None);
}

#[test]
fn probes_back_off_to_five_minutes_in_a_hold_and_to_ten_seconds_when_paced() {
    for (round, expected) in [
        (repeating as fn(u32) -> String, [4, 10, 20, 40, 80, 160, 300, 300]),
        (with_a_stamp, [4, 10, 10, 10, 10, 10, 10, 10]),
    ] {
        let mut court = Court::new("");
        court.until_refused(99, |n| format!("100ms {}", round(n))).unwrap();
        let waits = (100..108).map(|n| {
            let wait = court.wait("b:a>b");
            assert_eq!(
                court.play(&format!("100ms {}", round(n).replace(" b:a>b", ""))),
                [Allow(Keeper)]
            );
            wait
        });
        assert_eq!(waits.collect::<Vec<_>>(), expected);
    }
}

#[test]
fn each_writers_news_passes_once_in_ten_seconds() {
    let mut court = Court::holding("thresholds: {firstProbe: 5m}");
    assert_eq!(court.play("b:a>b,password=p>q a:b>a"), [Allow(News), Allow(Keeper)]);
    assert_eq!(court.wait("b:a>b,password=q>r"), 9);
    // Absent, empty and former values are no news.
    court.play("a:b>a 20s");
    assert_eq!(court.play("b:a>b,other=x> 1s b:a>b,other=x>_ b:a>b,password=r>q"), [REFUSED; 3]);
    assert_eq!(court.play("b:a>c"), [Allow(News)]);
}

#[test]
fn news_that_was_let_through_may_be_tried_again() {
    let mut court = Court::holding("thresholds: {firstProbe: 5m}");
    assert_eq!(court.play("b:a>c =b:a>c =b:a>b"), [Allow(News), Allow(Retried), REFUSED]);
    // It lost its version to a write of another key, which went to another replica.
    assert_eq!(court.wait("b:a>c"), 9);
}

#[test]
fn a_named_keeper_makes_any_loop_one_that_repeats() {
    let mut court = Court::new("{thresholds: {firstProbe: 5m}, rules: [{keeper: 'ops:a'}]}");
    assert_eq!(court.until_refused(99, |n| format!("1s {}", with_news(n))), Some(24));
    assert_eq!(
        court.play("11s b:a>new b:a>b,labels.at=x>y b:a>b,annotations.at=x>y"),
        [REFUSED; 3]
    );
    assert_eq!(court.play("b:a>b,password=p>q"), [Allow(News)]);
}

#[test]
fn a_hold_covers_neither_another_object_nor_a_passer_by() {
    let mut court = Court::holding("");
    assert_eq!(court.play("c:a>b a:b>a c:a>b"), [Allow(NoFight), Allow(Keeper), Allow(PasserBy)]);
    assert_eq!(court.until_refused(8, |n| format!("@2 1s {}", repeating(n))), None);
}

#[test]
fn a_keeper_that_goes_on_without_its_rival_ends_the_hold() {
    let again = |court: &mut Court| court.until_refused(200, |n| format!("100ms {}", repeating(n)));
    let mut court = Court::holding("");
    court.play("a:a>x b:x>b");
    assert_eq!(again(&mut court), Some(0), "one rotation");

    let mut court = Court::holding("");
    court.play("a:a>x a:x>y b:y>b");
    assert_eq!(again(&mut court), None);
    let stance = court.stance(court.player.now);
    assert!(matches!(stance, Stance::Allowing { why: Some(KeeperGoesOn), .. }), "{stance:?}");
}

#[test]
fn a_hold_ends_when_a_probe_stands_and_shows_only_while_its_writer_tries() {
    let mut court = Court::holding("");
    let now = court.player.now;
    assert_eq!(court.stance(now + SECOND * 29), Stance::Refusing(Mode::Enforce, Ground::Hold));
    assert!(matches!(court.stance(now + SECOND * 30), Stance::Allowing { why: Some(Stopped), .. }));

    // A writer that pauses for a minute is expected back for longer, and still finds the hold.
    assert_eq!(court.play("60s b:a>b 1s a:b>a b:a>b"), [Probe, Allow(Keeper), REFUSED]);
    assert!(matches!(court.stance(court.player.now + MINUTE * 2), Stance::Refusing(..)));
    assert_eq!(court.play("3m b:a>b 31s a:b>a 1s b:a>b"), [Probe, Allow(NoFight), Allow(NoFight)]);
}

/// A fight over 60 objects, until it is held as wide. The side `a` is its keeper.
fn wide(round: fn(u32) -> String) -> (Court, Option<u64>) {
    let mut court = Court::new("");
    let seconds = court.until_refused(1200, |n| format!("@{} 90ms {}", n % 60, round(n / 60)));
    (court, seconds)
}

#[test]
fn a_wide_hold_covers_the_objects_that_have_fought_and_lets_all_news_pass() {
    let (mut court, seconds) = wide(|_| "b:a>b a:b>a".into());
    assert!(seconds.is_some_and(|seconds| (70..73).contains(&seconds)), "{seconds:?}");
    let outsider = court.play("@new 10ms a:b>a b:a>b a:b>a b:a>b");
    assert_eq!(outsider[1..], [Allow(NewToTheFight), Allow(Keeper), REFUSED]);
    let rotations = court.play("c:x>x b:a>b,password=p>q a:b>a b:a>b,password=q>r a:b>a b:a>b");
    assert_eq!([rotations[1], rotations[3], rotations[5]], [Allow(News), Allow(News), REFUSED]);
}

#[test]
fn a_wide_fight_is_not_refused_where_the_side_to_refuse_carries_news() {
    let (mut court, seconds) = wide(|n| format!("b:a>b{n} a:b{n}>a"));
    let stance = court.stance(court.player.now);
    assert!(
        matches!((seconds, stance), (None, Stance::Allowing { why: Some(SideHasNews), .. })),
        "{stance:?}"
    );
}

#[test]
fn a_limit_counts_each_object_or_each_account_and_shows_as_refusing() {
    for (limit, ground, expected) in [
        ("perObject: 1", Limit::PerObject(1.0), [false, true, false, false]),
        ("perAccount: 1", Limit::PerAccount(1.0), [false, true, true, false]),
    ] {
        let mut court = Court::new(&format!("rules: [{{writeLimit: {{{limit}}}}}]"));
        let rulings = court.play("10ms a:v>w a:w>x @2 a:j=v>w 1s a:j=w>x");
        assert_eq!(
            rulings.iter().map(|r| *r == Refuse(Ground::Limit(ground))).collect::<Vec<_>>(),
            expected
        );
        assert_eq!(court.detector.loops().iter().len(), 1);
        assert_eq!(
            court.stance(court.player.now),
            Stance::Refusing(Mode::Enforce, Ground::Limit(ground))
        );
    }
}

#[test]
fn a_field_that_is_idle_for_weeks_starts_clean_although_its_object_lives_on() {
    for days in [26, 30, 49] {
        let mut court = Court::holding("");
        court.play(&format!("1h {}", "c:j=x>x ".repeat(24 * days)));
        assert_eq!(court.play("100ms b:a>b a:b>a b:a>b"), [Allow(NoFight); 3]);
        assert_eq!(court.until_refused(40, |_| "a:b>a b:a>b".into()), None);
    }
}
