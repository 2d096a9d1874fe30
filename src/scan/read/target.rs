//! What a request is about, and what its query asks for.

use std::borrow::Cow;

use super::json::{Raw, pick};
use crate::{
    scan::event::{Query, Start, Verb},
    write::Part,
};

/// The ways in which exports write the group that has no name.
const CORE_GROUP: [&str; 7] = ["", "core", "v1", "api", "none", "null", "-"];

/// Groups whose requests are questions or measurements. Nothing in them is stored.
const UNSTORED_GROUPS: [&str; 5] = [
    "authentication.k8s.io",
    "authorization.k8s.io",
    "metrics.k8s.io",
    "custom.metrics.k8s.io",
    "external.metrics.k8s.io",
];

/// A list of at most this many items is a look at whether there are any.
const LONGEST_LOOK: u8 = 10;

#[derive(Default)]
pub struct Target<'a> {
    group: Cow<'a, str>,
    plural: Cow<'a, str>,
    subresource: Cow<'a, str>,
    pub namespace: Cow<'a, str>,
    pub name: Cow<'a, str>,
    pub version: Option<u64>,
}

impl<'a> Target<'a> {
    /// From an event's `objectRef`. `None` if it is of another shape.
    pub fn of_reference(json: &'a [u8]) -> Option<Self> {
        let names = ["resource", "namespace", "name", "apiGroup", "subresource", "resourceVersion"];
        let [plural, namespace, name, group, subresource, version] = pick(json, names)?;
        let target = Self {
            group: group.text()?,
            plural: plural.text()?,
            subresource: subresource.or(Raw::default()).text()?,
            namespace: namespace.or(Raw::default()).text()?,
            name: name.text()?,
            version: version.scalar().and_then(|version| version.parse().ok()),
        };
        Some(target.scoped())
    }

    /// From a request's URI. Without a resource, as for `/healthz`, it is empty.
    pub fn of_uri(uri: &'a str) -> Self {
        let path = uri.split('?').next().unwrap_or_default();
        match (path.strip_prefix("/apis/"), path.starts_with("/api/")) {
            (Some(rest), _) => Self::of_path(rest),
            (None, true) => Self::of_path(&path[1..]),
            (None, false) => Self::default(),
        }
    }

    /// From `GROUP/VERSION[/namespaces/NAMESPACE]/RESOURCE[/NAME[/SUBRESOURCE]]`.
    pub fn of_path(path: &'a str) -> Self {
        let steps: Vec<_> = path.splitn(8, '/').collect();
        let (group, namespace, rest) = match &steps[..] {
            [group, _, "namespaces", _, "status" | "finalize"] => (*group, "", &steps[2..]),
            [group, _, "namespaces", namespace, rest @ ..] if !rest.is_empty() => {
                (*group, *namespace, rest)
            }
            [group, _, rest @ ..] => (*group, "", rest),
            _ => return Self::default(),
        };
        let [plural, name, subresource] =
            [0, 1, 2].map(|at| Cow::from(rest.get(at).copied().unwrap_or_default()));
        let (group, namespace) = (group.into(), namespace.into());
        Self { group, plural, subresource, namespace, name, version: None }.scoped()
    }

    /// The log puts a Namespace inside itself.
    fn scoped(self) -> Self {
        if self.resource() == "namespaces" { Self { namespace: "".into(), ..self } } else { self }
    }

    fn group(&self) -> &str {
        let group = self.group.split('/').next().unwrap_or_default();
        if CORE_GROUP.iter().any(|core| group.eq_ignore_ascii_case(core)) { "" } else { group }
    }

    /// As kubectl writes it.
    pub fn resource(&self) -> Cow<'_, str> {
        match self.group() {
            "" => Cow::Borrowed(&self.plural),
            group => [&self.plural, ".", group].concat().into(),
        }
    }

    /// The part of a stored object that it is. `None` for a token, an exec, a review and the like.
    pub fn part(&self) -> Option<Part> {
        let is_stored =
            !["", "bindings"].contains(&&*self.plural) && !UNSTORED_GROUPS.contains(&self.group());
        if is_stored { Part::of(&self.subresource) } else { None }
    }
}

/// What `uri` asks of a request with this verb, and the field manager that it names.
pub fn query(uri: &str, verb: Verb) -> (Query, Option<Cow<'_, str>>) {
    let (mut query, mut manager) = (Query::default(), None);
    let (mut version, mut initial_events, mut is_look) = ("", None, false);
    let pairs = uri.split_once('?').map_or("", |(_, pairs)| pairs).split('&');
    for (key, value) in pairs.filter_map(|pair| pair.split_once('=')) {
        match key {
            _ if value.is_empty() => {}
            "dryRun" => query.dry_run = value != "false",
            "labelSelector" | "fieldSelector" => query.has_selector = true,
            "continue" => query.is_partial = true,
            "limit" => is_look = matches!(value.parse(), Ok(1..=LONGEST_LOOK)),
            "resourceVersion" => version = value,
            "sendInitialEvents" => initial_events = Some(!["false", "0"].contains(&value)),
            "fieldManager" => {
                manager = form_urlencoded::parse(value.as_bytes()).next().map(|it| it.0)
            }
            _ => {}
        }
    }
    // The API server ignores the limit of a list from version 0.
    query.is_partial |= is_look && version != "0";
    query.start = match (initial_events, version) {
        _ if verb != Verb::Watch || uri.is_empty() => Start::Changes,
        (Some(true), _) => Start::StreamingList,
        (None, "" | "0") => Start::EveryObject,
        _ => Start::Changes,
    };
    (query, manager)
}

#[test]
fn a_field_manager_is_read_as_the_api_server_reads_it() {
    for (sent, expected) in
        [("helm", "helm"), ("a+b%2Fc%C3%A9%2B", "a b/cé+"), ("5%", "5%"), ("%é", "%é")]
    {
        let uri = format!("/api/v1/secrets?fieldManager={sent}");
        assert_eq!(query(&uri, Verb::Update).1.as_deref(), Some(expected));
    }
}

#[test]
fn a_path_names_its_resource_namespace_name_and_part() {
    for (uri, expected) in [
        ("/api/v1/secrets?limit=1", ("secrets", "", "", Some(Part::Object))),
        ("/api/v1/namespaces/a", ("namespaces", "", "a", Some(Part::Object))),
        ("/api/v1/namespaces/a/status", ("namespaces", "", "a", Some(Part::Status))),
        ("/api/v1/namespaces/a/pods/b/exec", ("pods", "a", "b", None)),
        (
            "/apis/apps/v1/namespaces/a/deployments/b/scale",
            ("deployments.apps", "a", "b", Some(Part::Scale)),
        ),
        (
            "/apis/core.example.com/v1/things/b",
            ("things.core.example.com", "", "b", Some(Part::Object)),
        ),
        (
            "/apis/authentication.k8s.io/v1/tokenreviews",
            ("tokenreviews.authentication.k8s.io", "", "", None),
        ),
        ("/healthz", ("", "", "", None)),
    ] {
        let target = Target::of_uri(uri);
        assert_eq!(
            (&*target.resource(), &*target.namespace, &*target.name, target.part()),
            expected
        );
    }
}
