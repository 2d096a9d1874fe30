//! Where an object comes from, as its owners and its well-known metadata say.
//!
//! These names are the only annotation values that leave a request. So only the keys here are
//! read, and a value that is not a Kubernetes name is ignored. docs/security.md lists them.

use serde::{Deserialize, Serialize};

use super::path::{Path, Section};

/// The owners that are named. Few objects have more than one.
const MAX_OWNERS: usize = 3;

/// The JSON of some forty owners. A longer list is not read.
const MAX_OWNER_BYTES: usize = 8192;

/// The longest name of an object, and of a namespace or a kind.
const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
const ARGO_INSTANCE: &str = "argocd.argoproj.io/instance";

/// Argo CD 2's default, which most Helm charts set too.
const APP_INSTANCE: &str = "app.kubernetes.io/instance";

/// What every field manager of Argo CD's has in its name.
pub(super) const ARGO_MANAGER: &str = "argocd";

/// The source of an origin that is one of the object's `ownerReferences`.
const OWNER: &str = "owner";

/// An owner of an object, or what a tool has made the object from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OriginRef<'a> {
    /// The tool, or [`OWNER`].
    pub source: &'a str,
    pub kind: &'a str,
    /// Empty unless the metadata names one.
    pub namespace: &'a str,
    pub name: &'a str,
}

/// A tool's keys for a name and its namespace.
struct Convention {
    source: &'static str,
    kind: &'static str,
    section: Section,
    name: &'static str,
    namespace: Option<&'static str>,
}

const CONVENTIONS: [Convention; 4] = [
    Convention {
        source: "Flux",
        kind: "Kustomization",
        section: Section::Labels,
        name: "kustomize.toolkit.fluxcd.io/name",
        namespace: Some("kustomize.toolkit.fluxcd.io/namespace"),
    },
    Convention {
        source: "Flux",
        kind: "HelmRelease",
        section: Section::Labels,
        name: "helm.toolkit.fluxcd.io/name",
        namespace: Some("helm.toolkit.fluxcd.io/namespace"),
    },
    Convention {
        source: "Helm",
        kind: "release",
        section: Section::Annotations,
        name: "meta.helm.sh/release-name",
        namespace: Some("meta.helm.sh/release-namespace"),
    },
    Convention {
        source: "cert-manager",
        kind: "Certificate",
        section: Section::Annotations,
        name: "cert-manager.io/certificate-name",
        namespace: None,
    },
];

/// What an object is called. A part that its source does not tell is empty, or `None`.
pub(super) struct Identity<'a> {
    /// The group and the kind.
    pub kind: Option<(&'a str, &'a str)>,
    pub namespace: &'a str,
    pub name: &'a str,
}

/// The origins of an object, whose labels and annotations `text` looks up. `is_by_argo` tells
/// whether Argo CD has set a field, where the object has `managedFields`.
pub(super) fn origins<'a>(
    object: &Identity<'_>,
    text: impl Fn(Section, &str) -> Option<&'a str>,
    is_by_argo: impl Fn(Path<'_>) -> Option<bool>,
    owners: Option<&'a str>,
) -> Vec<OriginRef<'a>> {
    let by_convention = CONVENTIONS.iter().filter_map(|keys| {
        let name = text(keys.section, keys.name)?;
        let namespace = keys.namespace.and_then(|key| text(keys.section, key)).unwrap_or_default();
        Some(OriginRef { source: keys.source, kind: keys.kind, namespace, name })
    });
    let mut all: Vec<_> = application(object, &text, is_by_argo)
        .into_iter()
        .chain(by_convention)
        .filter(OriginRef::is_valid)
        .collect();
    for owner in self::owners(owners).filter(OriginRef::is_valid).take(MAX_OWNERS) {
        if !all.iter().any(|known| (known.kind, known.name) == (owner.kind, owner.name)) {
            all.push(owner);
        }
    }
    all
}

/// Replicators and operators copy Argo CD's marks to objects that it does not manage. So a tracking
/// id must name this very object, as Argo CD itself requires, and a label must be of its setting.
/// An Application outside Argo CD's own namespace is `NAMESPACE_APP`.
fn application<'a>(
    object: &Identity<'_>,
    text: impl Fn(Section, &str) -> Option<&'a str>,
    is_by_argo: impl Fn(Path<'_>) -> Option<bool>,
) -> Option<OriginRef<'a>> {
    let labelled = |key| {
        let app = text(Section::Labels, key)?;
        let path = Path { section: Section::Labels, key };
        if is_by_argo(path).unwrap_or(key == ARGO_INSTANCE) { Some(app) } else { None }
    };
    let app = match text(Section::Annotations, TRACKING_ID) {
        Some(id) => object.tracked_by(id)?,
        None => [ARGO_INSTANCE, APP_INSTANCE].into_iter().find_map(labelled)?,
    };
    let (namespace, name) = app.split_once('_').unwrap_or(("", app));
    Some(OriginRef { source: "Argo CD", kind: "Application", namespace, name })
}

impl Identity<'_> {
    /// The Application in `APP:GROUP/KIND:NAMESPACE/NAME`, if the rest is this object. A
    /// cluster-scoped one has the Application's destination for a namespace.
    fn tracked_by<'a>(&self, id: &'a str) -> Option<&'a str> {
        let (app, rest) = id.split_once(':')?;
        let (kind, place) = rest.split_once(':')?;
        let kind = kind.split_once('/')?;
        let (namespace, name) = place.split_once('/')?;
        let is_this = name == self.name
            && (self.namespace.is_empty() || namespace == self.namespace)
            && self.kind.is_none_or(|own| own == kind);
        if is_this { Some(app) } else { None }
    }
}

fn owners(json: Option<&str>) -> impl Iterator<Item = OriginRef<'_>> {
    #[derive(Deserialize)]
    struct Reference<'a> {
        kind: &'a str,
        name: &'a str,
    }

    let json = json.filter(|json| json.len() <= MAX_OWNER_BYTES);
    let all = json.and_then(|json| serde_json::from_str::<Vec<Reference<'_>>>(json).ok());
    let origin = |Reference { kind, name }| OriginRef { source: OWNER, kind, namespace: "", name };
    all.into_iter().flatten().map(origin)
}

impl OriginRef<'_> {
    fn is_valid(&self) -> bool {
        // RBAC's objects have colons in their names, and can be owners.
        let marks = if self.source == OWNER { "-.:" } else { "-." };
        let is_name = |text: &str, max: usize| {
            let is_allowed = |c| matches!(c, 'a'..='z' | '0'..='9') || marks.contains(c);
            (1..=max).contains(&text.len()) && text.chars().all(is_allowed)
        };
        is_name(self.name, MAX_NAME)
            && (self.namespace.is_empty() || is_name(self.namespace, MAX_LABEL))
            && (1..=MAX_LABEL).contains(&self.kind.len())
            && self.kind.bytes().all(|byte| byte.is_ascii_alphanumeric())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::change::{Keys, Object, Outline, Snapshot, Subresource};

    /// The origins of a Secret `x/tls`, which its snapshot must give too.
    fn read(mut metadata: Value) -> String {
        metadata["namespace"] = "x".into();
        metadata["name"] = "tls".into();
        let json = json!({"metadata": metadata}).to_string();
        let object = Object::parse(&json, "secrets", Subresource::Object).unwrap();
        let snapshot = Snapshot::take(&object, "secrets", &Keys::default(), &Default::default());
        assert_eq!(Snapshot::read(&snapshot).unwrap().origins(), object.origins());
        let words =
            |o: OriginRef<'_>| format!("{} {} {}/{}", o.source, o.kind, o.namespace, o.name);
        object.origins().into_iter().map(words).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn each_tool_is_known_by_its_keys() {
        let flux = |tool: &str| {
            let key = |part| format!("{tool}.toolkit.fluxcd.io/{part}");
            json!({"labels": {key("name"): "apps", key("namespace"): "flux"}})
        };
        let helm =
            json!({"meta.helm.sh/release-name": "db", "meta.helm.sh/release-namespace": "x"});
        let owners =
            json!([{"kind": "Certificate", "name": "java"}, {"kind": "Db", "name": "a:b"}]);
        for (metadata, expected) in [
            (json!({}), ""),
            (
                json!({"annotations": {TRACKING_ID: "web:/Secret:x/tls"}}),
                "Argo CD Application /web",
            ),
            (json!({"labels": {ARGO_INSTANCE: "team_web"}}), "Argo CD Application team/web"),
            (flux("kustomize"), "Flux Kustomization flux/apps"),
            (flux("helm"), "Flux HelmRelease flux/apps"),
            (json!({"annotations": helm}), "Helm release x/db"),
            (
                json!({"annotations": {CONVENTIONS[3].name: "java"}, "ownerReferences": owners}),
                "cert-manager Certificate /java, owner Db /a:b",
            ),
        ] {
            assert_eq!(read(metadata), expected);
        }
    }

    #[test]
    fn what_is_no_name_or_is_a_copy_is_not_read() {
        for value in ["", "cGFzc3dvcmQ=", "Hunter2", "a b", "user:pw", "<b>", &"a".repeat(254)] {
            assert_eq!(read(json!({"annotations": {CONVENTIONS[3].name: value}})), "", "{value}");
        }
        for id in [
            "web:/Secret:x/other",
            "web:/Secret:y/tls",
            "web:/Service:x/tls",
            "web:a.io/Secret:x/tls",
            "web",
            "x/tls",
        ] {
            assert_eq!(read(json!({"annotations": {TRACKING_ID: id}})), "", "{id}");
        }
        let owners =
            |count| json!({"ownerReferences": vec![json!({"kind": "A", "name": "a"}); count]});
        assert_eq!([read(owners(9)), read(owners(900))], ["owner A /a", ""]);
    }

    #[test]
    fn a_label_names_an_application_only_where_argo_cd_has_set_it() {
        let set_by = |key: &str, manager: &str| {
            let fields = json!({"f:metadata": {"f:labels": {format!("f:{key}"): {}}}});
            let others = json!({"manager": "argocd-controller", "fieldsV1": {"f:data": {}}});
            let managed = json!([{"manager": manager, "fieldsV1": fields}, others]);
            read(json!({"labels": {key: "web"}, "managedFields": managed}))
        };
        for key in [ARGO_INSTANCE, APP_INSTANCE] {
            for argo in ["argocd-controller", "argocd-application-controller"] {
                assert_eq!(set_by(key, argo), "Argo CD Application /web");
            }
            assert_eq!([set_by(key, "helm"), set_by(key, "replicator")], ["", ""]);
        }
        assert_eq!(read(json!({"labels": {APP_INSTANCE: "web"}})), "");
    }

    #[test]
    fn a_cluster_scoped_object_is_tracked_under_any_namespace() {
        let id = "web:rbac.authorization.k8s.io/ClusterRole:shop/a:b";
        let role = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRole",
            "metadata": {"name": "a:b", "annotations": {TRACKING_ID: id}},
        });
        let role = role.to_string();
        let resource = "clusterroles.rbac.authorization.k8s.io";
        assert_eq!(
            Object::parse(&role, resource, Subresource::Object).unwrap().origins()[0].name,
            "web"
        );
    }

    #[test]
    fn the_security_page_lists_every_key() {
        let page = std::fs::read_to_string("../../docs/security.md").unwrap();
        let keys =
            CONVENTIONS.iter().flat_map(|keys| keys.namespace.into_iter().chain([keys.name]));
        for key in keys.chain([TRACKING_ID, ARGO_INSTANCE, APP_INSTANCE]) {
            assert!(page.contains(&format!("`{key}`")), "{key}");
        }
    }
}
