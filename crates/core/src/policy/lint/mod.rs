//! Warnings about a policy that is valid, and probably does not say what its author meant.
//!
//! None of them stops a file from loading, since a stored policy must outlive an upgrade.

#[cfg(test)]
mod tests;

use derive_more::Display;

use super::{
    outline::{YamlNode, YamlValue},
    rule::{RETIRED, Rule},
    scalar::Mode,
};
use crate::{
    change::{Path, ResourcePattern, Section, service_account},
    text::{clipped, listed, printable},
};

#[derive(Clone, Debug, PartialEq, Eq, Display)]
#[display("line {line}: {text}")]
pub struct Warning {
    pub line: u64,
    pub text: String,
}

/// One rule, as it was read and as it was written.
struct WrittenRule<'a> {
    /// Its place, from 1.
    number: usize,
    rule: &'a Rule,
    node: &'a YamlNode,
    /// What it sets, each as a path such as `mode` or `thresholds.gap`.
    settings: Vec<String>,
}

impl<'a> WrittenRule<'a> {
    fn new(number: usize, rule: &'a Rule, node: &'a YamlNode) -> Self {
        let mut settings = Vec::new();
        for (key, value) in node.entries().iter().filter(|(_, value)| !value.is_blank()) {
            match key.as_str() {
                "name" | "match" => {}
                "thresholds" | "writeLimit" => {
                    let given = value.entries().iter().filter(|(_, value)| !value.is_blank());
                    settings.extend(given.map(|(inner, _)| format!("{key}.{inner}")));
                }
                _ => settings.push(key.clone()),
            }
        }
        Self { number, rule, node, settings }
    }

    fn has_match(&self) -> bool {
        self.node.get("match").is_some()
    }

    /// Whether it has a match with which it does nothing.
    fn is_half_a_rule(&self) -> bool {
        self.has_match() && self.settings.is_empty()
    }

    /// Whether it leaves `later` no write for which that could give `setting`.
    fn shadows(&self, later: &Self, setting: &String) -> bool {
        // Keepers are tried in turn until one is a side, so a different one still counts.
        let keepers = self.rule.keeper.as_ref().zip(later.rule.keeper.as_ref());
        self.settings.contains(setting)
            && (setting != "keeper" || keepers.is_some_and(|(own, its)| own.includes(its)))
            && self.rule.matcher.includes(&later.rule.matcher)
    }
}

/// The warnings about `rules`, which were read from `policy`, a part of `source`.
pub fn warnings(rules: &[Rule], policy: &YamlNode, source: &str) -> Vec<Warning> {
    let nodes = policy.get("rules").map_or(&[][..], YamlNode::items);
    let rules = rules.iter().zip(nodes).zip(1..);
    let rules: Vec<_> = rules.map(|((rule, node), at)| WrittenRule::new(at, rule, node)).collect();
    let mut lint = Lint { source, warnings: Vec::new() };
    for (at, rule) in rules.iter().enumerate() {
        lint.check_shape(rule, rules[..at].last(), rules.get(at + 1));
        lint.check_shadows(rule, &rules[..at]);
        lint.check_patterns(rule);
    }
    nodes.iter().chain([policy]).for_each(|node| lint.check_thresholds(node));
    lint.warnings.sort_by_key(|warning| warning.line);
    lint.warnings
}

struct Lint<'a> {
    source: &'a str,
    warnings: Vec<Warning>,
}

impl Lint<'_> {
    fn warn(&mut self, at: &YamlNode, text: &str) {
        self.warnings.push(Warning { line: at.line, text: clipped(&printable(text), 600).into() });
    }

    fn check_thresholds(&mut self, parent: &YamlNode) {
        for (key, instead) in RETIRED {
            if let Some(node) = parent.get("thresholds").and_then(|all| all.get(key)) {
                self.warn(node, &format!("`{key}` has no effect, so remove it: {instead}"));
            }
        }
    }

    /// Finds a rule that does nothing, and one that a slip has left to match every write.
    fn check_shape(
        &mut self,
        this: &WrittenRule,
        before: Option<&WrittenRule>,
        after: Option<&WrittenRule>,
    ) {
        let number = this.number;
        if this.settings.is_empty() {
            let text = format!(
                "rule {number} has no setting, so it does nothing: give it one, such as `mode`, \
                 `exempt` or `keeper`"
            );
            return self.warn(this.node, &text);
        }
        let enforces = this.rule.mode == Some(Mode::Enforce);
        let effect = match enforces {
            true => "`mode: enforce` applies to every write, even in kube-*".into(),
            false => format!("it sets {} for every write", ticked(&this.settings)),
        };
        // `mode: enforce` is too costly a slip to be taken on trust after any rule that lacks a mode.
        let could_continue = |before: &&WrittenRule| {
            let lacks_a_mode = before.rule.mode.is_none() && before.rule.exempt != Some(true);
            before.is_half_a_rule()
                || (enforces && this.rule.name.is_none() && before.has_match() && lacks_a_mode)
        };
        let halves = match (before.filter(could_continue), after.filter(|a| a.is_half_a_rule())) {
            (Some(before), _) => Some((before, this)),
            (None, after) => after.map(|after| (this, after)),
        };
        if let Some((first, second)) = halves.filter(|_| !this.has_match()) {
            let text = format!(
                "rule {number} has no `match`, so {effect}: remove the dash that starts rule {} to \
                 make it part of rule {}, or write `match: {{}}` if that is meant",
                second.number, first.number
            );
            self.warn(this.node, &text);
        }
    }

    fn check_shadows(&mut self, this: &WrittenRule, earlier: &[WrittenRule]) {
        let mut left = this.settings.clone();
        for first in earlier {
            let lost: Vec<_> = left.extract_if(.., |key| first.shadows(this, key)).collect();
            if !lost.is_empty() {
                let text = format!(
                    "rule {later} is shadowed: rule {first} matches all its writes and sets {} \
                     first. Move rule {later} above rule {first}, or remove what has no effect",
                    ticked(&lost),
                    later = this.number,
                    first = first.number,
                );
                self.warn(this.node, &text);
            }
        }
    }

    fn check_patterns(&mut self, WrittenRule { rule, node, .. }: &WrittenRule) {
        if let Some(keeper) = node.get("keeper") {
            self.check_pattern("keeper", Subject::Keeper, keeper);
        }
        let is_usual = rule.matcher.is_for("configmaps") || rule.matcher.is_for("secrets");
        for (key, value) in node.get("match").map_or(&[][..], YamlNode::entries) {
            let subject = match key.as_str() {
                "namespace" => Subject::Namespace,
                "name" if is_usual => Subject::UsualName,
                "name" => Subject::Name,
                "resource" => Subject::Resource,
                "writer" => Subject::Writer,
                "fieldManager" => Subject::Manager,
                "field" | "onlyFields" => Subject::Field,
                "hasFields" => Subject::KeptField,
                _ => {
                    self.check_labels(key, value);
                    continue;
                }
            };
            value.items().iter().for_each(|item| self.check_pattern(key, subject, item));
        }
    }

    fn check_labels(&mut self, key: &str, labels: &YamlNode) {
        if labels.entries().is_empty() {
            let text = format!("`{key}` is empty, so it narrows nothing: put KEY: VALUE under it");
            self.warn(labels, &text);
        }
        for (label, value) in labels.entries() {
            match Subject::LabelKey.fault(label) {
                Some(advice) => self.warn(value, &unmatched(key, label, advice)),
                None => self.check_pattern(key, Subject::LabelValue, value),
            }
        }
    }

    fn check_pattern(&mut self, key: &str, subject: Subject, node: &YamlNode) {
        let Some(text) = node.text() else { return };
        let spelt = match &node.value {
            YamlValue::Typed(_, Some(bytes)) => self.source.get(bytes.clone()),
            _ => None,
        };
        if let Some(spelt) = spelt.filter(|spelt| *spelt != text) {
            self.warn(node, &format!("YAML reads `{spelt}` as `{text}`: write \"{spelt}\""));
        } else if let Some(advice) = subject.fault(text) {
            self.warn(node, &unmatched(key, text, advice));
        }
    }
}

fn unmatched(key: &str, pattern: &str, advice: &str) -> String {
    format!("{key} `{}` can match nothing: {advice}", clipped(pattern, 120))
}

fn ticked(keys: &[String]) -> String {
    listed(keys.iter().map(|key| format!("`{key}`")))
}

/// What a pattern is matched against.
#[derive(Clone, Copy, PartialEq)]
enum Subject {
    Namespace,
    /// The name of a ConfigMap or a Secret, which is stricter than that of some other kinds.
    UsualName,
    Name,
    Resource,
    Writer,
    Keeper,
    Manager,
    Field,
    /// A field of `hasFields`, which knows only keys, labels and annotations.
    KeptField,
    LabelKey,
    LabelValue,
}

impl Subject {
    /// How to write such a pattern, if `text` can match nothing.
    pub fn fault(self, text: &str) -> Option<&'static str> {
        if is_not_a_glob(text) {
            return Some(
                "a pattern is one glob, in which only * and ? are special. Give several as a list",
            );
        }
        let is_lower_case = !text.contains(char::is_uppercase);
        let (can_match, form) = match self {
            Self::Namespace => (
                is_lower_case && has_only(text, "-*?"),
                "a namespace has only lower-case letters, digits and `-`",
            ),
            // A rule for any resource may be meant for RBAC's objects, whose names have colons.
            Self::UsualName if !text.contains(':') => (
                is_lower_case && has_only(text, "-.*?") && !text.is_empty(),
                "a ConfigMap's or Secret's name has only lower-case letters, digits, `-` and `.`",
            ),
            Self::UsualName | Self::Name => {
                (!text.is_empty() && !text.contains('/'), "a name is not empty, and has no `/`")
            }
            Self::Resource => (!is_misspelt(text), "it is close to `configmaps` or `secrets`"),
            Self::Writer | Self::Keeper => (
                is_user(text) && !(self == Self::Keeper && text.is_empty()),
                "name a user, or a service account as NAMESPACE:ACCOUNT. A group is not matched",
            ),
            Self::KeptField if text.starts_with("$.") || text.starts_with("spec.") => {
                (false, "hasFields knows only keys, labels and annotations")
            }
            Self::Field | Self::KeptField => (
                is_field(text),
                "write a field as `data.ca.crt`, `metadata.labels.*` or \
                 `spec.containers[name=app].image`",
            ),
            Self::LabelKey => {
                (has_only(text, "-_./"), "write a label as KEY: VALUE, with no glob in its key")
            }
            Self::LabelValue => {
                (has_only(text, "-_.*?"), "a label has only letters, digits, `-`, `_` and `.`")
            }
            Self::Manager => return None,
        };
        (!can_match).then_some(form)
    }
}

/// Finds the syntax of selectors and regular expressions, which a glob takes literally.
fn is_not_a_glob(text: &str) -> bool {
    // An item of a list has commas between its keys, and so has a user from a certificate.
    let is_list = text.contains(',') && !text.contains('=');
    is_list
        || text.trim() != text
        || text.starts_with(['!', '^'])
        || text.ends_with('$')
        || [".+", "\\.", ":.*", "-.*"].iter().any(|part| text.contains(part))
}

/// Whether `text` has nothing but letters, digits and these `marks`.
fn has_only(text: &str, marks: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

/// Any word may be a custom resource, so only a near miss of the usual two is a fault.
fn is_misspelt(text: &str) -> bool {
    let is_usual = text
        .parse::<ResourcePattern>()
        .is_ok_and(|pattern| pattern.matches("configmaps") || pattern.matches("secrets"));
    let is_near = |usual: &&str| strsim::damerau_levenshtein(&text.to_lowercase(), usual) <= 1;
    !is_usual && ["configmaps", "secrets", "configmap", "secret"].iter().any(is_near)
}

fn is_user(text: &str) -> bool {
    if text.starts_with("system:serviceaccount") {
        return !text.contains('/')
            && (service_account(text).is_some() || text.ends_with('*'))
            && !text.starts_with("system:serviceaccounts");
    }
    let is_group = ["system:authenticated", "system:masters", "system:nodes"].contains(&text);
    // People's names have slashes too, but with more around them: URLs and ARNs.
    let has_stray_slash = text.split_once('/').is_some_and(|(before, _)| {
        has_only(before, "-:") && !before.ends_with(':') && !before.starts_with("arn:")
    });
    !is_group && !has_stray_slash
}

fn is_field(text: &str) -> bool {
    let text = text.strip_prefix("$.").unwrap_or(text);
    let wrong_starts = [
        "/",
        ".data.",
        ".metadata.",
        ".spec.",
        ".status.",
        "stringData.",
        "metadata.label.",
        "metadata.annotation.",
    ];
    let before_brackets = text.split('[').next().unwrap_or_default();
    let is_whole_map = Path::parse(&format!("{before_brackets}.")).key.is_empty();
    let has_index = text
        .split('[')
        .skip(1)
        .any(|rest| rest.split_once(']').is_some_and(|(inside, _)| inside.parse::<u32>().is_ok()));
    let Path { section, key } = Path::parse(text);
    let is_metadata = matches!(section, Section::Labels | Section::Annotations);
    !text.is_empty()
        && !wrong_starts.iter().any(|start| text.starts_with(start))
        && !is_whole_map
        && !has_index
        && (!is_metadata || has_only(key, "-_./*?"))
}
