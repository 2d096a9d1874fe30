//! Each row is a script of writes (see `write::script`), and what is made of the last one.

use super::{Meaning::*, Pattern::*, Reason::*, Sequence::*, *};
use crate::{detect::history::History, policy::Thresholds, write::script::Player};

fn last(script: &str) -> Reading {
    let (mut player, thresholds) = (Player::default(), Thresholds::default());
    let mut history = History::new(player.now);
    let mut readings = player.play(script, |write| {
        let readings = history.read(&write, &thresholds);
        history.on_let_through(&write, &readings, &thresholds);
        readings.into_iter().next()
    });
    readings.pop().flatten().expect("the last write changes a field that is followed")
}

#[track_caller]
fn check<T: PartialEq + std::fmt::Debug>(part: fn(Reading) -> T, table: &[(&str, T)]) {
    for (script, expected) in table {
        assert_eq!(part(last(script)), *expected, "{script}");
    }
}

#[test]
fn an_undo_restores_a_value() {
    check(
        |reading| reading.meaning,
        &[
            ("a:x>y b:y>x", Undo(RestoresValue)),
            ("a:>y b:y>", Undo(RestoresValue)),
            ("a:x>y b:y>z c:z>x", Undo(RestoresValue)),
            ("a:x>y a:y>x", Undo(RestoresValue)),
            ("a:x>y a:x>y", Undo(RestoresValue)),
            ("a/p:x>y a/q:y>x a/p:x>y", Undo(RestoresValue)),
            ("a:x>y b:y>z", Plain),
            // A new pod's first write is a rollout.
            ("a/p:x>y a/q:y>x", Plain),
        ],
    );
}

#[test]
fn an_undo_adds_a_field_again() {
    check(
        |reading| reading.meaning,
        &[
            ("a:>x b:x> a:>y", Undo(AddsAgain)),
            ("a:>x a:x> a:>y", Undo(AddsAgain)),
            ("a:>x b:x> c:>y", Plain),
        ],
    );
}

#[test]
fn an_undo_retaliates() {
    check(
        |reading| reading.meaning,
        &[
            ("a:v>w b:w>x a:x>y", Undo(Retaliates)),
            ("a:v>w b:w>x c:x>y", Plain),
            ("a/p:v>w a/q:w>x a/p:x>y", Plain),
        ],
    );
}

#[test]
fn a_missed_write_is_answered_only_in_a_known_fight() {
    let fight = "a:a>b b:b>c a:c>d b:d>e a:e>f b:f>g a:g>h b:h>i";
    check(
        |reading| reading.meaning,
        &[
            (&format!("{fight} a:y>z"), Undo(AnswersUnseenWrite)),
            ("a:a>b b:b>c a:c>d b:d>e a:y>z", Plain),
            ("a:v>w a:x>y", Plain),
        ],
    );
}

#[test]
fn a_counter_rises() {
    check(
        |reading| reading.meaning,
        &[
            ("a:1>2 b:2>3 a:3>4", Rise),
            ("a:4>3 b:3>2 a:2>1", Undo(Retaliates)),
            ("a:1>2 a:2>3", MovesOn),
            // A counter never returns. One try that is repeated may only have lost a race.
            ("a:3>1 b:1>3", Undo(RestoresValue)),
            ("b:1>3 b:1>3", Rise),
            ("b:1>3 b:1>3 b:1>3", Undo(RestoresValue)),
        ],
    );
}

#[test]
fn a_writer_that_moves_on_is_in_no_fight() {
    check(
        |reading| (reading.meaning, reading.pattern),
        &[
            ("a:x>y a:y>z", (MovesOn, SelfFight)),
            ("a:z>x b:x>y b:y>z", (MovesOn, Handshake)),
            ("a:z>x b:x>y b:y>z a:z>x", (Plain, Handshake)),
            // The other writer's moves go to another replica.
            ("b:x>y b:y>z b:x>y", (MovesOn, Handshake)),
            ("a:x>y b:y>x a:x>y", (Undo(RestoresValue), Fight)),
        ],
    );
    let stray = format!("a:z>x a:x>y {}", "b:y>x a:x>y ".repeat(5));
    assert_eq!(last(&stray).pattern, Fight, "one step is soon forgotten");
}

#[test]
fn a_change_follows_retries_or_comes_after_a_gap() {
    check(
        |reading| reading.sequence,
        &[
            ("a:x>y b:y>z", Next),
            ("a:x>y =b:x>z", Retry),
            ("a:x>y =b:x>z c:y>w", Next),
            ("a:x>y =b:j=v>w a:x>y", Retry),
            ("a:x>y b:j=v>w a:x>y", AfterGap),
            ("a:x>y b:w>z", AfterGap),
        ],
    );
}

#[test]
fn rivals_are_those_whose_moves_a_change_goes_against() {
    check(
        |reading| reading.rivals.len(),
        &[
            ("a:x>y b:y>x", 1),
            ("a:x>y b:y>z c:z>x", 2),
            ("a/p:x>y a/q:y>x", 1),
            ("a:x>y a:y>x", 0),
            ("a:x>y b:v>w", 0),
        ],
    );
}

#[test]
fn a_writer_that_reorders_its_value_undoes_itself() {
    check(
        |reading| reading.meaning,
        &[
            ("a:x+y+z>y+x+z a:y+x+z>z+y+x", Undo(Reorders)),
            ("a:x+y+z>y+x+z a:y+x+z>z+y+w", MovesOn),
        ],
    );
}

#[test]
fn in_a_crowd_any_overwrite_is_an_undo() {
    let round = |names: &str| {
        let turns = names.chars().cycle().skip(names.len() - 1).zip(names.chars());
        turns.map(|(before, name)| format!("{name}:{before}>{name} ")).collect::<String>().repeat(3)
    };
    check(
        |reading| reading.meaning,
        &[
            (&format!("{} z:g>z", round("abcdefg")), Undo(JoinsCrowd)),
            (&format!("{} z:f>z", round("abcdef")), Plain),
        ],
    );
}

#[test]
fn a_writer_that_takes_its_own_item_out_of_a_list_moves_on() {
    let added = "a:finalizers=>x b:finalizers=x>x+y";
    check(
        |reading| (reading.meaning, reading.pattern),
        &[
            (&format!("{added} a:finalizers=x+y>y"), (MovesOn, Handshake)),
            (&format!("{added} c:finalizers=x+y>x"), (Undo(RestoresValue), Fight)),
        ],
    );
}

#[test]
fn news_is_a_value_that_the_field_is_not_known_to_have_had() {
    check(
        |reading| reading.is_news,
        &[
            ("a:x>y b:y>z", true),
            ("a:x>y b:y>x", false),
            ("a:x>y b:y>", false),
            ("a:x>y b:y>_", false),
            ("a:x>y b:y>z a:z>y", false),
            // Nothing has shown yet that the first was stored.
            ("a:x>y a:x>y", true),
            ("a:x>y =a:x>y a:x>y", true),
            ("a:x>y a:x>y a:x>y", false),
        ],
    );
}
