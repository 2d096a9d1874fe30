//! One rule: which writes it is for, and what it sets. That includes the thresholds at which a
//! pattern is reported or rejected.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use schemars::{JsonSchema, Schema};
use serde::Deserialize;

use super::{
    glob::{FieldGlob, Glob, Patterns},
    scalar::{Code, Count, Flag, Mode, Rate, Span, Text},
};
use crate::{
    change::{Path, ResourcePattern, Section, Write},
    time::{MINUTE, TEN_SECONDS},
};

/// For each setting, the first matching rule that has it wins.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(transform = nothing_is_required)]
pub struct Rule {
    /// For people.
    #[schemars(with = "Option<Text>")]
    pub name: Option<String>,
    /// Without it, the rule is for every write.
    #[serde(default, rename = "match")]
    #[schemars(!default)]
    pub matcher: Matcher,
    /// Never above the --mode of serve.
    pub mode: Option<Mode>,
    /// Never report, annotate or reject. With match.field, only those fields are exempt.
    #[schemars(with = "Option<Flag>")]
    pub exempt: Option<bool>,
    /// Report no self-fight and no churn of these writes. A fight between writers still is.
    #[schemars(with = "Option<Flag>")]
    pub exempt_alone: Option<bool>,
    /// The writer, or its pod, that wins a fight. Its rivals are rejected at any rate.
    pub keeper: Option<Glob>,
    /// Reject these writes only in a fight whose keeper someone has named.
    #[schemars(with = "Option<Flag>")]
    pub require_keeper: Option<bool>,
    /// Let these writes be rejected although their writer is not a service account.
    #[schemars(with = "Option<Flag>")]
    pub refuse_users: Option<bool>,
    /// The HTTP status of a rejection.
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

/// Updates a second that the guard lets through, loop or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct WriteLimit {
    /// On each object.
    pub per_object: Option<Rate>,
    /// By each service account, over all objects. Its rejection carries Retry-After.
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
#[schemars(!default, transform = nothing_is_required)]
pub struct Matcher {
    pub(crate) namespace: Patterns<Glob>,
    /// Labels that the object's namespace has. Until they are known, the policy only audits there.
    namespace_labels: BTreeMap<String, Glob>,
    pub(super) name: Patterns<Glob>,
    pub(super) resource: Patterns<ResourcePattern>,
    /// The user name, or a service account as NAMESPACE:ACCOUNT.
    pub(crate) writer: Patterns<Glob>,
    /// The field manager that the request names. A client chooses it, so it may only spare a write.
    field_manager: Patterns<Glob>,
    /// Labels that the object has, before or after the write.
    labels: BTreeMap<String, Glob>,
    /// A field that the write changes, such as data.ca.crt or metadata.annotations.example.com/*.
    pub(super) field: Patterns<FieldGlob>,
    /// Fields of which the write changes some, and beside which it changes none.
    only_fields: Patterns<FieldGlob>,
    /// Fields that the object has, before or after the write. Here every pattern must match.
    has_fields: Patterns<FieldGlob>,
}

/// schemars takes a field whose default it may not show for a required one.
pub fn nothing_is_required(schema: &mut Schema) {
    schema.remove("required");
}

impl Matcher {
    pub(super) fn names_only_resources(&self) -> bool {
        *self == Self { resource: self.resource.clone(), ..Self::default() }
    }

    pub fn is_for(&self, resource: &str) -> bool {
        self.resource.allow(|pattern| pattern.matches(resource))
    }

    /// Whether `write` would match if `user` had sent it, given that it [is for](Self::is_for) the
    /// resource. `namespace` has the labels of the write's namespace, if they are known.
    pub fn matches(&self, write: &Write<'_>, user: &str, namespace: Option<&Labels>) -> bool {
        let manager = || write.writer.manager();
        self.may_match_in(write.object.namespace, namespace)
            && self.name.allow(|glob| glob.matches(write.object.name))
            && self.writer.allow(|glob| glob.matches_writer(user))
            && self.field_manager.allow(|glob| manager().is_some_and(|name| glob.matches(name)))
            && self.labels.iter().all(|(key, glob)| {
                write.outlines().any(|outline| outline.label(key).is_some_and(|v| glob.matches(v)))
            })
            && self.has_fields.iter().all(|glob| has_field(write, glob))
            && (!self.names_fields() || write.paths().any(|path| self.covers(path)))
            && (self.only_fields.is_empty() || changes_only(write, &self.only_fields))
    }

    /// Whether it is sure to match every write that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        let labels = |own: &BTreeMap<String, Glob>, its: &BTreeMap<String, Glob>| {
            own.iter().all(|(key, glob)| its.get(key).is_some_and(|its| glob.includes(its)))
        };
        let is_implied = |own: &FieldGlob| other.has_fields.iter().any(|its| own.includes(its));
        self.namespace.include(&other.namespace, Glob::includes)
            && self.name.include(&other.name, Glob::includes)
            && self.resource.include(&other.resource, PartialEq::eq)
            && self.writer.include(&other.writer, Glob::includes_writer)
            && self.field_manager.include(&other.field_manager, Glob::includes)
            && self.field.include(&other.field, FieldGlob::includes)
            && self.only_fields.include(&other.only_fields, FieldGlob::includes)
            && self.has_fields.iter().all(is_implied)
            && labels(&self.labels, &other.labels)
            && labels(&self.namespace_labels, &other.namespace_labels)
    }

    /// Whether it can match a write in this namespace.
    pub fn may_match_in(&self, namespace: &str, labels: Option<&Labels>) -> bool {
        self.namespace.allow(|glob| glob.matches(namespace))
            && self.namespace_labels.iter().all(|(key, glob)| {
                labels.and_then(|labels| labels.get(key)).is_some_and(|value| glob.matches(value))
            })
    }

    /// Whether it matches every write in a namespace.
    pub fn takes_in(&self, namespace: &str) -> bool {
        self.namespace.allow(|glob| glob.matches(namespace))
            && *self == Self { namespace: self.namespace.clone(), ..Self::default() }
    }

    pub fn namespace_label_keys(&self) -> impl Iterator<Item = &String> {
        self.namespace_labels.keys()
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

/// Five times what Kubernetes is tested with. The labels of further ones stay unknown.
const MAX_NAMESPACES: usize = 50_000;

/// Those labels of one namespace whose keys the policy names.
pub type Labels = Arc<BTreeMap<String, String>>;

#[derive(Default)]
pub struct Namespaces {
    keys: BTreeSet<String>,
    known: HashMap<String, Labels>,
    generation: u64,
}

impl Namespaces {
    /// Takes in the label keys that a new policy names. What was kept for others is of no use.
    pub fn on_policy(&mut self, keys: &BTreeSet<String>) {
        if self.keys != *keys {
            *self = Self { keys: keys.clone(), generation: self.generation + 1, ..Self::default() };
        }
    }

    /// A number that changes whenever all namespaces must be read again, or `None` while the
    /// policy has no use for them.
    pub fn demand(&self) -> Option<u64> {
        (!self.keys.is_empty()).then_some(self.generation)
    }

    pub fn get(&self, namespace: &str) -> Option<Labels> {
        self.known.get(namespace).cloned()
    }

    pub fn set(&mut self, namespace: &str, all: &BTreeMap<String, String>) {
        let has_room = self.known.len() < MAX_NAMESPACES || self.known.contains_key(namespace);
        if has_room && !self.keys.is_empty() {
            let named =
                self.keys.iter().filter_map(|key| Some((key.clone(), all.get(key)?.clone())));
            self.known.insert(namespace.into(), Arc::new(named.collect()));
        }
    }

    pub fn remove(&mut self, namespace: &str) {
        self.known.remove(namespace);
    }

    pub fn retain(&mut self, exists: impl Fn(&str) -> bool) {
        self.known.retain(|namespace, _| exists(namespace));
    }
}

/// The thresholds that stored policies may set and that have no effect, each with what applies.
pub const RETIRED: [(&str, &str); 5] = [
    ("wideObjects", "a fight over any number of objects is limited after `refuseBatchAfter`"),
    ("wideUndosPerSecond", "a fight over many objects is limited at twice `pacedUndosPerSecond`"),
    ("wideProbe", NO_PROBES),
    ("firstProbe", NO_PROBES),
    ("pacedProbe", NO_PROBES),
];

const NO_PROBES: &str = "a fight is slowed to 20 undos in 20 s, with no probes; `longestProbe` \
                         applies once you name a keeper";

/// Declares each threshold once: its meaning, its type in a file and in use, and its default.
macro_rules! thresholds {
    ($($(#[$doc:meta])* $name:ident: $written:ty => $used:ty = $default:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct Thresholds {
            $($(#[$doc])* pub $name: $used,)*
            /// How long a rate of churn must last. No file sets it: a short watch does.
            pub sustained: Duration,
            /// The rollouts of one workload that are reported. Only a watch sets it.
            pub rollouts: u32,
        }

        impl Default for Thresholds {
            fn default() -> Self {
                Self { $($name: $default,)* sustained: MINUTE, rollouts: 4 }
            }
        }

        /// The thresholds to change. The others keep their value.
        #[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields, rename_all = "camelCase")]
        pub struct Overrides {
            $($(#[$doc])* $name: Option<$written>,)*
            /// Has no effect: a fight over any number of objects can be limited.
            wide_objects: Option<Count>,
            /// Has no effect: twice pacedUndosPerSecond applies.
            wide_undos_per_second: Option<Rate>,
            /// Has no effect: a limited fight has no probes.
            wide_probe: Option<Span>,
            /// Has no effect: a limited fight has no probes.
            first_probe: Option<Span>,
            /// Has no effect: a limited fight has no probes.
            paced_probe: Option<Span>,
        }

        impl Overrides {
            pub fn apply(&self, thresholds: &mut Thresholds) {
                $(if let Some(value) = self.$name {
                    thresholds.$name = value.0;
                })*
            }
        }
    };
}

thresholds! {
    /// A pause this long ends a count of undos or rounds.
    gap: Span => Duration = MINUTE.saturating_mul(20),
    /// Undos on one object at which a fight or self-fight is reported.
    report_undos: Count => u32 = 6,
    /// Objects over which a slower pattern is reported.
    spread_objects: Count => u32 = 20,
    /// Undos on each of those objects at which a fight is reported.
    spread_undos: Count => u32 = 3,
    /// How long rivals on one object must stay over their limit before they are slowed.
    refuse_after: Span => Duration = TEN_SECONDS,
    /// The same for one writer against itself, and for a fight over many objects. A batch looks
    /// like those, and ends.
    refuse_batch_after: Span => Duration = MINUTE.saturating_mul(5),
    /// The limit in undos a second for rivals that write new values to one object. Twice this is
    /// the limit over many objects.
    paced_undos_per_second: Rate => f64 = 4.0,
    /// The limit in undos a minute for rivals that repeat old values on one object.
    fight_undos_per_minute: Count => u32 = 60,
    /// The limit in undos in ten seconds for one writer against itself, on one object.
    self_fight_undos_per_ten_seconds: Count => u32 = 100,
    /// Undos in a minute at which a self-fight is reported once it has five times reportUndos.
    slow_self_fight_undos_per_minute: Count => u32 = 4,
    /// Writes a second, for a minute on one object or over spreadObjects, that are churn.
    churn_writes_per_second: Rate => f64 = 3.0,
    /// Writes a second in all, for a minute, that are churn over fewer than spreadObjects.
    few_objects_churn_writes_per_second: Rate => f64 = 6.0,
    /// Creates a second by one account, under new names and for two minutes, that are churn.
    creates_per_second: Rate => f64 = 5.0,
    /// Rewrites by one writer in ten minutes at which an object counts toward spread churn.
    churn_rewrites: Count => u32 = 6,
    /// Rounds of deleting and creating one name that are reported.
    recreate_rounds: Count => u32 = 6,
    /// Unchanged or failed writes a second that watch and scan report from mere counts.
    no_op_writes_per_second: Rate => f64 = 1.0,
    /// How often a named keeper's rival gets a write through, to check that the keeper is there.
    longest_probe: Span => Duration = MINUTE.saturating_mul(5),
}
