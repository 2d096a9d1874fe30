//! Where observations come from: an audit log, or a live cluster.

pub mod audit;
pub mod live;

use derive_more::Display;
use serde::{Deserialize, Serialize};

/// A list of at most this many items costs little, as a health check's does.
pub const FEW_ITEMS: u64 = 10;

/// What a request does. A patch is an update.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Verb {
    Create,
    Update,
    Delete,
    DeleteCollection,
    #[default]
    Get,
    List,
    Watch,
}

impl Verb {
    pub fn is_write(self) -> bool {
        !matches!(self, Self::Get | Self::List | Self::Watch)
    }

    /// Reads a verb as audit logs or as metrics spell it.
    pub fn parse(name: &str) -> Option<Self> {
        Some(match name {
            "create" | "post" => Self::Create,
            "update" | "patch" | "put" | "apply" => Self::Update,
            "delete" => Self::Delete,
            "deletecollection" => Self::DeleteCollection,
            "get" => Self::Get,
            "list" => Self::List,
            "watch" => Self::Watch,
            _ if name.contains(|c: char| c.is_ascii_uppercase()) => {
                return Self::parse(&name.to_ascii_lowercase());
            }
            _ => return None,
        })
    }
}
