//! Audit logs in, findings out.
//!
//! The first pass turns each request into a compact record. The second plays each cluster's
//! records, in the order of their time, to every analysis.

mod diagnosis;
mod loops;
#[cfg(test)]
mod tests;

use std::{fs::Metadata, path::PathBuf};

use indicatif::ProgressBar;
use loopguard_core::policy::Policy;

use self::diagnosis::Diagnosis;
use super::report::Report;
use crate::source::audit::{
    self, FirstPass,
    seen::{ClusterId, Error, LogFacts, ScanScope},
    sort::{self, Sorter},
};

/// `-` is standard input.
pub fn scan(
    paths: &[PathBuf],
    scope: ScanScope,
    policy: &Policy,
    progress: &ProgressBar,
) -> Result<Report, Error> {
    let groups = paths.iter().map(|path| audit::sources(path)).collect::<Result<Vec<_>, _>>()?;
    let size = |file: &PathBuf| file.metadata().ok().filter(Metadata::is_file).map(|it| it.len());
    if let Some(size) = groups.iter().flatten().map(size).sum() {
        progress.set_length(size);
    }
    let reading = FirstPass::new(scope, policy.clone(), Sorter::new(sort::MEMORY));
    let mut all = LogFacts::default();
    for (path, sources) in paths.iter().zip(groups) {
        let mut seen = LogFacts::default();
        for source in sources {
            seen.add(reading.read(&audit::name(&source), audit::open(&source, progress)?)?);
        }
        if seen.events == 0 {
            return Err(Error::NoEvents { name: audit::name(path), skipped: seen.skipped });
        }
        all.add(seen);
    }
    progress.set_message("sorting");
    diagnose(reading, &all)
}

fn diagnose(reading: FirstPass, seen: &LogFacts) -> Result<Report, Error> {
    let FirstPass { keys, orders, scope, policy, sorter } = reading;
    let mut report = Report::new(seen);
    let mut current: Option<(ClusterId, Diagnosis)> = None;
    let finish = |done: Option<(ClusterId, Diagnosis)>, report: &mut Report| {
        if let Some((cluster, diagnosis)) = done {
            diagnosis.finish(seen.clusters.get(&cluster).map(String::as_str), report);
        }
    };
    sorter.into_inner().drain(|cluster, event, encoded| {
        finish(current.take_if(|(other, _)| *other != cluster), &mut report);
        let (_, diagnosis) =
            current.get_or_insert_with(|| (cluster, Diagnosis::new(&policy, &keys, &orders)));
        diagnosis.note(event, encoded, &mut report)
    })?;
    finish(current, &mut report);
    report.close(&scope, &policy.thresholds);
    Ok(report)
}

/// Scans bytes that are in memory, and sorts in `memory` bytes.
#[cfg(any(test, fuzzing))]
pub fn scan_bytes(log: &[u8], policy: &Policy, memory: usize) -> Result<Report, Error> {
    let reading = FirstPass::new(ScanScope::default(), policy.clone(), Sorter::new(memory));
    let seen = reading.read("the log", audit::decoded(Box::new(log))?)?;
    diagnose(reading, &seen)
}
