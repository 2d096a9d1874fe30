//! A value as its object holds it. It does not implement `Debug`, so it cannot slip into a log.

use std::{borrow::Cow, num::NonZero, ops::Range, sync::LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::{memchr_iter, memmem::Finder};
use smallvec::SmallVec;

use super::{
    field::{FieldValue, Hashes, Ignored},
    path::Section,
    request::{Fingerprint, Keys},
    slicer::Slicer,
};

/// Room for the base64 of any number or time. A longer value has no ordinal.
const MAX_SCALAR: usize = 64;

/// How far a time may reach to either side of the place where two values first differ. It is a
/// multiple of four, as base64 needs.
const REACH: usize = 96;

#[derive(Clone, Copy)]
pub(super) struct Literal<'a, 'k> {
    pub text: &'a str,
    is_base64: bool,
    is_list: bool,
    keys: &'k Keys,
}

impl<'a, 'k> Literal<'a, 'k> {
    /// The value of a field in one of the named sections of a `resource`.
    pub fn named(text: &'a str, section: Section, resource: &str, keys: &'k Keys) -> Self {
        Self { text, is_base64: section.is_base64(resource), is_list: section.is_list(), keys }
    }

    /// Any JSON. An empty string, list or map is the empty value.
    pub fn json(json: &'a str, keys: &'k Keys) -> Self {
        let unquoted = json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let text = if matches!(json, "[]" | "{}") { "" } else { unquoted.unwrap_or(json) };
        Self { text, is_base64: false, is_list: json.starts_with('[') && !text.is_empty(), keys }
    }

    /// The bytes that it stands for.
    fn content(self) -> Cow<'a, [u8]> {
        self.decode(self.text.as_bytes())
    }

    #[inline]
    fn decode(self, text: &'a [u8]) -> Cow<'a, [u8]> {
        if self.is_base64
            && let Ok(decoded) = BASE64_STANDARD.decode(text)
        {
            return decoded.into();
        }
        text.into()
    }

    /// Where it first differs from `other`, rounded down to a multiple of [`REACH`].
    fn first_difference(self, other: Self) -> usize {
        let (own, _) = self.text.as_bytes().as_chunks::<REACH>();
        let (others, _) = other.text.as_bytes().as_chunks::<REACH>();
        own.iter().zip(others).take_while(|(own, others)| own == others).count() * REACH
    }

    /// Its content around such a place.
    fn content_near(self, place: usize) -> Cow<'a, [u8]> {
        let end = self.text.len().min(place + 2 * REACH);
        self.decode(&self.text.as_bytes()[place.saturating_sub(REACH)..end])
    }
}

fn byte_sum(content: &[u8]) -> u8 {
    content.iter().fold(0, |sum, byte| sum.wrapping_add(*byte))
}

impl FieldValue for Literal<'_, '_> {
    fn order(self) -> impl Ord {
        self.text
    }

    fn fingerprint(self) -> Fingerprint {
        self.keys.fingerprint(self.text)
    }

    fn ordinal(self) -> Option<i128> {
        if self.text.len() > MAX_SCALAR {
            return None;
        }
        let content = self.content();
        let text = str::from_utf8(&content).ok()?.trim_end();
        text.parse().ok().or_else(|| ordinal(text))
    }

    fn items(self) -> usize {
        if self.is_list { Slicer::default().children(self.text).count() } else { 0 }
    }

    fn length(self) -> usize {
        self.text.len()
    }

    fn hashes(self) -> Hashes {
        let content = self.content();
        let pieces = hashes(&content, self.keys);
        Hashes {
            without_order: self.keys.short((
                content.len(),
                byte_sum(&content),
                pieces.in_any_order,
            )),
            without_white_space: pieces.in_order,
            without_times: hash_without(&content, self.keys),
        }
    }

    /// This spares a stamped value the search for its pieces.
    fn hash_without(self, ignored: Ignored) -> u32 {
        match ignored {
            Ignored::Times => hash_without(&self.content(), self.keys),
            _ => self.hashes().without(ignored),
        }
    }

    fn may_match(self, other: Self, ignored: Ignored) -> bool {
        match ignored {
            Ignored::Order => {
                self.text.len() == other.text.len()
                    && byte_sum(&self.content()) == byte_sum(&other.content())
            }
            Ignored::WhiteSpace => {
                let place = self.first_difference(other);
                let own = self.content_near(place);
                let others = other.content_near(place);
                let same = own.iter().zip(&*others).take_while(|(a, b)| a == b).count();
                let [own, others] = [&own[same..], &others[same..]];
                let has_space = [own, others]
                    .iter()
                    .any(|rest| rest.first().is_some_and(u8::is_ascii_whitespace));
                let next = own.trim_ascii_start().first().zip(others.trim_ascii_start().first());
                has_space && next.is_none_or(|(a, b)| a == b)
            }
            // Base64 is less than twice as long as what it stands for.
            Ignored::Times => {
                ("12:00:00".len()..2 * MAX_VALUE).contains(&self.text.len())
                    && !times(&self.content_near(self.first_difference(other))).is_empty()
            }
        }
    }
}

/// Brackets that are nested deeper count as text.
const MAX_NESTING: usize = 32;

/// What stands between two brackets or quotes, or the whole value.
#[derive(Default)]
struct Group {
    /// The sum of the pieces that have ended, and a hash of the one that has not.
    pieces: u32,
    current: u32,
    is_quoted: bool,
}

impl Group {
    /// Adds text to the piece that has not ended, and to the hash of all that came `in_order`.
    fn add_text(&mut self, text: &[u8], in_order: &mut u32, keys: &Keys) {
        let text = text.trim_ascii();
        if !text.is_empty() {
            let hash = keys.short(text);
            self.current = followed_by(self.current, hash);
            *in_order = followed_by(*in_order, hash);
        }
    }

    fn end_piece(&mut self) -> u32 {
        self.pieces = self.pieces.wrapping_add(std::mem::take(&mut self.current));
        self.pieces
    }

    /// Ends this group, and goes back to the one around it.
    fn close(&mut self, outer: &mut Vec<Self>, keys: &Keys) {
        if let Some(around) = outer.pop() {
            let inner = std::mem::replace(self, around).end_piece();
            self.current = keys.short((self.current, inner));
        }
    }
}

/// Extends a hash by another. The parts are keyed already, so this only has to depend on their
/// order.
fn followed_by(hash: u32, next: u32) -> u32 {
    (hash.rotate_left(13) ^ next).wrapping_mul(0x9e37_79b1)
}

/// Hashes of a value's pieces, without the white space around them.
pub struct PieceHashes {
    pub in_any_order: u32,
    /// Zero if the value is blank.
    pub in_order: u32,
}

/// The pieces are lines and the items of lists, or where a value has neither, its words. Those
/// within brackets or quotes may change places only with each other.
pub fn hashes(bytes: &[u8], keys: &Keys) -> PieceHashes {
    let has_lines_or_items = memchr::memchr2(b'\n', b',', bytes.trim_ascii()).is_some();
    let mut group = Group::default();
    let mut outer = Vec::new();
    let mut start = 0;
    let mut in_order = 0;
    for (at, byte) in punctuation(bytes, !has_lines_or_items) {
        let is_mark = match byte {
            b'"' if bytes[..at].ends_with(b"\\") => false,
            b'"' => group.is_quoted || outer.len() < MAX_NESTING,
            b'[' | b'{' => !group.is_quoted && outer.len() < MAX_NESTING,
            b']' | b'}' => !group.is_quoted && !outer.is_empty(),
            _ => true,
        };
        if !is_mark {
            continue;
        }
        group.add_text(&bytes[start..at], &mut in_order, keys);
        if !byte.is_ascii_whitespace() {
            in_order = followed_by(in_order, byte.into());
        }
        start = at + 1;
        match byte {
            b']' | b'}' => group.close(&mut outer, keys),
            b'"' if group.is_quoted => group.close(&mut outer, keys),
            b'"' | b'[' | b'{' => {
                let inner = Group { is_quoted: byte == b'"', ..Group::default() };
                outer.push(std::mem::replace(&mut group, inner));
            }
            // A quote that nothing closes ends with its line.
            b'\n' if group.is_quoted => {
                group.close(&mut outer, keys);
                group.end_piece();
            }
            _ => _ = group.end_piece(),
        }
    }
    group.add_text(&bytes[start..], &mut in_order, keys);
    while !outer.is_empty() {
        group.close(&mut outer, keys);
    }
    PieceHashes { in_any_order: group.end_piece(), in_order }
}

/// The bytes that may part pieces, with their places.
fn punctuation(bytes: &[u8], has_spaces: bool) -> impl Iterator<Item = (usize, u8)> {
    const BLOCK: usize = 16;
    // With no branch in this, a whole block is tested at once.
    let is_wanted = move |byte: u8| {
        let is_listed = b"\n,;\"[]{}".iter().fold(false, |is, listed| is | (byte == *listed));
        is_listed | (has_spaces & (byte == b' '))
    };
    let (blocks, rest) = bytes.as_chunks::<BLOCK>();
    let mut last = [0; BLOCK];
    last[..rest.len()].copy_from_slice(rest);
    blocks.iter().copied().chain([last]).enumerate().flat_map(move |(number, block)| {
        let mut found = u128::from_le_bytes(block.map(|byte| is_wanted(byte).into()));
        std::iter::from_fn(move || {
            let at = NonZero::new(found)?.trailing_zeros() as usize / 8;
            found &= found - 1;
            Some((number * BLOCK + at, block[at]))
        })
    })
}

/// No longer value is looked into.
const MAX_VALUE: usize = 16 << 10;

/// What may stand between two parts of a date and time. A label can hold no colon and no space.
const SEPARATORS: &[u8] = b"-_./: Tt";

static CENTURY: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("20"));

/// A hash of what is around a value's times. Zero if it has none.
pub fn hash_without(text: &[u8], keys: &Keys) -> u32 {
    if text.len() > MAX_VALUE {
        return 0;
    }
    let mut hash = None;
    let mut from = 0;
    for time in times(text) {
        if time.start >= from {
            hash = Some(keys.short((hash, &text[from..time.start])));
        }
        from = time.end.max(from);
    }
    hash.map_or(0, |hash| keys.short((hash, &text[from..])))
}

/// A number that rises with the first date and time in `text`.
pub fn ordinal(text: &str) -> Option<i128> {
    if text.starts_with(|c: char| c.is_ascii_digit())
        && let Ok(whole) = text.parse::<jiff::Timestamp>()
    {
        return Some(whole.as_nanosecond());
    }
    let time = dated_times(text.as_bytes()).next()?;
    let digits = text[time].bytes().filter(u8::is_ascii_digit);
    Some(digits.fold(0, |number, digit| number * 10 + i128::from(digit - b'0')))
}

/// The places of all times, in order. They may overlap.
fn times(text: &[u8]) -> SmallVec<[Range<usize>; 4]> {
    let clocks = memchr_iter(b':', text).filter_map(|colon| {
        let start = colon.checked_sub(2)?;
        let [h1, h2, _, m1, m2, b':', s1, s2] = *text[start..].first_chunk()? else { return None };
        [h1, h2, m1, m2, s1, s2].iter().all(u8::is_ascii_digit).then_some(start..start + 8)
    });
    let all = dated_times(text).chain(clocks).chain(unix_time(text));
    let mut all: SmallVec<[_; 4]> =
        all.map(|time| time.start..end_of_fraction(text, time.end)).collect();
    all.sort_by_key(|time| time.start);
    all
}

/// Each year of this century with its month, day, hour, minute and perhaps second.
fn dated_times(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    CENTURY.find_iter(text).filter_map(|start| {
        if text[..start].last().is_some_and(u8::is_ascii_digit) {
            return None;
        }
        let mut end = start + 2;
        for highest in [99, 12, 31, 23, 59] {
            end = end_of_part(text, end, highest)?;
        }
        Some(start..end_of_part(text, end, 60).unwrap_or(end))
    })
}

/// The end of the two digits at `start`, which may follow a separator.
fn end_of_part(text: &[u8], mut start: usize, highest: u8) -> Option<usize> {
    if SEPARATORS.contains(text.get(start)?) {
        start += 1;
    }
    let [tens @ b'0'..=b'9', ones @ b'0'..=b'9'] = *text[start..].first_chunk()? else {
        return None;
    };
    ((tens - b'0') * 10 + (ones - b'0') <= highest).then_some(start + 2)
}

/// A value that is all seconds, or their thousandths or finer, between the years 2020 and 2100.
fn unix_time(text: &[u8]) -> Option<Range<usize>> {
    let digits = count_digits(text);
    let is_time = matches!(digits, 10 | 13 | 16 | 19)
        && (&b"16"[..]..b"41").contains(&&text[..2])
        && text[end_of_fraction(text, digits)..].trim_ascii().is_empty();
    is_time.then_some(0..digits)
}

/// Where a time ends whose seconds end at `end`.
fn end_of_fraction(text: &[u8], end: usize) -> usize {
    match text[end..].strip_prefix(b".").map(count_digits) {
        Some(digits @ 1..) => end + 1 + digits,
        _ => end,
    }
}

fn count_digits(text: &[u8]) -> usize {
    text.iter().take_while(|byte| byte.is_ascii_digit()).count()
}
