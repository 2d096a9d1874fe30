//! Finding one's way through JSON without copying it.

use std::{borrow::Cow, ops::Deref};

use serde::Deserialize;

/// A JSON string, copied only if it has escapes.
#[derive(Clone, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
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
