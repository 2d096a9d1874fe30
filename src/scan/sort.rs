//! Puts events in order within a fixed amount of memory, and drops each request's repeats.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write},
    num::NonZeroUsize,
    ops::Range,
};

use lru::LruCache;

use super::{
    error::Error,
    event::{Event, Key},
};

pub const MEMORY: usize = 48 << 20;

/// Each is an open file, and some systems allow 256.
const MAX_RUNS: usize = 200;

/// Repeats of one request have one time, except in exports that stamp each stage apart.
const RECENT_IDS: NonZeroUsize = NonZeroUsize::new(100_000).unwrap();

pub struct Sorter {
    memory: usize,
    bytes: Vec<u8>,
    index: Vec<(Key, Range<u32>)>,
    /// Sorted, and without a name, so they go when this process does.
    runs: Vec<File>,
}

impl Sorter {
    pub fn new(memory: usize) -> Self {
        Self { memory, bytes: Vec::new(), index: Vec::new(), runs: Vec::new() }
    }

    pub fn push(&mut self, event: &Event<'_>) -> Result<(), Error> {
        let start = self.bytes.len() as u32;
        postcard::to_io(event, &mut self.bytes).expect("an event is plain data");
        self.index.push((event.key, start..self.bytes.len() as u32));
        if self.bytes.len() + size_of_val(&self.index[..]) >= self.memory {
            self.spill()?;
        }
        Ok(())
    }

    fn sorted(&mut self) -> impl Iterator<Item = &[u8]> {
        self.index.sort_unstable_by_key(|(key, _)| *key);
        self.index.iter().map(|(_, place)| &self.bytes[place.start as usize..place.end as usize])
    }

    fn spill(&mut self) -> Result<(), Error> {
        if self.runs.len() == MAX_RUNS {
            return Err(Error::TooLarge(format!(
                "{} of records to sort",
                indicatif::HumanBytes((MAX_RUNS * self.memory) as u64)
            )));
        }
        let mut run = BufWriter::new(tempfile::tempfile()?);
        for record in self.sorted() {
            run.write_all(&(record.len() as u32).to_le_bytes())?;
            run.write_all(record)?;
        }
        run.rewind()?;
        self.runs.push(run.into_inner().map_err(io::Error::from)?);
        self.bytes.clear();
        self.index.clear();
        Ok(())
    }

    pub fn drain(
        mut self,
        mut visit: impl FnMut(&Event<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut recent = LruCache::sparse(RECENT_IDS);
        let mut visit = |record: &[u8]| {
            let event: Event<'_> = postcard::from_bytes(record).map_err(io::Error::other)?;
            if recent.put(event.key.id, ()).is_none() { visit(&event) } else { Ok(()) }
        };
        if self.runs.is_empty() {
            return self.sorted().try_for_each(visit);
        }
        self.spill()?;
        drop((self.bytes, self.index));
        let mut runs: Vec<_> = self
            .runs
            .into_iter()
            .map(|file| Run { file: BufReader::new(file), record: Vec::new() })
            .collect();
        let mut heads = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            heads.extend(run.advance()?.map(|key| Reverse((key, index))));
        }
        while let Some(Reverse((_, index))) = heads.pop() {
            visit(&runs[index].record)?;
            heads.extend(runs[index].advance()?.map(|key| Reverse((key, index))));
        }
        Ok(())
    }
}

struct Run {
    file: BufReader<File>,
    record: Vec<u8>,
}

impl Run {
    fn advance(&mut self) -> io::Result<Option<Key>> {
        if self.file.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut length = [0; 4];
        self.file.read_exact(&mut length)?;
        self.record.resize(u32::from_le_bytes(length) as usize, 0);
        self.file.read_exact(&mut self.record)?;
        // An event starts with its key.
        postcard::from_bytes(&self.record).map(Some).map_err(io::Error::other)
    }
}
