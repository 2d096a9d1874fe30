//! Audit logs in, findings out.
//!
//! The first pass boils each request down to a compact record. The second plays the records in
//! the order of their time to each analysis.

mod bodies;
mod error;
mod event;
mod export;
mod frames;
mod input;
mod leases;
mod readers;
mod remedies;
mod report;
mod sort;
mod suspects;
mod turns;
mod writers;

use std::{io::Read, path::PathBuf};

use indicatif::ProgressBar;

pub use error::Error;
pub use readers::Reader;
pub use remedies::AUDIT_POLICY;
pub use report::{Finding, Report, Visible};

use self::{
    event::{Event, MAX_USERS, Resource},
    export::Seen,
    input::Source,
    sort::Sorter,
};
use crate::{
    finding::Loops,
    guard::Guard,
    policy::{Mode, Policy},
};

/// `-` is standard input.
pub fn scan(paths: &[PathBuf], policy: Policy, progress: &ProgressBar) -> Result<Report, Error> {
    let groups = paths.iter().map(|path| input::sources(path)).collect::<Result<Vec<_>, _>>()?;
    groups
        .iter()
        .flatten()
        .map(Source::size)
        .sum::<Option<u64>>()
        .into_iter()
        .for_each(|size| progress.set_length(size));
    let mut scan = Scan::new(policy, sort::MEMORY);
    for (path, sources) in paths.iter().zip(groups) {
        let before = scan.seen.events;
        for source in sources {
            scan.read(&source.name(), source.open(progress)?)?;
        }
        if scan.seen.events == before {
            return Err(Error::NoEvents(input::name(path)));
        }
    }
    progress.set_message("sorting");
    scan.finish()
}

struct Scan {
    policy: Policy,
    guard: Guard,
    sorter: Sorter,
    seen: Seen,
}

impl Scan {
    fn new(policy: Policy, memory: usize) -> Self {
        // Every write in the log did happen, so the guard may only say what it would have refused.
        Self {
            guard: Guard::new(policy.clone(), Mode::Audit),
            policy,
            sorter: Sorter::new(memory),
            seen: Seen::default(),
        }
    }

    fn read(&mut self, name: &str, input: impl Read) -> Result<(), Error> {
        let mut frames = frames::Frames::new(input);
        let mut keep = |event: &Event<'_>| self.sorter.push(event);
        while frames
            .next(|record| export::read(record, self.guard.keys(), &mut self.seen, &mut keep))?
        {
        }
        self.seen.skipped +=
            frames.finish().map_err(|cause| Error::Read { name: name.into(), cause })?;
        Ok(())
    }

    fn finish(self) -> Result<Report, Error> {
        let mut report = Report::new(&self.seen);
        let mut bodies = bodies::Replay::new(&self.guard);
        let mut turns = turns::Turns::new(&self.policy, self.guard.keys());
        let mut readers = readers::Readers::default();
        let mut writers = writers::Writers::new(self.guard.keys());
        let mut leases = leases::Leases::default();
        self.sorter.drain(|event| {
            leases.note(event);
            if event.resource == Resource::Leases {
                return Ok(());
            }
            report.note(event);
            readers.note(event);
            turns.note(event);
            if event.is_stored_write() {
                bodies.note(event);
                writers.note(event);
            }
            if readers.len().max(writers.len()) > MAX_USERS {
                return Err(Error::TooLarge(format!("{MAX_USERS} users")));
            }
            Ok(())
        })?;

        let mut loops = bodies.finish();
        // Where one of several logs has bodies, the others' suspicion adds nothing.
        let mut suspected = turns.finish();
        suspected.retain(|suspect| {
            !loops
                .iter()
                .any(|known| known.shape == suspect.shape && known.users() == suspect.users())
        });
        loops.extend(suspected);
        report.loops = Loops::worst_first(loops).loops;
        report.readers = readers.finish(&report.loops);
        (report.writers, report.bursts) = writers.finish(&report.loops);
        report.leases = leases.finish();
        Ok(report)
    }
}

/// Scans bytes that are in memory.
#[cfg(any(test, fuzzing))]
pub fn scan_bytes(log: &[u8], policy: Policy, memory: usize) -> Result<Report, Error> {
    let mut scan = Scan::new(policy, memory);
    scan.read("the log", input::decoded(Box::new(log))?)?;
    scan.finish()
}

#[cfg(test)]
mod tests;
