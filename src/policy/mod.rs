//! The policy file, and the settings that it gives a write.

mod file;
mod rule;
mod scalar;
mod settings;
mod thresholds;

pub use file::Error;
pub use rule::WriteLimit;
pub use scalar::{Glob, Mode};
pub use settings::{BUILTIN, Policy, Settings};
pub use thresholds::Thresholds;

#[cfg(test)]
mod tests;
