//! What to paste in order to settle a loop.

mod gitops;
mod rules;
#[cfg(test)]
mod tests;

pub use self::gitops::GitOps;
use super::{choice::Choice, model::Loop, side::Party};
use crate::{
    detect::Spared,
    text::{account, shell},
    write::Path,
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
            if rival.side.shield.is_some_and(|shield| shield != Spared::RequiresKeeper) {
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

/// Sorted, and each once.
fn distinct<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    items.into_iter().collect::<std::collections::BTreeSet<_>>().into_iter().collect()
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
