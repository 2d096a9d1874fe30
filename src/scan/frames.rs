//! Finds the records in a stream, whatever stands between them.
//!
//! Every export is JSON objects with something around them: a prefix on each line, the commas of
//! an array, or an object that wraps the array. So it reads an object at each `{`, steps inside
//! one that turns out to be a wrapper, and after damage starts again on the next line.

use std::io::{self, ErrorKind, Read};

use serde_json::error::Category;

use super::{error::Error, export::Record};

const CHUNK: usize = 1 << 20;

/// Only the logged response to a list is larger.
const MAX_RECORD: usize = 32 << 20;

pub struct Frames<R> {
    input: R,
    buffer: Vec<u8>,
    at: usize,
    ended: bool,
    failure: Option<io::Error>,
    line: Line,
    is_wrapped: bool,
    skipped: u64,
}

/// What has been passed since the last newline.
#[derive(Clone, Copy, PartialEq)]
enum Line {
    /// At most JSON's punctuation.
    Blank,
    Text,
    /// A record, or a wrapper's own member.
    Accounted,
}

impl<R: Read> Frames<R> {
    pub fn new(input: R) -> Self {
        Self {
            input,
            buffer: Vec::new(),
            at: 0,
            ended: false,
            failure: None,
            line: Line::Blank,
            is_wrapped: false,
            skipped: 0,
        }
    }

    /// Shows the next record to `visit`, which says whether it knew what it was. False at the end.
    pub fn next(
        &mut self,
        mut visit: impl FnMut(&Record<'_>) -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        while self.seek_object() {
            let rest = &self.buffer[self.at..];
            let mut stream = serde_json::Deserializer::from_slice(rest).into_iter::<Record<'_>>();
            match stream.next().expect("an object starts here") {
                Ok(record) => {
                    self.skipped += u64::from(!visit(&record)? && !self.is_wrapped);
                    self.at += stream.byte_offset();
                    return Ok(true);
                }
                Err(error) if error.classify() == Category::Data => {
                    (self.at, self.is_wrapped) = (self.at + 1, true)
                }
                Err(error) if error.is_eof() && rest.len() < MAX_RECORD && !self.ended => {
                    _ = self.fill()
                }
                Err(_) => {
                    self.skipped += 1;
                    self.skip_line();
                }
            }
        }
        Ok(false)
    }

    /// How many lines were cut or foreign.
    pub fn finish(self) -> io::Result<u64> {
        match self.failure {
            Some(error) if !is_damage(&error) => Err(error),
            damage => {
                Ok((self.skipped + u64::from(self.line == Line::Text)).max(damage.is_some().into()))
            }
        }
    }

    fn seek_object(&mut self) -> bool {
        loop {
            match (self.buffer.get(self.at), self.line) {
                (None, _) if self.ended => return false,
                (None, _) => {
                    self.fill();
                    continue;
                }
                (Some(b'{'), _) => {
                    self.line = Line::Accounted;
                    return true;
                }
                (Some(b'\n'), line) => {
                    // `aws logs tail --format json` puts each event's prefix on a line of its own.
                    let is_prefix = matches!(self.buffer[self.at..], [_, b'{', b'\n' | b'\r', ..]);
                    self.skipped += u64::from(line == Line::Text && !is_prefix);
                    self.line = Line::Blank;
                }
                (Some(b'"'), Line::Blank) if self.is_wrapped => self.line = Line::Accounted,
                (Some(byte), Line::Blank) if byte.is_ascii_alphanumeric() => self.line = Line::Text,
                _ => {}
            }
            self.at += 1;
        }
    }

    fn skip_line(&mut self) {
        loop {
            let end = memchr::memchr(b'\n', &self.buffer[self.at..]);
            self.at = end.map_or(self.buffer.len(), |end| self.at + end);
            if end.is_some() || !self.fill() {
                return;
            }
        }
    }

    /// At least doubles what is left to read, so that a long record is not parsed over and over.
    fn fill(&mut self) -> bool {
        self.buffer.drain(..std::mem::take(&mut self.at));
        let (had, wanted) = (self.buffer.len(), self.buffer.len().max(CHUNK));
        if !self.ended {
            self.buffer.reserve_exact(wanted);
            self.failure =
                self.input.by_ref().take(wanted as u64).read_to_end(&mut self.buffer).err();
            self.ended = self.failure.is_some() || self.buffer.len() < had + wanted;
        }
        self.buffer.len() > had
    }
}

/// A gzip file that is cut or corrupt still counts as far as it goes.
pub fn is_damage(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::UnexpectedEof | ErrorKind::InvalidInput | ErrorKind::InvalidData
    )
}
