//! Sample data for tests.

use serde_json::Value;

use crate::{
    change::{Keys, Object, ObjectRef, Request, Snapshot, Subresource, Write},
    detect::Direction,
    finding::{model::Loop, sample::Sample, side::Side},
    time::{SECOND, Time},
};

pub fn side(user: &str, direction: Direction, reaction_ms: u64) -> Side {
    Side {
        user: format!("system:serviceaccount:{user}"),
        direction,
        attempts: 10,
        reaction_ms: Some(reaction_ms),
        last_seen: Time::default() + SECOND,
        ..Side::default()
    }
}

/// A fight over `data.ca.crt` in one Secret.
pub fn fight(users: &[&str]) -> Loop {
    let sides = users.iter().zip([Direction::Up, Direction::Down]);
    let [uid, resource, namespace, name] = ["u1", "secrets", "shop", "tls"].map(String::from);
    let mut found = Loop {
        resource: resource.clone(),
        fields: vec!["data.ca.crt".into()],
        sides: sides.map(|(user, direction)| side(user, direction, 20)).collect(),
        suspected: users.len() < 2,
        object_count: 1,
        sample_objects: vec![Sample { uid, resource, namespace, name }],
        ..Loop::default()
    };
    found.settle();
    found.name = found.natural_name();
    found
}

pub const RESOURCE: &str = "widgets.example.com";

pub fn request(resource: &str) -> Request<'_> {
    Request::update(ObjectRef::named(resource, "a", "b"))
}

/// The changed fields, which objects and their snapshots must agree on.
pub fn changed(subresource: Subresource, old: &Value, new: &Value) -> Vec<String> {
    let keys = Keys::seeded(1);
    let request = Request { subresource, ..request(RESOURCE) };
    let texts = [old, new].map(Value::to_string);
    let objects = texts.each_ref().map(|text| Object::parse(text, RESOURCE, subresource).unwrap());
    let bytes = objects
        .each_ref()
        .map(|object| Snapshot::take(object, RESOURCE, &keys, &Default::default()));
    let snapshots = bytes.each_ref().map(|bytes| Snapshot::read(bytes).unwrap());
    let [direct, masked] = [
        Write::of_objects(request, objects.each_ref().map(Some), &keys, Time::default()),
        Write::of_snapshots(request, snapshots.each_ref().map(Some), &keys, Time::default()),
    ]
    .map(|write| write.changes.iter().map(|change| change.path().to_string()).collect::<Vec<_>>());
    assert_eq!(direct, masked, "{old} {new}");
    direct
}
