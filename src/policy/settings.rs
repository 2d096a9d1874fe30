//! A policy in force, and the settings that it gives a write.

use super::{
    file::{Error, File},
    rule::{Rule, WriteLimit},
    scalar::{Glob, Mode},
    thresholds::Thresholds,
};
use crate::write::{Content, Write, service_account};

/// The built-in rules, as a policy file.
pub const BUILTIN: &str = include_str!("builtin.yaml");

/// Five times the ConfigMaps and Secrets of a large cluster, in under 96 MiB.
const DEFAULT_CAPACITY: usize = 100_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    mode: Option<Mode>,
    pub capacity: usize,
    pub thresholds: Thresholds,
    /// The user's, then the built-in ones.
    rules: Vec<Rule>,
    pub own_rules: usize,
}

impl Default for Policy {
    fn default() -> Self {
        File::default().into()
    }
}

impl From<File> for Policy {
    fn from(file: File) -> Self {
        let builtin = File::parse(BUILTIN.as_bytes()).expect("the built-in rules are valid");
        let mut thresholds = Thresholds::default();
        file.thresholds.unwrap_or_default().apply(&mut thresholds);
        Self {
            mode: file.mode,
            capacity: file.capacity.map_or(DEFAULT_CAPACITY, |count| count.0 as usize),
            thresholds,
            own_rules: file.rules.as_ref().map_or(0, Vec::len),
            rules: file.rules.into_iter().chain(builtin.rules).flatten().collect(),
        }
    }
}

impl Policy {
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        File::parse(bytes).map(Self::from)
    }

    /// The JSON Schema of the file.
    pub fn schema() -> String {
        format!("{:#}\n", schemars::schema_for!(File).as_value())
    }

    /// Marks what is exempt in `write`, and gives its settings.
    pub fn apply<'p>(&'p self, write: &mut Write<'_>, ceiling: Mode) -> Settings<'p> {
        let user = write.writer.user();
        let rules: Vec<_> =
            self.rules.iter().filter(|rule| rule.matcher.matches(write, user)).collect();
        for change in &mut write.changes {
            let exempt = |rule: &Rule| rule.exempt.filter(|_| rule.matcher.covers(change.path()));
            change.is_exempt = first(&rules, exempt) == Some(true);
        }
        write.is_exempt = match write.changes.is_empty() {
            true => first(&rules, |rule| rule.exempt) == Some(true),
            false => write.guarded().next().is_none(),
        };
        let mut thresholds = self.thresholds;
        for overrides in rules.iter().rev().filter_map(|rule| rule.thresholds.as_ref()) {
            overrides.apply(&mut thresholds);
        }
        let limits = || rules.iter().filter_map(|rule| rule.write_limit);
        let is_other_kind = Content::of(write.object.resource) == Content::Json;
        Settings {
            policy: self,
            is_other_kind,
            exempt_alone: first(&rules, |rule| rule.exempt_alone) == Some(true),
            mode: first(&rules, |rule| rule.mode).or(self.mode).unwrap_or(ceiling).min(ceiling),
            refusable: service_account(user).is_some()
                || first(&rules, |rule| rule.refuse_users) == Some(true),
            require_keeper: is_other_kind
                || first(&rules, |rule| rule.require_keeper) == Some(true),
            refusal_code: first(&rules, |rule| rule.refusal_code).map_or(429, |code| code.0),
            limit: WriteLimit {
                per_object: limits().find_map(|limit| limit.per_object),
                per_account: limits().find_map(|limit| limit.per_account),
            },
            thresholds,
        }
    }
}

fn first<T>(rules: &[&Rule], setting: impl Fn(&Rule) -> Option<T>) -> Option<T> {
    rules.iter().find_map(|rule| setting(rule))
}

/// What the policy says about one write.
pub struct Settings<'p> {
    policy: &'p Policy,
    pub mode: Mode,
    /// It is no ConfigMap or Secret. A refusal could stall a rollout or a scaling, so it is never
    /// annotated, and is refused only once someone has named the keeper, but then at any rate.
    pub is_other_kind: bool,
    /// A writer that changes these fields by itself is in no loop.
    pub exempt_alone: bool,
    /// The writer is a service account, or a user that the policy treats as one.
    pub refusable: bool,
    pub require_keeper: bool,
    pub refusal_code: u16,
    pub limit: WriteLimit,
    pub thresholds: Thresholds,
}

impl<'p> Settings<'p> {
    pub fn annotates(&self) -> bool {
        self.mode != Mode::Audit && !self.is_other_kind
    }

    /// The keepers that rules name for a fight among `users`, best first. A rule that matches one
    /// side as its writer speaks for the whole fight.
    pub fn keepers<'s>(
        &'s self,
        write: &'s Write<'_>,
        users: impl Iterator<Item = &'s str> + Clone + 's,
    ) -> impl Iterator<Item = &'p Glob> + 's {
        self.policy.rules.iter().filter_map(move |rule| {
            let keeper = rule.keeper.as_ref()?;
            users.clone().any(|user| rule.matcher.matches(write, user)).then_some(keeper)
        })
    }
}
