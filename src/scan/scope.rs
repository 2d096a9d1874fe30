//! The part of a log that a scan is about.

use super::event::Verb;
use crate::write::ResourcePattern;

/// By default, all of it.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub resources: Vec<ResourcePattern>,
    pub namespace: Option<String>,
}

impl Scope {
    pub fn is_narrowed(&self) -> bool {
        !self.resources.is_empty() || self.namespace.is_some()
    }

    /// A list or a watch of all namespaces reads the chosen one too.
    pub(super) fn covers(&self, verb: Verb, resource: &str, namespace: &str) -> bool {
        let reads_all = namespace.is_empty() && matches!(verb, Verb::List | Verb::Watch);
        (self.resources.is_empty() || self.resources.iter().any(|typed| typed.matches(resource)))
            && self.namespace.as_ref().is_none_or(|chosen| chosen == namespace || reads_all)
    }
}
