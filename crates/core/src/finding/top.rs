//! Who writes most, loop or not.

use serde::{Deserialize, Serialize};

use crate::change::ObjectRef;

/// The JSON of `/top`.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Top {
    pub objects: Vec<ObjectRate>,
    pub writers: Vec<WriterRate>,
}

/// One account's updates of one object.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectRate {
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub user: String,
    pub last_minute: u32,
    pub last_ten_minutes: u32,
}

impl ObjectRate {
    pub fn object(&self) -> ObjectRef<'_> {
        ObjectRef::named(&self.resource, &self.namespace, &self.name)
    }
}

/// One account's writes of any kind.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WriterRate {
    pub user: String,
    pub writes_per_minute: f64,
    pub writes: u64,
    pub undos: u64,
}

/// Figures for metrics.
pub struct Stats {
    pub objects: usize,
    pub capacity: usize,
    pub early_evictions: u64,
    pub unfollowed: u64,
    pub busiest: Vec<WriterRate>,
}
