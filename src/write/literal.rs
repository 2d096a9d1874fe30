//! A value as its object holds it. It does not implement `Debug`, so it cannot slip into a log.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{
    change::{Hashes, Ignored, Value},
    path::Section,
    pieces,
    slicer::Slicer,
    times,
    value::{Fingerprint, Keys},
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

    fn decode(self, text: &'a [u8]) -> Cow<'a, [u8]> {
        let decoded = if self.is_base64 { BASE64_STANDARD.decode(text).ok() } else { None };
        decoded.map_or(text.into(), Cow::Owned)
    }

    /// The content of each value around the place where the two first differ.
    fn near_first_difference(self, other: Self) -> [Cow<'a, [u8]>; 2] {
        let texts = [self.text.as_bytes(), other.text.as_bytes()];
        let chunks = texts[0].chunks(REACH).zip(texts[1].chunks(REACH));
        let same = chunks.take_while(|(own, others)| own == others).count() * REACH;
        let start = same.saturating_sub(REACH);
        texts.map(|text| self.decode(&text[start..text.len().min(same + 2 * REACH)]))
    }
}

fn byte_sum(content: &[u8]) -> u8 {
    content.iter().fold(0, |sum, byte| sum.wrapping_add(*byte))
}

impl Value for Literal<'_, '_> {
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
        text.parse().ok().or_else(|| times::ordinal(text))
    }

    fn items(self) -> usize {
        if self.is_list { Slicer::default().children(self.text).count() } else { 0 }
    }

    fn hashes(self) -> Hashes {
        let content = self.content();
        let pieces = pieces::hashes(&content, self.keys);
        Hashes {
            without_order: self.keys.short((
                content.len(),
                byte_sum(&content),
                pieces.in_any_order,
            )),
            without_white_space: pieces.in_order,
            without_times: times::hash_without(&content, self.keys),
        }
    }

    /// This spares a stamped value the search for its pieces.
    fn hash_without(self, ignored: Ignored) -> u32 {
        match ignored {
            Ignored::Times => times::hash_without(&self.content(), self.keys),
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
                let [own, others] = self.near_first_difference(other);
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
                self.text.len() < 2 * times::MAX_VALUE
                    && times::has_any(&self.near_first_difference(other)[0])
            }
        }
    }
}
