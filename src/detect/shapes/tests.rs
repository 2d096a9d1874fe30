//! Each threshold, just below and at its default.

use super::*;
use crate::time::SECOND;

fn undos(count: u32, in_a_minute: u32) -> Undos {
    Undos { count, in_a_minute, ..Undos::default() }
}

fn objects(some: u32, full: u32) -> Spread {
    Spread { some, full, ..Spread::default() }
}

#[test]
fn a_fight_is_reported_for_one_object_or_for_many() {
    let with_gaps = |undos| Undos { has_gaps: true, ..undos };
    for (undos, spread, expected) in [
        (undos(5, 5), objects(19, 0), false),
        (undos(6, 1), objects(1, 1), true),
        (undos(3, 1), objects(20, 0), true),
        (with_gaps(undos(6, 5)), objects(1, 1), true),
        (with_gaps(undos(11, 6)), objects(1, 1), false),
        (with_gaps(undos(12, 12)), objects(1, 1), true),
    ] {
        assert_eq!(
            is_fight(undos, spread, &Thresholds::default()),
            expected,
            "{undos:?} {spread:?}"
        );
    }
    let levels = [2, 3, 5, 6].map(|count| level(undos(count, 0), &Thresholds::default()));
    assert_eq!(levels, [Level::Touched, Level::Some, Level::Some, Level::Full]);
}

#[test]
fn a_self_fight_is_reported_when_it_is_quick_lasting_or_on_many_objects() {
    for (undos, spread, expected) in [
        (undos(29, 5), objects(500, 19), false),
        (undos(6, 6), objects(1, 1), true),
        (undos(30, 4), objects(1, 1), true),
        (undos(500, 3), objects(1, 1), false),
        (undos(6, 1), objects(20, 20), true),
    ] {
        assert_eq!(
            is_self_fight(undos, spread, &Thresholds::default()),
            expected,
            "{undos:?} {spread:?}"
        );
    }
}

#[test]
fn churn_and_no_ops_add_up_over_objects() {
    for (full, per_second, seconds, churn, no_op) in [
        (20, 3.0, 60, true, true),
        (20, 30.0, 59, false, false),
        (20, 2.6, 60, false, true),
        (19, 5.0, 60, false, true),
        (2, 6.0, 60, true, true),
        (2, 6.0, 59, false, false),
        (1, 6.0, 60, false, false),
        (50, 2.0, 60, false, true),
        (50, 1.7, 60, false, false),
    ] {
        let (in_a_minute, life) = ((per_second * 60.0) as u32, SECOND * seconds);
        let spread = Spread { in_a_minute, life, ..objects(full, full) };
        let thresholds = &Thresholds::default();
        assert_eq!(
            (is_churn(spread, thresholds), is_no_op(spread, thresholds)),
            (churn, no_op),
            "{spread:?}"
        );
    }
    assert_eq!([119, 120].map(|seconds| is_creating(SECOND * seconds)), [false, true]);
}

#[test]
fn a_fight_is_wide_by_its_objects_and_its_average_rate() {
    for (full, average, seconds, expected) in [
        (60, 5.0, 60, true),
        (59, 50.0, 600, false),
        (600, 4.9, 600, false),
        (600, 50.0, 59, false),
    ] {
        let spread =
            Spread { average, in_a_minute: 9999, life: SECOND * seconds, ..objects(600, full) };
        assert_eq!(is_wide(spread, &Thresholds::default()), expected, "{spread:?}");
    }
}

#[test]
fn a_loop_has_speed_only_once_it_has_lasted() {
    for (shape, in_a_minute, in_ten_seconds, millis, expected) in [
        (Shape::Fight, 400, 400, 9999, Speed::Slow),
        (Shape::Fight, 19, 19, 10_000, Speed::Slow),
        (Shape::Fight, 20, 3, 10_000, Speed::Steady),
        (Shape::Fight, 234, 39, 10_000, Speed::Steady),
        (Shape::Fight, 40, 40, 10_000, Speed::Fast),
        (Shape::SelfFight, 594, 99, 10_000, Speed::Steady),
        (Shape::SelfFight, 100, 100, 10_000, Speed::Fast),
    ] {
        let undos = Undos {
            in_ten_seconds,
            lasted: Duration::from_millis(millis),
            ..undos(500, in_a_minute)
        };
        assert_eq!(speed(shape, undos, &Thresholds::default()), expected, "{shape} {undos:?}");
    }
    let churn = [9, 10].map(|count| speed_of_churn(count, &Thresholds::default()));
    assert_eq!(churn, [Speed::Slow, Speed::Steady]);
}

#[test]
fn a_raised_threshold_for_holds_also_keeps_a_fight_from_being_paced() {
    let thresholds = Thresholds { fight_undos_per_minute: 1000, ..Thresholds::default() };
    let undos = Undos { in_ten_seconds: 100, lasted: MINUTE, ..undos(600, 600) };
    assert_eq!(speed(Shape::Fight, undos, &thresholds), Speed::Slow);
}
