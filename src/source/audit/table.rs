//! Exports in CSV or YAML. Each row or document is turned into JSON, and searched like any other.

use std::io::{self, BufRead, BufReader, Read};

use memchr::memmem;
use serde_json::{Map, Value};

use super::{
    collect::Collector,
    json::{JsonStream, MAX_EVENT},
    seen::Skip,
    walk::{self, ReadUntil},
};

/// How a file is to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// JSON values, with any text between them.
    Json,
    Csv {
        delimiter: u8,
    },
    Yaml,
}

impl Syntax {
    pub fn of(start: &[u8]) -> Self {
        // A key in YAML starts its line, and in the other forms it is quoted.
        let is_yaml_key = |line: &[u8]| {
            let line = line.trim_ascii_start();
            let key = line.strip_prefix(b"- ").unwrap_or(line);
            key.starts_with(b"protoPayload:") || key.starts_with(b"auditID:")
        };
        let first_object = memmem::find(start, b"{\"");
        let (before, object) = start.split_at(first_object.unwrap_or(start.len()));
        if before.split(|byte| *byte == b'\n').any(is_yaml_key) {
            return Self::Yaml;
        }
        // CSV doubles the quotes of the JSON in a cell, which may be indented.
        let is_doubled = |at: usize| matches!(start[at + 1..].trim_ascii_start(), [b'"', b'"', key, ..] if *key != b':');
        let mut objects = memchr::memchr_iter(b'{', &start[..before.len() + object.len().min(1)]);
        let Some(first) = objects.find(|at| is_doubled(*at)) else { return Self::Json };
        let count = |delimiter: &u8| memchr::memchr_iter(*delimiter, &start[..first]).count();
        Self::Csv { delimiter: b"\t;,".iter().copied().max_by_key(count).unwrap_or(b',') }
    }
}

/// The longest title of a column that is copied into each row. No key that we read is longer.
const MAX_TITLE: usize = 32;

fn search(value: &Value, collector: &mut Collector<'_>) {
    walk::read(
        &mut JsonStream::new(value.to_string().into_bytes(), None),
        collector,
        ReadUntil::End,
    );
}

/// A row is an object whose keys are the header's cells.
pub fn csv(input: impl Read, delimiter: u8, collector: &mut Collector<'_>) -> io::Result<()> {
    let mut format = csv::ReaderBuilder::new();
    format.delimiter(delimiter).has_headers(false).flexible(true);
    let mut reader = format.from_reader(input.take(MAX_EVENT as u64));
    let mut row = csv::ByteRecord::new();
    let mut header = Vec::new();
    let mut has_data = false;
    while !collector.has_failed() && reader.read_byte_record(&mut row).map_err(into_io)? {
        if reader.get_ref().limit() == 0 {
            return Err(io::Error::other("a row has no end: is a quote missing?"));
        }
        reader.get_mut().set_limit(MAX_EVENT as u64);
        let cells: Vec<_> = row
            .iter()
            .map(|cell| String::from_utf8_lossy(cell.trim_ascii()).into_owned())
            .collect();
        // A title may stand above the header, and a file that was pasted together repeats it.
        if cells.iter().all(String::is_empty) || cells == header {
            continue;
        }
        has_data |= row.as_slice().contains(&b'{');
        if !has_data {
            let is_header = cells.iter().filter(|cell| !cell.is_empty()).count() >= header.len();
            if is_header && !cells.iter().any(|cell| cell.starts_with(|c: char| c.is_ascii_digit()))
            {
                header = cells;
            } else {
                collector.skip(Skip::Foreign, 1);
            }
            continue;
        }
        let title = |at: usize| header.get(at).filter(|title| title.len() <= MAX_TITLE);
        let key = |at: usize| title(at).cloned().unwrap_or_else(|| at.to_string());
        let members = cells.into_iter().enumerate().map(|(at, cell)| (key(at), cell.into()));
        search(&members.collect::<Map<_, _>>().into(), collector);
    }
    Ok(())
}

/// Rows of bytes, of any length, can fail only to be read.
fn into_io(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        _ => io::ErrorKind::InvalidData.into(),
    }
}

/// Each document is parsed alone, so that a damaged one costs only itself.
pub fn yaml(input: impl Read, collector: &mut Collector<'_>) -> io::Result<()> {
    let mut input = BufReader::new(input);
    let mut document = Vec::new();
    let mut line = Vec::new();
    while !collector.has_failed() {
        line.clear();
        let read = input.by_ref().take(MAX_EVENT as u64).read_until(b'\n', &mut line);
        if line.is_empty() || read.is_err() || line.trim_ascii_end() == b"---" {
            yaml_document(&std::mem::take(&mut document), collector);
        } else if document.len() < MAX_EVENT {
            document.extend(&line);
        }
        if read? == 0 {
            break;
        }
    }
    Ok(())
}

fn yaml_document(document: &[u8], collector: &mut Collector<'_>) {
    let options = serde_saphyr::options! {
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        // An object may be named `y` or `off`.
        strict_booleans: true,
        with_snippet: false,
    };
    if document.len() >= MAX_EVENT {
        return collector.skip(Skip::TooLarge, 1);
    }
    match serde_saphyr::from_str_with_options(&String::from_utf8_lossy(document), options) {
        Ok(Value::Null) => {}
        Ok(value) => search(&value, collector),
        Err(_) => collector.skip(Skip::Cut, 1),
    }
}
