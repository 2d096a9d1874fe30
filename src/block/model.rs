//! What one block rejects, and those conditions in CEL, the API server's expression language. Every
//! name goes in as a string literal.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use derive_more::Display;
use itertools::Itertools;
use loopguard_core::{
    change::{Path, Section, Step},
    finding::{GitOps, fnv},
    text::{account, listed, printable, slug},
    time::Time,
};
use serde_json::Value;

/// The label of every block's policy and binding, and their annotations.
pub const LABEL: &str = "loopguard.dev/block";
pub const REFUSES: &str = "loopguard.dev/refuses";
pub const MADE_BY: &str = "loopguard.dev/made-by";
pub const MADE_AT: &str = "loopguard.dev/made-at";
pub const EXPIRES_AT: &str = "loopguard.dev/expires-at";
pub const REASON: &str = "loopguard.dev/reason";

/// A block's two resources, as `kubectl get` and `kubectl delete` take them.
pub const KINDS: &str = "validatingadmissionpolicy,validatingadmissionpolicybinding";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
pub enum BlockedWriter {
    /// An authenticated name, in full.
    #[display("{}", account(_0))]
    User(String),
    /// Whoever writes under this field manager.
    #[display("field manager {_0}")]
    Manager(String),
}

#[derive(Debug)]
pub struct Block {
    /// By resource, as kubectl writes it.
    pub objects: BTreeMap<String, BlockedObjects>,
    pub scope: BlockScope,
    pub writers: BTreeSet<BlockedWriter>,
    pub fields: BTreeSet<Field>,
    /// One of the fields is where a custom resource keeps what `/scale` sets.
    pub covers_scale: bool,
}

#[derive(Debug, Default)]
pub struct BlockedObjects {
    /// Empty for every object of the resource.
    pub names: BTreeSet<String>,
    /// The API version in which the fields are spelt, if it is known. The API server converts
    /// requests in other versions to this one.
    pub version: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum BlockScope {
    Namespace(String),
    AllNamespaces,
    /// Each name is `NAMESPACE/NAME`.
    PerObject,
    Cluster,
}

impl Block {
    /// It follows from the description alone, and must not change between releases: printing the
    /// same block again gives what to replace or delete.
    pub fn name(&self) -> String {
        let key = self.fields.first().map(|field| field.path().last_key()).unwrap_or_default();
        let hash = fnv(&self.to_string());
        match &*slug(&key, 24) {
            "" => format!("loopguard-{hash:08x}"),
            slug => format!("loopguard-{slug}-{hash:08x}"),
        }
    }

    /// Such as "data.a or data.b".
    pub fn any_field(&self) -> String {
        self.fields.iter().map(ToString::to_string).join(" or ")
    }

    pub fn affects_scale(&self) -> bool {
        self.covers_scale || self.fields.contains(&Field::replicas())
    }

    /// What the block does that its maker may not expect.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.writers.iter().filter_map(|one| self.warning(one)));
        let is_guessed = self.objects.values().any(|objects| objects.version.is_none());
        if is_guessed && self.scope == BlockScope::Cluster {
            warnings.push("with no -n, the resource is taken to have no namespaces".into());
        }
        warnings
    }

    fn warning(&self, writer: &BlockedWriter) -> Option<String> {
        let tool = match writer {
            BlockedWriter::User(user) => GitOps::of(user, None),
            BlockedWriter::Manager(manager) => GitOps::of("", Some(manager)),
        };
        let is_manager = matches!(writer, BlockedWriter::Manager(_));
        let harm = match tool {
            Some(GitOps::ArgoCd) => "is Argo CD, which gives up on a sync after a few rejections",
            Some(_) => "is Flux, which gives up on a whole Kustomization or HelmRelease",
            None if is_manager && self.affects_scale() => {
                "is not rejected on /scale, unless its request names that manager"
            }
            None => return None,
        };
        Some(format!("{writer} {harm}"))
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let objects = self.objects.iter().map(|(resource, BlockedObjects { names, .. })| {
            if names.is_empty() {
                return format!("all {resource}");
            }
            listed(names.iter().map(|name| format!("{resource}/{name}")))
        });
        let writers = listed(self.writers.iter());
        write!(f, "{writers} may not change {} of {}", self.any_field(), listed(objects))?;
        match &self.scope {
            BlockScope::Namespace(namespace) => write!(f, " in namespace {namespace}"),
            BlockScope::AllNamespaces => f.write_str(" in any namespace"),
            BlockScope::PerObject | BlockScope::Cluster => Ok(()),
        }
    }
}

/// The most keys of one object that a block compares one by one. The API server takes time that is
/// quadratic in their number, and no timeout bounds it.
const MAX_KEYS: usize = 1000;

fn string(text: &str) -> String {
    format!("'{}'", printable(&text.replace('\\', r"\\").replace('\'', r"\'")))
}

/// Holds if the write leaves `field` as it was, there or not.
pub fn is_unchanged(field: &Field) -> String {
    let same = |path| format!("{} ==\n{}", value("object", path), value("oldObject", path));
    field.spellings().into_iter().map(same).join(" &&\n")
}

/// Holds if the write changes data of a ConfigMap or a Secret under any other key than `keys`.
pub fn changes_other_data<'a>(keys: impl Iterator<Item = Cow<'a, str>>) -> String {
    format!(
        "\
request.kind.kind in ['ConfigMap', 'Secret'] &&
['data', 'binaryData'].exists(section, [dyn(object), dyn(oldObject)].exists(o,
  section in o && size(o[section]) <= {MAX_KEYS} && o[section].exists(key,
    !(key in [{}]) &&
    dyn(object)[?section][?key] != dyn(oldObject)[?section][?key])))",
        keys.map(|key| string(&key)).join(", ")
    )
}

/// Holds until the object has had a write at `deadline` or later. CEL has no clock, but the API
/// server puts its time into `managedFields` with each write that sets a field.
pub fn is_before(deadline: Time) -> String {
    format!(
        "\
!dyn(object).metadata[?'managedFields'].orValue(dyn([])).exists(entry,
  'time' in entry && timestamp(entry.time) >= timestamp('{deadline}'))"
    )
}

/// Holds if the request is for one of `objects`, each of which is `PLURAL/NAMESPACE/NAME`.
pub fn is_one_of(objects: impl Iterator<Item = String>) -> String {
    let lines = String::from_iter(objects.map(|object| format!("  {},\n", string(&object))));
    format!(
        "request.resource.resource + '/' + request.namespace + '/' + request.name in [\n{lines}]"
    )
}

/// A list with the value at `path`, or an empty one. Each step checks what it steps into, since a
/// custom resource may have anything there, and an error would let the write through.
fn value(object: &str, path: Path<'_>) -> String {
    let step = |step| match step {
        Step::Member(key) => {
            format!("\n  .map(v, type(v) == map && {key} in v, dyn(v[{key}]))", key = string(&key))
        }
        Step::Item(pairs) => {
            let tests = String::from_iter(pairs.iter().map(|(key, wanted)| has(key, wanted)));
            format!(
                "\n  .map(v, type(v) == list, v.filter(item, type(item) == map{tests}))\
                 \n  .map(v, size(v) > 0, dyn(v[0]))"
            )
        }
    };
    format!("[dyn({object})]{}.filter(v, v != null)", String::from_iter(path.steps().map(step)))
}

/// A path does not tell the number 80 from the string.
fn has(key: &str, wanted: &str) -> String {
    let key = string(key);
    let text = string(wanted);
    match serde_json::from_str::<Value>(wanted) {
        Ok(other) if other.is_boolean() || other.is_i64() || other.is_f64() => {
            format!(" && {key} in item && item[{key}] in [dyn({text}), dyn({other})]")
        }
        _ => format!(" && {key} in item && item[{key}] == {text}"),
    }
}

/// Holds if the request is this writer's.
pub fn is_by(writer: &BlockedWriter) -> String {
    match writer {
        BlockedWriter::User(user) => format!("request.userInfo.username == {}", string(user)),
        // Most requests name no manager, and the API server takes it from their user agent. Then it
        // shows only in `managedFields`, where a write renews the time of its own entry alone.
        BlockedWriter::Manager(manager) => format!(
            "dyn(request)[?'options'][?'fieldManager'].orValue('') == {name} ||\n\
             dyn(object).metadata[?'managedFields'].orValue(dyn([])).exists(entry,\n  \
               entry[?'manager'].orValue('') == {name} &&\n  \
               !dyn(oldObject).metadata[?'managedFields'].orValue(dyn([])).exists(old,\n    \
                 ['manager', 'operation', 'subresource', 'time'].all(key, old[?key] == entry[?key])))",
            name = string(manager)
        ),
    }
}

/// What every write to `/scale` changes.
const REPLICAS: &str = "spec.replicas";

/// A path that is well formed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
pub struct Field(String);

impl FromStr for Field {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let path = Path::parse(text);
        let is_whole = match path.section {
            Section::Root => Step::is_path(path.key),
            section => section.is_list() || !path.key.is_empty(),
        };
        if !is_whole {
            return Err("write a field as a finding does, such as data.ca.crt or \
                spec.containers[name=app].image. A list's item goes by its key, not its place"
                .into());
        }
        let is_within = |section: Section| Step::all(section.path()).eq(path.steps().take(2));
        if path.steps().next() == Some(Step::Member("metadata".into()))
            && !Section::NAMED.into_iter().any(is_within)
        {
            return Err(
                "of metadata, only labels, annotations, finalizers and ownerReferences can \
                be blocked"
                    .into(),
            );
        }
        Ok(Self(path.to_string()))
    }
}

impl Field {
    pub fn replicas() -> Self {
        Self(REPLICAS.into())
    }

    pub fn path(&self) -> Path<'_> {
        Path::parse(&self.0)
    }

    /// Where its value may be. A key is one field under `data` and under `binaryData`.
    pub fn spellings(&self) -> Vec<Path<'_>> {
        match self.path() {
            path @ Path { section: Section::Data | Section::BinaryData, .. } => {
                [Section::Data, Section::BinaryData].map(|section| Path { section, ..path }).into()
            }
            path => vec![path],
        }
    }

    /// Whether `other` is this field, or lies within it.
    pub fn holds(&self, other: Path<'_>) -> bool {
        let mut steps = other.steps();
        self.path().steps().all(|step| steps.next() == Some(step))
    }

    /// Its value in `object`. A null is none.
    pub fn find<'v>(&self, object: &'v Value) -> Option<&'v Value> {
        let paths = self.spellings().into_iter();
        paths.filter_map(|path| Step::find(path.steps(), object)).find(|value| !value.is_null())
    }

    pub fn is_in_any(&self, objects: &[Value]) -> bool {
        objects.iter().any(|object| self.find(object).is_some())
    }

    /// Its key, if it is one key of a ConfigMap's or a Secret's data.
    pub fn data_key(&self) -> Option<Cow<'_, str>> {
        let is_data = ["data", "binaryData"].map(|name| Some(Step::Member(name.into())));
        let mut steps = self.path().steps();
        if is_data.contains(&steps.next()) { steps.next()?.into_member() } else { None }
    }

    /// The fields that `object` has, with items known by their name or type.
    pub fn all_in(object: &Value) -> Vec<String> {
        let mut paths = Vec::new();
        collect("", object, &mut paths);
        paths.retain(|path| path.parse::<Self>().is_ok());
        paths
    }
}

fn collect(path: &str, node: &Value, paths: &mut Vec<String>) {
    let path = path.trim_start_matches('.');
    paths.push(path.into());
    let is_a_section = Section::NAMED.iter().any(|section| section.path() == path);
    for (key, member) in node.as_object().into_iter().flatten() {
        if is_a_section {
            paths.push(format!("{path}.{key}"));
        } else {
            collect(&format!("{path}{}", Step::Member(key.into())), member, paths);
        }
    }
    for item in node.as_array().into_iter().flatten() {
        let mut keys = ["name", "type"].into_iter();
        if let Some(pair) = keys.find_map(|key| Some((key.into(), item[key].as_str()?.into()))) {
            collect(&format!("{path}{}", Step::Item(vec![pair])), item, paths);
        }
    }
}
