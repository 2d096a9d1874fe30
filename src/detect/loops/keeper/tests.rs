use super::{Basis::*, *};
use crate::detect::{loops::side::Profile, shapes::Shape};

/// `50` is a side that reacts in 50 ms. After the number, `~` makes that rough, `-` is a side that
/// removes the field, `+` one that puts news in it, `*` one with news elsewhere, and `?` a passer-by.
fn sides(text: &str) -> Sides {
    let profile = |(word, user): (&str, char)| Profile {
        user: format!("system:serviceaccount:ops:{user}"),
        manager: None,
        pods: vec![format!("{user}-pod")],
        conduct: Conduct {
            attempts: if word.contains('?') { 2 } else { 3 },
            carries_news: word.contains(['+', '*']),
            wrote: match () {
                () if word.contains('-') => Wrote::Absent,
                () if word.contains('+') => Wrote::New,
                () => Wrote::Same,
            },
            reaction: Some(Reaction {
                millis: word.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap(),
                is_rough: word.contains('~'),
            }),
            ..Conduct::default()
        },
    };
    let mut sides = Sides::new(Shape::Fight);
    sides.on_told(&text.split(' ').zip('a'..).map(profile).collect::<Vec<_>>());
    sides
}

/// The keeper's letter and basis, where the side `a` is sitting if it has a basis.
fn chosen(text: &str, sitting: Option<Basis>, is_wide: bool) -> (char, Basis) {
    let sides = sides(text);
    let sitting = sitting.map(|basis| Keeper::chosen(sides.iter().next().unwrap().id(), basis));
    let keeper = Keeper::choose(&sides, sitting, is_wide).unwrap();
    (sides.get(keeper.side).unwrap().user().chars().last().unwrap(), keeper.basis)
}

#[test]
fn the_quickest_side_keeps_and_a_tie_goes_to_the_present_value() {
    for (text, expected) in [
        ("1950 50-", ('b', StandsLongest)),
        ("1950- 1900", ('b', Present)),
        ("1950 1900", ('a', Tie)),
        ("550 400", ('a', Tie)),
        ("551 400", ('b', StandsLongest)),
        // A clear ratio counts however small the times are, if they are exact.
        ("50 5", ('b', StandsLongest)),
        ("18 5", ('b', StandsLongest)),
        ("17 5", ('a', Tie)),
        ("2 0", ('a', Tie)),
        ("500~ 5", ('a', Tie)),
        ("507~ 5", ('b', StandsLongest)),
        ("900 1000 5?", ('a', Tie)),
    ] {
        assert_eq!(chosen(text, None, false), expected, "{text}");
    }
    assert_eq!(Keeper::choose(&sides("50"), None, false), None);
}

#[test]
fn a_sitting_keeper_outlasts_a_stall_but_not_a_clear_lead() {
    for (text, basis, expected) in [
        ("165 10", Tie, 'a'),
        ("166 10", Tie, 'b'),
        ("1165~ 10", Tie, 'a'),
        ("1166~ 10", Tie, 'b'),
        ("60 10", StandsLongest, 'a'),
        ("120 10", StandsLongest, 'b'),
        ("600~ 10", StandsLongest, 'a'),
        // A name that has been withdrawn protects nothing.
        ("120 10", Policy, 'b'),
    ] {
        assert_eq!(chosen(text, Some(basis), false).0, expected, "{text} {basis:?}");
    }
}

#[test]
fn in_a_wide_hold_only_news_changes_the_keeper() {
    for (text, expected) in [
        ("900000 10", 'a'),
        ("10- 900000+", 'b'),
        ("10- 900000", 'a'),
        ("10- 900000*", 'a'),
        ("10- 900000+?", 'a'),
        ("10 900000+", 'a'),
        ("10-* 900000+", 'a'),
    ] {
        assert_eq!(chosen(text, Some(StandsLongest), true).0, expected, "{text}");
    }
    assert_eq!(chosen("10- 900000+", None, true), ('b', Present));
    assert_eq!(chosen("10- 900000+", None, false), ('a', StandsLongest));
}

#[test]
fn a_keeper_is_named_by_its_user_its_account_or_its_pod() {
    let sides = sides("10 10");
    let b = sides.iter().last().unwrap().id();
    for (name, expected) in [
        ("system:serviceaccount:ops:b", Some((b, true))),
        ("ops:b", Some((b, true))),
        ("b-*", Some((b, false))),
        ("b", None),
        ("A", None),
    ] {
        let keeper = Keeper::named(&name.parse().unwrap(), Operator, &sides);
        assert_eq!(keeper.map(|keeper| (keeper.side, keeper.is_whole_account)), expected, "{name}");
    }
}
