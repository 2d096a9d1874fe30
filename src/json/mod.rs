//! Finding one's way through JSON without copying it.

mod reader;

use std::borrow::Cow;

use derive_more::Deref;
pub use reader::{Fault, Members, Reader, Result};
use serde::Deserialize;

/// A JSON string, copied only if it has escapes.
#[derive(Clone, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord, Deref)]
#[deref(forward)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// A map, sorted by key.
#[derive(Default, Deref)]
#[deref(forward)]
pub struct Entries<'a, V>(Vec<(Text<'a>, V)>);

impl<'a, V> Entries<'a, V> {
    pub fn one(key: &'a str, value: V) -> Self {
        Self(vec![(Text(key.into()), value)])
    }

    pub fn get(&self, key: &str) -> Option<&V> {
        let at = self.0.binary_search_by(|(other, _)| (**other).cmp(key)).ok()?;
        Some(&self.0[at].1)
    }
}

impl<'a, V> From<Vec<(Text<'a>, V)>> for Entries<'a, V> {
    /// Of two entries with one key, the first stays.
    fn from(mut entries: Vec<(Text<'a>, V)>) -> Self {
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

#[test]
fn a_string_ends_at_the_first_quote_that_is_not_escaped() {
    assert_eq!(string_length(br#"a\"b\\" "#), Some(7));
    assert_eq!(string_length(br#"a\""#), None);
}
