//! From a record's members to an event. No parser's error is kept: it may quote a value.

use std::{
    borrow::Cow,
    hash::{BuildHasher, Hash},
};

use foldhash::quality::FixedState;

use super::{
    json::{Raw, pick},
    mutation,
    record::{Form, Member, Record},
    remark::Remark,
    target::{self, Target},
};
use crate::{
    scan::{
        event::{Event, Key, Query, Stage, Verb, is_lock},
        seen::Skip,
    },
    write::Part,
};

/// A request that is about a stored resource, before its body is looked at.
pub struct Decoded<'a> {
    pub event: Event<'a>,
    /// Whether the log shows its query.
    pub has_uri: bool,
    /// What may be the stored object, the likelier one first.
    pub bodies: [Raw<'a>; 2],
}

/// Takes the events that records turn out to be.
pub trait Sink {
    /// Notes a request of this kind, and says whether the rest of it is of any use.
    fn wants(&mut self, verb: Verb, resource: &str, target: &Target<'_>) -> bool;

    fn take(&mut self, decoded: Decoded<'_>) -> Result<(), Skip>;
}

pub fn decode(form: Form, record: &Record<'_>, sink: &mut impl Sink) -> Result<(), Skip> {
    match form {
        Form::ApiServer => api_server(record, sink),
        Form::CloudLogging => cloud_logging(record, sink),
    }
}

/// A hash that is the same in every process, so that it may decide an order.
pub fn stable_hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

fn text(raw: Raw<'_>) -> Result<Cow<'_, str>, Skip> {
    raw.text().ok_or(Skip::Malformed)
}

#[inline]
fn parts<'a, const N: usize>(json: &'a [u8], names: [&str; N]) -> Result<[Raw<'a>; N], Skip> {
    pick(json, names).ok_or(Skip::Malformed)
}

/// The verb and the part, unless the request is of no use to `sink`.
fn classify(
    verb: &str,
    resource: &str,
    target: &Target<'_>,
    sink: &mut impl Sink,
) -> Result<Option<(Verb, Part)>, Skip> {
    match Verb::parse(verb) {
        None if !verb.bytes().all(|byte| byte.is_ascii_alphabetic()) => Err(Skip::Malformed),
        verb => Ok(verb.zip(target.part()).filter(|(verb, _)| sink.wants(*verb, resource, target))),
    }
}

fn api_server(record: &Record<'_>, sink: &mut impl Sink) -> Result<(), Skip> {
    let get = |member| record.get(member);
    let stage = match get(Member::Stage).0 {
        br#""RequestReceived""# => Stage::Received,
        br#""ResponseStarted""# => Stage::Started,
        _ => Stage::Complete,
    };
    let verb_name = text(get(Member::Verb))?;
    let reference = get(Member::ObjectRef).unquoted();
    // A get matters only for how it ended.
    if stage == Stage::Received && verb_name == "get" {
        return Ok(());
    }
    let path = if reference.is_empty() { text(get(Member::RequestUri))? } else { "".into() };
    let target = match &*reference {
        [] => Target::of_uri(&path),
        json => Target::of_reference(json).ok_or(Skip::Malformed)?,
    };
    let resource = target.resource();
    let Some((verb, part)) = classify(&verb_name, &resource, &target, sink)? else { return Ok(()) };

    let times = [Member::Received, Member::Ended, Member::Timestamp];
    let start = times.into_iter().find_map(|time| micros(get(time))).ok_or(Skip::NoTime)?;
    let uri = text(get(Member::RequestUri))?;
    let (query, manager) = target::query(&uri, verb);
    let audit_id = Some(get(Member::AuditId)).filter(|id| !id.is_absent());
    if let Some(id) = audit_id
        && stage == Stage::Received
        && verb.is_write()
    {
        // If its answer is in the log too, that takes the place of this.
        let event = Event::new(Key { micros: start, id: stable_hash(id.0), stage }, verb, query);
        return sink.take(Decoded { event, has_uri: !uri.is_empty(), bodies: Default::default() });
    }
    let is_timed = !verb.is_write() || is_lock(&resource, &target.name);
    let ended = if is_timed { micros(get(Member::Ended)) } else { None };
    // Every event has this member, so a shipper has moved it, and all writers would look like one.
    if get(Member::User).0.is_empty() {
        return Err(Skip::Malformed);
    }
    let user = get(Member::ImpersonatedUser).unquoted();
    let user = parts(&user, ["username", "extra"])?;
    let authenticated = get(Member::User).unquoted();
    let [user, extra] =
        if user[0].is_absent() { parts(&authenticated, ["username", "extra"])? } else { user };
    let pod = pick(extra.0, ["authentication.kubernetes.io/pod-name"]);
    let pod = pod.and_then(|[pods]| pods.first()?.text());
    let user = text(user)?;
    let status = get(Member::ResponseStatus).unquoted();
    let [code, complaint] = parts(&status, ["code", "message"])?;
    let id = match audit_id {
        Some(id) => stable_hash(id.0),
        None => {
            stable_hash((start, &verb_name, &user, &pod, &target.namespace, &target.name, &uri))
        }
    };
    let annotations = get(Member::Annotations).unquoted();
    let remark = Remark::find(&annotations, complaint);
    let webhook = if verb == Verb::Update { mutation::find(&annotations) } else { None };
    let has_selector = query.has_selector || !target.name.is_empty();
    let event = Event {
        part,
        resource: &resource,
        namespace: &target.namespace,
        name: &target.name,
        user: &user,
        pod: pod.as_deref(),
        manager: manager.as_deref(),
        code: number(code)?.unwrap_or(if stage == Stage::Received { 0 } else { 200 }),
        took_ms: ended.map_or(0, |end| end.saturating_sub(start) / 1000),
        version: target.version,
        note: remark.as_ref().map(Remark::note),
        webhook: webhook.as_deref(),
        ..Event::new(Key { micros: start, id, stage }, verb, Query { has_selector, ..query })
    };
    let bodies = bodies(&verb_name, get(Member::ResponseObject), get(Member::RequestObject));
    sink.take(Decoded { event, has_uri: !uri.is_empty(), bodies })
}

fn cloud_logging(record: &Record<'_>, sink: &mut impl Sink) -> Result<(), Skip> {
    let [payload, operation, labels] = [Member::ProtoPayload, Member::Operation, Member::Labels]
        .map(|member| record.get(member).unquoted());
    let [service, method, path, user, status, request, response] = parts(
        &payload,
        [
            "serviceName",
            "methodName",
            "resourceName",
            "authenticationInfo",
            "status",
            "request",
            "response",
        ],
    )?;
    if text(service)? != "k8s.io" {
        return Err(Skip::Foreign);
    }
    let method = text(method)?;
    let verb_name = method.rsplit('.').next().unwrap_or_default();
    let path = text(path)?;
    let target = Target::of_path(&path);
    let resource = target.resource();
    let Some((verb, part)) = classify(verb_name, &resource, &target, sink)? else { return Ok(()) };

    let micros = micros(record.get(Member::Timestamp)).ok_or(Skip::NoTime)?;
    let user = user.unquoted();
    let status = status.unquoted();
    let user = text(parts(&user, ["principalEmail"])?[0])?;
    let [code, complaint] = parts(&status, ["code", "message"])?;
    let [id, last] = parts(&operation, ["id", "last"])?;
    let id = match id.or(record.get(Member::InsertId)) {
        id if id.is_absent() => stable_hash((micros, &method, &user, &path)),
        id => stable_hash(id.0),
    };
    let is_open = verb == Verb::Watch && last.0 != b"true";
    let [dry_run] = parts(&labels, ["command.gke.io/dryRun"])?;
    let remark = Remark::find(&labels, complaint);
    let webhook = if verb == Verb::Update { mutation::find(&labels) } else { None };
    let stage = if is_open { Stage::Started } else { Stage::Complete };
    let has_selector = !target.name.is_empty();
    let query = Query { dry_run: !dry_run.is_absent(), has_selector, ..Query::default() };
    let event = Event {
        part,
        resource: &resource,
        namespace: &target.namespace,
        name: &target.name,
        user: &user,
        code: http_status(number(code)?.unwrap_or(0)),
        note: remark.as_ref().map(Remark::note),
        webhook: webhook.as_deref(),
        ..Event::new(Key { micros, id, stage }, verb, query)
    };
    sink.take(Decoded { event, has_uri: false, bodies: bodies(verb_name, response, request) })
}

/// The request of a patch is no object.
fn bodies<'a>(verb: &str, response: Raw<'a>, request: Raw<'a>) -> [Raw<'a>; 2] {
    [response, if verb.eq_ignore_ascii_case("patch") { Raw::default() } else { request }]
}

/// The HTTP status for a `google.rpc.Code`.
fn http_status(code: u16) -> u16 {
    match code {
        0 => 200,
        3 => 400,
        4 => 504,
        5 => 404,
        6 | 10 => 409,
        7 => 403,
        8 => 429,
        16 => 401,
        _ => 500,
    }
}

/// A status code, which a table may have turned into text or into `200.0`.
fn number(raw: Raw<'_>) -> Result<Option<u16>, Skip> {
    if raw.is_absent() {
        return Ok(None);
    }
    let number = raw.scalar().and_then(|text| text.trim().parse::<f64>().ok());
    let code = number.filter(|number| f64::from(*number as u16) == *number);
    code.map(|code| Some(code as u16)).ok_or(Skip::Malformed)
}

/// Microseconds since the epoch, from RFC 3339 or a Unix time. A time without a zone is in UTC.
fn micros(raw: Raw<'_>) -> Option<u64> {
    let text = raw.scalar().filter(|text| !text.is_empty())?;
    let time = text.parse::<jiff::Timestamp>().or_else(|_| format!("{text}Z").parse());
    time.map_or_else(|_| unix_micros(&text), |time| time.as_microsecond().try_into().ok())
}

/// The years 2001 to 2286 in microseconds. A number falls in them in at most one unit.
const PLAUSIBLE_MICROS: std::ops::Range<f64> = 1e15..1e16;

fn unix_micros(text: &str) -> Option<u64> {
    let number: f64 = text.parse().ok()?;
    let mut readings = [1e6, 1e3, 1.0, 1e-3].into_iter().map(|unit| number * unit);
    readings.find(|micros| PLAUSIBLE_MICROS.contains(micros)).map(|micros| micros.round() as u64)
}
