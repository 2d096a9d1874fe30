//! The members of an object that may tell of an audit event, under every name that exports use, and
//! what a guard, a block or a mutating webhook noted in it. No patch's value is kept.

use std::{borrow::Cow, sync::LazyLock};

use itertools::Itertools;
use json_patch::jsonptr::Pointer;
use loopguard_core::{
    change::{Path, Section, Step},
    finding::Webhook,
    text::clipped,
};
use memchr::memmem::Finder;
use serde::Deserialize;

use super::{
    event::{LoggedVerdict, Mutation, Note},
    json::{ByteRange, JsonStream, Raw, is_named, members, pick},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Member {
    AuditId,
    Stage,
    Verb,
    RequestUri,
    User,
    ImpersonatedUser,
    ObjectRef,
    ResponseStatus,
    RequestObject,
    ResponseObject,
    Received,
    Ended,
    Timestamp,
    Annotations,
    // Cloud Logging's own form of an event.
    ProtoPayload,
    Operation,
    InsertId,
    Labels,
    // What a wrapper says of the cluster.
    Cluster,
    Project,
    Location,
    AzureResource,
    /// Part of an event that we do not use. It is not searched: a client chooses its user agent.
    Unused,
}

const MEMBERS: usize = Member::Unused as usize + 1;

impl Member {
    /// The member that `key` names, in either case.
    #[inline]
    pub fn named(key: &[u8]) -> Option<Self> {
        macro_rules! first_of {
            ($($($name:literal)|+ => $member:ident,)*) => {
                $(if $(is_named(key, $name))||+ {
                    return Some(Self::$member);
                })*
            };
        }
        first_of! {
            "kind" | "apiVersion" | "level" | "sourceIPs" | "userAgent" => Unused,
            "auditID" => AuditId,
            "stage" => Stage,
            "verb" => Verb,
            "requestURI" => RequestUri,
            "user" => User,
            "impersonatedUser" => ImpersonatedUser,
            "objectRef" => ObjectRef,
            "responseStatus" => ResponseStatus,
            "requestObject" => RequestObject,
            "responseObject" => ResponseObject,
            "requestReceivedTimestamp" | "RequestReceivedTime" => Received,
            "stageTimestamp" | "StageReceivedTime" => Ended,
            "timestamp" | "@timestamp" | "time" | "TimeGenerated" => Timestamp,
            "annotations" => Annotations,
            "protoPayload" => ProtoPayload,
            "operation" => Operation,
            "insertId" => InsertId,
            "labels" => Labels,
            "cluster" | "cluster_name" | "clusterName" | "kube_cluster_name" => Cluster,
            "logGroup" | "logGroupName" | "@log" => Cluster,
            "project_id" => Project,
            "location" => Location,
            "resourceId" | "_ResourceId" => AzureResource,
        }
        None
    }
}

/// Where the members of one object are in its stream. An empty span is of one that it lacks.
#[derive(Default)]
pub struct Places([ByteRange; MEMBERS]);

impl Places {
    #[inline]
    pub fn set(&mut self, member: Member, span: ByteRange) {
        self.0[member as usize] = span;
    }

    fn has(&self, member: Member) -> bool {
        !self.0[member as usize].is_empty()
    }

    /// A shipper's labels may repeat an event's verb or stage, but not all of this.
    pub fn form(&self) -> Option<EventFormat> {
        let has_target = self.has(Member::ObjectRef) || self.has(Member::RequestUri);
        let has_origin = self.has(Member::User) || self.has(Member::AuditId);
        if self.has(Member::ProtoPayload) {
            Some(EventFormat::CloudLogging)
        } else if self.has(Member::Verb) && has_target && has_origin {
            Some(EventFormat::ApiServer)
        } else {
            None
        }
    }

    pub fn may_name_a_cluster(&self) -> bool {
        self.has(Member::Cluster) || self.has(Member::AzureResource)
    }

    /// The members of the object that began at `start`. `None` if it is too long to be held.
    pub fn record<'a>(
        &'a self,
        start: usize,
        stream: &'a JsonStream<'_, '_>,
    ) -> Option<AuditRecord<'a>> {
        Some(AuditRecord { places: self, start, object: stream.get(&(start..stream.offset()))?.0 })
    }
}

/// The two ways in which an event is written.
#[derive(Clone, Copy)]
pub enum EventFormat {
    /// `audit.k8s.io`, also as the columns of a table.
    ApiServer,
    CloudLogging,
}

/// The members of one object. Nothing in them is looked into until it is known to matter.
pub struct AuditRecord<'a> {
    places: &'a Places,
    start: usize,
    object: &'a [u8],
}

impl<'a> AuditRecord<'a> {
    #[inline]
    pub fn get(&self, member: Member) -> Raw<'a> {
        match &self.places.0[member as usize] {
            span if span.is_empty() => Raw::default(),
            span => Raw(&self.object[span.start - self.start..span.end - self.start]),
        }
    }

    /// The cluster that it names, with as much as sets it apart from its namesakes.
    pub fn cluster(&self) -> Option<String> {
        if !self.places.may_name_a_cluster() {
            return None;
        }
        let text = |member| self.get(member).text().filter(|text| !text.is_empty());
        // Azure writes one id in capitals in some exports and not in others.
        let azure = text(Member::AzureResource).map(|id| id.to_lowercase());
        azure.filter(|id| id.contains("/managedclusters/")).or_else(|| {
            let name = text(Member::Cluster)?;
            let parts = [text(Member::Project), text(Member::Location), Some(name)];
            Some(parts.into_iter().flatten().join("/"))
        })
    }
}

/// The longest name or field that is kept.
const MAX_LENGTH: usize = 1024;

/// The end of the audit annotation's key that names a loop. It starts with the webhook's name.
static LOOP_KEY: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("/loop\""));

pub struct OwnedNote<'a> {
    verdict: LoggedVerdict,
    name: Cow<'a, str>,
    field: Cow<'a, str>,
}

impl<'a> OwnedNote<'a> {
    /// An export may lack the annotations, and still have the `message` of a request that failed.
    pub fn find(annotations: &'a [u8], message: Raw<'a>) -> Option<Self> {
        let remark = Self::in_annotations(annotations).or_else(|| Self::in_message(message))?;
        (remark.name.len().max(remark.field.len()) <= MAX_LENGTH).then_some(remark)
    }

    fn in_annotations(annotations: &'a [u8]) -> Option<Self> {
        LOOP_KEY.find(annotations)?;
        let mut webhook = None;
        members(annotations, |key, _| webhook = webhook.or(key.strip_suffix(b"/loop")))?;
        let webhook = str::from_utf8(webhook?).ok()?;
        let keys = ["/loop", "/verdict", "/field"].map(|key| [webhook, key].concat());
        let [name, verdict, field] = pick(annotations, keys.each_ref().map(String::as_str))?;
        let is_rejected = verdict.text()? == "refused";
        let verdict = if is_rejected { LoggedVerdict::Rejected } else { LoggedVerdict::Allowed };
        Some(Self { verdict, name: name.text()?, field: field.text()? })
    }

    fn in_message(message: Raw<'a>) -> Option<Self> {
        let message = message.text().filter(|message| message.contains("loopguard"))?;
        let (verdict, rest) = match message.split_once("ValidatingAdmissionPolicy '") {
            Some((_, policy)) if policy.starts_with("loopguard-") => {
                (LoggedVerdict::Blocked, policy)
            }
            _ => (LoggedVerdict::Rejected, message.rsplit_once("loopguard explain ")?.1),
        };
        let name = rest.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '-').collect();
        Some(Self { verdict, name, field: "".into() })
    }

    pub fn note(&self) -> Note<'_> {
        Note { verdict: self.verdict, name: &self.name, field: &self.field }
    }
}

/// The starts of the keys, which end alike for one call. The second is only in a log with bodies.
const CALLS: &str = "mutation.webhook.admission.k8s.io/";
const PATCHES: &str = "patch.webhook.admission.k8s.io/";

const MAX_FIELDS: usize = 4;
const MAX_NAME: usize = 400;

static CALLS_KEY: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(CALLS));

#[derive(Deserialize)]
struct PatchStep {
    path: String,
}

/// The first [`Webhook`] that changed the object, as the JSON of a [`Mutation`].
pub fn mutating_webhook(annotations: &[u8]) -> Option<String> {
    CALLS_KEY.find(annotations)?;
    let mut calls = Vec::new();
    let mut patches = Vec::new();
    members(annotations, |key, value| {
        calls.extend(key.strip_prefix(CALLS.as_bytes()).map(|call| (call, value)));
        patches.extend(key.strip_prefix(PATCHES.as_bytes()).map(|call| (call, value)));
    })?;
    calls.into_iter().find_map(|(call, value)| {
        let json = value.unquoted();
        let [name, configuration, mutated] = pick(&json, ["webhook", "configuration", "mutated"])?;
        if mutated.0 != b"true" {
            return None;
        }
        let [name, configuration] =
            [name.text()?, configuration.text()?].map(|it| clipped(&it, MAX_NAME).into_owned());
        let patch = patches.iter().find(|(other, _)| *other == call);
        let fields = patch.and_then(|(_, patch)| fields(&patch.unquoted())).unwrap_or_default();
        serde_json::to_string(&Mutation::Webhook(Webhook { name, configuration, fields })).ok()
    })
}

fn fields(json: &[u8]) -> Option<Vec<String>> {
    let [patch] = pick(json, ["patch"])?;
    let operations: Vec<PatchStep> = serde_json::from_slice(patch.0).ok()?;
    Some(operations.iter().filter_map(|it| field(&it.path)).take(MAX_FIELDS).dedup().collect())
}

/// The field that a JSON pointer leads to. It knows an item only by its place, so the list has to
/// do.
fn field(pointer: &str) -> Option<String> {
    let tokens = Pointer::parse(pointer).ok()?.tokens();
    let keys: Vec<_> = tokens
        .take_while(|it| it.to_index().is_err())
        .map(|it| it.decoded().into_owned())
        .collect();
    let (key, parents) = keys.split_last()?;
    let field = match Section::NAMED.into_iter().find(|it| it.path() == parents.join(".")) {
        Some(section) => Path { section, key }.to_string(),
        None => keys.iter().map(|key| Step::Member(key.into()).to_string()).collect(),
    };
    Some(clipped(field.trim_start_matches('.'), MAX_NAME).into_owned())
}

#[test]
fn a_pointer_is_spelt_as_a_field() {
    for (pointer, expected) in [
        ("/metadata/labels/example.com~1a", Some("metadata.labels.example.com/a")),
        ("/spec/a.b", Some("spec[\"a.b\"]")),
        ("/spec/containers/0/image", Some("spec.containers")),
        ("/metadata/finalizers/-", Some("metadata.finalizers")),
        ("", None),
        ("no slash", None),
    ] {
        assert_eq!(field(pointer).as_deref(), expected);
    }
}
