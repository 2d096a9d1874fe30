//! A position in text of any length, of which only the latest part is in memory.

use std::{
    io::{self, ErrorKind, Read},
    ops::Range,
};

use super::json::{self, Layout, Raw, Unfinished};

/// The bytes that are read at a time. They fit a core's own cache.
pub const CHUNK: usize = 256 << 10;

/// The longest event that is sure to be read. Only the logged response to a list is longer.
pub const MAX_EVENT: usize = 16 << 20;

/// A reader that ends at its first error, and keeps that error.
pub struct Input<'r> {
    reader: Box<dyn Read + Send + 'r>,
    has_ended: bool,
    failure: Option<io::Error>,
}

impl<'r> Input<'r> {
    pub fn new(reader: Box<dyn Read + Send + 'r>) -> Self {
        Self { reader, has_ended: false, failure: None }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Appends `wanted` bytes, or as many as are left, and says whether there were any.
    pub fn append(&mut self, bytes: &mut Vec<u8>, wanted: usize) -> bool {
        let had = bytes.len();
        if !self.has_ended {
            bytes.reserve(wanted);
            self.failure = self.reader.by_ref().take(wanted as u64).read_to_end(bytes).err();
            self.has_ended = self.failure.is_some() || bytes.len() < had + wanted;
        }
        bytes.len() > had
    }

    pub fn finish(self) -> io::Result<()> {
        self.failure.map_or(Ok(()), Err)
    }
}

/// Whether an error is that of a gzip file that is cut or corrupt. It counts as far as it goes.
pub fn is_damage(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::UnexpectedEof | ErrorKind::InvalidInput | ErrorKind::InvalidData
    )
}

/// Why reading stopped inside a value. The stream is then where it can go on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Damage {
    Cut,
    TooLarge,
}

/// Offsets from the start of a stream.
pub type Span = Range<usize>;

pub struct Stream<'i, 'r> {
    window: Vec<u8>,
    /// The bytes before the window, which are forgotten.
    forgotten: usize,
    at: usize,
    more: Option<&'i mut Input<'r>>,
}

impl<'i, 'r> Stream<'i, 'r> {
    pub fn new(start: Vec<u8>, more: Option<&'i mut Input<'r>>) -> Self {
        Self { window: start, forgotten: 0, at: 0, more }
    }

    #[inline]
    pub fn offset(&self) -> usize {
        self.forgotten + self.at
    }

    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        match self.window.get(self.at) {
            Some(byte) => Some(*byte),
            None => self.refill().then(|| self.window[self.at]),
        }
    }

    /// The next `count` bytes, or as many as there are.
    pub fn ahead(&mut self, count: usize) -> &[u8] {
        if self.window.len() < self.at + count {
            self.refill();
        }
        &self.window[self.at..self.window.len().min(self.at + count)]
    }

    /// Passes the byte that [`Self::peek`] gave.
    #[inline]
    pub fn advance(&mut self) {
        self.at += 1;
    }

    /// Passes `byte` if it is next.
    #[inline]
    pub fn take(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    /// Passes white space, and says whether a line ended in it.
    #[inline]
    pub fn skip_space(&mut self) -> bool {
        let mut has_newline = false;
        while let Some(byte @ (b' ' | b'\t' | b'\r' | b'\n')) = self.peek() {
            has_newline |= byte == b'\n';
            self.at += 1;
        }
        has_newline
    }

    pub fn is_at_line_start(&self) -> bool {
        self.window[..self.at].last() == Some(&b'\n')
    }

    /// Passes one whole value.
    #[inline]
    pub fn value(&mut self, layout: Layout) -> Result<Span, Damage> {
        let start = self.offset();
        loop {
            let (end, damage) = match json::value_end(&self.window, self.at, layout) {
                Ok(end) => (end, None),
                Err(Unfinished::Broken(at)) => (at, Some(Damage::Cut)),
                Err(_) if self.window.len() - self.at >= MAX_EVENT => {
                    (self.window.len(), Some(Damage::TooLarge))
                }
                Err(_) if self.refill() => continue,
                Err(_) => (self.window.len(), Some(Damage::Cut)),
            };
            self.at = end;
            return damage.map_or(Ok(start..self.offset()), Err);
        }
    }

    /// `None` if its start is forgotten.
    #[inline]
    pub fn get(&self, span: &Span) -> Option<Raw<'_>> {
        let start = span.start.checked_sub(self.forgotten)?;
        Some(Raw(&self.window[start..span.end - self.forgotten]))
    }

    /// Says that nothing that was passed is needed again.
    pub fn release(&mut self) {
        // Forgetting moves the rest, so it waits until that costs no more than was read.
        if self.more.is_some() && self.at >= self.window.len() / 2 {
            self.forget(self.at);
        }
    }

    /// What was read and not passed, in the window's own memory.
    pub fn into_rest(mut self) -> Vec<u8> {
        self.forget(self.at);
        self.window
    }

    fn forget(&mut self, count: usize) {
        self.window.drain(..count);
        (self.at, self.forgotten) = (self.at - count, self.forgotten + count);
    }

    /// At least doubles what is left to pass, so that a long value is not scanned over and over.
    #[cold]
    fn refill(&mut self) -> bool {
        if self.at >= MAX_EVENT + MAX_EVENT / 2 {
            self.forget(self.at - MAX_EVENT);
        }
        let wanted = CHUNK.max(self.window.len() - self.at);
        self.more.as_mut().is_some_and(|input| input.append(&mut self.window, wanted))
    }
}
