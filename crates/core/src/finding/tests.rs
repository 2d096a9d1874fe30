use super::{notice::Notice, *};
use crate::{
    detect::Direction,
    fixtures::{fight, side},
    policy::NamedBy,
};

#[test]
fn other_writers_over_a_key_of_the_same_name_are_another_loop() {
    let (one, mut other) = (fight(&["x:a", "x:b"]), fight(&["x:a", "x:c"]));
    other.sample_objects[0].name = "another".into();
    assert!(!one.is_same_as(&other));
    assert_ne!(one.name, other.name);
}

#[test]
fn a_name_is_an_object_name_and_never_changes() {
    let mut found = fight(&["x:a", "x:b"]);
    assert_eq!(found.name, "fight-ca-crt-00cbce");
    for field in [
        "data.__",
        "data.É-é",
        "metadata.annotations.a.io/Very_Long.Key-Name-x",
        "metadata.finalizers",
    ] {
        found.fields = vec![field.into()];
        let name = found.natural_name();
        assert!(name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-'));
        assert!(!name.contains("--") && name.len() <= 40, "{name}");
    }
}

#[test]
fn a_warning_fits_and_still_says_what_to_do() {
    let found = fight(&[&"a".repeat(300), &"b".repeat(300)]);
    let mut notice = Notice {
        name: found.name.clone(),
        shape: found.shape,
        object: Sample { name: "n".repeat(253), ..found.sample_objects[0].clone() },
        field: Some("f\n".repeat(150)),
        writers: found.sides.iter().map(|side| side.party(Grouping::Account)).collect(),
        keeper: None,
        is_rate_limited: false,
        per_minute: 2400.0,
    };
    let warning = notice.warning(true);
    assert!(warning.len() <= 256 && !warning.contains('\n'));
    assert!(warning.ends_with(&format!("loopguard explain {}", found.name)), "{warning}");
    notice.is_rate_limited = true;
    let warning = notice.warning(true);
    assert!(warning.len() <= 256 && warning.ends_with(&keep_command(&found.name)), "{warning}");
}

#[test]
fn refusals_stay_with_the_side_that_had_them_when_another_keeper_is_named() {
    let mut found = fight(&["x:a", "x:b"]);
    found.sides.push(side("x:bystander", Direction::Both, 20));
    let mut name_keeper = |name: &str, refusals: [u64; 2]| {
        (found.sides[0].refusals, found.sides[1].refusals) = refusals.map(Some).into();
        found.keeper =
            Keeper::named(&name.parse().unwrap(), NamedBy::Operator, found.shape, &found.sides);
        (
            crate::text::listed(found.refused_rivals().iter().map(Party::short)),
            found.has_changed_keeper(),
        )
    };
    assert_eq!(name_keeper("x:a", [0, 133]), ("x:b".into(), false));
    assert_eq!(name_keeper("x:b", [2, 133]), ("x:a".into(), true));
}
