//! A policy with its warnings, read from its own file or from a file that carries it.

use serde::Deserialize;

use super::{
    Policy,
    file::{Error, File, decode},
    lint::{self, Warning},
    outline::YamlNode,
    scalar::Mode,
};

/// The key under which both installs keep the policy in its ConfigMap.
const CONFIG_MAP_KEY: &str = "policy.yaml";

/// The keys that only a policy has at its top. A chart's values have `mode` too.
const POLICY_KEYS: [&str; 5] = ["apiVersion", "kind", "capacity", "thresholds", "rules"];

/// Keys by which a chart's values are known.
const CHART_KEYS: [&str; 8] = [
    "policy",
    "image",
    "replicaCount",
    "resources",
    "webhook",
    "tls",
    "networkPolicy",
    "monitoring",
];

/// What a policy was found in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PolicySource {
    File,
    ConfigMap,
    /// With the mode that they give the install.
    HelmValues(Mode),
}

pub struct Checked {
    pub policy: Policy,
    pub warnings: Vec<Warning>,
}

impl Checked {
    /// Reads a policy file, as `serve` does.
    pub fn file(bytes: &[u8]) -> Result<Self, Error> {
        let text = decode(bytes)?;
        let file = File::read(&text)?;
        // A file that can be read always loads, with its warnings or without.
        let documents = YamlNode::documents(&text).unwrap_or_default();
        Ok(Self::of(file, documents.first(), &text))
    }

    /// Reads a policy file, manifests among which is the policy's ConfigMap, or the chart's values.
    pub fn any(bytes: &[u8]) -> Result<(Self, PolicySource), Error> {
        let text = decode(bytes)?;
        let documents = YamlNode::documents(&text)?;
        let objects = documents.iter().flat_map(|all| all.get("items").unwrap_or(all).items());
        let maps: Vec<_> = objects
            .filter(|object| object.get("kind").and_then(YamlNode::text) == Some("ConfigMap"))
            .collect();
        let policies: Vec<_> =
            maps.iter().filter_map(|map| map.get("data")?.get(CONFIG_MAP_KEY)).collect();
        match (&policies[..], &maps[..], &documents[..]) {
            ([policy], ..) => Ok((Self::embedded(policy, &text)?, PolicySource::ConfigMap)),
            ([_, second, ..], ..) => {
                let cause = format!("a second ConfigMap has {CONFIG_MAP_KEY}: check one at a time");
                Err(Error::at(second.line, cause))
            }
            ([], [map, ..], _) => {
                let cause = format!("the ConfigMap has no key {CONFIG_MAP_KEY}, which serve reads");
                Err(Error::at(map.line, cause))
            }
            (.., [values]) if is_values(values) => {
                let mode = values.get("mode").and_then(|mode| mode.text()?.parse().ok());
                Ok((
                    Self::in_values(values, &text)?,
                    PolicySource::HelmValues(mode.unwrap_or(Mode::Audit)),
                ))
            }
            _ => Ok((Self::file(bytes)?, PolicySource::File)),
        }
    }

    fn of(file: File, written: Option<&YamlNode>, source: &str) -> Self {
        let rules = file.rules.as_deref().unwrap_or_default();
        let warnings = written.map(|policy| lint::warnings(rules, policy, source));
        Self { warnings: warnings.unwrap_or_default(), policy: file.into() }
    }

    /// Reads the policy that is the text of `value`. Where that is a literal block, its lines are
    /// counted as those of `source`. A quoted one has only lines of its own.
    fn embedded(value: &YamlNode, source: &str) -> Result<Self, Error> {
        let head = source.lines().nth(value.line.saturating_sub(1) as usize).unwrap_or_default();
        let is_block = head.split_once(':').is_some_and(|(_, rest)| rest.trim().starts_with('|'));
        let above = if is_block { value.line } else { 0 };
        let read = Self::file(value.text().unwrap_or_default().as_bytes());
        let mut checked = read.map_err(|error| error.below(above))?;
        checked.warnings.iter_mut().for_each(|warning| warning.line += above);
        Ok(checked)
    }

    fn in_values(values: &YamlNode, source: &str) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Values {
            policy: Option<File>,
        }
        let file = serde_saphyr::from_multiple::<Values>(source)?.pop().and_then(|all| all.policy);
        Ok(Self::of(file.unwrap_or_default().validated()?, values.get("policy"), source))
    }
}

impl Policy {
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        Checked::file(bytes).map(|checked| checked.policy)
    }
}

fn is_values(document: &YamlNode) -> bool {
    let has_any = |keys: &[&str]| keys.iter().any(|key| document.get(key).is_some());
    has_any(&CHART_KEYS) && !has_any(&POLICY_KEYS)
}

#[test]
fn a_policy_is_found_in_what_carries_it_and_keeps_that_files_lines() {
    let read = |text: &str| match Checked::any(text.as_bytes()) {
        Ok((Checked { policy, warnings }, carrier)) => {
            let lines: Vec<_> = warnings.iter().map(|warning| warning.line).collect();
            format!("{carrier:?} {} {lines:?}", policy.own_rules)
        }
        Err(error) => error.to_string(),
    };
    let map = "kind: ConfigMap\ndata:\n  policy.yaml: |\n    rules:\n    - name: idle\n";
    let json = r#"{"kind": "List", "items": [
        {"kind": "ConfigMap", "data": {"policy.yaml": "rules:\n- name: idle"}}]}"#;
    for (text, expected) in [
        ("mode: enforce\n", "File 0 []"),
        (map, "ConfigMap 1 [5]"),
        (&map.replace('\n', "\r\n"), "ConfigMap 1 [5]"),
        (&format!("kind: Service\n---\n{map}---\nkind: ConfigMap\n"), "ConfigMap 1 [7]"),
        (&map.replace("name", "nme"), "line 5: unknown key `nme`"),
        (&map.replace("yaml", "yml"), "line 1: the ConfigMap has no key policy.yaml"),
        (&[map, map].join("---\n"), "line 9: a second ConfigMap"),
        (&map.replace("  policy", "\tpolicy"), "line 3: tabs"),
        (json, "ConfigMap 1 [2]"),
        ("mode: enforce\npolicy:\n  rules:\n  - name: idle\n", "HelmValues(Enforce) 1 [4]"),
        ("USER-SUPPLIED VALUES:\npolicy:\n  mode: block\n", "line 3: `block` is not a mode"),
        ("policy: {rules: [{match: {fieldManager: x}, keeper: a}]}", "rule 1 matches fieldManager"),
        ("replicaCount: 3\n", "HelmValues(Audit) 0 []"),
        ("policy: {}\nrules: []\n", "line 1: unknown key `policy`"),
    ] {
        assert!(read(text).starts_with(expected), "{text} gave {}", read(text));
    }
}
