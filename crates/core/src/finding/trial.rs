//! Tries a policy on what a cluster has, before the policy is applied.

use std::collections::BTreeMap;

use super::{Keeper, Loop, Sample};
use crate::{
    change::{Keys, Request, Write, Writer},
    policy::{Glob, Labels, Mode, NamedBy, Policy, Rule},
    text::{account, listed},
};

/// What a cluster has.
pub struct Inventory {
    pub namespaces: BTreeMap<String, Labels>,
    /// The user names of its service accounts.
    pub accounts: Vec<String>,
    pub loops: Vec<Loop>,
    /// The `--mode` of its guard.
    pub ceiling: Mode,
}

/// What one rule matches. A list is `None` where the rule does not narrow it.
pub struct RuleMatches<'a> {
    pub namespaces: Option<Vec<&'a str>>,
    pub accounts: Option<Vec<&'a str>>,
    pub loops: Vec<&'a str>,
    /// A sentence for each name in it that matches nothing.
    pub warnings: Vec<String>,
}

impl Loop {
    /// A write by `writer` that changes the loop's fields in `object`, with made-up values.
    pub fn typical_write<'a>(&'a self, writer: Writer<'a>, object: &'a Sample) -> Write<'a> {
        let keys = Keys::default();
        let request = Request { writer, ..Request::update(object.object()) };
        let mut write = Write::bare(request, &keys, self.last_seen);
        for path in self.parsed_fields() {
            write.assume_change(path, ["a", "b"], &keys);
        }
        write
    }

    /// One for each side on each known object.
    fn typical_writes(&self) -> impl Iterator<Item = Write<'_>> {
        self.objects().known.into_iter().flat_map(|object| {
            self.sides.iter().map(|side| self.typical_write(side.writer(), object))
        })
    }
}

impl Inventory {
    /// One entry for each of the policy's own rules.
    pub fn matches(&self, policy: &Policy) -> Vec<RuleMatches<'_>> {
        policy.rules[..policy.own_rules].iter().map(|rule| self.matches_of(rule)).collect()
    }

    fn matches_of(&self, rule: &Rule) -> RuleMatches<'_> {
        let matcher = &rule.matcher;
        let is_matched = |write: Write<'_>| {
            let labels = self.namespaces.get(write.object.namespace);
            matcher.is_for(write.object.resource)
                && matcher.matches(&write, write.writer.user(), labels)
        };
        let loops: Vec<_> =
            self.loops.iter().filter(|found| found.typical_writes().any(is_matched)).collect();
        let namespaces = self
            .namespaces
            .iter()
            .filter(|(name, labels)| matcher.may_match_in(name, Some(labels)));
        let namespaces: Vec<_> = namespaces.map(|(name, _)| name.as_str()).collect();
        let accounts = self
            .accounts
            .iter()
            .filter(|user| matcher.writer.iter().any(|glob| glob.matches_writer(user)));

        let mut warnings = Vec::new();
        for glob in matcher.namespace.iter() {
            if !self.namespaces.keys().any(|name| glob.matches(name)) {
                warnings.push(format!("`{glob}` matches no namespace"));
            }
        }
        for glob in
            matcher.writer.iter().chain(&rule.keeper).filter(|glob| self.lacks_account(glob))
        {
            warnings.push(format!("`{glob}` matches no service account"));
        }
        for found in loops.iter().filter(|found| found.has_sides()) {
            if let Some(keeper) = &rule.keeper
                && Keeper::named(keeper, NamedBy::Policy, found.shape, &found.sides).is_none()
            {
                warnings.push(format!("the keeper `{keeper}` is no writer in {}", found.name));
            }
        }
        RuleMatches {
            namespaces: (namespaces.len() < self.namespaces.len()).then_some(namespaces),
            accounts: (!matcher.writer.is_empty())
                .then(|| accounts.map(|user| account(user)).collect()),
            loops: loops.into_iter().map(|found| found.name.as_str()).collect(),
            warnings,
        }
    }

    /// Whether `glob` has the form of a service account, and the cluster has none such. A cluster
    /// has no list of its other users.
    fn lacks_account(&self, glob: &Glob) -> bool {
        let text = glob.to_string();
        let is_account =
            account(&text).split(':').count() == 2 && !account(&text).starts_with("system:");
        is_account && !self.accounts.iter().any(|user| glob.matches_writer(user))
    }

    /// What `policy` would change for a loop, as the end of a sentence. `None` if nothing.
    pub fn change(&self, policy: &Policy, found: &Loop) -> Option<String> {
        let mut mode = None;
        let mut keeper = None;
        for mut write in found.typical_writes() {
            let labels = self.namespaces.get(write.object.namespace).cloned();
            let settings = policy.apply_in(labels, &mut write, self.ceiling);
            if write.is_exempt || (settings.exempt_alone && found.users().len() == 1) {
                continue;
            }
            mode = mode.max(Some(settings.mode));
            let mut names = settings.keepers(&write, found.users().into_iter());
            keeper = keeper.or_else(|| {
                names.find_map(|(name, by)| Keeper::named(name, by, found.shape, &found.sides))
            });
        }
        let Some(mode) = mode else { return Some("be exempt".into()) };
        let mut changes = Vec::new();
        if found.mode.as_deref() != Some(mode.name()) {
            changes.push(format!("be in {mode} mode"));
        }
        // An operator's decision goes before the policy.
        let is_decided = found.keeper.as_ref().is_some_and(|it| it.why == NamedBy::Operator);
        if keeper != found.keeper && !is_decided {
            changes.push(keeper.map_or("have no keeper".into(), |it| {
                format!("have {} as its keeper", it.party.short())
            }));
        }
        (!changes.is_empty()).then(|| listed(changes))
    }
}
