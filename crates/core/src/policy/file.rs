//! The policy file's format, and what to say when a file does not have it or has been cut short.

use std::io::Read;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_saphyr::Error as Yaml;

use super::{
    rule::{Overrides, Rule},
    scalar::{Count, Mode},
};
use crate::text::{clipped, printable};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{cause}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct Error {
    line: Option<u64>,
    cause: String,
}

impl Error {
    pub(super) fn at(line: u64, cause: String) -> Self {
        Self { line: Some(line), cause }
    }

    /// The error as it is in a file that has this many `lines` above the policy.
    pub(super) fn below(self, lines: u64) -> Self {
        Self { line: self.line.map(|line| line + lines), ..self }
    }
}

/// A loopguard policy. Every key is optional.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(title = "Policy")]
pub struct File {
    /// A file without one is read as loopguard.dev/v1alpha1.
    api_version: Option<ApiVersion>,
    kind: Option<PolicyKind>,
    /// The mode of writes that no rule gives one. Never above the --mode of serve.
    pub mode: Option<Mode>,
    /// How many objects the guard remembers. The default is 100000.
    pub capacity: Option<Count>,
    pub thresholds: Option<Overrides>,
    pub rules: Option<Vec<Rule>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
enum ApiVersion {
    #[serde(rename = "loopguard.dev/v1alpha1")]
    V1Alpha1,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
enum PolicyKind {
    Policy,
}

impl File {
    /// `text` is as [`decode`] gives it.
    pub fn read(text: &str) -> Result<Self, Error> {
        let documents: Vec<Self> = serde_saphyr::from_multiple(text)?;
        let cause = "the file holds several YAML documents: join their rules in one".into();
        let only = documents.into_iter().at_most_one().map_err(|_| Error { line: None, cause })?;
        only.unwrap_or_default().validated()
    }

    /// Checks what the types cannot.
    pub fn validated(self) -> Result<Self, Error> {
        if let Some(at) = self.rules.iter().flatten().position(Rule::trusts_field_manager) {
            let cause = format!(
                "rule {} matches fieldManager, which a client chooses, so it may only set \
                 `exempt: true`, `requireKeeper: true` or `mode: audit`",
                at + 1
            );
            return Err(Error { line: None, cause });
        }
        Ok(self)
    }
}

/// UTF-8, or whatever a byte-order mark says.
pub fn decode(bytes: &[u8]) -> Result<String, Error> {
    let mut decoded = Vec::new();
    let mut builder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    let mut reader = builder.utf8_passthru(true).strip_bom(true).build(bytes);
    reader.read_to_end(&mut decoded).expect("a slice can be read");
    let not_text = |before: &[u8]| Error {
        line: Some(memchr::memchr_iter(b'\n', before).count() as u64 + 1),
        cause: "this is not UTF-8 text: save the file as UTF-8".into(),
    };
    if let Some(at) = memchr::memchr(0, &decoded) {
        return Err(not_text(&decoded[..at]));
    }
    let text = str::from_utf8(&decoded).map_err(|e| not_text(&decoded[..e.valid_up_to()]))?;
    // Text pasted from a web page has no-break spaces, which YAML takes for letters.
    Ok(text.replace('\u{a0}', " "))
}

impl From<Yaml> for Error {
    fn from(error: Yaml) -> Self {
        let cause = match error.without_snippet() {
            Yaml::SerdeUnknownField { field, expected, .. } => {
                format!("unknown key `{field}`: {}", suggestion(field, expected))
            }
            Yaml::SerdeUnknownVariant { variant, expected, .. } => {
                format!("this release does not read `{variant}`: use {}", expected.join(" or "))
            }
            other => {
                let text = other.render_with_formatter(&serde_saphyr::UserMessageFormatter);
                match text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause) {
                    "expected mapping start" => {
                        "expected KEY: VALUE, indented under its key".into()
                    }
                    cause => cause.replace("invalid type: unit value,", "a value is missing:"),
                }
            }
        };
        let line = error.location().map(|at| at.line());
        Self { line, cause: clipped(&printable(&cause), 600).into_owned() }
    }
}

fn suggestion(given: &str, known: &[&str]) -> String {
    let likeness = |key: &str| strsim::jaro_winkler(&given.to_lowercase(), &key.to_lowercase());
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(key) if likeness(key) > 0.8 => format!("did you mean `{key}`?"),
        _ => format!("the keys here are {}", known.join(", ")),
    }
}

/// A sign that a file has lost its end. Every key is optional, so most of a policy's beginnings are
/// valid policies, which lack its exemptions and may enforce where it did not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Truncation {
    #[error("the file is empty: if you mean to have no rules, write `rules: []`")]
    Empty,
    #[error("the file ends before the value of its last key, so it may have been cut short")]
    BeforeAValue,
    #[error("the file is the last one cut in the middle of a line: if you mean that, end the line")]
    InALine,
}

impl Truncation {
    /// Whether `next` looks cut, given the policy that is in force.
    pub fn check(in_force: &[u8], next: &[u8]) -> Result<(), Self> {
        let old = decode(in_force).unwrap_or_default();
        if is_blank(&old) {
            return Ok(());
        }
        Self::check_alone(next)?;
        let new = decode(next).unwrap_or_default();
        let lost = old.strip_prefix(&new).unwrap_or_default();
        if !new.ends_with('\n') && !is_blank(lost.lines().next().unwrap_or_default()) {
            return Err(Self::InALine);
        }
        Ok(())
    }

    /// Whether `file` looks cut, with no earlier version to compare it with.
    pub fn check_alone(file: &[u8]) -> Result<(), Self> {
        let Ok(text) = decode(file) else { return Ok(()) };
        if is_blank(&text) {
            return Err(Self::Empty);
        }
        let last = text.trim_end().lines().last().unwrap_or_default();
        if last.ends_with(':') && !last.contains('#') {
            return Err(Self::BeforeAValue);
        }
        Ok(())
    }
}

fn is_blank(text: &str) -> bool {
    text.lines().map(str::trim).all(|line| ["", "---"].contains(&line) || line.starts_with('#'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Policy;

    const POLICY: &str = "# ours\n---\nmode: audit\ncapacity: 5000\nrules:\n\
                          - match: {name: baton}\n  exempt: true\n- keeper: shop:injector\n";

    #[test]
    fn of_all_cuts_only_those_after_a_whole_line_with_a_value_can_be_loaded() {
        let cuts = (0..=POLICY.len()).map(|length| &POLICY[..length]).filter(|cut| {
            let bytes = cut.as_bytes();
            Policy::parse(bytes).is_ok() && Truncation::check(POLICY.as_bytes(), bytes).is_ok()
        });
        let mut ends: Vec<_> = cuts.map(|cut| cut.lines().last().unwrap()).collect();
        ends.dedup();
        let whole = POLICY.lines().skip(2).filter(|line| *line != "rules:");
        assert_eq!(ends, whole.collect::<Vec<_>>());
    }

    #[test]
    fn an_edit_is_no_cut() {
        for next in ["rules: []", "{}", "mode: enforce", "rules: null\n", "rules:\n# - match:\n"] {
            assert_eq!(Truncation::check(POLICY.as_bytes(), next.as_bytes()), Ok(()), "{next}");
        }
        assert_eq!(Truncation::check(b"", b"# nothing yet\n"), Ok(()));
    }
}
