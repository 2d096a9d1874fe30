//! What the start of a file says about the rest.

use memchr::memmem;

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
