//! The policy file, and the settings that it gives a write.

mod checked;
mod decision;
mod file;
mod glob;
mod lint;
mod outline;
mod rule;
mod scalar;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, sync::Arc};

use derive_more::Display;
use smallvec::SmallVec;

pub use self::{
    checked::{Checked, PolicySource},
    decision::{DecisionRule, NamedBy, Objects, Scope},
    file::{Error, Truncation},
    glob::Glob,
    rule::{Labels, Namespaces, Rule, Thresholds, nothing_is_required},
    scalar::Mode,
};
use self::{file::File, rule::WriteLimit};
use crate::{
    change::{Content, Keys, Object, ObjectRef, Request, Subresource, Write, service_account},
    text::{clipped, printable},
    time::Time,
};

/// The built-in rules, as a policy file.
pub const BUILTIN: &str = include_str!("builtin.yaml");

/// Five times the ConfigMaps and Secrets of a large cluster, in about 100 MiB.
const DEFAULT_CAPACITY: usize = 100_000;

/// The resources of nearly every review. Which rules are for them is decided at load.
const USUAL_RESOURCES: [&str; 2] = ["configmaps", "secrets"];

/// Where a write's mode comes from.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub enum ModeSource {
    /// With words for the rule, such as `rule 2 (shop opts in)`.
    Rule(Arc<str>),
    /// The `mode` at the top of the policy.
    #[display("the policy's mode")]
    Policy,
    /// The `--mode` of `serve`, also where it lowers what the policy asks for.
    #[display("serve's --mode")]
    Ceiling,
    #[display("a pause")]
    Pause,
    /// The guard does not know what operators have decided.
    #[display("the WriteLoops being unreadable")]
    UnknownDecisions,
    /// The policy uses `namespaceLabels`, and those of the write's namespace are not known.
    #[display("the namespace's labels being unknown")]
    UnknownLabels,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    mode: Option<Mode>,
    pub capacity: usize,
    pub thresholds: Thresholds,
    /// The user's, then the built-in ones.
    pub(crate) rules: Vec<Rule>,
    pub own_rules: usize,
    /// What to call each rule where it sets the mode.
    sources: Vec<ModeSource>,
    /// For each usual resource, the places of the rules that are for it.
    usual_rules: [Vec<usize>; 2],
    /// For each rule, whether it matches every write of the resources that it is for.
    matches_whole_resources: Vec<bool>,
    label_keys: BTreeSet<String>,
    /// What operators have decided, the latest first. These come before the rules.
    pub decisions: Vec<DecisionRule>,
}

impl Default for Policy {
    fn default() -> Self {
        File::default().into()
    }
}

impl From<File> for Policy {
    fn from(file: File) -> Self {
        let builtin = File::read(BUILTIN).expect("the built-in rules are valid");
        let mut thresholds = Thresholds::default();
        file.thresholds.unwrap_or_default().apply(&mut thresholds);
        let own_rules = file.rules.as_ref().map_or(0, Vec::len);
        let rules: Vec<_> = file.rules.into_iter().chain(builtin.rules).flatten().collect();
        let source = |(at, rule): (usize, &Rule)| {
            let name = rule.name.as_deref().map(|name| clipped(&printable(name), 60).into_owned());
            ModeSource::Rule(Arc::from(match name {
                Some(name) if at >= own_rules => format!("the built-in rule {name}"),
                Some(name) => format!("rule {} ({name})", at + 1),
                None => format!("rule {}", at + 1),
            }))
        };
        let keys = rules.iter().flat_map(|rule| rule.matcher.namespace_label_keys());
        Self {
            mode: file.mode,
            capacity: file.capacity.map_or(DEFAULT_CAPACITY, |count| count.0 as usize),
            thresholds,
            own_rules,
            sources: rules.iter().enumerate().map(source).collect(),
            usual_rules: USUAL_RESOURCES.map(|resource| {
                (0..rules.len()).filter(|&at| rules[at].matcher.is_for(resource)).collect()
            }),
            matches_whole_resources: rules
                .iter()
                .map(|rule| rule.matcher.names_only_resources())
                .collect(),
            label_keys: keys.cloned().collect(),
            rules,
            decisions: Vec::new(),
        }
    }
}

impl Policy {
    /// The JSON Schema of the file.
    pub fn schema() -> String {
        format!("{:#}\n", schemars::schema_for!(File).as_value())
    }

    /// Has the built-in rule with this name exempt nothing.
    pub fn drop_exemption(&mut self, name: &str) {
        let mut built_in = self.rules[self.own_rules..].iter_mut();
        let rule = built_in.find(|rule| rule.name.as_deref() == Some(name));
        rule.expect("a built-in rule").exempt = None;
    }

    /// The keys of the namespace labels that its rules ask about.
    pub fn label_keys(&self) -> &BTreeSet<String> {
        &self.label_keys
    }

    /// Whether the first rule that gives this whole namespace a mode says `audit`.
    pub fn only_audits(&self, namespace: &str) -> bool {
        let mut rules = self.rules.iter().filter(|rule| rule.matcher.takes_in(namespace));
        rules.find_map(|rule| rule.mode) == Some(Mode::Audit)
    }

    /// The rules that are for `resource`, in their order, each with its place.
    fn rules_for<'p>(&'p self, resource: &str) -> impl Iterator<Item = (usize, &'p Rule)> {
        let usual = USUAL_RESOURCES.iter().position(|usual| *usual == resource);
        let (known, to_test) = match usual {
            Some(usual) => (&self.usual_rules[usual][..], 0..0),
            None => (&[][..], 0..self.rules.len()),
        };
        let tested = to_test.filter(move |&at| self.rules[at].matcher.is_for(resource));
        known.iter().copied().chain(tested).map(|at| (at, &self.rules[at]))
    }

    /// [`Self::apply_in`] a namespace whose labels are not known.
    pub fn apply<'p>(&'p self, write: &mut Write<'_>, ceiling: Mode) -> Settings<'p> {
        self.apply_in(None, write, ceiling)
    }

    pub fn exempts(&self, mut write: Write<'_>) -> bool {
        self.apply(&mut write, Mode::Audit);
        write.is_exempt
    }

    /// Whether every write of a resource is exempt, whoever sends it and whatever it holds.
    pub fn exempts_resource(&self, resource: &str) -> bool {
        let mut rules = self.rules_for(resource).take_while(|(_, rule)| rule.exempt != Some(false));
        rules.any(|(at, rule)| rule.exempt == Some(true) && self.matches_whole_resources[at])
    }

    /// Marks what is exempt in `write`, and gives its settings.
    pub fn apply_in<'p>(
        &'p self,
        namespace: Option<Labels>,
        write: &mut Write<'_>,
        ceiling: Mode,
    ) -> Settings<'p> {
        let user = write.writer.user();
        let mut rules = SmallVec::<[&Rule; 8]>::new();
        let mut asked = None;
        for (at, rule) in self.rules_for(write.object.resource) {
            if rule.matcher.matches(write, user, namespace.as_ref()) {
                rules.push(rule);
                asked = asked.or(rule.mode.map(|mode| (mode, &self.sources[at])));
            }
        }
        // The label that is not known yet may be the very one that spares this write.
        let is_in_doubt = namespace.is_none()
            && !self.label_keys.is_empty()
            && !write.object.namespace.is_empty();
        let (mode, mode_source) = match asked.or(self.mode.map(|mode| (mode, &ModeSource::Policy)))
        {
            _ if is_in_doubt && ceiling > Mode::Audit => (Mode::Audit, &ModeSource::UnknownLabels),
            Some((mode, source)) if mode <= ceiling => (mode, source),
            _ => (ceiling, &ModeSource::Ceiling),
        };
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
            namespace,
            is_other_kind,
            exempt_alone: first(&rules, |rule| rule.exempt_alone) == Some(true),
            mode,
            mode_source,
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
    namespace: Option<Labels>,
    pub mode: Mode,
    pub mode_source: &'p ModeSource,
    /// It is no ConfigMap or Secret. A rejection could stall a rollout or a scaling, so it is never
    /// annotated, and is rejected only once someone has named the keeper, but then at any rate.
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
    /// The same settings in audit mode, because of `source`.
    pub fn audited(self, source: &'p ModeSource) -> Self {
        Self { mode: Mode::Audit, mode_source: source, ..self }
    }

    pub fn annotates(&self) -> bool {
        self.mode != Mode::Audit && !self.is_other_kind
    }

    /// Whether the latest decision that covers `write` is to allow it.
    pub fn is_allowed(&self, write: &Write<'_>) -> bool {
        let mut decisions = self.policy.decisions.iter();
        let latest = decisions.find(|decision| decision.covers(write, write.writer.user()));
        latest.is_some_and(|decision| decision.keeper.is_none())
    }

    /// The keepers that decisions and rules name for a fight among `users`, best first. One that
    /// matches any side as its writer speaks for the whole fight.
    pub fn keepers<'s>(
        &'s self,
        write: &'s Write<'_>,
        users: impl Iterator<Item = &'s str> + Clone + 's,
    ) -> impl Iterator<Item = (&'p Glob, NamedBy)> + 's {
        let decided_users = users.clone();
        let by_operators = self.policy.decisions.iter().filter_map(move |decision| {
            let keeper = decision.keeper.as_ref()?;
            let applies = decided_users.clone().any(|user| decision.covers(write, user));
            applies.then_some((keeper, NamedBy::Operator))
        });
        let by_rules = self.policy.rules_for(write.object.resource).filter_map(move |(_, rule)| {
            let keeper = rule.keeper.as_ref()?;
            let matches = |user| rule.matcher.matches(write, user, self.namespace.as_ref());
            users.clone().any(matches).then_some((keeper, NamedBy::Policy))
        });
        by_operators.chain(by_rules)
    }
}

/// Whether the built-in rules take a stored object for a leader lock.
pub fn is_lock(resource: &str, json: &str) -> bool {
    let Some(stored) = Object::parse(json, resource, Subresource::Object) else { return false };
    let request = Request::update(ObjectRef::named(resource, stored.namespace(), stored.name()));
    let write = Write::of_objects(request, [Some(&stored); 2], &Keys::default(), Time::default());
    let rules = File::read(BUILTIN).expect("the built-in rules are valid").rules;
    let mut locks = rules.iter().flatten().take_while(|rule| rule.exempt == Some(true));
    locks.any(|rule| rule.matcher.is_for(resource) && rule.matcher.matches(&write, "", None))
}
