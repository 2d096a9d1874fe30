//! The choice that a person has in a fight: which side's value to keep.
//!
//! loopguard cannot know which value is right. It offers every side, with the evidence about each.

use super::{
    model::Loop,
    side::{Party, Side, Wrote},
};

/// A side with fewer attempts may be a passer-by, such as a person who has tried to mend the value.
const MIN_ATTEMPTS: u64 = 3;

/// One side of a fight, as a candidate for keeping.
pub struct Choice<'a> {
    pub party: Party,
    pub side: &'a Side,
    /// The share of the time, from 0 to 1, for which its value is in place if nothing is rejected.
    pub share: Option<f64>,
}

impl Loop {
    /// One choice for each side but passers-by, in the order of their names.
    pub fn choices(&self) -> Vec<Choice<'_>> {
        let grouping = self.grouping();
        let round: Option<u64> = self.rivals().map(|side| self.lifetime_ms(side)).sum();
        let choices = self.rivals().map(|side| {
            let times = self.lifetime_ms(side).zip(round);
            Choice {
                party: side.party(grouping),
                side,
                share: times.map(|(lifetime, round)| lifetime as f64 / round as f64),
            }
        });
        choices.collect()
    }

    fn rivals(&self) -> impl Iterator<Item = &Side> {
        let is_regular = |side: &&Side| side.attempts >= MIN_ATTEMPTS;
        let has_regulars = self.sides.iter().filter(is_regular).count() > 1;
        self.sides.iter().filter(move |side| is_regular(side) || !has_regulars)
    }

    /// How long the value of `side` stays until the quickest of the others tries to undo it.
    fn lifetime_ms(&self, side: &Side) -> Option<u64> {
        let others = self.rivals().filter(|other| !std::ptr::eq(*other, side));
        let quickest = others.filter_map(|other| other.reaction_ms).min()?;
        Some(quickest.max(1))
    }
}

impl Choice<'_> {
    /// What keeping this side leaves in place, as full sentences.
    pub fn evidence(&self) -> String {
        let mut text = String::from(match self.side.wrote {
            Wrote::Absent => "It leaves the field empty or missing",
            Wrote::Same => "It leaves one fixed value",
            Wrote::New => "It leaves a new value each time",
        });
        if let Some(share) = self.share {
            text += &format!(", in place {} of the time", percent(share));
        }
        text.push('.');
        if self.side.owns == Some(true) {
            text += " It created or owns the object.";
        }
        text
    }
}

fn percent(share: f64) -> String {
    match (share * 100.0).round() {
        ..1.0 => "under 1%".into(),
        100.0.. => "over 99%".into(),
        percent => format!("{percent}%"),
    }
}

#[test]
fn each_side_is_offered_with_its_evidence() {
    let mut found = super::tests::fight(&["x:injector", "x:owner"]);
    found.sides[0].reaction_ms = Some(50);
    found.sides[1].reaction_ms = Some(1200);
    found.sides[1].wrote = Wrote::Absent;
    found.sides[1].owns = Some(true);
    found.sides.push(Side { user: "admin".into(), attempts: 1, ..Side::default() });
    let evidence: Vec<_> = found.choices().iter().map(Choice::evidence).collect();
    let expected = [
        "It leaves one fixed value, in place 96% of the time.",
        "It leaves the field empty or missing, in place 4% of the time. \
         It created or owns the object.",
    ];
    assert_eq!(evidence, expected);
}
