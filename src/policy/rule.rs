//! One rule: which writes it is for, and what it sets.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    scalar::{Code, FieldGlob, Glob, Mode, Patterns, Rate},
    thresholds::Overrides,
};
use crate::write::{Path, ResourcePattern, Section, Write};

/// For each setting, the first matching rule that has it wins.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Rule {
    /// For people.
    pub name: Option<String>,
    /// Without it, the rule is for every write.
    #[serde(default, rename = "match")]
    #[schemars(!default)]
    pub matcher: Matcher,
    /// Never above the --mode of serve.
    pub mode: Option<Mode>,
    /// Never report, annotate or refuse. With match.field, only those fields are exempt.
    pub exempt: Option<bool>,
    /// Report no self-fight and no churn of these writes. A fight between writers still is.
    pub exempt_alone: Option<bool>,
    /// The writer, or its pod, that is never refused in a fight.
    pub keeper: Option<Glob>,
    /// Refuse these writes only in a fight whose keeper someone has named.
    pub require_keeper: Option<bool>,
    /// Let these writes be refused although their writer is not a service account.
    pub refuse_users: Option<bool>,
    /// The HTTP status of a refusal.
    pub refusal_code: Option<Code>,
    pub write_limit: Option<WriteLimit>,
    pub thresholds: Option<Overrides>,
}

impl Rule {
    /// Whether it lets a client's own choice of field manager do more than spare that client.
    pub fn trusts_field_manager(&self) -> bool {
        let spares = Self {
            name: self.name.clone(),
            matcher: self.matcher.clone(),
            mode: self.mode.filter(|mode| *mode == Mode::Audit),
            exempt: self.exempt.filter(|exempt| *exempt),
            exempt_alone: self.exempt_alone.filter(|exempt| *exempt),
            require_keeper: self.require_keeper.filter(|requires| *requires),
            ..Self::default()
        };
        !self.matcher.field_manager.is_empty() && *self != spares
    }
}

/// Updates a second that each replica lets through, loop or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct WriteLimit {
    /// On each object.
    pub per_object: Option<Rate>,
    /// By each service account, over all objects. Its refusal carries Retry-After.
    pub per_account: Option<Rate>,
}

impl WriteLimit {
    /// The limit on each object, and the one on each account.
    pub fn rates(self) -> [Option<f64>; 2] {
        [self.per_object, self.per_account].map(|rate| rate.map(|rate| rate.0))
    }
}

/// Every key that is given must match. In a list, any pattern may.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(!default)]
pub struct Matcher {
    namespace: Patterns<Glob>,
    name: Patterns<Glob>,
    resource: Patterns<ResourcePattern>,
    /// The user name, such as system:serviceaccount:NAMESPACE:NAME.
    writer: Patterns<Glob>,
    /// The field manager that the request names. A client chooses it, so it may only spare a write.
    field_manager: Patterns<Glob>,
    /// Labels that the object has, before or after the write.
    labels: BTreeMap<String, Glob>,
    /// A field that the write changes, such as data.ca.crt or metadata.annotations.example.com/*.
    field: Patterns<FieldGlob>,
    /// Fields of which the write changes some, and beside which it changes none.
    only_fields: Patterns<FieldGlob>,
    /// Fields that the object has, before or after the write. Here every pattern must match.
    has_fields: Patterns<FieldGlob>,
}

impl Matcher {
    /// Whether `write` would match if `user` had sent it.
    pub fn matches(&self, write: &Write<'_>, user: &str) -> bool {
        let any = |globs: &[Glob], text| globs.is_empty() || globs.iter().any(|g| g.matches(text));
        let object = &write.object;
        any(&self.namespace, object.namespace)
            && any(&self.name, object.name)
            && any(&self.writer, user)
            && (self.field_manager.is_empty()
                || write.writer.manager().is_some_and(|name| any(&self.field_manager, name)))
            && (self.resource.is_empty()
                || self.resource.iter().any(|pattern| pattern.matches(object.resource)))
            && self.labels.iter().all(|(key, glob)| {
                write.outlines().any(|outline| outline.label(key).is_some_and(|v| glob.matches(v)))
            })
            && self.has_fields.iter().all(|glob| has_field(write, glob))
            && (!self.names_fields() || write.paths().any(|path| self.covers(path)))
            && (self.only_fields.is_empty() || changes_only(write, &self.only_fields))
    }

    pub fn names_fields(&self) -> bool {
        !self.field.is_empty()
    }

    pub fn covers(&self, path: Path<'_>) -> bool {
        !self.names_fields() || self.field.iter().any(|glob| glob.matches(path))
    }
}

fn has_field(write: &Write<'_>, glob: &FieldGlob) -> bool {
    let sections = glob.section.as_ref().map_or(&Section::NAMED[..], std::slice::from_ref);
    write.outlines().any(|outline| {
        sections.iter().any(|section| outline.has_field(*section, &|path| glob.matches(path)))
    })
}

fn changes_only(write: &Write<'_>, globs: &[FieldGlob]) -> bool {
    !write.changes.is_empty() && write.paths().all(|path| globs.iter().any(|g| g.matches(path)))
}
