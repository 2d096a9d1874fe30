//! What to paste in order to settle a loop, and the choice in a fight: which side's value to keep.

mod gitops;
mod rules;
#[cfg(test)]
mod tests;

pub use self::gitops::GitOps;
use super::{
    model::Loop,
    side::{Party, Side, Wrote},
};
use crate::{
    change::Path,
    enforce::Spared,
    text::{account, percent, shell},
};

/// The columns that a line to paste should fit in, under the indent that a terminal gives it.
const WIDTH: usize = 76;

pub struct Fix {
    pub title: String,
    /// YAML or a shell command, in which every name is quoted.
    pub text: String,
}

impl Fix {
    pub fn new(title: impl Into<String>, text: impl Into<String>) -> Self {
        Self { title: title.into(), text: text.into() }
    }
}

impl Loop {
    pub fn fixes(&self) -> Vec<Fix> {
        let mut fixes = self.gitops_fixes();
        fixes.extend(self.policy_fixes());
        fixes
    }

    /// The commands that decide on it. Each is a fix of its own, since they rule each other out.
    pub fn commands(&self) -> Vec<Fix> {
        let name = shell(&self.name);
        let mut commands = Vec::new();
        for (choice, keeper) in self.possible_keepers() {
            let command = format!("loopguard keep {name} {}", shell(account(&keeper)));
            commands.push(Fix::new(self.keeping(&choice), command));
        }
        if !commands.is_empty() {
            commands.push(Fix::new(
                "If it is meant to be, let it run",
                format!("loopguard allow {name}"),
            ));
        }
        commands
    }

    /// Each side of a fight with its name as a keeper, or none at all if one has no such name.
    fn possible_keepers(&self) -> Vec<(Choice<'_>, String)> {
        let named = self.choices().into_iter().map(|choice| {
            let name = keeper_name(&choice.party)?;
            Some((choice, name))
        });
        let all: Option<Vec<_>> = named.collect();
        all.filter(|all| self.has_sides() && all.len() > 1).unwrap_or_default()
    }

    /// What naming `choice` as the keeper does.
    fn keeping(&self, choice: &Choice<'_>) -> String {
        let mut text = format!("Keep {}. {}", self.party_name(&choice.party), choice.evidence());
        for rival in self.choices().iter().filter(|rival| rival.party != choice.party) {
            if rival.side.spared.is_some_and(|why| why != Spared::RequiresKeeper) {
                text +=
                    &format!(" The guard never refuses {}, so it goes on.", rival.party.short());
            }
        }
        text.trim_end_matches('.').into()
    }

    /// The fields that it is known by, and those that its writes change beside them.
    fn all_fields(&self) -> impl Iterator<Item = Path<'_>> {
        self.parsed_fields().chain(self.other_fields.iter().flatten().map(|name| Path::parse(name)))
    }
}

/// What a policy or `keep` calls a side. `None` where no one has authenticated it.
fn keeper_name(party: &Party) -> Option<String> {
    if party.user.is_empty() {
        return None;
    }
    Some(party.value.as_ref().or(party.pod.as_ref()).unwrap_or(&party.user).clone())
}

/// The lines of `key` with a list of `items`, which are YAML already, for a place `indent` deep.
/// An empty list has none.
fn list(key: &str, items: &[String], indent: usize) -> Vec<String> {
    let line = format!("{key}: [{}]", items.join(", "));
    match items {
        [] => Vec::new(),
        _ if indent + line.chars().count() <= WIDTH => vec![line],
        _ => std::iter::once(format!("{key}:"))
            .chain(items.iter().map(|i| format!("  - {i}")))
            .collect(),
    }
}

/// `lines` as one item of a list whose dashes are `indent` deep.
fn item(lines: &[String], indent: usize) -> String {
    format!("{:indent$}- {}", "", lines.join(&format!("\n{:indent$}  ", "")))
}

/// A side with fewer attempts may be a passer-by, such as a person who has tried to mend the value.
const MIN_ATTEMPTS: u64 = 3;

/// One side of a fight, as a candidate for keeping.
pub struct Choice<'a> {
    pub party: Party,
    pub side: &'a Side,
    /// The share of the time, from 0 to 1, for which its value is in place if nothing is rejected.
    pub share: Option<f64>,
    /// It is the only side that created or owns an object. Over several objects, each side may.
    is_the_owner: bool,
}

impl Loop {
    /// One choice for each side but passers-by, in the order of their names.
    pub fn choices(&self) -> Vec<Choice<'_>> {
        let grouping = self.grouping();
        let round: Option<u64> = self.rivals().map(|side| self.lifetime_ms(side)).sum();
        let owners = self.rivals().filter(|side| side.owns == Some(true)).count();
        let choices = self.rivals().map(|side| {
            let times = self.lifetime_ms(side).zip(round);
            Choice {
                party: side.party(grouping),
                side,
                share: times.map(|(lifetime, round)| lifetime as f64 / round as f64),
                is_the_owner: side.owns == Some(true) && owners == 1,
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
        if self.is_the_owner {
            text += " It created or owns the object.";
        }
        text
    }
}

#[test]
fn each_side_is_offered_with_its_evidence() {
    let mut found = crate::fixtures::fight(&["x:injector", "x:owner"]);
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
    found.sides[0].owns = Some(true);
    assert!(found.choices().iter().all(|choice| !choice.evidence().contains("owns")));
}
