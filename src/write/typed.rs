//! A resource as people type it: `Secret`, `secret`, `deploy`, `deployments.v1.apps`, `*.apps`.

use std::str::FromStr;

use wildmatch::WildMatch;

use super::kinds::{Kind, split};

#[derive(Clone, Debug)]
pub struct ResourcePattern {
    /// What was typed, in lower case.
    text: String,
    /// The plurals that the name may stand for.
    plurals: Vec<WildMatch>,
    /// Without one, any group will do.
    group: Option<WildMatch>,
}

impl ResourcePattern {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// `resource` is as kubectl writes it.
    pub fn matches(&self, resource: &str) -> bool {
        let (plural, group) = split(resource);
        self.plurals.iter().any(|pattern| pattern.matches(plural)) && self.may_be_in(group)
    }

    pub fn may_be_in(&self, group: &str) -> bool {
        self.group.as_ref().is_none_or(|pattern| pattern.matches(group))
    }
}

/// Two spellings of one resource are equal.
impl PartialEq for ResourcePattern {
    fn eq(&self, other: &Self) -> bool {
        self.plurals == other.plurals && self.group == other.group
    }
}

impl FromStr for ResourcePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let (name, group) = split(&lower);
        if name.is_empty()
            || !lower.chars().all(|c| c.is_ascii_alphanumeric() || "-.*?".contains(c))
        {
            return Err(format!(
                "`{text}` is not a resource: write it as kubectl does, such as secrets or deployments.apps"
            ));
        }
        let group = (!group.is_empty()).then(|| WildMatch::new(without_version(group)));
        // As with kubectl, a built-in kind goes before another group's of the same name.
        let built_in = Kind::meant_by(name).map(|kind| split(kind.resource));
        if let Some((plural, own)) =
            built_in.filter(|(_, own)| group.as_ref().is_none_or(|g| g.matches(own)))
        {
            return Ok(Self {
                text: lower.clone(),
                plurals: vec![WildMatch::new(plural)],
                group: group.or(Some(WildMatch::new(own))),
            });
        }
        let ies = name.strip_suffix('y').map(|stem| format!("{stem}ies"));
        let plurals = ["", "s", "es"].map(|end| format!("{name}{end}")).into_iter().chain(ies);
        let plurals = plurals.map(|plural| WildMatch::new(&plural)).collect();
        Ok(Self { text: lower, plurals, group })
    }
}

/// `apps` of `v1.apps`. An object is the same under every version.
fn without_version(group: &str) -> &str {
    let (first, rest) = split(group);
    let digits =
        first.strip_prefix('v').map(|first| first.replace("alpha", "").replace("beta", ""));
    if digits.is_some_and(|digits| digits.parse::<u32>().is_ok()) { rest } else { group }
}

#[test]
fn what_people_type_matches_what_they_mean() {
    for (typed, resource, matches) in [
        ("secrets", "secrets", true),
        ("Secret", "secrets", true),
        ("secret.v1", "secrets", true),
        ("secrets", "secrets.example.com", false),
        ("secrets.example.com", "secrets.example.com", true),
        ("secrets.example.com", "secrets", false),
        ("cm", "configmaps", true),
        ("config*", "configmaps", true),
        ("Deployment", "deployments.apps", true),
        ("deploy.v1.apps", "deployments.apps", true),
        ("*.apps", "deployments.apps", true),
        ("*.apps", "secrets", false),
        ("*", "deployments.apps", true),
        ("NetworkPolicy", "networkpolicies.networking.k8s.io", true),
        ("storageclass", "storageclasses.storage.k8s.io", true),
        ("Certificate.cert-manager.io", "certificates.cert-manager.io", true),
        ("certificate", "certificaterequests.cert-manager.io", false),
    ] {
        assert_eq!(typed.parse::<ResourcePattern>().unwrap().matches(resource), matches, "{typed}");
    }
    assert!(
        ["", "apps/v1", "pods/status", "a, b"]
            .iter()
            .all(|text| text.parse::<ResourcePattern>().is_err())
    );
}
