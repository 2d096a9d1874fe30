//! Events on a loop's objects. They are all that a namespace's admin, who may not read WriteLoops,
//! can learn of a loop, so each says what `status` needs and nothing of other namespaces.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Resource, api::ObjectMeta};
use loopguard_core::{
    change::Path,
    detect::name_for_tenant,
    finding::{Action, Loop, Namespace, Party, Sample, Side},
    text::clipped,
    time::{MINUTE, Time},
};

use super::resource::WriteLoop;

/// Who the Events are from.
pub const CONTROLLER: &str = "loopguard.dev/guard";

/// The annotation of an Event that holds its loop as JSON.
pub const FINDING: &str = "loopguard.dev/finding";

/// How often an active loop gets its Events again. An API server keeps them for an hour.
pub const REMINDER: Duration = MINUTE.saturating_mul(30);

/// A loop gets Events on this many of its objects, and on one in each further namespace.
const OBJECTS: usize = 3;

const MAX_NOTE: usize = 1024;
const MAX_INSTANCE: usize = 128;

/// The Events for the change from `before` to `write_loop`.
pub fn between(before: &WriteLoop, write_loop: &WriteLoop, replica: &str, now: Time) -> Vec<Event> {
    let Some(after) = write_loop.summary() else { return Vec::new() };
    let known = before.summary().filter(|found| found.is_active());
    let period = |time: Time| time.since(write_loop.created()).as_secs() / REMINDER.as_secs();
    let is_due = period(before.updated()) < period(now);
    let is_as_before = known.is_some_and(|before| {
        after.is_active() && before.action == after.action && before.keeper == after.keeper
    });
    let reason = match (known, after.is_active()) {
        (None, false) => return Vec::new(),
        (Some(_), false) => "WriteLoopEnded",
        _ if is_as_before && is_due => "WriteLoopContinues",
        _ if after.action == Action::Refusing => "WriteLoopRefused",
        (Some(_), true) if !is_as_before => "WriteLoopChanged",
        _ => "WriteLoopFound",
    };
    let mut objects = objects(after);
    // With nothing new to say, only the namespaces that have not been told yet are.
    if let Some(before) = known.filter(|_| is_as_before && !is_due) {
        let told = self::objects(before);
        objects.retain(|new| told.iter().all(|old| old.namespace != new.namespace));
    }
    let event = |sample| {
        let visible = seen_from(after, sample);
        Event {
            reason: Some(reason.into()),
            related: Some(ObjectReference {
                name: Some(visible.name.clone()),
                ..write_loop.object_ref(&())
            }),
            event_time: Some(MicroTime(now.timestamp())),
            reporting_instance: Some(clipped(replica, MAX_INSTANCE).into()),
            ..about(&visible, sample)
        }
    };
    objects.into_iter().map(event).collect()
}

/// The objects that get an Event.
fn objects(found: &Loop) -> Vec<&Sample> {
    // A namespace that is not listed would hear of the loop's start, and perhaps never of its end.
    let is_listed = |sample: &&Sample| {
        found.more_namespaces() == 0 || found.namespace(&sample.namespace).is_some()
    };
    let mut objects: Vec<_> = found.sample_objects.iter().filter(is_listed).take(OBJECTS).collect();
    for namespace in found.namespaces() {
        if objects.iter().all(|sample| sample.namespace != namespace.name) {
            objects.push(&namespace.sample);
        }
    }
    objects
}

/// What the namespace of `sample` may know of a loop. It copies field by field, so that a field
/// which is added later stays out until someone has thought about it.
fn seen_from(found: &Loop, sample: &Sample) -> Loop {
    let others = found.sample_objects.iter();
    let others = others.filter(|other| other.namespace == sample.namespace && *other != sample);
    let side = |side: &Side| Side {
        user: side.user.clone(),
        pods: side.pods.clone(),
        direction: side.direction,
        writes_per_minute: side.writes_per_minute,
        first_seen: side.first_seen,
        last_seen: side.last_seen,
        ..Side::default()
    };
    let mut visible = Loop {
        name: found.name.clone(),
        shape: found.shape,
        state: found.state,
        resource: sample.resource.clone(),
        kinds: found.kinds.as_ref().and(found.kind_of(sample)).map(|kind| vec![kind]),
        fields: found.fields.clone(),
        difference: found.difference.clone(),
        detail: found.detail.clone(),
        writers: found.writers.clone(),
        rates: found.rates,
        totals: found.totals,
        object_count: found.object_count,
        sample_objects: std::iter::once(sample).chain(others).cloned().collect(),
        namespaces: found.namespace(&sample.namespace).map(|own| vec![own.clone()]),
        action: found.action,
        reason: found.reason.clone(),
        limit: found.limit.clone(),
        keeper: found.keeper.clone(),
        rate_limited: found.rate_limited,
        wide: found.wide,
        held_since: found.held_since,
        first_seen: found.first_seen,
        last_seen: found.last_seen,
        sides: found.sides.iter().map(side).collect(),
        ..Loop::default()
    };
    let mut places = found.sample_objects.iter().map(|other| &other.namespace);
    if found.namespace_count > Some(1) || places.any(|it| *it != sample.namespace) {
        keep_own_names(&mut visible, found.namespace(&sample.namespace));
    }
    visible
}

/// Takes out the names that may be other tenants'.
fn keep_own_names(found: &mut Loop, here: Option<&Namespace>) {
    let own = here.map(|here| here.own.clone()).unwrap_or_default();
    let users = own.writers.iter().map(|writer| writer.user.as_str());
    let fields = own.fields.iter().map(|field| Path::parse(field));
    found.name = name_for_tenant(&found.name, found.shape, fields, users);
    found.fields = own.fields;

    let is_own = |party: &Party| {
        own.writers
            .iter()
            .any(|it| it.user == party.user && (party.pod.is_none() || it.pod == party.pod))
    };
    let grouping = found.grouping();
    if !found.sides.iter().all(|side| is_own(&side.party(grouping))) {
        found.reason = None;
    }
    found.keeper.take_if(|keeper| !is_own(&keeper.party));
    found.sides.retain(|side| is_own(&side.party(grouping)));
    for side in &mut found.sides {
        side.pods.retain(|pod| own.writers.iter().any(|it| it.pod.as_ref() == Some(pod)));
    }
    // A loop lists only a few of its writers, and those may all be elsewhere.
    for writer in own.writers {
        if !found.sides.iter().any(|side| side.user == writer.user) {
            found.sides.push(Side { user: writer.user, ..Side::default() });
        }
    }
    // A new leader may have seen no write here, and can then name only an unknown writer.
    if found.sides.is_empty() {
        found.sides.push(Side::default());
    }
    found.settle();
}

fn about(found: &Loop, sample: &Sample) -> Event {
    let (kind, state) = match found.is_active() {
        true => ("Warning", format!("{}; {}", found.pace(), found.action_in_words())),
        false => ("Normal", "this has ended".into()),
    };
    let namespace = Some(sample.namespace.clone()).filter(|name| !name.is_empty());
    let advice = match &namespace {
        Some(namespace) => format!(
            ". Run: loopguard status -n {namespace}, or as a cluster operator: loopguard explain {}",
            found.name
        ),
        None => format!(". Run: loopguard explain {}", found.name),
    };
    // The end has the commands, so it is the headline that gives way.
    let end = format!(": {}{advice}", clipped(&state, MAX_NOTE / 2));
    let note = format!("{}{end}", clipped(&found.headline(), MAX_NOTE.saturating_sub(end.len())));
    let json = serde_json::to_string(found).expect("a finding is plain data");
    Event {
        metadata: ObjectMeta {
            generate_name: Some(format!("{}-", found.name)),
            // That is where the API server wants the Events of cluster-scoped objects.
            namespace: namespace.clone().or(Some("default".into())),
            annotations: Some(BTreeMap::from([(FINDING.into(), json)])),
            ..ObjectMeta::default()
        },
        regarding: Some(ObjectReference {
            api_version: found.kind_of(sample).map(|name| name.api_version),
            kind: found.kind_of(sample).map(|name| name.kind),
            namespace,
            name: Some(sample.name.clone()),
            uid: Some(sample.uid.clone()).filter(|uid| !uid.is_empty()),
            ..ObjectReference::default()
        }),
        type_: Some(kind.into()),
        action: Some("Update".into()),
        note: Some(note),
        reporting_controller: Some(CONTROLLER.into()),
        ..Event::default()
    }
}

/// The Events in each lane. They take five minutes to send.
const MAX_QUEUED: usize = 300;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// The first Event of each change, which goes out promptly.
    First,
    /// The Events for a loop's other objects. They take turns with the refreshing of WriteLoops.
    Further,
}

#[derive(Default)]
pub struct Outbox {
    lanes: [VecDeque<Event>; 2],
    last_sent: Time,
}

impl Outbox {
    /// Queues the Events of one change, and says how many found no room. They replace those that
    /// still wait for the same loop and namespace, so no loop can fill the queue by changing often.
    pub fn add(&mut self, events: Vec<Event>) -> u64 {
        let is_outdated = |old: &Event| {
            events.iter().any(|new| {
                new.metadata.generate_name == old.metadata.generate_name
                    && new.metadata.namespace == old.metadata.namespace
            })
        };
        self.lanes.iter_mut().for_each(|lane| lane.retain(|old| !is_outdated(old)));
        let mut dropped = 0;
        for (at, event) in events.into_iter().enumerate() {
            let lane = &mut self.lanes[if at == 0 { Lane::First } else { Lane::Further } as usize];
            if lane.len() < MAX_QUEUED {
                lane.push_back(event);
            } else {
                dropped += 1;
            }
        }
        dropped
    }

    pub fn next(&self, lane: Lane) -> Option<&Event> {
        self.lanes[lane as usize].front()
    }

    pub fn last_sent(&self) -> Time {
        self.last_sent
    }

    pub fn on_sent(&mut self, event: &Event, now: Time) {
        self.last_sent = now;
        for lane in &mut self.lanes {
            lane.pop_front_if(|next| next == event);
        }
    }
}

#[test]
fn each_namespace_is_told_once_of_its_own_objects_and_reminded_before_that_expires() {
    use kube::ResourceExt;
    use loopguard_core::fixtures::fight;

    use super::status::Status;

    let write_loop = |namespaces: &[&str], action, minutes: u32| {
        let mut summary = Loop { action, object_count: 9, ..fight(&["x:a", "x:b"]) };
        let first = summary.sample_objects[0].clone();
        let share = |&name: &&str| {
            let sample = Sample { namespace: name.into(), ..first.clone() };
            Namespace::of(sample, Time::default())
        };
        summary.add_namespaces(namespaces.iter().map(share), 0);
        let updated = Some(Time::default() + MINUTE * minutes);
        let status = Status { summary, updated, ..Status::default() };
        WriteLoop { status: Some(status), ..WriteLoop::new("fight", super::Spec::default()) }
    };
    let told = |before: &WriteLoop, after: &WriteLoop| {
        let events = between(before, after, "replica", after.updated());
        let words = events.iter().map(|event| {
            let namespace = event.namespace().unwrap();
            let all = serde_json::json!(event).to_string();
            assert!(["shop", "web", "zoo"].iter().all(|n| all.contains(n) == (*n == namespace)));
            format!("{namespace} {}", event.reason.as_ref().unwrap().replace("WriteLoop", ""))
        });
        words.collect::<Vec<_>>().join(", ")
    };
    let two = &["shop", "web"][..];
    let three = &["shop", "web", "zoo"][..];
    let before = write_loop(two, Action::Reported, 20);
    let expected = "shop Found, web Found";
    assert_eq!(told(&WriteLoop { status: None, ..before.clone() }, &before), expected);
    assert_eq!(told(&before, &write_loop(two, Action::Reported, 29)), "");
    assert_eq!(told(&before, &write_loop(three, Action::Reported, 21)), "zoo Found");
    assert_eq!(told(&before, &write_loop(two, Action::Refusing, 21)), "shop Refused, web Refused");
    let expected = "shop Continues, web Continues";
    assert_eq!(told(&before, &write_loop(two, Action::Reported, 30)), expected);
}
