//! The forms in which platforms export an audit event. No parser's error is kept: it may quote a value.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;

use super::{
    error::Error,
    event::{Event, Key, Query, Resource, Stage, Verb},
    report::Visible,
};
use crate::write::{Keys, Object, Snapshot};

/// Above any name that an API server accepts.
const MAX_NAME: usize = 1024;

/// An envelope in an envelope occurs. More is no export.
const MAX_ENVELOPES: u8 = 3;

type Raw<'a> = Option<&'a RawValue>;

/// A string. Exports that go through a table have null for an empty one.
#[derive(Default, Deserialize)]
struct Text<'a>(#[serde(borrow)] Option<crate::json::Text<'a>>);

impl<'a> From<&'a str> for Text<'a> {
    fn from(text: &'a str) -> Self {
        Self(Some(crate::json::Text(text.into())))
    }
}

impl std::ops::Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        self.0.as_deref().unwrap_or_default()
    }
}

/// Any one object of any export. Nothing is looked into until it is known to matter.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Record<'a> {
    #[serde(
        alias = "events",
        alias = "records",
        alias = "results",
        alias = "entries",
        alias = "logEvents"
    )]
    #[serde(rename = "items")]
    _wrapper: Wrapper,

    // The API server's own event, and the columns of AKS's tables.
    #[serde(rename = "auditID", alias = "AuditId")]
    audit_id: Raw<'a>,
    #[serde(alias = "Stage")]
    stage: Raw<'a>,
    #[serde(alias = "Verb")]
    verb: Raw<'a>,
    #[serde(rename = "requestURI", alias = "RequestUri")]
    request_uri: Raw<'a>,
    #[serde(alias = "User")]
    user: Raw<'a>,
    #[serde(alias = "ImpersonatedUser")]
    impersonated_user: Raw<'a>,
    #[serde(alias = "ObjectRef")]
    object_ref: Raw<'a>,
    #[serde(alias = "ResponseStatus")]
    response_status: Raw<'a>,
    #[serde(alias = "RequestObject")]
    request_object: Raw<'a>,
    #[serde(alias = "ResponseObject")]
    response_object: Raw<'a>,
    #[serde(alias = "RequestReceivedTime")]
    request_received_timestamp: Raw<'a>,
    #[serde(alias = "StageReceivedTime")]
    stage_timestamp: Raw<'a>,

    // Envelopes: CloudWatch, its Insights, and Azure's diagnostics.
    message: Raw<'a>,
    #[serde(rename = "@message")]
    insights_message: Raw<'a>,
    field: Raw<'a>,
    value: Raw<'a>,
    properties: Raw<'a>,
    #[serde(alias = "log_s")]
    log: Raw<'a>,

    // Cloud Logging.
    proto_payload: Raw<'a>,
    operation: Raw<'a>,
    insert_id: Raw<'a>,
    labels: Raw<'a>,
    timestamp: Raw<'a>,
}

/// Stops the parser at a list of records, which may be too long to hold.
#[derive(Default)]
struct Wrapper;

impl<'de> Deserialize<'de> for Wrapper {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(de::Error::custom("a wrapper"))
    }
}

/// What the first pass learns of the log as a whole.
#[derive(Default)]
pub struct Seen {
    pub events: u64,
    pub skipped: u64,
    pub visible: Visible,
    /// Of the events that were kept, in microseconds.
    pub span: Option<(u64, u64)>,
}

type Keep<'k> = &'k mut dyn FnMut(&Event<'_>) -> Result<(), Error>;

/// Passes on the event in `record` if it matters, and says whether the record is of a known form.
pub fn read(
    record: &Record<'_>,
    keys: &Keys,
    seen: &mut Seen,
    keep: Keep<'_>,
) -> Result<bool, Error> {
    Reader { keys, seen, keep }.record(record, MAX_ENVELOPES)
}

struct Reader<'r> {
    keys: &'r Keys,
    seen: &'r mut Seen,
    keep: Keep<'r>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Target<'a> {
    api_group: Text<'a>,
    resource: Text<'a>,
    subresource: Text<'a>,
    namespace: Text<'a>,
    name: Text<'a>,
    resource_version: Text<'a>,
}

/// A user, a status, or one of Cloud Logging's small objects.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Part<'a> {
    #[serde(alias = "principalEmail")]
    username: Text<'a>,
    extra: Option<Extra<'a>>,
    code: Option<u16>,
    id: Text<'a>,
    last: bool,
    #[serde(rename = "command.gke.io/dryRun")]
    dry_run: Raw<'a>,
}

#[derive(Deserialize)]
struct Extra<'a> {
    #[serde(borrow, default, rename = "authentication.kubernetes.io/pod-name")]
    pod: Vec<Text<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Payload<'a> {
    service_name: Text<'a>,
    method_name: Text<'a>,
    resource_name: Text<'a>,
    authentication_info: Part<'a>,
    status: Part<'a>,
    request: Raw<'a>,
    response: Raw<'a>,
}

impl Reader<'_> {
    fn record(&mut self, record: &Record<'_>, envelopes: u8) -> Result<bool, Error> {
        if record.verb.is_some() {
            return self.upstream(record);
        }
        if record.proto_payload.is_some() {
            return self.gke(record);
        }
        let value = record.value.filter(|_| &*text(record.field) == "@message");
        let Some(inner) = record
            .insights_message
            .or(record.log)
            .or(record.properties)
            .or(record.message)
            .or(value)
        else {
            return Ok(false);
        };
        match serde_json::from_str(&json(Some(inner))) {
            Ok(inner) if envelopes > 0 && self.record(&inner, envelopes - 1)? => {}
            _ => self.seen.skipped += 1,
        }
        Ok(true)
    }

    fn upstream(&mut self, record: &Record<'_>) -> Result<bool, Error> {
        let Some(received) = record.request_received_timestamp.or(record.stage_timestamp) else {
            return Ok(false);
        };
        let (verb_name, target) = (text(record.verb), json(record.object_ref));
        let Some(target) = parse::<Target<'_>>(&target) else { return Ok(false) };
        let Some((verb, resource)) = self.classify(&verb_name, &target) else { return Ok(true) };
        let Some(micros) = time(Some(received)) else { return Ok(false) };
        let stage = match &*text(record.stage) {
            "RequestReceived" => Stage::Received,
            "ResponseStarted" => Stage::Started,
            _ => Stage::Complete,
        };
        let [user, impersonated, status] =
            [record.user, record.impersonated_user, record.response_status].map(json);
        let [Some(user), Some(impersonated), Some(status)] =
            [&user, &impersonated, &status].map(|json| parse::<Part<'_>>(json))
        else {
            return Ok(false);
        };
        let user = if impersonated.username.is_empty() { user } else { impersonated };
        let id = match text(record.audit_id) {
            id if id.is_empty() => {
                self.keys.long((micros, &*user.username, &*target.namespace, &*target.name))
            }
            id => self.keys.long(&*id),
        };
        let uri = text(record.request_uri);
        let query = query(&uri);
        self.seen.visible.selectors |= record.request_uri.is_some();
        let event = Event {
            key: Key { micros, id, stage },
            verb,
            resource,
            namespace: &target.namespace,
            name: &target.name,
            user: &user.username,
            pod: user.extra.as_ref().and_then(|extra| extra.pod.first()).map(|pod| &**pod),
            manager: parameter(&uri, "fieldManager"),
            query: Query { has_selector: query.has_selector || !target.name.is_empty(), ..query },
            code: status.code.unwrap_or(if stage == Stage::Received { 0 } else { 200 }),
            took_ms: time(record.stage_timestamp)
                .map_or(0, |end| end.saturating_sub(micros) / 1000),
            version: target.resource_version.parse().ok(),
            body: None,
            bytes: 0,
        };
        self.keep(
            event,
            [record.response_object, record.request_object.filter(|_| &*verb_name != "patch")],
        )
    }

    fn gke(&mut self, record: &Record<'_>) -> Result<bool, Error> {
        let [payload, operation, labels] =
            [record.proto_payload, record.operation, record.labels].map(json);
        let parts = [&operation, &labels].map(|json| parse::<Part<'_>>(json));
        let (Some(payload), [Some(operation), Some(labels)]) =
            (parse::<Payload<'_>>(&payload), parts)
        else {
            return Ok(false);
        };
        let Some(micros) = time(record.timestamp).filter(|_| &*payload.service_name == "k8s.io")
        else {
            return Ok(false);
        };
        let path: Vec<_> = payload.resource_name.split('/').collect();
        let (group, namespace, rest) = match &path[..] {
            [group, _, "namespaces", namespace, rest @ ..] if !rest.is_empty() => {
                (*group, *namespace, rest)
            }
            [group, _, rest @ ..] => (*group, "", rest),
            _ => ("", "", &[][..]),
        };
        let [resource, name, subresource] =
            [0, 1, 2].map(|index| Text::from(rest.get(index).copied().unwrap_or_default()));
        let api_group = Text::from(group.trim_start_matches("core"));
        let target = Target { api_group, resource, name, subresource, ..Target::default() };
        let verb_name = payload.method_name.rsplit('.').next().unwrap_or_default();
        let Some((verb, resource)) = self.classify(verb_name, &target) else { return Ok(true) };
        let id = if operation.id.is_empty() { text(record.insert_id) } else { operation.id };
        let stage =
            if operation.last || verb != Verb::Watch { Stage::Complete } else { Stage::Started };
        let event = Event {
            key: Key { micros, id: self.keys.long((&*id, id.is_empty().then_some(micros))), stage },
            verb,
            resource,
            namespace,
            name: &target.name,
            user: &payload.authentication_info.username,
            pod: None,
            manager: None,
            query: Query {
                dry_run: labels.dry_run.is_some(),
                has_selector: !target.name.is_empty(),
                ..Query::default()
            },
            // These are google.rpc.Code.
            code: match payload.status.code.unwrap_or(0) {
                0 => 200,
                3 => 400,
                4 => 504,
                5 => 404,
                6 | 10 => 409,
                7 => 403,
                8 => 429,
                16 => 401,
                _ => 500,
            },
            took_ms: 0,
            version: None,
            body: None,
            bytes: 0,
        };
        self.keep(event, [payload.response, payload.request.filter(|_| verb_name != "patch")])
    }

    /// Counts an event, and says what it is unless it is about something else.
    fn classify(&mut self, verb: &str, target: &Target<'_>) -> Option<(Verb, Resource)> {
        let (verb, visible) = (Verb::parse(verb), &mut self.seen.visible);
        self.seen.events += 1;
        visible.lists |= verb == Some(Verb::List);
        visible.watches |= verb == Some(Verb::Watch);
        let resource =
            Resource::parse(&target.resource).filter(|_| target.subresource.is_empty())?;
        let is_lease = resource == Resource::Leases;
        visible.leases |= is_lease;
        let is_ours = if is_lease {
            &*target.api_group == "coordination.k8s.io"
        } else {
            target.api_group.is_empty()
        };
        verb.filter(|verb| is_ours && (is_lease || *verb != Verb::Get)).map(|verb| (verb, resource))
    }

    /// `bodies` may hold the stored object, the likelier one first.
    fn keep(&mut self, event: Event<'_>, bodies: [Raw<'_>; 2]) -> Result<bool, Error> {
        let names = [event.namespace, event.name, event.user].into_iter();
        if names.chain(event.pod).chain(event.manager).any(|name| name.len() > MAX_NAME) {
            return Ok(false);
        }
        if event.resource == Resource::Leases && !super::leases::is_trouble(&event) {
            return Ok(true);
        }
        let has_object = event.is_stored_write()
            && event.verb != Verb::Delete
            && event.resource != Resource::Leases;
        let snapshot = bodies.into_iter().filter(|_| has_object).find_map(|body| {
            let json = json(body);
            let object: Object<'_> = serde_json::from_str(&json)
                .ok()
                .filter(|object: &Object<'_>| !object.name().is_empty())?;
            Some((Snapshot::take(&object, event.resource.name(), self.keys), object.size()))
        });
        let mut event = Event { body: snapshot.as_ref().map(|(body, _)| &**body), ..event };
        if let Some((_, bytes)) = snapshot.as_ref() {
            (event.key.stage, event.bytes) = (Stage::CompleteWithBody, *bytes);
        }
        let (first, last) = self.seen.span.get_or_insert((event.key.micros, event.key.micros));
        (*first, *last) = (event.key.micros.min(*first), event.key.micros.max(*last));
        (self.keep)(&event).map(|()| true)
    }
}

fn text(raw: Raw<'_>) -> Text<'_> {
    parse(raw.map_or("", RawValue::get)).unwrap_or_default()
}

/// JSON that may have been exported as a string.
fn json(raw: Raw<'_>) -> Cow<'_, str> {
    let json = raw.map_or("", RawValue::get);
    if json.starts_with('"') { text(raw).0.unwrap_or_default().0 } else { json.into() }
}

/// The default for what is not there, and `None` for what is there in another shape.
fn parse<'a, T: Deserialize<'a> + Default>(json: &'a str) -> Option<T> {
    if matches!(json, "" | "None" | "null") {
        Some(T::default())
    } else {
        serde_json::from_str(json).ok()
    }
}

/// Microseconds since the epoch. A time without a zone is in UTC.
fn time(raw: Raw<'_>) -> Option<u64> {
    let text = text(raw);
    let time: jiff::Timestamp = text.parse().or_else(|_| format!("{}Z", &*text).parse()).ok()?;
    time.as_microsecond().try_into().ok()
}

/// One parameter of a request's query, as it was sent.
fn parameter<'a>(uri: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = uri.split_once('?')?.1.split('&').filter_map(|pair| pair.split_once('='));
    pairs.find_map(|(other, value)| (other == key).then_some(value))
}

fn query(uri: &str) -> Query {
    let value = |key| parameter(uri, key);
    let has = |key| value(key).is_some_and(|value| !["", "false"].contains(&value));
    // The API server ignores the limit of a list from version 0.
    let is_short = value("limit").is_some_and(|limit| matches!(limit.parse(), Ok(1..=10u8)));
    Query {
        dry_run: has("dryRun"),
        has_selector: has("labelSelector") || has("fieldSelector"),
        is_partial: has("continue") || (is_short && value("resourceVersion") != Some("0")),
        sends_all: has("sendInitialEvents"),
    }
}
