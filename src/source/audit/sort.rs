//! Puts events in order within a fixed amount of memory, and drops each request's repeats.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write},
    ops::Range,
};

use foldhash::HashSet;
use itertools::Itertools;

use super::{
    event::{AuditEvent, Key},
    seen::{ClusterId, Error},
};

/// The records that are sorted in memory. The rest of 256 MiB is for the analyses.
pub const MEMORY: usize = 48 << 20;

/// Sorted runs on disk. Each is an open file, and some systems allow 256.
const MAX_RUNS: usize = 200;

/// The requests among which a repeat is looked for. Repeats of one request have one time, except
/// in exports that stamp each stage apart.
const RECENT_IDS: usize = 100_000;

/// The buffer of each run. All of them together are a quarter of [`MEMORY`].
const BUFFER: usize = 64 << 10;

/// Events in their stored form, each with its place in the order.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    index: Vec<((ClusterId, Key), Range<u32>)>,
}

impl Batch {
    pub fn push(&mut self, event: &AuditEvent<'_>) {
        let start = self.bytes.len() as u32;
        event.encode(&mut self.bytes);
        self.index.push(((ClusterId::default(), event.key), start..self.bytes.len() as u32));
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.index[..])
    }

    /// Gives a cluster to the events from the `first` on that have none.
    pub fn place(&mut self, first: usize, cluster: ClusterId) {
        let clusters = self.index[first..].iter_mut().map(|((cluster, _), _)| cluster);
        clusters.filter(|own| **own == ClusterId::default()).for_each(|own| *own = cluster);
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.index.clear();
    }

    fn record(&self, place: &Range<u32>) -> &[u8] {
        &self.bytes[place.start as usize..place.end as usize]
    }

    /// Sorts, and drops the lesser events of a request. Most arrivals go here, on every core.
    pub fn tidy(&mut self) {
        self.sort();
        self.index.dedup_by_key(|((cluster, key), _)| (*cluster, key.id));
    }

    fn sorted(&mut self) -> impl Iterator<Item = (ClusterId, &[u8])> {
        self.sort();
        self.index.iter().map(|((cluster, _), place)| (*cluster, self.record(place)))
    }

    /// Records with one key are ordered by their bytes, so the threads' race decides nothing.
    fn sort(&mut self) {
        let mut index = std::mem::take(&mut self.index);
        // A log is mostly in order already, which this sort makes use of.
        index.sort_by(|(one, here), (other, there)| {
            one.cmp(other).then_with(|| self.record(here).cmp(self.record(there)))
        });
        self.index = index;
    }
}

pub struct Sorter {
    memory: usize,
    held: Batch,
    /// Sorted, and without a name, so they go when this process does.
    runs: Vec<File>,
}

impl Sorter {
    pub fn new(memory: usize) -> Self {
        Self { memory, held: Batch::default(), runs: Vec::new() }
    }

    /// Takes a [tidy](Batch::tidy) batch.
    pub fn add(&mut self, batch: &Batch) -> Result<(), Error> {
        for (order, place) in &batch.index {
            let Batch { bytes, index } = &mut self.held;
            let start = bytes.len() as u32;
            bytes.extend_from_slice(batch.record(place));
            index.push((*order, start..bytes.len() as u32));
            if self.held.size() >= self.memory {
                self.spill()?;
            }
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<(), Error> {
        if self.runs.len() == MAX_RUNS {
            return Err(Error::TooLarge(format!(
                "{} of records to sort",
                indicatif::HumanBytes((MAX_RUNS * self.memory) as u64)
            )));
        }
        let mut run = BufWriter::with_capacity(BUFFER, tempfile::tempfile()?);
        for (cluster, record) in self.held.sorted() {
            run.write_all(&cluster.0.to_le_bytes())?;
            run.write_all(&(record.len() as u32).to_le_bytes())?;
            run.write_all(record)?;
        }
        run.rewind()?;
        self.runs.push(run.into_inner().map_err(io::Error::from)?);
        self.held.clear();
        Ok(())
    }

    /// Shows each request once: cluster after cluster, and within one in the order of time.
    pub fn drain(
        mut self,
        mut visit: impl FnMut(ClusterId, &AuditEvent<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut recent = RecentIds::default();
        let mut visit = |(cluster, record): (ClusterId, &[u8])| {
            // An event starts with its key, which is all that a repeat needs.
            let key: Key = postcard::from_bytes(record).map_err(io::Error::other)?;
            if !recent.is_new(key.id ^ cluster.0) {
                return Ok(());
            }
            visit(cluster, &postcard::from_bytes(record).map_err(io::Error::other)?)
        };
        if self.runs.is_empty() {
            return self.held.sorted().try_for_each(visit);
        }
        self.spill()?;
        drop(self.held);
        let runs = self.runs.into_iter().map(|file| {
            let mut run = BufReader::with_capacity(BUFFER, file);
            std::iter::from_fn(move || next_record(&mut run).transpose())
        });
        // An error goes first, and so ends the merge.
        for record in runs.kmerge_by(|one, other| one.as_ref().ok() < other.as_ref().ok()) {
            let (cluster, _, record) = record?;
            visit((cluster, &record))?;
        }
        Ok(())
    }
}

fn next_record(run: &mut BufReader<File>) -> io::Result<Option<(ClusterId, Key, Vec<u8>)>> {
    if run.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut cluster = [0; 8];
    let mut length = [0; 4];
    run.read_exact(&mut cluster)?;
    run.read_exact(&mut length)?;
    let mut record = vec![0; u32::from_le_bytes(length) as usize];
    run.read_exact(&mut record)?;
    let key = postcard::from_bytes(&record).map_err(io::Error::other)?;
    Ok(Some((ClusterId(u64::from_le_bytes(cluster)), key, record)))
}

/// At least the last [`RECENT_IDS`] requests' ids, in two generations.
#[derive(Default)]
struct RecentIds([HashSet<u64>; 2]);

impl RecentIds {
    fn is_new(&mut self, id: u64) -> bool {
        if self.0[0].len() == RECENT_IDS {
            self.0.swap(0, 1);
            self.0[0].clear();
        }
        self.0[0].insert(id) && !self.0[1].contains(&id)
    }
}
