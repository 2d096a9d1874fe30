//! Puts events in order within a fixed amount of memory, and drops each request's repeats.
//!
//! A *record* is an event as it is stored: its cluster, and then the event, which starts with its
//! [`Key`](super::event::Key). Those numbers are big-endian, so records sort as their bytes do.

use std::{
    fs::File,
    io,
    io::{BufRead, BufReader, BufWriter, Read, Seek, Write},
    ops::Range,
};

use foldhash::HashSet;
use itertools::Itertools;

use super::{
    event::AuditEvent,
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

/// The bytes at the start of a record that name its cluster, and those that name its request.
const CLUSTER_BYTES: usize = 8;
const REQUEST_BYTES: usize = 24;

/// Records, and the place of each among their bytes.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    places: Vec<Range<u32>>,
}

fn record<'a>(bytes: &'a [u8], place: &Range<u32>) -> &'a [u8] {
    &bytes[place.start as usize..place.end as usize]
}

impl Batch {
    /// Adds an event, which has no cluster yet.
    pub fn push(&mut self, event: &AuditEvent<'_>) {
        let start = self.bytes.len() as u32;
        self.bytes.extend([0; CLUSTER_BYTES]);
        postcard::to_io(event, &mut self.bytes).expect("an event is plain data");
        self.places.push(start..self.bytes.len() as u32);
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.places[..])
    }

    /// Gives a cluster to the events from the `first` on that have none.
    pub fn place(&mut self, first: usize, cluster: ClusterId) {
        for place in &self.places[first..] {
            let own = &mut self.bytes[place.start as usize..][..CLUSTER_BYTES];
            if own == [0; CLUSTER_BYTES] {
                own.copy_from_slice(&cluster.0.to_be_bytes());
            }
        }
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.places.clear();
    }

    /// Sorts, and keeps only the first event of each request, which knows most.
    pub fn tidy(&mut self) {
        // A log is mostly in order already, which this sort makes use of.
        self.places.sort_by_key(|place| record(&self.bytes, place));
        self.places.dedup_by_key(|place| &record(&self.bytes, place)[..REQUEST_BYTES]);
    }

    fn records(&self) -> impl Iterator<Item = &[u8]> {
        self.places.iter().map(|place| record(&self.bytes, place))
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

    /// Takes a batch. One that is [tidy](Batch::tidy) takes less room.
    pub fn add(&mut self, batch: &Batch) -> Result<(), Error> {
        for record in batch.records() {
            let Batch { bytes, places } = &mut self.held;
            let start = bytes.len() as u32;
            bytes.extend_from_slice(record);
            places.push(start..bytes.len() as u32);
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
        self.held.tidy();
        for record in self.held.records() {
            run.write_all(&(record.len() as u32).to_le_bytes())?;
            run.write_all(record)?;
        }
        run.rewind()?;
        self.runs.push(run.into_inner().map_err(io::Error::from)?);
        self.held.clear();
        Ok(())
    }

    /// Shows each request once: cluster after cluster, and within one in the order of time. Beside
    /// the event, `visit` gets the bytes that it was read from.
    pub fn drain(
        mut self,
        mut visit: impl FnMut(ClusterId, &AuditEvent<'_>, &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut recent = RecentIds::default();
        let mut visit = |record: &[u8]| {
            let (cluster, encoded) = record.split_first_chunk().expect("a record has a cluster");
            let cluster = ClusterId(u64::from_be_bytes(*cluster));
            let event: AuditEvent<'_> = postcard::from_bytes(encoded).map_err(io::Error::other)?;
            if !recent.is_new(event.key.id ^ cluster.0) {
                return Ok(());
            }
            visit(cluster, &event, encoded)
        };
        if self.runs.is_empty() {
            self.held.tidy();
            return self.held.records().try_for_each(visit);
        }
        self.spill()?;
        drop(self.held);
        let runs = self.runs.into_iter().map(|file| {
            let mut run = BufReader::with_capacity(BUFFER, file);
            std::iter::from_fn(move || next_record(&mut run).transpose())
        });
        // An error goes first, and so ends the merge.
        let mut merged = runs.kmerge_by(|one, other| one.as_ref().ok() < other.as_ref().ok());
        merged.try_for_each(|record| visit(&record?))
    }
}

fn next_record(run: &mut BufReader<File>) -> io::Result<Option<Vec<u8>>> {
    if run.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut length = [0; 4];
    run.read_exact(&mut length)?;
    let mut record = vec![0; u32::from_le_bytes(length) as usize];
    run.read_exact(&mut record)?;
    Ok(Some(record))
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
