//! From a record's members to an event. No parser's error is kept: it may quote a value.

use std::borrow::Cow;

use loopguard_core::change::{Subresource, stable_hash};

use super::{
    collect::Collector,
    event::{AuditEvent, Key, Query, Stage, Start, is_lock},
    json::{Raw, pick},
    record::{AuditRecord, EventFormat, Member, OwnedNote, mutating_webhook},
    seen::Skip,
};
use crate::source::{FEW_ITEMS, Verb};

/// Gives `collector` the event of an object with an event's keys. Without a `record`, that object
/// was too long to hold.
pub fn decode(form: EventFormat, record: Option<&AuditRecord<'_>>, collector: &mut Collector<'_>) {
    let result = match (record, form) {
        (None, _) => Err(Skip::TooLarge),
        (Some(record), EventFormat::ApiServer) => api_server(record, collector),
        (Some(record), EventFormat::CloudLogging) => cloud_logging(record, collector),
    };
    match result {
        Ok(()) => collector.count_event(),
        Err(cause) => collector.skip(cause, 1),
    }
}

fn text(raw: Raw<'_>) -> Result<Cow<'_, str>, Skip> {
    raw.text().ok_or(Skip::Malformed)
}

#[inline]
fn parts<'a, const N: usize>(json: &'a [u8], names: [&str; N]) -> Result<[Raw<'a>; N], Skip> {
    pick(json, names).ok_or(Skip::Malformed)
}

/// The verb and the subresource, unless the request is of no use to `collector`.
fn classify(
    verb: &str,
    resource: &str,
    target: &RequestTarget<'_>,
    collector: &mut Collector<'_>,
) -> Result<Option<(Verb, Subresource)>, Skip> {
    match Verb::parse(verb) {
        None if !verb.bytes().all(|byte| byte.is_ascii_alphabetic()) => Err(Skip::Malformed),
        verb => Ok(verb
            .zip(target.stored_subresource())
            .filter(|(verb, _)| collector.wants(*verb, resource, &target.namespace))),
    }
}

fn api_server(record: &AuditRecord<'_>, collector: &mut Collector<'_>) -> Result<(), Skip> {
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
        [] => RequestTarget::of_uri(&path),
        json => RequestTarget::of_reference(json).ok_or(Skip::Malformed)?,
    };
    let resource = target.resource();
    let Some((verb, subresource)) = classify(&verb_name, &resource, &target, collector)? else {
        return Ok(());
    };

    let times = [Member::Received, Member::Ended, Member::Timestamp];
    let start = times.into_iter().find_map(|time| micros(get(time))).ok_or(Skip::NoTime)?;
    let uri = text(get(Member::RequestUri))?;
    let (query, manager) = query(&uri, verb);
    let audit_id = Some(get(Member::AuditId)).filter(|id| !id.is_absent());
    if let Some(id) = audit_id
        && stage == Stage::Received
        && verb.is_write()
    {
        // If its answer is in the log too, that takes the place of this.
        let event = AuditEvent {
            key: Key { micros: start, id: stable_hash(id.0), stage },
            verb,
            query,
            ..AuditEvent::default()
        };
        return collector.take(event, !uri.is_empty(), Default::default());
    }
    let is_timed = matches!(verb, Verb::List | Verb::Watch) || is_lock(&resource, &target.name);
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
    let remark = OwnedNote::find(&annotations, complaint);
    let webhook = if verb == Verb::Update { mutating_webhook(&annotations) } else { None };
    let has_selector = query.has_selector || !target.name.is_empty();
    let event = AuditEvent {
        subresource,
        resource: &resource,
        namespace: &target.namespace,
        name: &target.name,
        user: &user,
        pod: pod.as_deref(),
        manager: manager.as_deref(),
        code: number(code)?.unwrap_or(if stage == Stage::Received { 0 } else { 200 }),
        took_ms: ended.map_or(0, |end| end.saturating_sub(start) / 1000),
        version: target.version,
        note: remark.as_ref().map(OwnedNote::note),
        mutation: webhook.as_deref(),
        key: Key { micros: start, id, stage },
        verb,
        query: Query { has_selector, ..query },
        ..AuditEvent::default()
    };
    let bodies = bodies(&verb_name, get(Member::ResponseObject), get(Member::RequestObject));
    collector.take(event, !uri.is_empty(), bodies)
}

fn cloud_logging(record: &AuditRecord<'_>, collector: &mut Collector<'_>) -> Result<(), Skip> {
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
    let target = RequestTarget::of_path(&path);
    let resource = target.resource();
    let Some((verb, subresource)) = classify(verb_name, &resource, &target, collector)? else {
        return Ok(());
    };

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
    let remark = OwnedNote::find(&labels, complaint);
    let webhook = if verb == Verb::Update { mutating_webhook(&labels) } else { None };
    let stage = if is_open { Stage::Started } else { Stage::Complete };
    let has_selector = !target.name.is_empty();
    let query = Query { dry_run: !dry_run.is_absent(), has_selector, ..Query::default() };
    let event = AuditEvent {
        subresource,
        resource: &resource,
        namespace: &target.namespace,
        name: &target.name,
        user: &user,
        code: http_status(number(code)?.unwrap_or(0)),
        note: remark.as_ref().map(OwnedNote::note),
        mutation: webhook.as_deref(),
        key: Key { micros, id, stage },
        verb,
        query,
        ..AuditEvent::default()
    };
    collector.take(event, false, bodies(verb_name, response, request))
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

#[derive(Default)]
pub struct RequestTarget<'a> {
    group: Cow<'a, str>,
    plural: Cow<'a, str>,
    subresource: Cow<'a, str>,
    pub namespace: Cow<'a, str>,
    pub name: Cow<'a, str>,
    pub version: Option<u64>,
}

impl<'a> RequestTarget<'a> {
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
        let group = group.into();
        let namespace = namespace.into();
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

    /// The subresource of a stored object that it is. `None` for a token, an exec, a review and the like.
    pub fn stored_subresource(&self) -> Option<Subresource> {
        let is_stored =
            !["", "bindings"].contains(&&*self.plural) && !UNSTORED_GROUPS.contains(&self.group());
        if is_stored { Subresource::of(&self.subresource) } else { None }
    }
}

/// What `uri` asks of a request with this verb, and the field manager that it names.
pub fn query(uri: &str, verb: Verb) -> (Query, Option<Cow<'_, str>>) {
    let mut query = Query::default();
    let mut manager = None;
    let mut version = "";
    let mut initial_events = None;
    let mut asks_for_a_few = false;
    let mut is_on_one_node = false;
    let pairs = uri.split_once('?').map_or("", |(_, pairs)| pairs).split('&');
    for (key, value) in pairs.filter_map(|pair| pair.split_once('=')) {
        match key {
            _ if value.is_empty() => {}
            "dryRun" => query.dry_run = value != "false",
            "labelSelector" | "fieldSelector" => {
                query.has_selector = true;
                is_on_one_node |= key == "fieldSelector" && value.contains("spec.nodeName%3D");
            }
            "continue" => query.is_partial = true,
            "limit" => asks_for_a_few = matches!(value.parse(), Ok(1..=FEW_ITEMS)),
            "resourceVersion" => version = value,
            "sendInitialEvents" => initial_events = Some(!["false", "0"].contains(&value)),
            "fieldManager" => {
                manager = form_urlencoded::parse(value.as_bytes()).next().map(|it| it.0)
            }
            _ => {}
        }
    }
    // The API server ignores the limit of a list from version 0.
    query.is_partial |= (asks_for_a_few && version != "0") || is_on_one_node;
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
        ("/api/v1/secrets?limit=1", ("secrets", "", "", Some(Subresource::Object))),
        ("/api/v1/namespaces/a", ("namespaces", "", "a", Some(Subresource::Object))),
        ("/api/v1/namespaces/a/status", ("namespaces", "", "a", Some(Subresource::Status))),
        ("/api/v1/namespaces/a/pods/b/exec", ("pods", "a", "b", None)),
        (
            "/apis/apps/v1/namespaces/a/deployments/b/scale",
            ("deployments.apps", "a", "b", Some(Subresource::Scale)),
        ),
        (
            "/apis/core.example.com/v1/things/b",
            ("things.core.example.com", "", "b", Some(Subresource::Object)),
        ),
        (
            "/apis/authentication.k8s.io/v1/tokenreviews",
            ("tokenreviews.authentication.k8s.io", "", "", None),
        ),
        ("/healthz", ("", "", "", None)),
    ] {
        let target = RequestTarget::of_uri(uri);
        assert_eq!(
            (&*target.resource(), &*target.namespace, &*target.name, target.stored_subresource()),
            expected
        );
    }
}
