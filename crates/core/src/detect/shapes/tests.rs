//! Each threshold, just below and at its default.

use super::*;
use crate::time::SECOND;

fn objects(some: u32, full: u32) -> Spread {
    Spread { some, full, ..Spread::default() }
}

#[test]
fn a_fight_is_reported_for_one_object_or_for_many() {
    for (undos, spread, expected) in
        [(5, objects(19, 0), false), (6, objects(1, 1), true), (3, objects(20, 0), true)]
    {
        assert_eq!(
            is_fight(undos, spread, &Thresholds::default()),
            expected,
            "{undos:?} {spread:?}"
        );
    }
    let levels = [2, 3, 5, 6].map(|count| level(count, &Thresholds::default()));
    assert_eq!(levels, [Level::Touched, Level::Some, Level::Some, Level::Full]);
}

#[test]
fn a_self_fight_is_reported_when_it_is_quick_lasting_or_on_many_objects() {
    for (undos, in_a_minute, spread, expected) in [
        (29, 5, objects(500, 19), false),
        (6, 6, objects(1, 1), true),
        (30, 4, objects(1, 1), true),
        (500, 3, objects(1, 1), false),
        (6, 1, objects(20, 20), true),
    ] {
        assert_eq!(
            is_self_fight(undos, in_a_minute, spread, &Thresholds::default()),
            expected,
            "{undos:?} {spread:?}"
        );
    }
}

#[test]
fn churn_adds_up_over_objects() {
    for (full, per_second, seconds, expected) in [
        (20, 3.0, 60, true),
        (20, 30.0, 59, false),
        (20, 2.6, 60, false),
        (19, 5.0, 60, false),
        (2, 6.0, 60, true),
        (2, 6.0, 59, false),
        (1, 6.0, 60, false),
    ] {
        let (in_a_minute, life) = ((per_second * 60.0) as u32, SECOND * seconds);
        let spread = Spread { in_a_minute, life, ..objects(full, full) };
        assert_eq!(is_churn(spread, &Thresholds::default()), expected, "{spread:?}");
    }
    assert_eq!([119, 120].map(|seconds| is_creating(SECOND * seconds)), [false, true]);
}

#[test]
fn no_ops_must_have_kept_coming_at_whatever_rate() {
    for (writes, seconds, expected) in
        [(30, 10, true), (30, 36_000, true), (29, 600, false), (900, 9, false)]
    {
        let spread = Spread { writes, life: SECOND * seconds, ..Spread::default() };
        assert_eq!(is_no_op(spread), expected, "{spread:?}");
    }
}
