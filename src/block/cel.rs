//! A block's conditions, in the API server's expression language. Every name goes in as a string.

use std::borrow::Cow;

use serde_json::Value;

use super::{field::Field, model::BlockedWriter};
use crate::{
    text::printable,
    time::Time,
    write::{Path, Step},
};

/// The most keys of one object that a block compares one by one. The API server takes time that is
/// quadratic in their number, and no timeout bounds it.
const MAX_KEYS: usize = 1000;

fn string(text: &str) -> String {
    format!("'{}'", printable(&text.replace('\\', r"\\").replace('\'', r"\'")))
}

/// Holds if the write leaves `field` as it was, there or not.
pub fn is_unchanged(field: &Field) -> String {
    let same = |path| format!("{} ==\n{}", value("object", path), value("oldObject", path));
    Vec::from_iter(field.spellings().into_iter().map(same)).join(" &&\n")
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
        Vec::from_iter(keys.map(|key| string(&key))).join(", ")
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
    let (key, text) = (string(key), string(wanted));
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
