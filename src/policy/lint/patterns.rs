//! Patterns that can match nothing, and the form that each should have.

use crate::write::{Path, ResourcePattern, Section, service_account};

/// What a pattern is matched against.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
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
