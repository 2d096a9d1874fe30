//! Finds the times in a value, in the forms that programs write them.

use std::{ops::Range, sync::LazyLock};

use memchr::{memchr_iter, memmem::Finder};
use smallvec::SmallVec;

use super::value::Keys;

/// No longer value is looked into.
pub const MAX_VALUE: usize = 16 << 10;

/// What may stand between two parts of a date and time. A label can hold no colon and no space.
const SEPARATORS: &[u8] = b"-_./: Tt";

static CENTURY: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("20"));

pub fn has_any(text: &[u8]) -> bool {
    !times(text).is_empty()
}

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
