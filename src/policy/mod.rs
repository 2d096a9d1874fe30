//! The policy file, and the settings that it gives a write.

mod checked;
mod decision;
mod file;
mod glob;
mod lint;
mod outline;
mod rule;
mod scalar;
mod settings;

pub use self::{
    checked::{Carrier, Checked},
    decision::{DecisionRule, NamedBy, Objects, Scope},
    file::{Cut, Error},
    glob::Glob,
    rule::{Namespaces, Thresholds, nothing_is_required},
    scalar::Mode,
    settings::{BUILTIN, ModeSource, Policy, Settings, is_lock},
};

#[cfg(test)]
mod tests;
