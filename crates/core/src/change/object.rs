//! An object, read by borrowing from the JSON that it came in.
//!
//! Nothing here implements `Debug`, so no value can slip into a log.

use super::{
    document::{Document, JsonMap},
    group_of,
    kinds::{Content, Kind},
    literal::Literal,
    managed::Owner,
    origin::{ARGO_MANAGER, Identity, OriginRef, origins},
    path::{Path, Section},
    request::{Keys, Subresource},
    template::Template,
};
use crate::json::{self, JsonFault, JsonReader, JsonText, Members};

/// A map of strings.
type StringMap<'a> = json::Entries<'a, JsonText<'a>>;

/// Marks an object that is in a loop. Its value is the loop's name.
pub const ANNOTATION: &str = "loopguard.dev/loop";

#[derive(Default)]
pub struct Object<'a> {
    metadata: Metadata<'a>,
    data: Option<StringMap<'a>>,
    binary_data: Option<StringMap<'a>>,
    /// All that an object holds, unless it is a ConfigMap or Secret.
    members: JsonMap<'a>,
    /// Which of those two it is.
    kind: Option<&'static str>,
    /// Its reader asked for the metadata alone.
    pub is_partial: bool,
}

/// An object whose kind is not known yet. It is read both as a ConfigMap and as any JSON.
#[derive(Default)]
pub struct AnyObject<'a> {
    config_map: Object<'a>,
    /// Why it can be no ConfigMap or Secret.
    fault: Option<JsonFault>,
    members: Vec<(JsonText<'a>, &'a str)>,
}

impl<'a> Members<'a> for AnyObject<'a> {
    fn read(&mut self, key: JsonText<'a>, value: &mut JsonReader<'a>) -> json::Result {
        let json = value.json_of(|value| {
            let section = match &*key {
                "metadata" => {
                    self.config_map.metadata = value.members()?.unwrap_or_default();
                    return Ok(());
                }
                "data" => &mut self.config_map.data,
                "binaryData" => &mut self.config_map.binary_data,
                _ => return value.skip(),
            };
            match value.tentatively(JsonReader::entries)? {
                Ok(entries) => *section = entries,
                Err(fault) => self.fault = Some(fault),
            }
            Ok(())
        });
        self.members.extend(json?.map(|json| (key, json)));
        Ok(())
    }
}

impl<'a> AnyObject<'a> {
    /// The object that a write to `subresource` of a `resource` is about. Of that a Scale tells only
    /// `spec.replicas`, which it leaves out when it is zero.
    pub fn of_kind(self, resource: &str, subresource: Subresource) -> json::Result<Object<'a>> {
        let is_partial = self
            .members
            .iter()
            .any(|(key, json)| &**key == "kind" && *json == r#""PartialObjectMetadata""#);
        if let Some(kind) = Kind::of(resource).filter(|kind| kind.content != Content::Json) {
            let object = Object { kind: Some(kind.kind), is_partial, ..self.config_map };
            return self.fault.map_or(Ok(object), Err);
        }
        let mut members = JsonMap::from(self.members);
        if subresource == Subresource::Scale {
            let spec = members.get("spec").filter(|spec| spec.contains("replicas"));
            members = JsonMap::one("spec", spec.map_or(r#"{"replicas":0}"#, |spec| spec));
        }
        Ok(Object { metadata: self.config_map.metadata, members, is_partial, ..Object::default() })
    }
}

/// Its lists stay JSON.
#[derive(Default)]
struct Metadata<'a> {
    name: Option<JsonText<'a>>,
    namespace: Option<JsonText<'a>>,
    uid: Option<JsonText<'a>>,
    resource_version: Option<JsonText<'a>>,
    is_being_deleted: bool,
    labels: Option<StringMap<'a>>,
    annotations: Option<StringMap<'a>>,
    finalizers: Option<&'a str>,
    owner_references: Option<&'a str>,
    managed_fields: Option<&'a str>,
}

impl<'a> Members<'a> for Metadata<'a> {
    fn read(&mut self, key: JsonText<'a>, value: &mut JsonReader<'a>) -> json::Result {
        match &*key {
            "name" => self.name = value.text()?,
            "namespace" => self.namespace = value.text()?,
            "uid" => self.uid = value.text()?,
            "resourceVersion" => self.resource_version = value.text()?,
            "deletionTimestamp" => self.is_being_deleted = value.json()?.is_some(),
            "labels" => self.labels = value.entries()?,
            "annotations" => self.annotations = value.entries()?,
            "finalizers" => self.finalizers = value.json()?,
            "ownerReferences" => self.owner_references = value.json()?,
            "managedFields" => self.managed_fields = value.json()?,
            _ => value.skip()?,
        }
        Ok(())
    }
}

impl<'a> Object<'a> {
    /// Reads what a write to `subresource` of a `resource` has stored.
    pub fn parse(json: &'a str, resource: &str, subresource: Subresource) -> Option<Self> {
        let mut reader = JsonReader::new(json);
        let object: AnyObject<'a> = reader.members().ok()??;
        reader.finish().and_then(|()| object.of_kind(resource, subresource)).ok()
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub(super) fn with_data(self, data: StringMap<'a>) -> Self {
        Self { data: Some(data), ..self }
    }

    pub(super) fn owners(&self) -> Vec<Owner<'a>> {
        self.metadata.managed_fields.map(Owner::all).unwrap_or_default()
    }

    fn map(&self, section: Section) -> Option<&StringMap<'a>> {
        let entries = match section {
            Section::Data => &self.data,
            Section::BinaryData => &self.binary_data,
            Section::Labels => &self.metadata.labels,
            Section::Annotations => &self.metadata.annotations,
            Section::Finalizers | Section::OwnerReferences | Section::Root => &None,
        };
        entries.as_ref()
    }

    fn entries(&self, section: Section) -> &[(JsonText<'a>, JsonText<'a>)] {
        self.map(section).map_or(&[], |entries| entries)
    }

    /// The fields of one section in order, each with its value. A list's value is its JSON.
    fn section(&self, section: Section) -> impl Iterator<Item = (Path<'_>, &str)> {
        let list = match section {
            Section::Finalizers => self.metadata.finalizers,
            Section::OwnerReferences => self.metadata.owner_references,
            _ => None,
        };
        let list = list.map(|list| ("", list)).filter(|(_, list)| *list != "[]");
        let entries = self.entries(section).iter().map(|(key, value)| (&**key, &**value));
        entries
            .filter(move |(key, _)| section != Section::Annotations || *key != ANNOTATION)
            .chain(list)
            .map(move |(key, value)| (Path { section, key }, value))
    }

    fn fields(&self) -> impl Iterator<Item = (Path<'_>, &str)> {
        Section::NAMED.into_iter().flat_map(|section| self.section(section))
    }

    /// Every field of the named sections in order, each with its value.
    pub(super) fn values<'s, 'k>(
        &'s self,
        resource: &str,
        keys: &'k Keys,
    ) -> impl Iterator<Item = (Path<'s>, Literal<'s, 'k>)> {
        self.fields()
            .map(move |(path, text)| (path, Literal::named(text, path.section, resource, keys)))
    }

    /// All else that it holds.
    pub(super) fn document<'s>(&'s self, keys: &'s Keys) -> Document<'s> {
        Document::new(&self.members, self.metadata.managed_fields, keys)
    }

    /// The bytes of all keys and values.
    pub fn size(&self) -> u64 {
        let members = self.members.iter().filter(|(key, _)| &**key != "metadata");
        let members = members.map(|(key, json)| key.len() + json.len());
        self.fields()
            .map(|(path, value)| path.key.len() + value.len())
            .chain(members)
            .sum::<usize>() as u64
    }

    fn text(&self, section: Section, key: &str) -> Option<&str> {
        Some(self.map(section)?.get(key)?)
    }

    pub fn has_annotations(&self) -> bool {
        self.metadata.annotations.is_some()
    }

    /// The size of all annotations, as the API server counts it against its limit.
    pub fn annotation_bytes(&self) -> usize {
        self.entries(Section::Annotations).iter().map(|(key, value)| key.len() + value.len()).sum()
    }
}

impl Outline for Object<'_> {
    fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    fn version(&self) -> Option<&str> {
        self.metadata.resource_version.as_deref().filter(|version| !version.is_empty())
    }

    fn is_being_deleted(&self) -> bool {
        self.metadata.is_being_deleted
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.text(Section::Labels, key)
    }

    fn has_field(&self, section: Section, wanted: &dyn Fn(Path<'_>) -> bool) -> bool {
        self.section(section).any(|(path, _)| wanted(path))
    }

    fn type_name(&self) -> Option<TypeName<'_>> {
        let text = |key| serde_json::from_str(self.members.get(key)?).ok();
        TypeName::new(text("apiVersion")?, text("kind")?)
    }

    fn origins(&self) -> Vec<OriginRef<'_>> {
        let named = || self.type_name().map(|name| (group_of(name.api_version), name.kind));
        let kind = self.kind.map(|kind| ("", kind)).or_else(named);
        let is_by_argo = |path: Path<'_>| {
            let all = self.metadata.managed_fields?;
            let is_argo = |name: JsonText<'_>| name.contains(ARGO_MANAGER);
            let has_set = |owner: &Owner<'_>| {
                owner.manager().is_some_and(is_argo) && owner.at(path).is_some()
            };
            Some(all.contains(ARGO_MANAGER) && self.owners().iter().any(has_set))
        };
        origins(
            &Identity { kind, namespace: self.namespace(), name: self.name() },
            |section, key| self.text(section, key),
            is_by_argo,
            self.metadata.owner_references,
        )
    }

    fn template(&self, keys: &Keys) -> Option<Template> {
        Template::read(self.members.get("spec")?, self.namespace(), keys)
    }

    fn mark(&self) -> Option<&str> {
        self.text(Section::Annotations, ANNOTATION)
    }

    fn maker(&self) -> Option<Owner<'_>> {
        Owner::maker(self.metadata.managed_fields?)
    }

    fn owner(&self, path: Path<'_>) -> Option<Owner<'_>> {
        Owner::find(self.metadata.managed_fields?, path)
    }
}

/// An object's `apiVersion` and `kind`.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct TypeName<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
}

impl<'a> TypeName<'a> {
    /// `None` if they are longer than a group, a version and a kind can be.
    pub(super) fn new(api_version: &'a str, kind: &'a str) -> Option<Self> {
        (api_version.len() + kind.len() <= 253 + 1 + 63 + 63).then_some(Self { api_version, kind })
    }
}

/// An object, less the values of its fields. Labels remain, since policy matches them.
pub trait Outline {
    fn uid(&self) -> &str;

    fn version(&self) -> Option<&str>;

    fn is_being_deleted(&self) -> bool;

    fn label(&self, key: &str) -> Option<&str>;

    /// Whether a field of `section` is `wanted`.
    fn has_field(&self, section: Section, wanted: &dyn Fn(Path<'_>) -> bool) -> bool;

    /// `None` for a ConfigMap, a Secret and a Scale.
    fn type_name(&self) -> Option<TypeName<'_>>;

    /// Its owners, and what a tool has made it from. An object works these out when it is asked.
    fn origins(&self) -> Vec<OriginRef<'_>>;

    /// Its pod template, if it is a workload.
    fn template(&self, keys: &Keys) -> Option<Template>;

    /// The value of our own annotation.
    fn mark(&self) -> Option<&str> {
        None
    }

    /// The entry of `managedFields` that gave it its owners, or else that made its `data`.
    fn maker(&self) -> Option<Owner<'_>> {
        None
    }

    /// The latest entry of `managedFields` that lists the field.
    fn owner(&self, _: Path<'_>) -> Option<Owner<'_>> {
        None
    }
}
