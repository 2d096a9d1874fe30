//! Each example is a script of writes (see `change::script`), and what is made of the last one.

use super::{Attempt::*, Meaning::*, *};
use crate::{change::script::Player, time::MINUTE};

fn last(script: &str) -> Reading {
    let (mut player, mut last_moves, gap) = (Player::default(), LastMoves::default(), MINUTE * 20);
    let mut history = History::new(player.now);
    let mut readings = player.play(script, |write| {
        let readings = history.read(&write, &last_moves, gap);
        readings
            .iter()
            .for_each(|one| history.replace(one.let_through(&write, 0, &mut last_moves)));
        history.follow_new_fields(&write, &mut last_moves, gap);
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

#[track_caller]
fn means(table: &[(&str, Meaning)]) {
    check(|reading| reading.meaning, table);
}

#[test]
fn an_undo_restores_a_value() {
    means(&[
        ("a:x>y b:y>x", Undo),
        ("a:>y b:y>", Undo),
        ("a:>y b:y>_ a:>y", Undo),
        ("a:x>y b:y>z c:z>x", Undo),
        ("a:x>y a:y>x", SelfUndo),
        ("a:x>y b:y>z", Plain),
    ]);
}

#[test]
fn an_undo_takes_back_a_field_that_its_account_has_written() {
    means(&[
        ("a:v>w b:w>x a:x>y", Undo),
        ("a/p:v>w b:w>x a/q:x>y", Undo),
        ("a:>x b:x> a:>y", Undo),
        ("a:>x a:x> a:>y", SelfUndo),
        ("a:v>w b:w>x c:x>y", Plain),
        ("a:>x b:x> c:>y", Plain),
    ]);
}

#[test]
fn a_pod_undoes_another_of_its_account_only_by_repeating_itself() {
    means(&[
        ("a/p:x>y a/q:y>x a/p:x>y", Undo),
        ("a/p:>x a/q:x> a/p:>y", Undo),
        // A rollout, and a heartbeat that two pods share.
        ("a/p:x>y a/q:y>x", MovesOn),
        ("a/p:v>w a/q:w>x a/p:x>y", MovesOn),
    ]);
}

#[test]
fn a_write_that_was_not_seen_is_a_break() {
    let fight = "a:x>y b:y>x ".repeat(9);
    means(&[(&format!("{fight} a:z>y"), Plain), (&format!("{fight} a:z>y b:y>x"), Plain)]);
    check(|reading| reading.track.undos.count, &[(&fight, 16), (&format!("{fight} a:z>y"), 0)]);
}

#[test]
fn a_counter_rises() {
    means(&[
        ("a:1>2 b:2>3 a:3>4", Rise),
        ("a:4>3 b:3>2 a:2>1", Undo),
        ("a:1>2 a:2>3", MovesOn),
        ("a:3>1 b:1>3", Undo),
        // The second try may only have lost a race.
        ("a:1>2 b:2>3 a:3>4 a:3>4", Rise),
    ]);
}

#[test]
fn writers_who_often_move_on_shake_hands_and_one_who_seldom_does_still_fights() {
    let (round, doubled) = ("a:>k b:k> ", "a:>j a:j>k b:k> ");
    means(&[
        ("a:x>y a:y>z", MovesOn),
        ("a:z>x b:x>y b:y>z", MovesOn),
        ("a:z>x b:x>y b:y>z a:z>x", Plain),
        (&[round, doubled].concat().repeat(9), Plain),
        (&(round.repeat(9) + doubled).repeat(3), Undo),
        // A writer that had the field to itself has shaken hands with nobody.
        ("a:v>w a:w>x a:x>y b:y>x", Undo),
    ]);
}

#[test]
fn only_the_next_write_shows_which_try_was_stored() {
    check(
        |reading| (reading.attempt, reading.meaning),
        &[
            ("a:x>y b:y>z", (First, Plain)),
            ("a:x>y =b:x>z", (Contends, Plain)),
            ("a:x>y =b:x>z c:y>x", (First, Undo)),
            ("a:x>y =b:x>z c:z>x", (First, Undo)),
            ("a:x>y =b:x>z c:z>y", (First, Plain)),
            ("a:x>y =b:j=v>w a:x>y", (Again, Plain)),
        ],
    );
}

#[test]
fn a_writer_that_reorders_its_value_undoes_itself() {
    means(&[("a:x+y+z>y+x+z a:y+x+z>z+y+x", SelfUndo), ("a:x+y+z>y+x+z a:y+x+z>z+y+w", MovesOn)]);
}

#[test]
fn a_number_that_wanders_is_a_measurement_and_one_that_goes_round_is_a_loop() {
    means(&[
        ("a:2>3 a:3>2 a:2>1 a:1>2 a:2>3", MovesOn),
        ("a:1>2 a:2>3 a:3>1 a:1>2 a:2>3", SelfUndo),
        ("a:1>2 a:2>1 a:1>2", SelfUndo),
    ]);
}

#[test]
fn each_of_dozens_of_pods_is_known_when_it_comes_back() {
    let round: String = (1..=50).map(|n| format!("a/p{n}:v{}>v{} ", n - 1, n % 50)).collect();
    let pods = |script| last(script).meaning;
    assert_eq!(pods(&round), MovesOn);
    let third = last(&round.repeat(3));
    assert_eq!((third.meaning, third.is_new), (Undo, false));
}

#[test]
fn a_writer_that_takes_its_own_item_out_of_a_list_moves_on() {
    let added = "a:finalizers=>x b:finalizers=x>x+y";
    means(&[
        (&format!("{added} a:finalizers=x+y>y"), MovesOn),
        (&format!("{added} c:finalizers=x+y>x"), Undo),
    ]);
}

#[test]
fn a_value_is_new_if_the_field_is_not_known_to_have_had_it() {
    check(
        |reading| reading.is_new,
        &[
            ("a:x>y b:y>z", true),
            ("a:x>y b:y>x", false),
            ("a:x>y b:y>", false),
            ("a:x>y b:y>_", false),
            ("a:x>y b:y>z a:z>y", false),
            // Nothing has shown that the first was stored.
            ("a:x>y a:x>y", true),
        ],
    );
}
