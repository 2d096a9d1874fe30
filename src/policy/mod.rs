//! The policy file, and the settings that it gives a write.

mod checked;
mod cut;
mod decision;
mod file;
mod glob;
mod lint;
mod lock;
mod namespaces;
mod outline;
mod rule;
mod scalar;
mod settings;
mod thresholds;

pub use checked::{Carrier, Checked};
pub use cut::Cut;
pub use decision::{DecisionRule, NamedBy, Objects, Scope};
pub use file::Error;
pub use glob::Glob;
pub use lock::is_lock;
pub use namespaces::Namespaces;
pub use rule::nothing_is_required;
pub use scalar::Mode;
pub use settings::{BUILTIN, ModeSource, Policy, Settings};
pub use thresholds::Thresholds;

#[cfg(test)]
mod tests;
