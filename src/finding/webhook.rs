//! A mutating webhook as the other side of a loop. Only an audit log shows one.

use derive_more::Display;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Display)]
#[display("the webhook {name} of {configuration}")]
pub struct Webhook {
    pub name: String,
    /// Its MutatingWebhookConfiguration.
    pub configuration: String,
    /// Up to 4 that it patches, if the log has its patch.
    pub fields: Vec<String>,
}
