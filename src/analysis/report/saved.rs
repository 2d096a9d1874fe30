//! The file of `watch --save`. It holds the report, which has no value and no hash of one.

use std::{fs, io::Read, path::Path};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use serde::Serialize;

use super::Report;
use crate::source::audit;

/// The first key's value. Later releases only add keys, so they read every file that has it.
const FORMAT: &str = "loopguard.dev/watch.v1";

#[derive(Serialize)]
struct Saved<'a> {
    format: &'static str,
    #[serde(flatten)]
    report: &'a Report,
}

pub fn save(report: &Report, path: &Path) -> Result<()> {
    let json = serde_json::to_string_pretty(&Saved { format: FORMAT, report })?;
    fs::write(path, json + "\n").with_context(|| format!("cannot write {}", path.display()))
}

/// `None` if the file is not a saved run.
pub fn load(path: &Path) -> Result<Option<Report>> {
    if !path.is_file() {
        return Ok(None);
    }
    let mut file = audit::open(path, &ProgressBar::hidden())?;
    let mut json = Vec::new();
    // The reader of audit logs says what is wrong with a file that cannot be read.
    file.by_ref().take(100).read_to_end(&mut json).ok();
    if memchr::memmem::find(&json, FORMAT.as_bytes()).is_none() {
        return Ok(None);
    }
    let damaged = || format!("{} is a saved run, but it is damaged", path.display());
    file.read_to_end(&mut json).with_context(damaged)?;
    serde_json::from_slice(&json).map(Some).with_context(damaged)
}
