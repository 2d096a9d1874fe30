//! The first pass: from files in any form to events in the sorter, on every core.

pub mod collect;
mod decode;
pub mod event;
mod json;
mod record;
pub mod seen;
pub mod sort;
pub mod table;
mod walk;

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Cursor, Read},
    num::NonZeroUsize,
    path::{Path, PathBuf},
    thread,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use indicatif::ProgressBar;
use loopguard_core::{
    change::{Keys, Orders},
    policy::Policy,
};
use parking_lot::Mutex;

pub use self::collect::FirstPass;
use self::{
    collect::Collector,
    json::{CHUNK, Input, JsonStream},
    seen::{Error, LogFacts, ScanScope, Skip, Skipped},
    sort::Sorter,
    table::{Syntax, csv, yaml},
    walk::ReadUntil,
};

/// Threads that read one file. More would only wait for the one that takes it from the disk.
const MAX_THREADS: usize = 4;

/// The start of a file by which its form is told. It has room for a few other logs' lines.
const SAMPLE: u64 = 64 << 10;

impl FirstPass {
    pub fn new(scope: ScanScope, policy: Policy, sorter: Sorter) -> Self {
        let sorter = sorter.into();
        Self { keys: Keys::default(), orders: Orders::default(), scope, policy, sorter }
    }

    /// Reads one file, whose bytes are UTF-8.
    pub fn read(&self, name: &str, mut text: Box<dyn Read + Send + '_>) -> Result<LogFacts, Error> {
        let mut start = Vec::new();
        let sampled = text.by_ref().take(SAMPLE).read_to_end(&mut start);
        let rest = if sampled.is_ok() { text } else { Box::new(io::empty()) };
        let text = Cursor::new(&start).chain(rest);
        let mut collector = Collector::new(self);
        let (others, result) = match Syntax::of(&start) {
            Syntax::Json => {
                let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
                let threads =
                    if start.len() < SAMPLE as usize { 1 } else { cores.min(MAX_THREADS) };
                self.json(Input::new(Box::new(text)), threads, &mut collector)
            }
            Syntax::Csv { delimiter } => (Vec::new(), csv(text, delimiter, &mut collector)),
            Syntax::Yaml => (Vec::new(), yaml(text, &mut collector)),
        };
        let mut seen = collector.finish()?;
        for other in others {
            seen.add(other.finish()?);
        }
        match sampled.and(result) {
            Err(cause) if !json::is_damage(&cause) => {
                return Err(Error::Read { name: name.into(), cause });
            }
            Err(_) if seen.skipped.count(Skip::Cut) == 0 => seen.skipped.add(Skip::Cut, 1),
            _ => {}
        }
        // In a directory, a file that is packed in another way may be a part of the log.
        if seen.events == 0 && start.contains(&0) {
            seen.skipped = Skipped::default();
            seen.skipped.add(Skip::Binary, 1);
        }
        Ok(seen)
    }

    /// Reads on this thread into `own`, and gives the collectors of the other threads.
    fn json(
        &self,
        input: Input<'_>,
        threads: usize,
        own: &mut Collector<'_>,
    ) -> (Vec<Collector<'_>>, io::Result<()>) {
        let shared = Mutex::new(UnreadInput { input, start: Vec::new() });
        let mut others: Vec<_> = (1..threads).map(|_| Collector::new(self)).collect();
        thread::scope(|scope| {
            for collector in &mut others {
                scope.spawn(|| read_chunks(&shared, collector));
            }
            read_chunks(&shared, own);
        });
        (others, shared.into_inner().input.finish())
    }
}

/// The part of a file that no thread has taken.
struct UnreadInput<'r> {
    /// Already read from `input`. It starts outside any value.
    start: Vec<u8>,
    input: Input<'r>,
}

/// Takes chunks that end between two values, and reads each while other threads take theirs. A
/// value that is longer than a chunk, such as a whole export, is read with the file locked.
fn read_chunks(shared: &Mutex<UnreadInput<'_>>, collector: &mut Collector<'_>) {
    let mut chunk = Vec::new();
    while !collector.has_failed() {
        let mut unread = shared.lock();
        let UnreadInput { start, input } = &mut *unread;
        chunk.clear();
        chunk.append(start);
        input.append(&mut chunk, CHUNK);
        let end = if input.has_ended() { Some(chunk.len()) } else { last_parting(&chunk) };
        match end {
            Some(0) => return,
            Some(end) => {
                start.extend(chunk.drain(end..));
                drop(unread);
                let mut stream = JsonStream::new(chunk, None);
                walk::read(&mut stream, collector, ReadUntil::End);
                chunk = stream.into_rest();
            }
            None => {
                let mut stream = JsonStream::new(std::mem::take(&mut chunk), Some(input));
                walk::read(&mut stream, collector, ReadUntil::Parting);
                *start = stream.into_rest();
            }
        }
    }
}

fn last_parting(chunk: &[u8]) -> Option<usize> {
    let mut ends = memchr::memrchr_iter(b'}', chunk).map(|at| at + 1);
    ends.find(|end| walk::parts_values(&chunk[*end..]))
}

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn name(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}

/// `path`, or every file below it.
pub fn sources(path: &Path) -> Result<Vec<PathBuf>, Error> {
    let failed = |cause| Error::Read { name: name(path), cause };
    if is_stdin(path) || !fs::metadata(path).map_err(failed)?.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut all = Vec::new();
    for entry in fs::read_dir(path).map_err(failed)? {
        let (kind, path) =
            entry.and_then(|entry| Ok((entry.file_type()?, entry.path()))).map_err(failed)?;
        // A link to a directory may lead in a circle, and a pipe may never end.
        if kind.is_dir() || path.is_file() {
            all.extend(sources(&path)?);
        }
    }
    all.sort();
    Ok(all)
}

pub fn open(path: &Path, progress: &ProgressBar) -> Result<Box<dyn Read + Send>, Error> {
    let opened = match is_stdin(path) {
        true => decoded(Box::new(progress.wrap_read(io::stdin()))),
        false => File::open(path).and_then(|file| decoded(Box::new(progress.wrap_read(file)))),
    };
    opened.map_err(|cause| Error::Read { name: name(path), cause })
}

/// Takes off gzip, twice where a download has added its own, and then decodes UTF-16.
pub fn decoded<'a>(input: Box<dyn Read + Send + 'a>) -> io::Result<Box<dyn Read + Send + 'a>> {
    let bytes = gunzipped(gunzipped(input)?)?;
    Ok(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)))
}

fn gunzipped<'a>(input: Box<dyn Read + Send + 'a>) -> io::Result<Box<dyn Read + Send + 'a>> {
    let mut input = BufReader::new(input);
    if input.fill_buf()?.starts_with(b"\x1f") {
        return Ok(Box::new(MultiGzDecoder::new(input)));
    }
    Ok(Box::new(input))
}
