//! Reads as much as it can of JSON that another release, or a person, has written.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::{Path, Segment};

/// The largest number in a status. An object has room for fewer than 2^16 numbers this long, so
/// no sum of them overflows, and the API server stores each exactly.
const MAX_NUMBER: u64 = 1 << 48;

/// Values that are left out before the whole is given up. Each costs one more pass.
const MAX_REMOVALS: usize = 100;

pub struct Salvaged<T> {
    /// What was read, with defaults in place of the rest.
    pub value: T,
    /// The path of the first value that could not be read.
    pub fault: Option<String>,
}

/// Reads `json`, leaving out each value that `T` cannot hold and each number out of range.
pub fn read<T: DeserializeOwned + Default>(mut json: Value) -> Salvaged<T> {
    // No numeric field takes a string, and a field that `T` does not know takes anything.
    replace_wild_numbers(&mut json, &Value::from("out of range"));
    let mut fault = None;
    for _ in 0..MAX_REMOVALS {
        match serde_path_to_error::deserialize(&json) {
            Ok(value) => return Salvaged { value, fault },
            Err(error) => {
                fault.get_or_insert_with(|| error.path().to_string());
                if remove(&mut json, error.path()).is_none() {
                    break;
                }
            }
        }
    }
    Salvaged { value: T::default(), fault }
}

/// Lowers the numbers that [`read`] would leave out, as a sum of large ones may be.
pub fn cap_numbers(json: &mut Value) {
    replace_wild_numbers(json, &MAX_NUMBER.into());
}

fn replace_wild_numbers(json: &mut Value, with: &Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(|item| replace_wild_numbers(item, with)),
        Value::Object(map) => map.values_mut().for_each(|item| replace_wild_numbers(item, with)),
        Value::Number(number)
            if number.as_f64().is_none_or(|n| !(0.0..=MAX_NUMBER as f64).contains(&n)) =>
        {
            *json = with.clone();
        }
        _ => {}
    }
}

/// `None` if there is nothing at `path`, or if it is the root.
fn remove(json: &mut Value, path: &Path) -> Option<Value> {
    let mut steps = path.iter();
    let last = steps.next_back()?;
    let parent = steps.try_fold(json, |node, step| match step {
        Segment::Map { key } => node.get_mut(key),
        Segment::Seq { index } => node.get_mut(index),
        Segment::Enum { .. } | Segment::Unknown => None,
    })?;
    match (parent, last) {
        (Value::Object(map), Segment::Map { key }) => map.remove(key),
        (Value::Array(items), Segment::Seq { index }) if *index < items.len() => {
            Some(items.remove(*index))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::finding::Loop;

    #[test]
    fn one_bad_value_is_named_and_costs_none_of_its_neighbours() {
        for (bad, path) in [
            (json!({"firstSeen": "0001-01-01T00:00:00Z"}), "firstSeen"),
            (json!({"objectCount": -1}), "objectCount"),
            (json!({"objectCount": u64::MAX}), "objectCount"),
            (json!({"rates": {"writesPerMinute": 1e308}}), "rates.writesPerMinute"),
            (json!({"action": "quarantined"}), "action"),
            (json!({"keeper": {"user": "a", "why": "voted"}}), "keeper.why"),
            (json!({"sides": [{}, {"reactionMs": i64::MAX}]}), "sides[1].reactionMs"),
            (json!({"timeline": "none"}), "timeline"),
        ] {
            let mut json = bad;
            json["fields"] = json!(["data.k"]);
            let Salvaged { value, fault } = read::<Loop>(json);
            assert_eq!((fault.as_deref(), &*value.fields), (Some(path), &["data.k".into()][..]));
        }
    }

    #[test]
    fn a_field_of_a_later_release_is_no_fault() {
        assert_eq!(read::<Loop>(json!({"drift": -3})).fault, None);
    }

    #[test]
    fn what_is_capped_can_be_read() {
        let mut json = json!({"objectCount": u64::MAX});
        cap_numbers(&mut json);
        let Salvaged { value, fault } = read::<Loop>(json);
        assert_eq!((value.object_count, fault), (MAX_NUMBER, None));
    }
}
