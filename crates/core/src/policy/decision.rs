//! An operator's `keep` or `allow`, as a rule.
//!
//! Loops merge and split, so a decision is not attached to one. It has a *scope*, and applies to
//! each write in that scope, whichever loop the write is part of.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    glob::{FieldGlob, Glob},
    rule::Matcher,
};
use crate::{
    change::Write,
    text::{account, listed},
};

/// The writes that a decision covers. Each name is literal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Scope {
    pub objects: Vec<Objects>,
    /// A write must change one of these. Without any, every write is covered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
    /// User names. Without any, every writer is covered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub writers: Vec<String>,
}

/// Each of these names in each of these namespaces. A list that is left out stands for any.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Objects {
    pub resources: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
}

impl Scope {
    /// The part of it that is in `namespace`, if there is one.
    pub fn within(mut self, namespace: &str) -> Option<Self> {
        self.objects.retain(|objects| objects.may_be_in(namespace));
        for objects in &mut self.objects {
            objects.namespaces = vec![namespace.into()];
        }
        (!self.objects.is_empty()).then_some(self)
    }

    /// Matches its writes to `objects`. `None` if a resource's name is not valid.
    fn matcher(&self, objects: &Objects) -> Option<Matcher> {
        let globs = |names: &[String]| names.iter().map(|name| Glob::exactly(name)).collect();
        let resources = objects.resources.iter().map(|name| name.parse().ok());
        let mut matcher = Matcher::default();
        matcher.resource = resources.collect::<Option<_>>()?;
        matcher.namespace = globs(&objects.namespaces);
        matcher.name = globs(&objects.names);
        matcher.writer = globs(&self.writers);
        matcher.field = self.fields.iter().map(|path| FieldGlob::exactly(path)).collect();
        Some(matcher)
    }

    /// In words, as labels with their lines.
    pub fn describe(&self) -> [(&'static str, Vec<String>); 3] {
        let objects = self.objects.iter().map(|objects| {
            let resources = listed(&objects.resources);
            let names = listed_or(&objects.names, "of any name");
            match &objects.namespaces[..] {
                [only] if only.is_empty() => format!("{resources} {names}"),
                all => format!("{resources} {names} in {}", listed_or(all, "any namespace")),
            }
        });
        let writers: Vec<_> = self.writers.iter().map(|user| account(user).to_owned()).collect();
        [
            ("Objects", objects.collect()),
            ("Fields", vec![listed_or(&self.fields, "any")]),
            ("Writers", vec![listed_or(&writers, "any")]),
        ]
    }
}

impl Objects {
    fn may_be_in(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|name| name == namespace)
    }
}

fn listed_or(names: &[String], any: &str) -> String {
    if names.is_empty() { any.into() } else { listed(names) }
}

/// Who has named a keeper.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NamedBy {
    Operator,
    Policy,
}

/// A decision that is in force.
#[derive(Clone, Debug, PartialEq)]
pub struct DecisionRule {
    matchers: Vec<Matcher>,
    /// `None` if the decision is to allow the writes.
    pub(super) keeper: Option<Glob>,
}

impl DecisionRule {
    pub fn new(scope: &Scope, keeper: Option<Glob>) -> Self {
        let matchers = scope.objects.iter().filter_map(|objects| scope.matcher(objects));
        Self { matchers: matchers.collect(), keeper }
    }

    /// Whether it would cover `write` if `user` had sent it.
    pub(super) fn covers(&self, write: &Write<'_>, user: &str) -> bool {
        self.matchers.iter().any(|matcher| {
            matcher.matches(write, user, None) && matcher.is_for(write.object.resource)
        })
    }
}
