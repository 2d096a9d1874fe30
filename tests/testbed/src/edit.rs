//! What a writer wants of an object. The simulator and real controllers share these.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};

/// When an edit is made, and a random number for whatever it makes up.
#[derive(Clone, Copy)]
pub struct Moment {
    pub time: Timestamp,
    pub random: u64,
}

impl Moment {
    pub fn now() -> Self {
        Self { time: Timestamp::now(), random: fastrand::u64(..) }
    }
}

type Function = dyn Fn(&mut ConfigMap, Moment) + Send + Sync;

/// Fields are named `data.KEY`, `labels.KEY` or `annotations.KEY`.
#[derive(Clone)]
pub struct Edit(Arc<Function>);

impl Edit {
    pub fn new(edit: impl Fn(&mut ConfigMap, Moment) + Send + Sync + 'static) -> Self {
        Self(Arc::new(edit))
    }

    pub fn apply(&self, object: &mut ConfigMap, moment: Moment) {
        (self.0)(object, moment);
        for map in [&mut object.data, &mut object.metadata.labels, &mut object.metadata.annotations]
        {
            map.take_if(|map| map.is_empty());
        }
    }

    /// Gives `field` the value that follows from its present one.
    pub fn field(
        field: &str,
        next: impl Fn(Option<&str>, Moment) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let (section, key) = field.split_once('.').expect("SECTION.KEY");
        let section = section.to_owned();
        let key = key.to_owned();
        Self::new(move |object, moment| {
            let map = section_of(object, &section);
            match next(map.get(&key).map(String::as_str), moment) {
                Some(value) => map.insert(key.clone(), value),
                None => map.remove(&key),
            };
        })
    }

    pub fn nothing() -> Self {
        Self::new(|_, _| {})
    }

    pub fn set(field: &str, value: &str) -> Self {
        let value = value.to_owned();
        Self::field(field, move |_, _| Some(value.clone()))
    }

    pub fn strip(field: &str) -> Self {
        Self::field(field, |_, _| None)
    }

    /// A value never seen before, every time.
    pub fn renew(field: &str) -> Self {
        Self::field(field, |_, moment| Some(format!("x{:x}", moment.random)))
    }

    /// A new value, unless the present one is `issuer`'s.
    pub fn issue(field: &str, issuer: &'static str) -> Self {
        Self::field(field, move |value, moment| {
            let own = value.filter(|value| value.ends_with(issuer));
            Some(own.map_or_else(|| format!("x{:x}-{issuer}", moment.random), Into::into))
        })
    }

    pub fn stamp(field: &str) -> Self {
        Self::field(field, |_, moment| Some(moment.time.to_string()))
    }

    pub fn count(field: &str) -> Self {
        Self::field(field, |value, _| {
            Some((value.map_or(0, |n| n.parse().expect("a count")) + 1u64).to_string())
        })
    }

    /// Moves on to the next of `values`.
    pub fn cycle(field: &str, values: &'static [&str]) -> Self {
        Self::field(field, move |value, _| {
            let next = values.iter().position(|known| Some(*known) == value).map_or(0, |at| at + 1);
            Some(values[next % values.len()].into())
        })
    }

    pub fn finalizers(names: &'static [&str]) -> Self {
        let list =
            (!names.is_empty()).then(|| names.iter().map(ToString::to_string).collect::<Vec<_>>());
        Self::new(move |object, _| object.metadata.finalizers.clone_from(&list))
    }

    pub fn owners(names: &[&str]) -> Self {
        let owner = |name| {
            serde_json::json!({
                "apiVersion": "v1",
                "kind": "Service",
                "name": name,
                "uid": name,
            })
        };
        let owners: Vec<_> = crate::parse(names.iter().map(owner).collect());
        Self::new(move |object, _| object.metadata.owner_references = Some(owners.clone()))
    }

    /// Removes all of `section` but one key.
    pub fn only(section: &'static str, key: &'static str) -> Self {
        Self::new(move |object, _| section_of(object, section).retain(|other, _| other == key))
    }

    pub fn and(self, other: Self) -> Self {
        Self::new(move |object, moment| {
            [&self, &other].iter().for_each(|edit| edit.apply(object, moment))
        })
    }

    /// Also makes `extra`, but only in a write that is due anyway.
    pub fn with(self, extra: Self) -> Self {
        Self::new(move |object, moment| {
            let before = object.clone();
            self.apply(object, moment);
            if *object != before {
                extra.apply(object, moment);
            }
        })
    }

    /// Makes this edit only while `field` has one of `values`. An empty one stands for absent.
    pub fn when(self, field: &'static str, values: &'static [&str]) -> Self {
        let (section, key) = field.split_once('.').expect("SECTION.KEY");
        Self::new(move |object, moment| {
            if values.contains(&section_of(object, section).get(key).map_or("", String::as_str)) {
                self.apply(object, moment);
            }
        })
    }
}

fn section_of<'a>(object: &'a mut ConfigMap, name: &str) -> &'a mut BTreeMap<String, String> {
    match name {
        "data" => &mut object.data,
        "labels" => &mut object.metadata.labels,
        "annotations" => &mut object.metadata.annotations,
        _ => panic!("no section is named {name}"),
    }
    .get_or_insert_default()
}
