//! Events on a loop's objects, when its standing changes.

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Resource, api::ObjectMeta};

use super::resource::WriteLoop;
use crate::{
    finding::{Action, Loop, Sample},
    text::clipped,
    time::Time,
};

/// A wide loop gets Events on this many of its objects.
const OBJECTS: usize = 3;

const MAX_NOTE: usize = 1024;
const MAX_INSTANCE: usize = 128;

/// The Events for `row`, whose summary was `before`.
pub fn between(before: Option<&Loop>, row: &WriteLoop, replica: &str, now: Time) -> Vec<Event> {
    let is_certain = |found: &&Loop| found.is_active() && !found.suspected && !found.handshake;
    let Some(after) = row.summary() else { return Vec::new() };
    let keeper =
        |found: &Loop| found.held_since.and(found.keeper.clone()).map(|keeper| keeper.party);
    let reason = match (before.filter(is_certain), is_certain(&after)) {
        (None, false) => return Vec::new(),
        (Some(before), true)
            if before.action == after.action && keeper(before) == keeper(after) =>
        {
            return Vec::new();
        }
        (Some(_), false) => "WriteLoopEnded",
        (_, true) if after.action == Action::Refusing => "WriteLoopRefused",
        (None, true) => "WriteLoopFound",
        (Some(_), true) => "WriteLoopChanged",
    };
    let (kind, state) = match is_certain(&after) {
        true => ("Warning", format!("{}; {}", after.pace(), after.stance())),
        false => ("Normal", "this has ended".into()),
    };
    let advice = format!(". Run: loopguard explain {}", after.name);
    let note = format!(
        "{}{advice}",
        clipped(&format!("{}: {state}", after.headline()), MAX_NOTE - advice.len())
    );

    let namespace =
        |sample: &Sample| Some(sample.namespace.clone()).filter(|name| !name.is_empty());
    let events = after.sample_objects.iter().take(OBJECTS).map(|sample| Event {
        metadata: ObjectMeta {
            generate_name: Some(format!("{}-", after.name)),
            // That is where the API server wants the Events of cluster-scoped objects.
            namespace: namespace(sample).or(Some("default".into())),
            ..ObjectMeta::default()
        },
        regarding: Some(ObjectReference {
            api_version: after.kind_of(sample).map(|name| name.api_version),
            kind: after.kind_of(sample).map(|name| name.kind),
            namespace: namespace(sample),
            name: Some(sample.name.clone()),
            uid: Some(sample.uid.clone()).filter(|uid| !uid.is_empty()),
            ..ObjectReference::default()
        }),
        related: Some(row.object_ref(&())),
        event_time: Some(MicroTime(now.timestamp())),
        type_: Some(kind.into()),
        reason: Some(reason.into()),
        action: Some("Update".into()),
        note: Some(note.clone()),
        reporting_controller: Some("loopguard.dev/guard".into()),
        reporting_instance: Some(clipped(replica, MAX_INSTANCE).into()),
        ..Event::default()
    });
    events.collect()
}
