//! Reads JSON in one pass, and borrows what it keeps.
//!
//! jiter does the parsing. serde cannot do this job: whether an object's `data` is a map of strings
//! depends on its kind, which a review may name after the object. serde_json also reads each value
//! twice that is kept as JSON, and `managedFields` is half of most reviews.

#[cfg(test)]
mod tests;

use std::borrow::Cow;

use derive_more::Deref;
use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};
use serde::Deserialize;
use smallvec::SmallVec;

/// A JSON string, copied only if it has escapes.
#[derive(Clone, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord, Deref)]
#[deref(forward)]
pub struct JsonText<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// A map, sorted by key.
#[derive(Default, Deref)]
#[deref(forward)]
pub struct Entries<'a, V>(Vec<(JsonText<'a>, V)>);

impl<'a, V> Entries<'a, V> {
    pub fn one(key: &'a str, value: V) -> Self {
        Self(vec![(JsonText(key.into()), value)])
    }

    pub fn get(&self, key: &str) -> Option<&V> {
        let at = self.0.binary_search_by(|(other, _)| (**other).cmp(key)).ok()?;
        Some(&self.0[at].1)
    }
}

impl<'a, V> From<Vec<(JsonText<'a>, V)>> for Entries<'a, V> {
    /// Of two entries with one key, the first stays.
    fn from(mut entries: Vec<(JsonText<'a>, V)>) -> Self {
        // Go writes most maps' keys in order, which this sort sees in one pass.
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries.dedup_by(|a, b| a.0 == b.0);
        Self(entries)
    }
}

/// The length of a string's remainder, closing quote included, given the bytes after its opening
/// quote. `None` if it does not end.
pub fn string_length(rest: &[u8]) -> Option<usize> {
    let is_escaped =
        |at: usize| rest[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
    memchr::memchr_iter(b'"', rest).find(|&at| !is_escaped(at)).map(|at| at + 1)
}

/// Above what fits in an object's 1.5 MiB. It bounds the memory that a forged review can take.
const MAX_ENTRIES: usize = 500_000;

/// What is wrong with some JSON, and at which byte. None of these quotes a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JsonFault {
    Cut,
    Syntax(usize),
    /// The JSON is valid, but the value that starts there has the wrong type.
    Misfit(usize),
}

impl From<JiterError> for JsonFault {
    fn from(error: JiterError) -> Self {
        use JsonErrorType::*;
        match error.error_type {
            JiterErrorType::JsonError(
                EofWhileParsingList
                | EofWhileParsingObject
                | EofWhileParsingString
                | EofWhileParsingValue,
            ) => Self::Cut,
            _ => Self::Syntax(error.index),
        }
    }
}

pub type Result<T = ()> = std::result::Result<T, JsonFault>;

/// A struct that is filled from the members of a map.
pub trait Members<'a>: Default {
    /// Reads or skips the value of one member.
    fn read(&mut self, key: JsonText<'a>, value: &mut JsonReader<'a>) -> Result;
}

/// Each method that reads a value gives `None` for a null. It does the same for a value of the
/// wrong type, which it skips and [`Self::finish`] then reports.
pub struct JsonReader<'a> {
    json: &'a str,
    jiter: Jiter<'a>,
    depth: usize,
    deepest: usize,
    misfit: Option<usize>,
}

impl<'a> JsonReader<'a> {
    pub fn new(json: &'a str) -> Self {
        Self { json, jiter: Jiter::new(json.as_bytes()), depth: 0, deepest: 0, misfit: None }
    }

    /// Checks that nothing follows, and that every value had the right type.
    pub fn finish(&mut self) -> Result {
        self.jiter.finish()?;
        self.misfit.map_or(Ok(()), |at| Err(JsonFault::Misfit(at)))
    }

    /// The most maps and lists that have been open at one time.
    pub fn deepest(&self) -> usize {
        self.deepest
    }

    /// Reads a value that may turn out to have another type. The inner result says whether it had.
    pub fn tentatively<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Result<T>> {
        let earlier = self.misfit.take();
        let value = read(self)?;
        let misfit = std::mem::replace(&mut self.misfit, earlier);
        Ok(misfit.map_or(Ok(value), |at| Err(JsonFault::Misfit(at))))
    }

    pub fn text(&mut self) -> Result<Option<JsonText<'a>>> {
        if self.next_if(&[Peek::String])?.is_none() {
            return Ok(None);
        }
        Ok(Some(keep(self.json, self.jiter.known_str()?)))
    }

    pub fn flag(&mut self) -> Result<Option<bool>> {
        let Some(next) = self.next_if(&[Peek::True, Peek::False])? else { return Ok(None) };
        Ok(Some(self.jiter.known_bool(next)?))
    }

    /// The first of a list of strings.
    pub fn first_text(&mut self) -> Result<Option<JsonText<'a>>> {
        let mut first = None;
        if self.next_if(&[Peek::Array])?.is_some() {
            let mut next = self.jiter.known_array()?;
            while next.is_some() {
                first = first.or(self.text()?);
                next = self.jiter.array_step()?;
            }
        }
        Ok(first)
    }

    pub fn members<T: Members<'a>>(&mut self) -> Result<Option<T>> {
        let mut all = T::default();
        Ok(self.map(|key, value| all.read(key, value))?.map(|()| all))
    }

    /// One member of a map.
    pub fn member<T>(
        &mut self,
        wanted: &str,
        read: impl Fn(&mut Self) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut found = None;
        self.map(|key, value| match &*key == wanted {
            true => read(value).map(|value| found = value),
            false => value.skip(),
        })?;
        Ok(found)
    }

    /// A map of strings. Go writes nil bytes as null, and stores them as empty ones.
    pub fn entries(&mut self) -> Result<Option<Entries<'a, JsonText<'a>>>> {
        let mut all = Vec::new();
        let read = self.map(|key, value| {
            all.push((key, value.text()?.unwrap_or_default()));
            Ok(())
        });
        Ok(read?.map(|()| all.into()))
    }

    /// Has `each` read or skip the value of every member of a map.
    pub fn map(
        &mut self,
        mut each: impl FnMut(JsonText<'a>, &mut Self) -> Result,
    ) -> Result<Option<()>> {
        if self.next_if(&[Peek::Object])?.is_none() {
            return Ok(None);
        }
        let json = self.json;
        let start = self.jiter.current_index();
        let mut next = self.jiter.known_object()?.map(|key| keep(json, key));
        self.depth += 1;
        self.deepest = self.deepest.max(self.depth);
        for _ in 0..=MAX_ENTRIES {
            let Some(key) = next else {
                self.depth -= 1;
                return Ok(Some(()));
            };
            each(key, self)?;
            next = self.jiter.next_key()?.map(|key| keep(json, key));
        }
        Err(JsonFault::Misfit(start))
    }

    /// Any value, as JSON.
    pub fn json(&mut self) -> Result<Option<&'a str>> {
        self.json_of(Self::skip)
    }

    /// The JSON of the value that `read` reads.
    pub fn json_of(&mut self, read: impl FnOnce(&mut Self) -> Result) -> Result<Option<&'a str>> {
        let is_null = self.jiter.peek()? == Peek::Null;
        let start = self.jiter.current_index();
        read(self)?;
        Ok((!is_null).then(|| &self.json[start..self.jiter.current_index()]))
    }

    /// Passes over any value. jiter's own way stops at 200 levels, and an API server takes 10,000.
    pub fn skip(&mut self) -> Result {
        let mut open = SmallVec::<[Peek; 32]>::new();
        let jiter = &mut self.jiter;
        loop {
            let next = jiter.peek()?;
            let has_children = match next {
                Peek::Object => jiter.next_object_bytes()?.is_some(),
                Peek::Array => jiter.known_array()?.is_some(),
                Peek::String => jiter.known_bytes().map(|_| false)?,
                _ => jiter.known_skip(next).map(|()| false)?,
            };
            if has_children {
                open.push(next);
                self.deepest = self.deepest.max(self.depth + open.len());
                continue;
            }
            while let Some(&parent) = open.last() {
                let has_more = match parent {
                    Peek::Object => jiter.next_key_bytes()?.is_some(),
                    _ => jiter.array_step()?.is_some(),
                };
                if has_more {
                    break;
                }
                open.pop();
            }
            if open.is_empty() {
                return Ok(());
            }
        }
    }

    /// How the next value starts, if that is one of the `wanted` ways. Any other value is skipped.
    fn next_if(&mut self, wanted: &[Peek]) -> Result<Option<Peek>> {
        let next = self.jiter.peek()?;
        if wanted.contains(&next) {
            return Ok(Some(next));
        }
        if next != Peek::Null {
            self.misfit.get_or_insert(self.jiter.current_index());
        }
        self.skip().map(|()| None)
    }
}

/// Makes a string from jiter last. That is a slice of `json`, unless it had escapes.
fn keep<'a>(json: &'a str, text: &str) -> JsonText<'a> {
    let start = text.as_ptr().addr().wrapping_sub(json.as_ptr().addr());
    let within = json.get(start..).and_then(|rest| rest.get(..text.len()));
    JsonText(within.map_or_else(|| Cow::Owned(text.into()), Cow::Borrowed))
}

#[test]
fn a_string_ends_at_the_first_quote_that_is_not_escaped() {
    assert_eq!(string_length(br#"a\"b\\" "#), Some(7));
    assert_eq!(string_length(br#"a\""#), None);
}
