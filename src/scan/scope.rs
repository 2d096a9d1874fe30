//! The part of a log that a scan is about.

use super::event::Verb;
use crate::{text::listed, write::ResourcePattern};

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

    /// Such as "secrets in the namespace shop". `None` for all of the log.
    pub fn describe(&self) -> Option<String> {
        let resources = listed(self.resources.iter().map(ResourcePattern::as_str));
        match &self.namespace {
            None if resources.is_empty() => None,
            None => Some(resources),
            Some(name) if resources.is_empty() => Some(format!("the namespace {name}")),
            Some(name) => Some(format!("{resources} in the namespace {name}")),
        }
    }

    /// A list or a watch of all namespaces reads the chosen one too.
    pub(super) fn covers(&self, verb: Verb, resource: &str, namespace: &str) -> bool {
        let reads_all = namespace.is_empty() && matches!(verb, Verb::List | Verb::Watch);
        (self.resources.is_empty() || self.resources.iter().any(|typed| typed.matches(resource)))
            && self.namespace.as_ref().is_none_or(|chosen| chosen == namespace || reads_all)
    }
}
