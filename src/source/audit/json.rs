//! The extent of JSON values and the members of small objects, without copying either, in text of
//! any length of which only the latest part is in memory.

use std::{
    borrow::Cow,
    io::{self, ErrorKind, Read},
    ops::Range,
};

/// Why a value has no end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Unfinished {
    /// The bytes run out first.
    Short,
    /// The byte at this offset cannot be part of it.
    Broken(usize),
}

/// Whether a value may go on past a line's end. In a log of one event a line, it was cut there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    OneLine,
    Indented,
}

/// The offset after the value that starts at `start`.
#[inline(always)]
fn value_end(bytes: &[u8], start: usize, layout: Layout) -> Result<usize, Unfinished> {
    match bytes.get(start) {
        None => Err(Unfinished::Short),
        Some(b'"') => string_end(bytes, start + 1),
        Some(b'{' | b'[') => nested_end(bytes, start + 1, layout),
        Some(_) => {
            let is_scalar = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
            match bytes[start..].iter().position(|byte| !is_scalar(byte)) {
                None => Err(Unfinished::Short),
                Some(0) => Err(Unfinished::Broken(start)),
                Some(length) => Ok(start + length),
            }
        }
    }
}

#[inline(always)]
fn string_end(bytes: &[u8], mut at: usize) -> Result<usize, Unfinished> {
    loop {
        at = next_special(bytes, at);
        match bytes.get(at) {
            None => return Err(Unfinished::Short),
            Some(b'"') => return Ok(at + 1),
            Some(b'\n') => return Err(Unfinished::Broken(at)),
            Some(b'\\') if bytes.get(at + 1) != Some(&b'\n') => at += 2,
            Some(_) => at += 1,
        }
    }
}

/// The offset of the next quote, backslash or control character, or one past the end.
///
/// Strings in a log are short, so eight bytes at a time beats the set-up of a vector search.
#[inline(always)]
fn next_special(bytes: &[u8], mut at: usize) -> usize {
    const EACH: u64 = u64::MAX / 255;
    while let Some(word) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let word = u64::from_le_bytes(*word);
        // Flipping this bit puts the quote right above the control characters.
        let low = (word ^ (EACH * 2)).wrapping_sub(EACH * 0x21);
        let backslash = (word ^ (EACH * u64::from(b'\\'))).wrapping_sub(EACH);
        let found = (low | backslash) & !word & (EACH << 7);
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    while bytes.get(at).is_some_and(|byte| !matches!(byte, b'"' | b'\\' | ..b' ')) {
        at += 1;
    }
    at
}

#[inline(never)]
fn nested_end(bytes: &[u8], mut at: usize, layout: Layout) -> Result<usize, Unfinished> {
    let mut depth = 1usize;
    while depth > 0 {
        match bytes.get(at).ok_or(Unfinished::Short)? {
            b'"' => {
                at = string_end(bytes, at + 1)?;
                continue;
            }
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b'\n' => {
                let next = bytes.get(at + 1).ok_or(Unfinished::Short)?;
                let goes_on = next.is_ascii_whitespace() || b"\"}]".contains(next);
                if layout == Layout::OneLine || !goes_on {
                    return Err(Unfinished::Broken(at));
                }
            }
            _ => {}
        }
        at += 1;
    }
    Ok(at)
}

/// One value as it was written. Empty for a member that is not there.
#[derive(Clone, Copy, Default)]
pub struct Raw<'a>(pub &'a [u8]);

impl<'a> Raw<'a> {
    /// Exports that go through a table write what is missing in several ways.
    pub fn is_absent(self) -> bool {
        matches!(self.0, b"" | b"null" | b"\"\"" | b"\"None\"" | b"\"null\"")
    }

    pub fn or(self, other: Self) -> Self {
        if self.is_absent() { other } else { self }
    }

    /// The content of a string, or nothing for null. `None` for a value of another type.
    pub fn text(self) -> Option<Cow<'a, str>> {
        match self.0 {
            b"" | b"null" => Some(Cow::Borrowed("")),
            [b'"', inner @ .., b'"'] => match str::from_utf8(inner) {
                Ok(text) if next_special(self.0, 1) > inner.len() => Some(text.into()),
                Ok(_) => serde_json::from_slice(self.0).ok().map(Cow::Owned),
                Err(_) => {
                    serde_json::from_str(&String::from_utf8_lossy(self.0)).ok().map(Cow::Owned)
                }
            },
            _ => None,
        }
    }

    /// A string's content, or a number as it was written.
    pub fn scalar(self) -> Option<Cow<'a, str>> {
        self.text().or_else(|| str::from_utf8(self.0).ok().map(Cow::Borrowed))
    }

    /// JSON that may have been exported as a string. Empty if it is absent.
    pub fn unquoted(self) -> Cow<'a, [u8]> {
        match self.0 {
            _ if self.is_absent() => Cow::Borrowed(b""),
            [b'"', ..] => {
                self.text().map_or(self.0.into(), |text| Cow::Owned(text.as_bytes().into()))
            }
            json => json.into(),
        }
    }

    /// The first item of an array.
    pub fn first(self) -> Option<Self> {
        let items = self.0.strip_prefix(b"[")?.trim_ascii_start();
        Some(Self(&items[..value_end(items, 0, Layout::Indented).ok()?]))
    }
}

/// Shows each member of `object` to `visit`, the key without its quotes. No bytes are an empty
/// object, and `None` says that they are no object.
pub fn members<'a>(object: &'a [u8], mut visit: impl FnMut(&'a [u8], Raw<'a>)) -> Option<()> {
    if object.is_empty() {
        return Some(());
    }
    let take = |rest: &'a [u8]| {
        let (value, rest) = rest.split_at(value_end(rest, 0, Layout::Indented).ok()?);
        Some((value, rest.trim_ascii_start()))
    };
    let mut rest = object.trim_ascii_start().strip_prefix(b"{")?.trim_ascii_start();
    while *rest.first()? != b'}' {
        let ([b'"', key @ .., b'"'], [b':', after @ ..]) = take(rest)? else { return None };
        let (value, after) = take(after.trim_ascii_start())?;
        visit(key, Raw(value));
        rest = after.strip_prefix(b",").unwrap_or(after).trim_ascii_start();
    }
    Some(())
}

/// The members with these names, in either case. Of a repeated key the last holds, as in Go.
#[inline]
pub fn pick<'a, const N: usize>(object: &'a [u8], names: [&str; N]) -> Option<[Raw<'a>; N]> {
    let mut found = [Raw::default(); N];
    members(object, |key, value| {
        if let Some(at) = names.iter().position(|name| is_named(key, name)) {
            found[at] = value;
        }
    })?;
    Some(found)
}

#[inline(always)]
pub fn is_named(key: &[u8], name: &str) -> bool {
    // Setting this bit folds a letter's case, and rules out most keys at their first byte.
    let initial = |bytes: &[u8]| bytes.first().map(|byte| byte | 0x20);
    key.len() == name.len()
        && initial(key) == initial(name.as_bytes())
        && (key == name.as_bytes() || key.eq_ignore_ascii_case(name.as_bytes()))
}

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
pub type ByteRange = Range<usize>;

pub struct JsonStream<'i, 'r> {
    window: Vec<u8>,
    /// The bytes before the window, which are forgotten.
    forgotten: usize,
    at: usize,
    more: Option<&'i mut Input<'r>>,
}

impl<'i, 'r> JsonStream<'i, 'r> {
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

    /// What is in memory and has not been passed.
    pub fn rest(&self) -> &[u8] {
        &self.window[self.at..]
    }

    pub fn skip(&mut self, count: usize) {
        self.at += count;
    }

    /// Passes `byte` if it is next.
    #[inline]
    pub fn take(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        if is_next {
            self.at += 1;
        }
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
    pub fn value(&mut self, layout: Layout) -> Result<ByteRange, Damage> {
        let start = self.offset();
        loop {
            let (end, damage) = match value_end(&self.window, self.at, layout) {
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
    pub fn get(&self, span: &ByteRange) -> Option<Raw<'_>> {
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
        self.at -= count;
        self.forgotten += count;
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_ends_where_a_parser_says_and_no_start_of_it_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let letters: Vec<_> = "a \"\\\n{}[]!#é\u{22}\u{5d}\u{7f}\u{a2}\u{dc}".chars().collect();
        for _ in 0..500 {
            let text: String = (0..rng.usize(..30)).filter_map(|_| rng.choice(&letters)).collect();
            for value in [json!(text), json!({&text: [text, 1.5, {"b": null}]})] {
                let written = format!("{value:#}, 1");
                let bytes = written.as_bytes();
                let end = written.len() - 3;
                assert_eq!(value_end(bytes, 0, Layout::Indented), Ok(end), "{written}");
                for cut in 0..end {
                    let start = value_end(&bytes[..cut], 0, Layout::Indented);
                    assert_eq!(start, Err(Unfinished::Short), "{written}");
                }
            }
        }
    }

    #[test]
    fn members_are_picked_in_either_case_and_the_last_repeat_holds() {
        let object = br#"{ "Name": "a", "other": {"name": 1}, "name" : "b\u0026", "n": [7] }"#;
        let [name, n, missing] = pick(object, ["name", "n", "missing"]).unwrap();
        assert_eq!((name.text().unwrap(), n.first().unwrap().0), ("b&".into(), &b"7"[..]));
        assert!(missing.is_absent() && pick(b"[1]", ["name"]).is_none());
    }
}
