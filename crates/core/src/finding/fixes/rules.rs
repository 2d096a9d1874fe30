//! The scope of a loop, and policy rules for it. Where a rule must match more than the loop, its
//! title says so.

use std::collections::BTreeMap;

use super::{Fix, GitOps, item, list};
use crate::{
    change::{Content, Path, Section, service_account, split},
    detect::{MAX_FIELDS, Shape},
    finding::{Difference, Loop, MAX_SIDES, Side, model::MAX_OTHER_FIELDS},
    policy::{Glob, Objects, Scope},
    text::{counted, listed, sorted_set},
};

/// How many fields of one object the guard follows. Some stored WriteLoops list no others.
const TRACKED_FIELDS: usize = 3;

/// How deep the keys of a `match` are.
const INDENT: usize = 6;

/// The writes a minute that a limit of one a second at least halves.
const WORTH_PACING: f64 = 120.0;

impl Loop {
    pub(crate) fn policy_fixes(&self) -> Vec<Fix> {
        let mut fixes = Vec::new();
        if self.objects().known.is_empty() {
            return fixes;
        }
        for (choice, keeper) in self.possible_keepers() {
            let is_overruled =
                self.keeper.as_ref().is_some_and(|named| !named.party.is(choice.side));
            if self.can_be_refused() && !is_overruled {
                let title = format!("Keep {}, in the policy", choice.party.short());
                fixes.push(self.rule(&title, &keeper_setting(&keeper)));
            }
        }
        if self.can_be_paced() {
            let scope = if self.object_count > 1 { "perAccount" } else { "perObject" };
            let title = "Have enforce pace it to one write a second, in the policy";
            fixes.push(self.rule(title, &format!("writeLimit: {{{scope}: 1/s}}")));
        }
        fixes.push(self.rule("If it is meant to be, exempt it in the policy", self.exemption()));
        fixes
    }

    /// Updates that change nothing have no field to go by, and `exempt` would also hide the same
    /// writer's fights.
    fn exemption(&self) -> &'static str {
        if self.shape == Shape::NoOp { "exemptAlone: true" } else { "exempt: true" }
    }

    /// The policy rules that name `keeper` within `scope`, or without a keeper exempt it.
    pub fn decision_as_rules(&self, scope: &Scope, keeper: Option<&str>) -> String {
        rules(scope, &[], &keeper.map_or(self.exemption().into(), keeper_setting))
    }

    pub(crate) fn has_new_names(&self) -> bool {
        self.has_detail(Difference::NewNames)
    }

    /// The guard rejects no write to a status, and is sent none to a webhook configuration.
    fn can_be_refused(&self) -> bool {
        let is_sent = |resource| split(resource).1 != "admissionregistration.k8s.io";
        self.resources().any(is_sent)
            && (self.fields.is_empty() || !self.parsed_fields().all(Path::is_status))
    }

    /// A limit is only for updates of ConfigMaps and Secrets, and spares people and GitOps tools.
    fn can_be_paced(&self) -> bool {
        let is_limited = |side: &&Side| {
            service_account(&side.user).is_some()
                && side.spared.is_none()
                && GitOps::of(&side.user, side.manager.as_deref()).is_none()
        };
        let rates = self.sides.iter().filter(is_limited).map(|side| side.writes_per_minute);
        let rate = if self.object_count > 1 { rates.fold(0.0, f64::max) } else { rates.sum() };
        self.shape == Shape::Churn
            && rate >= WORTH_PACING
            && self.limit.is_none()
            && !self.has_new_names()
            && self.resources().all(|resource| Content::of(resource) != Content::Json)
            && self.users_of_all_sides().is_some()
    }

    fn rule(&self, title: &str, setting: &str) -> Fix {
        let mut scope = self.scope();
        // A rule outlives its loop, so it takes in unlisted objects only if they are copies.
        let objects = self.objects();
        let has_various_names = objects.copied().is_none() && !self.has_new_names();
        let left_out = if has_various_names { objects.more } else { 0 };
        if left_out > 0 {
            scope.objects = self.listed_objects();
        }
        // A rule that matches a field manager may only spare a write. No keeper is offered then.
        let managers = self.names_of_all_sides(|side| side.manager.as_deref());
        let managers = managers.filter(|_| scope.writers.is_empty()).unwrap_or_default();
        let excess = [
            ("any namespace", scope.objects.iter().any(|objects| objects.namespaces.is_empty())),
            ("any name", scope.objects.iter().any(|objects| objects.names.is_empty())),
            ("any writer", scope.writers.is_empty() && managers.is_empty()),
            ("any field", scope.fields.is_empty()),
        ];
        let excess = listed(excess.iter().filter(|(_, applies)| *applies).map(|(words, _)| words));
        let title = if excess.is_empty() { title.into() } else { format!("{title}, for {excess}") };
        let mut text = rules(&scope, &managers, setting);
        if left_out > 0 {
            let left_out = counted(left_out, "more object");
            text += &format!("\n  # It has {left_out}. Add their names, or a pattern.");
        }
        Fix::new(title, text)
    }

    pub fn resources(&self) -> impl Iterator<Item = &str> {
        self.resource.split_terminator(',')
    }

    /// The narrowest scope that is known to cover all of it.
    pub fn scope(&self) -> Scope {
        Scope {
            objects: self.scope_objects(),
            fields: self.scope_fields(),
            writers: owned(self.users_of_all_sides().unwrap_or_default()),
        }
    }

    fn scope_objects(&self) -> Vec<Objects> {
        let objects = self.objects();
        if objects.known.is_empty() {
            return Vec::new();
        }
        if objects.more > 0 || self.has_new_names() {
            let namespaces = objects.known.iter().map(|object| &*object.namespace);
            let names = objects.copied().filter(|_| !self.has_new_names());
            return vec![Objects {
                resources: owned(self.resources()),
                namespaces: owned(namespaces.filter(|_| !self.may_be_elsewhere())),
                names: owned(names.map(|copy| &*copy.name)),
            }];
        }
        self.listed_objects()
    }

    /// Each name is covered in each namespace, so only namespaces with the same names go together.
    fn listed_objects(&self) -> Vec<Objects> {
        let objects = self.objects();
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for here in
            objects.known.chunk_by(|a, b| a.resource == b.resource && a.namespace == b.namespace)
        {
            let names = owned(here.iter().map(|object| &*object.name));
            groups.entry((&*here[0].resource, names)).or_default().push(&*here[0].namespace);
        }
        let groups = groups.into_iter().map(|((resource, names), namespaces)| Objects {
            resources: vec![resource.into()],
            namespaces: owned(namespaces),
            names,
        });
        groups.collect()
    }

    /// The names of its sides, unless one has none or some may not be listed.
    fn names_of_all_sides(&self, name: fn(&Side) -> Option<&str>) -> Option<Vec<&str>> {
        let names = self.sides.iter().map(|side| name(side).filter(|name| !name.is_empty()));
        names.collect::<Option<Vec<_>>>().filter(|names| (1..MAX_SIDES).contains(&names.len()))
    }

    fn users_of_all_sides(&self) -> Option<Vec<&str>> {
        self.names_of_all_sides(|side| Some(&side.user))
    }

    /// None where the loop may have fields that it does not list: it would go on over those.
    fn scope_fields(&self) -> Vec<String> {
        let has_all = match &self.other_fields {
            Some(others) => others.len() < MAX_OTHER_FIELDS && self.fields.len() < MAX_FIELDS,
            None if self.shape.has_sides() => self.fields.len() < TRACKED_FIELDS,
            None => self.fields.len() < MAX_FIELDS,
        };
        // Where a Secret's keys cannot be seen, `data` stands for some of them.
        let has_all = has_all && !self.fields.iter().any(|field| field == "data");
        if !has_all {
            return Vec::new();
        }
        let twins = self.all_fields().filter_map(|path| self.twin(path));
        sorted_set(self.all_fields().chain(twins).map(|path| path.to_string()))
    }

    /// The other spelling that a key may have in one of its objects. To the detector `data.k` and
    /// `binaryData.k` are one field, and it lists whichever it saw first.
    fn twin<'p>(&self, path: Path<'p>) -> Option<Path<'p>> {
        let section = match path.section {
            Section::Data => Section::BinaryData,
            Section::BinaryData => Section::Data,
            _ => return None,
        };
        let has_both = self.resources().any(|resource| Content::of(resource) == Content::Text);
        let is_settled = self.object_count <= 1 && self.other_fields.is_some();
        if has_both && !is_settled { Some(Path { section, ..path }) } else { None }
    }
}

fn keeper_setting(keeper: &str) -> String {
    format!("keeper: {}", Glob::spell(keeper))
}

fn owned<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    sorted_set(names).into_iter().map(Into::into).collect()
}

/// The YAML of rules that give `setting` to the writes in `scope` by these field `managers`.
fn rules(scope: &Scope, managers: &[&str], setting: &str) -> String {
    // Without `$.` a path would also match a key of that name.
    let anchored = scope.fields.iter().map(|field| match Path::parse(field).section {
        Section::Root => format!("$.{field}"),
        _ => field.clone(),
    });
    let fields: Vec<_> = anchored.collect();
    let mut lines = vec!["rules:".into()];
    for objects in &scope.objects {
        let matcher = [
            spelt("resource", &objects.resources),
            one_or_more("namespace", &objects.namespaces),
            one_or_more("name", &objects.names),
            spelt("writer", &scope.writers),
            spelt("fieldManager", &owned(managers.iter().copied())),
            spelt("field", &fields),
        ];
        let mut rule = vec!["match:".into()];
        rule.extend(matcher.iter().flatten().map(|line| format!("  {line}")));
        rule.push(setting.into());
        lines.push(item(&rule, 2));
    }
    lines.join("\n")
}

/// The lines of a list of patterns, each of which matches one of `names` alone.
fn spelt(key: &str, names: &[String]) -> Vec<String> {
    list(key, &Vec::from_iter(names.iter().map(|name| Glob::spell(name))), INDENT)
}

/// The same, with a single pattern on its own. A cluster-scoped object's namespace gives no line.
fn one_or_more(key: &str, names: &[String]) -> Vec<String> {
    match names {
        [only] if only.is_empty() => Vec::new(),
        [only] => vec![format!("{key}: {}", Glob::spell(only))],
        several => spelt(key, several),
    }
}
